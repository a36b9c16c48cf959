//! The parts of the store that need `unsafe`: code memory, guest memory and forking.

#![allow(unsafe_code)]

pub mod builder;
mod lease;
mod mapping;

use std::io;

pub use self::lease::{adopt_leases, claim_lease_signal};
pub use self::mapping::{CodeFile, StoredCode};
use super::folder;
use crate::address::GuestRange;

pub fn page_size() -> u64 {
    // SAFETY: it has no preconditions.
    unsafe { libc::getauxval(libc::AT_PAGESZ) }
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
