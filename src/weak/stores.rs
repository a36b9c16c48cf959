//! Stores that are performed late.
//!
//! A store waits only if it is aligned, so that one compare-and-swap of its word performs it whole,
//! and only if its memory is writable, so that the guest still faults at the right instruction.
//! Whatever could take that right away first puts a [`Hold`](super::Hold) on the process.

use super::{Host, Place, Thread, Time};
use crate::ir::{Fence, MemoryOrder};

const MOST_DELAYED: usize = 8;

/// A store waits for up to this many of its thread's events.
const LONGEST_DELAY: u64 = 256;

/// Before it performs a store that another has passed, a thread sometimes waits this many turns of
/// a spin loop, so that another CPU has time to see the two out of order.
const LONGEST_PAUSE: u64 = 256;

#[derive(Clone, Copy)]
pub struct Delayed {
    pub place: Place,
    pub value: u64,
    /// When its address and its value were known.
    pub known_at: Time,
    is_release: bool,
    /// Whether a later store of the thread is already visible.
    is_overtaken: bool,
    /// The count of events at which it is performed.
    due: u64,
}

impl Thread {
    /// Returns whether the store has been delayed. Otherwise translated code makes it next.
    pub(super) fn store<H: Host>(
        &mut self,
        place: Place,
        (value, known_at): (u64, Time),
        order: MemoryOrder,
        may_wait: bool,
    ) -> bool {
        let is_release = order == MemoryOrder::Release;
        self.reservation.is_interrupted = true;
        if is_release {
            self.fence::<H>(Fence::Stores);
        }
        self.perform_overlapping::<H>(place);
        let waits = may_wait
            && place.is_aligned()
            && !self.random.one_in(4)
            && !self.shared.is_held()
            && H::compare_and_swap(place.word(), 0, 0).is_some();
        if waits {
            if self.delayed.len() == MOST_DELAYED {
                self.perform::<H>(0);
            }
            let longest = 2 << self.random.below(LONGEST_DELAY.ilog2().into());
            let due = self.events + 1 + self.random.below(longest);
            let is_overtaken = false;
            self.delayed.push(Delayed { place, value, known_at, is_release, is_overtaken, due });
        } else {
            self.break_reservations(place);
            self.delayed.iter_mut().for_each(|store| store.is_overtaken |= may_wait);
        }
        self.remember_store(place, value, known_at, !waits);
        waits
    }

    pub(super) fn perform_overlapping<H: Host>(&mut self, place: Place) {
        let bits = self.telling_bits;
        self.perform_each::<H>(|store| store.place.may_overlap(place, bits));
    }

    pub(super) fn perform_releases<H: Host>(&mut self) {
        self.perform_each::<H>(|store| store.is_release);
    }

    pub(super) fn perform_due<H: Host>(&mut self) {
        let events = self.events;
        self.perform_each::<H>(|store| store.due <= events);
    }

    fn perform_each<H: Host>(&mut self, is_chosen: impl Fn(&Delayed) -> bool) {
        while let Some(index) = self.delayed.iter().position(&is_chosen) {
            self.perform::<H>(index);
        }
    }

    /// Performs every delayed store, in a random order.
    pub(super) fn drain<H: Host>(&mut self) {
        while !self.delayed.is_empty() {
            let index = self.random.below(self.delayed.len() as u64) as usize;
            if self.delayed[index].is_overtaken {
                self.pause();
            }
            self.perform::<H>(index);
        }
    }

    fn pause(&mut self) {
        match self.random.below(16) {
            0 => self.offer_cpu(),
            1 | 2 => (0..self.random.below(LONGEST_PAUSE)).for_each(|_| std::hint::spin_loop()),
            _ => {}
        }
    }

    /// Writes a store to memory, and leaves a witness of what was there.
    fn perform<H: Host>(&mut self, index: usize) {
        let Delayed { place, value, .. } = self.delayed.remove(index);
        self.delayed[..index].iter_mut().for_each(|earlier| earlier.is_overtaken = true);
        self.break_reservations(place);
        let time = self.shared.advance_clock();
        let mut old = H::read(place.word(), size_of::<u64>());
        // Only the truncation of a mapped file can make this fail, and that loses the data anyway.
        while let Some(expected) = old {
            let new = expected & !(place.size.mask() << place.shift()) | value << place.shift();
            old = H::compare_and_swap(place.word(), expected, new);
            if old == Some(expected) {
                self.shared.leave_witness(place.address, expected, time);
                break;
            }
        }
        self.note_performed(place);
    }
}
