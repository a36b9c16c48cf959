//! The engine's side of the store: finds the stored code of the images that the guest has mapped,
//! and notes what the cache has had to translate for them.

use std::collections::BTreeMap;

use super::descriptors::with_file;
use super::stored_maps::{MapsEditor, StoredMaps};

use super::threads::{Threads, Visits};
use super::{CodeSpan, Engine, FileBacking};
use crate::address::{GuestAddr, GuestRange, HostAddr};
use crate::cache::{CodeCache, CodeMap, Key};
use crate::ir::Mode;
use crate::store::{Block, Counts, Ending, Image, Known, Place, Store, Text, Work};
use crate::translate::{Favourite, Profile};

/// A process looks for newer code at each fork whose number is a power of two up to this, and from
/// then on at this interval.
const FORKS_BETWEEN_LOOKS: u64 = 32;

struct Attached {
    image: Image,
    /// What has been met since the last save. The counts are read from the cache when it is saved.
    lessons: Vec<Lesson>,
    /// The indirect branches in them.
    voters: Vec<GuestAddr>,
    /// How many lessons have been saved early, with the counts that they had then.
    shared: usize,
    visits: Visits,
}

/// A block that the cache has translated, or has been asked for by a lookup.
struct Lesson {
    place: Place,
    is_root: bool,
    counted_branch: Option<GuestAddr>,
}

pub struct StoredImages {
    maps: MapsEditor,
    store: Option<Store>,
    /// By the end of their text.
    images: BTreeMap<GuestAddr, Attached>,
    /// The vDSO's place and bytes, until it is attached.
    vdso: Option<(GuestRange, Vec<u8>)>,
    forks: u64,
    /// All stored regions that the run has had, if a perf map was asked for.
    spans: Option<Vec<CodeSpan>>,
    /// These two are totals over the whole run.
    pub images_loaded: u64,
    pub regions_loaded: u64,
}

impl Attached {
    fn range(&self) -> &GuestRange {
        &self.image.known.range
    }

    fn place(&self, key: Key) -> Option<Place> {
        let (pc, mode) = key.split();
        // The store has code only for the vector length that the CPU starts with, and none that
        // reorders.
        let is_stored = self.range().contains(&pc) && mode.granules().is_none() && !mode.reorders();
        is_stored.then(|| Place { offset: (pc - self.range().start) as u32, mode })
    }

    fn find(&self, key: Key) -> Option<HostAddr> {
        self.image.code.as_ref()?.find(self.place(key)?)
    }

    fn counts(&self, cache: &CodeCache) -> Counts {
        let (start, mut counts) = (self.range().start, Counts::default());
        counts.blocks.reserve(self.lessons.len());
        for &Lesson { place, is_root, counted_branch } in &self.lessons {
            let counted = cache.profile(place.mode);
            let block = Block { runs: counted.runs(start + place.offset.into()).max(1), is_root };
            match counts.blocks.last_mut() {
                // A block that is first reached by a lookup gives two lessons in a row.
                Some((last, known)) if *last == place => known.merge(block),
                _ => counts.blocks.push((place, block)),
            }
            let outcomes = |pc| ((pc - start) as u32, counted.outcomes(pc));
            counts.branches.extend(counted_branch.map(outcomes));
        }
        let counted = cache.profile(Mode::DEFAULT);
        let row = |pc: &GuestAddr| {
            let favourite = counted.favourite(*pc).filter(|found| found.is_worth_a_guard())?;
            self.range().contains(&pc.offset(favourite.distance.into())).then_some(())?;
            Some(((*pc - start) as u32, favourite))
        };
        counts.favourites.extend(self.voters.iter().filter_map(row));
        counts
    }

    fn save(&mut self, store: &Store, cache: &CodeCache) {
        let counts = self.counts(cache);
        store.save(&mut self.image, counts);
        (self.lessons, self.voters, self.shared) = (Vec::new(), Vec::new(), 0);
    }

    /// Saves the lessons and keeps them, so that their final counts are saved as well.
    fn share(&mut self, store: &Store, cache: &CodeCache) {
        if std::mem::replace(&mut self.shared, self.lessons.len()) < self.lessons.len() {
            let counts = self.counts(cache);
            store.save_early(&mut self.image, counts);
        }
    }
}

impl Engine {
    /// The builds that are due as the program ends. [`Engine::finish`] must come first.
    pub fn store_work(&self, ending: Ending) -> Option<Work> {
        let StoredImages { store, images, .. } = &mut self.lock().stored;
        let images = images.values_mut().map(|attached| &mut attached.image);
        store.as_mut()?.finish(images.collect(), ending)
    }

    /// The guest is about to fork. Now and then, this takes up the code that its earlier children
    /// have had built, so that the children of a server do not each translate the same.
    pub fn refresh_stored_code(&self) {
        let regions = &mut *self.lock();
        for known in regions.stored.outdated_at_fork(&regions.cache) {
            regions.invalidate(&known.range);
            let image = regions.stored.store.as_mut().and_then(|store| store.attach_again(known));
            regions.stored.insert(image);
        }
    }
}

impl StoredImages {
    pub fn new(mut store: Option<Store>, has_perf_map: bool) -> Self {
        store.iter_mut().for_each(|store| store.copies_code = has_perf_map);
        Self {
            maps: MapsEditor::new(),
            store,
            images: BTreeMap::new(),
            vdso: None,
            forks: 0,
            spans: has_perf_map.then(Vec::new),
            images_loaded: 0,
            regions_loaded: 0,
        }
    }

    pub fn maps(&self) -> &'static StoredMaps {
        self.maps.maps()
    }

    pub fn attach_file(&mut self, mapping: &GuestRange, backing: FileBacking) {
        with_file(backing.file, |file| {
            let text =
                self.store.as_ref().and_then(|_| Text::mapped(file, backing.offset, mapping));
            text.inspect(|(text, start)| self.attach(text, *start));
        });
    }

    pub fn note_vdso(&mut self, start: GuestAddr, bytes: Vec<u8>) {
        self.vdso = Some((start..start + bytes.len() as u64, bytes));
    }

    /// Attaches the vDSO when it is first run, since many programs never call it.
    pub fn prepare(&mut self, key: Key) {
        if let Some((range, bytes)) = self.vdso.take_if(|(range, _)| range.contains(&key.split().0))
        {
            self.attach(&Text::provided(&bytes, "[vdso]"), range.start);
        }
    }

    fn attach(&mut self, text: &Text, start: GuestAddr) {
        let image = self.store.as_mut().and_then(|store| store.attach(text, start));
        self.insert(image);
    }

    fn insert(&mut self, image: Option<Image>) {
        let Some(image) = image else { return };
        if let Some(code) = &image.code {
            self.images_loaded += 1;
            self.regions_loaded += u64::from(code.header.regions);
            self.spans.iter_mut().for_each(|spans| spans.extend(spans_of(code.code_map())));
            self.maps.insert(code.code_map());
        }
        let (lessons, voters, visits) = Default::default();
        let attached = Attached { image, lessons, voters, shared: 0, visits };
        self.images.insert(attached.range().end, attached);
    }

    fn outdated_at_fork(&mut self, cache: &CodeCache) -> Vec<Known> {
        self.forks += 1;
        let is_turn =
            self.forks.is_power_of_two() || self.forks.is_multiple_of(FORKS_BETWEEN_LOOKS);
        let Some(store) = self.store.as_ref().filter(|_| is_turn && self.forks > 1) else {
            return Vec::new();
        };
        // The children's code is reached through the parent's, which a builder has to know of.
        self.images.values_mut().for_each(|attached| attached.share(store, cache));
        let images = self.images.values().map(|attached| &attached.image);
        store.outdated(images)
    }

    /// Gives the calling thread the stored code for a key. There is no other way into an image's
    /// code.
    pub fn visit(&mut self, key: Key) -> Option<HostAddr> {
        let (_, attached) = self.images.range_mut(key.split().0 + 1..).next()?;
        attached.find(key).inspect(|_| attached.visits.note(key))
    }

    fn find(&self, key: Key) -> Option<HostAddr> {
        let (_, attached) = self.images.range(key.split().0 + 1..).next()?;
        attached.find(key)
    }

    pub fn learn(&mut self, key: Key, is_root: bool, counted_branch: Option<GuestAddr>) {
        if let Some((_, attached)) = self.images.range_mut(key.split().0 + 1..).next()
            && attached.image.is_learning()
            && let Some(place) = attached.place(key)
        {
            attached.lessons.push(Lesson { place, is_root, counted_branch });
        }
    }

    pub fn learn_votes(&mut self, branch: GuestAddr) {
        if let Some((_, attached)) = self.images.range_mut(branch + 1..).next()
            && attached.image.is_learning()
            && attached.range().contains(&branch)
        {
            attached.voters.push(branch);
        }
    }

    /// Saves the counts of what has been met. It must come before the cache drops its counters.
    pub fn save(&mut self, cache: &CodeCache) {
        if let Some(store) = &self.store {
            self.images.values_mut().for_each(|attached| attached.save(store, cache));
        }
    }

    /// A forked child leaves it to its parent to save what was met before.
    pub fn forget_lessons(&mut self) {
        self.store.iter_mut().for_each(Store::note_fork);
        for Attached { image, lessons, voters, shared, .. } in self.images.values_mut() {
            image.forget_losses();
            lessons.clear();
            voters.clear();
            *shared = 0;
        }
        self.forks = 0;
    }

    /// Saves and forgets the images that overlap `range`.
    pub fn detach(&mut self, range: &GuestRange, cache: &CodeCache, threads: &mut Threads) {
        self.vdso.take_if(|(vdso, _)| vdso.start < range.end && range.start < vdso.end);
        let Some(store) = &mut self.store else { return };
        let after = self.images.range(range.start + 1..);
        let ends: Vec<_> = after
            .take_while(|(_, next)| next.range().start < range.end)
            .map(|(end, _)| *end)
            .collect();
        for mut attached in ends.iter().filter_map(|end| self.images.remove(end)) {
            attached.save(store, cache);
            store.retire(&mut attached.image);
            if let Some(code) = &attached.image.code {
                threads.end_visits(attached.visits);
                self.maps.remove(code.code_map(), threads);
            }
        }
    }

    /// The guest now handles faults, so it gives up all code that does not keep them exact.
    pub fn require_exact_faults(&mut self, threads: &mut Threads) {
        let Some(store) = &mut self.store else { return };
        store.require_exact_faults();
        for Attached { image, visits, .. } in self.images.values_mut() {
            if let Some(code) = store.take_inexact_code(image) {
                threads.end_visits(std::mem::take(visits));
                self.maps.remove(code.code_map(), threads);
            }
        }
    }

    pub fn spans(&self) -> impl Iterator<Item = CodeSpan> {
        self.spans.iter().flatten().copied()
    }

    /// The cache's counts, with stored regions as places where its own regions should stop.
    pub fn beside(&self, counted: impl Profile, mode: Mode) -> impl Profile {
        Beside { counted, stored: self, mode }
    }
}

fn spans_of(map: &CodeMap) -> impl Iterator<Item = CodeSpan> {
    map.records().iter().map(|record| CodeSpan {
        start: map.host_base + record.code as usize,
        bytes: record.code_bytes as usize,
        entry: map.guest_base + record.entry,
        is_optimized: true,
    })
}

struct Beside<'a, P> {
    counted: P,
    stored: &'a StoredImages,
    mode: Mode,
}

impl<P: Profile> Profile for Beside<'_, P> {
    fn runs(&self, pc: GuestAddr) -> u32 {
        self.counted.runs(pc)
    }

    fn outcomes(&self, pc: GuestAddr) -> [u32; 2] {
        self.counted.outcomes(pc)
    }

    fn favourite(&self, pc: GuestAddr) -> Option<Favourite> {
        self.counted.favourite(pc)
    }

    fn starts_region(&self, pc: GuestAddr) -> bool {
        self.counted.starts_region(pc) || self.stored.find(Key::new(pc, self.mode)).is_some()
    }
}
