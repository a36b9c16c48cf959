//! Data processing with an immediate.

use super::{Lifted, Lifter, Undefined, defined_if, encodings};
use crate::guest::decode::{Field, Instruction, Mnemonic, Operand, field};
use crate::ir::{BitField, Modifier, Opcode, Shift, Size, Type, Value};

const N: Field = Field::bit(22);
const IMMR: Field = Field::bits(21, 16);
const IMMS: Field = Field::bits(15, 10);

impl Lifter<'_> {
    pub(super) fn data_processing_immediate(&mut self, instruction: &Instruction) -> Lifted {
        let mnemonic = instruction.opcode;
        encodings! { self.word,
            "xxx 100010 x xxxxxxxxxxxx xxxxx xxxxx" => self.add_subtract_immediate(mnemonic),
            "xxx 100101 xx xxxxxxxxxxxxxxxx xxxxx" => self.move_wide(mnemonic),
            "xxx 10000 xxxxxxxxxxxxxxxxxxx xxxxx" => self.pc_relative(mnemonic),
            "xxx 100100 x xxxxxx xxxxxx xxxxx xxxxx" => self.logical_immediate(instruction),
            "xxx 100110 x xxxxxx xxxxxx xxxxx xxxxx" => self.bitfield(mnemonic),
            "x00 100111 x 0 xxxxx xxxxxx xxxxx xxxxx" => self.extract_from_pair(),
        }
    }

    fn pc_relative(&mut self, mnemonic: Mnemonic) -> Lifted {
        const IMMHI: Field = Field::bits(23, 5);
        const IMMLO: Field = Field::bits(30, 29);
        const PAGE: i64 = 4096;
        let offset = i64::from(self.word.signed(IMMHI)) << 2 | i64::from(self.word.get(IMMLO));
        let address = self.ir.address(match mnemonic {
            Mnemonic::ADRP => self.pc.align_down(PAGE as u64).offset(offset * PAGE),
            _ => self.pc.offset(offset),
        });
        self.set_x(self.word.rd(), Type::I64, address);
        Ok(())
    }

    fn add_subtract_immediate(&mut self, mnemonic: Mnemonic) -> Lifted {
        const SH: Field = Field::bit(22);
        const IMM12: Field = Field::bits(21, 10);
        let immediate = self.ir.int(u64::from(self.word.get(IMM12)) << (12 * self.word.get(SH)));
        let first = self.x_or_sp(self.word.rn());
        self.arithmetic(mnemonic, [first, immediate], Modifier::NONE, Self::set_x_or_sp)
    }

    fn logical_immediate(&mut self, instruction: &Instruction) -> Lifted {
        let mask = match instruction.operands[2] {
            Operand::Immediate(mask) if !self.word.has(N) => mask.into(),
            Operand::Imm64(mask) => mask,
            _ => return Err(Undefined),
        };
        // The reserved immediates are those that would give all ones.
        defined_if(mask != self.integer_type().width().mask())?;
        let operands = [self.x(self.word.rn()), self.ir.int(mask)];
        self.arithmetic(instruction.opcode, operands, Modifier::NONE, Self::set_x_or_sp)
    }

    fn move_wide(&mut self, mnemonic: Mnemonic) -> Lifted {
        const HW: Field = Field::bits(22, 21);
        const IMM16: Field = Field::bits(20, 5);
        let (word, ty) = (self.word, self.integer_type());
        let (immediate, position) = (u64::from(word.get(IMM16)), 16 * word.get(HW));
        defined_if(position < ty.bits())?;
        let result = match mnemonic {
            Mnemonic::MOVZ => self.ir.int(immediate << position),
            Mnemonic::MOVN => self.ir.int(!(immediate << position) & ty.width().mask()),
            Mnemonic::MOVK => {
                let operands = [self.x(word.rd()), self.ir.int(immediate)];
                self.ir.emit(Opcode::Insert, ty, operands, BitField::new(position, 16))
            }
            _ => return Err(Undefined),
        };
        self.set_x(word.rd(), ty, result);
        Ok(())
    }

    fn bitfield(&mut self, mnemonic: Mnemonic) -> Lifted {
        let (word, ty) = (self.word, self.integer_type());
        let (rotation, top) = (word.get(IMMR), word.get(IMMS));
        defined_if(word.has(N) == word.has(field::SF) && rotation.max(top) < ty.bits())?;
        // A field moves either down to bit 0, or up from there.
        let (from, to) = if top >= rotation { (rotation, 0) } else { (0, ty.bits() - rotation) };
        let (source, width) = (self.x(word.rn()), top + 1 - from);
        let result = match mnemonic {
            Mnemonic::BFM | Mnemonic::SBFM | Mnemonic::UBFM if width == ty.bits() => source,
            Mnemonic::BFM => {
                let operands = [self.x(word.rd()), self.modified(ty, source, Shift::Lsr, from)];
                self.ir.emit(Opcode::Insert, ty, operands, BitField::new(to, width))
            }
            Mnemonic::SBFM => {
                self.field_among_extension(ty, source, BitField::new(from, width), to, true)
            }
            Mnemonic::UBFM => {
                self.field_among_extension(ty, source, BitField::new(from, width), to, false)
            }
            _ => return Err(Undefined),
        };
        self.set_x(word.rd(), ty, result);
        Ok(())
    }

    /// Moves a field of `source` to bit `to`, with zeros below it, and zeros or its sign above.
    fn field_among_extension(
        &mut self,
        ty: Type,
        source: Value,
        field: BitField,
        to: u32,
        signed: bool,
    ) -> Value {
        let width = u32::from(field.width);
        if to + width == ty.bits() {
            return self.modified(ty, source, Shift::Lsl, to);
        }
        if to > 0 && width >= 8 && width.is_power_of_two() {
            return self.modified(
                ty,
                source,
                Shift::extending(Size::from_log2((width / 8).ilog2()), signed),
                to,
            );
        }
        let opcode = if signed { Opcode::ExtractSigned } else { Opcode::ExtractUnsigned };
        let extracted = self.ir.emit(opcode, ty, [source], field);
        self.modified(ty, extracted, Shift::Lsl, to)
    }

    fn extract_from_pair(&mut self) -> Lifted {
        let (word, ty) = (self.word, self.integer_type());
        defined_if(word.has(N) == word.has(field::SF) && word.get(IMMS) < ty.bits())?;
        let (high, low) = (self.x(word.rn()), self.x(word.rm()));
        let result = match word.get(IMMS) as u8 {
            0 => low,
            lsb => self.ir.emit(Opcode::Funnel, ty, [high, low], lsb),
        };
        self.set_x(word.rd(), ty, result);
        Ok(())
    }
}
