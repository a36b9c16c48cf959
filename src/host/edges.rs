//! Choices about the edges between blocks that every back end makes alike.

use crate::ir::{BlockId, Opcode, Region, Value};
use crate::regalloc::{Allocation, Step};

/// A loop header is aligned if it runs at least this often for each run of the block before it.
const ALIGNED_TURNS: f32 = 8.0;

/// Whether a block is worth aligning, by its frequency and that of the block laid out before it.
pub fn is_worth_aligning(frequency: f32, previous_frequency: f32) -> bool {
    frequency >= ALIGNED_TURNS * previous_frequency.max(1.0)
}

/// The target of a block that has nothing to do but leave, so that its one predecessor's branch can
/// be linked instead.
pub fn bare_exit(region: &Region, allocation: &Allocation, block: BlockId) -> Option<Value> {
    let [Step::Op { index, .. }] = allocation.body(block) else { return None };
    let op = &region.ops[*index as usize];
    (op.opcode == Opcode::Exit && op.args[0].is_constant() && region[block].is_side_exit)
        .then_some(op.args[0])
}

/// Which edge of a conditional branch had best follow it in line, if `next` is the block after.
pub fn straight_edge(
    region: &Region,
    allocation: &Allocation,
    id: BlockId,
    next: Option<BlockId>,
) -> usize {
    let block = &region[id];
    // How often going straight on by this edge would save a jump.
    let saving = |edge: usize| {
        let has_moves = !allocation.edge(id, edge).is_empty();
        block.share(edge)
            * f32::from(u8::from(has_moves) + u8::from(Some(block.successors()[edge]) == next))
            - block.share(edge) / 4.0
    };
    usize::from(saving(1) > saving(0))
}
