//! An image's host code as a file that runs where it is mapped: already linked, and with nothing to relocate.
//!
//! The file holds a header, a hash table of entries, the code, the records and the safepoint tables. A movable image's
//! file is mapped a fixed distance below its text, so its code forms guest addresses from the host's pc.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::build::Built;
use super::name::{Digest, Name};
use super::profile::Place;
use super::text::{self, Contents};
use crate::address::{GuestAddr, HostAddr};
use crate::cache::{CodeMap, Record};
use crate::host::code::{Code, Symbol};
use crate::host::runtime;

/// The Linux layer keeps this much free below each image that it places.
const DISTANCE_BELOW_TEXT: u64 = 1 << 30;
const MOST_BYTES: usize = 1 << 29;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// Of the rest of the file.
    checksum: u128,
    /// Of the file's name, so that it cannot pass for another.
    name_hash: u128,
    /// How long the profile's file was, and how many blocks it held.
    pub profile_bytes: u64,
    pub profile_blocks: u64,
    /// A power of two.
    slots: u32,
    pub regions: u32,
    records: u64,
}

/// It is vacant if its `code` is zero.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Slot {
    offset: u32,
    mode: u32,
    code: u32,
}

/// The slots to try for a place, in turn.
fn probes(place: Place, slots: usize) -> impl Iterator<Item = usize> {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let first = (u64::from(place.offset).wrapping_mul(GOLDEN_RATIO) >> 32) as usize;
    (first..first + slots).map(move |index| index & (slots - 1))
}

/// Where the file of a movable text at `start` goes.
fn base_for(start: GuestAddr) -> HostAddr {
    HostAddr(start.align_down(super::page_size()).0.wrapping_sub(DISTANCE_BELOW_TEXT) as usize)
}

fn name_hash(name: Name) -> u128 {
    xxh3_128(name.to_string().as_bytes())
}

/// Leaves out a region that names an address beyond the host's reach. The cache translates that one in each run.
pub fn assemble(
    name: Name,
    text: &Contents,
    mut regions: Vec<Built>,
    profile_bytes: u64,
    profile_blocks: u64,
) -> Vec<u8> {
    regions.sort_unstable_by_key(|region| (!region.is_hot, region.entry));
    let base = if text.is_fixed { HostAddr(0) } else { base_for(text.start) };
    let mut slots = vec![Slot::new_zeroed(); (regions.len() * 3 / 2 + 1).next_power_of_two()];
    let mut file = Vec::with_capacity(
        regions.iter().map(|region| region.code.len() + region.safepoints.len() + 128).sum(),
    );
    file.resize(size_of::<Header>() + slots.as_bytes().len(), 0);

    let mut starts = FxHashMap::default();
    regions.retain_mut(|region| {
        let start = file.len().next_multiple_of(Code::ALIGNMENT);
        let fits = start + region.code.len() < MOST_BYTES
            && region.relocations.iter().all(|relocation| match relocation.symbol {
                Symbol::Guest(target) => runtime::relocate(
                    &mut region.code,
                    base.0 + start,
                    relocation,
                    target.0 as usize,
                ),
                symbol => unreachable!("{symbol:?} in stored code"),
            });
        if fits {
            file.resize(start, 0);
            file.extend(&region.code);
            starts.insert(region.entry, start);
        }
        fits
    });
    for region in &regions {
        link(&mut file, region, text, &starts);
        let Place { offset, mode } = region.entry;
        let vacant = probes(region.entry, slots.len()).find(|index| slots[*index].code == 0);
        slots[vacant.expect("there are more slots than regions")] =
            Slot { offset, mode: mode.bits().into(), code: starts[&region.entry] as u32 };
    }

    file.resize(file.len().next_multiple_of(align_of::<Record>()), 0);
    let records = file.len();
    let mut safepoints = records + regions.len() * size_of::<Record>();
    for region in &regions {
        let record = Record {
            entry: region.entry.offset.into(),
            code: starts[&region.entry] as u32,
            code_bytes: region.code.len() as u32,
            safepoints: safepoints as u32,
            safepoint_bytes: region.safepoints.len() as u32,
            untags_addresses: 0,
        };
        file.extend(record.as_bytes());
        safepoints += region.safepoints.len();
    }
    regions.iter().for_each(|region| file.extend(&region.safepoints));

    let (slot_count, regions, records) = (slots.len() as u32, regions.len() as u32, records as u64);
    let header = Header {
        checksum: 0,
        name_hash: name_hash(name),
        profile_bytes,
        profile_blocks,
        slots: slot_count,
        regions,
        records,
    };
    let front = [header.as_bytes(), slots.as_bytes()].concat();
    file[..front.len()].copy_from_slice(&front);
    let (checksum, rest) = file.split_at_mut(size_of::<u128>());
    checksum.copy_from_slice(xxh3_128(rest).as_bytes());
    file
}

/// A branch to code that is not in the file, or is out of reach, keeps going to its stub.
fn link(file: &mut [u8], region: &Built, text: &Contents, starts: &FxHashMap<Place, usize>) {
    let start = starts[&region.entry];
    for link in &region.links {
        let target = text
            .offset(link.target)
            .and_then(|offset| starts.get(&Place { offset, ..region.entry }));
        let at = start + link.offset as usize;
        let field = file[at..].first_chunk_mut().expect("a link is a word of the code");
        let word = target.and_then(|target| {
            runtime::link_word(u32::from_le_bytes(*field), HostAddr(at), HostAddr(*target))
        });
        *field = word.map_or(*field, u32::to_le_bytes);
    }
}

impl Header {
    pub fn read(file: &File) -> io::Result<Self> {
        let mut header = Self::new_zeroed();
        file.read_exact_at(header.as_mut_bytes(), 0).map(|()| header)
    }

    /// Reads all of the file, which has `bytes` bytes, to learn whether it is as it was written under that name.
    pub fn is_whole(&self, file: &File, bytes: u64, name: Name) -> bool {
        let checksum = || text::hash(file, size_of::<u128>() as u64..bytes, Xxh3Default::new());
        self.name_hash == name_hash(name)
            && checksum().is_ok_and(|checksum| checksum == Digest(self.checksum))
    }
}

/// A mapped file of code. No thread may be in it when it is dropped.
pub struct StoredCode {
    map: CodeMap,
    bytes: usize,
    slots: usize,
}

impl StoredCode {
    /// # Safety
    /// The file is whole, and was made by this build for the text that is at `start`.
    pub unsafe fn map(
        file: &File,
        header: &Header,
        bytes: usize,
        start: GuestAddr,
        is_fixed: bool,
    ) -> io::Result<Self> {
        let (wanted, placing) =
            if is_fixed { (0, 0) } else { (base_for(start).0, libc::MAP_FIXED_NOREPLACE) };
        let (protection, flags) = (libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE | placing);
        // SAFETY: the mapping replaces nothing.
        let base =
            unsafe { libc::mmap(wanted as _, bytes, protection, flags, file.as_raw_fd(), 0) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let base = HostAddr(base as usize);
        // SAFETY: by the contract the records are there, and the store never changes a file in place.
        let map = unsafe {
            CodeMap::new(base, start, base + header.records as usize, header.regions as usize)
        };
        // An old kernel takes the address as a hint.
        Some(Self { map, bytes, slots: header.slots as usize })
            .filter(|_| is_fixed || base.0 == wanted)
            .ok_or(io::ErrorKind::AddrInUse.into())
    }

    pub fn code_map(&self) -> &CodeMap {
        &self.map
    }

    pub fn find(&self, place: Place) -> Option<HostAddr> {
        let table = (self.map.host_base + size_of::<Header>()).0 as *const Slot;
        // SAFETY: the table follows the header, and is mapped for as long as `self` lives.
        let slots = unsafe { std::slice::from_raw_parts(table, self.slots) };
        let mut candidates =
            probes(place, slots.len()).map(|index| slots[index]).take_while(|slot| slot.code != 0);
        let slot = candidates.find(|slot| {
            slot.offset == place.offset && slot.mode == u32::from(place.mode.bits())
        })?;
        Some(self.map.host_base + slot.code as usize)
    }
}

impl Drop for StoredCode {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { libc::munmap(self.map.host_base.0 as _, self.bytes) };
    }
}
