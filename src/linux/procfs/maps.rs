//! /proc/self/maps and smaps: the host's, cut down to the guest's own addresses.

use std::fs;
use std::io::Write;

use crate::address::{GuestAddr, GuestRange};
use crate::linux::memory::RangeSet;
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

    fn part(&self, range: GuestRange) -> Self {
        let offset = if self.name.starts_with(b"/") {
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

pub fn text(process: &Process, file: &str) -> Vec<u8> {
    print(&read(process, file))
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
    areas
}
