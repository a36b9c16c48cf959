//! Many of a store's files in one: an export, or the prepared layer at the end of a copy of dbt.
//!
//! A pack holds its files, each at the start of a page so that code can be mapped where it is, then
//! a hash table of their names, and last a [`Trailer`]. It is read from its end, so anything may
//! come before it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use zerocopy::little_endian::{U64, U128};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::name::{Digest, Kind, Name, Variant};
use super::{folder, sys};

const MAGIC: [u8; 8] = *b"dbt-pack";
const VERSION: u64 = 1;
/// A name is in one of this many slots from its first, so that one read finds it.
const WINDOW: usize = 16;

const PROFILE: u64 = 1;
const CODE: u64 = 2;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Trailer {
    /// The offset of the table, which the files end before, and its number of slots.
    table: U64,
    slots: U64,
    version: U64,
    magic: [u8; 8],
}

/// A slot of the table. Its kind is zero if it is vacant.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Slot {
    digest: U128,
    kind: U64,
    variant: U64,
    offset: U64,
    bytes: U64,
}

impl Slot {
    /// The name, and where the file is, if it lies before the table.
    fn member(&self, table: u64) -> Option<(Name, Range<u64>)> {
        let kind = match self.kind.get() {
            PROFILE => Kind::Profile,
            CODE => Kind::Code(Variant(self.variant.get())),
            _ => return None,
        };
        let end = self.offset.get().checked_add(self.bytes.get()).filter(|end| *end <= table)?;
        Some((Name::new(Digest(self.digest.get()), kind), self.offset.get()..end))
    }
}

fn first_slot(name: Name, slots: usize) -> usize {
    name.hash().0 as usize % (slots - WINDOW + 1)
}

pub struct Pack {
    pub(super) file: File,
    table: u64,
    slots: usize,
}

impl Pack {
    /// Fails with [`ErrorKind::InvalidData`] unless the file ends in a pack.
    pub fn open(file: File) -> io::Result<Self> {
        let invalid = |text| io::Error::new(ErrorKind::InvalidData, text);
        let foreign = || invalid("it was not written by `dbt cache export`, or is cut short");
        let end = file.metadata()?.len().checked_sub(size_of::<Trailer>() as u64);
        let (end, mut trailer) = (end.ok_or_else(foreign)?, Trailer::new_zeroed());
        file.read_exact_at(trailer.as_mut_bytes(), end)?;
        let (table, slots) = (trailer.table.get(), trailer.slots.get());
        let table_end = table.saturating_add(slots.saturating_mul(size_of::<Slot>() as u64));
        if trailer.magic == MAGIC && trailer.version != VERSION {
            Err(invalid("it was written by a later version of dbt"))
        } else if trailer.magic != MAGIC || table_end != end || slots < WINDOW as u64 {
            Err(foreign())
        } else {
            Ok(Self { file, table, slots: slots as usize })
        }
    }

    /// The prepared layer. The kernel keeps dbt's file open for binfmt and lets nobody write to it,
    /// so it is there in every root, and no container can change it.
    pub fn of_own_file() -> Option<Self> {
        Self::open(File::open("/proc/self/exe").ok()?).ok()
    }

    pub(super) fn find(&self, name: Name) -> Option<Range<u64>> {
        let mut window = [Slot::new_zeroed(); WINDOW];
        let offset = self.table + (first_slot(name, self.slots) * size_of::<Slot>()) as u64;
        self.file.read_exact_at(window.as_mut_bytes(), offset).ok()?;
        let mut members = window.iter().filter_map(|slot| slot.member(self.table));
        members.find(|(found, _)| *found == name).map(|(_, place)| place)
    }

    /// Every file's name and place, in the order in which they lie.
    pub fn members(&self) -> io::Result<Vec<(Name, Range<u64>)>> {
        let end = self.table + (self.slots * size_of::<Slot>()) as u64;
        let table = folder::read_range(&self.file, self.table..end)?;
        let slots =
            table.chunks(size_of::<Slot>()).filter_map(|row| Slot::read_from_bytes(row).ok());
        let mut members: Vec<_> = slots.filter_map(|slot| slot.member(self.table)).collect();
        members.sort_by_key(|(_, place)| (place.start, place.end));
        // Files that shared their bytes could make an import far larger than its source.
        if members.windows(2).any(|pair| pair[0].1.end > pair[1].1.start) {
            return Err(io::Error::new(ErrorKind::InvalidData, "its table of files is damaged"));
        }
        Ok(members)
    }
}

/// Appends a pack to a file.
pub struct Writer<'a> {
    file: &'a File,
    members: BTreeMap<Name, Slot>,
}

impl<'a> Writer<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { file, members: BTreeMap::new() }
    }

    pub(super) fn has(&self, name: Name) -> bool {
        self.members.contains_key(&name)
    }

    /// Writes bytes at the next multiple of `alignment`, which it returns.
    fn write(&mut self, bytes: &[u8], alignment: u64) -> io::Result<u64> {
        let offset = self.file.stream_position()?.next_multiple_of(alignment);
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.write_all(bytes).map(|()| offset)
    }

    pub(super) fn add(&mut self, name: Name, bytes: &[u8]) -> io::Result<()> {
        let (kind, variant, alignment) = match name.kind {
            Kind::Code(Variant(variant)) => (CODE, variant, sys::page_size()),
            _ => (PROFILE, 0, 1),
        };
        let [kind, variant, offset, bytes] =
            [kind, variant, self.write(bytes, alignment)?, bytes.len() as u64].map(U64::new);
        self.members
            .insert(name, Slot { digest: name.digest.0.into(), kind, variant, offset, bytes });
        Ok(())
    }

    /// A table of this size, if every name finds a slot within its window.
    fn table(&self, size: usize) -> Option<Vec<Slot>> {
        let mut table = vec![Slot::new_zeroed(); size];
        for (name, slot) in &self.members {
            let window = &mut table[first_slot(*name, size)..][..WINDOW];
            *window.iter_mut().find(|slot| slot.kind == 0)? = *slot;
        }
        Some(table)
    }

    pub fn finish(mut self) -> io::Result<()> {
        let mut sizes = (2..).map(|times| WINDOW + self.members.len() * times);
        let table = sizes.find_map(|size| self.table(size)).expect("the sizes have no end");
        let [table, slots, version] =
            [self.write(table.as_bytes(), 1)?, table.len() as u64, VERSION].map(U64::new);
        self.write(Trailer { table, slots, version, magic: MAGIC }.as_bytes(), 1).map(drop)
    }
}
