//! A file of code in a builder's memory, where regions are added to it or replaced.
//!
//! Code never moves within the file, so none needs translating or relocating again. A region that
//! is replaced stays where it is, and every link to it is pointed at its successor.

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_128;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::build::Built;
use super::code::{self, Header, MOST_BYTES, Row, Traits};
use super::name::Name;
use super::profile::Place;
use super::text::Contents;
use crate::address::HostAddr;
use crate::cache::Record;
use crate::host::code::{Code, Symbol};
use crate::host::runtime;

pub struct Assembly {
    pub header: Header,
    /// Room for the header, and then the code.
    code: Vec<u8>,
    /// In the order of the code. Their safepoints are offsets into `safepoints`.
    records: Vec<Record>,
    safepoints: Vec<u8>,
    /// Where the code of each entry starts.
    entries: FxHashMap<Place, u32>,
    links: Vec<Row>,
}

fn rows<T: FromBytes>(table: &[u8]) -> impl Iterator<Item = T> {
    table.chunks_exact(size_of::<T>()).filter_map(|row| T::read_from_bytes(row).ok())
}

impl Assembly {
    pub fn new(name: Name, traits: Traits) -> Self {
        let header =
            Header { name_hash: name.hash().0, traits: traits.bits(), ..Header::new_zeroed() };
        let (records, safepoints, entries, links) = Default::default();
        Self { header, code: vec![0; size_of::<Header>()], records, safepoints, entries, links }
    }

    /// Takes a file apart, unless it is damaged.
    pub fn parse(header: Header, mut file: Vec<u8>) -> Option<Self> {
        let [records, slots, links] = header.tables();
        let safepoints = file.get(links.end..).filter(|_| header.vouches_for(&file))?.to_vec();
        let relative =
            |record: Record| Record { safepoints: record.safepoints - links.end as u32, ..record };
        let records = rows(&file[records]).map(relative).collect();
        let taken = rows::<Row>(&file[slots]).filter(|slot| slot.code != 0);
        let entries = taken.map(|slot| (slot.place(), slot.code)).collect();
        let links = rows(&file[links]).collect();
        file.truncate(header.records as usize);
        Some(Self { header, code: file, records, safepoints, entries, links })
    }

    /// About how large the file is.
    pub fn bytes(&self) -> u64 {
        let tables = self.records.as_bytes().len() + self.links.as_bytes().len();
        (self.code.len() + self.safepoints.len() + tables) as u64
    }

    pub fn entries(&self) -> impl Iterator<Item = Place> {
        self.entries.keys().copied()
    }

    /// The record of the region that holds this offset of the code.
    fn record_at(&self, offset: u32) -> &Record {
        &self.records[self.records.partition_point(|record| record.code <= offset) - 1]
    }

    /// The direct branches whose targets have no code: the entry of the branch's region, and the
    /// target. Branches in regions that have been replaced are left out.
    pub fn loose_ends(&self) -> impl Iterator<Item = (Place, Place)> {
        let loose = self.links.iter().filter(|link| !self.entries.contains_key(&link.place()));
        loose.filter_map(|link| {
            let record = self.record_at(link.code);
            let owner = Place { offset: record.entry as u32, ..link.place() };
            (self.entries.get(&owner) == Some(&record.code)).then_some((owner, link.place()))
        })
    }

    /// Appends regions, the hot ones together. One that names an address beyond the host's reach is
    /// left out, and each run then translates it for itself.
    pub fn add(&mut self, text: &Contents, mut regions: Vec<Built>) {
        regions.sort_unstable_by_key(|region| (!region.is_hot, region.entry));
        let room = |region: &Built| region.code.len() + region.safepoints.len() + Code::ALIGNMENT;
        self.code.reserve(regions.iter().map(room).sum());
        let base = if text.is_fixed { HostAddr(0) } else { code::base_for(text.start) };
        for mut region in regions {
            let start = self.code.len().next_multiple_of(Code::ALIGNMENT);
            let mut relocations = region.relocations.iter();
            let reaches = relocations.all(|relocation| {
                let Symbol::Guest(target) = relocation.symbol else {
                    unreachable!("{:?} in stored code", relocation.symbol)
                };
                runtime::relocate(&mut region.code, base.0 + start, relocation, target.0 as usize)
            });
            if reaches && start + self.safepoints.len() + room(&region) < MOST_BYTES {
                self.place(text, &region, start as u32);
            }
        }
    }

    fn place(&mut self, text: &Contents, region: &Built, start: u32) {
        if let Some(replaced) = self.entries.insert(region.entry, start) {
            self.header.dead_bytes += self.record_at(replaced).code_bytes;
        }
        self.records.push(Record {
            entry: region.entry.offset.into(),
            code: start,
            code_bytes: region.code.len() as u32,
            safepoints: self.safepoints.len() as u32,
            safepoint_bytes: region.safepoints.len() as u32,
            untags_addresses: 0,
        });
        self.code.resize(start as usize, 0);
        self.code.extend(&region.code);
        self.safepoints.extend(&region.safepoints);
        self.links.extend(region.links.iter().filter_map(|link| {
            let target = Place { offset: text.offset(link.target)?, ..region.entry };
            Some(Row::new(target, start + link.offset))
        }));
    }

    /// A branch to code that is not in the file, or is out of its reach, is left as it is.
    fn link(&mut self) {
        for link in &self.links {
            let Some(target) = self.entries.get(&link.place()) else { continue };
            let [at, target] = [link.code, *target].map(|offset| HostAddr(offset as usize));
            let field = self.code[at.0..].first_chunk_mut().expect("a link is a word of the code");
            let word = runtime::link_word(u32::from_le_bytes(*field), at, target);
            *field = word.map_or(*field, u32::to_le_bytes);
        }
    }

    fn hash_table(&self) -> Vec<Row> {
        let mut slots =
            vec![Row::new_zeroed(); (self.entries.len() * 3 / 2 + 1).next_power_of_two()];
        for (entry, start) in &self.entries {
            let vacant = code::probes(*entry, slots.len()).find(|index| slots[*index].code == 0);
            slots[vacant.expect("there are more slots than regions")] = Row::new(*entry, *start);
        }
        slots
    }

    /// Links the regions and gives the bytes of the file.
    pub fn finish(mut self) -> Vec<u8> {
        self.link();
        let (slots, mut file) = (self.hash_table(), self.code);
        file.resize(file.len().next_multiple_of(align_of::<Record>()), 0);
        let header = Header {
            slots: slots.len() as u32,
            regions: self.records.len() as u32,
            records: file.len() as u64,
            links: self.links.len() as u32,
            ..self.header
        };
        let [.., links] = header.tables();
        self.records.iter_mut().for_each(|record| record.safepoints += links.end as u32);
        file.reserve_exact(links.end + self.safepoints.len() - file.len());
        for table in [self.records.as_bytes(), slots.as_bytes(), self.links.as_bytes()] {
            file.extend(table);
        }
        file.extend(self.safepoints);
        file[..size_of::<Header>()].copy_from_slice(header.as_bytes());
        let (checksum, rest) = file.split_at_mut(size_of::<u128>());
        checksum.copy_from_slice(xxh3_128(rest).as_bytes());
        file
    }
}
