//! Where a thread can be asked to stop.
//!
//! A signal must be delivered in bounded time, so every cycle of translated code passes a poll.
//! Within a region that is the loop's header. A cycle of regions must somewhere call, branch
//! indirectly, or branch to an address no higher than its own entry, so only the regions that do
//! one of those need a poll at their entry. A cycle of mispredicted returns, or one through a change
//! of mode, is polled by the shared routine that looks up its targets.

use crate::ir::{BlockId, Op, Opcode, Region};

pub fn drop_needless_entry_poll(region: &mut Region) {
    let may_close_a_cycle = |exit: &Op| match exit.opcode {
        Opcode::Call => true,
        Opcode::Exit => region.target(exit.args[0]).is_none_or(|target| target <= region.entry),
        _ => false,
    };
    let starts_with_poll = region.ops_of(BlockId::ENTRY)[0].opcode == Opcode::Poll;
    if starts_with_poll
        && !region.order.iter().any(|block| may_close_a_cycle(region.terminator(*block)))
    {
        region[BlockId::ENTRY].ops.start += 1;
    }
}

/// Whether the region goes on after a call or a barrier, by which time its code may have changed.
pub fn is_left_and_resumed(region: &Region) -> bool {
    region.ops.iter().any(|op| matches!(op.opcode, Opcode::Call | Opcode::Synchronize))
}
