//! The signal state of a thread: its mask, its actions and its alternate stack.
//!
//! The host's kernel queues, blocks and routes signals, under masks and actions that mirror the
//! guest's. `sys::inbox` catches them, [`frame`] lays out a handler's frame, and `task::deliver`
//! starts the handler.

mod actions;
pub mod frame;
mod scalable;

use std::sync::{Arc, Mutex, MutexGuard, Once};

use self::actions::Actions;
use self::frame::{AltStack, Surroundings};
use super::abi::signal::{Action, SigInfo, SigSet};
use super::observe::Observers;
use super::sys::inbox::{self, Disposition};
use super::sys::kernel::{Errno, RESTART, SysResult};
use super::sys::lock;
use crate::host::sys::OWN_SIGNAL;

/// One thread's signal state.
#[derive(Clone)]
pub struct Signals {
    pub alt_stack: AltStack,
    mask: SigSet,
    /// The mask to return to after a call such as `sigsuspend`, while its signal is being
    /// delivered.
    saved_mask: Option<SigSet>,
    actions: Arc<Mutex<Actions>>,
}

impl Signals {
    /// Takes over what the process was started with. `guest_mask` is given if the last dbt blocked
    /// more than the guest did.
    pub fn inherit(observers: &Observers, guest_mask: Option<SigSet>) -> Self {
        let actions = Actions::inherit(observers.tracer.is_some() || observers.debugger.is_some());
        let mask = match guest_mask {
            Some(mask) => {
                inbox::set_host_mask(mask - SigSet::ENGINE);
                mask - SigSet::UNBLOCKABLE
            }
            None => inbox::unblock_engine_signals(),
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
        lock(&self.actions)
    }

    /// The action for a signal that is being delivered.
    pub fn take_action(&self, signal: i32) -> Action {
        let mut actions = self.actions();
        let action = actions.get(signal);
        if action.has_handler() && action.has(libc::SA_RESETHAND) {
            actions.set(signal, Action { handler: libc::SIG_DFL as u64, ..action });
        }
        action
    }

    /// Prepares for a new host thread. glibc starts it with one signal unblocked whatever the
    /// guest's mask, so dbt must catch that signal in order to give it back to the kernel.
    pub fn expect_thread(&self) {
        const SIGCANCEL: i32 = 32;
        self.actions().reserve(SIGCANCEL);
    }

    /// Takes back dbt's own signal, for which glibc installs a handler when it makes its first
    /// thread.
    pub fn reclaim_from_libc(&self) {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| self.actions().reinstall(OWN_SIGNAL));
    }

    pub fn mask(&self) -> SigSet {
        self.mask
    }

    /// Fails with [`kernel::RESTART`] if a signal is due under the old mask.
    pub fn set_mask(&mut self, mask: SigSet) -> SysResult<()> {
        let mask = mask - SigSet::UNBLOCKABLE;
        if mask - SigSet::ENGINE != self.mask - SigSet::ENGINE {
            inbox::set_host_mask_unless_signalled(mask - SigSet::ENGINE)?;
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

    pub fn end_temporary_mask(&mut self) {
        self.mask = self.saved_mask.take().unwrap_or(self.mask);
    }

    /// The mask and alternate stack that a handler's frame must restore.
    pub fn surroundings(&self) -> Surroundings {
        Surroundings { mask: self.saved_mask.unwrap_or(self.mask), alt_stack: self.alt_stack }
    }

    /// Takes on the mask and stack state under which a handler starts.
    pub fn enter_handler(&mut self, signal: i32, action: &Action) {
        let itself =
            if action.has(libc::SA_NODEFER) { SigSet::EMPTY } else { SigSet::of(&[signal]) };
        (self.mask, self.saved_mask) = (self.mask | action.mask | itself, None);
        if self.alt_stack.disarms_itself() {
            self.alt_stack = AltStack::DISABLED;
        }
    }

    /// Sets the mask of a frame that a handler returns through. A signal that is already due is
    /// delivered afterwards. If the new mask blocks that signal this fails with [`RESTART`],
    /// because the host cannot take a signal back.
    pub fn leave_handler(&mut self, mask: SigSet) -> SysResult<()> {
        if self.set_mask(mask).is_ok() {
            return Ok(());
        }
        Self::stop_arrivals();
        let held = inbox::ordinary();
        if held.is_some_and(|signal| mask.contains(signal)) {
            return Err(RESTART);
        }
        self.mask = mask - SigSet::UNBLOCKABLE;
        if held.is_none() {
            self.unblock_host();
        }
        self.notice_unblocked();
        Ok(())
    }

    /// Keeps further signals with the host's kernel while the guest's mask changes. A signal that
    /// was caught under the old mask must be delivered under it.
    pub fn stop_arrivals() {
        if inbox::ordinary().is_none() {
            inbox::set_host_mask(SigSet::ALL - SigSet::ENGINE);
        }
    }

    /// Asks for a delivery if the mask now lets a held signal through.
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

    /// Removes and returns a held-back signal that is in `wanted`.
    pub fn accept(&self, wanted: SigSet) -> Option<SigInfo> {
        (inbox::engine_signals() & wanted).lowest().map(inbox::take)
    }

    /// Blocks every signal on the host, the engine's too, while a thread is being made or ended.
    /// Fails with [`RESTART`] if a signal is due.
    pub fn block_host(&self) -> SysResult<()> {
        inbox::set_host_mask_unless_signalled(SigSet::ALL)
    }

    /// Gives the host the guest's mask again. No ordinary signal may be held at the time.
    pub fn unblock_host(&self) {
        inbox::set_host_mask(self.mask - SigSet::ENGINE);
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

    /// Calls `exec` with the guest's real mask and ignored signals in force on the host, the
    /// engine's included, so that the next program inherits them. The signals in `deferred`
    /// are blocked too.
    pub fn across_exec(&self, deferred: SigSet, exec: impl FnOnce() -> SysResult) -> SysResult {
        inbox::set_host_mask_unless_signalled(self.mask | deferred)?;
        let ignored = self.actions().caught_though_ignored();
        ignored.signals().for_each(|signal| {
            inbox::install(signal, Disposition::Ignore, 0);
        });
        let result = exec();
        ignored.signals().for_each(|signal| self.actions().reinstall(signal));
        if inbox::ordinary().is_none() && deferred != SigSet::EMPTY {
            self.unblock_host();
        }
        inbox::unblock_engine_signals();
        result
    }
}
