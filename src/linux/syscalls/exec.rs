//! `execve` and `execveat`.
//!
//! An AArch64 program, or a script that comes down to one, is checked as far as the kernel would
//! check it and then handed to a fresh dbt. Anything else is the host's to run or to refuse. If
//! binfmt_misc started this dbt, the host's kernel starts the next one too.

use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use super::paths;
use crate::address::GuestAddr;
use crate::host::sys::OWN_SIGNAL;
use crate::linux::abi::signal::SigSet;
use crate::linux::files::descriptor_link;
use crate::linux::files::sysroot::LastLink;
use crate::linux::loader::guest::Relaunch;
use crate::linux::loader::handover::{self, Carrier};
use crate::linux::loader::{self, Executable, Refusal};
use crate::linux::observe::Bequest;
use crate::linux::procfs;
use crate::linux::sys::exec::HostExec;
use crate::linux::sys::kernel::{self, Argument, Errno, RESTART, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::sys::user::{self, c_string};
use crate::linux::task::Task;
use crate::linux::task::inheritance::Inheritance;
use crate::store::Ending;

/// More pointers than the largest stack limit has room for.
const MAX_STRINGS: usize = 1 << 20;

pub fn execve(task: &mut Task, mut request: Request) -> SysResult {
    let [path, argv, envp, ..] = request.args;
    request.args = [libc::AT_FDCWD as u64, path, argv, envp, 0, 0];
    execveat(task, request)
}

pub fn execveat(task: &mut Task, request: Request) -> SysResult {
    let Some(debugger) = task.debugger() else { return attempt(task, &request) };
    let mut result = Err(RESTART);
    debugger.exec(&mut |bequest| {
        task.bequest = bequest;
        result = attempt(task, &request);
        task.bequest = None;
    });
    result
}

fn attempt(task: &mut Task, request: &Request) -> SysResult {
    // A vfork child never returns from a successful exec. So the task owns the memory, and the
    // parent frees it.
    let (exec, _inherited) = prepare(task, request)?;
    task.finish_program(Ending::MayGoOn);
    let exec = &*task.exec.insert(exec);
    let at_parents_death =
        |signal| task.dies_with_parent.then(|| kernel::signal_at_parents_death(signal));
    let result = task.signals.across_exec(exec.deferred, || {
        at_parents_death(0);
        exec.run().inspect_err(|_| _ = at_parents_death(libc::SIGKILL))
    });
    task.exec = None;
    result
}

/// Also returns the descriptors that the next dbt is to inherit.
fn prepare(task: &Task, request: &Request) -> SysResult<(HostExec, [Option<OwnedFd>; 2])> {
    let (folder, named, flags) =
        (request.int(0), user::read_path(request.address(1))?, request.int(4));
    let last = paths::last_link(flags, libc::AT_SYMLINK_NOFOLLOW);
    let path = task.process.redirect(&named, last).unwrap_or_else(|| named.clone());
    let (argv, envp) =
        (read_vector(task, request.address(2))?, read_vector(task, request.address(3))?);
    let mut exec = HostExec {
        folder,
        path,
        argv,
        envp,
        flags,
        if_unknown: Errno::ENOEXEC,
        strings: Vec::new(),
        deferred: SigSet::EMPTY,
        bequeathed: Vec::new(),
    };
    if flags & !(libc::AT_EMPTY_PATH | libc::AT_SYMLINK_NOFOLLOW) != 0 {
        return Ok((exec, [None, None]));
    }

    let inheritance = Inheritance::of(task).variables();
    let (through_kernel, own) = (task.process.relaunch.through_kernel, &task.process.executable);
    let is_itself = last == LastLink::Follow && procfs::leads_to_own_executable(folder, &named);
    if is_itself && through_kernel {
        exec.pass_on(task, inheritance);
        let carrier = exec.carry(Carrier { file: own.reach()?, name: own.name().into() });
        return Ok((exec, [Some(carrier), None]));
    }
    let opened = if is_itself { own.reach() } else { exec.open(last) };
    let (name, is_reachable) = program_name(folder, &named);
    let file = match opened {
        Err(missing @ (Errno::ENOENT | Errno::ENOTDIR)) if !named.is_empty() => {
            return Err(missing);
        }
        Err(cause) if is_itself => return Err(cause),
        Err(cause) => {
            // The kernel can start a guest that dbt may not read, as set-ID programs often are.
            if through_kernel && cause == Errno::EACCES {
                exec.pass_on(task, inheritance);
            }
            return Ok((HostExec { if_unknown: cause, ..exec }, [None, None]));
        }
        Ok(_) if through_kernel && is_reachable && inheritance.is_empty() => {
            return Ok((exec, [None, None]));
        }
        Ok(file) => file,
    };
    kernel::access(file.as_raw_fd(), c"", libc::X_OK)?;
    kernel::probe_exec(file.as_raw_fd())?;
    let mut sysroot = task.process.sysroot.clone();
    let found = match Executable::find(file, &name, sysroot.as_ref()) {
        Ok(found) => found,
        Err(refusal) if is_the_hosts(&refusal) => return Ok((exec, [None, None])),
        Err(refusal) => return Err(refusal.errno()),
    };
    if !found.script_words.is_empty() && !is_reachable {
        return Err(Errno::ENOENT);
    }
    found.linker(&mut sysroot).map_err(|refusal| refusal.errno())?;
    let program = OwnedFd::from(found.elf.file);
    exec.pass_on(task, inheritance);
    if through_kernel && is_reachable {
        return Ok((exec, [None, None]));
    }
    if through_kernel {
        let carrier = exec.carry(Carrier { file: program, name });
        return Ok((exec, [Some(carrier), None]));
    }
    kernel::close_at_exec(program.as_raw_fd(), false);
    exec.hand_over(&task.process.relaunch, program.as_raw_fd(), &name, found.script_words);
    let carrier = handover::own_carrier()?.map(|carrier| exec.carry(carrier));
    Ok((exec, [Some(program), carrier]))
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
    let stays_open = kernel::stays_open_across_exec(folder);
    (
        c_string([format!("/dev/fd/{folder}{separator}").as_bytes(), path.to_bytes()].concat()),
        stays_open,
    )
}

/// Reads a vector of pointers, up to and including the null one.
fn read_vector(task: &Task, address: GuestAddr) -> SysResult<Vec<u64>> {
    let mut vector = Vec::new();
    while vector.last() != Some(&0) {
        if vector.len() == MAX_STRINGS {
            return Err(Errno::E2BIG);
        }
        let pointer =
            if address.0 == 0 { 0 } else { user::read(address + size_of_val(&vector[..]) as u64)? };
        vector.push(task.pointer(pointer).0);
    }
    Ok(vector)
}

impl HostExec {
    fn open(&self, last: LastLink) -> SysResult<OwnedFd> {
        if self.path.is_empty() && self.flags & libc::AT_EMPTY_PATH != 0 {
            let link = descriptor_link(self.folder);
            return match kernel::open(libc::AT_FDCWD, &link, loader::OPEN_FLAGS) {
                // There is no /proc, so the guest's own descriptor has to be readable.
                Err(Errno::ENOENT) => kernel::duplicate(self.folder),
                result => result,
            };
        }
        kernel::open(
            self.folder,
            &self.path,
            loader::OPEN_FLAGS | if last == LastLink::Keep { libc::O_NOFOLLOW } else { 0 },
        )
    }

    fn add_variable(&mut self, variable: CString) {
        self.envp.insert(self.envp.len() - 1, variable.as_c_str().register());
        self.strings.push(variable);
    }

    /// Adds the entries of an [`Inheritance`], now that the next program is known to be a guest.
    fn pass_on(&mut self, task: &Task, variables: Vec<CString>) {
        variables.into_iter().for_each(|variable| self.add_variable(variable));
        self.bequeathed.extend(task.bequest.into_iter().flat_map(Bequest::descriptors));
        if task.tracee.is_some() {
            // The host's SIGTRAP after an exec would stop the next dbt before it had loaded the
            // guest, and a summons would kill it.
            self.deferred = SigSet::of(&[libc::SIGTRAP, OWN_SIGNAL]);
        }
    }

    /// Makes this an exec of the carrier's file, and returns the descriptor to keep until then.
    fn carry(&mut self, Carrier { file, name }: Carrier) -> OwnedFd {
        kernel::close_at_exec(file.as_raw_fd(), false);
        self.add_variable(Carrier::variable(&name));
        (self.folder, self.path, self.flags) = (file.as_raw_fd(), c"".into(), libc::AT_EMPTY_PATH);
        file
    }

    /// Makes this an exec of dbt, which will run `program` with the present arguments and
    /// environment.
    fn hand_over(
        &mut self,
        relaunch: &Relaunch,
        program: RawFd,
        name: &CStr,
        mut first_words: Vec<CString>,
    ) {
        let mut arguments = &self.argv[..self.argv.len() - 1];
        if !first_words.is_empty() {
            arguments = arguments.get(1..).unwrap_or_default();
        } else if arguments.is_empty() {
            first_words.push(CString::default());
        }
        let mut words = handover::preamble(
            program,
            name,
            &relaunch.options,
            first_words.len() + arguments.len(),
        );
        words.append(&mut first_words);
        let pointer = |string: &CString| string.as_c_str().register();
        self.argv =
            words.iter().map(pointer).chain(arguments.iter().chain(&self.envp).copied()).collect();
        self.strings.append(&mut words);
        self.envp = relaunch.variables.iter().map(pointer).chain([0]).collect();
        (self.folder, self.path, self.flags) = (libc::AT_FDCWD, handover::OWN_LINK.into(), 0);
    }
}
