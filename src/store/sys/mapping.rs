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
use crate::store::code::{self, Header, Slot};
use crate::store::profile::Place;

/// The code of one image, in a file that only trusted users can have written.
pub struct CodeFile {
    pub offset: u64,
    pub bytes: usize,
    pub header: Header,
    /// The index of the binding that the run uses.
    pub binding: usize,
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
    /// The start of its binding's hash table.
    slots: HostAddr,
    /// It comes before `memory`, so that it is dropped first.
    lease: Option<Lease>,
    memory: Memory,
}

impl CodeFile {
    /// Whether all that the header tells of lies within the file, and is aligned.
    fn is_well_formed(&self) -> bool {
        let (header, tables) = (&self.header, self.header.tables());
        tables.provenances.end <= self.bytes
            && tables.records.start.is_multiple_of(align_of::<Record>())
            && header.slots.is_power_of_two()
            && header.thunks_of(0).is_some()
            && self.binding < header.bindings().len()
    }

    /// The offsets of the run's thunks and of the place where links expect them, if they differ.
    fn thunk_move(&self) -> Option<(usize, usize)> {
        let (own, first) = (self.header.thunks_of(self.binding)?, self.header.thunks_of(0)?);
        (own != first).then_some((own, first))
    }

    /// Makes a mapping where the code has to be: of `file`, or else of new memory.
    fn memory(&self, file: Option<&File>) -> io::Result<Memory> {
        if !self.is_well_formed() {
            return Err(ErrorKind::InvalidData.into());
        }
        let (protection, flags, file, offset) = match file {
            Some(file) => (PROT_READ | PROT_EXEC, 0, file.as_raw_fd(), self.offset.cast_signed()),
            None => (PROT_READ | PROT_WRITE, MAP_ANONYMOUS | MAP_POPULATE, -1, 0),
        };
        let wanted = if self.is_fixed { HostAddr(0) } else { code::base_for(self.text) };
        let placing = if self.is_fixed { 0 } else { libc::MAP_FIXED_NOREPLACE };
        let flags = flags | placing | libc::MAP_PRIVATE;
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
        let table_bytes = self.header.slots as usize * size_of::<Slot>();
        let slots = memory.base + self.header.tables().slots.start + self.binding * table_bytes;
        StoredCode { map, header: self.header, slots, lease: None, memory }
    }

    /// Maps a file that is known to be whole, and that the kernel lets nobody write to.
    pub fn map_constant(&self, file: &File) -> io::Result<StoredCode> {
        let memory = self.memory(Some(file))?;
        if let Some((own, first)) = self.thunk_move() {
            let (place, bytes) = ((memory.base + first).0, self.header.thunk_bytes as usize);
            let (flags, offset) = (libc::MAP_PRIVATE | libc::MAP_FIXED, self.offset + own as u64);
            // SAFETY: this replaces a part of the new mapping, which nothing refers to yet.
            let mapped = unsafe {
                libc::mmap(
                    place as _,
                    bytes,
                    PROT_READ | PROT_EXEC,
                    flags,
                    file.as_raw_fd(),
                    offset as _,
                )
            };
            if mapped == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(self.ready(memory))
    }

    /// Maps a file that is known to be whole. This fails on a `noexec` mount, and while the file is
    /// open for writing.
    pub fn map(&self, file: &File) -> io::Result<StoredCode> {
        let mut code = self.map_constant(file)?;
        // SAFETY: the lease is dropped before the memory.
        match unsafe { Lease::take(file, code.memory.base, self.bytes) } {
            Ok(lease) => code.lease = Some(lease),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(error),
            // The file is root's, and this user can no more change it than a system library.
            Err(_) => {}
        }
        Ok(code)
    }

    /// Reads the file into private memory. Fails with [`ErrorKind::InvalidData`] if it is damaged.
    pub fn copy(&self, file: &File) -> io::Result<StoredCode> {
        self.fill_with(|bytes| {
            file.read_exact_at(bytes, self.offset)?;
            self.header.vouches_for(bytes).then_some(()).ok_or(ErrorKind::InvalidData.into())
        })
    }

    /// Puts a file that an assembly has just made where its code can run.
    pub fn copy_of(&self, file: &[u8]) -> io::Result<StoredCode> {
        self.fill_with(|bytes| {
            bytes.copy_from_slice(file);
            Ok(())
        })
    }

    fn fill_with(&self, fill: impl FnOnce(&mut [u8]) -> io::Result<()>) -> io::Result<StoredCode> {
        let memory = self.memory(None)?;
        // SAFETY: the memory is new, and nothing else refers to it.
        let bytes = unsafe { std::slice::from_raw_parts_mut(memory.base.0 as *mut u8, self.bytes) };
        fill(bytes)?;
        if let Some((own, first)) = self.thunk_move() {
            bytes.copy_within(own..own + self.header.thunk_bytes as usize, first);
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
        let first = self.slots.0 as *const Slot;
        // SAFETY: the table is aligned and lies within the memory, as was checked when it was made.
        let slots = unsafe { std::slice::from_raw_parts(first, self.header.slots as usize) };
        let candidates = code::probes(place, slots.len()).map(|index| slots[index]);
        let slot =
            candidates.take_while(|slot| slot.code != 0).find(|slot| slot.entry == place.into())?;
        Some(self.memory.base + slot.code as usize)
    }
}
