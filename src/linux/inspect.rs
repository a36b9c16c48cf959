//! What tools may see of a running guest and do to it.
//!
//! The tools are made before the guest's process is, and so cannot be given it. They reach it
//! through the one handle here.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use zerocopy::{FromBytes, IntoBytes};

use super::files::sysroot::LastLink;
use super::procfs;
use super::sys::{inbox, kernel, user};
use super::task::Process;
use crate::address::{GuestAddr, GuestRange};

static PROCESS: OnceLock<&Process> = OnceLock::new();

pub(super) fn show_to_tools(process: &'static Process) {
    PROCESS.get_or_init(|| process);
}

fn process() -> &'static Process {
    PROCESS.get().expect("a guest is running")
}

/// An ELF file that the guest has mapped.
pub struct Image {
    pub path: PathBuf,
    /// From the mapping of the file's first byte to the end of its last mapping.
    pub range: GuestRange,
}

pub fn images() -> Vec<Image> {
    let mut images: Vec<Image> = Vec::new();
    for area in procfs::maps::areas(process()) {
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
pub fn auxv() -> &'static [[u64; 2]] {
    &process().stack.auxv
}

/// If `file` is this process's `maps` or `smaps`, what the guest would read there.
pub fn guests_maps(file: BorrowedFd) -> Option<Vec<u8>> {
    procfs::own_maps(process(), file.as_raw_fd())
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
        .map(|()| process().breakpoints().hide(address.untagged(), bytes))
        .is_ok()
}

/// Reads one value as [`peek`] does.
pub fn peek_value<T: FromBytes + IntoBytes>(address: GuestAddr) -> Option<T> {
    let mut value = T::new_zeroed();
    peek(address, value.as_mut_bytes()).then_some(value)
}

/// Writes guest memory as a debugger does: even if it is read-only, and so that changed code is
/// noticed.
pub fn poke(address: GuestAddr, bytes: &[u8]) -> bool {
    process().breakpoints().write(&process().space(), address.untagged(), bytes)
}

/// A thread that is about to run the instruction at `address` will first reach
/// [`super::Debugger::before_resume`]. False if the guest has no memory there.
pub fn set_breakpoint(address: GuestAddr) -> bool {
    process().breakpoints().set(&process().space(), address.untagged())
}

pub fn clear_breakpoint(address: GuestAddr) {
    process().breakpoints().clear(&process().space(), address.untagged());
}

/// Makes a thread reach [`super::Debugger::before_resume`] soon. A syscall that it is blocked in
/// starts again afterwards.
pub fn pause_thread(tid: i32) {
    inbox::pause(tid);
}

/// Sets whether input on one of [`super::Observers::descriptors`] acts as [`pause_thread`].
pub fn pause_on_input(descriptor: BorrowedFd, enabled: bool) -> io::Result<()> {
    Ok(inbox::pause_on_input(descriptor, enabled)?)
}

pub fn thread_id() -> i32 {
    kernel::tid()
}

pub fn signal_thread(tid: i32, signal: i32) {
    kernel::send_signal(kernel::pid(), tid, signal);
}

/// Ends the guest as SIGKILL does.
pub fn kill_process() -> ! {
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    // The first process of a pid namespace ignores its own SIGKILL.
    kernel::exit_group(libc::EXIT_FAILURE)
}
