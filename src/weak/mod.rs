//! `--weak-memory`: loads and stores that reorder as Arm allows, and never as it forbids.
//!
//! Arm's model says that an execution is allowed if all accesses can be put in one order, in which
//! each load reads the latest store (or its own thread's earlier one), and which keeps the pairs
//! that barriers, dependencies and shared locations order within a thread. Here that order is real
//! time, and memory is the host's one copy. Two things move an access in it:
//!
//! - A store can be performed *late*. It waits in its thread's buffer (`stores`).
//! - A load can be performed *early*. It returns what memory is known to have held at an earlier
//!   time (`loads`), which must be after each access that the load is ordered after.
//!
//! A load is never late and a store never early, so nothing passes an earlier load but another
//! load. Both moves are the business of one thread. They stay sound beside the kernel, another
//! process, or a thread that makes its accesses in place, and so the engine can turn reordering on
//! and off at will.
//!
//! Times are one thread's own, and grow with each event. They are never below the shared clock as
//! the thread last read it, which is how they compare with the times of other threads' witnesses.

mod exclusives;
mod loads;
mod shared;
mod stores;

use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use self::exclusives::Reservation;
use self::loads::Recollections;
pub use self::shared::{Hold, Shared};
use self::stores::Delayed;
use crate::address::GuestAddr;
use crate::ir::watch::{Event, EventKind};
use crate::ir::{Detail, Fence, MemoryOrder, Size};

/// A thread looks at the time after this many events. No load is more than twice this many early.
const EVENTS_BETWEEN_CHORES: u64 = 4096;

/// Code at rest has few events, so each counts as this many. So does a syscall.
const RARE_EVENT: u64 = 16;

/// A thread may give up its CPU, to let another see a reordering, once in this many events.
const EVENTS_BETWEEN_YIELDS: u64 = 1 << 15;
const SAVED_YIELDS: u64 = 16;

/// The host's memory and clock. An address may be bad, and then an access gives `None`.
pub trait Host {
    /// Reads up to 8 bytes, in one access if there are 8.
    fn read(address: GuestAddr, length: usize) -> Option<u64>;

    /// Gives the old value of an aligned word, and is a full fence.
    fn compare_and_swap(address: GuestAddr, expected: u64, new: u64) -> Option<u64>;

    /// The CPU time that the process has used.
    fn cpu_time() -> Duration;
}

/// A point in the order in which accesses are performed.
type Time = u64;

/// The bytes of one access.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    address: GuestAddr,
    size: Size,
}

impl Place {
    const WORD_BYTES: u64 = 8;

    fn bytes(self) -> u64 {
        self.size.bytes().into()
    }

    fn is_aligned(self) -> bool {
        self.address.0 & (self.bytes() - 1) == 0
    }

    /// The aligned word that the place starts in.
    fn word(self) -> GuestAddr {
        self.address.align_down(Self::WORD_BYTES)
    }

    fn shift(self) -> u32 {
        (self.address.0 % Self::WORD_BYTES) as u32 * u8::BITS
    }

    fn value_in(self, word: u64) -> u64 {
        word >> self.shift() & self.size.mask()
    }

    /// Whether the two may share a byte, if only these bits of an address tell places apart.
    fn may_overlap(self, other: Self, telling_bits: u64) -> bool {
        let starts_in = |inner: Self, outer: Self| {
            inner.address.0.wrapping_sub(outer.address.0) & telling_bits < outer.bytes()
        };
        starts_in(self, other) || starts_in(other, self)
    }
}

/// SplitMix64.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, limit: u64) -> u64 {
        ((self.next() >> u32::BITS) * limit) >> u32::BITS
    }

    fn one_in(&mut self, count: u64) -> bool {
        self.below(count) == 0
    }
}

/// What an event gives back to translated code.
pub struct Answer {
    pub value: u64,
    /// When the event's load was performed.
    pub time: Time,
}

/// One thread's part of the model.
pub struct Thread {
    shared: &'static Shared,
    random: Random,
    /// Whether the code that it is running reorders.
    reorders: bool,
    /// [`Shared::telling_bits`], as of the last barrier.
    telling_bits: u64,
    barriers_seen: u64,
    now: Time,
    /// No load may be performed before this.
    barrier: Time,
    /// No two of these overlap, so they may be performed in any order.
    delayed: Vec<Delayed>,
    /// The inline store of a delayed store goes here.
    dummy: u64,
    recollections: Recollections,
    reservation: Reservation,
    events: u64,
    next_chores: u64,
    last_chores: Time,
    next_yield: u64,
    /// The thread should stop, and have the engine turn reordering on or off.
    pub asks_for_turn: bool,
}

impl Thread {
    pub fn new(shared: &'static Shared) -> Self {
        Self {
            shared,
            random: Random(shared.next_seed()),
            reorders: false,
            telling_bits: shared.telling_bits(),
            barriers_seen: 0,
            now: 0,
            barrier: 0,
            delayed: Vec::new(),
            dummy: 0,
            recollections: Recollections::default(),
            reservation: Reservation::default(),
            events: SAVED_YIELDS * EVENTS_BETWEEN_YIELDS,
            next_chores: 0,
            last_chores: 0,
            next_yield: 0,
            asks_for_turn: false,
        }
    }

    /// The thread has been in the kernel, which is taken as a full barrier.
    pub fn resume<H: Host>(&mut self) {
        self.barriers_seen = u64::MAX;
        self.count::<H>(RARE_EVENT);
    }

    /// The thread is going into translated code. Returns false if that code is of the wrong kind.
    pub fn enter<H: Host>(&mut self, reorders: bool) -> bool {
        let barriers = self.shared.barriers();
        if reorders && (!self.reorders || self.barriers_seen != barriers) {
            self.settle();
            (self.barriers_seen, self.telling_bits) = (barriers, self.shared.telling_bits());
            self.order_loads::<H>();
        }
        self.reorders = reorders;
        reorders == self.shared.reorders()
    }

    /// The thread has left translated code. It holds nothing back while it is outside.
    pub fn leave<H: Host>(&mut self) {
        self.unlock();
        self.drain::<H>();
    }

    pub fn handle<H: Host>(&mut self, event: Event, [first, second, third]: [u64; 3]) -> Answer {
        // On a host that is weak itself, this keeps each load before whatever follows it.
        fence(Ordering::Acquire);
        let Event { kind, size, order } = event;
        let (place, mut value) = (Place { address: GuestAddr(first).untagged(), size }, 0);
        match kind {
            EventKind::Load => {
                let answer = self.load::<H>(place, second, third);
                self.count::<H>(1);
                return answer;
            }
            EventKind::Store | EventKind::StackStore => {
                self.count::<H>(1);
                let (stored, may_wait) = (second & size.mask(), kind == EventKind::Store);
                let waits = self.store::<H>(place, (stored, third), order, may_wait);
                value = if waits { &raw mut self.dummy as u64 } else { first };
            }
            EventKind::Reading | EventKind::Writing => {
                self.count::<H>(1);
                self.reservation.is_interrupted = true;
                self.prepare::<H>(place, order);
                if kind == EventKind::Writing {
                    self.break_reservations(place);
                }
            }
            EventKind::Reserving => {
                self.prepare::<H>(place, order);
                self.reserve(place);
            }
            EventKind::Committing => {
                self.count::<H>(if self.reorders { 1 } else { RARE_EVENT });
                self.prepare::<H>(place, order);
                value = if self.may_commit(place, first == second) { second } else { 0 };
            }
            EventKind::Read | EventKind::Written => {
                self.unlock();
                self.forget(place, kind == EventKind::Written);
                if !matches!(order, MemoryOrder::Relaxed | MemoryOrder::Release) {
                    self.order_loads::<H>();
                }
            }
            EventKind::Fence => self.fence::<H>(Fence::unpack(first as u32)),
            EventKind::Tick => self.count::<H>(if self.reorders { 1 } else { RARE_EVENT }),
        }
        Answer { value, time: self.now }
    }

    /// Performs the delayed stores that an access in place must come after.
    fn prepare<H: Host>(&mut self, place: Place, order: MemoryOrder) {
        match order {
            MemoryOrder::Release | MemoryOrder::AcquireRelease => self.fence::<H>(Fence::Stores),
            MemoryOrder::Acquire => self.fence::<H>(Fence::Releases),
            MemoryOrder::AcquirePc | MemoryOrder::Relaxed => {}
        }
        self.perform_overlapping::<H>(place);
    }

    fn fence<H: Host>(&mut self, fence: Fence) {
        match fence {
            Fence::Releases => self.perform_releases::<H>(),
            Fence::Stores | Fence::Full => {
                self.drain::<H>();
                self.settle();
            }
            Fence::Loads => {}
        }
        if matches!(fence, Fence::Loads | Fence::Full) {
            self.order_loads::<H>();
        }
    }

    /// A time that is after everything that the thread has read so far.
    fn tick(&mut self) -> Time {
        self.now = self.shared.clock().max(self.now + 1);
        self.now
    }

    fn count<H: Host>(&mut self, events: u64) {
        self.events += events;
        self.perform_due::<H>();
        if self.events >= self.next_chores {
            self.do_chores::<H>();
        }
    }

    #[cold]
    fn do_chores<H: Host>(&mut self) {
        self.next_chores = self.events + EVENTS_BETWEEN_CHORES;
        if self.reorders {
            self.shared.advance_clock();
            self.barrier = self.barrier.max(self.last_chores);
            self.last_chores = self.tick();
        }
        self.asks_for_turn |= self.shared.is_turn_due(H::cpu_time);
    }

    /// Lets a thread that shares this one's CPU run, unless that has been done too often.
    fn offer_cpu(&mut self) {
        if self.events >= self.next_yield {
            let earliest = self.events - SAVED_YIELDS * EVENTS_BETWEEN_YIELDS;
            self.next_yield = self.next_yield.max(earliest) + EVENTS_BETWEEN_YIELDS;
            std::thread::yield_now();
        }
    }
}
