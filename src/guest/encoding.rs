//! A row of the table of encodings, and what it says about the words that match it.
//!
//! A row's diagram is the Arm manual's, from bit 31 down, with the register fields named so that
//! it also states which registers are read and written:
//!
//! | Token | Meaning |
//! |---|---|
//! | `0`, `1` | A fixed bit. |
//! | `n`, `m` | Free bits with one value left out: `nn` is never `00`, and `mm` never `11`. |
//! | other small letters | A free bit. |
//! | `X`, `S` | An integer register that is read. Number 31 is zero in `X`, and sp in `S`. |
//! | `V`, `Z` | A vector register that is read. |
//! | `=X`, `+X` | A register that is written, and one that is both read and written. |
//! | `V*3` | A list of three consecutive registers. |
//! | `V:4` | A register field of four bits, not five. |
//!
//! Diagrams are parsed at compile time, and a row holds no pointer, so the table costs a process
//! nothing at its start.

use super::branch::{Control, Flow};
use super::model::Feature;
use super::relative::Offset;
use super::word::{Pattern, Word, field};
use crate::address::GuestAddr;
use crate::ir::{GuestReg, GuestSet};

/// What a row says beyond its diagram.
#[derive(Clone, Copy)]
pub enum Trait {
    ReadsFlags,
    /// Sets all of NZCV.
    SetsFlags,
    /// May fault or leave for the engine, or has reserved field values that its lifter refuses.
    Traps,
    /// Rd, Rn and Rm must differ, and be below 31 unless Rm is only read.
    Distinct,
    /// Reads an integer register that no field names.
    Reads(u8),
    Writes(u8),
    Goes(Control),
    /// Forms an address from its own, with this offset. A branch has that of its control.
    Relative(Offset),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bank {
    IntOrZero,
    IntOrSp,
    Vector,
}

/// A list of registers. The first has the number `fixed | word >> position & mask`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Operand {
    bank: Bank,
    fixed: u8,
    position: u8,
    mask: u8,
    count: u8,
    is_read: bool,
    is_written: bool,
}

impl Operand {
    const NONE: Self = Self { count: 0, ..Self::fixed(0, false) };

    const fn fixed(fixed: u8, is_written: bool) -> Self {
        let bank = Bank::IntOrSp;
        Self { bank, fixed, position: 0, mask: 0, count: 1, is_read: !is_written, is_written }
    }

    fn registers(self, word: Word) -> GuestSet {
        let first = u32::from(self.fixed | (word.0 >> self.position) as u8 & self.mask);
        let list = ((1u32 << self.count) - 1).rotate_left(first);
        GuestSet(match self.bank {
            Bank::IntOrZero => u64::from(list) & !GuestSet::of(GuestReg::SP).0,
            Bank::IntOrSp => list.into(),
            Bank::Vector => u64::from(list) << GuestReg::v(0).index(),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub pattern: Pattern,
    /// The words of `pattern` that do not belong to the row.
    excluded: Pattern,
    pub feature: Feature,
    pub control: Control,
    offset: Offset,
    /// Which file's table the row is in, and its position there. Together they find its lifter.
    pub group: u8,
    pub index: u8,
    reads_flags: bool,
    sets_flags: bool,
    pub traps: bool,
    is_distinct: bool,
    operands: [Operand; 4],
}

impl Row {
    pub const fn new(diagram: &str, feature: Feature) -> Self {
        let mut row = Self {
            pattern: Pattern { mask: 0, bits: 0 },
            excluded: Pattern { mask: 0, bits: 0 },
            feature,
            control: Control::Next,
            offset: Offset::None,
            group: 0,
            index: 0,
            reads_flags: false,
            sets_flags: false,
            traps: false,
            is_distinct: false,
            operands: [Operand::NONE; 4],
        };
        // `position` is that of the last bit read. A diagram of over 32 bits makes it overflow.
        let (mut rest, mut position, mut access) = (diagram.as_bytes(), 32u8, b' ');
        while let [symbol, later @ ..] = rest {
            rest = later;
            let bank = match *symbol {
                b' ' | b'=' | b'+' => {
                    access = *symbol;
                    continue;
                }
                b'X' => Bank::IntOrZero,
                b'S' => Bank::IntOrSp,
                b'V' | b'Z' => Bank::Vector,
                bit => {
                    position -= 1;
                    match bit {
                        b'0' | b'1' => row.pattern.fix(position, bit == b'1'),
                        b'n' | b'm' => row.excluded.fix(position, bit == b'm'),
                        _ => assert!(bit.is_ascii_lowercase(), "a free bit is a small letter"),
                    }
                    continue;
                }
            };
            let (mut width, mut count) = (5, 1);
            match rest {
                [b':', digit, later @ ..] => (width, rest) = (*digit - b'0', later),
                [b'*', digit, later @ ..] => (count, rest) = (*digit - b'0', later),
                _ => {}
            }
            position -= width;
            let (mask, is_read, is_written) = ((1 << width) - 1, access != b'=', access != b' ');
            row.add(Operand { bank, fixed: 0, position, mask, count, is_read, is_written });
        }
        assert!(position == 0, "a diagram has 32 bits");
        if row.excluded.mask == 0 {
            row.excluded = Pattern::NOTHING;
        }
        row
    }

    const fn add(&mut self, operand: Operand) {
        let mut free = 0;
        while self.operands[free].count != 0 {
            free += 1;
        }
        self.operands[free] = operand;
    }

    pub const fn with(mut self, mut traits: &[Trait]) -> Self {
        while let [first, rest @ ..] = traits {
            match *first {
                Trait::ReadsFlags => self.reads_flags = true,
                Trait::SetsFlags => self.sets_flags = true,
                Trait::Traps => self.traps = true,
                Trait::Distinct => self.is_distinct = true,
                Trait::Reads(number) => self.add(Operand::fixed(number, false)),
                Trait::Writes(number) => self.add(Operand::fixed(number, true)),
                Trait::Goes(control) => (self.control, self.offset) = (control, control.offset()),
                Trait::Relative(offset) => self.offset = offset,
            }
            traits = rest;
        }
        self
    }

    #[inline]
    pub fn matches(&self, word: Word) -> bool {
        word.matches(self.pattern)
            && !word.matches(self.excluded)
            && (!self.is_distinct || has_distinct_registers(word))
    }
}

/// The rule of the memory copies and fills. A fill may take its byte from the zero register.
#[cold]
fn has_distinct_registers(word: Word) -> bool {
    const IS_FILL: u32 = 0b11;
    let (d, n, m) = (word.rd(), word.rn(), word.rm());
    d != n && d != m && n != m && d.max(n) < 31 && (m < 31 || word.get(field::SIZE) == IS_FILL)
}

/// What an instruction does to the registers and the flags, for the analyses that do not lift it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Effects {
    /// The registers whose old values may matter.
    pub reads: GuestSet,
    /// The registers that it sets whole, if it completes. It changes no other.
    pub writes: GuestSet,
    pub reads_flags: bool,
    /// Whether it sets all of NZCV, if it completes. Otherwise it changes none of them.
    pub sets_flags: bool,
    /// Whether it may fault or leave for the engine, where all of the state can be seen.
    pub may_trap: bool,
}

/// A decoded word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub word: Word,
    pub(super) row: &'static Row,
}

impl Instruction {
    #[inline]
    pub fn flow(self, pc: GuestAddr) -> Flow {
        self.row.control.flow(self.word, pc)
    }

    /// The address that the word's offset leads to, or `pc` if it has none.
    #[inline]
    pub fn relative_target(self, pc: GuestAddr) -> GuestAddr {
        self.row.offset.target(self.word, pc)
    }

    /// The same instruction with a fixed offset, which stands for all that differ only in theirs.
    #[inline]
    pub fn with_standard_offset(self) -> Self {
        Self { word: self.row.offset.standardize(self.word), ..self }
    }

    pub fn feature(self) -> Feature {
        self.row.feature
    }

    pub fn reads_flags(self) -> bool {
        self.row.reads_flags
    }

    pub fn effects(self) -> Effects {
        let Row { reads_flags, sets_flags, traps, control, ref operands, .. } = *self.row;
        let (mut reads, mut writes) = (GuestSet::EMPTY, GuestSet::EMPTY);
        for operand in operands {
            let registers = operand.registers(self.word);
            reads |= if operand.is_read { registers } else { GuestSet::EMPTY };
            writes |= if operand.is_written { registers } else { GuestSet::EMPTY };
        }
        let may_trap = traps || control == Control::Stop;
        Effects { reads, writes, reads_flags, sets_flags, may_trap }
    }

    /// The base register of a load or store that moves it, which its diagram shows as `+S`.
    pub fn written_back(self) -> Option<GuestReg> {
        let is_base = |operand: &&Operand| {
            operand.bank == Bank::IntOrSp && operand.is_read && operand.is_written
        };
        self.row.operands.iter().find(is_base)?.registers(self.word).iter().next()
    }

    pub fn writes_link(self) -> bool {
        let mut written = self.row.operands.iter().filter(|operand| operand.is_written);
        written.any(|operand| operand.registers(self.word).contains(GuestReg::LINK))
    }
}
