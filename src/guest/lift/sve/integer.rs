//! SVE's integer sums, extrema, logic, extensions and reversals.

use super::Predication::{self, Merging, Whole};
use super::Source::{self, *};
use super::shifted_immediate;
use crate::guest::lift::immediate::bit_mask;
use crate::guest::lift::{Lifted, Lifter, encodings};
use crate::guest::word::{Field, field};
use crate::ir::lanes::{Comparison, Sign};
use crate::ir::typed::{Binary, Int, Unary, Vector, op};
use crate::ir::{Size, Type};

const IMM8: Field = Field::bits(12, 5);

encodings! { self, Sve, [];
    Add "00000100 xx 1 Z 000000 Z =Z" => self.integer_binary(op::VectorAdd, Whole, [N, M]);
    Sub "00000100 xx 1 Z 000001 Z =Z" => self.integer_binary(op::VectorSub, Whole, [N, M]);
    And "00000100 00 1 Z 001100 Z =Z" => self.integer_binary(op::VectorAnd, Whole, [N, M]);
    Orr "00000100 01 1 Z 001100 Z =Z" => self.integer_binary(op::VectorOr, Whole, [N, M]);
    Eor "00000100 10 1 Z 001100 Z =Z" => self.integer_binary(op::VectorXor, Whole, [N, M]);
    Bic "00000100 11 1 Z 001100 Z =Z" => self.integer_binary(op::VectorAndNot, Whole, [N, M]);
    Eor3Bcax "00000100 0x 1 Z 001110 Z +Z" if Sve2 => self.xor_of_three();
    Bsl "00000100 xx 1 Z 001111 Z +Z" if Sve2 => self.select_bits();
    Adr "00000100 xx 1 Z 1010 xx Z =Z" => self.vector_addresses();

    AddMerging "00000100 xx 000000 000 ggg Z +Z" => self.merging(op::VectorAdd);
    SubMerging "00000100 xx 000001 000 ggg Z +Z" => self.merging(op::VectorSub);
    Subr "00000100 xx 000011 000 ggg Z +Z" => self.integer_binary(op::VectorSub, Merging, [N, D]);
    Max "00000100 xx 00100u 000 ggg Z +Z" => self.merging(op::VectorMax(self.sign_at(16)));
    Min "00000100 xx 00101u 000 ggg Z +Z" => self.merging(op::VectorMin(self.sign_at(16)));
    Abd "00000100 xx 00110u 000 ggg Z +Z" => self.merging(op::AbsoluteDifference(self.sign_at(16)));
    OrrMerging "00000100 xx 011000 000 ggg Z +Z" => self.merging(op::VectorOr);
    EorMerging "00000100 xx 011001 000 ggg Z +Z" => self.merging(op::VectorXor);
    AndMerging "00000100 xx 011010 000 ggg Z +Z" => self.merging(op::VectorAnd);
    BicMerging "00000100 xx 011011 000 ggg Z +Z" => self.merging(op::VectorAndNot);

    Abs "00000100 xx 010110 101 ggg Z +Z" => self.merging_unary(op::VectorAbs);
    Neg "00000100 xx 010111 101 ggg Z +Z"
        => self.integer_binary(op::VectorSub, Merging, [Splat(0), N]);
    Not "00000100 xx 011110 101 ggg Z +Z" => self.merging_unary(op::VectorNot);
    Xtb "00000100 nn 01000u 101 ggg Z +Z" => self.extend_lanes(Size::B8);
    Xth "00000100 1x 01001u 101 ggg Z +Z" => self.extend_lanes(Size::H16);
    Xtw "00000100 11 01010u 101 ggg Z +Z" => self.extend_lanes(Size::S32);
    Revb "00000101 nn 100100 100 ggg Z +Z" => self.reverse_within(Size::B8);
    Revh "00000101 1x 100101 100 ggg Z +Z" => self.reverse_within(Size::H16);
    Revw "00000101 11 100110 100 ggg Z +Z" => self.reverse_within(Size::S32);

    AddImmediate "00100101 nn 100000 11 m xxxxxxxx +Z"
        => self.integer_binary(op::VectorAdd, Whole, [D, self.addend()]);
    SubImmediate "00100101 nn 100001 11 m xxxxxxxx +Z"
        => self.integer_binary(op::VectorSub, Whole, [D, self.addend()]);
    SubrImmediate "00100101 nn 100011 11 m xxxxxxxx +Z"
        => self.integer_binary(op::VectorSub, Whole, [self.addend(), D]);
    MaxImmediate "00100101 xx 10100u 110 xxxxxxxx +Z"
        => self.with_byte(op::VectorMax(self.sign_at(16)));
    MinImmediate "00100101 xx 10101u 110 xxxxxxxx +Z"
        => self.with_byte(op::VectorMin(self.sign_at(16)));
    MulImmediate "00100101 xx 110000 110 xxxxxxxx +Z" => self.with_byte(op::VectorMul);
    OrrImmediate "00000101 00 0000 xxxxxxxxxxxxx +Z" [Traps] => self.with_mask(op::VectorOr, D);
    EorImmediate "00000101 01 0000 xxxxxxxxxxxxx +Z" [Traps] => self.with_mask(op::VectorXor, D);
    AndImmediate "00000101 10 0000 xxxxxxxxxxxxx +Z" [Traps] => self.with_mask(op::VectorAnd, D);
    Dupm "00000101 11 0000 xxxxxxxxxxxxx =Z" [Traps] => self.with_mask(op::VectorOr, Splat(0));
}

impl Lifter<'_> {
    /// Applies an operation to lanes of any size. Like Advanced SIMD, the IR has no product,
    /// extremum or absolute difference of 64-bit lanes, so those are composed.
    pub(in crate::guest::lift) fn on_any_lanes(
        &mut self,
        operation: Binary<Vector>,
        ty: Type,
        a: Vector,
        b: Vector,
    ) -> Vector {
        let is_ordering = |sign: &Sign| {
            [op::VectorMax, op::VectorMin, op::AbsoluteDifference]
                .iter()
                .any(|kind| kind(*sign) == operation)
        };
        match Sign::ALL.iter().copied().find(is_ordering) {
            _ if operation == op::VectorOr && a == b => a,
            _ if ty.lane() < Size::D64 => self.ir.apply(operation, ty, (a, b)),
            _ if operation == op::VectorMul => self.lane_by_lane(op::Mul, ty, a, b),
            None => self.ir.apply(operation, ty, (a, b)),
            Some(sign) => {
                let order =
                    if sign == Sign::Signed { Comparison::Greater } else { Comparison::Higher };
                let is_greater = self.ir.apply(op::VectorCompare(order), ty, (a, b));
                let (most, least) = (self.select(is_greater, a, b), self.select(is_greater, b, a));
                match operation {
                    _ if operation == op::VectorMax(sign) => most,
                    _ if operation == op::VectorMin(sign) => least,
                    _ => self.ir.apply(op::VectorSub, ty, (most, least)),
                }
            }
        }
    }

    /// Applies a scalar operation to lanes of 32 or 64 bits.
    pub(super) fn lane_by_lane(
        &mut self,
        operation: Binary<Int>,
        ty: Type,
        a: Vector,
        b: Vector,
    ) -> Vector {
        (0..ty.lanes() as u8).fold(a, |result, lane| {
            let [a, b] = [a, b].map(|operand| self.ir.apply(op::ExtractLane(lane), ty, operand));
            let value = self.ir.apply(operation, Type::scalar(ty.lane()), (a, b));
            self.ir.apply(op::InsertLane(lane), ty, (result, value))
        })
    }

    pub(super) fn integer_binary(
        &mut self,
        operation: Binary<Vector>,
        how: Predication,
        sources: [Source; 2],
    ) {
        let compute = |this: &mut Self, ty, [a, b]: [_; 2]| this.on_any_lanes(operation, ty, a, b);
        self.lanewise(self.lane_size(), how, sources, &compute);
    }

    pub(super) fn merging(&mut self, operation: Binary<Vector>) {
        self.integer_binary(operation, Merging, [D, N]);
    }

    pub(super) fn merging_unary(&mut self, operation: Unary<Vector>) {
        self.lanewise(self.lane_size(), Merging, [N], &|this, ty, [a]| {
            this.ir.apply(operation, ty, a)
        });
    }

    fn addend(&self) -> Source {
        Splat(shifted_immediate(self.word, false) as u64)
    }

    fn with_byte(&mut self, operation: Binary<Vector>) {
        let byte = match self.sign_at(16) {
            Sign::Signed => self.word.signed(IMM8) as u64,
            Sign::Unsigned => self.word.get(IMM8).into(),
        };
        self.integer_binary(operation, Whole, [D, Splat(byte)]);
    }

    fn with_mask(&mut self, operation: Binary<Vector>, first: Source) -> Lifted {
        const IMM13: Field = Field::bits(17, 5);
        let mask = bit_mask(self.word.get(IMM13))?;
        let compute = |this: &mut Self, ty, [a, b]: [_; 2]| this.ir.apply(operation, ty, (a, b));
        self.lanewise(Size::D64, Whole, [first, Splat(mask)], &compute);
        Ok(())
    }

    fn xor_of_three(&mut self) {
        let inner = if self.word.has(field::SIZE) { op::VectorAndNot } else { op::VectorXor };
        self.lanewise(Size::B8, Whole, [D, M, N], &|this, ty, [first, a, b]| {
            let second = this.ir.apply(inner, ty, (a, b));
            this.xor(first, second)
        });
    }

    fn select_bits(&mut self) {
        const INVERTS_FIRST: Field = Field::bit(22);
        const INVERTS_SECOND: Field = Field::bit(23);
        self.lanewise(Size::B8, Whole, [N, D, M], &|this, _, [mask, first, second]| {
            let [first, second] = [(first, INVERTS_FIRST), (second, INVERTS_SECOND)]
                .map(|(operand, bit)| if this.word.has(bit) { this.not(operand) } else { operand });
            this.select(mask, first, second)
        });
    }

    /// Extends the low bits of each lane.
    pub(super) fn extended(&mut self, ty: Type, value: Vector, from: Size, sign: Sign) -> Vector {
        if sign == Sign::Unsigned {
            let mask = self.splat(ty, from.mask());
            return self.and(value, mask);
        }
        let unused = ty.lane().bits() - from.bits();
        let raised = self.shift_left(ty, value, unused);
        self.ir.apply(op::VectorShiftRight(sign, unused as u8), ty, raised)
    }

    fn extend_lanes(&mut self, from: Size) {
        let sign = self.sign_at(16);
        self.lanewise(self.lane_size(), Merging, [N], &|this, ty, [a]| {
            this.extended(ty, a, from, sign)
        });
    }

    fn vector_addresses(&mut self) {
        const SCALE: Field = Field::bits(11, 10);
        const PACKED: Field = Field::bit(23);
        let (is_packed, sign) = (self.word.has(PACKED), self.sign_at(22));
        let lane = if is_packed { self.lane_size() } else { Size::D64 };
        self.lanewise(lane, Whole, [N, M], &|this, ty, [base, offset]| {
            let offset =
                if is_packed { offset } else { this.extended(ty, offset, Size::S32, sign) };
            let scaled = this.shift_left(ty, offset, this.word.get(SCALE));
            this.ir.apply(op::VectorAdd, ty, (base, scaled))
        });
    }

    fn reverse_within(&mut self, part: Size) {
        self.lanewise(self.lane_size(), Merging, [N], &|this, ty, [a]| {
            this.ir.apply(op::ReverseLanes(ty.lane()), ty.with_lane(part), a)
        });
    }
}
