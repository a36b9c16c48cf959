//! Each test spoils one thing in an allocation written by hand, and expects the checker to name it.

use crate::address::GuestAddr;
use crate::ir::{Address, Builder, Class, GuestReg, Mode, Op, Opcode, Region, Size, Type, Value};
use crate::regalloc::allocation::BlockSteps;
use crate::regalloc::check::Fault;
use crate::regalloc::{
    Allocation, Constraints, Convention, HostReg, Location, Machine, RegMask, Snapshot, Step, check,
};

const X0: GuestReg = GuestReg::x(0);
const X1: GuestReg = GuestReg::x(1);
const X2: GuestReg = GuestReg::x(2);
const HOSTS: [HostReg; 5] = [int(0), int(1), int(2), int(3), int(4)];
const R0: Location = Location::Reg(HOSTS[0]);
const R1: Location = Location::Reg(HOSTS[1]);
const R2: Location = Location::Reg(HOSTS[2]);
const R3: Location = Location::Reg(HOSTS[3]);
const NONE: Location = Location::None;

const fn int(number: u8) -> HostReg {
    HostReg::new(Class::Int, number)
}

const fn copy(to: Location, from: Location) -> Step {
    Step::Move { class: Class::Int, to, from }
}

const fn op(index: u32, result: Location, [first, second]: [Location; 2]) -> Step {
    Step::Op { index, result, args: [first, second, NONE] }
}

/// Four registers, of which the first holds x0 between regions.
struct Tiny {
    convention: Convention,
    constraints: Constraints,
}

impl Machine for Tiny {
    fn convention(&self) -> &Convention {
        &self.convention
    }

    fn constraints(&self, _: &Region, _: &Op) -> Constraints {
        self.constraints
    }

    fn stores_constant(&self, _: &Region, _: Value) -> bool {
        false
    }
}

/// `do { x2 = [x0]; x1 = x1 + x2 } while x1 == 0`, with its steps by block.
struct Case {
    machine: Tiny,
    entry: Vec<Step>,
    body: Vec<Step>,
    back_edge: Vec<Step>,
    exit: Vec<Step>,
    snapshot: Snapshot,
}

fn summing_loop() -> Region {
    let mut ir = Builder::default();
    ir.begin_region(GuestAddr(0), Mode::DEFAULT, false);
    let [entry, body, exit] = [(); 3].map(|()| ir.new_block(GuestAddr(0), 1.0));
    ir.begin_block(entry, false);
    ir.end_block(Op::new(Opcode::Jump, Type::I64, [], ()), &[body]);
    ir.begin_block(body, true);
    let (base, sum) = (ir.read(X0), ir.read(X1));
    let loaded = ir.load(Opcode::Load, Size::D64, Address::Offset(base, 0));
    let sum = ir.binary(Opcode::Add, Type::I64, sum, loaded);
    ir.write(X2, loaded);
    ir.write(X1, sum);
    ir.end_instruction();
    ir.end_block(Op::new(Opcode::BranchIfZero, Type::I64, [Value::guest(X1)], ()), &[body, exit]);
    ir.begin_block(exit, false);
    ir.end_block(Op::new(Opcode::Return, Type::I64, [], ()), &[]);
    ir.region
}

fn fault_after(plant: impl FnOnce(&mut Case)) -> Option<Fault> {
    let convention =
        Convention::new(HOSTS[..4].iter().copied().collect(), HOSTS[4], &[(X0, HOSTS[0])]);
    let mut case = Case {
        machine: Tiny { convention, constraints: Constraints::PLAIN },
        entry: vec![copy(R1, Location::Home(X1)), op(0, NONE, [NONE; 2])],
        body: vec![op(1, R2, [R0, NONE]), op(2, R1, [R1, R2]), op(3, NONE, [R1, NONE])],
        back_edge: Vec::new(),
        exit: vec![
            copy(Location::Home(X1), R1),
            copy(Location::Home(X2), R2),
            op(4, NONE, [NONE; 2]),
        ],
        snapshot: Snapshot::EMPTY,
    };
    case.snapshot.holders.set(HOSTS[0], Some(X0));
    case.snapshot.holders.set(HOSTS[1], Some(X1));
    plant(&mut case);
    let mut allocation = Allocation { snapshots: vec![case.snapshot], ..Allocation::default() };
    let [entry, body, back_edge, exit] =
        [case.entry, case.body, case.back_edge, case.exit].map(|steps| {
            let start = allocation.steps.len() as u32;
            allocation.steps.extend(steps);
            start..allocation.steps.len() as u32
        });
    let blocks = [(entry, 0..0), (body, back_edge), (exit, 0..0)];
    allocation.blocks =
        blocks.map(|(body, edge)| BlockSteps { body, edges: [edge, 0..0].into() }).into();
    check(&summing_loop(), &case.machine, &allocation).err().map(|error| error.fault)
}

fn wrong_value(guest: GuestReg, location: Location) -> Option<Fault> {
    Some(Fault::WrongValue { value: Value::guest(guest), location })
}

#[test]
fn the_unspoilt_allocation_passes() {
    assert_eq!(fault_after(|_| {}), None);
}

#[test]
fn an_operand_in_the_wrong_register() {
    assert_eq!(fault_after(|case| case.body[1] = op(2, R1, [R1, R3])), wrong_value(X2, R3));
}

#[test]
fn a_result_on_top_of_a_live_value() {
    assert_eq!(fault_after(|case| case.body[0] = op(1, R1, [R0, NONE])), wrong_value(X1, R1));
}

#[test]
fn a_missing_spill() {
    assert_eq!(fault_after(|case| _ = case.exit.remove(1)), Some(Fault::Convention(X2)));
}

#[test]
fn a_value_lost_only_on_the_back_edge() {
    assert_eq!(fault_after(|case| case.back_edge.push(copy(R0, R2))), wrong_value(X0, R0));
}

#[test]
fn a_fill_from_a_home_that_the_second_turn_finds_stale() {
    assert_eq!(
        fault_after(|case| case.body.insert(1, copy(R1, Location::Home(X1)))),
        wrong_value(X1, R1)
    );
}

#[test]
fn a_safepoint_that_forgets_a_dirty_register() {
    let fault = fault_after(|case| case.snapshot.holders.set(HOSTS[1], None));
    assert_eq!(fault, Some(Fault::Safepoint { guest: X1, location: Location::Home(X1) }));
}

#[test]
fn a_live_value_in_a_killed_register() {
    let fault = fault_after(|case| case.machine.constraints.kills = RegMask::of(HOSTS[1]));
    assert_eq!(fault, Some(Fault::Safepoint { guest: X1, location: R1 }));
}

#[test]
fn a_broken_constraint() {
    let fault = fault_after(|case| case.machine.constraints.fixed_result = Some(HOSTS[3]));
    assert_eq!(fault, Some(Fault::Constraint(R2)));
}

#[test]
fn a_move_from_memory_to_memory() {
    let (to, from) = (Location::Slot(0), Location::Home(X1));
    assert_eq!(
        fault_after(|case| case.entry.insert(0, copy(to, from))),
        Some(Fault::ImpossibleMove { to, from })
    );
}

#[test]
fn a_dropped_operation() {
    assert_eq!(fault_after(|case| _ = case.body.remove(0)), Some(Fault::Sequence(1)));
    assert_eq!(fault_after(|case| _ = case.body.remove(1)), wrong_value(X1, R1));
    assert_eq!(fault_after(|case| _ = case.body.remove(2)), Some(Fault::Sequence(3)));
}
