//! The rarer instructions of SVE2 that change the size of their lanes.
//!
//! Each wide lane lies over two narrow ones, its *bottom* and its *top*, and an instruction reads
//! or writes one of the two.

use super::integer::Factor;
use super::{Machine, Output};
use crate::guest::lift::routine_rows;
use crate::guest::lift::sve::indexed_element;
use crate::guest::word::Field;
use crate::ir::{Size, eval};

routine_rows! { self, Sve2;
    Sqdmull "01000101 nn 0 Z 01100t Z =Z" => self.long(|a, b| self.saturated(2 * a * b));
    Pmull128 "01000101 00 0 Z 01101t Z =Z" if SveAes => self.sized(Size::Q128).long(carryless);
    Pmull "01000101 x1 0 Z 01101t Z =Z" => self.long(carryless);
    Saddlbt "01000101 nn 0 Z 100000 Z =Z" => self.crossed(|a, b| a + b);
    Ssublbt "01000101 nn 0 Z 10001t Z =Z" => self.crossed(|a, b| a - b);

    Sqdmlal "01000100 nn 0 Z 0110st Z +Z"
        => self.doubling(self.m_lanes(), [self.top(); 2], self.bit(11));
    Sqdmlalbt "01000100 nn 0 Z 00001s Z +Z" => self.doubling(self.m_lanes(), [0, 1], self.bit(10));
    MlalIndexedS "01000100 10 1 xx Z:3 10su xt Z +Z" => self.multiply_indexed(true);
    MlalIndexedD "01000100 11 1 x Z:4 10su xt Z +Z" => self.multiply_indexed(true);
    MullIndexedS "01000100 10 1 xx Z:3 110u xt Z =Z" => self.multiply_indexed(false);
    MullIndexedD "01000100 11 1 x Z:4 110u xt Z =Z" => self.multiply_indexed(false);
    SqdmlalIndexedS "01000100 10 1 xx Z:3 001s xt Z +Z" => self.doubling_indexed();
    SqdmlalIndexedD "01000100 11 1 x Z:4 001s xt Z +Z" => self.doubling_indexed();
    SqdmullIndexedS "01000100 10 1 xx Z:3 1110 xt Z =Z" => self.doubled_product_indexed();
    SqdmullIndexedD "01000100 11 1 x Z:4 1110 xt Z =Z" => self.doubled_product_indexed();
}

fn carryless(a: i128, b: i128) -> i128 {
    eval::carryless(a as u64, b as u64).cast_signed()
}

impl Machine<'_> {
    /// 1 if the instruction uses the top lanes, and 0 if it uses the bottom ones.
    pub(super) fn top(&self) -> usize {
        const TOP: Field = Field::bit(10);
        self.has(TOP).into()
    }

    fn long(&self, compute: impl Fn(i128, i128) -> i128) -> Output {
        const UNSIGNED: Field = Field::bit(11);
        let narrow = self.narrow().unsigned_by(UNSIGNED);
        self.combine(&narrow, self.m_lanes(), [self.top(); 2], |_, a, b| compute(a, b))
    }

    fn combine(
        &self,
        narrow: &Self,
        factor: Factor,
        [first, second]: [usize; 2],
        compute: impl Fn(i128, i128, i128) -> i128,
    ) -> Output {
        self.each(|index| {
            compute(
                self.d(index),
                narrow.n(2 * index + first),
                narrow.factor(factor, 2 * index + second),
            )
        })
    }

    fn crossed(&self, compute: fn(i128, i128) -> i128) -> Output {
        self.combine(&self.narrow(), self.m_lanes(), [self.top(), 1 - self.top()], |_, a, b| {
            compute(a, b)
        })
    }

    fn doubling(&self, factor: Factor, parts: [usize; 2], subtracts: bool) -> Output {
        self.combine(&self.narrow(), factor, parts, |sum, a, b| {
            let product = self.saturated(2 * a * b);
            self.saturated(if subtracts { sum - product } else { sum + product })
        })
    }

    /// The indexed narrow lane of Zm.
    pub(super) fn narrow_element(&self) -> Factor {
        const LOWEST_OF_INDEX: Field = Field::bit(11);
        let (slot, pair) = indexed_element(self.word, self.lane);
        Factor::indexed(self.lane.halved(), (slot, 2 * pair + u8::from(self.has(LOWEST_OF_INDEX))))
    }

    fn multiply_indexed(&self, accumulates: bool) -> Output {
        const UNSIGNED: Field = Field::bit(12);
        const SUBTRACTS: Field = Field::bit(13);
        let (narrow, sign) =
            (self.narrow().unsigned_by(UNSIGNED), if self.has(SUBTRACTS) { -1 } else { 1 });
        let compute = |sum, a, b| i128::from(accumulates) * sum + sign * a * b;
        self.combine(&narrow, self.narrow_element(), [self.top(); 2], compute)
    }

    fn doubling_indexed(&self) -> Output {
        const SUBTRACTS: Field = Field::bit(12);
        self.doubling(self.narrow_element(), [self.top(); 2], self.has(SUBTRACTS))
    }

    fn doubled_product_indexed(&self) -> Output {
        let compute = |_, a, b| self.saturated(2 * a * b);
        self.combine(&self.narrow(), self.narrow_element(), [self.top(); 2], compute)
    }
}
