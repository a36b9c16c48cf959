//! The instructions that combine all lanes of an integer vector, or count those of a predicate.

use super::Source::N;
use super::granule_type;
use crate::guest::lift::simd::shapes::BYTES;
use crate::guest::lift::{Lifter, encodings};
use crate::guest::word::{Field, field};
use crate::ir::lanes::Sign;
use crate::ir::typed::{Binary, Int, Vector, op};
use crate::ir::{Modifier, Size, Type};

encodings! { self, Sve, [];
    Orv "00000100 xx 011000 001 ggg Z =V" => self.combine_lanes(op::VectorOr, 0);
    Eorv "00000100 xx 011001 001 ggg Z =V" => self.combine_lanes(op::VectorXor, 0);
    Andv "00000100 xx 011010 001 ggg Z =V" => self.combine_lanes(op::VectorAnd, -1);
    Saddv "00000100 mm 000000 001 ggg Z =V" => self.add_lanes();
    Uaddv "00000100 xx 000001 001 ggg Z =V" => self.add_lanes();
    Maxv "00000100 xx 00100u 001 ggg Z =V"
        => self.combine_lanes(op::VectorMax(self.sign_at(16)), self.lane_range().0);
    Minv "00000100 xx 00101u 001 ggg Z =V"
        => self.combine_lanes(op::VectorMin(self.sign_at(16)), self.lane_range().1);

    Cntp "00100101 xx 100000 10 gggg 0 pppp =X" => self.count_true_lanes();
    Incp "00100101 xx 10110d 1000100 pppp +X" => self.add_true_lanes();
}

impl Lifter<'_> {
    fn lane_range(&self) -> (i128, i128) {
        self.sign_at(16).range(self.lane_size()).into_inner()
    }

    /// A granule of Zn, with `filler` in its inactive lanes.
    fn active_terms(&mut self, granule: usize, filler: u64) -> Vector {
        let lane = self.lane_size();
        let (active, terms) =
            (self.active(field::PG, granule, lane), self.source(N, granule, lane));
        self.quieted(granule_type(lane), active, terms, filler)
    }

    /// Combines the granules, and then the two halves of what is left until that is one lane.
    fn folded(&mut self, combine: Binary<Vector>, lane: Size, granules: &[Vector]) -> Vector {
        let ty = granule_type(lane);
        let mut all = granules[1..self.granules()]
            .iter()
            .fold(granules[0], |all, own| self.on_any_lanes(combine, ty, all, *own));
        for log2 in (lane.log2()..Size::Q128.log2()).rev() {
            let upper = self.ir.apply(op::VectorFunnel(1 << log2), BYTES, (all, all));
            all = self.on_any_lanes(combine, ty, all, upper);
        }
        self.ir.apply(op::ClearUpper, Type::scalar(lane), all)
    }

    fn combine_lanes(&mut self, combine: Binary<Vector>, identity: i128) -> Vector {
        let terms = self.pieces(|this, granule| this.active_terms(granule, identity as u64));
        self.folded(combine, self.lane_size(), &terms)
    }

    /// The sum has 64 bits, whatever the lanes have.
    fn add_lanes(&mut self) -> Vector {
        let add_pairs = op::AddPairsLong(self.sign_at(16));
        let sums = self.pieces(|this, granule| {
            let terms = this.active_terms(granule, 0);
            (this.lane_size().log2() + 1..=Size::D64.log2()).fold(terms, |terms, log2| {
                this.ir.apply(add_pairs, granule_type(Size::from_log2(log2)), terms)
            })
        });
        self.folded(op::VectorAdd, Size::D64, &sums)
    }

    /// How many lanes are true in all of these predicates.
    fn true_lanes(&mut self, predicates: &[Field]) -> Int {
        let lane = self.lane_size();
        let counts = self.pieces(|this, granule| {
            let ones = this.splat(granule_type(lane), 1);
            predicates.iter().fold(ones, |ones, field| {
                let predicate = this.governing(*field, granule, lane);
                this.and(ones, predicate)
            })
        });
        let bytes = counts[1..self.granules()]
            .iter()
            .fold(counts[0], |sum, own| self.ir.apply(op::VectorAdd, BYTES, (sum, *own)));
        let total = self.ir.apply(op::ReduceLong(Sign::Unsigned), BYTES, bytes);
        self.ir.apply(op::ExtractLane(0), granule_type(Size::H16), total)
    }

    fn count_true_lanes(&mut self) {
        let count = self.true_lanes(&[field::PG4, field::PN]);
        self.set_x(self.word.rd(), Type::I64, count);
    }

    fn add_true_lanes(&mut self) {
        const DECREMENTS: Field = Field::bit(16);
        let step = if self.word.has(DECREMENTS) { op::Sub } else { op::Add };
        let operands = (self.x(self.word.rd()), self.true_lanes(&[field::PN]));
        let result = self.ir.apply(step(Modifier::NONE), Type::I64, operands);
        self.set_x(self.word.rd(), Type::I64, result);
    }
}
