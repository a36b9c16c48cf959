//! SVE's floating-point arithmetic.

use super::Predication::{self, Quiet, Whole};
use super::Source::{self, *};
use super::granule_type;
use crate::guest::lift::simd::shapes::WORDS;
use crate::guest::lift::{Lifter, encodings};
use crate::guest::word::{Field, field};
use crate::ir::float::{Conversion, Extremum, Inverse, Negated, Relation};
use crate::ir::lanes::{Half, Permutation, Sign};
use crate::ir::typed::{Binary, Unary, Vector, op};
use crate::ir::{Detail, Size, Type};
use crate::softfloat::Rounding;

encodings! { self, Sve, [];
    Fadd "01100101 nn 0 Z 000000 Z =Z" => self.float_lanes(op::FloatAdd, Whole, [N, M]);
    Fsub "01100101 nn 0 Z 000001 Z =Z" => self.float_lanes(op::FloatSub, Whole, [N, M]);
    Fmul "01100101 nn 0 Z 000010 Z =Z" => self.float_lanes(op::FloatMul, Whole, [N, M]);
    Step "01100101 nn 0 Z 00011x Z =Z"
        => self.float_lanes(op::FloatStep(self.inverse(10)), Whole, [N, M]);
    Estimate "01100101 nn 00111x 001100 Z =Z"
        => self.float_one(op::FloatEstimate(self.inverse(16)), Whole);

    Arithmetic "01100101 nn 000xxx 100 ggg Z +Z" => self.basic_arithmetic(N);
    WithConstant "01100101 nn 011xxx 100 ggg 0000x +Z"
        => self.basic_arithmetic(self.float_constant());
    Fabd "01100101 nn 001000 100 ggg Z +Z" => self.float_difference();
    Fmulx "01100101 nn 001010 100 ggg Z +Z"
        => self.float_lanes(op::FloatMulExtended, Quiet(0), [D, N]);
    Fdivr "01100101 nn 001100 100 ggg Z +Z" => self.float_divide([N, D]);
    Fdiv "01100101 nn 001101 100 ggg Z +Z" => self.float_divide([D, N]);
    Fmla "01100101 nn 1 Z 0xx ggg Z +Z" => self.fused([N, M, D]);
    Fmad "01100101 nn 1 Z 1xx ggg Z +Z" => self.fused([D, N, M]);
    FmlaIndexedH "01100100 0x 1 xx Z:3 00000s Z +Z" => self.fused_by_element();
    FmlaIndexedS "01100100 10 1 xx Z:3 00000s Z +Z" => self.fused_by_element();
    FmlaIndexedD "01100100 11 1 x Z:4 00000s Z +Z" => self.fused_by_element();
    FmulIndexedH "01100100 0x 1 xx Z:3 001000 Z =Z" => self.float_by_index();
    FmulIndexedS "01100100 10 1 xx Z:3 001000 Z =Z" => self.float_by_index();
    FmulIndexedD "01100100 11 1 x Z:4 001000 Z =Z" => self.float_by_index();
    Fadda "01100101 nn 011000 001 ggg Z +V" => self.add_in_order();

    Fcadd "01100100 nn 00000r 100 ggg Z +Z" => self.complex_sums();
    Fcmla "01100100 nn 0 Z 0 rr ggg Z +Z" => self.complex_products();
    FcmlaIndexedH "01100100 10 1 xx Z:3 0001 rr Z +Z" => self.complex_by_index();
    FcmlaIndexedS "01100100 11 1 x Z:4 0001 rr Z +Z" => self.complex_by_index();

    Fabs "00000100 nn 011100 101 ggg Z +Z" => self.merging_unary(op::FloatAbs);
    Fneg "00000100 nn 011101 101 ggg Z +Z" => self.merging_unary(op::FloatNeg);
    Frint "01100101 nn 0000xx 101 ggg Z +Z" => self.round(Rounding::unpack(self.word.rm()), false);
    Frinta "01100101 nn 000100 101 ggg Z +Z" => self.round(Rounding::NearestAway, false);
    Frintx "01100101 nn 000110 101 ggg Z +Z" => self.round(self.current_rounding(), true);
    Frinti "01100101 nn 000111 101 ggg Z +Z" => self.round(self.current_rounding(), false);
    Frecpx "01100101 nn 001100 101 ggg Z +Z"
        => self.float_one(op::FloatReciprocalExponent, Quiet(0));
    Fsqrt "01100101 nn 001101 101 ggg Z +Z" => self.float_one(op::FloatSqrt, Quiet(0));

    ToIntH "01100101 01 01101u 101 ggg Z +Z" => self.lanes_to_integers();
    ToIntS "01100101 10 01110u 101 ggg Z +Z" => self.lanes_to_integers();
    ToIntD "01100101 11 01111u 101 ggg Z +Z" => self.lanes_to_integers();
    FromIntH "01100101 01 01001u 101 ggg Z +Z" => self.integers_to_lanes(false);
    FromIntS "01100101 10 01010u 101 ggg Z +Z" => self.integers_to_lanes(false);
    FromIntD "01100101 11 01011u 101 ggg Z +Z" => self.integers_to_lanes(false);
    WordToDouble "01100101 11 01000u 101 ggg Z +Z" => self.integers_to_lanes(true);
    DoubleToSingle "01100101 11 001010 101 ggg Z +Z" => self.doubles_to_singles();
    SingleToDouble "01100101 11 001011 101 ggg Z +Z" => self.singles_to_doubles();

    Fcmge "01100101 nn 0 Z 010 ggg Z x pppp" => self.float_order([N, M], false);
    Fcmeq "01100101 nn 0 Z 011 ggg Z x pppp" => self.float_equal(M, 4);
    Fcmuo "01100101 nn 0 Z 110 ggg Z 0 pppp" => self.float_unordered();
    Facge "01100101 nn 0 Z 11x ggg Z 1 pppp" => self.float_order([N, M], true);
    FcmgeZero "01100101 nn 010000 001 ggg Z x pppp" => self.float_order([N, Splat(0)], false);
    FcmltZero "01100101 nn 010001 001 ggg Z x pppp" => self.float_order([Splat(0), N], false);
    FcmeqZero "01100101 nn 01001x 001 ggg Z 0 pppp" => self.float_equal(Splat(0), 16);
}

impl Lifter<'_> {
    fn inverse(&self, bit: u32) -> Inverse {
        Inverse::unpack(self.word.get(Field::bit(bit)))
    }

    fn float_lanes(&mut self, operation: Binary<Vector>, how: Predication, sources: [Source; 2]) {
        let lane = self.lane_size().max(Size::H16);
        self.lanewise(lane, how, sources, &|this, ty, [a, b]| this.ir.apply(operation, ty, (a, b)));
    }

    fn float_one(&mut self, operation: Unary<Vector>, how: Predication) {
        self.lanewise(self.lane_size(), how, [N], &|this, ty, [a]| this.ir.apply(operation, ty, a));
    }

    fn arithmetic_kind(&self) -> usize {
        const OPC: Field = Field::bits(18, 16);
        self.word.get(OPC) as usize
    }

    fn basic_arithmetic(&mut self, second: Source) {
        const SUBTRACT_REVERSED: usize = 3;
        let [max_number, min_number, max, min] =
            [Extremum::MaxNumber, Extremum::MinNumber, Extremum::Max, Extremum::Min]
                .map(op::FloatExtremum);
        let by_kind = [
            op::FloatAdd,
            op::FloatSub,
            op::FloatMul,
            op::FloatSub,
            max_number,
            min_number,
            max,
            min,
        ];
        let kind = self.arithmetic_kind();
        self.float_lanes(
            by_kind[kind],
            Quiet(0),
            if kind == SUBTRACT_REVERSED { [second, D] } else { [D, second] },
        );
    }

    /// One bit chooses between 0.5 and 1, or 0.5 and 2 for a product, or 0 and 1 for an extremum.
    fn float_constant(&self) -> Source {
        let power = |exponent| self.lane_size().format().power_of_two(exponent);
        let choices = match self.arithmetic_kind() {
            0 | 1 | 3 => [power(-1), power(0)],
            2 => [power(-1), power(1)],
            4.. => [0, power(0)],
        };
        Splat(choices[self.word.rn() as usize])
    }

    fn float_difference(&mut self) {
        self.lanewise(self.lane_size(), Quiet(0), [D, N], &|this, ty, [a, b]| {
            let difference = this.ir.apply(op::FloatSub, ty, (a, b));
            this.ir.apply(op::FloatAbs, ty, difference)
        });
    }

    fn float_divide(&mut self, sources: [Source; 2]) {
        self.float_lanes(op::FloatDiv, Quiet(self.lane_size().format().power_of_two(0)), sources);
    }

    fn fused_lanes(&mut self, negated: Field, how: Predication, sources: [Source; 3]) {
        let (fuse, lane) =
            (op::FloatMulAdd(Negated::unpack(self.word.get(negated))), self.lane_size());
        self.lanewise(lane.max(Size::H16), how, sources, &|this, ty, [a, b, c]| {
            this.ir.apply(fuse, ty, (a, b, c))
        });
    }

    fn fused(&mut self, sources: [Source; 3]) {
        const NEGATED: Field = Field::bits(14, 13);
        self.fused_lanes(NEGATED, Quiet(0), sources);
    }

    fn fused_by_element(&mut self) {
        const SUBTRACTS: Field = Field::bit(10);
        self.fused_lanes(SUBTRACTS, Whole, [N, Indexed(self.lane_size().max(Size::H16)), D]);
    }

    fn float_by_index(&mut self) {
        self.float_lanes(op::FloatMul, Whole, [N, Indexed(self.lane_size().max(Size::H16))]);
    }

    /// Adds the active lanes to a scalar, one after another.
    fn add_in_order(&mut self) -> Vector {
        let (lane, old) = (self.lane_size(), self.vd());
        let (ty, scalar) = (granule_type(lane), Type::scalar(lane));
        let mut sum = self.ir.apply(op::ClearUpper, scalar, old);
        for granule in 0..self.granules() {
            let (active, terms) =
                (self.active(field::PG, granule, lane), self.source(N, granule, lane));
            let terms = self.and(terms, active);
            for index in 0..ty.lanes() as u8 {
                if self.is_all_active(lane) {
                    let term = self.ir.apply(op::BroadcastLane(index), ty, terms);
                    sum = self.ir.apply(op::FloatAdd, scalar, (sum, term));
                    continue;
                }
                let [is_active, term] =
                    [active, terms].map(|all| self.ir.apply(op::BroadcastLane(index), ty, all));
                let quiet = self.and(sum, is_active);
                let next = self.ir.apply(op::FloatAdd, scalar, (quiet, term));
                sum = self.select(is_active, next, sum);
            }
        }
        sum
    }

    /// An active lane needs its inactive neighbour's operands, so these are rotated first.
    fn complex_sums(&mut self) {
        const ROTATION: Field = Field::bit(16);
        let (lane, rotation) = (self.lane_size(), 2 * self.word.get(ROTATION) + 1);
        self.assign(self.word.rd(), |this, granule| {
            let (ty, active) = (granule_type(lane), this.active(field::PG, granule, lane));
            let [old, other] = [D, N].map(|source| this.source(source, granule, lane));
            let rotated = this.rotated(ty, other, rotation);
            let operands = (this.and(old, active), this.and(rotated, active));
            let sum = this.ir.apply(op::FloatAdd, ty, operands);
            this.select(active, sum, old)
        });
    }

    fn complex_products(&mut self) {
        const ROTATION: Field = Field::bits(14, 13);
        let (lane, rotation) = (self.lane_size(), self.word.get(ROTATION));
        self.assign(self.word.rd(), |this, granule| {
            let (ty, active) = (granule_type(lane), this.active(field::PG, granule, lane));
            let [first, second, old] = [N, M, D].map(|source| this.source(source, granule, lane));
            let (part, rotated) = this.complex_factors(ty, first, second, rotation);
            let operands =
                (this.and(part, active), this.and(rotated, active), this.and(old, active));
            let sum = this.ir.apply(op::FloatMulAdd(Negated::Neither), ty, operands);
            this.select(active, sum, old)
        });
    }

    fn complex_by_index(&mut self) {
        const ROTATION: Field = Field::bits(11, 10);
        let (pair, rotation) = (self.lane_size(), self.word.get(ROTATION));
        let compute = |this: &mut Self, ty, all| this.complex_multiply_add(ty, all, rotation);
        self.lanewise(pair.halved(), Whole, [N, Indexed(pair), D], &compute);
    }

    fn round(&mut self, rounding: Rounding, is_exact: bool) {
        self.float_one(op::FloatRound(rounding, is_exact), Quiet(0));
    }

    fn lane_conversion(&self, rounding: Rounding) -> Conversion {
        let signed = self.sign_at(16) == Sign::Signed;
        Conversion { to: self.lane_size(), signed, rounding, fraction_bits: 0 }
    }

    fn lanes_to_integers(&mut self) {
        self.float_one(op::FloatToLanes(self.lane_conversion(Rounding::TowardZero)), Quiet(0));
    }

    fn integers_to_lanes(&mut self, extends_words: bool) {
        let (convert, sign) =
            (op::LanesToFloat(self.lane_conversion(self.current_rounding())), self.sign_at(16));
        self.lanewise(self.lane_size(), Quiet(0), [N], &|this, ty, [a]| {
            let integers = if extends_words { this.extended(ty, a, Size::S32, sign) } else { a };
            this.ir.apply(convert, ty, integers)
        });
    }

    fn doubles_to_singles(&mut self) {
        self.lanewise(Size::D64, Quiet(0), [N], &|this, ty, [a]| {
            let packed = this.ir.apply(op::FloatConvert(Size::S32, this.current_rounding()), ty, a);
            this.ir.apply(op::Widen(Sign::Unsigned, Half::Low), ty, packed)
        });
    }

    fn singles_to_doubles(&mut self) {
        self.lanewise(Size::D64, Quiet(0), [N], &|this, _, [a]| {
            let packed = this.ir.apply(op::Permute(Permutation::Unzip1), WORDS, (a, a));
            let convert = op::FloatConvert(Size::D64, this.current_rounding());
            this.ir.apply(convert, Type::vector(Size::S32, Size::D64), packed)
        });
    }

    /// Sets Pd in the active lanes for which `holds` gives all ones.
    fn float_predicate(
        &mut self,
        sources: [Source; 2],
        holds: &dyn Fn(&mut Self, Type, [Vector; 2]) -> Vector,
    ) {
        let lane = self.lane_size();
        self.assign(self.predicate_slot(field::PD), |this, granule| {
            let active = this.active(field::PG, granule, lane);
            let operands = sources.map(|source| {
                let operand = this.source(source, granule, lane);
                this.and(operand, active)
            });
            let (mask, first_bytes) =
                (holds(this, granule_type(lane), operands), this.all_true(lane));
            let governed = this.and(active, first_bytes);
            this.and(mask, governed)
        });
    }

    fn float_order(&mut self, sources: [Source; 2], by_magnitude: bool) {
        const FACGT: Field = Field::bit(13);
        // Picks `fcmgt` over `fcmge`, but `fcmle` over `fcmlt`, whose first source is the zero.
        const VARIANT: Field = Field::bit(4);
        let is_strict = match by_magnitude {
            true => self.word.has(FACGT),
            false => self.word.has(VARIANT) != matches!(sources[0], Splat(_)),
        };
        let relation = if is_strict { Relation::Greater } else { Relation::GreaterOrEqual };
        self.float_predicate(sources, &|this, ty, operands| {
            let [a, b] =
                operands.map(|a| if by_magnitude { this.ir.apply(op::FloatAbs, ty, a) } else { a });
            this.ir.apply(op::FloatMask(relation), ty, (a, b))
        });
    }

    fn float_equal(&mut self, second: Source, negates: u32) {
        self.float_predicate([N, second], &|this, ty, [a, b]| {
            let equal = this.ir.apply(op::FloatMask(Relation::Equal), ty, (a, b));
            if this.word.has(Field::bit(negates)) { this.not(equal) } else { equal }
        });
    }

    fn float_unordered(&mut self) {
        self.float_predicate([N, M], &|this, ty, operands| {
            let [a, b] =
                operands.map(|a| this.ir.apply(op::FloatMask(Relation::Equal), ty, (a, a)));
            let ordered = this.and(a, b);
            this.not(ordered)
        });
    }
}
