//! Reads guest code that may not be there: a mapped page can lie past the end of its file.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};

use zerocopy::IntoBytes;

use crate::address::{GuestAddr, GuestRange};
use crate::guest::decode::Word;
use crate::host::sys;

/// No host has smaller pages.
pub const LEAST_PAGE: u64 = 4096;

/// Copies guest code. Returns false if any of it cannot be read.
pub fn copy_words(start: GuestAddr, words: &mut [u32]) -> bool {
    let bytes = words.as_mut_bytes();
    // SAFETY: the destination is ours, and a fault at the source only ends the copy.
    unsafe { sys::try_copy(bytes.as_mut_ptr(), start.0 as *const u8, bytes.len()) }
}

/// Each word that a translation has read, in order.
pub type FetchLog = RefCell<Vec<(GuestAddr, Word)>>;

/// Reads the words of one executable mapping. It borrows the list of mappings, and the guest's
/// memory stays mapped for as long as it is on that list.
pub struct Fetcher<'a> {
    range: &'a GuestRange,
    /// The last page that was read without a fault.
    readable: Cell<Option<GuestAddr>>,
    log: Option<&'a FetchLog>,
}

impl<'a> Fetcher<'a> {
    pub fn new(range: &'a GuestRange, log: Option<&'a FetchLog>) -> Self {
        Self { range, readable: Cell::new(None), log }
    }

    pub fn word(&self, pc: GuestAddr) -> Option<Word> {
        let page = self.range.contains(&pc).then(|| pc.align_down(LEAST_PAGE))?;
        if self.readable.get() != Some(page) && !copy_words(page, &mut [0]) {
            return None;
        }
        self.readable.set(Some(page));
        let aligned = pc.align_down(size_of::<u32>() as u64);
        // SAFETY: the page has just been read. One aligned load cannot see half of a patch.
        let word = Word(unsafe { (aligned.0 as *const u32).read_volatile() });
        self.log.inspect(|log| log.borrow_mut().push((pc, word)));
        Some(word)
    }
}
