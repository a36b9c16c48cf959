//! Runs a guest thread until it needs the system: a syscall, a fault or a signal.
//!
//! All threads share one cache, under one lock that translated code never takes. Whoever makes code stale raises the
//! *generation*. A thread checks that on its way into translated code, and one that is already there is sent out
//! and waited for.

mod executable;
mod presence;
mod regions;
mod report;
mod signals;
mod stop;
mod stored;
mod thread;
mod vcpu;

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard, PoisonError};

use self::regions::Regions;
pub use self::report::CodeSpan;
pub use self::signals::{ENGINE_SIGNALS, claim_signal, interrupt};
pub use self::stop::{Fault, FaultKind, Stop};
use self::stored::{StoredImages, StoredMaps};
pub use self::vcpu::Vcpu;
use crate::address::{GuestAddr, GuestRange};
use crate::cache::{CodeCache, CodeMap};
use crate::guest::model::CpuModel;
use crate::guest::state::CpuState;
use crate::host::context::Routines;
use crate::host::{NativeBackend, runtime};
use crate::regalloc::{Convention, Machine, Policy};
use crate::store::{self, Store};
use crate::translate::{Options, TranslationStats, Translator};

#[derive(Clone, Debug)]
pub struct Settings {
    pub cpu: &'static CpuModel,
    pub policy: Policy,
    /// As `DBT_HOST_FEATURES` spells it.
    pub host_features: Option<String>,
    pub code_cache_bytes: usize,
    /// How often a block runs before it is translated again as part of a larger region.
    pub hot_threshold: u32,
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
    settings: Settings,
    routines: Routines,
    convention: Convention,
    map: &'static CodeMap,
    stored_maps: StoredMaps,
    generation: AtomicU64,
    regions: Mutex<Regions>,
}

impl Engine {
    pub fn new(settings: Settings) -> io::Result<&'static Self> {
        let options = Options {
            cpu: settings.cpu,
            policy: settings.policy,
            host_features: settings.host_features.clone(),
        };
        let mut translator =
            Translator::<NativeBackend>::new(&options).map_err(io::Error::other)?;
        translator.stats = settings.stats.map(|_| TranslationStats::default());
        let mut cache =
            CodeCache::new(settings.code_cache_bytes, settings.hot_threshold).map_err(|error| {
                io::Error::new(
                    error.kind(),
                    format!("cannot map the code cache (see --code-cache-size): {error}"),
                )
            })?;
        let store =
            settings.store.clone().map(|store| Store::new(store, &options, translator.backend()));
        Ok(Box::leak(Box::new(Self {
            settings,
            routines: cache
                .add_permanent(|base| runtime::assemble_routines(translator.backend(), base)),
            convention: translator.backend().convention().clone(),
            map: cache.map(),
            stored_maps: StoredMaps::default(),
            generation: AtomicU64::new(0),
            regions: Mutex::new(Regions::new(translator, cache, StoredImages::new(store))),
        })))
    }

    fn lock(&self) -> MutexGuard<'_, Regions> {
        self.regions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The guest may now execute `range`, which is mapped and readable on the host.
    pub fn code_mapped(&self, range: GuestRange, backing: Option<FileBacking>) {
        let Regions { executable, stored, translator, .. } = &mut *self.lock();
        executable.insert(range.clone(), backing.is_some());
        if let Some(backing) = backing {
            stored.attach_file(&range, backing, translator, &self.stored_maps);
        }
    }

    /// The code at `start`, which is mapped, is the vDSO and has these bytes. The store keeps it as it would a file's.
    pub fn vdso_mapped(&self, start: GuestAddr, bytes: Vec<u8>) {
        self.lock().stored.note_vdso(start, bytes);
    }

    /// `range` is about to be unmapped, replaced or to stop being executable. Cheap if it holds no code.
    pub fn code_unmapped(&self, range: GuestRange) {
        let mut regions = self.lock();
        if regions.executable.remove(&range) {
            regions.invalidate(self, &range);
        }
    }

    /// `range` stays executable, but its contents have changed.
    pub fn code_changed(&self, range: GuestRange) {
        self.lock().invalidate(self, &range);
    }

    /// `range` stays executable under new permissions. A file's code may no longer match the store's from now on. A JIT's
    /// is kept, as JITs open and close their pages all the time, and tell of each change with `ic ivau`.
    pub fn code_reprotected(&self, range: GuestRange) {
        let mut regions = self.lock();
        if regions.executable.overlaps_a_file(&range) {
            regions.invalidate(self, &range);
        }
    }

    /// Holds every lock of the engine, so that a child gets a consistent copy.
    pub fn prepare_fork(&self) -> ForkGuard<'_> {
        ForkGuard { regions: self.lock(), stats: self.settings.stats }
    }

    /// Keeps every thread out of translated code and out of the engine while the result lives.
    pub fn hold_threads(&self) -> impl Sized {
        let regions = self.lock();
        regions::send_threads_out(self, &regions.threads);
        regions
    }

    /// The registers of the guest thread on a host thread that has been stopped outside translated code.
    pub fn state_of(&self, id: i32) -> Option<CpuState> {
        let regions = self.lock();
        let thread = regions.threads.iter().find(|thread| thread.id() == id)?;
        // SAFETY: the lock keeps it mapped, and any bits are a valid state.
        Some(unsafe { (&raw const (*thread.context()).cpu).read_volatile() })
    }

    /// The process is about to end or exec: saves what the run learned and writes the reports that were asked for.
    pub fn finish(&self) {
        let regions = &mut *self.lock();
        regions.stored.save(&regions.cache);
        regions.report(&self.settings);
    }
}

pub struct ForkGuard<'a> {
    regions: MutexGuard<'a, Regions>,
    stats: Option<&'static File>,
}

impl ForkGuard<'_> {
    /// In the child, forgets every thread but `survivor`. The parent just drops the guard.
    pub fn in_child(mut self, survivor: &mut Vcpu) {
        survivor.attach();
        self.stats.inspect(|output| report::let_go(output));
        self.regions.stored.forget_lessons();
        self.regions.threads.retain(|thread| *thread == survivor.thread());
    }
}
