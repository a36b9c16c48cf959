//! Decides where the guest's flags are at each point, and adds the operations that move them.
//!
//! The flags are live wherever control can leave the region, since the code outside may read them,
//! but it almost never does. So the aim is to do nothing on the paths that stay inside. The flags
//! can be in up to three places at once: in the host's flags, in their home, or nowhere but given
//! by a *recipe*, a compare of registers that still hold what was compared. A compare is not even
//! emitted until something reads its flags, which also puts it right before its branch. They are
//! saved only when the last copy is about to be lost, and then as late as possible.
//!
//! In a region with exact faults, each safepoint is one more reader that is most unlikely to run.

mod places;
mod rewriter;

use self::places::{Places, known_on_edge};
use self::rewriter::Rewriter;
use super::{Edge, Graph};
use crate::ir::{Block, BlockId, Effects, FlagsForm, Op, Opcode, Region, Type};

/// The chance given to flags that are live only on paths that have never run.
const REMOTE: f32 = 1e-6;

/// An *event* is an operation that reads the flags, sets them, or leaves the region.
fn count_before_event(ops: &[Op]) -> usize {
    ops.iter()
        .take_while(|op| !op.has(Effects::READS_FLAGS | Effects::WRITES_FLAGS | Effects::LEAVES))
        .count()
}

/// The index of the first operation that reads or sets the flags.
fn first_use(ops: &[Op]) -> Option<usize> {
    ops.iter().position(|op| op.has(Effects::READS_FLAGS | Effects::WRITES_FLAGS))
}

fn first_event(ops: &[Op]) -> Option<&Op> {
    ops.get(count_before_event(ops))
}

/// How many of these operations, which come before any event, lead up to a safepoint that must show
/// the flags.
fn count_watched(is_exact: bool, ops: &[Op]) -> usize {
    let last = || ops.iter().rposition(|op| op.has(Effects::SAFEPOINT));
    is_exact.then(last).flatten().map_or(0, |index| index + 1)
}

/// The chance that the flags are needed at an event.
fn need_at(event: &Op, block: &Block) -> f32 {
    f32::from(
        event.has(Effects::READS_FLAGS) || event.has(Effects::LEAVES) && !block.flags_dead_after,
    )
}

#[derive(Default)]
pub struct FlagsPass {
    /// Whether every safepoint must show the flags, even dead ones.
    pub is_exact: bool,
    source: Vec<Op>,
    source_order: Vec<BlockId>,
    /// By block: the chance that the flags it is entered with are needed, which is zero just if
    /// they are dead.
    needs: Vec<f32>,
    /// By block and edge: where the flags are at its end.
    exits: Vec<[Places; 2]>,
}

impl FlagsPass {
    /// `clobbers` tells whether the host code of an operation changes the host's flags.
    pub fn run(
        &mut self,
        region: &mut Region,
        graph: &mut Graph,
        clobbers: impl Fn(&Region, &Op) -> bool,
    ) {
        self.estimate_needs(region, graph);
        self.take_source(region);
        self.exits.clear();
        self.exits.resize(region.blocks.len(), [Places::HOME; 2]);
        for position in 0..self.source_order.len() {
            let block = self.source_order[position];
            let places = self.enter(region, graph, block);
            let (source, need_after) =
                (&self.source[region[block].op_range()], self.need_after(&region[block]));
            let mut rewriter = Rewriter::begin(region, block, places);
            rewriter.rewrite(source, need_after, self.is_exact, &clobbers);
            let places = rewriter.end();
            let exits = &mut self.exits[block.index()];
            *exits = [places; 2];
            for (edge, exit) in exits.iter_mut().enumerate().filter(|_| !places.home) {
                if let Some(known) = known_on_edge(region, source, edge) {
                    exit.recipe = Some(known);
                }
            }
            for index in 0..region[block].successors().len() {
                let header = region[block].successors()[index];
                if graph.position(header) <= position && self.needs[header.index()] > 0.0 {
                    self.conform(region, Edge { from: block, index: index as u8 }, Places::HOME);
                }
            }
        }
        if region.order.len() != self.source_order.len() {
            graph.compute(region);
        }
    }

    /// For one instruction by itself: saves the flags as soon as they are set, which needs no look
    /// ahead. `host` is the form in which the host's flags also hold them at the start, if they do.
    /// Returns the same for the end.
    pub fn run_eagerly(
        &mut self,
        region: &mut Region,
        host: Option<FlagsForm>,
        clobbers: impl Fn(&Region, &Op) -> bool,
    ) -> Option<FlagsForm> {
        first_use(&region.ops)?;
        self.take_source(region);
        let mut places = Places { host, ..Places::HOME };
        for &block in &self.source_order {
            let source = &self.source[region[block].op_range()];
            let start = if block == BlockId::ENTRY { places } else { Places::HOME };
            let mut rewriter = Rewriter::begin(region, block, start);
            rewriter.rewrite_eagerly(source, &clobbers);
            places = rewriter.end();
        }
        places.host
    }

    fn take_source(&mut self, region: &mut Region) {
        std::mem::swap(&mut self.source, &mut region.ops);
        std::mem::swap(&mut self.source_order, &mut region.order);
        region.ops.clear();
        region.order.clear();
    }

    fn estimate_needs(&mut self, region: &Region, graph: &Graph) {
        self.needs.clear();
        self.needs.resize(region.blocks.len(), 0.0);
        loop {
            let mut came_alive = false;
            for &block in region.order.iter().rev() {
                let ops = region.ops_of(block);
                let (before, rest) = ops.split_at(count_before_event(ops));
                let event = rest.first();
                let need = event.map_or_else(
                    || self.need_after(&region[block]),
                    |op| need_at(op, &region[block]),
                );
                let need =
                    if count_watched(self.is_exact, before) > 0 { need.max(REMOTE) } else { need };
                came_alive |=
                    std::mem::replace(&mut self.needs[block.index()], need) == 0.0 && need > 0.0;
            }
            if !came_alive || !graph.has_loops() {
                break;
            }
        }
    }

    fn need_after(&self, block: &Block) -> f32 {
        let needs = block.successors().iter().map(|next| self.needs[next.index()]).enumerate();
        needs
            .filter(|(_, need)| *need > 0.0)
            .map(|(edge, need)| (need * block.share(edge)).max(REMOTE))
            .sum()
    }

    /// Only the edges of a two-way branch can differ in what they know of the flags.
    fn places_on(&self, edge: Edge) -> Places {
        self.exits[edge.from.index()][usize::from(edge.index.min(1))]
    }

    /// Chooses where the flags are as a block starts, and makes the edges seen so far agree.
    fn enter(&mut self, region: &mut Region, graph: &Graph, block: BlockId) -> Places {
        let edges = graph.forward_edges(block);
        match edges {
            _ if self.needs[block.index()] == 0.0 => return Places::HOME,
            [edge] if !graph.is_loop_header(block) => {
                return self.places_on(*edge);
            }
            _ => {}
        }
        let arriving = edges.iter().map(|edge| self.places_on(*edge));
        let Some(common) = arriving.clone().reduce(Places::common) else {
            return Places::HOME;
        };
        let nowhere = Places { home: false, ..Places::HOME };
        if common != nowhere && !graph.is_loop_header(block) {
            return common;
        }
        let form = arriving.map(Places::form).reduce(|a, b| a.filter(|_| a == b)).flatten();
        let is_read = first_event(&self.source[region[block].op_range()])
            .is_some_and(|op| op.has(Effects::READS_FLAGS));
        let in_host = form.is_some() && is_read && !graph.is_loop_header(block);
        let wanted = if in_host { Places { host: form, ..nowhere } } else { Places::HOME };
        for edge in edges {
            self.conform(region, *edge, wanted);
        }
        wanted
    }

    /// Puts a block on an edge, if it takes one to get the flags home or into the host's.
    fn conform(&self, region: &mut Region, edge: Edge, wanted: Places) {
        let places = self.places_on(edge);
        if places.common(wanted) == wanted {
            return;
        }
        let (bridge, frequency) = (BlockId(region.blocks.len() as u32), edge.frequency(region));
        let target = std::mem::replace(
            &mut region[edge.from].successors_mut()[usize::from(edge.index)],
            bridge,
        );
        region.blocks.push(Block { pc: region[target].pc, frequency, ..Block::default() });
        region[bridge].set_successors(&[target]);
        let mut rewriter = Rewriter::begin(region, bridge, places);
        if wanted.home {
            rewriter.bring_home();
        } else {
            rewriter.bring_to_host();
        }
        rewriter.push(Op::new(Opcode::Jump, Type::I64, [], ()));
        rewriter.end();
    }
}
