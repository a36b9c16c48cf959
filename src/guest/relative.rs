//! The fields by which an instruction names an address at a distance from its own.

use super::branch::INSTRUCTION_BYTES;
use super::word::{Field, Word};
use crate::address::GuestAddr;

const IMM26: Field = Field::bits(25, 0);
const IMM19: Field = Field::bits(23, 5);
const IMM14: Field = Field::bits(18, 5);
const IMMLO: Field = Field::bits(30, 29);
const ADRP_PAGE: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offset {
    None,
    /// These three count instructions.
    Imm26,
    Imm19,
    Imm14,
    /// `adr`.
    Bytes,
    /// `adrp`.
    Pages,
}

impl Offset {
    /// The address that a word at `pc` names. One with no offset names itself.
    #[inline]
    pub fn target(self, word: Word, pc: GuestAddr) -> GuestAddr {
        let words = |field| pc.offset(i64::from(word.signed(field)) * INSTRUCTION_BYTES as i64);
        let joined = || i64::from(word.signed(IMM19)) << 2 | i64::from(word.get(IMMLO));
        match self {
            Self::None => pc,
            Self::Imm26 => words(IMM26),
            Self::Imm19 => words(IMM19),
            Self::Imm14 => words(IMM14),
            Self::Bytes => pc.offset(joined()),
            Self::Pages => pc.align_down(ADRP_PAGE).offset(joined() * ADRP_PAGE as i64),
        }
    }

    /// The word with a fixed offset of 16 KiB or more in place of its own.
    #[inline]
    pub fn standardize(self, word: Word) -> Word {
        /// Every kind of offset has this bit, below its sign.
        const FAR: u32 = 1 << 17;
        let mask = match self {
            Self::None => 0,
            Self::Imm26 => IMM26.mask(),
            Self::Imm19 => IMM19.mask(),
            Self::Imm14 => IMM14.mask(),
            Self::Bytes | Self::Pages => IMM19.mask() | IMMLO.mask(),
        };
        Word(word.0 & !mask | FAR & mask)
    }
}
