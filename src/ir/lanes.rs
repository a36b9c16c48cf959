//! The inline parameters of the integer vector operations.

use std::ops::RangeInclusive;

use super::detail::detail_enum;
use super::types::{Size, Type};

/// The FPSR's sticky flag that an operation has saturated.
pub const FPSR_QC: u32 = 1 << 27;

detail_enum! {
    /// How the bits of a lane are read.
    pub enum Sign { Signed, Unsigned }
}

impl Sign {
    /// The numbers that a lane can hold.
    pub fn range(self, lane: Size) -> RangeInclusive<i128> {
        let count = 1 << lane.bits();
        match self {
            Self::Signed => -count / 2..=count / 2 - 1,
            Self::Unsigned => 0..=count - 1,
        }
    }
}

detail_enum! {
    /// How an operand is read, and to which range the result is clamped.
    pub enum Saturation { Signed, Unsigned, SignedToUnsigned }
}

impl Saturation {
    pub fn operand(self) -> Sign {
        if self == Self::Unsigned { Sign::Unsigned } else { Sign::Signed }
    }

    pub fn result(self) -> Sign {
        if self == Self::Signed { Sign::Signed } else { Sign::Unsigned }
    }
}

detail_enum! {
    /// Which 64 bits of a register a widening operation reads.
    pub enum Half { Low, High }
}

detail_enum! {
    pub enum Halving { Sum, RoundedSum, Difference }
}

detail_enum! {
    /// A comparison of lanes. `Greater` is signed and `Higher` unsigned. `Test` holds if the lanes
    /// have a set bit in common.
    pub enum Comparison { Equal, Greater, GreaterOrEqual, Higher, HigherOrSame, Test }
}

detail_enum! {
    /// Which bits of a lane to count. `LeadingSigns` does not count the sign bit itself.
    pub enum BitCount { Ones, LeadingZeros, LeadingSigns }
}

detail_enum! {
    /// How two lanes of one vector are combined.
    pub enum Reduction { Add, SignedMin, SignedMax, UnsignedMin, UnsignedMax }
}

impl Reduction {
    pub fn sign(self) -> Sign {
        if matches!(self, Self::SignedMin | Self::SignedMax) {
            Sign::Signed
        } else {
            Sign::Unsigned
        }
    }
}

detail_enum! {
    /// A way to interleave two vectors, as Arm's `zip`, `uzp` and `trn` do.
    pub enum Permutation { Zip1, Zip2, Unzip1, Unzip2, Transpose1, Transpose2 }
}

impl Permutation {
    /// The operand, and the lane in it, that a lane of the result comes from.
    pub fn source(self, ty: Type, lane: u32) -> (usize, u32) {
        let (lanes, second) = (ty.lanes(), self as u32 % 2);
        let (operand, source) = match self {
            Self::Zip1 | Self::Zip2 => (lane % 2, (lane + second * lanes) / 2),
            Self::Unzip1 | Self::Unzip2 => (2 * lane / lanes, (2 * lane + second) % lanes),
            Self::Transpose1 | Self::Transpose2 => (lane % 2, lane / 2 * 2 + second),
        };
        (operand as usize, source)
    }
}

detail_enum! {
    pub enum Cipher { Encrypt, Decrypt }
}

detail_enum! {
    /// How a round of SHA-1 mixes three words.
    pub enum Sha1Function { Choose, Parity, Majority }
}

detail_enum! {
    /// One half of SHA-256's working variables.
    pub enum Sha256Part { Abcd, Efgh }
}

/// A vector with these low bits in every lane.
pub const fn splat(lane: Size, bits: u64) -> u128 {
    const ONES: [u128; 4] = {
        let all = u128::MAX;
        [
            all / u8::MAX as u128,
            all / u16::MAX as u128,
            all / u32::MAX as u128,
            all / u64::MAX as u128,
        ]
    };
    ONES[lane as usize] * (bits & lane.mask()) as u128
}
