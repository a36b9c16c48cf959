//! The cryptographic AES and SHA classes.

use super::Computed;
use super::shapes::{BYTES, WORDS};
use crate::guest::decode::Mnemonic::{self, *};
use crate::guest::lift::{Lifter, Undefined};
use crate::guest::model::Feature;
use crate::ir::lanes::{Cipher, Sha1Function, Sha256Part, Sign};
use crate::ir::{Detail, GuestReg, Opcode, Type, Value};

impl Lifter<'_> {
    pub(super) fn aes(&mut self, mnemonic: Mnemonic) -> Computed {
        self.require(Feature::Aes)?;
        let cipher =
            if matches!(mnemonic, AESE | AESMC) { Cipher::Encrypt } else { Cipher::Decrypt };
        let operand = self.vn();
        match mnemonic {
            AESE | AESD => {
                let state = self.vd();
                Ok(self.ir.emit(Opcode::AesRound, BYTES, [state, operand], (cipher, false)))
            }
            AESMC | AESIMC => Ok(self.mix_columns(cipher, operand)),
            _ => Err(Undefined),
        }
    }

    /// Joins the round just before, as Arm's own cores do.
    fn mix_columns(&mut self, cipher: Cipher, state: Value) -> Value {
        let round = self.ir.just_wrote(GuestReg::v(self.word.rd())).filter(|op| op.result == state);
        match round.filter(|op| {
            op.opcode == Opcode::AesRound && op.detail::<(Cipher, bool)>() == (cipher, false)
        }) {
            Some(round) => {
                round.detail = (cipher, true).pack();
                state
            }
            None => self.ir.emit(Opcode::AesMixColumns, BYTES, [state], cipher),
        }
    }

    pub(super) fn sha(&mut self, mnemonic: Mnemonic) -> Computed {
        use Opcode::*;
        let is_sha256 = matches!(mnemonic, SHA256H | SHA256H2 | SHA256SU0 | SHA256SU1);
        self.require(if is_sha256 { Feature::Sha256 } else { Feature::Sha1 })?;
        let n = self.vn();
        if mnemonic == SHA1H {
            let low = self.ir.emit(VectorShiftRight, Type::I32, [n], (Sign::Unsigned, 2u8));
            let high = self.shift_left(Type::I32, n, 30);
            return Ok(self.ir.binary(VectorOr, Type::I32, low, high));
        }
        let d = self.vd();
        match mnemonic {
            SHA1SU1 => return Ok(self.ir.binary(Sha1Schedule, WORDS, d, n)),
            SHA256SU0 => return Ok(self.ir.binary(Sha256Schedule0, WORDS, d, n)),
            _ => {}
        }
        let m = self.vm();
        let ir = &mut *self.ir;
        Ok(match mnemonic {
            SHA1C => ir.emit(Sha1Rounds, WORDS, [d, n, m], Sha1Function::Choose),
            SHA1P => ir.emit(Sha1Rounds, WORDS, [d, n, m], Sha1Function::Parity),
            SHA1M => ir.emit(Sha1Rounds, WORDS, [d, n, m], Sha1Function::Majority),
            SHA1SU0 => {
                let (middle, outer) =
                    (ir.emit(VectorFunnel, BYTES, [d, n], 8u8), ir.binary(VectorXor, BYTES, d, m));
                ir.binary(VectorXor, BYTES, middle, outer)
            }
            SHA256H => ir.emit(Sha256Rounds, WORDS, [d, n, m], Sha256Part::Abcd),
            SHA256H2 => ir.emit(Sha256Rounds, WORDS, [n, d, m], Sha256Part::Efgh),
            SHA256SU1 => ir.emit(Sha256Schedule1, WORDS, [d, n, m], ()),
            _ => return Err(Undefined),
        })
    }
}
