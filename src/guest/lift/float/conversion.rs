//! Conversions and moves between floating-point and integer registers.

use crate::guest::lift::simd::shapes::HALVES;
use crate::guest::lift::{Computed, Lifted, Lifter, Undefined, defined_if, encodings};
use crate::guest::word::Field;
use crate::ir::float::Conversion;
use crate::ir::typed::{Vector, op};
use crate::ir::{Detail, Shift, Size, Type};
use crate::softfloat::Rounding;

const RMODE: Field = Field::bits(20, 19);

encodings! { self, Base, [Traps];
    FixedToFloat "n00 11110 xx 0 00 01x nxxxxx X =V" => self.convert_to_float(self.scale());
    FloatToFixed "n00 11110 xx 0 11 00x nxxxxx V =X"
        => self.convert_to_integer(Rounding::TowardZero, self.scale());
    IntToFloat "x00 11110 xx 1 00 01x 000000 X =V" => self.convert_to_float(0);
    FloatToInt "x00 11110 xx 1 xx 00x 000000 V =X"
        => self.convert_to_integer(Rounding::unpack(self.word.get(RMODE)), 0);
    Fcvta "x00 11110 xx 1 00 10x 000000 V =X" => self.convert_to_integer(Rounding::NearestAway, 0);
    FmovToGeneral "x00 11110 xx 1 00 110 000000 V =X" => self.move_to_integer();
    FmovFromGeneral "x00 11110 xx 1 00 111 000000 X =V" => self.move_from_integer();
    FmovFromUpper "100 11110 10 1 01 110 000000 V =X" => self.move_from_upper_half();
    FmovToUpper "100 11110 10 1 01 111 000000 X +V" => self.move_to_upper_half();
}

impl Lifter<'_> {
    /// The number of fraction bits in a fixed-point operand.
    fn scale(&self) -> u8 {
        const SCALE: Field = Field::bits(15, 10);
        64 - self.word.get(SCALE) as u8
    }

    fn converts_signed(&self) -> bool {
        const UNSIGNED: Field = Field::bit(16);
        !self.word.has(UNSIGNED)
    }

    fn convert_to_float(&mut self, fraction_bits: u8) -> Computed {
        let (to, signed) = (self.float_type()?.lane(), self.converts_signed());
        let conversion =
            Conversion { to, signed, rounding: self.current_rounding(), fraction_bits };
        let operand = self.x(self.word.rn());
        Ok(self.ir.apply(op::IntToFloat(conversion), self.integer_type(), operand))
    }

    fn convert_to_integer(&mut self, rounding: Rounding, fraction_bits: u8) -> Lifted {
        let (integer, signed) = (self.integer_type(), self.converts_signed());
        let conversion = Conversion { to: integer.lane(), signed, rounding, fraction_bits };
        let operand = self.vn();
        let result = self.ir.apply(op::FloatToInt(conversion), self.float_type()?, operand);
        self.set_x(self.word.rd(), integer, result);
        Ok(())
    }

    /// Half precision moves to or from either size of register, and the others only to their own.
    fn moved_type(&self) -> Result<Type, Undefined> {
        let float = self.float_type()?;
        defined_if(float.lane() == Size::H16 || float == self.integer_type()).map(|()| float)
    }

    fn move_to_integer(&mut self) -> Lifted {
        let source = self.vn();
        let result = self.ir.apply(op::ExtractLane(0), self.moved_type()?, source);
        self.set_x(self.word.rd(), self.integer_type(), result);
        Ok(())
    }

    fn move_from_integer(&mut self) -> Computed {
        let (mut ty, mut bits) = (self.moved_type()?, self.x(self.word.rn()));
        if ty.lane() == Size::H16 {
            (ty, bits) = (Type::I32, self.modified(Type::I32, bits, Shift::Uxth, 0));
        }
        Ok(self.ir.apply(op::IntToVector, ty, bits))
    }

    fn move_from_upper_half(&mut self) {
        let source = self.vn();
        let result = self.ir.apply(op::ExtractLane(1), HALVES, source);
        self.set_x(self.word.rd(), Type::I64, result);
    }

    fn move_to_upper_half(&mut self) -> Vector {
        let operands = (self.vd(), self.x(self.word.rn()));
        self.ir.apply(op::InsertLane(1), HALVES, operands)
    }
}
