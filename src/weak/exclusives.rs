//! Store-exclusives that fail as Arm's do.
//!
//! Translated code makes a store-exclusive a compare-and-swap, which misses a write of the same
//! value. If the thread has made no access since its load-exclusive, nothing can tell: both count
//! as performed at the swap. Otherwise it may succeed only with proof that no thread has written
//! there.
//!
//! So each 16 bytes of memory hash to a *monitor*. A load-exclusive arms it, and a write to an
//! armed monitor disarms it and changes its version. A store-exclusive locks it while it swaps. The
//! proof holds only while every thread reorders, since code at rest tells nobody of its writes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::{Place, Thread};

const MONITORED_BYTES: u64 = 16;

const ARMED: u64 = 1;
const LOCKED: u64 = 2;
const VERSION: u64 = 4;

/// One store-exclusive in this many fails for no reason.
const SPURIOUS_FAILURES: u64 = 8;

/// After this many failures in a row, a thread at rest asks for the means of proof.
const PATIENCE: u32 = 4;

#[derive(Default)]
pub struct Reservation {
    /// Whether the thread has made another access since its load-exclusive.
    pub is_interrupted: bool,
    /// The monitor that it armed, with what it left there.
    armed: Option<(&'static AtomicU64, u64)>,
    /// [`super::Shared::proof`], as it was then.
    proof: Option<u64>,
    locked: Option<&'static AtomicU64>,
    failures: u32,
}

impl Thread {
    fn monitor(&self, address: u64) -> &'static AtomicU64 {
        self.shared.monitor((address & self.telling_bits) / MONITORED_BYTES)
    }

    pub(super) fn reserve(&mut self, place: Place) {
        let (monitor, proof) = (self.monitor(place.address.0), self.shared.proof());
        wait_until_unlocked(monitor);
        let armed = Some((monitor, monitor.fetch_or(ARMED, SeqCst) | ARMED));
        self.reservation = Reservation { is_interrupted: false, armed, proof, ..self.reservation };
    }

    /// The thread is about to write to a place.
    pub(super) fn break_reservations(&mut self, place: Place) {
        let (first, last) = (place.address.0, place.address.0 + place.bytes() - 1);
        self.disarm(self.monitor(first));
        if first / MONITORED_BYTES != last / MONITORED_BYTES {
            self.disarm(self.monitor(last));
        }
    }

    /// A thread's own write leaves its reservation standing.
    fn disarm(&mut self, monitor: &'static AtomicU64) {
        loop {
            let state = wait_until_unlocked(monitor);
            if state & ARMED == 0 {
                return;
            }
            let own = self.reservation.armed.as_mut();
            let own = own.filter(|(armed, left)| std::ptr::eq(*armed, monitor) && *left == state);
            let next = if own.is_some() { state + VERSION } else { (state + VERSION) & !ARMED };
            if monitor.compare_exchange(state, next, SeqCst, SeqCst).is_ok() {
                return own.into_iter().for_each(|(_, left)| *left = next);
            }
        }
    }

    /// Whether a store-exclusive may go on to its swap. `is_monitored` is false if it has no
    /// load-exclusive, or if code at rest has made an access since that.
    pub(super) fn may_commit(&mut self, place: Place, is_monitored: bool) -> bool {
        let armed = self.reservation.armed.take();
        if !self.reorders {
            self.reservation.failures =
                if is_monitored { 0 } else { self.reservation.failures + 1 };
            if self.reservation.failures >= PATIENCE {
                (self.reservation.failures, self.asks_for_turn) = (0, true);
                self.shared.demand_proof();
            }
        }
        if !is_monitored || self.random.one_in(SPURIOUS_FAILURES) {
            return false;
        }
        if !self.reorders {
            return true;
        }
        if !self.reservation.is_interrupted {
            self.break_reservations(place);
            return true;
        }
        let Some((monitor, left)) = armed.filter(|(_, left)| left & LOCKED == 0) else {
            return false;
        };
        let locked = (left + VERSION) & !ARMED | LOCKED;
        let is_untouched = monitor.compare_exchange(left, locked, SeqCst, SeqCst).is_ok();
        self.reservation.locked = is_untouched.then_some(monitor);
        is_untouched && self.shared.proof().is_some_and(|now| Some(now) == self.reservation.proof)
    }

    pub(super) fn unlock(&mut self) {
        self.reservation.locked.take().inspect(|monitor| _ = monitor.fetch_and(!LOCKED, SeqCst));
    }
}

/// A lock is held for one instruction, and its holder waits for nothing.
fn wait_until_unlocked(monitor: &AtomicU64) -> u64 {
    loop {
        match monitor.load(SeqCst) {
            state if state & LOCKED == 0 => return state,
            _ => std::thread::yield_now(),
        }
    }
}
