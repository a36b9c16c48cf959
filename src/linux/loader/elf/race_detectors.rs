//! Recognises a program with a race detector, which takes only some sizes of address space.

use std::os::unix::fs::FileExt;

use goblin::elf::ProgramHeader;
use goblin::elf::dynamic::{DT_PREINIT_ARRAY, DT_STRSZ, DT_STRTAB};
use zerocopy::FromBytes;

use super::Elf;
use crate::linux::memory::AddressBits;

/// The type and the owner in the note that holds a Go program's build id.
const GO_ID: &[u8] = b"\x04\0\0\0Go\0\0";
/// What Go's race detector imports, and the rest of its runtime does not.
const GO_RACE_IMPORTS: [&str; 3] = ["__sched_cpucount", "dl_iterate_phdr", "syslog"];

/// Whether a segment of notes has Go's build id. `read` gives that many of the segment's bytes.
pub fn has_go_id(notes: &ProgramHeader, read: impl FnOnce(usize) -> Option<Vec<u8>>) -> bool {
    // Go's note alone has 100 bytes. The usual notes of other programs have fewer, and go unread.
    (100..1024).contains(&notes.p_filesz)
        && read(notes.p_filesz as usize)
            .is_some_and(|bytes| bytes.windows(GO_ID.len()).any(|part| part == GO_ID))
}

impl Elf {
    /// The size of address space that the program's race detector needs, if it has one. A wrong
    /// guess costs speed or room. A C program with one has a pre-initializer, which few others do,
    /// so for most this takes one read.
    pub fn needed_address_bits(&self) -> Option<AddressBits> {
        const MAX_BYTES: u64 = 16 << 20;
        let read = |offset, length: u64| {
            let mut bytes = vec![0; Some(length).filter(|&length| length <= MAX_BYTES)? as usize];
            self.file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
        };
        let names = || {
            let dynamic = self.dynamic.as_ref().filter(|_| self.interpreter.is_some())?;
            let table = read(dynamic.p_offset, dynamic.p_filesz)?;
            let entries =
                || table.chunks(size_of::<[u64; 2]>()).flat_map(<[u64; 2]>::read_from_bytes);
            let value = |wanted| entries().find(|[tag, _]| *tag == wanted).map(|[_, value]| value);
            let is_suspect = self.is_dynamic_go || value(DT_PREINIT_ARRAY).is_some();
            let address = value(DT_STRTAB).filter(|_| is_suspect)?;
            let holder = self
                .segments
                .iter()
                .find(|segment| segment.vm_range().contains(&(address as usize)))?;
            read(holder.p_offset.checked_add(address - holder.p_vaddr)?, value(DT_STRSZ)?)
        };
        let names = names()?;
        let has = |wanted: &str| {
            names.split(|&byte| byte == 0).any(|name| name.ends_with(wanted.as_bytes()))
        };
        if self.is_dynamic_go && GO_RACE_IMPORTS.into_iter().all(has) {
            Some(AddressBits::Bits48)
        } else {
            has("__tsan_init").then_some(AddressBits::Bits42)
        }
    }
}
