//! Half precision, computed in single precision.
//!
//! A single has more than twice the bits of a half, so rounding a sum, product, quotient or root to
//! single first does not change the half that comes of it. A fused multiply-add is the exception,
//! and has a guard.

use super::arithmetic::instruction;
use super::compare::predicate;
use super::convert::CURRENT_ROUNDING;
use super::lanes::{SINGLES, upper_source};
use super::{FIRST, SECOND, THIRD};
use crate::host::x64::encode::vector::float::*;
use crate::host::x64::encode::vector::forms::*;
use crate::host::x64::encode::{Label, Xmm};
use crate::host::x64::lower::operands::xmm;
use crate::host::x64::lower::{Emitter, Placed};
use crate::host::x64::registers::context_field;
use crate::ir::{Op, Opcode, Size, Type};
use crate::softfloat::{Format, Fpcr};

pub fn is_inline(control: Fpcr, op: &Op) -> bool {
    use Opcode::*;
    let is_common =
        matches!(op.opcode, FloatAdd | FloatSub | FloatMul | FloatDiv | FloatSqrt | FloatMulAdd)
            || matches!(op.opcode, FloatExtremum | FloatMask);
    is_common && !control.flushes(Format::HALF)
}

impl Emitter<'_> {
    /// Lowers half-precision arithmetic, by converting four lanes at a time to single precision.
    pub(super) fn half_arithmetic(&mut self, placed: &Placed) {
        let (ty, result) = (placed.op.ty, xmm(placed.result));
        self.guarded(placed, |this, rare| {
            if ty.width() < Size::Q128 {
                this.four_halves(placed, false, rare);
                this.copy_low(ty.width(), result, SECOND);
            } else {
                this.four_halves(placed, true, rare);
                this.asm.vector_store(Size::Q128, context_field!(scratch), SECOND);
                this.four_halves(placed, false, rare);
                this.asm.vector(VPUNPCKLQDQ, result, SECOND, context_field!(scratch));
            }
        });
    }

    /// Leaves the results in the low half of the second scratch register.
    fn four_halves(&mut self, placed: &Placed, high: bool, rare: Label) {
        let op = &placed.op;
        let ty = if op.ty.is_scalar() { Type::I32 } else { SINGLES };
        for (index, spare) in [SECOND, THIRD, FIRST].into_iter().enumerate() {
            if !op.args[index].is_none() {
                self.widen(placed, index, high, spare);
            }
        }
        match op.opcode {
            Opcode::FloatMask => {
                self.asm.vector_imm(
                    VCMP.of(ty),
                    SECOND,
                    SECOND,
                    THIRD,
                    predicate(op.detail()) as u8,
                );
                return self.asm.vector(VPACKSSDW, SECOND, SECOND, SECOND);
            }
            Opcode::FloatExtremum => {
                self.jump_if_nan(ty, SECOND, THIRD, rare);
                self.extremum_of_numbers(op.detail(), ty, SECOND, [SECOND, THIRD]);
            }
            Opcode::FloatMulAdd => {
                self.asm.vector(
                    Shaped::fused(op.detail(), Addend::Third).of(ty),
                    SECOND,
                    THIRD,
                    FIRST,
                );
                self.jump_if_rounding_twice(SECOND, rare);
            }
            Opcode::FloatSqrt => {
                self.asm.vector(VSQRT.of(ty), SECOND, upper_source(ty, SECOND), SECOND)
            }
            opcode => self.asm.vector(instruction(opcode).of(ty), SECOND, SECOND, THIRD),
        }
        if op.opcode != Opcode::FloatExtremum {
            self.jump_if_nan(ty, SECOND, SECOND, rare);
        }
        self.asm.vector_unary_imm(VCVTPS2PH, SECOND, SECOND, CURRENT_ROUNDING);
    }

    fn widen(&mut self, placed: &Placed, index: usize, high: bool, to: Xmm) {
        let mut halves = xmm(placed.args[index]);
        if high {
            self.asm.vector(VPUNPCKHQDQ, to, halves, halves);
            halves = to;
        } else if placed.op.ty.is_scalar() {
            halves = self.clean(placed, index, to);
        }
        self.asm.vector_unary(VCVTPH2PS, to, halves);
    }

    /// A second rounding can go wrong only from a tie between two halves. This jumps for those, and
    /// for every subnormal half, whose ties lie elsewhere.
    fn jump_if_rounding_twice(&mut self, singles: Xmm, target: Label) {
        let tie = 1 << (Format::SINGLE.fraction_bits() - Format::HALF.fraction_bits() - 1);
        let [lost_bits, tie] = [2 * tie - 1, tie].map(|bits| self.in_lanes(SINGLES, bits));
        self.mask_small(Size::S32, FIRST, singles, Format::HALF.min_exponent());
        self.asm.vector(VPAND, THIRD, singles, lost_bits);
        self.asm.vector(VPCMPEQD, THIRD, THIRD, tie);
        self.asm.vector(VPOR, FIRST, FIRST, THIRD);
        self.jump_if_any(SINGLES, FIRST, target);
    }

    pub(super) fn widen_for_compare(&mut self, placed: &Placed, index: usize, to: Xmm) -> Xmm {
        self.widen(placed, index, false, to);
        if self.control().flushes(Format::HALF) {
            let magnitude = self.in_lanes(Type::I32, Format::SINGLE.magnitude_mask());
            let smallest = self.power_of_two(Type::I32, Format::HALF.min_exponent());
            self.asm.vector(VPAND, FIRST, to, magnitude);
            self.asm.vector_imm(
                VCMP.of(Type::I32),
                FIRST,
                FIRST,
                smallest,
                Predicate::QuietlyLess as u8,
            );
            self.asm.vector(VPANDN, to, FIRST, to);
        }
        to
    }
}
