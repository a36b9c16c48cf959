//! The counters of the first tier, and what they have counted.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::{AddressMap, CodeCache, CodeMemory, Entry, EntryId, Key, Tier};
use crate::address::GuestAddr;
use crate::ir::{Counter, Mode};
use crate::translate::{Favourite, Profile, Translation};

impl CodeCache {
    pub fn profile(&self, mode: Mode) -> impl Profile {
        Counted { cache: self, mode }
    }

    /// The counters of a new first translation, in the order of [`Counter`]. Blocks that end in the
    /// same branch share its counters.
    pub(super) fn counters_for(
        &mut self,
        entry: EntryId,
        translation: &Translation,
    ) -> [&'static AtomicU32; Counter::ALL.len()] {
        let entry = &mut self.entries.values[entry.0 as usize];
        let [budget] =
            self.memory.new_counters([*entry.threshold.get_or_insert(self.hot_threshold)]);
        entry.budget = Some(budget);
        for &branch in translation.voting_branches {
            counters_at(&mut self.votes, &mut self.memory, branch);
        }
        let Some(branch) = translation.origin.counted_branch else { return [budget; _] };
        let outcomes = counters_at(&mut self.outcomes, &mut self.memory, branch);
        [budget, &outcomes[0], &outcomes[1]]
    }

    /// Whether a first translation has used up its runs. It also stops when its thread is asked to.
    pub fn is_hot(&self, key: Key) -> bool {
        let budget = self.entry(key).and_then(|entry| entry.budget);
        budget.is_some_and(|budget| budget.load(Relaxed).cast_signed() < 0)
    }

    /// Lets a hot first translation run this often before it asks again to be optimized.
    pub fn postpone_optimizing(&mut self, key: Key, runs: u32) {
        if let Some(index) = self.entries.index_of(key.bits()) {
            let entry = &mut self.entries.values[index];
            entry.was_hot = true;
            entry.budget.inspect(|budget| budget.store(runs.min(i32::MAX as u32), Relaxed));
        }
    }
}

impl Entry {
    fn runs(&self) -> u32 {
        let (Some(budget), Some(threshold)) = (self.budget, self.threshold) else { return 0 };
        let left = if self.was_hot { 0 } else { budget.load(Relaxed).cast_signed().max(0) };
        threshold.saturating_sub(left.cast_unsigned()).max(1)
    }
}

/// A branch's counters, which new code can reach.
fn counters_at<const N: usize>(
    map: &mut AddressMap<&'static [AtomicU32; N]>,
    memory: &mut CodeMemory,
    branch: GuestAddr,
) -> &'static [AtomicU32; N] {
    let index = map.index_or_insert(branch.0, || memory.new_counters([0; N]));
    map.values[index] = memory.within_reach(map.values[index]);
    map.values[index]
}

fn counts<const N: usize>(counters: &[AtomicU32; N]) -> [u32; N] {
    counters.each_ref().map(|counter| counter.load(Relaxed))
}

struct Counted<'a> {
    cache: &'a CodeCache,
    mode: Mode,
}

impl Profile for Counted<'_> {
    fn runs(&self, pc: GuestAddr) -> u32 {
        self.cache.entry(Key::new(pc, self.mode)).map_or(0, Entry::runs)
    }

    fn outcomes(&self, pc: GuestAddr) -> [u32; 2] {
        self.cache.outcomes.get(pc.0).map_or([0; 2], |counters| counts(counters))
    }

    fn favourite(&self, pc: GuestAddr) -> Option<Favourite> {
        let [candidate, lead, runs] = counts(self.cache.votes.get(pc.0)?);
        let distance = candidate.wrapping_sub(pc.0 as u32).cast_signed();
        // Each miss has cancelled one hit. Threads that race may have left any counts.
        Some(Favourite { distance, hits: runs.midpoint(lead.min(runs)), runs })
    }

    fn starts_region(&self, pc: GuestAddr) -> bool {
        matches!(self.cache.code(Key::new(pc, self.mode)), Some((_, Tier::Optimized)))
    }
}
