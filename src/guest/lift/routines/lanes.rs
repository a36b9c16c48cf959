//! The instructions of SVE and SVE2 that choose lanes by values known only at run time.

use super::{Machine, Output};
use crate::guest::lift::routine_rows;
use crate::guest::lift::sve::listed;
use crate::guest::scalable::GRANULE_BYTES;
use crate::guest::word::Field;

routine_rows! { self, Sve;
    Tbl "00000101 xx 1 Z 001100 Z =Z" => self.unsigned().look_up(1, |_| 0);
    Tbl2 "00000101 xx 1 Z 001010 Z*2 =Z" if Sve2 => self.unsigned().look_up(2, |_| 0);
    Tbx "00000101 xx 1 Z 001011 Z +Z" if Sve2 => self.unsigned().look_up(1, |index| self.d(index));
    InsrGeneral "00000101 xx 100100 001110 X +Z" => self.insert(self.xn.into());
    InsrVector "00000101 xx 110100 001110 V +Z" => self.insert(self.n(0));
    Compact "00000101 1x 100001 100 ggg Z =Z" => self.compact();
    Splice "00000101 xx 101100 100 ggg Z +Z" => self.splice(self.word.rd(), self.word.rn());
    SplicePair "00000101 xx 101101 100 ggg Z*2 =Z" if Sve2
        => self.splice(self.word.rn(), listed(self.word.rn(), 1));

    LastVector "00000101 xx 10001b 100 ggg Z =V" => self.scalar().each(|_| self.last());
    LastGeneral "00000101 xx 10000b 101 ggg Z =X" => Output::Int(self.unsigned().last() as u64);
    ClastWhole "00000101 xx 10100b 100 ggg Z +Z" => self.broadcast_last();
    ClastVector "00000101 xx 10101b 100 ggg Z +V"
        => self.scalar().each(|_| self.last_or(self.d(0)));
    ClastGeneral "00000101 xx 11000b 101 ggg Z +X"
        => Output::Int(self.unsigned().last_or(self.xd.into()) as u64);

    Histcnt "01000101 1x 1 Z 110 ggg Z =Z" if Sve2 => self.count_earlier_matches();
    Histseg "01000101 00 1 Z 101000 Z =Z" if Sve2 => self.each(|index| self.matches(index) as i128);
    Match "01000101 0x 1 Z 100 ggg Z x pppp" [SetsFlags] if Sve2
        => self.compare(|index| (self.matches(index) > 0) != self.bit(4));
}

impl Machine<'_> {
    fn look_up(&self, registers: usize, missing: impl Fn(usize) -> i128) -> Output {
        self.each(|index| {
            let (register, lane) =
                (self.m(index) as usize / self.count(), self.m(index) as usize % self.count());
            if register < registers {
                self.get(listed(self.word.rn(), register as u32), lane)
            } else {
                missing(index)
            }
        })
    }

    fn insert(&self, first: i128) -> Output {
        self.each(|index| index.checked_sub(1).map_or(first, |before| self.d(before)))
    }

    fn compact(&self) -> Output {
        let mut active = self.active();
        self.each(|_| active.next().map_or(0, |index| self.n(index)))
    }

    fn splice(&self, first: u32, second: u32) -> Output {
        let start = self.active().next().unwrap_or(0);
        let kept = self.active().next_back().map_or(0, |last| last + 1 - start);
        self.each(|index| match index.checked_sub(kept) {
            None => self.get(first, start + index),
            Some(rest) => self.get(second, rest),
        })
    }

    /// The last active lane of Zn, or for an `a` form the one after it.
    fn last(&self) -> i128 {
        const B: Field = Field::bit(16);
        let last = self.active().next_back().unwrap_or(self.count() - 1);
        self.n((last + usize::from(!self.has(B))) % self.count())
    }

    fn last_or(&self, otherwise: i128) -> i128 {
        if self.active().next().is_some() { self.last() } else { self.wrapped(otherwise) }
    }

    fn broadcast_last(&self) -> Output {
        let last = self.active().next().map(|_| self.last());
        self.each(|index| last.unwrap_or_else(|| self.d(index)))
    }

    fn count_earlier_matches(&self) -> Output {
        self.each(|index| {
            let earlier =
                self.active().take_while(|other| self.is_active(index) && *other <= index);
            earlier.filter(|other| self.m(*other) == self.n(index)).count() as i128
        })
    }

    /// How many lanes in the same granule of Zm equal this lane of Zn.
    fn matches(&self, index: usize) -> usize {
        let granule = (self.segment(index)..).take(GRANULE_BYTES >> self.lane.log2());
        granule.filter(|other| self.m(*other) == self.n(index)).count()
    }
}
