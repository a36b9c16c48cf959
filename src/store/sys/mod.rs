//! The parts of the store that need `unsafe`: code memory, guest memory, forking and two clocks.

#![allow(unsafe_code)]

pub mod builder;
mod lease;
mod mapping;

use std::io;
use std::time::Duration;

pub use self::lease::claim_lease_signal;
pub use self::mapping::{CodeFile, StoredCode};
use super::folder;
use crate::address::GuestRange;

pub fn page_size() -> u64 {
    // SAFETY: it has no preconditions.
    unsafe { libc::getauxval(libc::AT_PAGESZ) }
}

fn clock(id: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes one `timespec`.
    unsafe { libc::clock_gettime(id, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn time_since_boot() -> Duration {
    clock(libc::CLOCK_BOOTTIME)
}

/// The CPU time that this process has used.
pub fn cpu_time() -> Duration {
    clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// Copies guest memory. It fails if any of that cannot be read, or there is no room for the copy.
pub fn copy_guest(range: &GuestRange) -> io::Result<Vec<u8>> {
    let length = range.end - range.start;
    let mut bytes = folder::buffer(length)?;
    // SAFETY: the vector has room, a fault on the source is caught, and success fills the vector.
    unsafe {
        if !crate::host::sys::try_copy(bytes.as_mut_ptr(), range.start.0 as _, length as usize) {
            return Err(rustix::io::Errno::FAULT.into());
        }
        bytes.set_len(length as usize);
    }
    Ok(bytes)
}
