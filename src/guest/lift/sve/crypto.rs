//! SVE2's AES rounds and `rax1`, which do in each granule what Advanced SIMD's do.

use super::Predication::Whole;
use super::Source::*;
use crate::guest::lift::simd::shapes::BYTES;
use crate::guest::lift::{Lifter, encodings};
use crate::guest::word::Field;
use crate::ir::Size;
use crate::ir::lanes::Cipher;
use crate::ir::typed::op;

encodings! { self, SveAes, [];
    AesRound "01000101 00 100010 11100d Z +Z" => self.cipher_round();
    AesMix "01000101 00 100000 11100d 00000 +Z" => self.cipher_mix();
    Rax1 "01000101 00 1 Z 111101 Z =Z" if SveSha3
        => self.lanewise(Size::D64, Whole, [N, M], &|this, _, [a, b]| this.rotate_then_xor(a, b));
}

impl Lifter<'_> {
    fn vector_cipher(&self) -> Cipher {
        const DECRYPTS: Field = Field::bit(10);
        if self.word.has(DECRYPTS) { Cipher::Decrypt } else { Cipher::Encrypt }
    }

    fn cipher_round(&mut self) {
        self.integer_binary(op::AesRound(self.vector_cipher(), false), Whole, [D, N]);
    }

    fn cipher_mix(&mut self) {
        let mix = op::AesMixColumns(self.vector_cipher());
        self.lanewise(Size::B8, Whole, [D], &|this, _, [state]| this.ir.apply(mix, BYTES, state));
    }
}
