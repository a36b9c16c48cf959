//! The operation that each mnemonic stands for, whatever its shape.

use crate::guest::decode::Mnemonic::{self, *};
use crate::guest::lift::{Lifter, Undefined};
use crate::ir::float::{Conversion, Extremum, Inverse, Negated, Relation};
use crate::ir::{Opcode, Size, Type, Value};
use crate::softfloat::Rounding;

impl Lifter<'_> {
    pub(super) fn float_unary(
        &mut self,
        mnemonic: Mnemonic,
        ty: Type,
        operand: Value,
    ) -> Result<Value, Undefined> {
        let (current, args) = (self.current_rounding(), [operand]);
        let ir = &mut *self.ir;
        Ok(match mnemonic {
            FMOV => ir.unary(Opcode::ClearUpper, ty, operand),
            FABS => ir.unary(Opcode::FloatAbs, ty, operand),
            FNEG => ir.unary(Opcode::FloatNeg, ty, operand),
            FSQRT => ir.unary(Opcode::FloatSqrt, ty, operand),
            FRINTN => ir.emit(Opcode::FloatRound, ty, args, (Rounding::NearestEven, false)),
            FRINTA => ir.emit(Opcode::FloatRound, ty, args, (Rounding::NearestAway, false)),
            FRINTP => ir.emit(Opcode::FloatRound, ty, args, (Rounding::Up, false)),
            FRINTM => ir.emit(Opcode::FloatRound, ty, args, (Rounding::Down, false)),
            FRINTZ => ir.emit(Opcode::FloatRound, ty, args, (Rounding::TowardZero, false)),
            FRINTI | FRINTX => ir.emit(Opcode::FloatRound, ty, args, (current, mnemonic == FRINTX)),
            FRECPE => ir.emit(Opcode::FloatEstimate, ty, args, Inverse::Reciprocal),
            FRSQRTE => ir.emit(Opcode::FloatEstimate, ty, args, Inverse::ReciprocalSqrt),
            FRECPX => ir.unary(Opcode::FloatReciprocalExponent, ty, operand),
            URECPE if ty.lane() == Size::S32 => {
                ir.emit(Opcode::UnsignedEstimate, ty, args, Inverse::Reciprocal)
            }
            URSQRTE if ty.lane() == Size::S32 => {
                ir.emit(Opcode::UnsignedEstimate, ty, args, Inverse::ReciprocalSqrt)
            }
            _ => return self.convert_lanes(mnemonic, ty, operand, 0),
        })
    }

    pub(super) fn float_binary(
        &mut self,
        mnemonic: Mnemonic,
        ty: Type,
        a: Value,
        b: Value,
    ) -> Result<Value, Undefined> {
        let (ir, args) = (&mut *self.ir, [a, b]);
        Ok(match mnemonic {
            FADD | FADDP => ir.binary(Opcode::FloatAdd, ty, a, b),
            FSUB => ir.binary(Opcode::FloatSub, ty, a, b),
            FMUL => ir.binary(Opcode::FloatMul, ty, a, b),
            FMULX => ir.binary(Opcode::FloatMulExtended, ty, a, b),
            FDIV => ir.binary(Opcode::FloatDiv, ty, a, b),
            FMAX | FMAXP | FMAXV => ir.emit(Opcode::FloatExtremum, ty, args, Extremum::Max),
            FMIN | FMINP | FMINV => ir.emit(Opcode::FloatExtremum, ty, args, Extremum::Min),
            FMAXNM | FMAXNMP | FMAXNMV => {
                ir.emit(Opcode::FloatExtremum, ty, args, Extremum::MaxNumber)
            }
            FMINNM | FMINNMP | FMINNMV => {
                ir.emit(Opcode::FloatExtremum, ty, args, Extremum::MinNumber)
            }
            FRECPS => ir.emit(Opcode::FloatStep, ty, args, Inverse::Reciprocal),
            FRSQRTS => ir.emit(Opcode::FloatStep, ty, args, Inverse::ReciprocalSqrt),
            FCMEQ => ir.emit(Opcode::FloatMask, ty, args, Relation::Equal),
            FCMGE => ir.emit(Opcode::FloatMask, ty, args, Relation::GreaterOrEqual),
            FCMGT => ir.emit(Opcode::FloatMask, ty, args, Relation::Greater),
            FCMLE => ir.emit(Opcode::FloatMask, ty, [b, a], Relation::GreaterOrEqual),
            FCMLT => ir.emit(Opcode::FloatMask, ty, [b, a], Relation::Greater),
            FACGE | FACGT => {
                let [a, b] = args.map(|operand| ir.unary(Opcode::FloatAbs, ty, operand));
                self.float_binary(if mnemonic == FACGE { FCMGE } else { FCMGT }, ty, a, b)?
            }
            FNMUL => {
                let product = ir.binary(Opcode::FloatMul, ty, a, b);
                ir.unary(Opcode::FloatNeg, ty, product)
            }
            FABD => {
                let difference = ir.binary(Opcode::FloatSub, ty, a, b);
                ir.unary(Opcode::FloatAbs, ty, difference)
            }
            _ => {
                let accumulator = self.v(self.word.rd());
                self.multiply_add(mnemonic, ty, [a, b, accumulator])?
            }
        })
    }

    pub(super) fn multiply_add(
        &mut self,
        mnemonic: Mnemonic,
        ty: Type,
        args: [Value; 3],
    ) -> Result<Value, Undefined> {
        let negated = match mnemonic {
            FMADD | FMLA => Negated::Neither,
            FMSUB | FMLS => Negated::Product,
            FNMADD => Negated::Both,
            FNMSUB => Negated::Addend,
            _ => return Err(Undefined),
        };
        Ok(self.ir.emit(Opcode::FloatMulAdd, ty, args, negated))
    }

    /// A conversion to or from fixed point that stays in a vector register.
    pub(super) fn convert_lanes(
        &mut self,
        mnemonic: Mnemonic,
        ty: Type,
        operand: Value,
        fraction_bits: u32,
    ) -> Result<Value, Undefined> {
        let conversion = self.conversion(mnemonic, ty.lane(), fraction_bits)?;
        let opcode =
            if makes_float(mnemonic) { Opcode::LanesToFloat } else { Opcode::FloatToLanes };
        Ok(self.ir.emit(opcode, ty, [operand], conversion))
    }

    pub(super) fn conversion(
        &self,
        mnemonic: Mnemonic,
        to: Size,
        fraction_bits: u32,
    ) -> Result<Conversion, Undefined> {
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
        Ok(Conversion { to, signed, rounding, fraction_bits: fraction_bits as u8 })
    }
}

/// The direction of a conversion between floating point and fixed point.
pub(super) fn makes_float(mnemonic: Mnemonic) -> bool {
    matches!(mnemonic, SCVTF | UCVTF)
}
