//! What the engine does in a host signal handler: it catches faults in translated code, and stops threads.
//!
//! A thread that must stop goes on until it is at a safepoint, where its guest state can be rebuilt just as for a fault.
//! Every loop has one. On x86-64 it is single-stepped there, so polls have no code. On arm64 its next poll traps.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::thread::{Caught, KICK_CODE, Thread, ThreadRef};
use crate::address::GuestAddr;
use crate::cache::Located;
use crate::host::runtime::Interrupted;
use crate::ir::{Detail, FlagsForm, Trap};
use crate::regalloc::HostReg;
use crate::translate::{Cause, HostState, Safepoint, SafepointTable};

/// For this many steps a thread stops only at a poll, where a region is likely to start already.
const PATIENCE: u32 = 16;

/// The host signals that the engine depends on. They must never be blocked while [`super::Vcpu::run`] runs, and their
/// handler must run on an alternate stack, with all signals blocked, and call [`claim_signal`] first.
pub const ENGINE_SIGNALS: [i32; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGTRAP];

/// Returns true if the signal was the engine's, or a guest fault that [`super::Vcpu::run`] will report: the handler
/// must then just return. One that another thread's engine sent can make a host syscall fail with EINTR.
///
/// # Safety
/// The arguments are those of a running `SA_SIGINFO` handler.
pub unsafe fn claim_signal(
    signal: i32,
    info: *mut libc::siginfo_t,
    context: *mut libc::c_void,
) -> bool {
    // SAFETY: by the contract.
    let (code, address, mut host) =
        unsafe { ((*info).si_code, (*info).si_addr() as usize, Interrupted::new(context)) };
    let running = ThreadRef::attached().filter(|thread| thread.is_running());
    // SAFETY: by the contract.
    let is_anonymous = code == libc::SI_USER && unsafe { (*info).si_pid() } == 0;
    let was_kicked =
        || ThreadRef::attached().is_some_and(|thread| thread.kicked.swap(false, SeqCst));
    let is_kick = signal == libc::SIGTRAP
        && (code == KICK_CODE || is_anonymous)
        && (was_kicked() || !is_anonymous);
    if Interrupted::is_step(signal, code) || is_kick {
        match running {
            Some(thread) => thread.approach_stop(&mut host),
            None => host.set_stepping(false),
        }
        return true;
    }
    let is_fault = code > 0 && signal != libc::SIGTRAP && ENGINE_SIGNALS.contains(&signal);
    let Some(thread) = running.filter(|_| is_fault) else { return false };
    let found =
        thread.safepoints_at(&host).and_then(|(region, points)| Some((region, points.last()?)));
    match found.filter(|(_, point)| point.cause() != Cause::Poll) {
        Some((Located { untags_addresses, .. }, point)) => {
            let address = GuestAddr(address as u64);
            thread.caught.set(Some(Caught {
                cause: point.cause(),
                signal,
                code,
                address,
                untags_addresses,
            }));
            thread.leave_from(&point, &mut host);
        }
        None if thread.is_in_guard(address) => host.set_return_stack(thread.reset_return_stack()),
        None => return false,
    }
    true
}

/// Makes this thread's current or next [`super::Vcpu::run`] return [`super::Stop::Interrupted`] promptly.
///
/// # Safety
/// `context` is the third argument of a running `SA_SIGINFO` handler.
pub unsafe fn interrupt(context: *mut libc::c_void) {
    let Some(thread) = ThreadRef::attached() else { return };
    thread.interrupted.store(true, SeqCst);
    if thread.is_running() {
        // SAFETY: by the contract.
        thread.approach_stop(&mut unsafe { Interrupted::new(context) });
    }
}

impl Thread {
    fn safepoints_at(
        &self,
        host: &Interrupted,
    ) -> Option<(Located<'static>, impl Iterator<Item = Safepoint<'static>> + use<>)> {
        // SAFETY: only a running thread's handler gets here.
        let stored = || unsafe { self.engine.stored_maps.locate(host.pc()) };
        let region = self.engine.map.locate(host.pc()).or_else(stored)?;
        let points = SafepointTable::new(region.safepoints, region.entry, &self.engine.convention)
            .at(region.offset);
        Some((region, points))
    }

    fn approach_stop(&self, host: &mut Interrupted) {
        self.stop_requested().store(1, Relaxed);
        let steps = self.steps.replace(self.steps.get() + 1);
        let will_do = |point: &Safepoint| {
            point.cause() == Cause::Poll || steps >= PATIENCE && point.is_between_instructions()
        };
        match self.safepoints_at(host).and_then(|(_, mut points)| points.find(will_do)) {
            Some(point) => self.leave_from(&point, host),
            None => host.set_stepping(true),
        }
    }

    /// Stores the guest's state, and has the thread return to the engine when the handler returns.
    fn leave_from(&self, point: &Safepoint, host: &mut Interrupted) {
        let context = self.context();
        // SAFETY: the thread is in translated code, so no Rust code of its own is using the context.
        unsafe {
            if let Some(nzcv) = point.rebuild(host, (*context).compared, &mut (*context).cpu) {
                host.set_flags_home(&mut (*context).flags, nzcv);
            }
            (*context).trap = Trap::Safepoint.pack().into();
        }
        host.set_stepping(false);
        host.resume_at(self.engine.routines.leave);
    }
}

impl HostState for Interrupted<'_> {
    fn register(&self, reg: HostReg) -> u128 {
        Interrupted::register(self, reg)
    }

    fn flags(&self, form: FlagsForm) -> u64 {
        Interrupted::flags(self, form)
    }
}
