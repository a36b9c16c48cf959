//! The engine's side of the store: finds the stored code of the images that the guest has mapped,
//! and notes what the cache has had to translate for them.

use std::collections::BTreeMap;

use super::descriptors::with_file;
use super::lessons::Lessons;
use super::stored_maps::{MapsEditor, StoredMaps};
use super::threads::{Threads, Visits};
use super::{CodeSpan, Engine, FileBacking};
use crate::address::{GuestAddr, GuestRange, HostAddr};
use crate::cache::{CodeCache, CodeMap, Key};
use crate::ir::Mode;
use crate::store::{Ending, Image, Known, Place, Store, Text, Work};
use crate::translate::{Favourite, Guarantees, Profile};

/// A process looks for newer code at each fork whose number is a power of two up to this, and from
/// then on at this interval.
const FORKS_BETWEEN_LOOKS: u64 = 32;

struct Attached {
    image: Image,
    lessons: Lessons,
    visits: Visits,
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
        // The store has no code that reorders.
        let is_stored = self.range().contains(&pc) && !mode.reorders();
        is_stored.then(|| Place { offset: (pc - self.range().start) as u32, mode })
    }

    fn find(&self, key: Key) -> Option<HostAddr> {
        self.image.code.as_ref()?.find(self.place(key)?)
    }

    fn save(&mut self, store: &Store, cache: &CodeCache) {
        let counts = std::mem::take(&mut self.lessons).counts(self.range(), cache);
        store.save(&mut self.image, counts);
    }

    /// Saves the lessons and keeps them, so that their final counts are saved as well.
    fn save_early(&mut self, store: &Store, cache: &CodeCache) {
        if self.lessons.take_growth() {
            let counts = self.lessons.counts(self.range(), cache);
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
        let attached = Attached { image, lessons: Lessons::default(), visits: Visits::None };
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
        self.images.values_mut().for_each(|attached| attached.save_early(store, cache));
        let images = self.images.values().map(|attached| &attached.image);
        store.outdated(images)
    }

    /// The one image that can hold a key: the first that ends after it.
    fn candidate(&mut self, key: Key) -> Option<&mut Attached> {
        self.images.range_mut(key.split().0 + 1..).next().map(|(_, attached)| attached)
    }

    /// Gives the calling thread the stored code for a key. There is no other way into an image's
    /// code.
    pub fn visit(&mut self, key: Key) -> Option<HostAddr> {
        let attached = self.candidate(key)?;
        attached.find(key).inspect(|_| attached.visits.note(key))
    }

    fn find(&self, key: Key) -> Option<HostAddr> {
        let (_, attached) = self.images.range(key.split().0 + 1..).next()?;
        attached.find(key)
    }

    /// Lets `add` note a key in the lessons of its image, if the run is learning that.
    pub fn learn(&mut self, key: Key, add: impl FnOnce(&mut Lessons, Place)) {
        if let Some(attached) = self.candidate(key).filter(|found| found.image.is_learning())
            && let Some(place) = attached.place(key)
        {
            add(&mut attached.lessons, place);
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
        for Attached { image, lessons, .. } in self.images.values_mut() {
            image.forget_losses();
            *lessons = Lessons::default();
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

    /// Gives up all code that does not keep a guarantee.
    pub fn require(&mut self, guarantee: Guarantees, threads: &mut Threads) {
        let Some(store) = &mut self.store else { return };
        store.require(guarantee);
        for Attached { image, visits, .. } in self.images.values_mut() {
            if let Some(code) = store.take_unfit_code(image) {
                threads.end_visits(std::mem::take(visits));
                self.maps.remove(code.code_map(), threads);
            }
        }
    }

    /// Gives up the code of the image that has rolled back to `pc`, but goes on learning for it.
    pub fn note_rollback(&mut self, pc: GuestAddr, cache: &CodeCache, threads: &mut Threads) {
        let found = self.images.range_mut(pc + 1..).next().map(|(_, attached)| attached);
        let found = found.filter(|attached| attached.range().contains(&pc));
        let (Some(store), Some(attached)) = (&mut self.store, found) else { return };
        // The cache is about to drop the counters of that page.
        attached.save_early(store, cache);
        let offset = (pc - attached.range().start) as u32;
        if let Some(code) = store.take_code_after_rollback(&mut attached.image, offset) {
            threads.end_visits(std::mem::take(&mut attached.visits));
            self.maps.remove(code.code_map(), threads);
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
