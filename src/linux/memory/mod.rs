//! The guest's address space, which it shares with dbt.
//!
//! The host's kernel keeps the mappings and their permissions. All that is recorded here is which addresses are the
//! guest's, and which of those it may execute. Any other address looks unmapped to the guest's calls and cannot be
//! mapped over, and the engine hears of every change to executable memory.

mod layout;
mod ranges;

use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, RawFd};

use libc::{
    MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE,
};

pub use self::layout::Layout;
pub use self::ranges::RangeSet;
use super::abi::TASK_SIZE;
use super::kernel::{Errno, SysResult, page_size, syscall};
use crate::address::{GuestAddr, GuestRange};
use crate::engine::{Engine, FileBacking, MemoryObject};

/// The arguments of `mmap`.
#[derive(Clone, Copy)]
pub struct Mapping {
    pub address: GuestAddr,
    pub length: u64,
    pub protection: i32,
    pub flags: i32,
    pub file: RawFd,
    pub offset: u64,
}

impl Mapping {
    pub fn anonymous(address: GuestAddr, length: u64, protection: i32, flags: i32) -> Self {
        Self {
            address,
            length,
            protection,
            flags: flags | MAP_PRIVATE | MAP_ANONYMOUS,
            file: -1,
            offset: 0,
        }
    }

    /// # Safety
    /// It must replace none of dbt's own memory.
    unsafe fn make(&self) -> SysResult<GuestAddr> {
        let Self { address, length, protection, flags, file, offset } = *self;
        // SAFETY: the caller's.
        unsafe { syscall!(mmap, address, length, host_protection(protection), flags, file, offset) }
            .map(GuestAddr)
    }

    /// What the kernel rounds the length up to.
    fn page_size(&self) -> u64 {
        match self.flags >> libc::MAP_HUGE_SHIFT & libc::MAP_HUGE_MASK {
            _ if self.flags & libc::MAP_HUGETLB == 0 => page_size(),
            // The default huge page is what one page table spans.
            0 => page_size() * (page_size() / size_of::<u64>() as u64),
            bits => 1 << bits,
        }
    }

    fn is_plain_memory(&self) -> bool {
        let kind = MAP_ANONYMOUS | libc::MAP_TYPE | libc::MAP_HUGETLB;
        self.flags & kind == MAP_ANONYMOUS | MAP_PRIVATE
    }

    fn object(&self) -> Option<MemoryObject> {
        // SAFETY: the kernel has just mapped this descriptor, so it is open.
        let file = (self.flags & MAP_ANONYMOUS == 0)
            .then(|| unsafe { BorrowedFd::borrow_raw(self.file) })?;
        let status = rustix::fs::fstat(file).ok()?;
        Some(MemoryObject::File { device: status.st_dev, inode: status.st_ino })
    }

    fn backing(&self) -> Option<FileBacking<'_>> {
        let is_constant = self.flags & (MAP_ANONYMOUS | libc::MAP_TYPE) == MAP_PRIVATE
            && self.protection & PROT_WRITE == 0;
        // SAFETY: the kernel has just mapped this descriptor, so it is open.
        is_constant.then(|| FileBacking {
            file: unsafe { BorrowedFd::borrow_raw(self.file) },
            offset: self.offset,
        })
    }
}

/// When the pages of a locked range are brought in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Locking {
    AtOnce,
    OnFault,
}

impl Locking {
    pub fn apply(self, range: &GuestRange) -> SysResult<()> {
        // SAFETY: locking changes no contents.
        let lock =
            |flags: u32| unsafe { syscall!(mlock2, range.start, range.end - range.start, flags) };
        lock(libc::MLOCK_ONFAULT)?;
        if self == Self::AtOnce {
            // This fails at a page that cannot be touched, which is no error for `mlockall`.
            let _ = lock(0);
        }
        Ok(())
    }
}

/// The translator has to read what the guest executes.
fn host_protection(protection: i32) -> i32 {
    if protection & PROT_EXEC == 0 { protection } else { protection | PROT_READ }
}

/// The pages from `start` that hold `length` bytes, unless `start` is inside a page or they wrap around.
pub fn pages(start: GuestAddr, length: u64) -> Option<GuestRange> {
    let end = start.0.checked_add(length.checked_next_multiple_of(page_size())?)?;
    start.0.is_multiple_of(page_size()).then_some(start..GuestAddr(end))
}

pub fn page_end(address: GuestAddr) -> GuestAddr {
    (address + (page_size() - 1)).align_down(page_size())
}

pub struct AddressSpace {
    engine: &'static Engine,
    pub layout: Layout,
    /// What `MCL_FUTURE` asks for each new mapping.
    pub future_locking: Option<Locking>,
    executable: RangeSet,
    /// The mappings of files and of shared memory.
    views: RangeSet,
    /// Code that the guest mapped without `PROT_READ`. The host lets dbt read it all the same.
    execute_only: RangeSet,
    /// As far as the main stack may grow.
    stack: GuestRange,
    /// It ends at the program break.
    heap: GuestRange,
    /// The length of each attached System V segment.
    segments: BTreeMap<GuestAddr, u64>,
}

impl AddressSpace {
    pub fn new(engine: &'static Engine, mut layout: Layout, stack: GuestRange) -> Self {
        let (executable, execute_only, heap, segments) = Default::default();
        layout.occupy(stack.clone());
        Self {
            engine,
            layout,
            future_locking: None,
            views: RangeSet::default(),
            executable,
            execute_only,
            stack,
            heap,
            segments,
        }
    }

    pub fn owned(&self) -> &RangeSet {
        self.layout.used()
    }

    pub fn execute_only(&self) -> &RangeSet {
        &self.execute_only
    }

    pub fn heap(&self) -> GuestRange {
        self.heap.clone()
    }

    pub fn place_image(&mut self, length: u64) -> Option<GuestAddr> {
        self.layout.place_image(length)
    }

    pub fn map(&mut self, mapping: Mapping) -> SysResult<GuestAddr> {
        let is_fixed = mapping.flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) != 0;
        if is_fixed && mapping.address.0.saturating_add(mapping.length) > TASK_SIZE {
            return Err(Errno::ENOMEM);
        }
        let length =
            mapping.length.checked_next_multiple_of(mapping.page_size()).ok_or(Errno::ENOMEM)?;
        let start = if mapping.flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) == MAP_FIXED {
            self.map_fixed(Mapping { length, ..mapping })?
        } else if mapping.flags & MAP_FIXED_NOREPLACE != 0 || self.is_free(mapping.address, length)
        {
            // SAFETY: this replaces nothing.
            unsafe { mapping.make() }?
        } else {
            let address = self.layout.place(length).unwrap_or_default();
            // SAFETY: this replaces nothing.
            let start = unsafe { Mapping { address, ..mapping }.make() }?;
            // A hugetlbfs file or a device may also move a mapping, to align it.
            if start != address && address.0 != 0 && mapping.is_plain_memory() {
                self.layout.avoid(&(address..address + length));
            }
            start
        };
        self.note_view(start..start + length, &mapping);
        self.add(start..start + length, mapping.protection & PROT_EXEC != 0, mapping.backing());
        self.note_protection(start..start + length, mapping.protection);
        self.lock_if_asked(start..start + length)
    }

    /// Tells the engine of memory that can have another view, through which its code could change.
    fn note_view(&mut self, range: GuestRange, mapping: &Mapping) {
        let is_shared = mapping.flags & libc::MAP_TYPE != MAP_PRIVATE;
        let object = mapping.object();
        if is_shared || object.is_some() {
            self.views.insert(range.clone());
            self.engine.view_mapped(range, object, mapping.offset, is_shared);
        } else {
            self.forget_views(range);
        }
    }

    fn forget_views(&mut self, range: GuestRange) {
        if self.views.overlaps(&range) {
            self.views.remove(range.clone());
            self.engine.view_unmapped(range);
        }
    }

    /// Returns the start of a new mapping, or takes it back if it is past the limit on locked memory.
    fn lock_if_asked(&mut self, range: GuestRange) -> SysResult<GuestAddr> {
        if self.future_locking.is_some_and(|locking| locking.apply(&range).is_err()) {
            return self.unmap(range).and(Err(Errno::EAGAIN));
        }
        Ok(range.start)
    }

    /// Whether the guest's hint names room for `length` bytes.
    fn is_free(&self, hint: GuestAddr, length: u64) -> bool {
        let is_free =
            |range: GuestRange| range.end <= self.layout.top && !self.owned().overlaps(&range);
        hint.0 != 0 && pages(hint.align_down(page_size()), length).is_some_and(is_free)
    }

    fn note_protection(&mut self, range: GuestRange, protection: i32) {
        if host_protection(protection) == protection {
            self.execute_only.remove(range);
        } else {
            self.execute_only.insert(range);
        }
    }

    fn map_fixed(&mut self, mapping: Mapping) -> SysResult<GuestAddr> {
        let misplaced =
            if pages(mapping.address, 0).is_none() { Errno::EINVAL } else { Errno::ENOMEM };
        let range = pages(mapping.address, mapping.length).ok_or(misplaced)?;
        if !self.owned().overlaps(&range) {
            // SAFETY: this replaces nothing.
            return unsafe {
                Mapping { flags: mapping.flags | MAP_FIXED_NOREPLACE, ..mapping }.make()
            }
            .map_err(no_room);
        }
        // SAFETY: all of the range is the guest's by then.
        self.replace(range, || unsafe { mapping.make() })
    }

    /// Lets `overwrite` map over `range`, once it is certain that nothing there is dbt's, nor can become so.
    fn replace<T>(
        &mut self,
        range: GuestRange,
        overwrite: impl FnOnce() -> SysResult<T>,
    ) -> SysResult<T> {
        let mut reserved = Vec::new();
        let reservation = self.owned().gaps(&range).try_for_each(|gap| {
            let placeholder =
                Mapping::anonymous(gap.start, gap.end - gap.start, 0, MAP_FIXED_NOREPLACE);
            // SAFETY: this replaces nothing.
            unsafe { placeholder.make() }.map(|_| reserved.push(gap)).map_err(no_room)
        });
        let code: Vec<_> = self.executable.parts(&range).collect();
        self.forget_code(&range);
        reservation.and_then(|()| overwrite()).inspect_err(|_| {
            // SAFETY: these are the placeholders.
            reserved
                .iter()
                .for_each(|gap| _ = unsafe { syscall!(munmap, gap.start, gap.end - gap.start) });
            code.into_iter().for_each(|part| self.add(part, true, None));
        })
    }

    fn add(&mut self, range: GuestRange, executable: bool, backing: Option<FileBacking>) {
        self.layout.occupy(range.clone());
        if executable {
            self.executable.insert(range.clone());
            self.engine.code_mapped(range, backing);
        }
    }

    fn forget_code(&mut self, range: &GuestRange) {
        self.executable.parts(range).for_each(|part| self.engine.code_unmapped(part));
        self.executable.remove(range.clone());
    }

    fn forget(&mut self, range: GuestRange) {
        self.forget_code(&range);
        self.forget_views(range.clone());
        self.execute_only.remove(range.clone());
        self.layout.vacate(range);
    }

    /// Something other than the guest's own stores has changed what `range` holds.
    pub fn contents_changed(&self, range: &GuestRange) {
        self.executable.parts(range).for_each(|part| self.engine.code_changed(part));
    }

    pub fn unmap(&mut self, range: GuestRange) -> SysResult<()> {
        for part in self.owned().parts(&range).collect::<Vec<_>>() {
            // SAFETY: the part is the guest's.
            self.replace(part.clone(), || unsafe {
                syscall!(munmap, part.start, part.end - part.start)
            })?;
            self.forget_views(part.clone());
            self.execute_only.remove(part.clone());
            self.layout.vacate(part);
        }
        Ok(())
    }

    /// Like the kernel, it changes what lies before the first hole.
    pub fn protect(&mut self, range: GuestRange, protection: i32) -> SysResult<()> {
        let mut mapped = self.owned().covered_start(&range);
        let is_whole = mapped == range;
        // The translator must not be reading the code when it becomes unreadable.
        let code: Vec<_> =
            self.executable.parts(&mapped).filter(|_| protection & PROT_EXEC == 0).collect();
        code.iter().for_each(|part| self.forget_code(part));
        // SAFETY: the range is the guest's.
        unsafe {
            syscall!(mprotect, mapped.start, mapped.end - mapped.start, host_protection(protection))
        }
        .inspect_err(|_| code.into_iter().for_each(|part| self.add(part, true, None)))?;
        if protection & libc::PROT_GROWSDOWN != 0 && self.stack.contains(&mapped.start) {
            mapped.start = self.stack.start;
        }
        self.note_protection(mapped.clone(), protection);
        if protection & PROT_EXEC == 0 {
            self.forget_code(&mapped);
        } else {
            self.executable.parts(&mapped).for_each(|part| self.engine.code_reprotected(part));
            self.executable
                .gaps(&mapped)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|gap| self.add(gap, true, None));
        }
        if is_whole { Ok(()) } else { Err(Errno::ENOMEM) }
    }

    pub fn make_stack_executable(&mut self) -> SysResult<()> {
        let top_page = self.stack.end.offset(-(page_size() as i64))..self.stack.end;
        self.protect(top_page, PROT_READ | PROT_WRITE | PROT_EXEC | libc::PROT_GROWSDOWN)
    }

    /// `mremap`. An empty `old` range asks for a second view of a shared mapping.
    pub fn remap(
        &mut self,
        old: GuestRange,
        length: u64,
        flags: i32,
        target: GuestAddr,
    ) -> SysResult<GuestAddr> {
        let old_length = old.end - old.start;
        if !self.owned().contains(old.start) || !self.owned().covers(&old) {
            return Err(Errno::EFAULT);
        }
        let is_code = self.executable.contains(old.start);
        let protection = if self.execute_only.contains(old.start) { PROT_EXEC } else { 0 };
        // SAFETY: the source is the guest's, and a fixed target goes through `replace`.
        let host_remap =
            |flags: i32, to| unsafe { syscall!(mremap, old.start, old_length, length, flags, to) };
        let mut move_to = |target| {
            let range = pages(target, length).ok_or(Errno::EINVAL)?;
            self.replace(range, || host_remap(flags | libc::MREMAP_FIXED, target))
        };
        let start = GuestAddr(if flags & libc::MREMAP_FIXED != 0 {
            move_to(target)?
        } else if flags == libc::MREMAP_MAYMOVE && old_length != 0 {
            // Left to itself, the kernel would move the mapping in among dbt's.
            host_remap(0, target).or_else(|_| {
                let moved = self.layout.place(length).ok_or(Errno::ENOMEM).and_then(|target| {
                    self.replace(target..target + length, || {
                        host_remap(flags | libc::MREMAP_FIXED, target)
                    })
                });
                moved.or_else(|_| host_remap(flags, target))
            })?
        } else {
            host_remap(flags, target)?
        });
        let new = start..start + length;
        if self.views.contains(old.start) {
            self.views.insert(new.clone());
            self.engine.view_copied(old.start, new.clone());
        } else {
            self.forget_views(new.clone());
        }
        if flags & libc::MREMAP_DONTUNMAP != 0 {
            self.contents_changed(&old);
        } else if start == old.start {
            self.forget(new.end.min(old.end)..old.end);
        } else {
            self.forget(old);
        }
        self.add(start..start + length, is_code, None);
        self.note_protection(start..start + length, protection);
        Ok(start)
    }

    pub fn start_heap(&mut self, start: GuestAddr) {
        self.heap = start..start;
        self.layout.leave_room_for_heap();
    }

    /// `brk`, which returns the old break if it cannot move it.
    pub fn set_break(&mut self, wanted: GuestAddr, protection: i32) -> GuestAddr {
        if (self.heap.start..self.layout.top).contains(&wanted) {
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

    /// `shmat`, for a segment of `length` bytes.
    pub fn attach(
        &mut self,
        id: i32,
        address: GuestAddr,
        length: u64,
        flags: i32,
    ) -> SysResult<GuestAddr> {
        let length = length.next_multiple_of(page_size());
        // SAFETY: only SHM_REMAP replaces anything, and that goes through `replace`.
        let host_attach = || unsafe { syscall!(shmat, id, address, flags) };
        let start = GuestAddr(match pages(address.align_down(page_size()), length) {
            Some(range) if flags & libc::SHM_REMAP != 0 && address.0 != 0 => {
                self.replace(range, host_attach)?
            }
            _ => host_attach()?,
        });
        self.segments.insert(start, length);
        self.views.insert(start..start + length);
        self.engine.view_mapped(start..start + length, Some(MemoryObject::SystemV(id)), 0, true);
        self.note_protection(start..start + length, PROT_READ);
        self.add(start..start + length, flags & libc::SHM_EXEC != 0, None);
        self.lock_if_asked(start..start + length).inspect_err(|_| _ = self.segments.remove(&start))
    }

    pub fn detach(&mut self, start: GuestAddr) -> SysResult<()> {
        // SAFETY: dbt attaches no segment of its own.
        unsafe { syscall!(shmdt, start) }?;
        let length = self.segments.remove(&start).unwrap_or(0);
        self.forget(start..start + length);
        Ok(())
    }
}

/// What a guest hears when dbt is in its way.
fn no_room(error: Errno) -> Errno {
    if error == Errno::EEXIST { Errno::ENOMEM } else { error }
}
