//! Chooses the callees to inline: PLT stubs, and functions whose usual paths are short.
//!
//! Any other path leaves the region by a call to the middle of the function. A function that has
//! saved x30 and loaded it again may return anywhere, so its inlined return tests where it goes.

use super::walk::edge_counts;
use super::{Discovery, Job, Node, NodeId, Role};
use crate::address::GuestAddr;
use crate::guest::branch::{Flow, INSTRUCTION_BYTES};
use crate::guest::decode::{Instruction, decode};
use crate::ir::GuestReg;

/// A stub this short is taken in wherever it is called.
const MOST_STUB_INSTRUCTIONS: u32 = 6;
const MOST_INSTRUCTIONS: u32 = 40;
/// How often a call must have run for a leaf to be worth the room, and for any other function.
const WARM_RUNS: u32 = 32;
const HOT_RUNS: u32 = 500;
/// Only leaves are inlined this deep in other calls, or in a region that has this many
/// instructions already.
const MOST_DEPTH: usize = 2;
const CROWDED: u32 = 1024;
/// In a function that is no leaf, a way that is taken less than once in this many is left out.
const RARE_ODDS: u32 = 16;
/// The share of inlined returns that are taken to go to their caller.
const RETURNING_SHARE: f32 = 0.999;

pub type FrameId = u16;

/// One inlined call.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub returns_to: GuestAddr,
    /// The inlined call that this one is made in.
    pub caller: Option<FrameId>,
    /// Whether x30 stays as the call left it, on every path that is taken in.
    pub is_leaf: bool,
}

impl Frame {
    /// A branch's counts, with zero for a way that is not worth a copy.
    pub fn without_rare_way(is_leaf: bool, counts: [u32; 2]) -> [u32; 2] {
        let least = if is_leaf { 0 } else { counts[0].max(counts[1]) / RARE_ODDS };
        counts.map(|count| if count < least { 0 } else { count })
    }
}

impl Discovery {
    pub(super) fn frame(&self, id: Option<FrameId>) -> Option<Frame> {
        id.map(|id| self.frames[usize::from(id)])
    }

    /// Gives a call its frame, if the callee is worth inlining.
    pub(super) fn try_inlining(
        &mut self,
        job: &Job,
        call: NodeId,
        callee: GuestAddr,
        runs: u32,
    ) -> Option<FrameId> {
        let node = *self.node(call);
        let budget = if runs >= WARM_RUNS { MOST_INSTRUCTIONS } else { MOST_STUB_INSTRUCTIONS };
        let is_leaf = self.is_short(job, callee, true, budget);
        let is_inlined = is_leaf
            || self.has_room_for_calls(node.frame, runs)
                && self.is_short(job, callee, false, MOST_INSTRUCTIONS);
        is_inlined.then(|| {
            let returns_to = node.pc + INSTRUCTION_BYTES;
            self.frames.push(Frame { returns_to, caller: node.frame, is_leaf });
            self.frames.len() as FrameId - 1
        })
    }

    /// Whether a callee that is no leaf may be inlined in this frame, at a call with so many runs.
    fn has_room_for_calls(&self, frame: Option<FrameId>, runs: u32) -> bool {
        let callers = std::iter::successors(self.frame(frame), |frame| self.frame(frame.caller));
        runs >= HOT_RUNS && self.origin.instructions < CROWDED && callers.count() < MOST_DEPTH
    }

    /// Whether the paths of a callee that would be taken in fit the budget.
    fn is_short(&mut self, job: &Job, callee: GuestAddr, is_leaf: bool, mut budget: u32) -> bool {
        let profile = job.profile;
        self.targets.clear();
        self.targets.push(callee);
        let mut searched = 0;
        while let Some(mut pc) = self.targets.get(searched).copied() {
            searched += 1;
            let onward = loop {
                let Some(word) = job.source.word(pc).filter(|_| budget > 0) else {
                    return false;
                };
                let next = pc + INSTRUCTION_BYTES;
                budget -= 1;
                let instruction = decode(word, job.cpu);
                match instruction.flow(pc) {
                    _ if is_leaf && instruction.writes_link() => return false,
                    Flow::Next | Flow::Call(_) | Flow::CallTo { .. } => pc = next,
                    Flow::Jump(target) => break [Some(target), None],
                    Flow::Branch(_, target) => {
                        let counts = edge_counts(profile, pc, [target, next]);
                        let counts = Frame::without_rare_way(is_leaf, counts);
                        break [(counts[0] > 0).then_some(target), (counts[1] > 0).then_some(next)];
                    }
                    Flow::Return => break [None; 2],
                    // A stub's one jump is inlined. A jump table predicts better from a single
                    // copy.
                    Flow::JumpTo { .. } if self.targets.len() == 1 => break [None; 2],
                    Flow::JumpTo { .. } | Flow::Stop => return false,
                }
            };
            for target in onward.into_iter().flatten() {
                if !self.targets.contains(&target) {
                    self.targets.push(target);
                }
            }
        }
        profile.runs(callee) > 0
    }

    /// Makes the return of a function that is no leaf a test of x30. Gives its two successors: the
    /// return to the caller, and the jump to anywhere else.
    pub(super) fn guard_return(
        &mut self,
        id: NodeId,
        ret: Instruction,
        frame: Frame,
    ) -> [NodeId; 2] {
        let node = Node { starts_block: true, ..*self.node(id) };
        // No host call was made, so any other return is a plain jump from the caller's code.
        let jump = Role::Instruction(ret, Flow::JumpTo { reg: GuestReg::LINK.number() as u8 });
        let ways = [node, Node { role: jump, frame: frame.caller, ..node }];
        let ways = ways.map(|way| self.add_node(way));
        let guard = Role::Guard(ret, frame.returns_to);
        self.nodes[id as usize].make_branch(guard, ways, RETURNING_SHARE);
        ways
    }
}
