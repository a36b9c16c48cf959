//! Random machines and random regions, from a seed.

use fastrand::Rng;

use crate::address::GuestAddr;
use crate::ir::{
    Address, Alternative, BlockId, Builder, Class, Condition, Effects, GuestReg, GuestSet, Mode,
    Op, Opcode, Region, Size, Type, Value,
};
use crate::regalloc::{Constraints, Convention, HostReg, Machine, Operands, RegMask};

/// The least that any operation needs: three operands, and a result that must be apart from them.
pub const FEWEST_REGISTERS: u8 = 4;

/// A machine whose every opcode has constraints of its own.
pub struct RandomMachine {
    convention: Convention,
    constraints: Vec<Constraints>,
    stores_constants: bool,
}

impl RandomMachine {
    pub fn new(rng: &mut Rng, per_class: u8) -> Self {
        let of_class = |class| (0..per_class).map(move |number| HostReg::new(class, number));
        let allocatable: RegMask = of_class(Class::Int).chain(of_class(Class::Vector)).collect();
        let mut residents = Vec::new();
        for (class, name) in
            [(Class::Int, GuestReg::x as fn(u32) -> GuestReg), (Class::Vector, GuestReg::v)]
        {
            let mut hosts: Vec<_> = of_class(class).collect();
            rng.shuffle(&mut hosts);
            residents.extend((0..rng.u32(0..=per_class.into())).map(name).zip(hosts));
        }
        Self {
            convention: Convention::new(allocatable, HostReg::new(Class::Int, 31), &residents),
            constraints: Opcode::ALL
                .iter()
                .map(|opcode| random_constraints(rng, *opcode, per_class))
                .collect(),
            stores_constants: rng.bool(),
        }
    }

    pub fn clobbers_flags(&self, op: &Op) -> bool {
        self.constraints[op.opcode as usize].reuses.has(0)
    }
}

fn random_constraints(rng: &mut Rng, opcode: Opcode, per_class: u8) -> Constraints {
    let [constants, memory, reuses, apart] =
        [(); 4].map(|()| Operands::from_bits_truncate(rng.u8(..)));
    let mut constraints = Constraints { constants, memory, reuses, ..Constraints::PLAIN };
    let signature = opcode.signature();
    // Registers that the operation can do without, which leave it at least the fewest that it
    // needs.
    let mut spare = RegMask::EMPTY;
    for class in [Class::Int, Class::Vector] {
        spare |= (0..per_class - FEWEST_REGISTERS)
            .map(|_| HostReg::new(class, rng.u8(..per_class)))
            .collect();
    }
    match rng.u8(..6) {
        0 => constraints.apart = apart,
        1 => (constraints.allowed, constraints.apart) = (!spare, apart),
        2 if opcode.has(Effects::SAFEPOINT) => constraints.kills = spare,
        2 => constraints.kills = RegMask(rng.u64(..)),
        3 | 4 if !opcode.has(Effects::SAFEPOINT) => {
            let mut register = |class| HostReg::new(class, rng.u8(..per_class));
            let index = signature.operands.len().min(2).saturating_sub(1);
            let class = signature.operands.get(index).and_then(|operand| operand.class());
            constraints.fixed_operand = class.map(|class| (index as u8, register(class)));
            constraints.fixed_result =
                signature.result.and_then(|result| result.class()).map(register);
            constraints.fixed_result = constraints.fixed_result.filter(|_| rng.bool());
            constraints.kills = RegMask(rng.u64(..) & rng.u64(..));
        }
        _ => {}
    }
    // `Machine::constraints` requires this.
    if matches!(opcode, Opcode::Count | Opcode::SaveFlags | Opcode::SaveKnownFlags) {
        constraints.kills = RegMask::EMPTY;
    }
    constraints
}

impl Machine for RandomMachine {
    fn convention(&self) -> &Convention {
        &self.convention
    }

    fn constraints(&self, _: &Region, op: &Op) -> Constraints {
        self.constraints[op.opcode as usize]
    }

    fn stores_constant(&self, _: &Region, constant: Value) -> bool {
        self.stores_constants && constant.class() == Class::Int
    }
}

/// Any graph, reducible or not, of operations on a random number of guest registers.
pub fn random_region(rng: &mut Rng) -> Region {
    let count = rng.u32(1..14);
    let mut maker =
        RegionMaker { guests: rng.u32(2..=32), rng, ir: Builder::default(), temps: Vec::new() };
    maker.ir.begin_region(GuestAddr(0), Mode::DEFAULT, false);
    let edges: Vec<_> = (0..count).map(|block| maker.successors(block, count)).collect();
    for block in 0..count {
        let id = maker.ir.new_block(GuestAddr(block.into()), 10f32.powi(maker.rng.i32(-2..3)));
        maker.ir.region[id].first_share = [0.0, 0.01, 0.5, 0.9, 1.0][maker.rng.usize(..5)];
        maker.ir.region[id].dead_after = GuestSet(maker.rng.u64(..) & maker.rng.u64(..));
    }
    for block in reverse_postorder(&edges) {
        maker.ir.begin_block(block, true);
        (0..maker.rng.u8(..12)).for_each(|_| maker.instruction());
        maker.end_block(&edges[block.index()]);
    }
    maker.ir.region
}

fn reverse_postorder(edges: &[Vec<BlockId>]) -> Vec<BlockId> {
    fn visit(block: BlockId, edges: &[Vec<BlockId>], seen: &mut [bool], order: &mut Vec<BlockId>) {
        if !std::mem::replace(&mut seen[block.index()], true) {
            edges[block.index()].iter().for_each(|next| visit(*next, edges, seen, order));
            order.insert(0, block);
        }
    }
    let mut order = Vec::new();
    visit(BlockId::ENTRY, edges, &mut vec![false; edges.len()], &mut order);
    order
}

struct RegionMaker<'a> {
    rng: &'a mut Rng,
    ir: Builder,
    guests: u32,
    /// The results of the current instruction's operations.
    temps: Vec<Value>,
}

impl RegionMaker<'_> {
    fn successors(&mut self, block: u32, count: u32) -> Vec<BlockId> {
        let wanted =
            if block + 1 == count { 0 } else { [0, 1, 1, 2, 2, 2, 2, 5][self.rng.usize(..8)] };
        (0..wanted)
            .map(|_| BlockId(if self.rng.bool() { block + 1 } else { self.rng.u32(1..count) }))
            .collect()
    }

    fn guest(&mut self, class: Class) -> GuestReg {
        let number = self.rng.u32(..self.guests);
        if class == Class::Int { GuestReg::x(number) } else { GuestReg::v(number) }
    }

    fn value(&mut self, class: Class) -> Value {
        let temps: Vec<_> = self.temps.iter().filter(|temp| temp.class() == class).collect();
        match self.rng.u8(..10) {
            0 if class == Class::Int => self.ir.int(self.rng.u64(..) >> self.rng.u8(..64)),
            0 => self.ir.vector(self.rng.u128(..)),
            1..6 if !temps.is_empty() => *temps[self.rng.usize(..temps.len())],
            _ => {
                let guest = self.guest(class);
                self.ir.read(guest)
            }
        }
    }

    fn instruction(&mut self) {
        self.ir.begin_instruction(GuestAddr(0));
        self.temps.clear();
        for _ in 0..[0, 1, 1, 1, 2, 3, 30][self.rng.usize(..7)] {
            let result = self.operation();
            self.keep(result);
        }
        // An instruction must be able to start again, so it sets the flags only after its last
        // safepoint.
        if let Some(&opcode) = [Opcode::Compare, Opcode::SubFlags].get(self.rng.usize(..8)) {
            let operands = [self.value(Class::Int), self.value(Class::Int)];
            let result = self.ir.emit(opcode, Type::I64, operands, ());
            self.keep(result);
        }
        for _ in 0..self.rng.u8(..4) {
            let class = if self.rng.u8(..3) == 0 { Class::Vector } else { Class::Int };
            let (guest, value) = (self.guest(class), self.value(class));
            self.ir.write(guest, value);
        }
        self.ir.end_instruction();
    }

    fn keep(&mut self, result: Value) {
        self.temps.extend(Some(result).filter(|result| !result.is_none()));
    }

    fn operation(&mut self) -> Value {
        use Opcode::*;
        #[rustfmt::skip]
        const PLAIN: [Opcode; 16] = [
            Add, Xor, Mul, MulAdd, MulSub, DivSigned, LeadingZeros, AndNot, SubCarry, AddCarry,
            CompareSwap, IntToVector, InsertLane, FloatAdd, FloatMulAdd, CompareSwap128,
        ];
        match self.rng.u8(..12) {
            0 | 1 => {
                let (address, opcode) =
                    (self.address(), if self.rng.bool() { Load } else { LoadVector });
                self.ir.load(opcode, Size::D64, address)
            }
            2 => {
                let class = if self.rng.bool() { Class::Int } else { Class::Vector };
                let (address, value) = (self.address(), self.value(class));
                self.ir.store(Size::D64, address, value);
                Value::NONE
            }
            3 => {
                let operands = [self.value(Class::Int), self.value(Class::Int)];
                self.ir.emit(Select, Type::I64, operands, (Condition::Hi, Alternative::Same))
            }
            4 => {
                let value = self.value(Class::Int);
                self.ir.copy(value)
            }
            _ => {
                let opcode = PLAIN[self.rng.usize(..PLAIN.len())];
                let class = |index: usize| {
                    opcode.signature().operands.get(index).and_then(|operand| operand.class())
                };
                let classes: [Option<Class>; 3] = std::array::from_fn(class);
                let operands =
                    classes.map(|class| class.map_or(Value::NONE, |class| self.value(class)));
                self.ir.emit(opcode, Type::I64, operands, ())
            }
        }
    }

    fn address(&mut self) -> Address {
        let base = self.value(Class::Int);
        if self.rng.bool() {
            Address::Offset(base, 8)
        } else {
            Address::Indexed(base, self.value(Class::Int), crate::ir::Modifier::NONE)
        }
    }

    fn end_block(&mut self, successors: &[BlockId]) {
        self.ir.begin_instruction(GuestAddr(0));
        self.temps.clear();
        let read = self.value(Class::Int);
        let operand = if self.rng.bool() { read } else { self.ir.copy(read) };
        self.ir.end_instruction();
        let control = match (successors.len(), self.rng.u8(..3) == 0) {
            (0, true) => Op::new(Opcode::Return, Type::I64, [], ()),
            (0, false) => Op::new(Opcode::Exit, Type::I64, [operand], ()),
            (1, true) => Op::new(Opcode::Call, Type::I64, [operand, Value::ZERO], ()),
            (1, false) => Op::new(Opcode::Jump, Type::I64, [], ()),
            (3.., _) => Op::new(Opcode::Switch, Type::I32, [operand], ()),
            (_, true) => Op::new(Opcode::BranchIfZero, Type::I64, [operand], ()),
            (_, false) => Op::new(Opcode::BranchIf, Type::I64, [], Condition::Lt),
        };
        self.ir.end_block(control, successors);
    }
}
