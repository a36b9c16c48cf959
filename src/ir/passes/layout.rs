//! The order in which blocks are emitted: the likely path falls through, and rare blocks come last.

use super::Graph;
use crate::ir::{BlockId, Opcode, Region};

/// A block that gets less than this part of an even share of its predecessor's runs is out of line.
const RARE_SHARE: f32 = 0.04;
/// A loop is rotated only if its latch runs at least this often for each entry.
const ROTATED_TURNS: f32 = 4.0;

#[derive(Default)]
pub struct Layout {
    order: Vec<BlockId>,
    placed: Vec<bool>,
}

impl Layout {
    pub fn compute(&mut self, region: &Region, graph: &Graph) -> &[BlockId] {
        self.order.clear();
        self.placed.clear();
        self.placed.resize(region.blocks.len(), false);
        for take_rare in [false, true] {
            for &block in &region.order {
                if !self.placed[block.index()] && (take_rare || !self.is_rare(region, graph, block))
                {
                    self.place_chain(region, graph, block);
                }
            }
        }
        if graph.has_loops() {
            (1..self.order.len()).for_each(|position| self.rotate_loop(region, graph, position));
        }
        &self.order
    }

    /// If the block at this position follows a loop's test and jumps back to the header, moves it
    /// to just before the header. The test then branches back to it, and a turn needs no jump.
    fn rotate_loop(&mut self, region: &Region, graph: &Graph, position: usize) {
        let (test, latch) = (self.order[position - 1], self.order[position]);
        let (&[header], &[edge]) = (region[latch].successors(), graph.incoming(latch)) else {
            return;
        };
        let entries = graph.forward_edges(header).iter().map(|edge| edge.frequency(region));
        let pays = edge.from == test
            && region[test].successors().len() == 2
            && region[test].share(edge.index.into()) > 0.5
            && region.terminator(latch).opcode == Opcode::Jump
            && graph.back_edges(header).len() == 1
            && graph.back_edges(header)[0].from == latch
            && region[latch].frequency >= ROTATED_TURNS * entries.sum::<f32>();
        if pays && let Some(start) = self.order[..position].iter().position(|id| *id == header) {
            self.order[start..=position].rotate_right(1);
        }
    }

    /// Whether none of the blocks placed so far is likely to branch to this one.
    fn is_rare(&self, region: &Region, graph: &Graph, block: BlockId) -> bool {
        let likely = |edge: &super::Edge| {
            let from = &region[edge.from];
            self.placed[edge.from.index()]
                && from.share(edge.index.into()) * from.successors().len() as f32 >= RARE_SHARE
        };
        block != BlockId::ENTRY && !graph.forward_edges(block).iter().any(likely)
    }

    fn place_chain(&mut self, region: &Region, graph: &Graph, first: BlockId) {
        let mut next = Some(first);
        while let Some(block) = next {
            self.placed[block.index()] = true;
            self.order.push(block);
            let share = |edge: &usize| region[block].share(*edge);
            next = (0..region[block].successors().len())
                .filter(|edge| self.can_follow(region, graph, block, *edge))
                .max_by(|a, b| share(a).total_cmp(&share(b)))
                .map(|edge| region[block].successors()[edge]);
        }
    }

    /// Whether an edge's target may be placed right after its source. It may not if a block that is
    /// yet to be placed branches to it more often.
    fn can_follow(&self, region: &Region, graph: &Graph, block: BlockId, edge: usize) -> bool {
        let successor = region[block].successors()[edge];
        let frequency = region[block].frequency * region[block].share(edge);
        let has_better_claim = |other: &super::Edge| {
            !self.placed[other.from.index()] && other.frequency(region) > frequency
        };
        !self.placed[successor.index()]
            && !graph.forward_edges(successor).iter().any(has_better_claim)
    }
}
