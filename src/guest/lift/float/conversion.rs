//! Conversions and moves between floating-point and integer registers.

use super::operations::makes_float;
use crate::guest::decode::{Field, Mnemonic, Pattern, field};
use crate::guest::lift::{Lifted, Lifter, defined_if};
use crate::ir::{Modifier, Opcode, Shift, Size, Type};

/// In an `fmov`: the integer register is the source.
const FROM_INTEGER: Field = Field::bit(16);

impl Lifter<'_> {
    pub(super) fn fixed_point_conversion(&mut self, mnemonic: Mnemonic) -> Lifted {
        const SCALE: Field = Field::bits(15, 10);
        const TO_FLOAT: Pattern = Pattern::new("xxxx xxxx xxx0 001x xxxx xxxx xxxx xxxx");
        const TOWARD_ZERO: Pattern = Pattern::new("xxxx xxxx xxx1 100x xxxx xxxx xxxx xxxx");
        defined_if(self.word.matches(TO_FLOAT) || self.word.matches(TOWARD_ZERO))?;
        let fraction_bits = 64 - self.word.get(SCALE);
        defined_if(fraction_bits <= self.integer_register_type().bits())?;
        self.convert_between_classes(mnemonic, fraction_bits)
    }

    pub(super) fn integer_conversion(&mut self, mnemonic: Mnemonic) -> Lifted {
        const UPPER_HALF: Pattern = Pattern::new("1001 1110 1010 111x 0000 00xx xxxx xxxx");
        match mnemonic {
            Mnemonic::FMOV if self.word.matches(UPPER_HALF) => {
                self.move_upper_half();
                Ok(())
            }
            Mnemonic::FMOV => self.move_between_classes(),
            _ => self.convert_between_classes(mnemonic, 0),
        }
    }

    fn integer_register_type(&self) -> Type {
        if self.word.has(field::SF) { Type::I64 } else { Type::I32 }
    }

    fn convert_between_classes(&mut self, mnemonic: Mnemonic, fraction_bits: u32) -> Lifted {
        let (word, float, integer) = (self.word, self.float_type()?, self.integer_register_type());
        if makes_float(mnemonic) {
            let (operand, conversion) =
                (self.x(word.rn()), self.conversion(mnemonic, float.lane(), fraction_bits)?);
            let result = self.ir.emit(Opcode::IntToFloat, integer, [operand], conversion);
            self.set_v(word.rd(), result);
        } else {
            let (operand, conversion) =
                (self.v(word.rn()), self.conversion(mnemonic, integer.lane(), fraction_bits)?);
            let result = self.ir.emit(Opcode::FloatToInt, float, [operand], conversion);
            self.set_x(word.rd(), integer, result);
        }
        Ok(())
    }

    fn move_between_classes(&mut self) -> Lifted {
        const RMODE: Field = Field::bits(20, 19);
        let (word, float, integer) = (self.word, self.float_type()?, self.integer_register_type());
        let half = float.lane() == Size::H16;
        defined_if(!word.has(RMODE) && (half || float == integer))?;
        if word.has(FROM_INTEGER) {
            let mut bits = self.x(word.rn());
            if half {
                bits =
                    self.ir.emit(Opcode::Modify, Type::I32, [bits], Modifier::new(Shift::Uxth, 0));
            }
            let result =
                self.ir.unary(Opcode::IntToVector, if half { Type::I32 } else { float }, bits);
            self.set_v(word.rd(), result);
        } else {
            let source = self.v(word.rn());
            let result = self.ir.emit(Opcode::ExtractLane, float, [source], 0u8);
            self.set_x(word.rd(), integer, result);
        }
        Ok(())
    }

    fn move_upper_half(&mut self) {
        const HALVES: Type = Type::vector(Size::D64, Size::Q128);
        let word = self.word;
        if word.has(FROM_INTEGER) {
            let args = [self.v(word.rd()), self.x(word.rn())];
            let result = self.ir.emit(Opcode::InsertLane, HALVES, args, 1u8);
            self.set_v(word.rd(), result);
        } else {
            let source = self.v(word.rn());
            let result = self.ir.emit(Opcode::ExtractLane, HALVES, [source], 1u8);
            self.set_x(word.rd(), Type::I64, result);
        }
    }
}
