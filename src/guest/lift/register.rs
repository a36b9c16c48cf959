//! Data processing with registers.

use super::{Lifted, Lifter, Undefined, defined_if, encodings};
use crate::guest::decode::{Field, Mnemonic, field};
use crate::guest::model::Feature;
use crate::ir::{Alternative, Condition, Detail, Modifier, Opcode, Shift, Size, Type, Value};

/// The low bits of `opcode`, which give a shift's kind, a checksum's size or the unit of a byte reversal.
const VARIANT: Field = Field::bits(11, 10);

impl Lifter<'_> {
    pub(super) fn data_processing_register(&mut self, mnemonic: Mnemonic) -> Lifted {
        encodings! { self.word,
            "xxx 01010 xx x xxxxx xxxxxx xxxxx xxxxx" => self.shifted_register(mnemonic),
            "xxx 01011 11 x xxxxx xxxxxx xxxxx xxxxx" => Err(Undefined),
            "xxx 01011 xx 0 xxxxx xxxxxx xxxxx xxxxx" => self.shifted_register(mnemonic),
            "xxx 01011 00 1 xxxxx xxx xxx xxxxx xxxxx" => self.extended_register(mnemonic),
            "xx0 11010100 xxxxx xxxx 0x xxxxx xxxxx" => self.conditional_select(mnemonic),
            "xx1 11010010 xxxxx xxxx x0 xxxxx 0 xxxx" => self.conditional_compare(mnemonic),
            "x00 11011 xxx xxxxx x xxxxx xxxxx xxxxx" => self.three_source(mnemonic),
            "x00 11010110 xxxxx 0xxxxx xxxxx xxxxx" => self.two_source(mnemonic),
            "x10 11010110 00000 000xxx xxxxx xxxxx" => self.one_source(mnemonic),
            "xxx 11010000 xxxxx 000000 xxxxx xxxxx" => self.with_carry(mnemonic),
        }
    }

    /// An addition, subtraction or logical operation into Rd. `write` says what register 31 is, unless flags are set.
    pub(super) fn arithmetic(
        &mut self,
        mnemonic: Mnemonic,
        [first, mut second]: [Value; 2],
        mut modifier: Modifier,
        write: impl Fn(&mut Self, u32, Type, Value),
    ) -> Lifted {
        let (rd, ty) = (self.word.rd(), self.integer_type());
        let (opcode, flags_alone) = match mnemonic {
            Mnemonic::ADD => (Opcode::Add, None),
            Mnemonic::SUB => (Opcode::Sub, None),
            Mnemonic::AND => (Opcode::And, None),
            Mnemonic::ORR => (Opcode::Or, None),
            Mnemonic::EOR => (Opcode::Xor, None),
            Mnemonic::BIC => (Opcode::AndNot, None),
            Mnemonic::ORN => (Opcode::OrNot, None),
            Mnemonic::EON => (Opcode::XorNot, None),
            Mnemonic::ADDS => (Opcode::AddFlags, Some(Opcode::CompareNegated)),
            Mnemonic::SUBS => (Opcode::SubFlags, Some(Opcode::Compare)),
            Mnemonic::ANDS | Mnemonic::BICS => (Opcode::AndFlags, Some(Opcode::Test)),
            _ => return Err(Undefined),
        };
        if mnemonic == Mnemonic::BICS {
            (second, modifier) =
                (self.ir.emit(Opcode::OrNot, ty, [Value::ZERO, second], modifier), Modifier::NONE);
        }
        match flags_alone {
            Some(compare) if rd == Self::ZERO_REGISTER => {
                _ = self.ir.emit(compare, ty, [first, second], modifier)
            }
            _ => {
                let result = self.ir.emit(opcode, ty, [first, second], modifier);
                write(self, rd, ty, result);
            }
        }
        Ok(())
    }

    fn shifted_register(&mut self, mnemonic: Mnemonic) -> Lifted {
        const SHIFT: Field = Field::bits(23, 22);
        const IMM6: Field = Field::bits(15, 10);
        defined_if(self.word.get(IMM6) < self.integer_type().bits())?;
        let modifier = Modifier::new(Shift::unpack(self.word.get(SHIFT)), self.word.get(IMM6));
        let operands = self.sources();
        self.arithmetic(mnemonic, operands, modifier, Self::set_x)
    }

    fn extended_register(&mut self, mnemonic: Mnemonic) -> Lifted {
        const IMM3: Field = Field::bits(12, 10);
        defined_if(self.word.get(IMM3) <= 4)?;
        let modifier = Modifier::new(self.extension(self.integer_type()), self.word.get(IMM3));
        let operands = [self.x_or_sp(self.word.rn()), self.x(self.word.rm())];
        self.arithmetic(mnemonic, operands, modifier, Self::set_x_or_sp)
    }

    /// What the `option` field does to an operand of this type.
    pub(super) fn extension(&self, ty: Type) -> Shift {
        const SIGNED: Field = Field::bit(15);
        const FROM: Field = Field::bits(14, 13);
        let from = Size::from_log2(self.word.get(FROM));
        if from < ty.width() { Shift::extending(from, self.word.has(SIGNED)) } else { Shift::Lsl }
    }

    fn with_carry(&mut self, mnemonic: Mnemonic) -> Lifted {
        let opcode = match mnemonic {
            Mnemonic::ADC => Opcode::AddCarry,
            Mnemonic::SBC => Opcode::SubCarry,
            Mnemonic::ADCS => Opcode::AddCarryFlags,
            Mnemonic::SBCS => Opcode::SubCarryFlags,
            _ => return Err(Undefined),
        };
        let operands = self.sources();
        self.compute(opcode, operands, ())
    }

    fn conditional_compare(&mut self, mnemonic: Mnemonic) -> Lifted {
        const IMMEDIATE: Field = Field::bit(11);
        let (word, ty) = (self.word, self.integer_type());
        let second =
            if word.has(IMMEDIATE) { self.ir.int(word.rm().into()) } else { self.x(word.rm()) };
        let operands = [self.x(word.rn()), second];
        let (always, conditional) = match mnemonic {
            Mnemonic::CCMP => (Opcode::Compare, Opcode::CompareIf),
            _ => (Opcode::CompareNegated, Opcode::CompareNegatedIf),
        };
        match Condition::decode(word.get(field::COND)) {
            Some(condition) => {
                self.ir.emit(conditional, ty, operands, (condition, word.get(field::NZCV) as u8))
            }
            None => self.ir.emit(always, ty, operands, Modifier::NONE),
        };
        Ok(())
    }

    fn conditional_select(&mut self, mnemonic: Mnemonic) -> Lifted {
        let [first, second] = self.sources();
        let Some(condition) = Condition::decode(self.word.get(field::COND)) else {
            return self.compute(Opcode::Modify, [first], Modifier::NONE);
        };
        let alternative = match mnemonic {
            Mnemonic::CSINC => Alternative::Increment,
            Mnemonic::CSINV => Alternative::Invert,
            Mnemonic::CSNEG => Alternative::Negate,
            _ => Alternative::Same,
        };
        self.compute(Opcode::Select, [first, second], (condition, alternative))
    }

    fn one_source(&mut self, mnemonic: Mnemonic) -> Lifted {
        let (source, ty) = (self.x(self.word.rn()), self.integer_type());
        match mnemonic {
            Mnemonic::RBIT => {
                // A `clz` of the result counts in the operand instead, so that must outlast this write.
                let kept = if source.is_variable() { self.ir.copy(source) } else { source };
                self.compute(Opcode::ReverseBits, [kept], ())
            }
            Mnemonic::REV16 | Mnemonic::REV32 | Mnemonic::REV => self.compute(
                Opcode::ReverseBytes,
                [source],
                Size::from_log2(self.word.get(VARIANT)),
            ),
            Mnemonic::CLZ => self.compute(Opcode::LeadingZeros, [source], ()),
            Mnemonic::CLS => {
                let changes =
                    self.ir.emit(Opcode::Xor, ty, [source, source], Modifier::new(Shift::Asr, 1));
                let operands = [self.ir.unary(Opcode::LeadingZeros, ty, changes), self.ir.int(1)];
                self.compute(Opcode::Sub, operands, Modifier::NONE)
            }
            _ => Err(Undefined),
        }
    }

    fn two_source(&mut self, mnemonic: Mnemonic) -> Lifted {
        use Mnemonic::*;
        let (operands, variant) = (self.sources(), self.word.get(VARIANT));
        match mnemonic {
            UDIV => self.compute(Opcode::DivUnsigned, operands, ()),
            SDIV => self.compute(Opcode::DivSigned, operands, ()),
            LSLV | LSRV | ASRV | RORV => {
                self.compute(Opcode::ShiftBy, operands, Shift::unpack(variant))
            }
            CRC32B | CRC32H | CRC32W | CRC32X => self.checksum(Opcode::Crc32, operands),
            CRC32CB | CRC32CH | CRC32CW | CRC32CX => self.checksum(Opcode::Crc32c, operands),
            _ => Err(Undefined),
        }
    }

    fn checksum(&mut self, opcode: Opcode, operands: [Value; 2]) -> Lifted {
        let size = Size::from_log2(self.word.get(VARIANT));
        self.require(Feature::Crc32)?;
        defined_if(self.word.has(field::SF) == (size == Size::D64))?;
        self.compute(opcode, operands, size)
    }

    fn three_source(&mut self, mnemonic: Mnemonic) -> Lifted {
        use Mnemonic::*;
        defined_if(self.word.has(field::SF) || matches!(mnemonic, MADD | MSUB))?;
        let factors = self.sources();
        let (opcode, extension) = match mnemonic {
            SMULH => return self.compute(Opcode::MulHighSigned, factors, ()),
            UMULH => return self.compute(Opcode::MulHighUnsigned, factors, ()),
            MADD => (Opcode::MulAdd, Shift::Lsl),
            MSUB => (Opcode::MulSub, Shift::Lsl),
            SMADDL => (Opcode::MulAdd, Shift::Sxtw),
            SMSUBL => (Opcode::MulSub, Shift::Sxtw),
            UMADDL => (Opcode::MulAdd, Shift::Uxtw),
            UMSUBL => (Opcode::MulSub, Shift::Uxtw),
            _ => return Err(Undefined),
        };
        let [first, second] = factors.map(|factor| self.modified(Type::I64, factor, extension, 0));
        let addend = self.x(self.word.ra());
        self.compute(opcode, [first, second, addend], ())
    }

    /// Rn and Rm.
    fn sources(&mut self) -> [Value; 2] {
        [self.x(self.word.rn()), self.x(self.word.rm())]
    }

    /// Puts the result of one operation in Rd.
    fn compute<const N: usize>(
        &mut self,
        opcode: Opcode,
        operands: [Value; N],
        detail: impl Detail,
    ) -> Lifted {
        let ty = self.integer_type();
        let result = self.ir.emit(opcode, ty, operands, detail);
        self.set_x(self.word.rd(), ty, result);
        Ok(())
    }
}
