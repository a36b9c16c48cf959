//! `mlockall`. It must leave dbt's own memory alone, which would count against the guest's limit.

use libc::{MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT};

use crate::linux::memory::Locking;
use crate::linux::procfs;
use crate::linux::sys::kernel::{self, Errno, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::task::Task;

pub fn mlockall(task: &mut Task, request: Request) -> SysResult {
    let flags = request.int(0);
    if flags & !(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) != 0
        || flags & (MCL_CURRENT | MCL_FUTURE) == 0
    {
        return Err(Errno::EINVAL);
    }
    let locking = if flags & MCL_ONFAULT == 0 { Locking::AtOnce } else { Locking::OnFault };
    kernel::check_memory_locking()?;
    if flags & MCL_CURRENT != 0 {
        let areas = procfs::maps::areas(task.process);
        if areas.is_empty() {
            // With no /proc, the guest's mappings cannot be listed.
            return request.forward();
        }
        areas.iter().try_for_each(|area| locking.apply(&area.host_range()))?;
    }
    task.process.space().future_locking = (flags & MCL_FUTURE != 0).then_some(locking);
    Ok(0)
}

pub fn munlockall(task: &mut Task, request: Request) -> SysResult {
    task.process.space().future_locking = None;
    request.forward()
}
