//! `userfaultfd`.
//!
//! Guest addresses are the host's and the structures are alike, so the host's kernel serves it. The
//! danger is a deadlock, since the guest thread that resolves a fault needs dbt's locks in order to
//! run. So nothing may wait for that thread while it holds one:
//!
//! - A thread that stalls in translated code is woken when the engine needs it to leave.
//! - The engine reads code under its lock, so memory is never both executable and able to stall.
//! - `fork`, `mremap` and `munmap` run under the lock of the address space, so their events are
//!   missing, as on a kernel before 4.11.

use crate::address::{GuestAddr, GuestRange};
use crate::engine;
use crate::linux::memory::{has_large_pages, pages};
use crate::linux::procfs::maps;
use crate::linux::sys::kernel::{Errno, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::sys::{inbox, user};
use crate::linux::task::Task;

pub const IOCTL_API: u32 = 0xc018_aa3f;
pub const IOCTL_REGISTER: u32 = 0xc020_aa00;

const FEATURE_EVENT_FORK: u64 = 1 << 1;
const FEATURE_EVENT_REMAP: u64 = 1 << 2;
const FEATURE_EVENT_UNMAP: u64 = 1 << 6;
const MISSING_FEATURES: u64 = FEATURE_EVENT_FORK | FEATURE_EVENT_REMAP | FEATURE_EVENT_UNMAP;
/// The only mode of registration that never holds up a read.
const MODE_WRITE_PROTECT: u64 = 1 << 1;

/// The host would report and fill its own pages, which are only parts of larger ones.
pub fn userfaultfd(_: &mut Task, request: Request) -> SysResult {
    if has_large_pages() { Err(Errno::ENOSYS) } else { request.forward() }
}

/// `UFFDIO_API`, which must come before any other request, however the descriptor was made.
pub fn agree_on_features(request: Request) -> SysResult {
    let mut api: [u64; 3] = user::read(request.address(2))?;
    if api[1] & MISSING_FEATURES != 0 || has_large_pages() {
        // The kernel clears what it refuses.
        return user::write(request.address(2), &[0u64; 3]).and(Err(Errno::EINVAL));
    }
    let result = request.with(2, &mut api).forward();
    api[1] &= !MISSING_FEATURES;
    user::write(request.address(2), &api).and(result)
}

/// `UFFDIO_REGISTER`.
pub fn register(task: &Task, request: Request) -> SysResult {
    let [start, length, mode]: [u64; 3] = user::read(request.address(2))?;
    let range = pages(GuestAddr(start), length).ok_or(Errno::EINVAL)?;
    let can_stall_reads = mode != MODE_WRITE_PROTECT;
    engine::expect_stalls(inbox::pause);
    let mut space = task.process.space();
    if !space.owned().covers(&range) || (can_stall_reads && space.executable().overlaps(&range)) {
        return Err(Errno::EINVAL);
    }
    if can_stall_reads {
        space.may_stall.insert(range);
    }
    drop(space);
    request.forward()
}

/// Fails unless `range` may become executable. dbt does not see a registration end, so it asks the
/// host about any range that has ever had one.
pub fn check_executable(task: &Task, range: &GuestRange) -> SysResult<()> {
    if !task.process.space().may_stall.overlaps(range) {
        return Ok(());
    }
    let overlaps = |part: GuestRange| part.start < range.end && range.start < part.end;
    let areas = maps::detailed_areas(task.process);
    if areas.iter().any(|area| area.can_stall() && overlaps(area.host_range())) {
        return Err(Errno::EACCES);
    }
    task.process.space().may_stall.remove(range.clone());
    Ok(())
}
