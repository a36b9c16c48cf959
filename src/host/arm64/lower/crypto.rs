//! Lowers carry-less multiplication, AES and SHA.

use super::{Emitter, Lacking, Lowered, Placed};
use crate::host::arm64::Features;
use crate::host::arm64::registers::Vreg;
use crate::host::arm64::word::{Word, word};
use crate::ir::lanes::{Cipher, Half, Sha1Function, Sha256Part};
use crate::ir::{Opcode, Size};

fn mix_columns(cipher: Cipher) -> Word {
    if cipher == Cipher::Encrypt {
        word!(aesmc v0.b16, v0.b16)
    } else {
        word!(aesimc v0.b16, v0.b16)
    }
}

impl Emitter<'_> {
    pub(super) fn lower_crypto(&mut self, placed: &Placed) -> Lowered {
        use Opcode::*;
        let op = placed.op;
        self.require(match op.opcode {
            PolynomialMulLong if op.ty.lane() == Size::Q128 => Features::AES,
            PolynomialMul | PolynomialMulLong => Features::empty(),
            AesRound | AesMixColumns => Features::AES,
            _ => Features::SHA2,
        })?;
        match op.opcode {
            PolynomialMul => self.harmless(placed, word!(pmul v0.b8, v0.b8, v0.b8)),
            PolynomialMulLong => {
                let word = word!(pmull v0.h8, v0.b8, v0.b8).lanes(op.ty.lane().halved());
                self.on_vectors(placed, word.q(op.detail::<Half>() == Half::High));
            }
            AesRound => {
                let ((cipher, mixes), result) = (op.detail(), Vreg::at(placed.result));
                let word = if cipher == Cipher::Encrypt {
                    word!(aese v0.b16, v0.b16)
                } else {
                    word!(aesd v0.b16, v0.b16)
                };
                self.in_place(placed, 0, word);
                if mixes {
                    self.asm.put(mix_columns(cipher).rd(result).rn(result));
                }
            }
            AesMixColumns => self.on_vectors(placed, mix_columns(op.detail())),
            Sha1Rounds => match op.detail() {
                Sha1Function::Choose => self.in_place(placed, 0, word!(sha1c q0, s0, v0.s4)),
                Sha1Function::Parity => self.in_place(placed, 0, word!(sha1p q0, s0, v0.s4)),
                Sha1Function::Majority => self.in_place(placed, 0, word!(sha1m q0, s0, v0.s4)),
            },
            Sha1Schedule => self.in_place(placed, 0, word!(sha1su1 v0.s4, v0.s4)),
            Sha256Rounds => match op.detail() {
                Sha256Part::Abcd => self.in_place(placed, 0, word!(sha256h q0, q0, v0.s4)),
                Sha256Part::Efgh => self.in_place(placed, 1, word!(sha256h2 q0, q0, v0.s4)),
            },
            Sha256Schedule0 => self.in_place(placed, 0, word!(sha256su0 v0.s4, v0.s4)),
            Sha256Schedule1 => self.in_place(placed, 0, word!(sha256su1 v0.s4, v0.s4, v0.s4)),
            _ => return Err(Lacking),
        }
        Ok(())
    }
}
