//! `mlockall`, which must leave dbt's own memory alone: that is large, and would count against the guest's limit.

use libc::{MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT};

use super::Request;
use crate::linux::kernel::{Errno, SysResult, syscall};
use crate::linux::memory::Locking;
use crate::linux::process::process;
use crate::linux::procfs;
use crate::linux::thread::Thread;

pub fn mlockall(_: &mut Thread, request: Request) -> SysResult {
    let flags = request.int(0);
    if flags & !(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) != 0
        || flags & (MCL_CURRENT | MCL_FUTURE) == 0
    {
        return Err(Errno::EINVAL);
    }
    let locking = if flags & MCL_ONFAULT == 0 { Locking::AtOnce } else { Locking::OnFault };
    // SAFETY: it locks nothing, and fails only if the process may lock nothing at all.
    unsafe { syscall!(mlock, 0, 0) }?;
    if flags & MCL_CURRENT != 0 {
        let areas = procfs::areas();
        if areas.is_empty() {
            // With no /proc, there is no telling the guest's mappings from dbt's.
            return request.forward();
        }
        areas.iter().try_for_each(|area| locking.apply(&area.range))?;
    }
    process().space().future_locking = (flags & MCL_FUTURE != 0).then_some(locking);
    Ok(0)
}

pub fn munlockall(_: &mut Thread, request: Request) -> SysResult {
    process().space().future_locking = None;
    request.forward()
}
