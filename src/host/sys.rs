//! The few routines that the Linux layer needs in assembly: a copy that survives a bad pointer, a
//! syscall that a signal handler can cancel, and changes of stack.
//!
//! A signal handler recognises the first two by the interrupted pc, and resumes them at their
//! failure exits.

#![allow(unsafe_code)]

#[cfg_attr(target_arch = "x86_64", path = "x64/sys.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arm64/sys.rs")]
mod native;

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicBool;

pub use self::native::{clone_onto_stack, context_pc, set_context_pc, switch_stack};
use crate::address::HostAddr;

/// The signal by which dbt interrupts a thread for its own reasons. It is a real-time signal, so
/// the kernel never merges it with another, and C libraries keep it from their programs.
pub const OWN_SIGNAL: i32 = 33;

/// What [`cancellable_syscall`] returns if it did not make the call: the kernel's own
/// -ERESTARTNOINTR.
pub const CANCELLED: i64 = -513;

/// Starts on a new stack, and is told where the old stack's unused part begins.
pub type StackEntry = unsafe extern "C" fn(data: *mut c_void, old_sp: usize) -> !;

unsafe extern "C" {
    /// Copies bytes. Returns false if the copy faults and the signal handler resumes it at
    /// [`copy_failed`].
    #[link_name = "dbt_try_copy"]
    pub fn try_copy(to: *mut u8, from: *const u8, length: usize) -> bool;
    /// Makes a syscall unless `cancel` is set. A handler that sets the flag while the pc is in
    /// [`cancellable_code`] must resume at [`syscall_cancelled`].
    #[link_name = "dbt_cancellable_syscall"]
    pub fn cancellable_syscall(cancel: &AtomicBool, number: u64, args: &[u64; 6]) -> i64;
    /// The `sa_restorer` of a raw `rt_sigaction`.
    #[link_name = "dbt_signal_return"]
    pub fn signal_return();
    fn dbt_copy_failed();
    fn dbt_syscall_check();
    fn dbt_syscall_done();
    fn dbt_syscall_cancelled();
}

fn label(code: unsafe extern "C" fn()) -> HostAddr {
    HostAddr(code as usize)
}

/// The instructions of [`try_copy`].
pub fn copy_code() -> Range<HostAddr> {
    HostAddr(try_copy as *const () as usize)..copy_failed()
}

pub fn copy_failed() -> HostAddr {
    label(dbt_copy_failed)
}

/// Where [`cancellable_syscall`] has tested its flag, but the kernel has yet to start, or restart,
/// the call.
pub fn cancellable_code() -> Range<HostAddr> {
    label(dbt_syscall_check)..label(dbt_syscall_done)
}

pub fn syscall_cancelled() -> HostAddr {
    label(dbt_syscall_cancelled)
}

/// Stands in for glibc's `clone3`, which a static dbt then never makes. glibc falls back on `clone`
/// after ENOSYS, but not after the EPERM that the filter of an older container runtime gives.
extern "C" fn refuse_clone3() -> i32 {
    // SAFETY: this is the calling thread's own errno.
    unsafe { *libc::__errno_location() = libc::ENOSYS };
    -1
}
