//! The two stacks that dbt needs in each thread: one for itself and one for its signal handler.

use memmap2::{MmapMut, MmapOptions};

use super::kernel::{self, SysResult, syscall};

const MADV_GUARD_INSTALL: i32 = 102;
const MAIN_BYTES: usize = 1 << 20;
const SIGNAL_BYTES: usize = 128 << 10;

/// From the bottom: a guard page, the main stack, the signal stack.
pub struct HostStack(MmapMut);

impl HostStack {
    pub fn new() -> SysResult<Self> {
        let mut memory = MmapOptions::new()
            .len(MAIN_BYTES + SIGNAL_BYTES)
            .stack()
            .no_reserve_swap()
            .map_anon()
            .map_err(kernel::errno)?;
        let (guard, length) = (memory.as_mut_ptr() as usize, kernel::page_size());
        // Since Linux 6.13 a guard page need not split its mapping, so all stacks can merge into one.
        // SAFETY: the page is this mapping's, and is never used.
        unsafe {
            syscall!(madvise, guard, length, MADV_GUARD_INSTALL)
                .or_else(|_| syscall!(mprotect, guard, length, libc::PROT_NONE))
        }?;
        Ok(Self(memory))
    }

    pub fn main_range(&mut self) -> std::ops::Range<*mut u8> {
        self.0[..MAIN_BYTES].as_mut_ptr_range()
    }

    /// # Safety
    /// The calling thread must take no signal once `self` is gone.
    pub unsafe fn take_signals(&mut self) {
        let stack = libc::stack_t {
            ss_sp: self.main_range().end.cast(),
            ss_flags: 0,
            ss_size: SIGNAL_BYTES,
        };
        // SAFETY: the caller's.
        unsafe { libc::sigaltstack(&stack, std::ptr::null_mut()) };
    }
}
