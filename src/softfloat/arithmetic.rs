//! Arithmetic and comparison.

use std::cmp::Ordering;

use super::real::Real;
use super::unpack::{Kind, Operand};
use super::{Exceptions, Fpu, Rounding};

/// An unrounded number that may be infinite.
#[derive(Clone, Copy)]
struct Term {
    infinite: bool,
    value: Real,
}

impl Term {
    fn of(operand: Operand) -> Self {
        Self { infinite: operand.kind == Kind::Infinity, value: operand.value() }
    }

    /// The exact product, or `None` for infinity times zero, which is invalid.
    fn product(a: Operand, b: Operand) -> Option<Self> {
        let either = |kind| a.kind == kind || b.kind == kind;
        let infinite = either(Kind::Infinity);
        (!(infinite && either(Kind::Zero)))
            .then_some(Self { infinite, value: a.value() * b.value() })
    }

    fn negated(self) -> Self {
        Self { value: Real { negative: !self.value.negative, ..self.value }, ..self }
    }

    fn scaled(self, exponent: i32) -> Self {
        Self { value: self.value.scaled(exponent), ..self }
    }
}

impl Fpu {
    pub fn add(&mut self, a: u64, b: u64) -> u64 {
        self.unless_nan([a, b], |fpu, [a, b]| fpu.round_sum(Term::of(a), Term::of(b)))
    }

    pub fn sub(&mut self, a: u64, b: u64) -> u64 {
        self.unless_nan([a, b], |fpu, [a, b]| fpu.round_sum(Term::of(a), Term::of(b).negated()))
    }

    pub fn mul(&mut self, a: u64, b: u64) -> u64 {
        self.unless_nan([a, b], |fpu, [a, b]| match Term::product(a, b) {
            Some(product) => fpu.round_term(product),
            None => fpu.invalid(),
        })
    }

    /// `FPMulX`: infinity times zero is two.
    pub fn mul_extended(&mut self, a: u64, b: u64) -> u64 {
        self.unless_nan([a, b], |fpu, [a, b]| match Term::product(a, b) {
            Some(product) => fpu.round_term(product),
            None => {
                fpu.format.zero(a.is_negative() != b.is_negative()) | fpu.format.power_of_two(1)
            }
        })
    }

    /// `addend + a * b`, rounded once.
    pub fn mul_add(&mut self, addend: u64, a: u64, b: u64) -> u64 {
        let operands @ [addend, a, b] = [addend, a, b].map(|bits| self.unpack(bits));
        let is_undefined =
            matches!((a.kind, b.kind), (Kind::Infinity, Kind::Zero) | (Kind::Zero, Kind::Infinity));
        // Infinity times zero gives the default NaN, even if the addend is a quiet NaN.
        let nan = self
            .propagate_nan(&operands)
            .filter(|_| !is_undefined || addend.kind == Kind::SignallingNan);
        nan.unwrap_or_else(|| match Term::product(a, b) {
            Some(product) => self.round_sum(Term::of(addend), product),
            None => self.invalid(),
        })
    }

    /// `2 - a * b`, the factor of a Newton-Raphson step towards a reciprocal.
    pub fn reciprocal_step(&mut self, a: u64, b: u64) -> u64 {
        self.newton_step(2, a, b, 0)
    }

    /// `(3 - a * b) / 2`, the factor of a step towards a reciprocal square root.
    pub fn reciprocal_sqrt_step(&mut self, a: u64, b: u64) -> u64 {
        self.newton_step(3, a, b, -1)
    }

    /// `(constant - a * b) * 2^scale`, rounded once, with infinity times zero taken as zero.
    fn newton_step(&mut self, constant: u128, a: u64, b: u64, scale: i32) -> u64 {
        let constant = Term { infinite: false, value: Real::positive(constant).scaled(scale) };
        self.unless_nan([a ^ self.format.sign_bit(), b], |fpu, [a, b]| match Term::product(a, b) {
            Some(product) => fpu.round_sum(constant, product.scaled(scale)),
            None => fpu.round_term(constant),
        })
    }

    /// `FPScale`: multiplies by a power of two.
    pub fn scale(&mut self, operand: u64, exponent: i32) -> u64 {
        self.unless_nan([operand], |fpu, [operand]| {
            fpu.round_term(Term::of(operand).scaled(exponent))
        })
    }

    pub fn div(&mut self, a: u64, b: u64) -> u64 {
        self.unless_nan([a, b], |fpu, [a, b]| {
            let negative = a.is_negative() != b.is_negative();
            match (a.kind, b.kind) {
                (Kind::Infinity, Kind::Infinity) | (Kind::Zero, Kind::Zero) => fpu.invalid(),
                (Kind::Infinity, _) => fpu.format.infinity(negative),
                (_, Kind::Zero) => {
                    fpu.raising(Exceptions::DIVIDE_BY_ZERO, fpu.format.infinity(negative))
                }
                (Kind::Zero, _) | (_, Kind::Infinity) => fpu.format.zero(negative),
                _ => fpu.round(a.value() / b.value()),
            }
        })
    }

    pub fn sqrt(&mut self, operand: u64) -> u64 {
        self.unless_nan([operand], |fpu, [operand]| match operand.kind {
            Kind::Zero => operand.bits,
            _ if operand.is_negative() => fpu.invalid(),
            Kind::Infinity => operand.bits,
            _ => fpu.round(operand.value().sqrt()),
        })
    }

    fn round_term(&mut self, term: Term) -> u64 {
        if term.infinite {
            self.format.infinity(term.value.negative)
        } else {
            self.round(term.value)
        }
    }

    fn round_sum(&mut self, a: Term, b: Term) -> u64 {
        let opposed = a.value.negative != b.value.negative;
        match (a.infinite, b.infinite) {
            (true, true) if opposed => self.invalid(),
            (true, _) => self.round_term(a),
            (_, true) => self.round_term(b),
            _ => match a.value + b.value {
                sum if sum.is_zero() && opposed => {
                    self.format.zero(self.control.rounding() == Rounding::Down)
                }
                sum => self.round(sum),
            },
        }
    }

    /// Compares two numbers, and gives `None` if either is a NaN. A quiet NaN raises an exception
    /// only if `signalling` is set.
    pub fn compare(&mut self, a: u64, b: u64, signalling: bool) -> Option<Ordering> {
        let (a, b) = (self.unpack(a), self.unpack(b));
        if self.propagate_nan(&[a, b]).is_some() {
            if signalling {
                self.raised |= Exceptions::INVALID;
            }
            return None;
        }
        Some(if a.kind == Kind::Zero && b.kind == Kind::Zero {
            Ordering::Equal
        } else {
            self.order(a, b)
        })
    }

    /// The greater or the lesser operand, as `wanted` says, or a NaN if either is one.
    pub fn extremum(&mut self, a: u64, b: u64, wanted: Ordering) -> u64 {
        self.unless_nan(
            [a, b],
            |fpu, [a, b]| if fpu.order(a, b) == wanted { a.bits } else { b.bits },
        )
    }

    /// Like [`Self::extremum`], but a number wins over a quiet NaN.
    pub fn extremum_of_numbers(&mut self, a: u64, b: u64, wanted: Ordering) -> u64 {
        let loser = self.format.infinity(wanted.is_gt());
        match [a, b].map(|bits| self.unpack(bits).kind == Kind::QuietNan) {
            [true, false] => self.extremum(loser, b, wanted),
            [false, true] => self.extremum(a, loser, wanted),
            _ => self.extremum(a, b, wanted),
        }
    }

    /// Orders two numbers, with minus zero below plus zero.
    fn order(&self, a: Operand, b: Operand) -> Ordering {
        let rank = |operand: Operand| {
            let magnitude = (operand.bits & self.format.magnitude_mask()) as i64;
            if operand.is_negative() { !magnitude } else { magnitude }
        };
        rank(a).cmp(&rank(b))
    }
}
