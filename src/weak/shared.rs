//! What the threads of a process share: the clock, the witnesses, the monitors, and whether
//! reordering is on.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::{Random, Time};
use crate::address::GuestAddr;

/// Between two values of the clock there is room for all of a thread's own times.
const CLOCK_STEP: Time = 1 << 18;

const WITNESSES: usize = 4096;
const MONITORS: usize = 4096;

/// Two views of one byte agree in these bits of their addresses.
const OFFSET_IN_PAGE: u64 = 0xfff;

/// A word held `value` at some moment after the clock reached `time`. This is a sequence lock, with
/// `time` as its count.
#[derive(Default)]
struct Witness {
    time: AtomicU64,
    word: AtomicU64,
    value: AtomicU64,
}

impl Witness {
    const BEING_WRITTEN: Time = 1;
}

/// Keeps a value that changes all the time off the cache line of those that do not.
#[derive(Default)]
#[repr(align(64))]
struct Apart(AtomicU64);

pub struct Shared {
    seed: u64,
    threads_seeded: AtomicU64,
    clock: Apart,
    witnesses: Box<[Witness]>,
    monitors: Box<[AtomicU64]>,
    reorders: AtomicBool,
    /// Odd while every running thread reorders. It never has one value twice.
    proof: AtomicU64,
    is_proof_demanded: AtomicBool,
    /// The CPU time, in microseconds, at which reordering is next to be turned on or off.
    next_turn: AtomicU64,
    holds: AtomicU64,
    /// How many barriers have been put on all threads.
    barriers: AtomicU64,
    has_aliases: AtomicBool,
}

/// While one lives, no store is delayed.
pub struct Hold(&'static Shared);

impl Drop for Hold {
    fn drop(&mut self) {
        // The child of a fork has forgotten all holds.
        let _ = self.0.holds.fetch_update(SeqCst, SeqCst, |holds| holds.checked_sub(1));
    }
}

fn hash(key: u64, count: usize) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - count.ilog2())) as usize
}

impl Shared {
    const NEVER: u64 = u64::MAX;

    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            threads_seeded: AtomicU64::new(0),
            clock: Apart(CLOCK_STEP.into()),
            witnesses: (0..WITNESSES).map(|_| Witness::default()).collect(),
            monitors: (0..MONITORS).map(|_| AtomicU64::new(0)).collect(),
            reorders: false.into(),
            proof: AtomicU64::new(0),
            is_proof_demanded: false.into(),
            next_turn: Self::NEVER.into(),
            holds: AtomicU64::new(0),
            barriers: AtomicU64::new(0),
            has_aliases: false.into(),
        }
    }

    pub(super) fn next_seed(&self) -> u64 {
        Random(self.seed).next() ^ Random(!self.threads_seeded.fetch_add(1, Relaxed)).next()
    }

    pub(super) fn clock(&self) -> Time {
        self.clock.0.load(SeqCst)
    }

    pub(super) fn advance_clock(&self) -> Time {
        self.clock.0.fetch_add(CLOCK_STEP, SeqCst) + CLOCK_STEP
    }

    fn witness_for(&self, address: GuestAddr) -> &Witness {
        &self.witnesses[hash(address.0 / size_of::<u32>() as u64, WITNESSES)]
    }

    /// `value` is the whole word round `address`, which was read after the clock reached `time`.
    pub(super) fn leave_witness(&self, address: GuestAddr, value: u64, time: Time) {
        let witness = self.witness_for(address);
        if witness.time.swap(Witness::BEING_WRITTEN, SeqCst) != Witness::BEING_WRITTEN {
            witness.word.store(address.0 / size_of::<u64>() as u64, Release);
            witness.value.store(value, Release);
            witness.time.store(time, Release);
        }
    }

    /// What the word round `address` held at some moment after `bound`, if that is known.
    pub(super) fn witness(&self, address: GuestAddr, bound: Time) -> Option<u64> {
        let witness = self.witness_for(address);
        let time = Some(witness.time.load(SeqCst))
            .filter(|time| *time > bound.max(Witness::BEING_WRITTEN))?;
        let (word, value) = (witness.word.load(SeqCst), witness.value.load(SeqCst));
        (word == address.0 / size_of::<u64>() as u64 && witness.time.load(SeqCst) == time)
            .then_some(value)
    }

    pub(super) fn monitor(&self, key: u64) -> &AtomicU64 {
        &self.monitors[hash(key, MONITORS)]
    }

    /// The bits of an address in which two places must differ, if they are to be known as apart.
    pub(super) fn telling_bits(&self) -> u64 {
        if self.has_aliases.load(SeqCst) { OFFSET_IN_PAGE } else { GuestAddr::UNTAGGED_BITS }
    }

    /// Some memory now has two addresses. Returns whether that is news, which needs a barrier.
    pub fn note_aliases(&self) -> bool {
        !self.has_aliases.swap(true, SeqCst)
    }

    pub(super) fn barriers(&self) -> u64 {
        self.barriers.load(SeqCst)
    }

    /// Once every thread has left translated code, each has passed a full barrier.
    pub fn hold(&'static self) -> Hold {
        self.holds.fetch_add(1, SeqCst);
        self.barriers.fetch_add(1, SeqCst);
        Hold(self)
    }

    pub(super) fn is_held(&self) -> bool {
        self.holds.load(SeqCst) != 0
    }

    pub fn reorders(&self) -> bool {
        self.reorders.load(SeqCst)
    }

    pub(super) fn proof(&self) -> Option<u64> {
        Some(self.proof.load(SeqCst)).filter(|proof| proof % 2 == 1)
    }

    pub(super) fn demand_proof(&self) {
        self.is_proof_demanded.store(true, Relaxed);
    }

    pub fn take_demand(&self) -> bool {
        self.is_proof_demanded.swap(false, Relaxed)
    }

    /// Turns reordering on if it is off, and off if it is on. `send_out` must return only when
    /// every thread has left translated code.
    pub fn turn(&self, mut send_out: impl FnMut()) {
        if self.reorders() {
            // A store-exclusive that has its proof must be over before any thread is at rest.
            self.proof.fetch_add(1, SeqCst);
            send_out();
            self.reorders.store(false, SeqCst);
            send_out();
        } else {
            self.reorders.store(true, SeqCst);
            send_out();
            self.proof.fetch_add(1, SeqCst);
        }
    }

    pub fn plan_turn(&self, cpu_time: Option<Duration>) {
        self.next_turn.store(cpu_time.map_or(Self::NEVER, |time| time.as_micros() as u64), Relaxed);
    }

    pub fn is_turn_due(&self, cpu_time: impl FnOnce() -> Duration) -> bool {
        let next = self.next_turn.load(Relaxed);
        next != Self::NEVER && cpu_time().as_micros() >= next.into()
    }

    /// Frees what the threads of a forked child's parent held.
    pub fn forked(&self) {
        self.holds.store(0, SeqCst);
        // Reading first spares the child a copy of each page.
        let used = self.monitors.iter().filter(|monitor| monitor.load(Relaxed) != 0);
        used.for_each(|monitor| monitor.store(0, Relaxed));
    }
}
