//! Choices about the edges between blocks that every back end makes alike.

use crate::ir::{BlockId, Opcode, Region, Value};
use crate::regalloc::{Allocation, Step};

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
