//! The copy class: lanes to and from integer registers and other lanes.

use crate::guest::lift::{Computed, Lifted, Lifter, Undefined, defined_if};
use crate::guest::word::{Field, field};
use crate::ir::typed::op;
use crate::ir::{BitField, Size, Type};

impl Lifter<'_> {
    /// The size and index of a lane. The lowest set bit of `imm5` gives the size.
    fn element(&self) -> Result<(Size, u8), Undefined> {
        const IMM5: Field = Field::bits(20, 16);
        let immediate = self.word.get(IMM5);
        let lane = Size::from_log2(immediate.trailing_zeros());
        defined_if(lane < Size::Q128).map(|()| (lane, immediate as u8 >> (lane.log2() + 1)))
    }

    pub(super) fn duplicate_element(&mut self) -> Computed {
        let ((lane, index), source) = (self.element()?, self.vn());
        Ok(self.ir.apply(op::BroadcastLane(index), self.arrangement(lane)?, source))
    }

    pub(super) fn duplicate_general(&mut self) -> Computed {
        let ((lane, _), source) = (self.element()?, self.x(self.word.rn()));
        Ok(self.ir.apply(op::Broadcast, self.arrangement(lane)?, source))
    }

    pub(super) fn insert_general(&mut self) -> Computed {
        let ((lane, index), source) = (self.element()?, self.x(self.word.rn()));
        let operands = (self.vd(), source);
        Ok(self.ir.apply(op::InsertLane(index), Type::vector(lane, Size::Q128), operands))
    }

    pub(super) fn insert_element(&mut self) -> Computed {
        const IMM4: Field = Field::bits(14, 11);
        let ((lane, to), operands) = (self.element()?, (self.vd(), self.vn()));
        let from = self.word.get(IMM4) as u8 >> lane.log2();
        Ok(self.ir.apply(op::CopyLane(to, from), Type::vector(lane, Size::Q128), operands))
    }

    pub(super) fn move_to_general(&mut self, signed: bool) -> Lifted {
        let ((lane, index), source) = (self.element()?, self.vn());
        let ty = if self.word.has(field::Q) { Type::I64 } else { Type::I32 };
        defined_if(if signed { lane < ty.width() } else { lane.max(Size::S32) == ty.width() })?;
        let mut value =
            self.ir.apply(op::ExtractLane(index), Type::vector(lane, Size::Q128), source);
        if signed {
            value = self.ir.apply(op::ExtractSigned(BitField::new(0, lane.bits())), ty, value);
        }
        self.set_x(self.word.rd(), ty, value);
        Ok(())
    }
}
