//! The two-register miscellaneous and across lanes classes.

use super::Computed;
use super::shapes::{Accumulate, HALVES, short_lanes, vector_of, vector_or_double, widened};
use crate::guest::decode::Mnemonic::{self, *};
use crate::guest::lift::{Lifter, Undefined, defined_if};
use crate::ir::lanes::{BitCount, Comparison, Reduction, Saturation, Sign};
use crate::ir::{Opcode, Size, Type, Value};

impl Lifter<'_> {
    pub(super) fn two_register_misc(&mut self, mnemonic: Mnemonic) -> Computed {
        use Opcode::*;
        if matches!(mnemonic, NOT | RBIT) {
            return self.bytewise();
        }
        let (ty, sign, operand) = (self.arrangement(self.lane_size())?, self.sign(), self.vn());
        let zero = self.ir.vector(0);
        let ir = &mut *self.ir;
        Ok(match mnemonic {
            REV16 => ir.emit(ReverseLanes, vector_of(&[Size::B8], ty)?, [operand], Size::H16),
            REV32 => {
                ir.emit(ReverseLanes, vector_of(&[Size::B8, Size::H16], ty)?, [operand], Size::S32)
            }
            REV64 => ir.emit(ReverseLanes, short_lanes(ty)?, [operand], Size::D64),
            CNT => ir.emit(CountBits, vector_of(&[Size::B8], ty)?, [operand], BitCount::Ones),
            CLZ => ir.emit(CountBits, short_lanes(ty)?, [operand], BitCount::LeadingZeros),
            CLS => ir.emit(CountBits, short_lanes(ty)?, [operand], BitCount::LeadingSigns),
            ABS => ir.unary(VectorAbs, vector_or_double(ty)?, operand),
            NEG => ir.binary(VectorSub, vector_or_double(ty)?, zero, operand),
            SQABS => ir.unary(SaturatingAbs, ty, operand),
            SQNEG => ir.emit(SaturatingSub, ty, [zero, operand], Sign::Signed),
            CMEQ => {
                ir.emit(VectorCompare, vector_or_double(ty)?, [operand, zero], Comparison::Equal)
            }
            CMGT => {
                ir.emit(VectorCompare, vector_or_double(ty)?, [operand, zero], Comparison::Greater)
            }
            CMGE => ir.emit(
                VectorCompare,
                vector_or_double(ty)?,
                [operand, zero],
                Comparison::GreaterOrEqual,
            ),
            CMLT => {
                ir.emit(VectorCompare, vector_or_double(ty)?, [zero, operand], Comparison::Greater)
            }
            CMLE => ir.emit(
                VectorCompare,
                vector_or_double(ty)?,
                [zero, operand],
                Comparison::GreaterOrEqual,
            ),
            SUQADD | USQADD => self.saturating_accumulate(ty, operand),
            SADDLP | UADDLP | SADALP | UADALP => {
                let wide = short_lanes(ty)?.with_lane(ty.lane().doubled());
                let sums = ir.emit(AddPairsLong, wide, [operand], sign);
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

    /// The operand's sign is not the destination's. Flipping a top bit moves a lane from one range to the other.
    fn saturating_accumulate(&mut self, ty: Type, operand: Value) -> Value {
        let operand_sign = if self.sign() == Sign::Signed { Sign::Unsigned } else { Sign::Signed };
        let (old, top_bits) = (self.vd(), self.splat(ty, 1 << (ty.lane().bits() - 1)));
        let moved = self.ir.binary(Opcode::VectorXor, ty, old, top_bits);
        let sum = self.ir.emit(Opcode::SaturatingAdd, ty, [moved, operand], operand_sign);
        self.ir.binary(Opcode::VectorXor, ty, sum, top_bits)
    }

    /// `not` and `rbit`, which the size field tells apart.
    fn bytewise(&mut self) -> Computed {
        let opcode = match self.lane_size() {
            Size::B8 => Opcode::VectorNot,
            Size::H16 => Opcode::VectorReverseBits,
            _ => return Err(Undefined),
        };
        let (ty, operand) = (short_lanes(self.arrangement(Size::B8)?)?, self.vn());
        Ok(self.ir.unary(opcode, ty, operand))
    }

    pub(super) fn across_lanes(&mut self, mnemonic: Mnemonic) -> Computed {
        let (ty, operand) = (self.arrangement(self.lane_size())?, self.vn());
        if ty.is_scalar() {
            defined_if(mnemonic == ADDP && ty.lane() == Size::D64)?;
            return Ok(self.ir.emit(Opcode::Reduce, HALVES, [operand], Reduction::Add));
        }
        defined_if(ty.lanes() >= 4)?;
        let reduction = match mnemonic {
            SADDLV | UADDLV => {
                return Ok(self.ir.emit(Opcode::ReduceLong, ty, [operand], self.sign()));
            }
            ADDV => Reduction::Add,
            SMINV => Reduction::SignedMin,
            SMAXV => Reduction::SignedMax,
            UMINV => Reduction::UnsignedMin,
            UMAXV => Reduction::UnsignedMax,
            _ => return Err(Undefined),
        };
        Ok(self.ir.emit(Opcode::Reduce, ty, [operand], reduction))
    }
}
