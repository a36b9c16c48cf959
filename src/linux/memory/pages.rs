//! The host's calls that map and unmap the guest's memory.
//!
//! The guest chooses addresses freely, but must never unmap, protect or map over dbt's own memory.
//! So [`GuestPages`] records which addresses are the guest's, and each call here touches only those
//! or addresses that the kernel says are free. Any other address looks unmapped to the guest.

use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, RawFd};

use libc::{
    MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE,
};

use super::layout::{HUGE_PAGE, Layout};
use super::page_size::{has_large_pages, host_page_end, page_size, pages};
use super::ranges::RangeSet;
use crate::address::{GuestAddr, GuestRange};
use crate::engine::{FileBacking, MemoryObject};
use crate::linux::abi::TASK_SIZE;
use crate::linux::sys::kernel::{self, Errno, SysResult, syscall};
use crate::linux::sys::startup;
use crate::linux::sys::threads::FirstStack;

/// The most that is set aside for the main stack. The stack itself can grow further.
const MAX_STACK_BYTES: u64 = 1 << 30;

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

    /// Makes the mapping, but fails with EEXIST where it would replace another.
    fn make_in_free_space(&self) -> SysResult<GuestAddr> {
        let guard = if self.flags & MAP_FIXED == 0 { 0 } else { MAP_FIXED_NOREPLACE };
        // SAFETY: this replaces nothing.
        unsafe { Self { flags: self.flags | guard, ..*self }.make() }
    }

    /// The length as the kernel rounds it.
    fn rounded_length(&self) -> Option<u64> {
        let unit = match self.flags >> libc::MAP_HUGE_SHIFT & libc::MAP_HUGE_MASK {
            _ if self.flags & libc::MAP_HUGETLB == 0 => page_size(),
            // The default huge page is what one page table spans.
            0 => kernel::page_size().pow(2) / size_of::<u64>() as u64,
            bits => 1 << bits,
        };
        self.length.checked_next_multiple_of(unit)
    }

    /// Checks and rounds as a kernel with the guest's larger pages would.
    fn in_whole_pages(self, length: u64, is_fixed: bool) -> SysResult<Self> {
        let address = self.address.align_down(page_size());
        let is_aligned =
            self.offset.is_multiple_of(page_size()) && (!is_fixed || address == self.address);
        if is_aligned { Ok(Self { address, length, ..self }) } else { Err(Errno::EINVAL) }
    }

    /// The pages whose contents this mapping would destroy.
    pub fn replaced_range(&self) -> Option<GuestRange> {
        let replaces = self.flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) == MAP_FIXED;
        pages(self.address, self.rounded_length()?).filter(|_| replaces)
    }

    fn is_plain_memory(&self) -> bool {
        let kind = MAP_ANONYMOUS | libc::MAP_TYPE | libc::MAP_HUGETLB;
        self.flags & kind == MAP_ANONYMOUS | MAP_PRIVATE
    }

    /// The file of a mapping that has just been made.
    pub(super) fn object(&self) -> Option<MemoryObject> {
        let status =
            (self.flags & MAP_ANONYMOUS == 0).then(|| kernel::status(self.file, c""))?.ok()?;
        Some(MemoryObject::File { device: status.st_dev, inode: status.st_ino })
    }

    /// Calls `describe` with the file of a mapping that has just been made, if it is a private and
    /// read-only one, whose contents are therefore the file's.
    pub(super) fn with_backing(&self, describe: impl FnOnce(Option<FileBacking>)) {
        let is_constant = self.flags & (MAP_ANONYMOUS | libc::MAP_TYPE) == MAP_PRIVATE
            && self.protection & PROT_WRITE == 0
            && self.file >= 0;
        // SAFETY: the kernel has just mapped this descriptor, so it is open.
        let file = is_constant.then(|| unsafe { BorrowedFd::borrow_raw(self.file) });
        describe(file.map(|file| FileBacking { file, offset: self.offset }));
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

/// The protection to give the host. Executable memory is readable there, because dbt must translate
/// it.
fn host_protection(protection: i32) -> i32 {
    let protection = protection & !super::PROT_BTI;
    if protection & PROT_EXEC == 0 { protection } else { protection | PROT_READ }
}

pub struct GuestPages {
    layout: Layout,
    /// The addresses that the main stack may grow into.
    stack: GuestRange,
    /// The length of each attached System V segment.
    segments: BTreeMap<GuestAddr, u64>,
}

impl GuestPages {
    /// The guest starts with the stack that the kernel made for dbt, which dbt is about to leave.
    pub fn new(successor: &FirstStack, stack_bytes: u64) -> Self {
        let top = startup::stack_top().align_down(page_size());
        let stack =
            GuestAddr(top.0 - stack_bytes.min(MAX_STACK_BYTES)).align_down(page_size())..top;
        let mut layout = Layout::new(top, successor.address());
        layout.occupy(stack.clone());
        Self { layout, stack, segments: BTreeMap::new() }
    }

    /// Pages that are laid out as ThreadSanitizer needs. It takes the number of address bits from
    /// the stack's address, so the guest gets a new stack, which grows as the kernel's does.
    pub fn for_race_detector(stack_bytes: u64) -> SysResult<Self> {
        let mut layout = Layout::for_race_detector();
        let top = layout.top;
        let stack =
            GuestAddr(top.0 - stack_bytes.min(MAX_STACK_BYTES)).align_down(page_size())..top;
        let (first_page, flags) = (GuestAddr(top.0 - page_size()), MAP_FIXED | libc::MAP_GROWSDOWN);
        Mapping::anonymous(first_page, page_size(), PROT_READ | PROT_WRITE, flags)
            .make_in_free_space()?;
        layout.occupy(stack.clone());
        Ok(Self { layout, stack, segments: BTreeMap::new() })
    }

    pub fn owned(&self) -> &RangeSet {
        self.layout.used()
    }

    pub fn stack(&self) -> &GuestRange {
        &self.stack
    }

    /// The end of the host's user address space.
    pub fn top(&self) -> GuestAddr {
        self.layout.top
    }

    pub fn place_image(&mut self, length: u64) -> Option<GuestAddr> {
        self.layout.place_image(length)
    }

    pub fn leave_room_for_heap(&mut self) {
        self.layout.leave_room_for_heap();
    }

    /// `mmap`. Returns the pages of the new mapping.
    pub fn map(&mut self, mapping: Mapping) -> SysResult<GuestRange> {
        let length = mapping.rounded_length().ok_or(Errno::ENOMEM)?;
        let is_fixed = mapping.flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) != 0;
        if is_fixed && mapping.address.0.saturating_add(length) > TASK_SIZE {
            return Err(Errno::ENOMEM);
        }
        let mapping =
            if has_large_pages() { mapping.in_whole_pages(length, is_fixed)? } else { mapping };
        let start = match mapping.replaced_range() {
            Some(range) => self.map_exactly(mapping, range)?,
            None if is_fixed || self.is_free(mapping.address, length) => {
                mapping.make_in_free_space()?
            }
            None => self.map_anywhere(mapping, length)?,
        };
        let start = self.align(start, length);
        self.layout.occupy(start..start + length);
        Ok(start..start + length)
    }

    /// Moves a new mapping that the host has placed so that it only partly fills one of the guest's
    /// larger pages.
    fn align(&self, start: GuestAddr, length: u64) -> GuestAddr {
        if (start.0 | length).is_multiple_of(page_size()) {
            return start;
        }
        let moved = || {
            let target = self.layout.place(length.next_multiple_of(page_size()))?;
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            // SAFETY: the source was just made for the guest, and the target goes through
            // `replace`.
            let remap = || unsafe { syscall!(mremap, start, length, length, flags, target) };
            self.replace(target..target + length, remap).ok()
        };
        moved().map_or(start, GuestAddr)
    }

    /// Puts private zeros over whole host pages, which may be only part of one of the guest's.
    pub fn fill_with_zeros(&self, range: GuestRange, protection: i32) -> SysResult<()> {
        let zeros = Mapping::anonymous(range.start, range.end - range.start, protection, MAP_FIXED);
        if range.is_empty() {
            return Ok(());
        }
        // SAFETY: all of the range is the guest's by the time of the call.
        self.replace(range, || unsafe { zeros.make() }).map(drop)
    }

    /// Whether the guest's hint names room for `length` bytes.
    fn is_free(&self, hint: GuestAddr, length: u64) -> bool {
        let is_free = |range: GuestRange| range.end <= self.top() && !self.owned().overlaps(&range);
        hint.0 != 0 && pages(hint.align_down(page_size()), length).is_some_and(is_free)
    }

    /// Makes a `MAP_FIXED` mapping of `range`, unless dbt's own memory lies there.
    fn map_exactly(&self, mapping: Mapping, range: GuestRange) -> SysResult<GuestAddr> {
        // The kernel refuses `MAP_FIXED_NOREPLACE` for this type of mapping.
        let validates_flags = mapping.flags & libc::MAP_TYPE == libc::MAP_SHARED_VALIDATE;
        if validates_flags || self.owned().overlaps(&range) {
            // SAFETY: all of the range is the guest's by the time of the call.
            self.replace(range, || unsafe { mapping.make() })
        } else {
            mapping.make_in_free_space().map_err(no_room)
        }
    }

    /// Puts a mapping of a huge page or more where the layout has room. A hint would not do: the
    /// kernel follows one only if a further huge page is free after the mapping. That holds for
    /// files on the usual file systems, and on Linux 6.7 to 6.12 for anonymous memory too.
    fn map_large(&self, mapping: Mapping, length: u64) -> Option<GuestAddr> {
        // The kernel would align a file to a huge page.
        let unit = if mapping.flags & MAP_ANONYMOUS == 0 { HUGE_PAGE } else { 1 };
        let address = self.layout.place(length.checked_next_multiple_of(unit)?)?;
        let fixed = Mapping { address, flags: mapping.flags | MAP_FIXED, ..mapping };
        self.map_exactly(fixed, address..address + length).ok()
    }

    fn map_anywhere(&mut self, mapping: Mapping, length: u64) -> SysResult<GuestAddr> {
        if length >= HUGE_PAGE
            && let Some(start) = self.map_large(mapping, length)
        {
            return Ok(start);
        }
        let address = self.layout.place(length).unwrap_or_default();
        let start = match (Mapping { address, ..mapping }).make_in_free_space() {
            // Some files, such as an io_uring, accept no hint.
            Err(Errno::EINVAL) => Mapping { address: GuestAddr(0), ..mapping }.make_in_free_space(),
            result => result,
        }?;
        // A hugetlbfs file or a device may also move a mapping, to align it.
        if start != address && address.0 != 0 && mapping.is_plain_memory() {
            self.layout.avoid(&(address..address + length));
        }
        Ok(start)
    }

    /// Calls `overwrite`, which may map over `range`. Each gap in the range is first reserved,
    /// which proves that nothing there is dbt's and keeps dbt's other threads from taking it.
    fn replace<T>(
        &self,
        range: GuestRange,
        overwrite: impl FnOnce() -> SysResult<T>,
    ) -> SysResult<T> {
        let mut reserved = Vec::new();
        let reservation = self.owned().gaps(&range).try_for_each(|gap| {
            let placeholder = Mapping::anonymous(gap.start, gap.end - gap.start, 0, MAP_FIXED);
            placeholder.make_in_free_space().map(|_| reserved.push(gap)).map_err(no_room)
        });
        reservation.and_then(|()| overwrite()).inspect_err(|_| {
            for gap in reserved {
                // SAFETY: this is one of the placeholders.
                let _ = unsafe { syscall!(munmap, gap.start, gap.end - gap.start) };
            }
        })
    }

    /// `munmap` of a range that is all the guest's.
    pub fn unmap(&mut self, range: GuestRange) -> SysResult<()> {
        if !self.owned().covers(&range) {
            return Err(Errno::EINVAL);
        }
        // SAFETY: the range is the guest's.
        unsafe { syscall!(munmap, range.start, range.end - range.start) }?;
        self.layout.vacate(range);
        Ok(())
    }

    /// `mprotect` of the part of `range` before its first hole. Returns that part.
    pub fn protect(&self, range: &GuestRange, protection: i32) -> SysResult<GuestRange> {
        let mapped = self.owned().covered_start(range);
        // SAFETY: the range is the guest's.
        unsafe {
            syscall!(mprotect, mapped.start, mapped.end - mapped.start, host_protection(protection))
        }?;
        Ok(mapped)
    }

    /// `mremap`.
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
        // SAFETY: the source is the guest's, and a fixed target goes through `replace`.
        let remap =
            |flags: i32, to| unsafe { syscall!(mremap, old.start, old_length, length, flags, to) };
        let move_to = |target| {
            let range = pages(target, length).ok_or(Errno::EINVAL)?;
            self.replace(range, || remap(flags | libc::MREMAP_FIXED, target))
        };
        let start = GuestAddr(if flags & libc::MREMAP_FIXED != 0 {
            move_to(target)
        } else if flags == libc::MREMAP_MAYMOVE && old_length != 0 {
            // The kernel would move the mapping in among dbt's, so that comes last.
            let move_to_hole = |_| move_to(self.layout.place(length).ok_or(Errno::ENOMEM)?);
            remap(0, target).or_else(move_to_hole).or_else(|_| remap(flags, target))
        } else {
            remap(flags, target)
        }?);
        let start = self.align(start, length);
        if flags & libc::MREMAP_DONTUNMAP == 0 {
            if old_length != 0 && self.segments.remove(&old.start).is_some() {
                self.segments.insert(start, length);
            }
            self.layout.vacate(old);
        }
        self.layout.occupy(start..start + length);
        Ok(start)
    }

    /// `shmat` of a segment of `bytes`. What the host leaves of its last page is not shared.
    pub fn attach(
        &mut self,
        id: i32,
        address: GuestAddr,
        bytes: u64,
        flags: i32,
    ) -> SysResult<GuestRange> {
        let (asked, length) = (address, bytes.next_multiple_of(page_size()));
        let address = asked.align_down(page_size());
        if address != asked && flags & libc::SHM_RND == 0 {
            return Err(Errno::EINVAL);
        }
        // SAFETY: only SHM_REMAP replaces anything, and that goes through `replace`.
        let attach = || unsafe { syscall!(shmat, id, address, flags) };
        let start = GuestAddr(if flags & libc::SHM_REMAP != 0 && address.0 != 0 {
            self.replace(pages(address, length).ok_or(Errno::EINVAL)?, attach)
        } else {
            attach()
        }?);
        let attached = host_page_end(GuestAddr(bytes)).0;
        let start = if address.0 == 0 { self.align(start, attached) } else { start };
        let protection =
            if flags & libc::SHM_RDONLY == 0 { PROT_READ | PROT_WRITE } else { PROT_READ };
        let _ = self.fill_with_zeros(start + attached..start + length, protection);
        self.segments.insert(start, length);
        self.layout.occupy(start..start + length);
        Ok(start..start + length)
    }

    pub fn segment_at(&self, start: GuestAddr) -> Option<GuestRange> {
        self.segments.get(&start).map(|&length| start..start + length)
    }

    /// `shmdt`.
    pub fn detach(&mut self, start: GuestAddr) -> SysResult<()> {
        if !self.owned().contains(start) {
            return Err(Errno::EINVAL);
        }
        // SAFETY: the segment is the guest's.
        unsafe { syscall!(shmdt, start) }?;
        let length = self.segments.remove(&start).unwrap_or(0);
        if has_large_pages() && self.unmap(start..start + length).is_ok() {
            return Ok(());
        }
        self.layout.vacate(start..start + length);
        Ok(())
    }
}

/// The guest's error for a fixed mapping where dbt's own memory lies.
fn no_room(error: Errno) -> Errno {
    if error == Errno::EEXIST { Errno::ENOMEM } else { error }
}
