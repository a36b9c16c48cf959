//! The shift by immediate class.

use super::shapes::{Accumulate, ShiftImmediate, short_lanes, vector_or_double, widened};
use crate::guest::lift::Mnemonic::{self, *};
use crate::guest::lift::{Computed, Lifter, Undefined};
use crate::ir::lanes::{Saturation, Sign};
use crate::ir::typed::{Unary, Vector, op};
use crate::ir::{Size, Type};

type ShiftRight = fn(Sign, u8) -> Unary<Vector>;

impl Lifter<'_> {
    pub(super) fn shift_by_immediate(&mut self, mnemonic: Mnemonic) -> Computed {
        let ShiftImmediate { lane, left, right } = ShiftImmediate::at_least(self.word, Size::B8)?;
        let (ty, operand) = (self.arrangement(lane)?, self.vn());
        let (saturation, to_unsigned) = (self.saturation(), Saturation::SignedToUnsigned);
        Ok(match mnemonic {
            SSHR | USHR => {
                self.shift_right(op::VectorShiftRight, Accumulate::Replace, ty, right)?
            }
            SSRA | USRA => self.shift_right(op::VectorShiftRight, Accumulate::Add, ty, right)?,
            SRSHR | URSHR => {
                self.shift_right(op::RoundingShiftRight, Accumulate::Replace, ty, right)?
            }
            SRSRA | URSRA => {
                self.shift_right(op::RoundingShiftRight, Accumulate::Add, ty, right)?
            }
            SHL => self.shift_left(vector_or_double(ty)?, operand, left),
            SLI => {
                let shifted = self.shift_left(vector_or_double(ty)?, operand, left);
                self.insert_shifted(ty, shifted, lane.mask() << left)
            }
            SRI => {
                let shift = op::VectorShiftRight(Sign::Unsigned, right as u8);
                let shifted = self.ir.apply(shift, vector_or_double(ty)?, operand);
                self.insert_shifted(ty, shifted, lane.mask().unbounded_shr(right))
            }
            SQSHL | UQSHL => {
                self.ir.apply(op::SaturatingShiftLeft(saturation, left as u8), ty, operand)
            }
            SQSHLU => self.ir.apply(op::SaturatingShiftLeft(to_unsigned, left as u8), ty, operand),
            SSHLL | SSHLL2 | USHLL | USHLL2 => {
                let wide = widened(short_lanes(ty)?)?;
                let extended = self.widen(wide, operand);
                self.shift_left(wide, extended, left)
            }
            SHRN | SHRN2 => {
                self.shift_and_narrow(widened(short_lanes(ty)?)?, operand, right, false)
            }
            RSHRN | RSHRN2 => {
                self.shift_and_narrow(widened(short_lanes(ty)?)?, operand, right, true)
            }
            SQSHRN | SQSHRN2 | UQSHRN | UQSHRN2 => {
                self.shift_and_saturate(op::VectorShiftRight, saturation, ty, right)?
            }
            SQSHRUN | SQSHRUN2 => {
                self.shift_and_saturate(op::VectorShiftRight, to_unsigned, ty, right)?
            }
            SQRSHRN | SQRSHRN2 | UQRSHRN | UQRSHRN2 => {
                self.shift_and_saturate(op::RoundingShiftRight, saturation, ty, right)?
            }
            SQRSHRUN | SQRSHRUN2 => {
                self.shift_and_saturate(op::RoundingShiftRight, to_unsigned, ty, right)?
            }
            _ => return Err(Undefined),
        })
    }

    fn shift_right(
        &mut self,
        shift: ShiftRight,
        how: Accumulate,
        ty: Type,
        amount: u32,
    ) -> Computed {
        let operand = self.vn();
        let shifted =
            self.ir.apply(shift(self.sign(), amount as u8), vector_or_double(ty)?, operand);
        Ok(self.accumulate(how, ty, shifted))
    }

    fn shift_and_saturate(
        &mut self,
        shift: ShiftRight,
        saturation: Saturation,
        narrow: Type,
        amount: u32,
    ) -> Computed {
        let (wide, operand) = (widened(narrow)?, self.vn());
        let shifted = self.ir.apply(shift(saturation.operand(), amount as u8), wide, operand);
        Ok(self.narrow(wide, shifted, Some(saturation)))
    }

    /// Keeps the destination's bits wherever the shift brought in zeros.
    fn insert_shifted(&mut self, ty: Type, shifted: Vector, inserted_bits: u64) -> Vector {
        let (old, kept_bits) = (self.vd(), self.splat(ty, !inserted_bits));
        let kept = self.ir.apply(op::VectorAnd, ty, (old, kept_bits));
        self.ir.apply(op::VectorOr, ty, (kept, shifted))
    }
}
