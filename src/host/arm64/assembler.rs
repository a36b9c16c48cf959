//! Gathers a region's hot code, cold code and literals, and resolves the references between them.

use super::registers::{Gpr, Vreg};
use super::word::{Word, fits, word};
use crate::address::GuestAddr;
use crate::host::code::{Code, Relocation, Symbol};
use crate::ir::{Condition, Size};

pub const WORD_BYTES: usize = size_of::<u32>();

const HALFWORDS: usize = size_of::<u64>() / size_of::<u16>();

/// Assembles instructions into an [`Assembler`], or into one of dynasm's.
macro_rules! emit {
    ($asm:expr; $($instructions:tt)*) => {
        dynasmrt::dynasm!($asm; .arch aarch64; .alias context, x18; $($instructions)*)
    };
}
pub(super) use emit;

/// How far apart the parts of a region may be. `tbz` reaches 32 KiB, and other tests and literal
/// loads 1 MiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Span {
    #[default]
    Short,
    /// Tests skip over a plain branch, and there are no literals.
    Long,
}

/// A reference did not fit its instruction.
#[derive(Clone, Copy, Debug)]
pub struct OutOfReach;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stream {
    Hot,
    Cold,
    Literals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    stream: Stream,
    index: u32,
}

/// What a conditional branch tests. The flag tells whether it branches if the bits are zero, or if
/// not.
#[derive(Clone, Copy, Debug)]
pub enum Test {
    Flags(Condition),
    Zero(Size, Gpr, bool),
    BitClear(Gpr, u8, bool),
}

impl Test {
    pub fn nonzero(reg: Gpr) -> Self {
        Self::Zero(Size::D64, reg, false)
    }

    pub fn inverse(self) -> Self {
        match self {
            Self::Flags(condition) => Self::Flags(condition.inverse()),
            Self::Zero(size, reg, holds) => Self::Zero(size, reg, !holds),
            Self::BitClear(reg, bit, holds) => Self::BitClear(reg, bit, !holds),
        }
    }

    fn encode(self) -> (Word, Field) {
        match self {
            Self::Flags(condition) => (word!(b.eq 0).branch_cond(condition), Field::Imm19),
            Self::Zero(size, reg, true) => (word!(cbz w0, 0).sf(size).rd(reg), Field::Imm19),
            Self::Zero(size, reg, false) => (word!(cbnz w0, 0).sf(size).rd(reg), Field::Imm19),
            Self::BitClear(reg, bit, true) => {
                (word!(tbz w0, 0, 0).tested_bit(bit).rd(reg), Field::Imm14)
            }
            Self::BitClear(reg, bit, false) => {
                (word!(tbnz w0, 0, 0).tested_bit(bit).rd(reg), Field::Imm14)
            }
        }
    }
}

/// Where an instruction holds a distance.
#[derive(Clone, Copy)]
enum Field {
    Imm14,
    Imm19,
    Imm26,
}

impl Field {
    fn fill(self, word: Word, words: i32) -> Result<Word, OutOfReach> {
        let (filled, width) = match self {
            Self::Imm14 => (word.imm14(words), 14),
            Self::Imm19 => (word.imm19(words), 19),
            Self::Imm26 => (word.imm26(words), 26),
        };
        if fits(words.into(), width) { Ok(filled) } else { Err(OutOfReach) }
    }
}

#[derive(Default)]
pub struct Assembler {
    /// By [`Stream`].
    streams: [Vec<u32>; 3],
    is_cold: bool,
    pub span: Span,
    labels: Vec<Option<Position>>,
    references: Vec<(Position, Field, Label)>,
    literals: Vec<(u128, Label)>,
    symbols: Vec<(Position, Symbol)>,
}

impl Assembler {
    pub fn start(&mut self, span: Span) {
        self.streams.iter_mut().for_each(Vec::clear);
        (self.is_cold, self.span) = (false, span);
        self.labels.clear();
        self.references.clear();
        self.literals.clear();
        self.symbols.clear();
    }

    /// dynasm calls this and the next.
    pub fn push_u32(&mut self, bits: u32) {
        self.streams[usize::from(self.is_cold)].push(bits);
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        bytes.as_chunks().0.iter().for_each(|word| self.push_u32(u32::from_le_bytes(*word)));
    }

    pub fn put(&mut self, word: Word) {
        self.push_u32(word.0);
    }

    pub fn is_cold(&self) -> bool {
        self.is_cold
    }

    pub fn switch_streams(&mut self) {
        self.is_cold = !self.is_cold;
    }

    fn end_of(&self, stream: Stream) -> Position {
        Position { stream, index: self.streams[stream as usize].len() as u32 }
    }

    pub fn position(&self) -> Position {
        self.end_of(if self.is_cold { Stream::Cold } else { Stream::Hot })
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() as u32 - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.labels[label.0 as usize] = Some(self.position());
    }

    pub fn here(&mut self) -> Label {
        let label = self.label();
        self.bind(label);
        label
    }

    fn refer(&mut self, word: Word, field: Field, label: Label) {
        self.references.push((self.position(), field, label));
        self.put(word);
    }

    pub fn jump(&mut self, label: Label) {
        self.refer(word!(b 0), Field::Imm26, label);
    }

    pub fn call(&mut self, label: Label) {
        self.refer(word!(bl 0), Field::Imm26, label);
    }

    pub fn jump_if(&mut self, test: Test, label: Label) {
        if self.span == Span::Short {
            return self.jump_near_if(test, label);
        }
        let stays = self.label();
        self.jump_near_if(test.inverse(), stays);
        self.jump(label);
        self.bind(stays);
    }

    /// For a label that is a few instructions away in the same stream.
    pub fn jump_near_if(&mut self, test: Test, label: Label) {
        let (word, field) = test.encode();
        self.refer(word, field, label);
    }

    /// For a label in the same stream.
    pub fn address_of(&mut self, reg: Gpr, label: Label) {
        self.refer(word!(adr x0, 0).rd(reg), Field::Imm19, label);
    }

    /// An `adrp` of the symbol's page.
    pub fn page_of(&mut self, reg: Gpr, symbol: Symbol) {
        self.symbols.push((self.position(), symbol));
        self.put(word!(adrp x0, 0).rd(reg));
    }

    /// A move of all 64 bits of an address that [`fill_hole`] gives later.
    pub fn mov_hole(&mut self, reg: Gpr, address: GuestAddr) {
        self.symbols.push((self.position(), Symbol::Hole(address)));
        self.put(word!(movz x0, 0).rd(reg));
        (1..HALFWORDS).for_each(|index| self.put(word!(movk x0, 0).hw(index as u32).rd(reg)));
    }

    /// Goes on after the finished code, past any cold code and literals. It must come last.
    pub fn fall_through(&mut self) {
        if self.streams[Stream::Cold as usize..].iter().any(|stream| !stream.is_empty()) {
            let end = self.label();
            self.labels[end.0 as usize] = Some(self.end_of(Stream::Literals));
            self.jump(end);
        }
    }

    pub fn load_literal(&mut self, reg: Vreg, bits: u128) {
        let label = self
            .literals
            .iter()
            .find(|(known, _)| *known == bits)
            .map(|(_, label)| *label)
            .unwrap_or_else(|| {
                let label = self.label();
                self.labels[label.0 as usize] = Some(self.end_of(Stream::Literals));
                self.streams[Stream::Literals as usize]
                    .extend([0, 32, 64, 96].map(|shift| (bits >> shift) as u32));
                self.literals.push((bits, label));
                label
            });
        self.refer(word!(ldr q0, 0).rd(reg), Field::Imm19, label);
    }

    /// Pads with instructions that do nothing.
    pub fn align(&mut self) {
        while !(self.position().index as usize * WORD_BYTES).is_multiple_of(Code::ALIGNMENT) {
            emit!(self; nop);
        }
    }

    /// In bytes from the start of the finished code.
    pub fn offset(&self, position: Position) -> u32 {
        let [hot, cold, literals] = self.streams.each_ref().map(|words| words.len() * WORD_BYTES);
        let alignment = if literals == 0 { WORD_BYTES } else { Code::ALIGNMENT };
        let start = [0, hot, (hot + cold).next_multiple_of(alignment)][position.stream as usize];
        (start + position.index as usize * WORD_BYTES) as u32
    }

    pub fn label_offset(&self, label: Label) -> u32 {
        self.offset(self.labels[label.0 as usize].expect("every label in use is bound"))
    }

    pub fn finish(&mut self, code: &mut Code) -> Result<(), OutOfReach> {
        for &(position, field, label) in &self.references {
            let words = (self.label_offset(label) as i32 - self.offset(position) as i32)
                / WORD_BYTES as i32;
            let word = &mut self.streams[position.stream as usize][position.index as usize];
            *word = field.fill(Word(*word), words)?.0;
        }
        for stream in [Stream::Hot, Stream::Cold, Stream::Literals] {
            code.bytes.resize(self.offset(Position { stream, index: 0 }) as usize, 0);
            code.bytes
                .extend(self.streams[stream as usize].iter().flat_map(|word| word.to_le_bytes()));
        }
        code.hot_instructions = self.end_of(Stream::Hot).index;
        code.cold_start = self.offset(self.end_of(Stream::Hot));
        code.literals_start = self.offset(self.end_of(Stream::Cold));
        let relocation =
            |&(position, symbol): &_| Relocation { offset: self.offset(position), bias: 0, symbol };
        code.relocations.extend(self.symbols.iter().map(relocation));
        Ok(())
    }
}

/// Completes the code of [`Assembler::mov_hole`].
pub fn fill_hole(code: &mut [u8], address: GuestAddr) {
    for (index, bytes) in code.as_chunks_mut().0[..HALFWORDS].iter_mut().enumerate() {
        let halfword = (address.0 >> (u16::BITS as usize * index)) as u16;
        *bytes = Word(u32::from_le_bytes(*bytes)).imm16(halfword).0.to_le_bytes();
    }
}

pub fn append_nops(code: &mut Vec<u8>, bytes: usize) {
    code.extend(std::iter::repeat_n(word!(nop).0.to_le_bytes(), bytes / WORD_BYTES).flatten());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Backend as _;
    use crate::host::arm64::Backend;

    /// The first two instructions of a `tbz` over this many others, if it reaches.
    fn skipping(span: Span, count: usize) -> Option<Vec<String>> {
        let (mut asm, mut code) = (Assembler::default(), Code::default());
        asm.start(span);
        let end = asm.label();
        asm.jump_if(Test::BitClear(Gpr(3), 40, true), end);
        (0..count).for_each(|_| emit!(asm; nop));
        asm.bind(end);
        asm.finish(&mut code).ok()?;
        let disassembler = Backend::disassembler().unwrap();
        let instructions = disassembler.disasm_count(&code.bytes, 0, 2).unwrap();
        Some(
            instructions
                .iter()
                .map(|one| format!("{} {}", one.mnemonic().unwrap(), one.op_str().unwrap()))
                .collect(),
        )
    }

    #[test]
    fn a_test_beyond_its_reach_needs_the_long_span() {
        assert_eq!(skipping(Span::Short, 8190).unwrap(), ["tbz x3, #0x28, #0x7ffc", "nop "]);
        assert_eq!(skipping(Span::Short, 8191), None);
        assert_eq!(skipping(Span::Long, 8191).unwrap(), ["tbnz x3, #0x28, #8", "b #0x8004"]);
    }
}
