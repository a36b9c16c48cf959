//! Bitwise operations and bit counts.

use std::array::from_fn;

use super::instructions::{ADD, ONES, Source};
use super::{Lowering, T0, T1, T2};
use crate::host::x64::Features;
use crate::host::x64::encode::Xmm;
use crate::host::x64::encode::vector::forms::*;
use crate::ir::lanes::{BitCount, splat};
use crate::ir::{Opcode, Size};

const LOW_NIBBLES: u128 = splat(Size::B8, 0x0f);

/// A table for `vpshufb`.
fn by_nibble(entry: impl Fn(u8) -> u32) -> u128 {
    u128::from_le_bytes(from_fn(|nibble| entry(nibble as u8) as u8))
}

impl Lowering<'_> {
    pub(super) fn bitwise(&mut self) {
        let ([first, second, _], result) = (self.args, self.result);
        match self.op.opcode {
            Opcode::VectorAnd => self.commuting(VPAND, result, first, second),
            Opcode::VectorOr => self.commuting(VPOR, result, first, second),
            Opcode::VectorXor => self.commuting(VPXOR, result, first, second),
            Opcode::VectorNot => self.commuting(VPXOR, result, first, ONES.into()),
            Opcode::VectorAndNot => {
                let inverted = self.in_register(second, T0);
                self.binary(VPANDN, result, inverted, first)
            }
            Opcode::VectorOrNot => {
                let inverted = self.commuting(VPXOR, T0, second, ONES.into());
                self.binary(VPOR, result, inverted, first)
            }
            Opcode::BitSelect => self.bit_select(),
            Opcode::VectorReverseBits => self.reverse_bits(),
            _ => self.count_bits(),
        };
    }

    fn bit_select(&mut self) -> Xmm {
        let (operands @ [selector, if_set, if_clear], result) = (self.registers(), self.result);
        if !self.features.contains(Features::AVX512) {
            let different = self.binary(VPXOR, T0, if_set, if_clear);
            let flipped = self.binary(VPAND, T0, different, selector);
            return self.binary(VPXOR, result, flipped, if_clear);
        }
        // The columns of the truth table for the instruction's three inputs, of which the first is
        // also its result.
        const COLUMNS: [u8; 3] = [0xf0, 0xcc, 0xaa];
        let first = operands.iter().position(|operand| *operand == result).unwrap_or(0);
        let [selects, set, clear] = from_fn(|operand| COLUMNS[(operand + 3 - first) % 3]);
        self.copy(result, operands[first]);
        let truth = selects & set | !selects & clear;
        self.binary_imm(
            VPTERNLOGD,
            result,
            operands[(first + 1) % 3],
            operands[(first + 2) % 3],
            truth,
        )
    }

    fn reverse_bits(&mut self) -> Xmm {
        let [source] = self.registers();
        if self.features.contains(Features::GFNI) {
            const MIRROR: u128 = splat(Size::D64, 0x8040_2010_0804_0201);
            return self.binary_imm(VGF2P8AFFINEQB, self.result, source, MIRROR, 0);
        }
        let tables =
            [0, 4].map(|place| by_nibble(|nibble| (nibble << place).reverse_bits().into()));
        let [low, high] = self.look_up_nibbles(source, tables);
        self.binary(VPOR, self.result, low, high)
    }

    fn count_bits(&mut self) -> Xmm {
        let [source] = self.registers();
        match self.op.detail() {
            BitCount::Ones if self.features.contains(Features::AVX512 | Features::BITALG) => {
                self.unary(VPOPCNTB, self.result, source)
            }
            BitCount::Ones => {
                let [low, high] = self.look_up_nibbles(source, [by_nibble(u8::count_ones); 2]);
                self.binary(VPADDB, self.result, low, high)
            }
            BitCount::LeadingZeros => self.leading_zeros(self.result, source),
            BitCount::LeadingSigns => self.leading_signs(self.result, source),
        }
    }

    pub(super) fn leading_signs(&mut self, to: Xmm, source: Xmm) -> Xmm {
        let doubled = self.binary(ADD.of(self.lane), T0, source, source);
        let changes = self.binary(VPXOR, T0, doubled, source);
        let bounded = self.binary(VPOR, T0, changes, self.splat(1));
        self.leading_zeros(to, bounded)
    }

    /// Counts leading zeros by table lookups. Each nibble looks up what the count would be if it
    /// held the lane's highest set bit, and the least of those is the answer. The result may be any
    /// register but `T0`.
    pub(super) fn leading_zeros(&mut self, result: Xmm, source: Xmm) -> Xmm {
        let lane = self.lane;
        if lane == Size::S32 && self.features.contains(Features::AVX512) {
            return self.unary(VPLZCNTD, result, source);
        }
        let zeros = |byte: u8| if byte == 0 { lane.bits() } else { byte.leading_zeros() };
        let [low, high] = self.look_up_nibbles(
            source,
            [0, 4].map(|place| by_nibble(|nibble| zeros(nibble << place))),
        );
        self.binary(VPMINUB, result, low, high);
        if lane > Size::B8 {
            let bits_above = by_nibble(|byte| lane.bits() - 8 - u32::from(byte) % lane.bytes() * 8);
            self.binary(VPADDB, result, result, bits_above);
        }
        for (shift, bits) in [(VPSRLW, 8), (VPSRLD, 16)].into_iter().take(lane.log2() as usize) {
            let upper = self.shift(shift, T0, result, bits);
            self.binary(VPMINUB, result, result, upper);
        }
        result
    }

    /// Looks up the low and the high nibble of each byte, each in its own table. The source may be
    /// `T0`.
    fn look_up_nibbles(&mut self, source: Xmm, tables: [u128; 2]) -> [Xmm; 2] {
        let shifted = self.shift(VPSRLW, T1, source, 4);
        let nibbles = [
            self.binary(VPAND, T0, source, LOW_NIBBLES),
            self.binary(VPAND, T1, shifted, LOW_NIBBLES),
        ];
        for (index, (nibbles, table)) in nibbles.into_iter().zip(tables).enumerate() {
            if index == 0 || table != tables[0] {
                self.copy(T2, Source::Literal(table));
            }
            self.binary(VPSHUFB, nibbles, T2, nibbles);
        }
        nibbles
    }
}
