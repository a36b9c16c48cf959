//! A map whose keys are the addresses of instructions.
//!
//! The first tier looks up a few addresses for each region, and a plain hash table would miss the
//! CPU's cache at each. But those addresses are mostly neighbours, so here neighbours share a
//! group, and only groups are hashed.

use std::num::NonZeroU32;

use rustc_hash::FxHashMap;

use crate::guest::branch::INSTRUCTION_BYTES;

const GROUP_INSTRUCTIONS: usize = 32;

pub struct AddressMap<T> {
    /// Indices into `groups`.
    numbers: FxHashMap<u64, u32>,
    /// One more than an index into `values`.
    groups: Vec<[Option<NonZeroU32>; GROUP_INSTRUCTIONS]>,
    pub values: Vec<T>,
}

impl<T> Default for AddressMap<T> {
    fn default() -> Self {
        Self { numbers: FxHashMap::default(), groups: Vec::new(), values: Vec::new() }
    }
}

/// An address's group, and its place there. A branch can name a misaligned address, which must not
/// be taken for the aligned one, so the low bits stay in the group.
fn split(address: u64) -> (u64, usize) {
    let place = address / INSTRUCTION_BYTES % GROUP_INSTRUCTIONS as u64;
    (address - place * INSTRUCTION_BYTES, place as usize)
}

impl<T> AddressMap<T> {
    pub fn index_of(&self, address: u64) -> Option<usize> {
        let (group, place) = split(address);
        Some(self.groups[*self.numbers.get(&group)? as usize][place]?.get() as usize - 1)
    }

    pub fn get(&self, address: u64) -> Option<&T> {
        self.index_of(address).map(|index| &self.values[index])
    }

    /// The index of an address's value, which is made if there is none.
    pub fn index_or_insert(&mut self, address: u64, make: impl FnOnce() -> T) -> usize {
        let (group, place) = split(address);
        let number = *self.numbers.entry(group).or_insert_with(|| {
            self.groups.push([None; _]);
            self.groups.len() as u32 - 1
        });
        let slot = self.groups[number as usize][place].get_or_insert_with(|| {
            self.values.push(make());
            NonZeroU32::MIN.saturating_add(self.values.len() as u32 - 1)
        });
        slot.get() as usize - 1
    }

    pub fn clear(&mut self) {
        self.numbers.clear();
        self.groups.clear();
        self.values.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_address_has_its_own_value() {
        let (mut map, addresses) = (AddressMap::default(), 0x1000..0x1200);
        addresses.clone().for_each(|address| _ = map.index_or_insert(address, || address));
        assert!(addresses.into_iter().all(|address| map.get(address) == Some(&address)));
        assert_eq!(map.get(0x1200), None);
    }
}
