//! The counters of the first tier, and what they have counted.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::{CodeCache, Entry, EntryId, Key, Tier};
use crate::address::GuestAddr;
use crate::ir::{Counter, Mode};
use crate::translate::{Profile, Translation};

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
        let [budget] = self.memory.new_counters([self.hot_threshold]);
        self.entries.values[entry.0 as usize].budget = Some(budget);
        let Some(branch) = translation.origin.counted_branch else { return [budget; _] };
        let memory = &mut self.memory;
        let index = self.outcomes.index_or_insert(branch.0, || memory.new_counters([0; 2]));
        let outcomes = &mut self.outcomes.values[index];
        if !memory.can_reach(&outcomes[0]) {
            *outcomes = memory.new_counters(counts(outcomes));
        }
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

    fn runs(&self, entry: &Entry) -> u32 {
        let Some(budget) = entry.budget else { return 0 };
        let left = if entry.was_hot { 0 } else { budget.load(Relaxed).cast_signed().max(0) };
        self.hot_threshold.saturating_sub(left.cast_unsigned()).max(1)
    }
}

fn counts(counters: &[AtomicU32; 2]) -> [u32; 2] {
    counters.each_ref().map(|counter| counter.load(Relaxed))
}

struct Counted<'a> {
    cache: &'a CodeCache,
    mode: Mode,
}

impl Profile for Counted<'_> {
    fn runs(&self, pc: GuestAddr) -> u32 {
        self.cache.entry(Key::new(pc, self.mode)).map_or(0, |entry| self.cache.runs(entry))
    }

    fn outcomes(&self, pc: GuestAddr) -> [u32; 2] {
        self.cache.outcomes.get(pc.0).map_or([0; 2], |counters| counts(counters))
    }

    fn starts_region(&self, pc: GuestAddr) -> bool {
        matches!(self.cache.code(Key::new(pc, self.mode)), Some((_, Tier::Optimized)))
    }
}
