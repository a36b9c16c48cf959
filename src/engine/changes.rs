//! Keeps translations true to guest code that is mapped, unmapped, protected and rewritten.
//!
//! A file's code seldom changes, so any hint of a change discards its regions. Generated code
//! changes all the time, a little at a time, so it is compared with the words that were fetched.
//!
//! Another process's flush of shared code cannot be seen. But Arm promises new code to a thread
//! only after it synchronizes its context, so shared code is compared at each `isb` and each return
//! from the system.

use rangemap::RangeSet;

use super::executable::CodeKind;
use super::fetched::{FetchedCode, LINE_BYTES};
use super::regions::Regions;
use super::thread::Thread;
use super::unflushed::Unflushed;
use super::views::Views;
use crate::address::{GuestAddr, GuestRange};

/// A process that runs more pages of shared code than this, and flushes shared code itself, is a
/// JIT with two views of its own output. It could not bear a comparison at each syscall.
const MOST_COMPARED_PAGES: usize = 16;

/// Hidden code may have been unmapped for good, so it is dropped when the copies have grown by this
/// many pages.
const PAGES_BETWEEN_SWEEPS: usize = 4096;

const EVERYWHERE: GuestRange = GuestAddr(0)..GuestAddr(u64::MAX);

#[derive(Default)]
pub struct Changes {
    pub fetched: FetchedCode,
    pub views: Views,
    pub unflushed: Unflushed,
    /// The executable parts of shared views.
    shared_code: RangeSet<GuestAddr>,
    flushes_shared_code: bool,
    pages_after_sweep: usize,
    /// Code that has been found changed, and whose regions are yet to be discarded.
    pub found: Vec<GuestRange>,
    aliases: Vec<GuestAddr>,
}

impl Changes {
    pub fn has_shared_code(&self) -> bool {
        !self.shared_code.is_empty()
    }

    pub fn forget_all_fetches(&mut self) {
        self.fetched.forget(&EVERYWHERE);
        self.pages_after_sweep = 0;
    }
}

impl Regions {
    /// `range` may be executable already, as after `mremap` in place.
    pub fn add_code(&mut self, range: &GuestRange, kind: CodeKind) {
        // No copy was kept of a file's words, so no comparison could show that they have changed.
        self.file_parts(range).iter().for_each(|part| self.invalidate(part));
        self.executable.insert(range.clone(), kind);
        if kind != CodeKind::Generated {
            return self.drop_hidden(range);
        }
        let changes = &mut self.changes;
        changes.shared_code.extend(changes.views.shared_parts(range));
        changes.fetched.compare(range, &mut changes.found);
        changes.suspect_found(self.settings.translation.cpu.checks.is_strict);
        self.discard_found();
        // The thread that opens code is the likeliest to run it.
        let opener = Thread::attached().inspect(|thread| self.threads.catch_up(thread));
        self.cache.show(range, |key, code| {
            let has_its_length =
                |own: &&Thread| own.last_mode().granules() == key.split().1.granules();
            opener.filter(has_its_length).inspect(|own| own.lookup().insert(key, code));
        });
    }

    fn file_parts(&self, range: &GuestRange) -> Vec<GuestRange> {
        let files = self.executable.parts(range).filter(|(_, kind)| *kind != CodeKind::Generated);
        files.map(|(part, _)| part).collect()
    }

    pub fn remove_code(&mut self, range: &GuestRange) {
        for (part, kind) in self.executable.parts(range).collect::<Vec<_>>() {
            self.executable.remove(part.clone());
            if kind == CodeKind::Generated {
                self.changes.shared_code.remove(part.clone());
                self.withdraw(|cache, withdrawn| cache.hide(&part, withdrawn));
            } else {
                self.invalidate(&part);
            }
        }
        if self.changes.fetched.page_count() > self.changes.pages_after_sweep + PAGES_BETWEEN_SWEEPS
        {
            self.sweep_hidden();
        }
    }

    pub fn drop_hidden(&mut self, range: &GuestRange) {
        self.withdraw(|cache, withdrawn| cache.discard(range, withdrawn));
        self.changes.fetched.forget(range);
    }

    fn sweep_hidden(&mut self) {
        let is_hidden = |page: &GuestRange| self.executable.kind_at(page.start).is_none();
        let hidden: Vec<_> = self.changes.fetched.pages_in(&EVERYWHERE).filter(is_hidden).collect();
        hidden.iter().for_each(|page| self.drop_hidden(page));
        self.changes.pages_after_sweep = self.changes.fetched.page_count();
    }

    /// A file's code that the guest may now write to is generated code from here on.
    pub fn reprotect_code(&mut self, range: &GuestRange) {
        self.file_parts(range).iter().for_each(|part| self.add_code(part, CodeKind::Generated));
    }

    /// `ic ivau`.
    pub fn flush_line(&mut self, address: GuestAddr) {
        let line = address.align_down(LINE_BYTES);
        let mut views = std::mem::take(&mut self.changes.aliases);
        self.changes.flushes_shared_code |= self.changes.views.aliases(line, &mut views);
        for line in views.drain(..).chain([line]).map(|start| start..start + LINE_BYTES) {
            self.changes.unflushed.note_flush(&line);
            if matches!(self.executable.kind_at(line.start), Some(CodeKind::File(_))) {
                self.invalidate(&line);
            } else {
                self.changes.fetched.compare(&line, &mut self.changes.found);
            }
        }
        self.changes.aliases = views;
        self.discard_found();
    }

    /// Looks for what other processes have done to shared code.
    pub fn compare_shared_code(&mut self) {
        let Changes { fetched, shared_code, flushes_shared_code, found, .. } = &mut self.changes;
        let mut pages = shared_code.iter().flat_map(|range| fetched.pages_in(range));
        let is_own_output = *flushes_shared_code && pages.nth(MOST_COMPARED_PAGES).is_some();
        drop(pages);
        if !is_own_output {
            shared_code.iter().for_each(|range| fetched.compare(range, found));
            self.discard_found();
        }
    }

    /// Returns whether there was anything to discard.
    pub fn discard_found(&mut self) -> bool {
        let has_any = !self.changes.found.is_empty();
        while let Some(range) = self.changes.found.pop() {
            self.invalidate(&range);
        }
        has_any
    }

    pub fn stop_packing_around(&mut self, pc: GuestAddr) {
        let range = self.executable.note_rollback(pc);
        self.stored.note_rollback(pc, &self.cache, &mut self.threads);
        self.withdraw(|cache, withdrawn| cache.discard(&range, withdrawn));
    }

    pub fn mask_tags_around(&mut self, pc: GuestAddr) {
        let range = self.executable.note_tagged_access(pc);
        self.invalidate(&range);
    }
}
