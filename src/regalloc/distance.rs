//! How soon each guest register is next used, across blocks.
//!
//! This carries the last-use policy past the end of a block. An unlikely edge counts as a long way,
//! so a value that is used only after a loop, or only on a rare path, is the first to lose its
//! register.

use crate::ir::{BlockId, Effects, Graph, GuestReg, GuestSet, Liveness, NextUse, Region};

/// For each guest register, how many operations away its next use is.
pub type Distances = [u8; GuestReg::COUNT];

/// No use comes before the register is overwritten, or must be in its home.
pub const UNUSED: u8 = u8::MAX;
const FAR: u8 = UNUSED - 1;

/// Operations added for each halving of an edge's likelihood.
const HALVING_COST: u32 = 12;
const MOST_HALVINGS: u32 = 10;

#[derive(Default)]
pub struct UseDistances {
    at_entry: Vec<Distances>,
    /// By block: the registers that the likeliest path from it overwrites before it leaves the
    /// region. While one of those keeps its host register, its store may never be needed.
    overwritten: Vec<GuestSet>,
    /// An exit uses these at once if they are live. Every other register goes to its home.
    residents: GuestSet,
}

impl UseDistances {
    pub fn compute(
        &mut self,
        region: &Region,
        graph: &Graph,
        liveness: &Liveness,
        residents: GuestSet,
    ) {
        self.residents = residents;
        self.at_entry.clear();
        self.at_entry.resize(region.blocks.len(), [UNUSED; GuestReg::COUNT]);
        self.overwritten.clear();
        self.overwritten.resize(region.blocks.len(), GuestSet::EMPTY);
        // One more round takes a loop's uses around its back edge.
        for _ in 0..=u8::from(graph.has_loops()) {
            for &block in region.order.iter().rev() {
                if region.only_leaves(block) {
                    self.at_entry[block.index()] = self.at_exit(region, block);
                    continue;
                }
                let later = region[block]
                    .likeliest_successor()
                    .filter(|_| !region.terminator(block).has(Effects::LEAVES));
                self.overwritten[block.index()] = region[block].writes
                    | later.map_or(GuestSet::EMPTY, |next| self.overwritten(next));
                let (after, first_uses) = (self.at_exit(region, block), liveness.first_uses(block));
                let length = region[block].ops.len().min(FAR.into()) as u8;
                self.at_entry[block.index()] =
                    std::array::from_fn(|index| match first_uses[index] {
                        NextUse::BEYOND => farther(after[index], length),
                        NextUse::NEVER => UNUSED,
                        NextUse(position) => position.min(FAR.into()) as u8,
                    });
            }
        }
    }

    pub fn at_entry(&self, block: BlockId) -> &Distances {
        &self.at_entry[block.index()]
    }

    pub fn overwritten(&self, block: BlockId) -> GuestSet {
        self.overwritten[block.index()]
    }

    pub fn at_exit(&self, region: &Region, block: BlockId) -> Distances {
        let mut nearest = [UNUSED; GuestReg::COUNT];
        if region.terminator(block).has(Effects::LEAVES) {
            let used = self.residents - region[block].dead_after;
            used.iter().for_each(|resident| nearest[resident.index()] = 0);
            return nearest;
        }
        for (edge, successor) in region[block].successors().iter().enumerate() {
            let odds = (1.0 / region[block].share(edge)) as u32;
            let cost = (odds.max(1).ilog2().min(MOST_HALVINGS) * HALVING_COST) as u8;
            let beyond = self.at_entry(*successor);
            nearest = std::array::from_fn(|index| nearest[index].min(farther(beyond[index], cost)));
        }
        nearest
    }
}

fn farther(distance: u8, by: u8) -> u8 {
    distance.saturating_add(by).min(FAR).max(distance)
}
