//! The format of a file of code, which runs where it is mapped, with nothing to link or relocate.
//!
//! The file of a movable image is mapped a fixed distance below the text, so its code forms guest
//! addresses from the host's pc. In order, the file holds a [`Header`], the code, a [`Record`] for
//! each region, a hash table of entries, the list of links, and the safepoint tables. Runs never
//! read the links. They let a builder add regions to the file without translating the others again.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::folder::Folder;
use super::name::{Digest, Name};
use super::profile::Place;
use super::{sys, text};
use crate::address::{GuestAddr, HostAddr};
use crate::cache::Record;
use crate::ir::Mode;

/// The Linux layer keeps this much free below each image that it places.
const DISTANCE_BELOW_TEXT: u64 = 1 << 30;
pub const MOST_BYTES: usize = 1 << 29;

/// The fields up to `regions` are the same in every version of dbt, so that `dbt cache` can check
/// and list the files of another.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// A hash of the rest of the file.
    pub checksum: u128,
    /// A hash of the file's name, so that it cannot pass for another.
    pub name_hash: u128,
    /// How much of the profile's file has been built, and how many blocks the profile held.
    pub profile_bytes: u64,
    pub profile_blocks: u64,
    /// The size of the hash table, which is a power of two.
    pub slots: u32,
    pub regions: u32,
    /// The offset of the records, which is where the code ends.
    pub records: u64,
    pub links: u32,
    /// How much of the code belongs to regions that have been replaced.
    pub dead_bytes: u32,
    pub traits: u64,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Default)]
    pub struct Traits: u64 {
        /// A fault in the code shows every register, as a guest's handler needs.
        const EXACT = 1;
        /// Some of the code was built from guesses.
        const GUESSED = 2;
    }
}

/// A guest place and an offset in the code. In the hash table these are a region's entry and its
/// code, or all zeros. In the list of links they are a direct branch's target and its field.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Row {
    offset: u32,
    mode: u32,
    pub code: u32,
}

impl Row {
    pub fn new(place: Place, code: u32) -> Self {
        Self { offset: place.offset, mode: place.mode.bits().into(), code }
    }

    pub fn place(&self) -> Place {
        Place { offset: self.offset, mode: Mode::from_bits(self.mode as u8) }
    }
}

/// The slots of the hash table to try for a place, in turn.
pub fn probes(place: Place, slots: usize) -> impl Iterator<Item = usize> {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let first = (u64::from(place.offset).wrapping_mul(GOLDEN_RATIO) >> 32) as usize;
    (first..first + slots).map(move |index| index & (slots - 1))
}

/// Where the file of a movable text at `start` goes.
pub fn base_for(start: GuestAddr) -> HostAddr {
    HostAddr(start.align_down(sys::page_size()).0.wrapping_sub(DISTANCE_BELOW_TEXT) as usize)
}

impl Header {
    /// Reads the header of the code at `offset` in a file, if that has been written under `name`.
    pub fn read(file: &File, offset: u64, name: Name) -> Option<Self> {
        let mut header = Self::new_zeroed();
        file.read_at(header.as_mut_bytes(), offset).ok()?;
        (header.name_hash == name.hash().0).then_some(header)
    }

    pub fn in_folder(folder: &Folder, name: Name) -> Option<Self> {
        Self::read(&folder.inspect(name).ok()?.0, 0, name)
    }

    pub fn has(&self, traits: Traits) -> bool {
        Traits::from_bits_retain(self.traits).contains(traits)
    }

    /// How much of a profile of this length is in the code. A shorter profile has been begun anew.
    pub fn built_part(&self, profile_bytes: u64) -> u64 {
        if self.profile_bytes <= profile_bytes { self.profile_bytes } else { 0 }
    }

    /// Where the records, the hash table and the links are. The safepoint tables take the rest.
    pub fn tables(&self) -> [Range<usize>; 3] {
        let lengths = [
            self.regions as usize * size_of::<Record>(),
            self.slots as usize * size_of::<Row>(),
            self.links as usize * size_of::<Row>(),
        ];
        let mut end = self.records as usize;
        lengths.map(|length| {
            let start = end;
            end = start.saturating_add(length);
            start..end
        })
    }

    /// Whether `file` is all of a file with this header, just as it was written.
    pub fn vouches_for(&self, file: &[u8]) -> bool {
        file.starts_with(self.as_bytes()) && xxh3_128(&file[size_of::<u128>()..]) == self.checksum
    }

    /// As [`Self::vouches_for`], for a file of this size that is not in memory.
    pub fn vouches_for_file(&self, file: &File, bytes: u64) -> io::Result<bool> {
        let checksum = text::hash(file, size_of::<u128>() as u64..bytes, Xxh3Default::new())?;
        Ok(checksum == Digest(self.checksum))
    }
}
