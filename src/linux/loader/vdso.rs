//! The vDSO: a one-page shared library with the clock functions and the return from a signal
//! handler.
//!
//! The clock functions read the host's own vDSO without leaving translated code, through an `svc`
//! with an immediate that the lifter knows. What that cannot answer becomes an ordinary syscall.

use std::mem::offset_of;

use goblin::elf::dynamic::{DT_HASH, DT_SONAME, DT_STRSZ, DT_STRTAB, DT_SYMENT, DT_SYMTAB};
use goblin::elf::dynamic::{DT_VERDEF, DT_VERDEFNUM, DT_VERSYM};
use goblin::elf::header::ET_DYN;
use goblin::elf::program_header::{PF_R, PF_X, PT_DYNAMIC, PT_LOAD};
use goblin::elf::sym::{STB_GLOBAL, STT_FUNC};
use syscalls::aarch64::Sysno;
use zerocopy::{Immutable, IntoBytes};

use crate::address::{GuestAddr, GuestRange};
use crate::engine::Engine;
use crate::guest::decode::Word;
use crate::linux::abi::elf::{Header, Segment};
use crate::linux::memory::{AddressSpace, Mapping, page_size};
use crate::linux::sys::kernel::SysResult;
use crate::linux::sys::user;

const LIBRARY: &str = "linux-vdso.so.1";
const VERSION: &str = "LINUX_2.6.39";

const FUNCTIONS: [(&str, Sysno, &[u32]); 4] = [
    ("__kernel_rt_sigreturn", Sysno::rt_sigreturn, &[]),
    ("__kernel_clock_gettime", Sysno::clock_gettime, &CLOCK_GETTIME),
    ("__kernel_clock_getres", Sysno::clock_getres, &[]),
    ("__kernel_gettimeofday", Sysno::gettimeofday, &GETTIMEOFDAY),
];
/// Room for each function: its fast path if it has one, and then its syscall and a `ret`.
const FUNCTION_WORDS: usize = 18;
const RET: u32 = 0xd65f_03c0;
const CLOCK_GETTIME: [u32; 9] = [
    0xd41b_6f81, // svc #0xdb7c: x2 = the nanoseconds of clock x0, or -1
    0xb7f8_0102, // tbnz x2, #63, syscall
    0x5299_4003, // mov w3, #0xca00
    0x72a7_7343, // movk w3, #0x3b9a, lsl #16: 1,000,000,000
    0x9ac3_0844, // udiv x4, x2, x3
    0x9b03_8882, // msub x2, x4, x3, x2
    0xa900_0824, // stp x4, x2, [x1]
    0xd280_0000, // mov x0, #0
    RET,
];
const GETTIMEOFDAY: [u32; 13] = [
    0xb500_01a1, // cbnz x1, syscall
    0xb400_0180, // cbz x0, syscall
    0xaa00_03e1, // mov x1, x0
    0xd280_0000, // mov x0, #0: CLOCK_REALTIME, and also the result
    0xd41b_6f81, // svc #0xdb7c
    0x5280_7d03, // mov w3, #1000
    0x9ac3_0842, // udiv x2, x2, x3
    0x5288_4803, // mov w3, #0x4240
    0x72a0_01e3, // movk w3, #0xf, lsl #16: 1,000,000
    0x9ac3_0844, // udiv x4, x2, x3
    0x9b03_8882, // msub x2, x4, x3, x2
    0xa900_0824, // stp x4, x2, [x1]
    RET,
];
/// The number of symbols, with the null one.
const SYMBOLS: usize = FUNCTIONS.len() + 1;

const NAMES: &[u8; 120] = b"\0linux-vdso.so.1\0LINUX_2.6.39\0__kernel_rt_sigreturn\0\
    __kernel_clock_gettime\0__kernel_clock_getres\0__kernel_gettimeofday\0\0";

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Image {
    header: Header,
    segments: [Segment; 2],
    dynamic: [[u64; 2]; 10],
    symbols: [Symbol; SYMBOLS],
    /// The counts of buckets and of symbols, the one bucket, and a chain through every symbol.
    hash: [u32; 3 + SYMBOLS],
    versions: [Version; 2],
    symbol_versions: [u16; SYMBOLS.next_multiple_of(4)],
    names: [u8; NAMES.len()],
    /// Padding. An unwinder looks just before a return address, and recognises a signal frame by
    /// the two instructions at that address.
    before_code: [u32; 2],
    code: [[u32; FUNCTION_WORDS]; FUNCTIONS.len()],
}

#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    value: u64,
    size: u64,
}

/// An `Elf64_Verdef` with its one `Elf64_Verdaux`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Version {
    revision: u16,
    flags: u16,
    index: u16,
    name_count: u16,
    hash: u32,
    name_offset: u32,
    next: u32,
    name: u32,
    next_name: u32,
}

pub fn map(space: &mut AddressSpace, engine: &Engine) -> SysResult<GuestRange> {
    let (image, slot) = (image(), space.place_image(page_size()).unwrap_or_default());
    let start =
        space.map(Mapping::anonymous(slot, page_size(), libc::PROT_READ | libc::PROT_WRITE, 0))?;
    let range = start..start + page_size();
    user::write(start, &image)?;
    space.protect(range.clone(), libc::PROT_READ | libc::PROT_EXEC)?;
    engine.vdso_mapped(start, image.as_bytes().into());
    Ok(range)
}

/// Where a signal handler returns to, unless it names a restorer.
pub fn signal_return(vdso: &GuestRange) -> GuestAddr {
    vdso.start + offset_of!(Image, code) as u64
}

/// The two instructions that make a syscall.
pub fn syscall_code(number: Sysno) -> [u32; 2] {
    const MOV_X8: u32 = 0xd280_0008;
    const MOV_IMMEDIATE_SHIFT: u32 = 5;
    [MOV_X8 | (number.id() as u32) << MOV_IMMEDIATE_SHIFT, Word::SYSCALL.0]
}

fn image() -> Image {
    let segment = |kind, flags, offset: usize, size: usize, alignment| Segment {
        kind,
        flags,
        offset_and_addresses: [offset as u64; 3],
        sizes: [size as u64; 2],
        alignment,
    };
    let dynamic_bytes = offset_of!(Image, symbols) - offset_of!(Image, dynamic);
    Image {
        header: Header::new(ET_DYN, 2),
        segments: [
            segment(PT_LOAD, PF_R | PF_X, 0, size_of::<Image>(), page_size()),
            segment(PT_DYNAMIC, PF_R, offset_of!(Image, dynamic), dynamic_bytes, 8),
        ],
        dynamic: [
            [DT_SONAME, name(LIBRARY).into()],
            [DT_HASH, offset_of!(Image, hash) as u64],
            [DT_STRTAB, offset_of!(Image, names) as u64],
            [DT_STRSZ, NAMES.len() as u64],
            [DT_SYMTAB, offset_of!(Image, symbols) as u64],
            [DT_SYMENT, size_of::<Symbol>() as u64],
            [DT_VERDEF, offset_of!(Image, versions) as u64],
            [DT_VERDEFNUM, 2],
            [DT_VERSYM, offset_of!(Image, symbol_versions) as u64],
            [0, 0],
        ],
        symbols: std::array::from_fn(|index| {
            index.checked_sub(1).map_or_else(Symbol::default, symbol)
        }),
        hash: [1, SYMBOLS as u32, 1, 0, 2, 3, 4, 0],
        versions: [version(1, LIBRARY), version(2, VERSION)],
        symbol_versions: [0, 2, 2, 2, 2, 0, 0, 0],
        names: *NAMES,
        before_code: [Word::NOP.0; 2],
        code: FUNCTIONS.map(|(_, number, fast_path)| {
            let mut words = fast_path.iter().copied().chain(syscall_code(number));
            std::array::from_fn(|_| words.next().unwrap_or(RET))
        }),
    }
}

/// The offset of one of [`NAMES`].
fn name(text: &str) -> u32 {
    let earlier = NAMES.split(|&byte| byte == 0).take_while(|&name| name != text.as_bytes());
    earlier.map(|name| name.len() as u32 + 1).sum()
}

fn symbol(function: usize) -> Symbol {
    let size = size_of::<[u32; FUNCTION_WORDS]>();
    let value = (offset_of!(Image, code) + function * size) as u64;
    Symbol {
        name: name(FUNCTIONS[function].0),
        info: STB_GLOBAL << 4 | STT_FUNC,
        other: 0,
        section: 1,
        value,
        size: size as u64,
    }
}

/// A version definition. Number 1 names the library itself, and number 2, the last, is that of the
/// symbols.
fn version(index: u16, text: &str) -> Version {
    let is_first = index == 1;
    Version {
        revision: 1,
        flags: is_first.into(),
        index,
        name_count: 1,
        hash: text.bytes().fold(0, elf_hash_step),
        name_offset: offset_of!(Version, name) as u32,
        next: if is_first { size_of::<Version>() as u32 } else { 0 },
        name: name(text),
        next_name: 0,
    }
}

fn elf_hash_step(hash: u32, byte: u8) -> u32 {
    let hash = (hash << 4).wrapping_add(byte.into());
    let top = hash & 0xf000_0000;
    (hash ^ top >> 24) & !top
}
