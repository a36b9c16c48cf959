//! Emits a region's blocks in order, and the branches and moves between them.

use super::conditions::HostTest;
use super::operands::gpr;
use super::{Emitter, Needs, Placed};
use crate::host::code::{Code, Link, Symbol};
use crate::host::context::Context;
use crate::host::edges::{bare_exit, is_worth_aligning, straight_edge};
use crate::host::x64::encode::integer::*;
use crate::host::x64::encode::{Base, Gpr, Label, Mem, Rm};
use crate::host::x64::registers::{SCRATCH, context_field, in_context};
use crate::ir::{BlockId, Counter, Effects, Modifier, Op, Opcode, Size, Trap, Value};
use crate::regalloc::{Allocation, Constraints, Location, Operands, RegMask, Step, Tally};

const SWITCH_WORK: Gpr = Gpr::RDX;

pub fn needs(op: &Op) -> Needs {
    let clobbers_flags = !matches!(op.opcode, Opcode::Jump | Opcode::BranchIf);
    let kills =
        if op.opcode == Opcode::Switch { RegMask::of(SWITCH_WORK.into()) } else { RegMask::EMPTY };
    let mut constraints = Constraints { memory: Operands::FIRST, kills, ..Constraints::PLAIN };
    constraints.constants.set(Operands::SECOND, op.opcode == Opcode::BranchIfEqual);
    Needs { constraints, clobbers_flags }
}

fn counter(counter: Counter) -> Mem {
    Mem::based(Base::Symbol(Symbol::Counter(counter)))
}

impl Emitter<'_> {
    pub fn emit_blocks(&mut self, allocation: &Allocation, layout: &[BlockId]) {
        let mut previous_frequency = f32::MAX;
        let mut blocks = layout.iter().copied();
        let mut next = blocks.next();
        while let Some(block) = next {
            let region = self.region;
            next = blocks.find(|block| bare_exit(region, allocation, *block).is_none());
            let frequency = region[block].frequency;
            if is_worth_aligning(frequency, previous_frequency) {
                self.asm.align();
            }
            previous_frequency = frequency;
            self.asm.bind(self.block_labels[block.index()]);
            self.emit_block(allocation, block, next);
        }
    }

    pub fn finish(self, code: &mut Code) {
        let asm = self.asm;
        code.clear();
        asm.finish(code);
        code.safepoints
            .extend(self.safepoints.iter().map(|(position, site)| (asm.offset(*position), *site)));
        code.safepoints.sort_unstable();
        code.links.extend(self.links.iter().map(|&(field, stub, target)| Link {
            offset: asm.offset(field),
            stub: asm.label_offset(stub),
            target,
        }));
    }

    fn emit_block(&mut self, allocation: &Allocation, block: BlockId, next: Option<BlockId>) {
        let first = self.region[block].op_range().start;
        (self.earlier.last_rounds, self.scratch_address) = (None, None);
        self.tally(allocation.tally(block, None));
        let steps = allocation.body(block);
        for (position, step) in steps.iter().enumerate() {
            self.end_run_before(&steps[position..]);
            match *step {
                Step::Move { class, to, from } => self.copy(class, to, from),
                Step::Op { index, result, args } => {
                    let placed = Placed { op: self.region.ops[index as usize], result, args };
                    self.earlier.ops = &self.region.ops[first..index as usize];
                    if !placed.op.has(Effects::CONTROL) {
                        self.lower(&placed);
                    } else if self.region[block].falls_through {
                        self.asm.fall_through();
                    } else if placed.op.opcode == Opcode::Switch {
                        self.switch(allocation, block, &placed);
                    } else if self.region[block].successors().len() == 2 {
                        self.branch(allocation, block, &placed, next);
                    } else {
                        self.leave(&placed);
                        if !self.region[block].successors().is_empty() {
                            self.follow_edge(allocation, block, 0, next);
                        }
                    }
                }
            }
        }
    }

    /// Leaves the flags alone.
    fn tally(&mut self, tally: Tally) {
        for (counter, amount) in tally.amounts() {
            let sum = in_context(Context::tally_offset(counter));
            self.asm.op(MOV, Size::D64, SCRATCH, sum);
            self.asm.op(LEA, Size::D64, SCRATCH, Mem::at(SCRATCH, amount as i32));
            self.asm.op(MOV_STORE, Size::D64, SCRATCH, sum);
        }
    }

    pub(super) fn lower_marker(&mut self, op: &Op) {
        match op.opcode {
            Opcode::Poll | Opcode::Synchronize => {
                let stop = self.cold(|cold| {
                    // The return address names the safepoint, and must lie inside the region.
                    cold.asm.unary(CALL, Size::S32, context_field!(routines.stop));
                    cold.safepoint(op);
                    cold.asm.nop(1);
                });
                self.jump_if_stopped(op.opcode, stop);
            }
            Opcode::Count => self.asm.unary(INC, Size::S32, counter(op.detail())),
            Opcode::CountEntry => {
                let hot = self.cold(|cold| {
                    cold.asm.mov_hole(SCRATCH, cold.region.entry);
                    cold.trap(Trap::Hot);
                });
                self.jump_if_stopped(Opcode::Poll, hot);
                self.asm.alu_imm(Alu::Sub, Size::S32, counter(Counter::Entry), 1);
                self.asm.jump_if(Cc::S, hot);
            }
            other => unreachable!("{other:?} ends a block"),
        }
    }

    fn jump_if_stopped(&mut self, poll: Opcode, target: Label) {
        self.asm.alu(Alu::Cmp, Size::D64, Gpr::RSP, in_context(Context::limit_offset(poll)));
        self.asm.jump_if(Cc::B, target);
    }

    /// One edge gets the conditional jump, and the other follows it.
    fn branch(
        &mut self,
        allocation: &Allocation,
        id: BlockId,
        placed: &Placed,
        next: Option<BlockId>,
    ) {
        let (block, straight) =
            (&self.region[id], straight_edge(self.region, allocation, id, next));
        let (jumping, test) = (1 - straight, self.branch_test(placed));
        let test = if jumping == 0 { test } else { test.inverse() };
        let (successor, has_moves) =
            (block.successors()[jumping], !allocation.edge(id, jumping).is_empty());
        match bare_exit(self.region, allocation, successor) {
            Some(target) => self.exit_on(test, target),
            None if has_moves => {
                let moves: Label =
                    self.cold(|cold| cold.follow_edge(allocation, id, jumping, None));
                self.jump_on(test, moves);
            }
            None => self.jump_on(test, self.block_labels[successor.index()]),
        }
        self.follow_edge(allocation, id, straight, next);
    }

    /// Jumps through a table of offsets, which needs no relocation. An edge that has moves leads to
    /// them, and any other straight to its block.
    fn switch(&mut self, allocation: &Allocation, block: BlockId, placed: &Placed) {
        let successors = self.region[block].successors();
        let is_direct = |edge: usize| {
            allocation.edge(block, edge).is_empty()
                && bare_exit(self.region, allocation, successors[edge]).is_none()
        };
        let label = |edge: usize| match is_direct(edge) {
            true => self.block_labels[successors[edge].index()],
            false => self.asm.label(),
        };
        let (edges, last) =
            (Vec::from_iter((0..successors.len()).map(label)), successors.len() - 1);
        let index = match (placed.op.ty.width(), placed.args[0]) {
            (Size::D64, Location::Reg(reg)) if reg != SWITCH_WORK.into() => Gpr(reg.number()),
            (size, index) => {
                self.load(size, SCRATCH, index);
                SCRATCH
            }
        };
        self.asm.alu_imm(Alu::Cmp, Size::D64, index, last as i32);
        self.asm.jump_if(Cc::Ae, edges[last]);
        self.asm.address_of_jump_table(SWITCH_WORK, &edges[..last]);
        self.asm.op(MOVSXD, Size::D64, SCRATCH, Mem::at(SWITCH_WORK, 0).indexed(index, 2));
        self.asm.alu(Alu::Add, Size::D64, SCRATCH, SWITCH_WORK);
        self.asm.unary(JMP, Size::S32, SCRATCH);
        for (edge, label) in edges.into_iter().enumerate() {
            if label != self.block_labels[successors[edge].index()] {
                self.asm.bind(label);
                self.follow_edge(allocation, block, edge, None);
            }
        }
    }

    /// Sets the flags if need be, and returns the test that holds if the first edge is to be taken.
    fn branch_test(&mut self, placed: &Placed) -> HostTest {
        let Placed { op, args: [value, other, _], .. } = *placed;
        match op.opcode {
            Opcode::BranchIf => return HostTest::new(op.detail(), op.flags_form()),
            Opcode::BranchIfZero => {
                self.compare(op.ty.width(), value, Location::Constant(Value::ZERO), Modifier::NONE)
            }
            Opcode::BranchIfEqual => self.compare_with_constant(op.ty.width(), value, other),
            _ => match (self.rm(value), op.detail::<u8>()) {
                (Rm::Mem(word), bit) => self.asm.unary_imm(
                    TEST_IMM,
                    Size::B8,
                    word.offset((bit / 8).into()),
                    1 << (bit % 8),
                ),
                (reg, bit @ ..8) => self.asm.unary_imm(TEST_IMM, Size::B8, reg, 1 << bit),
                (reg, bit @ ..31) => self.asm.unary_imm(TEST_IMM, Size::S32, reg, 1 << bit),
                (reg, bit @ (31 | 63)) => {
                    self.asm.op(
                        TEST,
                        if bit == 31 { Size::S32 } else { Size::D64 },
                        gpr(value),
                        reg,
                    );
                    return Cc::Ge.into();
                }
                (reg, bit) => {
                    self.asm.unary_imm8(BT, Size::D64, reg, bit);
                    return Cc::Ae.into();
                }
            },
        }
        Cc::E.into()
    }

    fn follow_edge(
        &mut self,
        allocation: &Allocation,
        block: BlockId,
        edge: usize,
        next: Option<BlockId>,
    ) {
        self.tally(allocation.tally(block, Some(edge)));
        for step in allocation.edge(block, edge) {
            if let Step::Move { class, to, from } = *step {
                self.copy(class, to, from);
            }
        }
        let successor = self.region[block].successors()[edge];
        match bare_exit(self.region, allocation, successor) {
            Some(target) => self.linked_branch(Branch::Always, target),
            None if Some(successor) == next => {}
            None => self.asm.jump(self.block_labels[successor.index()]),
        }
    }
}
