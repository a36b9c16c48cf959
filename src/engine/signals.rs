//! What the engine does in a host signal handler: it catches faults in translated code, and asks
//! the thread to stop. It sends no signal of its own, so every signal that arrives is the guest's.

use std::sync::atomic::Ordering::SeqCst;

use super::thread::{HostFault, Thread};
use crate::address::{GuestAddr, HostAddr};

/// The host signals that a fault can raise. They must never be blocked while [`super::Vcpu::run`]
/// runs, and their handler must run on an alternate stack and call [`claim_fault`] first.
pub const ENGINE_SIGNALS: [i32; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGTRAP];

/// If the signal is a fault of translated code, gives the pc that the handler must return to.
/// [`super::Vcpu::run`] then reports it as the guest's.
pub fn claim_fault(signal: i32, code: i32, address: GuestAddr, pc: HostAddr) -> Option<HostAddr> {
    let is_fault = code > 0 && signal != libc::SIGTRAP && ENGINE_SIGNALS.contains(&signal);
    is_fault.then(|| Thread::catch_fault(pc, HostFault { signal, code, address }))?
}

/// Makes this thread's current or next [`super::Vcpu::run`] return [`super::Stop::Interrupted`] by
/// its next poll.
pub fn interrupt() {
    if let Some(thread) = Thread::attached() {
        thread.interrupted.store(true, SeqCst);
        thread.request_stop();
    }
}
