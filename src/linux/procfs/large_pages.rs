//! What pages larger than the host's need from /proc, and change in it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use libc::{PROT_READ, PROT_WRITE};

use super::maps;
use crate::engine::{Fault, FaultKind};
use crate::linux::memory::{has_large_pages, page_size};
use crate::linux::sys::{kernel, user};
use crate::linux::task::Process;

/// If a fault lies past the end of a file but in the guest's last page of it, maps zeros there and
/// returns true. This waits for the fault because most files are never read there, and one that
/// grows under its mapping must then show its new contents.
pub fn fill_past_file_end(process: &Process, fault: &Fault) -> bool {
    let address = fault.address.untagged();
    let is_bus_error =
        matches!(fault.kind, FaultKind::Data { signal: libc::SIGBUS, code: libc::BUS_ADRERR, .. });
    let is_readable = |byte| user::read::<u8>(byte).is_ok();
    if !(has_large_pages() && is_bus_error && is_readable(address.align_down(page_size()))) {
        return false;
    }
    let area = maps::areas(process).into_iter().find(|area| area.range.contains(&address));
    let has_other_cause = area.as_ref().is_some_and(|area| {
        let offset = area.offset + (address - area.range.start);
        fs::metadata(OsStr::from_bytes(&area.name)).is_ok_and(|file| offset < file.len())
    });
    let is_writable = area.is_none_or(|area| area.permits('w'));
    let protection = if is_writable { PROT_READ | PROT_WRITE } else { PROT_READ };
    let (start, space) = (address.align_down(kernel::page_size()), process.space());
    let fill = || space.fill_with_zeros(start..start + kernel::page_size(), protection).is_ok();
    // Another thread may have filled the page, or unmapped it, since the fault.
    !has_other_cause && space.owned().contains(start) && (is_readable(start) || fill())
}

/// The host's /proc/PID/statm, counted in the guest's pages.
pub fn statm(host: &str) -> String {
    let parts = page_size() / kernel::page_size();
    let counts = host.split_whitespace().map(|count| count.parse().unwrap_or(0u64).div_ceil(parts));
    counts.map(|count| count.to_string()).collect::<Vec<_>>().join(" ") + "\n"
}
