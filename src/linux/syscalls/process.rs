//! A process's end, limits and personality, and the name of its kernel.

use zerocopy::FromZeros;

use crate::linux::abi::SystemNames;
use crate::linux::loader::handover;
use crate::linux::sys::kernel::{Errno, SysResult};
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
    let mut names = SystemNames::new_zeroed();
    request.with(0, &mut names).forward()?;
    let SystemNames { release, machine, .. } = &mut names;
    for (field, text) in [(release, task.process.release.as_deref()), (machine, Some("aarch64"))] {
        if let Some(text) = text {
            let mut bytes = text.bytes().take(field.len() - 1);
            field.fill_with(|| bytes.next().unwrap_or(0));
        }
    }
    user::write(request.address(0), &names).map(|()| 0)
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

/// Landlock may forbid running dbt's own file, which the guest's next exec needs.
pub fn landlock_restrict_self(task: &mut Task, request: Request) -> SysResult {
    task.process.pin_dbt();
    request.forward().inspect(|_| handover::note_confinement())
}
