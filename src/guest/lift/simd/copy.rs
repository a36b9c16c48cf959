//! The copy class: lanes to and from integer registers and other lanes.

use super::Computed;
use crate::guest::decode::{Field, Mnemonic, field};
use crate::guest::lift::{Lifted, Lifter, Undefined, defined_if};
use crate::ir::{BitField, Opcode, Size, Type};

const OP: Field = Field::bit(29);
/// Its lowest one gives the size of the lanes, and the bits above it the index.
const IMM5: Field = Field::bits(20, 16);
const IMM4: Field = Field::bits(14, 11);

impl Lifter<'_> {
    pub(super) fn copy(&mut self, mnemonic: Mnemonic) -> Computed {
        let ((lane, index), word) = (self.element()?, self.word);
        let (whole, from_general) =
            (Type::vector(lane, Size::Q128), word.has(IMM4) && !word.has(OP));
        defined_if(!self.is_scalar() || !word.has(IMM4) && !word.has(OP))?;
        let source = if from_general { self.x(word.rn()) } else { self.vn() };
        Ok(match mnemonic {
            Mnemonic::DUP => match self.arrangement(lane)? {
                ty if from_general => self.ir.unary(Opcode::Broadcast, ty, source),
                ty => self.ir.emit(Opcode::BroadcastLane, ty, [source], index),
            },
            Mnemonic::INS if word.has(field::Q) => match self.vd() {
                old if from_general => {
                    self.ir.emit(Opcode::InsertLane, whole, [old, source], index)
                }
                old => self.ir.emit(
                    Opcode::CopyLane,
                    whole,
                    [old, source],
                    (index, word.get(IMM4) as u8 >> lane.log2()),
                ),
            },
            _ => return Err(Undefined),
        })
    }

    pub(super) fn move_to_general(&mut self, mnemonic: Mnemonic) -> Lifted {
        let ((lane, index), source) = (self.element()?, self.vn());
        let ty = if self.word.has(field::Q) { Type::I64 } else { Type::I32 };
        let mut value =
            self.ir.emit(Opcode::ExtractLane, Type::vector(lane, Size::Q128), [source], index);
        if mnemonic == Mnemonic::SMOV {
            defined_if(lane < ty.width())?;
            value = self.ir.emit(Opcode::ExtractSigned, ty, [value], BitField::new(0, lane.bits()));
        } else {
            defined_if(lane.max(Size::S32) == ty.width())?;
        }
        self.set_x(self.word.rd(), ty, value);
        Ok(())
    }

    fn element(&self) -> Result<(Size, u8), Undefined> {
        let immediate = self.word.get(IMM5);
        let lane = Size::from_log2(immediate.trailing_zeros());
        defined_if(lane < Size::Q128).map(|()| (lane, immediate as u8 >> (lane.log2() + 1)))
    }
}
