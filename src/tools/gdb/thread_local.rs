//! Where a thread keeps a module's thread-local variables.
//!
//! The ABI puts the program's own block just after the thread pointer. A library's block is found
//! through the dynamic thread vector (DTV), whose layout is the C library's. Only glibc's is known.

use std::fs;

use goblin::elf::Elf;
use goblin::elf::program_header::PT_TLS;
use goblin::elf64::program_header::{ProgramHeader, SIZEOF_PHDR};
use zerocopy::{FromBytes, IntoBytes};

use crate::address::GuestAddr;
use crate::linux;

/// The thread control block, which the thread pointer names. Its first word points to the DTV.
const CONTROL_BLOCK_BYTES: u64 = 16;
const DTV_ENTRY_BYTES: u64 = 16;
/// The offset of `l_prev` in `struct link_map`. It is null for the program itself.
const PREVIOUS_MODULE: u64 = 32;

/// `module` is the address of a `struct link_map`, or zero for a static program. `None` if the
/// thread has no block for it yet.
pub fn block(thread_pointer: u64, module: u64) -> Option<u64> {
    if module == 0 || read::<u64>(module, PREVIOUS_MODULE)? == 0 {
        let offset = CONTROL_BLOCK_BYTES.checked_next_multiple_of(program_alignment()?.max(1))?;
        return thread_pointer.checked_add(offset).filter(|_| thread_pointer != 0);
    }
    let (index, vector) = (read::<u64>(module, module_id_offset()?)?, read(thread_pointer, 0)?);
    let length: u64 = read(vector, DTV_ENTRY_BYTES.wrapping_neg())?;
    let block = read(vector, index.checked_mul(DTV_ENTRY_BYTES)?)?;
    ((1..=length).contains(&index) && ![0, u64::MAX].contains(&block)).then_some(block)
}

fn program_alignment() -> Option<u64> {
    let value = |kind| linux::auxv().iter().find(|entry| entry[0] == kind).map(|entry| entry[1]);
    let (table, count) = (value(libc::AT_PHDR)?, value(libc::AT_PHNUM)?);
    let mut headers = (0..count).map(|index| table + index * SIZEOF_PHDR as u64);
    let header = headers.find(|&header| read(header, 0) == Some(PT_TLS))?;
    read(header, std::mem::offset_of!(ProgramHeader, p_align) as u64)
}

/// Where `struct link_map` has a module's index in the DTV. glibc describes that field for
/// debuggers as three words: its size, its count and its offset.
fn module_id_offset() -> Option<u64> {
    let is_libc = |image: &linux::Image| image.path.ends_with("libc.so.6");
    let image = linux::images().into_iter().find(is_libc)?;
    let bytes = fs::read(&image.path).ok()?;
    let elf = Elf::parse(&bytes).ok()?;
    let name = Some("_thread_db_link_map_l_tls_modid");
    let symbol = elf.dynsyms.iter().find(|symbol| elf.dynstrtab.get_at(symbol.st_name) == name)?;
    read::<[u32; 3]>(image.range.start.0, symbol.st_value).map(|[_, _, offset]| offset.into())
}

fn read<T: FromBytes + IntoBytes>(base: u64, offset: u64) -> Option<T> {
    linux::peek_value(GuestAddr(base) + offset)
}
