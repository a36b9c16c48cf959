//! The three different class: long, wide and narrow operations.

use super::shapes::{Accumulate, fixed_point, short_lanes, widened};
use crate::guest::lift::Mnemonic::{self, *};
use crate::guest::lift::{Computed, Lifter, Undefined};
use crate::guest::model::Feature;
use crate::guest::word::field;
use crate::ir::lanes::Sign;
use crate::ir::typed::{Binary, Vector, op};
use crate::ir::{Size, Type};

impl Lifter<'_> {
    pub(super) fn three_different(&mut self, mnemonic: Mnemonic) -> Computed {
        let operands = (self.vn(), self.vm());
        match mnemonic {
            SADDL | SADDL2 | UADDL | UADDL2 => self.long(op::VectorAdd, operands),
            SSUBL | SSUBL2 | USUBL | USUBL2 => self.long(op::VectorSub, operands),
            SADDW | SADDW2 | UADDW | UADDW2 => self.wide(op::VectorAdd, operands),
            SSUBW | SSUBW2 | USUBW | USUBW2 => self.wide(op::VectorSub, operands),
            ADDHN | ADDHN2 | RADDHN | RADDHN2 => self.high_narrow(op::VectorAdd, operands),
            SUBHN | SUBHN2 | RSUBHN | RSUBHN2 => self.high_narrow(op::VectorSub, operands),
            SABDL | SABDL2 | UABDL | UABDL2 => {
                self.absolute_difference_long(Accumulate::Replace, operands)
            }
            SABAL | SABAL2 | UABAL | UABAL2 => {
                self.absolute_difference_long(Accumulate::Add, operands)
            }
            PMULL | PMULL2 => self.polynomial_multiply_long(operands),
            _ => {
                let (narrow, multiply) =
                    (self.arrangement(self.lane_size())?, op::MulLong(self.sign(), self.half()));
                let product = self.ir.apply(multiply, widened(narrow)?, operands);
                self.accumulate_long_product(mnemonic, narrow, product)
            }
        }
    }

    /// Finishes a long multiplication, of this class or the indexed element class.
    pub(super) fn accumulate_long_product(
        &mut self,
        mnemonic: Mnemonic,
        narrow: Type,
        product: Vector,
    ) -> Computed {
        let (how, doubling) = long_multiplication(mnemonic).ok_or(Undefined)?;
        Ok(if doubling {
            self.accumulate_doubled(how, widened(fixed_point(narrow)?)?, product)
        } else {
            self.accumulate(how, widened(short_lanes(narrow)?)?, product)
        })
    }

    /// The narrow and the wide type of an instruction that has no scalar form.
    fn different_types(&self) -> Result<(Type, Type), Undefined> {
        let narrow = short_lanes(self.arrangement(self.lane_size())?)?;
        Ok((narrow, widened(narrow)?))
    }

    fn long(&mut self, opcode: Binary<Vector>, (first, second): (Vector, Vector)) -> Computed {
        let first = self.widen(self.different_types()?.1, first);
        self.wide(opcode, (first, second))
    }

    fn wide(&mut self, opcode: Binary<Vector>, (first, second): (Vector, Vector)) -> Computed {
        let (_, wide) = self.different_types()?;
        let second = self.widen(wide, second);
        Ok(self.ir.apply(opcode, wide, (first, second)))
    }

    fn high_narrow(&mut self, opcode: Binary<Vector>, operands: (Vector, Vector)) -> Computed {
        let (narrow, wide) = self.different_types()?;
        let whole = self.ir.apply(opcode, wide, operands);
        Ok(self.shift_and_narrow(wide, whole, narrow.lane().bits(), self.word.has(field::U)))
    }

    /// The difference fits a narrow lane, as an unsigned number.
    fn absolute_difference_long(
        &mut self,
        how: Accumulate,
        operands: (Vector, Vector),
    ) -> Computed {
        let (narrow, wide) = self.different_types()?;
        let difference = self.ir.apply(op::AbsoluteDifference(self.sign()), narrow, operands);
        let difference = self.ir.apply(op::Widen(Sign::Unsigned, self.half()), wide, difference);
        Ok(self.accumulate(how, wide, difference))
    }

    fn polynomial_multiply_long(&mut self, operands: (Vector, Vector)) -> Computed {
        match self.lane_size() {
            _ if self.is_scalar() => return Err(Undefined),
            Size::B8 => {}
            Size::D64 => self.require(Feature::Pmull)?,
            _ => return Err(Undefined),
        }
        let wide = Type::vector(self.lane_size().doubled(), Size::Q128);
        Ok(self.ir.apply(op::PolynomialMulLong(self.half()), wide, operands))
    }
}

/// How a long multiplication accumulates, and whether it doubles and saturates.
pub fn long_multiplication(mnemonic: Mnemonic) -> Option<(Accumulate, bool)> {
    Some(match mnemonic {
        SMULL | SMULL2 | UMULL | UMULL2 => (Accumulate::Replace, false),
        SMLAL | SMLAL2 | UMLAL | UMLAL2 => (Accumulate::Add, false),
        SMLSL | SMLSL2 | UMLSL | UMLSL2 => (Accumulate::Subtract, false),
        SQDMULL | SQDMULL2 => (Accumulate::Replace, true),
        SQDMLAL | SQDMLAL2 => (Accumulate::Add, true),
        SQDMLSL | SQDMLSL2 => (Accumulate::Subtract, true),
        _ => return None,
    })
}
