//! The floating-point operations.

use std::cmp::Ordering;

use crate::ir::float::{Conversion, Extremum, Inverse, Negated, Relation};
use crate::ir::{Op, Opcode, Size, Type};
use crate::softfloat::{self, Fixed, Fpcr, Fpu, Rounding};

pub(super) fn evaluate(op: &Op, args: [u128; 3], fpcr: u32, fpsr: &mut u32) -> u128 {
    let (from, to) = (op.ty.lane(), result_type(op).lane());
    let float =
        if matches!(op.opcode, Opcode::IntToFloat | Opcode::LanesToFloat) { to } else { from };
    let mut fpu = Fpu::new(float.format(), Fpcr::from_bits_retain(fpcr));
    let mut result = 0;
    for lane in 0..op.ty.lanes() {
        let operands = args.map(|arg| (arg >> (lane * from.bits())) as u64 & from.mask());
        result |= u128::from(evaluate_lane(op, &mut fpu, operands)) << (lane * to.bits());
    }
    *fpsr |= fpu.raised().bits();
    result
}

pub(super) fn result_bits(op: &Op) -> u32 {
    result_type(op).bits()
}

fn result_type(op: &Op) -> Type {
    use Opcode::*;
    match op.opcode {
        FloatConvert => op.ty.converted(op.detail::<(Size, Rounding)>().0),
        FloatToInt | FloatToLanes | IntToFloat | LanesToFloat => {
            op.ty.converted(op.detail::<Conversion>().to)
        }
        _ => op.ty,
    }
}

fn evaluate_lane(op: &Op, fpu: &mut Fpu, [a, b, c]: [u64; 3]) -> u64 {
    use Opcode::*;
    let format = fpu.format();
    match op.opcode {
        FloatCompare => nzcv(fpu.compare(a, b, op.detail())),
        FloatNeg => a ^ format.sign_bit(),
        FloatAbs => a & format.magnitude_mask(),
        FloatAdd => fpu.add(a, b),
        FloatSub => fpu.sub(a, b),
        FloatMul => fpu.mul(a, b),
        FloatMulExtended => fpu.mul_extended(a, b),
        FloatDiv => fpu.div(a, b),
        FloatSqrt => fpu.sqrt(a),
        FloatMulAdd => {
            let negated: Negated = op.detail();
            fpu.mul_add(c ^ format.zero(negated.addend()), a ^ format.zero(negated.product()), b)
        }
        FloatExtremum => match op.detail() {
            Extremum::Max => fpu.extremum(a, b, Ordering::Greater),
            Extremum::Min => fpu.extremum(a, b, Ordering::Less),
            Extremum::MaxNumber => fpu.extremum_of_numbers(a, b, Ordering::Greater),
            Extremum::MinNumber => fpu.extremum_of_numbers(a, b, Ordering::Less),
        },
        FloatMask => op.ty.lane().mask() * u64::from(holds(fpu, op.detail(), a, b)),
        FloatEstimate => match op.detail() {
            Inverse::Reciprocal => fpu.reciprocal_estimate(a),
            Inverse::ReciprocalSqrt => fpu.reciprocal_sqrt_estimate(a),
        },
        UnsignedEstimate => match op.detail() {
            Inverse::Reciprocal => softfloat::unsigned_reciprocal_estimate(a as u32).into(),
            Inverse::ReciprocalSqrt => {
                softfloat::unsigned_reciprocal_sqrt_estimate(a as u32).into()
            }
        },
        FloatStep => match op.detail() {
            Inverse::Reciprocal => fpu.reciprocal_step(a, b),
            Inverse::ReciprocalSqrt => fpu.reciprocal_sqrt_step(a, b),
        },
        FloatReciprocalExponent => fpu.reciprocal_exponent(a),
        _ => convert_lane(op, fpu, a),
    }
}

fn convert_lane(op: &Op, fpu: &mut Fpu, operand: u64) -> u64 {
    let fixed = |size: Size, Conversion { signed, fraction_bits, .. }| Fixed {
        bits: size.bits(),
        fraction_bits: fraction_bits.into(),
        signed,
    };
    match op.opcode {
        Opcode::FloatRound => {
            let (rounding, exact) = op.detail();
            fpu.round_to_integral(operand, rounding, exact)
        }
        Opcode::FloatConvert => {
            let (to, rounding): (Size, _) = op.detail();
            fpu.convert(operand, to.format(), rounding)
        }
        Opcode::FloatToInt | Opcode::FloatToLanes => {
            let conversion: Conversion = op.detail();
            fpu.convert_to_fixed(operand, fixed(conversion.to, conversion), conversion.rounding)
        }
        Opcode::IntToFloat | Opcode::LanesToFloat => {
            fpu.convert_from_fixed(operand, fixed(op.ty.lane(), op.detail()))
        }
        opcode => unreachable!("{opcode:?} needs the flags or the FPSR, which only a back end has"),
    }
}

fn nzcv(ordering: Option<Ordering>) -> u64 {
    let flags = match ordering {
        Some(Ordering::Less) => 0b1000,
        Some(Ordering::Equal) => 0b0110,
        Some(Ordering::Greater) => 0b0010,
        None => 0b0011,
    };
    flags << super::NZCV_SHIFT
}

fn holds(fpu: &mut Fpu, relation: Relation, a: u64, b: u64) -> bool {
    fpu.compare(a, b, relation != Relation::Equal).is_some_and(|ordering| match relation {
        Relation::Equal => ordering.is_eq(),
        Relation::GreaterOrEqual => ordering.is_ge(),
        Relation::Greater => ordering.is_gt(),
    })
}
