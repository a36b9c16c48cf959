//! Rounding to an integer, in floating point.

use super::guard::Range;
use super::lanes::upper_source;
use super::{FIRST, SECOND, THIRD};
use crate::host::x64::encode::Xmm;
use crate::host::x64::encode::vector::float::*;
use crate::host::x64::encode::vector::forms::{VPAND, VPOR};
use crate::host::x64::fpenv::rounding_control;
use crate::host::x64::lower::operands::xmm;
use crate::host::x64::lower::{Emitter, Placed};
use crate::ir::Type;
use crate::softfloat::{Fpcr, Rounding};

impl Emitter<'_> {
    pub(super) fn float_round(&mut self, placed: &Placed) {
        let (ty, result, (rounding, signals)) =
            (placed.op.ty, xmm(placed.result), placed.op.detail());
        let operand = self.clean(placed, 0, SECOND);
        if rounding != Rounding::NearestAway && !self.control().contains(Fpcr::DEFAULT_NAN) {
            // The host passes a NaN on as Arm does.
            return self.round(ty, result, operand, rounding, signals);
        }
        let format = ty.lane().format();
        self.guarded(placed, |this, rare| {
            this.jump_if_outside(ty, operand, Range::below_power_of_two(ty, format.bias()), rare);
            // A difference of zero has the sign of the rounding mode, where it should have the
            // operand's.
            let signs = this.in_lanes(ty, format.sign_bit());
            this.asm.vector(VPAND, THIRD, operand, signs);
            this.round(ty, result, operand, rounding, signals);
            if this.control().rounding() == Rounding::Down {
                let magnitudes = this.in_lanes(ty, format.magnitude_mask());
                this.asm.vector(VPAND, result, result, magnitudes);
            }
            this.asm.vector(VPOR, result, result, THIRD);
        });
    }

    /// `signals` asks for the inexact exception. To round ties away, twice the operand must be
    /// finite.
    pub(super) fn round(
        &mut self,
        ty: Type,
        result: Xmm,
        operand: Xmm,
        rounding: Rounding,
        signals: bool,
    ) {
        const SUPPRESS_INEXACT: u8 = 1 << 3;
        if let Some(control) = rounding_control(rounding) {
            let immediate = if signals { control } else { control | SUPPRESS_INEXACT };
            return self.asm.vector_imm(
                VROUND.of(ty),
                result,
                upper_source(ty, operand),
                operand,
                immediate,
            );
        }
        // trunc(2x) - trunc(x), in which the doubling and the difference are both exact.
        self.asm.vector(VADD.of(ty), FIRST, operand, operand);
        self.round(ty, result, operand, Rounding::TowardZero, signals);
        self.round(ty, FIRST, FIRST, Rounding::TowardZero, false);
        self.asm.vector(VSUB.of(ty), result, FIRST, result);
    }
}
