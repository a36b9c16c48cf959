//! Every fixed rearrangement of bytes, by one matcher.
//!
//! Evaluating an operation on bytes that hold their own positions shows where each byte of its result comes from.
//! That pattern is then matched to the shortest host code, whichever operation it came from.

use std::array::from_fn;

use super::instructions::{Source, UNPACK_HIGH, UNPACK_LOW, extend, words};
use super::{Lowering, T1, T2};
use crate::host::x64::encode::vector::forms::*;
use crate::host::x64::encode::{VectorForm, Xmm};
use crate::ir::lanes::Sign;
use crate::ir::{Opcode, Size, eval};

/// Where a zero byte comes from, as `vpshufb` has it.
const NOWHERE: u8 = 0x80;
/// The position of the second source's first byte.
const SECOND: u8 = 16;
const LANE_SIZES: [Size; 4] = [Size::B8, Size::H16, Size::S32, Size::D64];

/// For each byte of the result, its position in two sources taken end to end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pattern([u8; 16]);

impl Pattern {
    /// From the source of each lane, in lanes. `None` is zero.
    pub fn of_lanes(lane: Size, source: impl Fn(u32) -> Option<u32>) -> Self {
        let place = |byte: u32| {
            Some(source(byte >> lane.log2())? << lane.log2() | byte & (lane.bytes() - 1))
        };
        Self(from_fn(|byte| place(byte as u32).map_or(NOWHERE, |place| place as u8)))
    }

    fn map(self, moved: impl Fn(u8) -> u8) -> Self {
        Self(self.0.map(|place| if place == NOWHERE { NOWHERE } else { moved(place) }))
    }

    fn reads(self, source: u8) -> bool {
        self.0.iter().any(|place| place / SECOND == source)
    }

    /// The part that one source gives.
    fn part(self, source: u8) -> Self {
        self.map(|place| if place / SECOND == source { place % SECOND } else { NOWHERE })
    }

    /// The source of each of `N` lanes, if all are moved whole.
    fn lanes<const N: usize>(self) -> Option<[u8; N]> {
        let lane = Size::from_log2((16 / N).ilog2());
        let sources: [u8; N] = from_fn(|index| self.0[index << lane.log2()] >> lane.log2());
        let is_whole = Self::of_lanes(lane, |index| Some(sources[index as usize].into())) == self;
        (is_whole && !self.0.contains(&NOWHERE)).then_some(sources)
    }

    /// The instruction that takes this from two sources, in this order, and its immediate.
    fn instruction(self) -> Option<(VectorForm, Option<u8>)> {
        for lane in LANE_SIZES {
            let count = u32::from(SECOND) >> lane.log2();
            for (forms, start) in [(UNPACK_LOW, 0), (UNPACK_HIGH, count / 2)] {
                let is_candidate = u32::from(self.0[0]) == start << lane.log2();
                if is_candidate
                    && self
                        == Self::of_lanes(lane, |index| Some(index % 2 * count + start + index / 2))
                {
                    return Some((forms.of(lane), None));
                }
            }
        }
        // The first source is the high one.
        let skipped = self.0[0] % SECOND;
        if self.0 == from_fn(|byte| (skipped + byte as u8) ^ SECOND) {
            return Some((VPALIGNR, Some(skipped)));
        }
        if let Some((form, mask)) =
            self.blend().filter(|_| self.is_in_place(0) && self.is_in_place(1))
        {
            return Some((form, Some(mask)));
        }
        match self.lanes()? {
            picked @ [0..4, 0..4, 4..8, 4..8] => {
                Some((VSHUFPS, Some(words(picked.map(|word| word % 4)))))
            }
            _ => None,
        }
    }

    fn is_in_place(self, source: u8) -> bool {
        (0..).zip(self.0).all(|(byte, place)| place / SECOND != source || place % SECOND == byte)
    }

    /// The blend, and its mask, that takes each byte from the source that this does.
    fn blend(self) -> Option<(VectorForm, u8)> {
        fn mask<const N: usize>(sources: [u8; N]) -> u8 {
            (0..N).map(|lane| (sources[lane] / N as u8) << lane).sum()
        }
        let by_words = self.lanes::<4>().map(|sources| (VPBLENDD, mask(sources)));
        by_words.or_else(|| Some((VPBLENDW, mask(self.lanes::<8>()?))))
    }
}

impl Lowering<'_> {
    pub(super) fn rearrange(&mut self) {
        let numbered = |first: u8| u128::from_le_bytes(from_fn(|byte| first + byte as u8 + 1));
        let [first, second, _] = self.args;
        let second_bits = match second {
            Source::Literal(indices) if self.op.opcode == Opcode::TableLookup => indices,
            Source::Literal(0) => 0,
            _ => numbered(SECOND),
        };
        let first_bits = if first == Source::Literal(0) { 0 } else { numbered(0) };
        let numbers =
            eval::evaluate(&self.op, [first_bits, second_bits, 0], 0, &mut 0).to_le_bytes();
        self.shuffle(
            self.result,
            [first, second],
            Pattern(numbers.map(|number| number.checked_sub(1).unwrap_or(NOWHERE))),
        );
    }

    /// Uses `T1` and `T2`, of which neither may be a source.
    fn shuffle(&mut self, to: Xmm, [first, second]: [Source; 2], pattern: Pattern) -> Xmm {
        if first == second || !pattern.reads(0) || !pattern.reads(1) {
            let source = if pattern.reads(0) { first } else { second };
            return self.permute(to, source, pattern.map(|place| place % SECOND));
        }
        let orders =
            [(first, second, pattern), (second, first, pattern.map(|place| place ^ SECOND))];
        for (first, second, pattern) in orders {
            if let Some((form, immediate)) = pattern.instruction() {
                let first = self.in_register(first, T1);
                return match immediate {
                    Some(immediate) => self.binary_imm(form, to, first, second, immediate),
                    None => self.binary(form, to, first, second),
                };
            }
        }
        for (kept, moved, pattern) in orders {
            if let Some((blend, mask)) = pattern.blend().filter(|_| pattern.is_in_place(0)) {
                // The blend drops what the first source's lanes pick here.
                let moved = self.permute(T2, moved, pattern.map(|place| place % SECOND));
                return self.binary_imm(blend, to, moved, kept, !mask);
            }
        }
        if pattern.0.iter().all(|place| place % SECOND < 8) {
            let first = self.in_register(first, T1);
            let both = self.binary(VPUNPCKLQDQ, T1, first, second);
            return self.permute(
                to,
                both,
                pattern.map(|place| place / SECOND * 8 + place % SECOND),
            );
        }
        let parts =
            [self.permute(T1, first, pattern.part(0)), self.permute(T2, second, pattern.part(1))];
        self.binary(VPOR, to, parts[0], parts[1])
    }

    /// Rearranges one source. Uses no other register.
    pub(super) fn permute(&mut self, to: Xmm, source: impl Into<Source>, pattern: Pattern) -> Xmm {
        let source = source.into();
        match pattern.lanes() {
            Some([0, 1, 2, 3]) => return self.copy(to, source),
            Some(picked) => return self.pick_words(to, source, picked),
            None => {}
        }
        // These keep the low lanes and put a zero after each.
        let is_extension = |lane| {
            pattern == Pattern::of_lanes(lane, |index| (index % 2 == 0).then_some(index / 2))
        };
        match LANE_SIZES
            .into_iter()
            .find(|lane| pattern.0[lane.bytes() as usize] == NOWHERE && is_extension(*lane))
        {
            Some(Size::D64) => self.unary(VMOVQ, to, source),
            Some(lane) => self.unary(extend(Sign::Unsigned, lane), to, source),
            None => {
                let source = self.in_register(source, to);
                self.binary(VPSHUFB, to, source, u128::from_le_bytes(pattern.0))
            }
        }
    }
}
