//! Finds, makes and discards regions. All but [`Draft::complete`] happens under the engine's lock.

use super::changes::Changes;
use super::executable::{CodeKind, Executable};
use super::fetch::FetchLog;
use super::stored::StoredImages;
use super::threads::Threads;
use super::translators::Translators;
use super::unflushed::{FlushedCode, Unbranched};
use super::{CodeSpan, FaultKind, Settings, Tiers};
use crate::address::{GuestAddr, GuestRange, HostAddr};
use crate::cache::{CodeCache, Key, Refusal, Reservation, Tier, Withdrawn};
use crate::guest::state::CpuState;
use crate::host::NativeBackend;
use crate::ir::GuestReg;
use crate::translate::{
    CodeSource, Guarantees, Profile, Request, Scope, StaleRegisters, Translator, unsaved_registers,
};

/// How long a first translation runs on before it asks again, should its optimizing come to
/// nothing.
const OPTIMIZING_RUNS: u32 = 100_000;

/// How a thread came to want the code for an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// By an indirect branch, a return, or from the system.
    LookedUp,
    /// By a direct branch, which will be linked.
    Direct,
    /// It was stopped at a safepoint, which a later run is unlikely to be.
    Resumed,
    /// The first translation there is hot.
    Hot,
}

pub struct Found {
    pub code: HostAddr,
    /// Whether it belongs in the thread's lookup table.
    pub is_looked_up: bool,
}

/// A region that has been lifted. The rest of its translation reads nothing that is shared.
pub struct Draft {
    key: Key,
    tier: Tier,
    translator: Box<Translator<NativeBackend>>,
    reservation: Reservation,
}

impl Draft {
    pub fn complete(&mut self) {
        self.translator.complete();
    }
}

pub enum Work {
    Done(Found),
    Begun(Draft),
}

pub struct Regions {
    pub settings: &'static Settings,
    pub translators: Translators,
    pub cache: CodeCache,
    pub stored: StoredImages,
    pub executable: Executable,
    pub changes: Changes,
    pub threads: Threads,
    /// Where each region is, if a perf map was asked for.
    pub spans: Vec<CodeSpan>,
    guarantees: Guarantees,
    has_optimized: bool,
    fetch_log: FetchLog,
    withdrawn: Withdrawn,
}

impl Regions {
    pub fn new(
        settings: &'static Settings,
        translators: Translators,
        cache: CodeCache,
        stored: StoredImages,
    ) -> Self {
        Self {
            settings,
            translators,
            cache,
            stored,
            executable: Executable::default(),
            changes: Changes::default(),
            threads: Threads::default(),
            spans: Vec::new(),
            guarantees: Guarantees::empty(),
            has_optimized: false,
            fetch_log: FetchLog::default(),
            withdrawn: Withdrawn::default(),
        }
    }

    pub fn find_or_begin(&mut self, key: Key, arrival: Arrival) -> Result<Work, FaultKind> {
        self.stored.prepare(key);
        if let Some(code) = self.stored.visit(key) {
            return Ok(Work::Done(Found { code, is_looked_up: true }));
        }
        let tier = match (self.cache.code(key), self.settings.tiers) {
            (Some((_, Tier::First)), Tiers::Both) if arrival == Arrival::Hot => {
                // Other threads keep to the first translation meanwhile.
                self.cache.postpone_optimizing(key, OPTIMIZING_RUNS);
                Tier::Optimized
            }
            (Some((code, _)), _) => {
                if arrival == Arrival::Hot {
                    self.cache.postpone_optimizing(key, u32::MAX);
                }
                // A direct branch that finds its target translated is one that cannot be linked.
                let is_looked_up = self.note_arrival(key, arrival) || arrival == Arrival::Direct;
                return Ok(Work::Done(Found { code, is_looked_up }));
            }
            (None, Tiers::Optimized) => Tier::Optimized,
            (None, _) if self.changes.unflushed.is_guarded(key.split().0) => Tier::Optimized,
            (None, _) => Tier::First,
        };
        let mut translator = self.translators.take();
        if let Err(fault) = self.lift(&mut translator, key, Some(tier)) {
            self.translators.give_back(translator);
            return Err(fault);
        }
        // A JIT compiles only what it has found to be hot.
        if tier == Tier::First
            && self.executable.kind_at(key.split().0) == Some(CodeKind::Generated)
        {
            self.cache.expect_heat(key);
        }
        let reservation = self.cache.reserve(key, tier, &translator.origin().sources);
        Ok(Work::Begun(Draft { key, tier, translator, reservation }))
    }

    /// Returns whether the thread came by a lookup.
    fn note_arrival(&mut self, key: Key, arrival: Arrival) -> bool {
        let is_looked_up = arrival == Arrival::LookedUp;
        if is_looked_up && self.cache.mark_root(key) {
            self.stored.learn(key, |lessons, place| lessons.add_root(place));
        }
        is_looked_up
    }

    /// Lifts a region of a tier, or else one instruction.
    fn lift(
        &mut self,
        translator: &mut Translator<NativeBackend>,
        key: Key,
        tier: Option<Tier>,
    ) -> Result<(), FaultKind> {
        let ((entry, mode), is_strict) =
            (key.split(), self.settings.translation.cpu.checks.is_strict);
        loop {
            let source = self.executable.around(entry, &self.fetch_log);
            let source = source.ok_or(FaultKind::NotExecutable)?;
            source.word(entry).ok_or(FaultKind::Unreadable)?;
            let unflushed = &self.changes.unflushed;
            if unflushed.contains(entry) {
                self.fetch_log.get_mut().clear();
                return Err(FaultKind::Unflushed);
            }
            let flushed;
            let source: &dyn CodeSource = if is_strict {
                flushed = FlushedCode { source, unflushed };
                &flushed
            } else {
                &source
            };
            let counted = self.stored.beside(self.cache.profile(mode), mode);
            let scope = match (tier, self.settings.tiers) {
                (None, _) => Scope::Step,
                (Some(Tier::First), _) => Scope::First,
                _ if source.is_guarded(entry) => Scope::Optimized(&Unbranched),
                (Some(Tier::Optimized), Tiers::Optimized) => Scope::Optimized(&Uncounted(&counted)),
                (Some(Tier::Optimized), _) => Scope::Optimized(&counted),
            };
            translator.atomic_pairs = self.guarantees.contains(Guarantees::ATOMIC_PAIRS);
            translator.lift(&Request {
                entry,
                mode,
                scope,
                source,
                relocatable: false,
                // A thread that leaves generated code at a safepoint may go on in a patched version,
                // which reads what this one never did.
                precise_faults: self.guarantees.contains(Guarantees::EXACT_FAULTS)
                    || !source.is_constant(),
            });
            drop(counted);
            let lifted = translator.origin().lifted();
            translator.packs = !lifted.iter().any(|range| self.executable.has_rolled_back(range));
            let words = self.fetch_log.get_mut();
            self.changes.fetched.record(words, &mut self.changes.found);
            words.clear();
            self.changes.suspect_found(is_strict);
            // If a word has changed, this translation may have read it both before and after.
            if !self.discard_found() {
                return Ok(());
            }
        }
    }

    /// `None` if the thread must look for its code again.
    pub fn install(&mut self, draft: Draft, arrival: Arrival) -> Result<Option<Found>, FaultKind> {
        let Draft { key, tier, translator, reservation } = draft;
        let translation = translator.translation();
        let installed = self.cache.install(reservation, &translation);
        let bytes = translation.code.bytes.len();
        if installed.is_ok() && tier == Tier::First {
            self.stored.learn(key, |lessons, place| lessons.add_block(place, &translation));
        }
        self.translators.give_back(translator);
        let code = match installed {
            Ok(code) => code,
            Err(Refusal::TooLarge) if arrival != Arrival::Hot => {
                return Ok(Some(Found { code: self.single_step(key)?, is_looked_up: false }));
            }
            Err(refusal) => {
                match refusal {
                    Refusal::Full => self.flush(),
                    Refusal::TooLarge => self.cache.postpone_optimizing(key, u32::MAX),
                    Refusal::Stale => {}
                }
                return Ok(None);
            }
        };
        if tier == Tier::Optimized {
            self.has_optimized = true;
            self.withdraw(|_, withdrawn| withdrawn.keys.push(key));
        }
        if self.settings.perf_map.is_some() {
            let (entry, is_optimized) = (key.split().0, tier == Tier::Optimized);
            self.spans.push(CodeSpan { start: code, bytes, entry, is_optimized });
        }
        Ok(Some(Found { code, is_looked_up: self.note_arrival(key, arrival) }))
    }

    pub fn single_step(&mut self, key: Key) -> Result<HostAddr, FaultKind> {
        let mut translator = self.translators.take();
        let code = self.lift(&mut translator, key, None).map(|()| {
            translator.complete();
            let translation = translator.translation();
            let installed = self.cache.install_detached(&translation).or_else(|_| {
                self.flush();
                self.cache.install_detached(&translation)
            });
            installed.expect("the smallest cache holds one instruction")
        });
        self.translators.give_back(translator);
        code
    }

    fn flush(&mut self) {
        self.stored.save(&self.cache);
        self.threads.evacuate();
        self.cache.flush();
        self.changes.forget_all_fetches();
    }

    /// Makes a change to the cache, and tells the threads what it withdrew.
    pub fn withdraw(&mut self, change: impl FnOnce(&mut CodeCache, &mut Withdrawn)) {
        change(&mut self.cache, &mut self.withdrawn);
        self.threads.announce(&self.withdrawn);
        self.withdrawn.keys.clear();
        self.withdrawn.holds_threads = false;
    }

    /// Discards all code that was made from `range`, stored code included.
    pub fn invalidate(&mut self, range: &GuestRange) {
        self.stored.detach(range, &self.cache, &mut self.threads);
        self.withdraw(|cache, withdrawn| cache.discard(range, withdrawn));
    }

    /// Discards the code that may not keep a guarantee. The first tier keeps them all.
    pub fn require(&mut self, guarantee: Guarantees) {
        self.guarantees |= guarantee;
        self.stored.require(guarantee, &mut self.threads);
        // This also voids any optimized region that another thread is making.
        self.withdraw(|cache, withdrawn| cache.discard_tier(Tier::Optimized, withdrawn));
        self.threads.send_out();
    }

    /// What may be stale at a fault: what its own region let go, and what earlier ones did.
    pub fn stale_registers(&self, state: &CpuState, own: StaleRegisters) -> StaleRegisters {
        // Only optimized code, which includes stored code, ever lets a dead register go stale.
        if !self.has_optimized && self.stored.images_loaded == 0 {
            return StaleRegisters::NONE;
        }
        let (link, log) = (GuestAddr(state.get(GuestReg::LINK) as u64), FetchLog::default());
        let source = self.executable.around(state.pc, &log).filter(CodeSource::is_constant);
        let unsaved =
            |source| unsaved_registers(&source, self.settings.translation.cpu, state.pc, link);
        own.and(source.map(unsaved).unwrap_or_default())
    }
}

/// Stands in for the counts when there is no first tier: every branch goes both ways.
struct Uncounted<'a>(&'a dyn Profile);

impl Profile for Uncounted<'_> {
    fn runs(&self, _: GuestAddr) -> u32 {
        1
    }

    fn outcomes(&self, _: GuestAddr) -> [u32; 2] {
        [1; 2]
    }

    fn starts_region(&self, pc: GuestAddr) -> bool {
        self.0.starts_region(pc)
    }
}
