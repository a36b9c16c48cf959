//! Integer Advanced SIMD, cryptography, and the structure loads and stores.
//!
//! The encoding class says where an instruction's operands are, and the mnemonic what is done to them. A class and its
//! scalar twin are lifted together. In most classes the `U` bit gives the sign and the `Q` bit the half.

mod copy;
mod crypto;
mod indexed_element;
mod modified_immediate;
mod permute;
mod shapes;
mod shift_by_immediate;
mod structures;
mod three_different;
mod three_same;
mod two_register_misc;

use super::{Lifted, Lifter, Undefined};
use crate::guest::decode::{Instruction, Pattern};
use crate::ir::Value;

const THREE_SAME: Pattern = Pattern::new("0xxx 1110 xx1x xxxx xxxx x1xx xxxx xxxx");
const THREE_SAME_EXTRA: Pattern = Pattern::new("0xxx 1110 xx0x xxxx 1xxx x1xx xxxx xxxx");
const THREE_DIFFERENT: Pattern = Pattern::new("0xxx 1110 xx1x xxxx xxxx 00xx xxxx xxxx");
const TWO_REGISTER_MISC: Pattern = Pattern::new("0xxx 1110 xx10 000x xxxx 10xx xxxx xxxx");
/// Its scalar twin is the scalar pairwise class.
const ACROSS_LANES: Pattern = Pattern::new("0xxx 1110 xx11 000x xxxx 10xx xxxx xxxx");
const COPY: Pattern = Pattern::new("0xxx 1110 000x xxxx 0xxx x1xx xxxx xxxx");
const TABLE_LOOKUP: Pattern = Pattern::new("0x00 1110 000x xxxx 0xxx 00xx xxxx xxxx");
const PERMUTE: Pattern = Pattern::new("0x00 1110 xx0x xxxx 0xxx 10xx xxxx xxxx");
const EXTRACT: Pattern = Pattern::new("0x10 1110 000x xxxx 0xxx x0xx xxxx xxxx");
const MODIFIED_IMMEDIATE: Pattern = Pattern::new("0xx0 1111 0000 0xxx xxxx x1xx xxxx xxxx");
const SHIFT_BY_IMMEDIATE: Pattern = Pattern::new("0xxx 1111 0xxx xxxx xxxx x1xx xxxx xxxx");
const INDEXED_ELEMENT: Pattern = Pattern::new("0xxx 1111 xxxx xxxx xxxx x0xx xxxx xxxx");
const AES: Pattern = Pattern::new("0100 1110 0010 100x xxxx 10xx xxxx xxxx");
const THREE_REGISTER_SHA: Pattern = Pattern::new("0101 1110 000x xxxx 0xxx 00xx xxxx xxxx");
const TWO_REGISTER_SHA: Pattern = Pattern::new("0101 1110 0010 100x xxxx 10xx xxxx xxxx");
/// The forms of the copy class that write an integer register.
const MOVE_TO_GENERAL: Pattern = Pattern::new("0x00 1110 000x xxxx 001x 11xx xxxx xxxx");
/// Scalar floating point, which has the scalar classes' bit 28 without their bit 30.
const NOT_SIMD: Pattern = Pattern::new("x0x1 xxxx xxxx xxxx xxxx xxxx xxxx xxxx");

/// The new value of the destination register.
type Computed = Result<Value, Undefined>;

impl Lifter<'_> {
    pub(super) fn simd(&mut self, instruction: &Instruction) -> Lifted {
        let mnemonic = instruction.opcode;
        let result = match self.word {
            word if word.matches(NOT_SIMD) => Err(Undefined),
            word if word.matches(MOVE_TO_GENERAL) => return self.move_to_general(mnemonic),
            word if word.matches(THREE_SAME) => self.three_same(mnemonic),
            word if word.matches(MODIFIED_IMMEDIATE) => self.modified_immediate(),
            word if word.matches(COPY) => self.copy(mnemonic),
            word if word.matches(SHIFT_BY_IMMEDIATE) => self.shift_by_immediate(mnemonic),
            word if word.matches(TWO_REGISTER_MISC) => self.two_register_misc(mnemonic),
            word if word.matches(THREE_DIFFERENT) => self.three_different(mnemonic),
            word if word.matches(INDEXED_ELEMENT) => self.indexed_element(mnemonic),
            word if word.matches(ACROSS_LANES) => self.across_lanes(mnemonic),
            word if word.matches(PERMUTE) => self.permute(mnemonic),
            word if word.matches(EXTRACT) => self.extract(),
            word if word.matches(TABLE_LOOKUP) => self.table_lookup(mnemonic),
            word if word.matches(THREE_SAME_EXTRA) => self.three_same_extra(mnemonic),
            word if word.matches(AES) => self.aes(mnemonic),
            word if word.matches(THREE_REGISTER_SHA) || word.matches(TWO_REGISTER_SHA) => {
                self.sha(mnemonic)
            }
            _ => Err(Undefined),
        }?;
        self.set_v(self.word.rd(), result);
        Ok(())
    }
}
