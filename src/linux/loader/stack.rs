//! The guest's first stack.
//!
//! The guest takes over the stack that the kernel made for dbt, and dbt moves to another. So the
//! guest's stack grows on demand, obeys RLIMIT_STACK as that changes, and overflows just as a
//! native one does.

use std::ffi::CStr;

use goblin::elf64::program_header::SIZEOF_PHDR;

use rustix::process::{Resource, getrlimit, setrlimit};
use zerocopy::{Immutable, IntoBytes};

use super::elf::Loaded;
use crate::address::{GuestAddr, GuestRange};
use crate::guest::model::CpuModel;
use crate::linux::memory::page_size;
use crate::linux::signals::frame::most_bytes;
use crate::linux::sys::kernel::SysResult;
use crate::linux::sys::startup::{self, Stack};
use crate::linux::sys::user;

/// The limit on the main stack, after it has been set to `wanted` as far as that is allowed.
pub fn limit(wanted: Option<u64>) -> u64 {
    let mut limit = getrlimit(Resource::Stack);
    if let Some(bytes) = wanted {
        limit.current = Some(bytes.min(limit.maximum.unwrap_or(u64::MAX)));
        let _ = setrlimit(Resource::Stack, limit);
    }
    limit.current.unwrap_or(u64::MAX)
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

impl Contents<'_> {
    /// Lays everything out below `top`, in the kernel's order.
    pub fn write(&self, top: GuestAddr) -> SysResult<Stack> {
        let mut cursor = Cursor(top);
        cursor.push(&0u64)?;
        let path = cursor.push(self.path.to_bytes_with_nul())?;
        let (environment, envp) = cursor.push_strings(self.envp)?;
        let (arguments, argv) = cursor.push_strings(self.argv)?;
        // The kernel aligns here, so programs may read the random bytes as words.
        cursor.0 = cursor.0.align_down(16);
        let platform = cursor.push(b"aarch64\0")?;
        let seed = GuestAddr(startup::auxiliary(libc::AT_RANDOM).unwrap_or_default());
        let random = cursor.push(&user::read::<[u8; 16]>(seed)?)?;
        let auxv = self.auxv(path, platform, random);
        let words = [&[self.argv.len() as u64], &argv[..], &envp[..], auxv.as_flattened()].concat();
        let sp = cursor.0.offset(-(words.as_bytes().len() as i64)).align_down(16);
        user::write(sp, &words[..])?;
        Ok(Stack { sp, arguments, environment, auxv })
    }

    fn auxv(&self, path: GuestAddr, platform: GuestAddr, random: GuestAddr) -> Vec<[u64; 2]> {
        const AT_MINSIGSTKSZ: u64 = 51;
        let [hwcap, hwcap2] = self.cpu.hwcaps();
        let inherited = |kind| [kind, startup::auxiliary(kind).unwrap_or_default()];
        vec![
            [libc::AT_SYSINFO_EHDR, self.vdso.0],
            [AT_MINSIGSTKSZ, most_bytes(self.cpu)],
            [libc::AT_HWCAP, hwcap],
            [libc::AT_PAGESZ, page_size()],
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
            [libc::AT_HWCAP2, hwcap2],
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
