//! Sums, differences and comparisons, lane by lane.

use super::instructions::*;
use super::{Lowering, T0, T1};
use crate::host::x64::Features;
use crate::host::x64::encode::vector::Mask;
use crate::host::x64::encode::vector::forms::*;
use crate::host::x64::encode::{Rm, Xmm};
use crate::ir::lanes::{Comparison, Halving, Sign};
use crate::ir::{Opcode, Size};

impl Lowering<'_> {
    pub(super) fn arithmetic(&mut self) {
        let ([first, second, _], lane, result) = (self.args, self.lane, self.result);
        match self.op.opcode {
            Opcode::VectorAdd => self.commuting(ADD.of(lane), result, first, second),
            Opcode::VectorMin => self.commuting(min(self.op.detail(), lane), result, first, second),
            Opcode::VectorMax => self.commuting(max(self.op.detail(), lane), result, first, second),
            Opcode::VectorSub => {
                let first = self.in_register(first, T0);
                self.binary(SUB.of(lane), result, first, second)
            }
            Opcode::VectorAbs => self.absolute(result),
            Opcode::AbsoluteDifference => {
                let greater = self.commuting(max(self.op.detail(), lane), T0, first, second);
                let lesser = self.commuting(min(self.op.detail(), lane), T1, first, second);
                self.binary(SUB.of(lane), result, greater, lesser)
            }
            Opcode::Halve => self.halve(self.op.detail()),
            _ => self.compare(self.op.detail()),
        };
    }

    /// The absolute value of each lane of the first operand. Uses `T0`.
    pub(super) fn absolute(&mut self, to: Xmm) -> Xmm {
        let [source] = self.registers();
        if self.lane < Size::D64 || self.features.contains(Features::AVX512) {
            return self.unary(ABS.of(self.lane), to, source);
        }
        let zeros = self.copy(T0, ZEROS);
        let negated = self.binary(VPSUBQ, T0, zeros, source);
        self.blend(Size::D64, to, source, negated, source)
    }

    /// A sum is twice the common bits plus the differing ones, so half of it needs no wider lane.
    fn halve(&mut self, (sign, halving): (Sign, Halving)) -> Xmm {
        let ([first], second, lane, result) =
            (self.registers(), self.args[1], self.lane, self.result);
        if (sign, halving) == (Sign::Unsigned, Halving::RoundedSum) && lane < Size::S32 {
            return self.binary([VPAVGB, VPAVGW][lane as usize], result, first, second);
        }
        let differing = self.binary(VPXOR, T0, first, second);
        let half = self.shift_right(sign, lane, T0, differing, 1);
        match halving {
            Halving::Sum => {
                let common = self.binary(VPAND, T1, first, second);
                self.binary(ADD.of(lane), result, common, half)
            }
            Halving::RoundedSum => {
                let either = self.binary(VPOR, T1, first, second);
                self.binary(SUB.of(lane), result, either, half)
            }
            Halving::Difference => {
                let borrowed = self.binary(VPANDN, T1, first, second);
                self.binary(SUB.of(lane), result, half, borrowed)
            }
        }
    }

    fn compare(&mut self, comparison: Comparison) -> Xmm {
        let ([first, second, _], lane, result) = (self.args, self.lane, self.result);
        if self.has_512_bits() || result.needs_evex() || first.needs_evex() || second.needs_evex() {
            return self.compare_through_mask(comparison);
        }
        let sign = match comparison {
            Comparison::Greater | Comparison::GreaterOrEqual => Sign::Signed,
            _ => Sign::Unsigned,
        };
        let opposite = match comparison {
            Comparison::Equal => return self.commuting(EQUAL.of(lane), result, first, second),
            Comparison::Greater
                if first == ZEROS.into() && matches!(lane, Size::H16 | Size::S32) =>
            {
                let second = self.in_register(second, result);
                return self.shift_right(sign, lane, result, second, lane.bits() - 1);
            }
            Comparison::Greater | Comparison::Higher => {
                return self.greater(sign, result, first, second);
            }
            Comparison::Test => {
                let common = if first == second {
                    first
                } else {
                    self.commuting(VPAND, T0, first, second).into()
                };
                self.commuting(EQUAL.of(lane), T0, common, ZEROS.into())
            }
            _ if lane < Size::D64 => {
                let greater = self.commuting(max(sign, lane), T0, first, second);
                return self.binary(EQUAL.of(lane), result, greater, first);
            }
            _ => self.greater(sign, T0, second, first),
        };
        self.binary(VPXOR, result, opposite, ONES)
    }

    /// The compares that can name a register above xmm15 write only to a mask register.
    fn compare_through_mask(&mut self, comparison: Comparison) -> Xmm {
        const EQUAL: u8 = 0;
        const NOT_LESS: u8 = 5;
        const GREATER: u8 = 6;
        let (first, second) = (self.in_register(self.args[0], T0), self.rm(self.args[1]));
        let (forms, predicate) = match comparison {
            Comparison::Test => (TEST_TO_MASK, None),
            Comparison::Equal => (COMPARE_SIGNED, Some(EQUAL)),
            Comparison::Greater => (COMPARE_SIGNED, Some(GREATER)),
            Comparison::GreaterOrEqual => (COMPARE_SIGNED, Some(NOT_LESS)),
            Comparison::Higher => (COMPARE_UNSIGNED, Some(GREATER)),
            Comparison::HigherOrSame => (COMPARE_UNSIGNED, Some(NOT_LESS)),
        };
        let (form, mask) = (forms.of(self.lane), Mask::SCRATCH);
        match predicate {
            Some(predicate) => self.asm.vector_imm(form, mask, first, second, predicate),
            None => self.asm.vector(form, mask, first, second),
        }
        self.asm.vector_unary(FROM_MASK.of(self.lane), self.result, Rm::Reg(mask.0));
        self.result
    }

    fn greater(&mut self, sign: Sign, to: Xmm, first: Source, second: Source) -> Xmm {
        let signs = self.splat(self.sign_bit());
        let [first, second] = [(first, T0), (second, T1)].map(|(operand, spare)| match operand {
            _ if sign == Sign::Signed => operand,
            Source::Literal(bits) => Source::Literal(bits ^ signs),
            _ => self.commuting(VPXOR, spare, operand, signs.into()).into(),
        });
        let first = self.in_register(first, T0);
        self.binary(GREATER.of(self.lane), to, first, second)
    }
}
