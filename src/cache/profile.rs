//! What the first translations have counted.

use super::{CodeCache, Entry, Key, Tier};
use crate::address::GuestAddr;
use crate::ir::Mode;
use crate::translate::Profile;

impl CodeCache {
    pub fn profile(&self, mode: Mode) -> impl Profile {
        Counted { cache: self, mode }
    }

    fn runs(&self, entry: &Entry) -> u32 {
        let left = |budget| self.memory.counter(budget).cast_signed().max(0).cast_unsigned();
        entry.budget.map_or(0, |budget| self.hot_threshold.saturating_sub(left(budget)).max(1))
    }

    fn outcomes_of(&self, pc: GuestAddr) -> [u32; 2] {
        self.outcomes
            .get(&pc)
            .map_or([0; 2], |taken| [*taken, taken.next()].map(|id| self.memory.counter(id)))
    }
}

struct Counted<'a> {
    cache: &'a CodeCache,
    mode: Mode,
}

impl Counted<'_> {
    fn entry(&self, pc: GuestAddr) -> Option<&Entry> {
        self.cache.entry(Key::new(pc, self.mode))
    }
}

impl Profile for Counted<'_> {
    fn runs(&self, pc: GuestAddr) -> u32 {
        self.entry(pc).map_or(0, |entry| self.cache.runs(entry))
    }

    fn outcomes(&self, pc: GuestAddr) -> [u32; 2] {
        self.cache.outcomes_of(pc)
    }

    fn starts_region(&self, pc: GuestAddr) -> bool {
        self.entry(pc).is_some_and(|entry| matches!(entry.code, Some((_, Tier::Optimized))))
    }
}
