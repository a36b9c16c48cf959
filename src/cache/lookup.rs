//! A thread's table of branch targets, which translated code reads inline.
//!
//! It is written only under the engine's lock. Its own thread fills it, and any thread may empty an
//! entry.

use std::sync::atomic::Ordering::Relaxed;

use crate::address::{GuestAddr, HostAddr};
use crate::guest::branch::BranchKind;
use crate::host::context::{Context, LookupEntry};
use crate::ir::Mode;

/// A guest address under one mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(u64);

impl Key {
    pub fn new(pc: GuestAddr, mode: Mode) -> Self {
        Self(pc.0 ^ mode.key_bits())
    }

    /// The key under which an indirect branch of this kind looks for the same code.
    pub fn for_branch(self, kind: Option<BranchKind>) -> Self {
        Self(self.0 ^ kind.map_or(0, BranchKind::tag))
    }

    pub fn split(self) -> (GuestAddr, Mode) {
        let mode = Mode::of_key(self.0);
        (GuestAddr(self.0 ^ mode.key_bits()), mode)
    }
}

#[derive(Clone, Copy)]
pub struct LookupTable<'a>(pub &'a [LookupEntry; Context::LOOKUP_ENTRIES]);

/// What an empty entry holds: zero, except where address zero would be looked for.
fn vacant(index: usize) -> u64 {
    const FOUND_ELSEWHERE: u64 = 1 << 8;
    if Context::lookup_indices(0).contains(&index) { FOUND_ELSEWHERE } else { 0 }
}

impl LookupTable<'_> {
    /// Readies a table that is all zeros.
    pub fn prepare(self) {
        Context::lookup_indices(0).into_iter().for_each(|index| self.vacate(index));
    }

    pub fn clear(self) {
        (0..self.0.len())
            .filter(|index| self.0[*index].key.load(Relaxed) != 0)
            .for_each(|index| self.vacate(index));
    }

    fn vacate(self, index: usize) {
        self.0[index].key.store(vacant(index), Relaxed);
    }

    /// Finds the key under any kind of branch.
    fn places_of(self, key: Key) -> impl Iterator<Item = usize> {
        Context::lookup_indices(key.0).into_iter().filter(move |index| {
            (self.0[*index].key.load(Relaxed) ^ key.0) & !BranchKind::TAG_BITS == 0
        })
    }

    pub fn contains(self, key: Key) -> bool {
        self.places_of(key).any(|index| self.0[index].key.load(Relaxed) == key.0)
    }

    /// Looks only in the first place.
    pub fn get(self, key: Key) -> Option<HostAddr> {
        let entry = &self.0[Context::lookup_indices(key.0)[0]];
        (entry.key.load(Relaxed) == key.0).then(|| HostAddr(entry.code.load(Relaxed)))
    }

    /// Takes the first place, and moves what was there to its second.
    pub fn insert(self, key: Key, code: HostAddr) {
        let [first, _] = Context::lookup_indices(key.0);
        let (old_key, old_code) =
            (self.0[first].key.swap(key.0, Relaxed), self.0[first].code.swap(code.0, Relaxed));
        let [_, second] = Context::lookup_indices(old_key);
        if old_key != vacant(first) && old_key != key.0 && second != first {
            self.0[second].key.store(old_key, Relaxed);
            self.0[second].code.store(old_code, Relaxed);
        }
    }

    pub fn remove(self, key: Key) {
        self.places_of(key).for_each(|index| self.vacate(index));
    }
}
