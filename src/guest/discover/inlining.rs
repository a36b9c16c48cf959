//! Chooses the callees to inline: PLT stubs, and small functions that call nothing.

use super::walk::edge_counts;
use super::{Discovery, Job};
use crate::address::GuestAddr;
use crate::guest::branch::{Flow, INSTRUCTION_BYTES};
use crate::guest::decode::decode;

/// A stub this short is taken in wherever it is called.
const MOST_STUB_INSTRUCTIONS: u32 = 6;
const MOST_INSTRUCTIONS: u32 = 40;
/// How often a call must have run for a longer callee to be worth the room.
const WARM_RUNS: u32 = 32;

impl Discovery {
    /// Whether the paths of a callee that have run are short, and keep x30. Any other path will
    /// leave the region by a call to the middle of the function.
    pub(super) fn is_worth_inlining(&mut self, job: &Job, callee: GuestAddr, runs: u32) -> bool {
        let profile = job.profile;
        let mut budget = if runs >= WARM_RUNS { MOST_INSTRUCTIONS } else { MOST_STUB_INSTRUCTIONS };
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
                    Flow::Next if !instruction.writes_link() => pc = next,
                    Flow::Jump(target) => break [Some(target), None],
                    Flow::Branch(_, target) => {
                        let counts = edge_counts(profile, pc, [target, next]);
                        break [(counts[0] > 0).then_some(target), (counts[1] > 0).then_some(next)];
                    }
                    Flow::Return => break [None; 2],
                    // A stub's one jump is inlined. A jump table predicts better from a single
                    // copy.
                    Flow::JumpTo { .. } if self.targets.len() == 1 => break [None; 2],
                    _ => return false,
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
}
