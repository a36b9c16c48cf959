//! How the granules of the thread's state are numbered.
//!
//! Each scalable register and each predicate has a *slot*, with a granule for each 128 bits of its
//! length. Four granules of a slot lie together, so that one wide access can move them. The first
//! four of all slots come first, so a vector of up to 512 bits touches little memory.

use super::GuestReg;

/// The first 32 are those of Z0 to Z31.
pub const SLOTS: usize = 64;
/// The most granules that one operation can have.
pub const TOGETHER: usize = 4;

/// Bit `n` of this granule says that Zn is zero beyond Vn. Whatever may write something else there
/// must clear it.
pub const KNOWN_ZERO: u32 = index(50, 0) as u32;

pub const fn index(slot: u32, granule: usize) -> usize {
    (granule / TOGETHER * SLOTS + slot as usize) * TOGETHER + granule % TOGETHER
}

/// The first granule of Zn is Vn, so its place in memory holds only a copy, on its way to or from
/// an `Execute`. In a block that has none, it means nothing. This gives the register of such a place.
pub fn copied_register(index: u32) -> Option<GuestReg> {
    let slot = index / TOGETHER as u32;
    (index.is_multiple_of(TOGETHER as u32) && slot < 32).then(|| GuestReg::v(slot))
}

/// The number of the Z register, if this is one of its granules beyond the first.
pub fn upper_part_of(index: u32) -> Option<usize> {
    let slot = index as usize / TOGETHER % SLOTS;
    (slot < 32 && copied_register(index).is_none()).then_some(slot)
}
