//! Runs a guest thread until it needs the system: a syscall, a fault or a signal.
//!
//! All threads share one cache, under one lock that translated code never takes. `regions` finds
//! and makes code, `changes` keeps it true to the guest's memory, and `threads` tells each thread
//! of code that has gone.

mod changes;
mod descriptors;
mod executable;
mod fetch;
mod fetched;
mod lessons;
mod presence;
mod regions;
mod reordering;
mod report;
mod signals;
mod stop;
mod stored;
mod stored_maps;
mod thread;
mod threads;
mod translators;
mod unflushed;
mod vcpu;
mod views;

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use self::executable::CodeKind;
use self::regions::Regions;
use self::reordering::Reordering;
pub use self::report::CodeSpan;
pub use self::signals::{
    ENGINE_SIGNALS, abandon_access, claim_fault, expect_stalls, interrupt, is_fault,
};
pub use self::stop::{Fault, FaultKind, Stop};
use self::stored::StoredImages;
use self::stored_maps::StoredMaps;
use self::translators::Translators;
pub use self::vcpu::Vcpu;
pub use self::views::MemoryObject;
use crate::address::{GuestAddr, GuestRange};
use crate::cache::{CacheMaps, CodeCache};
use crate::guest::state::CpuState;
use crate::host::context::Routines;
use crate::host::runtime;
use crate::regalloc::{Convention, Machine};
use crate::store::{self, Store};
pub use crate::translate::StaleRegisters;
use crate::translate::{Guarantees, Options};

/// Which tiers translate the code that the store lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Tiers {
    /// The quick first tier, and then the optimizer for hot code
    #[default]
    Both,
    /// Only the first tier
    First,
    /// Only the optimizer
    Optimized,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub translation: Options,
    pub code_cache_bytes: usize,
    /// How often a block runs before it is translated again as part of a larger region.
    pub hot_threshold: u32,
    pub tiers: Tiers,
    /// Is given all translated code when the process ends.
    pub perf_map: Option<fn(&[CodeSpan])>,
    /// Where to write the statistics when the process ends.
    pub stats: Option<&'static File>,
    pub store: Option<store::Settings>,
}

/// The part of a file that a range of guest code is a private, never writable mapping of.
pub struct FileBacking<'a> {
    pub file: BorrowedFd<'a>,
    pub offset: u64,
}

/// What all threads of a guest process share.
pub struct Engine {
    routines: Routines,
    convention: Convention,
    cache_maps: &'static CacheMaps,
    stored_maps: &'static StoredMaps,
    /// Whether the guest can run code that another process could change.
    has_shared_code: AtomicBool,
    /// The bits of the [`Guarantees`] that all code keeps.
    guarantees: AtomicU8,
    is_strict: bool,
    /// Present under `--weak-memory`.
    reordering: Option<Reordering>,
    regions: Mutex<Regions>,
}

impl Engine {
    pub fn new(settings: Settings) -> io::Result<&'static Self> {
        let settings: &Settings = Box::leak(Box::new(settings));
        let options = &settings.translation;
        let mut translators = Translators::new(options.clone(), settings.stats.is_some())
            .map_err(io::Error::other)?;
        let first = translators.take();
        let backend = first.backend();
        let mut cache =
            CodeCache::new(settings.code_cache_bytes, settings.hot_threshold).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot map the code cache: {error}"))
            })?;
        let store = settings.store.clone().map(|store| Store::new(store, options, backend));
        let stored = StoredImages::new(store, settings.perf_map.is_some());
        let routines = cache.add_permanent(|base| runtime::assemble_routines(backend, base));
        let convention = backend.convention().clone();
        translators.give_back(first);
        Ok(Box::leak(Box::new(Self {
            routines,
            convention,
            cache_maps: cache.maps(),
            stored_maps: stored.maps(),
            has_shared_code: AtomicBool::new(false),
            guarantees: AtomicU8::new(0),
            is_strict: options.cpu.checks.is_strict,
            reordering: options.cpu.checks.weak_memory.map(|seed| Reordering::new(seed.number)),
            regions: Mutex::new(Regions::new(settings, translators, cache, stored)),
        })))
    }

    fn lock(&self) -> MutexGuard<'_, Regions> {
        self.regions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `range` now shows part of `object`, or else new shared memory. Other private memory, which
    /// can have no second view, need not be reported.
    pub fn view_mapped(
        &self,
        range: GuestRange,
        object: Option<MemoryObject>,
        offset: u64,
        is_shared: bool,
    ) {
        let regions = &mut *self.lock();
        regions.changes.views.insert(range.clone(), object, offset, is_shared);
        self.reordering.iter().for_each(|reordering| reordering.note_view(regions, &range));
    }

    /// `range` now shows what is at `source`, as after `mremap`.
    pub fn view_copied(&self, source: GuestAddr, range: GuestRange) {
        let regions = &mut *self.lock();
        regions.changes.views.copy(source, range.clone());
        self.reordering.iter().for_each(|reordering| reordering.note_view(regions, &range));
    }

    pub fn view_unmapped(&self, range: GuestRange) {
        self.lock().changes.views.remove(range);
    }

    /// The guest may now execute `range`, which is mapped and readable on the host.
    pub fn code_mapped(&self, range: GuestRange, backing: Option<FileBacking>) {
        let regions = &mut *self.lock();
        let kind =
            if backing.is_some() { CodeKind::File(range.start) } else { CodeKind::Generated };
        regions.add_code(&range, kind);
        if let Some(backing) = backing {
            regions.stored.attach_file(&range, backing);
        }
        self.note_shared_code(regions);
    }

    fn note_shared_code(&self, regions: &mut Regions) {
        let has_any = regions.changes.has_shared_code();
        if has_any != self.has_shared_code.load(Relaxed) {
            self.has_shared_code.store(has_any, Relaxed);
            // A thread decides on its way in whether to stop at barriers.
            regions.threads.send_out();
        }
    }

    /// The code at `start`, which is mapped, is the vDSO and has these bytes. The store keeps it as
    /// it would a file's.
    pub fn vdso_mapped(&self, start: GuestAddr, bytes: Vec<u8>) {
        let mut regions = self.lock();
        regions.add_code(&(start..start + bytes.len() as u64), CodeKind::File(start));
        regions.stored.note_vdso(start, bytes);
    }

    /// `range` is about to be unmapped, replaced or to stop being executable.
    pub fn code_unmapped(&self, range: GuestRange) {
        let mut regions = self.lock();
        regions.remove_code(&range);
        self.note_shared_code(&mut regions);
    }

    /// `range` stays executable, but its contents have changed.
    pub fn code_changed(&self, range: GuestRange) {
        self.lock().invalidate(&range);
    }

    /// `range` stays executable under new permissions.
    pub fn code_reprotected(&self, range: GuestRange) {
        self.lock().reprotect_code(&range);
    }

    /// From now on a fault or a poll shows every register and the flags. Until then, optimized code
    /// does not keep those that it is sure to overwrite, since only a handler could see them.
    pub fn require_exact_faults(&self) {
        self.require(Guarantees::EXACT_FAULTS);
    }

    /// From now on the pairs of FEAT_LSE2 are atomic. Until then, optimized code splits them.
    pub fn require_atomic_pairs(&self) {
        self.require(Guarantees::ATOMIC_PAIRS);
    }

    fn require(&self, guarantee: Guarantees) {
        if !self.keeps(guarantee) {
            let mut regions = self.lock();
            regions.require(guarantee);
            self.guarantees.fetch_or(guarantee.bits(), Relaxed);
        }
    }

    fn keeps(&self, guarantee: Guarantees) -> bool {
        Guarantees::from_bits_retain(self.guarantees.load(Relaxed)).contains(guarantee)
    }

    /// Returns once no thread can still be running code that was changed before the call.
    pub fn synchronize_threads(&self) {
        self.lock().threads.send_out();
    }

    /// Like [`Self::synchronize_threads`] for this process's own changes, but it disturbs no thread
    /// unless there has been one.
    pub fn wait_for_stragglers(&self) {
        let threads = &mut self.lock().threads;
        if threads.has_stragglers() {
            threads.send_out();
        }
    }

    /// Holds every lock of the engine, so that a child gets a consistent copy.
    pub fn prepare_fork(&self) -> ForkGuard<'_> {
        ForkGuard { regions: self.lock(), reordering: self.reordering.as_ref() }
    }

    /// Keeps every thread out of translated code and out of the engine while the result lives.
    pub fn hold_threads(&self) -> impl Sized {
        let mut regions = self.lock();
        regions.threads.send_out();
        regions
    }

    /// The registers of a guest thread that the kernel has stopped outside translated code.
    pub fn state_of(&self, id: i32) -> Option<CpuState> {
        self.lock().threads.with_id(id).map(|thread| thread.stopped_state())
    }

    /// The process is about to end or exec: saves what the run learned, and writes the reports that
    /// were asked for.
    pub fn finish(&self) {
        let regions = &mut *self.lock();
        regions.stored.save(&regions.cache);
        regions.report();
    }
}

pub struct ForkGuard<'a> {
    regions: MutexGuard<'a, Regions>,
    reordering: Option<&'a Reordering>,
}

impl ForkGuard<'_> {
    /// In the child, forgets every thread but `survivor`. The parent just drops the guard.
    pub fn in_child(mut self, survivor: &mut Vcpu) {
        survivor.attach();
        self.regions.settings.stats.inspect(|output| descriptors::let_go(output));
        self.regions.stored.forget_lessons();
        self.regions.threads.keep_only(survivor.thread());
        self.reordering.inspect(|reordering| reordering.forked(&mut self.regions));
    }
}
