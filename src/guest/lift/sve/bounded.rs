//! SVE's sums that cannot overflow, because they saturate or are halved.
//!
//! The IR's saturating operations set QC, which SVE's leave alone. So these are made of plain ones.

use super::Predication::{self, Merging, Whole};
use super::Source::{self, *};
use crate::guest::lift::{Lifter, encodings};
use crate::guest::word::Field;
use crate::ir::Type;
use crate::ir::lanes::{Halving, Sign};
use crate::ir::typed::{Vector, op};

encodings! { self, Sve2, [];
    Qadd "00000100 xx 1 Z 0001su Z =Z" if Sve => self.saturating_lanes(10, Whole, [N, M]);
    QaddMerging "01000100 xx 0110su 100 ggg Z +Z" => self.saturating_lanes(16, Merging, [D, N]);
    Qsubr "01000100 xx 01111u 100 ggg Z +Z" => self.saturating_lanes(16, Merging, [N, D]);
    Hadd "01000100 xx 01000u 100 ggg Z +Z" => self.halved_lanes(Halving::Sum, [D, N]);
    Rhadd "01000100 xx 01010u 100 ggg Z +Z" => self.halved_lanes(Halving::RoundedSum, [D, N]);
    Hsub "01000100 xx 01001u 100 ggg Z +Z" => self.halved_lanes(Halving::Difference, [D, N]);
    Hsubr "01000100 xx 01011u 100 ggg Z +Z" => self.halved_lanes(Halving::Difference, [N, D]);
}

impl Lifter<'_> {
    /// The bit at `unsigned` gives the sign, and the one above it asks for a difference.
    fn saturating_lanes(&mut self, unsigned: u32, how: Predication, sources: [Source; 2]) {
        let (sign, subtracts) = (self.sign_at(unsigned), self.word.has(Field::bit(unsigned + 1)));
        let combine = if subtracts { op::VectorSub } else { op::VectorAdd };
        self.lanewise(self.lane_size(), how, sources, &|this, ty, [a, b]| {
            if sign == Sign::Unsigned {
                let room = if subtracts { a } else { this.not(a) };
                let step = this.on_any_lanes(op::VectorMin(sign), ty, b, room);
                return this.ir.apply(combine, ty, (a, step));
            }
            // It overflows if the sign of `a` changes, though `b` leads away from zero.
            let wrapped = this.ir.apply(combine, ty, (a, b));
            let signs = (this.xor(a, wrapped), this.xor(a, b));
            let leads_away = if subtracts { op::VectorAnd } else { op::VectorAndNot };
            let overflow = this.ir.apply(leads_away, ty, signs);
            let [overflows, is_negative] = [overflow, a].map(|value| this.sign_mask(ty, value));
            let most = this.splat(ty, ty.lane().mask() >> 1);
            let bound = this.xor(most, is_negative);
            this.select(overflows, bound, wrapped)
        });
    }

    fn sign_mask(&mut self, ty: Type, value: Vector) -> Vector {
        self.ir.apply(op::VectorShiftRight(Sign::Signed, ty.lane().bits() as u8 - 1), ty, value)
    }

    /// The IR halves no lanes of 64 bits, so for those the carries are found apart from the sum.
    fn halved_lanes(&mut self, halving: Halving, sources: [Source; 2]) {
        let sign = self.sign_at(16);
        self.lanewise(self.lane_size(), Merging, sources, &|this, ty, [a, b]| {
            if ty.lanes() > 2 {
                return this.ir.apply(op::Halve(sign, halving), ty, (a, b));
            }
            let unlike = this.xor(a, b);
            let half = this.ir.apply(op::VectorShiftRight(sign, 1), ty, unlike);
            let (combine, operands) = match halving {
                Halving::Sum => (op::VectorAdd, (this.and(a, b), half)),
                Halving::RoundedSum => {
                    (op::VectorSub, (this.ir.apply(op::VectorOr, ty, (a, b)), half))
                }
                Halving::Difference => (op::VectorSub, (half, this.and(unlike, b))),
            };
            this.ir.apply(combine, ty, operands)
        });
    }
}
