//! The code cache: which regions exist, how they are chained, and what guest code each depends on.
//!
//! Guest code can change while other threads run its translation, and stopping them all each time
//! would make a JIT guest crawl. So code is only ever appended. A discarded region is cut off from
//! every way in, and its own links go back to their stubs, but its bytes stay until the whole cache
//! is flushed. A thread that is still inside it comes to no harm, and leaves for current code.
//!
//! A region whose guest code stops being executable is only *hidden*: it is cut off in the same
//! way, but comes back if that code does. JITs open and close their pages all the time.

mod dependencies;
mod index;
mod links;
mod lookup;
mod map;
mod memory;
mod profile;

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU32;

use self::dependencies::Dependencies;
use self::index::AddressMap;
use self::links::Link;
pub use self::lookup::{Key, LookupTable};
pub use self::map::{CodeMap, Located, Record};
pub use self::memory::CacheMaps;
use self::memory::CodeMemory;
use crate::address::{GuestRange, HostAddr};
use crate::host::code::{Symbol, Votes};
use crate::ir::Counter;
use crate::translate::Translation;

/// Code that is expected to be hot needs this many times fewer runs.
const HEAD_START: u32 = 4;

/// Why a translation was not installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Its guest code changed, or the cache was flushed, while it was being made.
    Stale,
    /// There is no room until the cache is flushed.
    Full,
    /// Even an empty cache has no room.
    TooLarge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    First,
    Optimized,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct RegionId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct EntryId(u32);

/// A guest address that has code, or that some branch wants code for.
#[derive(Clone, Copy)]
struct Entry {
    key: Key,
    region: Option<RegionId>,
    /// Whether anything but a direct branch has come here.
    is_root: bool,
    /// Counts the runs of its first translation, down from the hot threshold.
    budget: Option<&'static AtomicU32>,
    /// What that budget started as.
    threshold: Option<u32>,
    /// Whether that budget has been spent once.
    was_hot: bool,
    /// The head of the list of links to it.
    last_link: Option<u32>,
}

impl Entry {
    fn new(key: Key) -> Self {
        Self {
            key,
            region: None,
            is_root: false,
            budget: None,
            threshold: None,
            was_hot: false,
            last_link: None,
        }
    }
}

struct Region {
    entry: EntryId,
    code: HostAddr,
    tier: Tier,
    links: Range<u32>,
    is_dead: bool,
    /// How many of its dependencies are on code that is not executable just now.
    hidden_parts: u32,
    holds_threads: bool,
}

impl Region {
    fn can_run(&self) -> bool {
        !self.is_dead && self.hidden_parts == 0
    }
}

/// The place of a region that is being translated. A change to its guest code voids it.
pub struct Reservation {
    region: RegionId,
    flushes: u64,
}

/// What the threads must learn of regions that were discarded or hidden.
#[derive(Default)]
pub struct Withdrawn {
    /// These must leave every lookup table.
    pub keys: Vec<Key>,
    /// Whether a thread could stay in one of the regions, or return into one.
    pub holds_threads: bool,
}

pub struct CodeCache {
    memory: CodeMemory,
    hot_threshold: u32,
    entries: AddressMap<Entry>,
    regions: Vec<Region>,
    links: Vec<Link>,
    dependencies: Dependencies,
    /// How often each conditional branch was taken, and how often not.
    outcomes: AddressMap<&'static [AtomicU32; 2]>,
    votes: AddressMap<&'static [AtomicU32; Votes::FIELDS]>,
    /// The regions that the current call is working on.
    affected: Vec<RegionId>,
    pub flushes: u64,
    pub discarded: u64,
}

impl CodeCache {
    pub fn new(bytes: usize, hot_threshold: u32) -> io::Result<Self> {
        Ok(Self {
            memory: CodeMemory::new(bytes)?,
            hot_threshold: hot_threshold.min(i32::MAX as u32),
            entries: AddressMap::default(),
            regions: Vec::new(),
            links: Vec::new(),
            dependencies: Dependencies::default(),
            outcomes: AddressMap::default(),
            votes: AddressMap::default(),
            affected: Vec::new(),
            flushes: 0,
            discarded: 0,
        })
    }

    /// Adds code that no flush removes, before any region. `assemble` is told where it will be.
    pub fn add_permanent<T>(&mut self, assemble: impl FnOnce(HostAddr) -> (Vec<u8>, T)) -> T {
        self.memory.add_permanent(assemble)
    }

    pub fn maps(&self) -> &'static CacheMaps {
        self.memory.maps()
    }

    fn entry(&self, key: Key) -> Option<&Entry> {
        self.entries.get(key.bits())
    }

    fn entry_id(&mut self, key: Key) -> EntryId {
        EntryId(self.entries.index_or_insert(key.bits(), || Entry::new(key)) as u32)
    }

    fn region(&self, id: RegionId) -> &Region {
        &self.regions[id.0 as usize]
    }

    fn runnable(&self, entry: &Entry) -> Option<&Region> {
        entry.region.map(|id| self.region(id)).filter(|region| region.can_run())
    }

    pub fn code(&self, key: Key) -> Option<(HostAddr, Tier)> {
        self.runnable(self.entry(key)?).map(|region| (region.code, region.tier))
    }

    /// Notes that something other than a direct branch has come here. Returns whether that is news.
    pub fn mark_root(&mut self, key: Key) -> bool {
        let id = self.entry_id(key);
        !std::mem::replace(&mut self.entries.values[id.0 as usize].is_root, true)
    }

    /// Has the first translation that is made next for `key` ask sooner than usual to be optimized.
    pub fn expect_heat(&mut self, key: Key) {
        let id = self.entry_id(key);
        self.entries.values[id.0 as usize].threshold =
            Some(self.hot_threshold.div_ceil(HEAD_START));
    }

    /// Starts to watch the guest code that a region is being made from.
    pub fn reserve(&mut self, key: Key, tier: Tier, sources: &[GuestRange]) -> Reservation {
        let (region, entry) = (RegionId(self.regions.len() as u32), self.entry_id(key));
        self.regions.push(Region {
            entry,
            code: HostAddr(0),
            tier,
            links: 0..0,
            is_dead: false,
            hidden_parts: 0,
            holds_threads: false,
        });
        self.dependencies.add(sources, region);
        Reservation { region, flushes: self.flushes }
    }

    /// Makes a translation the code of its entry, and chains it both ways.
    pub fn install(
        &mut self,
        Reservation { region: id, flushes }: Reservation,
        translation: &Translation,
    ) -> Result<HostAddr, Refusal> {
        if flushes != self.flushes {
            return Err(Refusal::Stale);
        }
        let Region { entry, tier, .. } = *self.region(id);
        let rival = self.runnable(&self.entries.values[entry.0 as usize]);
        let is_outdone = tier == Tier::First && rival.is_some();
        let counters = Counter::ALL.len() + translation.voting_branches.len() * Votes::FIELDS;
        let room = match self.region(id).can_run() && !is_outdone {
            true => self.memory.make_room(translation, counters),
            false => Err(Refusal::Stale),
        };
        room.inspect_err(|_| self.regions[id.0 as usize].is_dead = true)?;
        let counters = (tier == Tier::First).then(|| self.counters_for(entry, translation));
        let votes = &self.votes;
        let (code, fields) = self.memory.place(translation, &|symbol| match (symbol, counters) {
            (Symbol::Counter(counter), Some(counters)) => counters[counter as usize],
            (Symbol::Votes(branch), _) => &votes.get(branch.0).expect("it was given votes")[0],
            _ => unreachable!("{symbol:?} in the cache's own code"),
        });
        let first_link = self.links.len() as u32;
        for (link, field) in translation.code.links.iter().zip(fields) {
            let target = self.entry_id(Key::new(link.target, translation.mode));
            self.add_link(id, field, code + link.stub as usize, target);
        }
        let region = &mut self.regions[id.0 as usize];
        (region.code, region.links) = (code, first_link..self.links.len() as u32);
        region.holds_threads = translation.holds_threads;
        self.entries.values[entry.0 as usize].region = Some(id);
        self.aim_links_from(id);
        self.aim_links_to(entry);
        Ok(code)
    }

    /// Places code that nothing will link to or from.
    pub fn install_detached(&mut self, translation: &Translation) -> Result<HostAddr, Refusal> {
        self.memory.make_room(translation, 0)?;
        Ok(self.memory.place(translation, &|symbol| unreachable!("{symbol:?} in detached code")).0)
    }

    /// Discards every region that was made from code in `range`.
    pub fn discard(&mut self, range: &GuestRange, withdrawn: &mut Withdrawn) {
        let is_dead = |id: RegionId| self.regions[id.0 as usize].is_dead;
        self.dependencies.take(range, is_dead, &mut self.affected);
        self.discard_affected(withdrawn);
    }

    pub fn discard_tier(&mut self, tier: Tier, withdrawn: &mut Withdrawn) {
        let of_tier = (0..).zip(&self.regions).filter(|(_, region)| region.tier == tier);
        self.affected.extend(of_tier.map(|(index, _)| RegionId(index)));
        self.discard_affected(withdrawn);
    }

    fn discard_affected(&mut self, withdrawn: &mut Withdrawn) {
        while let Some(id) = self.affected.pop() {
            let region = &mut self.regions[id.0 as usize];
            if std::mem::replace(&mut region.is_dead, true) {
                continue;
            }
            self.discarded += 1;
            withdrawn.holds_threads |= region.holds_threads;
            let (entry_id, entry) =
                (region.entry, &mut self.entries.values[region.entry.0 as usize]);
            if entry.region == Some(id) {
                *entry = Entry { last_link: entry.last_link, ..Entry::new(entry.key) };
                withdrawn.keys.push(entry.key);
                self.aim_links_to(entry_id);
            }
            self.aim_links_from(id);
        }
    }

    /// Hides every region that was made from code in `range`, which is whole pages.
    pub fn hide(&mut self, range: &GuestRange, withdrawn: &mut Withdrawn) {
        self.dependencies.set_hidden(range, true, |id| {
            let region = &mut self.regions[id.0 as usize];
            self.affected.extend(region.can_run().then_some(id));
            region.hidden_parts += 1;
        });
        while let Some(id) = self.affected.pop() {
            let entry = self.region(id).entry;
            // Hidden regions stay chained to each other, so no thread may stay among them.
            withdrawn.holds_threads = true;
            withdrawn.keys.push(self.entries.values[entry.0 as usize].key);
            self.aim_links_to(entry);
        }
    }

    /// Undoes [`Self::hide`], and tells `found_by_lookup` of each root that can run again.
    pub fn show(&mut self, range: &GuestRange, mut found_by_lookup: impl FnMut(Key, HostAddr)) {
        self.dependencies.set_hidden(range, false, |id| {
            let region = &mut self.regions[id.0 as usize];
            region.hidden_parts -= 1;
            self.affected.extend(region.can_run().then_some(id));
        });
        while let Some(id) = self.affected.pop() {
            let Region { entry, code, .. } = *self.region(id);
            self.aim_links_from(id);
            self.aim_links_to(entry);
            let entry = &self.entries.values[entry.0 as usize];
            if entry.is_root && entry.region == Some(id) {
                found_by_lookup(entry.key, code);
            }
        }
    }

    /// Forgets everything. The engine first has every thread leave translated code.
    pub fn flush(&mut self) {
        self.memory.clear();
        self.entries.clear();
        self.regions.clear();
        self.links.clear();
        self.dependencies.clear();
        self.outcomes.clear();
        self.votes.clear();
        self.flushes += 1;
    }
}
