//! The loop that takes a guest thread into translated code, and deals with whatever brings it out.

use std::io;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use memmap2::MmapMut;

use super::regions::{Arrival, Regions};
use super::thread::{Caught, ThreadRef};
use super::{Engine, Fault, FaultKind, Stop};
use crate::address::{GuestAddr, HostAddr};
use crate::cache::Key;
use crate::guest::branch::INSTRUCTION_BYTES;
use crate::guest::state::CpuState;
use crate::host::runtime::{self, Interrupted};
use crate::ir::{Detail, Mode, Trap};
use crate::translate::Cause;

/// As CTR_EL0 reports it.
const CACHE_LINE_BYTES: u64 = 64;
/// The `si_code` of a fault at an address where nothing is mapped.
const SEGV_MAPERR: i32 = 1;

/// How many threads get all of their lookup table at once. A process with more than this is thrifty with the rest.
const EARLY_THREADS: usize = 8;

/// One guest thread. It may be made on any host thread, and then runs on the one that attaches it.
pub struct Vcpu {
    engine: &'static Engine,
    thread: ThreadRef,
    memory: MmapMut,
    /// The return stack holds only code of this generation and mode.
    generation: u64,
    mode: Mode,
    /// Where it was stopped at a safepoint, until it goes on from there.
    paused_at: Option<GuestAddr>,
}

impl Vcpu {
    pub fn new(engine: &'static Engine, state: CpuState) -> io::Result<Self> {
        let (memory, thread) = ThreadRef::map(engine)?;
        let mut vcpu =
            Self { engine, thread, memory, generation: 0, mode: Mode::DEFAULT, paused_at: None };
        *vcpu.state_mut() = state;
        let mut regions = vcpu.lock();
        regions.threads.push(thread);
        let is_early = regions.threads.len() <= EARLY_THREADS;
        drop(regions);
        if is_early {
            ThreadRef::populate(&vcpu.memory);
        }
        Ok(vcpu)
    }

    /// Makes this the calling host thread's guest thread. A vfork parent calls it again when it resumes.
    pub fn attach(&mut self) {
        self.thread.attach();
    }

    pub(super) fn thread(&self) -> ThreadRef {
        self.thread
    }

    pub fn state(&self) -> &CpuState {
        // SAFETY: only translated code changes it otherwise, which runs under `&mut self`.
        unsafe { &(*self.thread.context()).cpu }
    }

    pub fn state_mut(&mut self) -> &mut CpuState {
        // SAFETY: as above.
        unsafe { &mut (*self.thread.context()).cpu }
    }

    /// The guest is entering a function that no instruction called, such as a signal handler.
    pub fn expect_return(&mut self) {
        self.thread.push_unmatched_return();
    }

    pub fn run(&mut self) -> Stop {
        let mut arrival = Arrival::LookedUp;
        loop {
            match self.find(arrival).and_then(|code| self.enter(code)) {
                Ok(next) => arrival = next.unwrap_or(arrival),
                Err(stop) => return stop,
            }
        }
    }

    /// Runs one instruction.
    pub fn step(&mut self) -> Stop {
        loop {
            let code = self.key().and_then(|key| {
                let mut regions = self.lock();
                let code = regions.single_step(self.engine, key);
                self.catch_up();
                code.map_err(|kind| self.fetch_fault(kind))
            });
            self.thread.interrupted.store(false, Relaxed);
            match code.and_then(|code| self.enter(code)) {
                Ok(None | Some(Arrival::Resumed)) => {}
                Ok(Some(_)) => return Stop::Interrupted,
                Err(stop) => return stop,
            }
        }
    }

    fn lock(&mut self) -> MutexGuard<'static, Regions> {
        let regions = self.engine.lock();
        self.catch_up();
        regions
    }

    /// Under the lock, drops what an invalidation or a flush has made stale.
    fn catch_up(&mut self) {
        let generation = self.engine.generation.load(Relaxed);
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.thread.reset_return_stack();
            if self.thread.flushed.swap(false, Relaxed) {
                self.thread.lookup().clear();
            }
        }
    }

    fn fetch_fault(&self, kind: FaultKind) -> Stop {
        Stop::Fault(Fault { kind, address: self.state().pc })
    }

    /// Takes up the mode that the FPCR asks for, and gives the key of the next instruction.
    fn key(&mut self) -> Result<Key, Stop> {
        let (pc, mode) = (self.state().pc.untagged(), Mode::from_fpcr(self.state().fpcr));
        self.state_mut().pc = pc;
        if std::mem::replace(&mut self.mode, mode) != mode {
            // SAFETY: translated code is not running.
            unsafe { (*self.thread.context()).key_bits = mode.key_bits() };
            self.thread.reset_return_stack();
        }
        match Key::new(pc, mode) {
            _ if !pc.0.is_multiple_of(INSTRUCTION_BYTES) => {
                Err(self.fetch_fault(FaultKind::MisalignedPc))
            }
            key if key.split() != (pc, mode) => Err(self.fetch_fault(FaultKind::NotExecutable)),
            key => Ok(key),
        }
    }

    fn find(&mut self, mut arrival: Arrival) -> Result<HostAddr, Stop> {
        let key = self.key()?;
        if self.paused_at == Some(self.state().pc) {
            (self.paused_at, arrival) = (None, Arrival::Resumed);
        }
        if arrival == Arrival::LookedUp
            && let Some(code) = self.thread.lookup().get(key)
        {
            return Ok(code);
        }
        let mut regions = self.lock();
        let found = regions.code_for(self.engine, key, arrival);
        self.catch_up();
        let (code, is_kept) = found.map_err(|kind| self.fetch_fault(kind))?;
        if is_kept {
            self.thread.lookup().insert(key, code);
        }
        Ok(code)
    }

    /// Runs code until it traps, and tells how the thread arrives at the next. `None` if the code was stale.
    fn enter(&mut self, code: HostAddr) -> Result<Option<Arrival>, Stop> {
        let thread = self.thread;
        thread.stop_requested().store(0, Relaxed);
        thread.steps.set(0);
        thread.presence.enter();
        let is_current = self.engine.generation.load(SeqCst) == self.generation;
        if !is_current || thread.interrupted.load(SeqCst) {
            self.leave();
            if thread.interrupted.swap(false, Relaxed) {
                return Err(Stop::Interrupted);
            }
            drop(self.lock());
            return Ok(None);
        }
        // SAFETY: the code is of this mode, and no flush can end while the thread is running.
        let (trap, subject) = unsafe {
            let context = thread.context();
            (*context).events.dispatches += 1;
            runtime::enter(context, code, self.mode);
            (Trap::unpack((*context).trap as u32), GuestAddr((*context).subject))
        };
        self.leave();
        self.handle(trap, subject).map(Some)
    }

    fn leave(&mut self) {
        if self.thread.presence.leave() {
            // Its kick may not have been sent yet, and must not reach a program that this thread goes on to exec.
            drop(self.lock());
        }
    }

    fn handle(&mut self, trap: Trap, subject: GuestAddr) -> Result<Arrival, Stop> {
        match trap {
            Trap::Dispatch => Ok(Arrival::LookedUp),
            Trap::Unlinked => Ok(Arrival::Direct),
            Trap::Hot => Ok(Arrival::Hot),
            Trap::Safepoint => {
                self.paused_at = Some(self.state().pc);
                self.thread.caught.take().map_or(Ok(()), |caught| self.explain(caught, subject))?;
                Ok(Arrival::Resumed)
            }
            Trap::InvalidateCode => {
                let line = subject.untagged().align_down(CACHE_LINE_BYTES);
                self.engine.code_changed(line..line + CACHE_LINE_BYTES);
                Ok(Arrival::LookedUp)
            }
            Trap::Syscall => {
                self.state_mut().exclusive_address = 0;
                Err(Stop::Syscall)
            }
            Trap::Undefined => Err(Stop::Undefined),
            Trap::Breakpoint(comment) => Err(Stop::Breakpoint(comment)),
        }
    }

    /// Turns a host fault into the guest's, unless it may be due to a tag, which new code can mask off.
    fn explain(&mut self, caught: Caught, subject: GuestAddr) -> Result<(), Stop> {
        let Caught { cause, signal, code, address, untags_addresses } = caught;
        let write = matches!(cause, Cause::Write | Cause::MisalignedWrite);
        let (kind, address) = match cause {
            Cause::MisalignedRead | Cause::MisalignedWrite => {
                (FaultKind::Misaligned { write }, subject)
            }
            _ if !Interrupted::is_beyond_address_space(code) => {
                (FaultKind::Data { signal, code, write }, address)
            }
            _ if untags_addresses => {
                (FaultKind::Data { signal: libc::SIGSEGV, code: SEGV_MAPERR, write }, subject)
            }
            _ => {
                let pc = self.state().pc;
                self.lock().mask_tags_around(self.engine, pc);
                return Ok(());
            }
        };
        Err(Stop::Fault(Fault { kind, address }))
    }
}

impl Drop for Vcpu {
    fn drop(&mut self) {
        self.thread.detach();
        // A vfork child may have been killed in translated code.
        self.thread.presence.leave();
        let mut regions = self.engine.lock();
        regions.threads.retain(|thread| *thread != self.thread);
        regions.tally.events += self.thread.events();
    }
}
