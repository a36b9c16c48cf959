//! A copy of every word of generated code that has been translated.
//!
//! A JIT flushes whole cache lines and closes whole pages, though it changes only a few words, and
//! another process may change shared code without a word to us. In each case the copy tells which
//! words really differ, so only the regions made from those are discarded.

use std::collections::BTreeMap;

use super::fetch::{LEAST_PAGE, copy_words};
use crate::address::{GuestAddr, GuestRange};
use crate::guest::decode::Word;

/// As CTR_EL0 reports it.
pub const LINE_BYTES: u64 = 64;
const WORD_BYTES: u64 = size_of::<u32>() as u64;
const LINE_WORDS: usize = (LINE_BYTES / WORD_BYTES) as usize;
const PAGE_LINES: usize = (LEAST_PAGE / LINE_BYTES) as usize;

type Lines = [[u32; LINE_WORDS]; PAGE_LINES];

struct Line {
    /// Its place in its page.
    number: u8,
    /// A bit for each word that has been fetched.
    present: u16,
    words: [u32; LINE_WORDS],
}

impl Line {
    fn offset(&self) -> u64 {
        u64::from(self.number) * LINE_BYTES
    }
}

/// The lines that have been fetched from, in order.
type Page = Vec<Line>;

pub struct FetchedCode {
    pages: BTreeMap<GuestAddr, Page>,
    /// Room for what memory holds now.
    current: Box<Lines>,
}

impl Default for FetchedCode {
    fn default() -> Self {
        Self { pages: BTreeMap::new(), current: Box::new([[0; _]; _]) }
    }
}

fn pages_of(range: &GuestRange) -> GuestRange {
    range.start.align_down(LEAST_PAGE)..range.end.max(range.start)
}

impl FetchedCode {
    /// Notes the words that a translation read, and adds to `changed` any that were different when
    /// they were read before.
    pub fn record(&mut self, words: &[(GuestAddr, Word)], changed: &mut Vec<GuestRange>) {
        let page_of = |pc: GuestAddr| pc.align_down(LEAST_PAGE);
        for run in words.chunk_by(|first, second| page_of(first.0) == page_of(second.0)) {
            let page = self.pages.entry(page_of(run[0].0)).or_default();
            for &(pc, Word(word)) in run {
                let number = (pc.0 % LEAST_PAGE / LINE_BYTES) as u8;
                let at =
                    page.binary_search_by_key(&number, |line| line.number).unwrap_or_else(|at| {
                        // Many pages only ever have one line.
                        page.reserve_exact(usize::from(page.is_empty()));
                        page.insert(at, Line { number, present: 0, words: [0; _] });
                        at
                    });
                let (line, index) = (&mut page[at], (pc.0 % LINE_BYTES / WORD_BYTES) as usize);
                let before = std::mem::replace(&mut line.words[index], word);
                if line.present >> index & 1 != 0 && before != word {
                    changed.push(pc..pc + WORD_BYTES);
                }
                line.present |= 1 << index;
            }
        }
    }

    /// Adds to `changed` the fetched words that memory no longer holds. `range` is whole lines.
    pub fn compare(&mut self, range: &GuestRange, changed: &mut Vec<GuestRange>) {
        for (&start, page) in self.pages.range_mut(pages_of(range)) {
            let offset = |address: GuestAddr| address.0.saturating_sub(start.0).min(LEAST_PAGE);
            let count_before = |offset: u64| page.partition_point(|line| line.offset() < offset);
            let lines = count_before(offset(range.start))..count_before(offset(range.end));
            let lines = &mut page[lines];
            let (Some(first), Some(last)) = (lines.first(), lines.last()) else { continue };
            let current = &mut self.current[first.number.into()..=last.number.into()];
            let is_readable = copy_words(start + first.offset(), current.as_flattened_mut());
            for line in lines {
                let now = &self.current[usize::from(line.number)];
                let differs = |index: usize| u16::from(line.words[index] != now[index]) << index;
                let different = if is_readable { (0..LINE_WORDS).map(differs).sum() } else { !0 };
                let stale = line.present & different;
                if stale != 0 {
                    line.present ^= stale;
                    let word = |index: u32| start + line.offset() + u64::from(index) * WORD_BYTES;
                    changed.push(word(stale.trailing_zeros())..word(stale.ilog2() + 1));
                }
            }
        }
    }

    pub fn pages_in(&self, range: &GuestRange) -> impl Iterator<Item = GuestRange> {
        self.pages.range(pages_of(range)).map(|(&start, _)| start..start + LEAST_PAGE)
    }

    pub fn page_count(&self) -> usize {
        self.pages.len()
    }

    /// `range` is whole pages, and no region depends on it any more.
    pub fn forget(&mut self, range: &GuestRange) {
        self.pages.extract_if(pages_of(range), |_, _| true).for_each(drop);
    }
}
