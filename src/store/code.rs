//! The format of a file of code, which runs where it is mapped, with nothing to link or relocate.
//!
//! The file of a movable image is mapped a fixed distance below the text, so its code forms guest
//! addresses from the host's pc.
//!
//! One file serves every CPU model and vector length. It holds each region once for all the CPUs
//! that would translate it alike, so an entry can have several regions. A CPU's *binding* chooses
//! one for each entry. In order, the file holds:
//!
//! | Part | Read by |
//! |---|---|
//! | a [`Header`], which lists the bindings | all |
//! | the code | runs |
//! | for each binding, its thunks (`link.rs`), in whole pages | runs |
//! | a [`Record`] for each region | runs |
//! | for each binding, a hash table of its entries | runs |
//! | a [`LinkRow`] for each direct branch, and a [`Provenance`] for each region | builders |
//! | the safepoint tables | runs |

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
use crate::guest::model::{Answers, Dependence, Questions};
use crate::ir::Mode;
use crate::translate::Guarantees;

/// The Linux layer keeps this much free below each image that it places.
const DISTANCE_BELOW_TEXT: u64 = 1 << 30;
pub const MOST_BYTES: usize = 1 << 29;
/// A further CPU takes the place of the one that was built for longest ago.
pub const MOST_BINDINGS: usize = 16;

/// The fields up to `regions` are the same in every version of dbt, so that `dbt cache` can check
/// and list the files of another.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// A hash of the rest of the file.
    pub checksum: u128,
    /// A hash of the file's name, so that it cannot pass for another.
    pub name_hash: u128,
    /// The length of the profile's file at the last whole build, and how many blocks it held.
    pub profile_bytes: u64,
    pub profile_blocks: u64,
    /// The size of each hash table, which is a power of two.
    pub slots: u32,
    pub regions: u32,
    /// The offset of the records, which is where the code and the thunks end.
    pub records: u64,
    pub links: u32,
    /// How much of the code belongs to regions that no binding has.
    pub dead_bytes: u32,
    /// The bits of the [`Guarantees`] that all of the code keeps.
    guarantees: u32,
    is_guessed: u32,
    /// All that the translation of any region asked of its CPU.
    pub asked: Questions,
    /// The size of each binding's thunks.
    pub thunk_bytes: u32,
    binding_count: u32,
    bindings: [Binding; MOST_BINDINGS],
}

/// A CPU that the file has a hash table and thunks for.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Binding {
    pub cpu: Answers,
    /// How much of the profile's file has been built for it.
    pub profile_bytes: u64,
}

/// How much of a profile of this length is in code that was built from `built` bytes of it. A
/// shorter profile has been begun anew.
pub fn built_part(built: u64, profile_bytes: u64) -> u64 {
    if built <= profile_bytes { built } else { 0 }
}

/// A [`Place`], as the file has it.
#[derive(Clone, Copy, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct PackedPlace {
    offset: u32,
    mode: u32,
}

impl From<Place> for PackedPlace {
    fn from(Place { offset, mode }: Place) -> Self {
        Self { offset, mode: (mode.key_bits() >> Mode::KEY_SHIFT) as u32 }
    }
}

impl From<PackedPlace> for Place {
    fn from(PackedPlace { offset, mode }: PackedPlace) -> Self {
        Self { offset, mode: Mode::of_key(u64::from(mode) << Mode::KEY_SHIFT) }
    }
}

/// A slot of a hash table: an entry and the offset of its code, or all zeros.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Slot {
    pub entry: PackedPlace,
    pub code: u32,
}

/// A direct branch to a place in the image, with the offsets of its field and of its stub.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct LinkRow {
    pub target: PackedPlace,
    pub field: u32,
    pub stub: u32,
}

/// What a region was translated for.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Provenance {
    pub entry: PackedPlace,
    pub dependence: Dependence,
    /// The start and the end of the text that it can roll back to. They are equal if it cannot.
    pub speculation: [u32; 2],
}

/// Where the tables are in a file. The safepoint tables take the rest of it.
pub struct Tables {
    pub records: Range<usize>,
    pub slots: Range<usize>,
    pub links: Range<usize>,
    pub provenances: Range<usize>,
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
    pub fn new(name: Name, guarantees: Guarantees, is_guessed: bool) -> Self {
        let (guarantees, is_guessed) = (guarantees.bits().into(), is_guessed.into());
        Self { name_hash: name.hash().0, guarantees, is_guessed, ..Self::new_zeroed() }
    }

    /// The header of a file in memory, if the file is whole and belongs under that name. A file of
    /// an earlier version may be shorter than this version's header.
    pub fn of_whole(file: &[u8], name: Name) -> Option<Self> {
        let (mut header, length) = (Self::new_zeroed(), file.len().min(size_of::<Self>()));
        header.as_mut_bytes()[..length].copy_from_slice(&file[..length]);
        let is_whole = |rest: &[u8]| xxh3_128(rest) == header.checksum;
        let is_named = header.name_hash == name.hash().0;
        (is_named && is_whole(file.get(size_of::<u128>()..)?)).then_some(header)
    }

    /// Reads the header of the code at `offset` in a file, if that has been written under `name`.
    pub fn read(file: &File, offset: u64, name: Name) -> Option<Self> {
        let mut header = Self::new_zeroed();
        file.read_at(header.as_mut_bytes(), offset).ok()?;
        (header.name_hash == name.hash().0).then_some(header)
    }

    pub fn in_folder(folder: &Folder, name: Name) -> Option<Self> {
        Self::read(&folder.inspect(name).ok()?.0, 0, name)
    }

    pub fn guarantees(&self) -> Guarantees {
        Guarantees::from_bits_retain(self.guarantees as u8)
    }

    /// Whether some of the code was built from guesses.
    pub fn is_guessed(&self) -> bool {
        self.is_guessed != 0
    }

    pub fn bindings(&self) -> &[Binding] {
        self.bindings.get(..self.binding_count as usize).unwrap_or_default()
    }

    pub fn set_bindings(&mut self, bindings: &[Binding]) {
        self.bindings.zero();
        self.bindings[..bindings.len()].copy_from_slice(bindings);
        self.binding_count = bindings.len() as u32;
    }

    /// The index of a CPU's own binding, or else of one that no region could tell from that.
    pub fn binding_for(&self, cpu: Answers) -> Option<usize> {
        let bindings = || self.bindings().iter();
        let alike = || bindings().position(|binding| binding.cpu.agree_on(cpu, self.asked));
        bindings().position(|binding| binding.cpu == cpu).or_else(alike)
    }

    /// How much of the profile's file has been built for a CPU, if that has a binding.
    pub fn built_for(&self, cpu: Answers) -> Option<u64> {
        self.binding_for(cpu).map(|index| self.bindings[index].profile_bytes)
    }

    /// The offset of a binding's thunks. Links lead to where the first binding's are.
    pub fn thunks_of(&self, binding: usize) -> Option<usize> {
        let after = self.bindings().len().checked_sub(binding)? * self.thunk_bytes as usize;
        (self.records as usize).checked_sub(after)
    }

    pub fn tables(&self) -> Tables {
        let mut end = self.records as usize;
        let mut next = |rows: u32, row_bytes: usize| {
            let start = end;
            end = start.saturating_add(rows as usize * row_bytes);
            start..end
        };
        Tables {
            records: next(self.regions, size_of::<Record>()),
            slots: next(self.slots, self.bindings().len() * size_of::<Slot>()),
            links: next(self.links, size_of::<LinkRow>()),
            provenances: next(self.regions, size_of::<Provenance>()),
        }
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
