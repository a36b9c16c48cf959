//! Waiting for descriptors: epoll's events, and the masks that these calls take.

use super::signals::wait_with_mask;
use crate::linux::abi::EpollEvent;
use crate::linux::abi::host::HostEpollEvent;
use crate::linux::abi::signal::SigSet;
use crate::linux::sys::kernel::{Argument, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::sys::user;
use crate::linux::task::Task;

pub fn ppoll(task: &mut Task, request: Request) -> SysResult {
    wait_with_mask(task, request.address(3), request.args[4], |mask| {
        request.with(3, mask).forward()
    })
}

/// For `pselect6` and `io_pgetevents`, whose last argument points to a mask's address and size.
pub fn with_packed_mask(task: &mut Task, request: Request) -> SysResult {
    let [mask, size] = user::read_optional(request.address(5))?.unwrap_or([0u64; 2]);

    let mask = task.pointer(mask);
    wait_with_mask(task, mask, size, |mask| {
        request.with(5, &[mask.register(), SigSet::BYTES]).forward()
    })
}

pub fn epoll_ctl(_: &mut Task, request: Request) -> SysResult {
    if request.int(1) == libc::EPOLL_CTL_DEL {
        return request.forward();
    }
    let event = HostEpollEvent::from(user::read::<EpollEvent>(request.address(3))?);
    request.with(3, &event).forward()
}

/// The host's events are no larger than the guest's. So the host writes them to the guest's array,
/// and they are widened in place from the last to the first.
pub fn epoll_pwait(task: &mut Task, request: Request) -> SysResult {
    let count = wait_with_mask(task, request.address(4), request.args[5], |mask| {
        request.with(4, mask).forward()
    })?;
    let array = request.address(1);
    for index in (0..count).rev() {
        let host: HostEpollEvent = user::read(array + index * size_of::<HostEpollEvent>() as u64)?;
        user::write(array + index * size_of::<EpollEvent>() as u64, &EpollEvent::from(host))?;
    }
    Ok(count)
}
