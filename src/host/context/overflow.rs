//! Where translated code finds a thread's second table of branch targets, which can grow.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use super::LookupEntry;

/// All zeros is an empty table.
#[derive(Default)]
#[repr(C)]
pub struct Overflow {
    entries: AtomicPtr<LookupEntry>,
    /// The bits of a folded key that choose its entry. Instructions are 4 bytes apart.
    index_bits: AtomicUsize,
    /// How many keys have been pushed out since the table last grew.
    pub losses: AtomicUsize,
}

impl Overflow {
    pub const ENTRIES_OFFSET: usize = std::mem::offset_of!(Self, entries);
    pub const INDEX_BITS_OFFSET: usize = std::mem::offset_of!(Self, index_bits);

    /// How far a key's high bits are shifted onto its low ones. That parts the keys which share a
    /// place in the first table, and those within a span as large as the table never collide.
    pub const FOLD: u32 = 14;

    pub fn index(key: u64, entries: usize) -> usize {
        ((key ^ key >> Self::FOLD) >> 2) as usize & (entries - 1)
    }

    pub fn entries(&self) -> &'static [LookupEntry] {
        match self.index_bits.load(Acquire) {
            0 => &[],
            // SAFETY: the address was stored before these bits, and any later table is larger.
            bits => unsafe { std::slice::from_raw_parts(self.entries.load(Acquire), bits / 4 + 1) },
        }
    }

    /// Only the thread itself calls this, and not from translated code.
    pub fn replace(&self, larger: &'static [LookupEntry]) {
        assert!(larger.len().is_power_of_two() && larger.len() > self.entries().len().max(1));
        self.entries.store(larger.as_ptr().cast_mut(), Release);
        self.index_bits.store((larger.len() - 1) * 4, Release);
    }
}
