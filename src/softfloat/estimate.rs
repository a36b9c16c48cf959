//! The estimate instructions, whose nine result bits the architecture defines exactly.

use super::real::Real;
use super::unpack::Kind;
use super::{Exceptions, Fpu};

/// The width of an estimate, and of the part of the operand that it depends on.
const PRECISION: u32 = 9;

/// `RecipEstimate`: from 256..512, in steps of 1/512, to 256..512, in steps of 1/256.
fn reciprocal(steps: u32) -> u32 {
    let midpoint = 2 * steps + 1;
    ((1 << 19) / midpoint).div_ceil(2)
}

/// `RecipSqrtEstimate`: from 128..512, in steps of 1/512, to 256..512, in steps of 1/256.
fn reciprocal_sqrt(steps: u32) -> u32 {
    let midpoint = if steps < 256 { 2 * steps + 1 } else { 2 * (steps | 1) };
    (((1 << 28) - 1) / midpoint).isqrt().div_ceil(2)
}

/// `urecpe`. The operand is a fixed-point number below one, and the result one below two.
pub fn unsigned_reciprocal_estimate(operand: u32) -> u32 {
    unsigned_estimate(operand, 256, reciprocal)
}

pub fn unsigned_reciprocal_sqrt_estimate(operand: u32) -> u32 {
    unsigned_estimate(operand, 128, reciprocal_sqrt)
}

fn unsigned_estimate(operand: u32, fewest_steps: u32, estimate: fn(u32) -> u32) -> u32 {
    let unused = u32::BITS - PRECISION;
    let steps = operand >> unused;
    if steps < fewest_steps { u32::MAX } else { estimate(steps) << unused }
}

impl Fpu {
    pub fn reciprocal_estimate(&mut self, operand: u64) -> u64 {
        self.unless_nan([operand], |fpu, [operand]| {
            let (format, value) = (fpu.format, operand.value());
            match operand.kind {
                Kind::Infinity => format.zero(value.negative),
                Kind::Zero => {
                    fpu.raising(Exceptions::DIVIDE_BY_ZERO, format.infinity(value.negative))
                }
                // The estimate fits even a subnormal result exactly, so rounding only handles
                // overflow and flushing.
                _ => fpu.round_estimate(
                    value.negative,
                    reciprocal(value.leading_bits(PRECISION)),
                    -1 - value.log2(),
                ),
            }
        })
    }

    pub fn reciprocal_sqrt_estimate(&mut self, operand: u64) -> u64 {
        self.unless_nan([operand], |fpu, [operand]| {
            let value = operand.value();
            match operand.kind {
                Kind::Zero => {
                    fpu.raising(Exceptions::DIVIDE_BY_ZERO, fpu.format.infinity(value.negative))
                }
                _ if value.negative => fpu.invalid(),
                Kind::Infinity => 0,
                _ => {
                    // An even power of two brings the operand between a quarter and one.
                    let below_half = value.log2() % 2 == 0;
                    let steps = value.leading_bits(PRECISION - u32::from(below_half));
                    fpu.round_estimate(
                        false,
                        reciprocal_sqrt(steps),
                        (-1 - value.log2()).div_euclid(2),
                    )
                }
            }
        })
    }

    fn round_estimate(&mut self, negative: bool, estimate: u32, log2: i32) -> u64 {
        self.round(Real {
            negative,
            significand: estimate.into(),
            exponent: log2 - (PRECISION as i32 - 1),
        })
    }

    /// `FPRecpX`: a power of two that scales the operand to near one.
    pub fn reciprocal_exponent(&mut self, operand: u64) -> u64 {
        self.unless_nan([operand], |fpu, [operand]| {
            let format = fpu.format;
            let inverted = !operand.bits & format.exponent_mask();
            format.zero(operand.is_negative()) | inverted.min(format.power_of_two(format.bias()))
        })
    }
}
