//! The IR as text, for `dbt dump` and for tests, whose parser reads it back.

use std::fmt::{self, Display, Formatter};

use super::{
    BitField, Block, BlockId, Constant, Detail, Effects, FlagsAt, FlagsForm, Modifier, Op, Opcode,
    Region, Value,
};

impl Display for BlockId {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "block{}", self.0)
    }
}

impl fmt::Debug for Modifier {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{:?} {}", self.shift, self.amount)
    }
}

impl fmt::Debug for BitField {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "bits {}..{}", self.lsb, u32::from(self.lsb) + u32::from(self.width))
    }
}

/// The alternate form, `{:#}`, adds what the passes know, in comments where they derive it.
impl Display for Region {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        for &id in &self.order {
            let block = &self[id];
            write!(f, "{id}: {}, runs {:.2}", block.pc, block.frequency)?;
            if f.alternate() && block.flags_dead_after {
                write!(f, ", flags dead after")?;
            }
            if f.alternate() && !block.dead_after.is_empty() {
                write!(f, ", {:?} dead after", block.dead_after)?;
            }
            for op in self.ops_of(id) {
                write!(f, "\n    {}", self.display_op(op))?;
                if op.has(Effects::CONTROL) {
                    write_edges(block, f)?;
                }
                if f.alternate() {
                    self.write_flags_note(op, f)?;
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

fn write_edges(block: &Block, f: &mut Formatter) -> fmt::Result {
    let count = block.successors().len();
    for (edge, successor) in block.successors().iter().enumerate() {
        let word = match edge {
            0 => " ->",
            _ if edge + 1 == count => " else",
            _ => ",",
        };
        write!(f, "{word} {successor}")?;
        if f.alternate() && edge == 0 && count == 2 && block.first_share != 0.5 {
            write!(f, " {:.0}%", 100.0 * block.first_share)?;
        }
    }
    Ok(())
}

impl Region {
    /// A constant as its value, which for an address in the image starts with `@`.
    pub fn display_value(&self, value: Value) -> impl Display {
        fmt::from_fn(move |f| match self.constant(value) {
            Some(Constant::Int(bits)) if (bits as i64).unsigned_abs() < 256 => {
                write!(f, "{}", bits as i64)
            }
            Some(Constant::Int(bits)) => write!(f, "{bits:#x}"),
            Some(Constant::Address(address)) => write!(f, "@{address}"),
            Some(Constant::Vector(bits)) => write!(f, "<{bits:#x}>"),
            None => write!(f, "{value:?}"),
        })
    }

    pub fn display_op(&self, op: &Op) -> impl Display {
        fmt::from_fn(move |f| {
            if !op.result.is_none() {
                write!(f, "{:?} = ", op.result)?;
            }
            write!(f, "{:?}", op.opcode)?;
            if has_type(op) {
                write!(f, ".{:?}", op.ty)?;
            }
            if op.has(Effects::ADDRESSED) {
                self.write_access(op, f)
            } else {
                self.write_operands(op, f)
            }
        })
    }

    fn write_flags_note(&self, op: &Op, f: &mut Formatter) -> fmt::Result {
        let reads_flags = op.has(Effects::READS_FLAGS) || op.opcode == Opcode::SaveFlags;
        match op.has(Effects::SAFEPOINT).then(|| self.sites[op.site()].flags) {
            Some(FlagsAt::Host(form)) => write!(f, "  ; flags in host, {form:?}"),
            Some(FlagsAt::Recomputed(recipe)) => {
                write!(f, "  ; flags from {}", self.display_op(&recipe.compare))
            }
            _ if reads_flags && op.flags_form() != FlagsForm::Subtract => {
                write!(f, "  ; flags as {:?}", op.flags_form())
            }
            _ => Ok(()),
        }
    }

    fn write_operands(&self, op: &Op, f: &mut Formatter) -> fmt::Result {
        for (index, arg) in op.args.into_iter().enumerate().filter(|(_, arg)| !arg.is_none()) {
            write!(f, "{} {}", if index == 0 { "" } else { "," }, self.display_value(arg))?;
        }
        let mut detail = String::new();
        (op.opcode.signature().write_detail)(op.detail, &mut detail)?;
        if detail.trim_start() == format!("{:?}", Modifier::NONE) {
            Ok(())
        } else {
            f.write_str(&detail)
        }
    }

    fn write_access(&self, op: &Op, f: &mut Formatter) -> fmt::Result {
        let [base, index, value] = op.args;
        write!(f, " [{}", self.display_value(base))?;
        match i32::unpack(op.detail) {
            _ if !index.is_none() && op.is_modified() => {
                write!(f, " + {} {:?}]", self.display_value(index), op.modifier())
            }
            _ if !index.is_none() => write!(f, " + {}]", self.display_value(index)),
            0 => write!(f, "]"),
            offset => {
                write!(f, " {} {}]", if offset < 0 { '-' } else { '+' }, offset.unsigned_abs())
            }
        }?;
        if value.is_none() { Ok(()) } else { write!(f, ", {}", self.display_value(value)) }
    }
}

/// Whether the operation's type means anything.
fn has_type(op: &Op) -> bool {
    let moves_data = !op.args[0].is_none() || !op.result.is_none();
    moves_data && op.opcode != Opcode::Move && !op.has(Effects::LEAVES)
}
