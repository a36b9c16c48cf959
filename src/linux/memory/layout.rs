//! Where a guest's mappings go when it leaves the choice to the kernel.
//!
//! The host's kernel puts dbt's own memory at the top of the address space. The guest's goes elsewhere, so that a hole
//! which the guest unmaps is still free when it comes back for it.

use super::ranges::RangeSet;
use crate::address::{GuestAddr, GuestRange};

const GIB: u64 = 1 << 30;
const HUGE_PAGE: u64 = 2 << 20;

/// Left free below each image, for its translated code.
const ROOM_BELOW_IMAGE: u64 = GIB + GIB / 4;
const SLOT_BYTES: u64 = 2 * GIB;
/// Room is plentiful, so a guest that has left many small holes need not pay for a look at each.
const HOLES_TRIED: usize = 64;

pub struct Layout {
    /// The end of the host's user address space.
    pub top: GuestAddr,
    /// Filled from its end down.
    mappings: GuestRange,
    images: GuestRange,
    next_image: GuestAddr,
}

impl Layout {
    /// `random` is an address that the kernel chose. The layout is as random, or as repeatable, as that is.
    pub fn new(stack_top: GuestAddr, random: u64) -> Self {
        let top = stack_top.0.next_power_of_two();
        let slide = random % (top / 64) / HUGE_PAGE * HUGE_PAGE;
        let eighths = |count| GuestAddr(top / 8 * count - slide);
        let images = eighths(3)..eighths(4);
        Self {
            top: GuestAddr(top),
            mappings: eighths(4)..eighths(7),
            next_image: images.start,
            images,
        }
    }

    /// The highest free place, or else the one below all others. Whole huge pages are aligned, as the kernel aligns them.
    pub fn place(&self, used: &RangeSet, length: u64) -> Option<GuestAddr> {
        let alignment = if length.is_multiple_of(HUGE_PAGE) { HUGE_PAGE } else { 1 };
        let (highest, lowest) =
            (used.gaps(&self.mappings).take(HOLES_TRIED), used.free_start(&self.mappings));
        highest.chain([lowest]).chain(used.gaps(&self.mappings)).find_map(|gap| {
            Some(GuestAddr(gap.end.0.checked_sub(length)?).align_down(alignment))
                .filter(|&start| start >= gap.start)
        })
    }

    /// A slot for a program or a library. Slots are taken in turn, so one is reused as late as can be.
    pub fn place_image(&mut self, used: &RangeSet, length: u64) -> Option<GuestAddr> {
        let slots = |from: GuestAddr, to: GuestAddr| {
            (from.0..to.0).step_by(SLOT_BYTES as usize).map(GuestAddr)
        };
        let taken = length.checked_add(ROOM_BELOW_IMAGE)?.checked_next_multiple_of(SLOT_BYTES)?;
        let fits = |&slot: &GuestAddr| {
            taken <= self.images.end - slot && !used.overlaps(&(slot..slot + taken))
        };
        let slot = slots(self.next_image, self.images.end)
            .chain(slots(self.images.start, self.next_image))
            .find(fits)?;
        self.next_image = slot + taken;
        Some(slot + ROOM_BELOW_IMAGE)
    }

    /// Passes over some slots, so that the heap can grow after the latest image.
    pub fn leave_room_for_heap(&mut self) {
        self.next_image = self.next_image
            + ((self.images.end - self.images.start) / 16).next_multiple_of(SLOT_BYTES);
    }
}
