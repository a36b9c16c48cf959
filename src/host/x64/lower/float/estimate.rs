//! Reciprocal and reciprocal square root: the estimates, and the Newton-Raphson steps that refine
//! them.

use super::guard::Range;
use super::lanes::SINGLES;
use super::{FIRST, SECOND, THIRD};
use crate::host::x64::encode::vector::float::*;
use crate::host::x64::encode::vector::forms::*;
use crate::host::x64::lower::operands::xmm;
use crate::host::x64::lower::{Emitter, Placed};
use crate::ir::Size;
use crate::ir::float::{Inverse, Negated};
use crate::softfloat::Format;

/// How many bits of fraction an estimate has.
const PRECISION: u32 = 8;

impl Emitter<'_> {
    /// Lowers `frecpe` and `frsqrte` in single precision. Arm's estimate is the true result for the
    /// middle of the operand's interval, rounded to the nearest. The host's estimate differs
    /// between vendors, but is close enough to leave only two candidates. Substituting their
    /// midpoint into the defining equation tells which is right, and that arithmetic is exact.
    pub(super) fn estimate(&mut self, placed: &Placed) {
        let (ty, result) = (placed.op.ty, xmm(placed.result));
        let is_root = placed.op.detail::<Inverse>() == Inverse::ReciprocalSqrt;
        let step = 1 << (Format::SINGLE.fraction_bits() - PRECISION);
        let interval = step << u8::from(is_root);
        let multiples_of = |unit: u64| unit.wrapping_neg() & Size::S32.mask();
        let [intervals, half_interval, steps, half_step, step] =
            [multiples_of(interval), interval / 2, multiples_of(step), step / 2, step]
                .map(|bits| self.in_lanes(ty, bits));
        let range = Range {
            has_negatives: !is_root,
            ..Range::below_power_of_two(ty, Format::SINGLE.bias() - 2)
        };
        let (middle, lower) = (SECOND, THIRD);
        self.guarded(placed, |this, rare| {
            this.asm.vector(VPAND, middle, xmm(placed.args[0]), intervals);
            this.asm.vector(VPOR, middle, middle, half_interval);
            this.asm.vector_unary(if is_root { VRSQRTPS } else { VRCPPS }, lower, middle);
            this.asm.vector(VPAND, lower, lower, steps);
            this.jump_if_outside(ty, middle, range, rare);
            this.jump_if_outside(ty, lower, range, rare);

            let (between, error, one) = (FIRST, middle, this.power_of_two(ty, 0));
            this.asm.vector(VPOR, between, lower, half_step);
            if is_root {
                this.asm.vector(VMUL.of(SINGLES), error, middle, between);
            }
            this.asm.vector(
                Shaped::fused(Negated::Addend, Addend::Third).of(SINGLES),
                error,
                between,
                one,
            );
            this.asm.vector_shift(VPSRAD, error, error, 31);
            this.asm.vector(VPAND, error, error, step);
            this.asm.vector(VPADDD, result, lower, error);
        });
    }

    /// `2 - a * b` or `(3 - a * b) / 2`. The guard leaves no infinity to multiply by zero, and no
    /// overflow to halve.
    pub(super) fn newton_step(&mut self, placed: &Placed) {
        let (ty, halves) = (placed.op.ty, placed.op.detail::<Inverse>() == Inverse::ReciprocalSqrt);
        let format = ty.lane().format();
        let constant = format.power_of_two(1) | u64::from(halves) << (format.fraction_bits() - 1);
        self.guarded(placed, |this, rare| {
            let factors = [this.clean(placed, 0, SECOND), this.clean(placed, 1, THIRD)];
            for factor in factors {
                this.jump_if_outside(
                    ty,
                    factor,
                    Range::below_power_of_two(ty, format.bias() / 2),
                    rare,
                );
            }
            let constant = this.in_lanes(ty, constant);
            this.asm.vector_move(FIRST, constant);
            this.asm.vector(
                Shaped::fused(Negated::Product, Addend::First).of(ty),
                FIRST,
                factors[0],
                factors[1],
            );
            if halves {
                let half = this.power_of_two(ty, -1);
                this.asm.vector(VMUL.of(ty), FIRST, FIRST, half);
            }
            this.copy_low(
                if ty.is_scalar() { Size::Q128 } else { ty.width() },
                xmm(placed.result),
                FIRST,
            );
        });
    }
}
