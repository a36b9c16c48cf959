//! The three same and three same extra classes.

use super::shapes::{Accumulate, fixed_point, short_lanes, vector_of, vector_or_double};
use crate::guest::lift::Mnemonic::{self, *};
use crate::guest::lift::{Computed, Lifter, Undefined, defined_if};
use crate::guest::model::Feature;
use crate::guest::word::field;
use crate::ir::lanes::{Comparison, Halving, Reduction};
use crate::ir::typed::{Vector, op};
use crate::ir::{Size, Type};

impl Lifter<'_> {
    pub(super) fn three_same(&mut self, mnemonic: Mnemonic) -> Computed {
        if matches!(mnemonic, AND | BIC | ORR | ORN | EOR | BSL | BIT | BIF) {
            return self.bitwise(mnemonic);
        }
        let (ty, sign) = (self.arrangement(self.lane_size())?, self.sign());
        let operands @ (first, second) = (self.vn(), self.vm());
        let ir = &mut self.ir;
        Ok(match mnemonic {
            ADD => ir.apply(op::VectorAdd, vector_or_double(ty)?, operands),
            SUB => ir.apply(op::VectorSub, vector_or_double(ty)?, operands),
            SQADD | UQADD => ir.apply(op::SaturatingAdd(sign), ty, operands),
            SQSUB | UQSUB => ir.apply(op::SaturatingSub(sign), ty, operands),
            SHADD | UHADD => ir.apply(op::Halve(sign, Halving::Sum), short_lanes(ty)?, operands),
            SRHADD | URHADD => {
                ir.apply(op::Halve(sign, Halving::RoundedSum), short_lanes(ty)?, operands)
            }
            SHSUB | UHSUB => {
                ir.apply(op::Halve(sign, Halving::Difference), short_lanes(ty)?, operands)
            }
            SMIN | UMIN => ir.apply(op::VectorMin(sign), short_lanes(ty)?, operands),
            SMAX | UMAX => ir.apply(op::VectorMax(sign), short_lanes(ty)?, operands),
            SABD | UABD => ir.apply(op::AbsoluteDifference(sign), short_lanes(ty)?, operands),
            SABA | UABA => {
                let difference = ir.apply(op::AbsoluteDifference(sign), short_lanes(ty)?, operands);
                self.accumulate(Accumulate::Add, ty, difference)
            }
            CMEQ => self.compare(Comparison::Equal, ty, operands)?,
            CMGT => self.compare(Comparison::Greater, ty, operands)?,
            CMGE => self.compare(Comparison::GreaterOrEqual, ty, operands)?,
            CMHI => self.compare(Comparison::Higher, ty, operands)?,
            CMHS => self.compare(Comparison::HigherOrSame, ty, operands)?,
            CMTST => self.compare(Comparison::Test, ty, operands)?,
            SSHL | USHL => {
                ir.apply(op::VectorShiftBy(sign, false), vector_or_double(ty)?, operands)
            }
            SRSHL | URSHL => {
                ir.apply(op::VectorShiftBy(sign, true), vector_or_double(ty)?, operands)
            }
            SQSHL | UQSHL => ir.apply(op::SaturatingShiftBy(sign, false), ty, operands),
            SQRSHL | UQRSHL => ir.apply(op::SaturatingShiftBy(sign, true), ty, operands),
            ADDP if !ty.is_scalar() => ir.apply(op::Pairwise(Reduction::Add), ty, operands),
            SMINP => ir.apply(op::Pairwise(Reduction::SignedMin), short_lanes(ty)?, operands),
            SMAXP => ir.apply(op::Pairwise(Reduction::SignedMax), short_lanes(ty)?, operands),
            UMINP => ir.apply(op::Pairwise(Reduction::UnsignedMin), short_lanes(ty)?, operands),
            UMAXP => ir.apply(op::Pairwise(Reduction::UnsignedMax), short_lanes(ty)?, operands),
            PMUL => ir.apply(op::PolynomialMul, vector_of(&[Size::B8], ty)?, operands),
            _ => self.multiply(mnemonic, ty, first, second)?,
        })
    }

    pub(super) fn compare(
        &mut self,
        how: Comparison,
        ty: Type,
        pair: (Vector, Vector),
    ) -> Computed {
        Ok(self.ir.apply(op::VectorCompare(how), vector_or_double(ty)?, pair))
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
        first: Vector,
        second: Vector,
    ) -> Computed {
        let how = match mnemonic {
            MUL => Accumulate::Replace,
            MLA => Accumulate::Add,
            MLS => Accumulate::Subtract,
            SQDMULH | SQRDMULH => {
                return Ok(self.ir.apply(
                    op::DoublingMulHigh(mnemonic == SQRDMULH),
                    fixed_point(ty)?,
                    (first, second),
                ));
            }
            // The decoder also gives these for the unallocated words beside them.
            SQRDMLAH | SQRDMLSH if self.word.has(field::U) => {
                self.require(Feature::Rdm)?;
                let operands = (first, second, self.vd());
                return Ok(self.ir.apply(
                    op::DoublingMulAddHigh(mnemonic == SQRDMLSH),
                    fixed_point(ty)?,
                    operands,
                ));
            }
            SDOT | UDOT => {
                self.require(Feature::DotProd)?;
                let operands = (first, second, self.vd());
                return Ok(self.ir.apply(
                    op::DotProduct(self.sign()),
                    vector_of(&[Size::S32], ty)?,
                    operands,
                ));
            }
            _ => return Err(Undefined),
        };
        let product = self.ir.apply(op::VectorMul, short_lanes(ty)?, (first, second));
        Ok(self.accumulate(how, ty, product))
    }

    fn bitwise(&mut self, mnemonic: Mnemonic) -> Computed {
        defined_if(!self.is_scalar())?;
        let (ty, first, second) = (self.arrangement(Size::B8)?, self.vn(), self.vm());
        let opcode = match mnemonic {
            ORR if first == second => return Ok(self.ir.apply(op::ClearUpper, ty, first)),
            EOR if first == second => return Ok(self.ir.vector(0)),
            AND => op::VectorAnd,
            BIC => op::VectorAndNot,
            ORR => op::VectorOr,
            ORN => op::VectorOrNot,
            EOR => op::VectorXor,
            _ => {
                let operands = match (mnemonic, self.vd()) {
                    (BSL, old) => (old, first, second),
                    (BIT, old) => (second, first, old),
                    (BIF, old) => (second, old, first),
                    _ => return Err(Undefined),
                };
                return Ok(self.ir.apply(op::BitSelect, ty, operands));
            }
        };
        Ok(self.ir.apply(opcode, ty, (first, second)))
    }
}
