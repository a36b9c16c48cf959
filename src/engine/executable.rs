//! The guest's executable memory, and how the translator reads it.

use rangemap::{RangeMap, RangeSet};
use rustc_hash::FxHashSet;

use super::fetch::{FetchLog, Fetcher, LEAST_PAGE};
use crate::address::{GuestAddr, GuestRange};
use crate::guest::decode::Word;
use crate::translate::{CodeSource, UNPACKED_BYTES};

/// Neighbours of one kind join, so a JIT that opens its memory page by page gets regions that span
/// those pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeKind {
    /// A private, read-only mapping of a file that was made at this address.
    File(GuestAddr),
    /// Memory that the guest is expected to change.
    Generated,
}

#[derive(Default)]
pub struct Executable {
    mappings: RangeMap<GuestAddr, CodeKind>,
    /// The pages of code that have used a tagged pointer.
    tagged: FxHashSet<GuestAddr>,
    /// The pages of code whose packed form has had to roll back.
    rolled_back: RangeSet<GuestAddr>,
}

impl Executable {
    pub fn insert(&mut self, range: GuestRange, kind: CodeKind) {
        if !range.is_empty() {
            self.mappings.insert(range, kind);
        }
    }

    pub fn remove(&mut self, range: GuestRange) {
        if !range.is_empty() {
            self.mappings.remove(range);
        }
    }

    /// The executable parts of `range`.
    pub fn parts(&self, range: &GuestRange) -> impl Iterator<Item = (GuestRange, CodeKind)> {
        let clipped = |part: &GuestRange| part.start.max(range.start)..part.end.min(range.end);
        self.mappings.overlapping(range).map(move |(part, kind)| (clipped(part), *kind))
    }

    pub fn kind_at(&self, address: GuestAddr) -> Option<CodeKind> {
        self.mappings.get(&address).copied()
    }

    /// Has the code around `pc` mask its addresses from now on, and returns that code's range.
    pub fn note_tagged_access(&mut self, pc: GuestAddr) -> GuestRange {
        let page = pc.align_down(LEAST_PAGE);
        self.tagged.insert(page);
        page..page + LEAST_PAGE
    }

    /// Keeps the code around `pc` from being packed again, and returns that code's range.
    pub fn note_rollback(&mut self, pc: GuestAddr) -> GuestRange {
        let page = pc.align_down(UNPACKED_BYTES);
        self.rolled_back.insert(page..page + UNPACKED_BYTES);
        page..page + UNPACKED_BYTES
    }

    pub fn has_rolled_back(&self, range: &GuestRange) -> bool {
        self.rolled_back.overlaps(range)
    }

    /// The mapping that holds `pc`. No region reaches outside one. What is read from generated code
    /// goes to `log`.
    pub fn around<'a>(&'a self, pc: GuestAddr, log: &'a FetchLog) -> Option<MappedCode<'a>> {
        let (range, kind) = self.mappings.get_key_value(&pc)?;
        let fetcher = Fetcher::new(range, (*kind == CodeKind::Generated).then_some(log));
        Some(MappedCode { fetcher, kind: *kind, tagged: &self.tagged })
    }
}

pub struct MappedCode<'a> {
    fetcher: Fetcher<'a>,
    kind: CodeKind,
    tagged: &'a FxHashSet<GuestAddr>,
}

impl CodeSource for MappedCode<'_> {
    fn word(&self, pc: GuestAddr) -> Option<Word> {
        self.fetcher.word(pc)
    }

    fn is_constant(&self) -> bool {
        self.kind != CodeKind::Generated
    }

    fn uses_tags(&self, pc: GuestAddr) -> bool {
        !self.tagged.is_empty() && self.tagged.contains(&pc.align_down(LEAST_PAGE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mappings_split_and_generated_ones_join() {
        let range = |start, end| GuestAddr(start)..GuestAddr(end);
        let (generated, file) = (CodeKind::Generated, CodeKind::File(GuestAddr(40)));
        let mut executable = Executable::default();
        let all = |executable: &Executable| executable.parts(&range(0, 99)).collect::<Vec<_>>();
        executable.insert(range(10, 20), generated);
        executable.insert(range(30, 40), generated);
        executable.insert(range(20, 30), generated);
        executable.insert(range(40, 50), file);
        assert_eq!(all(&executable), [(range(10, 40), generated), (range(40, 50), file)]);
        executable.remove(range(35, 45));
        assert_eq!(all(&executable), [(range(10, 35), generated), (range(45, 50), file)]);
    }
}
