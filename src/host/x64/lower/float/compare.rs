//! Compares, selects, minimum and maximum.

use super::{FIRST, SECOND, THIRD};
use crate::host::x64::encode::vector::Mask;
use crate::host::x64::encode::vector::float::*;
use crate::host::x64::encode::vector::forms::{VPAND, VPBLENDVB, VPMOVM2D, VPMOVM2Q, VPOR};
use crate::host::x64::encode::{Cc, Rm, Xmm};
use crate::host::x64::lower::conditions::HostTest;
use crate::host::x64::lower::operands::xmm;
use crate::host::x64::lower::{Emitter, Placed};
use crate::host::x64::registers::SCRATCH;
use crate::ir::float::{Extremum, Relation};
use crate::ir::{Condition, Size, Type};
use crate::softfloat::Fpcr;

pub fn predicate(relation: Relation) -> Predicate {
    match relation {
        Relation::Equal => Predicate::Equal,
        Relation::GreaterOrEqual => Predicate::GreaterOrEqual,
        Relation::Greater => Predicate::Greater,
    }
}

impl Emitter<'_> {
    pub(super) fn float_compare(&mut self, placed: &Placed, signals: bool) {
        let lane = placed.op.ty.lane();
        let (first, second) = if lane == Size::H16 {
            (
                self.widen_for_compare(placed, 0, SECOND),
                self.widen_for_compare(placed, 1, THIRD).into(),
            )
        } else {
            (xmm(placed.args[0]), self.rm(placed.args[1]))
        };
        let forms = if lane == Size::D64 { [VUCOMISD, VCOMISD] } else { [VUCOMISS, VCOMISS] };
        self.asm.vector_unary(forms[usize::from(signals)], first, second);
    }

    pub(super) fn compare_ending_run(&mut self, placed: &Placed) {
        let compare = |this: &mut Self| this.float_compare(placed, placed.op.detail());
        self.end_run_with(&placed.args, compare, |this, replay| {
            compare(this);
            this.asm.jump_if(Cc::P, replay);
        });
    }

    pub(super) fn float_compare_if(&mut self, placed: &Placed) {
        let (condition, (otherwise, signals)): (Condition, (u8, bool)) = placed.op.detail();
        let (holds, done) = (self.asm.label(), self.asm.label());
        self.jump_if_holds(condition, placed.op.flags_form(), holds);
        self.set_flags(otherwise);
        self.asm.jump(done);
        self.asm.bind(holds);
        self.float_compare(placed, signals);
        self.normalize_float_flags();
        self.asm.bind(done);
    }

    /// Blends, since a compiler chooses a select where it expects a branch to be mispredicted.
    pub(super) fn float_select(&mut self, placed: &Placed) {
        let test = HostTest::new(placed.op.detail(), placed.op.flags_form());
        // The conditional move for an unordered compare can only set the mask, so invert a test
        // that such a compare fails.
        let (test, masked) =
            if test.unordered == Some(false) { (test.inverse(), 1) } else { (test, 0) };
        let mask = self.asm.literal(placed.op.ty.width().mask().into());
        self.asm.mov_imm(SCRATCH, 0);
        self.asm.cmov(test.cc, Size::D64, SCRATCH, mask);
        if test.unordered.is_some() {
            self.asm.cmov(Cc::P, Size::D64, SCRATCH, mask);
        }
        self.asm.gpr_to_vector(FIRST, SCRATCH);
        let (if_clear, if_set) =
            (self.clean(placed, 1 - masked, SECOND), self.rm(placed.args[masked]));
        self.asm.vector_blend(VPBLENDVB, xmm(placed.result), if_clear, if_set, FIRST);
    }

    pub(super) fn float_mask(&mut self, placed: &Placed) {
        let (ty, result) = (placed.op.ty, xmm(placed.result));
        let (first, second) = (self.clean(placed, 0, FIRST), self.source(placed, 1, SECOND));
        let holds = predicate(placed.op.detail()) as u8;
        if ty.granules() == 4 {
            let from_mask = if ty.lane() == Size::D64 { VPMOVM2Q } else { VPMOVM2D };
            self.asm.vector_imm(VCMP_TO_MASK.of(ty), Mask::SCRATCH, first, second, holds);
            return self.asm.vector_unary(from_mask, result, Rm::Reg(Mask::SCRATCH.0));
        }
        self.asm.vector_imm(VCMP.of(ty), result, first, second, holds);
        if !ty.is_scalar() {
            self.copy_low(ty.width(), result, result);
        }
    }

    pub(super) fn float_extremum(&mut self, placed: &Placed) {
        let ty = placed.op.ty;
        self.guarded(placed, |this, rare| {
            let mut operands = [this.clean(placed, 0, SECOND), this.clean(placed, 1, THIRD)];
            // This comes first, since the host's instructions signal on a quiet NaN.
            this.jump_if_nan(ty, operands[0], operands[1], rare);
            if this.control().contains(Fpcr::FLUSH_TO_ZERO) {
                let one = this.power_of_two(ty, 0);
                for (operand, flushed) in operands.iter_mut().zip([SECOND, THIRD]) {
                    this.asm.vector(VMUL.of(ty), flushed, std::mem::replace(operand, flushed), one);
                }
            }
            this.extremum_of_numbers(placed.op.detail(), ty, xmm(placed.result), operands);
        });
    }

    /// The minimum or maximum of operands that are not NaNs. Given two zeros, the host returns the
    /// second whatever its sign. Trying both orders and combining the signs gives Arm's answer.
    pub(super) fn extremum_of_numbers(
        &mut self,
        extremum: Extremum,
        ty: Type,
        result: Xmm,
        [a, b]: [Xmm; 2],
    ) {
        let (choose, join) = match extremum {
            Extremum::Max | Extremum::MaxNumber => (VMAX.of(ty), VPAND),
            Extremum::Min | Extremum::MinNumber => (VMIN.of(ty), VPOR),
        };
        self.asm.vector(choose, FIRST, a, b);
        self.asm.vector(choose, result, b, a);
        self.asm.vector(join, result, result, FIRST);
    }
}
