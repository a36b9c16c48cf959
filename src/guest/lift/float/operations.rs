//! The operation that each mnemonic stands for, whatever its shape.

use crate::guest::lift::Mnemonic::{self, *};
use crate::guest::lift::{Computed, Lifter, Undefined};
use crate::ir::float::{Conversion, Extremum, Inverse, Negated, Relation};
use crate::ir::typed::{Vector, op};
use crate::ir::{Size, Type};
use crate::softfloat::Rounding;

impl Lifter<'_> {
    pub(super) fn float_unary(
        &mut self,
        mnemonic: Mnemonic,
        ty: Type,
        operand: Vector,
    ) -> Computed {
        let current = self.current_rounding();
        let ir = &mut self.ir;
        Ok(match mnemonic {
            FMOV => ir.apply(op::ClearUpper, ty, operand),
            FABS => ir.apply(op::FloatAbs, ty, operand),
            FNEG => ir.apply(op::FloatNeg, ty, operand),
            FSQRT => ir.apply(op::FloatSqrt, ty, operand),
            FRINTN => ir.apply(op::FloatRound(Rounding::NearestEven, false), ty, operand),
            FRINTA => ir.apply(op::FloatRound(Rounding::NearestAway, false), ty, operand),
            FRINTP => ir.apply(op::FloatRound(Rounding::Up, false), ty, operand),
            FRINTM => ir.apply(op::FloatRound(Rounding::Down, false), ty, operand),
            FRINTZ => ir.apply(op::FloatRound(Rounding::TowardZero, false), ty, operand),
            FRINTI | FRINTX => ir.apply(op::FloatRound(current, mnemonic == FRINTX), ty, operand),
            FRECPE => ir.apply(op::FloatEstimate(Inverse::Reciprocal), ty, operand),
            FRSQRTE => ir.apply(op::FloatEstimate(Inverse::ReciprocalSqrt), ty, operand),
            FRECPX => ir.apply(op::FloatReciprocalExponent, ty, operand),
            URECPE if ty.lane() == Size::S32 => {
                ir.apply(op::UnsignedEstimate(Inverse::Reciprocal), ty, operand)
            }
            URSQRTE if ty.lane() == Size::S32 => {
                ir.apply(op::UnsignedEstimate(Inverse::ReciprocalSqrt), ty, operand)
            }
            _ => return self.convert_lanes(mnemonic, ty, operand, 0),
        })
    }

    pub(super) fn float_binary(
        &mut self,
        mnemonic: Mnemonic,
        ty: Type,
        a: Vector,
        b: Vector,
    ) -> Computed {
        let ir = &mut self.ir;
        Ok(match mnemonic {
            FADD | FADDP => ir.apply(op::FloatAdd, ty, (a, b)),
            FSUB => ir.apply(op::FloatSub, ty, (a, b)),
            FMUL => ir.apply(op::FloatMul, ty, (a, b)),
            FMULX => ir.apply(op::FloatMulExtended, ty, (a, b)),
            FDIV => ir.apply(op::FloatDiv, ty, (a, b)),
            FMAX | FMAXP | FMAXV => ir.apply(op::FloatExtremum(Extremum::Max), ty, (a, b)),
            FMIN | FMINP | FMINV => ir.apply(op::FloatExtremum(Extremum::Min), ty, (a, b)),
            FMAXNM | FMAXNMP | FMAXNMV => {
                ir.apply(op::FloatExtremum(Extremum::MaxNumber), ty, (a, b))
            }
            FMINNM | FMINNMP | FMINNMV => {
                ir.apply(op::FloatExtremum(Extremum::MinNumber), ty, (a, b))
            }
            FRECPS => ir.apply(op::FloatStep(Inverse::Reciprocal), ty, (a, b)),
            FRSQRTS => ir.apply(op::FloatStep(Inverse::ReciprocalSqrt), ty, (a, b)),
            FCMEQ => ir.apply(op::FloatMask(Relation::Equal), ty, (a, b)),
            FCMGE => ir.apply(op::FloatMask(Relation::GreaterOrEqual), ty, (a, b)),
            FCMGT => ir.apply(op::FloatMask(Relation::Greater), ty, (a, b)),
            FCMLE => ir.apply(op::FloatMask(Relation::GreaterOrEqual), ty, (b, a)),
            FCMLT => ir.apply(op::FloatMask(Relation::Greater), ty, (b, a)),
            FACGE | FACGT => {
                let [a, b] = [a, b].map(|operand| ir.apply(op::FloatAbs, ty, operand));
                self.float_binary(if mnemonic == FACGE { FCMGE } else { FCMGT }, ty, a, b)?
            }
            FNMUL => {
                let product = ir.apply(op::FloatMul, ty, (a, b));
                ir.apply(op::FloatNeg, ty, product)
            }
            FABD => {
                let difference = ir.apply(op::FloatSub, ty, (a, b));
                ir.apply(op::FloatAbs, ty, difference)
            }
            FMLA | FMLS => {
                let negated = if mnemonic == FMLS { Negated::Product } else { Negated::Neither };
                let operands = (a, b, self.vd());
                self.ir.apply(op::FloatMulAdd(negated), ty, operands)
            }
            _ => return Err(Undefined),
        })
    }

    /// A conversion to or from fixed point that stays in a vector register.
    pub(super) fn convert_lanes(
        &mut self,
        mnemonic: Mnemonic,
        ty: Type,
        operand: Vector,
        fraction_bits: u32,
    ) -> Computed {
        let rounding = match mnemonic {
            SCVTF | UCVTF => self.current_rounding(),
            FCVTNS | FCVTNU => Rounding::NearestEven,
            FCVTAS | FCVTAU => Rounding::NearestAway,
            FCVTPS | FCVTPU => Rounding::Up,
            FCVTMS | FCVTMU => Rounding::Down,
            FCVTZS | FCVTZU => Rounding::TowardZero,
            _ => return Err(Undefined),
        };
        let signed = matches!(mnemonic, SCVTF | FCVTNS | FCVTAS | FCVTPS | FCVTMS | FCVTZS);
        let conversion =
            Conversion { to: ty.lane(), signed, rounding, fraction_bits: fraction_bits as u8 };
        let convert =
            if matches!(mnemonic, SCVTF | UCVTF) { op::LanesToFloat } else { op::FloatToLanes };
        Ok(self.ir.apply(convert(conversion), ty, operand))
    }
}
