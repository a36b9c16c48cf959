//! The instructions that set, combine, break and test predicates.

use super::{Pieces, granule_type};
use crate::guest::lift::simd::shapes::BYTES;
use crate::guest::lift::{Lifter, encodings};
use crate::guest::scalable::{FFR, GRANULE_BYTES, pattern_count};
use crate::guest::word::Field;
use crate::guest::word::field::{PD, PG4, PM, PN};
use crate::ir::lanes::Comparison::Test;
use crate::ir::typed::{Int, Vector, op};
use crate::ir::{Modifier, Shift, Size, Type};

/// The bits of this many granules of a predicate fit one integer, and leave it positive.
const GRANULES_PER_WORD: usize = 2;
const PLAIN: Modifier = Modifier::NONE;

encodings! { self, Sve, [];
    Ptrue "00100101 xx 011000 111000 xxxxx 0 pppp" => _ = self.set_pattern();
    Ptrues "00100101 xx 011001 111000 xxxxx 0 pppp" [SetsFlags] => self.test_pattern();
    Pfalse "00100101 00 011000 111001 000000 pppp"
        => self.assign(self.predicate_slot(PD), |this, _| this.ir.vector(0));
    Ptest "00100101 01 010000 11 gggg 0 pppp 00000" [SetsFlags]
        => self.test_under(PG4, self.predicate_slot(PN), None);
    Logic "00100101 x0 00 pppp 01 gggg x pppp x pppp" => self.predicate_logic(false);
    TestedLogic "00100101 n1 00 pppp 01 gggg m pppp m pppp" [SetsFlags]
        => self.predicate_logic(true);

    Brk "00100101 b0 010000 01 gggg 0 pppp x pppp" => _ = self.break_at_first();
    Brks "00100101 b1 010000 01 gggg 0 pppp 0 pppp" [SetsFlags] => self.test_break();
    Setffr "00100101 00 101100 1001 000 0000 00000"
        => self.assign(FFR, |this, _| this.all_true(Size::B8));
    Wrffr "00100101 00 101000 1001 000 pppp 00000"
        => self.copy_predicate(self.predicate_slot(PN), FFR);
    Rdffr "00100101 00 011001 1111 000 00000 pppp"
        => self.copy_predicate(FFR, self.predicate_slot(PD));
    RdffrUnder "00100101 00 011000 1111 000 gggg 0 pppp" => self.read_ffr_under();
    Rdffrs "00100101 01 011000 1111 000 gggg 0 pppp" [SetsFlags]
        => self.test_under(PN, FFR, Some(self.predicate_slot(PD)));
}

impl Lifter<'_> {
    /// A granule of the predicate whose lanes of this size are all true.
    pub(super) fn all_true(&mut self, lane: Size) -> Vector {
        self.splat(granule_type(lane), u8::MAX.into())
    }

    fn predicate_pieces(&mut self, slot: u32) -> Pieces {
        self.pieces(|this, granule| this.piece(slot, granule))
    }

    fn copy_predicate(&mut self, from: u32, to: u32) {
        self.assign(to, |this, granule| this.piece(from, granule));
    }

    fn set_pattern(&mut self) -> Pieces {
        let lane = self.lane_size();
        let count = pattern_count(self.word.rn(), self.lane_count(lane));
        if count == self.lane_count(lane) {
            self.set_all_true(self.predicate_slot(PD), lane);
            return [self.all_true(lane); _];
        }
        let count = self.ir.int(count as u64);
        let result = self.leading_lanes(count);
        self.set_pieces(self.predicate_slot(PD), &result);
        result
    }

    fn test_pattern(&mut self) {
        let result = self.set_pattern();
        self.test_predicate(&result, &result);
    }

    fn governed(&mut self, governing: &Pieces, slot: u32) -> Pieces {
        self.pieces(|this, granule| {
            let tested = this.piece(slot, granule);
            this.and(tested, governing[granule])
        })
    }

    fn read_ffr_under(&mut self) {
        let governing = self.predicate_pieces(self.predicate_slot(PN));
        let result = self.governed(&governing, FFR);
        self.set_pieces(self.predicate_slot(PD), &result);
    }

    fn test_under(&mut self, governing: Field, slot: u32, target: Option<u32>) {
        let governing = self.predicate_pieces(self.predicate_slot(governing));
        let result = self.governed(&governing, slot);
        target.inspect(|target| self.set_pieces(*target, &result));
        self.test_predicate(&governing, &result);
    }

    fn predicate_logic(&mut self, sets_flags: bool) {
        const OP: Field = Field::bit(23);
        const O2: Field = Field::bit(9);
        const O3: Field = Field::bit(4);
        let kind = [OP, O2, O3].map(|bit| self.word.has(bit));
        let governing = self.predicate_pieces(self.predicate_slot(PG4));
        let result = self.pieces(|this, granule| {
            let [a, b] = [PN, PM].map(|field| this.piece(this.predicate_slot(field), granule));
            let (combine, inverts) = match kind {
                [false, false, false] => (op::VectorAnd, false),
                [false, false, true] => (op::VectorAndNot, false),
                [false, true, false] => (op::VectorXor, false),
                [false, true, true] => return this.select(governing[granule], a, b),
                [true, false, false] => (op::VectorOr, false),
                [true, false, true] => (op::VectorOrNot, false),
                [true, true, false] => (op::VectorOr, true),
                [true, true, true] => (op::VectorAnd, true),
            };
            let combined = this.ir.apply(combine, BYTES, (a, b));
            this.ir.apply(
                if inverts { op::VectorAndNot } else { op::VectorAnd },
                BYTES,
                (governing[granule], combined),
            )
        });
        self.set_pieces(self.predicate_slot(PD), &result);
        if sets_flags {
            self.test_predicate(&governing, &result);
        }
    }

    fn predicate_bits(&mut self, granules: &[Vector]) -> Int {
        (0..).step_by(GRANULE_BYTES).zip(granules).fold(Int::ZERO, |bits, (position, granule)| {
            let own = self.ir.apply(op::SignBits, BYTES, *granule);
            self.ir.apply(op::Or(Modifier::new(Shift::Lsl, position)), Type::I64, (bits, own))
        })
    }

    fn blended(&mut self, mask: Int, chosen: Int, otherwise: Int) -> Int {
        let unlike = self.ir.apply(op::Xor(PLAIN), Type::I64, (chosen, otherwise));
        let changed = self.ir.apply(op::And(PLAIN), Type::I64, (unlike, mask));
        self.ir.apply(op::Xor(PLAIN), Type::I64, (otherwise, changed))
    }

    /// `PredTest`: sets N if the first active lane is true, Z if none is, and C if the last is
    /// not. `result` has no bits outside `governing`.
    ///
    /// Only the last operation touches the flags, so all of this vanishes if they are dead. It is
    /// a compare. Its first operand is the true bits, inverted if the first lane is true, which
    /// gives N and Z. Its second is -1 if the last lane is true and otherwise 0, which gives C.
    pub(super) fn test_predicate(&mut self, governing: &Pieces, result: &Pieces) {
        let (count, ty) = (self.granules(), Type::I64);
        let [mut seen, mut any, mut first, mut last] = [Int::ZERO; 4];
        for start in (0..count).step_by(GRANULES_PER_WORD) {
            let word = start..count.min(start + GRANULES_PER_WORD);
            let [active, set] =
                [governing, result].map(|pieces| self.predicate_bits(&pieces[word.clone()]));
            // Negation keeps the lowest set bit, and flips those above it.
            let negated = self.ir.apply(op::Sub(PLAIN), ty, (Int::ZERO, active));
            let lowest = self.ir.apply(op::And(PLAIN), ty, (set, negated));
            let own_first = self.less_mask(Int::ZERO, lowest);
            // Whichever part has the highest active bit is the greater number.
            let clear = self.ir.apply(op::Xor(PLAIN), ty, (active, set));
            let own_last = self.less_mask(clear, set);
            if start == 0 {
                (first, last) = (own_first, own_last);
            } else {
                let [had_active, has_active] =
                    [seen, active].map(|bits| self.less_mask(Int::ZERO, bits));
                first = self.blended(had_active, first, own_first);
                last = self.blended(has_active, own_last, last);
            }
            [seen, any] =
                [(seen, active), (any, set)].map(|pair| self.ir.apply(op::Or(PLAIN), ty, pair));
        }
        let signed = self.ir.apply(op::Xor(PLAIN), ty, (any, first));
        self.ir.apply(op::Compare(PLAIN), ty, (signed, last));
    }

    /// Sets the active bytes of Pd up to the first that is true in Pn, with or without that one.
    /// Returns the governing predicate and the result.
    fn break_at_first(&mut self) -> (Pieces, Pieces) {
        const BEFORE: Field = Field::bit(23);
        const MERGES: Field = Field::bit(4);
        let (ty, target) = (Type::I64, self.predicate_slot(PD));
        let governing = self.predicate_pieces(self.predicate_slot(PG4));
        let found = self.governed(&governing, self.predicate_slot(PN));
        let (mut is_open, mut kept) = (self.ir.int(u64::MAX), governing[0]);
        let result = self.pieces(|this, granule| {
            let place = granule % GRANULES_PER_WORD;
            if place == 0 {
                let word = granule..this.granules().min(granule + GRANULES_PER_WORD);
                let hits = this.predicate_bits(&found[word]);
                let borrowed = this.plus(hits, -1);
                let upto = if this.word.has(BEFORE) { op::AndNot } else { op::Xor };
                let bits = this.ir.apply(upto(PLAIN), ty, (borrowed, hits));
                let bits = this.ir.apply(op::And(PLAIN), ty, (bits, is_open));
                kept = this.ir.apply(op::IntToVector, ty, bits);
                let stays_open = op::And(Modifier::new(Shift::Asr, 63));
                is_open = this.ir.apply(stays_open, ty, (is_open, borrowed));
            }
            let mask = this.predicate_of_bits(kept, place * GRANULE_BYTES);
            if this.word.has(MERGES) {
                let old = this.piece(target, granule);
                return this.select(governing[granule], mask, old);
            }
            this.and(governing[granule], mask)
        });
        self.set_pieces(target, &result);
        (governing, result)
    }

    fn test_break(&mut self) {
        let (governing, result) = self.break_at_first();
        self.test_predicate(&governing, &result);
    }

    /// The granule of a predicate whose bits start at bit `first` of a vector.
    pub(super) fn predicate_of_bits(&mut self, bits: Vector, first: usize) -> Vector {
        let spread = self.shuffled(bits, |byte| (first as u32 + byte) / 8);
        let own_bits = self.constant_bytes(|byte| 1 << (byte % 8));
        self.ir.apply(op::VectorCompare(Test), BYTES, (spread, own_bits))
    }
}
