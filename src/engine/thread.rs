//! The memory of one guest thread: its return stack above a guard, what other threads and its own signal handlers
//! must see of it, and its [`Context`].

use std::cell::{Cell, UnsafeCell};
use std::io;
use std::ops::{Deref, Range};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};

use memmap2::{Advice, MmapMut, MmapOptions};

use super::Engine;
use super::presence::Presence;
use crate::address::GuestAddr;
use crate::cache::LookupTable;
use crate::host::context::{Context, Events};
use crate::host::runtime::{self, RETURN_ENTRY_BYTES};
use crate::translate::Cause;

/// A multiple of every host's page size.
const GUARD_BYTES: usize = 64 << 10;
/// When it fills, it starts again from empty, and the calls that it held return by lookup. It ends part of the way
/// into a page, which it shares with the guest's registers.
const RETURN_STACK_BYTES: usize = (256 << 10) + 1024;

/// Tells a kick from a SIGTRAP that the guest sends.
pub const KICK_CODE: i32 = -0xdb7;

/// A fault in translated code, as its signal handler found it.
#[derive(Clone, Copy, Debug)]
pub struct Caught {
    pub cause: Cause,
    pub signal: i32,
    pub code: i32,
    pub address: GuestAddr,
    pub untags_addresses: bool,
}

#[repr(C)]
pub struct Thread {
    pub engine: &'static Engine,
    /// Inside from before it checks the generation until it is out of translated code. It takes no lock meanwhile.
    pub presence: Presence,
    /// The Linux layer wants it back.
    pub interrupted: AtomicBool,
    /// Its lookup table points into code that is gone.
    pub flushed: AtomicBool,
    /// A kick is on its way. If the user's queue of signals is full, it comes without its code.
    pub kicked: AtomicBool,
    process: AtomicI32,
    id: AtomicI32,
    /// This and the next are used only by the thread itself and its signal handlers.
    pub steps: Cell<u32>,
    pub caught: Cell<Option<Caught>>,
    context: UnsafeCell<Context>,
}

/// A thread whose memory is mapped. It is taken off the engine's list before that is unmapped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ThreadRef(*const Thread);

// SAFETY: other threads use only the atomics.
unsafe impl Send for ThreadRef {}

impl Deref for ThreadRef {
    type Target = Thread;

    fn deref(&self) -> &Thread {
        // SAFETY: as the type says.
        unsafe { &*self.0 }
    }
}

thread_local! {
    static ATTACHED: Cell<Option<ThreadRef>> = const { Cell::new(None) };
}

impl ThreadRef {
    pub fn map(engine: &'static Engine) -> io::Result<(MmapMut, Self)> {
        let mut memory = MmapOptions::new()
            .len(GUARD_BYTES + RETURN_STACK_BYTES + size_of::<Thread>())
            .no_reserve_swap()
            .map_anon()?;
        // SAFETY: the mapping is new and has room. Zero is a valid value for every field that is not written here.
        let thread = unsafe {
            if libc::mprotect(memory.as_mut_ptr().cast(), GUARD_BYTES, libc::PROT_NONE) != 0 {
                return Err(io::Error::last_os_error());
            }
            let thread: *mut Thread =
                memory.as_mut_ptr().add(GUARD_BYTES + RETURN_STACK_BYTES).cast();
            (&raw mut (*thread).engine).write(engine);
            (&raw mut (*thread).caught).write(Cell::new(None));
            (*(*thread).context.get()).routines = engine.routines;
            Self(thread)
        };
        thread.lookup().prepare();
        thread.reset_return_stack();
        Ok((memory, thread))
    }

    /// Even a short run reads and then writes most pages of the lookup table, and one call costs less than those faults.
    pub fn populate(memory: &MmapMut) {
        // A kernel before 5.14 refuses, and takes the faults.
        let _ = memory.advise_range(
            Advice::PopulateWrite,
            GUARD_BYTES + RETURN_STACK_BYTES,
            size_of::<Thread>(),
        );
    }

    pub fn attach(self) {
        // SAFETY: neither call can fail.
        let (process, id) = unsafe { (libc::getpid(), libc::gettid()) };
        self.process.store(process, Relaxed);
        self.id.store(id, Relaxed);
        ATTACHED.set(Some(self));
    }

    pub fn detach(self) {
        ATTACHED.set(Self::attached().filter(|attached| *attached != self));
    }

    pub fn attached() -> Option<Self> {
        ATTACHED.get()
    }
}

impl Thread {
    pub fn context(&self) -> *mut Context {
        self.context.get()
    }

    pub fn lookup(&self) -> LookupTable<'_> {
        // SAFETY: the table is all atomics.
        LookupTable(unsafe { &(*self.context()).lookup })
    }

    pub fn stop_requested(&self) -> &AtomicU32 {
        // SAFETY: it is atomic.
        unsafe { &(*self.context()).stop_requested }
    }

    pub fn events(&self) -> Events {
        // SAFETY: plain counters, of which a slightly old value will do.
        unsafe { (&raw const (*self.context()).events).read_volatile() }
    }

    pub fn id(&self) -> i32 {
        self.id.load(Relaxed)
    }

    pub fn is_running(&self) -> bool {
        self.presence.is_inside()
    }

    pub fn note_flush(&self) {
        self.flushed.store(true, Relaxed);
    }

    /// Sends the signal on which the thread leaves translated code.
    pub fn kick(&self) {
        self.kicked.store(true, SeqCst);
        // SAFETY: zero is a valid `siginfo_t`, and the kernel only reads it.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            (info.si_signo, info.si_code) = (libc::SIGTRAP, KICK_CODE);
            libc::syscall(
                libc::SYS_rt_tgsigqueueinfo,
                self.process.load(Relaxed),
                self.id.load(Relaxed),
                libc::SIGTRAP,
                &raw const info,
            );
        }
    }

    fn return_stack(&self) -> Range<usize> {
        let top = std::ptr::from_ref(self) as usize;
        top - RETURN_STACK_BYTES..top
    }

    pub fn is_in_guard(&self, address: usize) -> bool {
        (self.return_stack().start - GUARD_BYTES..self.return_stack().start).contains(&address)
    }

    /// Leaves just the oldest entry, and returns the new top. Only the thread itself calls this, or the next.
    pub fn reset_return_stack(&self) -> usize {
        // SAFETY: the stack is this thread's own, and is empty.
        unsafe {
            (*self.context()).return_stack = self.return_stack().end;
            runtime::push_return(self.context(), self.engine.routines.underflow);
            (*self.context()).return_stack
        }
    }

    pub fn push_unmatched_return(&self) {
        // SAFETY: the stack is this thread's own, and has room if it is not reset.
        unsafe {
            if (*self.context()).return_stack < self.return_stack().start + RETURN_ENTRY_BYTES {
                self.reset_return_stack();
            }
            runtime::push_return(self.context(), self.engine.routines.mismatched);
        }
    }
}
