//! What runs have counted in one image, by offsets into its text.
//!
//! A profile is only advice. Wrong counts make code slower, and never wrong.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::text::Contents;
use crate::address::GuestRange;
use crate::guest::branch::{Flow, INSTRUCTION_BYTES};
use crate::ir::Mode;
use crate::translate::{CodeSource, Favourite, Guarantees, UNPACKED_BYTES};

/// A block that ran this often is worth a copy in each region that leads to it.
pub const WARM_RUNS: u32 = 32;
/// A block that ran this often was still running when the count stopped, or nearly.
pub const HOT_RUNS: u32 = 256;

/// Where a block or a region starts, and the mode that it runs in.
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

/// What one run counted, which is one record of a profile. A place may be listed more than once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Where the image was seen, for people to read.
    pub path: String,
    pub blocks: Vec<(Place, Block)>,
    /// By offset, how often each conditional branch was taken, and how often not.
    pub branches: Vec<(u32, [u32; 2])>,
    /// By offset, where some indirect branches mostly went.
    pub favourites: Vec<(u32, Favourite)>,
    /// The offsets that packed code has rolled back to.
    pub rollbacks: Vec<u32>,
    /// What code had to keep, for the process to run it.
    pub needs: Guarantees,
}

/// How a run's counts compare with earlier ones.
#[derive(Default)]
pub struct Comparison {
    /// The blocks that had been counted before.
    pub repeated: Vec<Block>,
    /// Whether a block or an edge that was not even warm is hot now.
    pub has_new_heat: bool,
}

/// All the records of a profile, merged.
#[derive(Default)]
pub struct ImageProfile {
    pub path: String,
    pub blocks: FxHashMap<Place, Block>,
    pub branches: FxHashMap<u32, [u32; 2]>,
    pub favourites: FxHashMap<u32, Favourite>,
    rollbacks: BTreeSet<u32>,
    pub needs: Guarantees,
}

/// Counts within one grade lead to much the same code, so only a higher grade is worth saving.
fn grade(count: u32) -> usize {
    [1, WARM_RUNS, HOT_RUNS].partition_point(|least| *least <= count)
}

impl Block {
    /// Keeps the greater count, so that many runs of the same thing weigh no more than one.
    pub fn merge(&mut self, other: Self) {
        *self = Self { runs: self.runs.max(other.runs), is_root: self.is_root || other.is_root };
    }
}

impl Counts {
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
            && self.branches.is_empty()
            && self.favourites.is_empty()
            && self.rollbacks.is_empty()
            && self.needs.is_empty()
    }

    /// Drops all that `earlier` records already tell.
    pub fn keep_news(&mut self, earlier: &[Self]) -> Comparison {
        if earlier.is_empty() {
            return Comparison::default();
        }
        // The tables hold only this run's rows, which are often far fewer than the earlier ones.
        let mut blocks: FxHashMap<_, _> =
            self.blocks.iter().map(|(place, _)| (*place, Block::default())).collect();
        let mut branches: FxHashMap<_, _> =
            self.branches.iter().map(|(offset, _)| (*offset, [0; 2])).collect();
        let mut favourites = FxHashMap::from_iter(self.favourites.drain(..));
        for run in earlier {
            run.favourites.iter().for_each(|(offset, _)| _ = favourites.remove(offset));
            for (place, block) in &run.blocks {
                blocks.get_mut(place).into_iter().for_each(|known| known.merge(*block));
            }
            for (offset, counts) in &run.branches {
                branches.get_mut(offset).into_iter().for_each(|known| raise(known, *counts));
            }
            self.rollbacks.retain(|offset| !run.rollbacks.contains(offset));
            self.needs -= run.needs;
        }
        self.favourites.extend(favourites);
        let mut comparison = Comparison::default();
        let mut has_risen = |count, known| {
            comparison.has_new_heat |= count >= HOT_RUNS && known < WARM_RUNS;
            grade(count) > grade(known)
        };
        self.blocks.retain(|(place, block)| {
            let known = blocks[place];
            comparison.repeated.extend((known.runs > 0).then_some(*block));
            has_risen(block.runs, known.runs) || block.is_root && !known.is_root
        });
        self.branches.retain(|(offset, counts)| {
            [0, 1].map(|edge| has_risen(counts[edge], branches[offset][edge])).contains(&true)
        });
        comparison
    }
}

fn raise(known: &mut [u32; 2], counts: [u32; 2]) {
    *known = [0, 1].map(|edge| known[edge].max(counts[edge]));
}

impl ImageProfile {
    pub fn merge(&mut self, run: Counts) {
        if self.path.is_empty() {
            self.path = run.path;
        }
        self.needs |= run.needs;
        for (place, block) in run.blocks {
            self.blocks.entry(place).or_default().merge(block);
        }
        for (offset, counts) in run.branches {
            raise(self.branches.entry(offset).or_default(), counts);
        }
        self.favourites.extend(run.favourites);
        self.rollbacks.extend(run.rollbacks);
    }

    /// Whether packed code has rolled back on any page that `range` touches.
    pub fn has_rolled_back(&self, text: &Contents, range: &GuestRange) -> bool {
        let offset = |address: u64| address.saturating_sub(text.start.0);
        let start = offset(range.start.align_down(UNPACKED_BYTES).0);
        let end = offset(range.end.0.next_multiple_of(UNPACKED_BYTES));
        let next = self.rollbacks.range(start as u32..).next();
        !range.is_empty() && next.is_some_and(|next| u64::from(*next) < end)
    }

    /// Merges the records of successive runs.
    ///
    /// Stored code counts nothing. So when a branch in it goes a new way, that shows only as a new
    /// block at the target. The edge is given that block's runs, up to the count of the other edge.
    pub fn of_runs(runs: Vec<Counts>, text: &Contents) -> Self {
        let (mut merged, mut new_blocks) = (Self::default(), FxHashMap::<u32, u32>::default());
        merged.blocks.reserve(runs.iter().map(|run| run.blocks.len()).max().unwrap_or(0));
        merged.branches.reserve(runs.iter().map(|run| run.branches.len()).max().unwrap_or(0));
        for (index, run) in runs.into_iter().enumerate() {
            let is_new = |place: &Place| {
                !merged.blocks.contains_key(place) || new_blocks.contains_key(&place.offset)
            };
            if index > 0 {
                let new = Vec::from_iter(run.blocks.iter().filter(|(place, _)| is_new(place)));
                for (place, block) in new {
                    let runs = new_blocks.entry(place.offset).or_default();
                    *runs = block.runs.max(*runs);
                }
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
                let runs = text.offset(target).and_then(|offset| new_blocks.get(&offset));
                *count = runs.map_or(0, |runs| most.min(*runs));
            }
        }
        merged
    }
}
