//! Scalar floating-point data processing, compares, selects and immediates.

use crate::guest::lift::{Computed, Lifted, Lifter, Mnemonic, Undefined, defined_if, encodings};
use crate::guest::word::{Field, field};
use crate::ir::float::Negated;
use crate::ir::typed::op;
use crate::ir::{Condition, Detail, Size, Type};

/// In either compare: a quiet NaN is invalid too.
const SIGNALS: Field = Field::bit(4);

encodings! { self, Base, [Traps];
    Fcvt "000 11110 xx 1 0001 xx 10000 V =V" => self.precision_conversion();
    OneSource "000 11110 xx 1 00xxxx 10000 V =V" => self.named(Lifter::float_one_source);
    TwoSources "000 11110 xx 1 V xxxx 10 V =V" => self.named(Lifter::float_two_sources);
    ThreeSources "000 11111 xx x V x V V =V" => self.float_three_sources();
    Fcmp "000 11110 xx 1 V 00 1000 V x0000" [SetsFlags] => self.float_compare(false);
    FcmpZero "000 11110 xx 1 xxxxx 00 1000 V x1000" [SetsFlags] => self.float_compare(true);
    Fccmp "000 11110 xx 1 V xxxx 01 V x xxxx" [ReadsFlags, SetsFlags]
        => self.float_conditional_compare();
    Fcsel "000 11110 xx 1 V xxxx 11 V =V" [ReadsFlags] => self.float_select();
    FmovImmediate "000 11110 xx 1 xxxxxxxx 100 00000 =V" => self.float_immediate();
}

impl Lifter<'_> {
    pub(super) fn float_type(&self) -> Result<Type, Undefined> {
        self.supported(self.precision(field::SIZE)?)
    }

    fn precision(&self, field: Field) -> Result<Type, Undefined> {
        let sizes = [Some(Size::S32), Some(Size::D64), None, Some(Size::H16)];
        sizes[self.word.get(field) as usize].map(Type::scalar).ok_or(Undefined)
    }

    fn float_one_source(&mut self, mnemonic: Mnemonic) -> Computed {
        let operand = self.vn();
        self.float_unary(mnemonic, self.float_type()?, operand)
    }

    fn float_two_sources(&mut self, mnemonic: Mnemonic) -> Computed {
        let (first, second) = (self.vn(), self.vm());
        self.float_binary(mnemonic, self.float_type()?, first, second)
    }

    fn float_three_sources(&mut self) -> Computed {
        const O1: Field = Field::bit(21);
        const O0: Field = Field::bit(15);
        let negated = Negated::unpack(self.word.get(O1) << 1 | self.word.get(O0));
        let operands = (self.vn(), self.vm(), self.v(self.word.ra()));
        Ok(self.ir.apply(op::FloatMulAdd(negated), self.float_type()?, operands))
    }

    fn float_immediate(&mut self) -> Computed {
        const IMM8: Field = Field::bits(20, 13);
        let format = self.float_type()?.lane().format();
        Ok(self.ir.vector(format.expand_immediate(self.word.get(IMM8) as u8).into()))
    }

    fn float_select(&mut self) -> Computed {
        let (ty, first, second) = (self.float_type()?, self.vn(), self.vm());
        Ok(match Condition::decode(self.word.get(field::COND)) {
            Some(condition) => self.ir.apply(op::FloatSelect(condition), ty, (first, second)),
            None => self.ir.apply(op::ClearUpper, ty, first),
        })
    }

    fn precision_conversion(&mut self) -> Computed {
        const TARGET: Field = Field::bits(16, 15);
        let (from, to) = (self.precision(field::SIZE)?, self.precision(TARGET)?);
        defined_if(from != to)?;
        let (operand, rounding) = (self.vn(), self.current_rounding());
        Ok(self.ir.apply(op::FloatConvert(to.lane(), rounding), from, operand))
    }

    fn float_compare(&mut self, with_zero: bool) -> Lifted {
        let operands = (self.vn(), if with_zero { self.ir.vector(0) } else { self.vm() });
        self.ir.apply(op::FloatCompare(self.word.has(SIGNALS)), self.float_type()?, operands);
        Ok(())
    }

    fn float_conditional_compare(&mut self) -> Lifted {
        let (operands, signals) = ((self.vn(), self.vm()), self.word.has(SIGNALS));
        let otherwise = self.word.get(field::NZCV) as u8;
        let compare = match Condition::decode(self.word.get(field::COND)) {
            Some(condition) => op::FloatCompareIf(condition, otherwise, signals),
            None => op::FloatCompare(signals),
        };
        self.ir.apply(compare, self.float_type()?, operands);
        Ok(())
    }
}
