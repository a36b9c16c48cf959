//! Loads that are performed early.
//!
//! A load may return what its place held at any time after its *bound*: the last barrier, the loads
//! that its address depends on, and the thread's last access to the same bytes. Two things tell
//! what a place held. A thread recalls what it last read or wrote there itself, and a thread that
//! performs a delayed store leaves a *witness* of the old value.
//!
//! A load that finds the value that it recalls counts as performed at that earlier time. So a
//! pointer that has not changed does not hold back the loads that go through it.

use std::sync::atomic::{Ordering, fence};

use super::{Answer, Host, Place, Thread, Time};
use crate::address::GuestAddr;
use crate::ir::Size;

/// Memory is tracked in cells of this many bytes. Accesses to one cell stay in order.
const CELL_BYTES: u64 = 4;
const CELLS: usize = 1024;

/// How often a thread may read one old value again, when memory has a newer one.
const MOST_STALE_READS: u8 = 4;

/// How many recently read places a thread may read again just after a barrier.
const HABITS: usize = 16;

/// After this many loads with no store, a thread is probably waiting for another.
const SPINNING_LOADS: u32 = 128;

/// The floor of a cell whose last store may still be in the host's own store buffer.
const UNSETTLED: Time = Time::MAX;
const MOST_UNSETTLED: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Sighting {
    place: Place,
    value: u64,
    /// When the thread read or wrote it.
    seen_at: Time,
    /// The earliest that a load could have had it. A load can take a store's value from its own
    /// thread as soon as that is known.
    known_at: Time,
}

/// Stands for every cell of memory that has its index.
#[derive(Clone, Copy, Default)]
struct Cell {
    /// The thread's latest access to any of them.
    sighting: Option<Sighting>,
    stale_reads: u8,
    /// None of the thread's accesses to them was performed after this.
    floor: Time,
}

pub struct Recollections {
    cells: Box<[Cell; CELLS]>,
    unsettled: Vec<usize>,
    habits: [Option<Place>; HABITS],
    next_habit: usize,
    has_loaded: bool,
    loads_since_store: u32,
}

impl Default for Recollections {
    fn default() -> Self {
        Self {
            // `Box::new` would build it on the stack, whose pages every start would then touch.
            cells: vec![Cell::default(); CELLS].try_into().ok().expect("that is its length"),
            unsettled: Vec::new(),
            habits: [None; _],
            next_habit: 0,
            has_loaded: false,
            loads_since_store: 0,
        }
    }
}

impl Thread {
    fn cells_of(&self, place: Place) -> impl Iterator<Item = usize> + use<> {
        let (start, bits) = (place.address.0, self.telling_bits / CELL_BYTES);
        let last = (start + place.bytes() - 1) / CELL_BYTES;
        (start / CELL_BYTES..last + 1).map(move |number| {
            let number = number & bits;
            (number ^ number >> CELLS.ilog2() ^ number >> (2 * CELLS.ilog2())) as usize % CELLS
        })
    }

    /// `fresh` is what memory held just now, and `address_time` when the address was known.
    pub(super) fn load<H: Host>(&mut self, place: Place, fresh: u64, address_time: Time) -> Answer {
        let bound = self.barrier.max(address_time);
        self.reservation.is_interrupted = true;
        let answer = self.choose::<H>(place, fresh, bound);
        let recollections = &mut self.recollections;
        recollections.has_loaded = true;
        recollections.loads_since_store = recollections.loads_since_store.saturating_add(1);
        if recollections.loads_since_store == SPINNING_LOADS {
            self.offer_cpu();
        }
        answer
    }

    fn choose<H: Host>(&mut self, place: Place, mut fresh: u64, bound: Time) -> Answer {
        let bits = self.telling_bits;
        match self.delayed.iter().find(|store| store.place.may_overlap(place, bits)) {
            Some(store) if store.place == place => {
                return Answer { value: store.value, time: store.known_at.max(bound) };
            }
            Some(_) => {
                self.perform_overlapping::<H>(place);
                fresh = read::<H>(place).unwrap_or(fresh);
            }
            None => {}
        }
        if place.is_aligned() {
            if let Some(answer) = self.recall(place, fresh, bound) {
                return answer;
            }
            let Some(old) = self.witnessed(place, bound).filter(|old| *old != fresh) else {
                let recollections = &mut self.recollections;
                recollections.habits[recollections.next_habit] = Some(place);
                recollections.next_habit = (recollections.next_habit + 1) % HABITS;
                return Answer { value: fresh, time: self.remember_load(place, fresh) };
            };
            fresh = old;
        }
        self.forget(place, false);
        Answer { value: fresh, time: self.now }
    }

    fn recall(&mut self, place: Place, fresh: u64, bound: Time) -> Option<Answer> {
        let mut indices = self.cells_of(place);
        let (cells, first) = (&mut self.recollections.cells, indices.next()?);
        let sighting =
            cells[first].sighting.filter(|it| it.place == place && it.seen_at > bound)?;
        if indices.any(|other| cells[other].sighting != Some(sighting)) {
            return None;
        }
        if sighting.value != fresh {
            if cells[first].stale_reads == MOST_STALE_READS || self.random.one_in(2) {
                return None;
            }
            cells[first].stale_reads += 1;
        }
        Some(Answer { value: sighting.value, time: sighting.known_at.max(bound) })
    }

    fn witnessed(&mut self, place: Place, bound: Time) -> Option<u64> {
        let floors = self.cells_of(place).map(|index| self.recollections.cells[index].floor);
        let word = self.shared.witness(place.address, floors.fold(bound, Time::max))?;
        (!self.random.one_in(4)).then(|| place.value_in(word))
    }

    /// Records an access that is performed now, or by the host soon if it `is_unsettled`.
    fn record(&mut self, place: Place, sighting: Option<Sighting>, is_unsettled: bool) {
        for index in self.cells_of(place) {
            let cell = &mut self.recollections.cells[index];
            if is_unsettled && cell.floor != UNSETTLED {
                self.recollections.unsettled.push(index);
            }
            let floor = if is_unsettled { UNSETTLED } else { cell.floor.max(self.now) };
            *cell = Cell { sighting, stale_reads: 0, floor };
        }
    }

    fn remember_load(&mut self, place: Place, value: u64) -> Time {
        let now = self.tick();
        self.record(place, Some(Sighting { place, value, seen_at: now, known_at: now }), false);
        now
    }

    pub(super) fn remember_store(
        &mut self,
        place: Place,
        value: u64,
        known_at: Time,
        is_next: bool,
    ) {
        self.recollections.loads_since_store = 0;
        if self.recollections.unsettled.len() >= MOST_UNSETTLED {
            self.settle();
        }
        let sighting = Sighting { place, value, seen_at: self.tick(), known_at };
        self.record(place, place.is_aligned().then_some(sighting), is_next);
    }

    /// A delayed store has reached memory.
    pub(super) fn note_performed(&mut self, place: Place) {
        let now = self.tick();
        for index in self.cells_of(place) {
            let floor = &mut self.recollections.cells[index].floor;
            *floor = now.max(*floor);
        }
    }

    /// An access has just been made whose value the thread is not to read again.
    pub(super) fn forget(&mut self, place: Place, is_write: bool) {
        if is_write {
            self.settle();
        }
        self.tick();
        self.record(place, None, false);
    }

    /// Waits for the host to perform the stores that were made in place.
    pub(super) fn settle(&mut self) {
        fence(Ordering::SeqCst);
        let now = self.tick();
        let Recollections { cells, unsettled, .. } = &mut self.recollections;
        unsettled.drain(..).for_each(|index| cells[index].floor = now);
    }

    /// Keeps later loads after everything that has been performed. Often the thread then reads
    /// ahead from the places that it is likely to need, as a CPU would, so that it has early
    /// values.
    pub(super) fn order_loads<H: Host>(&mut self) {
        self.barrier = self.tick();
        self.recollections.loads_since_store = 0;
        if !std::mem::take(&mut self.recollections.has_loaded) || self.random.one_in(2) {
            return;
        }
        let bits = self.telling_bits;
        for index in 0..HABITS {
            let Some(place) = self.recollections.habits[index] else { continue };
            if !self.delayed.iter().any(|store| store.place.may_overlap(place, bits)) {
                match read::<H>(place) {
                    Some(value) => _ = self.remember_load(place, value),
                    None => self.recollections.habits[index] = None,
                }
            }
        }
    }
}

/// Reads a place in one access if it lies within 16 aligned bytes, where FEAT_LSE2 asks for that.
fn read<H: Host>(place: Place) -> Option<u64> {
    let block = place.address.align_down(Size::Q128.bytes().into());
    let (end, upper) = (place.address + place.bytes(), block + Place::WORD_BYTES);
    let start: GuestAddr = match end {
        _ if end <= upper => block,
        _ if end <= upper + Place::WORD_BYTES => place.address.min(upper),
        _ => return H::read(place.address, place.bytes() as usize),
    };
    let word = H::read(start, size_of::<u64>())?;
    Some(word >> ((place.address - start) * u64::from(u8::BITS)) & place.size.mask())
}
