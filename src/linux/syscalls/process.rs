//! Ending, naming and controlling a process.

use zerocopy::IntoBytes;

use super::seccomp;
use crate::linux::abi::{
    PR_GET_AUXV, PR_GET_TAGGED_ADDR_CTRL, PR_SET_SYSCALL_USER_DISPATCH, PR_SET_TAGGED_ADDR_CTRL,
    PR_TAGGED_ADDR_ENABLE,
};
use crate::linux::loader::handover;
use crate::linux::memory::Denial;
use crate::linux::sys::kernel::{self, Errno, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::sys::user;
use crate::linux::task::Task;

pub fn exit(task: &mut Task, request: Request) -> SysResult {
    task.exit(request.int(0))
}

pub fn exit_group(task: &mut Task, request: Request) -> SysResult {
    task.exit_process(request.int(0))
}

/// For a call whose argument `RESOURCE` names a limit, and whose next one may set it.
pub fn set_limit<const RESOURCE: usize>(task: &mut Task, request: Request) -> SysResult {
    let result = request.forward()?;
    if request.int(RESOURCE) == libc::RLIMIT_CORE as i32 && request.args[RESOURCE + 1] != 0 {
        task.signals.actions().watch_if_cores_are_allowed();
    }
    Ok(result)
}

pub fn uname(task: &mut Task, request: Request) -> SysResult {
    const FIELD_BYTES: usize = 65;
    let mut fields = [[0u8; FIELD_BYTES]; 6];
    request.with(0, &mut fields).forward()?;
    let [_, _, release, _, machine, _] = &mut fields;
    for (field, text) in [(release, task.process.release.as_deref()), (machine, Some("aarch64"))] {
        if let Some(text) = text {
            let mut bytes = text.bytes().take(FIELD_BYTES - 1);
            field.fill_with(|| bytes.next().unwrap_or(0));
        }
    }
    user::write(request.address(0), &fields).map(|()| 0)
}

/// The host keeps the value. No CPU that dbt models can run 32-bit code, so `PER_LINUX32` is
/// refused.
pub fn personality(task: &mut Task, request: Request) -> SysResult {
    const QUERY: i32 = -1;
    const PER_MASK: i32 = 0xff;
    const PER_LINUX32: i32 = 0x08;
    let wanted = request.int(0);
    if wanted & PER_MASK == PER_LINUX32 {
        return Err(Errno::EINVAL);
    }
    let old = request.forward()?;
    if wanted != QUERY {
        task.read_implies_exec = wanted & libc::READ_IMPLIES_EXEC != 0;
    }
    Ok(old)
}

pub fn prctl(task: &mut Task, request: Request) -> SysResult {
    const PR_SVE_SET_VL: i32 = 50;
    const PR_SVE_GET_VL: i32 = 51;
    const PR_PAC_RESET_KEYS: i32 = 54;
    const PR_PAC_SET_ENABLED_KEYS: i32 = 60;
    const PR_PAC_GET_ENABLED_KEYS: i32 = 61;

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
        // arm64 has no syscall user dispatch.
        PR_SET_SYSCALL_USER_DISPATCH | libc::PR_SET_MDWE => Err(Errno::EINVAL),
        option if HOST_CPU_OPTIONS.contains(&option) => Err(Errno::EINVAL),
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

/// Landlock may forbid running dbt's own file, which the guest's next exec needs.
pub fn landlock_restrict_self(task: &mut Task, request: Request) -> SysResult {
    task.process.pin_dbt();
    request.forward().inspect(|_| handover::note_confinement())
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

/// The options for x86-64's time-stamp counter, and for SVE, pointer authentication, memory tags,
/// SME and shadow stacks, which an arm64 host may have but the guest's CPU lacks.
const HOST_CPU_OPTIONS: [i32; 14] = [25, 26, 50, 51, 54, 55, 56, 60, 61, 63, 64, 74, 75, 76];
