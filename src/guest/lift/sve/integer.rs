//! SVE's integer arithmetic, logic and shifts.

use super::Predication::{self, Merging, Whole};
use super::Source::{self, *};
use super::{ShiftImmediate, element_count, shifted_immediate};
use crate::guest::lift::immediate::bit_mask;
use crate::guest::lift::simd::shapes::BYTES;
use crate::guest::lift::{Lifted, Lifter, UNDEFINED, encodings};
use crate::guest::word::{Field, field};
use crate::ir::lanes::{Cipher, Comparison, Half, Permutation, Sign};
use crate::ir::typed::{Binary, Int, Unary, Vector, op};
use crate::ir::{Size, Type};

const IMM8: Field = Field::bits(12, 5);

encodings! { self, Sve, [];
    Add "00000100 xx 1 Z 000000 Z =Z" => self.integer_binary(op::VectorAdd, Whole, [N, M]);
    Sub "00000100 xx 1 Z 000001 Z =Z" => self.integer_binary(op::VectorSub, Whole, [N, M]);
    Mul "00000100 xx 1 Z 011000 Z =Z" if Sve2 => self.integer_binary(op::VectorMul, Whole, [N, M]);
    Pmul "00000100 00 1 Z 011001 Z =Z" if Sve2
        => self.integer_binary(op::PolynomialMul, Whole, [N, M]);
    Mulh "00000100 xx 1 Z 01101u Z =Z" if Sve2
        => self.multiply_high(self.sign_at(10), Whole, [N, M]);
    And "00000100 00 1 Z 001100 Z =Z" => self.integer_binary(op::VectorAnd, Whole, [N, M]);
    Orr "00000100 01 1 Z 001100 Z =Z" => self.integer_binary(op::VectorOr, Whole, [N, M]);
    Eor "00000100 10 1 Z 001100 Z =Z" => self.integer_binary(op::VectorXor, Whole, [N, M]);
    Bic "00000100 11 1 Z 001100 Z =Z" => self.integer_binary(op::VectorAndNot, Whole, [N, M]);
    Eor3Bcax "00000100 0x 1 Z 001110 Z +Z" if Sve2 => self.xor_of_three();
    Bsl "00000100 xx 1 Z 001111 Z +Z" if Sve2 => self.select_bits();
    Xar "00000100 nn 1 nn xxx 001101 Z +Z" if Sve2 => self.xor_then_rotate();
    Adr "00000100 xx 1 Z 1010 xx Z =Z" => self.vector_addresses();

    AddMerging "00000100 xx 000000 000 ggg Z +Z" => self.merging(op::VectorAdd);
    SubMerging "00000100 xx 000001 000 ggg Z +Z" => self.merging(op::VectorSub);
    Subr "00000100 xx 000011 000 ggg Z +Z" => self.integer_binary(op::VectorSub, Merging, [N, D]);
    Max "00000100 xx 00100u 000 ggg Z +Z" => self.merging(op::VectorMax(self.sign_at(16)));
    Min "00000100 xx 00101u 000 ggg Z +Z" => self.merging(op::VectorMin(self.sign_at(16)));
    Abd "00000100 xx 00110u 000 ggg Z +Z" => self.merging(op::AbsoluteDifference(self.sign_at(16)));
    MulMerging "00000100 xx 010000 000 ggg Z +Z" => self.merging(op::VectorMul);
    MulhMerging "00000100 xx 01001u 000 ggg Z +Z"
        => self.multiply_high(self.sign_at(16), Merging, [D, N]);
    Div "00000100 1x 01010u 000 ggg Z +Z" => self.divide([D, N]);
    Divr "00000100 1x 01011u 000 ggg Z +Z" => self.divide([N, D]);
    OrrMerging "00000100 xx 011000 000 ggg Z +Z" => self.merging(op::VectorOr);
    EorMerging "00000100 xx 011001 000 ggg Z +Z" => self.merging(op::VectorXor);
    AndMerging "00000100 xx 011010 000 ggg Z +Z" => self.merging(op::VectorAnd);
    BicMerging "00000100 xx 011011 000 ggg Z +Z" => self.merging(op::VectorAndNot);
    Mla "00000100 xx 0 Z 01s ggg Z +Z" => self.accumulate_product([N, M, D]);
    Mad "00000100 xx 0 Z 11s ggg Z +Z" => self.accumulate_product([D, M, N]);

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

    ShrImmediate "00000100 nn 1 nn xxx 10010u Z =Z" => self.shift_whole(Some(self.sign_at(10)));
    LslImmediate "00000100 nn 1 nn xxx 100111 Z =Z" => self.shift_whole(None);
    ShrMerging "00000100 nn 00000u 100 ggg nn xxx +Z" => self.shift_merging(Some(self.sign_at(16)));
    LslMerging "00000100 nn 000011 100 ggg nn xxx +Z" => self.shift_merging(None);
    Asrd "00000100 nn 000100 100 ggg nn xxx +Z" => self.shift_for_divide();
    ShrVector "00000100 xx 010r0u 100 ggg Z +Z" => self.shift_by_lanes(Some(self.sign_at(16)));
    LslVector "00000100 xx 010r11 100 ggg Z +Z" => self.shift_by_lanes(None);
    Sra "01000101 nn 0 nn xxx 11100u Z +Z" if Sve2 => self.shift_and_accumulate();
    SriSli "01000101 nn 0 nn xxx 11110l Z +Z" if Sve2 => self.shift_and_insert();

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

    MulIndexedH "01000100 0x 1 xx Z:3 111110 Z =Z" if Sve2 => self.multiply_by_element(false);
    MulIndexedS "01000100 10 1 xx Z:3 111110 Z =Z" if Sve2 => self.multiply_by_element(false);
    MulIndexedD "01000100 11 1 x Z:4 111110 Z =Z" if Sve2 => self.multiply_by_element(false);
    MlaIndexedH "01000100 0x 1 xx Z:3 00001s Z +Z" if Sve2 => self.multiply_by_element(true);
    MlaIndexedS "01000100 10 1 xx Z:3 00001s Z +Z" if Sve2 => self.multiply_by_element(true);
    MlaIndexedD "01000100 11 1 x Z:4 00001s Z +Z" if Sve2 => self.multiply_by_element(true);
    Dot "01000100 10 0 Z 00000u Z +Z" => self.dot([self.sign_at(10); 2], M);
    DotIndexed "01000100 10 1 xx Z:3 00000u Z +Z"
        => self.dot([self.sign_at(10); 2], Indexed(Size::S32));
    Usdot "01000100 10 0 Z 011110 Z +Z" if SveI8mm => self.dot([Sign::Unsigned, Sign::Signed], M);
    UsdotIndexed "01000100 10 1 xx Z:3 000110 Z +Z" if SveI8mm
        => self.dot([Sign::Unsigned, Sign::Signed], Indexed(Size::S32));
    SudotIndexed "01000100 10 1 xx Z:3 000111 Z +Z" if SveI8mm
        => self.dot([Sign::Signed, Sign::Unsigned], Indexed(Size::S32));
    Mmla "01000101 nm 0 Z 100110 Z +Z" if SveI8mm => self.integer_matrices();

    AesRound "01000101 00 100010 11100d Z +Z" if SveAes => self.cipher_round();
    AesMix "01000101 00 100000 11100d 00000 +Z" if SveAes => self.cipher_mix();
    Rax1 "01000101 00 1 Z 111101 Z =Z" if SveSha3
        => self.lanewise(Size::D64, Whole, [N, M], &|this, _, [a, b]| this.rotate_then_xor(a, b));

    Cnt "00000100 xx 10 xxxx 111000 xxxxx =X" => self.read_constant(self.counted() as u64);
    IncDec "00000100 xx 11 xxxx 11100d xxxxx +X" => self.add_count();
    IncDecVector "00000100 nn 11 xxxx 11000d xxxxx +Z"
        => self.integer_binary(op::VectorAdd, Whole, [D, Splat(self.counted() as u64)]);
    AddvlAddpl "00000100 0p 1 S 01010 xxxxxx =S" => self.add_length();
    Rdvl "00000100 10 1 11111 01010 xxxxxx =X" => self.read_constant(self.lengths() as u64);
}

impl Lifter<'_> {
    pub(in crate::guest::lift) fn sign_at(&self, bit: u32) -> Sign {
        if self.word.has(Field::bit(bit)) { Sign::Unsigned } else { Sign::Signed }
    }

    /// Applies an operation, or for lanes of 64 bits composes those that the IR has only for
    /// shorter lanes, as Advanced SIMD does.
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
    fn lane_by_lane(&mut self, operation: Binary<Int>, ty: Type, a: Vector, b: Vector) -> Vector {
        (0..ty.lanes() as u8).fold(a, |result, lane| {
            let [a, b] = [a, b].map(|operand| self.ir.apply(op::ExtractLane(lane), ty, operand));
            let value = self.ir.apply(operation, Type::scalar(ty.lane()), (a, b));
            self.ir.apply(op::InsertLane(lane), ty, (result, value))
        })
    }

    fn integer_binary(
        &mut self,
        operation: Binary<Vector>,
        how: Predication,
        sources: [Source; 2],
    ) {
        let compute = |this: &mut Self, ty, [a, b]: [_; 2]| this.on_any_lanes(operation, ty, a, b);
        self.lanewise(self.lane_size(), how, sources, &compute);
    }

    fn merging(&mut self, operation: Binary<Vector>) {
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
        let Ok(mask) = bit_mask(self.word.get(IMM13)) else { return UNDEFINED };
        let compute = |this: &mut Self, ty, [a, b]: [_; 2]| this.ir.apply(operation, ty, (a, b));
        self.lanewise(Size::D64, Whole, [first, Splat(mask)], &compute);
        Ok(())
    }

    fn multiply_high(&mut self, sign: Sign, how: Predication, sources: [Source; 2]) {
        self.lanewise(self.lane_size(), how, sources, &|this, ty, [a, b]| {
            if ty.lane() == Size::D64 {
                let high =
                    if sign == Sign::Signed { op::MulHighSigned } else { op::MulHighUnsigned };
                return this.lane_by_lane(high, ty, a, b);
            }
            let wide = ty.with_lane(ty.lane().doubled());
            let [low, high] = [Half::Low, Half::High]
                .map(|half| this.ir.apply(op::MulLong(sign, half), wide, (a, b)));
            this.ir.apply(op::Permute(Permutation::Unzip2), ty, (low, high))
        });
    }

    fn divide(&mut self, sources: [Source; 2]) {
        let divide = if self.sign_at(16) == Sign::Signed { op::DivSigned } else { op::DivUnsigned };
        self.lanewise(self.lane_size(), Merging, sources, &|this, ty, [a, b]| {
            this.lane_by_lane(divide, ty, a, b)
        });
    }

    fn add_product(&mut self, ty: Type, [a, b, sum]: [Vector; 3], subtracts: Field) -> Vector {
        let product = self.on_any_lanes(op::VectorMul, ty, a, b);
        let combine = if self.word.has(subtracts) { op::VectorSub } else { op::VectorAdd };
        self.ir.apply(combine, ty, (sum, product))
    }

    fn accumulate_product(&mut self, sources: [Source; 3]) {
        const SUBTRACTS: Field = Field::bit(13);
        self.lanewise(self.lane_size(), Merging, sources, &|this, ty, all| {
            this.add_product(ty, all, SUBTRACTS)
        });
    }

    fn multiply_by_element(&mut self, accumulates: bool) {
        const SUBTRACTS: Field = Field::bit(10);
        let lane = self.lane_size().max(Size::H16);
        if accumulates {
            self.lanewise(lane, Whole, [N, Indexed(lane), D], &|this, ty, all| {
                this.add_product(ty, all, SUBTRACTS)
            });
        } else {
            self.lanewise(lane, Whole, [N, Indexed(lane)], &|this, ty, [a, b]| {
                this.on_any_lanes(op::VectorMul, ty, a, b)
            });
        }
    }

    fn dot(&mut self, signs: [Sign; 2], factor: Source) {
        self.lanewise(Size::S32, Whole, [N, factor, D], &|this, ty, all| {
            this.dot_product(ty, signs, all)
        });
    }

    fn integer_matrices(&mut self) {
        let signs = [self.sign_at(23), self.sign_at(22)];
        self.lanewise(Size::S32, Whole, [N, M, D], &|this, _, all| this.matrix_product(signs, all));
    }

    fn xor_of_three(&mut self) {
        let inner = if self.word.has(field::SIZE) { op::VectorAndNot } else { op::VectorXor };
        self.lanewise(Size::B8, Whole, [D, M, N], &|this, ty, [first, a, b]| {
            let second = this.ir.apply(inner, ty, (a, b));
            this.xor(first, second)
        });
    }

    /// `size` asks to invert the first operand, the second, or both.
    fn select_bits(&mut self) {
        self.lanewise(Size::B8, Whole, [N, D, M], &|this, _, [mask, first, second]| {
            let [first, second] = [(first, 22), (second, 23)].map(|(operand, bit)| {
                if this.word.has(Field::bit(bit)) { this.not(operand) } else { operand }
            });
            this.select(mask, first, second)
        });
    }

    fn xor_then_rotate(&mut self) {
        let ShiftImmediate { lane, right, .. } = ShiftImmediate::unpredicated(self.word);
        self.lanewise(lane, Whole, [D, N], &|this, ty, [a, b]| {
            let mixed = this.xor(a, b);
            this.rotate_right(ty, mixed, right)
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

    /// Shifts right with this sign, or with none left.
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

    fn vector_cipher(&self) -> Cipher {
        const DECRYPTS: Field = Field::bit(10);
        if self.word.has(DECRYPTS) { Cipher::Decrypt } else { Cipher::Encrypt }
    }

    fn cipher_round(&mut self) {
        self.integer_binary(op::AesRound(self.vector_cipher(), false), Whole, [D, N]);
    }

    fn cipher_mix(&mut self) {
        let mix = op::AesMixColumns(self.vector_cipher());
        self.lanewise(Size::B8, Whole, [D], &|this, _, [state]| this.ir.apply(mix, BYTES, state));
    }

    /// The count of elements, negated for a decrement.
    fn counted(&self) -> i64 {
        const DECREMENTS: Field = Field::bit(10);
        let count = element_count(self.word, self.lane_count(self.lane_size())) as i64;
        if self.word.has(DECREMENTS) { -count } else { count }
    }

    fn add_count(&mut self) {
        let old = self.x(self.word.rd());
        let sum = self.plus(old, self.counted());
        self.set_x(self.word.rd(), Type::I64, sum);
    }

    /// A multiple of the bytes in a vector, or in a predicate.
    fn lengths(&self) -> i64 {
        const IMM6: Field = Field::bits(10, 5);
        const OF_PREDICATE: Field = Field::bit(22);
        let bytes = self.vector_bytes() / if self.word.has(OF_PREDICATE) { 8 } else { 1 };
        i64::from(self.word.signed(IMM6)) * bytes as i64
    }

    fn add_length(&mut self) {
        let base = self.x_or_sp(self.word.rm());
        let sum = self.plus(base, self.lengths());
        self.set_x_or_sp(self.word.rd(), Type::I64, sum);
    }
}
