//! Joins the integer operations that the lifter made of one instruction: the long multiplications,
//! `ubfiz`, `sbfiz` and `bfxil`.

use super::integer::{extending, field_down, field_up};
use super::{Emitter, Placed};
use crate::host::arm64::registers::Gpr;
use crate::host::arm64::word::word;
use crate::ir::{BitField, Modifier, Op, Opcode, Shift, Type};
use crate::regalloc::Location;

impl Placed {
    /// Whether all that it does is to pass a register through `shift`, by no amount.
    fn only(&self, shift: Shift) -> bool {
        self.op.opcode == Opcode::Modify && self.op.modifier() == Modifier::new(shift, 0)
    }

    /// Whether it computes, from a register, a temporary that is this operand of `user`.
    fn feeds(&self, user: &Placed, operand: usize) -> bool {
        self.op.result.is_temp()
            && self.op.ty == user.op.ty
            && matches!(self.args[0], Location::Reg(_))
            && user
                .op
                .args
                .iter()
                .enumerate()
                .all(|(index, arg)| (*arg == self.op.result) == (index == operand))
    }
}

impl Emitter<'_> {
    /// Emits `first` and some of the `following` operations as one, if it can, and returns how many
    /// of those it took. `rest` is the block's operations after `first`.
    pub(super) fn fuse(
        &mut self,
        first: &Placed,
        following: [Option<Placed>; 2],
        rest: &[Op],
    ) -> Option<usize> {
        let is_used_once =
            |part: &Placed| rest.iter().filter(|op| op.args.contains(&part.op.result)).count() == 1;
        let (second, size) = (following[0]?, first.op.ty.width());
        // Whether a field at bit 0 and this shift of it can be one instruction.
        let joins = |field: BitField, modifier: Modifier, shift: Shift| {
            let fits = u32::from(field.width + modifier.amount) <= size.bits();
            field.lsb == 0 && modifier.shift == shift && fits && is_used_once(first)
        };
        let word = match (first.op.opcode, second.op.opcode) {
            (Opcode::ExtractUnsigned | Opcode::ExtractSigned, Opcode::Modify) => {
                let (field, modifier): (BitField, _) = (first.op.detail(), second.op.modifier());
                (first.feeds(&second, 0) && joins(field, modifier, Shift::Lsl)).then_some(())?;
                let word = extending(first.op.opcode == Opcode::ExtractSigned);
                field_up(word, size, modifier.amount.into(), field.width.into())
            }
            (Opcode::Modify, Opcode::Insert) if second.args[0] == second.result => {
                let (modifier, field): (_, BitField) = (first.op.modifier(), second.op.detail());
                (first.feeds(&second, 1) && joins(field, modifier, Shift::Lsr)).then_some(())?;
                let word = word!(bfm w0, w0, 0, 0);
                field_down(word, size, modifier.amount.into(), field.width.into())
            }
            (Opcode::Modify, Opcode::Modify) => {
                let product = following[1]
                    .filter(|product| first.feeds(product, 0) && second.feeds(product, 1))?;
                let both =
                    |shift| product.op.ty == Type::I64 && first.only(shift) && second.only(shift);
                let word = match product.op.opcode {
                    _ if !both(Shift::Sxtw) && !both(Shift::Uxtw)
                        || !is_used_once(first)
                        || !is_used_once(&second) =>
                    {
                        return None;
                    }
                    Opcode::Mul => word!(smull x0, w0, w0),
                    Opcode::MulAdd => word!(smaddl x0, w0, w0, x0),
                    Opcode::MulSub => word!(smsubl x0, w0, w0, x0),
                    _ => return None,
                };
                let args = [first.args[0], second.args[0], product.args[2]];
                self.on_registers(
                    &Placed { args, ..product },
                    word.unsigned_product(both(Shift::Uxtw)),
                );
                return Some(2);
            }
            _ => return None,
        };
        self.asm.put(word.rd(Gpr::at(second.result)).rn(Gpr::at(first.args[0])));
        Some(1)
    }
}
