//! What the guest wants done with each signal, and what the host is told in its place.

use libc::{
    SA_NOCLDSTOP, SA_NOCLDWAIT, SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_RESTART, SA_SIGINFO,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::inbox;
use super::info::{LAST_SIGNAL, SigSet};
use crate::host::sys;
use crate::linux::abi::SA_RESTORER;
use crate::linux::kernel::syscall;

/// The flags that the host must share, because its kernel acts on them. So it alone decides which calls restart.
const SHARED_FLAGS: u64 = (SA_NOCLDSTOP | SA_NOCLDWAIT | SA_RESTART) as u64;

/// The kernel clears any other, so that a program can tell what is supported.
const KNOWN_FLAGS: u64 = SHARED_FLAGS
    | (SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESETHAND) as u32 as u64
    | SA_RESTORER;

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: SigSet,
}

impl Action {
    pub fn is_default(&self) -> bool {
        self.handler == libc::SIG_DFL as u64
    }

    pub fn is_ignored(&self) -> bool {
        self.handler == libc::SIG_IGN as u64
    }

    pub fn has_handler(&self) -> bool {
        !self.is_default() && !self.is_ignored()
    }

    pub fn has(&self, flag: i32) -> bool {
        self.flags & u64::from(flag as u32) != 0
    }

    /// Makes this the host's action, and returns the one before.
    pub fn install(&self, signal: i32) -> Self {
        exchange(signal, Some(self))
    }
}

fn exchange(signal: i32, new: Option<&Action>) -> Action {
    let mut old = Action::default();
    // SAFETY: both are in the kernel's layout. It fails only to change SIGKILL and SIGSTOP, which stay as they are.
    let _ = unsafe { syscall!(rt_sigaction, signal, new, &mut old, SigSet::BYTES) };
    old
}

/// Those that can be caught, and that end a process which does not.
fn fatal_signals() -> SigSet {
    SigSet::ALL - SigSet::HARMLESS - SigSet::UNBLOCKABLE
}

#[derive(Clone)]
pub struct Actions {
    /// `None` while the host still has the inherited action, which saves asking for all of them at every start.
    known: [Option<Action>; LAST_SIGNAL as usize],
    /// Signals that dbt catches even if the guest does not.
    watched: SigSet,
}

impl Actions {
    /// If a tool is to hear of fatal signals, they are caught too.
    pub fn inherit(is_observed: bool) -> Self {
        let watched = if is_observed { fatal_signals() } else { SigSet::ENGINE };
        let mut actions = Self { known: [None; _], watched };
        for signal in watched.signals() {
            let inherited = actions.set(signal, Action::default());
            if inherited.is_ignored() {
                actions.set(signal, inherited);
            }
        }
        actions
    }

    /// From now on a fatal signal ends the process only between guest instructions, where dbt holds no lock.
    pub fn watch_fatal_signals(&mut self) {
        let added = fatal_signals() - std::mem::replace(&mut self.watched, fatal_signals());
        for signal in added.signals() {
            if self.get(signal).is_default() {
                self.reinstall(signal);
            }
        }
    }

    pub fn get(&mut self, signal: i32) -> Action {
        *self.known[signal as usize - 1].get_or_insert_with(|| exchange(signal, None))
    }

    /// Whether the host's kernel takes the default action, and dbt never hears of it.
    pub fn is_left_to_host(&mut self, signal: i32) -> bool {
        self.get(signal).is_default() && !self.watched.contains(signal)
    }

    /// Returns the action before.
    pub fn set(&mut self, signal: i32, action: Action) -> Action {
        let action = Action {
            flags: action.flags & KNOWN_FLAGS,
            mask: action.mask - SigSet::UNBLOCKABLE,
            ..action
        };
        let inherited = self.for_host(signal, &action).install(signal);
        self.known[signal as usize - 1].replace(action).unwrap_or(inherited)
    }

    /// Tells the host again, after something else has changed its action.
    pub fn reinstall(&mut self, signal: i32) {
        self.set(signal, self.known[signal as usize - 1].unwrap_or_default());
    }

    pub fn clear_handlers(&mut self) {
        for signal in 1..=LAST_SIGNAL {
            if self.known[signal as usize - 1].is_some_and(|action| action.has_handler()) {
                self.set(signal, Action::default());
            }
        }
    }

    fn for_host(&self, signal: i32, action: &Action) -> Action {
        let is_watched = SigSet::ENGINE.contains(signal)
            || (action.is_default() && self.watched.contains(signal));
        if !action.has_handler() && !is_watched {
            return Action {
                handler: action.handler,
                flags: action.flags & SHARED_FLAGS,
                ..Action::default()
            };
        }
        let shared =
            if action.has_handler() { action.flags & SHARED_FLAGS } else { SA_RESTART as u64 };
        Action {
            handler: inbox::handler as *const () as u64,
            flags: shared | (SA_SIGINFO | SA_ONSTACK) as u64 | SA_RESTORER,
            restorer: sys::signal_return as *const () as u64,
            mask: SigSet::ALL,
        }
    }
}
