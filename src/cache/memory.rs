//! The memory that the cache's code lives in.
//!
//! A short program must not pay for a large cache, in time or under `RLIMIT_AS`. So the cache is a
//! list of chunks that are mapped as they are needed. The first is small. The rest are in huge
//! pages, and each is as large as all before it. If the kernel refuses one, the cache is simply
//! full.
//!
//! In a chunk, code grows up from the start and safepoint tables grow down to meet it. Records and
//! counters follow on pages of their own, since a store near running code stalls the CPU.

#![allow(unsafe_code)]

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use zerocopy::IntoBytes;

use super::{CodeMap, Located, Record, Refusal};
use crate::address::{GuestAddr, HostAddr};
use crate::host::code::{Code, Symbol};
use crate::host::pages::{self, HUGE_PAGE_BYTES};
use crate::host::runtime;
use crate::translate::Translation;

/// A multiple of every host's page size.
const UNIT: usize = 64 << 10;
const FIRST_CHUNK_BYTES: usize = 512 << 10;
const MOST_CHUNKS: usize = 11;

/// Every chunk's map. It takes no lock, since signal handlers search it.
#[derive(Default)]
pub struct CacheMaps([OnceLock<CodeMap>; MOST_CHUNKS]);

impl CacheMaps {
    /// # Safety
    /// The cache is not flushed during the call, or while the result is in use.
    pub unsafe fn locate(&self, pc: HostAddr) -> Option<Located<'_>> {
        self.0.iter().map_while(OnceLock::get).find_map(|map| map.locate(pc))
    }
}

/// The word of a direct branch in the cache's code.
#[derive(Clone, Copy)]
pub struct LinkField(HostAddr);

struct Chunk {
    map: &'static CodeMap,
    /// The code at the start that a flush keeps.
    permanent_bytes: usize,
    code_end: usize,
    /// The end of the pages for code that have been asked for.
    populated_end: usize,
    tables_start: usize,
    /// Where the tables end and the records start.
    code_bytes: usize,
    most_records: usize,
    counters: &'static [AtomicU32],
    counters_used: usize,
}

impl Chunk {
    fn map(bytes: usize, slot: &'static OnceLock<CodeMap>) -> io::Result<Self> {
        // In sixteenths, as the first tier uses them.
        let [code_bytes, record_bytes, counter_bytes] =
            [13, 2, 1].map(|share| (bytes / 16 * share).max(1).next_multiple_of(UNIT));
        let protection = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        let base =
            pages::map(code_bytes + record_bytes + counter_bytes, protection, libc::MAP_NORESERVE)?;
        // SAFETY: the mapping is new, zeroed and never unmapped, and each part of it has one use.
        let (map, counters) = unsafe {
            let counters = (base + code_bytes + record_bytes).0 as *const AtomicU32;
            (
                CodeMap::new(base, GuestAddr(0), base + code_bytes, 0),
                std::slice::from_raw_parts(counters, counter_bytes / size_of::<u32>()),
            )
        };
        Ok(Self {
            map: slot.get_or_init(|| map),
            permanent_bytes: 0,
            code_end: 0,
            populated_end: UNIT,
            tables_start: code_bytes,
            code_bytes,
            most_records: record_bytes / size_of::<Record>(),
            counters,
            counters_used: 0,
        })
    }

    fn has_room(&self, bytes: usize, counters: usize) -> bool {
        bytes <= self.tables_start - self.code_end
            && self.map.records().len() < self.most_records
            && counters <= self.counters.len() - self.counters_used
    }

    /// Copies bytes to a part of the mapping that nothing uses yet.
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.code_bytes + self.most_records * size_of::<Record>());
        let place = (self.map.host_base + offset).0 as *mut u8;
        // SAFETY: the place is within the mapping, as just checked.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), place, bytes.len()) };
    }

    fn next_code(&self) -> HostAddr {
        self.map.host_base + self.code_end
    }

    /// Past its first unit, a chunk gets pages a unit at a time, which costs less than their
    /// faults.
    fn populate(&mut self, end: usize) {
        while self.populated_end < end {
            let start = self.map.host_base + self.populated_end;
            // SAFETY: this changes no contents. If the kernel is too old for it, the faults come.
            unsafe { libc::madvise(start.0 as _, UNIT, libc::MADV_POPULATE_WRITE) };
            self.populated_end += UNIT;
        }
    }

    fn append_code(&mut self, bytes: &[u8]) {
        self.populate(self.code_end + bytes.len());
        self.write(self.code_end, bytes);
        runtime::code_written(self.next_code(), bytes.len());
        self.code_end = (self.code_end + bytes.len()).next_multiple_of(Code::ALIGNMENT);
    }
}

pub struct CodeMemory {
    maps: &'static CacheMaps,
    chunks: Vec<Chunk>,
    /// The chunk that is being filled.
    current: usize,
    /// How much more may be mapped.
    bytes_left: usize,
    /// Code is made ready here, so that the pages of running code are written just once.
    staging: Vec<u8>,
}

fn bytes_of(translation: &Translation) -> usize {
    translation.code.bytes.len().next_multiple_of(Code::ALIGNMENT) + translation.safepoints.len()
}

impl CodeMemory {
    pub fn new(most_bytes: usize) -> io::Result<Self> {
        let maps: &CacheMaps = Box::leak(Box::default());
        let bytes = most_bytes.min(FIRST_CHUNK_BYTES);
        let chunks = vec![Chunk::map(bytes, &maps.0[0])?];
        Ok(Self { maps, chunks, current: 0, bytes_left: most_bytes - bytes, staging: Vec::new() })
    }

    pub fn maps(&self) -> &'static CacheMaps {
        self.maps
    }

    pub fn add_permanent<T>(&mut self, assemble: impl FnOnce(HostAddr) -> (Vec<u8>, T)) -> T {
        let chunk = &mut self.chunks[0];
        let (bytes, addresses) = assemble(chunk.next_code());
        chunk.append_code(&bytes);
        chunk.permanent_bytes = chunk.code_end;
        addresses
    }

    /// Goes on to a chunk that can take a translation and this many new counters.
    pub fn make_room(&mut self, translation: &Translation, counters: usize) -> Result<(), Refusal> {
        let bytes = bytes_of(translation);
        while !self.chunks[self.current].has_room(bytes, counters) {
            if self.current + 1 == self.chunks.len() && self.grow().is_none() {
                let would_fit = |chunk: &Chunk| bytes <= chunk.code_bytes - chunk.permanent_bytes;
                let is_full = self.chunks.iter().any(would_fit);
                return Err(if is_full { Refusal::Full } else { Refusal::TooLarge });
            }
            self.current += 1;
        }
        Ok(())
    }

    fn grow(&mut self) -> Option<()> {
        let wanted = HUGE_PAGE_BYTES << self.chunks.len().saturating_sub(2);
        let bytes = Some(wanted.min(self.bytes_left)).filter(|bytes| *bytes > 0)?;
        self.chunks.push(Chunk::map(bytes, self.maps.0.get(self.chunks.len())?).ok()?);
        self.bytes_left -= bytes;
        Some(())
    }

    /// Adjacent counters in the current chunk, where its code can reach them.
    pub fn new_counters<const N: usize>(&mut self, initial: [u32; N]) -> &'static [AtomicU32; N] {
        let chunk = &mut self.chunks[self.current];
        let counters = chunk.counters[chunk.counters_used..].first_chunk().expect("room was made");
        counters.iter().zip(initial).for_each(|(counter, value)| counter.store(value, Relaxed));
        chunk.counters_used += N;
        counters
    }

    /// The same counters if the current chunk's code can reach them, and otherwise a copy.
    pub fn within_reach<const N: usize>(
        &mut self,
        counters: &'static [AtomicU32; N],
    ) -> &'static [AtomicU32; N] {
        match self.chunks[self.current].counters.as_ptr_range().contains(&counters.as_ptr()) {
            true => counters,
            false => self.new_counters(counters.each_ref().map(|counter| counter.load(Relaxed))),
        }
    }

    /// Copies a translation to the current chunk, and gives its entry and its links' fields.
    pub fn place<'a>(
        &mut self,
        translation: &Translation<'a>,
        resolve: &dyn Fn(Symbol) -> &'static AtomicU32,
    ) -> (HostAddr, impl Iterator<Item = LinkField> + use<'a>) {
        let (Translation { code, safepoints, .. }, chunk) =
            (*translation, &mut self.chunks[self.current]);
        assert!(chunk.has_room(bytes_of(translation), 0), "room was made");
        let (count, start) = (chunk.map.records().len(), chunk.next_code());
        chunk.tables_start -= safepoints.len();
        chunk.write(chunk.tables_start, safepoints);
        let record = Record {
            entry: translation.entry.0,
            code: chunk.code_end as u32,
            code_bytes: code.bytes.len() as u32,
            safepoints: chunk.tables_start as u32,
            safepoint_bytes: safepoints.len() as u32,
            untags_addresses: translation.origin.untags_addresses.into(),
        };
        chunk.write(chunk.code_bytes + count * size_of::<Record>(), record.as_bytes());
        self.staging.clone_from(&code.bytes);
        for relocation in &code.relocations {
            let counter = resolve(relocation.symbol).as_ptr() as usize;
            let reaches = runtime::relocate(&mut self.staging, start.0, relocation, counter);
            assert!(reaches, "a chunk's code reaches its counters");
        }
        chunk.append_code(&self.staging);
        // SAFETY: the record and its table are written, and stay until `clear`.
        unsafe { chunk.map.set_count(count + 1) };
        (start, code.links.iter().map(move |link| LinkField(start + link.offset as usize)))
    }

    /// If the target is out of reach, the branch goes to its stub, which looks the target up.
    pub fn patch(&mut self, LinkField(field): LinkField, target: HostAddr, stub: HostAddr) {
        // SAFETY: only `place` makes a field, and the cache drops them all when it clears.
        let is_patched =
            unsafe { runtime::patch_link(field, target) || runtime::patch_link(field, stub) };
        debug_assert!(is_patched, "a link reaches its own stub");
    }

    /// Gives all the memory back for new code. Whoever runs code, or reads a table, vouches that
    /// this does not happen meanwhile.
    pub fn clear(&mut self) {
        for chunk in &mut self.chunks {
            // SAFETY: no record is counted.
            unsafe { chunk.map.set_count(0) };
            (chunk.code_end, chunk.tables_start) = (chunk.permanent_bytes, chunk.code_bytes);
            chunk.counters_used = 0;
        }
        self.current = 0;
    }
}
