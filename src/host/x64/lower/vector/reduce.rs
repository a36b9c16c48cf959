//! Operations that combine the lanes of one vector.

use super::instructions::{ADD, ZEROS, max, min, words};
use super::shuffle::Pattern;
use super::{Lowering, T0, T1, T2};
use crate::host::x64::encode::vector::forms::*;
use crate::host::x64::encode::{VectorForm, Xmm};
use crate::ir::lanes::{Reduction, Sign, splat};
use crate::ir::{Opcode, Size};

fn combining(reduction: Reduction, lane: Size) -> VectorForm {
    match reduction {
        Reduction::Add => ADD.of(lane),
        Reduction::SignedMin | Reduction::UnsignedMin => min(reduction.sign(), lane),
        Reduction::SignedMax | Reduction::UnsignedMax => max(reduction.sign(), lane),
    }
}

impl Lowering<'_> {
    pub(super) fn pairwise(&mut self) {
        let ([first, second], ty, lane) = (self.registers(), self.op.ty, self.lane);
        let (combine, count) =
            (combining(self.op.detail(), lane), Size::Q128.bytes() / lane.bytes());
        let reduction: Reduction = self.op.detail();
        if ty.width() == Size::Q128 && lane < Size::S32 && reduction == Reduction::UnsignedMin {
            // The zero that is shifted in wins each odd lane, so the pairs' minima are ready to
            // pack.
            let mut minima = |spare, source| {
                let odd =
                    self.shift_right(Sign::Unsigned, lane.doubled(), spare, source, lane.bits());
                self.binary(combine, spare, source, odd)
            };
            let low = minima(T0, first);
            let high = if first == second { low } else { minima(T1, second) };
            self.binary([VPACKUSWB, VPACKUSDW][lane as usize], self.result, low, high);
            return;
        }
        let [even, odd] = if ty.width() == Size::Q128 && lane == Size::S32 {
            [(T0, [0, 2, 0, 2]), (T1, [1, 3, 1, 3])]
                .map(|(to, at)| self.binary_imm(VSHUFPS, to, first, second, words(at)))
        } else if lane == Size::D64 {
            [
                self.binary(VPUNPCKLQDQ, T0, first, second),
                self.binary(VPUNPCKHQDQ, T1, first, second),
            ]
        } else if ty.width() == Size::Q128 && first != second {
            let evens_then_odds =
                Pattern::of_lanes(lane, |index| Some(2 * index % count + 2 * index / count));
            let [low, high] = [
                self.permute(T1, first, evens_then_odds),
                self.permute(T2, second, evens_then_odds),
            ];
            [self.binary(VPUNPCKLQDQ, T0, low, high), self.binary(VPUNPCKHQDQ, T1, low, high)]
        } else {
            // One register holds every pair.
            let pairs =
                if first == second { first } else { self.binary(VPUNPCKLQDQ, T0, first, second) };
            let odd = self.shift(VPSRLQ, T1, pairs, lane.bits());
            let combined = self.binary(combine, T0, pairs, odd);
            let period = if first == second { ty.lanes() } else { count };
            let evens =
                Pattern::of_lanes(lane, |index| (index < ty.lanes()).then_some(2 * index % period));
            self.permute(self.result, combined, evens);
            return;
        };
        self.binary(combine, self.result, even, odd);
    }

    /// Folds the vector in half until one lane is left.
    pub(super) fn reduce(&mut self) {
        let ([source], result) = (self.registers(), self.result);
        let (reduction, sign) = match self.op.opcode {
            Opcode::Reduce => (self.op.detail(), Sign::Unsigned),
            _ => (Reduction::Add, self.op.detail()),
        };
        let (lane, mut partial) =
            if (reduction, sign, self.lane) == (Reduction::Add, Sign::Unsigned, Size::B8) {
                (Size::D64, self.binary(VPSADBW, result, source, ZEROS))
            } else if self.op.opcode == Opcode::ReduceLong {
                (self.lane.doubled(), self.add_pairs_long(sign, self.lane, source))
            } else {
                (self.lane, source)
            };
        for step in (lane.log2()..self.op.ty.width().log2()).rev() {
            let upper = self.shift(VPSRLDQ, T0, partial, 1 << step);
            partial = self.binary(combining(reduction, lane), result, partial, upper);
        }
    }

    pub(super) fn lower_add_pairs_long(&mut self) {
        let [source] = self.registers();
        self.add_pairs_long(self.op.detail(), self.lane.halved(), source);
    }

    fn add_pairs_long(&mut self, sign: Sign, narrow: Size, source: Xmm) -> Xmm {
        let (wide, ones, result) = (narrow.doubled(), splat(narrow, 1), self.result);
        match (sign, narrow) {
            (Sign::Unsigned, Size::B8) => self.binary(VPMADDUBSW, result, source, ones),
            (Sign::Signed, Size::B8) => {
                let ones = self.copy(T0, ones);
                self.binary(VPMADDUBSW, result, ones, source)
            }
            (Sign::Signed, Size::H16) => self.binary(VPMADDWD, result, source, ones),
            (Sign::Signed, _) => {
                let odd = self.shift(VPSRLQ, T1, source, narrow.bits());
                let [even, odd] =
                    [self.binary(VPMULDQ, T0, source, ones), self.binary(VPMULDQ, T1, odd, ones)];
                self.binary(VPADDQ, result, even, odd)
            }
            (Sign::Unsigned, _) => {
                let even = self.binary(VPAND, T0, source, splat(wide, narrow.mask()));
                let odd = self.shift_right(sign, wide, T1, source, narrow.bits());
                self.binary(ADD.of(wide), result, even, odd)
            }
        }
    }
}
