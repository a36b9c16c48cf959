//! Conversions between precisions, and to and from integers.

use super::guard::Range;
use super::lanes::{DOUBLES, SINGLES};
use super::{FIRST, SECOND, THIRD};
use crate::host::x64::encode::integer::{MOV, SHR, TEST};
use crate::host::x64::encode::vector::float::*;
use crate::host::x64::encode::vector::forms::*;
use crate::host::x64::encode::{Alu, Cc, Gpr, Label, Xmm};
use crate::host::x64::lower::operands::{gpr, xmm};
use crate::host::x64::lower::{Emitter, Placed};
use crate::host::x64::registers::SCRATCH;
use crate::ir::float::{Conversion, Negated};
use crate::ir::{Size, Type};
use crate::softfloat::{Format, Fpcr, Rounding};

/// The immediate of `VCVTPS2PH` that rounds as MXCSR says.
pub const CURRENT_ROUNDING: u8 = 4;

impl Emitter<'_> {
    pub(super) fn convert_precision(&mut self, placed: &Placed) {
        let (ty, result, (to, _)): (_, _, (Size, Rounding)) =
            (placed.op.ty, xmm(placed.result), placed.op.detail());
        let convert = |this: &mut Self, result: Xmm, operand: Xmm| match (ty.lane(), to) {
            (Size::H16, _) => this.asm.vector_unary(VCVTPH2PS, result, operand),
            (_, Size::H16) => {
                this.asm.vector_unary_imm(VCVTPS2PH, operand, result, CURRENT_ROUNDING)
            }
            (_, Size::S32) => this.asm.vector_unary(VCVTPD2PS, result, operand),
            _ => this.asm.vector_unary(VCVTPS2PD, result, operand),
        };
        let finish = |this: &mut Self, converted: Xmm| match (ty.lane(), to) {
            (Size::H16, Size::D64) => this.asm.vector_unary(VCVTPS2PD, result, converted),
            _ => this.asm.vector_move(result, converted),
        };
        if !self.control().intersects(Fpcr::DEFAULT_NAN | Fpcr::FLUSH_TO_ZERO) {
            let operand = self.clean(placed, 0, SECOND);
            convert(self, result, operand);
            finish(self, result);
        } else {
            self.guarded(placed, |this, rare| {
                if ty.lane() == Size::D64 && this.control().contains(Fpcr::FLUSH_TO_ZERO) {
                    this.jump_if_flush_could_show(placed, rare);
                }
                let operand = this.clean(placed, 0, SECOND);
                convert(this, THIRD, operand);
                match ty.lane() {
                    Size::S32 => this.jump_if_nan(ty, operand, operand, rare),
                    _ => this.jump_if_nearly_flushed(ty.converted(Size::S32), THIRD, rare),
                }
                finish(this, THIRD);
            });
        }
    }

    pub(super) fn float_to_int(&mut self, placed: &Placed) {
        let (ty, result, conversion) =
            (placed.op.ty, gpr(placed.result), placed.op.detail::<Conversion>());
        let (Conversion { to, signed, rounding, fraction_bits }, operand) =
            (conversion, xmm(placed.args[0]));
        self.guarded(placed, |this, rare| {
            if signed && rounding == Rounding::TowardZero && fraction_bits == 0 {
                this.truncate(ty.lane(), to, result, operand);
                // For an operand out of range the host gives the lowest integer, which is the only
                // one for which subtracting 1 overflows.
                this.asm.alu_imm(Alu::Cmp, to, result, 1);
                this.asm.jump_if(Cc::O, rare);
            } else {
                let whole = if signed { to } else { Size::D64 };
                let integer = this.round_to_fixed(
                    ty,
                    operand,
                    conversion,
                    to.bits().min(whole.bits() - 1),
                    rare,
                );
                this.truncate(ty.lane(), whole, result, integer);
            }
        });
    }

    pub(super) fn float_to_lanes(&mut self, placed: &Placed) {
        let (ty, result) = (placed.op.ty, xmm(placed.result));
        self.guarded(placed, |this, rare| {
            let operand = this.clean(placed, 0, SECOND);
            let integers =
                this.round_to_fixed(ty, operand, placed.op.detail(), ty.lane().bits() - 1, rare);
            if ty.lane() == Size::S32 {
                return this.asm.vector_unary(VCVTTPS2DQ, result, integers);
            }
            if !ty.is_scalar() {
                this.asm.vector(VPUNPCKHQDQ, FIRST, integers, integers);
            }
            this.truncate(Size::D64, Size::D64, SCRATCH, integers);
            this.asm.gpr_to_vector(result, SCRATCH);
            if !ty.is_scalar() {
                this.truncate(Size::D64, Size::D64, SCRATCH, FIRST);
                this.asm.insert_high(result, SCRATCH);
            }
        });
    }

    /// Scales and rounds, so that only truncation is left. Jumps unless the magnitude is sure to
    /// fit in `bits`.
    fn round_to_fixed(
        &mut self,
        ty: Type,
        mut operand: Xmm,
        conversion: Conversion,
        bits: u32,
        rare: Label,
    ) -> Xmm {
        let (format, scale) = (ty.lane().format(), i32::from(conversion.fraction_bits));
        // Numbers within one of the bound could round up to it.
        let margin = 1 << (format.fraction_bits() + 1).saturating_sub(bits);
        let limit = format.power_of_two(bits as i32 - scale) - margin;
        self.jump_if_outside(ty, operand, Range { limit, has_negatives: conversion.signed }, rare);
        if scale != 0 {
            let factor = self.power_of_two(ty, scale);
            self.asm.vector(VMUL.of(ty), SECOND, std::mem::replace(&mut operand, SECOND), factor);
        }
        if conversion.rounding != Rounding::TowardZero {
            self.round(
                ty,
                SECOND,
                std::mem::replace(&mut operand, SECOND),
                conversion.rounding,
                true,
            );
        }
        operand
    }

    fn truncate(&mut self, from: Size, to: Size, result: Gpr, operand: Xmm) {
        let forms = if from == Size::D64 {
            [VCVTTSD2SI, VCVTTSD2SI_64]
        } else {
            [VCVTTSS2SI, VCVTTSS2SI_64]
        };
        self.asm.vector_unary(forms[usize::from(to == Size::D64)], result, operand);
    }

    pub(super) fn int_to_float(&mut self, placed: &Placed) {
        let (conversion, result, operand) =
            (placed.op.detail::<Conversion>(), xmm(placed.result), gpr(placed.args[0]));
        let (ty, from) = (Type::scalar(conversion.to), placed.op.ty.lane());
        let [narrow, wide] =
            if ty == Type::I64 { [VCVTSI2SD, VCVTSI2SD_64] } else { [VCVTSI2SS, VCVTSI2SS_64] };
        self.asm.vector_zero(result);
        match (from, conversion.signed) {
            (Size::D64, true) => self.asm.vector(wide, result, result, operand),
            (_, true) => self.asm.vector(narrow, result, result, operand),
            (Size::D64, false) => {
                let done = self.asm.label();
                // Halves the operand, and keeps its last bit so that it still rounds the same way.
                let large = self.cold(|this| {
                    this.asm.op(MOV, Size::S32, SCRATCH, operand);
                    this.asm.alu_imm(Alu::And, Size::S32, SCRATCH, 1);
                    this.asm.alu(Alu::Add, Size::S32, SCRATCH, SCRATCH);
                    this.asm.alu(Alu::Or, Size::D64, SCRATCH, operand);
                    this.asm.unary_imm8(SHR, Size::D64, SCRATCH, 1);
                    this.asm.vector(wide, result, result, SCRATCH);
                    this.asm.vector(VADD.of(ty), result, result, result);
                    this.asm.jump(done);
                });
                self.asm.op(TEST, Size::D64, operand, operand);
                self.asm.jump_if(Cc::S, large);
                self.asm.vector(wide, result, result, operand);
                self.asm.bind(done);
            }
            (_, false) => {
                self.asm.op(MOV, Size::S32, SCRATCH, operand);
                self.asm.vector(wide, result, result, SCRATCH);
            }
        }
        self.scale_down(ty, result, conversion);
    }

    pub(super) fn lanes_to_float(&mut self, placed: &Placed) {
        let (ty, result, conversion) =
            (placed.op.ty, xmm(placed.result), placed.op.detail::<Conversion>());
        let operand = self.clean(placed, 0, SECOND);
        match (ty.lane(), conversion.signed) {
            (Size::S32, true) => self.asm.vector_unary(VCVTDQ2PS, result, operand),
            (Size::S32, false) => self.unsigned_to_singles(result, operand),
            (_, signed) => self.integers_to_doubles(result, operand, signed),
        }
        self.scale_down(ty, result, conversion);
    }

    /// Converts each half of a lane exactly, and rounds once as it joins them.
    fn unsigned_to_singles(&mut self, result: Xmm, operand: Xmm) {
        let (low_halves, weight) =
            (self.in_lanes(SINGLES, Size::H16.mask()), self.power_of_two(SINGLES, 16));
        self.asm.vector_shift(VPSRLD, FIRST, operand, 16);
        self.asm.vector(VPAND, result, operand, low_halves);
        self.asm.vector_unary(VCVTDQ2PS, FIRST, FIRST);
        self.asm.vector_unary(VCVTDQ2PS, result, result);
        self.asm.vector(
            Shaped::fused(Negated::Neither, Addend::First).of(SINGLES),
            result,
            FIRST,
            weight,
        );
    }

    /// Converts 64-bit lanes, which AVX2 cannot. Each 32-bit half goes into the fraction of a power
    /// of two. Subtracting the powers is exact, so only the final sum rounds.
    fn integers_to_doubles(&mut self, result: Xmm, operand: Xmm, signed: bool) {
        const HIGH_HALVES: u8 = 0b1010;
        let low_base = Format::DOUBLE.power_of_two(52);
        // Flipping the sign bit adds 2^63, which is taken away with the base.
        let high_base = Format::DOUBLE.power_of_two(84) | u64::from(signed) << 31;
        let both_bases = (f64::from_bits(high_base) + f64::from_bits(low_base)).to_bits();
        let [low_base, high_base, both_bases] =
            [low_base, high_base, both_bases].map(|bits| self.in_lanes(DOUBLES, bits));
        self.asm.vector_shift(VPSRLQ, FIRST, operand, 32);
        self.asm.vector_imm(VPBLENDD, result, operand, low_base, HIGH_HALVES);
        self.asm.vector(VPXOR, FIRST, FIRST, high_base);
        self.asm.vector(VSUB.of(DOUBLES), FIRST, FIRST, both_bases);
        self.asm.vector(VADD.of(DOUBLES), result, result, FIRST);
    }

    fn scale_down(&mut self, ty: Type, result: Xmm, conversion: Conversion) {
        if conversion.fraction_bits != 0 {
            let factor = self.power_of_two(ty, -i32::from(conversion.fraction_bits));
            self.asm.vector(VMUL.of(ty), result, result, factor);
        }
    }
}
