//! An image's text: one executable segment of an ELF file. Its bytes are all that translation reads, so they name it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::header::{EM_AARCH64, ET_EXEC};
use goblin::elf::program_header::PT_LOAD;
use goblin::elf::{Elf, ProgramHeader};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};
use zerocopy::IntoBytes;

use super::folder::Folder;
use super::name::{Digest, Kind, Name};
use super::stamp;
use crate::address::{GuestAddr, GuestRange};
use crate::guest::branch::INSTRUCTION_BYTES;
use crate::guest::decode::Word;
use crate::translate::CodeSource;

/// Linkers put the program headers well within this many bytes of the start.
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

#[derive(Clone, Copy)]
pub struct Text<'a> {
    source: Source<'a>,
    offset: u64,
    pub bytes: u64,
    /// As the file has it.
    pub address: GuestAddr,
    /// Whether it runs at that address only.
    pub is_fixed: bool,
}

impl<'a> Text<'a> {
    /// None unless the file is an AArch64 program or library.
    pub fn all_in(file: &'a File) -> Vec<Self> {
        let parse = || {
            let mut start = [0; HEADER_BYTES];
            let length = file.read_at(&mut start, 0).ok()?;
            let header = Elf::parse_header(&start[..length])
                .ok()
                .filter(|header| header.e_machine == EM_AARCH64)?;
            let (table, context) = (
                start[..length].get(header.e_phoff as usize..)?,
                Ctx::new(Container::Big, Endian::Little),
            );
            Some((
                header.e_type == ET_EXEC,
                ProgramHeader::parse(table, 0, header.e_phnum.into(), context).ok()?,
            ))
        };
        let (is_fixed, segments) = parse().unwrap_or_default();
        let is_text = |segment: &ProgramHeader| {
            (segment.p_type == PT_LOAD && segment.is_executable() && !segment.is_write())
                && (1..MOST_BYTES).contains(&segment.p_filesz)
                && segment.p_offset.max(segment.p_vaddr) < 1 << 48
                && segment.p_offset.is_multiple_of(INSTRUCTION_BYTES)
                && segment.p_offset % ADRP_PAGE == segment.p_vaddr % ADRP_PAGE
        };
        let text = |ProgramHeader { p_offset, p_filesz, p_vaddr, .. }| Self {
            source: Source::File(file),
            offset: p_offset,
            bytes: p_filesz,
            address: GuestAddr(p_vaddr),
            is_fixed,
        };
        segments.into_iter().filter(is_text).map(text).collect()
    }

    /// The text that a mapping of the file from `offset` holds whole, and where it is in that mapping.
    pub fn mapped(file: &'a File, offset: u64, mapping: &GuestRange) -> Option<(Self, GuestAddr)> {
        Self::all_in(file).into_iter().find_map(|text| {
            let start = mapping.start + text.offset.checked_sub(offset)?;
            let is_usable =
                start + text.bytes <= mapping.end && (!text.is_fixed || start == text.address);
            is_usable.then_some((text, start))
        })
    }

    /// It must be at the start of a page.
    pub fn provided(bytes: &'a [u8], name: &'static str) -> Self {
        let source = Source::Provided(bytes, name);
        Self {
            source,
            offset: 0,
            bytes: bytes.len() as u64,
            address: GuestAddr(0),
            is_fixed: false,
        }
    }

    /// Only for people to read.
    pub fn path(&self) -> String {
        let file = match self.source {
            Source::File(file) => file,
            Source::Provided(_, name) => return name.into(),
        };
        let link = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
        link.unwrap_or_default().to_string_lossy().into()
    }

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

    /// Reads a file only if it has changed since the folder last saw it.
    pub fn digest(&self, folder: &Folder, may_write: bool) -> io::Result<Digest> {
        let file = match self.source {
            Source::File(file) => file,
            Source::Provided(bytes, _) => return Ok(self.digest_of(bytes)),
        };
        let metadata = file.metadata()?;
        let name = Name::new(
            Digest(xxh3_128([metadata.dev(), metadata.ino(), self.offset].as_bytes())),
            Kind::Seen,
        );
        // The stamp comes last and mixed with the digest, so that a damaged note is not believed.
        let check = |digest: Digest| Digest(digest.0 ^ stamp::of(&metadata).0);
        let recalled = folder.note(name).and_then(|note| {
            let (digest, noted) = note.split_once('-')?;
            Digest::parse(digest).filter(|digest| Digest::parse(noted) == Some(check(*digest)))
        });
        if let Some(digest) = recalled {
            return Ok(digest);
        }
        let is_worth_noting =
            may_write && stamp::is_reliable(&metadata) && !stamp::misses_mapped_writes(file);
        let digest = hash(file, self.offset..self.offset + self.bytes, self.hasher())?;
        if is_worth_noting {
            folder.set_note(name, &format!("{digest}-{}", check(digest)));
        }
        Ok(digest)
    }

    /// A copy of the bytes, which nothing can change while they are translated.
    pub fn read(&self, digest: Digest) -> io::Result<Contents> {
        let mut bytes = vec![0; self.bytes as usize];
        match self.source {
            Source::File(file) => file.read_exact_at(&mut bytes, self.offset)?,
            Source::Provided(provided, _) => bytes.copy_from_slice(provided),
        }
        if self.digest_of(&bytes) != digest {
            return Err(io::Error::other("it changed while it was read"));
        }
        let start = if self.is_fixed {
            self.address
        } else {
            NOMINAL_BASE + self.offset % super::page_size()
        };
        Ok(Contents { start, is_fixed: self.is_fixed, bytes })
    }
}

/// By `read`, since a mapping would fault if the file were cut short meanwhile.
pub fn hash(file: &File, range: Range<u64>, mut hasher: Xxh3Default) -> io::Result<Digest> {
    const CHUNK_BYTES: usize = 64 << 10;
    let mut buffer = vec![0; CHUNK_BYTES];
    for offset in range.clone().step_by(CHUNK_BYTES) {
        let chunk = &mut buffer[..CHUNK_BYTES.min((range.end - offset) as usize)];
        file.read_exact_at(chunk, offset)?;
        hasher.update(chunk);
    }
    Ok(Digest(hasher.digest128()))
}

pub struct Contents {
    pub start: GuestAddr,
    pub is_fixed: bool,
    pub bytes: Vec<u8>,
}

impl Contents {
    pub fn address(&self, offset: u32) -> GuestAddr {
        self.start + offset.into()
    }

    /// Of an instruction in the text.
    pub fn offset(&self, pc: GuestAddr) -> Option<u32> {
        self.word(pc).map(|_| (pc - self.start) as u32)
    }
}

impl CodeSource for Contents {
    fn word(&self, pc: GuestAddr) -> Option<Word> {
        let bytes = self.bytes.get((pc - self.start) as usize..)?.first_chunk()?;
        pc.0.is_multiple_of(INSTRUCTION_BYTES).then(|| Word(u32::from_le_bytes(*bytes)))
    }
}
