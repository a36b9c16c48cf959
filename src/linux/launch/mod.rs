//! How a guest starts, and why it may not.

mod start;

use std::convert::Infallible;
use std::ffi::CString;
use std::path::PathBuf;

use super::loader::Refusal;
use super::loader::guest::{Guest, Relaunch};
use super::memory::AddressBits;
use super::observe::Observers;
use super::sys::kernel::Errno;
use crate::engine::Settings;

pub struct Launch {
    pub guest: Guest,
    /// Where absolute paths are looked for first. Without one, a distribution's arm64 libraries are
    /// found.
    pub sysroot: Option<PathBuf>,
    /// What uname reports in place of the host's release.
    pub release: Option<String>,
    /// Raises or lowers the soft RLIMIT_STACK.
    pub stack_bytes: Option<u64>,
    /// The guest's page size, in place of the host's.
    pub page_bytes: Option<u64>,
    /// The size of the address space, in place of the one that the program seems to need.
    pub address_bits: Option<AddressBits>,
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
    /// The status that a shell would give: 127 if a file is missing, and otherwise 126.
    pub fn exit_status(&self) -> u8 {
        if self.cause.errno() == Errno::ENOENT { 127 } else { 126 }
    }
}

/// Becomes the guest process.
pub fn run(launch: Launch) -> Result<Infallible, LaunchError> {
    let path = launch.guest.program.path.clone();
    start::start(launch).map_err(|cause| LaunchError { path, cause })
}
