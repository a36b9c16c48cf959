//! dbt's own heap. Unlike libc's, it can be locked across a raw `clone`, and it never moves the
//! program break.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard};

use dlmalloc::{Allocator, Dlmalloc};

use super::kernel::{page_size, syscall};
use crate::host::pages::{self, HUGE_PAGE_BYTES};

/// The heap starts with this much, which is all that a warm run needs. It then grows by huge pages.
const GROWTH_BYTES: usize = 1 << 20;

/// The reserve that every process has. It counts towards `RLIMIT_AS` and `RLIMIT_DATA`.
const SMALL_RESERVE_BYTES: usize = 3 << 20;
/// A heap that outgrows the small reserve gets this one too, since its tables double in size.
const LARGE_RESERVE_BYTES: usize = 16 << 20;

static ARENA: Mutex<Dlmalloc<Pages>> = Mutex::new({
    let mut arena = Dlmalloc::new_with_allocator(Pages {
        grown: Cell::new(0),
        large_reserve: Cell::new(None),
        has_small_reserve: Cell::new(true),
    });
    arena.set_granularity(GROWTH_BYTES);
    arena
});

/// Nothing can allocate or free while the guard lives.
pub fn lock() -> MutexGuard<'static, Dlmalloc<Pages>> {
    super::lock(&ARENA)
}

/// The source of the heap's pages. A guest that uses up the address space or the number of mappings
/// expects an errno and carries on, so dbt then draws on reserves that it mapped earlier.
pub struct Pages {
    grown: Cell<usize>,
    large_reserve: Cell<Option<usize>>,
    has_small_reserve: Cell<bool>,
}

fn map_pages(size: usize) -> Option<usize> {
    pages::map(size, libc::PROT_READ | libc::PROT_WRITE, 0).ok().map(|start| start.0)
}

/// dlmalloc's flag for memory that it must neither join to other memory nor give back.
const EXTERNAL: u32 = 1;

// SAFETY: all that it hands out is fresh and zeroed, and is handed out once.
unsafe impl Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        static mut SMALL_RESERVE: [u128; SMALL_RESERVE_BYTES / size_of::<u128>()] = [0; _];
        let rounded =
            size.checked_next_multiple_of(HUGE_PAGE_BYTES).filter(|_| self.grown.get() > 0);
        let mut sizes = rounded.into_iter().chain([size]);
        if let Some((start, size)) = sizes.find_map(|size| Some((map_pages(size)?, size))) {
            let before = self.grown.replace(self.grown.get().saturating_add(size));
            if before <= SMALL_RESERVE_BYTES && self.grown.get() > SMALL_RESERVE_BYTES {
                self.large_reserve.set(map_pages(LARGE_RESERVE_BYTES));
            }
            (start as *mut u8, size, 0)
        } else if let Some(start) = self.large_reserve.take() {
            (start as *mut u8, LARGE_RESERVE_BYTES, EXTERNAL)
        } else if self.has_small_reserve.take() {
            ((&raw mut SMALL_RESERVE).cast(), SMALL_RESERVE_BYTES, EXTERNAL)
        } else {
            (null_mut(), 0, 0)
        }
    }

    fn remap(&self, _start: *mut u8, _old_size: usize, _size: usize, _can_move: bool) -> *mut u8 {
        null_mut()
    }

    fn free_part(&self, start: *mut u8, old_size: usize, size: usize) -> bool {
        self.free(start.wrapping_add(size), old_size - size)
    }

    fn free(&self, start: *mut u8, size: usize) -> bool {
        // SAFETY: dlmalloc has done with these pages, which `alloc` mapped.
        unsafe { syscall!(munmap, start as usize, size) }.is_ok()
    }

    fn can_release_part(&self, flags: u32) -> bool {
        flags != EXTERNAL
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        page_size() as usize
    }
}

pub struct Heap;

// SAFETY: each method has the contract of the one that it calls.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the contract of `GlobalAlloc`.
        unsafe { lock().malloc(layout.size(), layout.align()) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the contract of `GlobalAlloc`.
        unsafe { lock().calloc(layout.size(), layout.align()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the contract of `GlobalAlloc`.
        unsafe { lock().free(block, layout.size(), layout.align()) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the contract of `GlobalAlloc`.
        unsafe { lock().realloc(block, layout.size(), layout.align(), size) }
    }
}
