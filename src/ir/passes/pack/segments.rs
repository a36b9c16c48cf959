//! Cuts a block into the segments that can each be packed as one transaction.
//!
//! A segment may roll back only if it has stored nothing, and only to a place where the guest can
//! start again: the start of the block, or a load. So a segment has loads or stores, never both.

use std::ops::Range;

use super::temp_number;
use crate::ir::float::Conversion;
use crate::ir::{BlockId, Effects, Family, Liveness, Op, Opcode, Region, Size};
use crate::softfloat::{Fpcr, Rounding};

/// A longer segment is cut, which bounds the time of a search.
const MOST_OPS: usize = 1000;

/// How an operation may take part in a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It can go anywhere after its operands.
    Plain,
    Load,
    Store,
    /// It may raise a flag in the FPSR, so it must not pass an earlier access that could fault.
    Sticky,
    /// As `Sticky`, and its result holds only if a check passes.
    Speculative,
    /// It stays as it is, between two segments.
    Barrier,
}

pub fn role(region: &Region, op: &Op) -> Role {
    use Opcode::*;
    let is_whole = op.ty.width() == Size::Q128;
    let is_hosts_own =
        op.ty.lane() >= Size::S32 && !region.mode.control().contains(Fpcr::FLUSH_TO_ZERO);
    let converts_words = || {
        let Conversion { signed, fraction_bits, .. } = op.detail();
        is_whole && op.ty.lane() == Size::S32 && signed && fraction_bits == 0
    };
    match op.opcode {
        _ if op.has(Effects::READS_FLAGS | Effects::WRITES_FLAGS) => Role::Barrier,
        Load | LoadSigned32 | LoadSigned64 | LoadVector | LoadMasked => Role::Load,
        Store | StoreMasked => Role::Store,
        Prefetch | LoadGranule | StoreGranule | FloatNeg | FloatAbs => Role::Plain,
        FloatAdd | FloatSub | FloatMul | FloatDiv | FloatSqrt | FloatMulAdd
            if is_hosts_own && (is_whole || op.ty.is_scalar()) =>
        {
            Role::Speculative
        }
        FloatExtremum if is_hosts_own && is_whole => Role::Speculative,
        FloatToLanes
            if is_hosts_own
                && converts_words()
                && op.detail::<Conversion>().rounding == Rounding::TowardZero =>
        {
            Role::Speculative
        }
        FloatMask if is_hosts_own && is_whole => Role::Sticky,
        LanesToFloat if converts_words() => Role::Sticky,
        _ if drops_upper_granules(op) => Role::Barrier,
        opcode => match opcode.family() {
            Family::Vector if op.has(Effects::KEEP) => Role::Sticky,
            Family::Vector | Family::Integer => Role::Plain,
            _ => Role::Barrier,
        },
    }
}

/// Whether the ordinary code of an operation may keep only the first granule of each register. The
/// cold paths of floating point save no more, and x86's SHA instructions want the rest cleared.
pub fn drops_upper_granules(op: &Op) -> bool {
    let is_sha = (Opcode::Sha1Rounds..=Opcode::Sha256Schedule1).contains(&op.opcode);
    is_sha || op.opcode.family() == Family::Float
}

/// What a segment starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Block,
    Load,
    /// All of its stores come before it changes any state.
    Store,
    /// It has no safepoint.
    Elsewhere,
    /// It has only barriers.
    Barrier,
}

#[derive(Clone, Debug)]
pub struct Segment {
    pub start: Start,
    /// In [`Segments::kept`].
    pub range: Range<usize>,
}

#[derive(Default)]
pub struct Segments {
    pub list: Vec<Segment>,
    /// The indices of the block's operations that are not dead.
    pub kept: Vec<usize>,
    /// By the number of a temporary, the position in `kept` of its last use.
    pub last_uses: Vec<usize>,
    pub calls_routine: bool,
}

impl Segments {
    pub fn ops<'a>(
        &'a self,
        region: &'a Region,
        segment: &Segment,
    ) -> impl Iterator<Item = &'a Op> + use<'a> {
        self.kept[segment.range.clone()].iter().map(|index| &region.ops[*index])
    }

    pub fn find(&mut self, region: &Region, block: BlockId, liveness: &Liveness, is_exact: bool) {
        self.drop_dead_code(region, block, liveness, is_exact);
        self.last_uses.clear();
        self.last_uses.resize(region[block].temps.into(), 0);
        self.list.clear();
        self.calls_routine = false;
        let (mut start, mut first, mut has_changed_state) = (Start::Block, 0, false);
        for (position, op) in self.kept.iter().map(|index| &region.ops[*index]).enumerate() {
            for number in op.args.into_iter().filter_map(temp_number) {
                self.last_uses[number] = position;
            }
            self.calls_routine |= op.opcode == Opcode::Execute;
            let (role, is_full) = (role(region, op), position - first >= MOST_OPS);
            let can_roll_back = matches!(start, Start::Block | Start::Load) && !is_full;
            let next = match role {
                Role::Load | Role::Speculative if can_roll_back => None,
                Role::Load => Some(Start::Load),
                Role::Store if start == Start::Store && !has_changed_state && !is_full => None,
                Role::Store => Some(Start::Store),
                Role::Barrier | Role::Speculative => Some(Start::Barrier),
                _ => (start == Start::Barrier || is_full).then_some(Start::Elsewhere),
            };
            if let Some(next) = next {
                self.list.push(Segment { start, range: first..position });
                (start, first, has_changed_state) = (next, position, false);
            }
            if position == 0 && op.opcode == Opcode::Poll {
                self.list.push(Segment { start, range: 0..1 });
                (start, first) = (Start::Block, 1);
            }
            has_changed_state |= op.result.as_guest().is_some() || op.has(Effects::KEEP);
        }
        self.list.push(Segment { start, range: first..self.kept.len() });
    }

    /// Also drops each compare whose flags are never read, as most of SVE's are not. It would be a
    /// barrier.
    fn drop_dead_code(
        &mut self,
        region: &Region,
        block: BlockId,
        liveness: &Liveness,
        is_exact: bool,
    ) {
        self.kept.clear();
        let mut are_flags_needed = true;
        for index in region[block].op_range().rev() {
            let op = &region.ops[index];
            if liveness.op(index).dead || op.opcode == Opcode::Compare && !are_flags_needed {
                continue;
            }
            are_flags_needed &= !op.has(Effects::WRITES_FLAGS);
            are_flags_needed |=
                op.has(Effects::READS_FLAGS) || is_exact && op.has(Effects::SAFEPOINT);
            self.kept.push(index);
        }
        self.kept.reverse();
    }
}
