//! The steps of the SM3 hash (GB/T 32905) and the SM4 cipher (GB/T 32907).

use zerocopy::transmute;

use super::{Machine, Output};
use crate::guest::lift::routine_rows;
use crate::guest::word::Field;
use crate::ir::Size;

type Words = [u32; 4];

routine_rows! { self, Sm3;
    Sm3ss1 "11001110 010 V 0 V V =V" => self.granule().on_words(|_| self.sm3_rotation());
    Sm3tt "11001110 010 V 10 xx xx V +V" => self.granule().on_words(|_| self.sm3_round());
    Sm3partw1 "11001110 011 V 110000 V +V" => self.granule().on_words(|_| self.sm3_expand());
    Sm3partw2 "11001110 011 V 110001 V +V" => self.granule().on_words(|_| self.sm3_finish());
    Sm4e "11001110 110 00000 100001 V +V" if Sm4 => self.granule().sm4_encrypt();
    Sm4ekey "11001110 011 V 110010 V =V" if Sm4 => self.granule().sm4_expand();
    SveSm4e "01000101 00 100011 111000 Z +Z" if SveSm4 => self.sm4_encrypt();
    SveSm4ekey "01000101 00 1 Z 111100 Z =Z" if SveSm4 => self.sm4_expand();
}

/// SM4's S-box: an affine map, an inversion in GF(2^8), and the same map again.
const SM4_SUBSTITUTION: [u8; 256] = {
    const fn affine(x: u8) -> u8 {
        x ^ x.rotate_left(1) ^ x.rotate_left(3) ^ x.rotate_left(6) ^ x.rotate_left(7) ^ 0xd3
    }
    const REDUCTION: u8 = 0xf5;

    // x generates the field, so its powers read backward are their inverses.
    let (mut powers, mut index) = ([1u8; 256], 1);
    while index < 256 {
        powers[index] = (powers[index - 1] << 1) ^ ((powers[index - 1] >> 7) * REDUCTION);
        index += 1;
    }
    let (mut inverses, mut table) = ([0; 256], [0; 256]);
    while index > 0 {
        index -= 1;
        inverses[powers[index] as usize] = powers[255 - index];
    }
    while index < 256 {
        table[index] = affine(inverses[affine(index as u8) as usize]);
        index += 1;
    }
    table
};

/// A word, XORed with these rotations of itself.
fn spread(word: u32, rotations: &[u32]) -> u32 {
    rotations.iter().fold(word, |mixed, rotation| mixed ^ word.rotate_left(*rotation))
}

fn sm4_rounds(state: Words, keys: Words, rotations: &[u32]) -> Words {
    keys.into_iter().fold(state, |[a, b, c, d], key| {
        let bytes = (b ^ c ^ d ^ key).to_le_bytes().map(|byte| SM4_SUBSTITUTION[usize::from(byte)]);
        [b, c, d, a ^ spread(u32::from_le_bytes(bytes), rotations)]
    })
}

impl Machine<'_> {
    fn words(&self, slot: u32, granule: usize) -> Words {
        transmute!(self.sized(Size::Q128).get(slot, granule))
    }

    /// The first granules of Vd, Vn and Vm.
    fn operand_words(&self) -> [Words; 3] {
        [self.word.rd(), self.word.rn(), self.word.rm()].map(|slot| self.words(slot, 0))
    }

    fn on_words(&self, compute: impl Fn(usize) -> Words) -> Output {
        self.sized(Size::Q128).each(|granule| transmute!(compute(granule)))
    }

    fn sm4_encrypt(&self) -> Output {
        let (state, keys) = (self.word.rd(), self.word.rn());
        self.on_words(|at| {
            sm4_rounds(self.words(state, at), self.words(keys, at), &[2, 10, 18, 24])
        })
    }

    fn sm4_expand(&self) -> Output {
        let (key, constants) = (self.word.rn(), self.word.rm());
        self.on_words(|at| sm4_rounds(self.words(key, at), self.words(constants, at), &[13, 23]))
    }

    fn sm3_rotation(&self) -> Words {
        let ([_, n, m], a) = (self.operand_words(), self.words(self.word.ra(), 0));
        [0, 0, 0, n[3].rotate_left(12).wrapping_add(m[3]).wrapping_add(a[3]).rotate_left(7)]
    }

    fn sm3_round(&self) -> Words {
        const SECOND_HALF: Field = Field::bit(11);
        const LATE_ROUND: Field = Field::bit(10);
        const INDEX: Field = Field::bits(13, 12);
        let [[d, c, b, a], [.., rotated], m] = self.operand_words();
        let (is_second_half, is_late_round) = (self.has(SECOND_HALF), self.has(LATE_ROUND));
        let mixed = match (is_late_round, is_second_half) {
            (false, _) => a ^ b ^ c,
            (true, false) => a & b | a & c | b & c,
            (true, true) => a & b | !a & c,
        };
        let sum = mixed.wrapping_add(d).wrapping_add(m[self.field(INDEX)]);
        match is_second_half {
            false => [c, b.rotate_left(9), a, sum.wrapping_add(rotated ^ a.rotate_left(12))],
            true => [c, b.rotate_left(19), a, spread(sum.wrapping_add(rotated), &[9, 17])],
        }
    }

    fn sm3_expand(&self) -> Words {
        let ([d, n, m], mut words) = (self.operand_words(), [0; 4]);
        for index in 0..4 {
            let third_last = if index < 3 { m[index + 1] } else { words[0] };
            words[index] =
                spread(d[index] ^ n[index] ^ u32::rotate_left(third_last, 15), &[15, 23]);
        }
        words
    }

    fn sm3_finish(&self) -> Words {
        let [d, n, m] = self.operand_words();
        let term = |index: usize| n[index] ^ m[index].rotate_left(7);
        let mut words: Words = std::array::from_fn(|index| d[index] ^ term(index));
        words[3] ^= spread(term(0).rotate_left(15), &[15, 23]);
        words
    }
}
