//! /proc/self/maps and smaps: the host's, cut down to the guest's own addresses.

use std::fs;
use std::io::Write;

use crate::address::{GuestAddr, GuestRange, is_address_space_folded};
use crate::linux::memory::{AddressSpace, RangeSet, has_large_pages, page_size};
use crate::linux::task::Process;

/// The kernel pads a line to this width before a name.
const NAME_COLUMN: usize = 73;

/// One mapping.
#[derive(Clone)]
pub struct Area {
    pub range: GuestRange,
    pub offset: u64,
    pub name: Vec<u8>,
    permissions: String,
    device_and_inode: [String; 2],
    /// The further lines of smaps.
    details: Vec<u8>,
}

impl Area {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = field()?.split_once('-')?;
        Some(Self {
            range: GuestAddr(hex(start)?)..GuestAddr(hex(end)?),
            permissions: field()?.into(),
            offset: hex(field()?)?,
            device_and_inode: [field()?.into(), field()?.into()],
            name: fields.next().unwrap_or_default().trim_ascii().into(),
            details: Vec::new(),
        })
    }

    /// Whether `letter` is among the permissions, as `r`, `w`, `x` or `s` for shared.
    pub fn permits(&self, letter: char) -> bool {
        self.permissions.contains(letter)
    }

    pub fn is_file(&self) -> bool {
        self.name.starts_with(b"/")
    }

    /// The value of a field of smaps. Empty if there is none.
    pub fn detail(&self, name: &str) -> &str {
        let lines = str::from_utf8(&self.details).unwrap_or_default().lines();
        let mut values = lines.filter_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        values.next().unwrap_or_default().trim()
    }

    /// Whether `VmFlags` in smaps has this one.
    pub fn has_flag(&self, flag: &str) -> bool {
        self.detail("VmFlags").split(' ').any(|found| found == flag)
    }

    /// Whether a read of the area can wait for a userfaultfd. It needs the fields of smaps.
    pub fn can_stall(&self) -> bool {
        self.has_flag("um") || self.has_flag("ui")
    }

    /// Where the host has the area.
    pub fn host_range(&self) -> GuestRange {
        let start = self.range.start.folded();
        start..start + (self.range.end - self.range.start)
    }

    fn part(&self, range: GuestRange) -> Self {
        let offset = if self.is_file() {
            self.offset + (range.start - self.range.start)
        } else {
            self.offset
        };
        Self { range, offset, ..self.clone() }
    }

    /// The pieces of `range` from the highest down, split where the guest asked for no `PROT_READ`.
    fn parts(&self, range: GuestRange, execute_only: &RangeSet) -> Vec<Self> {
        let unreadable = execute_only.parts(&range).map(|range| Self {
            permissions: self.permissions.replace('r', "-"),
            ..self.part(range)
        });
        let mut parts: Vec<_> =
            execute_only.gaps(&range).map(|range| self.part(range)).chain(unreadable).collect();
        parts.sort_by_key(|part| std::cmp::Reverse(part.range.start));
        parts
    }

    fn write(&self, text: &mut Vec<u8>) {
        let Self { range, permissions, offset, device_and_inode: [device, inode], .. } = self;
        let numbers = format!(
            "{:08x}-{:08x} {permissions} {offset:08x} {device} {inode} ",
            range.start.0, range.end.0
        );
        let width = if self.name.is_empty() { 0 } else { NAME_COLUMN };
        let _ = write!(text, "{numbers:width$}");
        text.extend([&self.name[..], b"\n", &self.details].concat());
    }
}

/// The guest's mappings, from the lowest up. Empty if there is no /proc.
pub fn areas(process: &Process) -> Vec<Area> {
    read(process, "maps")
}

/// As [`areas`], with the fields of smaps, and split where the host splits a large page.
pub fn detailed_areas(process: &Process) -> Vec<Area> {
    read(process, "smaps")
}

/// Shows only whole pages of the guest's size. The host's mappings divide a page only at the ends
/// of the main stack, and where zeros follow a file.
fn in_large_pages(areas: Vec<Area>) -> Vec<Area> {
    let mut joined: Vec<Area> = Vec::new();
    for mut area in areas {
        if area.name == b"[stack]" {
            area.range =
                area.range.start.align_down(page_size())..area.range.end.align_down(page_size());
        }
        match joined.last_mut() {
            Some(last) if !area.range.start.0.is_multiple_of(page_size()) => {
                last.range.end = area.range.end
            }
            _ => joined.push(area),
        }
    }
    for area in &mut joined {
        let line = |line: &str| match line.split_once(':') {
            Some((name @ ("KernelPageSize" | "MMUPageSize"), _)) => {
                format!("{:<16}{:>8} kB\n", format!("{name}:"), page_size() >> 10)
            }
            _ => format!("{line}\n"),
        };
        area.details =
            String::from_utf8_lossy(&area.details).lines().map(line).collect::<String>().into();
    }
    joined
}

pub fn text(process: &Process, file: &str) -> Vec<u8> {
    let areas = read(process, file);
    print(&if has_large_pages() { in_large_pages(areas) } else { areas })
}

pub(super) fn print(areas: &[Area]) -> Vec<u8> {
    let mut text = Vec::new();
    areas.iter().for_each(|area| area.write(&mut text));
    text
}

/// The host's mappings in a `maps` or `smaps` file.
pub(super) fn host_areas(path: &str) -> Vec<Area> {
    let mut areas: Vec<Area> = Vec::new();
    for line in fs::read(path).unwrap_or_default().split_inclusive(|&byte| byte == b'\n') {
        match (Area::parse(line.trim_ascii_end()), areas.last_mut()) {
            (Some(area), _) => areas.push(area),
            (None, last) => last.into_iter().for_each(|last| last.details.extend(line)),
        }
    }
    areas
}

fn read(process: &Process, file: &str) -> Vec<Area> {
    let space = process.space();
    let hosts = host_areas(&format!("/proc/thread-self/{file}"));
    let (heap, mut areas) = (space.heap(), Vec::new());
    for host in hosts.iter().rev() {
        if host.range.contains(&process.stack.sp) {
            areas.push(Area { name: "[stack]".into(), ..host.clone() });
            continue;
        }
        for mut area in space
            .owned()
            .parts(&host.range)
            .flat_map(|range| host.parts(range, space.execute_only()))
        {
            if area.range == process.vdso {
                area.name = "[vdso]".into();
            } else if area.name.is_empty()
                && area.range.start < heap.end
                && heap.start < area.range.end
            {
                area.name = "[heap]".into();
            }
            areas.push(area);
        }
    }
    areas.reverse();
    if is_address_space_folded() { unfolded(&areas, &space) } else { areas }
}

/// The areas at the addresses by which the guest knows them.
fn unfolded(areas: &[Area], space: &AddressSpace) -> Vec<Area> {
    let parts = areas.iter().flat_map(|area| {
        space.upper.split(&area.range).map(|part| {
            let start = space.upper.unfold(part.start);
            Area { range: start..start + (part.end - part.start), ..area.part(part) }
        })
    });
    let mut areas: Vec<_> = parts.collect();
    areas.sort_by_key(|area| area.range.start);
    areas
}
