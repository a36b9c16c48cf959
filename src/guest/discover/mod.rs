//! Finds the instructions of an optimized region, and lifts them as a graph of blocks.
//!
//! A region follows the branches that were taken, and takes in the small functions that it calls.

mod frequency;
mod guards;
mod inlining;
mod jump_tables;
mod lifting;
mod lookahead;
mod switches;
#[cfg(test)]
mod tests;
mod vector_loops;
mod walk;

use rustc_hash::FxHashMap;

use self::inlining::{Frame, FrameId};
pub use self::lookahead::unsaved_registers;
use super::branch::{Flow, INSTRUCTION_BYTES};
use super::decode::{Instruction, Word};
use super::model::CpuModel;
use crate::address::{GuestAddr, GuestRange};
use crate::ir::{BlockId, Builder, Mode};

/// The guest's code, as far as a region may reach into it.
pub trait CodeSource {
    fn word(&self, pc: GuestAddr) -> Option<Word>;

    /// Whether no store can change it, so that data which lies among the code is constant too.
    fn is_constant(&self) -> bool {
        false
    }

    /// Whether the instruction here has been seen to use a tagged pointer.
    fn uses_tags(&self, _pc: GuestAddr) -> bool {
        false
    }

    /// Whether optimized code must check that the word here is still the same, each time it runs.
    fn is_guarded(&self, _pc: GuestAddr) -> bool {
        false
    }
}

/// The target that an indirect branch has had in most of its runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Favourite {
    /// From the branch, in bytes.
    pub distance: i32,
    pub hits: u32,
    pub runs: u32,
}

/// What is known of how the guest has run.
pub trait Profile {
    /// How often a block that starts here has run.
    fn runs(&self, pc: GuestAddr) -> u32;

    /// How often the conditional branch here was taken, and how often not.
    fn outcomes(&self, pc: GuestAddr) -> [u32; 2];

    /// Where the indirect branch here mostly goes, if that is known.
    fn favourite(&self, _pc: GuestAddr) -> Option<Favourite> {
        None
    }

    /// Whether a branch to here should leave for another region, and not take this code in.
    fn starts_region(&self, pc: GuestAddr) -> bool;
}

#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// One instruction, and then a trap.
    Step,
    /// Straight code up to a branch, with counters.
    First,
    Optimized(&'a dyn Profile),
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub entry: GuestAddr,
    pub mode: Mode,
    pub scope: Scope<'a>,
    pub source: &'a dyn CodeSource,
    /// Whether the code must work wherever its image is loaded.
    pub relocatable: bool,
    /// Whether a fault must show even dead registers. A JIT's handler may go on at code that reads
    /// them.
    pub precise_faults: bool,
}

/// A request for an optimized region, with what it is made from.
struct Job<'a> {
    request: &'a Request<'a>,
    profile: &'a dyn Profile,
    cpu: &'static CpuModel,
}

impl Job<'_> {
    /// Starts a region that is thrown away, for lifting a few instructions to learn what they do.
    fn begin_trial(&self, ir: &mut Builder, pc: GuestAddr) {
        ir.begin_region(pc, self.mode, self.relocatable);
        let block = ir.new_block(pc, 1.0);
        ir.begin_block(block, false);
    }
}

impl<'a> std::ops::Deref for Job<'a> {
    type Target = Request<'a>;

    fn deref(&self) -> &Self::Target {
        self.request
    }
}

/// What a way that was never taken counts for, in runs.
const BENEFIT_OF_DOUBT: f32 = 0.01;

type NodeId = u32;

/// What a node of the graph stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Instruction(Instruction, Flow),
    /// A call whose callee follows in the region.
    InlinedCall(Instruction),
    /// The test of whether an indirect branch's register holds its favourite target.
    Guard(Instruction, GuestAddr),
    /// The start of the sequence that goes through the region's jump table.
    Switch,
    /// A choice between one case of the switch and the rest. It is never lifted.
    Fork,
    /// The load from the jump table, in a case that knows what it gives.
    Loaded(Instruction, u64),
    /// Part of a loop that has a fast copy. The number is that of its step.
    Versioned(Instruction, u32),
    /// The region ends before this instruction.
    Exit,
}

#[derive(Clone, Copy, Debug)]
struct Node {
    pc: GuestAddr,
    /// The inlined call that this is part of.
    frame: Option<FrameId>,
    role: Role,
    /// Of a branch, the taken one first.
    successors: [NodeId; 2],
    successor_count: u8,
    starts_block: bool,
    first_share: f32,
    /// Of the block that this starts, in the order.
    position: u32,
}

impl Node {
    fn successors(&self) -> &[NodeId] {
        &self.successors[..self.successor_count.into()]
    }

    fn share(&self, edge: usize) -> f32 {
        if edge == 0 { self.first_share } else { 1.0 - self.first_share }
    }

    fn make_branch(&mut self, role: Role, successors: [NodeId; 2], first_share: f32) {
        *self = Self { role, successors, successor_count: 2, first_share, ..*self };
    }
}

/// A run of nodes that becomes one block.
#[derive(Clone, Copy, Debug)]
struct Span {
    first: NodeId,
    last: NodeId,
    /// The position of the last block that has an edge back to this one.
    latch: Option<u32>,
    /// For a loop header, its runs for each time that the loop is entered.
    turns: f32,
    frequency: f32,
    block: Option<BlockId>,
}

/// What a region was made from.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// All guest code that the translation depends on, in no order.
    pub sources: Vec<GuestRange>,
    /// How many of them, at the start, were lifted. The rest were only looked at.
    lifted_sources: usize,
    pub instructions: u32,
    /// The conditional branch whose outcomes a first translation counts.
    pub counted_branch: Option<GuestAddr>,
    pub untags_addresses: bool,
}

impl Origin {
    pub fn lifted(&self) -> &[GuestRange] {
        &self.sources[..self.lifted_sources]
    }

    fn depend_on(&mut self, pc: GuestAddr) {
        match self.sources.last_mut() {
            Some(last) if last.end == pc => last.end = pc + INSTRUCTION_BYTES,
            Some(last) if last.contains(&pc) => {}
            _ => self.sources.push(pc..pc + INSTRUCTION_BYTES),
        }
    }
}

/// Holds only buffers, which are reused from one region to the next.
#[derive(Default)]
pub struct Discovery {
    origin: Origin,
    nodes: Vec<Node>,
    seen: FxHashMap<(GuestAddr, Option<FrameId>), NodeId>,
    frames: Vec<Frame>,
    pending: Vec<walk::Pending>,
    /// In reverse postorder.
    spans: Vec<Span>,
    path: Vec<(Span, u8)>,
    /// Of the search through a callee.
    targets: Vec<GuestAddr>,
    lookahead: lookahead::Lookahead,
    steps: Vec<vector_loops::Step>,
    switch: Option<switches::Switch>,
    /// See [`Job::begin_trial`].
    trial: Builder,
}

impl Discovery {
    pub fn build(
        &mut self,
        request: &Request,
        profile: &dyn Profile,
        cpu: &'static CpuModel,
        builder: &mut Builder,
    ) {
        self.origin.sources.clear();
        (self.origin.instructions, self.origin.untags_addresses) = (0, false);
        let job = Job { request, profile, cpu };
        self.find_switch(&job);
        self.walk(&job);
        self.origin.lifted_sources = self.origin.sources.len();
        self.depend_on_table();
        self.order_blocks();
        self.estimate_frequencies();
        self.version_vector_loops(&job);
        self.lift(&job, builder);
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    fn add_node(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() as NodeId - 1
    }
}
