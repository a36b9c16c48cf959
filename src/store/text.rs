//! An image's text: one executable segment of an ELF file.
//!
//! Translation reads nothing but these bytes, so their digest names the image in the store.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::header::{EM_AARCH64, ET_EXEC};
use goblin::elf::program_header::PT_LOAD;
use goblin::elf::{Elf, ProgramHeader};
use goblin::elf64::program_header::SIZEOF_PHDR;
use xxhash_rust::xxh3::Xxh3Default;

use super::name::Digest;
use super::notes::Notes;
use super::stamp::{Purpose, Stamp};
use super::{folder, sys};
use crate::address::{GuestAddr, GuestRange};
use crate::guest::branch::INSTRUCTION_BYTES;
use crate::guest::decode::Word;
use crate::translate::CodeSource;

/// Linkers put the program headers well within this many bytes of the start, so one read finds them.
const HEADER_BYTES: usize = 2048;
/// `adrp` sees an instruction's place within a page of this size, wherever the image is.
const ADRP_PAGE: u64 = 4096;
const MOST_BYTES: u64 = 1 << 29;
/// Where a movable text is taken to be while it is translated.
const NOMINAL_BASE: GuestAddr = GuestAddr(1 << 40);

#[derive(Clone, Copy)]
enum Source<'a> {
    File(&'a File),
    /// Code that dbt itself gives the guest, and its name.
    Provided(&'a [u8], &'static str),
}

/// What an ELF file's program header says of a text.
#[derive(Clone, Copy)]
pub struct Segment {
    offset: u64,
    pub bytes: u64,
    /// The address that the text was linked for.
    pub address: GuestAddr,
    /// Whether the text runs at that address only.
    pub is_fixed: bool,
}

#[derive(Clone, Copy)]
pub struct Text<'a> {
    source: Source<'a>,
    pub segment: Segment,
}

/// What a look at a text's file has found.
#[derive(Clone, Copy)]
pub struct Identity {
    pub digest: Digest,
    /// Whether every user may read the file, and so what the store makes of it.
    pub is_public: bool,
    /// The file system that holds the file, if there is a file.
    pub device: Option<u64>,
}

/// Whether an AArch64 program or library has a fixed address, and its program headers.
fn program_headers(file: &File) -> Option<(bool, Vec<ProgramHeader>)> {
    let mut start = [0; HEADER_BYTES];
    let length = file.read_at(&mut start, 0).ok()?;
    let start = &start[..length];
    let header = Elf::parse_header(start).ok().filter(|header| header.e_machine == EM_AARCH64)?;
    let (count, context) = (usize::from(header.e_phnum), Ctx::new(Container::Big, Endian::Little));
    let end = header.e_phoff.checked_add((count * SIZEOF_PHDR) as u64)?;
    let parse = |table: &[u8]| ProgramHeader::parse(table, 0, count, context).ok();
    let segments = match start.get(header.e_phoff as usize..end as usize) {
        Some(table) => parse(table)?,
        // A tool that adds a segment to a linked file may move the table to its end.
        None => parse(&folder::read_range(file, header.e_phoff..end).ok()?)?,
    };
    Some((header.e_type == ET_EXEC, segments))
}

impl<'a> Text<'a> {
    /// The texts of an AArch64 program or library. Any other file has none.
    pub fn all_in(file: &'a File) -> Vec<Self> {
        let (is_fixed, segments) = program_headers(file).unwrap_or_default();
        let is_text = |segment: &ProgramHeader| {
            (segment.p_type == PT_LOAD && segment.is_executable() && !segment.is_write())
                && (1..MOST_BYTES).contains(&segment.p_filesz)
                && segment.p_offset.max(segment.p_vaddr) < 1 << 48
                && segment.p_offset.is_multiple_of(INSTRUCTION_BYTES)
                && segment.p_offset % ADRP_PAGE == segment.p_vaddr % ADRP_PAGE
        };
        let text = |ProgramHeader { p_offset, p_filesz, p_vaddr, .. }| Self {
            source: Source::File(file),
            segment: Segment {
                offset: p_offset,
                bytes: p_filesz,
                address: GuestAddr(p_vaddr),
                is_fixed,
            },
        };
        segments.into_iter().filter(is_text).map(text).collect()
    }

    /// The text that lies wholly in a mapping of the file from `offset`, and its address there.
    pub fn mapped(file: &'a File, offset: u64, mapping: &GuestRange) -> Option<(Self, GuestAddr)> {
        Self::all_in(file).into_iter().find_map(|text| {
            let Segment { bytes, address, is_fixed, .. } = text.segment;
            let start = mapping.start + text.segment.offset.checked_sub(offset)?;
            let is_usable = start + bytes <= mapping.end && (!is_fixed || start == address);
            is_usable.then_some((text, start))
        })
    }

    /// A text that has no file. The guest must have it at the start of a page.
    pub fn provided(bytes: &'a [u8], name: &'static str) -> Self {
        let segment = Segment {
            offset: 0,
            bytes: bytes.len() as u64,
            address: GuestAddr(0),
            is_fixed: false,
        };
        Self { source: Source::Provided(bytes, name), segment }
    }

    /// The file's name, for `dbt cache list`. It is empty where there is no /proc.
    pub fn path(&self) -> String {
        let file = match self.source {
            Source::File(file) => file,
            Source::Provided(_, name) => return name.into(),
        };
        let link = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
        link.unwrap_or_default().to_string_lossy().into()
    }

    /// Finds the text's digest. The file is read only if `notes` has none under its stamp.
    pub fn identify(&self, notes: &Notes) -> io::Result<Identity> {
        let file = match self.source {
            Source::File(file) => file,
            Source::Provided(bytes, _) => {
                let digest = self.segment.digest_of(bytes);
                return Ok(Identity { digest, is_public: true, device: None });
            }
        };
        let (metadata, Segment { offset, bytes, .. }) = (file.metadata()?, self.segment);
        let purpose = Purpose::Digest { offset, bytes };
        let digest = match Stamp::recall(file, &metadata, purpose, |stamp| notes.get(stamp.key())) {
            Ok(digest) => Digest(digest),
            Err(sound) => {
                let digest = hash(file, offset..offset + bytes, self.segment.hasher())?;
                // A note only saves work.
                let _ = sound.map(|stamp| notes.set(stamp.key(), &digest.0));
                digest
            }
        };
        let is_public = folder::is_public(&metadata);
        Ok(Identity { digest, is_public, device: Some(metadata.dev()) })
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        match self.source {
            Source::Provided(bytes, _) => Ok(bytes.into()),
            Source::File(file) => {
                let mut bytes = vec![0; self.segment.bytes as usize];
                file.read_exact_at(&mut bytes, self.segment.offset).map(|()| bytes)
            }
        }
    }
}

impl Segment {
    fn hasher(&self) -> Xxh3Default {
        let mut hasher = Xxh3Default::new();
        hasher.update(&(self.offset % ADRP_PAGE).to_le_bytes());
        hasher
    }

    fn digest_of(&self, bytes: &[u8]) -> Digest {
        let mut hasher = self.hasher();
        hasher.update(bytes);
        Digest(hasher.digest128())
    }

    /// Makes a copy of the text ready to translate. The copy must have `digest`, so nothing that a
    /// guest or another process has done to the original can reach the store.
    pub fn contents(&self, bytes: Vec<u8>, digest: Digest) -> io::Result<Contents> {
        if self.digest_of(&bytes) != digest {
            return Err(io::Error::other("it changed while it was read"));
        }
        let nominal = NOMINAL_BASE + self.offset % sys::page_size();
        let start = if self.is_fixed { self.address } else { nominal };
        Ok(Contents { start, is_fixed: self.is_fixed, bytes })
    }
}

/// Hashes part of a file. It uses `read`, since a mapping faults if the file is cut short.
pub fn hash(file: &File, range: Range<u64>, mut hasher: Xxh3Default) -> io::Result<Digest> {
    const CHUNK_BYTES: usize = 32 << 10;
    let mut buffer = vec![0; CHUNK_BYTES];
    for offset in range.clone().step_by(CHUNK_BYTES) {
        let chunk = &mut buffer[..CHUNK_BYTES.min((range.end - offset) as usize)];
        file.read_exact_at(chunk, offset)?;
        hasher.update(chunk);
    }
    Ok(Digest(hasher.digest128()))
}

/// A private copy of a text, at the address for which it is translated.
pub struct Contents {
    pub start: GuestAddr,
    pub is_fixed: bool,
    pub bytes: Vec<u8>,
}

impl Contents {
    pub fn address(&self, offset: u32) -> GuestAddr {
        self.start + offset.into()
    }

    /// The offset of `pc`, if it is the address of an instruction in the text.
    pub fn offset(&self, pc: GuestAddr) -> Option<u32> {
        self.word(pc).map(|_| (pc - self.start) as u32)
    }
}

impl CodeSource for Contents {
    fn is_constant(&self) -> bool {
        true
    }

    fn word(&self, pc: GuestAddr) -> Option<Word> {
        let bytes = self.bytes.get((pc - self.start) as usize..)?.first_chunk()?;
        pc.0.is_multiple_of(INSTRUCTION_BYTES).then(|| Word(u32::from_le_bytes(*bytes)))
    }
}
