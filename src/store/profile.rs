//! What runs have counted in one image, by offsets into its text. It is only ever advice: no value makes code wrong.

use rustc_hash::FxHashMap;

use super::text::Contents;
use crate::guest::branch::{Flow, INSTRUCTION_BYTES};
use crate::ir::Mode;
use crate::translate::CodeSource;

/// A block that ran this often was still running when the count stopped, or nearly.
pub const HOT_RUNS: u32 = 256;

/// Where code starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub offset: u32,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Block {
    pub runs: u32,
    /// Whether anything but a direct branch has come here.
    pub is_root: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ImageProfile {
    /// Where the image was first seen, for people to read.
    pub path: String,
    pub blocks: FxHashMap<Place, Block>,
    /// How often each conditional branch was taken, and how often not.
    pub branches: FxHashMap<u32, [u32; 2]>,
}

impl ImageProfile {
    /// Keeps the greater of each count, so that many runs of the same thing weigh no more than one.
    pub fn merge(&mut self, later: Self) {
        if self.blocks.is_empty() && self.path.is_empty() {
            return *self = later;
        }
        for (place, block) in later.blocks {
            let known = self.blocks.entry(place).or_default();
            *known =
                Block { runs: known.runs.max(block.runs), is_root: known.is_root || block.is_root };
        }
        for (offset, counts) in later.branches {
            let known = self.branches.entry(offset).or_default();
            *known = [0, 1].map(|edge| known[edge].max(counts[edge]));
        }
    }

    /// Merges the profiles of successive runs.
    ///
    /// Stored code counts nothing, so a branch in it that goes a new way shows only as a new block at its target. That
    /// edge is given the block's runs, up to as many as the other edge has.
    pub fn of_runs(runs: impl IntoIterator<Item = Self>, text: &Contents) -> Self {
        let mut runs = runs.into_iter();
        let mut merged = runs.next().unwrap_or_default();
        let mut new_blocks = FxHashMap::<u32, u32>::default();
        for run in runs {
            for (place, block) in
                run.blocks.iter().filter(|(place, _)| !merged.blocks.contains_key(place))
            {
                new_blocks.insert(place.offset, block.runs);
            }
            merged.merge(run);
        }
        for (offset, counts) in merged.branches.iter_mut().filter(|(_, counts)| counts.contains(&0))
        {
            let pc = text.address(*offset);
            let Some(Flow::Branch(_, target)) = text.word(pc).map(|word| Flow::of(word, pc)) else {
                continue;
            };
            let (most, targets) = (counts[0].max(counts[1]), [target, pc + INSTRUCTION_BYTES]);
            for (count, target) in counts.iter_mut().zip(targets).filter(|(count, _)| **count == 0)
            {
                *count = text
                    .offset(target)
                    .and_then(|offset| new_blocks.get(&offset))
                    .map_or(0, |runs| most.min(*runs));
            }
        }
        merged
    }

    /// What a run loses by meeting these blocks outside the store, as the number of blocks that could be built in that
    /// time. A hot block is translated twice and runs apart from its function, and saving has a price of its own.
    pub fn cost_of_learning(&self) -> u64 {
        const PER_RUN: u64 = 512;
        const PER_HOT_BLOCK: u64 = 32;
        PER_RUN
            + self
                .blocks
                .values()
                .map(|block| if block.runs >= HOT_RUNS { PER_HOT_BLOCK } else { 1 })
                .sum::<u64>()
    }
}
