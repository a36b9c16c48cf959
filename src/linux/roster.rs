//! The host threads that carry guest threads.
//!
//! They are libc's, for the sake of thread-local storage, but detached and on stacks of our own. libc then never
//! waits for one to end, so the word that the kernel clears at that moment, and the robust list, can be the guest's.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use super::host_stack::HostStack;
use super::kernel::{self, Errno, SysResult, syscall};
use super::signals::{SigSet, set_host_mask};

const MAX_SPARE_STACKS: usize = 16;

pub struct Roster {
    pub guest_threads: usize,
    /// Threads that have left dbt's code, by id. Each uses its stack until the kernel has done with it.
    retired: Vec<(i32, HostStack)>,
}

struct Birth {
    stack: HostStack,
    body: Box<dyn FnOnce(i32)>,
}

impl Roster {
    pub fn lock() -> MutexGuard<'static, Self> {
        static ROSTER: Mutex<Roster> = Mutex::new(Roster { guest_threads: 1, retired: Vec::new() });
        super::lock(&ROSTER)
    }

    /// Threads take libc's own locks only to start and to end. While the guard lives, none does either.
    pub fn lock_for_fork() -> MutexGuard<'static, Self> {
        let mut roster = Self::lock();
        while !roster.retired.iter_mut().all(|(tid, _)| has_ended(tid)) {
            // A yield would never let a thread of lower priority run.
            std::thread::sleep(Duration::from_micros(20));
        }
        roster
    }

    /// Calls `body` on a new thread, with that thread's id. Every signal must be blocked now, and when `body` returns.
    pub fn spawn(&mut self, body: impl FnOnce(i32) + 'static) -> SysResult<()> {
        let mut stack = self.spare_stack().map_or_else(HostStack::new, Ok)?;
        let memory = stack.main_range();
        let birth = Box::into_raw(Box::new(Birth { stack, body: Box::new(body) }));
        // SAFETY: the stack outlives the thread, and `birth` is the thread's if there is one.
        unsafe {
            let (mut attributes, mut handle) = (MaybeUninit::uninit(), MaybeUninit::uninit());
            let size = memory.end.offset_from_unsigned(memory.start);
            libc::pthread_attr_init(attributes.as_mut_ptr());
            libc::pthread_attr_setdetachstate(
                attributes.as_mut_ptr(),
                libc::PTHREAD_CREATE_DETACHED,
            );
            libc::pthread_attr_setstack(attributes.as_mut_ptr(), memory.start.cast(), size);
            if libc::pthread_create(
                handle.as_mut_ptr(),
                attributes.as_ptr(),
                host_thread,
                birth.cast(),
            ) != 0
            {
                drop(Box::from_raw(birth));
                return Err(Errno::EAGAIN);
            }
        }
        Ok(())
    }

    /// Frees the surplus too.
    fn spare_stack(&mut self) -> Option<HostStack> {
        let surplus = self.retired.len().saturating_sub(MAX_SPARE_STACKS);
        self.retired
            .extract_if(.., |(tid, _)| has_ended(tid))
            .take(surplus + 1)
            .last()
            .map(|(_, stack)| stack)
    }
}

extern "C" fn host_thread(birth: *mut c_void) -> *mut c_void {
    // libc has unblocked a signal that it takes for its own, and that the guest's libc uses for timers.
    set_host_mask(SigSet::ALL);
    // SAFETY: `spawn` gave up this box.
    let Birth { mut stack, body } = *unsafe { Box::from_raw(birth.cast::<Birth>()) };
    // SAFETY: the thread ends with every signal blocked.
    unsafe { stack.take_signals() };
    let tid = kernel::tid();
    // An id that has come round again would pass for that of a thread which is still ending.
    Roster::lock().retired.iter_mut().filter(|(old, _)| *old == tid).for_each(|(old, _)| *old = 0);
    body(tid);
    Roster::lock().retired.push((tid, stack));
    std::ptr::null_mut()
}

/// Remembers a yes by clearing the id.
fn has_ended(tid: &mut i32) -> bool {
    // SAFETY: signal 0 is never sent.
    if *tid != 0 && unsafe { syscall!(tgkill, kernel::pid(), *tid, 0) }.is_err() {
        *tid = 0;
    }
    *tid == 0
}
