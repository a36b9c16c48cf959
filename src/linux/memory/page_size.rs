//! The guest's page size, which `--page-size` can make a multiple of the host's.
//!
//! A larger page is a run of host pages that are always mapped, protected and unmapped together. So
//! it is enough to round every length and align every address before the host sees them. The end of
//! a file is the exception: the rest of its last page must read as zeros, but the host gives SIGBUS
//! past its own last page. `procfs::large_pages::fill_past_file_end` mends that when it happens.

use std::sync::OnceLock;

use crate::address::{GuestAddr, GuestRange};
use crate::linux::sys::kernel;

static CHOSEN: OnceLock<u64> = OnceLock::new();

/// Sets the size before anything is mapped. False if the host's pages are larger.
pub fn choose(bytes: u64) -> bool {
    bytes.is_multiple_of(kernel::page_size()) && *CHOSEN.get_or_init(|| bytes) == bytes
}

pub fn page_size() -> u64 {
    CHOSEN.get().copied().unwrap_or_else(kernel::page_size)
}

pub fn has_large_pages() -> bool {
    CHOSEN.get().is_some_and(|&bytes| bytes != kernel::page_size())
}

/// The pages from `start` that hold `length` bytes. `None` if `start` is inside a page or they wrap
/// around.
pub fn pages(start: GuestAddr, length: u64) -> Option<GuestRange> {
    let end = start.0.checked_add(length.checked_next_multiple_of(page_size())?)?;
    start.0.is_multiple_of(page_size()).then_some(start..GuestAddr(end))
}

pub fn page_end(address: GuestAddr) -> GuestAddr {
    (address + (page_size() - 1)).align_down(page_size())
}

/// The end of the host's page that holds the byte before `address`.
pub fn host_page_end(address: GuestAddr) -> GuestAddr {
    (address + (kernel::page_size() - 1)).align_down(kernel::page_size())
}
