//! The state of the Scalable Vector Extension, and how it is laid out in memory.
//!
//! A vector is 1 to 16 *granules* of 128 bits. The first granule of Zn is Vn, which the register
//! allocator places. The others, and the predicates, stay in the thread's [`Granules`]. A predicate
//! has one bit for each byte of a vector. It is kept with a whole byte for each bit, all ones or
//! zero, so that the vector operations serve for predicates too.

use zerocopy::IntoBytes;

pub use crate::ir::granules::index as granule_index;
use crate::ir::granules::{KNOWN_ZERO, SLOTS};

pub const GRANULE_BYTES: usize = 16;
pub const MOST_GRANULES: usize = 16;

/// The slot of P0, which the other 15 predicates follow.
pub const PREDICATES: u32 = 32;
/// The slot of the first-fault register.
pub const FFR: u32 = PREDICATES + 16;
/// A slot for a predicate that one instruction makes for itself.
pub const SCRATCH: u32 = FFR + 1;
const _: () = assert!(granule_index(SCRATCH, 0) < KNOWN_ZERO as usize);

/// `ir/granules.rs` has their order.
pub type Granules = [u128; SLOTS * MOST_GRANULES];

/// A power of two from 128 to 2048 bits, as the architecture now allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct VectorLength(u8);

impl VectorLength {
    pub const SHORTEST: Self = Self(1);
    pub const LONGEST: Self = Self(MOST_GRANULES as u8);

    pub const fn of_bytes(bytes: usize) -> Option<Self> {
        let granules = bytes / GRANULE_BYTES;
        let is_valid = bytes.is_power_of_two() && granules >= 1 && granules <= MOST_GRANULES;
        if is_valid { Some(Self(granules as u8)) } else { None }
    }

    /// The longest that has no more bytes than this, or else the shortest.
    pub fn at_most(bytes: usize) -> Self {
        Self(1 << (bytes / GRANULE_BYTES).clamp(1, MOST_GRANULES).ilog2())
    }

    pub const fn granules(self) -> usize {
        self.0 as usize
    }

    pub const fn bytes(self) -> usize {
        self.granules() * GRANULE_BYTES
    }

    /// The size of [`pack`]'s image.
    pub const fn image_bytes(self) -> usize {
        32 * self.bytes() + (FFR + 1 - PREDICATES) as usize * self.bytes() / 8
    }
}

/// `DecodePredCount`: how many of `lanes` a pattern such as `vl4` or `mul3` selects.
pub fn pattern_count(pattern: u32, lanes: usize) -> usize {
    let wanted = match pattern {
        0 | 31 => lanes,
        1..=8 => pattern as usize,
        9..=13 => 16 << (pattern - 9),
        29 => lanes - lanes % 4,
        30 => lanes - lanes % 3,
        14..=28 | 32.. => 0,
    };
    if wanted <= lanes { wanted } else { 0 }
}

/// Z0 to Z31, P0 to P15 and FFR, end to end, as signal frames and gdb have them.
pub fn pack(v: &[u128; 32], granules: &Granules, length: VectorLength) -> Vec<u8> {
    let mut image = Vec::with_capacity(length.image_bytes());
    for slot in 0..=FFR {
        for granule in 0..length.granules() {
            let held = &granules[granule_index(slot, granule)];
            match v.get(slot as usize) {
                Some(low) => image.extend(if granule == 0 { low } else { held }.as_bytes()),
                None => {
                    let bits = held
                        .as_bytes()
                        .iter()
                        .rfold(0u16, |bits, byte| bits << 1 | u16::from(byte & 1));
                    image.extend(bits.to_le_bytes());
                }
            }
        }
    }
    image
}

/// The reverse of [`pack`]. It stops where the image ends.
pub fn unpack(mut image: &[u8], v: &mut [u128; 32], granules: &mut Granules, length: VectorLength) {
    for slot in 0..=FFR {
        for granule in 0..length.granules() {
            let size = if slot < PREDICATES { GRANULE_BYTES } else { GRANULE_BYTES / 8 };
            let Some(bytes) = image.split_off(..size) else { return };
            let held = &mut granules[granule_index(slot, granule)];
            match v.get_mut(slot as usize) {
                Some(low) => {
                    if granule == 0 { low } else { held }.as_mut_bytes().copy_from_slice(bytes)
                }
                None => {
                    let byte = |index: usize| (bytes[index / 8] >> (index % 8) & 1) * u8::MAX;
                    *held = u128::from_le_bytes(std::array::from_fn(byte));
                }
            }
        }
    }
}

/// Zeroes all of the state but the V registers, as a syscall does.
pub fn clear(granules: &mut Granules, length: VectorLength) {
    for granule in 0..length.granules() {
        let slots = if granule == 0 { PREDICATES } else { 0 }..=FFR;
        slots.for_each(|slot| granules[granule_index(slot, granule)] = 0);
    }
}

/// Zeroes every granule past this length.
pub fn truncate(granules: &mut Granules, length: VectorLength) {
    for granule in length.granules()..MOST_GRANULES {
        (0..=SCRATCH).for_each(|slot| granules[granule_index(slot, granule)] = 0);
    }
}
