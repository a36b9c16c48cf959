//! The files in /proc and /sys that would show dbt or the host's CPU.
//!
//! A file in /proc is recognised after it has been opened, by asking the kernel what it is. So the
//! check holds for every path to the file, whether through a symbolic link, `..` or a folder's
//! descriptor.

mod cpuinfo;
mod fdinfo;
pub mod large_pages;
pub mod maps;
mod others;
pub mod sysfs;

use std::ffi::{CStr, CString};
use std::fs;
use std::iter;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use zerocopy::IntoBytes;

use self::others::OtherGuest;
use super::abi::signal::SigSet;
use super::files::sysroot::MAX_LINKS;
use super::files::{descriptor_link, descriptor_path};
use super::sys::kernel::{self, SysResult};
use super::sys::pinned::memory_file;
use super::sys::request::Request;
use super::sys::user::{self, c_string};
use super::task::{Process, Task};
use crate::address::{GuestAddr, GuestRange};

/// An `exe` link that would lead to dbt.
#[derive(PartialEq, Eq)]
pub enum ExecutableLink {
    /// That of this process, or of one of its threads.
    Own,
    /// That of another guest, with the name of its program.
    OfOtherGuest(CString),
}

/// What `path` is, if it is the `exe` link of a guest.
pub fn executable(folder: RawFd, path: &CStr) -> Option<ExecutableLink> {
    if path == c"/proc/self/exe" {
        return Some(ExecutableLink::Own);
    }
    if path != c"exe" && !path.to_bytes().ends_with(b"/exe") {
        return None;
    }
    let entry =
        Entry::of(kernel::open(folder, path, libc::O_PATH | libc::O_NOFOLLOW).ok()?.as_raw_fd())?;
    if entry.is_own() {
        return Some(ExecutableLink::Own);
    }
    OtherGuest::at(&entry.folder)?.program().map(ExecutableLink::OfOtherGuest)
}

/// Whether `path` is this process's `exe` link, or a symbolic link that leads to it.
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
        .any(|link| executable(folder, &link) == Some(ExecutableLink::Own))
}

/// A cheap test that nearly all files outside /proc fail.
fn could_be_in_proc(status: &libc::stat) -> bool {
    status.st_size == 0 && libc::major(status.st_dev) == 0
}

/// Whether a descriptor is that of some process's `mem` file.
pub fn is_memory(descriptor: RawFd) -> bool {
    Entry::of(descriptor).is_some_and(|entry| entry.name == "mem")
}

/// If a descriptor is that of this process's `maps` or `smaps`, the guest's version of it.
pub fn own_maps(process: &Process, descriptor: RawFd) -> Option<Vec<u8>> {
    let entry = Entry::of(descriptor).filter(Entry::is_own)?;
    matches!(&*entry.name, "maps" | "smaps").then(|| maps::text(process, &entry.name))
}

/// Set once the guest has opened its own `mem` for writing.
static WRITES_OWN_MEMORY: AtomicBool = AtomicBool::new(false);

/// Whether a descriptor is that of this process's `mem`, opened for writing.
#[inline]
pub fn is_own_writable_memory(descriptor: RawFd) -> bool {
    WRITES_OWN_MEMORY.load(Ordering::Relaxed)
        && Entry::of(descriptor).is_some_and(|entry| entry.name == "mem" && entry.is_own())
}

/// The guest has opened a file for writing. If that is its own `mem`, its code may come to differ
/// from the files that the store translated.
pub fn note_writable(process: &Process, descriptor: RawFd, status: &libc::stat) {
    let entry = could_be_in_proc(status).then(|| Entry::of(descriptor)).flatten();
    if entry.is_some_and(|entry| entry.name == "mem" && entry.is_own()) {
        WRITES_OWN_MEMORY.store(true, Ordering::Relaxed);
        // Any code may now be patched under a thread, and then read what it used to overwrite.
        process.engine.require_exact_faults();
        process.space().contents_changed(&(GuestAddr(0)..GuestAddr(u64::MAX)));
    }
}

/// `request` has just opened a file for reading. If the guest must not see the host's version, this
/// puts the right one in its place.
pub fn substitute(
    task: &Task,
    descriptor: RawFd,
    status: &libc::stat,
    host_flags: i32,
    request: &Request,
) -> SysResult<()> {
    let (process, folder, path) = (task.process, request.int(0), request.address(1));
    let flags = host_flags & libc::O_NONBLOCK;

    let replacement = if could_be_in_proc(status) {
        let Some(contents) =
            Entry::of(descriptor).and_then(|entry| entry.contents(task, descriptor))
        else {
            return Ok(());
        };
        // If no copy can be made, the host's file is better than an error.
        let Ok(copy) = snapshot(&contents, flags) else { return Ok(()) };
        copy
    } else if could_be_dbt(status) && leads_to_own_executable(folder, &user::read_path(path)?) {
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
        let path = (kernel::file_system(descriptor) == Ok(libc::PROC_SUPER_MAGIC))
            .then(|| descriptor_path(descriptor))?
            .ok()?;
        let (folder, name) = path.to_str().ok()?.rsplit_once('/')?;
        Some(Self { folder: folder.into(), name: name.into() })
    }

    fn is_own(&self) -> bool {
        let id = self.folder.rsplit('/').next().and_then(|id| id.parse::<u32>().ok());
        id.is_some_and(|id| fs::exists(format!("/proc/self/task/{id}")).unwrap_or(false))
    }

    fn contents(&self, task: &Task, descriptor: RawFd) -> Option<Vec<u8>> {
        let process = task.process;
        let hosts = || fs::read(descriptor_link(descriptor).to_str().ok()?).ok();
        let guest_memory = |range: &GuestRange| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            user::read_bytes(range.start, &mut bytes).ok().map(|()| bytes)
        };
        let is_kernels = self.folder.ends_with("/sys/kernel");
        match &*self.name {
            "cpuinfo" => Some(cpuinfo::text(process.cpu).into()),
            _ if self.folder.ends_with("/fdinfo") => Some(fdinfo::with_guest_flags(&hosts()?)),
            "statm" if super::memory::has_large_pages() => {
                Some(large_pages::statm(&String::from_utf8_lossy(&hosts()?)).into())
            }
            "arch" if is_kernels => Some("aarch64\n".into()),
            "osrelease" if is_kernels => {
                process.release.as_ref().map(|release| format!("{release}\n").into())
            }
            "maps" | "smaps" if self.is_own() => Some(maps::text(process, &self.name)),
            "maps" | "smaps" => Some(OtherGuest::at(&self.folder)?.maps_text(&self.name)),
            "auxv" if !self.is_own() => Some(OtherGuest::at(&self.folder)?.auxv.as_bytes().into()),
            "status" if !task.seccomp.filters().is_empty() && self.is_own() => {
                Some(with_filters(&hosts()?, task.seccomp.filters().len()))
            }
            "cmdline" | "environ" if process.is_published || !self.is_own() => None,
            "auxv" => Some(process.stack.auxv.as_bytes().into()),
            "cmdline" => guest_memory(&process.stack.arguments),
            "environ" => guest_memory(&process.stack.environment),
            _ => None,
        }
    }
}

/// A `status` file as it is for a thread with this many seccomp filters.
fn with_filters(status: &[u8], count: usize) -> Vec<u8> {
    let replace = |line: &[u8]| match line.split(|&byte| byte == b':').next() {
        Some(b"Seccomp") => format!("Seccomp:\t{}\n", libc::SECCOMP_MODE_FILTER).into_bytes(),
        Some(b"Seccomp_filters") => format!("Seccomp_filters:\t{count}\n").into_bytes(),
        _ => line.to_vec(),
    };
    status.split_inclusive(|&byte| byte == b'\n').flat_map(replace).collect()
}

/// What a tracer needs to know of a guest thread.
pub struct GuestStatus {
    /// The id of its process.
    pub process: i32,
    /// The signals that its dbt catches.
    pub caught: SigSet,
}

/// `None` if dbt does not run this thread, or if /proc does not show it.
pub fn guest_status(tid: i32) -> Option<GuestStatus> {
    OtherGuest::at(&format!("/proc/{tid}"))?;
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let caught = SigSet::from_bits(u64::from_str_radix(field("SigCgt:")?, 16).ok()?);
    Some(GuestStatus { process: field("Tgid:")?.parse().ok()?, caught })
}
