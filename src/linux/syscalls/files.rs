//! Files and descriptors: the guest's open flags and `stat`, and the descriptors that tools keep.

use std::mem;

use super::{Request, paths};
use crate::linux::abi::host::{open_flags_to_guest, open_flags_to_host};
use crate::linux::abi::{OpenHow, Stat};
use crate::linux::kernel::{Errno, SysResult, syscall};
use crate::linux::process::process;
use crate::linux::thread::Thread;
use crate::linux::{procfs, user};

pub fn openat(_: &mut Thread, request: Request) -> SysResult {
    let flags = open_flags_to_host(request.args[2]);
    opened(
        &request,
        paths::forward(request.with(2, flags), paths::last_link(flags as i32, libc::O_NOFOLLOW))?,
        flags,
    )
}

pub fn openat2(_: &mut Thread, request: Request) -> SysResult {
    let mut how: OpenHow =
        user::read_extensible(request.address(2), request.args[3], size_of::<OpenHow>() as u64)?;
    how.flags = open_flags_to_host(how.flags);
    let request = request.with(2, &how).with(3, size_of::<OpenHow>());
    // A caller that restricts the lookup must get the kernel's own.
    let last = paths::last_link(how.flags as i32, libc::O_NOFOLLOW);
    opened(
        &request,
        if how.resolve == 0 { paths::forward(request, last) } else { request.forward() }?,
        how.flags,
    )
}

fn opened(request: &Request, descriptor: u64, host_flags: u64) -> SysResult {
    // SAFETY: the guest has not heard of the descriptor yet.
    let close = |_: &Errno| _ = unsafe { syscall!(close, descriptor) };
    procfs::substitute(descriptor as i32, host_flags as i32, request.int(0), request.address(1))
        .inspect_err(close)
        .map(|()| descriptor)
}

/// For a call with open flags as its argument `FLAGS`.
pub fn with_open_flags<const FLAGS: usize>(_: &mut Thread, request: Request) -> SysResult {
    request.with(FLAGS, open_flags_to_host(request.args[FLAGS])).forward()
}

pub fn fcntl(thread: &mut Thread, request: Request) -> SysResult {
    match request.int(1) {
        libc::F_GETFL => request.forward().map(open_flags_to_guest),
        libc::F_SETFL => with_open_flags::<2>(thread, request),
        _ => request.forward(),
    }
}

pub fn fstat(_: &mut Thread, request: Request) -> SysResult {
    with_stat(request, 1, |request| request.forward())
}

pub fn fstatat(thread: &mut Thread, request: Request) -> SysResult {
    with_stat(request, 2, |request| paths::by_flags::<3>(thread, request))
}

fn with_stat(request: Request, index: usize, call: impl FnOnce(Request) -> SysResult) -> SysResult {
    // SAFETY: all zeros is a `stat`.
    let mut host: libc::stat = unsafe { mem::zeroed() };
    call(request.with(index, &mut host))?;
    user::write(request.address(index), &Stat::from(host)).map(|()| 0)
}

fn is_a_tools(descriptor: i32) -> bool {
    process().observers.descriptors.contains(&descriptor)
}

pub fn close(_: &mut Thread, request: Request) -> SysResult {
    if is_a_tools(request.int(0)) {
        return Err(Errno::EBADF);
    }
    // The descriptor is gone even then, so the call must not be made again.
    request.forward().or_else(|error| if error == Errno::EINTR { Ok(0) } else { Err(error) })
}

pub fn dup3(_: &mut Thread, request: Request) -> SysResult {
    if is_a_tools(request.int(1)) { Err(Errno::EBADF) } else { request.forward() }
}

pub fn close_range(_: &mut Thread, request: Request) -> SysResult {
    close_around_tools(request)
}

fn close_around_tools(request: Request) -> SysResult {
    let [first, last] = [0, 1].map(|index| request.int(index) as u32);
    let mut kept = process().observers.descriptors.iter().map(|&descriptor| descriptor as u32);
    let Some(kept) = kept.find(|descriptor| (first..=last).contains(descriptor)) else {
        return request.forward();
    };
    if first < kept {
        close_around_tools(request.with(1, kept - 1))?;
    }
    if kept < last { close_around_tools(request.with(0, kept + 1)) } else { Ok(0) }
}
