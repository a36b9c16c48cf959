//! The memory of one guest thread: its return stack, what other threads and its own signal handlers
//! see of it, and the [`Context`] that its translated code works in.
//!
//! That memory is never unmapped, only handed to a later thread, so a [`Thread`] can be shared
//! freely. Its context belongs to whoever has the one [`OwnThread`].

#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::io;
use std::mem::offset_of;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};

use memmap2::{Advice, MmapOptions};

use super::Engine;
use super::presence::Presence;
use crate::address::{GuestAddr, HostAddr};
use crate::cache::{Located, LookupTable};
use crate::guest::scalable::Granules;
use crate::guest::state::CpuState;
use crate::host::context::{Context, Events, HostMemory, LookupEntry};
use crate::host::runtime;
use crate::ir::granules::KNOWN_ZERO;
use crate::ir::{Detail, Mode, Trap};
use crate::translate::{Cause, SafepointTable, StaleRegisters};
use crate::weak;

/// When the return stack fills, it starts again from empty, and the calls that it held return by
/// lookup. It ends part of the way into a page, which it shares with the guest's registers.
const RETURN_STACK_BYTES: usize = (256 << 10) + 1024;

/// What the code between two polls, and the routines that it calls, can push.
const RETURN_STACK_SLACK: usize = 512;

const LARGEST_PAGE: usize = 64 << 10;

/// A fault in translated code, as the host reported it.
#[derive(Clone, Copy, Debug)]
pub struct HostFault {
    pub signal: i32,
    pub code: i32,
    pub address: GuestAddr,
}

impl HostFault {
    /// Stands for an access that was given up, and is to be tried again.
    const ABANDONED: Self = Self { signal: 0, code: 0, address: GuestAddr(0) };
}

/// Why translated code returned. The guest's state is exact in each case.
pub enum Exit {
    /// [`Trap::Safepoint`] stands for a poll.
    Trap(Trap),
    Fault {
        fault: HostFault,
        cause: Cause,
        untags_addresses: bool,
        stale: StaleRegisters,
    },
}

#[repr(C)]
pub struct Thread {
    engine: &'static Engine,
    /// Inside from before it looks at `is_behind` until it is out of translated code and has
    /// finished with that code's tables. It takes no lock meanwhile.
    pub presence: Presence,
    /// The Linux layer wants it back.
    pub interrupted: AtomicBool,
    /// It must catch up before it goes into translated code. Other threads change this and the
    /// next five only under the engine's lock.
    pub is_behind: AtomicBool,
    pub is_watched: AtomicBool,
    pub has_stale_returns: AtomicBool,
    pub keys_seen: AtomicU64,
    pub stack_resets_seen: AtomicU64,
    /// Its place in the list of all threads.
    pub index: AtomicUsize,
    id: AtomicI32,
    /// Only the thread itself and its signal handler use this.
    fault: Cell<Option<HostFault>>,
    context: UnsafeCell<Context>,
}

// SAFETY: other threads use only the atomics, and the three racy reads below.
unsafe impl Sync for Thread {}

thread_local! {
    static ATTACHED: Cell<Option<&'static Thread>> = const { Cell::new(None) };
}

impl Thread {
    /// The guest thread that the calling host thread runs.
    pub fn attached() -> Option<&'static Self> {
        ATTACHED.get()
    }

    pub fn id(&self) -> i32 {
        self.id.load(Relaxed)
    }

    pub fn lookup(&self) -> LookupTable<'_> {
        let context = self.context.get();
        // SAFETY: the tables are all atomics.
        let (room, size, overflow) =
            unsafe { (&(*context).lookup, &(*context).lookup_size, &(*context).overflow) };
        LookupTable { room, size, overflow }
    }

    fn limits(&self) -> [&AtomicUsize; 2] {
        let context = self.context.get();
        // SAFETY: both are atomics.
        unsafe { [&(*context).poll_limit, &(*context).barrier_limit] }
    }

    /// Has the thread leave translated code at its next poll.
    pub fn request_stop(&self) {
        self.limits().into_iter().for_each(|limit| limit.store(Context::STOP, SeqCst));
    }

    pub fn events(&self) -> Events {
        // SAFETY: these are plain counters, of which a slightly old value will do.
        unsafe { (&raw const (*self.context.get()).events).read_volatile() }
    }

    /// The registers of a thread that the kernel has stopped outside translated code.
    pub fn stopped_state(&self) -> CpuState {
        // SAFETY: any bits are a valid state.
        unsafe { (&raw const (*self.context.get()).cpu).read_volatile() }
    }

    /// The mode of the code that last ran, which may have switched modes by itself.
    pub fn last_mode(&self) -> Mode {
        // SAFETY: any bits are a valid key.
        Mode::of_key(unsafe { (&raw const (*self.context.get()).key_bits).read_volatile() })
    }

    fn return_stack_top(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    fn return_stack_limit(&self) -> usize {
        self.return_stack_top() - RETURN_STACK_BYTES + RETURN_STACK_SLACK
    }

    /// The region at a host pc, if the thread is in translated code.
    fn locate(&self, pc: HostAddr) -> Option<Located<'_>> {
        let Engine { cache_maps, stored_maps, .. } = self.engine;
        // SAFETY: both callers run on the thread itself, and no code goes while it is inside.
        let found = || unsafe { cache_maps.locate(pc).or_else(|| stored_maps.locate(pc)) };
        self.presence.is_inside().then(found)?
    }

    /// For a signal handler. If the calling thread has faulted in translated code, notes that, and
    /// gives the routine at which it must go on.
    pub fn catch_fault(pc: HostAddr, fault: HostFault) -> Option<HostAddr> {
        let thread = Self::attached().filter(|thread| thread.locate(pc).is_some())?;
        thread.fault.set(Some(fault));
        // SAFETY: the thread is in translated code, so none of its Rust code is using the context.
        unsafe { (*thread.context.get()).stopped.pc = pc.0 };
        Some(HostAddr(thread.engine.routines.faulted))
    }

    /// As [`Self::catch_fault`], for a thread that a signal has found at a memory access. It leaves
    /// as if from a poll.
    pub fn abandon_access(pc: HostAddr) -> Option<HostAddr> {
        let thread = Self::attached()?;
        let region = thread.locate(pc)?;
        let table = SafepointTable::new(region.safepoints, region.entry, &thread.engine.convention);
        table.at(region.offset).find(|point| {
            matches!(point.cause(), Cause::Read | Cause::Write | Cause::Speculative)
        })?;
        Self::catch_fault(pc, HostFault::ABANDONED)
    }
}

/// The right to run a thread, and to use its context.
pub struct OwnThread(&'static Thread);

impl Deref for OwnThread {
    type Target = &'static Thread;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl OwnThread {
    pub fn map(engine: &'static Engine) -> io::Result<Self> {
        let length = RETURN_STACK_BYTES + size_of::<Thread>();
        let memory = MmapOptions::new().len(length).no_reserve_swap().stack().map_anon()?;
        // Even a short run reads and then writes the first pages of the lookup table, and one call
        // costs less than those faults. A kernel before 5.14 refuses, and takes the faults.
        let table = RETURN_STACK_BYTES + offset_of!(Thread, context) + offset_of!(Context, lookup);
        let bytes = LookupTable::STARTING_ENTRIES * size_of::<LookupEntry>();
        let _ = memory.advise_range(Advice::PopulateWrite, table, bytes);
        let memory = Box::leak(Box::new(memory));
        // SAFETY: the mapping is new, has room and is never unmapped. Zero is a valid value for
        // every field that is not written here.
        let thread = unsafe {
            let thread: *mut Thread = memory.as_mut_ptr().add(RETURN_STACK_BYTES).cast();
            (&raw mut (*thread).engine).write(engine);
            (&raw mut (*thread).fault).write(Cell::new(None));
            (*(*thread).context.get()).routines = engine.routines;
            &*thread
        };
        thread.lookup().prepare();
        Ok(Self(thread))
    }

    /// Gives the pages of the lookup table and the return stack back to the kernel.
    pub fn release_pages(&mut self) {
        let table = self.context.get() as usize + offset_of!(Context, lookup);
        let table = table..table + size_of_val(self.lookup().room);
        let stack = self.return_stack_top() - RETURN_STACK_BYTES..self.return_stack_top();
        for range in [table, stack] {
            let start = range.start.next_multiple_of(LARGEST_PAGE);
            let length = (range.end - start) / LARGEST_PAGE * LARGEST_PAGE;
            // SAFETY: the thread is not running. Zero is an empty entry, after `prepare`.
            unsafe { libc::madvise(start as _, length, libc::MADV_DONTNEED) };
        }
        self.lookup().prepare();
    }

    /// Makes this the calling host thread's guest thread.
    pub fn attach(&mut self) {
        self.id.store(rustix::thread::gettid().as_raw_pid(), Relaxed);
        ATTACHED.set(Some(self.0));
    }

    pub fn detach(&mut self) {
        ATTACHED.set(Thread::attached().filter(|attached| !std::ptr::eq(*attached, self.0)));
    }

    pub fn state(&self) -> &CpuState {
        // SAFETY: only `run` changes it otherwise, under `&mut self`.
        unsafe { &(*self.context.get()).cpu }
    }

    pub fn state_mut(&mut self) -> &mut CpuState {
        // SAFETY: as above.
        unsafe { &mut (*self.context.get()).cpu }
    }

    pub fn registers(&mut self) -> (&mut CpuState, &mut Granules) {
        // SAFETY: as above.
        let (cpu, granules) =
            unsafe { (&mut (*self.context.get()).cpu, &mut (*self.context.get()).granules) };
        // The caller may write any vector. Only reading leaves an unused page untouched.
        if granules[KNOWN_ZERO as usize] != 0 {
            granules[KNOWN_ZERO as usize] = 0;
        }
        (cpu, granules)
    }

    /// The address that the last trap or fault was about, where the host does not tell.
    pub fn subject(&self) -> GuestAddr {
        // SAFETY: as above.
        GuestAddr(unsafe { (*self.context.get()).subject })
    }

    pub fn weak(&mut self) -> &mut Option<Box<weak::Thread>> {
        // SAFETY: as above.
        unsafe { &mut (*self.context.get()).weak }
    }

    pub fn take_events(&mut self) -> Events {
        // SAFETY: as above.
        std::mem::take(unsafe { &mut (*self.context.get()).events })
    }

    /// Leaves just the oldest entry, which no return pops.
    pub fn reset_return_stack(&mut self) {
        // SAFETY: the stack is this thread's own, and is empty.
        unsafe {
            (*self.context.get()).return_stack = self.return_stack_top();
            runtime::push_return(self.context.get(), self.engine.routines.underflow);
            (*self.context.get()).empty_return_stack = (*self.context.get()).return_stack;
        }
    }

    fn make_room_for_returns(&mut self) {
        // SAFETY: as for `state`.
        let top = unsafe { (*self.context.get()).return_stack };
        if top < self.return_stack_limit() + RETURN_STACK_SLACK {
            self.reset_return_stack();
        }
    }

    pub fn push_unmatched_return(&mut self) {
        self.make_room_for_returns();
        // SAFETY: the stack is this thread's own, and has room.
        unsafe { runtime::push_return(self.context.get(), self.engine.routines.mismatched) };
    }

    /// Runs translated code until it needs the engine, unless the thread is behind or interrupted.
    ///
    /// `code` is an entry of `mode` that the engine has given out since the thread last caught up.
    /// Had that code gone since, the thread would be behind.
    pub(super) fn run(
        &mut self,
        code: HostAddr,
        mode: Mode,
        stops_at_barriers: bool,
    ) -> Option<Exit> {
        let [poll_limit, barrier_limit] = self.0.limits();
        poll_limit.store(self.return_stack_limit(), Relaxed);
        barrier_limit.store(if stops_at_barriers { Context::STOP } else { 0 }, Relaxed);
        self.presence.enter();
        let may_run = !self.is_behind.load(SeqCst)
            && !self.interrupted.load(SeqCst)
            && self.weak().as_mut().is_none_or(|weak| weak.enter::<HostMemory>(mode.reorders()));
        let exit = may_run.then(|| {
            if self.has_stale_returns.load(Relaxed) {
                self.has_stale_returns.store(false, Relaxed);
                self.reset_return_stack();
            }
            self.make_room_for_returns();
            let context = self.context.get();
            // SAFETY: the code is current, and it cannot go while the thread is inside.
            let trap = unsafe {
                (*context).events.dispatches += 1;
                (*context).key_bits = mode.key_bits();
                runtime::enter(context, code, mode);
                Trap::unpack((*context).trap as u32)
            };
            if trap == Trap::Safepoint { self.rebuild_state() } else { Exit::Trap(trap) }
        });
        self.weak().iter_mut().for_each(|weak| weak.leave::<HostMemory>());
        self.presence.leave();
        exit
    }

    /// Works out the guest's registers from the host's, which the code saved as it left.
    #[cold]
    fn rebuild_state(&mut self) -> Exit {
        let (context, fault) = (self.context.get(), self.fault.take());
        // SAFETY: translated code is not running, and these are different fields.
        let (host, compared, cpu) =
            unsafe { (&(*context).stopped, (*context).compared, &mut (*context).cpu) };
        let region = self.0.locate(HostAddr(host.pc)).expect("the thread left from a region");
        let table = SafepointTable::new(region.safepoints, region.entry, &self.engine.convention);
        let point = (table.at(region.offset))
            .filter(|point| (point.cause() == Cause::Poll) == fault.is_none())
            .last()
            .unwrap_or_else(|| panic!("{fault:?} at no safepoint of the region {}", region.entry));
        point.rebuild(host, runtime::saved_flags, compared, cpu);
        let fault = fault.filter(|fault| fault.signal != HostFault::ABANDONED.signal);
        let Some(fault) = fault else { return Exit::Trap(Trap::Safepoint) };
        let (cause, untags_addresses) = (point.cause(), region.untags_addresses);
        Exit::Fault { fault, cause, untags_addresses, stale: point.stale_registers() }
    }
}
