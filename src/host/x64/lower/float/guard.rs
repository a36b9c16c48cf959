//! Tests that send rare values to cold code.

use super::FIRST;
use crate::host::x64::Features;
use crate::host::x64::encode::integer::TEST;
use crate::host::x64::encode::vector::float::*;
use crate::host::x64::encode::vector::forms::*;
use crate::host::x64::encode::vector::{Mask, Masking};
use crate::host::x64::encode::{Alu, Cc, Label, Rm, Xmm};
use crate::host::x64::lower::{Emitter, Placed};
use crate::host::x64::registers::SCRATCH;
use crate::ir::{Size, Type};
use crate::regalloc::RegMask;

/// The numbers that a guard lets pass: those of a magnitude below `limit`, which is in the lanes'
/// own format.
#[derive(Clone, Copy)]
pub struct Range {
    pub limit: u64,
    pub has_negatives: bool,
}

impl Range {
    pub fn below_power_of_two(ty: Type, exponent: i32) -> Self {
        Self { limit: ty.lane().format().power_of_two(exponent), has_negatives: true }
    }
}

impl Emitter<'_> {
    /// Emits the common case, which jumps to the label that it is given to have the operation
    /// computed in software. It must do so before it overwrites an operand.
    pub(super) fn guarded(&mut self, placed: &Placed, common: impl FnOnce(&mut Self, Label)) {
        self.end_run_with(&placed.args, |this| this.evaluate_preserving(placed), common);
    }

    pub(super) fn compare_quietly(&mut self, ty: Type, first: Xmm, second: impl Into<Rm>) {
        self.asm.vector_unary(
            if ty.lane() == Size::D64 { VUCOMISD } else { VUCOMISS },
            first,
            second,
        );
    }

    /// Jumps if the top bit of any lane is set.
    pub(in crate::host::x64::lower) fn jump_if_any(&mut self, ty: Type, lanes: Xmm, target: Label) {
        self.asm.vector_unary(
            if ty.lane() == Size::D64 { VMOVMSKPD } else { VMOVMSKPS },
            SCRATCH,
            lanes,
        );
        self.asm.op(TEST, Size::S32, SCRATCH, SCRATCH);
        self.asm.jump_if(Cc::Ne, target);
    }

    pub(in crate::host::x64::lower) fn jump_if_mask_is_set(&mut self, target: Label) {
        let granules = self.asm.set_granules(1);
        self.asm.vector_unary(KORTESTW, Mask::SCRATCH, Rm::Reg(Mask::SCRATCH.0));
        self.asm.set_granules(granules);
        self.asm.jump_if(Cc::Ne, target);
    }

    /// Jumps if either has a NaN. Like the other guards, it may change the first scratch register.
    pub(in crate::host::x64::lower) fn jump_if_nan(
        &mut self,
        ty: Type,
        first: Xmm,
        second: Xmm,
        target: Label,
    ) {
        self.jump_if_nan_among(ty, [first, second].into_iter().map(Into::into).collect(), target);
    }

    /// One compare looks at two registers.
    pub(super) fn jump_if_nan_among(&mut self, ty: Type, registers: RegMask, target: Label) {
        let mut each = registers.iter().map(|reg| Xmm(reg.number()));
        let mut next_pair = || each.next().map(|first| (first, each.next().unwrap_or(first)));
        if ty.is_scalar() {
            while let Some((first, second)) = next_pair() {
                self.compare_quietly(ty, first, second);
                self.asm.jump_if(Cc::P, target);
            }
        } else if self.features.contains(Features::AVX512) && registers.len() <= 2 {
            if let Some((first, second)) = next_pair() {
                let unordered = Predicate::Unordered as u8;
                self.asm.vector_imm(VCMP_TO_MASK.of(ty), Mask::SCRATCH, first, second, unordered);
                self.jump_if_mask_is_set(target);
            }
        } else if self.features.contains(Features::AVX512) {
            // Each compare but the first is masked by those before it. Mask 0 stands for none.
            let (mut so_far, ordered) = (Mask(0), Some(Predicate::Ordered as u8));
            while let Some((first, second)) = next_pair() {
                let masking = Masking::Merging(std::mem::replace(&mut so_far, Mask::SCRATCH));
                self.asm.vector_masked(
                    VCMP_TO_MASK.of(ty),
                    masking,
                    so_far,
                    first,
                    second,
                    ordered,
                );
            }
            let lanes = Size::Q128.bytes() / ty.lane().bytes();
            self.asm.vector_unary(KMOVW_TO_GPR, SCRATCH, Rm::Reg(so_far.0));
            self.asm.alu_imm(Alu::Cmp, Size::S32, SCRATCH, (1 << lanes) - 1);
            self.asm.jump_if(Cc::Ne, target);
        } else if let Some((first, second)) = next_pair() {
            self.asm.vector_imm(VCMP.of(ty), FIRST, first, second, Predicate::Unordered as u8);
            // A lane of all ones is itself a NaN, so it stays set.
            for next in each {
                self.asm.vector_imm(VCMP.of(ty), FIRST, FIRST, next, Predicate::Unordered as u8);
            }
            self.jump_if_any(ty, FIRST, target);
        }
    }

    /// Sets all the bits of those lanes whose magnitude is below this power of two, but not zero.
    pub(super) fn mask_small(&mut self, lane: Size, mask: Xmm, operand: Xmm, exponent: i32) {
        let (ty, format) = (Type::vector(lane, Size::Q128), lane.format());
        let [add, greater] =
            if lane == Size::D64 { [VPADDQ, VPCMPGTQ] } else { [VPADDD, VPCMPGTD] };
        // With its bits inverted, a magnitude m is the highest integer less m. Adding one wraps
        // just zero round.
        let bound = format.sign_bit() - format.power_of_two(exponent);
        let [magnitudes, one, bound] =
            [format.magnitude_mask(), 1, bound].map(|bits| self.in_lanes(ty, bits));
        self.asm.vector(VPANDN, mask, operand, magnitudes);
        self.asm.vector(add, mask, mask, one);
        self.asm.vector(greater, mask, mask, bound);
    }

    /// Compares as integers, which raises no flag and puts infinities and NaNs above every number.
    pub(super) fn jump_if_outside(&mut self, ty: Type, operand: Xmm, range: Range, target: Label) {
        let lane = ty.lane();
        if ty.is_scalar() {
            self.asm.vector_unary(
                if lane == Size::D64 { VMOVQ_TO_GPR } else { VMOVD_STORE },
                operand,
                SCRATCH,
            );
            if range.has_negatives {
                // Doubling drops the sign.
                self.asm.alu(Alu::Add, lane, SCRATCH, SCRATCH);
            }
            let limit = self.asm.literal((range.limit << u8::from(range.has_negatives)).into());
            self.asm.alu(Alu::Cmp, lane, SCRATCH, limit);
            return self.asm.jump_if(Cc::Ae, target);
        }
        let (greater, last) = (
            if lane == Size::D64 { VPCMPGTQ } else { VPCMPGTD },
            self.in_lanes(ty, range.limit - 1),
        );
        if range.has_negatives {
            let magnitudes = self.in_lanes(ty, lane.format().magnitude_mask());
            self.asm.vector(VPAND, FIRST, operand, magnitudes);
            self.asm.vector(greater, FIRST, FIRST, last);
        } else {
            self.asm.vector(greater, FIRST, operand, last);
            self.asm.vector(VPOR, FIRST, FIRST, operand);
        }
        self.jump_if_any(ty, FIRST, target);
    }
}
