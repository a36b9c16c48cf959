//! What an instruction does to the flow of control.

use super::relative::Offset;
use super::word::{Field, Pattern, Word, field};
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

/// How an indirect branch arrives, which decides the landing pads that FEAT_BTI lets it reach. The
/// values are those of PSTATE.BTYPE.
///
/// Translated code puts the kind in the top byte of the target, which a branch ignores. So each
/// kind has its own key in the lookup table, and a target is checked only when that is filled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchKind {
    /// A jump through x16 or x17, or any jump from a page that is not guarded.
    Veneer = 1,
    Call,
    Jump,
}

impl BranchKind {
    pub const ALL: [Self; 3] = [Self::Veneer, Self::Call, Self::Jump];
    /// The bits of a target that hold a kind. The tag's low bits are left for the mode.
    pub const TAG_BITS: u64 = 0xf8 << 56;

    /// Of a branch from a guarded page, through this register.
    pub fn of(reg: u8, is_call: bool) -> Self {
        match reg {
            _ if is_call => Self::Call,
            16 | 17 => Self::Veneer,
            _ => Self::Jump,
        }
    }

    pub fn tag(self) -> u64 {
        (0xa0 | (self as u64) << 3) << 56
    }

    pub fn of_target(target: GuestAddr) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| target.0 & !GuestAddr::UNTAGGED_BITS == kind.tag())
    }

    pub fn may_land_on(self, word: Word) -> bool {
        const BTI_C: Pattern = Pattern::new("1101010100 0 00 011 0010 0100 x10 11111");
        const BTI_J: Pattern = Pattern::new("1101010100 0 00 011 0010 0100 1x0 11111");
        const PACI_SP: Pattern = Pattern::new("1101010100 0 00 011 0010 0011 0x1 11111");
        const BRK: Pattern = Pattern::new("11010100 001 xxxxxxxxxxxxxxxx 000 00");
        let takes_calls = word.matches(BTI_C) || word.matches(PACI_SP);
        word.matches(BRK)
            || takes_calls && self != Self::Jump
            || word.matches(BTI_J) && self != Self::Call
    }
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
    /// Does a step of some work, and branches to itself until Xn is zero.
    Repeat,
    JumpTo,
    CallTo,
    Return,
    Stop,
}

impl Control {
    pub const fn offset(self) -> Offset {
        match self {
            Self::Jump | Self::Call => Offset::Imm26,
            Self::OnFlags | Self::OnZero => Offset::Imm19,
            Self::OnBit => Offset::Imm14,
            Self::Next | Self::Repeat | Self::JumpTo | Self::CallTo | Self::Return | Self::Stop => {
                Offset::None
            }
        }
    }

    /// Fills in the target and the test from a word's fields.
    #[inline]
    pub fn flow(self, word: Word, pc: GuestAddr) -> Flow {
        const NEGATED: Field = Field::bit(24);
        const B5: Field = Field::bit(31);
        const B40: Field = Field::bits(23, 19);

        // Most instructions are of this kind, and a compare predicts better than a jump table.
        if self == Self::Next {
            return Flow::Next;
        }
        let target = || self.offset().target(word, pc);
        let (tested, negated, reg) = (word.rd() as u8, word.has(NEGATED), word.rn() as u8);
        match self {
            Self::Next => Flow::Next,
            Self::Jump => Flow::Jump(target()),
            Self::Call => Flow::Call(target()),
            Self::OnFlags => match Condition::decode(word.get(field::NZCV)) {
                Some(condition) => Flow::Branch(Test::Flags(condition), target()),
                None => Flow::Jump(target()),
            },
            Self::OnZero => {
                let ty = if word.has(field::SF) { Type::I64 } else { Type::I32 };
                Flow::Branch(Test::Zero { reg: tested, ty, negated }, target())
            }
            Self::OnBit => {
                let bit = (word.get(B5) << 5 | word.get(B40)) as u8;
                Flow::Branch(Test::BitClear { reg: tested, bit, negated }, target())
            }
            Self::Repeat => Flow::Branch(Test::Zero { reg, ty: Type::I64, negated: true }, pc),
            Self::Return if usize::from(reg) == GuestReg::LINK.number() => Flow::Return,
            Self::JumpTo | Self::Return => Flow::JumpTo { reg },
            Self::CallTo => Flow::CallTo { reg },
            Self::Stop => Flow::Stop,
        }
    }
}
