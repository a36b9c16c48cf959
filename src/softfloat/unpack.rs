//! Reading operands: `FPUnpack` and `FPProcessNaNs`.

use super::real::Real;
use super::{Exceptions, Format, Fpcr, Fpu};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Zero,
    /// Finite, and not zero.
    Number,
    Infinity,
    QuietNan,
    SignallingNan,
}

#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub kind: Kind,
    /// The encoding, after any flush to zero.
    pub bits: u64,
    pub format: Format,
}

impl Operand {
    pub fn is_nan(self) -> bool {
        matches!(self.kind, Kind::QuietNan | Kind::SignallingNan)
    }

    pub fn is_negative(self) -> bool {
        self.bits & self.format.sign_bit() != 0
    }

    /// The operand's value. For an infinity or a NaN, only the sign is meaningful.
    pub fn value(self) -> Real {
        let Self { bits, format, .. } = self;
        let biased = ((bits & format.exponent_mask()) >> format.fraction_bits()) as i32;
        let significand = (bits & format.fraction_mask()
            | u64::from(biased != 0) << format.fraction_bits())
        .into();
        let exponent = biased.max(1) - format.bias() - format.fraction_bits() as i32;
        Real { negative: self.is_negative(), significand, exponent }
    }
}

impl Fpu {
    #[inline]
    pub(super) fn unpack(&mut self, bits: u64) -> Operand {
        let format = self.format;
        let (exponent, fraction) = (bits & format.exponent_mask(), bits & format.fraction_mask());
        if exponent == 0 && fraction != 0 && self.control.flushes(format) {
            if format.bits() > 16 {
                self.raised |= Exceptions::INPUT_DENORMAL;
            }
            return Operand { kind: Kind::Zero, bits: bits & format.sign_bit(), format };
        }
        let kind = match fraction {
            0 if exponent == 0 => Kind::Zero,
            _ if exponent != format.exponent_mask() || !format.has_specials() => Kind::Number,
            0 => Kind::Infinity,
            _ if fraction & format.quiet_bit() != 0 => Kind::QuietNan,
            _ => Kind::SignallingNan,
        };
        Operand { kind, bits, format }
    }

    /// The result, if any operand is a NaN: the first that signals, or else the first.
    pub(super) fn propagate_nan(&mut self, operands: &[Operand]) -> Option<u64> {
        let first = |kind| operands.iter().find(|operand| operand.kind == kind);
        let nan = first(Kind::SignallingNan).or_else(|| first(Kind::QuietNan))?;
        if nan.kind == Kind::SignallingNan {
            self.raised |= Exceptions::INVALID;
        }
        let keeps_payload = !self.control.contains(Fpcr::DEFAULT_NAN);
        Some(if keeps_payload {
            nan.bits | self.format.quiet_bit()
        } else {
            self.format.default_nan()
        })
    }

    /// Unpacks the operands, and runs `operation` on them unless one is a NaN.
    pub(super) fn unless_nan<const N: usize>(
        &mut self,
        operands: [u64; N],
        operation: impl FnOnce(&mut Self, [Operand; N]) -> u64,
    ) -> u64 {
        let operands = operands.map(|bits| self.unpack(bits));
        self.propagate_nan(&operands).unwrap_or_else(|| operation(self, operands))
    }
}
