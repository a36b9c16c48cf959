//! Loop versioning for SVE: gives a loop a fast copy in which its predicates are all true.
//!
//! A vectorized loop is governed by a predicate from `whilelo`, and often by one from `ptrue` too.
//! Both are all true on every turn but the last. The host would still have to build the masks, mask
//! each access and select each result, which takes longer than the work itself. So an innermost
//! loop becomes this graph:
//!
//! ```text
//! guard:    if the predicates are not all true, go to general
//! fast:     the body, with no masks
//!           if the `while` would not set every lane, go to tail
//!           go to fast
//! general:  the body
//! tail:     the `while`, and the branch back to guard
//! ```
//!
//! The facts that the guard tests come from lifting the body on trial, so they cannot disagree with
//! the lifters. A forward data-flow pass then drops any that a turn of the fast copy might break.
//! The guest's state is the same in both copies at each instruction, so faults and signals need
//! nothing special.

use super::walk::UNORDERED;
use super::{Discovery, Job, Node, NodeId, Role};
use crate::address::GuestAddr;
use crate::guest::branch::{Flow, Test};
use crate::guest::decode::Instruction;
use crate::guest::encoding::Effects;
use crate::guest::lift::{Facts, Knowledge};
use crate::guest::model::CpuModel;
use crate::guest::word::Field;
use crate::ir::{Builder, Op, Trap};

const MOST_INSTRUCTIONS: usize = 400;
/// The guard's share of passes. It leaves the general copy out of line.
const GUARD_SHARE: f32 = 0.99;
/// NZCV after a `while` that sets every lane.
const FULL_FLAGS: u8 = 0b1000;

/// What a node does that only a versioned loop has.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Goes to the fast copy if the facts hold.
    Guard(Facts),
    /// Stays in the fast copy if this `while` would set every lane.
    WhileTest,
    /// An SVE instruction of the fast copy, and the facts before it.
    Known(Facts),
}

pub enum Lifted {
    Next(Option<(Trap, GuestAddr)>),
    Branch(Op),
}

impl Step {
    pub fn lift(
        self,
        instruction: Instruction,
        ir: &mut Builder,
        cpu: &CpuModel,
        pc: GuestAddr,
    ) -> Lifted {
        match self {
            Self::Guard(facts) => Lifted::Branch(facts.test(ir, cpu, pc, instruction)),
            Self::WhileTest => Lifted::Branch(instruction.test_for_full_while(ir, cpu, pc)),
            Self::Known(facts) => {
                let mut knowledge = Knowledge { facts, ..Knowledge::default() };
                Lifted::Next(instruction.lift_knowing(ir, cpu, pc, &mut knowledge))
            }
        }
    }
}

/// A node of the loop that is being versioned.
#[derive(Clone, Copy)]
struct Member {
    id: NodeId,
    /// The facts before it, once the pass has reached it.
    facts: Option<Facts>,
    is_while: bool,
}

/// The nodes of a loop in reverse postorder, so its header is the first.
struct Body(Vec<Member>);

impl Body {
    fn index_of(&self, id: NodeId) -> Option<usize> {
        self.0.iter().position(|member| member.id == id)
    }
}

fn sve_instruction(node: &Node) -> Option<Instruction> {
    const CLASS: Field = Field::bits(28, 25);
    const SVE: u32 = 0b0010;
    match node.role {
        Role::Instruction(instruction, Flow::Next) if instruction.word.get(CLASS) == SVE => {
            Some(instruction)
        }
        _ => None,
    }
}

impl Discovery {
    /// Takes a graph whose blocks are ordered and have frequencies, and leaves it so.
    pub(super) fn version_vector_loops(&mut self, job: &Job) {
        if self.nodes.iter().find_map(sve_instruction).is_none() {
            return;
        }
        self.steps.clear();
        for header in 0..self.spans.len() {
            let Some(mut body) = self.body_of(header) else { continue };
            let (wanted, at_latch) = self.propagate(job, &mut body, Facts::default());
            let mut assumed = wanted.made_exact_by(at_latch);
            loop {
                let kept = assumed.meet(self.propagate(job, &mut body, assumed).1);
                if kept == std::mem::replace(&mut assumed, kept) {
                    break;
                }
            }
            if assumed != Facts::default() || body.0.iter().any(|member| member.is_while) {
                self.add_fast_copy(&body, assumed, self.spans[header].turns);
            }
        }
        if !self.steps.is_empty() {
            self.nodes.iter_mut().for_each(|node| node.position = UNORDERED);
            self.order_blocks();
            self.estimate_frequencies();
        }
    }

    /// The loop that starts at this position, if it is innermost, short and makes no call.
    fn body_of(&self, header: usize) -> Option<Body> {
        let latch = self.spans[header].latch? as usize;
        let mut positions = vec![header];
        for position in (header + 1..=latch).rev() {
            let span = &self.spans[position];
            let stays = |next: &NodeId| positions.contains(&(self.node(*next).position as usize));
            if self.node(span.last).successors().iter().any(stays) {
                span.latch.is_none().then_some(())?;
                positions.insert(1, position);
            }
        }
        let mut members = Vec::new();
        for span in positions.into_iter().map(|position| &self.spans[position]) {
            let next = |id: &NodeId| (*id != span.last).then(|| self.node(*id).successors[0]);
            let ids = std::iter::successors(Some(span.first), next);
            members.extend(ids.map(|id| Member { id, facts: None, is_while: false }));
        }
        let makes_call = members.iter().any(|member| self.node(member.id).leaves_region());
        (members.len() <= MOST_INSTRUCTIONS && !makes_call).then_some(Body(members))
    }

    /// Finds the facts before each member, given those at the header. Returns the facts that the
    /// lifters lacked, and those that hold on every edge back to the header.
    fn propagate(&mut self, job: &Job, body: &mut Body, assumed: Facts) -> (Facts, Facts) {
        body.0.iter_mut().for_each(|member| member.facts = None);
        body.0[0].facts = Some(assumed);
        let (mut wanted, mut at_latch) = (Facts::default(), None);
        for index in 0..body.0.len() {
            let Some(facts) = body.0[index].facts else { continue };
            let node = &self.nodes[body.0[index].id as usize];
            let mut knowledge = Knowledge { facts, wanted, is_full_while: false };
            if let Some(instruction) = sve_instruction(node) {
                job.begin_trial(&mut self.trial, node.pc);
                instruction.lift_knowing(&mut self.trial, job.cpu, node.pc, &mut knowledge);
            }
            (wanted, body.0[index].is_while) = (knowledge.wanted, knowledge.is_full_while);
            for next in node.successors() {
                let merged = match body.index_of(*next) {
                    Some(0) => &mut at_latch,
                    Some(later) => &mut body.0[later].facts,
                    None => continue,
                };
                *merged = Some(merged.unwrap_or(knowledge.facts).meet(knowledge.facts));
            }
        }
        (wanted, at_latch.unwrap_or_default())
    }

    fn add_fast_copy(&mut self, body: &Body, assumed: Facts, turns: f32) {
        let header = body.0[0].id;
        let Some(any) = body.0.iter().find_map(|member| sve_instruction(self.node(member.id)))
        else {
            return;
        };
        // The copy of the member at index `i` is node `fast + i`.
        let fast = self.nodes.len() as NodeId;
        for member in &body.0 {
            self.nodes.push(*self.node(member.id));
        }
        // The guard takes the header's place, so that every edge to the header leads to it.
        let general = self.add_node(*self.node(header));
        let guard = self.role_for(any, Step::Guard(assumed));
        self.nodes[header as usize].make_branch(guard, [fast, general], GUARD_SHARE);

        let mut has_full_flags = false;
        for (copy, member) in (fast..).zip(&body.0) {
            let mut node = *self.node(copy);
            for edge in 0..node.successors().len() {
                let next = node.successors[edge];
                node.successors[edge] = match body.index_of(next) {
                    Some(index) => fast + index as NodeId,
                    // A side exit must have only one predecessor.
                    None if self.node(next).role == Role::Exit => self.add_node(*self.node(next)),
                    None => next,
                };
            }
            has_full_flags &= !node.starts_block;
            if let Role::Instruction(instruction, _) = node.role {
                if has_full_flags {
                    node.decide_branch(FULL_FLAGS);
                }
                // A thread may go on from a safepoint in other code, whose branch does read the
                // flags. So this one must read them too, or they would be dropped as dead.
                let Effects { sets_flags, may_trap, .. } = instruction.effects();
                has_full_flags &= !sets_flags && !may_trap;
            }
            if let Some(instruction) = sve_instruction(&node) {
                let known = Step::Known(member.facts.unwrap_or_default());
                node.role = self.role_for(instruction, known);
                if member.is_while {
                    let tail = if member.id == header { general } else { member.id };
                    self.nodes[tail as usize].starts_block = true;
                    let full = self.add_node(Node { starts_block: true, ..node });
                    let test = self.role_for(instruction, Step::WhileTest);
                    node.make_branch(test, [full, tail], 1.0 - 1.0 / turns.max(4.0));
                    has_full_flags = true;
                }
            }
            self.nodes[copy as usize] = node;
        }
    }

    fn role_for(&mut self, instruction: Instruction, step: Step) -> Role {
        self.steps.push(step);
        Role::Versioned(instruction, self.steps.len() as u32 - 1)
    }
}

impl Node {
    /// If this is a branch on the flags, makes it a jump the way that these flags send it.
    fn decide_branch(&mut self, nzcv: u8) {
        if let Role::Instruction(instruction, Flow::Branch(Test::Flags(condition), target)) =
            self.role
        {
            self.role = Role::Instruction(instruction, Flow::Jump(target));
            self.successors[0] = self.successors[usize::from(!condition.holds(nzcv))];
            (self.successor_count, self.first_share) = (1, 1.0);
        }
    }
}
