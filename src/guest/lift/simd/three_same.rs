//! The three same and three same extra classes.

use super::Computed;
use super::shapes::{Accumulate, fixed_point, short_lanes, vector_of, vector_or_double};
use crate::guest::decode::Mnemonic::{self, *};
use crate::guest::decode::field;
use crate::guest::lift::{Lifter, Undefined, defined_if};
use crate::guest::model::Feature;
use crate::ir::lanes::{Comparison, Halving, Reduction};
use crate::ir::{Opcode, Size, Type, Value};

impl Lifter<'_> {
    pub(super) fn three_same(&mut self, mnemonic: Mnemonic) -> Computed {
        use Opcode::*;
        if matches!(mnemonic, AND | BIC | ORR | ORN | EOR | BSL | BIT | BIF) {
            return self.bitwise(mnemonic);
        }
        let (ty, sign) = (self.arrangement(self.lane_size())?, self.sign());
        let operands @ [first, second] = [self.vn(), self.vm()];
        let ir = &mut *self.ir;
        Ok(match mnemonic {
            ADD => ir.emit(VectorAdd, vector_or_double(ty)?, operands, ()),
            SUB => ir.emit(VectorSub, vector_or_double(ty)?, operands, ()),
            SQADD | UQADD => ir.emit(SaturatingAdd, ty, operands, sign),
            SQSUB | UQSUB => ir.emit(SaturatingSub, ty, operands, sign),
            SHADD | UHADD => ir.emit(Halve, short_lanes(ty)?, operands, (sign, Halving::Sum)),
            SRHADD | URHADD => {
                ir.emit(Halve, short_lanes(ty)?, operands, (sign, Halving::RoundedSum))
            }
            SHSUB | UHSUB => {
                ir.emit(Halve, short_lanes(ty)?, operands, (sign, Halving::Difference))
            }
            SMIN | UMIN => ir.emit(VectorMin, short_lanes(ty)?, operands, sign),
            SMAX | UMAX => ir.emit(VectorMax, short_lanes(ty)?, operands, sign),
            SABD | UABD => ir.emit(AbsoluteDifference, short_lanes(ty)?, operands, sign),
            SABA | UABA => {
                let difference = ir.emit(AbsoluteDifference, short_lanes(ty)?, operands, sign);
                self.accumulate(Accumulate::Add, ty, difference)
            }
            CMEQ => ir.emit(VectorCompare, vector_or_double(ty)?, operands, Comparison::Equal),
            CMGT => ir.emit(VectorCompare, vector_or_double(ty)?, operands, Comparison::Greater),
            CMGE => {
                ir.emit(VectorCompare, vector_or_double(ty)?, operands, Comparison::GreaterOrEqual)
            }
            CMHI => ir.emit(VectorCompare, vector_or_double(ty)?, operands, Comparison::Higher),
            CMHS => {
                ir.emit(VectorCompare, vector_or_double(ty)?, operands, Comparison::HigherOrSame)
            }
            CMTST => ir.emit(VectorCompare, vector_or_double(ty)?, operands, Comparison::Test),
            SSHL | USHL => ir.emit(VectorShiftBy, vector_or_double(ty)?, operands, (sign, false)),
            SRSHL | URSHL => ir.emit(VectorShiftBy, vector_or_double(ty)?, operands, (sign, true)),
            SQSHL | UQSHL => ir.emit(SaturatingShiftBy, ty, operands, (sign, false)),
            SQRSHL | UQRSHL => ir.emit(SaturatingShiftBy, ty, operands, (sign, true)),
            ADDP if !ty.is_scalar() => ir.emit(Pairwise, ty, operands, Reduction::Add),
            SMINP => ir.emit(Pairwise, short_lanes(ty)?, operands, Reduction::SignedMin),
            SMAXP => ir.emit(Pairwise, short_lanes(ty)?, operands, Reduction::SignedMax),
            UMINP => ir.emit(Pairwise, short_lanes(ty)?, operands, Reduction::UnsignedMin),
            UMAXP => ir.emit(Pairwise, short_lanes(ty)?, operands, Reduction::UnsignedMax),
            PMUL => ir.emit(PolynomialMul, vector_of(&[Size::B8], ty)?, operands, ()),
            _ => self.multiply(mnemonic, ty, first, second)?,
        })
    }

    pub(super) fn three_same_extra(&mut self, mnemonic: Mnemonic) -> Computed {
        let (ty, first, second) = (self.arrangement(self.lane_size())?, self.vn(), self.vm());
        self.multiply(mnemonic, ty, first, second)
    }

    /// The multiplications that keep the size of the lanes. The indexed element class has them too.
    pub(super) fn multiply(
        &mut self,
        mnemonic: Mnemonic,
        ty: Type,
        first: Value,
        second: Value,
    ) -> Computed {
        let how = match mnemonic {
            MUL => Accumulate::Replace,
            MLA => Accumulate::Add,
            MLS => Accumulate::Subtract,
            SQDMULH | SQRDMULH => {
                return Ok(self.ir.emit(
                    Opcode::DoublingMulHigh,
                    fixed_point(ty)?,
                    [first, second],
                    mnemonic == SQRDMULH,
                ));
            }
            // The decoder also gives these for the unallocated words beside them.
            SQRDMLAH | SQRDMLSH if self.word.has(field::U) => {
                self.require(Feature::Rdm)?;
                let operands = [first, second, self.vd()];
                return Ok(self.ir.emit(
                    Opcode::DoublingMulAddHigh,
                    fixed_point(ty)?,
                    operands,
                    mnemonic == SQRDMLSH,
                ));
            }
            SDOT | UDOT => {
                self.require(Feature::DotProd)?;
                let operands = [first, second, self.vd()];
                return Ok(self.ir.emit(
                    Opcode::DotProduct,
                    vector_of(&[Size::S32], ty)?,
                    operands,
                    self.sign(),
                ));
            }
            _ => return Err(Undefined),
        };
        let product = self.ir.binary(Opcode::VectorMul, short_lanes(ty)?, first, second);
        Ok(self.accumulate(how, ty, product))
    }

    fn bitwise(&mut self, mnemonic: Mnemonic) -> Computed {
        defined_if(!self.is_scalar())?;
        let (ty, first, second) = (self.arrangement(Size::B8)?, self.vn(), self.vm());
        let opcode = match mnemonic {
            ORR if first == second => return Ok(self.ir.unary(Opcode::ClearUpper, ty, first)),
            EOR if first == second => return Ok(self.ir.vector(0)),
            AND => Opcode::VectorAnd,
            BIC => Opcode::VectorAndNot,
            ORR => Opcode::VectorOr,
            ORN => Opcode::VectorOrNot,
            EOR => Opcode::VectorXor,
            _ => {
                let operands = match (mnemonic, self.vd()) {
                    (BSL, old) => [old, first, second],
                    (BIT, old) => [second, first, old],
                    (_, old) => [second, old, first],
                };
                return Ok(self.ir.emit(Opcode::BitSelect, ty, operands, ()));
            }
        };
        Ok(self.ir.binary(opcode, ty, first, second))
    }
}
