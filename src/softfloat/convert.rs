//! Conversions between formats, and to and from integers.

use std::ops::RangeInclusive;

use super::real::Real;
use super::unpack::{Kind, Operand};
use super::{Exceptions, Format, Fpcr, Fpu, Rounding};

/// A fixed-point format. An integer has no fraction bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fixed {
    pub bits: u32,
    pub fraction_bits: u32,
    pub signed: bool,
}

impl Fixed {
    fn range(self) -> RangeInclusive<i128> {
        let limit = 1 << (self.bits - u32::from(self.signed));
        if self.signed { -limit..=limit - 1 } else { 0..=limit - 1 }
    }

    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }
}

impl Fpu {
    /// `FPConvert`, from this unit's format.
    pub fn convert(&mut self, operand: u64, to: Format, rounding: Rounding) -> u64 {
        let (mut source, mut target) = (self.converter(self.format), self.converter(to));
        let operand = source.unpack(operand);
        let result = match operand.kind {
            Kind::Zero | Kind::Number => target.round_by(operand.value(), rounding),
            Kind::Infinity if target.format.has_specials() => to.infinity(operand.is_negative()),
            Kind::Infinity => target.overflow(operand.is_negative(), rounding),
            Kind::QuietNan | Kind::SignallingNan => target.convert_nan(operand, self.format),
        };
        self.raising(source.raised | target.raised, result)
    }

    /// A unit for one side of a conversion between formats. Only those conversions obey AHP, and
    /// they ignore FZ16.
    fn converter(&self, format: Format) -> Self {
        let alternative = format == Format::HALF && self.control.contains(Fpcr::ALTERNATIVE_HALF);
        Self::new(
            if alternative { Format::ALTERNATIVE_HALF } else { format },
            self.control - Fpcr::FLUSH_HALF_TO_ZERO,
        )
    }

    fn convert_nan(&mut self, nan: Operand, from: Format) -> u64 {
        let to = self.format;
        let payload = nan.bits << (64 - from.fraction_bits()) >> (64 - to.fraction_bits());
        match self.propagate_nan(&[Operand {
            bits: to.infinity(nan.is_negative()) | payload,
            format: to,
            ..nan
        }]) {
            Some(result) if to.has_specials() => result,
            _ => self.raising(Exceptions::INVALID, to.zero(nan.is_negative())),
        }
    }

    /// `FPToFixed`: saturates, and gives zero for a NaN.
    pub fn convert_to_fixed(&mut self, operand: u64, to: Fixed, rounding: Rounding) -> u64 {
        const OUT_OF_RANGE: u128 = 1 << 64;
        let operand = self.unpack(operand);
        if operand.is_nan() {
            return self.raising(Exceptions::INVALID, 0);
        }
        let integer = operand.value().scaled(to.fraction_bits as i32).to_integer(rounding);
        let magnitude = if operand.kind == Kind::Infinity {
            OUT_OF_RANGE
        } else {
            integer.magnitude.min(OUT_OF_RANGE)
        };
        let value = if operand.is_negative() { -(magnitude as i128) } else { magnitude as i128 };
        let saturated = value.clamp(*to.range().start(), *to.range().end());
        if saturated != value {
            self.raised |= Exceptions::INVALID;
        } else if integer.inexact {
            self.raised |= Exceptions::INEXACT;
        }
        saturated as u64 & to.mask()
    }

    /// `FixedToFP`.
    pub fn convert_from_fixed(&mut self, operand: u64, from: Fixed) -> u64 {
        let negative = from.signed && operand >> (from.bits - 1) & 1 != 0;
        let magnitude = if negative { operand.wrapping_neg() } else { operand } & from.mask();
        self.round(Real {
            negative,
            significand: magnitude.into(),
            exponent: -(from.fraction_bits as i32),
        })
    }
}
