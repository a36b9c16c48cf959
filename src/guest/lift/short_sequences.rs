//! The scalar instructions of FEAT_CSSC. They leave the flags alone, so a minimum or a maximum is
//! taken in a vector register.

use super::simd::shapes::BYTES;
use super::{Lifter, encodings};
use crate::guest::word::Field;
use crate::ir::lanes::{BitCount, Sign};
use crate::ir::typed::{Int, op};
use crate::ir::{Modifier, Shift, Size, Type};

encodings! { self, Cssc, [];
    Ctz "x10 11010110 00000 000110 X =X" => self.on_source(op::TrailingZeros);
    Cnt "x10 11010110 00000 000111 X =X" => self.count_ones();
    Abs "x10 11010110 00000 001000 X =X" => self.absolute();
    MinMax "x00 11010110 X 0110xu X =X" => self.extremum_of_registers();
    MinMaxImmediate "x00 1000111 00xu xxxxxxxx X =X" => self.extremum_with_immediate();
}

impl Lifter<'_> {
    fn count_ones(&mut self) {
        let (source, bytes) = (self.x(self.word.rn()), Type::vector(Size::B8, Size::D64));
        let vector = self.ir.apply(op::IntToVector, self.integer_type(), source);
        let counts = self.ir.apply(op::CountBits(BitCount::Ones), bytes, vector);
        let sum = self.ir.apply(op::ReduceLong(Sign::Unsigned), bytes, counts);
        let result = self.ir.apply(op::ExtractLane(0), BYTES, sum);
        self.set_x(self.word.rd(), Type::I64, result);
    }

    fn absolute(&mut self) {
        let (source, ty) = (self.x(self.word.rn()), self.integer_type());
        let sign = self.modified(ty, source, Shift::Asr, ty.bits() - 1);
        let flipped = self.ir.apply(op::Xor(Modifier::NONE), ty, (source, sign));
        self.compute(op::Sub(Modifier::NONE), (flipped, sign));
    }

    fn extremum_of_registers(&mut self) {
        const LEAST: Field = Field::bit(11);
        let second = self.x(self.word.rm());
        self.extremum(second, self.sign_at(10), self.word.has(LEAST));
    }

    fn extremum_with_immediate(&mut self) {
        const LEAST: Field = Field::bit(19);
        const IMM8: Field = Field::bits(17, 10);
        let sign = self.sign_at(18);
        let bound = if sign == Sign::Signed {
            self.word.signed(IMM8) as u64
        } else {
            self.word.get(IMM8).into()
        };
        let bound = self.ir.int(bound);
        self.extremum(bound, sign, self.word.has(LEAST));
    }

    fn extremum(&mut self, second: Int, sign: Sign, is_least: bool) {
        let (ty, first) = (self.integer_type(), self.x(self.word.rn()));
        let [a, b] = [first, second].map(|operand| self.ir.apply(op::IntToVector, ty, operand));
        let (operation, lanes) =
            (if is_least { op::VectorMin } else { op::VectorMax }, BYTES.with_lane(ty.lane()));
        let chosen = self.on_any_lanes(operation(sign), lanes, a, b);
        let result = self.ir.apply(op::ExtractLane(0), lanes, chosen);
        self.set_x(self.word.rd(), ty, result);
    }
}
