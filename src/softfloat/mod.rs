//! Arm's floating point, bit for bit, in integer arithmetic.
//!
//! IEEE 754 leaves much open, and hosts fill the gaps differently: which NaN survives, whether a
//! result is tiny before or after rounding, what an out-of-range conversion gives. This module
//! follows the Arm manual's pseudocode (`FPAdd`, `FPRound` and so on) for every format and FPCR
//! mode. It uses no host floating point, so the host's rounding mode cannot reach it and the host's
//! flags are left as they were.
//!
//! A number is its encoding, in the low bits of a `u64`.

mod arithmetic;
mod control;
mod convert;
mod estimate;
mod format;
mod real;
mod round;
#[cfg(test)]
mod tests;
mod unpack;

pub use control::{Exceptions, Fpcr, Rounding};
pub use convert::Fixed;
pub use estimate::{unsigned_reciprocal_estimate, unsigned_reciprocal_sqrt_estimate};
pub use format::Format;

/// Computes in one format under one FPCR, and gathers the exceptions.
pub struct Fpu {
    format: Format,
    control: Fpcr,
    raised: Exceptions,
}

impl Fpu {
    pub fn new(format: Format, control: Fpcr) -> Self {
        Self { format, control, raised: Exceptions::empty() }
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn raised(&self) -> Exceptions {
        self.raised
    }

    /// Passes a result through, raising exceptions on the way.
    fn raising(&mut self, exceptions: Exceptions, result: u64) -> u64 {
        self.raised |= exceptions;
        result
    }

    fn invalid(&mut self) -> u64 {
        self.raising(Exceptions::INVALID, self.format.default_nan())
    }
}
