//! SVE's shifts that keep the size of the lanes, and neither round nor saturate.

use super::Predication::{Merging, Whole};
use super::ShiftImmediate;
use super::Source::*;
use crate::guest::lift::{Lifter, encodings};
use crate::guest::word::Field;
use crate::ir::Type;
use crate::ir::lanes::{Comparison, Sign};
use crate::ir::typed::{Vector, op};

encodings! { self, Sve, [];
    ShrImmediate "00000100 nn 1 nn xxx 10010u Z =Z" => self.shift_whole(Some(self.sign_at(10)));
    LslImmediate "00000100 nn 1 nn xxx 100111 Z =Z" => self.shift_whole(None);
    ShrMerging "00000100 nn 00000u 100 ggg nn xxx +Z" => self.shift_merging(Some(self.sign_at(16)));
    LslMerging "00000100 nn 000011 100 ggg nn xxx +Z" => self.shift_merging(None);
    Asrd "00000100 nn 000100 100 ggg nn xxx +Z" => self.shift_for_divide();
    ShrVector "00000100 xx 010r0u 100 ggg Z +Z" => self.shift_by_lanes(Some(self.sign_at(16)));
    LslVector "00000100 xx 010r11 100 ggg Z +Z" => self.shift_by_lanes(None);
    Sra "01000101 nn 0 nn xxx 11100u Z +Z" if Sve2 => self.shift_and_accumulate();
    SriSli "01000101 nn 0 nn xxx 11110l Z +Z" if Sve2 => self.shift_and_insert();
    Xar "00000100 nn 1 nn xxx 001101 Z +Z" if Sve2 => self.xor_then_rotate();
}

impl Lifter<'_> {
    /// Shifts right with this sign, or left if there is none.
    fn shifted(
        &mut self,
        ty: Type,
        value: Vector,
        shift: &ShiftImmediate,
        sign: Option<Sign>,
    ) -> Vector {
        match sign {
            Some(sign) => self.ir.apply(op::VectorShiftRight(sign, shift.right as u8), ty, value),
            None => self.shift_left(ty, value, shift.left),
        }
    }

    fn shift_whole(&mut self, sign: Option<Sign>) {
        let shift = ShiftImmediate::unpredicated(self.word);
        self.lanewise(shift.lane, Whole, [N], &|this, ty, [a]| this.shifted(ty, a, &shift, sign));
    }

    fn shift_merging(&mut self, sign: Option<Sign>) {
        let shift = ShiftImmediate::predicated(self.word);
        self.lanewise(shift.lane, Merging, [D], &|this, ty, [a]| this.shifted(ty, a, &shift, sign));
    }

    /// Divides by a power of two, towards zero: it shifts the magnitude, and puts the sign back.
    fn shift_for_divide(&mut self) {
        let shift = ShiftImmediate::predicated(self.word);
        self.lanewise(shift.lane, Merging, [D, Splat(0)], &|this, ty, [a, zero]| {
            let magnitude = this.ir.apply(op::VectorAbs, ty, a);
            let quotient = this.shifted(ty, magnitude, &shift, Some(Sign::Unsigned));
            let is_negative = this.ir.apply(op::VectorCompare(Comparison::Greater), ty, (zero, a));
            let flipped = this.xor(quotient, is_negative);
            this.ir.apply(op::VectorSub, ty, (flipped, is_negative))
        });
    }

    /// The IR's shift reads only the low byte of each amount, so that is first limited.
    fn shift_by_lanes(&mut self, right: Option<Sign>) {
        const REVERSED: Field = Field::bit(18);
        let (lane, [value, amount]) =
            (self.lane_size(), if self.word.has(REVERSED) { [N, D] } else { [D, N] });
        let sources = [value, amount, Splat(lane.bits().into()), Splat(0)];
        self.lanewise(lane, Merging, sources, &|this, ty, [value, amount, most, zero]| {
            let mut amount = this.on_any_lanes(op::VectorMin(Sign::Unsigned), ty, amount, most);
            if right.is_some() {
                amount = this.ir.apply(op::VectorSub, ty, (zero, amount));
            }
            this.ir.apply(
                op::VectorShiftBy(right.unwrap_or(Sign::Unsigned), false),
                ty,
                (value, amount),
            )
        });
    }

    fn shift_and_accumulate(&mut self) {
        let (shift, sign) = (ShiftImmediate::unpredicated(self.word), self.sign_at(10));
        self.lanewise(shift.lane, Whole, [D, N], &|this, ty, [sum, a]| {
            let shifted = this.shifted(ty, a, &shift, Some(sign));
            this.ir.apply(op::VectorAdd, ty, (sum, shifted))
        });
    }

    fn shift_and_insert(&mut self) {
        const LEFT: Field = Field::bit(10);
        let shift = ShiftImmediate::unpredicated(self.word);
        let sign = (!self.word.has(LEFT)).then_some(Sign::Unsigned);
        self.lanewise(shift.lane, Whole, [D, N, Splat(u64::MAX)], &|this, ty, [old, a, ones]| {
            let [inserted, shifted] = [ones, a].map(|value| this.shifted(ty, value, &shift, sign));
            this.select(inserted, shifted, old)
        });
    }

    fn xor_then_rotate(&mut self) {
        let ShiftImmediate { lane, right, .. } = ShiftImmediate::unpredicated(self.word);
        self.lanewise(lane, Whole, [D, N], &|this, ty, [a, b]| {
            let mixed = this.xor(a, b);
            this.rotate_right(ty, mixed, right)
        });
    }
}
