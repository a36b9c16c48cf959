//! Counts the spills and fills that code executes, for `--count-spills`.
//!
//! Places in the code say little, since one fill in a hot loop outweighs a thousand elsewhere. So
//! each block, and each edge that has moves, adds its own traffic to the thread's counters.

use super::bound::least_traffic;
use super::{Allocation, Convention, Location, Step};
use crate::ir::{BlockId, ByEdge, Liveness, Region};

/// How often values pass between registers and memory. An operand that is read from memory is a
/// fill too.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    pub spills: f32,
    pub fills: f32,
}

impl Traffic {
    pub fn of(steps: &[Step]) -> Self {
        let mut traffic = Self::default();
        for step in steps {
            let (to, from) = match *step {
                Step::Move { to, from, .. } => (to, [from, Location::None, Location::None]),
                Step::Op { result, args, .. } => (result, args),
            };
            traffic.spills += f32::from(to.is_memory());
            traffic.fills += from.iter().filter(|from| from.is_memory()).count() as f32;
        }
        traffic
    }
}

/// What one run of a block or an edge adds to each counter, in the order of [`Self::NAMES`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally(pub [u32; Self::NAMES.len()]);

impl Tally {
    pub const NAMES: [&str; 5] = [
        "steps executed",
        "spills executed",
        "fills executed",
        "least spills possible",
        "least fills possible",
    ];
    /// The least traffic of a block is a mean, so the counters are in fixed point.
    pub const ONE: u32 = 1 << 10;

    fn new(steps: &[Step], least: Traffic) -> Self {
        let Traffic { spills, fills } = Traffic::of(steps);
        let amounts = [steps.len() as f32, spills, fills, least.spills, least.fills];
        Self(amounts.map(|amount| (amount * Self::ONE as f32) as u32))
    }

    /// The number of each counter that changes, with its amount.
    pub fn amounts(self) -> impl Iterator<Item = (usize, u32)> {
        self.0.into_iter().enumerate().filter(|(_, amount)| *amount != 0)
    }
}

#[derive(Clone, Debug, Default)]
pub struct BlockTallies {
    body: Tally,
    edges: ByEdge<Tally>,
}

impl Allocation {
    /// Has the back end emit code that counts this allocation's traffic.
    pub fn add_tallies(&mut self, region: &Region, liveness: &Liveness, convention: &Convention) {
        let least = least_traffic(region, liveness, convention);
        self.tallies = vec![BlockTallies::default(); region.blocks.len()];
        for &block in &region.order {
            let edge = |edge| Tally::new(self.edge(block, edge), Traffic::default());
            self.tallies[block.index()] = BlockTallies {
                body: Tally::new(self.body(block), least[block.index()]),
                edges: (0..region[block].successors().len()).map(edge).collect(),
            };
        }
    }

    /// Of a block's body, or else of one of its edges. It is zero unless tallies were added.
    pub fn tally(&self, block: BlockId, edge: Option<usize>) -> Tally {
        let of = |tallies: &BlockTallies| edge.map_or(tallies.body, |edge| tallies.edges[edge]);
        self.tallies.get(block.index()).map(of).unwrap_or_default()
    }
}
