//! The two-register miscellaneous and across lanes classes.

use super::shapes::{Accumulate, HALVES, short_lanes, vector_of, vector_or_double, widened};
use crate::guest::lift::Mnemonic::{self, *};
use crate::guest::lift::{Computed, Lifter, Undefined, defined_if};
use crate::ir::lanes::{BitCount, Comparison, Reduction, Saturation, Sign};
use crate::ir::typed::{Vector, op};
use crate::ir::{Size, Type};

impl Lifter<'_> {
    pub(super) fn two_register_misc(&mut self, mnemonic: Mnemonic) -> Computed {
        if matches!(mnemonic, NOT | RBIT) {
            return self.bytewise();
        }
        let (ty, sign, operand) = (self.arrangement(self.lane_size())?, self.sign(), self.vn());
        let zero = self.ir.vector(0);
        let ir = &mut self.ir;
        Ok(match mnemonic {
            REV16 => ir.apply(op::ReverseLanes(Size::H16), vector_of(&[Size::B8], ty)?, operand),
            REV32 => ir.apply(
                op::ReverseLanes(Size::S32),
                vector_of(&[Size::B8, Size::H16], ty)?,
                operand,
            ),
            REV64 => ir.apply(op::ReverseLanes(Size::D64), short_lanes(ty)?, operand),
            CNT => ir.apply(op::CountBits(BitCount::Ones), vector_of(&[Size::B8], ty)?, operand),
            CLZ => ir.apply(op::CountBits(BitCount::LeadingZeros), short_lanes(ty)?, operand),
            CLS => ir.apply(op::CountBits(BitCount::LeadingSigns), short_lanes(ty)?, operand),
            ABS => ir.apply(op::VectorAbs, vector_or_double(ty)?, operand),
            NEG => ir.apply(op::VectorSub, vector_or_double(ty)?, (zero, operand)),
            SQABS => ir.apply(op::SaturatingAbs, ty, operand),
            SQNEG => ir.apply(op::SaturatingSub(Sign::Signed), ty, (zero, operand)),
            CMEQ => self.compare(Comparison::Equal, ty, (operand, zero))?,
            CMGT => self.compare(Comparison::Greater, ty, (operand, zero))?,
            CMGE => self.compare(Comparison::GreaterOrEqual, ty, (operand, zero))?,
            CMLT => self.compare(Comparison::Greater, ty, (zero, operand))?,
            CMLE => self.compare(Comparison::GreaterOrEqual, ty, (zero, operand))?,
            SUQADD | USQADD => self.saturating_accumulate(ty, operand),
            SADDLP | UADDLP | SADALP | UADALP => {
                let wide = short_lanes(ty)?.with_lane(ty.lane().doubled());
                let sums = ir.apply(op::AddPairsLong(sign), wide, operand);
                let how = if matches!(mnemonic, SADALP | UADALP) {
                    Accumulate::Add
                } else {
                    Accumulate::Replace
                };
                self.accumulate(how, wide, sums)
            }
            XTN | XTN2 => self.narrow(widened(short_lanes(ty)?)?, operand, None),
            SQXTN | SQXTN2 | UQXTN | UQXTN2 => {
                self.narrow(widened(ty)?, operand, Some(self.saturation()))
            }
            SQXTUN | SQXTUN2 => {
                self.narrow(widened(ty)?, operand, Some(Saturation::SignedToUnsigned))
            }
            SHLL | SHLL2 => {
                let wide = widened(short_lanes(ty)?)?;
                let extended = self.widen(wide, operand);
                self.shift_left(wide, extended, ty.lane().bits())
            }
            _ => return Err(Undefined),
        })
    }

    /// Adds an operand whose sign is not the destination's. Flipping a lane's top bit converts
    /// between the signed and the unsigned range.
    fn saturating_accumulate(&mut self, ty: Type, operand: Vector) -> Vector {
        let operand_sign = if self.sign() == Sign::Signed { Sign::Unsigned } else { Sign::Signed };
        let (old, top_bits) = (self.vd(), self.splat(ty, 1 << (ty.lane().bits() - 1)));
        let moved = self.ir.apply(op::VectorXor, ty, (old, top_bits));
        let sum = self.ir.apply(op::SaturatingAdd(operand_sign), ty, (moved, operand));
        self.ir.apply(op::VectorXor, ty, (sum, top_bits))
    }

    /// `not` and `rbit`, which the size field tells apart.
    fn bytewise(&mut self) -> Computed {
        let opcode = match self.lane_size() {
            Size::B8 => op::VectorNot,
            Size::H16 => op::VectorReverseBits,
            _ => return Err(Undefined),
        };
        let (ty, operand) = (short_lanes(self.arrangement(Size::B8)?)?, self.vn());
        Ok(self.ir.apply(opcode, ty, operand))
    }

    pub(super) fn across_lanes(&mut self, mnemonic: Mnemonic) -> Computed {
        let (ty, operand) = (self.arrangement(self.lane_size())?, self.vn());
        if ty.is_scalar() {
            defined_if(mnemonic == ADDP && ty.lane() == Size::D64)?;
            return Ok(self.ir.apply(op::Reduce(Reduction::Add), HALVES, operand));
        }
        defined_if(ty.lanes() >= 4)?;
        let reduction = match mnemonic {
            SADDLV | UADDLV => {
                return Ok(self.ir.apply(op::ReduceLong(self.sign()), ty, operand));
            }
            ADDV => Reduction::Add,
            SMINV => Reduction::SignedMin,
            SMAXV => Reduction::SignedMax,
            UMINV => Reduction::UnsignedMin,
            UMAXV => Reduction::UnsignedMax,
            _ => return Err(Undefined),
        };
        Ok(self.ir.apply(op::Reduce(reduction), ty, operand))
    }
}
