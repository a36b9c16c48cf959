//! A file that can be opened again whatever becomes of its name.
//!
//! `/proc/self/exe` leads to a program even if it was unlinked, replaced, or never had a name. dbt
//! may not keep a descriptor for that, since the guest would see it. It maps one page of the file
//! instead, which keeps the inode alive. While the name still leads to that inode, the name is
//! used. Otherwise the mapping is extended over the whole file and copied into a memfd.
//!
//! The inode is checked on the open descriptor, so a set-ID program cannot be led to another file.

use std::ffi::{CStr, CString};
use std::fs::{File, Metadata};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, getrlimit};

use super::kernel::{self, Errno, SysResult, syscall};
use crate::address::{GuestAddr, GuestRange};

pub struct PinnedFile {
    name: CString,
    metadata: Metadata,
    /// Missing if the file system allows no shared mapping.
    first_page: Option<MmapRaw>,
}

impl PinnedFile {
    pub fn new(file: &File, name: CString) -> SysResult<Self> {
        let first_page = MmapOptions::new().len(1).map_raw_read_only(file).ok();
        Ok(Self { name, metadata: file.metadata().map_err(kernel::errno)?, first_page })
    }

    /// The name that the file had when it was pinned.
    pub fn name(&self) -> &CStr {
        &self.name
    }

    /// The mapping that keeps the file alive, and its file system busy.
    pub fn mapping(&self) -> Option<GuestRange> {
        let start = GuestAddr(self.first_page.as_ref()?.as_ptr() as u64);
        Some(start..start + kernel::page_size())
    }

    /// A descriptor of the file or of a copy. It is readable unless the file is not.
    pub fn reach(&self) -> SysResult<OwnedFd> {
        let identity = |file: &Metadata| (file.dev(), file.ino());
        let is_same = |file: &File| {
            file.metadata().is_ok_and(|found| identity(&found) == identity(&self.metadata))
        };
        let open = |flags| {
            kernel::open(libc::AT_FDCWD, &self.name, flags).map(File::from).ok().filter(is_same)
        };
        // `O_PATH` comes first, because opening a device that has taken the name has effects.
        match open(libc::O_PATH) {
            Some(found) => Ok(open(libc::O_NONBLOCK | libc::O_NOCTTY).unwrap_or(found).into()),
            None => self.copy().map(Into::into),
        }
    }

    /// Keeps the pinned page out of every later fork, for a process that is ending.
    pub fn withhold_from_forks(&self) {
        self.first_page.as_ref().inspect(|page| _ = page.advise(memmap2::Advice::DontFork));
    }

    /// A memfd with the contents of the file.
    pub fn copy(&self) -> SysResult<File> {
        let page = self.first_page.as_ref().ok_or(Errno::ENOENT)?.as_ptr() as usize;
        let length = self.metadata.len() as usize;
        // SAFETY: with an old size of zero, `mremap` makes a second mapping and leaves the first.
        // Only the kernel reads the new one, so a file that has shrunk gives EFAULT, not SIGBUS.
        unsafe {
            let whole = syscall!(mremap, page, 0, length, libc::MREMAP_MAYMOVE)?;
            let copy = memory_file(c"exe", std::slice::from_raw_parts(whole as *const u8, length));
            syscall!(munmap, whole, length).and(copy)
        }
    }
}

/// A memfd with these contents. Past the limit on file sizes it fails, and raises no SIGXFSZ.
pub fn memory_file(name: &CStr, contents: &[u8]) -> SysResult<File> {
    if getrlimit(Resource::Fsize).current.is_some_and(|most| contents.len() as u64 > most) {
        return Err(Errno::EFBIG);
    }
    let write = || {
        let mut file = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
        file.write_all(contents).map(|()| file)
    };
    write().map_err(kernel::errno)
}
