//! Every fixed rearrangement of bytes, by one matcher.
//!
//! Evaluating an operation on bytes that hold their own positions shows where each byte of its
//! result comes from. That pattern is then matched to the shortest host code, whichever operation
//! it came from.

use std::array::from_fn;

use super::instructions::{Source, UNPACK_HIGH, UNPACK_LOW, extend, words};
use super::{Lowering, T1, T2};
use crate::host::x64::encode::vector::forms::*;
use crate::host::x64::encode::{VectorForm, Xmm};
use crate::ir::lanes::{Sign, splat};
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
    /// The pattern in which `source` gives the lane that each lane comes from, or `None` for zero.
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

    /// The pattern of just the bytes that come from one source. The rest are zero.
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

    /// The one instruction, and its immediate, that gives this pattern from the two sources in this
    /// order.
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
        // In `vpalignr` the first source is the high half.
        let skipped = self.0[0] % SECOND;
        if self.0 == from_fn(|byte| (skipped + byte as u8) ^ SECOND) {
            return Some((VPALIGNR, Some(skipped)));
        }
        match self.lanes()? {
            picked @ [0..4, 0..4, 4..8, 4..8] => {
                Some((VSHUFPS, Some(words(picked.map(|word| word % 4)))))
            }
            _ => None,
        }
    }

    /// The shift within lanes, and its amount, that puts each byte of one source where this has
    /// it. The bytes that this makes zero may come out as anything.
    fn as_shift(self) -> Option<(VectorForm, u32)> {
        let shifts = [(VPSLLD, 4, -2), (VPSRLD, 4, 2), (VPSLLQ, 8, -4), (VPSRLQ, 8, 4)];
        let fits = |(_, lane, distance): &(VectorForm, i32, i32)| {
            (0..).zip(self.0).filter(|(_, place)| *place != NOWHERE).all(|(byte, place)| {
                i32::from(place) == byte + distance && i32::from(place) / lane == byte / lane
            })
        };
        shifts.into_iter().find(fits).map(|(form, _, distance)| (form, 8 * distance.unsigned_abs()))
    }

    /// The lane size, if this takes every other byte or halfword of both sources, and whether it
    /// takes the odd ones.
    fn as_unzip(self) -> Option<(Size, bool)> {
        let cases = [(Size::B8, false), (Size::B8, true), (Size::H16, false), (Size::H16, true)];
        cases.into_iter().find(|&(lane, is_odd)| {
            self == Self::of_lanes(lane, |index| Some(2 * index + u32::from(is_odd)))
        })
    }

    /// The immediate of `vinsertps`, if one word comes from the second source, and each other word
    /// is either zero or the first source's word in the same place.
    fn as_insertion(self) -> Option<u8> {
        let words: [_; 4] =
            from_fn(|word| Some(self.0[4 * word]).filter(|place| *place != NOWHERE));
        let words = words.map(|place| place.map(|place| place / 4));
        let to = words.iter().position(|word| matches!(word, Some(4..)))?;
        let is_whole =
            self == Self::of_lanes(Size::S32, |word| words[word as usize].map(u32::from));
        let stays = |word: usize| word == to || words[word].is_none_or(|from| from == word as u8);
        let zeros: u8 = (0..4).map(|word| u8::from(words[word].is_none()) << word).sum();
        (is_whole && (0..4).all(stays)).then_some((words[to]? % 4) << 6 | (to as u8) << 4 | zeros)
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

    /// Rearranges the bytes of two sources. Uses `T1` and `T2`, of which neither may be a source.
    fn shuffle(&mut self, to: Xmm, [first, second]: [Source; 2], pattern: Pattern) -> Xmm {
        if first == second || !pattern.reads(0) || !pattern.reads(1) {
            let source = if pattern.reads(0) { first } else { second };
            return self.permute(to, source, pattern.map(|place| place % SECOND));
        }
        let orders =
            [(first, second, pattern), (second, first, pattern.map(|place| place ^ SECOND))];
        let can_blend = !self.has_512_bits();
        if let Some(blend) = pattern
            .blend()
            .filter(|_| can_blend && pattern.is_in_place(0) && pattern.is_in_place(1))
        {
            return self.blend_lanes(to, [first, second], blend);
        }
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
            if let Some(immediate) = pattern.as_insertion().filter(|_| !self.is_wide()) {
                let (kept, moved) = (self.in_register(kept, T1), self.in_register(moved, T2));
                return self.binary_imm(VINSERTPS, to, kept, moved, immediate);
            }
        }
        for (kept, moved, pattern) in orders {
            if let Some((blend, mask)) =
                pattern.blend().filter(|_| can_blend && pattern.is_in_place(0))
            {
                let moved = match pattern.part(1).as_shift() {
                    Some((form, bits)) => {
                        let moved = self.in_register(moved, T2);
                        self.shift(form, T2, moved, bits)
                    }
                    // The blend drops what the first source's lanes pick here.
                    None => self.permute(T2, moved, pattern.map(|place| place % SECOND)),
                };
                return self.blend_lanes(to, [moved.into(), kept], (blend, !mask));
            }
        }
        if let Some((lane, is_odd)) = pattern.as_unzip() {
            return self.unzip(to, [first, second], lane, is_odd);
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

    /// A blend has no EVEX form, so a high register goes through a scratch one. The first source
    /// may be `T2`.
    fn blend_lanes(
        &mut self,
        to: Xmm,
        sources: [Source; 2],
        (form, mask): (VectorForm, u8),
    ) -> Xmm {
        let first = sources[0].register().filter(|first| !first.needs_evex());
        let first = first.unwrap_or_else(|| self.copy(T2, sources[0]));
        let second =
            if sources[1].needs_evex() { self.copy(T1, sources[1]).into() } else { sources[1] };
        let blended =
            self.binary_imm(form, if to.needs_evex() { T1 } else { to }, first, second, mask);
        self.copy(to, blended)
    }

    /// Masks or shifts the wanted lanes into the low halves of wider ones, and packs those. That
    /// takes one shuffle, and some hosts have only one unit for them.
    fn unzip(&mut self, to: Xmm, sources: [Source; 2], lane: Size, is_odd: bool) -> Xmm {
        let wide = lane.doubled();
        let [low, high] = [(T1, sources[0]), (T2, sources[1])].map(|(spare, source)| {
            let source = self.in_register(source, spare);
            match is_odd {
                true => self.shift_right(Sign::Unsigned, wide, spare, source, lane.bits()),
                false => self.binary(VPAND, spare, source, splat(wide, lane.mask())),
            }
        });
        self.binary([VPACKUSWB, VPACKUSDW][lane as usize], to, low, high)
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
            .filter(|_| !self.is_wide())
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
