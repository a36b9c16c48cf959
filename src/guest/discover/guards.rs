//! Guarded direct targets: an indirect branch that nearly always goes to one place tests for that
//! place, and then branches directly.
//!
//! The test is cheaper than a lookup, but most of the gain is in what a direct branch allows: a
//! small virtual function can be inlined, and the flags can be proved dead at the target. Any other
//! target takes the lookup as before, so a profile that misleads costs one compare.

use super::{Discovery, Favourite, Job, Node, NodeId, Role};
use crate::address::GuestAddr;
use crate::guest::branch::{BranchKind, Flow, INSTRUCTION_BYTES};
use crate::guest::decode::Instruction;
use crate::guest::model::Feature;

const LEAST_RUNS: u32 = 32;
const LEAST_SHARE: f32 = 0.8;
/// Counts cover only a program's start, so the lookup is never taken to be rare.
const MOST_SHARE: f32 = 0.95;
const ZERO_REGISTER: u8 = 31;

impl Favourite {
    fn share(self) -> f32 {
        self.hits as f32 / self.runs as f32
    }

    pub fn is_worth_a_guard(self) -> bool {
        self.runs >= LEAST_RUNS && self.share() >= LEAST_SHARE
    }
}

impl Discovery {
    /// If the node is an indirect branch that is worth a guard, makes it that guard, and returns
    /// its two new successors: the direct branch, and the indirect one.
    pub(super) fn add_guard(&mut self, job: &Job, id: NodeId) -> Option<[NodeId; 2]> {
        let node = *self.node(id);
        let Role::Instruction(instruction, flow) = node.role else { return None };
        if let Some(frame) = self.frame(node.frame).filter(|f| flow == Flow::Return && !f.is_leaf) {
            return Some(self.guard_return(id, instruction, frame));
        }
        let (Flow::JumpTo { reg } | Flow::CallTo { reg }) = flow else { return None };
        let favourite = job.profile.favourite(node.pc).filter(|found| found.is_worth_a_guard())?;
        let target = node.pc.offset(favourite.distance.into());
        let is_call = matches!(flow, Flow::CallTo { .. });
        if !job.may_skip_lookup(instruction, BranchKind::of(reg, is_call), target)
            || reg == ZERO_REGISTER
        {
            return None;
        }
        if job.cpu.has(Feature::Bti) {
            self.origin.depend_on(target);
        }
        let direct = if is_call { Flow::Call(target) } else { Flow::Jump(target) };
        let successors = [direct, flow].map(|flow| {
            let role = Role::Instruction(instruction, flow);
            self.add_node(Node { role, starts_block: true, ..node })
        });
        let share = favourite.share().min(MOST_SHARE);
        self.nodes[id as usize].make_branch(Role::Guard(instruction, target), successors, share);
        Some(successors)
    }
}

impl Job<'_> {
    /// Whether the branch does nothing on the way that a direct one would leave out: authenticate
    /// its target, refuse to land there, or order later stores under `--weak-memory`.
    pub(super) fn may_skip_lookup(
        &self,
        instruction: Instruction,
        kind: BranchKind,
        target: GuestAddr,
    ) -> bool {
        let is_plain = instruction.feature() == Feature::Base && !self.mode.reorders();
        let is_aligned = target.0.is_multiple_of(INSTRUCTION_BYTES);
        let word = (is_plain && is_aligned).then(|| self.source.word(target)).flatten();
        word.is_some_and(|word| !self.cpu.has(Feature::Bti) || kind.may_land_on(word))
    }
}
