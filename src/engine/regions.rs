//! Finds, makes and discards regions. Everything here happens under the engine's lock.

use std::sync::atomic::Ordering::SeqCst;

use super::executable::Executable;
use super::report::Tally;
use super::stored::StoredImages;
use super::thread::ThreadRef;
use super::{Engine, FaultKind};
use crate::address::{GuestAddr, GuestRange, HostAddr};
use crate::cache::{CodeCache, Full, Key, Tier};
use crate::host::NativeBackend;
use crate::translate::{CodeSource, Request, Scope, Translator};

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

pub struct Regions {
    pub translator: Translator<NativeBackend>,
    pub cache: CodeCache,
    pub stored: StoredImages,
    pub executable: Executable,
    pub threads: Vec<ThreadRef>,
    pub tally: Tally,
}

impl Regions {
    pub fn new(
        translator: Translator<NativeBackend>,
        cache: CodeCache,
        stored: StoredImages,
    ) -> Self {
        Self {
            translator,
            cache,
            stored,
            executable: Executable::default(),
            threads: Vec::new(),
            tally: Tally::default(),
        }
    }

    /// The code for a key, and whether it may be kept in a lookup table.
    pub fn code_for(
        &mut self,
        engine: &Engine,
        key: Key,
        arrival: Arrival,
    ) -> Result<(HostAddr, bool), FaultKind> {
        self.stored.prepare(key, &mut self.translator, &engine.stored_maps);
        if let Some(code) = self.stored.find(key) {
            return Ok((code, true));
        }
        let known = self.cache.entry(key).and_then(|entry| entry.code);
        if let Some((_, Tier::First)) = known
            && arrival == Arrival::Hot
        {
            if let Ok(code) = self.make(engine, key, Some(Tier::Optimized))? {
                self.threads.iter().for_each(|thread| thread.lookup().remove(key));
                return Ok((code, false));
            }
            self.cache.postpone_optimizing(key);
            return self.code_for(engine, key, Arrival::Direct);
        }
        let code = match known {
            Some((code, _)) => code,
            None => match self.make(engine, key, Some(Tier::First))? {
                Ok(code) => code,
                Err(Full) => return Ok((self.single_step(engine, key)?, false)),
            },
        };
        // A direct branch that finds its target translated is one that could not be linked.
        let is_looked_up =
            arrival == Arrival::LookedUp || arrival == Arrival::Direct && known.is_some();
        if arrival == Arrival::LookedUp && self.cache.mark_root(key) {
            self.stored.learn(key, true, None);
        }
        Ok((code, is_looked_up))
    }

    pub fn single_step(&mut self, engine: &Engine, key: Key) -> Result<HostAddr, FaultKind> {
        Ok(self.make(engine, key, None)?.expect("the smallest cache holds one instruction"))
    }

    /// Translates a region of a tier, or else one instruction. It is [`Full`] only if an empty cache is too small.
    fn make(
        &mut self,
        engine: &Engine,
        key: Key,
        tier: Option<Tier>,
    ) -> Result<Result<HostAddr, Full>, FaultKind> {
        let (entry, mode) = key.split();
        let source = self.executable.around(entry).ok_or(FaultKind::NotExecutable)?;
        source.word(entry).ok_or(FaultKind::Unreadable)?;
        let translation = {
            let profile = self.stored.beside(self.cache.profile(mode), mode);
            let scope = tier.map_or(Scope::Step, |tier| {
                if tier == Tier::First { Scope::First } else { Scope::Optimized(&profile) }
            });
            let precise_faults = !source.is_file;
            self.translator.translate(&Request {
                entry,
                mode,
                scope,
                source: &source,
                relocatable: false,
                precise_faults,
            })
        };
        let install = |cache: &mut CodeCache| match tier {
            Some(tier) => cache.install(&translation, tier),
            None => cache.install_detached(&translation),
        };
        let installed = install(&mut self.cache).or_else(|Full| {
            self.stored.save(&self.cache);
            evacuate(engine, &self.threads);
            // SAFETY: every thread is out, and sees the new generation before it uses any address that it has kept.
            unsafe { self.cache.flush() };
            self.tally.flushes += 1;
            install(&mut self.cache)
        });
        if tier == Some(Tier::First) {
            self.stored.learn(key, false, translation.origin.counted_branch);
        }
        if let (Ok(start), Some(_)) = (installed, engine.settings.perf_map) {
            self.tally.spans.push(super::CodeSpan {
                start,
                bytes: translation.code.bytes.len(),
                entry,
                is_optimized: tier == Some(Tier::Optimized),
            });
        }
        Ok(installed)
    }

    pub fn invalidate(&mut self, engine: &Engine, range: &GuestRange) {
        // SAFETY: as for a flush. The cache never links to stored code.
        unsafe {
            self.stored
                .detach(range, &self.cache, &engine.stored_maps, || evacuate(engine, &self.threads))
        };
        let mut count = 0;
        self.cache.invalidate(range, |key| {
            self.threads.iter().for_each(|thread| thread.lookup().remove(key));
            count += 1;
        });
        if count != 0 {
            self.tally.invalidated += count;
            send_threads_out(engine, &self.threads);
        }
    }

    pub fn mask_tags_around(&mut self, engine: &Engine, pc: GuestAddr) {
        let range = self.executable.note_tagged_access(pc);
        self.invalidate(engine, &range);
    }
}

/// Has every thread leave translated code, and drop its return stack before it goes back.
///
/// It waits, as the `dsb` after an `ic` does. A thread that was only on its way out could still see a later store that
/// announces new code, and then run the old.
pub fn send_threads_out(engine: &Engine, threads: &[ThreadRef]) {
    engine.generation.fetch_add(1, SeqCst);
    threads.iter().filter(|thread| thread.presence.summon()).for_each(|thread| thread.kick());
    threads.iter().for_each(|thread| thread.presence.wait());
}

/// Each thread also empties its lookup table.
fn evacuate(engine: &Engine, threads: &[ThreadRef]) {
    send_threads_out(engine, threads);
    threads.iter().for_each(|thread| thread.note_flush());
}
