//! Under `--strict`, finds generated code that runs after a change with no `ic ivau`.
//!
//! Code that the guest can write to is *guarded*: each instruction first compares its own word with
//! memory. Other code is compared when it becomes executable again. Either way, the words that
//! differ are *unflushed* until their line is flushed, and to reach one of them is the fault.
//!
//! Linux flushes a page itself when it is first mapped as executable. So new memory is clean,
//! unless it is executable from the start, and is therefore written to after that flush. Shared
//! memory is left alone, since another process may have done the flush.

use std::time::Duration;

use rangemap::RangeSet;

use super::Engine;
use super::changes::Changes;
use super::fetch::LEAST_PAGE;
use super::fetched::LINE_BYTES;
use super::regions::Regions;
use crate::address::{GuestAddr, GuestRange};
use crate::guest::decode::Word;
use crate::translate::{CodeSource, Profile};

/// A JIT may let one thread run code that another has patched and is about to flush. So the flush
/// is awaited for this many steps.
const GRACE_STEPS: u32 = 500;
const GRACE_STEP: Duration = Duration::from_millis(1);

const MOST_REPORTS: u32 = 10;

#[derive(Default)]
pub struct Unflushed {
    writable: RangeSet<GuestAddr>,
    words: RangeSet<GuestAddr>,
    reports: u32,
    /// The last guard that failed, and how many regions had been discarded then.
    last_failure: Option<(GuestAddr, u64)>,
}

impl Unflushed {
    pub fn note_flush(&mut self, line: &GuestRange) {
        self.words.remove(line.clone());
    }

    pub fn is_guarded(&self, pc: GuestAddr) -> bool {
        !self.writable.is_empty() && self.writable.contains(&pc)
    }

    pub fn contains(&self, pc: GuestAddr) -> bool {
        !self.words.is_empty() && self.reports < MOST_REPORTS && self.words.contains(&pc)
    }
}

/// The guest's code without its unflushed words. A region ends before one, so it is reported only
/// if it is reached.
pub struct FlushedCode<'a, S> {
    pub source: S,
    pub unflushed: &'a Unflushed,
}

impl<S: CodeSource> CodeSource for FlushedCode<'_, S> {
    fn word(&self, pc: GuestAddr) -> Option<Word> {
        if self.unflushed.contains(pc) { None } else { self.source.word(pc) }
    }

    fn uses_tags(&self, pc: GuestAddr) -> bool {
        self.source.uses_tags(pc)
    }

    fn is_guarded(&self, pc: GuestAddr) -> bool {
        self.unflushed.is_guarded(pc)
    }
}

impl Changes {
    /// The words that have just been found changed were not flushed.
    pub fn suspect_found(&mut self, is_strict: bool) {
        for range in self.found.iter().filter(|_| is_strict) {
            if self.views.shared_parts(range).next().is_none() {
                self.unflushed.words.insert(range.clone());
            }
        }
    }
}

impl Regions {
    /// A check at `pc` has failed. Returns whether that may have been a guard, and then the thread
    /// goes on in new code. A check that fails again with no code discarded is the guest's own.
    pub fn excuse_guard(&mut self, pc: GuestAddr) -> bool {
        let line = pc.align_down(LINE_BYTES);
        self.changes.fetched.compare(&(line..line + LINE_BYTES), &mut self.changes.found);
        self.changes.suspect_found(true);
        self.discard_found();
        let failure = Some((pc, self.cache.discarded));
        std::mem::replace(&mut self.changes.unflushed.last_failure, failure) != failure
    }
}

impl Engine {
    /// `range` holds new memory, or the kernel has written to it.
    pub fn note_new_contents(&self, range: &GuestRange, needs_flush: bool) {
        if self.is_strict && !range.is_empty() {
            let regions = &mut *self.lock();
            let end = (range.end + (LEAST_PAGE - 1)).align_down(LEAST_PAGE);
            regions.drop_hidden(&(range.start.align_down(LEAST_PAGE)..end));
            regions.changes.unflushed.words.remove(range.clone());
            if needs_flush && regions.changes.views.shared_parts(range).next().is_none() {
                regions.changes.unflushed.words.insert(range.clone());
            }
        }
    }

    /// Whether the guest can now both write and execute `range`.
    pub fn note_writable_code(&self, range: &GuestRange, is_writable_code: bool) {
        if self.is_strict && !range.is_empty() {
            let regions = &mut *self.lock();
            if is_writable_code && regions.changes.views.shared_parts(range).next().is_none() {
                let newly: Vec<_> = regions.changes.unflushed.writable.gaps(range).collect();
                newly.iter().for_each(|part| regions.invalidate(part));
                regions.changes.unflushed.writable.insert(range.clone());
            } else {
                regions.changes.unflushed.writable.remove(range.clone());
            }
        }
    }

    /// Whether [`Self::note_writable_code`] has this address on record.
    pub fn guards_writable_code(&self, address: GuestAddr) -> bool {
        self.is_strict && self.lock().changes.unflushed.is_guarded(address)
    }

    /// A thread has met an unflushed word. Returns whether that is to be reported. Either way the
    /// thread can then run the new code.
    pub fn confirm_unflushed(&self, word: GuestAddr) -> bool {
        for step in 0.. {
            let mut regions = self.lock();
            let is_final = step == GRACE_STEPS || regions.threads.count() == 1;
            let unflushed = &mut regions.changes.unflushed;
            let Some(run) = unflushed.words.get(&word).cloned() else { break };
            if is_final {
                unflushed.words.remove(run);
                unflushed.reports += 1;
                return true;
            }
            drop(regions);
            std::thread::sleep(GRACE_STEP);
        }
        false
    }
}

/// The profile by which guarded code is optimized at once, since the first tier has no guards. No
/// branch has ever been taken, so a region holds only code that is about to run.
pub struct Unbranched;

impl Profile for Unbranched {
    fn runs(&self, _: GuestAddr) -> u32 {
        0
    }

    fn outcomes(&self, _: GuestAddr) -> [u32; 2] {
        [0; 2]
    }

    fn starts_region(&self, _: GuestAddr) -> bool {
        true
    }
}
