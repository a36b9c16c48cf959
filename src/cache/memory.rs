//! The cache's one mapping. Code grows up from its start and safepoint tables grow down to meet it. Records and
//! counters follow, on pages of their own, since a store near running code stalls the CPU.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use memmap2::MmapOptions;

use super::{CodeMap, Full, Record};
use crate::address::{GuestAddr, HostAddr};
use crate::host::code::{Code, Symbol};
use crate::host::runtime;
use crate::translate::Translation;

/// A multiple of every host's page size.
const UNIT: usize = 64 << 10;
/// Counters must be within reach of the code.
const MOST_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub struct CounterId(u32);

impl CounterId {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

pub struct CodeMemory {
    map: &'static CodeMap,
    permanent_bytes: usize,
    code_end: usize,
    tables_start: usize,
    /// Where the tables end and the records start.
    code_bytes: usize,
    most_records: usize,
    counters: &'static [AtomicU32],
    counters_used: usize,
    /// Code is made ready here, so that running code's pages are written just once.
    staging: Vec<u8>,
}

impl CodeMemory {
    pub fn new(bytes: usize) -> io::Result<Self> {
        let [code_bytes, record_bytes, counter_bytes] =
            [1, 8, 16].map(|part| (bytes.min(MOST_BYTES) / part).max(1).next_multiple_of(UNIT));
        let mapping = MmapOptions::new()
            .len(code_bytes + record_bytes + counter_bytes)
            .no_reserve_swap()
            .map_anon()?;
        let base = HostAddr(Box::leak(Box::new(mapping)).as_mut_ptr() as usize);
        // SAFETY: the mapping is new, zeroed, aligned and never unmapped, and each part of it has one use.
        let (map, counters) = unsafe {
            if libc::mprotect(
                base.0 as _,
                code_bytes,
                libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC,
            ) != 0
            {
                return Err(io::Error::last_os_error());
            }
            let counters = (base + code_bytes + record_bytes).0 as *const AtomicU32;
            let counters = std::slice::from_raw_parts(counters, counter_bytes / size_of::<u32>());
            (Box::leak(Box::new(CodeMap::new(base, GuestAddr(0), base + code_bytes, 0))), counters)
        };
        Ok(Self {
            map,
            permanent_bytes: 0,
            code_end: 0,
            tables_start: code_bytes,
            code_bytes,
            most_records: record_bytes / size_of::<Record>(),
            counters,
            counters_used: 0,
            staging: Vec::new(),
        })
    }

    pub fn map(&self) -> &'static CodeMap {
        self.map
    }

    /// Copies bytes to a part of the mapping that nothing uses yet.
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.code_bytes + self.most_records * size_of::<Record>());
        // SAFETY: within the mapping, as just checked.
        unsafe {
            std::ptr::copy_nonoverlapping(
                bytes.as_ptr(),
                (self.map.host_base + offset).0 as *mut u8,
                bytes.len(),
            )
        };
    }

    fn append_code(&mut self, bytes: &[u8]) {
        self.write(self.code_end, bytes);
        runtime::code_written(self.map.host_base + self.code_end, bytes.len());
        self.code_end = (self.code_end + bytes.len()).next_multiple_of(Code::ALIGNMENT);
    }

    pub fn add_permanent<T>(&mut self, assemble: impl FnOnce(HostAddr) -> (Vec<u8>, T)) -> T {
        let (bytes, addresses) = assemble(self.map.host_base + self.code_end);
        self.append_code(&bytes);
        self.permanent_bytes = self.code_end;
        addresses
    }

    pub fn place(
        &mut self,
        translation: &Translation,
        resolve: impl Fn(Symbol) -> HostAddr,
    ) -> Result<HostAddr, Full> {
        let Translation { code, safepoints, .. } = *translation;
        let (count, start) = (self.map.records().len(), self.map.host_base + self.code_end);
        let needed = code.bytes.len().next_multiple_of(Code::ALIGNMENT) + safepoints.len();
        if needed > self.tables_start - self.code_end || count == self.most_records {
            return Err(Full);
        }
        self.tables_start -= safepoints.len();
        self.write(self.tables_start, safepoints);
        let record = Record {
            entry: translation.region.entry.0,
            code: self.code_end as u32,
            code_bytes: code.bytes.len() as u32,
            safepoints: self.tables_start as u32,
            safepoint_bytes: safepoints.len() as u32,
            untags_addresses: translation.origin.untags_addresses.into(),
        };
        self.write(
            self.code_bytes + count * size_of::<Record>(),
            zerocopy::IntoBytes::as_bytes(&record),
        );
        let mut staging = std::mem::take(&mut self.staging);
        staging.clone_from(&code.bytes);
        for relocation in &code.relocations {
            let reaches =
                runtime::relocate(&mut staging, start.0, relocation, resolve(relocation.symbol).0);
            assert!(reaches, "the whole cache is within reach of its code");
        }
        self.append_code(&staging);
        self.staging = staging;
        // SAFETY: the record and its table are written, and stay until `clear`.
        unsafe { self.map.set_count(count + 1) };
        Ok(start)
    }

    pub fn new_counters(&mut self, initial: &[u32]) -> Result<CounterId, Full> {
        let first = self.counters_used;
        let counters = self.counters.get(first..first + initial.len()).ok_or(Full)?;
        counters.iter().zip(initial).for_each(|(counter, value)| counter.store(*value, Relaxed));
        self.counters_used += initial.len();
        Ok(CounterId(first as u32))
    }

    pub fn counter(&self, id: CounterId) -> u32 {
        self.counters[id.0 as usize].load(Relaxed)
    }

    pub fn set_counter(&self, id: CounterId, value: u32) {
        self.counters[id.0 as usize].store(value, Relaxed);
    }

    pub fn counter_address(&self, id: CounterId) -> HostAddr {
        HostAddr(self.counters.as_ptr().wrapping_add(id.0 as usize) as usize)
    }

    /// # Safety
    /// No thread is in the code.
    pub unsafe fn clear(&mut self) {
        // SAFETY: by the contract.
        unsafe { self.map.set_count(0) };
        (self.code_end, self.tables_start, self.counters_used) =
            (self.permanent_bytes, self.code_bytes, 0);
    }
}
