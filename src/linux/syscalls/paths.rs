//! Calls that take paths, which may lead into the sysroot or to the guest's own executable.

use std::ffi::CString;
use std::os::fd::{AsRawFd, OwnedFd};

use super::Request;
use crate::linux::kernel::{Errno, SysResult};
use crate::linux::observe::Arg;
use crate::linux::process::process;
use crate::linux::sysroot::LastLink;
use crate::linux::thread::Thread;
use crate::linux::{handover, procfs, user};

pub fn follow(_: &mut Thread, request: Request) -> SysResult {
    forward(request, LastLink::Follow)
}

pub fn keep_link(_: &mut Thread, request: Request) -> SysResult {
    forward(request, LastLink::Keep)
}

/// For a call with `AT_` flags as its argument `FLAGS`.
pub fn by_flags<const FLAGS: usize>(_: &mut Thread, request: Request) -> SysResult {
    forward(request, last_link(request.int(FLAGS), libc::AT_SYMLINK_NOFOLLOW))
}

/// For those few that follow a link only if they are told to.
pub fn follow_if_asked<const FLAGS: usize>(_: &mut Thread, request: Request) -> SysResult {
    forward(request, last_link(!request.int(FLAGS), libc::AT_SYMLINK_FOLLOW))
}

pub fn last_link(flags: i32, no_follow: i32) -> LastLink {
    if flags & no_follow == 0 { LastLink::Follow } else { LastLink::Keep }
}

/// `last` is for the first path. No call follows a link at the end of its second.
pub fn forward(mut request: Request, mut last: LastLink) -> SysResult {
    let mut redirected: [Option<Redirected>; 6] = Default::default();
    for (index, _) in
        request.row.signature.args.iter().enumerate().filter(|&(_, &kind)| kind == Arg::Path)
    {
        let last = std::mem::replace(&mut last, LastLink::Keep);
        redirected[index] = redirect(&request, index, last)?;
        if let Some(Redirected { path, .. }) = &redirected[index] {
            request = request.with(index, path.as_c_str());
        }
    }
    request.forward()
}

/// For a call after which /proc may be gone, and with it the usual way to exec dbt again.
pub fn change_root(_: &mut Thread, request: Request) -> SysResult {
    if !process().relaunch.through_kernel {
        handover::pin_own_file();
    }
    forward(request, LastLink::Follow)
}

/// A path to give the host in place of the guest's.
struct Redirected {
    path: CString,
    /// The descriptor that the path goes through, if any.
    _descriptor: Option<OwnedFd>,
}

/// A path that cannot be read is left for the kernel to judge: some calls take a null one.
fn redirect(request: &Request, index: usize, last: LastLink) -> SysResult<Option<Redirected>> {
    let has_folder = index > 0 && request.row.signature.args[index - 1] == Arg::Dir;
    let folder = if has_folder { request.int(index - 1) } else { libc::AT_FDCWD };
    let address = Some(request.address(index)).filter(|address| address.0 != 0);
    let Some(path) = address.and_then(|address| user::read_path(address).ok()) else {
        return Ok(None);
    };
    if last == LastLink::Follow && procfs::is_own_executable(folder, &path) {
        return own_executable().map(Some);
    }
    Ok(process().redirect(&path, last).map(|path| Redirected { path, _descriptor: None }))
}

fn own_executable() -> SysResult<Redirected> {
    // The lowest free number is left for the descriptor that the guest's call may return.
    let lowest = process().executable.reach()?;
    let descriptor = rustix::io::fcntl_dupfd_cloexec(&lowest, lowest.as_raw_fd()).unwrap_or(lowest);
    let path = procfs::descriptor_link(descriptor.as_raw_fd());
    Ok(Redirected { path, _descriptor: Some(descriptor) })
}

pub fn readlinkat(_: &mut Thread, request: Request) -> SysResult {
    if !procfs::is_own_executable(request.int(0), &user::read_path(request.address(1))?) {
        return forward(request, LastLink::Keep);
    }
    let room =
        usize::try_from(request.int(3)).ok().filter(|&room| room > 0).ok_or(Errno::EINVAL)?;
    let target = process().executable.name().to_bytes();
    let target = &target[..target.len().min(room)];
    user::write(request.address(2), target).map(|()| target.len() as u64)
}
