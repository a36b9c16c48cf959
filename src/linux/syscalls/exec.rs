//! `execve` and `execveat`.
//!
//! An AArch64 program, or a script that comes down to one, is checked as far as the kernel would check it and then
//! handed to a fresh dbt. Anything else is the host's to run or to refuse.

use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use super::{Request, paths, tags};
use crate::address::GuestAddr;
use crate::linux::kernel::{self, Argument, Errno, SysResult, Sysno, syscall};
use crate::linux::loader::{self, Executable, Refusal};
use crate::linux::process::process;
use crate::linux::signals::call_unless_signalled;
use crate::linux::sysroot::LastLink;
use crate::linux::thread::Thread;
use crate::linux::user::{self, c_string};
use crate::linux::{handover, procfs};

/// More pointers than the largest stack limit has room for.
const MAX_STRINGS: usize = 1 << 20;

/// The arguments of the host's `execveat`. Strings that are the guest's stay in its memory.
pub struct HostExec {
    folder: RawFd,
    path: CString,
    argv: Vec<u64>,
    envp: Vec<u64>,
    flags: i32,
    /// The error to give if the host does not know the format. It names the cause if we could not read the file.
    if_unknown: Errno,
    /// The other strings that the vectors point to.
    strings: Vec<CString>,
}

pub fn execve(thread: &mut Thread, mut request: Request) -> SysResult {
    let [path, argv, envp, ..] = request.args;
    request.args = [libc::AT_FDCWD as u64, path, argv, envp, 0, 0];
    execveat(thread, request)
}

pub fn execveat(thread: &mut Thread, request: Request) -> SysResult {
    // Nothing on the heap may be left in this frame: a vfork child never comes back to free it.
    let (exec, _program) = prepare(&request, thread.takes_tagged_pointers)?;
    thread.finish_program();
    let HostExec { folder, path, argv, envp, flags, if_unknown, .. } = &*thread.exec.insert(exec);
    let args = [
        *folder as u64,
        path.as_c_str().register(),
        (&argv[..]).register(),
        (&envp[..]).register(),
        *flags as u64,
        0,
    ];
    let at_parents_death =
        |signal| thread.dies_with_parent.then(|| kernel::signal_at_parents_death(signal));
    let result = thread.signals.across_exec(|| {
        at_parents_death(0);
        // SAFETY: the vectors are null-terminated, and a failure changes nothing.
        unsafe { call_unless_signalled(Sysno::execveat, &args) }
            .inspect_err(|_| _ = at_parents_death(libc::SIGKILL))
    });
    result.map_err(|error| if error == Errno::ENOEXEC { *if_unknown } else { error })
}

/// Also returns the descriptor that the next dbt is to inherit.
fn prepare(request: &Request, is_tagged: bool) -> SysResult<(HostExec, Option<OwnedFd>)> {
    let (folder, named, flags) =
        (request.int(0), user::read_path(request.address(1))?, request.int(4));
    let last = paths::last_link(flags, libc::AT_SYMLINK_NOFOLLOW);
    let is_itself = last == LastLink::Follow && procfs::leads_to_own_executable(folder, &named);
    let path = if is_itself {
        Some(process().executable.clone())
    } else {
        process().redirect(folder, &named, last)
    };
    let path = path.unwrap_or_else(|| named.clone());
    let (argv, envp) =
        (read_vector(request.address(2), is_tagged)?, read_vector(request.address(3), is_tagged)?);
    let mut exec = HostExec {
        folder,
        path,
        argv,
        envp,
        flags,
        if_unknown: Errno::ENOEXEC,
        strings: Vec::new(),
    };

    let is_plain = flags & !(libc::AT_EMPTY_PATH | libc::AT_SYMLINK_NOFOLLOW) == 0;
    let file = match exec.open(last) {
        Err(missing @ (Errno::ENOENT | Errno::ENOTDIR)) if is_plain && !named.is_empty() => {
            return Err(missing);
        }
        Ok(file) if is_plain && !process().relaunch.through_kernel => file,
        other => {
            return Ok((
                HostExec { if_unknown: other.err().unwrap_or(Errno::ENOEXEC), ..exec },
                None,
            ));
        }
    };
    kernel::access(file.as_raw_fd(), c"", libc::X_OK)?;
    let (name, is_reachable) = program_name(folder, &named);
    let mut sysroot = process().sysroot.clone();
    let found = match Executable::find(file, &name, sysroot.as_ref()) {
        Ok(found) => found,
        Err(refusal) => {
            return if is_the_hosts(&refusal) { Ok((exec, None)) } else { Err(refusal.errno()) };
        }
    };
    if !found.script_words.is_empty() && !is_reachable {
        return Err(Errno::ENOENT);
    }
    found.linker(&mut sysroot).map_err(|refusal| refusal.errno())?;
    let program = OwnedFd::from(found.elf.file);
    // SAFETY: the descriptor is ours.
    unsafe { syscall!(fcntl, program.as_raw_fd(), libc::F_SETFD, 0) }?;
    exec.hand_over(program.as_raw_fd(), &name, found.script_words);
    Ok((exec, Some(program)))
}

/// Whether the host may know what to do with a file that we do not.
fn is_the_hosts(refusal: &Refusal) -> bool {
    match refusal {
        Refusal::ScriptInterpreter(_, cause) => is_the_hosts(cause),
        _ => matches!(
            refusal,
            Refusal::Foreign(_) | Refusal::NotElf | Refusal::System(Errno::EACCES)
        ),
    }
}

/// What the kernel calls the file, and whether an interpreter could still open it by that name.
fn program_name(folder: RawFd, path: &CStr) -> (CString, bool) {
    if folder == libc::AT_FDCWD || path.to_bytes().starts_with(b"/") {
        return (path.into(), true);
    }
    let separator = if path.is_empty() { "" } else { "/" };
    // SAFETY: it only reads the descriptor's flags.
    let stays_open = unsafe { syscall!(fcntl, folder, libc::F_GETFD) } == Ok(0);
    (
        c_string([format!("/dev/fd/{folder}{separator}").as_bytes(), path.to_bytes()].concat()),
        stays_open,
    )
}

/// With its null pointer.
fn read_vector(address: GuestAddr, is_tagged: bool) -> SysResult<Vec<u64>> {
    let mut vector = Vec::new();
    while vector.last() != Some(&0) {
        if vector.len() == MAX_STRINGS {
            return Err(Errno::E2BIG);
        }
        let pointer =
            if address.0 == 0 { 0 } else { user::read(address + size_of_val(&vector[..]) as u64)? };
        vector.push(if is_tagged { tags::strip(pointer) } else { pointer });
    }
    Ok(vector)
}

impl HostExec {
    fn open(&self, last: LastLink) -> SysResult<OwnedFd> {
        if self.path.is_empty() && self.flags & libc::AT_EMPTY_PATH != 0 {
            return kernel::open(
                libc::AT_FDCWD,
                &procfs::descriptor_link(self.folder),
                loader::OPEN_FLAGS,
            );
        }
        kernel::open(
            self.folder,
            &self.path,
            loader::OPEN_FLAGS | if last == LastLink::Keep { libc::O_NOFOLLOW } else { 0 },
        )
    }

    /// Makes this the exec of a dbt that will run `program` with the arguments and environment that this has now.
    fn hand_over(&mut self, program: RawFd, name: &CStr, mut first_words: Vec<CString>) {
        let relaunch = &process().relaunch;
        let mut arguments = &self.argv[..self.argv.len() - 1];
        if !first_words.is_empty() {
            arguments = arguments.get(1..).unwrap_or_default();
        } else if arguments.is_empty() {
            first_words.push(CString::default());
        }
        self.strings = handover::preamble(
            program,
            name,
            &relaunch.options,
            first_words.len() + arguments.len(),
        );
        self.strings.append(&mut first_words);
        let pointer = |string: &CString| string.as_c_str().register();
        self.argv = self
            .strings
            .iter()
            .map(pointer)
            .chain(arguments.iter().chain(&self.envp).copied())
            .collect();
        self.envp = relaunch.variables.iter().map(pointer).chain([0]).collect();
        (self.folder, self.path, self.flags) = (libc::AT_FDCWD, c"/proc/thread-self/exe".into(), 0);
    }
}
