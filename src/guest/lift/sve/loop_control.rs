//! The instructions that count a loop's lanes or end it: `while` and `cterm`.

use super::Pieces;
use crate::guest::lift::flags::{C, N, V, Z};
use crate::guest::lift::simd::shapes::BYTES;
use crate::guest::lift::{Lifter, encodings};
use crate::guest::scalable::GRANULE_BYTES;
use crate::guest::word::Field;
use crate::guest::word::field::PD;
use crate::ir::lanes::Comparison::Greater;
use crate::ir::typed::{Int, op};
use crate::ir::{Alternative, Condition, Modifier, Op, Shift, Size, Type};

const PLAIN: Modifier = Modifier::NONE;
const UNSIGNED: Field = Field::bit(11);
/// Picks `whilele` over `whilelt`, `whilegt` over `whilege`, `whilerw` over `whilewr`, and
/// `ctermne` over `ctermeq`.
const VARIANT: Field = Field::bit(4);

encodings! { self, Sve, [SetsFlags];
    WhileUp "00100101 xx 1 X 000 xu1 X e pppp" => self.while_up();
    WhileDown "00100101 xx 1 X 000 xu0 X e pppp" if Sve2 => self.while_down();
    WhileApart "00100101 xx 1 X 001100 X r pppp" if Sve2 => self.while_apart();
    Cterm "00100101 1x 1 X 001000 X x 0000" [ReadsFlags] => self.terminate();
}

impl Lifter<'_> {
    /// The predicate whose first `count` lanes are true. It compares the count with each lane's
    /// number, as signed bytes, so a long vector is done in runs of 64 lanes.
    pub(super) fn leading_lanes(&mut self, count: Int) -> Pieces {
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
                    let run = this.ir.int(RUN as u64);
                    let in_run = this.lesser(rest, run);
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

    /// Sets as many lanes as fit between two addresses. If not one fits, or the accesses cannot
    /// conflict, it sets them all.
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
        let (old, n, v) = (self.nzcv(), self.ir.int(N), self.ir.int(V));
        let carry_to_v = Modifier::new(Shift::Lsr, (C / V).ilog2());
        let no_carry = self.ir.apply(op::AndNot(carry_to_v), Type::I32, (v, old));
        let ends = if self.word.has(VARIANT) { Condition::Ne } else { Condition::Eq };
        let (a, b) = self.sources();
        let parts = (self.masked(old, Z | C), self.pick(ty, (a, ends, b), n, no_carry));
        let new = self.ir.apply(op::Or(PLAIN), Type::I32, parts);
        self.set_nzcv(new);
    }
}
