//! Raw calls to the host's kernel. libc's wrappers would hide signals and flags that a guest is entitled to.

use std::ffi::CStr;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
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

/// Checks a permission as an `open` or `execve` would.
pub fn access(folder: RawFd, path: &CStr, mode: i32) -> SysResult<()> {
    // SAFETY: the path is a C string.
    let result = unsafe {
        libc::faccessat(folder, path.as_ptr(), mode, libc::AT_EACCESS | libc::AT_EMPTY_PATH)
    };
    if result == 0 { Ok(()) } else { Err(Errno::last()) }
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
