//! The instructions of SVE that search, count or partition a predicate, and the rarer compares.

use super::{Machine, Output};
use crate::guest::lift::routine_rows;
use crate::guest::word::Field;
use crate::guest::word::field::{PD, PG4, PM, PN};
use crate::ir::Size;

routine_rows! { self, Sve;
    Brkp "00100101 00 00 pppp 11 gggg 0 pppp b pppp" => self.propagate_break();
    Brkps "00100101 01 00 pppp 11 gggg 0 pppp b pppp" [SetsFlags] => self.propagate_break();
    Brkn "00100101 00 011000 01 gggg 0 pppp 0 pppp" => self.break_to_next();
    Brkns "00100101 01 011000 01 gggg 0 pppp 0 pppp" [SetsFlags] => self.break_to_next();
    Pfirst "00100101 01 011000 1100000 gggg 0 pppp" [SetsFlags]
        => self.sized(Size::B8).first_active();
    Pnext "00100101 xx 011001 1100010 gggg 0 pppp" [SetsFlags] => self.next_active();

    IncpVector "00100101 nn 10110d 1000000 pppp +Z" => self.add_true_count();
    QincpScalar "00100101 xx 1010du 10001x0 pppp +X"
        => self.unsigned_if(16).add_to_scalar(self.true_step(self.bit(17)), self.bit(10));
    QincpVector "00100101 nn 1010du 1000000 pppp +Z"
        => self.unsigned_if(16).add_to_lanes(self.true_step(self.bit(17)));

    CmpeqWide "00100100 mm 0 Z 001 ggg Z x pppp" [SetsFlags]
        => self.compare_wide(|a, b| (a == b) != self.bit(4));
    CmpWide "00100100 mm 0 Z u1x ggg Z x pppp" [SetsFlags] => self.unsigned_if(15).order_wide();
}

impl Machine<'_> {
    pub(super) fn compare(&self, holds: impl Fn(usize) -> bool) -> Output {
        self.predicate(|index| self.is_active(index), |index| self.is_active(index) && holds(index))
    }

    fn compare_wide(&self, holds: impl Fn(i128, i128) -> bool) -> Output {
        self.compare(|index| holds(self.n(index), self.wide(self.word.rm(), index)))
    }

    /// "At least", "greater", or the negation of either.
    fn order_wide(&self) -> Output {
        const STRICT: Field = Field::bit(4);
        const NEGATES: Field = Field::bit(13);
        self.compare_wide(|a, b| (a >= b + i128::from(self.has(STRICT))) != self.has(NEGATES))
    }

    /// Sets the active bytes up to the first that is true in Pm, with or without it, but only if
    /// the last active byte of Pn is true.
    fn propagate_break(&self) -> Output {
        const BEFORE: Field = Field::bit(4);
        let (bytes, is_before, mut is_open) =
            (self.sized(Size::B8), self.has(BEFORE), self.is_last_true());
        let governs = |index| bytes.is_true(PG4, index);
        bytes.predicate(governs, |index| {
            let was_open = is_open;
            is_open &= !(governs(index) && bytes.is_true(PM, index));
            governs(index) && if is_before { is_open } else { was_open }
        })
    }

    fn is_last_true(&self) -> bool {
        let bytes = self.sized(Size::B8);
        let last = (0..bytes.count()).rfind(|index| bytes.is_true(PG4, *index));
        last.is_some_and(|index| bytes.is_true(PN, index))
    }

    fn break_to_next(&self) -> Output {
        let (bytes, keeps) = (self.sized(Size::B8), self.is_last_true());
        bytes.predicate(|_| true, |index| keeps && bytes.is_true(PD, index))
    }

    /// In this and the next, the governing predicate is in the field of Pn.
    fn first_active(&self) -> Output {
        let governs = |index| self.is_true(PN, index);
        let first = (0..self.count()).find(|index| governs(*index));
        self.predicate(governs, |index| Some(index) == first || self.is_true(PD, index))
    }

    fn next_active(&self) -> Output {
        let governs = |index| self.is_true(PN, index);
        let start =
            (0..self.count()).rfind(|index| self.is_true(PD, *index)).map_or(0, |last| last + 1);
        let next = (start..self.count()).find(|index| governs(*index));
        self.predicate(governs, |index| Some(index) == next)
    }

    /// The number of true lanes, negated for a decrement.
    fn true_step(&self, decrements: bool) -> i128 {
        let count = (0..self.count()).filter(|index| self.is_true(PN, *index)).count() as i128;
        if decrements { -count } else { count }
    }

    fn add_true_count(&self) -> Output {
        const DECREMENTS: Field = Field::bit(16);
        let step = self.true_step(self.has(DECREMENTS));
        self.each(|index| self.d(index) + step)
    }
}
