//! A thread's tables of branch targets, which translated code reads.
//!
//! The first lies in the thread's context, so that a few inline instructions can search it. A key
//! that loses its place there goes to the *overflow* table, which a shared routine searches. Each
//! starts small, and grows when it has lost many keys. So a program with any number of targets
//! stays out of the engine, and a short one touches only a few pages.
//!
//! They are written only under the engine's lock. Their own thread fills them, and any thread may
//! empty an entry.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::address::{GuestAddr, HostAddr};
use crate::guest::branch::BranchKind;
use crate::host::context::{Context, LookupEntry, LookupSize, Overflow};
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

    /// The key as an address, whose high bits tell the modes apart.
    pub(super) fn bits(self) -> u64 {
        self.0
    }

    pub fn split(self) -> (GuestAddr, Mode) {
        let mode = Mode::of_key(self.0);
        (GuestAddr(self.0 ^ mode.key_bits()), mode)
    }
}

const FIRST_OVERFLOW_ENTRIES: usize = 1 << 9;
const MOST_OVERFLOW_ENTRIES: usize = 1 << 19;
/// A table grows by this factor once it has lost one key for this many entries.
const GROWTH: usize = 4;
/// A key comes back from the overflow table only after hundreds of misses, which count as this many
/// losses of the first table.
const PROMOTION_LOSSES: usize = 16;

/// What an empty entry holds: zero, except where address zero would be looked for. That entry holds
/// a key whose place is the next one.
const fn vacant(index: usize) -> u64 {
    if index == 0 { 4 } else { 0 }
}

const fn vacant_entry(index: usize) -> LookupEntry {
    LookupEntry { key: AtomicU64::new(vacant(index)), code: AtomicUsize::new(0) }
}

/// The overflow table of every thread that has needed none yet. Nothing is put in it.
static NO_OVERFLOW: [LookupEntry; 2] = [vacant_entry(0), vacant_entry(1)];

/// Puts a key and its code in an entry, and returns those of any other key that was there.
fn exchange(table: &[LookupEntry], index: usize, key: u64, code: usize) -> Option<(u64, usize)> {
    let old = (table[index].key.swap(key, Relaxed), table[index].code.swap(code, Relaxed));
    (old.0 != vacant(index) && old.0 != key).then_some(old)
}

fn taken(table: &[LookupEntry]) -> impl Iterator<Item = (usize, &LookupEntry)> {
    table.iter().enumerate().filter(|(index, entry)| entry.key.load(Relaxed) != vacant(*index))
}

#[derive(Clone, Copy)]
pub struct LookupTable<'a> {
    /// The room for the first table.
    pub room: &'a [LookupEntry; Context::LOOKUP_ENTRIES],
    pub size: &'a LookupSize,
    pub overflow: &'a Overflow,
}

impl<'a> LookupTable<'a> {
    pub const STARTING_ENTRIES: usize = 1 << 10;

    /// Readies tables that are all zeros, or of which the first has been zeroed in part.
    pub fn prepare(self) {
        self.room[0].key.store(vacant(0), Relaxed);
        if self.overflow.entries().is_empty() {
            self.size.index_bits.store((Self::STARTING_ENTRIES - 1) * 4, Relaxed);
            self.overflow.replace(&NO_OVERFLOW);
        }
    }

    fn first(self) -> &'a [LookupEntry] {
        &self.room[..=self.size.index_bits.load(Relaxed) / 4]
    }

    fn first_index(self, key: u64) -> usize {
        (key as usize & self.size.index_bits.load(Relaxed)) / 4
    }

    pub fn clear(self) {
        for (index, entry) in taken(self.first()).chain(taken(self.overflow.entries())) {
            entry.key.store(vacant(index), Relaxed);
        }
    }

    /// The two entries that could hold a key, each with its index.
    fn places_of(self, key: Key) -> impl Iterator<Item = (usize, &'a LookupEntry)> {
        let overflow = self.overflow.entries();
        let (first, second) = (self.first_index(key.0), Overflow::index(key.0, overflow.len()));
        [(first, &self.room[first]), (second, &overflow[second])].into_iter()
    }

    pub fn contains(self, key: Key) -> bool {
        self.places_of(key).any(|(_, entry)| entry.key.load(Relaxed) == key.0)
    }

    /// Looks only in the first table.
    pub fn get(self, key: Key) -> Option<HostAddr> {
        let entry = &self.room[self.first_index(key.0)];
        (entry.key.load(Relaxed) == key.0).then(|| HostAddr(entry.code.load(Relaxed)))
    }

    /// Takes a place in the first table, and moves what was there to the overflow table.
    pub fn insert(self, key: Key, code: HostAddr) {
        let weight = if self.contains(key) { PROMOTION_LOSSES } else { 1 };
        let place = self.first_index(key.0);
        let Some((key, code)) = exchange(self.room, place, key.0, code.0) else { return };
        let entries = self.first().len();
        if entries < self.room.len()
            && self.size.losses.fetch_add(weight, Relaxed) >= entries / GROWTH
        {
            self.grow_first();
        }
        if self.overflow.losses.load(Relaxed) >= self.overflow.entries().len() / GROWTH {
            self.grow_overflow();
        }
        let table = self.overflow.entries();
        if table.len() > NO_OVERFLOW.len()
            && let Some((lost, _)) = exchange(table, Overflow::index(key, table.len()), key, code)
        {
            // No size would part the keys that one address has under several modes.
            let place = |key| Overflow::index(key, MOST_OVERFLOW_ENTRIES);
            self.overflow.losses.fetch_add((place(lost) != place(key)).into(), Relaxed);
        }
    }

    /// Each key stays where it is, or moves to a new entry.
    #[cold]
    fn grow_first(self) {
        let old = self.first();
        self.size.index_bits.store((old.len() * GROWTH - 1) * 4, Relaxed);
        self.size.losses.store(0, Relaxed);
        // A page that is first read, and only then written, takes two faults.
        self.first()[old.len()..].iter().for_each(|entry| entry.key.store(0, Relaxed));
        for (index, LookupEntry { key, code }) in taken(old) {
            let key = key.swap(vacant(index), Relaxed);
            exchange(self.room, self.first_index(key), key, code.load(Relaxed));
        }
    }

    /// The old table is never freed, which at most adds a third to the size of the last.
    #[cold]
    fn grow_overflow(self) {
        let (old, mut new) = (self.overflow.entries(), Vec::new());
        let entries = (old.len() * GROWTH).max(FIRST_OVERFLOW_ENTRIES);
        self.overflow.losses.store(0, Relaxed);
        if entries > MOST_OVERFLOW_ENTRIES || new.try_reserve_exact(entries).is_err() {
            return;
        }
        new.extend((0..entries).map(vacant_entry));
        for (_, LookupEntry { key, code }) in taken(old) {
            let key = key.load(Relaxed);
            exchange(&new, Overflow::index(key, entries), key, code.load(Relaxed));
        }
        self.overflow.replace(new.leak());
    }

    /// Removes the key under every kind of branch.
    pub fn remove(self, key: Key) {
        for (index, entry) in self.places_of(key) {
            if (entry.key.load(Relaxed) ^ key.0) & !BranchKind::TAG_BITS == 0 {
                entry.key.store(vacant(index), Relaxed);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tables() -> LookupTable<'static> {
        let room = Vec::from_iter((0..Context::LOOKUP_ENTRIES).map(|_| LookupEntry::default()));
        let room = (&*room.leak()).try_into().unwrap();
        let (size, overflow) = &*Box::leak(Box::default());
        let tables = LookupTable { room, size, overflow };
        tables.prepare();
        tables
    }

    #[test]
    fn many_more_targets_than_the_first_table_holds_all_come_to_be_found() {
        let (tables, key) = (tables(), |number: u64| Key(0x40_0000 + 16 * number));
        let missing = || Vec::from_iter((0..1 << 16).filter(|n| !tables.contains(key(*n))));
        for _ in 0..4 {
            missing().into_iter().for_each(|number| tables.insert(key(number), HostAddr(1)));
        }
        assert_eq!((missing().len(), tables.first().len()), (0, Context::LOOKUP_ENTRIES));
        assert!(!tables.contains(Key(0)) && !tables.contains(Key(vacant(0))));
        tables.remove(key(7));
        assert_eq!(missing(), [7]);
        tables.clear();
        assert_eq!(missing().len(), 1 << 16);
    }

    #[test]
    fn one_address_under_many_modes_does_not_grow_the_table() {
        let tables = tables();
        for turn in 0..10_000 {
            tables.insert(Key::new(GuestAddr(0x1000), Mode::from_bits(turn as u8)), HostAddr(1));
        }
        assert_eq!(tables.overflow.entries().len(), FIRST_OVERFLOW_ENTRIES);
    }
}
