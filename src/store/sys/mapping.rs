//! A file of code in a run's memory: mapped where that is safe, and otherwise copied.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use libc::{MAP_ANONYMOUS, MAP_POPULATE, PROT_EXEC, PROT_READ, PROT_WRITE};

use super::lease::Lease;
use crate::address::{GuestAddr, HostAddr};
use crate::cache::{CodeMap, Record};
use crate::host::runtime;
use crate::store::code::{self, Header, Row};
use crate::store::profile::Place;

/// The code of one image, in a file that only trusted users can have written.
pub struct CodeFile<'a> {
    pub file: &'a File,
    pub offset: u64,
    pub bytes: usize,
    pub header: Header,
    /// Where the guest has the image's text, and whether the text runs at that address only.
    pub text: GuestAddr,
    pub is_fixed: bool,
}

struct Memory {
    base: HostAddr,
    bytes: usize,
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { libc::munmap(self.base.0 as _, self.bytes) };
    }
}

/// Code that is ready to run. The engine must have every thread out of it before it is dropped.
pub struct StoredCode {
    map: CodeMap,
    pub header: Header,
    /// It comes before `memory`, so that it is dropped first.
    lease: Option<Lease>,
    memory: Memory,
}

impl CodeFile<'_> {
    /// Makes a mapping where the code has to be. The file is ignored if it is anonymous.
    fn memory(&self, protection: i32, flags: i32) -> io::Result<Memory> {
        let [records, _, links] = self.header.tables();
        let is_aligned = records.start.is_multiple_of(align_of::<Record>());
        if links.end > self.bytes || !is_aligned || !self.header.slots.is_power_of_two() {
            return Err(ErrorKind::InvalidData.into());
        }
        let wanted = if self.is_fixed { HostAddr(0) } else { code::base_for(self.text) };
        let placing = if self.is_fixed { 0 } else { libc::MAP_FIXED_NOREPLACE };
        let flags = flags | placing | libc::MAP_PRIVATE;
        let (file, offset) = (self.file.as_raw_fd(), self.offset.cast_signed());
        // SAFETY: the mapping replaces nothing.
        let base =
            unsafe { libc::mmap(wanted.0 as _, self.bytes, protection, flags, file, offset) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let memory = Memory { base: HostAddr(base as usize), bytes: self.bytes };
        // Where the flag is unknown, the address is taken as a hint.
        let is_in_place = self.is_fixed || memory.base == wanted;
        is_in_place.then_some(memory).ok_or(ErrorKind::AddrInUse.into())
    }

    fn ready(&self, memory: Memory) -> StoredCode {
        let (records, count) = (memory.base + self.header.records as usize, self.header.regions);
        // SAFETY: the records lie within the memory, and the file is as a builder wrote it.
        let map = unsafe { CodeMap::new(memory.base, self.text, records, count as usize) };
        StoredCode { map, header: self.header, lease: None, memory }
    }

    /// Maps a file that is known to be whole, and that the kernel lets nobody write to.
    pub fn map_constant(&self) -> io::Result<StoredCode> {
        Ok(self.ready(self.memory(PROT_READ | PROT_EXEC, 0)?))
    }

    /// Maps a file that is known to be whole. This fails on a `noexec` mount, and while the file is
    /// open for writing.
    pub fn map(&self) -> io::Result<StoredCode> {
        let mut code = self.map_constant()?;
        // SAFETY: the lease is dropped before the memory.
        match unsafe { Lease::take(self.file, code.memory.base, self.bytes) } {
            Ok(lease) => code.lease = Some(lease),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(error),
            // The file is root's, and this user can no more change it than a system library.
            Err(_) => {}
        }
        Ok(code)
    }

    /// Reads the file into private memory. Fails with [`ErrorKind::InvalidData`] if it is damaged.
    pub fn copy(&self) -> io::Result<StoredCode> {
        let memory = self.memory(PROT_READ | PROT_WRITE, MAP_ANONYMOUS | MAP_POPULATE)?;
        // SAFETY: the memory is new, and nothing else refers to it.
        let bytes = unsafe { std::slice::from_raw_parts_mut(memory.base.0 as *mut u8, self.bytes) };
        self.file.read_exact_at(bytes, self.offset)?;
        if !self.header.vouches_for(bytes) {
            return Err(ErrorKind::InvalidData.into());
        }
        runtime::code_written(memory.base, self.bytes);
        // SAFETY: as above.
        if unsafe { libc::mprotect(memory.base.0 as _, self.bytes, PROT_READ | PROT_EXEC) } != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(self.ready(memory))
    }
}

impl StoredCode {
    pub fn code_map(&self) -> &CodeMap {
        &self.map
    }

    pub fn bytes(&self) -> u64 {
        self.memory.bytes as u64
    }

    pub fn find(&self, place: Place) -> Option<HostAddr> {
        let [_, table, _] = self.header.tables();
        let first = (self.memory.base + table.start).0 as *const Row;
        // SAFETY: the table is aligned and lies within the memory, as was checked when it was made.
        let slots = unsafe { std::slice::from_raw_parts(first, self.header.slots as usize) };
        let candidates = code::probes(place, slots.len()).map(|index| slots[index]);
        let slot =
            candidates.take_while(|slot| slot.code != 0).find(|slot| slot.place() == place)?;
        Some(self.memory.base + slot.code as usize)
    }
}
