//! Shifts. The host has none for bytes, and under AVX2 no variable one for halfwords: those
//! multiply by a power of two.

use super::instructions::{ADD, GREATER, SUB, ZEROS};
use super::multiply::EVEN_BYTES;
use super::shuffle::Pattern;
use super::{Lowering, T0, T1, T2};
use crate::host::x64::Features;
use crate::host::x64::encode::Xmm;
use crate::host::x64::encode::vector::forms::*;
use crate::ir::lanes::{Sign, splat};
use crate::ir::{Opcode, Size};

/// Byte `n` is two to the `n`.
const POWERS: u64 = 0x8040_2010_0804_0201;

impl Lowering<'_> {
    pub(super) fn lower_shift(&mut self) {
        let ([source], result) = (self.registers(), self.result);
        match self.op.opcode {
            Opcode::VectorShiftLeft => self.shift_left(result, source, self.op.detail),
            Opcode::VectorRotateLeft => {
                let form = if self.lane == Size::D64 { VPROLQ } else { VPROLD };
                self.shift(form, result, source, self.op.detail)
            }
            Opcode::VectorShiftRight => {
                let (sign, amount) = self.op.detail();
                self.shift_right(sign, self.lane, result, source, amount)
            }
            Opcode::RoundingShiftRight => self.rounding_shift_right(source, self.op.detail()),
            _ => self.shift_by(self.op.detail()),
        };
    }

    /// Shifts each lane by a signed amount in a register. Rounding shifts of bytes are evaluated
    /// out of line, and never get here.
    pub(super) fn shift_by(&mut self, how @ (sign, _): (Sign, bool)) -> Xmm {
        match self.lane {
            Size::B8 => self.shift_bytes_by(sign),
            Size::H16 if !self.features.contains(Features::AVX512) => self.shift_halfwords_by(how),
            _ => self.shift_long_lanes_by(how),
        }
    }

    pub(super) fn shift_left(&mut self, to: Xmm, source: Xmm, amount: u32) -> Xmm {
        if amount == 1 {
            return self.binary(ADD.of(self.lane), to, source, source);
        }
        self.shift([VPSLLW, VPSLLW, VPSLLD, VPSLLQ][self.lane as usize], to, source, amount);
        if self.lane == Size::B8 {
            self.binary(VPAND, to, to, self.splat(u64::MAX << amount))
        } else {
            to
        }
    }

    /// Shifts right by a constant of at most the lane's size. Uses no other register.
    pub(super) fn shift_right(
        &mut self,
        sign: Sign,
        lane: Size,
        to: Xmm,
        source: Xmm,
        amount: u32,
    ) -> Xmm {
        match (sign, lane) {
            _ if amount == 0 => self.copy(to, source),
            (Sign::Unsigned, Size::B8) => {
                self.shift(VPSRLW, to, source, amount);
                self.binary(VPAND, to, to, splat(lane, lane.mask() >> amount))
            }
            (Sign::Unsigned, _) => {
                self.shift([VPSRLW, VPSRLD, VPSRLQ][lane as usize - 1], to, source, amount)
            }
            (_, Size::H16) => self.shift(VPSRAW, to, source, amount),
            (_, Size::S32) => self.shift(VPSRAD, to, source, amount),
            (_, Size::D64) if self.features.contains(Features::AVX512) => {
                self.shift(VPSRAQ, to, source, amount)
            }
            _ => {
                // Flipping the shifted sign and subtracting it again extends it.
                let amount = amount.min(lane.bits() - 1);
                let signs = splat(lane, 1 << (lane.bits() - 1 - amount));
                self.shift_right(Sign::Unsigned, lane, to, source, amount);
                self.binary(VPXOR, to, to, signs);
                self.binary(SUB.of(lane), to, to, signs)
            }
        }
    }

    /// All ones in each negative lane. `to` must not be the source.
    pub(super) fn signs(&mut self, lane: Size, to: Xmm, source: Xmm) -> Xmm {
        let zeros = self.copy(to, ZEROS);
        self.binary(GREATER.of(lane), to, zeros, source)
    }

    fn rounding_shift_right(&mut self, source: Xmm, (sign, amount): (Sign, u32)) -> Xmm {
        if (sign, self.lane) == (Sign::Signed, Size::H16) {
            let fraction = self.splat(self.sign_bit() >> amount);
            return self.binary(VPMULHRSW, self.result, source, fraction);
        }
        let doubled = if amount == 1 {
            source
        } else {
            self.shift_right(sign, self.lane, T0, source, amount - 1)
        };
        self.halve_upward(sign, self.result, doubled)
    }

    /// Halves each lane, and rounds up. Uses `T1`.
    fn halve_upward(&mut self, sign: Sign, to: Xmm, source: Xmm) -> Xmm {
        if sign == Sign::Unsigned && self.lane < Size::S32 {
            return self.binary([VPAVGB, VPAVGW][self.lane as usize], to, source, ZEROS);
        }
        let half = self.shift_right(sign, self.lane, T1, source, 1);
        self.binary(SUB.of(self.lane), to, source, half)
    }

    /// Shifts each lane both left and right, and combines the two. Read as an unsigned byte, an
    /// amount meant for the other direction is too large, so that shift gives zero.
    fn shift_long_lanes_by(&mut self, (sign, rounding): (Sign, bool)) -> Xmm {
        let ([source, amounts], lane, low_bytes) =
            (self.registers(), self.lane, self.splat(u8::MAX.into()));
        let [left, logical] =
            [[VPSLLVW, VPSRLVW], [VPSLLVD, VPSRLVD], [VPSLLVQ, VPSRLVQ]][lane as usize - 1];
        // To round, the last bit is left to `halve_upward`.
        let mut distances = self.binary(VPANDN, T0, amounts, low_bytes);
        if !rounding {
            distances = self.binary(VPADDB, T0, distances, self.splat(1));
        }
        let mut rightward = match (sign, lane) {
            (Sign::Unsigned, _) => self.binary(logical, T0, source, distances),
            (_, Size::H16) => self.binary(VPSRAVW, T0, source, distances),
            (_, Size::S32) => self.binary(VPSRAVD, T0, source, distances),
            _ => {
                let signs = self.signs(lane, T1, source);
                let positive = self.binary(VPXOR, T2, source, signs);
                let shifted = self.binary(logical, T0, positive, distances);
                self.binary(VPXOR, T0, shifted, signs)
            }
        };
        if rounding {
            rightward = self.halve_upward(sign, T0, rightward);
        }
        let distances = self.binary(VPAND, T1, amounts, low_bytes);
        let leftward = self.binary(left, T1, source, distances);
        if sign == Sign::Unsigned {
            return self.binary(VPOR, self.result, leftward, rightward);
        }
        let mut goes_right = self.shift_left(T2, amounts, lane.bits() - 8);
        if lane == Size::H16 {
            // Halfwords are blended as bytes.
            goes_right = self.shift(VPSRAW, T2, goes_right, 15);
        }
        self.blend(lane, self.result, leftward, rightward, goes_right)
    }

    /// Shifts halfwords by multiplying by two to the power of the amount modulo 16. The low half of
    /// that product is the left shift, and the high half the right shift.
    fn shift_halfwords_by(&mut self, (sign, rounding): (Sign, bool)) -> Xmm {
        let [source, amounts] = self.registers();
        let in_both_bytes = Pattern::of_lanes(Size::B8, |byte| Some(byte / 2 * 2));
        let mut goes_right = self.permute(T0, amounts, in_both_bytes);
        let indices = self.power_indices(goes_right);
        // The high byte of a power is the low byte of the one eight away.
        let indices = self.binary(VPXOR, T1, indices, self.splat(8 << 8));
        let table = self.copy(T2, u128::from(POWERS));
        let powers = self.binary(VPSHUFB, T1, table, indices);
        let mut rightward = match (sign, rounding) {
            (Sign::Unsigned, _) => self.binary(VPMULHUW, T2, source, powers),
            (Sign::Signed, false) => {
                let signs = self.shift(VPSRAW, T0, source, 15);
                let positive = self.binary(VPXOR, T2, source, signs);
                let shifted = self.binary(VPMULHUW, T2, positive, powers);
                self.binary(VPXOR, T2, shifted, signs)
            }
            (Sign::Signed, true) => {
                let signs = self.shift(VPSRAW, T0, source, 15);
                let excess = self.binary(VPAND, T0, signs, powers);
                let unsigned = self.binary(VPMULHUW, T2, source, powers);
                self.binary(VPSUBW, T2, unsigned, excess)
            }
        };
        let leftward = self.binary(VPMULLW, T1, source, powers);
        if rounding {
            let last_lost = self.shift(VPSRLW, T0, leftward, 15);
            rightward = self.binary(VPADDW, T2, rightward, last_lost);
        }
        if rounding || sign == Sign::Signed {
            goes_right = self.permute(T0, amounts, in_both_bytes);
        }
        self.blend(Size::B8, self.result, leftward, rightward, goes_right)
    }

    /// As for halfwords, with the even and the odd bytes multiplied apart.
    fn shift_bytes_by(&mut self, sign: Sign) -> Xmm {
        let [source, amounts] = self.registers();
        let bounded = if sign == Sign::Signed {
            self.binary(VPMAXSB, T1, amounts, self.splat(-8i64 as u64))
        } else {
            amounts
        };
        let indices = self.power_indices(bounded);
        let table = self.copy(T2, splat(Size::D64, POWERS));
        let powers = self.binary(VPSHUFB, T0, table, indices);
        let even = [self.even_bytes(sign, T1, source), self.even_bytes(Sign::Unsigned, T2, powers)];
        let even = self.binary(VPMULLW, T1, even[0], even[1]);
        let odd =
            [self.shift_right(sign, Size::H16, T2, source, 8), self.shift(VPSRLW, T0, powers, 8)];
        let odd = self.binary(VPMULLW, T0, odd[0], odd[1]);
        let rightward = self.shift(VPSRLW, T2, even, 8);
        let even = self.blend(Size::B8, T1, even, rightward, amounts);
        let leftward = self.shift(VPSLLW, T2, odd, 8);
        let odd = self.blend(Size::B8, T0, leftward, odd, amounts);
        let is_even = self.copy(T2, EVEN_BYTES);
        self.blend(Size::B8, self.result, odd, even, is_even)
    }

    /// Indices for `vpshufb`, in `T1`, that pick nothing for an amount that shifts every bit out.
    fn power_indices(&mut self, amounts: Xmm) -> Xmm {
        let bits = u64::from(self.lane.bits());
        let from_zero = self.binary(VPADDB, T1, amounts, splat(Size::B8, bits));
        self.binary(VPADDUSB, T1, from_zero, splat(Size::B8, 0x80 - 2 * bits))
    }
}
