//! A small table-driven x86-64 assembler for region code.
//!
//! It writes a hot and a cold stream of instructions, a pool of literals and jump tables, and
//! joins them when it finishes.

pub mod integer;
mod operand;
mod relaxation;
#[cfg(test)]
pub mod tests;
pub mod vector;

pub use integer::{Alu, Cc};
pub use operand::{Base, Gpr, Mem, Rm, Xmm};
pub use vector::VectorForm;

use crate::host::code::{Code, Relocation, Symbol};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label(u32);

/// A place in either stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    cold: bool,
    offset: u32,
}

#[derive(Clone, Copy)]
enum Referent {
    Label(Label),
    /// A byte offset into the pool.
    Literal(u32),
    Symbol(Symbol),
    /// One of the jump tables, by its number.
    JumpTable(u32),
    /// The first byte after the finished code.
    End,
}

/// A displacement to fill in, counted from the end of its instruction.
#[derive(Clone, Copy)]
struct Fixup {
    field: Position,
    short: bool,
    /// From the start of the field to the end of the instruction.
    bias: u8,
    referent: Referent,
}

#[derive(Default)]
pub struct Assembler {
    /// The stream being written, and the other one.
    bytes: Vec<u8>,
    other: Vec<u8>,
    in_cold: bool,
    literals: Vec<u128>,
    jump_tables: Vec<Vec<Label>>,
    labels: Vec<Option<Position>>,
    fixups: Vec<Fixup>,
    hot_instructions: u32,
    /// Vector instructions have 128 bits shifted left by this much, as EVEX's `L'L` says it.
    length: u8,
    relaxation: relaxation::Relaxation,
}

impl Assembler {
    /// Starts a draft, which is to be written again, the same way, after [`Self::clear`].
    pub fn begin_draft(&mut self) {
        self.clear();
        self.relaxation.begin_draft();
    }

    pub fn clear(&mut self) {
        self.relaxation.restart(&self.labels);
        self.bytes.clear();
        self.other.clear();
        self.literals.clear();
        self.jump_tables.clear();
        self.labels.clear();
        self.fixups.clear();
        (self.in_cold, self.hot_instructions) = (false, 0);
    }

    pub fn position(&self) -> Position {
        Position { cold: self.in_cold, offset: self.bytes.len() as u32 }
    }

    /// The stream being written, for code that has no labels.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_cold(&self) -> bool {
        self.in_cold
    }

    /// Goes on writing at the end of the other stream.
    pub fn switch_streams(&mut self) {
        std::mem::swap(&mut self.bytes, &mut self.other);
        self.in_cold = !self.in_cold;
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() as u32 - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.labels[label.0 as usize] = Some(self.position());
    }

    /// A new label, bound here.
    pub fn here(&mut self) -> Label {
        let label = self.label();
        self.bind(label);
        label
    }

    /// Sets how many granules of 128 bits the vector instructions work on, and returns the old
    /// count.
    pub fn set_granules(&mut self, granules: usize) -> usize {
        1 << std::mem::replace(&mut self.length, granules.ilog2() as u8)
    }

    pub fn granules(&self) -> usize {
        1 << self.length
    }

    /// Sixteen aligned bytes of read-only data, once for each granule.
    pub fn literal(&mut self, bits: u128) -> Mem {
        const SEARCHED: usize = 64;
        let (count, recent) = (self.granules(), self.literals.len().saturating_sub(SEARCHED));
        let is_match = |run: &[u128]| run.iter().all(|other| *other == bits);
        let found = self.literals[recent..].windows(count).position(is_match);
        let index = found.map(|position| recent + position).unwrap_or_else(|| {
            self.literals.extend(std::iter::repeat_n(bits, count));
            self.literals.len() - count
        });
        Mem::based(Base::Literals).offset((index * size_of::<u128>()) as i32)
    }

    /// Joins the streams and the literals into `code`. After this, positions can be turned into
    /// offsets.
    pub fn finish(&mut self, code: &mut Code) {
        const INT3: u8 = 0xcc;
        code.bytes.extend_from_slice(&self.bytes);
        code.bytes.extend_from_slice(&self.other);
        (code.cold_start, code.literals_start) = (self.bytes.len() as u32, code.bytes.len() as u32);
        code.hot_instructions = self.hot_instructions;
        let pool = code.bytes.len().next_multiple_of(size_of::<u128>());
        if !self.literals.is_empty() {
            code.bytes.resize(pool, INT3);
            code.bytes.extend(self.literals.iter().flat_map(|bits| bits.to_le_bytes()));
        }
        let tables = Vec::from_iter(self.jump_tables.iter().map(|labels| {
            let start = code.bytes.len().next_multiple_of(size_of::<i32>());
            code.bytes.resize(start, INT3);
            let distance = |label: &Label| self.label_offset(*label) as i32 - start as i32;
            code.bytes.extend(labels.iter().map(distance).flat_map(i32::to_le_bytes));
            start as u32
        }));
        for fixup in &self.fixups {
            let offset = self.offset(fixup.field);
            let target = match fixup.referent {
                Referent::Label(label) => self.label_offset(label),
                Referent::Literal(at) => pool as u32 + at,
                Referent::JumpTable(number) => tables[number as usize],
                Referent::End => code.bytes.len() as u32,
                Referent::Symbol(symbol) => {
                    code.relocations.push(Relocation { offset, bias: fixup.bias, symbol });
                    continue;
                }
            };
            let (field, distance) =
                (offset as usize, target as i32 - offset as i32 - i32::from(fixup.bias));
            if fixup.short {
                code.bytes[field] = i8::try_from(distance).expect("a short jump is short") as u8;
            } else {
                code.bytes[field..field + 4].copy_from_slice(&distance.to_le_bytes());
            }
        }
    }

    pub fn offset(&self, position: Position) -> u32 {
        position.offset + if position.cold { self.bytes.len() as u32 } else { 0 }
    }

    pub fn label_offset(&self, label: Label) -> u32 {
        self.offset(self.labels[label.0 as usize].expect("every label is bound"))
    }

    /// Counts an instruction. Every encoder calls this first.
    fn begin(&mut self) {
        self.hot_instructions += u32::from(!self.in_cold);
    }

    fn byte(&mut self, byte: u8) {
        self.bytes.push(byte);
    }

    fn dword(&mut self, dword: i32) {
        self.bytes.extend_from_slice(&dword.to_le_bytes());
    }

    /// A 32-bit displacement, after which `trailing` more bytes end the instruction.
    fn displacement(&mut self, referent: Referent, trailing: u8) {
        self.fixups.push(Fixup {
            field: self.position(),
            short: false,
            bias: 4 + trailing,
            referent,
        });
        self.dword(0);
    }

    /// The ModRM byte and all that it calls for. An 8-bit displacement counts in units of `unit`
    /// bytes, as EVEX has it, and `trailing` bytes of immediate are to follow.
    #[inline(always)]
    fn modrm(&mut self, reg: u8, rm: Rm, unit: i32, trailing: u8) {
        let reg = (reg & 7) << 3;
        match rm {
            Rm::Reg(number) => self.byte(0xc0 | reg | number & 7),
            Rm::Mem(mem) => self.memory_operand(reg, mem, unit, trailing),
        }
    }

    /// Writes a memory operand. `reg` is already shifted to its place in the ModRM byte.
    #[inline(always)]
    fn memory_operand(&mut self, reg: u8, mem: Mem, unit: i32, trailing: u8) {
        const USES_SIB: u8 = 4;
        const NO_INDEX: u8 = 4;
        const NO_BASE: u8 = 5;
        let sib =
            |base: u8| mem.scale << 6 | mem.index.map_or(NO_INDEX, |index| index.0 & 7) << 3 | base;
        let referent = match mem.base {
            Base::Literals => Referent::Literal(mem.displacement as u32),
            Base::Symbol(symbol) => Referent::Symbol(symbol),
            Base::None => {
                self.bytes.extend_from_slice(&[reg | USES_SIB, sib(NO_BASE)]);
                return self.dword(mem.displacement);
            }
            Base::Reg(base) => {
                let (base, exact) = (base.0 & 7, mem.displacement & (unit - 1) == 0);
                let short =
                    i8::try_from(mem.displacement >> unit.trailing_zeros()).ok().filter(|_| exact);
                let mode = match short {
                    Some(0) if base != NO_BASE => 0x00,
                    Some(_) => 0x40,
                    None => 0x80,
                };
                if mem.index.is_some() || base == USES_SIB {
                    self.bytes.extend_from_slice(&[mode | reg | USES_SIB, sib(base)]);
                } else {
                    self.byte(mode | reg | base);
                }
                return match short {
                    Some(_) if mode == 0 => {}
                    Some(short) => self.byte(short as u8),
                    None => self.dword(mem.displacement),
                };
            }
        };
        self.byte(reg | NO_BASE);
        self.displacement(referent, trailing);
    }
}
