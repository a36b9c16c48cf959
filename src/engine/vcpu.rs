//! The loop that takes a guest thread into translated code, and deals with whatever brings it out.

use std::io;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;

use super::regions::{Arrival, Found, Regions, Work};
use super::reordering::Reordering;
use super::thread::{Exit, HostFault, OwnThread, Thread};
use super::{Engine, Fault, FaultKind, Stop};
use crate::address::{GuestAddr, HostAddr};
use crate::cache::Key;
use crate::guest::branch::{BranchKind, INSTRUCTION_BYTES};
use crate::guest::scalable::Granules;
use crate::guest::state::CpuState;
use crate::host::context::HostMemory;
use crate::host::runtime;
use crate::ir::{Mode, Trap};
use crate::translate::{Cause, Guarantees, StaleRegisters};
use crate::weak;

/// The `si_code` of a fault at an address where nothing is mapped.
const SEGV_MAPERR: i32 = 1;

/// One guest thread. It may be made on any host thread, and then runs on the one that attaches it.
pub struct Vcpu {
    engine: &'static Engine,
    /// Absent only while it is being dropped.
    own: Option<OwnThread>,
    thread: &'static Thread,
    /// The return stack holds only code of this mode.
    mode: Mode,
    /// Where it was stopped at a safepoint, until it goes on from there.
    paused_at: Option<GuestAddr>,
    stale: StaleRegisters,
    /// The indirect branch that has led to the next instruction, and may land there.
    accepted: Option<BranchKind>,
}

impl Vcpu {
    pub fn new(engine: &'static Engine, state: CpuState) -> io::Result<Self> {
        let regions = &mut *engine.lock();
        let threads = &mut regions.threads;
        let mut own = match threads.take_spare() {
            Some(spare) => spare,
            None => OwnThread::map(engine).inspect(|new| threads.start_afresh(new))?,
        };
        *own.state_mut() = state;
        own.reset_return_stack();
        own.interrupted.store(false, Relaxed);
        let (thread, stale) = (*own, StaleRegisters::NONE);
        threads.add(thread);
        if let Some(reordering) = &engine.reordering {
            *own.weak() = Some(Box::new(weak::Thread::new(reordering.shared)));
            if regions.threads.count() > 1 {
                reordering.note_company(regions);
            }
        }
        Ok(Self {
            engine,
            own: Some(own),
            thread,
            mode: Mode::DEFAULT,
            paused_at: None,
            accepted: None,
            stale,
        })
    }

    fn own(&mut self) -> &mut OwnThread {
        self.own.as_mut().expect("a live thread has its memory")
    }

    /// Makes this the calling host thread's guest thread. A vfork parent calls it again when it
    /// resumes.
    pub fn attach(&mut self) {
        self.own().attach();
    }

    pub(super) fn thread(&self) -> &'static Thread {
        self.thread
    }

    pub fn state(&self) -> &CpuState {
        self.own.as_ref().expect("a live thread has its memory").state()
    }

    pub fn state_mut(&mut self) -> &mut CpuState {
        self.own().state_mut()
    }

    /// The state, with the part that only SVE has.
    pub fn registers(&mut self) -> (&mut CpuState, &mut Granules) {
        self.own().registers()
    }

    /// The address of the jump that the state's branch kind tells of.
    pub fn branch_source(&mut self) -> GuestAddr {
        self.own().subject()
    }

    /// Lets the branch that the state tells of land, now and whenever it goes there again.
    pub fn accept_branch(&mut self) {
        self.accepted = self.state().branch_kind();
        self.state_mut().set_branch_kind(None);
    }

    /// The registers that may hold older values than they should at the fault just reported. There
    /// are none once [`Engine::require_exact_faults`] has been called.
    pub fn stale_registers(&self) -> StaleRegisters {
        self.stale
    }

    /// The guest is entering a function that no instruction called, such as a signal handler.
    pub fn expect_return(&mut self) {
        self.own().push_unmatched_return();
    }

    pub fn run(&mut self) -> Stop {
        self.stale = StaleRegisters::NONE;
        self.synchronize();
        self.own().weak().iter_mut().for_each(|weak| weak.resume::<HostMemory>());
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
        self.stale = StaleRegisters::NONE;
        self.own().weak().iter_mut().for_each(|weak| weak.resume::<HostMemory>());
        loop {
            let code = self.key().and_then(|key| {
                let mut regions = self.engine.lock();
                let code = regions.single_step(key);
                regions.threads.catch_up(self.thread);
                code.map_err(|kind| self.fetch_fault(kind))
            });
            self.thread.interrupted.store(false, Relaxed);
            let pc = self.state().pc;
            match code.and_then(|code| self.enter(code)) {
                Ok(None) => {}
                Ok(Some(Arrival::Resumed)) if self.state().pc == pc => {}
                Ok(Some(_)) => return Stop::Interrupted,
                Err(stop) => return stop,
            }
        }
    }

    /// What a context synchronization event does: from here on the thread runs current code.
    fn synchronize(&mut self) {
        if self.engine.has_shared_code.load(Relaxed) {
            self.engine.lock().compare_shared_code();
        }
    }

    fn fetch_fault(&self, kind: FaultKind) -> Stop {
        Stop::Fault(Fault { kind, address: self.state().pc })
    }

    /// Under `--weak-memory`, whether the thread is to run code that reorders.
    #[cold]
    fn reorders(&mut self, reordering: &Reordering) -> bool {
        if self.own().weak().as_mut().is_some_and(|weak| std::mem::take(&mut weak.asks_for_turn)) {
            reordering.take_turn(&mut self.engine.lock());
        }
        let reorders = reordering.shared.reorders();
        if reorders != self.mode.reorders() {
            // Each kind of code has its own way to judge a store-exclusive.
            self.state_mut().exclusive_address = 0;
        }
        reorders
    }

    /// Takes up the mode that the FPCR asks for, and gives the key of the next instruction.
    fn key(&mut self) -> Result<Key, Stop> {
        let (pc, mut mode) = (self.state().pc.untagged(), self.state().mode());
        if let Some(reordering) = &self.engine.reordering {
            mode = mode.with_reordering(self.reorders(reordering));
        }
        self.state_mut().pc = pc;
        let old = std::mem::replace(&mut self.mode, mode);
        if old != mode {
            self.own().reset_return_stack();
        }
        if old.granules() != mode.granules() {
            let _regions = self.engine.lock();
            self.thread.lookup().clear();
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
        let (accepted, key) = (self.accepted.take(), self.key()?);
        let looked_for = key.for_branch(accepted);
        if self.paused_at == Some(self.state().pc) {
            (self.paused_at, arrival) = (None, Arrival::Resumed);
        }
        if arrival == Arrival::LookedUp
            && let Some(code) = self.thread.lookup().get(looked_for)
        {
            return Ok(code);
        }
        let (mut regions, Found { code, is_looked_up }) =
            self.find_or_translate(key, arrival).map_err(|kind| self.fetch_fault(kind))?;
        regions.threads.catch_up(self.thread);
        if is_looked_up {
            self.thread.lookup().insert(looked_for, code);
        }
        Ok(code)
    }

    /// Most of a translation is done without the lock, so that other threads can go on meanwhile.
    fn find_or_translate(
        &self,
        key: Key,
        mut arrival: Arrival,
    ) -> Result<(MutexGuard<'static, Regions>, Found), FaultKind> {
        let mut regions = self.engine.lock();
        if arrival == Arrival::Hot && !regions.cache.is_hot(key) {
            arrival = Arrival::Resumed;
        }
        loop {
            let mut draft = match regions.find_or_begin(key, arrival)? {
                Work::Done(found) => return Ok((regions, found)),
                Work::Begun(draft) => draft,
            };
            if regions.threads.count() > 1 {
                drop(regions);
                draft.complete();
                regions = self.engine.lock();
            } else {
                draft.complete();
            }
            if let Some(found) = regions.install(draft, arrival)? {
                return Ok((regions, found));
            }
            if arrival == Arrival::Hot {
                arrival = Arrival::Resumed;
            }
        }
    }

    /// Runs code until it leaves, and tells how the thread arrives at the next. `None` if the code
    /// may have been stale, and did not run.
    fn enter(&mut self, code: HostAddr) -> Result<Option<Arrival>, Stop> {
        let (mode, stops_at_barriers) = (self.mode, self.engine.has_shared_code.load(Relaxed));
        match self.own().run(code, mode, stops_at_barriers) {
            Some(exit) => {
                self.mode = self.own().last_mode();
                self.handle(exit).map(Some)
            }
            None if self.thread.interrupted.swap(false, Relaxed) => Err(Stop::Interrupted),
            None => {
                self.engine.lock().threads.catch_up(self.thread);
                Ok(None)
            }
        }
    }

    /// Takes the kind of an indirect branch off its target. Unless such a branch has landed there
    /// before, the thread stops, so that the system can check it.
    fn arrive(&mut self) -> Result<Arrival, Stop> {
        let kind = BranchKind::of_target(self.state().pc);
        if kind.is_none() {
            return Ok(Arrival::LookedUp);
        }
        let key = self.key()?.for_branch(kind);
        if self.thread.lookup().contains(key) {
            self.accepted = kind;
            return Ok(Arrival::LookedUp);
        }
        self.state_mut().set_branch_kind(kind);
        Err(Stop::Interrupted)
    }

    fn handle(&mut self, exit: Exit) -> Result<Arrival, Stop> {
        match exit {
            Exit::Trap(Trap::Dispatch | Trap::SwitchMode) => self.arrive(),
            Exit::Trap(Trap::Unlinked) => Ok(Arrival::Direct),
            Exit::Trap(Trap::Hot) => Ok(Arrival::Hot),
            Exit::Trap(Trap::InvalidateCode) => {
                let (address, mut regions) = (self.own().subject().untagged(), self.engine.lock());
                regions.flush_line(address);
                regions.threads.catch_up(self.thread);
                Ok(Arrival::LookedUp)
            }
            Exit::Trap(Trap::Syscall) => {
                self.state_mut().exclusive_address = 0;
                Err(Stop::Syscall)
            }
            Exit::Trap(Trap::Undefined) => {
                self.note_stale(StaleRegisters::ONLY_FLAGS);
                Err(Stop::Undefined)
            }
            Exit::Trap(Trap::Breakpoint(comment)) => Err(Stop::Breakpoint(comment)),
            Exit::Trap(Trap::Safepoint) => {
                self.paused_at = Some(self.state().pc);
                if self.thread.interrupted.swap(false, Relaxed) {
                    return Err(Stop::Interrupted);
                }
                self.synchronize();
                Ok(Arrival::Resumed)
            }
            Exit::Fault { fault, cause, untags_addresses, stale } => {
                self.paused_at = Some(self.state().pc);
                let Some(fault) = self.explain(fault, cause, untags_addresses) else {
                    return Ok(Arrival::Resumed);
                };
                self.note_stale(stale);
                Err(Stop::Fault(fault))
            }
        }
    }

    fn note_stale(&mut self, stale: StaleRegisters) {
        if !self.engine.keeps(Guarantees::EXACT_FAULTS) {
            let stale = self.engine.lock().stale_registers(self.state(), stale);
            self.stale = stale;
        }
    }

    /// Turns a host fault into the guest's, unless new code must try again: because this code
    /// was speculating, or because the fault may be due to a tag.
    fn explain(&mut self, fault: HostFault, cause: Cause, untags_addresses: bool) -> Option<Fault> {
        let (HostFault { signal, code, address }, subject) = (fault, self.own().subject());
        let write = matches!(cause, Cause::Write | Cause::MisalignedWrite);
        let (kind, address) = match cause {
            Cause::Speculative => {
                self.engine.lock().stop_packing_around(self.state().pc);
                return None;
            }
            Cause::MisalignedRead | Cause::MisalignedWrite => {
                (FaultKind::Misaligned { write }, subject)
            }
            Cause::Unauthentic
                if self.engine.is_strict && self.engine.lock().excuse_guard(self.state().pc) =>
            {
                return None;
            }
            Cause::Unauthentic => (FaultKind::Unauthentic, self.state().pc),
            _ if !runtime::may_be_due_to_tag(code, address) => {
                (FaultKind::Data { signal, code, write }, address)
            }
            _ if untags_addresses => {
                (FaultKind::Data { signal: libc::SIGSEGV, code: SEGV_MAPERR, write }, subject)
            }
            _ => {
                self.engine.lock().mask_tags_around(self.state().pc);
                return None;
            }
        };
        Some(Fault { kind, address })
    }
}

impl Drop for Vcpu {
    fn drop(&mut self) {
        let Some(mut own) = self.own.take() else { return };
        own.detach();
        // A vfork child may have been killed in translated code.
        own.presence.leave();
        let mut regions = self.engine.lock();
        if self.mode.granules().is_some() {
            // The next thread to get this table starts at the CPU's own vector length.
            own.lookup().clear();
        }
        regions.threads.remove(own);
    }
}
