//! Links a file of code for all of its bindings at once.
//!
//! A region that several CPUs share may branch to an entry where each has a region of its own.
//! Patching that link at every start would cost a copy of its page. So it leads to a *thunk*, which
//! is one jump. Each binding has its own pages of thunks, and a run maps them over those of the
//! first. Every other link is direct, so a file with one binding has no thunk.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::code::{LinkRow, MOST_BINDINGS};
use super::profile::Place;
use super::sys;
use crate::address::HostAddr;
use crate::cache::Record;
use crate::host::runtime::{self, THUNK_BYTES};

/// The region that one CPU has at each entry, as an index into the records.
pub type Entries = FxHashMap<Place, usize>;

/// Where a link must lead under each binding, if that has the link's region.
type Destinations = SmallVec<[Option<u32>; MOST_BINDINGS]>;

pub struct Linker<'a> {
    records: &'a [Record],
    bindings: &'a [Entries],
    /// For each region, a bit for each binding that has it.
    users: Vec<u32>,
    /// The offset at which runs have their thunks.
    thunk_area: usize,
    /// For each binding, the code of its thunks.
    thunks: Vec<Vec<u8>>,
    known_thunks: FxHashMap<Destinations, u32>,
}

/// The index of the region that holds an offset of the code.
pub fn region_at(records: &[Record], offset: u32) -> usize {
    records.partition_point(|record| record.code <= offset) - 1
}

/// Points a link at an offset of the code. Returns false if that is out of its reach.
fn aim(code: &mut [u8], link: &LinkRow, destination: u32) -> bool {
    let [at, destination] = [link.field, destination].map(|offset| HostAddr(offset as usize));
    let field = code[at.0..].first_chunk_mut().expect("a link is a word of the code");
    let word = runtime::link_word(u32::from_le_bytes(*field), at, destination);
    word.inspect(|word| *field = word.to_le_bytes()).is_some()
}

impl<'a> Linker<'a> {
    pub fn new(records: &'a [Record], bindings: &'a [Entries]) -> Self {
        let mut users = vec![0; records.len()];
        for (index, entries) in bindings.iter().enumerate() {
            entries.values().for_each(|region| users[*region] |= 1 << index);
        }
        let (thunks, known_thunks) = (vec![Vec::new(); bindings.len()], FxHashMap::default());
        Self { records, bindings, users, thunk_area: 0, thunks, known_thunks }
    }

    /// How much of the code belongs to regions that no binding has.
    pub fn dead_bytes(&self) -> u32 {
        let dead = self.records.iter().zip(&self.users).filter(|(_, users)| **users == 0);
        dead.map(|(record, _)| record.code_bytes).sum()
    }

    /// Aims every link, appends the thunks to the code, and gives the size of each binding's.
    pub fn link(mut self, code: &mut Vec<u8>, links: &[LinkRow]) -> u32 {
        let page = sys::page_size() as usize;
        self.thunk_area = code.len().next_multiple_of(page);
        for link in links {
            if !self.destination_of(link).is_some_and(|offset| aim(code, link, offset)) {
                assert!(aim(code, link, link.stub), "a link reaches its own stub");
            }
        }
        let bytes = self.thunks.first().map_or(0, Vec::len).next_multiple_of(page);
        for (index, thunks) in self.thunks.iter().enumerate().filter(|_| bytes > 0) {
            code.resize(self.thunk_area + index * bytes, 0);
            code.extend(thunks);
            code.resize(self.thunk_area + (index + 1) * bytes, 0);
        }
        bytes as u32
    }

    /// The one place that serves a link under every binding that can run it.
    fn destination_of(&mut self, link: &LinkRow) -> Option<u32> {
        let users = self.users[region_at(self.records, link.field)];
        let under = |(index, entries): (usize, &Entries)| {
            let region = (users >> index & 1 != 0).then(|| entries.get(&link.target.into()))?;
            Some(region.map_or(link.stub, |region| self.records[*region].code))
        };
        let destinations: Destinations = self.bindings.iter().enumerate().map(under).collect();
        let first = *destinations.iter().flatten().next()?;
        let is_direct = destinations.iter().flatten().all(|other| *other == first);
        if is_direct { Some(first) } else { self.thunk_to(destinations) }
    }

    /// `None` if a thunk would not reach.
    fn thunk_to(&mut self, destinations: Destinations) -> Option<u32> {
        if let Some(known) = self.known_thunks.get(&destinations) {
            return Some(*known);
        }
        let at = self.thunk_area + self.thunks[0].len();
        let jump = |destination: &Option<u32>| match *destination {
            Some(offset) => runtime::thunk(HostAddr(at), HostAddr(offset as usize)),
            None => Some([0; THUNK_BYTES]),
        };
        let jumps = destinations.iter().map(jump).collect::<Option<Vec<_>>>()?;
        self.thunks.iter_mut().zip(jumps).for_each(|(thunks, jump)| thunks.extend(jump));
        self.known_thunks.insert(destinations, at as u32);
        Some(at as u32)
    }
}
