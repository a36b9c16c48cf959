//! The guest's address space, which it shares with dbt.
//!
//! The host's kernel keeps the mappings and their permissions. [`pages`] records which addresses
//! are the guest's, and makes the host's calls. This file adds which of them are executable, and
//! tells the engine of every change to those.

pub mod breakpoints;
mod halves;
mod layout;
mod page_size;

pub use self::halves::AddressBits;
use self::halves::UpperPages;
pub use self::layout::Layout;
pub use self::page_size::{
    choose as choose_page_size, has_large_pages, host_page_end, page_end, page_size, pages,
};
pub use self::pages::{GuestPages, Locking, Mapping};
pub use self::ranges::RangeSet;
use self::rings::Rings;
use super::abi::TASK_SIZE;
use super::sys::kernel::{self, Errno, SysResult};
use crate::address::{GuestAddr, GuestRange, is_address_space_folded};
use crate::engine::{Engine, FileBacking, MemoryObject};

#[allow(unsafe_code)]
mod pages;
mod ranges;
pub mod rings;

use std::fs::File;
use std::os::unix::fs::FileExt;

use libc::{MAP_FIXED_NOREPLACE, PROT_EXEC, PROT_READ, PROT_WRITE};

pub const PROT_BTI: i32 = 0x10;

/// Memory-deny-write-execute, as `PR_GET_MDWE` numbers it. It applies to the guest's mappings
/// alone, since dbt must write code.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Denial {
    #[default]
    None = 0,
    Inherited = 1,
    NotInherited = 3,
}

fn is_writable_code(protection: i32) -> bool {
    protection & (PROT_WRITE | PROT_EXEC) == PROT_WRITE | PROT_EXEC
}

pub struct AddressSpace {
    engine: &'static Engine,
    pages: GuestPages,
    /// What `MCL_FUTURE` asks for each new mapping.
    pub future_locking: Option<Locking>,
    pub denial: Denial,
    pub rings: Rings,
    pub upper: UpperPages,
    /// Where a read may have come to wait for the guest's own userfaultfd.
    pub may_stall: RangeSet,
    executable: RangeSet,
    /// The mappings of files and of shared memory.
    views: RangeSet,
    /// Code that the guest mapped without `PROT_READ`. The host lets dbt read it all the same.
    execute_only: RangeSet,
    /// The pages where an indirect branch must reach a landing pad.
    guarded: RangeSet,

    /// The heap of `brk`, which ends at the program break.
    heap: GuestRange,
}

impl AddressSpace {
    pub fn new(engine: &'static Engine, pages: GuestPages) -> Self {
        let (executable, views, execute_only, guarded, heap) = Default::default();

        Self {
            engine,
            pages,
            future_locking: None,
            denial: Denial::None,
            rings: Rings::default(),
            upper: UpperPages::default(),
            may_stall: RangeSet::default(),
            executable,
            views,
            execute_only,
            guarded,
            heap,
        }
    }

    /// Every address that is the guest's.
    pub fn owned(&self) -> &RangeSet {
        self.pages.owned()
    }

    pub fn execute_only(&self) -> &RangeSet {
        &self.execute_only
    }

    pub fn executable(&self) -> &RangeSet {
        &self.executable
    }

    pub fn stack(&self) -> &GuestRange {
        self.pages.stack()
    }

    pub fn is_guarded(&self, address: GuestAddr) -> bool {
        self.guarded.contains(address)
    }

    /// Records whether mapped pages have `PROT_BTI`.
    fn note_guard(&mut self, range: GuestRange, protection: i32) {
        if protection & PROT_BTI == 0 {
            return self.guarded.remove(range);
        }
        // Branches that have gone there unchecked must be looked up again.
        self.guarded.gaps(&range).for_each(|part| self.contents_changed(&part));
        self.guarded.insert(range);
    }

    pub fn heap(&self) -> GuestRange {
        self.heap.clone()
    }

    /// A place for a program or a library, with room below it for its translated code.
    pub fn place_image(&mut self, length: u64) -> Option<GuestAddr> {
        self.pages.place_image(length)
    }

    /// Forgets what a child process does not inherit.
    pub fn forked(&mut self) {
        self.future_locking = None;
        if self.denial == Denial::NotInherited {
            self.denial = Denial::None;
        }
    }

    /// Under a denial, memory cannot become executable, nor be both writable and executable.
    fn check_denial(
        &self,
        protection: i32,
        was_executable: impl FnOnce() -> bool,
    ) -> SysResult<()> {
        let is_checked = self.denial != Denial::None && protection & PROT_EXEC != 0;
        if is_checked && (protection & PROT_WRITE != 0 || !was_executable()) {
            Err(Errno::EACCES)
        } else {
            Ok(())
        }
    }

    pub fn map(&mut self, mapping: Mapping) -> SysResult<GuestAddr> {
        self.check_denial(mapping.protection, || true)?;
        let (asked, mapping) =
            (mapping.address, Mapping { address: mapping.address.folded(), ..mapping });
        self.check_half(mapping.replaced_range(), asked)?;
        let range = self.overwriting(mapping.replaced_range(), |pages| pages.map(mapping))?;
        self.upper.note(range.clone(), asked);
        self.note_view(range.clone(), &mapping);
        let is_blank_code =
            mapping.flags & libc::MAP_ANONYMOUS != 0 && is_writable_code(mapping.protection);
        self.engine.note_new_contents(&range, is_blank_code);
        mapping.with_backing(|backing| self.add(range.clone(), mapping.protection, backing));
        self.lock_if_asked(range)
    }

    /// A mapping must not replace pages that the guest takes to be in the other half.
    fn check_half(&self, replaced: Option<GuestRange>, asked: GuestAddr) -> SysResult<()> {
        let mut parts = replaced.iter().flat_map(|range| self.owned().parts(range));
        let is_across = |part| self.upper.is_across_from(&part, asked);
        if is_address_space_folded() && parts.any(is_across) { Err(Errno::ENOMEM) } else { Ok(()) }
    }

    /// Tells the engine of memory that can have another view, through which its code could change.
    fn note_view(&mut self, range: GuestRange, mapping: &Mapping) {
        let is_shared = mapping.flags & libc::MAP_TYPE != libc::MAP_PRIVATE;
        let object = mapping.object();
        if let Some(MemoryObject::File { device, inode }) = object {
            self.rings.note_mapping((device, inode), mapping.offset, range.start);
        }
        if is_shared || object.is_some() {
            self.views.insert(range.clone());
            self.engine.view_mapped(range, object, mapping.offset, is_shared);
        } else {
            self.remove_views(range);
        }
    }

    fn remove_views(&mut self, range: GuestRange) {
        if self.views.overlaps(&range) {
            self.views.remove(range.clone());
            self.engine.view_unmapped(range);
        }
    }

    /// Forgets a range that is no longer mapped.
    fn forget(&mut self, range: GuestRange) {
        self.remove_code(&range);
        self.remove_views(range.clone());
        self.guarded.remove(range.clone());
        self.execute_only.remove(range);
    }

    /// Returns the start of a new mapping, or unmaps it if it exceeds the limit on locked memory.
    fn lock_if_asked(&mut self, range: GuestRange) -> SysResult<GuestAddr> {
        if self.future_locking.is_some_and(|locking| locking.apply(&range).is_err()) {
            return self.unmap(range).and(Err(Errno::EAGAIN));
        }
        Ok(self.upper.unfold(range.start))
    }

    /// Makes a change after which dbt cannot read what `range` held. The engine first drops its
    /// code there, so that no thread is translating it meanwhile.
    fn overwriting<T>(
        &mut self,
        range: Option<GuestRange>,
        change: impl FnOnce(&mut GuestPages) -> SysResult<T>,
    ) -> SysResult<T> {
        let code: Vec<_> = range.iter().flat_map(|range| self.executable.parts(range)).collect();
        code.iter().for_each(|part| self.remove_code(part));
        change(&mut self.pages)
            .inspect_err(|_| code.into_iter().for_each(|part| self.add_code(part, None)))
    }

    /// Records the protection of a new mapping.
    fn add(&mut self, range: GuestRange, protection: i32, backing: Option<FileBacking>) {
        self.note_rights(range.clone(), protection);
        self.note_guard(range.clone(), protection);
        if protection & PROT_EXEC != 0 {
            self.add_code(range, backing);
        }
    }

    fn note_rights(&mut self, range: GuestRange, protection: i32) {
        self.engine.note_writable_code(&range, is_writable_code(protection));
        if protection & (PROT_READ | PROT_EXEC) == PROT_EXEC {
            self.execute_only.insert(range);
        } else {
            self.execute_only.remove(range);
        }
    }

    fn add_code(&mut self, range: GuestRange, backing: Option<FileBacking>) {
        self.executable.insert(range.clone());
        self.engine.code_mapped(range, backing);
    }

    fn remove_code(&mut self, range: &GuestRange) {
        self.executable.parts(range).for_each(|part| self.engine.code_unmapped(part));
        self.executable.remove(range.clone());
    }

    /// Puts zeros over whole host pages of a mapped file, which lie past its data.
    pub fn fill_with_zeros(&self, range: GuestRange, protection: i32) -> SysResult<()> {
        self.pages.fill_with_zeros(range, protection)
    }

    /// Something other than the guest's own stores has changed what `range` holds.
    pub fn contents_changed(&self, range: &GuestRange) {
        self.engine.note_new_contents(range, false);
        self.executable.parts(range).for_each(|part| self.engine.code_changed(part));
    }

    /// Writes as a debugger does: even to read-only memory, and so that changed code is noticed.
    pub fn force_write(&self, start: GuestAddr, bytes: &[u8]) -> bool {
        let start = start.folded();
        let range = start..start + bytes.len() as u64;
        let write = || {
            File::options().write(true).open("/proc/thread-self/mem")?.write_all_at(bytes, start.0)
        };
        let is_written = self.owned().covers(&range) && write().is_ok();
        self.contents_changed(&range);
        is_written
    }

    pub fn unmap(&mut self, range: GuestRange) -> SysResult<()> {
        for part in self.owned().parts(&range).collect::<Vec<_>>() {
            self.overwriting(Some(part.clone()), |pages| pages.unmap(part.clone()))?;
            self.forget(part);
        }
        Ok(())
    }

    /// As in the kernel, a range with a hole is changed up to the hole, and the call then fails.
    pub fn protect(&mut self, range: GuestRange, protection: i32) -> SysResult<()> {
        self.check_denial(protection, || {
            self.executable.covers(&self.owned().covered_start(&range))
        })?;
        let hidden = (protection & PROT_EXEC == 0).then(|| self.owned().covered_start(&range));
        let mut changed = self.overwriting(hidden, |pages| pages.protect(&range, protection))?;
        let is_whole = changed == range;
        if protection & libc::PROT_GROWSDOWN != 0 && self.pages.stack().contains(&changed.start) {
            changed.start = self.pages.stack().start;
        }
        self.note_rights(changed.clone(), protection);
        self.note_guard(changed.clone(), protection);
        if protection & PROT_EXEC == 0 {
            self.remove_code(&changed);
        } else {
            // A dynamic linker guards the program's code this way, which keeps its translations.
            if protection & (PROT_BTI | PROT_WRITE) != PROT_BTI {
                self.executable.parts(&changed).for_each(|part| self.engine.code_reprotected(part));
            }
            for gap in self.executable.gaps(&changed).collect::<Vec<_>>() {
                self.add_code(gap, None);
            }
        }
        if is_whole { Ok(()) } else { Err(Errno::ENOMEM) }
    }

    /// In a folded address space, puts the main stack and the gap below it in the upper half.
    pub fn raise_stack(&mut self) {
        const GAP_BYTES: i64 = 1 << 20;
        let stack = self.stack().start.offset(-GAP_BYTES)..self.stack().end;
        self.upper.note(stack.clone(), stack.start + GuestAddr::UPPER_HALF);
    }

    pub fn make_stack_executable(&mut self) -> SysResult<()> {
        let top_page = self.pages.stack().end.offset(-(page_size() as i64))..self.pages.stack().end;
        self.protect(top_page, PROT_READ | PROT_WRITE | PROT_EXEC | libc::PROT_GROWSDOWN)
    }

    /// `mremap`. An empty `old` range asks for a second view of a shared mapping.
    pub fn remap(
        &mut self,
        mut old: GuestRange,
        length: u64,
        flags: i32,
        target: GuestAddr,
    ) -> SysResult<GuestAddr> {
        // Shrinking in place only unmaps the tail, so that may have holes.
        let shrinks = flags & !libc::MREMAP_MAYMOVE == 0 && length < old.end - old.start;
        if shrinks && self.owned().contains(old.start) && !self.owned().covers(&old) {
            if old.end.0 > TASK_SIZE {
                return Err(Errno::EINVAL);
            }
            self.unmap(old.start + length..old.end)?;
            old.end = old.start + length;
        }
        let right = |is_granted, right| if is_granted { right } else { 0 };
        let protection = right(self.executable.contains(old.start), PROT_EXEC)
            | right(self.is_guarded(old.start), PROT_BTI)
            | right(self.engine.guards_writable_code(old.start), PROT_WRITE)
            | right(!self.execute_only.contains(old.start), PROT_READ);
        let is_fixed = flags & libc::MREMAP_FIXED != 0;
        let asked = if is_fixed { target } else { self.upper.unfold(old.start) };
        let target = target.folded();
        let replaced = pages(target, length).filter(|_| is_fixed);
        self.check_half(replaced.clone(), asked)?;
        let start =
            self.overwriting(replaced, |pages| pages.remap(old.clone(), length, flags, target))?;
        let new = start..start + length;
        if self.views.contains(old.start) {
            self.views.insert(new.clone());
            self.engine.view_copied(old.start, new.clone());
        } else {
            self.remove_views(new.clone());
        }
        if flags & libc::MREMAP_DONTUNMAP != 0 {
            self.contents_changed(&old);
        } else if start == old.start {
            self.forget(new.end.min(old.end)..old.end);
        } else {
            self.forget(old);
        }
        self.upper.note(new.clone(), asked);
        self.engine.note_new_contents(&new, false);
        self.add(new, protection, None);
        Ok(self.upper.unfold(start))
    }

    pub fn start_heap(&mut self, start: GuestAddr) {
        self.heap = start..start;
        self.pages.leave_room_for_heap();
    }

    /// `brk`, which returns the old break if it cannot move it.
    pub fn set_break(&mut self, wanted: GuestAddr, protection: i32) -> GuestAddr {
        if (self.heap.start..self.pages.top()).contains(&wanted) {
            let (old_end, new_end) = (page_end(self.heap.end), page_end(wanted));
            let growth =
                Mapping::anonymous(old_end, new_end - old_end, protection, MAP_FIXED_NOREPLACE);
            let moved = if new_end > old_end {
                self.map(growth).map(drop)
            } else {
                self.unmap(new_end..old_end)
            };
            if moved.is_ok() {
                self.heap.end = wanted;
            }
        }
        self.heap.end
    }

    /// `shmat`.
    pub fn attach(&mut self, id: i32, address: GuestAddr, flags: i32) -> SysResult<GuestAddr> {
        let length = kernel::segment_length(id)?;
        let right = |is_granted, right| if is_granted { right } else { 0 };
        let protection = PROT_READ
            | right(flags & libc::SHM_RDONLY == 0, PROT_WRITE)
            | right(flags & libc::SHM_EXEC != 0, PROT_EXEC);
        self.check_denial(protection, || true)?;
        let (asked, address) = (address, address.folded());
        let replaces = flags & libc::SHM_REMAP != 0 && address.0 != 0;
        let replaced = pages(address.align_down(page_size()), length).filter(|_| replaces);
        self.check_half(replaced.clone(), asked)?;
        let range = self.overwriting(replaced, |pages| pages.attach(id, address, length, flags))?;
        self.upper.note(range.clone(), asked);

        self.views.insert(range.clone());
        self.engine.view_mapped(range.clone(), Some(MemoryObject::SystemV(id)), 0, true);
        self.add(range.clone(), protection, None);
        self.lock_if_asked(range)
    }

    /// `shmdt`.
    pub fn detach(&mut self, start: GuestAddr) -> SysResult<()> {
        let start = start.folded();
        let segment = self.pages.segment_at(start);
        self.overwriting(segment.clone(), |pages| pages.detach(start))?;
        self.forget(segment.unwrap_or_default());
        Ok(())
    }
}
