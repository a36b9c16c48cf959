//! Data processing with registers.

use super::{Lifter, UNDEFINED, encodings};
use crate::guest::word::{Field, field};
use crate::ir::typed::{Binary, Int, Operands, Operation, op};
use crate::ir::{Alternative, Condition, Detail, Modifier, Shift, Size, Type, Value};

/// The low bits of `opcode`: a shift's kind, a checksum's size or the unit of a byte reversal.
const VARIANT: Field = Field::bits(11, 10);
const OP: Field = Field::bit(30);
const S: Field = Field::bit(29);

encodings! { self, Base, [];
    Logical64 "1 mm 01010 xx x X xxxxxx X =X" => self.logical_shifted();
    Logical32 "0 mm 01010 xx x X 0xxxxx X =X" => self.logical_shifted();
    Ands "n 11 01010 xx x X mxxxxx X =X" [SetsFlags] => self.logical_shifted();
    AddRotated "x x x 01011 11 0 xxxxx xxxxxx xxxxx xxxxx" [Goes(Stop)] => UNDEFINED;
    AddSub "n x 0 01011 xx 0 X mxxxxx X =X" => self.add_subtract_shifted();
    AddsSubs "n x 1 01011 xx 0 X mxxxxx X =X" [SetsFlags] => self.add_subtract_shifted();
    ExtendedTooFar "x x x 01011 00 1 xxxxx xxx 1nn xxxxx xxxxx" [Goes(Stop)] => UNDEFINED;
    AddSubExtended "x x 0 01011 00 1 X xxx xxx S =S" => self.add_subtract_extended();
    AddsSubsExtended "x x 1 01011 00 1 X xxx xxx S =X" [SetsFlags] => self.add_subtract_extended();

    Adc "x00 11010000 X 000000 X =X" [ReadsFlags] => self.on_sources(op::AddCarry);
    Sbc "x10 11010000 X 000000 X =X" [ReadsFlags] => self.on_sources(op::SubCarry);
    Adcs "x01 11010000 X 000000 X =X" [ReadsFlags, SetsFlags] => self.on_sources(op::AddCarryFlags);
    Sbcs "x11 11010000 X 000000 X =X" [ReadsFlags, SetsFlags] => self.on_sources(op::SubCarryFlags);
    Ccmp "xx1 11010010 X xxxx 00 X 0 xxxx" [ReadsFlags, SetsFlags] => self.conditional_compare();
    CcmpImmediate "xx1 11010010 xxxxx xxxx 10 X 0 xxxx" [ReadsFlags, SetsFlags]
        => self.conditional_compare();
    Csel "xx0 11010100 X xxxx 0x X =X" [ReadsFlags] => self.conditional_select();

    Udiv "x00 11010110 X 000010 X =X" => self.on_sources(op::DivUnsigned);
    Sdiv "x00 11010110 X 000011 X =X" => self.on_sources(op::DivSigned);
    ShiftBy "x00 11010110 X 0010xx X =X"
        => self.on_sources(op::ShiftBy(Shift::unpack(self.word.get(VARIANT))));
    Crc32 "000 11010110 X 010xmm X =X" if Crc32 => self.checksum();
    Crc32x "100 11010110 X 010x11 X =X" if Crc32 => self.checksum();

    Rbit "x10 11010110 00000 000000 X =X" => self.reverse_bits();
    Rev32 "010 11010110 00000 0000mm X =X" => self.reverse_bytes();
    Rev64 "110 11010110 00000 0000xx X =X" => self.reverse_bytes();
    Clz "x10 11010110 00000 000100 X =X" => self.on_source(op::LeadingZeros);
    Cls "x10 11010110 00000 000101 X =X" => self.leading_signs();

    Madd "x00 11011 000 X x X X =X" => self.multiply_and_add(Shift::Lsl);
    Smaddl "100 11011 001 X x X X =X" => self.multiply_and_add(Shift::Sxtw);
    Umaddl "100 11011 101 X x X X =X" => self.multiply_and_add(Shift::Uxtw);
    Smulh "100 11011 010 X 0 xxxxx X =X" => self.on_sources(op::MulHighSigned);
    Umulh "100 11011 110 X 0 xxxxx X =X" => self.on_sources(op::MulHighUnsigned);
}

impl Lifter<'_> {
    /// Adds or subtracts into Rd. `write` says what register 31 is, unless the flags are set.
    #[inline]
    pub(super) fn add_subtract(
        &mut self,
        operands: (Int, Int),
        modifier: Modifier,
        write: impl Fn(&mut Self, u32, Type, Int),
    ) {
        let operation = match (self.word.has(OP), self.word.has(S)) {
            (false, false) => op::Add(modifier),
            (true, false) => op::Sub(modifier),
            (false, true) => {
                return self.set_flags(
                    op::AddFlags(modifier),
                    op::CompareNegated(modifier),
                    operands,
                );
            }
            (true, true) => {
                return self.set_flags(op::SubFlags(modifier), op::Compare(modifier), operands);
            }
        };
        let result = self.ir.apply(operation, self.integer_type(), operands);
        write(self, self.word.rd(), self.integer_type(), result);
    }

    /// As [`Self::add_subtract`], for the logical operations. `inverts` is of the second operand.
    #[inline]
    pub(super) fn logical(
        &mut self,
        (first, second): (Int, Int),
        modifier: Modifier,
        inverts: bool,
        write: impl Fn(&mut Self, u32, Type, Int),
    ) {
        let ty = self.integer_type();
        let operation = match (self.word.has(OP), self.word.has(S), inverts) {
            (false, false, false) => op::And(modifier),
            (false, false, true) => op::AndNot(modifier),
            (false, true, false) => op::Or(modifier),
            (false, true, true) => op::OrNot(modifier),
            (true, false, false) => op::Xor(modifier),
            (true, false, true) => op::XorNot(modifier),
            (true, true, false) => {
                return self.set_flags(op::AndFlags(modifier), op::Test(modifier), (first, second));
            }
            (true, true, true) => {
                let operands = (first, self.ir.apply(op::OrNot(modifier), ty, (Int::ZERO, second)));
                let plain = Modifier::NONE;
                return self.set_flags(op::AndFlags(plain), op::Test(plain), operands);
            }
        };
        let result = self.ir.apply(operation, ty, (first, second));
        write(self, self.word.rd(), ty, result);
    }

    /// Applies `operation`, or just `compare` if the result goes to the zero register.
    fn set_flags(
        &mut self,
        operation: Binary<Int>,
        compare: Operation<(Int, Int), ()>,
        operands: (Int, Int),
    ) {
        if self.word.rd() == Self::ZERO_REGISTER {
            self.ir.apply(compare, self.integer_type(), operands);
        } else {
            self.compute(operation, operands);
        }
    }

    fn register_shift(&self) -> Modifier {
        const SHIFT: Field = Field::bits(23, 22);
        const IMM6: Field = Field::bits(15, 10);
        Modifier::new(Shift::unpack(self.word.get(SHIFT)), self.word.get(IMM6))
    }

    fn logical_shifted(&mut self) {
        const N: Field = Field::bit(21);
        let operands = self.sources();
        self.logical(operands, self.register_shift(), self.word.has(N), Self::set_x);
    }

    fn add_subtract_shifted(&mut self) {
        let operands = self.sources();
        self.add_subtract(operands, self.register_shift(), Self::set_x);
    }

    fn add_subtract_extended(&mut self) {
        const IMM3: Field = Field::bits(12, 10);
        let modifier = Modifier::new(self.extension(self.integer_type()), self.word.get(IMM3));
        let operands = (self.x_or_sp(self.word.rn()), self.x(self.word.rm()));
        self.add_subtract(operands, modifier, Self::set_x_or_sp);
    }

    /// What the `option` field does to an operand of this type.
    pub(super) fn extension(&self, ty: Type) -> Shift {
        const SIGNED: Field = Field::bit(15);
        const FROM: Field = Field::bits(14, 13);
        let from = Size::from_log2(self.word.get(FROM));
        if from < ty.width() { Shift::extending(from, self.word.has(SIGNED)) } else { Shift::Lsl }
    }

    fn conditional_compare(&mut self) {
        const IMMEDIATE: Field = Field::bit(11);
        let (word, otherwise) = (self.word, self.word.get(field::NZCV) as u8);
        let second =
            if word.has(IMMEDIATE) { self.ir.int(word.rm().into()) } else { self.x(word.rm()) };
        let compare = match (Condition::decode(word.get(field::COND)), word.has(OP)) {
            (Some(condition), true) => op::CompareIf(condition, otherwise),
            (Some(condition), false) => op::CompareNegatedIf(condition, otherwise),
            (None, true) => op::Compare(Modifier::NONE),
            (None, false) => op::CompareNegated(Modifier::NONE),
        };
        let operands = (self.x(word.rn()), second);
        self.ir.apply(compare, self.integer_type(), operands);
    }

    fn conditional_select(&mut self) {
        const O2: Field = Field::bit(10);
        let (first, second) = self.sources();
        let alternative = Alternative::unpack(self.word.get(OP) << 1 | self.word.get(O2));
        match Condition::decode(self.word.get(field::COND)) {
            Some(condition) => self.compute(op::Select(condition, alternative), (first, second)),
            None => self.set_x(self.word.rd(), self.integer_type(), first),
        }
    }

    fn reverse_bits(&mut self) {
        // A later `clz` of the result is folded into a count of the operand's trailing zeros, so
        // the operand is kept in a temporary, in case this instruction overwrites its register.
        let source = self.x(self.word.rn());
        let kept = if Value::from(source).is_variable() { self.ir.copy(source) } else { source };
        self.compute(op::ReverseBits, kept);
    }

    fn reverse_bytes(&mut self) {
        self.on_source(op::ReverseBytes(Size::from_log2(self.word.get(VARIANT))));
    }

    fn leading_signs(&mut self) {
        let (source, ty) = (self.x(self.word.rn()), self.integer_type());
        let changes = self.ir.apply(op::Xor(Modifier::new(Shift::Asr, 1)), ty, (source, source));
        let zeros = self.ir.apply(op::LeadingZeros, ty, changes);
        self.compute(op::Sub(Modifier::NONE), (zeros, Int::ONE));
    }

    fn checksum(&mut self) {
        const CASTAGNOLI: Field = Field::bit(12);
        let size = Size::from_log2(self.word.get(VARIANT));
        self.on_sources(if self.word.has(CASTAGNOLI) { op::Crc32c(size) } else { op::Crc32(size) });
    }

    fn multiply_and_add(&mut self, extension: Shift) {
        const SUBTRACTS: Field = Field::bit(15);
        let (first, second) = self.sources();
        let [first, second] = [first, second].map(|x| self.modified(Type::I64, x, extension, 0));
        let addend = self.x(self.word.ra());
        let operation = if self.word.has(SUBTRACTS) { op::MulSub } else { op::MulAdd };
        self.compute(operation, (first, second, addend));
    }

    /// Rn and Rm.
    pub(super) fn sources(&mut self) -> (Int, Int) {
        (self.x(self.word.rn()), self.x(self.word.rm()))
    }

    pub(super) fn on_source(&mut self, operation: Operation<Int, Int>) {
        let source = self.x(self.word.rn());
        self.compute(operation, source);
    }

    fn on_sources(&mut self, operation: Binary<Int>) {
        let operands = self.sources();
        self.compute(operation, operands);
    }

    /// Puts the result of one operation in Rd.
    pub(super) fn compute<A: Operands>(&mut self, operation: Operation<A, Int>, operands: A) {
        let ty = self.integer_type();
        let result = self.ir.apply(operation, ty, operands);
        self.set_x(self.word.rd(), ty, result);
    }
}
