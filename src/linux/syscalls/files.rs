//! Files and descriptors: the guest's open flags and `stat`, and the descriptors that tools keep.

use super::paths;
use crate::linux::abi::host::{open_flags_to_guest, open_flags_to_host};
use crate::linux::abi::{OpenHow, Stat};
use crate::linux::procfs;
use crate::linux::sys::kernel::{self, Errno, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::sys::user;
use crate::linux::task::Task;

pub fn openat(task: &mut Task, request: Request) -> SysResult {
    let flags = open_flags_to_host(request.args[2]);
    opened(
        task,
        &request,
        paths::forward(
            task,
            request.with(2, flags),
            paths::last_link(flags as i32, libc::O_NOFOLLOW),
        )?,
        flags,
    )
}

pub fn openat2(task: &mut Task, request: Request) -> SysResult {
    let mut how: OpenHow =
        user::read_extensible(request.address(2), request.args[3], size_of::<OpenHow>() as u64)?;
    how.flags = open_flags_to_host(how.flags);
    let request = request.with(2, &how).with(3, size_of::<OpenHow>());
    // A caller that restricts the lookup must get the kernel's own.
    let last = paths::last_link(how.flags as i32, libc::O_NOFOLLOW);
    opened(
        task,
        &request,
        if how.resolve == 0 { paths::forward(task, request, last) } else { request.forward() }?,
        how.flags,
    )
}

fn opened(task: &Task, request: &Request, descriptor: u64, host_flags: u64) -> SysResult {
    let close = |_: &Errno| kernel::close(descriptor as i32);
    procfs::substitute(
        task.process,
        descriptor as i32,
        host_flags as i32,
        request.int(0),
        request.address(1),
    )
    .inspect_err(close)
    .map(|()| descriptor)
}

/// For a call with open flags as its argument `FLAGS`.
pub fn with_open_flags<const FLAGS: usize>(_: &mut Task, request: Request) -> SysResult {
    request.with(FLAGS, open_flags_to_host(request.args[FLAGS])).forward()
}

pub fn fcntl(task: &mut Task, request: Request) -> SysResult {
    match request.int(1) {
        libc::F_GETFL => request.forward().map(open_flags_to_guest),
        libc::F_SETFL => with_open_flags::<2>(task, request),
        _ => request.forward(),
    }
}

pub fn fstat(_: &mut Task, request: Request) -> SysResult {
    with_stat(request, 1, |request| request.forward())
}

pub fn fstatat(task: &mut Task, request: Request) -> SysResult {
    with_stat(request, 2, |request| paths::by_flags::<3>(task, request))
}

fn with_stat(request: Request, index: usize, call: impl FnOnce(Request) -> SysResult) -> SysResult {
    let mut host = kernel::blank_status();
    call(request.with(index, &mut host))?;
    user::write(request.address(index), &Stat::from(host)).map(|()| 0)
}

/// Whether a descriptor belongs to one of dbt's tools, such as `--strace`.
fn belongs_to_tool(task: &Task, descriptor: i32) -> bool {
    task.process.observers.descriptors.contains(&descriptor)
}

pub fn close(task: &mut Task, request: Request) -> SysResult {
    if belongs_to_tool(task, request.int(0)) {
        return Err(Errno::EBADF);
    }
    // A `close` that fails with EINTR has still closed the descriptor, so it must not be restarted.
    request.forward().or_else(|error| if error == Errno::EINTR { Ok(0) } else { Err(error) })
}

pub fn dup3(task: &mut Task, request: Request) -> SysResult {
    if belongs_to_tool(task, request.int(1)) { Err(Errno::EBADF) } else { request.forward() }
}

/// Closes the ranges on either side of each descriptor that a tool keeps.
pub fn close_range(task: &mut Task, request: Request) -> SysResult {
    let [first, last] = [0, 1].map(|index| request.int(index) as u32);
    let mut kept = task.process.observers.descriptors.iter().map(|&descriptor| descriptor as u32);
    let Some(kept) = kept.find(|descriptor| (first..=last).contains(descriptor)) else {
        return request.forward();
    };
    if first < kept {
        close_range(task, request.with(1, kept - 1))?;
    }
    if kept < last { close_range(task, request.with(0, kept + 1)) } else { Ok(0) }
}
