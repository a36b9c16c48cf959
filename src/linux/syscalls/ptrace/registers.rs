//! A tracee's register sets and syscall, in the layouts of arm64 Linux.

use libc::*;
use zerocopy::IntoBytes;

use super::scalable;
use crate::address::GuestAddr;
use crate::guest::scalable::VectorLength;
use crate::linux::abi::{AUDIT_ARCH_AARCH64, IoVector};
use crate::linux::sys::kernel::{self, Errno, SysResult};
use crate::linux::sys::user;
use crate::linux::task::tracee::StopRecord;

const NT_ARM_TLS: i32 = 0x401;
const NT_ARM_HW_BREAK: i32 = 0x402;
const NT_ARM_HW_WATCH: i32 = 0x403;
const NT_ARM_SYSTEM_CALL: i32 = 0x404;
const NT_ARM_SVE: i32 = 0x405;
const NT_ARM_PAC_MASK: i32 = 0x406;

/// The start of `struct user_hwdebug_state` for ARMv8 with no hardware breakpoints or watchpoints.
const NO_DEBUG_REGISTERS: [u32; 2] = [6 << 8, 0];

fn register_set(record: &mut StopRecord, kind: i32) -> SysResult<&mut [u8]> {
    match kind {
        NT_PRSTATUS => Ok(record.general.as_mut_bytes()),
        NT_PRFPREG => Ok(record.vectors.as_mut_bytes()),
        NT_ARM_TLS => Ok(record.tls.as_mut_bytes()),
        NT_ARM_SYSTEM_CALL => Ok(record.syscall.as_mut_bytes()),
        _ => Err(Errno::EINVAL),
    }
}

/// Cuts the `iovec` at `vector` down to `length` bytes, and returns what it then names.
fn buffer(vector: GuestAddr, length: usize) -> SysResult<(GuestAddr, usize)> {
    let IoVector { iov_base, iov_len } = user::read(vector)?;
    if !iov_len.is_multiple_of(4) {
        return Err(Errno::EINVAL);
    }
    let iov_len = iov_len.min(length as u64);
    user::write(vector, &IoVector { iov_base, iov_len })?;
    Ok((GuestAddr(iov_base), iov_len as usize))
}

/// Copies as much of a register set as fits to the buffer that the `iovec` at `vector` names.
pub fn copy_out(bytes: &[u8], vector: GuestAddr) -> SysResult<()> {
    let (start, length) = buffer(vector, bytes.len())?;
    user::write(start, &bytes[..length])
}

pub fn get(record: &mut StopRecord, kind: i32, vector: GuestAddr) -> SysResult<()> {
    match kind {
        NT_ARM_HW_BREAK | NT_ARM_HW_WATCH => copy_out(NO_DEBUG_REGISTERS.as_bytes(), vector),
        NT_ARM_SVE => copy_out(&scalable::get(record)?, vector),
        NT_ARM_PAC_MASK if record.scalable.signature_bits != 0 => {
            copy_out([record.scalable.signature_bits; 2].as_bytes(), vector)
        }
        _ => copy_out(register_set(record, kind)?, vector),
    }
}

pub fn set(record: &mut StopRecord, kind: i32, vector: GuestAddr) -> SysResult<()> {
    if kind == NT_ARM_SVE {
        let (start, length) = buffer(vector, scalable::set_bytes(VectorLength::LONGEST))?;
        let mut bytes = vec![0; length];
        user::read_bytes(start, &mut bytes)?;
        return scalable::set(record, &bytes);
    }
    let bytes = register_set(record, kind)?;
    let (start, length) = buffer(vector, bytes.len())?;
    user::read_bytes(start, &mut bytes[..length])
}

/// `struct ptrace_syscall_info`, and how many of its bytes this kind of stop fills.
pub fn syscall_info(record: &StopRecord, is_own_stop: bool) -> ([u64; 11], usize) {
    let kind = if is_own_stop { record.syscall_stop as u8 } else { PTRACE_SYSCALL_INFO_NONE };
    let mut words = [0; 11];
    words[0] = u64::from(kind) | u64::from(AUDIT_ARCH_AARCH64) << 32;
    (words[1], words[2]) = (record.general[StopRecord::PC], record.general[StopRecord::SP]);
    if kind == PTRACE_SYSCALL_INFO_EXIT {
        let result = record.general[0];
        (words[3], words[4]) = (result, kernel::decode(result as i64).is_err().into());
    } else {
        (words[3], words[10]) = (record.syscall as u64, record.message);
        words[4..10].copy_from_slice(&record.general[..6]);
    }
    let length = match kind {
        PTRACE_SYSCALL_INFO_ENTRY => 80,
        PTRACE_SYSCALL_INFO_EXIT => 33,
        PTRACE_SYSCALL_INFO_SECCOMP => 84,
        _ => 24,
    };
    (words, length)
}
