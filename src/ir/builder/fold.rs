//! Folds each operation as it is built: constants, identities and needless extensions.
//!
//! Every tier builds through here, so only rules that cost next to nothing belong here. Those that
//! need to know more about a block are in the combine pass.

use super::Builder;
use crate::ir::{
    BitField, Class, Constant, Detail, Effects, Family, Modifier, Op, Opcode, Shift, Size, Type,
    Value, eval,
};

impl Builder {
    /// The low 32 bits of an integer, or all of it.
    pub fn truncated(&mut self, ty: Type, value: Value) -> Value {
        if self.width(value) <= ty.bits() {
            return value;
        }
        self.emit(Opcode::Modify, Type::I64, [value], Modifier::new(Shift::Uxtw, 0))
    }

    pub(super) fn fold(&mut self, mut op: Op) -> Value {
        let folded = match op.opcode.family() {
            Family::Integer => self.fold_constants(&op).or_else(|| {
                self.canonicalize(&mut op);
                self.fold_identity(&op)
            }),
            Family::Flags => {
                self.canonicalize(&mut op);
                None
            }
            Family::Vector => self.fold_vector(&op),
            _ => None,
        };
        folded.unwrap_or_else(|| self.push(op))
    }

    fn fold_constants(&mut self, op: &Op) -> Option<Value> {
        if op.args.iter().any(|arg| arg.is_variable()) {
            return None;
        }
        let [first, second, third] =
            op.args.map(|arg| self.region.constant(arg).unwrap_or(Constant::Int(0)));
        let bits = eval::integer(op, [first, second, third].map(|constant| constant.bits() as u64));
        match (first, second, third) {
            (Constant::Int(_), Constant::Int(_), Constant::Int(_)) => Some(self.int(bits)),
            (Constant::Address(address), Constant::Int(_), _) => {
                // Stored code forms an address relative to the host's pc, so the sum must stay near
                // the image.
                let near =
                    bits.abs_diff(address.0) < 1 << 24 && address.0.abs_diff(self.pc.0) < 1 << 32;
                let moves =
                    matches!(op.opcode, Opcode::Add | Opcode::Sub) && op.ty == Type::I64 && near;
                moves.then(|| self.address(address + bits.wrapping_sub(address.0)))
            }
            _ => None,
        }
    }

    /// Moves a constant to second place and applies the modifier to it. Drops an extension that
    /// changes nothing.
    fn canonicalize(&mut self, op: &mut Op) {
        use Opcode::*;
        let modifies_second = matches!(op.opcode, Add | Sub | And | Or | Xor)
            || matches!(op.opcode, AndNot | OrNot | XorNot | AddFlags | SubFlags | AndFlags)
            || matches!(op.opcode, Compare | CompareNegated | Test);
        if modifies_second && let Some(bits) = self.region.int(op.args[1]) {
            let mut bits = op.modifier().apply(op.ty.width(), bits);
            (op.opcode, bits) = match op.opcode {
                Sub => (Add, bits.wrapping_neg()),
                AndNot => (And, !bits),
                OrNot => (Or, !bits),
                XorNot => (Xor, !bits),
                // Only zero and the lowest number are their own negations, and would change the
                // carry or overflow.
                CompareNegated if bits << (65 - op.ty.bits()) != 0 => {
                    (Compare, bits.wrapping_neg())
                }
                AddFlags if bits << (65 - op.ty.bits()) != 0 => (SubFlags, bits.wrapping_neg()),
                other => (other, bits),
            };
            (op.args[1], op.detail) =
                (self.int(bits & op.ty.width().mask()), Modifier::NONE.pack());
        } else if op.is_modified() && (modifies_second || op.opcode == Modify) {
            let modified = op.args[usize::from(modifies_second)];
            op.detail = self.without_needless_extension(modified, op.modifier()).pack();
        }
        if op.has(Effects::COMMUTES)
            && op.args[0].is_constant()
            && op.args[1].is_variable()
            && !op.is_modified()
        {
            op.args.swap(0, 1);
        }
    }

    fn fold_identity(&mut self, op: &Op) -> Option<Value> {
        use Opcode::*;
        let ([first, second, third], ty) = (op.args, op.ty);
        let constant = self.region.int(second).map(|bits| bits & ty.width().mask());
        Some(match op.opcode {
            Add | Or | Xor if second == Value::ZERO => self.truncated(ty, first),
            Add | Or | Xor if first == Value::ZERO => {
                self.emit(Modify, ty, [second], op.modifier())
            }
            Modify if !op.is_modified() => self.truncated(ty, first),
            And if second == Value::ZERO => Value::ZERO,
            And if constant
                .is_some_and(|mask| self.width(first).min(ty.bits()) <= mask.trailing_ones()) =>
            {
                self.truncated(ty, first)
            }
            MulAdd if third == Value::ZERO => self.binary(Mul, ty, first, second),
            ShiftBy => self.emit(
                Modify,
                ty,
                [first],
                Modifier::new(op.detail(), constant? as u32 % ty.bits()),
            ),
            ExtractUnsigned | ExtractSigned => {
                self.emit(Modify, ty, [first], field_as_modifier(op)?)
            }
            Funnel if first == second => {
                self.emit(Modify, ty, [first], Modifier::new(Shift::Ror, op.detail))
            }
            ReverseBytes if op.detail::<Size>() == Size::H16 && self.width(first) <= 16 => {
                let swapped = self.emit(ReverseBytes, Type::I32, [first], Size::S32);
                self.emit(Modify, Type::I32, [swapped], Modifier::new(Shift::Lsr, 16))
            }
            LeadingZeros => self.unary(TrailingZeros, ty, self.unreversed(ty, first)?),
            _ => return None,
        })
    }

    /// If a recent `ReverseBits` of a temporary gave this value, that temporary.
    fn unreversed(&self, ty: Type, value: Value) -> Option<Value> {
        const RECENT: usize = 8;
        let in_block = &self.region.ops[self.region[self.block].ops.start as usize..];
        let definition = in_block.iter().rev().take(RECENT).find(|op| op.result == value)?;
        let operand = definition.args[0];
        (definition.opcode == Opcode::ReverseBits && definition.ty == ty && operand.is_temp())
            .then_some(operand)
    }

    fn fold_vector(&mut self, op: &Op) -> Option<Value> {
        if op.opcode == Opcode::ClearUpper && self.width(op.args[0]) <= op.ty.bits() {
            return Some(op.args[0]);
        }
        let mut args = [0; 3];
        for (bits, arg) in args.iter_mut().zip(op.args).filter(|(_, arg)| !arg.is_none()) {
            *bits = self
                .region
                .constant(arg)
                .filter(|constant| !matches!(constant, Constant::Address(_)))?
                .bits();
        }
        if !(op.opcode.effects() - Effects::COMMUTES).is_empty() {
            return None;
        }
        let bits = eval::evaluate(op, args, 0, &mut 0);
        Some(match op.opcode.result()?.class()? {
            Class::Int => self.int(bits as u64),
            Class::Vector => self.vector(bits),
        })
    }

    /// How many low bits of an operation's result can be other than zero.
    pub(super) fn result_width(&self, op: &Op) -> u32 {
        let bound = match op.opcode {
            Opcode::Move => return self.width(op.args[0]),
            Opcode::LoadSigned32 | Opcode::Crc32 | Opcode::Crc32c => return 32,
            Opcode::StoreExclusive => return 1,
            Opcode::LoadSigned64 | Opcode::Execute => return 64,
            Opcode::LoadGranule => return 128,
            Opcode::InsertLane => {
                return self.width(op.args[0]).max((op.detail + 1) * op.ty.lane().bits());
            }
            Opcode::ExtractLane => return op.ty.lane().bits(),
            Opcode::And if !op.is_modified() => self.width(op.args[0]).min(self.width(op.args[1])),
            Opcode::ExtractUnsigned => op.detail::<BitField>().width.into(),
            Opcode::Modify => match (op.modifier(), op.modifier().shift.extension()) {
                (Modifier { amount, .. }, Some((from, false))) => from.bits() + u32::from(amount),
                (Modifier { shift: Shift::Lsr, amount }, _) => op.ty.bits() - u32::from(amount),
                _ => u32::MAX,
            },
            // A conversion's type is not always its result's.
            _ if op.opcode >= Opcode::IntToVector => return eval::result_bits(op),
            _ => u32::MAX,
        };
        bound.min(op.ty.bits())
    }
}

/// The shift or extension that extracts the same field, if there is one.
fn field_as_modifier(op: &Op) -> Option<Modifier> {
    let (BitField { lsb, width }, signed) = (op.detail(), op.opcode == Opcode::ExtractSigned);
    if u32::from(lsb + width) == op.ty.bits() {
        return Some(Modifier::new(if signed { Shift::Asr } else { Shift::Lsr }, lsb.into()));
    }
    let extends = |(from, keeps_sign): (Size, bool)| {
        lsb == 0 && from.bits() == u32::from(width) && keeps_sign == signed
    };
    Shift::ALL
        .iter()
        .find(|shift| shift.extension().is_some_and(extends))
        .map(|shift| Modifier::new(*shift, 0))
}
