//! What tools may see of a running guest and do to it.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use zerocopy::IntoBytes;

use super::kernel::{self, syscall};
use super::process::process;
use super::sysroot::LastLink;
use super::{breakpoints, procfs, signals, user};
use crate::address::{GuestAddr, GuestRange};

/// An ELF file that the guest has mapped.
pub struct Image {
    pub path: PathBuf,
    /// From the mapping of the file's first byte to the end of its last mapping.
    pub range: GuestRange,
}

pub fn images() -> Vec<Image> {
    let mut images: Vec<Image> = Vec::new();
    for area in procfs::areas() {
        let path = Path::new(OsStr::from_bytes(&area.name));
        let is_elf = || {
            user::read::<[u8; 4]>(area.range.start)
                .is_ok_and(|magic| magic == *goblin::elf::header::ELFMAG)
        };
        match images.last_mut() {
            Some(image) if image.path == path && area.offset != 0 => {
                image.range.end = area.range.end
            }
            _ if path.is_absolute() && area.offset == 0 && is_elf() => {
                images.push(Image { path: path.into(), range: area.range })
            }
            _ => {}
        }
    }
    images
}

/// The guest's auxiliary vector, as /proc/self/auxv has it.
pub fn auxv() -> &'static [u8] {
    process().stack.auxv.as_bytes()
}

pub fn executable_path() -> PathBuf {
    path_buf(process().executable.name())
}

/// The file that the guest would reach by this name.
pub fn host_path(path: &Path) -> PathBuf {
    let redirected =
        process().redirect(&user::c_string(path.as_os_str().as_bytes()), LastLink::Follow);
    redirected.map_or_else(|| path.into(), |found| path_buf(&found))
}

fn path_buf(path: &CStr) -> PathBuf {
    OsStr::from_bytes(path.to_bytes()).into()
}

/// Reads guest memory. False if any of it cannot be read.
pub fn peek(address: GuestAddr, bytes: &mut [u8]) -> bool {
    user::read_bytes(address.untagged(), bytes)
        .map(|()| breakpoints::hide(address.untagged(), bytes))
        .is_ok()
}

/// Writes guest memory as a debugger does: even if it is read-only, and so that changed code is noticed.
pub fn poke(address: GuestAddr, bytes: &[u8]) -> bool {
    let range = address.untagged()..address.untagged() + bytes.len() as u64;
    let space = process().space();
    let write = || {
        File::options()
            .write(true)
            .open("/proc/thread-self/mem")?
            .write_all_at(bytes, range.start.0)
    };
    let is_written = space.owned().covers(&range) && write().is_ok();
    space.contents_changed(&range);
    is_written
}

/// Makes a thread reach [`super::Debugger::before_resume`] soon. A syscall that it is blocked in starts again afterwards.
pub fn pause_thread(tid: i32) {
    signals::pause(tid);
}

/// Sets whether input on one of [`super::Observers::descriptors`] acts as [`pause_thread`].
pub fn pause_on_input(descriptor: BorrowedFd, enabled: bool) -> io::Result<()> {
    /// From `asm-generic/fcntl.h`.
    const F_SETSIG: i32 = 10;
    let flags = if enabled { libc::O_ASYNC } else { 0 };
    let steps =
        [(F_SETSIG, libc::SIGTRAP), (libc::F_SETOWN, kernel::pid()), (libc::F_SETFL, flags)];
    for (command, value) in steps {
        // SAFETY: none of these commands takes a pointer.
        unsafe { syscall!(fcntl, descriptor.as_raw_fd(), command, value) }?;
    }
    Ok(())
}

/// Whether a read of the descriptor would return at once.
pub fn is_readable(descriptor: RawFd) -> bool {
    let mut request = libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 };
    // SAFETY: `request` is the one entry that the call is told of.
    unsafe { libc::poll(&mut request, 1, 0) > 0 }
}

pub fn thread_id() -> i32 {
    kernel::tid()
}

pub fn signal_thread(tid: i32, signal: i32) {
    // SAFETY: it takes no pointers. A thread that has ended needs no signal.
    let _ = unsafe { syscall!(tgkill, kernel::pid(), tid, signal) };
}

/// Ends the guest as SIGKILL does.
pub fn kill_process() -> ! {
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    // The first process of a pid namespace ignores its own SIGKILL.
    kernel::exit_group(libc::EXIT_FAILURE)
}
