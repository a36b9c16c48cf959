//! What to run, and how it starts.

use std::convert::Infallible;
use std::ffi::{CStr, CString, c_char};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

use rustix::process::{DumpableBehavior, dumpable_behavior};

use super::handover::Carrier;
use super::kernel::Errno;
use super::loader::Refusal;
use super::observe::Observers;
use super::{handover, start};
use crate::engine::Settings;

/// What the kernel gave dbt itself.
pub struct StartVectors {
    pub argv: Vec<&'static CStr>,
    pub envp: Vec<&'static CStr>,
    /// The program, if binfmt_misc has opened it for dbt (flag O).
    program: Option<OwnedFd>,
    carrier: Option<Carrier>,
}

/// How far a program's rights exceed those of whoever started it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Privilege {
    Ordinary,
    /// The caller may run the file but not read it.
    Unreadable,
    /// The kernel has set `AT_SECURE`, as it does for a set-ID program.
    Raised,
}

impl StartVectors {
    /// # Safety
    /// The arguments are those of C's `main`, and this is called once.
    pub unsafe fn new(argv: *const *const c_char, envp: *const *const c_char) -> Self {
        let strings = |vector: *const *const c_char| {
            // SAFETY: the vector ends with a null pointer.
            let pointers = (0..)
                .map(|index| unsafe { *vector.add(index) })
                .take_while(|string| !string.is_null());
            // SAFETY: the kernel's strings last as long as the process.
            pointers.map(|string| unsafe { CStr::from_ptr(string) }).collect()
        };
        let (argv, mut envp) = (strings(argv), strings(envp));
        let program = auxiliary(libc::AT_EXECFD).map(|number| number as RawFd);
        let carrier = Carrier::announced(&mut envp, started_as());
        // SAFETY: the kernel or the last dbt left each descriptor open for this dbt alone.
        let own = |number| unsafe { OwnedFd::from_raw_fd(number) };
        let carrier = carrier.filter(|&(number, _)| number >= 0 && Some(number) != program);
        let carrier = carrier.map(|(number, name)| Carrier { file: own(number), name });
        Self { argv, envp, program: program.map(own), carrier }
    }
}

/// An entry of dbt's own auxiliary vector. Only errno tells a missing entry from a zero.
fn auxiliary(kind: libc::c_ulong) -> Option<u64> {
    // SAFETY: errno is this thread's own, and getauxval has no preconditions.
    unsafe {
        *libc::__errno_location() = 0;
        Some(libc::getauxval(kind)).filter(|_| *libc::__errno_location() == 0)
    }
}

/// The path that was given to the execve that started dbt.
pub(super) fn started_as() -> &'static CStr {
    // SAFETY: the kernel points this entry at a string that lasts as long as the process.
    auxiliary(libc::AT_EXECFN).map_or(c"", |name| unsafe { CStr::from_ptr(name as *const c_char) })
}

pub struct Program {
    /// As the user or the caller of execve spelled it. It is not looked up in `PATH`.
    pub path: CString,
    /// The file, if it is open already, as binfmt hands it over.
    pub file: Option<OwnedFd>,
}

/// The three arguments of execve.
pub struct Guest {
    pub program: Program,
    /// With the guest's `argv[0]`.
    pub argv: Vec<&'static CStr>,
    pub envp: Vec<&'static CStr>,
}

/// What a fresh dbt needs in order to take the same settings after the guest's execve.
#[derive(Default)]
pub struct Relaunch {
    /// Comes back from [`Guest::handed_over`]. Paths in it must be absolute.
    pub options: Vec<CString>,
    /// `NAME=value` entries. They are all that the fresh dbt finds in its own environment.
    pub variables: Vec<CString>,
    /// binfmt_misc started this dbt and will start the next, even in a root that holds neither dbt nor /proc.
    pub through_kernel: bool,
}

impl Guest {
    /// The guest, if binfmt_misc started dbt for one with the P or O flag. With neither flag, the
    /// command line is an ordinary one.
    pub fn from_binfmt(start: &mut StartVectors) -> Option<(Self, Privilege)> {
        /// From `linux/binfmts.h`.
        const AT_FLAGS_PRESERVE_ARGV0: u64 = 1;
        let keeps_argv0 = auxiliary(libc::AT_FLAGS).unwrap_or(0) & AT_FLAGS_PRESERVE_ARGV0 != 0;
        let path = *start.argv.get(1).filter(|_| keeps_argv0 || start.program.is_some())?;
        let program = match (start.program.take(), start.carrier.take()) {
            (file, None) => Program { path: path.into(), file },
            (file, Some(carrier)) => {
                let file = file.or_else(|| super::loader::open(path, None).ok());
                Program { path: carrier.name, file }
            }
        };
        let privilege = if auxiliary(libc::AT_SECURE) != Some(0) {
            Privilege::Raised
        } else if dumpable_behavior() != Ok(DumpableBehavior::Dumpable) {
            Privilege::Unreadable
        } else {
            Privilege::Ordinary
        };
        let argv = start.argv[if keeps_argv0 { 2 } else { 1 }..].to_vec();
        Some((Self { program, argv, envp: std::mem::take(&mut start.envp) }, privilege))
    }

    /// If a guest's execve started this dbt: the next guest, and [`Relaunch::options`].
    pub fn handed_over(start: &mut StartVectors) -> Option<(Self, Vec<&'static CStr>)> {
        let received = handover::receive(&start.argv)?;
        if let Some(Carrier { file, name }) = start.carrier.take() {
            handover::pin_as_own_file(file, name);
        }
        Some(received)
    }
}

pub struct Launch {
    pub guest: Guest,
    /// Where absolute paths are looked for first. Without one, a distribution's arm64 libraries are found.
    pub sysroot: Option<PathBuf>,
    /// What uname reports in place of the host's release.
    pub release: Option<String>,
    /// Raises or lowers the soft RLIMIT_STACK.
    pub stack_bytes: Option<u64>,
    pub engine: Settings,
    pub relaunch: Relaunch,
    pub observers: Observers,
}

/// Displays as one line that names the file and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.to_string_lossy().escape_debug())]
pub struct LaunchError {
    path: CString,
    cause: Refusal,
}

impl LaunchError {
    /// As a shell has it: 127 if a file is missing, else 126.
    pub fn exit_status(&self) -> u8 {
        if self.cause.errno() == Errno::ENOENT { 127 } else { 126 }
    }
}

/// Becomes the guest process.
pub fn run(launch: Launch) -> Result<Infallible, LaunchError> {
    let path = launch.guest.program.path.clone();
    start::start(launch).map_err(|cause| LaunchError { path, cause })
}
