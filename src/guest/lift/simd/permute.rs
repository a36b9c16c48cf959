//! The permute, extract and table lookup classes.

use crate::guest::lift::Mnemonic::{self, *};
use crate::guest::lift::{Computed, Lifter, Undefined, defined_if};
use crate::guest::word::Field;
use crate::ir::Size;
use crate::ir::lanes::{Comparison, Permutation};
use crate::ir::typed::op;

impl Lifter<'_> {
    pub(super) fn permute(&mut self, mnemonic: Mnemonic) -> Computed {
        let permutation = match mnemonic {
            ZIP1 => Permutation::Zip1,
            ZIP2 => Permutation::Zip2,
            UZP1 => Permutation::Unzip1,
            UZP2 => Permutation::Unzip2,
            TRN1 => Permutation::Transpose1,
            TRN2 => Permutation::Transpose2,
            _ => return Err(Undefined),
        };
        let (ty, operands) = (self.arrangement(self.lane_size())?, (self.vn(), self.vm()));
        Ok(self.ir.apply(op::Permute(permutation), ty, operands))
    }

    pub(super) fn extract(&mut self) -> Computed {
        const POSITION: Field = Field::bits(14, 11);
        let (ty, position, operands) =
            (self.arrangement(Size::B8)?, self.word.get(POSITION), (self.vn(), self.vm()));
        defined_if(position < ty.lanes())?;
        Ok(self.ir.apply(op::VectorFunnel(position as u8), ty, operands))
    }

    /// Looks in each register of the table in turn. An index that belongs to an earlier register
    /// wraps around, and so is out of range.
    pub(super) fn table_lookup(&mut self) -> Computed {
        const KEEPS_OLD: Field = Field::bit(12);
        const LEN: Field = Field::bits(14, 13);
        let (ty, last) = (self.arrangement(Size::B8)?, self.word.get(LEN));
        let (first_table, indices) = (self.vn(), self.vm());
        let mut found = self.ir.apply(op::TableLookup, ty, (first_table, indices));
        for position in 1..=last {
            let (table, start) =
                (self.v(self.word.rn() + position), self.splat(ty, bytes_in(position)));
            let own_indices = self.ir.apply(op::VectorSub, ty, (indices, start));
            let found_here = self.ir.apply(op::TableLookup, ty, (table, own_indices));
            found = self.ir.apply(op::VectorOr, ty, (found, found_here));
        }
        if !self.word.has(KEEPS_OLD) {
            return Ok(found);
        }
        let (old, end) = (self.vd(), self.splat(ty, bytes_in(last + 1)));
        let missed = self.ir.apply(op::VectorCompare(Comparison::HigherOrSame), ty, (indices, end));
        let kept = self.ir.apply(op::VectorAnd, ty, (old, missed));
        Ok(self.ir.apply(op::VectorOr, ty, (found, kept)))
    }
}

fn bytes_in(registers: u32) -> u64 {
    (registers * Size::Q128.bytes()).into()
}
