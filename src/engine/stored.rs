//! The images that the store knows: finds their code, and notes what the cache had to translate for them.

use std::collections::BTreeMap;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use super::{CodeSpan, FileBacking};
use crate::address::{GuestAddr, GuestRange, HostAddr};
use crate::cache::{CodeCache, CodeMap, Key, Located};
use crate::host::NativeBackend;
use crate::ir::Mode;
use crate::store::{Image, ImageProfile, Place, Store, Text};
use crate::translate::{Profile, Translator};

struct Attached {
    image: Image,
    /// What has been met since the last save, with no counts yet.
    lessons: Vec<Lesson>,
}

/// A block that the cache has translated, or has been asked for by a lookup.
struct Lesson {
    place: Place,
    is_root: bool,
    counted_branch: Option<GuestAddr>,
}

#[derive(Default)]
pub struct StoredImages {
    store: Option<Store>,
    /// By the end of their text.
    images: BTreeMap<GuestAddr, Attached>,
    /// With its bytes, until it is attached.
    vdso: Option<(GuestRange, Vec<u8>)>,
    /// Over the whole run.
    pub images_loaded: u64,
    pub regions_loaded: u64,
}

impl Attached {
    fn place(&self, key: Key) -> Option<Place> {
        let (pc, mode) = key.split();
        self.image
            .range
            .contains(&pc)
            .then(|| Place { offset: (pc - self.image.range.start) as u32, mode })
    }

    fn save(&mut self, store: &Store, cache: &CodeCache) {
        let (start, mut run) = (self.image.range.start, ImageProfile::default());
        run.blocks.reserve(self.lessons.len());
        for Lesson { place, is_root, counted_branch } in self.lessons.drain(..) {
            let counted = cache.profile(place.mode);
            let block = run.blocks.entry(place).or_default();
            block.runs = counted.runs(start + place.offset.into()).max(1);
            block.is_root |= is_root;
            run.branches
                .extend(counted_branch.map(|pc| ((pc - start) as u32, counted.outcomes(pc))));
        }
        if !run.blocks.is_empty() {
            store.save(&self.image, run);
        }
    }
}

impl StoredImages {
    pub fn new(store: Option<Store>) -> Self {
        Self { store, ..Self::default() }
    }

    pub fn attach_file(
        &mut self,
        mapping: &GuestRange,
        backing: FileBacking,
        translator: &mut Translator<NativeBackend>,
        maps: &StoredMaps,
    ) {
        // SAFETY: the descriptor is open, and is not closed here.
        let file = ManuallyDrop::new(unsafe { File::from_raw_fd(backing.file.as_raw_fd()) });
        if let Some((text, start)) =
            self.store.as_ref().and_then(|_| Text::mapped(&file, backing.offset, mapping))
        {
            self.attach(&text, start, translator, maps);
        }
    }

    pub fn note_vdso(&mut self, start: GuestAddr, bytes: Vec<u8>) {
        self.vdso = Some((start..start + bytes.len() as u64, bytes));
    }

    /// Attaches the vDSO when it is first run, since many programs never call it.
    pub fn prepare(
        &mut self,
        key: Key,
        translator: &mut Translator<NativeBackend>,
        maps: &StoredMaps,
    ) {
        if let Some((range, bytes)) = self.vdso.take_if(|(range, _)| range.contains(&key.split().0))
        {
            self.attach(&Text::provided(&bytes, "[vdso]"), range.start, translator, maps);
        }
    }

    fn attach(
        &mut self,
        text: &Text,
        start: GuestAddr,
        translator: &mut Translator<NativeBackend>,
        maps: &StoredMaps,
    ) {
        let Some(image) =
            self.store.as_mut().and_then(|store| store.attach(text, start, translator))
        else {
            return;
        };
        if let Some(code) = &image.code {
            self.images_loaded += 1;
            self.regions_loaded += code.code_map().records().len() as u64;
            // SAFETY: `detach` clears the list before it drops any code.
            unsafe { maps.push(code.code_map()) };
        }
        self.images.insert(image.range.end, Attached { image, lessons: Vec::new() });
    }

    pub fn find(&self, key: Key) -> Option<HostAddr> {
        let (_, attached) = self.images.range(key.split().0 + 1..).next()?;
        attached.image.code.as_ref()?.find(attached.place(key)?)
    }

    pub fn learn(&mut self, key: Key, is_root: bool, counted_branch: Option<GuestAddr>) {
        if self.store.as_ref().is_some_and(Store::is_learning)
            && let Some((_, attached)) = self.images.range_mut(key.split().0 + 1..).next()
            && let Some(place) = attached.place(key)
        {
            attached.lessons.push(Lesson { place, is_root, counted_branch });
        }
    }

    /// Must come before the cache drops its counters.
    pub fn save(&mut self, cache: &CodeCache) {
        if let Some(store) = &self.store {
            self.images.values_mut().for_each(|attached| attached.save(store, cache));
        }
    }

    /// A forked child leaves it to its parent to save what was met before.
    pub fn forget_lessons(&mut self) {
        self.images.values_mut().for_each(|attached| attached.lessons.clear());
    }

    /// Saves and forgets the images that overlap `range`. If any has code, it first calls `evacuate`.
    ///
    /// # Safety
    /// After `evacuate`, no thread is in translated code or will use an address of such code that it learned before.
    pub unsafe fn detach(
        &mut self,
        range: &GuestRange,
        cache: &CodeCache,
        maps: &StoredMaps,
        evacuate: impl FnOnce(),
    ) {
        self.vdso.take_if(|(vdso, _)| vdso.start < range.end && range.start < vdso.end);
        let Some(store) = &self.store else { return };
        let after = self.images.range(range.start + 1..);
        let ends: Vec<_> = after
            .take_while(|(_, next)| next.image.range.start < range.end)
            .map(|(end, _)| *end)
            .collect();
        let mut detached: Vec<_> = ends.iter().filter_map(|end| self.images.remove(end)).collect();
        detached.iter_mut().for_each(|attached| attached.save(store, cache));
        if detached.iter().any(|attached| attached.image.code.is_some()) {
            evacuate();
            // SAFETY: only a thread in translated code reads the list, and what is put back stays attached.
            unsafe {
                maps.clear();
                self.code_maps().for_each(|map| maps.push(map));
            }
        }
    }

    fn code_maps(&self) -> impl Iterator<Item = &CodeMap> {
        self.images.values().filter_map(|attached| Some(attached.image.code.as_ref()?.code_map()))
    }

    pub fn spans(&self) -> impl Iterator<Item = CodeSpan> {
        self.code_maps().flat_map(|map| {
            map.records().iter().map(|record| CodeSpan {
                start: map.host_base + record.code as usize,
                bytes: record.code_bytes as usize,
                entry: map.guest_base + record.entry,
                is_optimized: true,
            })
        })
    }

    /// The cache's counts, with stored regions as places where its own regions should stop.
    pub fn beside(&self, counted: impl Profile, mode: Mode) -> impl Profile {
        Beside { counted, stored: self, mode }
    }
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

    fn starts_region(&self, pc: GuestAddr) -> bool {
        self.counted.starts_region(pc) || self.stored.find(Key::new(pc, self.mode)).is_some()
    }
}

/// The maps of all attached code, as a list that signal handlers can search. It is changed under the engine's lock.
#[derive(Default)]
pub struct StoredMaps(AtomicPtr<Node>);

struct Node {
    map: CodeMap,
    next: *mut Node,
}

impl StoredMaps {
    /// # Safety
    /// The code stays mapped until the list is cleared.
    unsafe fn push(&self, map: &CodeMap) {
        let records = map.records();
        // SAFETY: by the contract.
        let map = unsafe {
            CodeMap::new(
                map.host_base,
                map.guest_base,
                HostAddr(records.as_ptr() as usize),
                records.len(),
            )
        };
        self.0.store(
            Box::into_raw(Box::new(Node { map, next: self.0.load(Ordering::Relaxed) })),
            Ordering::Release,
        );
    }

    /// # Safety
    /// No thread is in translated code.
    unsafe fn clear(&self) {
        let mut next = self.0.swap(ptr::null_mut(), Ordering::Relaxed);
        while !next.is_null() {
            // SAFETY: `push` made it, and by the contract nobody is reading it.
            next = unsafe { Box::from_raw(next) }.next;
        }
    }

    /// # Safety
    /// The calling thread counts as being in translated code for as long as it uses the result.
    pub unsafe fn locate(&self, pc: HostAddr) -> Option<Located<'_>> {
        // SAFETY: by the contract the list is not cleared meanwhile.
        let node = |pointer: *mut Node| unsafe { pointer.as_ref() };
        std::iter::successors(node(self.0.load(Ordering::Acquire)), |last| node(last.next))
            .find_map(|node| node.map.locate(pc))
    }
}
