//! Emits a region's blocks in order, and the branches and moves between them.

use super::{Emitter, Placed};
use crate::host::arm64::assembler::{Label, OutOfReach, Test, emit};
use crate::host::arm64::registers::{SCRATCH, at};
use crate::host::code::{Code, Link, Symbol};
use crate::host::context::Context;
use crate::host::edges::{bare_exit, is_worth_aligning, straight_edge};
use crate::ir::{BlockId, Counter, Effects, Op, Opcode, Trap, Type, Value};
use crate::regalloc::{Allocation, Location, Step, Tally};

impl Emitter<'_> {
    pub fn emit_region(
        mut self,
        allocation: &Allocation,
        layout: &[BlockId],
        code: &mut Code,
    ) -> Result<(), OutOfReach> {
        let (region, mut previous_frequency) = (self.region, f32::MAX);
        let mut blocks = layout.iter().copied();
        let mut next = blocks.next();
        while let Some(block) = next {
            next = blocks.find(|block| bare_exit(region, allocation, *block).is_none());
            let frequency = region[block].frequency;
            if is_worth_aligning(frequency, previous_frequency) {
                self.asm.align();
            }
            previous_frequency = frequency;
            self.asm.bind(self.block_labels[block.index()]);
            self.emit_block(allocation, block, next);
        }
        self.finish(code)
    }

    fn finish(self, code: &mut Code) -> Result<(), OutOfReach> {
        let asm = self.asm;
        code.clear();
        asm.finish(code)?;
        code.safepoints
            .extend(self.safepoints.iter().map(|(position, site)| (asm.offset(*position), *site)));
        code.safepoints.sort_unstable();
        code.links.extend(self.links.iter().map(|&(branch, stub, target)| Link {
            offset: asm.offset(branch),
            stub: asm.label_offset(stub),
            target,
        }));
        Ok(())
    }

    fn placed(&self, step: Option<&Step>) -> Option<Placed> {
        let Step::Op { index, result, args } = *step? else { return None };
        Some(Placed { op: self.region.ops[index as usize], result, args })
    }

    fn emit_block(&mut self, allocation: &Allocation, block: BlockId, next: Option<BlockId>) {
        self.tally(allocation.tally(block, None));
        let (steps, mut at) = (allocation.body(block), 0);
        while let Some(step) = steps.get(at) {
            at += 1;
            let (Step::Op { index, .. }, Some(placed)) = (step, self.placed(Some(step))) else {
                self.emit_move(step);
                continue;
            };
            let following = [0, 1].map(|ahead| self.placed(steps.get(at + ahead)));
            let rest = &self.region.ops[*index as usize + 1..self.region[block].op_range().end];
            if placed.op.has(Effects::ADDRESSED) {
                at += self.access(&placed, following);
            } else if let Some(taken) = self.fuse(&placed, following, rest) {
                at += taken;
            } else if !placed.op.has(Effects::CONTROL) {
                self.lower(&placed);
            } else if self.region[block].falls_through {
                self.asm.fall_through();
            } else if placed.op.opcode == Opcode::Switch {
                self.switch(allocation, block, &placed);
            } else if self.region[block].successors().len() == 2 {
                self.branch(allocation, block, &placed, next);
            } else {
                self.leave(&placed, last_constant_in(self.link_location(), steps));
                if !self.region[block].successors().is_empty() {
                    self.follow_edge(allocation, block, 0, next);
                }
            }
        }
    }

    fn emit_move(&mut self, step: &Step) {
        if let Step::Move { class, to, from } = *step {
            self.copy(class, to, from);
        }
    }

    fn tally(&mut self, tally: Tally) {
        for (counter, amount) in tally.amounts() {
            let sum = Context::tally_offset(counter) as u32;
            self.load_int(SCRATCH[1], amount.into());
            emit!(self.asm; ldr x16, [context, sum]; add x16, x16, x17; str x16, [context, sum]);
        }
    }

    pub(super) fn lower_marker(&mut self, op: &Op) {
        match op.opcode {
            Opcode::Poll | Opcode::Synchronize => {
                let stop = self.cold(|cold| {
                    // The return address names the safepoint, and must lie inside the region.
                    emit!(cold.asm; ldr x17, [context, at!(routines.stop)]; blr x17);
                    cold.safepoint(op);
                    emit!(cold.asm; brk 0);
                });
                self.jump_if_stopped(op.opcode, stop);
            }
            Opcode::Count => {
                self.load_counter(op.detail());
                emit!(self.asm; add w17, w17, 1; str w17, [x16]);
            }
            Opcode::CountEntry => {
                let hot = self.cold(|cold| {
                    cold.asm.mov_hole(SCRATCH[0], cold.region.entry);
                    cold.trap(Trap::Hot);
                });
                self.jump_if_stopped(Opcode::Poll, hot);
                self.load_counter(Counter::Entry);
                emit!(self.asm; sub w17, w17, 1; str w17, [x16]);
                self.asm.jump_if(Test::BitClear(SCRATCH[1], 31, false), hot);
            }
            other => unreachable!("{other:?} ends a block"),
        }
    }

    fn jump_if_stopped(&mut self, poll: Opcode, target: Label) {
        let limit = Context::limit_offset(poll) as u32;
        emit!(self.asm; ldr x16, [context, limit]; sub x16, sp, x16);
        self.asm.jump_if(Test::BitClear(SCRATCH[0], 63, false), target);
    }

    /// Leaves its address in x16 and its value in w17. The relocation fills in the `add` too.
    fn load_counter(&mut self, counter: Counter) {
        self.asm.page_of(SCRATCH[0], Symbol::Counter(counter));
        emit!(self.asm; add x16, x16, 0; ldr w17, [x16]);
    }

    /// One edge gets the conditional branch, and the other follows it.
    fn branch(
        &mut self,
        allocation: &Allocation,
        block: BlockId,
        placed: &Placed,
        next: Option<BlockId>,
    ) {
        let Placed { op, args: [value, other, _], .. } = *placed;
        let test = match op.opcode {
            Opcode::BranchIf => Test::Flags(op.detail()),
            Opcode::BranchIfZero => Test::Zero(op.ty.width(), self.source(value, SCRATCH[0]), true),
            Opcode::BranchIfEqual => {
                let pair = (self.source(value, SCRATCH[0]), self.source(other, SCRATCH[1]));
                emit!(self.asm; eor x17, X(pair.0), X(pair.1));
                Test::Zero(op.ty.width(), SCRATCH[1], true)
            }
            _ => Test::BitClear(self.source(value, SCRATCH[0]), op.detail(), true),
        };
        let straight = straight_edge(self.region, allocation, block, next);
        let (jumping, test) = if straight == 1 { (0, test) } else { (1, test.inverse()) };
        let successor = self.region[block].successors()[jumping];
        match bare_exit(self.region, allocation, successor) {
            Some(target) => self.exit_if(test, target),
            None if allocation.edge(block, jumping).is_empty() => {
                self.asm.jump_if(test, self.block_labels[successor.index()]);
            }
            None => {
                let moves = self.cold(|cold| cold.follow_edge(allocation, block, jumping, None));
                self.asm.jump_if(test, moves);
            }
        }
        self.follow_edge(allocation, block, straight, next);
    }

    /// Jumps into a table of branches, and leaves the flags alone. Each edge's moves follow the
    /// table.
    fn switch(&mut self, allocation: &Allocation, block: BlockId, placed: &Placed) {
        let (last, table) = (self.region[block].successors().len() - 1, self.asm.label());
        let edges: Vec<_> = (0..=last).map(|_| self.asm.label()).collect();
        let index = self.source(placed.args[0], SCRATCH[0]);
        if placed.op.ty == Type::I32 {
            emit!(self.asm; mov w16, W(index));
        } else {
            emit!(self.asm; mov x16, X(index));
            self.asm.jump_near_if(Test::BitClear(SCRATCH[0], 63, false), edges[last]);
        }
        emit!(self.asm; sub x17, x16, last as u32);
        self.asm.jump_near_if(Test::BitClear(SCRATCH[1], 63, true), edges[last]);
        self.asm.address_of(SCRATCH[1], table);
        emit!(self.asm; add x17, x17, x16, lsl 2; br x17);
        self.asm.bind(table);
        edges[..last].iter().for_each(|edge| self.asm.jump(*edge));
        for (edge, label) in edges.into_iter().enumerate().rev() {
            self.asm.bind(label);
            self.follow_edge(allocation, block, edge, None);
        }
    }

    fn follow_edge(
        &mut self,
        allocation: &Allocation,
        block: BlockId,
        edge: usize,
        next: Option<BlockId>,
    ) {
        self.tally(allocation.tally(block, Some(edge)));
        allocation.edge(block, edge).iter().for_each(|step| self.emit_move(step));
        let successor = self.region[block].successors()[edge];
        match bare_exit(self.region, allocation, successor) {
            Some(target) => self.linked_jump(target),
            None if Some(successor) == next => {}
            None => self.asm.jump(self.block_labels[successor.index()]),
        }
    }
}

/// The constant that the moves at the end of a block put in a location.
fn last_constant_in(location: Location, steps: &[Step]) -> Option<Value> {
    let moves = steps.iter().rev().skip(1).map_while(|step| match *step {
        Step::Move { to, from, .. } => Some((to, from)),
        Step::Op { .. } => None,
    });
    match moves.into_iter().find(|(to, _)| *to == location)? {
        (_, Location::Constant(value)) => Some(value),
        _ => None,
    }
}
