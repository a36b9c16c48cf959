//! What the cache has had to translate of one image, until that is saved in the image's profile.
//!
//! Only the places are listed here. Their counts are read from the cache when they are saved.

use crate::address::{GuestAddr, GuestRange};
use crate::cache::CodeCache;
use crate::ir::Mode;
use crate::store::{Block, Counts, Place};
use crate::translate::{Favourite, Profile, Translation};

/// A block that the cache has translated, or has been asked for by a lookup.
struct Lesson {
    place: Place,
    is_root: bool,
    counted_branch: Option<GuestAddr>,
}

#[derive(Default)]
pub struct Lessons {
    blocks: Vec<Lesson>,
    /// The indirect branches in those blocks.
    voting_branches: Vec<GuestAddr>,
    /// How many blocks there were when [`Self::take_growth`] was last called.
    known_blocks: usize,
}

impl Lessons {
    pub fn add_root(&mut self, place: Place) {
        self.blocks.push(Lesson { place, is_root: true, counted_branch: None });
    }

    pub fn add_block(&mut self, place: Place, first_tier: &Translation) {
        let counted_branch = first_tier.origin.counted_branch;
        self.blocks.push(Lesson { place, is_root: false, counted_branch });
        self.voting_branches.extend(first_tier.voting_branches);
    }

    /// Whether any have been added since the last call.
    pub fn take_growth(&mut self) -> bool {
        std::mem::replace(&mut self.known_blocks, self.blocks.len()) < self.blocks.len()
    }

    /// `text` is where the guest has the image.
    pub fn counts(&self, text: &GuestRange, cache: &CodeCache) -> Counts {
        let (start, mut counts) = (text.start, Counts::default());
        counts.blocks.reserve(self.blocks.len());
        for &Lesson { place, is_root, counted_branch } in &self.blocks {
            let counted = cache.profile(place.mode);
            let block = Block { runs: counted.runs(start + place.offset.into()).max(1), is_root };
            match counts.blocks.last_mut() {
                // A block that is first reached by a lookup gives two lessons in a row.
                Some((last, known)) if *last == place => known.merge(block),
                _ => counts.blocks.push((place, block)),
            }
            let outcomes = |pc| ((pc - start) as u32, counted.outcomes(pc));
            counts.branches.extend(counted_branch.map(outcomes));
        }
        let counted = cache.profile(Mode::DEFAULT);
        let row = |pc: &GuestAddr| {
            let is_inside = |found: &Favourite| {
                text.contains(pc) && text.contains(&pc.offset(found.distance.into()))
            };
            let favourite = counted.favourite(*pc).filter(|found| found.is_worth_a_guard());
            Some(((*pc - start) as u32, favourite.filter(is_inside)?))
        };
        counts.favourites.extend(self.voting_branches.iter().filter_map(row));
        counts
    }
}
