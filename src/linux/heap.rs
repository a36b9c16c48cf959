//! dbt's own heap. Unlike libc's, it can be held still across a raw `clone`, and it never moves the program break.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use dlmalloc::{Allocator, Dlmalloc};

use super::kernel::{page_size, syscall};

/// Untouched pages are free, and most runs then need one `mmap`.
const GROWTH_BYTES: usize = 1 << 20;

const RESERVE_BYTES: usize = 16 << 20;

static ARENA: Mutex<Dlmalloc<Pages>> = Mutex::new({
    let mut arena = Dlmalloc::new_with_allocator(Pages);
    arena.set_granularity(GROWTH_BYTES);
    arena
});

/// Nothing can allocate or free while the guard lives.
pub(super) fn lock() -> MutexGuard<'static, Dlmalloc<Pages>> {
    super::lock(&ARENA)
}

/// Where the heap grows. A guest that uses up the process's address space or mappings expects an errno and goes on, so
/// dbt then lives on a reserve that it has had from the start.
pub(super) struct Pages;

/// dlmalloc's flag for memory that it must neither join to other memory nor give back.
const EXTERNAL: u32 = 1;

// SAFETY: all that it hands out is fresh and zeroed, and is handed out once.
unsafe impl Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        static mut RESERVE: [u128; RESERVE_BYTES / size_of::<u128>()] = [0; _];
        static IS_TAKEN: AtomicBool = AtomicBool::new(false);
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: this replaces nothing.
        match unsafe { syscall!(mmap, 0, size, protection, flags, -1, 0) } {
            Ok(address) => (address as *mut u8, size, 0),
            Err(_) if IS_TAKEN.swap(true, Ordering::Relaxed) => (null_mut(), 0, 0),
            Err(_) => ((&raw mut RESERVE).cast(), RESERVE_BYTES, EXTERNAL),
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
        // SAFETY: as above.
        unsafe { lock().malloc(layout.size(), layout.align()) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { lock().calloc(layout.size(), layout.align()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { lock().free(block, layout.size(), layout.align()) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe { lock().realloc(block, layout.size(), layout.align(), size) }
    }
}
