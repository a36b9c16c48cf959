//! The guest's first stack.
//!
//! It is the stack that the kernel made for dbt, which moves to another. So it grows on demand, obeys RLIMIT_STACK as
//! that changes, and overflows just as a native one does.

use std::ffi::{CStr, c_char};

use goblin::elf64::program_header::SIZEOF_PHDR;
use libc::getauxval;
use rustix::process::{Resource, getrlimit, setrlimit};
use zerocopy::{Immutable, IntoBytes};

use super::Loaded;
use crate::address::{GuestAddr, GuestRange};
use crate::guest::model::CpuModel;
use crate::linux::kernel::{self, SysResult, syscall};
use crate::linux::memory::page_end;
use crate::linux::signals::FRAME_BYTES;
use crate::linux::user;

/// The most that is set aside as the guest's. The stack itself can grow further.
const MAX_EXTENT: u64 = 1 << 30;

/// The addresses that the main stack may come to occupy. `wanted` first becomes its limit, as far as that is allowed.
pub fn extent(wanted: Option<u64>) -> GuestRange {
    let mut limit = getrlimit(Resource::Stack);
    if let Some(bytes) = wanted {
        limit.current = Some(bytes.min(limit.maximum.unwrap_or(u64::MAX)));
        let _ = setrlimit(Resource::Stack, limit);
    }
    // SAFETY: the name of dbt's own file is a C string, and the last thing on the stack.
    let top = unsafe {
        let name = getauxval(libc::AT_EXECFN);
        page_end(GuestAddr(name) + CStr::from_ptr(name as *const c_char).count_bytes() as u64 + 1)
    };
    GuestAddr(top.0 - limit.current.unwrap_or(u64::MAX).min(MAX_EXTENT))
        .align_down(kernel::page_size())..top
}

/// What a program finds on its stack.
pub struct Contents<'a> {
    pub path: &'a CStr,
    pub argv: &'a [&'a CStr],
    pub envp: &'a [&'a CStr],
    pub program: &'a Loaded,
    pub linker: Option<&'a Loaded>,
    pub vdso: GuestAddr,
    pub cpu: &'static CpuModel,
}

pub struct Stack {
    pub sp: GuestAddr,
    pub arguments: GuestRange,
    pub environment: GuestRange,
    pub auxv: Vec<[u64; 2]>,
}

impl Contents<'_> {
    /// Lays everything out below `top`, in the kernel's order.
    pub fn write(&self, top: GuestAddr) -> SysResult<Stack> {
        let mut cursor = Cursor(top);
        cursor.push(&0u64)?;
        let path = cursor.push(self.path.to_bytes_with_nul())?;
        let (environment, envp) = cursor.push_strings(self.envp)?;
        let (arguments, argv) = cursor.push_strings(self.argv)?;
        let platform = cursor.push(b"aarch64\0")?;
        // SAFETY: the kernel points this entry at 16 bytes.
        let random = cursor.push(unsafe { &*(getauxval(libc::AT_RANDOM) as *const [u8; 16]) })?;
        let auxv = self.auxv(path, platform, random);
        let words = [&[self.argv.len() as u64], &argv[..], &envp[..], auxv.as_flattened()].concat();
        let sp = cursor.0.offset(-(words.as_bytes().len() as i64)).align_down(16);
        user::write(sp, &words[..])?;
        Ok(Stack { sp, arguments, environment, auxv })
    }

    fn auxv(&self, path: GuestAddr, platform: GuestAddr, random: GuestAddr) -> Vec<[u64; 2]> {
        const AT_MINSIGSTKSZ: u64 = 51;
        // SAFETY: getauxval has no preconditions.
        let inherited = |kind| [kind, unsafe { getauxval(kind) }];
        vec![
            [libc::AT_SYSINFO_EHDR, self.vdso.0],
            [AT_MINSIGSTKSZ, FRAME_BYTES],
            [libc::AT_HWCAP, self.cpu.hwcap()],
            inherited(libc::AT_PAGESZ),
            inherited(libc::AT_CLKTCK),
            [libc::AT_PHDR, self.program.headers.0],
            [libc::AT_PHENT, SIZEOF_PHDR as u64],
            [libc::AT_PHNUM, self.program.header_count],
            [libc::AT_BASE, self.linker.map_or(0, |linker| linker.bias)],
            [libc::AT_FLAGS, 0],
            [libc::AT_ENTRY, self.program.entry.0],
            inherited(libc::AT_UID),
            inherited(libc::AT_EUID),
            inherited(libc::AT_GID),
            inherited(libc::AT_EGID),
            inherited(libc::AT_SECURE),
            [libc::AT_RANDOM, random.0],
            [libc::AT_HWCAP2, 0],
            [libc::AT_EXECFN, path.0],
            [libc::AT_PLATFORM, platform.0],
            [libc::AT_NULL, 0],
        ]
    }
}

struct Cursor(GuestAddr);

impl Cursor {
    fn push<T: IntoBytes + Immutable + ?Sized>(&mut self, value: &T) -> SysResult<GuestAddr> {
        self.0 = self.0.offset(-(size_of_val(value) as i64));
        user::write(self.0, value).map(|()| self.0)
    }

    /// Returns where the strings lie, and a null-terminated vector of them.
    fn push_strings(&mut self, strings: &[&CStr]) -> SysResult<(GuestRange, Vec<u64>)> {
        let (end, mut vector) = (self.0, vec![0; strings.len() + 1]);
        for (index, string) in strings.iter().enumerate().rev() {
            vector[index] = self.push(string.to_bytes_with_nul())?.0;
        }
        Ok((self.0..end, vector))
    }
}

impl Stack {
    /// Has the kernel show the guest's command line, environment and auxv in /proc, to every process. False if it is
    /// built without the means.
    pub fn publish(&self, program: &GuestRange) -> bool {
        #[repr(C)]
        struct MemoryMap<'a> {
            code: [GuestAddr; 2],
            data: [GuestAddr; 2],
            heap: [u64; 2],
            stack: GuestAddr,
            arguments: [GuestAddr; 2],
            environment: [GuestAddr; 2],
            auxv: &'a [u64; 2],
            auxv_bytes: u32,
            executable: i32,
        }
        let bounds = |range: &GuestRange| [range.start, range.end];
        let map = MemoryMap {
            code: bounds(program),
            data: [program.end; 2],
            // SAFETY: this only reads the break, which stays libc's.
            heap: [unsafe { libc::sbrk(0) } as u64; 2],
            stack: self.sp,
            arguments: bounds(&self.arguments),
            environment: bounds(&self.environment),
            auxv: &self.auxv[0],
            auxv_bytes: self.auxv.as_bytes().len() as u32,
            executable: -1,
        };
        // SAFETY: `map` is a `prctl_mm_map`, and apart from the break these values are only ever displayed.
        unsafe { syscall!(prctl, libc::PR_SET_MM, libc::PR_SET_MM_MAP, &map, size_of_val(&map)) }
            .is_ok()
    }
}
