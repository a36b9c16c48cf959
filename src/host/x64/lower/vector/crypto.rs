//! AES, SHA-1 and carry-less products, on the host's instructions for them.

use super::instructions::ZEROS;
use super::{Lowering, T0, T1};
use crate::host::x64::encode::Xmm;
use crate::host::x64::encode::vector::forms::*;
use crate::ir::Opcode;
use crate::ir::lanes::{Cipher, Half, Sha1Function};

/// The host's SHA-1 keeps its first word highest.
const REVERSED: [u8; 4] = [3, 2, 1, 0];

impl Lowering<'_> {
    pub(super) fn crypto(&mut self) {
        let ([first, second, _], result) = (self.args, self.result);
        match self.op.opcode {
            Opcode::PolynomialMulLong => {
                let halves = if self.op.detail::<Half>() == Half::High { 0x11 } else { 0x00 };
                self.binary_imm(VPCLMULQDQ, result, self.registers::<1>()[0], second, halves)
            }
            // The host adds its key last, where Arm adds it first.
            Opcode::AesRound => {
                let (cipher, mixed): (Cipher, bool) = self.op.detail();
                let form = [[VAESENCLAST, VAESENC], [VAESDECLAST, VAESDEC]][cipher as usize]
                    [usize::from(mixed)];
                let state = self.commuting(VPXOR, result, first, second);
                self.binary(form, result, state, ZEROS)
            }
            Opcode::AesMixColumns if self.op.detail::<Cipher>() == Cipher::Decrypt => {
                self.unary(VAESIMC, result, first)
            }
            Opcode::AesMixColumns => {
                let undone = self.binary(VAESDECLAST, result, self.registers::<1>()[0], ZEROS);
                self.binary(VAESENC, result, undone, ZEROS)
            }
            Opcode::Sha1Rounds => self.sha1_rounds(self.op.detail()),
            Opcode::Sha1Schedule => {
                let reversed =
                    [self.pick_words(T0, first, REVERSED), self.pick_words(T1, second, REVERSED)];
                let next = self.unary(SHA1MSG2, reversed[0], reversed[1]);
                self.pick_words(result, next, REVERSED)
            }
            _ => self.sha256(),
        };
    }

    /// The host adds the round constants itself, and wants `e` added to the first word.
    fn sha1_rounds(&mut self, function: Sha1Function) -> Xmm {
        const ROUND_CONSTANTS: [u64; 3] = [0x5a82_7999, 0x6ed9_eba1, 0x8f1b_bcdc];
        let [abcd, e, schedule] = self.registers();
        let reversed = self.pick_words(T0, schedule, REVERSED);
        let bare =
            self.binary(VPSUBD, T0, reversed, self.splat(ROUND_CONSTANTS[function as usize]));
        let e = self.shift(VPSLLDQ, T1, e, 12);
        let message = self.binary(VPADDD, T0, bare, e);
        let state = self.pick_words(T1, abcd, REVERSED);
        self.asm.vector_unary_imm(SHA1RNDS4, state, message, function as u8);
        self.pick_words(self.result, state, REVERSED)
    }
}
