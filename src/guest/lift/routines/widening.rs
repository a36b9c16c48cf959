//! The instructions of SVE2 that change the size of their lanes.
//!
//! Each wide lane lies over two narrow ones, its *bottom* and its *top*, and an instruction reads
//! or writes one of the two.

use super::integer::{Factor, shifted};
use super::{Machine, Output};
use crate::guest::lift::routine_rows;
use crate::guest::lift::sve::{ShiftImmediate, indexed_element};
use crate::ir::Size;

routine_rows! { self, Sve2;
    Addl "01000101 nn 0 Z 0000ut Z =Z" => self.long(|a, b| a + b);
    Subl "01000101 nn 0 Z 0001ut Z =Z" => self.long(|a, b| a - b);
    Abdl "01000101 nn 0 Z 0011ut Z =Z" => self.long(|a, b| (a - b).abs());
    Mull "01000101 nn 0 Z 0111ut Z =Z" => self.long(|a, b| a * b);
    Sqdmull "01000101 nn 0 Z 01100t Z =Z" => self.long(|a, b| self.saturated(2 * a * b));
    Pmull128 "01000101 00 0 Z 01101t Z =Z" if SveAes => self.sized(Size::Q128).long(carryless);
    Pmull "01000101 x1 0 Z 01101t Z =Z" => self.long(carryless);
    Saddlbt "01000101 nn 0 Z 100000 Z =Z" => self.crossed(|a, b| a + b);
    Ssublbt "01000101 nn 0 Z 10001t Z =Z" => self.crossed(|a, b| a - b);
    AddwSubw "01000101 nn 0 Z 010sut Z =Z" => self.add_wide();
    Abal "01000101 nn 0 Z 1100ut Z +Z"
        => self.accumulate(self.m_lanes(), |d, a, b| d + (a - b).abs());
    Adalp "01000100 nn 00010u 101 ggg Z +Z" => self.accumulate_pairs();
    Shll "01000101 0n 0 nn xxx 1010ut Z =Z" => self.shift_left_long();

    Mlal "01000100 nn 0 Z 0100ut Z +Z" => self.accumulate(self.m_lanes(), |d, a, b| d + a * b);
    Mlsl "01000100 nn 0 Z 0101ut Z +Z" => self.accumulate(self.m_lanes(), |d, a, b| d - a * b);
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

    ShrnBottom "01000101 0n 1 nn xxx 00xxr0 Z =Z" => self.shift_right_narrow();
    ShrnTop "01000101 0n 1 nn xxx 00xxr1 Z +Z" => self.shift_right_narrow();
    XtnBottomB "01000101 00 1 01 000 010mm0 Z =Z" => self.saturating_narrow();
    XtnBottomH "01000101 00 1 10 000 010mm0 Z =Z" => self.saturating_narrow();
    XtnBottomS "01000101 01 1 00 000 010mm0 Z =Z" => self.saturating_narrow();
    XtnTopB "01000101 00 1 01 000 010mm1 Z +Z" => self.saturating_narrow();
    XtnTopH "01000101 00 1 10 000 010mm1 Z +Z" => self.saturating_narrow();
    XtnTopS "01000101 01 1 00 000 010mm1 Z +Z" => self.saturating_narrow();
    HighBottom "01000101 nn 1 Z 011sr0 Z =Z" => self.high_narrow();
    HighTop "01000101 nn 1 Z 011sr1 Z +Z" => self.high_narrow();
}

fn carryless(a: i128, b: i128) -> i128 {
    (0..u64::BITS).filter(|bit| b >> bit & 1 != 0).fold(0, |product, bit| product ^ a << bit)
}

impl Machine<'_> {
    /// 1 if the instruction uses the top lanes, and 0 if it uses the bottom ones.
    pub(super) fn top(&self) -> usize {
        self.bit(10).into()
    }

    fn long(&self, compute: impl Fn(i128, i128) -> i128) -> Output {
        self.accumulate(self.m_lanes(), |_, a, b| compute(a, b))
    }

    /// Combines each lane of Zd with two narrow operands, whose sign is in bit 11.
    fn accumulate(&self, factor: Factor, compute: impl Fn(i128, i128, i128) -> i128) -> Output {
        self.combine(&self.narrow().unsigned_if(11), factor, [self.top(); 2], compute)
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

    fn add_wide(&self) -> Output {
        let (narrow, sign) = (self.narrow().unsigned_if(11), if self.bit(12) { -1 } else { 1 });
        self.each(|index| self.n(index) + sign * narrow.m(2 * index + self.top()))
    }

    fn accumulate_pairs(&self) -> Output {
        let narrow = self.narrow().unsigned_if(16);
        self.merging(|index| self.d(index) + narrow.n(2 * index) + narrow.n(2 * index + 1))
    }

    fn shift_left_long(&self) -> Output {
        let shift = ShiftImmediate::unpredicated(self.word);
        let narrow = self.sized(shift.lane).unsigned_if(11);
        self.sized(shift.lane.doubled())
            .each(|index| narrow.n(2 * index + self.top()) << shift.left)
    }

    fn doubling(&self, factor: Factor, parts: [usize; 2], subtracts: bool) -> Output {
        self.combine(&self.narrow(), factor, parts, |sum, a, b| {
            let product = self.saturated(2 * a * b);
            self.saturated(if subtracts { sum - product } else { sum + product })
        })
    }

    /// The indexed narrow lane of Zm. Bit 11 is the lowest of its index.
    pub(super) fn narrow_element(&self) -> Factor {
        let (slot, pair) = indexed_element(self.word, self.lane);
        Factor {
            slot,
            group: Some((self.lane.halved(), 2 * usize::from(pair) + usize::from(self.bit(11)))),
        }
    }

    fn multiply_indexed(&self, accumulates: bool) -> Output {
        let (narrow, sign) = (self.narrow().unsigned_if(12), if self.bit(13) { -1 } else { 1 });
        let compute = |sum, a, b| i128::from(accumulates) * sum + sign * a * b;
        self.combine(&narrow, self.narrow_element(), [self.top(); 2], compute)
    }

    fn doubling_indexed(&self) -> Output {
        self.doubling(self.narrow_element(), [self.top(); 2], self.bit(12))
    }

    fn doubled_product_indexed(&self) -> Output {
        let compute = |_, a, b| self.saturated(2 * a * b);
        self.combine(&self.narrow(), self.narrow_element(), [self.top(); 2], compute)
    }

    /// Writes one narrow lane for each wide one. A bottom form zeroes the tops, and a top form
    /// keeps the bottoms.
    fn narrowed(&self, wide: impl Fn(usize) -> i128) -> Output {
        self.each(|index| match index % 2 {
            part if part == self.top() => wide(index / 2),
            0 => self.d(index),
            _ => 0,
        })
    }

    fn shift_right_narrow(&self) -> Output {
        let shift = ShiftImmediate::unpredicated(self.word);
        let (narrow, wide) = (self.sized(shift.lane), self.sized(shift.lane.doubled()));
        let (from, range) = match (self.bit(13), self.bit(12)) {
            (false, false) => (wide, Some(narrow.unsigned())),
            (false, true) => (wide, None),
            (true, false) => (wide, Some(narrow)),
            (true, true) => (wide.unsigned(), Some(narrow.unsigned())),
        };
        narrow.narrowed(|index| {
            let exact = shifted(from.n(index), -i128::from(shift.right), self.bit(11));
            range.map_or(exact, |range| range.saturated(exact))
        })
    }

    fn saturating_narrow(&self) -> Output {
        let lane = ShiftImmediate::unpredicated(self.word).lane;
        let from = self.sized(lane.doubled()).unsigned_if(11);
        let to = if self.bit(12) { self.unsigned() } else { from }.sized(lane);
        to.narrowed(|index| to.saturated(from.n(index)))
    }

    fn high_narrow(&self) -> Output {
        let (sign, half) = (if self.bit(12) { -1 } else { 1 }, i128::from(self.lane.bits() / 2));
        self.narrow()
            .narrowed(|index| shifted(self.n(index) + sign * self.m(index), -half, self.bit(11)))
    }
}
