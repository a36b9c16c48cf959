//! The common instructions of SVE2 that change the size of their lanes.
//!
//! Each wide lane lies over two narrow ones, its *bottom* and its *top*. So a shift or a mask widens
//! either in place, and the rest is arithmetic on wide lanes.

use super::Predication::{Merging, Whole};
use super::ShiftImmediate;
use super::Source::{self, *};
use crate::guest::lift::{Lifter, encodings};
use crate::guest::word::Field;
use crate::ir::Type;
use crate::ir::lanes::Sign;
use crate::ir::typed::{Binary, Vector, op};

const TOP: Field = Field::bit(10);
const ROUNDS: Field = Field::bit(11);
const SUBTRACTS: Field = Field::bit(12);

encodings! { self, Sve2, [];
    AddlSubl "01000101 nn 0 Z 000sut Z =Z"
        => self.long_lanes(Splat(0), &|this, ty, [a, b, _]| this.sum_or_difference(ty, a, b));
    Abdl "01000101 nn 0 Z 0011ut Z =Z" => self.long_distance(Splat(0));
    Abal "01000101 nn 0 Z 1100ut Z +Z" => self.long_distance(D);
    Mull "01000101 nn 0 Z 0111ut Z =Z"
        => self.long_lanes(Splat(0), &|this, ty, [a, b, _]| this.long_product(ty, a, b));
    Mlal "01000100 nn 0 Z 010sut Z +Z" => self.long_lanes(D, &|this, ty, [a, b, sum]| {
        let product = this.long_product(ty, a, b);
        this.sum_or_difference(ty, sum, product)
    });
    AddwSubw "01000101 nn 0 Z 010sut Z =Z" => self.add_narrow_lanes();
    Adalp "01000100 nn 00010u 101 ggg Z +Z" => self.add_narrow_pairs();
    Shll "01000101 0n 0 nn xxx 1010ut Z =Z" => self.widen_and_shift();

    ShrnBottom "01000101 0n 1 nn xxx 00xxr0 Z =Z" => self.narrowing_shift();
    ShrnTop "01000101 0n 1 nn xxx 00xxr1 Z +Z" => self.narrowing_shift();
    XtnBottomB "01000101 00 1 01 000 010mm0 Z =Z" => self.clamp_and_narrow();
    XtnBottomH "01000101 00 1 10 000 010mm0 Z =Z" => self.clamp_and_narrow();
    XtnBottomS "01000101 01 1 00 000 010mm0 Z =Z" => self.clamp_and_narrow();
    XtnTopB "01000101 00 1 01 000 010mm1 Z +Z" => self.clamp_and_narrow();
    XtnTopH "01000101 00 1 10 000 010mm1 Z +Z" => self.clamp_and_narrow();
    XtnTopS "01000101 01 1 00 000 010mm1 Z +Z" => self.clamp_and_narrow();
    HighBottom "01000101 nn 1 Z 011sr0 Z =Z" => self.high_halves();
    HighTop "01000101 nn 1 Z 011sr1 Z +Z" => self.high_halves();
}

impl Lifter<'_> {
    /// Extends the bottom or the top of each wide lane, with the sign in bit 11.
    fn narrow_part(&mut self, ty: Type, value: Vector) -> Vector {
        let (half, sign) = (ty.lane().halved(), self.sign_at(11));
        match self.word.has(TOP) {
            true => self.ir.apply(op::VectorShiftRight(sign, half.bits() as u8), ty, value),
            false => self.extended(ty, value, half, sign),
        }
    }

    /// Computes from the extended parts of Zn and Zm, and a wide operand.
    fn long_lanes(
        &mut self,
        wide: Source,
        compute: &dyn Fn(&mut Self, Type, [Vector; 3]) -> Vector,
    ) {
        self.lanewise(self.lane_size(), Whole, [N, M, wide], &|this, ty, [a, b, wide]| {
            let operands = [this.narrow_part(ty, a), this.narrow_part(ty, b), wide];
            compute(this, ty, operands)
        });
    }

    fn sum_or_difference(&mut self, ty: Type, a: Vector, b: Vector) -> Vector {
        let combine = if self.word.has(SUBTRACTS) { op::VectorSub } else { op::VectorAdd };
        self.ir.apply(combine, ty, (a, b))
    }

    fn long_product(&mut self, ty: Type, a: Vector, b: Vector) -> Vector {
        let multiply = match ty.lanes() {
            2 => op::MulEvenLanes(self.sign_at(11)),
            _ => op::VectorMul,
        };
        self.ir.apply(multiply, ty, (a, b))
    }

    fn long_distance(&mut self, addend: Source) {
        self.long_lanes(addend, &|this, ty, [a, b, sum]| {
            let difference = this.ir.apply(op::VectorSub, ty, (a, b));
            let distance = this.ir.apply(op::VectorAbs, ty, difference);
            this.ir.apply(op::VectorAdd, ty, (sum, distance))
        });
    }

    fn add_narrow_lanes(&mut self) {
        self.lanewise(self.lane_size(), Whole, [N, M], &|this, ty, [wide, narrow]| {
            let part = this.narrow_part(ty, narrow);
            this.sum_or_difference(ty, wide, part)
        });
    }

    fn add_narrow_pairs(&mut self) {
        self.lanewise(self.lane_size(), Merging, [D, N], &|this, ty, [sum, narrow]| {
            let pairs = this.ir.apply(op::AddPairsLong(this.sign_at(16)), ty, narrow);
            this.ir.apply(op::VectorAdd, ty, (sum, pairs))
        });
    }

    fn widen_and_shift(&mut self) {
        let shift = ShiftImmediate::unpredicated(self.word);
        self.lanewise(shift.lane.doubled(), Whole, [N], &|this, ty, [narrow]| {
            let part = this.narrow_part(ty, narrow);
            this.shift_left(ty, part, shift.left)
        });
    }

    /// A top form keeps the bottoms of Zd, and a bottom form zeroes the tops.
    fn kept_bottoms(&self) -> Source {
        if self.word.has(TOP) { D } else { Splat(0) }
    }

    fn placed_in_part(&mut self, ty: Type, wide: Vector, old: Vector) -> Vector {
        let half = ty.lane().halved();
        if !self.word.has(TOP) {
            return self.extended(ty, wide, half, Sign::Unsigned);
        }
        let tops = self.shift_left(ty, wide, half.bits());
        let bottoms = self.extended(ty, old, half, Sign::Unsigned);
        self.ir.apply(op::VectorOr, ty, (tops, bottoms))
    }

    /// Limits wide lanes, which are read with sign `from`, to the range of narrow ones.
    fn clamped_to_narrow(&mut self, ty: Type, wide: Vector, from: Sign, to: Sign) -> Vector {
        let (least, most) = to.range(ty.lane().halved()).into_inner();
        let bounds: [(Binary<Vector>, _); 2] =
            [(op::VectorMin(from), most), (op::VectorMax(from), least)];
        let needed = if from == Sign::Signed { &bounds[..] } else { &bounds[..1] };
        needed.iter().fold(wide, |value, &(limit, bound)| {
            let bound = self.splat(ty, bound as u64);
            self.on_any_lanes(limit, ty, value, bound)
        })
    }

    fn maybe_rounded(&mut self, ty: Type, value: Vector, sign: Sign, amount: u32) -> Vector {
        let shift =
            if self.word.has(ROUNDS) { op::RoundingShiftRight } else { op::VectorShiftRight };
        self.ir.apply(shift(sign, amount as u8), ty, value)
    }

    fn narrowing_shift(&mut self) {
        const KIND: Field = Field::bits(13, 12);
        let shift = ShiftImmediate::unpredicated(self.word);
        let (from, to) = match self.word.get(KIND) {
            0 => (Sign::Signed, Some(Sign::Unsigned)),
            1 => (Sign::Unsigned, None),
            2 => (Sign::Signed, Some(Sign::Signed)),
            3.. => (Sign::Unsigned, Some(Sign::Unsigned)),
        };
        let sources = [N, self.kept_bottoms()];
        self.lanewise(shift.lane.doubled(), Whole, sources, &|this, ty, [wide, old]| {
            let exact = this.maybe_rounded(ty, wide, from, shift.right);
            let fitted = to.map_or(exact, |to| this.clamped_to_narrow(ty, exact, from, to));
            this.placed_in_part(ty, fitted, old)
        });
    }

    fn clamp_and_narrow(&mut self) {
        const TO_UNSIGNED: Field = Field::bit(12);
        let (narrow, from) = (ShiftImmediate::unpredicated(self.word).lane, self.sign_at(11));
        let to = if self.word.has(TO_UNSIGNED) { Sign::Unsigned } else { from };
        self.lanewise(narrow.doubled(), Whole, [N, self.kept_bottoms()], &|this, ty, [a, old]| {
            let fitted = this.clamped_to_narrow(ty, a, from, to);
            this.placed_in_part(ty, fitted, old)
        });
    }

    fn high_halves(&mut self) {
        let sources = [N, M, self.kept_bottoms()];
        self.lanewise(self.lane_size(), Whole, sources, &|this, ty, [a, b, old]| {
            let sum = this.sum_or_difference(ty, a, b);
            let high = this.maybe_rounded(ty, sum, Sign::Unsigned, ty.lane().bits() / 2);
            this.placed_in_part(ty, high, old)
        });
    }
}
