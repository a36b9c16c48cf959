//! Names the operation of an ARMv8 vector or floating-point instruction, with yaxpeax-arm.
//!
//! Those classes have hundreds of operations on a few shapes of operands, so each has few rows.
//! yaxpeax-arm is a disassembler's decoder: it knows extensions that a CPU may lack, and accepts
//! some undefined words. So a lifter refuses every mnemonic that it does not list, and checks the
//! sizes itself.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;
pub use yaxpeax_arm::armv8::a64::Opcode as Mnemonic;

use super::{Computed, Lifter, Undefined};
use crate::guest::word::Word;

fn mnemonic(word: Word) -> Result<Mnemonic, Undefined> {
    let decoded = InstDecoder::default().decode(&mut U8Reader::new(&word.0.to_le_bytes()));
    decoded.map(|instruction| instruction.opcode).map_err(|_| Undefined)
}

impl Lifter<'_> {
    /// Calls a lifter with the word's mnemonic, which is never an alias.
    pub(super) fn named(&mut self, lift: fn(&mut Self, Mnemonic) -> Computed) -> Computed {
        lift(self, mnemonic(self.word)?)
    }
}
