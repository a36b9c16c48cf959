//! Scalar floating-point data processing, compares, selects and immediates.

use crate::guest::decode::{Field, Mnemonic, Pattern, field};
use crate::guest::lift::{Lifted, Lifter, Undefined, defined_if};
use crate::ir::{Condition, Opcode, Size, Type, Value};

const FIXED_POINT_CONVERSION: Pattern = Pattern::new("x001 1110 xx0x xxxx xxxx xxxx xxxx xxxx");
const INTEGER_CONVERSION: Pattern = Pattern::new("x001 1110 xx1x xxxx 0000 00xx xxxx xxxx");
const PRECISION_CONVERSION: Pattern = Pattern::new("0001 1110 xx10 001x x100 00xx xxxx xxxx");
const ONE_SOURCE: Pattern = Pattern::new("0001 1110 xx1x xxxx x100 00xx xxxx xxxx");
const TWO_SOURCES: Pattern = Pattern::new("0001 1110 xx1x xxxx xxxx 10xx xxxx xxxx");
const THREE_SOURCES: Pattern = Pattern::new("0001 1111 xxxx xxxx xxxx xxxx xxxx xxxx");
const COMPARE: Pattern = Pattern::new("0001 1110 xx1x xxxx 0010 00xx xxxx x000");
const CONDITIONAL_COMPARE: Pattern = Pattern::new("0001 1110 xx1x xxxx xxxx 01xx xxxx xxxx");
const CONDITIONAL_SELECT: Pattern = Pattern::new("0001 1110 xx1x xxxx xxxx 11xx xxxx xxxx");
const IMMEDIATE: Pattern = Pattern::new("0001 1110 xx1x xxxx xxx1 0000 000x xxxx");

/// In either compare: a quiet NaN is invalid too.
const SIGNALS: Field = Field::bit(4);

impl Lifter<'_> {
    pub(super) fn scalar_float(&mut self, mnemonic: Mnemonic) -> Lifted {
        match self.word {
            word if word.matches(FIXED_POINT_CONVERSION) => self.fixed_point_conversion(mnemonic),
            word if word.matches(INTEGER_CONVERSION) => self.integer_conversion(mnemonic),
            word if word.matches(PRECISION_CONVERSION) => self.precision_conversion(),
            word if word.matches(COMPARE) => self.float_compare(),
            word if word.matches(CONDITIONAL_COMPARE) => self.float_conditional_compare(),
            word => {
                let result = self.float_data_processing(mnemonic)?;
                self.set_v(word.rd(), result);
                Ok(())
            }
        }
    }

    pub(super) fn float_type(&self) -> Result<Type, Undefined> {
        self.supported(self.precision(field::SIZE)?)
    }

    fn precision(&self, field: Field) -> Result<Type, Undefined> {
        match self.word.get(field) {
            0b00 => Ok(Type::scalar(Size::S32)),
            0b01 => Ok(Type::scalar(Size::D64)),
            0b11 => Ok(Type::scalar(Size::H16)),
            _ => Err(Undefined),
        }
    }

    fn float_data_processing(&mut self, mnemonic: Mnemonic) -> Result<Value, Undefined> {
        const IMM8: Field = Field::bits(20, 13);
        let (word, ty) = (self.word, self.float_type()?);
        if word.matches(IMMEDIATE) {
            return Ok(self
                .ir
                .vector(ty.lane().format().expand_immediate(word.get(IMM8) as u8).into()));
        }
        let first = self.v(word.rn());
        if word.matches(ONE_SOURCE) {
            return self.float_unary(mnemonic, ty, first);
        }
        let second = self.v(word.rm());
        if word.matches(TWO_SOURCES) {
            return self.float_binary(mnemonic, ty, first, second);
        }
        if word.matches(THREE_SOURCES) {
            let addend = self.v(word.ra());
            return self.multiply_add(mnemonic, ty, [first, second, addend]);
        }
        defined_if(word.matches(CONDITIONAL_SELECT))?;
        Ok(match Condition::decode(word.get(field::COND)) {
            Some(condition) => self.ir.emit(Opcode::FloatSelect, ty, [first, second], condition),
            None => self.ir.unary(Opcode::ClearUpper, ty, first),
        })
    }

    fn precision_conversion(&mut self) -> Lifted {
        const TARGET: Field = Field::bits(16, 15);
        let (from, to) = (self.precision(field::SIZE)?, self.precision(TARGET)?);
        defined_if(from != to)?;
        let (operand, rounding) = (self.v(self.word.rn()), self.current_rounding());
        let result = self.ir.emit(Opcode::FloatConvert, from, [operand], (to.lane(), rounding));
        self.set_v(self.word.rd(), result);
        Ok(())
    }

    fn float_compare(&mut self) -> Lifted {
        const WITH_ZERO: Field = Field::bit(3);
        let (word, ty) = (self.word, self.float_type()?);
        let first = self.v(word.rn());
        let second = if word.has(WITH_ZERO) { self.ir.vector(0) } else { self.v(word.rm()) };
        self.ir.emit(Opcode::FloatCompare, ty, [first, second], word.has(SIGNALS));
        Ok(())
    }

    fn float_conditional_compare(&mut self) -> Lifted {
        let (word, ty) = (self.word, self.float_type()?);
        let (args, signals) = ([self.v(word.rn()), self.v(word.rm())], word.has(SIGNALS));
        let otherwise = word.get(field::NZCV) as u8;
        match Condition::decode(word.get(field::COND)) {
            Some(condition) => {
                self.ir.emit(Opcode::FloatCompareIf, ty, args, (condition, (otherwise, signals)))
            }
            None => self.ir.emit(Opcode::FloatCompare, ty, args, signals),
        };
        Ok(())
    }
}
