//! A file of code in memory, where regions are added to it for one CPU.
//!
//! Code never moves within the file, so none needs translating or relocating again. A region that
//! is replaced stays where it is: at each entry, a CPU gets the latest region that serves it.

#[cfg(test)]
mod tests;

use std::ops::Range;

use rustc_hash::FxHashSet;
use xxhash_rust::xxh3::xxh3_128;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::build::Built;
use super::code::{self, Binding, Header, LinkRow, MOST_BINDINGS, MOST_BYTES, Provenance, Slot};
use super::link::{self, Entries, Linker};
use super::name::Name;
use super::profile::Place;
use super::text::Contents;
use crate::address::{GuestRange, HostAddr};
use crate::cache::Record;
use crate::guest::model::Answers;
use crate::host::code::{Code, Symbol};
use crate::host::runtime;

pub struct Assembly {
    pub header: Header,
    /// Room for the header, and then the code.
    code: Vec<u8>,
    /// In the order of the code. Their safepoints are offsets into `safepoints`.
    records: Vec<Record>,
    /// One for each record.
    provenances: Vec<Provenance>,
    safepoints: Vec<u8>,
    links: Vec<LinkRow>,
    /// The binding of the CPU that regions are added for, and its regions.
    own: Binding,
    entries: Entries,
    /// The one that was built for longest ago comes first.
    others: Vec<Binding>,
}

fn rows<T: FromBytes>(table: &[u8]) -> Vec<T> {
    table.chunks_exact(size_of::<T>()).filter_map(|row| T::read_from_bytes(row).ok()).collect()
}

/// Whether the tables are as a builder relies on: regions in order and within the file's code and
/// its safepoints, and each link within a region that also has its stub.
fn is_coherent(
    records: &[Record],
    links: &[LinkRow],
    [code, safepoints]: [Range<usize>; 2],
) -> bool {
    let span = |start: u32, bytes: u32| start as usize..start as usize + bytes as usize;
    let holds = |outer: &Range<usize>, inner: Range<usize>| {
        outer.start <= inner.start && inner.end <= outer.end
    };
    let mut rest = code;
    let is_next = |record: &Record| {
        let own = span(record.code, record.code_bytes);
        let is_inside = holds(&rest, own.clone());
        rest.start = own.end;
        is_inside && holds(&safepoints, span(record.safepoints, record.safepoint_bytes))
    };
    let is_within_a_region = |link: &LinkRow| {
        let before = &records[..records.partition_point(|record| record.code <= link.field)];
        before.last().is_some_and(|owner| {
            let own = span(owner.code, owner.code_bytes);
            holds(&own, span(link.field, u32::BITS / 8)) && own.contains(&(link.stub as usize))
        })
    };
    records.iter().all(is_next) && links.iter().all(is_within_a_region)
}

impl Assembly {
    pub fn new(header: Header, cpu: Answers) -> Self {
        let (code, own) = (vec![0; size_of::<Header>()], Binding { cpu, profile_bytes: 0 });
        let (records, provenances, safepoints, links, entries, others) = Default::default();
        Self { header, code, records, provenances, safepoints, links, own, entries, others }
    }

    /// Takes a file apart, unless it is damaged.
    pub fn parse(mut file: Vec<u8>, name: Name, cpu: Answers) -> Option<Self> {
        let header = Header::of_whole(&file, name)?;
        let tables = header.tables();
        let safepoints = file.get(tables.provenances.end..)?.to_vec();
        let mut records: Vec<Record> = rows(&file[tables.records]);
        let first_safepoint = tables.provenances.end;
        let (links, provenances) = (rows(&file[tables.links]), rows(&file[tables.provenances]));
        let places = [size_of::<Header>()..header.records as usize, first_safepoint..file.len()];
        if !is_coherent(&records, &links, places) {
            return None;
        }
        records.iter_mut().for_each(|record| record.safepoints -= first_safepoint as u32);
        let end = |last: &Record| (last.code + last.code_bytes) as usize;
        file.truncate(records.last().map_or(size_of::<Header>(), end));

        let own = Binding { cpu, profile_bytes: header.built_for(cpu).unwrap_or(0) };
        let mut others = header.bindings().to_vec();
        others.retain(|other| other.cpu != cpu);
        others.drain(..others.len().saturating_sub(MOST_BINDINGS - 1));
        let entries = bind(&provenances, cpu);
        Some(Self {
            header,
            code: file,
            records,
            provenances,
            safepoints,
            links,
            own,
            entries,
            others,
        })
    }

    /// About how large the file is.
    pub fn bytes(&self) -> u64 {
        let tables = [self.records.as_bytes(), self.provenances.as_bytes(), self.links.as_bytes()];
        (self.code.len() + self.safepoints.len() + tables.map(<[u8]>::len).iter().sum::<usize>())
            as u64
    }

    pub fn serves_other_cpus(&self) -> bool {
        !self.others.is_empty()
    }

    pub fn without_other_cpus(self) -> Self {
        Self { others: Vec::new(), ..self }
    }

    /// Notes that the code has all that this much of the profile's file calls for.
    pub fn mark_built(&mut self, profile_bytes: u64) {
        (self.header.profile_bytes, self.own.profile_bytes) = (profile_bytes, profile_bytes);
    }

    pub fn entries(&self) -> impl Iterator<Item = Place> {
        self.entries.keys().copied()
    }

    /// Each entry, with the part of the text that its region can roll back to.
    pub fn speculations(&self, text: &Contents) -> impl Iterator<Item = (Place, GuestRange)> {
        self.entries.iter().map(|(entry, region)| {
            let [start, end] = self.provenances[*region].speculation;
            (*entry, text.address(start)..text.address(end))
        })
    }

    /// The entries that have code only for other CPUs.
    pub fn foreign_entries(&self) -> FxHashSet<Place> {
        let all = self.provenances.iter().map(|provenance| provenance.entry.into());
        all.filter(|entry| !self.entries.contains_key(entry)).collect()
    }

    /// The direct branches whose targets have no code: the entry of the branch's region, and the
    /// target. Branches in regions that this CPU does not run are left out.
    pub fn loose_ends(&self) -> impl Iterator<Item = (Place, Place)> {
        let loose =
            self.links.iter().filter(|link| !self.entries.contains_key(&link.target.into()));
        loose.filter_map(|link| {
            let region = link::region_at(&self.records, link.field);
            let owner = self.provenances[region].entry.into();
            (self.entries.get(&owner) == Some(&region)).then_some((owner, link.target.into()))
        })
    }

    /// Appends regions, the hot ones together. One that names an address beyond the host's reach is
    /// left out, and each run then translates it for itself.
    pub fn add(&mut self, text: &Contents, mut regions: Vec<Built>) {
        regions.sort_unstable_by_key(|region| (!region.is_hot, region.entry));
        let room = |region: &Built| region.code.len() + region.safepoints.len() + Code::ALIGNMENT;
        self.code.reserve(regions.iter().map(room).sum());
        let base = if text.is_fixed { HostAddr(0) } else { code::base_for(text.start) };
        let first_new = self.provenances.len();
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
        self.unsettle_others(first_new);
    }

    fn place(&mut self, text: &Contents, region: &Built, start: u32) {
        self.entries.insert(region.entry, self.records.len());
        self.records.push(Record {
            entry: region.entry.offset.into(),
            code: start,
            code_bytes: region.code.len() as u32,
            safepoints: self.safepoints.len() as u32,
            safepoint_bytes: region.safepoints.len() as u32,
            untags_addresses: 0,
        });
        let Built { entry, dependence, speculation, .. } = *region;
        self.provenances.push(Provenance { entry: entry.into(), dependence, speculation });
        self.header.asked |= dependence.asked;
        self.code.resize(start as usize, 0);
        self.code.extend(&region.code);
        self.safepoints.extend(&region.safepoints);
        self.links.extend(region.links.iter().filter_map(|link| {
            let target = Place { offset: text.offset(link.target)?, ..region.entry }.into();
            Some(LinkRow { target, field: start + link.offset, stub: start + link.stub })
        }));
    }

    /// A region that replaces one of another CPU's may lead to entries which that CPU lacks. Its
    /// binding then counts as not built, so that a run which misses them can order a build.
    fn unsettle_others(&mut self, first_new: usize) {
        let (old, new) = self.provenances.split_at(first_new);
        for other in &mut self.others {
            let had = bind(old, other.cpu);
            if bind(new, other.cpu).keys().any(|entry| had.contains_key(entry)) {
                other.profile_bytes = 0;
            }
        }
    }

    /// Links the regions and gives the bytes of the file.
    pub fn finish(self) -> Vec<u8> {
        let Self { mut header, code: mut file, mut records, provenances, links, .. } = self;
        header.set_bindings(&[&self.others[..], &[self.own]].concat());
        let others = self.others.iter().map(|other| bind(&provenances, other.cpu));
        let bindings = Vec::from_iter(others.chain([self.entries]));
        let linker = Linker::new(&records, &bindings);
        header.dead_bytes = linker.dead_bytes();
        header.thunk_bytes = linker.link(&mut file, &links);
        file.resize(file.len().next_multiple_of(align_of::<Record>()), 0);

        let most_entries = bindings.iter().map(Entries::len).max().unwrap_or(0);
        let slots = (most_entries * 3 / 2 + 1).next_power_of_two();
        [header.slots, header.regions, header.links] =
            [slots, records.len(), links.len()].map(|count| count as u32);
        header.records = file.len() as u64;
        let safepoints_start = header.tables().provenances.end;
        records.iter_mut().for_each(|record| record.safepoints += safepoints_start as u32);
        file.reserve_exact(safepoints_start + self.safepoints.len() - file.len());
        file.extend(records.as_bytes());
        for entries in &bindings {
            file.extend(hash_table(entries, &records, slots).as_bytes());
        }
        for table in [links.as_bytes(), provenances.as_bytes(), &self.safepoints] {
            file.extend(table);
        }
        file[..size_of::<Header>()].copy_from_slice(header.as_bytes());
        let (checksum, rest) = file.split_at_mut(size_of::<u128>());
        checksum.copy_from_slice(xxh3_128(rest).as_bytes());
        file
    }
}

/// Chooses a CPU's regions. A later one takes the place of an earlier one with the same entry.
fn bind(provenances: &[Provenance], cpu: Answers) -> Entries {
    let regions = provenances.iter().enumerate();
    let served = regions.filter(|(_, provenance)| provenance.dependence.is_met_by(cpu));
    served.map(|(index, provenance)| (provenance.entry.into(), index)).collect()
}

fn hash_table(entries: &Entries, records: &[Record], size: usize) -> Vec<Slot> {
    let mut slots = vec![Slot::new_zeroed(); size];
    for (&entry, &region) in entries {
        let vacant = code::probes(entry, size).find(|index| slots[*index].code == 0);
        slots[vacant.expect("there are more slots than regions")] =
            Slot { entry: entry.into(), code: records[region].code };
    }
    slots
}
