//! What an instruction does to the flow of control, and to the flags, read from its raw word.

use super::decode::{EncodingClass, Field, Pattern, Word, field};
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
    Return,
    /// An exception, such as a syscall, or a word of no class.
    Stop,
}

impl Flow {
    #[inline]
    pub fn of(word: Word, pc: GuestAddr) -> Self {
        match word.class() {
            EncodingClass::BranchExceptionSystem => Self::of_branch_class(word, pc),
            EncodingClass::Reserved => Self::Stop,
            _ => Self::Next,
        }
    }

    fn of_branch_class(word: Word, pc: GuestAddr) -> Self {
        const IMMEDIATE: Pattern = Pattern::new("x001 01xx xxxx xxxx xxxx xxxx xxxx xxxx");
        const CONDITIONAL: Pattern = Pattern::new("0101 0100 xxxx xxxx xxxx xxxx xxx0 xxxx");
        const COMPARE: Pattern = Pattern::new("x011 010x xxxx xxxx xxxx xxxx xxxx xxxx");
        const TEST: Pattern = Pattern::new("x011 011x xxxx xxxx xxxx xxxx xxxx xxxx");
        const BR: Pattern = Pattern::new("1101 0110 0001 1111 0000 00xx xxx0 0000");
        const BLR: Pattern = Pattern::new("1101 0110 0011 1111 0000 00xx xxx0 0000");
        const RET: Pattern = Pattern::new("1101 0110 0101 1111 0000 00xx xxx0 0000");
        const SYSTEM: Pattern = Pattern::new("1101 0101 00xx xxxx xxxx xxxx xxxx xxxx");
        const IMM26: Field = Field::bits(25, 0);
        const IMM19: Field = Field::bits(23, 5);
        const IMM14: Field = Field::bits(18, 5);
        const LINKS: Field = Field::bit(31);
        const NEGATED: Field = Field::bit(24);
        const B5: Field = Field::bit(31);
        const B40: Field = Field::bits(23, 19);

        let target =
            |offset: Field| pc.offset(i64::from(word.signed(offset)) * INSTRUCTION_BYTES as i64);
        let (tested, negated, reg) = (word.rd() as u8, word.has(NEGATED), word.rn() as u8);
        if word.matches(IMMEDIATE) {
            if word.has(LINKS) { Self::Call(target(IMM26)) } else { Self::Jump(target(IMM26)) }
        } else if word.matches(CONDITIONAL) {
            let condition = Condition::decode(word.get(field::NZCV));
            condition.map_or(Self::Jump(target(IMM19)), |condition| {
                Self::Branch(Test::Flags(condition), target(IMM19))
            })
        } else if word.matches(COMPARE) {
            let ty = if word.has(field::SF) { Type::I64 } else { Type::I32 };
            Self::Branch(Test::Zero { reg: tested, ty, negated }, target(IMM19))
        } else if word.matches(TEST) {
            let bit = (word.get(B5) << 5 | word.get(B40)) as u8;
            Self::Branch(Test::BitClear { reg: tested, bit, negated }, target(IMM14))
        } else if word.matches(RET) && usize::from(reg) == GuestReg::LINK.number() {
            Self::Return
        } else if word.matches(BR) || word.matches(RET) {
            Self::JumpTo { reg }
        } else if word.matches(BLR) {
            Self::CallTo { reg }
        } else if word.matches(SYSTEM) {
            Self::Next
        } else {
            Self::Stop
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlagsUse {
    None,
    /// It may read them, and may set them afterwards.
    Reads,
    Sets,
}

impl FlagsUse {
    /// Of an instruction whose flow is [`Flow::Next`].
    pub fn of(word: Word) -> Self {
        const SETTERS: [Pattern; 5] = [
            Pattern::new("xx11 0001 0xxx xxxx xxxx xxxx xxxx xxxx"), // adds, subs (immediate)
            Pattern::new("x111 0010 0xxx xxxx xxxx xxxx xxxx xxxx"), // ands (immediate)
            Pattern::new("xx10 1011 xxxx xxxx xxxx xxxx xxxx xxxx"), // adds, subs (register)
            Pattern::new("x110 1010 xxxx xxxx xxxx xxxx xxxx xxxx"), // ands, bics (register)
            Pattern::new("0001 1110 0x1x xxxx 0010 00xx xxxx x000"), // fcmp
        ];
        const READERS: [Pattern; 4] = [
            Pattern::new("xxx1 1010 0xxx xxxx xxxx xxxx xxxx xxxx"), // adc, sbc, ccmn, ccmp
            Pattern::new("xxx1 1010 10xx xxxx xxxx xxxx xxxx xxxx"), // csel and its kin
            Pattern::new("0001 1110 xx1x xxxx xxxx x1xx xxxx xxxx"), // fccmp, fcsel
            Pattern::new("1101 0101 0011 1011 0100 0010 000x xxxx"), // mrs nzcv
        ];
        if SETTERS.iter().any(|pattern| word.matches(*pattern)) {
            Self::Sets
        } else if READERS.iter().any(|pattern| word.matches(*pattern)) {
            Self::Reads
        } else {
            Self::None
        }
    }
}

/// True of every instruction but a call that writes x30, and of some that do not.
pub fn may_write_link(word: Word) -> bool {
    let link = GuestReg::LINK.number() as u32;
    match word.class() {
        // `casp` writes the register after an even Rs, which for x30 is the zero register.
        EncodingClass::LoadStore => [word.rd(), word.rn(), word.ra(), word.rm()].contains(&link),
        _ => word.rd() == link,
    }
}
