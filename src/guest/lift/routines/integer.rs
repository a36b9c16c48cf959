//! The rarer integer instructions of SVE and SVE2 that keep the size of their lanes.
//!
//! Unlike those of Advanced SIMD, the saturating ones leave the FPSR alone. In a destructive form
//! the first operand is in the field of Zd, and the second in that of Zn.

use super::{Machine, Output};
use crate::guest::lift::routine_rows;
use crate::guest::lift::sve::{ShiftImmediate, element_count, indexed_element, shifted_immediate};
use crate::guest::word::{Field, field};
use crate::ir::{Size, eval};

const ROTATION: Field = Field::bits(11, 10);
/// Where the destructive forms have their sign.
const UNSIGNED: Field = Field::bit(16);

routine_rows! { self, Sve2;
    Cls "00000100 xx 011000 101 ggg Z +Z" if Sve
        => self.unary(|m, a| m.leading_zeros(a.max(!a)) - 1);
    Clz "00000100 xx 011001 101 ggg Z +Z" if Sve => self.unsigned().unary(Machine::leading_zeros);
    Cnt "00000100 xx 011010 101 ggg Z +Z" if Sve
        => self.unsigned().unary(|_, a| a.count_ones().into());
    Cnot "00000100 xx 011011 101 ggg Z +Z" if Sve => self.unary(|_, a| (a == 0).into());
    Rbit "00000101 xx 100111 100 ggg Z +Z" if Sve
        => self.unary(|m, a| a.reverse_bits() >> (128 - m.lane.bits()));
    Sqabs "01000100 xx 001000 101 ggg Z +Z" => self.unary(|m, a| m.saturated(a.abs()));
    Sqneg "01000100 xx 001001 101 ggg Z +Z" => self.unary(|m, a| m.saturated(-a));

    QaddImmediate "00100101 nn 1001su 11 m xxxxxxxx +Z" if Sve => self.saturating_immediate();
    Suqadd "01000100 xx 01110u 100 ggg Z +Z" => self.add_of_other_sign();
    Addp "01000100 xx 010001 101 ggg Z +Z" => self.pairwise(|a, b| a + b);
    Maxp "01000100 xx 01010u 101 ggg Z +Z" => self.unsigned_if(16).pairwise(i128::max);
    Minp "01000100 xx 01011u 101 ggg Z +Z" => self.unsigned_if(16).pairwise(i128::min);
    Aba "01000101 xx 0 Z 11111u Z +Z" => self.unsigned_if(10).ternary(|d, a, b| d + (a - b).abs());

    Rshl "01000100 xx 000r1u 100 ggg Z +Z" => self.reversible(|m, a, b| m.shifted_by(a, b, true));
    Qshl "01000100 xx 001rxu 100 ggg Z +Z"
        => self.reversible(|m, a, b| m.saturated(m.shifted_by(a, b, m.bit(17))));
    QshlImmediate "00000100 nn 00011u 100 ggg nn xxx +Z" => self.saturating_shift(self.bit(16));
    Sqshlu "00000100 nn 001111 100 ggg nn xxx +Z" => self.saturating_shift(false);
    Rshr "00000100 nn 00110u 100 ggg nn xxx +Z" => self.rounding_shift();
    Rsra "01000101 nn 0 nn xxx 11101u Z +Z" => self.rounding_accumulate();
    AsrWide "00000100 mm 011000 100 ggg Z +Z" if Sve => self.merging_wide_shift(-1);
    LsrWide "00000100 mm 011001 100 ggg Z +Z" if Sve => self.unsigned().merging_wide_shift(-1);
    LslWide "00000100 mm 011011 100 ggg Z +Z" if Sve => self.merging_wide_shift(1);
    ShrWideWhole "00000100 mm 1 Z 10000u Z =Z" if Sve => self.unsigned_if(10).wide_shift(-1);
    LslWideWhole "00000100 mm 1 Z 100011 Z =Z" if Sve => self.wide_shift(1);

    Sqdmulh "00000100 xx 1 Z 01110r Z =Z" => self.doubling_high(self.m_lanes());
    SqdmulhIndexedH "01000100 0x 1 xx Z:3 11110r Z =Z" => self.indexed(Machine::doubling_high);
    SqdmulhIndexedS "01000100 10 1 xx Z:3 11110r Z =Z" => self.indexed(Machine::doubling_high);
    SqdmulhIndexedD "01000100 11 1 x Z:4 11110r Z =Z" => self.indexed(Machine::doubling_high);
    Sqrdmlah "01000100 xx 0 Z 01110s Z +Z" => self.doubling_add_high(self.m_lanes());
    SqrdmlahIndexedH "01000100 0x 1 xx Z:3 00010s Z +Z" => self.indexed(Machine::doubling_add_high);
    SqrdmlahIndexedS "01000100 10 1 xx Z:3 00010s Z +Z" => self.indexed(Machine::doubling_add_high);
    SqrdmlahIndexedD "01000100 11 1 x Z:4 00010s Z +Z" => self.indexed(Machine::doubling_add_high);

    Cadd "01000101 xx 00000q 11011r Z +Z" => self.complex_add();
    Cmla "01000100 xx 0 Z 001q rr Z +Z" => self.complex_multiply_add(self.m_lanes());
    CmlaIndexedH "01000100 10 1 xx Z:3 011q rr Z +Z"
        => self.narrow().complex_multiply_add(self.group());
    CmlaIndexedS "01000100 11 1 x Z:4 011q rr Z +Z"
        => self.narrow().complex_multiply_add(self.group());
    Cdot "01000100 1x 0 Z 0001 rr Z +Z" => self.complex_dot(self.m_lanes());
    CdotIndexedS "01000100 10 1 xx Z:3 0100 rr Z +Z" => self.complex_dot(self.group());
    CdotIndexedD "01000100 11 1 x Z:4 0100 rr Z +Z" => self.complex_dot(self.group());
    DotD "01000100 11 0 Z 00000u Z +Z" if Sve => self.unsigned_if(10).dot(self.m_lanes());
    DotIndexedD "01000100 11 1 x Z:4 00000u Z +Z" if Sve => self.unsigned_if(10).dot(self.group());

    Eorbt "01000101 xx 0 Z 10010t Z +Z" => self.interleaved_xor();
    Adcl "01000101 sx 0 Z 11010t Z +Z" => self.add_with_carry();
    Bext "01000101 xx 0 Z 101100 Z =Z" if SveBitPerm => self.unsigned().bitwise(extract_bits);
    Bdep "01000101 xx 0 Z 101101 Z =Z" if SveBitPerm => self.unsigned().bitwise(deposit_bits);
    Bgrp "01000101 xx 0 Z 101110 Z =Z" if SveBitPerm => self.unsigned().bitwise(group_bits);

    QincVector "00000100 nn 10 xxxx 1100du xxxxx +Z" if Sve
        => self.unsigned_if(10).add_to_lanes(self.counted_step());
    QincScalar "00000100 xx 1x xxxx 1111du xxxxx +X" if Sve
        => self.unsigned_if(10).add_to_scalar(self.counted_step(), self.bit(20));
}

/// Where a multiplication finds its second operand.
#[derive(Clone, Copy)]
pub(super) struct Factor {
    slot: u32,
    /// An indexed form divides each granule into groups of this size, and uses only this one.
    group: Option<(Size, usize)>,
}

impl Factor {
    pub fn indexed(size: Size, (slot, index): (u32, u8)) -> Self {
        Self { slot, group: Some((size, index.into())) }
    }
}

/// Shifts left, or right by a negative amount, of any size.
fn shifted(value: i128, amount: i128, rounds: bool) -> i128 {
    eval::shifted(value, amount.clamp(-i128::from(i8::MAX), i8::MAX.into()) as i8, rounds)
}

fn set_bits(mask: i128) -> impl Iterator<Item = (u32, u32)> {
    (0..).zip((0..u64::BITS).filter(move |bit| mask >> bit & 1 != 0))
}

fn extract_bits(data: i128, mask: i128) -> i128 {
    set_bits(mask).map(|(to, from)| (data >> from & 1) << to).sum()
}

fn deposit_bits(data: i128, mask: i128) -> i128 {
    set_bits(mask).map(|(from, to)| (data >> from & 1) << to).sum()
}

fn group_bits(data: i128, mask: i128) -> i128 {
    extract_bits(data, mask) | extract_bits(data, !mask) << mask.count_ones()
}

impl Machine<'_> {
    pub(super) fn m_lanes(&self) -> Factor {
        Factor { slot: self.word.rm(), group: None }
    }

    /// The indexed group of Zm, which has 32 or 64 bits.
    pub(super) fn group(&self) -> Factor {
        const WIDE: Field = Field::bit(22);
        let size = if self.has(WIDE) { Size::D64 } else { Size::S32 };
        Factor::indexed(size, indexed_element(self.word, size))
    }

    pub(super) fn factor(&self, Factor { slot, group }: Factor, lane: usize) -> i128 {
        let Some((size, index)) = group else { return self.get(slot, lane) };
        let lanes = 1 << (size.log2() - self.lane.log2());
        self.get(slot, self.segment(lane) + index * lanes + lane % lanes)
    }

    fn indexed(&self, compute: fn(&Self, Factor) -> Output) -> Output {
        let size = self.lane.max(Size::H16);
        compute(&self.sized(size), Factor::indexed(size, indexed_element(self.word, size)))
    }

    fn leading_zeros(&self, bits: i128) -> i128 {
        (bits.leading_zeros() - (128 - self.lane.bits())).into()
    }

    fn unary(&self, compute: fn(&Self, i128) -> i128) -> Output {
        self.merging(|index| compute(self, self.n(index)))
    }

    /// A destructive form that has a twin with the operands exchanged.
    fn reversible(&self, compute: fn(&Self, i128, i128) -> i128) -> Output {
        const REVERSED: Field = Field::bit(18);
        let lanes = self.unsigned_by(UNSIGNED);
        self.merging(|index| {
            let (d, n) = (lanes.d(index), lanes.n(index));
            if self.has(REVERSED) { compute(&lanes, n, d) } else { compute(&lanes, d, n) }
        })
    }

    fn ternary(&self, compute: fn(i128, i128, i128) -> i128) -> Output {
        self.each(|index| compute(self.d(index), self.n(index), self.m(index)))
    }

    fn bitwise(&self, compute: fn(i128, i128) -> i128) -> Output {
        self.each(|index| compute(self.n(index), self.m(index)))
    }

    fn saturating_immediate(&self) -> Output {
        const SUBTRACTS: Field = Field::bit(17);
        let step = i128::from(shifted_immediate(self.word, false));
        self.unsigned_by(UNSIGNED).add_to_lanes(if self.has(SUBTRACTS) { -step } else { step })
    }

    /// What a saturating increment or decrement by a count of elements adds.
    fn counted_step(&self) -> i128 {
        const DECREMENTS: Field = Field::bit(11);
        let count = element_count(self.word, self.count()) as i128;
        if self.has(DECREMENTS) { -count } else { count }
    }

    pub(super) fn add_to_lanes(&self, step: i128) -> Output {
        self.each(|index| self.saturated(self.d(index) + step))
    }

    pub(super) fn add_to_scalar(&self, step: i128, is_wide: bool) -> Output {
        let scalar = self.sized(if is_wide { Size::D64 } else { Size::S32 });
        Output::Int(scalar.saturated(scalar.wrapped(self.xd.into()) + step) as u64)
    }

    fn add_of_other_sign(&self) -> Output {
        let (sum, addend) =
            if self.has(UNSIGNED) { (self.unsigned(), *self) } else { (*self, self.unsigned()) };
        self.merging(|index| sum.saturated(sum.d(index) + addend.n(index)))
    }

    /// Even lanes combine a pair of the first operand, and odd lanes a pair of the second.
    pub(super) fn pairwise(&self, combine: impl Fn(i128, i128) -> i128) -> Output {
        self.merging(|index| {
            let slot = if index % 2 == 0 { self.word.rd() } else { self.word.rn() };
            combine(self.get(slot, index & !1), self.get(slot, index | 1))
        })
    }

    /// The amount is signed whatever the value is.
    fn shifted_by(&self, value: i128, amount: i128, rounds: bool) -> i128 {
        shifted(value, self.lane.sign_extend(amount as u64).into(), rounds)
    }

    /// `is_unsigned` is of the operand. The result has the sign of [`UNSIGNED`].
    fn saturating_shift(&self, is_unsigned: bool) -> Output {
        let shift = ShiftImmediate::predicated(self.word);
        let signed = self.sized(shift.lane);
        let (from, to) =
            (if is_unsigned { signed.unsigned() } else { signed }, signed.unsigned_by(UNSIGNED));
        to.merging(|index| to.saturated(from.d(index) << shift.left))
    }

    fn rounding_shift(&self) -> Output {
        let shift = ShiftImmediate::predicated(self.word);
        let lanes = self.sized(shift.lane).unsigned_by(UNSIGNED);
        lanes.merging(|index| shifted(lanes.d(index), -i128::from(shift.right), true))
    }

    fn rounding_accumulate(&self) -> Output {
        const U: Field = Field::bit(10);
        let shift = ShiftImmediate::unpredicated(self.word);
        let lanes = self.sized(shift.lane).unsigned_by(U);
        lanes.each(|index| lanes.d(index) + shifted(lanes.n(index), -i128::from(shift.right), true))
    }

    /// The 64-bit lane of a register that overlaps lane `index`.
    pub(super) fn wide(&self, slot: u32, index: usize) -> i128 {
        self.sized(Size::D64).get(slot, index >> (Size::D64.log2() - self.lane.log2()))
    }

    fn merging_wide_shift(&self, direction: i128) -> Output {
        let amount = |index| direction * self.unsigned().wide(self.word.rn(), index);
        self.merging(|index| shifted(self.d(index), amount(index), false))
    }

    fn wide_shift(&self, direction: i128) -> Output {
        let amount = |index| direction * self.unsigned().wide(self.word.rm(), index);
        self.each(|index| shifted(self.n(index), amount(index), false))
    }

    /// The high half of twice a product.
    fn high_half(&self, product: i128, rounds: bool) -> i128 {
        shifted(product, 1 - i128::from(self.lane.bits()), rounds)
    }

    fn doubling_high(&self, factor: Factor) -> Output {
        const ROUNDS: Field = Field::bit(10);
        let product = |index| self.n(index) * self.factor(factor, index);
        self.each(|index| self.saturated(self.high_half(product(index), self.has(ROUNDS))))
    }

    fn doubling_add_high(&self, factor: Factor) -> Output {
        const SUBTRACTS: Field = Field::bit(10);
        let sign = if self.has(SUBTRACTS) { -1 } else { 1 };
        let product = |index| sign * self.n(index) * self.factor(factor, index);
        self.each(|index| self.saturated(self.d(index) + self.high_half(product(index), true)))
    }

    fn complex_add(&self) -> Output {
        const THREE_QUARTERS: Field = Field::bit(10);
        const SATURATES: Field = Field::bit(16);
        self.each(|index| {
            let (subtracts, other) =
                ((index % 2 == 1) == self.has(THREE_QUARTERS), self.n(index ^ 1));
            let sum = self.d(index) + if subtracts { -other } else { other };
            if self.has(SATURATES) { self.saturated(sum) } else { sum }
        })
    }

    fn complex_multiply_add(&self, factor: Factor) -> Output {
        const SATURATES: Field = Field::bit(12);
        let rotation = self.field(ROTATION);
        let (part, negates) = (rotation % 2, [matches!(rotation, 1 | 2), rotation >= 2]);
        self.each(|index| {
            let product = self.n(index & !1 | part) * self.factor(factor, index ^ part);
            let product = if negates[index % 2] { -product } else { product };
            match self.has(SATURATES) {
                true => self.saturated(self.d(index) + self.high_half(product, true)),
                false => self.d(index) + product,
            }
        })
    }

    fn complex_dot(&self, factor: Factor) -> Output {
        let (rotation, parts) = (self.field(ROTATION), self.narrow().narrow());
        let term = |at: usize| {
            let product = parts.n(at) * parts.factor(factor, at ^ (rotation % 2));
            if at % 2 == 1 && matches!(rotation, 0 | 3) { -product } else { product }
        };
        self.each(|index| self.d(index) + (4 * index..4 * index + 4).map(term).sum::<i128>())
    }

    fn dot(&self, factor: Factor) -> Output {
        let parts = self.narrow().narrow();
        let term = |at| parts.n(at) * parts.factor(factor, at);
        self.each(|index| self.d(index) + (4 * index..4 * index + 4).map(term).sum::<i128>())
    }

    fn interleaved_xor(&self) -> Output {
        const TOP: Field = Field::bit(10);
        let is_written = |index| (index % 2 == 1) == self.has(TOP);
        self.each(
            |index| {
                if is_written(index) { self.n(index) ^ self.m(index ^ 1) } else { self.d(index) }
            },
        )
    }

    /// Each pair of lanes gets a sum and its carry.
    fn add_with_carry(&self) -> Output {
        const TOP: Field = Field::bit(10);
        const SUBTRACTS: Field = Field::bit(23);
        let lanes = self.sized(Size::from_log2(2 | self.word.get(field::SIZE))).unsigned();
        lanes.each(|index| {
            let addend = lanes.n(index & !1 | usize::from(self.has(TOP)));
            let addend = if self.has(SUBTRACTS) { lanes.wrapped(!addend) } else { addend };
            let sum = lanes.d(index & !1) + addend + (lanes.m(index | 1) & 1);
            if index % 2 == 0 { sum } else { sum >> lanes.lane.bits() }
        })
    }
}
