//! The host threads and processes that carry guest threads, and their stacks.
//!
//! A thread is libc's, because dbt needs thread-local storage. But it is detached and runs on a
//! stack of dbt's own, so libc never waits for it to end. The word that the kernel clears at that
//! moment, and the robust futex list, can therefore be the guest's.

use std::convert::Infallible;
use std::ffi::c_void;
use std::mem::MaybeUninit;

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use memmap2::{MmapMut, MmapOptions};

use super::kernel::{self, Argument, Errno, SysResult, Sysno, page_size, syscall};
use super::{heap, inbox};
use crate::address::GuestAddr;
use crate::host::sys;
use crate::linux::abi::signal::SigSet;
use crate::linux::abi::{CLONE_CLEAR_SIGHAND, CloneArgs, MADV_GUARD_INSTALL, host};

const MAIN_STACK_BYTES: usize = 1 << 20;
const SIGNAL_STACK_BYTES: usize = 128 << 10;
const MAX_SPARE_STACKS: usize = 16;
/// The low bits of a CPU clock's id, below the complement of its thread's id.
const CLOCK_KIND_BITS: u32 = 3;

/// The two stacks that dbt needs in a thread. From the bottom: a guard page, the main stack, and
/// the stack of the signal handler.
struct HostStack(MmapMut);

impl HostStack {
    fn new() -> SysResult<Self> {
        let mut options = MmapOptions::new();
        options.len(MAIN_STACK_BYTES + SIGNAL_STACK_BYTES).stack().no_reserve_swap();
        let mut memory = options.map_anon().map_err(kernel::errno)?;
        let (guard, length) = (memory.as_mut_ptr() as usize, page_size());
        // Since Linux 6.13 a guard page need not split its mapping, so all stacks merge into one.
        // SAFETY: the page is this mapping's, and is never used.
        unsafe {
            syscall!(madvise, guard, length, MADV_GUARD_INSTALL)
                .or_else(|_| syscall!(mprotect, guard, length, libc::PROT_NONE))
        }?;
        Ok(Self(memory))
    }

    /// The top of the main stack, which is also the bottom of the signal stack.
    fn top(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().wrapping_add(MAIN_STACK_BYTES)
    }

    /// # Safety
    /// `self` must outlive the calling thread.
    unsafe fn take_signals(&mut self) {
        let ss_sp = self.top().cast();
        let stack = libc::stack_t { ss_sp, ss_flags: 0, ss_size: SIGNAL_STACK_BYTES };
        // SAFETY: the caller guarantees it.
        unsafe { libc::sigaltstack(&stack, std::ptr::null_mut()) };
    }
}

/// The stacks of the first thread. They are never freed.
pub struct FirstStack(&'static mut HostStack);

impl FirstStack {
    /// From now on the calling thread takes signals on the new signal stack.
    pub fn new() -> SysResult<Self> {
        let stack = Box::leak(Box::new(HostStack::new()?));
        // SAFETY: the stack is never freed.
        unsafe { stack.take_signals() };
        Ok(Self(stack))
    }

    /// An address that the kernel has chosen, at random if it randomizes any.
    pub fn address(&self) -> u64 {
        self.0.0.as_ptr() as u64
    }

    /// Leaves the kernel's stack for good. `body` is told where the unused part of that begins.
    pub fn enter<F: FnOnce(GuestAddr) -> Infallible>(self, body: F) -> ! {
        unsafe extern "C" fn entry<F: FnOnce(GuestAddr) -> Infallible>(
            body: *mut c_void,
            old_sp: usize,
        ) -> ! {
            // SAFETY: `enter` gave up this box.
            let body = *unsafe { Box::from_raw(body.cast::<F>()) };
            match body(GuestAddr(old_sp as u64)) {}
        }
        // SAFETY: the stack is unused, and `entry` takes a box of this type.
        unsafe { sys::switch_stack(self.0.top(), entry::<F>, Box::into_raw(Box::new(body)).cast()) }
    }
}

pub struct Roster {
    pub guest_threads: usize,
    /// The stacks of threads that have left dbt's code, with each thread's id. A stack is in use
    /// until the kernel has ended its thread, and after that the id here becomes zero.
    retired: Vec<(i32, HostStack)>,
}

/// What a new thread is given.
struct Birth {
    stack: HostStack,

    body: Box<dyn FnOnce(i32) + Send>,
}

impl Roster {
    pub fn lock() -> MutexGuard<'static, Self> {
        static ROSTER: Mutex<Roster> = Mutex::new(Roster { guest_threads: 1, retired: Vec::new() });
        super::lock(&ROSTER)
    }

    /// Also waits for the threads that are ending. A thread takes libc's own locks only to start
    /// and to end, so none of those is held while the guard lives.
    pub fn lock_for_fork() -> MutexGuard<'static, Self> {
        let mut roster = Self::lock();
        while !roster.retired.iter_mut().all(|(tid, _)| has_ended(tid)) {
            // A yield would never let a thread of lower priority run.
            std::thread::sleep(Duration::from_micros(20));
        }
        roster
    }

    /// Calls `body` on a new thread, with that thread's id and with every signal blocked, and
    /// returns the id. `body` starts once the roster is unlocked. The caller must have blocked
    /// every signal too.
    pub fn spawn(&mut self, body: impl FnOnce(i32) + Send + 'static) -> SysResult<i32> {
        let mut stack = self.spare_stack().map_or_else(HostStack::new, Ok)?;
        let bottom = stack.0.as_mut_ptr().cast();

        let birth = Box::into_raw(Box::new(Birth { stack, body: Box::new(body) }));
        let (mut attributes, mut handle) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        let attributes = attributes.as_mut_ptr();
        // SAFETY: the stack outlives the thread, and `birth` is the thread's if there is one.
        unsafe {
            libc::pthread_attr_init(attributes);
            libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
            libc::pthread_attr_setstack(attributes, bottom, MAIN_STACK_BYTES);
            if libc::pthread_create(handle.as_mut_ptr(), attributes, host_thread, birth.cast()) != 0
            {
                drop(Box::from_raw(birth));
                return Err(Errno::EAGAIN);
            }

            // The id of a thread's CPU clock holds the thread's own, so there is no need to wait
            // for it. The handle is still valid, because the thread cannot get past the roster's
            // lock.
            let mut clock = 0;
            libc::pthread_getcpuclockid(handle.assume_init(), &mut clock);
            Ok(!(clock >> CLOCK_KIND_BITS))
        }
    }

    /// The stack of a thread that has ended. Any stacks beyond [`MAX_SPARE_STACKS`] are freed.
    fn spare_stack(&mut self) -> Option<HostStack> {
        let surplus = self.retired.len().saturating_sub(MAX_SPARE_STACKS);
        let ended = self.retired.extract_if(.., |(tid, _)| has_ended(tid));
        ended.take(surplus + 1).last().map(|(_, stack)| stack)
    }
}

extern "C" fn host_thread(birth: *mut c_void) -> *mut c_void {
    // glibc has unblocked a signal that it takes for its own, and that the guest's libc also uses.
    inbox::set_host_mask(SigSet::ALL);
    inbox::requeue_ordinary();
    // SAFETY: `spawn` gave up this box.
    let Birth { mut stack, body } = *unsafe { Box::from_raw(birth.cast::<Birth>()) };

    // SAFETY: the roster keeps the stack until the kernel has ended this thread.
    unsafe { stack.take_signals() };
    let tid = kernel::tid();
    // The kernel has reused this id, so a retired thread that had it has ended.
    Roster::lock().retired.iter_mut().filter(|(old, _)| *old == tid).for_each(|(old, _)| *old = 0);
    body(tid);
    Roster::lock().retired.push((tid, stack));
    std::ptr::null_mut()
}

/// Clears the id of a thread that has ended, so that the kernel is not asked again.
fn has_ended(tid: &mut i32) -> bool {
    if *tid != 0 && !kernel::send_signal(kernel::pid(), *tid, 0) {
        *tid = 0;
    }
    *tid == 0
}

/// The host's `clone` or `clone3` of a new process. The caller must have blocked every signal.
#[derive(Clone, Copy)]
pub struct HostClone {
    pub args: CloneArgs,
    pub is_clone3: bool,
}

impl HostClone {
    pub fn has(&self, flags: i32) -> bool {
        self.args.flags & u64::from(flags as u32) == u64::from(flags as u32)
    }

    pub fn with_flags(self, flags: u64) -> Self {
        Self { args: CloneArgs { flags, ..self.args }, ..self }
    }

    /// Makes a child with a copy of the memory, and returns in both processes.
    pub fn fork(&self) -> SysResult {
        let copying = self.with_flags(self.args.flags & !(libc::CLONE_VM as u64));
        let _heap = heap::lock();
        // SAFETY: the child has its own copy of everything, and of this thread alone.
        copying.make(|number, args| unsafe { kernel::call(number, args) })
    }

    /// Makes a child that shares the memory and this thread's thread-local storage, and exits with
    /// the status that `body` returns. Returns once the child has ended or, after a vfork, has made
    /// an execve. The child frees nothing that it holds at that moment.
    pub fn share_memory(&self, body: &mut dyn FnMut() -> i32) -> SysResult {
        type Start<'a> = (HostStack, &'a mut dyn FnMut() -> i32);
        unsafe extern "C" fn entry(start: *mut c_void, _: usize) -> ! {
            // SAFETY: the parent passes this type, and leaves it alone until the child has gone.
            let (stack, body) = unsafe { &mut *start.cast::<Start>() };
            // SAFETY: the parent keeps the stack for as long.
            unsafe { stack.take_signals() };
            kernel::exit_group(body())
        }
        // A vfork child may get here, and it cannot ask whether its parent's threads have ended.
        let spare = Roster::lock().retired.pop_if(|(tid, _)| *tid == 0).map(|(_, stack)| stack);
        let mut start: Start = (spare.map_or_else(HostStack::new, Ok)?, body);
        let (top, data) = (start.0.top(), (&raw mut start).cast());
        let result = self.make(|number, args| {
            // SAFETY: the stack is unused, and this thread waits while the child runs.
            kernel::decode(unsafe {
                sys::clone_onto_stack(number.id() as u64, args, top, entry, data)
            })
        });
        if let (Ok(pid), false) = (result, self.has(libc::CLONE_VFORK)) {
            kernel::watch_child(pid as i32, libc::WEXITED);
        }
        Roster::lock().retired.push((0, start.0));
        result
    }

    /// Makes the call, without what concerns the guest's CPU or would remove dbt's signal handlers.
    /// If the host lacks `clone3` or a filter forbids it, `clone` serves where it can.
    fn make(&self, call: impl Fn(Sysno, &[u64; 6]) -> SysResult) -> SysResult {
        let flags = self.args.flags & !(libc::CLONE_SETTLS as u64 | CLONE_CLEAR_SIGHAND);
        let mut args = CloneArgs { flags, stack: 0, stack_size: 0, tls: 0, ..self.args };
        if self.is_clone3 {
            let clone_flags = u64::from(!(libc::CSIGNAL as u32));
            let fits_clone = flags & !clone_flags == 0 && args.set_tid_size == 0;
            let registers = kernel::registers([(&args).register(), size_of_val(&args) as u64]);
            match call(Sysno::clone3, &registers) {
                Err(Errno::ENOSYS | Errno::EPERM) if fits_clone => {}
                result => return result,
            }
            if self.has(libc::CLONE_PIDFD) {
                args.parent_tid = args.pidfd;
            }
        }
        call(Sysno::clone, &host::clone_registers(&args))
    }
}
