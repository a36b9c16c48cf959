//! Finite numbers with more precision than any format has: the manual's `real`.
//!
//! A product is exact. A sum, quotient or root keeps at least 62 good bits, and sets its last bit
//! if it dropped any more. That is all that rounding to 53 bits or fewer needs to know.

use std::cmp::Ordering;
use std::ops::{Add, Div, Mul};

use super::Rounding;

/// Plus or minus `significand * 2^exponent`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Real {
    pub negative: bool,
    pub significand: u128,
    pub exponent: i32,
}

/// The magnitude of a number that has been rounded to an integer.
pub(super) struct Integer {
    pub magnitude: u128,
    pub inexact: bool,
}

impl Real {
    /// Where operands put their leading bit, leaving room for a carry.
    const LEADING_BIT: u32 = 125;

    pub fn positive(integer: u128) -> Self {
        Self { negative: false, significand: integer, exponent: 0 }
    }

    pub fn is_zero(self) -> bool {
        self.significand == 0
    }

    /// Multiplies by a power of two.
    pub fn scaled(self, exponent: i32) -> Self {
        Self { exponent: self.exponent + exponent, ..self }
    }

    /// The exponent of the leading bit of a number other than zero.
    pub fn log2(self) -> i32 {
        self.exponent + self.significand.ilog2() as i32
    }

    /// The leading `count` bits of a number other than zero.
    pub fn leading_bits(self, count: u32) -> u32 {
        (self.significand << self.significand.leading_zeros() >> (u128::BITS - count)) as u32
    }

    /// The same number, with its leading bit moved up to position `bit`.
    fn normalized(self, bit: u32) -> Self {
        let shift = bit - self.significand.ilog2();
        Self {
            significand: self.significand << shift,
            exponent: self.exponent - shift as i32,
            ..self
        }
    }

    /// The square root of a positive number.
    pub fn sqrt(self) -> Self {
        let odd = self.normalized(Self::LEADING_BIT).exponent & 1;
        let square = self.normalized(Self::LEADING_BIT + odd as u32);
        let root = square.significand.isqrt();
        Self::positive(root | u128::from(root * root != square.significand))
            .scaled(square.exponent / 2)
    }

    /// Rounds to an integer. A magnitude that does not fit 128 bits saturates.
    pub fn to_integer(self, rounding: Rounding) -> Integer {
        let shift = self.exponent.unsigned_abs();
        if self.exponent >= 0 {
            let fits = self.is_zero() || shift <= self.significand.leading_zeros();
            let magnitude = if fits { self.significand.unbounded_shl(shift) } else { u128::MAX };
            return Integer { magnitude, inexact: false };
        }
        let whole = self.significand.unbounded_shr(shift);
        let rest = self.significand - whole.unbounded_shl(shift);
        let against_half =
            1u128.checked_shl(shift - 1).map_or(Ordering::Less, |half| rest.cmp(&half));
        let (inexact, even) = (rest != 0, whole.is_multiple_of(2));
        let away_from_zero = match rounding {
            Rounding::NearestEven => against_half.is_gt() || against_half.is_eq() && !even,
            Rounding::NearestAway => against_half.is_ge(),
            Rounding::Up => inexact && !self.negative,
            Rounding::Down => inexact && self.negative,
            Rounding::TowardZero => false,
            Rounding::Odd => inexact && even,
        };
        Integer { magnitude: whole + u128::from(away_from_zero), inexact }
    }
}

impl Add for Real {
    type Output = Self;

    /// The caller must choose the sign of a zero sum, which depends on the rounding mode.
    fn add(self, other: Self) -> Self {
        if self.is_zero() || other.is_zero() {
            return if self.is_zero() { other } else { self };
        }
        let (a, b) = (self.normalized(Self::LEADING_BIT), other.normalized(Self::LEADING_BIT));
        let (large, small) = if (a.exponent, a.significand) >= (b.exponent, b.significand) {
            (a, b)
        } else {
            (b, a)
        };
        let aligned = small.scaled(-large.exponent).to_integer(Rounding::Odd).magnitude;
        let significand = if large.negative == small.negative {
            large.significand + aligned
        } else {
            large.significand - aligned
        };
        Self { significand, ..large }
    }
}

impl Mul for Real {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let negative = self.negative != other.negative;
        Self {
            negative,
            significand: self.significand * other.significand,
            exponent: self.exponent + other.exponent,
        }
    }
}

impl Div for Real {
    type Output = Self;

    /// Neither the dividend nor the divisor may be zero.
    fn div(self, divisor: Self) -> Self {
        let dividend = self.normalized(Self::LEADING_BIT);
        let quotient = dividend.significand / divisor.significand;
        Self {
            negative: dividend.negative != divisor.negative,
            significand: quotient
                | u128::from(quotient * divisor.significand != dividend.significand),
            exponent: dividend.exponent - divisor.exponent,
        }
    }
}
