//! The fields of the FPCR and the FPSR.

use super::Format;

/// A rounding mode. The first four are in the order of FPCR.RMode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    NearestEven,
    Up,
    Down,
    TowardZero,
    NearestAway,
    /// Truncates, and sets the last bit if any was lost. A second, narrower rounding is then as
    /// good as a single one.
    Odd,
}

impl Rounding {
    pub const ALL: [Self; 6] =
        [Self::NearestEven, Self::Up, Self::Down, Self::TowardZero, Self::NearestAway, Self::Odd];
}

bitflags::bitflags! {
    /// The floating-point control register.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Fpcr: u32 {
        const FLUSH_HALF_TO_ZERO = 1 << 19;
        const ROUNDING = 3 << 22;
        const FLUSH_TO_ZERO = 1 << 24;
        const DEFAULT_NAN = 1 << 25;
        const ALTERNATIVE_HALF = 1 << 26;
    }

    /// The cumulative exception bits of the FPSR.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Exceptions: u32 {
        const INVALID = 1 << 0;
        const DIVIDE_BY_ZERO = 1 << 1;
        const OVERFLOW = 1 << 2;
        const UNDERFLOW = 1 << 3;
        const INEXACT = 1 << 4;
        const INPUT_DENORMAL = 1 << 7;
    }
}

impl Fpcr {
    pub fn rounding(self) -> Rounding {
        Rounding::ALL
            [((self & Self::ROUNDING).bits() >> Self::ROUNDING.bits().trailing_zeros()) as usize]
    }

    /// Whether subnormal numbers of this format count as zero.
    pub fn flushes(self, format: Format) -> bool {
        self.contains(if format.bits() == 16 {
            Self::FLUSH_HALF_TO_ZERO
        } else {
            Self::FLUSH_TO_ZERO
        })
    }
}
