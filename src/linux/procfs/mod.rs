//! The files in /proc that would show dbt or the host's CPU.
//!
//! A file is recognised after it has been opened, by asking the kernel what it is. So the check
//! holds for every path to the file, whether through a symbolic link, `..` or a folder's
//! descriptor.

mod cpuinfo;
mod fdinfo;
pub mod maps;

use std::ffi::{CStr, CString};
use std::fs;
use std::iter;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use zerocopy::IntoBytes;

use super::files::sysroot::MAX_LINKS;
use super::files::{descriptor_link, descriptor_path};
use super::sys::kernel::{self, SysResult};
use super::sys::pinned::memory_file;
use super::sys::user::{self, c_string};
use super::task::Process;
use crate::address::{GuestAddr, GuestRange};

/// Whether `path` is the `exe` link of this process or one of its threads.
pub fn is_own_executable(folder: RawFd, path: &CStr) -> bool {
    let is_candidate = path == c"exe" || path.to_bytes().ends_with(b"/exe");
    let entry =
        || Entry::of(kernel::open(folder, path, libc::O_PATH | libc::O_NOFOLLOW).ok()?.as_raw_fd());
    is_candidate && (path == c"/proc/self/exe" || entry().is_some_and(|entry| entry.is_own()))
}

/// Whether `path` is that link, or a symbolic link that leads to it.
pub fn leads_to_own_executable(folder: RawFd, path: &CStr) -> bool {
    let follow = |link: &CString| {
        let target = kernel::read_link(folder, link).ok()?;
        let parent = link
            .to_bytes()
            .iter()
            .rposition(|&byte| byte == b'/')
            .filter(|_| !target.starts_with(b"/"));
        Some(c_string([&link.to_bytes()[..parent.map_or(0, |slash| slash + 1)], &target].concat()))
    };
    iter::successors(Some(path.into()), follow)
        .take(MAX_LINKS as usize)
        .any(|link| is_own_executable(folder, &link))
}

/// If the guest has just opened a file that must differ from the host's, puts the right one in its
/// place.
pub fn substitute(
    process: &Process,
    descriptor: RawFd,
    host_flags: i32,
    folder: RawFd,
    path: GuestAddr,
) -> SysResult<()> {
    if host_flags & (libc::O_ACCMODE | libc::O_PATH | libc::O_DIRECTORY) != libc::O_RDONLY {
        if Entry::of(descriptor).is_some_and(|entry| entry.name == "mem" && entry.is_own()) {
            // The guest can now write to its own code, which may then differ from the file that the
            // store translated.
            process.space().contents_changed(&(GuestAddr(0)..GuestAddr(u64::MAX)));
        }
        return Ok(());
    }
    let status = kernel::status(descriptor, c"")?;
    let flags = host_flags & libc::O_NONBLOCK;
    // Nearly all other files fail these cheap tests.
    let replacement = if status.st_size == 0 && libc::major(status.st_dev) == 0 {
        let Some(contents) =
            Entry::of(descriptor).and_then(|entry| entry.contents(process, descriptor))
        else {
            return Ok(());
        };
        // If no copy can be made, the host's file is better than an error.
        let Ok(copy) = snapshot(&contents, flags) else { return Ok(()) };
        copy
    } else if could_be_dbt(&status) && leads_to_own_executable(folder, &user::read_path(path)?) {
        let file = process.executable.reach()?;
        kernel::open(libc::AT_FDCWD, &descriptor_link(file.as_raw_fd()), flags)?
    } else {
        return Ok(());
    };
    kernel::replace(descriptor, &replacement, host_flags)
}

/// A read-only file with these contents.
fn snapshot(contents: &[u8], flags: i32) -> SysResult<OwnedFd> {
    let file = memory_file(c"proc", contents)?;
    kernel::open(libc::AT_FDCWD, &descriptor_link(file.as_raw_fd()), flags)
}

fn could_be_dbt(file: &libc::stat) -> bool {
    static OWN_INODE: AtomicU64 = AtomicU64::new(0);
    let is_executable = file.st_mode & libc::S_IXUSR != 0;
    if is_executable && OWN_INODE.load(Ordering::Relaxed) == 0 {
        OWN_INODE.store(
            kernel::status(libc::AT_FDCWD, c"/proc/self/exe").map_or(u64::MAX, |own| own.st_ino),
            Ordering::Relaxed,
        );
    }
    is_executable && file.st_ino == OWN_INODE.load(Ordering::Relaxed)
}

/// A file in a proc file system.
struct Entry {
    folder: String,
    name: String,
}

impl Entry {
    fn of(descriptor: RawFd) -> Option<Self> {
        let path = kernel::is_in_proc(descriptor).then(|| descriptor_path(descriptor))?.ok()?;
        let (folder, name) = path.to_str().ok()?.rsplit_once('/')?;
        Some(Self { folder: folder.into(), name: name.into() })
    }

    fn is_own(&self) -> bool {
        let id = self.folder.rsplit('/').next().and_then(|id| id.parse::<u32>().ok());
        id.is_some_and(|id| fs::exists(format!("/proc/self/task/{id}")).unwrap_or(false))
    }

    fn contents(&self, process: &Process, descriptor: RawFd) -> Option<Vec<u8>> {
        let guest_memory = |range: &GuestRange| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            user::read_bytes(range.start, &mut bytes).ok().map(|()| bytes)
        };
        let is_kernels = self.folder.ends_with("/sys/kernel");
        match &*self.name {
            "cpuinfo" => Some(cpuinfo::text(process.cpu).into()),
            _ if self.folder.ends_with("/fdinfo") => Some(fdinfo::with_guest_flags(
                &fs::read(descriptor_link(descriptor).to_str().ok()?).ok()?,
            )),
            "arch" if is_kernels => Some("aarch64\n".into()),
            "osrelease" if is_kernels => {
                process.release.as_ref().map(|release| format!("{release}\n").into())
            }
            "maps" | "smaps" if self.is_own() => Some(maps::text(process, &self.name)),
            _ if process.is_published || !self.is_own() => None,
            "auxv" => Some(process.stack.auxv.as_bytes().into()),
            "cmdline" => guest_memory(&process.stack.arguments),
            "environ" => guest_memory(&process.stack.environment),
            _ => None,
        }
    }
}
