//! Files and descriptors: the guest's open flags and `stat`, and the descriptors that tools keep.

use std::os::fd::AsRawFd;

use super::{paths, seccomp, userfaults};
use crate::address::GuestAddr;
use crate::linux::abi::host::{open_flags_to_guest, open_flags_to_host};
use crate::linux::abi::{OpenHow, Stat};
use crate::linux::files::busy;
use crate::linux::files::sysroot::LastLink;
use crate::linux::observe::Bequest;
use crate::linux::procfs;
use crate::linux::sys::kernel::{self, Errno, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::sys::user;
use crate::linux::task::Task;

pub fn openat(task: &mut Task, request: Request) -> SysResult {
    let flags = open_flags_to_host(request.args[2]);
    open(task, request, flags, true, |request, flags| request.with(2, flags).forward())
}

pub fn openat2(task: &mut Task, request: Request) -> SysResult {
    let size = size_of::<OpenHow>();
    let how: OpenHow = user::read_extensible(request.address(2), request.args[3], size as u64)?;
    // A caller that restricts the lookup must get the kernel's own.
    open(task, request, open_flags_to_host(how.flags), how.resolve == 0, |request, flags| {
        request.with(2, &OpenHow { flags, ..how }).with(3, size).forward()
    })
}

/// Opens the path in argument 1 through `call`, which is given the host's `flags`.
fn open(
    task: &Task,
    request: Request,
    flags: u64,
    may_redirect: bool,
    call: impl Fn(Request, u64) -> SysResult,
) -> SysResult {
    let has = |flag: i32| flags & flag as u64 != 0;
    let mut owes_truncation = false;
    let mut open = |request: Request| {
        // A program that may be running is truncated only once it has proved not to be. That is
        // done through the new descriptor, unless it is read-only.
        let truncates = has(libc::O_TRUNC) && !has(libc::O_PATH);
        if truncates && !has(libc::O_ACCMODE) {
            refuse_if_running(request.int(0), request.address(1))?;
        }
        let status = || kernel::status(request.int(0), &user::read_path(request.address(1))?);
        owes_truncation = truncates
            && has(libc::O_ACCMODE)
            && status().is_ok_and(|status| busy::could_be_running(&status));
        call(request, if owes_truncation { flags & !(libc::O_TRUNC as u64) } else { flags })
    };
    let last = paths::last_link(flags as i32, libc::O_NOFOLLOW);
    let file = if may_redirect {
        paths::with_redirected(task, request, last, open)
    } else {
        open(request)
    }? as i32;
    if has(libc::O_PATH | libc::O_DIRECTORY) {
        return Ok(file as u64);
    }
    let check = |status: libc::stat| {
        if !has(libc::O_ACCMODE) {
            return procfs::substitute(task, file, &status, flags as i32, &request);
        }
        if busy::could_be_running(&status) && busy::is_running(file) {
            return Err(Errno::ETXTBSY);
        }
        procfs::note_writable(task.process, file, &status);
        if owes_truncation { kernel::truncate(file) } else { Ok(()) }
    };
    kernel::status(file, c"")
        .map_or(Ok(()), check)
        .inspect_err(|_| kernel::close(file))
        .map(|()| file as u64)
}

pub fn truncate(task: &mut Task, request: Request) -> SysResult {
    paths::with_redirected(task, request, LastLink::Follow, |request| {
        refuse_if_running(libc::AT_FDCWD, request.address(0))?;
        request.forward()
    })
}

/// Fails with ETXTBSY if `path` names a running program that could otherwise be truncated.
fn refuse_if_running(folder: i32, path: GuestAddr) -> SysResult<()> {
    let is_running = || {
        let path = user::read_path(path).ok()?;
        kernel::status(folder, &path).ok().filter(busy::could_be_running)?;
        kernel::access(folder, &path, libc::W_OK).ok()?;
        Some(busy::is_running(kernel::open(folder, &path, libc::O_RDONLY).ok()?.as_raw_fd()))
    };
    if is_running() == Some(true) { Err(Errno::ETXTBSY) } else { Ok(()) }
}

/// `write` and `writev`.
pub fn write(task: &mut Task, request: Request) -> SysResult {
    request.forward().inspect(|&written| note_write(task, request.int(0), None, written))
}

/// `pwrite64`, `pwritev` and `pwritev2`, for the last of which -1 means the file's position.
pub fn write_at(task: &mut Task, request: Request) -> SysResult {
    let offset = Some(request.args[3]).filter(|&offset| offset != u64::MAX);
    request.forward().inspect(|&written| note_write(task, request.int(0), offset, written))
}

/// The kernel flushes the instruction cache after a write to /proc/PID/mem, so a program that patches
/// its own code or a tracee's that way need not. With no `offset`, the write moved the position.
fn note_write(task: &Task, descriptor: i32, offset: Option<u64>, written: u64) {
    let process = task.process;
    let is_own = procfs::is_own_writable_memory(descriptor);
    if is_own || process.tracees.is_used() && procfs::is_memory(descriptor) {
        let moved = || Some(kernel::position(descriptor).ok()?.wrapping_sub(written));
        let start = GuestAddr(offset.or_else(moved).unwrap_or_default()).untagged();
        if is_own {
            process.space().contents_changed(&(start..start + written));
        } else {
            process.tracees.note_write(start..start + written);
        }
    }
}

pub fn ioctl(task: &mut Task, request: Request) -> SysResult {
    const TIOCGPTPEER: u32 = libc::TIOCGPTPEER as u32;
    match request.int(1) as u32 {
        TIOCGPTPEER => request.with(2, open_flags_to_host(request.args[2])).forward(),
        seccomp::IOCTL_NOTIF_RECV => seccomp::receive_notification(request),
        seccomp::IOCTL_NOTIF_SEND => seccomp::send_answer(request),
        userfaults::IOCTL_API => userfaults::agree_on_features(request),
        userfaults::IOCTL_REGISTER => userfaults::register(task, request),
        _ => request.forward(),
    }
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
    with_stat(request.address(1), |host| request.with(1, host).forward())
}

pub fn fstatat(task: &mut Task, request: Request) -> SysResult {
    with_stat(request.address(2), |host| paths::status(task, request, host))
}

fn with_stat(to: GuestAddr, call: impl FnOnce(&mut libc::stat) -> SysResult) -> SysResult {
    let mut host = kernel::blank_status();
    call(&mut host)?;
    user::write(to, &Stat::from(host)).map(|()| 0)
}

/// The descriptors that belong to dbt's tools, such as `--strace`.
fn tools_descriptors(task: &Task) -> impl Iterator<Item = i32> {
    let bequeathed = task.bequest.into_iter().flat_map(Bequest::descriptors);
    task.process.observers.descriptors.iter().copied().chain(bequeathed)
}

fn belongs_to_tool(task: &Task, descriptor: i32) -> bool {
    tools_descriptors(task).any(|kept| kept == descriptor)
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
    let kept =
        tools_descriptors(task).map(|kept| kept as u32).find(|kept| (first..=last).contains(kept));
    let Some(kept) = kept else {
        return request.forward();
    };
    if first < kept {
        close_range(task, request.with(1, kept - 1))?;
    }
    if kept < last { close_range(task, request.with(0, kept + 1)) } else { Ok(0) }
}
