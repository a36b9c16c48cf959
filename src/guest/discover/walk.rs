//! Follows the guest's branches to make a graph of single instructions, and orders its blocks.

use super::{BENEFIT_OF_DOUBT, Discovery, Frame, FrameId, Job, Node, NodeId, Profile, Role, Span};
use crate::address::GuestAddr;
use crate::guest::branch::{Flow, INSTRUCTION_BYTES};
use crate::guest::decode::decode;

const MOST_INSTRUCTIONS: u32 = 2048;
/// A region that has a switch may be the whole of an interpreter.
const MOST_WITH_SWITCH: u32 = 4096;
/// A region's tables hold guest addresses as 32-bit distances from its entry.
const REACH: u64 = 1 << 30;

pub(super) const UNORDERED: u32 = u32::MAX;

/// An edge whose target is yet to be looked at.
#[derive(Clone, Copy)]
pub struct Pending {
    from: Option<(NodeId, u8)>,
    pc: GuestAddr,
    frame: Option<FrameId>,
    /// How often it is known to have been taken. An edge that never was leaves the region.
    runs: u32,
}

impl Discovery {
    pub(super) fn walk(&mut self, job: &Job) {
        self.nodes.clear();
        self.seen.clear();
        self.frames.clear();
        let runs = job.profile.runs(job.entry);
        self.pending.push(Pending { from: None, pc: job.entry, frame: None, runs: runs.max(1) });
        while let Some(edge) = self.pending.pop() {
            let (id, is_new) = self.node_for(job, &edge);
            let mut is_joined = !is_new;
            if let Some((from, index)) = edge.from {
                let from = &mut self.nodes[from as usize];
                from.successors[usize::from(index)] = id;
                is_joined |= from.successor_count == 2 || from.leaves_region();
            }
            self.nodes[id as usize].starts_block |= is_joined || edge.from.is_none();
            if is_new && let Some(last) = self.follow_straight(job, id, edge) {
                match self.add_guard(job, last) {
                    Some([direct, indirect]) => {
                        self.expand(job, indirect, edge.runs);
                        // Taking in the target of a jump would copy each of an interpreter's
                        // handlers into those that it follows.
                        let is_jump =
                            matches!(self.node(direct).role, Role::Instruction(_, Flow::Jump(_)));
                        self.expand(job, direct, if is_jump { 0 } else { edge.runs });
                    }
                    None => self.expand(job, last, edge.runs),
                }
            }
        }
    }

    /// Adds the straight-line instructions that follow a new node, up to the first branch or exit.
    /// Returns that one's node, or `None` if they run into code that the region already has.
    fn follow_straight(&mut self, job: &Job, mut id: NodeId, mut edge: Pending) -> Option<NodeId> {
        while let Role::Instruction(_, Flow::Next) = self.node(id).role {
            edge.pc = edge.pc + INSTRUCTION_BYTES;
            let (next, is_new) = self.node_for(job, &edge);
            let node = &mut self.nodes[id as usize];
            (node.successors[0], node.successor_count) = (next, 1);
            if !is_new {
                self.nodes[next as usize].starts_block = true;
                return None;
            }
            id = next;
        }
        Some(id)
    }

    /// The node that an edge goes to, and whether it is new.
    #[inline(always)]
    fn node_for(&mut self, job: &Job, edge: &Pending) -> (NodeId, bool) {
        let (id, key) = (self.nodes.len() as NodeId, (edge.pc, edge.frame));
        if let Some(known) = self.seen.get(&key) {
            return (*known, false);
        }
        let role = self.role_at(job, edge);
        if !matches!(role, Role::Exit) {
            self.origin.instructions += 1;
            self.origin.depend_on(edge.pc);
            self.origin.untags_addresses |= job.source.uses_tags(edge.pc);
            self.seen.insert(key, id);
        }
        self.nodes.push(Node {
            pc: edge.pc,
            frame: edge.frame,
            role,
            successors: [0; 2],
            successor_count: 0,
            starts_block: false,
            first_share: 1.0,
            position: UNORDERED,
        });
        (id, true)
    }

    #[inline(always)]
    fn role_at(&mut self, job: &Job, edge: &Pending) -> Role {
        let most = if self.switch.is_some() { MOST_WITH_SWITCH } else { MOST_INSTRUCTIONS };
        let is_wanted = edge.runs > 0
            && self.origin.instructions < most
            && edge.pc.0.abs_diff(job.entry.0) < REACH;
        let Some(word) = is_wanted.then(|| job.source.word(edge.pc)).flatten() else {
            return Role::Exit;
        };
        if edge.frame.is_none()
            && let Some(role) = self.role_in_table(job, (edge.pc, word), edge.runs)
        {
            return role;
        }
        let instruction = decode(word, job.cpu);
        match (instruction.flow(edge.pc), self.frame(edge.frame)) {
            (Flow::Stop, Some(_)) => Role::Exit,
            (_, Some(frame)) if frame.is_leaf && instruction.writes_link() => Role::Exit,
            (flow, _) => Role::Instruction(instruction, flow),
        }
    }

    /// Queues a node's edges, the likeliest last so that it is followed first.
    pub(super) fn expand(&mut self, job: &Job, id: NodeId, runs: u32) {
        let Node { pc, frame, role, .. } = *self.node(id);
        let (next, inlined) = (pc + INSTRUCTION_BYTES, self.frame(frame));
        let edge = |pc, frame, runs| Pending { from: Some((id, 0)), pc, frame, runs };
        // The cases of a switch often start regions, and would keep its loop from closing.
        let takes_all = frame.is_some() || self.switch.is_some();
        let jump = |target, runs| {
            let follows = takes_all || !job.profile.starts_region(target);
            edge(target, frame, if follows { runs } else { 0 })
        };
        let queued = self.pending.len();
        match role {
            Role::Switch => return self.expand_switch(job, id),
            Role::Instruction(_, Flow::Jump(target)) => self.pending.push(jump(target, runs)),
            Role::Instruction(_, Flow::Branch(_, target)) => {
                let counts = edge_counts(job.profile, pc, [target, next]);
                let kept = inlined.map_or(counts, |f| Frame::without_rare_way(f.is_leaf, counts));
                let mut edges =
                    [jump(target, kept[0]), Pending { from: Some((id, 1)), ..jump(next, kept[1]) }];
                if counts[0] > counts[1] {
                    edges.reverse();
                }
                self.pending.extend(edges);
                self.nodes[id as usize].first_share = first_share(counts);
            }
            Role::Instruction(call, Flow::Call(callee)) => {
                match self.try_inlining(job, id, callee, runs) {
                    Some(frame) => {
                        self.nodes[id as usize].role = Role::InlinedCall(call);
                        self.pending.push(edge(callee, Some(frame), runs));
                    }
                    None => self.pending.push(edge(next, frame, runs)),
                }
            }
            Role::Instruction(_, Flow::Next | Flow::CallTo { .. }) => {
                self.pending.push(edge(next, frame, runs));
            }
            // An inlined function returns, or leaves by a call that does.
            _ => self.pending.extend(inlined.map(|f| edge(f.returns_to, f.caller, runs.max(1)))),
        }
        self.nodes[id as usize].successor_count = (self.pending.len() - queued) as u8;
    }

    /// Puts the blocks in reverse postorder. The search visits the likelier successor last, so that
    /// it comes first in the order.
    pub(super) fn order_blocks(&mut self) {
        self.spans.clear();
        self.enter_span(0);
        while let Some((span, visited)) = self.path.last_mut() {
            let last = &self.nodes[span.last as usize];
            if *visited == last.successor_count {
                self.spans.extend(self.path.pop().map(|(span, _)| span));
                continue;
            }
            let index = usize::from(*visited)
                ^ usize::from(last.successor_count == 2 && last.first_share > 0.5);
            *visited += 1;
            let successor = last.successors[index];
            if self.node(successor).position == UNORDERED {
                self.enter_span(successor);
            }
        }
        self.spans.reverse();
        for (position, span) in self.spans.iter().enumerate() {
            self.nodes[span.first as usize].position = position as u32;
        }
    }

    fn enter_span(&mut self, first: NodeId) {
        self.nodes[first as usize].position = 0;
        let mut last = first;
        while let [next] = self.node(last).successors()
            && !self.node(*next).starts_block
        {
            last = *next;
        }
        self.path
            .push((Span { first, last, latch: None, turns: 1.0, frequency: 0.0, block: None }, 0));
    }
}

impl Node {
    /// Whether control goes to other code after this, if only until that returns.
    pub(super) fn leaves_region(&self) -> bool {
        match self.role {
            Role::Instruction(_, Flow::Next | Flow::Jump(_) | Flow::Branch(..))
            | Role::InlinedCall(_) => false,
            Role::Instruction(_, Flow::Return) => self.frame.is_none(),
            _ => true,
        }
    }
}

/// How often a branch went each way. Its counters stop once it is in an optimized region, so for a
/// way that they never saw, the runs of the block at the target serve as an estimate.
pub(super) fn edge_counts(
    profile: &dyn Profile,
    pc: GuestAddr,
    targets: [GuestAddr; 2],
) -> [u32; 2] {
    let counts = profile.outcomes(pc);
    let estimate = |target| profile.runs(target).min((counts[0] | counts[1]).div_ceil(64));
    std::array::from_fn(
        |edge| if counts[edge] == 0 { estimate(targets[edge]) } else { counts[edge] },
    )
}

fn first_share(counts: [u32; 2]) -> f32 {
    let [taken, not_taken] = counts.map(|count| count as f32 + BENEFIT_OF_DOUBT);
    (taken / (taken + not_taken)).clamp(0.001, 0.999)
}
