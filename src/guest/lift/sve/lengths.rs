//! The instructions that count a vector's lanes or bytes. Those are constants of a translation.

use super::Predication::Whole;
use super::Source::*;
use super::element_count;
use crate::guest::lift::{Lifter, encodings};
use crate::guest::word::Field;
use crate::ir::Type;
use crate::ir::typed::op;

encodings! { self, Sve, [];
    Cnt "00000100 xx 10 xxxx 111000 xxxxx =X" => self.read_constant(self.counted() as u64);
    IncDec "00000100 xx 11 xxxx 11100d xxxxx +X" => self.add_count();
    IncDecVector "00000100 nn 11 xxxx 11000d xxxxx +Z"
        => self.integer_binary(op::VectorAdd, Whole, [D, Splat(self.counted() as u64)]);
    AddvlAddpl "00000100 0p 1 S 01010 xxxxxx =S" => self.add_length();
    Rdvl "00000100 10 1 11111 01010 xxxxxx =X" => self.read_constant(self.lengths() as u64);
}

impl Lifter<'_> {
    /// The count of elements, negated for a decrement.
    fn counted(&self) -> i64 {
        const DECREMENTS: Field = Field::bit(10);
        let count = element_count(self.word, self.lane_count(self.lane_size())) as i64;
        if self.word.has(DECREMENTS) { -count } else { count }
    }

    fn add_count(&mut self) {
        let old = self.x(self.word.rd());
        let sum = self.plus(old, self.counted());
        self.set_x(self.word.rd(), Type::I64, sum);
    }

    /// A multiple of the bytes in a vector, or in a predicate.
    fn lengths(&self) -> i64 {
        const IMM6: Field = Field::bits(10, 5);
        const OF_PREDICATE: Field = Field::bit(22);
        let bytes = self.vector_bytes() / if self.word.has(OF_PREDICATE) { 8 } else { 1 };
        i64::from(self.word.signed(IMM6)) * bytes as i64
    }

    fn add_length(&mut self) {
        let base = self.x_or_sp(self.word.rm());
        let sum = self.plus(base, self.lengths());
        self.set_x_or_sp(self.word.rd(), Type::I64, sum);
    }
}
