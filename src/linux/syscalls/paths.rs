//! Calls that take paths, which may lead into the sysroot or to the guest's own executable.

use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use crate::linux::files::descriptor_link;
use crate::linux::files::sysroot::{Found, LastLink};
use crate::linux::observe::Arg;
use crate::linux::procfs::{self, ExecutableLink};
use crate::linux::sys::kernel::{Errno, SysResult};
use crate::linux::sys::pinned::memory_file;
use crate::linux::sys::request::Request;
use crate::linux::sys::user;
use crate::linux::task::Task;

pub fn follow(task: &mut Task, request: Request) -> SysResult {
    forward(task, request, LastLink::Follow)
}

pub fn keep_link(task: &mut Task, request: Request) -> SysResult {
    forward(task, request, LastLink::Keep)
}

/// For a call with `AT_` flags as its argument `FLAGS`.
pub fn by_flags<const FLAGS: usize>(task: &mut Task, request: Request) -> SysResult {
    forward(task, request, last_link(request.int(FLAGS), libc::AT_SYMLINK_NOFOLLOW))
}

/// For a call that has a bit of its own for `AT_SYMLINK_NOFOLLOW`, in its argument `FLAGS`.
pub fn follow_unless<const FLAGS: usize, const NO_FOLLOW: u32>(
    task: &mut Task,
    request: Request,
) -> SysResult {
    forward(task, request, last_link(request.int(FLAGS), NO_FOLLOW as i32))
}

/// For those few that follow a link only if they are told to.
pub fn follow_if_asked<const FLAGS: usize>(task: &mut Task, request: Request) -> SysResult {
    forward(task, request, last_link(!request.int(FLAGS), libc::AT_SYMLINK_FOLLOW))
}

pub fn last_link(flags: i32, no_follow: i32) -> LastLink {
    if flags & no_follow == 0 { LastLink::Follow } else { LastLink::Keep }
}

/// Makes the call with its paths redirected. `last` applies to the first path, since no call
/// follows a link at the end of its second.
pub fn forward(task: &Task, request: Request, last: LastLink) -> SysResult {
    with_redirected(task, request, last, |request| request.forward())
}

/// Like [`forward`], but leaves it to `call` to make the call.
pub fn with_redirected(
    task: &Task,
    request: Request,
    mut last: LastLink,
    call: impl FnOnce(Request) -> SysResult,
) -> SysResult {
    let mut redirected: [Option<Redirected>; 6] = Default::default();
    for (index, &kind) in request.signature.args.iter().enumerate() {
        if kind == Arg::Path {
            let last = std::mem::replace(&mut last, LastLink::Keep);
            redirected[index] = redirect(task, &request, index, last)?;
        }
    }
    let paths = redirected
        .iter()
        .enumerate()
        .filter_map(|(index, found)| Some((index, &*found.as_ref()?.path)));
    call(paths.fold(request, |request, (index, path)| request.with(index, path)))
}

/// `newfstatat`, into the host's structure. Builds and imports make this call more than any other,
/// so it takes the status that a search of the sysroot finds on its way.
pub fn status(task: &Task, request: Request, status: &mut libc::stat) -> SysResult {
    let Some(path) = readable_path(&request, 1) else { return request.with(2, status).forward() };
    let last = last_link(request.int(3), libc::AT_SYMLINK_NOFOLLOW);
    if let Some(redirected) = stand_in(task, request.int(0), &path, last)? {
        return request.with(1, &*redirected.path).with(2, status).forward();
    }
    let is_plain = request.int(3) & !libc::AT_SYMLINK_NOFOLLOW == 0;
    match task.process.sysroot.as_ref().and_then(|root| root.search(&path, last, is_plain)) {
        Some(Found { status: Some(known), .. }) => {
            *status = known;
            Ok(0)
        }
        Some(found) => request.with(1, &*found.path).with(2, status).forward(),
        None => request.with(2, status).forward(),
    }
}

/// For a call after which /proc may be gone, and with it the usual way to exec dbt again.
pub fn change_root(task: &mut Task, request: Request) -> SysResult {
    task.process.pin_dbt();
    forward(task, request, LastLink::Follow)
}

/// A path to give the host in place of the guest's.
struct Redirected {
    path: CString,
    /// The descriptor that the path goes through, if any.
    _descriptor: Option<OwnedFd>,
}

/// A path that cannot be read is left for the kernel to judge: some calls take a null one.
fn readable_path(request: &Request, index: usize) -> Option<CString> {
    let address = Some(request.address(index)).filter(|address| address.0 != 0)?;
    user::read_path(address).ok()
}

fn redirect(
    task: &Task,
    request: &Request,
    index: usize,
    last: LastLink,
) -> SysResult<Option<Redirected>> {
    let has_folder = index > 0 && request.signature.args[index - 1] == Arg::Dir;
    let folder = if has_folder { request.int(index - 1) } else { libc::AT_FDCWD };
    let Some(path) = readable_path(request, index) else { return Ok(None) };
    let in_sysroot = || task.process.redirect(&path, last).map(Redirected::named);
    Ok(stand_in(task, folder, &path, last)?.or_else(in_sysroot))
}

/// What takes the place of a file in /proc or /sys that would show dbt or the host's CPU.
fn stand_in(
    task: &Task,
    folder: RawFd,
    path: &CStr,
    last: LastLink,
) -> SysResult<Option<Redirected>> {
    if last == LastLink::Keep {
        return Ok(None);
    }
    Ok(match procfs::executable(folder, path) {
        Some(ExecutableLink::Own) => Some(Redirected::to(task.process.executable.reach()?)),
        Some(ExecutableLink::OfOtherGuest(path)) => Some(Redirected::named(path)),
        None => match procfs::sysfs::cpu_file(task.process.cpu, folder, path) {
            Some(text) => Some(Redirected::to(memory_file(c"sys", text.as_bytes())?.into())),
            None => None,
        },
    })
}

impl Redirected {
    fn named(path: CString) -> Self {
        Self { path, _descriptor: None }
    }

    fn to(file: OwnedFd) -> Self {
        // The lowest free number is left for the descriptor that the guest's call may return.
        let descriptor = rustix::io::fcntl_dupfd_cloexec(&file, file.as_raw_fd()).unwrap_or(file);
        Self { path: descriptor_link(descriptor.as_raw_fd()), _descriptor: Some(descriptor) }
    }
}

pub fn readlinkat(task: &mut Task, request: Request) -> SysResult {
    let target = match procfs::executable(request.int(0), &user::read_path(request.address(1))?) {
        Some(ExecutableLink::Own) => task.process.executable.name().into(),
        Some(ExecutableLink::OfOtherGuest(path)) => path,
        None => return forward(task, request, LastLink::Keep),
    };
    let room =
        usize::try_from(request.int(3)).ok().filter(|&room| room > 0).ok_or(Errno::EINVAL)?;
    let target = target.to_bytes();
    let target = &target[..target.len().min(room)];
    user::write(request.address(2), target).map(|()| target.len() as u64)
}
