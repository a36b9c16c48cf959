//! Arithmetic on quiet NaNs at close to the host's speed, for data that marks missing values so.
//!
//! If no operand is infinite or a signalling NaN, the two machines differ in only two ways. A
//! fused multiply-add chooses among NaN operands in another order, and the NaN that `0 / 0` or the
//! root of a negative number gives has the other sign. A few more instructions correct both, in
//! every lane at once. A hot region has one such routine, in cold code, for each kind of operation
//! in it. The routine leaves infinities and signalling NaNs to software.

use super::arithmetic::instruction;
use super::lanes::upper_source;
use super::{FIRST, SECOND, THIRD};
use crate::host::context::{Context, operation_word};
use crate::host::x64::encode::integer::{Branch, JMP, RET};
use crate::host::x64::encode::vector::float::*;
use crate::host::x64::encode::vector::forms::*;
use crate::host::x64::encode::{Label, Mem, Xmm};
use crate::host::x64::lower::operands::xmm;
use crate::host::x64::lower::{Emitter, Placed};
use crate::host::x64::registers::{SCRATCH, context_field, in_context};
use crate::ir::float::Negated;
use crate::ir::{Op, Opcode, Size, Type};
use crate::regalloc::Location;
use crate::softfloat::Fpcr;

/// A region's routines, by the [`operation_word`] of what each computes.
pub type NanRoutines = Vec<(u64, Label)>;

/// A routine takes its operands, and leaves its result, where [`Emitter::evaluate`] does.
fn argument(index: usize) -> Mem {
    in_context(Context::argument_offset(index))
}

impl Emitter<'_> {
    fn nan_routine(&self, op: &Op) -> Option<Label> {
        let found = self.nan_routines.iter().find(|(word, _)| *word == operation_word(op));
        found.map(|(_, routine)| *routine)
    }

    /// Emits the routine for an operation, if it should have one and has none yet.
    pub(super) fn prepare_nan_routine(&mut self, op: &Op) {
        use Opcode::*;
        let is_arithmetic = matches!(
            op.opcode,
            FloatAdd | FloatSub | FloatMul | FloatDiv | FloatSqrt | FloatMulAdd
        );
        let is_worthwhile = self.region.is_hot
            && is_arithmetic
            && (op.ty.is_scalar() || op.ty.width() == Size::Q128)
            && !self.control().intersects(Fpcr::FLUSH_TO_ZERO | Fpcr::DEFAULT_NAN);
        if is_worthwhile && self.nan_routine(op).is_none() {
            let routine = self.cold(|cold| cold.emit_nan_routine(op));
            self.nan_routines.push((operation_word(op), routine));
        }
    }

    /// Computes an operation with Arm's NaNs. It may change the scratch registers and the flags.
    pub(super) fn compute_with_nans(&mut self, placed: &Placed) {
        let Some(routine) = self.nan_routine(&placed.op) else {
            return self.evaluate_preserving(placed);
        };
        for (index, arg) in placed.args.into_iter().enumerate() {
            let operand = match arg {
                Location::None => continue,
                Location::Reg(_) => xmm(arg),
                _ => {
                    let elsewhere = self.rm(arg);
                    self.asm.vector_move(FIRST, elsewhere);
                    FIRST
                }
            };
            self.asm.vector_store(Size::Q128, argument(index), operand);
        }
        self.asm.branch(Branch::Call, routine);
        self.asm.vector_move(xmm(placed.result), argument(0));
    }

    fn emit_nan_routine(&mut self, op: &Op) {
        let (ty, software) = (op.ty, self.asm.label());
        let operands = op.opcode.signature().operands.len();
        self.jump_if_infinite_or_signalling(ty, operands, software);
        self.copy_low(ty.width(), FIRST, argument(0));
        let result = match op.opcode {
            Opcode::FloatMulAdd => self.multiply_add_with_nans(ty, op.detail()),
            opcode => {
                let first =
                    if opcode == Opcode::FloatSqrt { upper_source(ty, FIRST) } else { FIRST };
                let last = argument(operands - 1);
                self.asm.vector(instruction(opcode).of(ty), SECOND, first, last);
                if matches!(opcode, Opcode::FloatDiv | Opcode::FloatSqrt) {
                    self.clear_sign_of_new_nans(ty, last);
                }
                SECOND
            }
        };
        self.asm.vector_store(Size::Q128, argument(0), result);
        self.asm.fixed(RET);
        self.asm.bind(software);
        self.asm.mov_imm(SCRATCH, operation_word(op));
        self.asm.unary(JMP, Size::S32, context_field!(routines.evaluate_preserving));
    }

    /// Those are the values whose exponent is all ones and whose quiet bit is clear.
    fn jump_if_infinite_or_signalling(&mut self, ty: Type, operands: usize, target: Label) {
        let (format, whole) = (ty.lane().format(), Type::vector(ty.lane(), Size::Q128));
        let (infinity, quiet) = (format.infinity(false), format.quiet_bit());
        let equal = if ty.lane() == Size::D64 { VPCMPEQQ } else { VPCMPEQD };
        let (tested, infinities) =
            (self.in_lanes(ty, infinity | quiet), self.in_lanes(whole, infinity));
        self.asm.vector_move(THIRD, tested);
        for (index, found) in [FIRST, SECOND, SECOND].into_iter().enumerate().take(operands) {
            self.asm.vector(VPAND, found, THIRD, argument(index));
            self.asm.vector(equal, found, found, infinities);
            if found != FIRST {
                self.asm.vector(VPOR, FIRST, FIRST, found);
            }
        }
        self.jump_if_any(ty, FIRST, target);
    }

    /// In the second scratch register, for operands in the first and in `last`.
    fn clear_sign_of_new_nans(&mut self, ty: Type, last: Mem) {
        let signs = self.in_lanes(ty, ty.lane().format().sign_bit());
        self.asm.vector_imm(VCMP.of(ty), FIRST, FIRST, last, Predicate::Ordered as u8);
        self.asm.vector_imm(VCMP.of(ty), THIRD, SECOND, SECOND, Predicate::Unordered as u8);
        self.asm.vector(VPAND, FIRST, FIRST, THIRD);
        self.asm.vector(VPAND, FIRST, FIRST, signs);
        self.asm.vector(VPXOR, SECOND, SECOND, FIRST);
    }

    /// Arm negates first, NaNs too, and then prefers the addend's NaN to the first factor's, and
    /// that to the second's. The first factor is in the first scratch register.
    fn multiply_add_with_nans(&mut self, ty: Type, negated: Negated) -> Xmm {
        let preferred = [(FIRST, 0, negated.product()), (THIRD, 2, negated.addend())];
        self.copy_low(ty.width(), THIRD, argument(2));
        for (operand, index, _) in preferred.into_iter().filter(|(.., negates)| *negates) {
            let signs = self.in_lanes(ty, ty.lane().format().sign_bit());
            self.asm.vector(VPXOR, operand, operand, signs);
            self.asm.vector_store(Size::Q128, argument(index), operand);
        }
        let fused = Shaped::fused(Negated::Neither, Addend::First).of(ty);
        let blend = if ty.lane() == Size::D64 { VBLENDVPD } else { VBLENDVPS };
        self.asm.vector_move(SECOND, THIRD);
        self.asm.vector(fused, SECOND, FIRST, argument(1));
        for (operand, index, _) in preferred {
            self.asm.vector_imm(VCMP.of(ty), operand, operand, operand, Predicate::Unordered as u8);
            self.asm.vector_blend(blend, SECOND, SECOND, argument(index), operand);
        }
        SECOND
    }
}
