//! The guest's executable memory, and how the translator reads it.

use std::cell::Cell;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use crate::address::{GuestAddr, GuestRange};
use crate::guest::decode::Word;
use crate::host::sys;
use crate::translate::CodeSource;

/// No host has smaller pages.
const LEAST_PAGE: u64 = 4096;

#[derive(Clone, Copy)]
struct Mapping {
    end: GuestAddr,
    is_file: bool,
}

#[derive(Default)]
pub struct Executable {
    mappings: BTreeMap<GuestAddr, Mapping>,
    /// The pages of code that have used a tagged pointer.
    tagged: FxHashSet<GuestAddr>,
}

impl Executable {
    pub fn insert(&mut self, range: GuestRange, is_file: bool) {
        self.remove(&range);
        // A JIT that opens its memory page by page gets regions across those pages.
        let joins = |mapping: &Mapping| !is_file && !mapping.is_file;
        let before = self.mappings.range(..range.start).next_back();
        let start = before
            .filter(|(_, before)| before.end == range.start && joins(before))
            .map_or(range.start, |(start, _)| *start);
        let after = self.mappings.extract_if(range.end..=range.end, |_, after| joins(after)).next();
        self.mappings.insert(
            start,
            Mapping { end: after.map_or(range.end, |(_, after)| after.end), is_file },
        );
    }

    /// Returns whether any of it was executable.
    pub fn remove(&mut self, range: &GuestRange) -> bool {
        let mut removed = false;
        while let Some((&start, &mapping)) = self.mappings.range(..range.end).next_back()
            && mapping.end > range.start
            && !range.is_empty()
        {
            if start < range.start {
                self.mappings.insert(start, Mapping { end: range.start, ..mapping });
            } else {
                self.mappings.remove(&start);
            }
            if mapping.end > range.end {
                self.mappings.insert(range.end, mapping);
            }
            removed = true;
        }
        removed
    }

    pub fn overlaps_a_file(&self, range: &GuestRange) -> bool {
        let mut overlapping = self
            .mappings
            .range(..range.end)
            .rev()
            .take_while(|(_, mapping)| mapping.end > range.start);
        overlapping.any(|(_, mapping)| mapping.is_file)
    }

    /// Has the code around `pc` mask its addresses from now on, and returns that code's range.
    pub fn note_tagged_access(&mut self, pc: GuestAddr) -> GuestRange {
        let page = pc.align_down(LEAST_PAGE);
        self.tagged.insert(page);
        page..page + LEAST_PAGE
    }

    /// The mapping that holds `pc`. No region reaches outside one.
    pub fn around(&self, pc: GuestAddr) -> Option<MappedCode<'_>> {
        let (start, mapping) =
            self.mappings.range(..=pc).next_back().filter(|(_, mapping)| pc < mapping.end)?;
        Some(MappedCode {
            range: *start..mapping.end,
            is_file: mapping.is_file,
            tagged: &self.tagged,
            readable: Cell::new(None),
        })
    }
}

pub struct MappedCode<'a> {
    range: GuestRange,
    pub is_file: bool,
    tagged: &'a FxHashSet<GuestAddr>,
    /// The last page that was read without a fault.
    readable: Cell<Option<GuestAddr>>,
}

impl CodeSource for MappedCode<'_> {
    fn word(&self, pc: GuestAddr) -> Option<Word> {
        let page = self.range.contains(&pc).then(|| pc.align_down(LEAST_PAGE))?;
        // SAFETY: the engine's lock keeps the range mapped. A page past the end of its file faults, so the first read
        // of each is one that can fail.
        unsafe {
            if self.readable.get() != Some(page)
                && !sys::try_copy([0].as_mut_ptr(), page.0 as *const u8, 1)
            {
                return None;
            }
            self.readable.set(Some(page));
            Some(Word((pc.0 as *const u32).read_volatile()))
        }
    }

    fn uses_tags(&self, pc: GuestAddr) -> bool {
        !self.tagged.is_empty() && self.tagged.contains(&pc.align_down(LEAST_PAGE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mappings_split_and_anonymous_ones_join() {
        let range = |start, end| GuestAddr(start)..GuestAddr(end);
        let mut executable = Executable::default();
        let around =
            |executable: &Executable, pc| executable.around(GuestAddr(pc)).map(|code| code.range);
        executable.insert(range(10, 20), false);
        executable.insert(range(30, 40), false);
        executable.insert(range(20, 30), false);
        executable.insert(range(40, 50), true);
        assert_eq!(around(&executable, 25), Some(range(10, 40)));
        assert_eq!(
            [range(10, 40), range(39, 41)].map(|range| executable.overlaps_a_file(&range)),
            [false, true]
        );
        assert!(executable.remove(&range(35, 45)));
        assert!(!executable.remove(&range(35, 45)));
        assert_eq!(
            [34, 35, 45].map(|pc| around(&executable, pc)),
            [Some(range(10, 35)), None, Some(range(45, 50))]
        );
    }
}
