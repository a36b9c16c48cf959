//! Signals. The host's kernel queues, blocks and routes them, under masks and actions that mirror the guest's.
//! [`inbox`] catches them, and [`deliver`] builds the guest's frames.

mod actions;
mod deliver;
mod faults;
pub(super) mod frame;
mod inbox;
mod info;
mod sigreturn;

use std::sync::{Arc, Mutex, MutexGuard, Once};

pub use self::actions::Action;
use self::actions::Actions;
pub use self::deliver::deliver_held;
pub use self::faults::{breakpoint, fault, undefined};
pub use self::frame::{AltStack, FRAME_BYTES};
pub use self::inbox::{call_unless_signalled, pause};
pub use self::info::{SigInfo, SigSet, signal_name};
pub use self::sigreturn::{leave_handler, reach_sigreturn};
use super::kernel::{self, Argument, Errno, SysResult, Sysno, syscall};
use super::observe::Observers;

/// One thread's signal state.
#[derive(Clone)]
pub struct Signals {
    pub alt_stack: AltStack,
    mask: SigSet,
    /// The mask to return to after a call such as `sigsuspend`, while its signal is being delivered.
    saved_mask: Option<SigSet>,
    actions: Arc<Mutex<Actions>>,
}

impl Signals {
    /// Takes over what the process was started with.
    pub fn inherit(observers: &Observers) -> Self {
        let actions = Actions::inherit(observers.tracer.is_some() || observers.debugger.is_some());
        let mut mask = SigSet::EMPTY;
        // SAFETY: both are sets in the kernel's layout.
        let _ = unsafe {
            syscall!(rt_sigprocmask, libc::SIG_UNBLOCK, &SigSet::ENGINE, &mut mask, SigSet::BYTES)
        };
        Self {
            alt_stack: AltStack::DISABLED,
            mask,
            saved_mask: None,
            actions: Arc::new(actions.into()),
        }
    }

    /// A copy with actions of its own, for another process.
    pub fn separate(&self) -> Self {
        Self { actions: Arc::new(self.actions().clone().into()), ..self.clone() }
    }

    pub fn actions(&self) -> MutexGuard<'_, Actions> {
        super::lock(&self.actions)
    }

    /// The action for a signal that is being delivered.
    fn take_action(&self, signal: i32) -> Action {
        let mut actions = self.actions();
        let action = actions.get(signal);
        if action.has_handler() && action.has(libc::SA_RESETHAND) {
            actions.set(signal, Action { handler: libc::SIG_DFL as u64, ..action });
        }
        action
    }

    /// glibc installs a handler of its own, for `setuid`, when it makes its first thread.
    pub fn reclaim_from_libc(&self) {
        const SIGSETXID: i32 = 33;
        static ONCE: Once = Once::new();
        ONCE.call_once(|| self.actions().reinstall(SIGSETXID));
    }

    pub fn mask(&self) -> SigSet {
        self.mask
    }

    /// Fails with [`kernel::RESTART`] if a signal is due under the old mask.
    pub fn set_mask(&mut self, mask: SigSet) -> SysResult<()> {
        let mask = mask - SigSet::UNBLOCKABLE;
        if mask - SigSet::ENGINE != self.mask - SigSet::ENGINE {
            set_host_mask_unless_signalled(mask - SigSet::ENGINE)?;
        }
        self.mask = mask;
        self.notice_unblocked();
        Ok(())
    }

    /// Makes a call that swaps masks while it waits. `wait` is given the mask for the host.
    pub fn with_temporary_mask(
        &mut self,
        mask: SigSet,
        wait: impl FnOnce(&SigSet) -> SysResult,
    ) -> SysResult {
        let mask = mask - SigSet::UNBLOCKABLE;
        let is_due = (inbox::engine_signals() & self.mask) - mask != SigSet::EMPTY;
        let result = if is_due { Err(Errno::EINTR) } else { wait(&(mask - SigSet::ENGINE)) };
        if result == Err(Errno::EINTR) {
            self.saved_mask = Some(std::mem::replace(&mut self.mask, mask));
            if self.next_held().is_none() {
                self.end_temporary_mask();
            }
            self.notice_unblocked();
        }
        result
    }

    fn end_temporary_mask(&mut self) {
        self.mask = self.saved_mask.take().unwrap_or(self.mask);
    }

    fn notice_unblocked(&self) {
        if self.next_held().is_some() {
            inbox::call_attention();
        }
    }

    /// The next signal to deliver, of those that the host has handed over.
    pub fn next_held(&self) -> Option<i32> {
        inbox::ordinary().or_else(|| (inbox::engine_signals() - self.mask).lowest())
    }

    /// The pending signals that the host's kernel does not know of.
    pub fn held_back(&self) -> SigSet {
        inbox::engine_signals() & self.mask
    }

    /// Takes one of those out of waiting.
    pub fn accept(&self, wanted: SigSet) -> Option<SigInfo> {
        (inbox::engine_signals() & wanted).lowest().map(inbox::take)
    }

    /// Blocks every signal, the engine's too, unless one is due: for as long as a thread is being made or ended.
    pub fn block_host(&self) -> SysResult<()> {
        set_host_mask_unless_signalled(SigSet::ALL)
    }

    /// No ordinary signal may be held.
    pub fn unblock_host(&self) {
        set_host_mask(self.mask - SigSet::ENGINE);
    }

    /// Runs a child that shares this thread's thread-local storage, and must not see its signals.
    pub fn lend_inbox<T>(&self, run_child: impl FnOnce() -> T) -> T {
        let own = inbox::exchange(inbox::Held::empty());
        let result = run_child();
        inbox::exchange(own);
        result
    }

    /// A forked child has no pending signals.
    pub fn clear_pending(&self) {
        inbox::exchange(inbox::Held::empty());
    }

    /// Makes an execve, which passes on the guest's real mask and ignored signals: the engine's are no exception.
    pub fn across_exec(&self, exec: impl FnOnce() -> SysResult) -> SysResult {
        set_host_mask_unless_signalled(self.mask)?;
        let ignored =
            SigSet::ENGINE.signals().filter(|&signal| self.actions().get(signal).is_ignored());
        let ignored = ignored.fold(SigSet::EMPTY, |set, signal| set | SigSet::of(&[signal]));
        ignored.signals().for_each(|signal| {
            _ = Action { handler: libc::SIG_IGN as u64, ..Action::default() }.install(signal)
        });
        let result = exec();
        ignored.signals().for_each(|signal| self.actions().reinstall(signal));
        // SAFETY: it is a set in the kernel's layout.
        let _ = unsafe {
            syscall!(rt_sigprocmask, libc::SIG_UNBLOCK, &SigSet::ENGINE, 0, SigSet::BYTES)
        };
        result
    }
}

pub(super) fn set_host_mask(mask: SigSet) {
    // SAFETY: it is a set in the kernel's layout, so the call cannot fail.
    let _ = unsafe { syscall!(rt_sigprocmask, libc::SIG_SETMASK, &mask, 0, SigSet::BYTES) };
}

fn set_host_mask_unless_signalled(mask: SigSet) -> SysResult<()> {
    let args = kernel::registers([libc::SIG_SETMASK as u64, (&mask).register(), 0, SigSet::BYTES]);
    // SAFETY: it is a set in the kernel's layout.
    unsafe { call_unless_signalled(Sysno::rt_sigprocmask, &args) }.map(drop)
}
