//! Anonymous memory for dbt's own tables and code.
//!
//! A first run fills megabytes within milliseconds. Getting those a small page at a time is a fifth
//! of its time, and a huge page costs only as much as about a hundred small ones.
#![allow(unsafe_code)]

use std::io;

use crate::address::HostAddr;

/// With pages of 4 KiB, on both hosts.
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Maps zeroed memory that is never shared. A multiple of [`HUGE_PAGE_BYTES`] gets huge pages, if
/// the kernel has any to give.
pub fn map(bytes: usize, protection: i32, flags: i32) -> io::Result<HostAddr> {
    let slack = if bytes.is_multiple_of(HUGE_PAGE_BYTES) { HUGE_PAGE_BYTES } else { 0 };
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: this replaces nothing.
    let base = unsafe { libc::mmap(std::ptr::null_mut(), bytes + slack, protection, flags, -1, 0) };
    if base == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    if slack == 0 {
        return Ok(HostAddr(base as usize));
    }
    // The highest aligned place touches the mapping before, so that the kernel can join the two.
    let before = slack - base as usize % HUGE_PAGE_BYTES;
    // SAFETY: all three ranges are parts of the new mapping. An empty one is only an error.
    unsafe {
        let start = base.byte_add(before);
        libc::munmap(base, before);
        libc::munmap(start.byte_add(bytes), slack - before);
        libc::madvise(start, bytes, libc::MADV_HUGEPAGE);
        Ok(HostAddr(start as usize))
    }
}
