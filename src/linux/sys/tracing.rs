//! The host's `ptrace`, and the memory of other processes.

use zerocopy::FromZeros;

use super::kernel::{Argument, Errno, SysResult, syscall};
use crate::address::GuestAddr;
use crate::linux::abi::signal::SigInfo;

/// Fails with ESRCH unless the calling thread traces `tid`, and `tid` is stopped.
pub fn event_message(tid: i32) -> SysResult<u64> {
    let mut message = 0u64;
    // SAFETY: the kernel writes one word.
    unsafe { syscall!(ptrace, libc::PTRACE_GETEVENTMSG, tid, 0, &mut message) }.map(|_| message)
}

pub fn signal_info(tid: i32) -> SysResult<SigInfo> {
    let mut info = SigInfo::new_zeroed();
    // SAFETY: the kernel writes one `siginfo_t`.
    unsafe { syscall!(ptrace, libc::PTRACE_GETSIGINFO, tid, 0, &mut info) }.map(|_| info)
}

pub fn resume(tid: i32, signal: i32) -> SysResult<()> {
    // SAFETY: it takes no pointer.
    unsafe { syscall!(ptrace, libc::PTRACE_CONT, tid, 0, signal) }.map(drop)
}

pub fn detach(tid: i32) -> SysResult<()> {
    // SAFETY: it takes no pointer.
    unsafe { syscall!(ptrace, libc::PTRACE_DETACH, tid, 0, 0) }.map(drop)
}

pub fn read(tid: i32, from: GuestAddr, bytes: &mut [u8]) -> SysResult<()> {
    let length = bytes.len() as u64;
    let local = [bytes.register(), length];
    // SAFETY: the kernel writes no more than `bytes`.
    let copied = unsafe { syscall!(process_vm_readv, tid, &local, 1, &[from.0, length], 1, 0) };
    if copied == Ok(length) { Ok(()) } else { Err(Errno::EIO) }
}

/// `tid` is a tracee, and so a thread of another process.
pub fn write(tid: i32, to: GuestAddr, bytes: &[u8]) -> SysResult<()> {
    event_message(tid)?;
    let length = bytes.len() as u64;
    let local = [bytes.register(), length];
    // SAFETY: the kernel only reads this process's memory.
    let copied = unsafe { syscall!(process_vm_writev, tid, &local, 1, &[to.0, length], 1, 0) };
    if copied == Ok(length) { Ok(()) } else { Err(Errno::EIO) }
}
