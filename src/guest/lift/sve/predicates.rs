//! The instructions that make predicates: compares, loop conditions and logic.

use super::Source::{self, *};
use super::{Pieces, granule_type};
use crate::guest::lift::simd::shapes::BYTES;
use crate::guest::lift::{Lifter, encodings};
use crate::guest::scalable::{FFR, GRANULE_BYTES, pattern_count};
use crate::guest::word::Field;
use crate::guest::word::field::{PD, PG, PG4, PM, PN};
use crate::ir::lanes::Comparison::{self, *};
use crate::ir::typed::{Int, Vector, op};
use crate::ir::{Alternative, Condition, Modifier, Op, Shift, Size, Type};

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

    Cmphs "00100100 xx 0 Z 000 ggg Z x pppp" [SetsFlags]
        => self.compare_lanes([HigherOrSame, Higher], [N, M]);
    Cmpge "00100100 xx 0 Z 100 ggg Z x pppp" [SetsFlags]
        => self.compare_lanes([GreaterOrEqual, Greater], [N, M]);
    Cmpeq "00100100 xx 0 Z 101 ggg Z x pppp" [SetsFlags] => self.compare_lanes([Equal; 2], [N, M]);
    CmphsImmediate "00100100 xx 1 xxxxxxx 0 ggg Z x pppp" [SetsFlags]
        => self.compare_lanes([HigherOrSame, Higher], [N, self.unsigned_bound()]);
    CmploImmediate "00100100 xx 1 xxxxxxx 1 ggg Z x pppp" [SetsFlags]
        => self.compare_lanes([Higher, HigherOrSame], [self.unsigned_bound(), N]);
    CmpgeImmediate "00100101 xx 0 xxxxx 000 ggg Z x pppp" [SetsFlags]
        => self.compare_lanes([GreaterOrEqual, Greater], [N, self.signed_bound()]);
    CmpltImmediate "00100101 xx 0 xxxxx 001 ggg Z x pppp" [SetsFlags]
        => self.compare_lanes([Greater, GreaterOrEqual], [self.signed_bound(), N]);
    CmpeqImmediate "00100101 xx 0 xxxxx 100 ggg Z x pppp" [SetsFlags]
        => self.compare_lanes([Equal; 2], [N, self.signed_bound()]);

    WhileUp "00100101 xx 1 X 000 xu1 X e pppp" [SetsFlags] => self.while_up();
    WhileDown "00100101 xx 1 X 000 xu0 X e pppp" [SetsFlags] if Sve2 => self.while_down();
    WhileApart "00100101 xx 1 X 001100 X r pppp" [SetsFlags] if Sve2 => self.while_apart();
    Cterm "00100101 1x 1 X 001000 X x 0000" [ReadsFlags, SetsFlags] => self.terminate();
}

/// Of a compare, picks the second comparison. Of a `while`, says whether equality holds too.
const VARIANT: Field = Field::bit(4);
/// Of a `while`.
const UNSIGNED: Field = Field::bit(11);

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
        let kind = [23, 9, 4].map(|bit| self.word.has(Field::bit(bit)));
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

    fn predicate_bits(&mut self, granules: &[Vector]) -> Int {
        (0..).step_by(GRANULE_BYTES).zip(granules).fold(Int::ZERO, |bits, (position, granule)| {
            let own = self.ir.apply(op::SignBits, BYTES, *granule);
            self.ir.apply(op::Or(Modifier::new(Shift::Lsl, position)), Type::I64, (bits, own))
        })
    }

    /// `chosen` if `a` and `b` compare so, and else `otherwise`. It changes the flags.
    pub(in crate::guest::lift) fn pick(
        &mut self,
        ty: Type,
        (a, condition, b): (Int, Condition, Int),
        chosen: Int,
        otherwise: Int,
    ) -> Int {
        self.ir.apply(op::Compare(PLAIN), ty, (a, b));
        self.ir.apply(op::Select(condition, Alternative::Same), Type::I64, (chosen, otherwise))
    }

    /// All ones if `a` is less than `b`, both being positive, and otherwise zero.
    fn less_mask(&mut self, a: Int, b: Int) -> Int {
        let difference = self.ir.apply(op::Sub(PLAIN), Type::I64, (a, b));
        self.modified(Type::I64, difference, Shift::Asr, 63)
    }

    fn blended(&mut self, mask: Int, chosen: Int, otherwise: Int) -> Int {
        let unlike = self.ir.apply(op::Xor(PLAIN), Type::I64, (chosen, otherwise));
        let changed = self.ir.apply(op::And(PLAIN), Type::I64, (unlike, mask));
        self.ir.apply(op::Xor(PLAIN), Type::I64, (otherwise, changed))
    }

    /// `PredTest`: sets N if the first active lane is true, Z if none is, and C if the last is
    /// not. `result` has no bits outside `governing`.
    ///
    /// Only the last operation touches the flags, so all of this vanishes if they are dead. It
    /// compares the true bits, inverted if the first lane is one, with minus one if the last is.
    fn test_predicate(&mut self, governing: &Pieces, result: &Pieces) {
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

    /// The lesser of a signed value and a limit, found without the flags.
    pub(in crate::guest::lift) fn at_most(&mut self, value: Int, limit: i64) -> Int {
        let excess = self.plus(value, -limit);
        let shortfall =
            self.ir.apply(op::And(Modifier::new(Shift::Asr, 63)), Type::I64, (excess, excess));
        self.plus(shortfall, limit)
    }

    /// The predicate whose first `count` lanes are true. It compares the count with each lane's
    /// number, as signed bytes, so a long vector is done in runs of 64 lanes.
    fn leading_lanes(&mut self, count: Int) -> Pieces {
        const RUN: usize = 64;
        let (lane, mut counts) = (self.lane_size(), None);
        self.pieces(|this, granule| {
            let first = (granule * GRANULE_BYTES) >> lane.log2();
            let counts = *match first % RUN {
                0 if this.lane_count(lane) > RUN => {
                    let rest = this.plus(count, -(first as i64));
                    let rest = this.ir.apply(
                        op::AndNot(Modifier::new(Shift::Asr, 63)),
                        Type::I64,
                        (rest, rest),
                    );
                    let in_run = this.at_most(rest, RUN as i64);
                    counts.insert(this.broadcast(Size::B8, in_run))
                }
                _ => counts.get_or_insert_with(|| this.broadcast(Size::B8, count)),
            };
            let numbers = this.constant_bytes(|byte| match byte % lane.bytes() {
                0 => (first % RUN) as u32 + byte / lane.bytes(),
                _ => i8::MAX as u32,
            });
            this.ir.apply(op::VectorCompare(Greater), BYTES, (counts, numbers))
        })
    }

    /// How many lanes a `while` sets, when it steps from `low` to `high`. `limit` is the operand
    /// that does not move, and `end` the last unsigned value in the direction of the steps.
    fn lanes_between(&mut self, [low, high, limit]: [Int; 3], is_inclusive: bool, end: u64) -> Int {
        let ty = self.counter_type();
        let lanes = self.lane_count(self.lane_size()) as u64;
        let (all, enough) = (self.ir.int(lanes), self.ir.int(lanes - u64::from(is_inclusive)));
        let span = self.ir.apply(op::Sub(PLAIN), ty, (high, low));
        let mut count = self.plus(span, is_inclusive.into());
        count = self.pick(ty, (span, Condition::Cc, enough), count, all);
        let is_unsigned = self.word.has(UNSIGNED);
        if is_inclusive {
            // No step can pass a limit at the end of the range, since it wraps around.
            let end =
                self.ir.int((end ^ u64::from(!is_unsigned) << (ty.bits() - 1)) & ty.width().mask());
            count = self.pick(ty, (limit, Condition::Eq, end), all, count);
        }
        let holds = [[Condition::Lt, Condition::Le], [Condition::Cc, Condition::Ls]];
        self.pick(
            ty,
            (low, holds[usize::from(is_unsigned)][usize::from(is_inclusive)], high),
            count,
            Int::ZERO,
        )
    }

    /// Sets Pd to `count` leading lanes. One compare gives its flags, so that a loop's branch can
    /// use the host's: minus the count against zero, or against minus one if all lanes are true.
    fn set_leading(&mut self, count: Int) {
        let result = self.leading_lanes(count);
        self.set_pieces(self.predicate_slot(PD), &result);
        let negated = self.ir.apply(op::Sub(PLAIN), Type::I64, (Int::ZERO, count));
        let spare = self.plus(negated, self.lane_count(self.lane_size()) as i64 - 1);
        let is_full = self.modified(Type::I64, spare, Shift::Asr, 63);
        self.ir.apply(op::Compare(PLAIN), Type::I64, (negated, is_full));
    }

    fn counter_type(&self) -> Type {
        const WIDE: Field = Field::bit(12);
        if self.word.has(WIDE) { Type::I64 } else { Type::I32 }
    }

    /// Tests whether the operands of a `while` are in order, and at least a vector's lanes apart.
    pub(super) fn test_for_full_while(&mut self) -> Op {
        const COUNTS_UP: Field = Field::bit(10);
        let ((start, limit), ty) = (self.sources(), self.counter_type());
        let ends = if self.word.has(COUNTS_UP) { (limit, start) } else { (start, limit) };
        let span = self.ir.apply(op::SubFlags(PLAIN), ty, ends);
        let is_ordered = if self.word.has(UNSIGNED) { Condition::Cs } else { Condition::Ge };
        let span = self.ir.apply(op::Select(is_ordered, Alternative::Same), ty, (span, Int::ZERO));
        let lanes = self.ir.int(self.lane_count(self.lane_size()) as u64);
        self.ir.apply(op::Compare(PLAIN), ty, (span, lanes));
        op::BranchIf(Condition::Cs).on(Type::I64, ())
    }

    /// In the fast copy of a loop, lifts a `while` that sets every lane, and returns true.
    fn while_is_full(&mut self) -> bool {
        let Some(knowledge) = &mut self.knowledge else { return false };
        knowledge.is_full_while = true;
        self.set_all_true(self.predicate_slot(PD), self.lane_size());
        // Zero minus one sets N alone.
        self.ir.apply(op::Compare(PLAIN), Type::I64, (Int::ZERO, Int::ONE));
        true
    }

    fn while_up(&mut self) {
        if self.while_is_full() {
            return;
        }
        let (start, limit) = self.sources();
        let count = self.lanes_between([start, limit, limit], self.word.has(VARIANT), u64::MAX);
        self.set_leading(count);
    }

    fn while_down(&mut self) {
        if self.while_is_full() {
            return;
        }
        let ((start, limit), lane) = (self.sources(), self.lane_size());
        let count = self.lanes_between([limit, start, limit], !self.word.has(VARIANT), 0);
        let lanes = self.ir.int(self.lane_count(lane) as u64);
        let skipped = self.ir.apply(op::Sub(PLAIN), Type::I64, (lanes, count));
        let (below, all_true) = (self.leading_lanes(skipped), self.all_true(lane));
        let result = self.pieces(|this, granule| this.xor(below[granule], all_true));
        self.set_pieces(self.predicate_slot(PD), &result);
        self.test_predicate(&[all_true; _], &result);
    }

    /// As many lanes as fit between two addresses. If none does, or they cannot conflict, that is
    /// all of them.
    fn while_apart(&mut self) {
        let ((first, second), lane, ty) = (self.sources(), self.lane_size(), Type::I64);
        let [ahead, behind] =
            [(second, first), (first, second)].map(|pair| self.ir.apply(op::Sub(PLAIN), ty, pair));
        let otherwise = if self.word.has(VARIANT) { behind } else { Int::ZERO };
        let bytes = self.pick(ty, (first, Condition::Cc, second), ahead, otherwise);
        let distance = self.modified(ty, bytes, Shift::Lsr, lane.log2());
        let all = self.ir.int(self.lane_count(lane) as u64);
        let fitting = self.pick(ty, (distance, Condition::Cc, all), distance, all);
        let count = self.pick(ty, (distance, Condition::Eq, Int::ZERO), all, fitting);
        self.set_leading(count);
    }

    /// Sets N if the loop is to end, and otherwise V if C is clear.
    fn terminate(&mut self) {
        const WIDE: Field = Field::bit(22);
        let ty = if self.word.has(WIDE) { Type::I64 } else { Type::I32 };
        let flags = self.ir.apply(op::ReadFlags, Type::I32, ());
        let (z_and_c, n, v) =
            (self.masked(flags, 0b0110 << 28), self.ir.int(1 << 31), self.ir.int(1 << 28));
        let no_carry =
            self.ir.apply(op::AndNot(Modifier::new(Shift::Lsr, 1)), Type::I32, (v, flags));
        let (condition, (a, b)) =
            (if self.word.has(VARIANT) { Condition::Ne } else { Condition::Eq }, self.sources());
        let n_or_v = self.pick(ty, (a, condition, b), n, no_carry);
        let nzcv = self.ir.apply(op::Or(PLAIN), Type::I32, (z_and_c, n_or_v));
        self.ir.apply(op::WriteFlags, Type::I32, nzcv);
    }
}
