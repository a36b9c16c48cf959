//! The requests that copy a tracee's registers and syscall to and from its tracer's memory.

use libc::{
    PTRACE_SYSCALL_INFO_ENTRY, PTRACE_SYSCALL_INFO_EXIT, PTRACE_SYSCALL_INFO_NONE,
    PTRACE_SYSCALL_INFO_SECCOMP,
};

use crate::address::GuestAddr;
use crate::linux::abi::{AUDIT_ARCH_AARCH64, IoVector};
use crate::linux::registers::{MOST_SET_BYTES, NT_ARM_SVE, RegisterSets, unit_bytes};
use crate::linux::sys::kernel::{self, Errno, SysResult};
use crate::linux::sys::user;
use crate::linux::task::tracee::StopRecord;

/// Cuts the `iovec` at `vector` down to `length` bytes, and returns what it then names.
fn buffer(kind: u32, vector: GuestAddr, length: usize) -> SysResult<(GuestAddr, usize)> {
    let IoVector { iov_base, iov_len } = user::read(vector)?;
    if !iov_len.is_multiple_of(unit_bytes(kind) as u64) {
        return Err(Errno::EINVAL);
    }
    let iov_len = iov_len.min(length as u64);
    user::write(vector, &IoVector { iov_base, iov_len })?;
    Ok((GuestAddr(iov_base), iov_len as usize))
}

/// Copies as much of a register set as fits to the buffer that the `iovec` at `vector` names.
pub fn copy_out(kind: u32, set: &[u8], vector: GuestAddr) -> SysResult<()> {
    let (start, length) = buffer(kind, vector, set.len())?;
    user::write(start, &set[..length])
}

/// The reverse of [`copy_out`].
pub fn copy_in(kind: u32, registers: &mut RegisterSets, vector: GuestAddr) -> SysResult<()> {
    // SVE's set can bring a longer vector length, and so be longer than it is now.
    let most = if kind == NT_ARM_SVE { MOST_SET_BYTES } else { registers.get(kind)?.len() };
    let (start, length) = buffer(kind, vector, most)?;
    registers.set(kind, &user::read_array(start, length)?)
}

/// `struct ptrace_syscall_info`, and how many of its bytes this kind of stop fills.
pub fn syscall_info(record: &StopRecord, is_own_stop: bool) -> ([u64; 11], usize) {
    let kind = if is_own_stop { record.syscall_stop as u8 } else { PTRACE_SYSCALL_INFO_NONE };
    let (mut words, general) = ([0; 11], &record.registers.general);
    words[0] = u64::from(kind) | u64::from(AUDIT_ARCH_AARCH64) << 32;
    (words[1], words[2]) = (general.pc, general.sp);
    if kind == PTRACE_SYSCALL_INFO_EXIT {
        let result = general.x[0];
        (words[3], words[4]) = (result, kernel::decode(result as i64).is_err().into());
    } else {
        (words[3], words[10]) = (record.registers.syscall as u64, record.message);
        words[4..10].copy_from_slice(&general.x[..6]);
    }
    let length = match kind {
        PTRACE_SYSCALL_INFO_ENTRY => 80,
        PTRACE_SYSCALL_INFO_EXIT => 33,
        PTRACE_SYSCALL_INFO_SECCOMP => 84,
        _ => 24,
    };
    (words, length)
}
