//! Checks an ELF file and maps it. Like the kernel, it reads only the header and the program
//! headers.

mod race_detectors;

use std::ffi::{CStr, CString};
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::header::{self, Header};
use goblin::elf::program_header::{
    PT_DYNAMIC, PT_GNU_PROPERTY, PT_GNU_STACK, PT_INTERP, PT_LOAD, PT_NOTE, ProgramHeader,
};
use goblin::elf64::program_header::SIZEOF_PHDR;
use libc::{MAP_FIXED, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};
use zerocopy::IntoBytes;

use super::Refusal;
use crate::address::{GuestAddr, GuestRange};
use crate::guest::model::{CpuModel, Feature};
use crate::linux::abi::TASK_SIZE;
use crate::linux::memory::{AddressSpace, Mapping, PROT_BTI, host_page_end, page_end, page_size};
use crate::linux::sys::kernel::Errno;
use crate::linux::sys::user;

/// The kernel's limit on the table of program headers.
const MAX_HEADER_BYTES: usize = 64 << 10;

/// Greater alignments are not honoured, so that an image stays inside its slot.
const MAX_ALIGNMENT: u64 = 64 << 20;

/// An AArch64 program whose headers make sense.
pub struct Elf {
    pub file: File,
    pub interpreter: Option<CString>,
    pub wants_executable_stack: bool,
    /// Where the note of its GNU properties is in the file.
    properties: Option<u64>,
    header: Header,
    segments: Vec<ProgramHeader>,
    dynamic: Option<ProgramHeader>,
    /// Whether it is a dynamic program with a build id of Go's.
    is_dynamic_go: bool,
}

/// Where a program has been mapped.
pub struct Loaded {
    /// What was added to the file's addresses.
    pub bias: u64,
    pub range: GuestRange,
    pub entry: GuestAddr,
    pub headers: GuestAddr,
    pub header_count: u64,
}

impl Elf {
    /// `start` is the first bytes of the file.
    pub fn parse(file: File, size: u64, start: &[u8]) -> Result<Self, Refusal> {
        let header = parse_header(start)?;
        let table_bytes = usize::from(header.e_phnum) * SIZEOF_PHDR;
        if usize::from(header.e_phentsize) != SIZEOF_PHDR
            || !(1..=MAX_HEADER_BYTES).contains(&table_bytes)
        {
            return Err(Refusal::Malformed("its table of program headers has an impossible size"));
        }
        let read = |offset: u64, length: usize| {
            let end = offset
                .checked_add(length as u64)
                .filter(|&end| end <= size)
                .ok_or(Refusal::Truncated)?;
            if let Some(known) = start.get(offset as usize..end as usize) {
                return Ok(known.to_vec());
            }
            let mut bytes = vec![0; length];
            file.read_exact_at(&mut bytes, offset).map(|()| bytes).map_err(Refusal::from)
        };
        let context = Ctx::new(Container::Big, Endian::Little);
        let mut segments = ProgramHeader::parse(
            &read(header.e_phoff, table_bytes)?,
            0,
            header.e_phnum.into(),
            context,
        )
        .map_err(|_| Refusal::Truncated)?;
        let interpreter =
            segments.iter().find(|segment| segment.p_type == PT_INTERP).map(|segment| {
                let name =
                    read(segment.p_offset, segment.p_filesz.min(libc::PATH_MAX as u64) as usize)?;
                let name = CStr::from_bytes_until_nul(&name).ok().filter(|name| !name.is_empty());
                name.map(CString::from)
                    .ok_or(Refusal::Malformed("the name of its dynamic linker is damaged"))
            });
        let interpreter = interpreter.transpose()?;
        let wants_executable_stack =
            segments.iter().any(|stack| stack.p_type == PT_GNU_STACK && stack.is_executable());
        let dynamic = segments.iter().find(|segment| segment.p_type == PT_DYNAMIC).cloned();
        let properties =
            segments.iter().find(|note| note.p_type == PT_GNU_PROPERTY).map(|note| note.p_offset);
        let has_go_id = |notes: &ProgramHeader| {
            race_detectors::has_go_id(notes, |length| read(notes.p_offset, length).ok())
        };
        let is_dynamic_go = interpreter.is_some()
            && segments.iter().filter(|notes| notes.p_type == PT_NOTE).any(has_go_id);
        segments.retain(|segment| segment.p_type == PT_LOAD && segment.p_memsz > 0);
        if segments.is_empty() {
            return Err(Refusal::Malformed("it has nothing to load"));
        }
        segments.iter().try_for_each(|segment| check_segment(segment, size))?;
        check_alignment(&segments)?;
        Ok(Self {
            file,
            interpreter,
            wants_executable_stack,
            properties,
            header,
            segments,
            dynamic,
            is_dynamic_go,
        })
    }

    /// Whether its properties say that all of its code has BTI's landing pads.
    fn has_landing_pads(&self) -> bool {
        const NOTE_HEAD_WORDS: usize = 4;
        const FEATURE_1_AND: u32 = 0xc000_0000;
        const BTI: u32 = 1;
        let mut note = [0u32; 64];
        let read =
            self.properties.and_then(|offset| self.file.read_at(note.as_mut_bytes(), offset).ok());
        let length = read.map_or(0, |_| note[1] as usize / size_of::<u32>());
        let mut properties = note[NOTE_HEAD_WORDS..].get(..length).unwrap_or_default();
        while let [kind, size, data @ ..] = properties {
            if *kind == FEATURE_1_AND {
                return data.first().is_some_and(|features| features & BTI != 0);
            }
            properties = data.get(2 * (*size as usize).div_ceil(8)..).unwrap_or_default();
        }
        false
    }

    pub fn load(&self, space: &mut AddressSpace, cpu: &CpuModel) -> Result<Loaded, Refusal> {
        let is_guarded = cpu.has(Feature::Bti) && self.has_landing_pads();
        let span = self.span();
        let bias = if self.header.e_type == header::ET_DYN {
            let alignments = self
                .segments
                .iter()
                .map(|segment| segment.p_align)
                .filter(|bytes| bytes.is_power_of_two());
            let alignment = alignments.fold(page_size(), u64::max).min(MAX_ALIGNMENT);
            let slot = space
                .place_image(span.end - span.start + alignment)
                .ok_or(Refusal::Unmappable(Errno::ENOMEM))?;
            (GuestAddr(slot.0.wrapping_sub(span.start)) + (alignment - 1)).align_down(alignment).0
        } else {
            0
        };
        for segment in &self.segments {
            self.map_segment(space, segment, GuestAddr(segment.p_vaddr) + bias, is_guarded)
                .map_err(Refusal::Unmappable)?;
        }
        let table = self.header.e_phoff;
        let holder =
            self.segments.iter().find(|segment| segment.file_range().contains(&(table as usize)));
        Ok(Loaded {
            bias,
            range: GuestAddr(span.start) + bias..GuestAddr(span.end) + bias,
            entry: GuestAddr(self.header.e_entry) + bias,
            headers: GuestAddr(
                holder.map_or(0, |segment| segment.p_vaddr + (table - segment.p_offset)),
            ) + bias,
            header_count: self.header.e_phnum.into(),
        })
    }

    /// The whole pages that the segments lie in, by the file's own addresses.
    fn span(&self) -> Range<u64> {
        let start = self.segments.iter().map(|segment| segment.p_vaddr).fold(TASK_SIZE, u64::min);
        let end =
            self.segments.iter().map(|segment| segment.p_vaddr + segment.p_memsz).fold(0, u64::max);
        start - start % page_size()..end.next_multiple_of(page_size())
    }

    fn map_segment(
        &self,
        space: &mut AddressSpace,
        segment: &ProgramHeader,
        start: GuestAddr,
        is_guarded: bool,
    ) -> Result<(), Errno> {
        let rights = [
            (segment.is_read(), PROT_READ),
            (segment.is_write(), PROT_WRITE),
            (segment.is_executable(), PROT_EXEC),
            (segment.is_executable() && is_guarded, PROT_BTI),
        ];
        let protection =
            rights.iter().filter(|(granted, _)| *granted).map(|(_, right)| right).sum();
        let (address, data_end) = (start.align_down(page_size()), start + segment.p_filesz);
        let mut zeros = address..page_end(start + segment.p_memsz);
        if segment.p_filesz > 0 {
            let (file, offset) = (self.file.as_raw_fd(), segment.p_offset - (start - address));
            let (length, flags) = (data_end - address, MAP_PRIVATE | MAP_FIXED);
            space.map(Mapping { address, length, protection, flags, file, offset })?;
            zeros.start = page_end(data_end);
            if segment.p_memsz > segment.p_filesz && segment.is_write() {
                // The file may end before the guest's page does.
                let host_end = host_page_end(data_end);
                user::write(data_end, &vec![0u8; (host_end - data_end) as usize][..])?;
                space.fill_with_zeros(host_end..zeros.start, protection)?;
            }
        }
        if !zeros.is_empty() {
            let protection = protection | PROT_READ | PROT_WRITE;
            space.map(Mapping::anonymous(
                zeros.start,
                zeros.end - zeros.start,
                protection,
                MAP_FIXED,
            ))?;
        }
        Ok(())
    }
}

fn parse_header(start: &[u8]) -> Result<Header, Refusal> {
    if !start.starts_with(header::ELFMAG) {
        return Err(if start.is_empty() { Refusal::Empty } else { Refusal::NotElf });
    }
    if start.len() < header::header64::SIZEOF_EHDR {
        return Err(Refusal::Truncated);
    }
    let header = goblin::elf::Elf::parse_header(start)
        .map_err(|_| Refusal::Malformed("its header is damaged"))?;
    match (header.e_machine, header.e_ident[header::EI_CLASS], header.e_ident[header::EI_DATA]) {
        (header::EM_AARCH64, header::ELFCLASS64, header::ELFDATA2LSB) => {}
        (_, _, header::ELFDATA2MSB) => return Err(Refusal::Foreign("a big-endian program")),
        (header::EM_AARCH64 | header::EM_ARM, ..) => {
            return Err(Refusal::Foreign("a 32-bit Arm program"));
        }
        (header::EM_X86_64, ..) => return Err(Refusal::Foreign("an x86-64 program")),
        (header::EM_386, ..) => return Err(Refusal::Foreign("a 32-bit x86 program")),
        _ => return Err(Refusal::Foreign("a program for another kind of CPU")),
    }
    match header.e_type {
        header::ET_EXEC | header::ET_DYN => Ok(header),
        header::ET_REL => Err(Refusal::NotProgram("an object file; link it first")),
        header::ET_CORE => Err(Refusal::NotProgram("a core dump")),
        _ => Err(Refusal::NotProgram("an ELF file of an unknown type")),
    }
}

fn check_segment(segment: &ProgramHeader, file_size: u64) -> Result<(), Refusal> {
    if segment.p_filesz > segment.p_memsz
        || segment.p_vaddr.saturating_add(segment.p_memsz) > TASK_SIZE
    {
        return Err(Refusal::Malformed("a segment has an impossible size or address"));
    }
    if segment.p_filesz > 0 && segment.p_offset.saturating_add(segment.p_filesz) > file_size {
        return Err(Refusal::Truncated);
    }
    Ok(())
}

/// A segment must lie at the same place in a page of the file as in a page of memory, and two
/// segments that were linked for smaller pages must not share one.
fn check_alignment(segments: &[ProgramHeader]) -> Result<(), Refusal> {
    const SMALLEST_PAGE: u64 = 4 << 10;
    let suits = |page: u64| {
        let is_congruent = |segment: &ProgramHeader| {
            segment.p_filesz == 0 || segment.p_offset % page == segment.p_vaddr % page
        };
        let share_a_page = |pair: &[ProgramHeader]| {
            let last_page = (pair[0].p_vaddr + pair[0].p_memsz - 1) / page;
            (SMALLEST_PAGE..page).contains(&pair[1].p_align) && last_page == pair[1].p_vaddr / page
        };
        segments.iter().all(is_congruent) && !segments.windows(2).any(share_a_page)
    };
    match [page_size(), page_size() / 4, SMALLEST_PAGE]
        .into_iter()
        .find(|&page| page >= SMALLEST_PAGE && suits(page))
    {
        Some(page) if page == page_size() => Ok(()),
        Some(page) => Err(Refusal::SmallPages(page >> 10, page_size() >> 10)),
        None => Err(Refusal::Malformed("a segment is not aligned for any page size")),
    }
}
