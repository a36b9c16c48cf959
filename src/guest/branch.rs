//! What an instruction does to the flow of control.

use super::word::{Field, Word, field};
use crate::address::GuestAddr;
use crate::ir::{Condition, GuestReg, Type};

pub const INSTRUCTION_BYTES: u64 = 4;

/// When a conditional branch is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    Flags(Condition),
    Zero { reg: u8, ty: Type, negated: bool },
    BitClear { reg: u8, bit: u8, negated: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Jump(GuestAddr),
    Branch(Test, GuestAddr),
    Call(GuestAddr),
    JumpTo {
        reg: u8,
    },
    CallTo {
        reg: u8,
    },
    /// A plain `ret`, to x30.
    Return,
    /// An exception, such as a syscall, or a word that matches no encoding.
    Stop,
}

/// The part of a [`Flow`] that all words of an encoding share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Next,
    Jump,
    Call,
    OnFlags,
    OnZero,
    OnBit,
    JumpTo,
    CallTo,
    Return,
    Stop,
}

impl Control {
    /// Fills in the target and the test from a word's fields.
    #[inline]
    pub fn flow(self, word: Word, pc: GuestAddr) -> Flow {
        const IMM26: Field = Field::bits(25, 0);
        const IMM19: Field = Field::bits(23, 5);
        const IMM14: Field = Field::bits(18, 5);
        const NEGATED: Field = Field::bit(24);
        const B5: Field = Field::bit(31);
        const B40: Field = Field::bits(23, 19);

        // Most instructions are of this kind, and a compare predicts better than a jump table.
        if self == Self::Next {
            return Flow::Next;
        }
        let target = |offset| pc.offset(i64::from(word.signed(offset)) * INSTRUCTION_BYTES as i64);
        let (tested, negated, reg) = (word.rd() as u8, word.has(NEGATED), word.rn() as u8);
        match self {
            Self::Next => Flow::Next,
            Self::Jump => Flow::Jump(target(IMM26)),
            Self::Call => Flow::Call(target(IMM26)),
            Self::OnFlags => match Condition::decode(word.get(field::NZCV)) {
                Some(condition) => Flow::Branch(Test::Flags(condition), target(IMM19)),
                None => Flow::Jump(target(IMM19)),
            },
            Self::OnZero => {
                let ty = if word.has(field::SF) { Type::I64 } else { Type::I32 };
                Flow::Branch(Test::Zero { reg: tested, ty, negated }, target(IMM19))
            }
            Self::OnBit => {
                let bit = (word.get(B5) << 5 | word.get(B40)) as u8;
                Flow::Branch(Test::BitClear { reg: tested, bit, negated }, target(IMM14))
            }
            Self::Return if usize::from(reg) == GuestReg::LINK.number() => Flow::Return,
            Self::JumpTo | Self::Return => Flow::JumpTo { reg },
            Self::CallTo => Flow::CallTo { reg },
            Self::Stop => Flow::Stop,
        }
    }
}
