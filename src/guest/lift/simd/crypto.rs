//! The cryptographic AES and SHA classes.

use super::shapes::{BYTES, WORDS};
use crate::guest::lift::Mnemonic::{self, *};
use crate::guest::lift::{Computed, Lifter, Undefined};
use crate::guest::word::Field;
use crate::ir::Type;
use crate::ir::lanes::{Cipher, Sha1Function, Sha256Part, Sign};
use crate::ir::typed::{Vector, op};

impl Lifter<'_> {
    fn cipher(&self) -> Cipher {
        const DECRYPTS: Field = Field::bit(12);
        if self.word.has(DECRYPTS) { Cipher::Decrypt } else { Cipher::Encrypt }
    }

    pub(super) fn aes_round(&mut self) -> Vector {
        let (key, state) = (self.vn(), self.vd());
        self.ir.apply(op::AesRound(self.cipher(), false), BYTES, (state, key))
    }

    /// Fuses with the round just before, if there is one, as Arm's own cores do.
    pub(super) fn mix_columns(&mut self) -> Vector {
        let (cipher, state) = (self.cipher(), self.vn());
        let [round, mixed] = [false, true].map(|mixes| op::AesRound(cipher, mixes));
        if self.ir.amend_last(self.word.rd(), state, round, mixed) {
            return state;
        }
        self.ir.apply(op::AesMixColumns(cipher), BYTES, state)
    }

    pub(super) fn sha(&mut self, mnemonic: Mnemonic) -> Computed {
        let n = self.vn();
        if mnemonic == SHA1H {
            let low = self.ir.apply(op::VectorShiftRight(Sign::Unsigned, 2u8), Type::I32, n);
            let high = self.shift_left(Type::I32, n, 30);
            return Ok(self.ir.apply(op::VectorOr, Type::I32, (low, high)));
        }
        let d = self.vd();
        match mnemonic {
            SHA1SU1 => return Ok(self.ir.apply(op::Sha1Schedule, WORDS, (d, n))),
            SHA256SU0 => return Ok(self.ir.apply(op::Sha256Schedule0, WORDS, (d, n))),
            _ => {}
        }
        let m = self.vm();
        let ir = &mut self.ir;
        Ok(match mnemonic {
            SHA1C => ir.apply(op::Sha1Rounds(Sha1Function::Choose), WORDS, (d, n, m)),
            SHA1P => ir.apply(op::Sha1Rounds(Sha1Function::Parity), WORDS, (d, n, m)),
            SHA1M => ir.apply(op::Sha1Rounds(Sha1Function::Majority), WORDS, (d, n, m)),
            SHA1SU0 => {
                let (middle, outer) = (
                    ir.apply(op::VectorFunnel(8u8), BYTES, (d, n)),
                    ir.apply(op::VectorXor, BYTES, (d, m)),
                );
                ir.apply(op::VectorXor, BYTES, (middle, outer))
            }
            SHA256H => ir.apply(op::Sha256Rounds(Sha256Part::Abcd), WORDS, (d, n, m)),
            SHA256H2 => ir.apply(op::Sha256Rounds(Sha256Part::Efgh), WORDS, (n, d, m)),
            SHA256SU1 => ir.apply(op::Sha256Schedule1, WORDS, (d, n, m)),
            _ => return Err(Undefined),
        })
    }
}
