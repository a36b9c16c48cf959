//! Data processing with an immediate.

use super::{Lifted, Lifter, UNDEFINED, Undefined, encodings};
use crate::guest::encoding::Instruction;
use crate::guest::word::Field;
use crate::ir::typed::{Int, op};
use crate::ir::{BitField, Modifier, Shift, Size, Type};

const IMMR: Field = Field::bits(21, 16);
const IMMS: Field = Field::bits(15, 10);
const BIT_MASK: Field = Field::bits(22, 10);

encodings! { self, Base, [];
    Adr "0 xx 10000 xxxxxxxxxxxxxxxxxxx =X" [Relative(Offset::Bytes)] => self.pc_relative();
    Adrp "1 xx 10000 xxxxxxxxxxxxxxxxxxx =X" [Relative(Offset::Pages)] => self.pc_relative();
    AddSub "x x 0 100010 x xxxxxxxxxxxx S =S" => self.add_subtract_immediate();
    AddsSubs "x x 1 100010 x xxxxxxxxxxxx S =X" [SetsFlags] => self.add_subtract_immediate();

    // The reserved masks are those that are too wide, and those of all ones.
    WideMask "0 xx 100100 1 xxxxxx xxxxxx xxxxx xxxxx" [Goes(Stop)] => UNDEFINED;
    Ones64 "1 xx 100100 1 xxxxxx 111111 xxxxx xxxxx" [Goes(Stop)] => UNDEFINED;
    Ones32 "x xx 100100 0 xxxxxx 011111 xxxxx xxxxx" [Goes(Stop)] => UNDEFINED;
    Ones16 "x xx 100100 0 xxxxxx 101111 xxxxx xxxxx" [Goes(Stop)] => UNDEFINED;
    Ones8 "x xx 100100 0 xxxxxx 110111 xxxxx xxxxx" [Goes(Stop)] => UNDEFINED;
    Ones4 "x xx 100100 0 xxxxxx 111011 xxxxx xxxxx" [Goes(Stop)] => UNDEFINED;
    Ones2 "x xx 100100 0 xxxxxx 1111nn xxxxx xxxxx" [Goes(Stop)] => UNDEFINED;
    Logical "x mm 100100 x xxxxxx xxxxxx X =S" => self.logical_immediate();
    Ands "x 11 100100 x xxxxxx xxxxxx X =X" [SetsFlags] => self.logical_immediate();

    Movn "n 00 100101 mx xxxxxxxxxxxxxxxx =X" => self.move_wide(u64::MAX);
    Movz "n 10 100101 mx xxxxxxxxxxxxxxxx =X" => self.move_wide(0);
    Movk "n 11 100101 mx xxxxxxxxxxxxxxxx +X" => self.move_and_keep();

    Sbfm32 "0 00 100110 0 0xxxxx 0xxxxx X =X" => self.extract_field(true);
    Sbfm64 "1 00 100110 1 xxxxxx xxxxxx X =X" => self.extract_field(true);
    Bfm32 "0 01 100110 0 0xxxxx 0xxxxx X +X" => self.insert_field();
    Bfm64 "1 01 100110 1 xxxxxx xxxxxx X +X" => self.insert_field();
    Ubfm32 "0 10 100110 0 0xxxxx 0xxxxx X =X" => self.extract_field(false);
    Ubfm64 "1 10 100110 1 xxxxxx xxxxxx X =X" => self.extract_field(false);
    Extr32 "0 00 100111 00 X 0xxxxx X =X" => self.extract_from_pair();
    Extr64 "1 00 100111 10 X xxxxxx X =X" => self.extract_from_pair();
}

/// `DecodeBitMasks`: the 64-bit immediate that `N:immr:imms` stands for. It is a rotated run of
/// ones in an element of 2 to 64 bits, repeated.
pub(super) fn bit_mask(encoded: u32) -> Result<u64, Undefined> {
    let (n, rotation, imms) = (encoded >> 12, encoded >> 6 & 63, encoded & 63);
    let element = 1u32 << (n << 6 | !imms & 63).checked_ilog2().ok_or(Undefined)?;
    let ones = (imms & (element - 1)) + 1;
    super::defined_if(ones < element)?;
    let lowest_bits = u64::MAX / (u64::MAX >> (64 - element));
    Ok((lowest_bits * ((1 << ones) - 1)).rotate_right(rotation))
}

impl Lifter<'_> {
    /// The address that the word's offset leads to.
    pub(super) fn relative_address(&mut self) -> Int {
        let instruction = Instruction { word: self.word, row: self.row };
        self.ir.address(instruction.relative_target(self.pc))
    }

    fn pc_relative(&mut self) {
        let address = self.relative_address();
        self.set_x(self.word.rd(), Type::I64, address);
    }

    fn add_subtract_immediate(&mut self) {
        const SH: Field = Field::bit(22);
        const IMM12: Field = Field::bits(21, 10);
        let immediate = self.ir.int(u64::from(self.word.get(IMM12)) << (12 * self.word.get(SH)));
        let first = self.x_or_sp(self.word.rn());
        self.add_subtract((first, immediate), Modifier::NONE, Self::set_x_or_sp);
    }

    fn logical_immediate(&mut self) -> Lifted {
        let mask = bit_mask(self.word.get(BIT_MASK))? & self.integer_type().width().mask();
        let operands = (self.x(self.word.rn()), self.ir.int(mask));
        self.logical(operands, Modifier::NONE, false, Self::set_x_or_sp);
        Ok(())
    }

    /// The immediate of a wide move, and its position.
    fn wide_immediate(&self) -> (u64, u32) {
        const HW: Field = Field::bits(22, 21);
        const IMM16: Field = Field::bits(20, 5);
        (self.word.get(IMM16).into(), 16 * self.word.get(HW))
    }

    fn move_wide(&mut self, flipped: u64) {
        let ((immediate, position), ty) = (self.wide_immediate(), self.integer_type());
        let result = self.ir.int((immediate << position ^ flipped) & ty.width().mask());
        self.set_x(self.word.rd(), Type::I64, result);
    }

    fn move_and_keep(&mut self) {
        let (immediate, position) = self.wide_immediate();
        let operands = (self.x(self.word.rd()), self.ir.int(immediate));
        self.compute(op::Insert(BitField::new(position, 16)), operands);
    }

    /// The field that a bitfield move takes from Rn, and the bit that it goes to. It moves either
    /// down to bit 0, or up from there.
    fn moved_field(&self) -> (BitField, u32) {
        let (rotation, top, ty) = (self.word.get(IMMR), self.word.get(IMMS), self.integer_type());
        let (from, to) = if top >= rotation { (rotation, 0) } else { (0, ty.bits() - rotation) };
        (BitField::new(from, top + 1 - from), to)
    }

    fn insert_field(&mut self) {
        let ((field, to), ty) = (self.moved_field(), self.integer_type());
        let source = self.x(self.word.rn());
        if u32::from(field.width) == ty.bits() {
            return self.set_x(self.word.rd(), ty, source);
        }
        let lowered = self.modified(ty, source, Shift::Lsr, field.lsb.into());
        let old = self.x(self.word.rd());
        self.compute(op::Insert(BitField::new(to, field.width.into())), (old, lowered));
    }

    /// Moves a field, with zeros below it, and zeros or its sign above.
    fn extract_field(&mut self, signed: bool) {
        let ((field, to), ty) = (self.moved_field(), self.integer_type());
        let (source, width) = (self.x(self.word.rn()), u32::from(field.width));
        let (value, shift): (Int, _) = if to + width == ty.bits() {
            (source, Shift::Lsl)
        } else if to > 0 && width >= 8 && width.is_power_of_two() {
            (source, Shift::extending(Size::from_log2((width / 8).ilog2()), signed))
        } else {
            let extract =
                if signed { op::ExtractSigned(field) } else { op::ExtractUnsigned(field) };
            (self.ir.apply(extract, ty, source), Shift::Lsl)
        };
        let result = self.modified(ty, value, shift, to);
        self.set_x(self.word.rd(), ty, result);
    }

    fn extract_from_pair(&mut self) {
        let (high, low) = self.sources();
        match self.word.get(IMMS) as u8 {
            0 => self.set_x(self.word.rd(), self.integer_type(), low),
            lsb => self.compute(op::Funnel(lsb), (high, low)),
        }
    }
}
