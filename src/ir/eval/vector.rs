//! The integer vector operations. Lanes are computed as numbers wide enough never to overflow.

use super::crypto;
use crate::ir::lanes::*;
use crate::ir::{Op, Opcode, Size, Type};

/// A register, seen as lanes of one size and sign.
#[derive(Clone, Copy)]
struct Lanes {
    bits: u128,
    size: Size,
    sign: Sign,
}

impl Lanes {
    fn get(self, index: u32) -> i128 {
        let bits = (self.bits >> (index * self.size.bits())) as u64 & self.size.mask();
        if self.sign == Sign::Signed { self.size.sign_extend(bits).into() } else { bits.into() }
    }

    /// The same register as lanes of half the size, numbered from the start of `half`.
    fn narrow(self, half: Half) -> Self {
        Self { bits: self.bits >> (64 * half as u32), size: self.size.halved(), ..self }
    }
}

fn lanes<const N: usize>(registers: [u128; N], size: Size, sign: Sign) -> [Lanes; N] {
    registers.map(|bits| Lanes { bits, size, sign })
}

/// A vector of the low bits of what `lane` gives for each index.
fn collect(ty: Type, mut lane: impl FnMut(u32) -> i128) -> u128 {
    let size = ty.lane();
    (0..ty.lanes()).fold(0, |bits, index| {
        bits | u128::from(lane(index) as u64 & size.mask()) << (index * size.bits())
    })
}

pub(super) fn evaluate(op: &Op, args: [u128; 3], fpsr: &mut u32) -> u128 {
    let bits = match op.opcode {
        opcode if opcode < Opcode::VectorAnd => rearranged(op, args),
        opcode if opcode < Opcode::VectorAdd => bitwise(op, args),
        opcode if opcode < Opcode::Widen => arithmetic(op, args),
        opcode if opcode < Opcode::SaturatingAdd => resized(op, args),
        opcode if opcode < Opcode::PolynomialMul => saturating(op, args, fpsr),
        _ => crypto::evaluate(op, args),
    };
    bits & u128::MAX >> (128 - result_bits(op))
}

pub(super) fn result_bits(op: &Op) -> u32 {
    match op.opcode {
        Opcode::InsertLane | Opcode::CopyLane | Opcode::ShuffleIndices => 128,
        Opcode::SignBits => 16,
        Opcode::ExtractLane | Opcode::Reduce => op.ty.lane().bits(),
        Opcode::ReduceLong => op.ty.lane().doubled().bits(),
        _ => op.ty.bits(),
    }
}

fn rearranged(op: &Op, args: [u128; 3]) -> u128 {
    let (ty, size) = (op.ty, op.ty.lane());
    let sources @ [a, b, _] = lanes(args, size, Sign::Unsigned);
    let replaced = |lane: u8, value: i128| {
        collect(Type::vector(size, Size::Q128), |index| {
            if index == u32::from(lane) { value } else { a.get(index) }
        })
    };
    match op.opcode {
        Opcode::IntToVector | Opcode::ClearUpper => a.bits,
        Opcode::ExtractLane => a.get(op.detail) as u128,
        Opcode::SignBits => (0..16).map(|byte| (a.bits >> (8 * byte + 7) & 1) << byte).sum(),
        Opcode::InsertLane => replaced(op.detail(), b.get(0)),
        Opcode::CopyLane => {
            let (to, from): (u8, u8) = op.detail();
            replaced(to, b.get(from.into()))
        }
        Opcode::Broadcast => collect(ty, |_| a.get(0)),
        Opcode::BroadcastLane => collect(ty, |_| a.get(op.detail)),
        Opcode::Permute => collect(ty, |index| {
            let (operand, lane) = op.detail::<Permutation>().source(ty, index);
            sources[operand].get(lane)
        }),
        Opcode::VectorFunnel => {
            let low = a.bits & u128::MAX >> (128 - ty.bits());
            low >> (8 * op.detail) | b.bits.unbounded_shl(ty.bits() - 8 * op.detail)
        }
        Opcode::ReverseLanes => {
            collect(ty, |index| a.get(index ^ (op.detail::<Size>().bytes() / size.bytes() - 1)))
        }
        Opcode::ShuffleIndices => collect(Type::vector(size, Size::Q128), |index| {
            if index < ty.lanes() { (a.get(index) + 0x70).min(0xff) } else { 0xff }
        }),
        Opcode::ShuffleBytes => {
            collect(
                ty,
                |index| if b.get(index) < 0x80 { a.get(b.get(index) as u32 % 16) } else { 0 },
            )
        }
        Opcode::TableLookup => {
            collect(ty, |index| if b.get(index) < 16 { a.get(b.get(index) as u32) } else { 0 })
        }
        other => unreachable!("{other:?} does not rearrange lanes"),
    }
}

fn bitwise(op: &Op, [a, b, c]: [u128; 3]) -> u128 {
    let leading_zeros = |lane: i128| i128::from(lane.leading_zeros() - (128 - op.ty.lane().bits()));
    let each = |sign, lane: &dyn Fn(i128) -> i128| {
        collect(op.ty, |index| lane(Lanes { bits: a, size: op.ty.lane(), sign }.get(index)))
    };
    match op.opcode {
        Opcode::VectorAnd => a & b,
        Opcode::VectorOr => a | b,
        Opcode::VectorXor => a ^ b,
        Opcode::VectorAndNot => a & !b,
        Opcode::VectorOrNot => a | !b,
        Opcode::VectorNot => !a,
        Opcode::BitSelect => a & b | !a & c,
        Opcode::CountBits => match op.detail() {
            BitCount::Ones => each(Sign::Unsigned, &|lane| lane.count_ones().into()),
            BitCount::LeadingZeros => each(Sign::Unsigned, &leading_zeros),
            BitCount::LeadingSigns => {
                each(Sign::Signed, &|lane| leading_zeros(lane.max(!lane)) - 1)
            }
        },
        Opcode::VectorReverseBits => a.reverse_bits().swap_bytes(),
        other => unreachable!("{other:?} is not bitwise"),
    }
}

fn arithmetic(op: &Op, args: [u128; 3]) -> u128 {
    let (ty, size) = (op.ty, op.ty.lane());
    let each = |sign, lane: &dyn Fn(i128, i128) -> i128| {
        let [a, b, _] = lanes(args, size, sign);
        collect(ty, |index| lane(a.get(index), b.get(index)))
    };
    let across = |sign, reduction| {
        let [a, ..] = lanes(args, size, sign);
        (1..ty.lanes()).fold(a.get(0), |so_far, index| combined(reduction, so_far, a.get(index)))
            as u128
    };
    match op.opcode {
        Opcode::VectorAdd => each(Sign::Signed, &|a, b| a + b),
        Opcode::VectorSub => each(Sign::Signed, &|a, b| a - b),
        Opcode::VectorMul => each(Sign::Signed, &|a, b| a * b),
        Opcode::VectorAbs => each(Sign::Signed, &|a, _| a.abs()),
        Opcode::VectorMin => each(op.detail(), &i128::min),
        Opcode::VectorMax => each(op.detail(), &i128::max),
        Opcode::AbsoluteDifference => each(op.detail(), &|a, b| (a - b).abs()),
        Opcode::Halve => match op.detail() {
            (sign, Halving::Sum) => each(sign, &|a, b| (a + b) >> 1),
            (sign, Halving::RoundedSum) => each(sign, &|a, b| (a + b + 1) >> 1),
            (sign, Halving::Difference) => each(sign, &|a, b| (a - b) >> 1),
        },
        Opcode::VectorCompare => {
            let (sign, holds): (_, fn(i128, i128) -> bool) = match op.detail() {
                Comparison::Equal => (Sign::Signed, |a, b| a == b),
                Comparison::Greater => (Sign::Signed, |a, b| a > b),
                Comparison::GreaterOrEqual => (Sign::Signed, |a, b| a >= b),
                Comparison::Higher => (Sign::Unsigned, |a, b| a > b),
                Comparison::HigherOrSame => (Sign::Unsigned, |a, b| a >= b),
                Comparison::Test => (Sign::Unsigned, |a, b| a & b != 0),
            };
            each(sign, &|a, b| -i128::from(holds(a, b)))
        }
        Opcode::Pairwise => collect(ty, |index| {
            let (operand, lane) = Permutation::Unzip1.source(ty, index);
            let source = lanes(args, size, op.detail::<Reduction>().sign())[operand];
            combined(op.detail(), source.get(lane), source.get(lane + 1))
        }),
        Opcode::Reduce => across(op.detail::<Reduction>().sign(), op.detail()),
        Opcode::ReduceLong => across(op.detail(), Reduction::Add),
        Opcode::VectorShiftLeft => each(Sign::Signed, &|a, _| a << op.detail),
        Opcode::VectorRotateLeft => {
            each(Sign::Unsigned, &|a, _| a << op.detail | a >> (size.bits() - op.detail))
        }
        Opcode::VectorShiftRight | Opcode::RoundingShiftRight => {
            let (sign, amount): (_, u8) = op.detail();
            each(sign, &|a, _| shifted(a, -(amount as i8), op.opcode == Opcode::RoundingShiftRight))
        }
        Opcode::VectorShiftBy => {
            let (sign, rounding) = op.detail();
            each(sign, &|a, b| shifted(a, b as i8, rounding))
        }
        other => unreachable!("{other:?} is not arithmetic"),
    }
}

fn combined(reduction: Reduction, a: i128, b: i128) -> i128 {
    match reduction {
        Reduction::Add => a + b,
        Reduction::SignedMin | Reduction::UnsignedMin => a.min(b),
        Reduction::SignedMax | Reduction::UnsignedMax => a.max(b),
    }
}

/// Shifts left, or right if the amount is negative. A number too large for any lane keeps its sign
/// and its low bits.
pub fn shifted(value: i128, amount: i8, rounding: bool) -> i128 {
    let distance = u32::from(amount.unsigned_abs()).min(65);
    match amount {
        ..0 => (value + (i128::from(rounding) << (distance - 1))) >> distance,
        0..64 => value << distance,
        _ => value.signum() << 64,
    }
}

fn resized(op: &Op, args: [u128; 3]) -> u128 {
    let (ty, size) = (op.ty, op.ty.lane());
    let narrow = |(sign, half)| lanes(args, size, sign).map(|operand| operand.narrow(half));
    match op.opcode {
        Opcode::Widen => collect(ty, |index| narrow(op.detail())[0].get(index)),
        Opcode::Narrow => {
            collect(ty, |index| lanes(args, size.doubled(), Sign::Unsigned)[0].get(index))
        }
        Opcode::MulLong => {
            let [a, b, _] = narrow(op.detail());
            collect(ty, |index| a.get(index) * b.get(index))
        }
        Opcode::MulLongByLane => {
            let (sign, (half, lane)): (_, (_, u8)) = op.detail();
            let ([a, ..], [_, b, _]) = (narrow((sign, half)), narrow((sign, Half::Low)));
            collect(ty, |index| a.get(index) * b.get(lane.into()))
        }
        Opcode::MulEvenLanes => {
            let [a, b, _] = narrow((op.detail(), Half::Low));
            collect(ty, |index| a.get(2 * index) * b.get(2 * index))
        }
        Opcode::DotPairs => {
            let [a, b, _] = narrow((Sign::Signed, Half::Low));
            collect(ty, |index| (2 * index..2 * index + 2).map(|at| a.get(at) * b.get(at)).sum())
        }
        Opcode::AddPairsLong => {
            let [a, ..] = narrow((op.detail(), Half::Low));
            collect(ty, |index| a.get(2 * index) + a.get(2 * index + 1))
        }
        Opcode::DotProduct => {
            let ([a, b, _], [.., sums]) =
                (lanes(args, Size::B8, op.detail()), lanes(args, size, op.detail()));
            collect(ty, |index| {
                (4 * index..4 * index + 4)
                    .fold(sums.get(index), |sum, at| sum + a.get(at) * b.get(at))
            })
        }
        other => unreachable!("{other:?} does not resize lanes"),
    }
}

fn saturating(op: &Op, args: [u128; 3], fpsr: &mut u32) -> u128 {
    let size = op.ty.lane();
    let mut each = |operands: [Lanes; 3], result: Sign, lane: &dyn Fn([i128; 3]) -> i128| {
        collect(op.ty, |index| {
            let exact = lane(operands.map(|operand| operand.get(index)));
            let (least, most) = result.range(size).into_inner();
            if exact < least || exact > most {
                *fpsr |= FPSR_QC;
            }
            exact.clamp(least, most)
        })
    };
    let read = |sign| lanes(args, size, sign);
    let signed = read(Sign::Signed);
    let doubled_high = |product: i128, rounding| shifted(product, 1 - size.bits() as i8, rounding);
    match op.opcode {
        Opcode::SaturatingAdd => each(read(op.detail()), op.detail(), &|[a, b, _]| a + b),
        Opcode::SaturatingSub => each(read(op.detail()), op.detail(), &|[a, b, _]| a - b),
        Opcode::SaturatingAbs => each(signed, Sign::Signed, &|[a, ..]| a.abs()),
        Opcode::SaturatingShiftLeft => {
            let (saturation, amount): (Saturation, u8) = op.detail();
            each(read(saturation.operand()), saturation.result(), &|[a, ..]| a << amount)
        }
        Opcode::SaturatingShiftBy => {
            let (sign, rounding) = op.detail();
            each(read(sign), sign, &|[a, b, _]| shifted(a, b as i8, rounding))
        }
        Opcode::SaturatingNarrow => {
            let saturation: Saturation = op.detail();
            each(
                lanes(args, size.doubled(), saturation.operand()),
                saturation.result(),
                &|[a, ..]| a,
            )
        }
        Opcode::DoublingMulHigh => {
            each(signed, Sign::Signed, &|[a, b, _]| doubled_high(a * b, op.detail()))
        }
        Opcode::DoublingMulAddHigh => {
            let factor = if op.detail() { -1 } else { 1 };
            each(signed, Sign::Signed, &|[a, b, sum]| sum + doubled_high(factor * a * b, true))
        }
        other => unreachable!("{other:?} does not saturate"),
    }
}
