//! Waiting for descriptors: epoll's events, and the masks that these calls take.

use super::signals::wait_with_mask;
use super::{Request, tags};
use crate::address::GuestAddr;
use crate::linux::abi::EpollEvent;
use crate::linux::kernel::{Argument, SysResult};
use crate::linux::signals::SigSet;
use crate::linux::thread::Thread;
use crate::linux::user;

pub fn ppoll(thread: &mut Thread, request: Request) -> SysResult {
    wait_with_mask(thread, request.address(3), request.args[4], |mask| {
        request.with(3, mask).forward()
    })
}

/// For `pselect6` and `io_pgetevents`, whose last argument points to a mask's address and size.
pub fn with_packed_mask(thread: &mut Thread, request: Request) -> SysResult {
    let [mask, size] = user::read_optional(request.address(5))?.unwrap_or([0u64; 2]);
    let mask = if thread.takes_tagged_pointers { tags::strip(mask) } else { mask };
    wait_with_mask(thread, GuestAddr(mask), size, |mask| {
        request.with(5, &[mask.register(), SigSet::BYTES]).forward()
    })
}

pub fn epoll_ctl(_: &mut Thread, request: Request) -> SysResult {
    if request.int(1) == libc::EPOLL_CTL_DEL {
        return request.forward();
    }
    let event = libc::epoll_event::from(user::read::<EpollEvent>(request.address(3))?);
    request.with(3, &event).forward()
}

/// The host's events are no larger than the guest's, so it writes them to the guest's array and they spread out there.
pub fn epoll_pwait(thread: &mut Thread, request: Request) -> SysResult {
    let count = wait_with_mask(thread, request.address(4), request.args[5], |mask| {
        request.with(4, mask).forward()
    })?;
    let array = request.address(1);
    for index in (0..count).rev() {
        let bytes: [u8; size_of::<libc::epoll_event>()] =
            user::read(array + index * size_of::<libc::epoll_event>() as u64)?;
        // SAFETY: any bytes of this size are an event.
        let host: libc::epoll_event = unsafe { std::mem::transmute(bytes) };
        user::write(array + index * size_of::<EpollEvent>() as u64, &EpollEvent::from(host))?;
    }
    Ok(count)
}
