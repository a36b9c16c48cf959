//! What the engine does in a host signal handler: it catches faults in translated code, and asks
//! the thread to stop.
//!
//! A thread stops at its next poll, unless it is *stalled*: asleep in a page fault that the guest
//! itself has to resolve, by userfaultfd. Only a signal wakes such a thread. It is then at a memory
//! access that has not happened, so it can leave as it would for a fault, and try again later.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;

use super::thread::{HostFault, Thread};
use crate::address::{GuestAddr, HostAddr};
use crate::host::sys::OWN_SIGNAL;

/// The host signals that a fault can raise, and dbt's own. They must never be blocked while
/// [`super::Vcpu::run`] runs, and their handler must run on an alternate stack and call
/// [`claim_fault`] first.
pub const ENGINE_SIGNALS: [i32; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, OWN_SIGNAL];

static WAKER: OnceLock<fn(i32)> = OnceLock::new();

/// Whether the host's kernel raised this signal for a fault.
pub fn is_fault(signal: i32, code: i32) -> bool {
    code > 0 && signal != OWN_SIGNAL && ENGINE_SIGNALS.contains(&signal)
}

/// If the signal is a fault of translated code, gives the pc that the handler must return to.
/// [`super::Vcpu::run`] then reports it as the guest's.
pub fn claim_fault(signal: i32, code: i32, address: GuestAddr, pc: HostAddr) -> Option<HostAddr> {
    is_fault(signal, code).then(|| Thread::catch_fault(pc, HostFault { signal, code, address }))?
}

/// Makes this thread's current or next [`super::Vcpu::run`] return [`super::Stop::Interrupted`] by
/// its next poll.
pub fn interrupt() {
    if let Some(thread) = Thread::attached() {
        thread.interrupted.store(true, SeqCst);
        thread.request_stop();
    }
}

/// From now on threads may stall. `wake` sends dbt's own signal to the thread with a given id.
pub fn expect_stalls(wake: fn(i32)) {
    WAKER.get_or_init(|| wake);
}

/// How to wake a thread, if any can be stalled.
pub(super) fn waker() -> Option<fn(i32)> {
    WAKER.get().copied()
}

/// If the thread may be stalled at `pc`, gives the pc that the handler must return to.
pub fn abandon_access(pc: HostAddr) -> Option<HostAddr> {
    waker().and_then(|_| Thread::abandon_access(pc))
}
