//! Lifts SVE instructions for the fast copy of a loop, in which some predicates are known to be all
//! true. `discover/vector_loops.rs` makes that copy.

use super::super::simd::shapes::BYTES;
use crate::address::GuestAddr;
use crate::guest::encoding::Instruction;
use crate::guest::lift::Lifter;
use crate::guest::model::CpuModel;
use crate::guest::scalable::{FFR, PREDICATES};
use crate::ir::typed::{Vector, op};
use crate::ir::{Builder, Op, Size, Trap, Type};

const LANE_SIZES: [Size; 4] = [Size::B8, Size::H16, Size::S32, Size::D64];

/// Facts about P0 to P15. Each word has a bit for each predicate and size of lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// Every lane of this size is true.
    full: u64,
    /// Nothing else is true either, as after `ptrue`.
    exact: u64,
}

impl Facts {
    /// The bits for lanes of this size and longer. FFR and the other slots have none.
    fn bits(slot: u32, lane: Size) -> u64 {
        match slot {
            PREDICATES..FFR => (0xf << lane.log2() & 0xf) << (4 * (slot - PREDICATES)),
            _ => 0,
        }
    }

    fn bit(slot: u32, lane: Size) -> u64 {
        Self::bits(slot, lane) & !Self::bits(slot, lane.doubled())
    }

    fn shortest_lane(bits: u64, slot: u32) -> Option<Size> {
        LANE_SIZES.into_iter().find(|lane| bits & Self::bit(slot, *lane) != 0)
    }

    /// The facts that hold on both of two paths.
    pub fn meet(self, other: Self) -> Self {
        Self { full: self.full & other.full, exact: self.exact & other.exact }
    }

    /// Adds the exact values that `other` has for the same predicates, where they agree.
    pub fn made_exact_by(mut self, other: Self) -> Self {
        for slot in PREDICATES..FFR {
            let all = Self::bits(slot, Size::B8);
            if self.full & all != 0 && self.full & all & !other.full == 0 {
                self.exact |= other.exact & all;
                self.full |= other.full & all;
            }
        }
        self
    }

    /// Gives the operation that ends a block, and goes to its first successor if the facts hold.
    pub fn test(self, ir: &mut Builder, cpu: &CpuModel, pc: GuestAddr, any: Instruction) -> Op {
        let mut lifter = Lifter::new(ir, cpu, pc, any);
        let wrong = lifter.departures_from(self);
        let bits = lifter.ir.apply(op::SignBits, BYTES, wrong);
        op::BranchIfZero.on(Type::I64, bits)
    }
}

/// What a lifter may assume, and what it finds out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Knowledge {
    /// These hold before the instruction, and are updated to hold after it.
    pub facts: Facts,
    /// Facts that would have made the code shorter.
    pub wanted: Facts,
    /// The instruction is a `while`, and was lifted for the case that it sets every lane.
    pub is_full_while: bool,
}

impl Instruction {
    /// As [`Self::lift`]. A `while` must have passed [`Self::test_for_full_while`].
    pub fn lift_knowing(
        self,
        ir: &mut Builder,
        cpu: &CpuModel,
        pc: GuestAddr,
        knowledge: &mut Knowledge,
    ) -> Option<(Trap, GuestAddr)> {
        let mut lifter = Lifter { knowledge: Some(knowledge), ..Lifter::new(ir, cpu, pc, self) };
        let (lifted, trap) = (lifter.lift_row(), lifter.trap);
        Self::finish(ir, pc, lifted, trap)
    }

    /// Gives the operation that ends a block, and goes to its first successor only if this `while`
    /// would set every lane. It changes the flags, which the `while` then sets.
    pub fn test_for_full_while(self, ir: &mut Builder, cpu: &CpuModel, pc: GuestAddr) -> Op {
        let branch = Lifter::new(ir, cpu, pc, self).test_for_full_while();
        ir.end_instruction();
        branch
    }
}

impl Lifter<'_> {
    /// Whether every lane of this size is known to be true in a predicate.
    pub(super) fn is_full(&mut self, slot: u32, lane: Size) -> bool {
        self.knowledge.as_mut().is_some_and(|knowledge| {
            let is_known = knowledge.facts.full & Facts::bit(slot, lane) != 0;
            knowledge.wanted.full |= if is_known { 0 } else { Facts::bits(slot, lane) };
            is_known
        })
    }

    /// The size of lane for which a predicate is known to be what `ptrue` gives.
    pub(super) fn exact_lane(&self, slot: u32) -> Option<Size> {
        Facts::shortest_lane(self.knowledge.as_ref()?.facts.exact, slot)
    }

    /// Must be called for each predicate that the instruction may change.
    pub(in crate::guest::lift) fn forget(&mut self, slot: u32) {
        if let Some(Knowledge { facts, .. }) = self.knowledge {
            let others = !Facts::bits(slot, Size::B8);
            *facts = facts.meet(Facts { full: others, exact: others });
        }
    }

    /// Sets a predicate as `ptrue` does.
    pub(super) fn set_all_true(&mut self, slot: u32, lane: Size) {
        if self.exact_lane(slot) != Some(lane) {
            self.assign(slot, |this, _| this.all_true(lane));
        }
        if let Some(Knowledge { facts, .. }) = self.knowledge {
            facts.full |= Facts::bits(slot, lane);
            facts.exact |= Facts::bit(slot, lane);
        }
    }

    /// A vector that is zero only if the facts hold.
    fn departures_from(&mut self, facts: Facts) -> Vector {
        let mut all = None;
        for slot in PREDICATES..FFR {
            let Some(lane) = Facts::shortest_lane(facts.full, slot) else { continue };
            let is_exact = facts.exact & Facts::bit(slot, lane) != 0;
            let differ = if is_exact { op::VectorXor } else { op::VectorAndNot };
            for granule in 0..self.granules() {
                let operands = (self.all_true(lane), self.piece(slot, granule));
                let own = self.ir.apply(differ, BYTES, operands);
                all = Some(all.map_or(own, |all| self.ir.apply(op::VectorOr, BYTES, (all, own))));
            }
        }
        all.unwrap_or_else(|| self.ir.vector(0))
    }
}
