//! The guest's core file.
//!
//! The host's kernel would dump dbt: the host's registers, under the host's architecture. So dbt
//! writes the file that arm64 Linux would have, and then keeps the host from writing its own.

mod name;
mod notes;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use goblin::elf::header::ET_CORE;
use goblin::elf::program_header::{PF_R, PF_W, PF_X, PT_LOAD, PT_NOTE};
use rustix::process::{
    DumpableBehavior, Resource, Rlimit, dumpable_behavior, getrlimit, setrlimit,
};
use zerocopy::IntoBytes;

use super::abi::elf::{Header, Segment};
use super::abi::signal::SigInfo;
use super::memory::page_size;
use super::procfs::maps::{self, Area};
use super::sys::{kernel, user};
use super::task::Task;

/// The most program headers that the ELF header can count.
const MAX_SEGMENTS: usize = 0xfffe;

/// Writes a core file if the limit allows one. The process is about to die of `info`.
pub fn dump(task: &mut Task, info: &SigInfo) {
    let limit = getrlimit(Resource::Core);
    let most_bytes = limit.current.unwrap_or(u64::MAX);
    if most_bytes < page_size() {
        return;
    }
    // This is too small for a file, and the kernel takes it to forbid a pipe as well.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(1), ..limit });
    if task.borrows_memory || dumpable_behavior() != Ok(DumpableBehavior::Dumpable) {
        return;
    }
    let Some(path) = name::of_core(task.process, info.signal, most_bytes) else { return };
    if let Err(error) = write(task, info, &path, most_bytes) {
        let _ = writeln!(io::stderr(), "dbt: core file {path:?}: {error}");
    }
}

fn write(task: &mut Task, info: &SigInfo, path: &Path, most_bytes: u64) -> io::Result<()> {
    // Like the kernel, this never writes through a link or into a file that someone else made.
    let _ = fs::remove_file(path);
    let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    let threads = task.process.freezer.freeze_all(task);
    let mut areas = maps::detailed_areas(task.process);
    areas.truncate(MAX_SEGMENTS - 1);

    let notes = notes::all(task.process, info, &threads, &areas);
    let segments = lay_out(&areas, notes.len() as u64);
    let header = Header::new(ET_CORE, segments.len() as u16);
    let start = [header.as_bytes(), segments.as_bytes(), &notes].concat();
    let mut output = Output { file, room: most_bytes };
    output.write(&start, 0)?;

    for (area, segment) in areas.iter().zip(&segments[1..]) {
        output.copy(area, segment.sizes[0], segment.offset_and_addresses[0])?;
    }
    let last = &segments[segments.len() - 1];
    output.file.set_len(last.offset_and_addresses[0] + last.sizes[0])
}

/// The segment of the notes, and then one for each area.
fn lay_out(areas: &[Area], note_bytes: u64) -> Vec<Segment> {
    let filter = Filter::of_process();
    let notes_start = (size_of::<Header>() + (1 + areas.len()) * size_of::<Segment>()) as u64;
    let mut segments = vec![Segment {
        kind: PT_NOTE,
        flags: 0,
        offset_and_addresses: [notes_start, 0, 0],
        sizes: [note_bytes, 0],
        alignment: 4,
    }];
    let mut offset = (notes_start + note_bytes).next_multiple_of(page_size());
    for area in areas {
        let bytes = filter.dumped_bytes(area);
        let rights = [('r', PF_R), ('w', PF_W), ('x', PF_X)].into_iter();
        segments.push(Segment {
            kind: PT_LOAD,
            flags: rights.filter(|&(letter, _)| area.permits(letter)).map(|(_, flag)| flag).sum(),
            offset_and_addresses: [offset, area.range.start.0, 0],
            sizes: [bytes, area.range.end - area.range.start],
            alignment: page_size(),
        });
        offset += bytes;
    }
    segments
}

/// `/proc/self/coredump_filter`, which says what kinds of memory to dump.
struct Filter(u32);

impl Filter {
    const ANONYMOUS_PRIVATE: u32 = 1 << 0;
    const ANONYMOUS_SHARED: u32 = 1 << 1;
    const FILE_PRIVATE: u32 = 1 << 2;
    const FILE_SHARED: u32 = 1 << 3;
    const ELF_HEADERS: u32 = 1 << 4;

    fn of_process() -> Self {
        let text = fs::read_to_string("/proc/self/coredump_filter").unwrap_or_default();
        let usual = Self::ANONYMOUS_PRIVATE | Self::ANONYMOUS_SHARED | Self::ELF_HEADERS;
        Self(u32::from_str_radix(text.trim(), 16).unwrap_or(usual))
    }

    /// How much of an area goes into the file, from its start.
    fn dumped_bytes(&self, area: &Area) -> u64 {
        let wants = |kind| self.0 & kind != 0;
        if area.has_flag("dd") || area.has_flag("io") || !area.permits('r') {
            return 0;
        }
        let is_written = ["Anonymous", "Swap"].iter().any(|name| area.detail(name) != "0 kB");
        let is_whole = match area.permits('s') {
            true if area.name.ends_with(b" (deleted)") => wants(Self::ANONYMOUS_SHARED),
            true => wants(Self::FILE_SHARED),
            false if is_written && wants(Self::ANONYMOUS_PRIVATE) => true,
            false => area.name == b"[vdso]" || area.is_file() && wants(Self::FILE_PRIVATE),
        };
        let starts_elf = || {
            let magic = user::read::<[u8; 4]>(area.range.start);
            area.is_file() && area.offset == 0 && magic == Ok(*goblin::elf::header::ELFMAG)
        };
        match is_whole {
            true => area.range.end - area.range.start,
            false if wants(Self::ELF_HEADERS) && starts_elf() => page_size(),
            false => 0,
        }
    }
}

struct Output {
    file: File,
    /// What is left of the limit. As in the kernel, holes do not count.
    room: u64,
}

impl Output {
    fn write(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let cut_short = || io::Error::other("it is cut short by the limit on core files");
        self.room = self.room.checked_sub(bytes.len() as u64).ok_or_else(cut_short)?;
        self.file.write_all_at(bytes, offset)
    }

    /// A page that is all zeros or cannot be read becomes a hole.
    fn copy(&mut self, area: &Area, bytes: u64, offset: u64) -> io::Result<()> {
        let mut page = vec![0; kernel::page_size() as usize];
        // The thread that serves a userfaultfd is frozen, and a read of this file never waits.
        let memory = area.can_stall().then(|| File::open("/proc/thread-self/mem")).transpose()?;
        for done in (0..bytes).step_by(page.len()) {
            let address = area.host_range().start + done;
            let is_read = match &memory {
                Some(memory) => memory.read_exact_at(&mut page, address.0).is_ok(),
                None => user::read_bytes(address, &mut page).is_ok(),
            };
            if is_read && page.iter().any(|&byte| byte != 0) {
                self.write(&page, offset + done)?;
            }
        }
        Ok(())
    }
}
