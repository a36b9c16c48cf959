//! Raw calls to the host's kernel. libc's wrappers would hide signals and flags that a guest is entitled to.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicBool;

pub use syscalls::{Errno, Sysno};

use crate::address::GuestAddr;
use crate::host::sys;

pub type SysResult<T = u64> = Result<T, Errno>;

/// A signal came first. The guest makes the call again once its handler has run.
pub const RESTART: Errno = Errno::ERESTARTNOINTR;

/// A value that a syscall takes in a register.
pub trait Argument {
    fn register(self) -> u64;
}

macro_rules! integer_arguments {
    ($($integer:ty),*) => {$(
        impl Argument for $integer {
            fn register(self) -> u64 {
                self as u64
            }
        }
    )*};
}

integer_arguments!(i32, u32, i64, u64, usize);

impl Argument for GuestAddr {
    fn register(self) -> u64 {
        self.0
    }
}

impl<T: ?Sized> Argument for &T {
    fn register(self) -> u64 {
        std::ptr::from_ref(self).expose_provenance() as u64
    }
}

impl<T: ?Sized> Argument for &mut T {
    fn register(self) -> u64 {
        std::ptr::from_mut(self).expose_provenance() as u64
    }
}

impl<T: Argument> Argument for Option<T> {
    fn register(self) -> u64 {
        self.map_or(0, T::register)
    }
}

pub fn registers<const N: usize>(given: [u64; N]) -> [u64; 6] {
    std::array::from_fn(|index| given.get(index).copied().unwrap_or(0))
}

/// `syscall!(name, arguments...)` is an unsafe call that a held signal does not cancel.
macro_rules! syscall {
    ($name:ident $(, $argument:expr)* $(,)?) => {{
        use $crate::linux::kernel;
        kernel::call(kernel::Sysno::$name, &kernel::registers([$(kernel::Argument::register($argument)),*]))
    }};
}
pub(super) use syscall;

/// # Safety
/// The call must leave dbt's own memory and descriptors as Rust expects them.
pub unsafe fn call(number: Sysno, args: &[u64; 6]) -> SysResult {
    static NEVER: AtomicBool = AtomicBool::new(false);
    loop {
        // SAFETY: the caller's. A handler can still cancel the call at its last instruction, hence the loop.
        match decode(unsafe { sys::cancellable_syscall(&NEVER, number.id() as u64, args) }) {
            Err(RESTART) => {}
            result => return result,
        }
    }
}

pub fn decode(returned: i64) -> SysResult {
    const MAX_ERRNO: i64 = 4095;
    if (-MAX_ERRNO..0).contains(&returned) {
        Err(Errno::new(-returned as i32))
    } else {
        Ok(returned as u64)
    }
}

pub fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::EIO)
}

pub fn page_size() -> u64 {
    // SAFETY: sysconf has no preconditions, and answers this one without a syscall.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// Sleeps until a child or tracee has ended or has one of `events`, and leaves the news for the guest's own `wait`.
pub fn watch_child(pid: i32, events: i32) {
    let options = events | libc::WEXITED | libc::WNOWAIT | libc::__WALL;
    // SAFETY: it is given no memory. Any other error means that the child is gone.
    while unsafe { syscall!(waitid, libc::P_PID, pid, 0, options, 0) } == Err(Errno::EINTR) {}
}

pub fn pid() -> i32 {
    std::process::id() as i32
}

pub fn tid() -> i32 {
    // SAFETY: gettid has no preconditions.
    unsafe { libc::gettid() }
}

/// Opens a file for dbt's own brief use.
pub fn open(folder: RawFd, path: &CStr, flags: i32) -> SysResult<OwnedFd> {
    // SAFETY: the path is a C string, and nothing else owns the new descriptor.
    unsafe {
        Ok(OwnedFd::from_raw_fd(syscall!(openat, folder, path, flags | libc::O_CLOEXEC)? as RawFd))
    }
}

pub fn read_link(folder: RawFd, path: &CStr) -> SysResult<Vec<u8>> {
    let mut target = Vec::<u8>::with_capacity(libc::PATH_MAX as usize);
    // SAFETY: the kernel writes no more than the capacity, and says how much.
    unsafe {
        let length =
            syscall!(readlinkat, folder, path, target.spare_capacity_mut(), target.capacity())?;
        target.set_len(length as usize);
    }
    Ok(target)
}

/// Checks a permission as an `open` or `execve` would. An empty path names `folder` itself.
pub fn access(folder: RawFd, path: &CStr, mode: i32) -> SysResult<()> {
    let flags = libc::AT_EACCESS | libc::AT_EMPTY_PATH;
    // SAFETY: the path is a C string.
    match unsafe { syscall!(faccessat2, folder, path, mode, flags) } {
        // Linux has had the call since 5.8, and an old container filter answers EPERM.
        Err(Errno::ENOSYS | Errno::EPERM) => access_by_mode(folder, path, mode),
        result => result.map(drop),
    }
}

fn access_by_mode(folder: RawFd, path: &CStr, mode: i32) -> SysResult<()> {
    use rustix::{fs, process};
    let opened = (!path.is_empty()).then(|| open(folder, path, libc::O_PATH)).transpose()?;
    let file = opened.as_ref().map_or(folder, AsRawFd::as_raw_fd);
    // With equal ids the old call gives the same answer, and it knows of access control lists.
    if process::getuid() == process::geteuid() && process::getgid() == process::getegid() {
        let link = format!("/proc/thread-self/fd/{file}\0");
        // SAFETY: the path is a C string.
        match unsafe { syscall!(faccessat, libc::AT_FDCWD, link.as_bytes(), mode) } {
            Err(Errno::ENOENT) => {}
            result => return result.map(drop),
        }
    }
    // SAFETY: the descriptor is open while this function runs.
    let file = unsafe { BorrowedFd::borrow_raw(file) };
    let failed = |error: rustix::io::Errno| Errno::new(error.raw_os_error());
    let (status, mount) = (fs::fstat(file).map_err(failed)?, fs::fstatvfs(file).map_err(failed)?);
    let mut groups = process::getgroups().map_err(failed)?.into_iter().chain([process::getegid()]);
    let mut granted = match process::geteuid().as_raw() {
        0 => 0o6 | u32::from(status.st_mode & 0o111 != 0),
        user if user == status.st_uid => status.st_mode >> 6,
        _ if groups.any(|group| group.as_raw() == status.st_gid) => status.st_mode >> 3,
        _ => status.st_mode,
    } as i32;
    if mount.f_flag.contains(fs::StatVfsMountFlags::NOEXEC) {
        granted &= !libc::X_OK;
    }
    if mode & !granted == 0 { Ok(()) } else { Err(Errno::EACCES) }
}

/// Zero asks for none.
pub fn signal_at_parents_death(signal: i32) {
    // SAFETY: it takes no pointer, and fails only for a number that is no signal.
    let _ = unsafe { syscall!(prctl, libc::PR_SET_PDEATHSIG, signal) };
}

pub fn exit_group(status: i32) -> ! {
    // SAFETY: _exit has no preconditions.
    unsafe { libc::_exit(status) }
}
