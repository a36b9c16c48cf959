//! The code cache: which regions exist, how they are chained, and what guest code each depends on.
//!
//! Code is only ever appended. An invalidated region is cut off from every way in, but its bytes stay until the whole
//! cache is flushed, so a thread that is still inside it comes to no harm.

mod dependencies;
mod lookup;
mod map;
mod memory;
mod profile;

use std::io;

use rustc_hash::FxHashMap;

use self::dependencies::Dependencies;
pub use self::lookup::{Key, LookupTable};
pub use self::map::{CodeMap, Located, Record};
use self::memory::{CodeMemory, CounterId};
use crate::address::{GuestAddr, GuestRange, HostAddr};
use crate::host::code::Symbol;
use crate::host::runtime;
use crate::ir::Counter;
use crate::translate::Translation;

/// There is no room until the cache is flushed.
#[derive(Clone, Copy, Debug)]
pub struct Full;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    First,
    Optimized,
}

/// A guest address that has code, or that some branch wants code for.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub key: Key,
    pub code: Option<(HostAddr, Tier)>,
    /// Whether anything but a direct branch has come here.
    pub is_root: bool,
    /// Counts down from the hot threshold.
    budget: Option<CounterId>,
    /// How often it has been invalidated.
    epoch: u32,
    last_link: Option<u32>,
}

/// An entry's regions, from one invalidation to the next.
#[derive(Clone, Copy, Debug)]
struct Life {
    entry: u32,
    epoch: u32,
}

impl Life {
    fn goes_on(self, entries: &[Entry]) -> bool {
        entries[self.entry as usize].epoch == self.epoch
    }
}

/// A direct branch, in the list of those with the same target.
#[derive(Clone, Copy)]
struct Link {
    field: HostAddr,
    stub: HostAddr,
    owner: Life,
    previous: Option<u32>,
}

pub struct CodeCache {
    memory: CodeMemory,
    hot_threshold: u32,
    indices: FxHashMap<Key, u32>,
    entries: Vec<Entry>,
    links: Vec<Link>,
    dependencies: Dependencies,
    /// By conditional branch, its count of taken, which its count of not taken follows.
    outcomes: FxHashMap<GuestAddr, CounterId>,
}

impl CodeCache {
    pub fn new(bytes: usize, hot_threshold: u32) -> io::Result<Self> {
        Ok(Self {
            memory: CodeMemory::new(bytes)?,
            hot_threshold: hot_threshold.min(i32::MAX as u32),
            indices: FxHashMap::default(),
            entries: Vec::new(),
            links: Vec::new(),
            dependencies: Dependencies::default(),
            outcomes: FxHashMap::default(),
        })
    }

    /// Adds code that no flush removes, before any region. `assemble` is told where it will be.
    pub fn add_permanent<T>(&mut self, assemble: impl FnOnce(HostAddr) -> (Vec<u8>, T)) -> T {
        self.memory.add_permanent(assemble)
    }

    pub fn map(&self) -> &'static CodeMap {
        self.memory.map()
    }

    pub fn entry(&self, key: Key) -> Option<&Entry> {
        self.indices.get(&key).map(|index| &self.entries[*index as usize])
    }

    /// Returns whether that is news.
    pub fn mark_root(&mut self, key: Key) -> bool {
        let index = self.index_of(key);
        !std::mem::replace(&mut self.entries[index].is_root, true)
    }

    fn index_of(&mut self, key: Key) -> usize {
        *self.indices.entry(key).or_insert_with(|| {
            self.entries.push(Entry {
                key,
                code: None,
                is_root: false,
                budget: None,
                epoch: 0,
                last_link: None,
            });
            self.entries.len() as u32 - 1
        }) as usize
    }

    /// Places code that nothing will link to or from.
    pub fn install_detached(&mut self, translation: &Translation) -> Result<HostAddr, Full> {
        self.memory.place(translation, |symbol| unreachable!("{symbol:?} in detached code"))
    }

    /// Makes a region the code of its entry, and chains it both ways.
    pub fn install(&mut self, translation: &Translation, tier: Tier) -> Result<HostAddr, Full> {
        let mode = translation.region.mode;
        let index = self.index_of(Key::new(translation.region.entry, mode));
        let counters =
            if tier == Tier::First { Some(self.counters_for(index, translation)?) } else { None };
        let start = self.memory.place(translation, |symbol| match (symbol, counters) {
            (Symbol::Counter(counter), Some(counters)) => counters[counter as usize],
            _ => unreachable!("{symbol:?} in the cache's own code"),
        })?;
        let owner = Life { entry: index as u32, epoch: self.entries[index].epoch };
        self.dependencies.add(&translation.origin.sources, owner);
        self.entries[index].code = Some((start, tier));
        self.point_links(index, Some(start));
        for link in &translation.code.links {
            let target = self.index_of(Key::new(link.target, mode));
            let (target, field) = (&mut self.entries[target], start + link.offset as usize);
            let previous = target.last_link.replace(self.links.len() as u32);
            let stub = start + link.stub as usize;
            self.links.push(Link { field, stub, owner, previous });
            if let Some((code, _)) = target.code {
                patch(field, code, stub);
            }
        }
        Ok(start)
    }

    /// By [`Counter`].
    fn counters_for(
        &mut self,
        index: usize,
        translation: &Translation,
    ) -> Result<[HostAddr; Counter::ALL.len()], Full> {
        let budget = self.memory.new_counters(&[self.hot_threshold])?;
        self.entries[index].budget = Some(budget);
        let taken = match translation.origin.counted_branch.map(|pc| self.outcomes.entry(pc)) {
            Some(std::collections::hash_map::Entry::Occupied(known)) => *known.get(),
            Some(std::collections::hash_map::Entry::Vacant(new)) => {
                *new.insert(self.memory.new_counters(&[0, 0])?)
            }
            None => budget,
        };
        Ok([budget, taken, taken.next()].map(|counter| self.memory.counter_address(counter)))
    }

    /// Points the branches to an entry at its code, or else back at their stubs. Drops those of dead regions.
    fn point_links(&mut self, index: usize, code: Option<HostAddr>) {
        let mut next = self.entries[index].last_link.take();
        while let Some(current) = next {
            let link = &mut self.links[current as usize];
            next = link.previous;
            if link.owner.goes_on(&self.entries) {
                patch(link.field, code.unwrap_or(link.stub), link.stub);
                link.previous = self.entries[index].last_link.replace(current);
            }
        }
    }

    /// Cuts off every region that was made from code in `range`, and tells `forget` of each one's key.
    pub fn invalidate(&mut self, range: &GuestRange, mut forget: impl FnMut(Key)) {
        for life in self.dependencies.take(range, &self.entries) {
            let index = life.entry as usize;
            if life.goes_on(&self.entries) {
                self.point_links(index, None);
                let entry = &mut self.entries[index];
                *entry = Entry {
                    code: None,
                    is_root: false,
                    budget: None,
                    epoch: entry.epoch + 1,
                    ..*entry
                };
                forget(entry.key);
            }
        }
    }

    /// Gives a first translation the most runs that it can have before it asks to be optimized again.
    pub fn postpone_optimizing(&mut self, key: Key) {
        if let Some(budget) = self.entry(key).and_then(|entry| entry.budget) {
            self.memory.set_counter(budget, i32::MAX as u32);
        }
    }

    /// Forgets everything.
    ///
    /// # Safety
    /// No thread is in translated code, and none will use an address of such code that it learned before.
    pub unsafe fn flush(&mut self) {
        // SAFETY: by the contract.
        unsafe { self.memory.clear() };
        self.indices.clear();
        self.entries.clear();
        self.links.clear();
        self.dependencies.clear();
        self.outcomes.clear();
    }
}

/// If the target is out of reach, the branch goes to its stub, which looks it up.
fn patch(field: HostAddr, target: HostAddr, stub: HostAddr) {
    // SAFETY: the field is that of a link in the cache's memory.
    let is_patched =
        unsafe { runtime::patch_link(field, target) || runtime::patch_link(field, stub) };
    debug_assert!(is_patched, "a link reaches its own stub");
}
