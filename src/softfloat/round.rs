//! Making results: `FPRound` and `FPRoundInt`.

use super::real::Real;
use super::unpack::Kind;
use super::{Exceptions, Fpu, Rounding};

impl Fpu {
    pub(super) fn round(&mut self, value: Real) -> u64 {
        self.round_by(value, self.control.rounding())
    }

    pub(super) fn round_by(&mut self, value: Real, rounding: Rounding) -> u64 {
        let format = self.format;
        let sign = format.zero(value.negative);
        if value.is_zero() {
            return sign;
        }
        // Arm decides whether a result is tiny before it rounds, and x86 after.
        let tiny = value.log2() < format.min_exponent();
        if tiny && self.control.flushes(format) {
            return self.raising(Exceptions::UNDERFLOW, sign);
        }
        let exponent = value.log2().max(format.min_exponent());
        let significand =
            value.scaled(format.fraction_bits() as i32 - exponent).to_integer(rounding);
        // The leading bit adds one to the exponent field, and so does a carry out of the rounding.
        let magnitude = (((exponent - format.min_exponent()) as u128) << format.fraction_bits())
            + significand.magnitude;
        if magnitude > format.largest(false).into() {
            return self.overflow(value.negative, rounding);
        }
        if significand.inexact {
            self.raised |= if tiny {
                Exceptions::INEXACT | Exceptions::UNDERFLOW
            } else {
                Exceptions::INEXACT
            };
        }
        sign | magnitude as u64
    }

    pub(super) fn overflow(&mut self, negative: bool, rounding: Rounding) -> u64 {
        let format = self.format;
        if !format.has_specials() {
            return self.raising(Exceptions::INVALID, format.largest(negative));
        }
        let to_infinity = match rounding {
            Rounding::NearestEven | Rounding::NearestAway => true,
            Rounding::Up => !negative,
            Rounding::Down => negative,
            Rounding::TowardZero | Rounding::Odd => false,
        };
        let result = if to_infinity { format.infinity(negative) } else { format.largest(negative) };
        self.raising(Exceptions::OVERFLOW | Exceptions::INEXACT, result)
    }

    /// Rounds to an integer in the same format. Only if `exact` does a change of value raise an
    /// exception.
    pub fn round_to_integral(&mut self, operand: u64, rounding: Rounding, exact: bool) -> u64 {
        self.unless_nan([operand], |fpu, [operand]| {
            if operand.kind != Kind::Number || operand.value().exponent >= 0 {
                return operand.bits;
            }
            let integer = operand.value().to_integer(rounding);
            if exact && integer.inexact {
                fpu.raised |= Exceptions::INEXACT;
            }
            fpu.round(Real { negative: operand.is_negative(), ..Real::positive(integer.magnitude) })
        })
    }
}
