//! Another guest, as far as its files in /proc tell of it.
//!
//! Its dbt has published the guest's auxiliary vector, with a mark at the end. That vector leads to
//! the program's mapping, and so to its file. Which other mappings are the guest's is known only
//! inside that process, so here they are told from dbt's by where they lie.

use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use zerocopy::FromBytes;

use super::maps::Area;
use crate::address::GuestAddr;
use crate::linux::memory::Layout;
use crate::linux::sys::startup::{self, GUEST_MARK};
use crate::linux::sys::user::c_string;

const ADDRESS_BITS: u64 = (1 << 48) - 1;

pub struct OtherGuest<'a> {
    folder: &'a str,
    pub auxv: Vec<[u64; 2]>,
    dbt_break: GuestAddr,
}

impl<'a> OtherGuest<'a> {
    /// `folder` is a process's or a thread's. `None` if that is no guest, or may not be looked at.
    pub fn at(folder: &'a str) -> Option<Self> {
        let bytes = fs::read(format!("{folder}/auxv")).ok()?;
        let entries = bytes.chunks(size_of::<[u64; 2]>()).flat_map(<[u64; 2]>::read_from_bytes);
        let mut auxv: Vec<_> = entries.collect();
        let mark = std::mem::take(&mut auxv.last_mut()?[1]);
        let dbt_break = GuestAddr(mark & ADDRESS_BITS);
        (mark & !ADDRESS_BITS == GUEST_MARK).then_some(Self { folder, auxv, dbt_break })
    }

    fn address(&self, wanted: u64) -> Option<GuestAddr> {
        self.auxv.iter().find(|[kind, _]| *kind == wanted).map(|&[_, value]| GuestAddr(value))
    }

    /// The name of its program's file.
    pub fn program(&self) -> Option<CString> {
        let entry = self.address(libc::AT_ENTRY)?;
        let areas = super::maps::host_areas(&format!("{}/maps", self.folder));
        let area = areas.into_iter().find(|area| area.range.contains(&entry))?;
        area.name.starts_with(b"/").then(|| c_string(area.name))
    }

    /// Its `maps` or `smaps`.
    pub fn maps_text(&self, file: &str) -> Vec<u8> {
        let dbt = fs::read_link(format!("{}/exe", self.folder)).unwrap_or_default();
        let hosts_part = Layout::start_of_hosts_part(startup::stack_top());
        let is_dbts = |area: &Area| {
            area.range.start >= hosts_part
                || area.range.contains(&self.dbt_break.offset(-1))
                || area.name == dbt.as_os_str().as_bytes()
                || area.name.ends_with(b".code")
        };
        let mut areas = super::maps::host_areas(&format!("{}/{file}", self.folder));
        areas.retain(|area| area.name == b"[stack]" || !is_dbts(area));
        let vdso = self.address(libc::AT_SYSINFO_EHDR);
        if let Some(area) = areas.iter_mut().find(|area| Some(area.range.start) == vdso) {
            area.name = "[vdso]".into();
        }
        super::maps::print(&areas)
    }
}
