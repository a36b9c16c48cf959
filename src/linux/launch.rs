//! What to run, and how it starts.

use std::convert::Infallible;
use std::ffi::{CStr, CString, c_char};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use super::kernel::Errno;
use super::loader::Refusal;
use super::observe::Observers;
use super::{handover, start};
use crate::engine::Settings;

/// What the kernel gave dbt itself.
pub struct StartVectors {
    pub argv: Vec<&'static CStr>,
    pub envp: Vec<&'static CStr>,
}

impl StartVectors {
    /// # Safety
    /// The arguments are those of C's `main`.
    pub unsafe fn new(argv: *const *const c_char, envp: *const *const c_char) -> Self {
        let strings = |vector: *const *const c_char| {
            // SAFETY: the vector ends with a null pointer.
            let pointers = (0..)
                .map(|index| unsafe { *vector.add(index) })
                .take_while(|string| !string.is_null());
            // SAFETY: the kernel's strings last as long as the process.
            pointers.map(|string| unsafe { CStr::from_ptr(string) }).collect()
        };
        Self { argv: strings(argv), envp: strings(envp) }
    }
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
    /// If a guest's execve started this dbt: the next guest, and [`Relaunch::options`].
    pub fn handed_over(start: &StartVectors) -> Option<(Self, Vec<&'static CStr>)> {
        handover::receive(&start.argv)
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
