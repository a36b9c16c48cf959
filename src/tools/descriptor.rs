//! Descriptors that a tool keeps inside the guest's process.

use std::io;
use std::os::fd::{AsFd, OwnedFd, RawFd};

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, getrlimit};

/// Descriptors below the limit that are left to the tools.
const ROOM: u64 = 8;

/// Copies a descriptor to a high number, so that the guest's descriptors get the same numbers as
/// they would without the tool.
pub fn out_of_the_way(descriptor: impl AsFd) -> io::Result<OwnedFd> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let lowest = limit.min(libc::FD_SETSIZE as u64).saturating_sub(ROOM);
    Ok(fcntl_dupfd_cloexec(descriptor, lowest as RawFd)?)
}
