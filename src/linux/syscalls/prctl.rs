//! `prctl`. dbt serves the options that concern the guest's CPU or state that dbt keeps, and the
//! host serves the rest.

use libc::{PR_GET_TSC, PR_SET_TSC, PR_TSC_ENABLE};
use zerocopy::IntoBytes;

use super::seccomp;
use crate::linux::abi::prctl::*;
use crate::linux::memory::Denial;
use crate::linux::sys::kernel::{self, Errno, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::sys::user;
use crate::linux::task::Task;

pub fn prctl(task: &mut Task, request: Request) -> SysResult {
    let zero_from = |index: usize| request.args[index..5].iter().all(|&arg| arg == 0);
    match request.int(0) {
        PR_SET_TAGGED_ADDR_CTRL if request.args[1] <= PR_TAGGED_ADDR_ENABLE && zero_from(2) => {
            task.takes_tagged_pointers = request.args[1] == PR_TAGGED_ADDR_ENABLE;
            Ok(0)
        }
        PR_GET_TAGGED_ADDR_CTRL if zero_from(1) => Ok(task.takes_tagged_pointers.into()),
        PR_SVE_SET_VL => task.set_length(request.args[1]),
        PR_SVE_GET_VL => task.describe_length(),
        PR_PAC_RESET_KEYS if zero_from(2) => task.reset_keys(request.args[1]),
        PR_PAC_SET_ENABLED_KEYS if zero_from(3) => {
            task.enable_keys(request.args[1], request.args[2])
        }
        PR_PAC_GET_ENABLED_KEYS if zero_from(1) => task.enabled_keys(),
        PR_GET_AUXV if zero_from(3) => {
            let auxv = task.process.stack.auxv.as_bytes();
            user::write(request.address(1), &auxv[..auxv.len().min(request.args[2] as usize)])
                .map(|()| auxv.len() as u64)
        }
        libc::PR_GET_PDEATHSIG if task.dies_with_parent => {
            user::write(request.address(1), &0i32).map(|()| 0)
        }
        libc::PR_SET_PDEATHSIG => request.forward().inspect(|_| task.dies_with_parent = false),
        libc::PR_SET_MM => describe_memory(request),
        libc::PR_GET_SECCOMP => Ok(task.seccomp.mode().into()),
        libc::PR_SET_SECCOMP => {
            seccomp::set_mode(task, request.args[1], task.pointer(request.args[2]))
        }
        libc::PR_GET_MDWE if zero_from(1) => Ok(task.process.space().denial as u64),
        libc::PR_SET_MDWE if zero_from(2) => deny_write_execute(task, request.args[1]),
        // The counter can always be read, and cannot be made to fault.
        PR_GET_TSC => user::write(request.address(1), &PR_TSC_ENABLE).map(|()| 0),
        PR_SET_TSC if request.int(1) == PR_TSC_ENABLE => Ok(0),
        // These have bad arguments if they get here, and the host must not act on them.
        PR_SET_TAGGED_ADDR_CTRL
        | PR_GET_TAGGED_ADDR_CTRL
        | PR_PAC_RESET_KEYS
        | PR_PAC_SET_ENABLED_KEYS
        | PR_PAC_GET_ENABLED_KEYS
        | PR_SET_TSC
        | libc::PR_SET_MDWE => Err(Errno::EINVAL),
        // The host may have these, but the guest's kernel and CPU do not.
        PR_SET_SYSCALL_USER_DISPATCH
        | PR_SME_SET_VL
        | PR_SME_GET_VL
        | PR_GET_SHADOW_STACK_STATUS..=PR_LOCK_SHADOW_STACK_STATUS => Err(Errno::EINVAL),
        _ => request.forward(),
    }
}

/// `PR_SET_MDWE`. Once set, the denial cannot be changed.
fn deny_write_execute(task: &Task, bits: u64) -> SysResult {
    let denials = [Denial::None, Denial::Inherited, Denial::NotInherited];
    let wanted = denials.into_iter().find(|&denial| denial as u64 == bits).ok_or(Errno::EINVAL)?;
    let mut space = task.process.space();
    if ![Denial::None, wanted].contains(&space.denial) {
        return Err(Errno::EPERM);
    }
    space.denial = wanted;
    Ok(0)
}

/// `PR_SET_MM`. The break that the kernel knows belongs to dbt's libc, and must stay where it is.
fn describe_memory(request: Request) -> SysResult {
    const MAP_WORDS: usize = 13;
    const BREAK_WORDS: std::ops::Range<usize> = 4..6;
    match request.int(1) {
        libc::PR_SET_MM_START_BRK | libc::PR_SET_MM_BRK => Err(Errno::EPERM),
        libc::PR_SET_MM_MAP if request.args[3] == size_of::<[u64; MAP_WORDS]>() as u64 => {
            let mut map: [u64; MAP_WORDS] = user::read(request.address(2))?;
            map[BREAK_WORDS].fill(kernel::host_break());
            request.with(2, &mut map).forward()
        }
        _ => request.forward(),
    }
}
