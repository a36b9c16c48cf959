//! The predecessors of each block, and which edges close loops.

use crate::ir::{BlockId, Region};

/// The edge from a block to its successor number `index`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Edge {
    pub from: BlockId,
    pub index: u8,
}

impl Edge {
    pub fn frequency(self, region: &Region) -> f32 {
        region[self.from].frequency * region[self.from].share(self.index.into())
    }
}

#[derive(Clone, Copy, Default)]
struct Node {
    /// The block's index in the region's order.
    position: u32,
    first_edge: u32,
    forward: u16,
    backward: u16,
}

#[derive(Default)]
pub struct Graph {
    nodes: Vec<Node>,
    /// Every edge, grouped by target. Within a group they follow the order of their sources, so
    /// forward edges come first.
    edges: Vec<Edge>,
    has_loops: bool,
}

impl Graph {
    pub fn compute(&mut self, region: &Region) {
        self.nodes.clear();
        self.nodes.resize(region.blocks.len(), Node::default());
        for (position, &block) in region.order.iter().enumerate() {
            self.nodes[block.index()].position = position as u32;
            region[block].successors().iter().for_each(|to| self.nodes[to.index()].first_edge += 1);
        }
        let mut total = 0;
        for node in &mut self.nodes {
            total += std::mem::replace(&mut node.first_edge, total);
        }
        self.edges.resize(total as usize, Edge::default());
        self.has_loops = false;
        for (position, &from) in region.order.iter().enumerate() {
            for (index, to) in region[from].successors().iter().enumerate() {
                let node = &mut self.nodes[to.index()];
                let slot = node.first_edge as usize + usize::from(node.forward + node.backward);
                self.edges[slot] = Edge { from, index: index as u8 };
                let backward = node.position as usize <= position;
                *(if backward { &mut node.backward } else { &mut node.forward }) += 1;
                self.has_loops |= backward;
            }
        }
    }

    pub fn has_loops(&self) -> bool {
        self.has_loops
    }

    pub fn position(&self, block: BlockId) -> usize {
        self.nodes[block.index()].position as usize
    }

    pub fn incoming(&self, block: BlockId) -> &[Edge] {
        let node = self.nodes[block.index()];
        &self.edges[node.first_edge as usize..][..usize::from(node.forward + node.backward)]
    }

    /// The edges from blocks earlier in the order.
    pub fn forward_edges(&self, block: BlockId) -> &[Edge] {
        &self.incoming(block)[..self.nodes[block.index()].forward.into()]
    }

    /// How often a loop is entered, for each run of the region.
    pub fn entries(&self, region: &Region, header: BlockId) -> f32 {
        self.forward_edges(header).iter().map(|edge| edge.frequency(region)).sum()
    }

    pub fn back_edges(&self, block: BlockId) -> &[Edge] {
        &self.incoming(block)[self.nodes[block.index()].forward.into()..]
    }

    /// The edges that a search for the body of a loop follows backwards from one of its blocks.
    pub fn edges_within(&self, header: BlockId, block: BlockId) -> &[Edge] {
        if block == header { self.back_edges(block) } else { self.incoming(block) }
    }

    pub fn is_loop_header(&self, block: BlockId) -> bool {
        self.nodes[block.index()].backward != 0
    }
}
