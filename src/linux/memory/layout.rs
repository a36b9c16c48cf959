//! Chooses addresses for the mappings whose place the guest leaves to the kernel.
//!
//! The host's kernel puts dbt's own memory at the top of the address space. The guest's goes
//! lower down, so that a hole which the guest unmaps is still free when it comes back for it.
//!
//! A new mapping takes the smallest hole that fits. Neighbours then merge into one kernel mapping
//! again, which keeps a busy allocator far from `vm.max_map_count`.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::ranges::RangeSet;
use crate::address::{GuestAddr, GuestRange};

const GIB: u64 = 1 << 30;
pub const HUGE_PAGE: u64 = 2 << 20;
/// Left free below each image, for its translated code.
const ROOM_BELOW_IMAGE: u64 = GIB + GIB / 4;
const SLOT_BYTES: u64 = 2 * GIB;

/// A hole's length and end. The shortest sorts first, and among equals the highest.
type Hole = (u64, Reverse<GuestAddr>);

pub struct Layout {
    /// The end of the host's user address space.
    pub top: GuestAddr,
    /// Every address that is the guest's.
    used: RangeSet,
    /// The part of the address space for ordinary mappings.
    mappings: GuestRange,
    /// The gaps that `used` leaves in `mappings`.
    holes: BTreeSet<Hole>,
    /// The part for programs and libraries.
    images: GuestRange,
    next_image: GuestAddr,
    /// The part for the images after the first, if the first must lie elsewhere.
    later_images: Option<GuestRange>,
}

impl Layout {
    /// `random` is an address that the kernel chose, so the layout is randomized only if the
    /// kernel's is.
    pub fn new(stack_top: GuestAddr, random: u64) -> Self {
        let top = stack_top.0.next_power_of_two();
        let slide = random % (top / 64) / HUGE_PAGE * HUGE_PAGE;
        let eighths = |count| GuestAddr(top / 8 * count - slide);
        let (images, mappings) = (eighths(3)..eighths(4), eighths(4)..eighths(7));
        Self::with_parts(GuestAddr(top), mappings, images)
    }

    /// The layout of a kernel with 42 address bits, which ThreadSanitizer knows and which fits in
    /// every 47-bit host. Its runtime expects the program in one small window, and all else in the
    /// top 64 GiB.
    pub fn for_race_detector() -> Self {
        const TOP: u64 = 1 << 42;
        const PROGRAM: u64 = 0x2aa << 32;
        let below_top = |gib: u64| GuestAddr(TOP - gib * GIB);
        let program = GuestAddr(PROGRAM)..GuestAddr(PROGRAM + 2 * SLOT_BYTES);
        let layout = Self::with_parts(below_top(0), below_top(48)..below_top(0), program);
        Self { later_images: Some(below_top(64)..below_top(48)), ..layout }
    }

    fn with_parts(top: GuestAddr, mappings: GuestRange, images: GuestRange) -> Self {
        Self {
            top,
            used: RangeSet::default(),
            holes: [hole(mappings.clone())].into(),
            mappings,
            next_image: images.start,
            images,
            later_images: None,
        }
    }

    /// No mapping that a layout places lies above this address.
    pub fn start_of_hosts_part(stack_top: GuestAddr) -> GuestAddr {
        GuestAddr(stack_top.0.next_power_of_two() / 8 * 7)
    }

    pub fn used(&self) -> &RangeSet {
        &self.used
    }

    pub fn occupy(&mut self, range: GuestRange) {
        self.change(range, RangeSet::insert);
    }

    pub fn vacate(&mut self, range: GuestRange) {
        self.change(range, RangeSet::remove);
    }

    /// Applies `edit` to `range`, and indexes again the holes that touch it.
    fn change(&mut self, range: GuestRange, edit: fn(&mut RangeSet, GuestRange)) {
        let widened = self.used.with_adjacent_gaps(&range);
        let nearby = widened.start.max(self.mappings.start)..widened.end.min(self.mappings.end);
        if nearby.is_empty() {
            return edit(&mut self.used, range);
        }
        self.used.gaps(&nearby).for_each(|gap| _ = self.holes.remove(&hole(gap)));
        edit(&mut self.used, range);
        self.holes.extend(self.used.gaps(&nearby).map(hole));
    }

    /// The top of the smallest hole that fits. A whole number of huge pages is aligned to one, as
    /// the kernel aligns it.
    pub fn place(&self, length: u64) -> Option<GuestAddr> {
        let alignment = if length.is_multiple_of(HUGE_PAGE) { HUGE_PAGE } else { 1 };
        let smallest = |least| self.holes.range((least, Reverse(self.top))..).next();
        let fit = |&(room, Reverse(end)): &Hole| {
            let start = GuestAddr(end.0 - length).align_down(alignment);
            (end - start <= room).then_some(start)
        };
        fit(smallest(length)?).or_else(|| fit(smallest(length + alignment)?))
    }

    /// The host would not map `range`, which [`Self::place`] chose, so dbt's own memory lies
    /// there. That happens where the address space is small. Mappings stay below it from now on.
    pub fn avoid(&mut self, range: &GuestRange) {
        self.mappings.end = self.mappings.end.min(range.start);
        self.holes = self.used.gaps(&self.mappings).map(hole).collect();
    }

    /// A slot for a program or a library. Slots are taken in turn, so one is reused as late as
    /// possible.
    pub fn place_image(&mut self, length: u64) -> Option<GuestAddr> {
        let slots = |from: GuestAddr, to: GuestAddr| {
            (from.0..to.0).step_by(SLOT_BYTES as usize).map(GuestAddr)
        };
        let taken = length.checked_add(ROOM_BELOW_IMAGE)?.checked_next_multiple_of(SLOT_BYTES)?;
        let fits = |&slot: &GuestAddr| {
            taken <= self.images.end - slot && !self.used.overlaps(&(slot..slot + taken))
        };
        let slot = slots(self.next_image, self.images.end)
            .chain(slots(self.images.start, self.next_image))
            .find(fits)?;
        self.next_image = slot + taken;
        Some(slot + ROOM_BELOW_IMAGE)
    }

    /// Skips some slots, so that the heap can grow after the latest image.
    pub fn leave_room_for_heap(&mut self) {
        if let Some(images) = self.later_images.take() {
            (self.next_image, self.images) = (images.start, images);
            return;
        }
        let room = (self.images.end - self.images.start) / 16;
        self.next_image = self.next_image + room.next_multiple_of(SLOT_BYTES);
    }
}

fn hole(gap: GuestRange) -> Hole {
    (gap.end - gap.start, Reverse(gap.end))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: u64 = 4096;

    fn with_address_bits(bits: u32) -> Layout {
        Layout::new(GuestAddr((1 << bits) - PAGE), 0x1234_5678_9000)
    }

    #[test]
    fn the_index_of_holes_follows_every_change() {
        let (mut layout, mut random) = (with_address_bits(47), fastrand::Rng::with_seed(1));
        for step in 0..5000 {
            let edge = [layout.mappings.start, layout.mappings.end][random.usize(..2)];
            let start = edge.offset(random.i64(-40..40) * PAGE as i64);
            let range = start..start + random.u64(0..8) * PAGE;
            if step % 2 == 0 {
                layout.occupy(range)
            } else {
                layout.vacate(range)
            }
            assert_eq!(layout.holes, layout.used.gaps(&layout.mappings).map(hole).collect());
        }
    }

    #[test]
    fn everything_fits_in_39_bits() {
        let mut layout = with_address_bits(39);
        let images: Vec<_> = std::iter::from_fn(|| {
            layout.place_image(GIB / 2).inspect(|&start| layout.occupy(start..start + GIB / 2))
        })
        .collect();
        assert_eq!(images.len(), 32);
        let start = layout.place(64 * GIB).unwrap();
        assert!(images.iter().all(|&image| image < start) && start + 64 * GIB < GuestAddr(1 << 39));
        layout.avoid(&(start..start + 64 * GIB));
        assert_eq!(layout.place(PAGE), Some(start.offset(-(PAGE as i64))));
    }
}
