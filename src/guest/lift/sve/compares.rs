//! SVE's integer compares.

use super::Source::{self, *};
use super::granule_type;
use crate::guest::lift::simd::shapes::BYTES;
use crate::guest::lift::{Lifter, encodings};
use crate::guest::word::Field;
use crate::guest::word::field::{PD, PG};
use crate::ir::lanes::Comparison::{self, *};
use crate::ir::typed::op;

/// Picks the second of a row's two comparisons.
const VARIANT: Field = Field::bit(4);

encodings! { self, Sve, [SetsFlags];
    Cmphs "00100100 xx 0 Z 000 ggg Z x pppp" => self.compare_lanes([HigherOrSame, Higher], [N, M]);
    Cmpge "00100100 xx 0 Z 100 ggg Z x pppp"
        => self.compare_lanes([GreaterOrEqual, Greater], [N, M]);
    Cmpeq "00100100 xx 0 Z 101 ggg Z x pppp" => self.compare_lanes([Equal; 2], [N, M]);
    CmphsImmediate "00100100 xx 1 xxxxxxx 0 ggg Z x pppp"
        => self.compare_lanes([HigherOrSame, Higher], [N, self.unsigned_bound()]);
    CmploImmediate "00100100 xx 1 xxxxxxx 1 ggg Z x pppp"
        => self.compare_lanes([Higher, HigherOrSame], [self.unsigned_bound(), N]);
    CmpgeImmediate "00100101 xx 0 xxxxx 000 ggg Z x pppp"
        => self.compare_lanes([GreaterOrEqual, Greater], [N, self.signed_bound()]);
    CmpltImmediate "00100101 xx 0 xxxxx 001 ggg Z x pppp"
        => self.compare_lanes([Greater, GreaterOrEqual], [self.signed_bound(), N]);
    CmpeqImmediate "00100101 xx 0 xxxxx 100 ggg Z x pppp"
        => self.compare_lanes([Equal; 2], [N, self.signed_bound()]);
}

impl Lifter<'_> {
    fn unsigned_bound(&self) -> Source {
        const IMM7: Field = Field::bits(20, 14);
        Splat(self.word.get(IMM7).into())
    }

    fn signed_bound(&self) -> Source {
        const IMM5: Field = Field::bits(20, 16);
        Splat(self.word.signed(IMM5) as u64)
    }

    /// The second variant of equality is its negation.
    fn compare_lanes(&mut self, variants: [Comparison; 2], sources: [Source; 2]) {
        let (lane, comparison) = (self.lane_size(), variants[self.word.get(VARIANT) as usize]);
        let keep = if comparison == Equal && self.word.has(VARIANT) {
            op::VectorAndNot
        } else {
            op::VectorAnd
        };
        let all_true = self.all_true(lane);
        let governing = self.pieces(|this, granule| {
            let predicate = this.governing(PG, granule, lane);
            this.and(predicate, all_true)
        });
        let result = self.pieces(|this, granule| {
            let [a, b] = sources.map(|source| this.source(source, granule, lane));
            let holds = this.ir.apply(op::VectorCompare(comparison), granule_type(lane), (a, b));
            this.ir.apply(keep, BYTES, (governing[granule], holds))
        });
        self.set_pieces(self.predicate_slot(PD), &result);
        self.test_predicate(&governing, &result);
    }
}
