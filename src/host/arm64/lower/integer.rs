//! Lowers integer operations.

use super::operands::bitmask;
use super::{Emitter, Lowered, Placed};
use crate::host::arm64::Features;
use crate::host::arm64::assembler::emit;
use crate::host::arm64::registers::{Gpr, SCRATCH, ZERO};
use crate::host::arm64::word::{Word, word};
use crate::ir::{BitField, Effects, Modifier, Opcode, Shift, Size};
use crate::regalloc::Location;

/// How far the extended register form can shift.
const MOST_EXTENDED_SHIFT: u8 = 4;
const IMMEDIATE_BITS: u32 = 12;

/// The `option` field that extends from a size.
pub fn extension_option(from: Size, signed: bool) -> u32 {
    u32::from(signed) << 2 | from.log2()
}

/// An `add` of this number, if it can be an immediate.
fn add_immediate(number: u64) -> Option<Word> {
    let shifted = number >> IMMEDIATE_BITS != 0;
    let immediate = if shifted { number.rotate_right(IMMEDIATE_BITS) } else { number };
    (immediate >> IMMEDIATE_BITS == 0)
        .then(|| word!(add w0, w0, 0).shift(shifted.into()).imm12(immediate as u32))
}

/// A `ubfm`, `sbfm` or `bfm` that moves a field down to bit 0.
pub fn field_down(word: Word, size: Size, lsb: u32, width: u32) -> Word {
    word.sf(size).n(size == Size::D64).immr(lsb).imms(lsb + width - 1)
}

/// A `ubfm`, `sbfm` or `bfm` that moves a field up from bit 0.
pub fn field_up(word: Word, size: Size, lsb: u32, width: u32) -> Word {
    word.sf(size).n(size == Size::D64).immr((size.bits() - lsb) % size.bits()).imms(width - 1)
}

pub fn extending(signed: bool) -> Word {
    if signed { word!(sbfm w0, w0, 0, 0) } else { word!(ubfm w0, w0, 0, 0) }
}

fn funnel(size: Size, amount: u32) -> Word {
    word!(extr w0, w0, w0, 0).sf(size).n(size == Size::D64).imms(amount)
}

impl Emitter<'_> {
    pub(super) fn lower_integer(&mut self, placed: &Placed) -> Lowered {
        use Opcode::*;
        let Placed { op, result, args } = *placed;
        let (size, result) = (op.ty.width(), Gpr::at(result));
        match op.opcode {
            Add | Sub => self.add_subtract(placed, result, op.opcode == Sub),
            And | AndNot => {
                self.logical(placed, result, word!(and w0, w0, w0), op.opcode == AndNot)
            }
            Or | OrNot => self.logical(placed, result, word!(orr w0, w0, w0), op.opcode == OrNot),
            Xor | XorNot => {
                self.logical(placed, result, word!(eor w0, w0, w0), op.opcode == XorNot)
            }
            Modify => {
                let [operand] = self.sources(args);
                self.modify(size, result, operand, op.modifier());
            }
            ShiftBy => {
                self.on_registers(placed, word!(lslv w0, w0, w0).sf(size).variant(op.detail))
            }
            Mul => self.on_registers(placed, word!(mul w0, w0, w0).sf(size)),
            MulAdd => self.on_registers(placed, word!(madd w0, w0, w0, w0).sf(size)),
            MulSub => self.on_registers(placed, word!(msub w0, w0, w0, w0).sf(size)),
            MulHighSigned if size == Size::D64 => {
                self.on_registers(placed, word!(smulh x0, x0, x0))
            }
            MulHighUnsigned if size == Size::D64 => {
                self.on_registers(placed, word!(umulh x0, x0, x0))
            }
            MulHighSigned | MulHighUnsigned => {
                let signed = op.opcode == MulHighSigned;
                self.on_registers(
                    placed,
                    if signed { word!(smull x0, w0, w0) } else { word!(umull x0, w0, w0) },
                );
                emit!(self.asm; lsr X(result), X(result), 32);
            }
            DivSigned => self.on_registers(placed, word!(sdiv w0, w0, w0).sf(size)),
            DivUnsigned => self.on_registers(placed, word!(udiv w0, w0, w0).sf(size)),
            ExtractUnsigned | ExtractSigned => {
                let (BitField { lsb, width }, word) =
                    (op.detail(), extending(op.opcode == ExtractSigned));
                self.on_registers(placed, field_down(word, size, lsb.into(), width.into()));
            }
            Insert => self.insert(placed),
            Funnel => self.on_registers(placed, funnel(size, op.detail)),
            LeadingZeros => self.on_registers(placed, word!(clz w0, w0).sf(size)),
            TrailingZeros => {
                self.on_registers(placed, word!(rbit w0, w0).sf(size));
                self.asm.put(word!(clz W(result), W(result)).sf(size));
            }
            ReverseBits => self.on_registers(placed, word!(rbit w0, w0).sf(size)),
            ReverseBytes => {
                self.on_registers(placed, word!(rbit w0, w0).sf(size).variant(op.detail))
            }
            Crc32 | Crc32c => {
                self.require(Features::CRC)?;
                let word = if op.opcode == Crc32 {
                    word!(crc32b w0, w0, w0)
                } else {
                    word!(crc32cb w0, w0, w0)
                };
                self.on_registers(placed, word.sf(op.detail()).variant(op.detail));
            }
            other => unreachable!("{other:?} is not an integer operation"),
        }
        Ok(())
    }

    /// Emits an instruction whose Rd is the result, and whose Rn, Rm and Ra are as many operands as
    /// there are.
    pub(super) fn on_registers(&mut self, placed: &Placed, mut word: Word) {
        let fields: [fn(Word, Gpr) -> Word; 3] = [Word::rn, Word::rm, Word::ra];
        for (index, arg) in
            placed.args.into_iter().enumerate().filter(|(_, arg)| *arg != Location::None)
        {
            word = fields[index](word, self.source(arg, SCRATCH[index]));
        }
        self.asm.put(word.rd(Gpr::at(placed.result)));
    }

    pub(super) fn modify(&mut self, size: Size, to: Gpr, from: Gpr, modifier: Modifier) {
        let amount = u32::from(modifier.amount);
        let rest = size.bits() - amount;
        let word = match (modifier.shift, modifier.shift.extension()) {
            (Shift::Uxtw, _) if amount == 0 => return emit!(self.asm; mov W(to), W(from)),
            (_, Some((extended, signed))) => {
                field_up(extending(signed), size, amount, extended.bits().min(rest))
            }
            (Shift::Lsl, _) => field_up(extending(false), size, amount, rest),
            (Shift::Ror, _) => funnel(size, amount).rm(from),
            (shift, _) => field_down(extending(shift == Shift::Asr), size, amount, rest),
        };
        self.asm.put(word.rd(to).rn(from));
    }

    /// The second operand's value after its modifier, if it is a number.
    fn modified_number(&self, placed: &Placed) -> Option<u64> {
        self.int_at(placed.args[1])
            .map(|bits| placed.op.modifier().apply(placed.op.ty.width(), bits))
    }

    pub(super) fn add_subtract(&mut self, placed: &Placed, result: Gpr, subtracts: bool) {
        let Placed { op, args: [first, second, _], .. } = *placed;
        let (size, modifier) = (op.ty.width(), op.modifier());
        // Adding a number and subtracting its negation set the same flags, unless it is zero or the
        // lowest number. Zero fits as it is, and the lowest fits neither way.
        let immediate = self.modified_number(placed).and_then(|number| {
            let negated =
                || Some(add_immediate(number.wrapping_neg() & size.mask())?.subtracts(!subtracts));
            add_immediate(number).map(|word| word.subtracts(subtracts)).or_else(negated)
        });
        // These two forms have no zero register for their first operand.
        let word = match (immediate, modifier.shift.extension()) {
            (Some(word), _) => word.rn(self.register(first, SCRATCH[0])),
            (None, Some((from, signed))) if modifier.amount <= MOST_EXTENDED_SHIFT => {
                let word = word!(add w0, w0, w0, uxtb 0).option(extension_option(from, signed));
                let (first, second) =
                    (self.register(first, SCRATCH[0]), self.source(second, SCRATCH[1]));
                word.imms(modifier.amount.into()).subtracts(subtracts).rn(first).rm(second)
            }
            _ => self.shifted_register(
                placed,
                word!(add w0, w0, w0).subtracts(subtracts),
                Shift::Asr,
            ),
        };
        self.asm.put(word.sf(size).sets_flags(op.has(Effects::WRITES_FLAGS)).rd(result));
    }

    /// Emits a logical operation, given the instruction's shifted register form.
    pub(super) fn logical(&mut self, placed: &Placed, result: Gpr, word: Word, inverts: bool) {
        let size = placed.op.ty.width();
        let mask = self
            .modified_number(placed)
            .and_then(|bits| bitmask(size, if inverts { !bits } else { bits }));
        let word = match mask {
            Some(mask) => {
                let immediate = word.changed_as(word!(and w0, w0, w0), word!(and w0, w0, 1));
                immediate.bitmask(mask).rn(self.source(placed.args[0], SCRATCH[0]))
            }
            None => self.shifted_register(placed, word.inverted(inverts), Shift::Ror),
        };
        self.asm.put(word.sf(size).rd(result));
    }

    /// Fills in both operands of an instruction that has the shifts up to `last`.
    fn shifted_register(&mut self, placed: &Placed, word: Word, last: Shift) -> Word {
        let ([first, second], modifier) = (self.sources(placed.args), placed.op.modifier());
        if modifier.shift as u32 <= last as u32 {
            return word
                .rn(first)
                .rm(second)
                .shift(modifier.shift as u32)
                .imms(modifier.amount.into());
        }
        self.modify(placed.op.ty.width(), SCRATCH[1], second, modifier);
        word.rn(first).rm(SCRATCH[1])
    }

    fn insert(&mut self, placed: &Placed) {
        let Placed { op, result, args: [into, mut field, _] } = *placed;
        let (size, BitField { lsb, width }) = (op.ty.width(), op.detail());
        if field == result && into != result {
            self.load(SCRATCH[1].into(), field);
            field = Location::Reg(SCRATCH[1].into());
        }
        let result = Gpr::at(result);
        self.load(result.into(), into);
        let word = match self.int_at(field) {
            Some(bits) if width == 16 && lsb % 16 == 0 => {
                word!(movk w0, 0).sf(size).hw((lsb / 16).into()).imm16(bits as u16)
            }
            _ => field_up(word!(bfm w0, w0, 0, 0), size, lsb.into(), width.into())
                .rn(self.source(field, SCRATCH[1])),
        };
        self.asm.put(word.rd(result));
    }

    /// Sets `to` to zero just if the low bits of `first`, whose others are zero, equal those of
    /// `second`.
    pub(super) fn difference(&mut self, size: Size, to: Gpr, first: Gpr, second: Gpr) {
        debug_assert!(to != ZERO && first != ZERO, "this form would take it for sp");
        let word = word!(sub x0, x0, w0, uxtb 0).option(extension_option(size, false));
        self.asm.put(word.rd(to).rn(first).rm(second));
    }
}
