//! The headers of the ELF files that dbt makes for a guest: the vDSO and core files.

use zerocopy::{Immutable, IntoBytes};

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    identity: [u8; 16],
    kind_and_machine: [u16; 2],
    version: u32,
    entry: u64,
    table_offsets: [u64; 2],
    flags: u32,
    sizes_and_counts: [u16; 6],
}

impl Header {
    /// For an AArch64 file with no sections, whose program headers come straight after this.
    pub fn new(kind: u16, segment_count: u16) -> Self {
        Self {
            identity: *b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0",
            kind_and_machine: [kind, goblin::elf::header::EM_AARCH64],
            version: 1,
            entry: 0,
            table_offsets: [size_of::<Self>() as u64, 0],
            flags: 0,
            sizes_and_counts: [
                size_of::<Self>() as u16,
                size_of::<Segment>() as u16,
                segment_count,
                0,
                0,
                0,
            ],
        }
    }
}

/// A program header.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    /// In the file, in memory, and in physical memory.
    pub offset_and_addresses: [u64; 3],
    /// In the file and in memory.
    pub sizes: [u64; 2],
    pub alignment: u64,
}
