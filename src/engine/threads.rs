//! The guest's threads, and how each learns that code has been withdrawn.
//!
//! A thread keeps host addresses in its lookup table and on its return stack. Mending those of
//! every thread would make each patch cost as much as there are threads, and most of them are
//! asleep. So only the threads that are in translated code are dealt with at once. The rest are
//! marked as behind, and catch up from a log before they next go in.
//!
//! Nobody waits for a thread to leave withdrawn code, since Arm lets a thread run old instructions
//! until it synchronizes its context: at an `isb`, which is a poll here, or in the kernel. Only the
//! reuse of code memory, and `membarrier`, need to wait.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::thread::{OwnThread, Thread};
use crate::cache::{Key, Withdrawn};
use crate::host::context::Events;

/// A thread that has missed more keys than this empties its whole table.
const LOGGED_KEYS: usize = 4096;

/// Past this many keys, emptying a table costs no more than removing them.
const LISTED_VISITS: usize = 256;

/// More spare threads than this give their pages back to the kernel.
const WARM_SPARES: usize = 8;

/// Who has been given the entries of some code that nothing links to.
#[derive(Default)]
pub enum Visits {
    #[default]
    None,
    One(&'static Thread, Vec<Key>),
    Many,
}

impl Visits {
    /// The calling thread has been given the code for `key`.
    pub fn note(&mut self, key: Key) {
        match (&mut *self, Thread::attached()) {
            (Self::None, Some(caller)) => *self = Self::One(caller, vec![key]),
            (Self::One(visitor, keys), Some(caller))
                if std::ptr::eq(*visitor, caller) && keys.len() < LISTED_VISITS =>
            {
                keys.push(key)
            }
            _ => *self = Self::Many,
        }
    }
}

#[derive(Default)]
pub struct Threads {
    all: Vec<&'static Thread>,
    /// Those that have caught up since they were last found outside translated code.
    watched: Vec<&'static Thread>,
    /// The memory of threads that have ended.
    spares: Vec<OwnThread>,
    /// The latest withdrawn keys.
    log: VecDeque<Key>,
    /// How many keys have ever been logged.
    logged: u64,
    /// How often return stacks have become stale.
    stack_resets: u64,
    /// What the threads that have ended counted.
    past_events: Events,
}

impl Threads {
    pub fn take_spare(&mut self) -> Option<OwnThread> {
        self.spares.pop()
    }

    pub fn add(&mut self, thread: &'static Thread) {
        thread.index.store(self.all.len(), Relaxed);
        self.all.push(thread);
        self.catch_up(thread);
    }

    pub fn remove(&mut self, mut own: OwnThread) {
        let index = own.index.load(Relaxed);
        self.all.swap_remove(index);
        self.all.get(index).inspect(|moved| moved.index.store(index, Relaxed));
        self.past_events += own.take_events();
        if self.spares.len() >= WARM_SPARES {
            own.release_pages();
        }
        self.spares.push(own);
    }

    /// For a forked child, in which the other threads do not exist.
    pub fn keep_only(&mut self, survivor: &'static Thread) {
        self.all.clear();
        self.watched.drain(..).for_each(|thread| {
            thread.is_watched.store(false, Relaxed);
            thread.is_behind.store(true, Relaxed);
        });
        self.add(survivor);
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn with_id(&self, id: i32) -> Option<&'static Thread> {
        self.all.iter().copied().find(|thread| thread.id() == id)
    }

    pub fn events(&self) -> Events {
        let mut sum = self.past_events;
        self.all.iter().for_each(|thread| sum += thread.events());
        sum
    }

    /// Removes what a thread, which is outside translated code, still has of withdrawn code.
    pub fn catch_up(&mut self, thread: &'static Thread) {
        if !thread.is_watched.load(Relaxed) {
            thread.is_watched.store(true, Relaxed);
            self.watched.push(thread);
        }
        if !thread.is_behind.load(Relaxed) {
            return;
        }
        thread.is_behind.store(false, Relaxed);
        let missed = self.logged - thread.keys_seen.load(Relaxed);
        thread.keys_seen.store(self.logged, Relaxed);
        match (self.log.len() as u64).checked_sub(missed) {
            Some(seen) => {
                self.log.range(seen as usize..).for_each(|key| thread.lookup().remove(*key))
            }
            None => thread.lookup().clear(),
        }
        if thread.stack_resets_seen.load(Relaxed) != self.stack_resets {
            thread.stack_resets_seen.store(self.stack_resets, Relaxed);
            thread.has_stale_returns.store(true, Relaxed);
        }
    }

    /// Prepares the record of a thread whose table is empty.
    pub fn start_afresh(&self, thread: &Thread) {
        thread.keys_seen.store(self.logged, Relaxed);
    }

    pub fn announce(&mut self, withdrawn: &Withdrawn) {
        if withdrawn.keys.is_empty() && !withdrawn.holds_threads {
            return;
        }
        self.log.extend(&withdrawn.keys);
        self.log.drain(..self.log.len().saturating_sub(LOGGED_KEYS));
        self.logged += withdrawn.keys.len() as u64;
        self.stack_resets += u64::from(withdrawn.holds_threads);
        self.leave_behind();
        for thread in &self.watched {
            withdrawn.keys.iter().for_each(|key| thread.lookup().remove(*key));
            if withdrawn.holds_threads {
                thread.request_stop();
            }
        }
    }

    /// Marks every thread as behind, and keeps watching only those in translated code. A thread
    /// says that it is inside before it looks at the mark, so it either sees that or is seen here.
    fn leave_behind(&mut self) {
        self.watched.retain(|thread| {
            thread.is_behind.store(true, SeqCst);
            let is_inside = thread.presence.is_inside();
            thread.is_watched.store(is_inside, Relaxed);
            is_inside
        });
    }

    /// Whether a thread may still be in code that has been withdrawn.
    pub fn has_stragglers(&self) -> bool {
        self.watched.iter().any(|thread| thread.is_behind.load(Relaxed))
    }

    /// Waits until no thread is in translated code. None goes back without the engine's lock.
    pub fn send_out(&mut self) {
        self.leave_behind();
        self.watched.iter().for_each(|thread| thread.request_stop());
        self.watched.iter().for_each(|thread| thread.presence.wait(thread.id()));
    }

    /// Makes sure that no thread is in some code, or can get back to it. A library that one thread
    /// opens, calls and closes then costs the others no wait.
    pub fn end_visits(&mut self, visits: Visits) {
        match visits {
            Visits::None => {}
            Visits::One(visitor, keys) => {
                self.announce(&Withdrawn { keys, holds_threads: true });
                if visitor.is_watched.load(Relaxed) {
                    visitor.presence.wait(visitor.id());
                }
            }
            Visits::Many => self.evacuate(),
        }
    }

    /// Sends the threads out, and has each forget every host address that it knows.
    pub fn evacuate(&mut self) {
        self.send_out();
        self.log.clear();
        self.logged += 1;
        self.stack_resets += 1;
    }
}
