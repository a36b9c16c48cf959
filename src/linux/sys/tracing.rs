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

/// The status of a stop of `tid` that no wait has taken yet. It stays there for the next wait.
pub fn unreported_stop(tid: i32) -> Option<i32> {
    let mut info = SigInfo::new_zeroed();
    let options = libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    // SAFETY: the kernel writes one `siginfo_t`.
    unsafe { syscall!(waitid, libc::P_PID, tid, &mut info, options, 0) }.ok()?;
    (info.code == libc::CLD_TRAPPED).then(|| info.status())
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
