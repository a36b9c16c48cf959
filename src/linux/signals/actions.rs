//! What the guest wants done with each signal, and what the host is told in its place.

use libc::{
    SA_NOCLDSTOP, SA_NOCLDWAIT, SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_RESTART, SA_SIGINFO,
};

use rustix::process::{Resource, getrlimit};

use crate::linux::abi::SA_RESTORER;
use crate::linux::abi::signal::{Action, LAST_SIGNAL, SigSet};
use crate::linux::sys::inbox::{self, Disposition};

/// The flags that the host's action must have too, because the host's kernel acts on them. That
/// kernel alone therefore decides which calls restart.
const SHARED_FLAGS: u64 = (SA_NOCLDSTOP | SA_NOCLDWAIT | SA_RESTART) as u64;

/// The kernel clears all other flags, so that a program can tell which are supported.
const KNOWN_FLAGS: u64 = SHARED_FLAGS
    | (SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESETHAND) as u32 as u64
    | SA_RESTORER;

/// The signals that can be caught, and that otherwise end a process.
fn fatal_signals() -> SigSet {
    SigSet::ALL - SigSet::HARMLESS - SigSet::UNBLOCKABLE
}

#[derive(Clone)]
pub struct Actions {
    /// `None` while the host still has the inherited action, which saves asking for all of them at
    /// every start.
    known: [Option<Action>; LAST_SIGNAL as usize],
    /// Signals that dbt catches even if the guest does not.
    watched: SigSet,
    /// Signals that dbt catches even if the guest ignores them.
    reserved: SigSet,
    /// What the host was last told. `posix_spawn` alone sets every action again, mostly to no
    /// effect.
    told: [Option<(Disposition, u64)>; LAST_SIGNAL as usize],
}

impl Actions {
    /// Starts from the actions that the process inherited. If a tool is watching, fatal signals are
    /// caught too, so that it hears of them.
    pub fn inherit(is_observed: bool) -> Self {
        let watched = if is_observed { fatal_signals() } else { SigSet::ENGINE };
        let mut actions =
            Self { known: [None; _], watched, reserved: SigSet::ENGINE, told: [None; _] };
        watched.signals().for_each(|signal| actions.start_watching(signal));
        actions.watch_if_cores_are_allowed();
        actions
    }

    /// Makes the host catch a watched signal, unless the guest ignores it or has inherited it
    /// ignored.
    fn start_watching(&mut self, signal: i32) {
        let action = self.known[signal as usize - 1].unwrap_or_default();
        let before = self.set(signal, action);
        if before.is_ignored() {
            self.set(signal, before);
        }
    }

    /// From now on a fatal signal ends the process only between guest instructions, where dbt holds
    /// no lock.
    pub fn watch_fatal_signals(&mut self) {
        self.watch(fatal_signals());
    }

    /// dbt writes the guest's core file, so it must hear of the signals that ask for one.
    pub fn watch_if_cores_are_allowed(&mut self) {
        if getrlimit(Resource::Core).current != Some(0) {
            self.watch(SigSet::DUMPING);
        }
    }

    /// From now on dbt catches `signal` whatever the guest's action is.
    pub fn reserve(&mut self, signal: i32) {
        if !self.reserved.contains(signal) {
            let action = self.get(signal);
            self.reserved = self.reserved | SigSet::of(&[signal]);
            self.set(signal, action);
        }
    }

    /// The signals that the guest ignores, and the host does not.
    pub fn caught_though_ignored(&mut self) -> SigSet {
        let ignored = self.reserved.signals().filter(|&signal| self.get(signal).is_ignored());
        ignored.fold(SigSet::EMPTY, |set, signal| set | SigSet::of(&[signal]))
    }

    fn watch(&mut self, signals: SigSet) {
        let added = signals - self.watched;
        self.watched = self.watched | added;
        added.signals().for_each(|signal| self.start_watching(signal));
    }

    pub fn get(&mut self, signal: i32) -> Action {
        *self.known[signal as usize - 1].get_or_insert_with(|| inbox::host_action(signal))
    }

    /// Whether the host's kernel takes the default action, and dbt never hears of it.
    pub fn is_left_to_host(&mut self, signal: i32) -> bool {
        self.get(signal).is_default() && !(self.watched | self.reserved).contains(signal)
    }

    /// Sets the guest's action, and returns the one before.
    pub fn set(&mut self, signal: i32, action: Action) -> Action {
        let action = Action {
            flags: action.flags & KNOWN_FLAGS,
            mask: action.mask - SigSet::UNBLOCKABLE,
            ..action
        };
        let inherited = self.tell_host(signal, &action);
        self.known[signal as usize - 1].replace(action).or(inherited).unwrap_or_default()
    }

    /// Tells the host again, after something else has changed its action.
    pub fn reinstall(&mut self, signal: i32) {
        self.told[signal as usize - 1] = None;
        self.set(signal, self.known[signal as usize - 1].unwrap_or_default());
    }

    pub fn clear_handlers(&mut self) {
        for signal in 1..=LAST_SIGNAL {
            if self.known[signal as usize - 1].is_some_and(|action| action.has_handler()) {
                self.set(signal, Action::default());
            }
        }
    }

    /// Gives the host the action that stands for the guest's. Returns the host's action before,
    /// unless the host needed no telling.
    fn tell_host(&mut self, signal: i32, action: &Action) -> Option<Action> {
        let is_watched = self.reserved.contains(signal)
            || (action.is_default() && self.watched.contains(signal));
        let shared = action.flags & SHARED_FLAGS;
        let (disposition, flags) = if action.has_handler() {
            (Disposition::Catch, shared)
        } else if is_watched {
            (Disposition::Catch, SA_RESTART as u64)
        } else if action.is_ignored() {
            (Disposition::Ignore, shared)
        } else {
            (Disposition::Default, shared)
        };
        let wanted = Some((disposition, flags));
        let is_unchanged = std::mem::replace(&mut self.told[signal as usize - 1], wanted) == wanted;
        // An action that ignores the signal also discards a pending one, so it is never skipped.
        (!is_unchanged || disposition != Disposition::Catch)
            .then(|| inbox::install(signal, disposition, flags))
    }
}
