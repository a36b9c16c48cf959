//! Lowers shifts by a register, bit fields, counts and reversals.

use super::operands::gpr;
use super::{Emitter, Placed};
use crate::host::x64::encode::Gpr;
use crate::host::x64::encode::integer::*;
use crate::host::x64::registers::SCRATCH;
use crate::ir::{BitField, Modifier, Opcode, Shift, Size};
use crate::regalloc::Location;

impl Emitter<'_> {
    pub(super) fn lower_bits(&mut self, placed: &Placed) {
        use Opcode::*;
        let Placed { op, args: [first, second, _], .. } = *placed;
        let (size, result) = (op.ty.width(), gpr(placed.result));
        match op.opcode {
            ShiftBy => self.shift_by(size, op.detail(), result, first, gpr(second)),
            ExtractUnsigned | ExtractSigned => {
                self.extract(size, op.opcode == ExtractSigned, op.detail(), result, first)
            }
            Insert => self.insert(size, op.detail(), result, first, second),
            Funnel => {
                let low = if first == placed.result { SCRATCH } else { result };
                self.load(size, low, second);
                self.asm.shrd(size, low, gpr(first), op.detail());
                self.load(size, result, Location::Reg(low.into()));
            }
            LeadingZeros | TrailingZeros => {
                let source = self.rm(first);
                self.asm.op(
                    if op.opcode == LeadingZeros { LZCNT } else { TZCNT },
                    size,
                    result,
                    source,
                );
            }
            ReverseBits => {
                self.load(size, result, first);
                self.asm.bswap(size, result);
                [4, 2, 1].into_iter().for_each(|bits| self.swap_neighbours(size, result, bits));
            }
            ReverseBytes => {
                self.load(size, result, first);
                match op.detail::<Size>() {
                    Size::H16 => self.swap_neighbours(size, result, 8),
                    unit => {
                        self.asm.bswap(size, result);
                        if unit != size {
                            self.asm.rorx(size, result, result, 32);
                        }
                    }
                }
            }
            Crc32c => {
                let sum = if second == placed.result { SCRATCH } else { result };
                self.load(Size::S32, sum, first);
                let data = self.rm(second);
                self.asm.op(CRC32, op.detail(), sum, data);
                self.load(Size::S32, result, Location::Reg(sum.into()));
            }
            other => unreachable!("{other:?} is not a bit operation"),
        }
    }

    fn shift_by(&mut self, size: Size, shift: Shift, result: Gpr, value: Location, count: Gpr) {
        let value = self.rm(value);
        match shift {
            Shift::Lsl => self.asm.bmi(SHLX, size, result, value, count),
            Shift::Lsr => self.asm.bmi(SHRX, size, result, value, count),
            Shift::Asr => self.asm.bmi(SARX, size, result, value, count),
            _ => {
                self.asm.op(MOV, Size::S32, SCRATCH, count);
                self.asm.unary(NEG, Size::S32, SCRATCH);
                self.asm.bmi(SHLX, size, SCRATCH, value, SCRATCH);
                self.asm.bmi(SHRX, size, result, value, count);
                self.asm.alu(Alu::Or, size, result, SCRATCH);
            }
        }
    }

    /// Rotates the field to the top, and shifts it down from there.
    fn extract(&mut self, size: Size, signed: bool, field: BitField, result: Gpr, from: Location) {
        if !signed && field.lsb == 0 && field.width <= 32 {
            return self.mask(size, result, from, field.mask());
        }
        let source = self.rm(from);
        self.asm.rorx(size, result, source, (field.lsb + field.width) % size.bits() as u8);
        self.asm.unary_imm8(
            if signed { SAR } else { SHR },
            size,
            result,
            size.bits() as u8 - field.width,
        );
    }

    fn insert(&mut self, size: Size, field: BitField, result: Gpr, into: Location, bits: Location) {
        if let Some(bits) = self.int_at(bits) {
            self.mask(size, result, into, !field.mask() & size.mask());
            if bits << field.lsb & field.mask() != 0 {
                let bits = self.constant_source(size, bits << field.lsb & field.mask());
                self.alu(Alu::Or, size, result, bits);
            }
            return;
        }
        self.modify(size, SCRATCH, bits, Modifier::new(Shift::Lsl, field.lsb.into()));
        self.load(size, result, into);
        self.asm.alu(Alu::Xor, size, SCRATCH, result);
        self.mask(size, SCRATCH, Location::Reg(SCRATCH.into()), field.mask());
        self.asm.alu(Alu::Xor, size, result, SCRATCH);
    }

    /// Exchanges each run of this many bits with its neighbour.
    fn swap_neighbours(&mut self, size: Size, reg: Gpr, bits: u8) {
        let low_runs = self.constant_source(size, size.mask() / ((1 << bits) + 1));
        self.asm.rorx(size, SCRATCH, reg, bits);
        self.alu(Alu::And, size, SCRATCH, low_runs);
        self.alu(Alu::And, size, reg, low_runs);
        self.asm.unary_imm8(SHL, size, reg, bits);
        self.asm.alu(Alu::Or, size, reg, SCRATCH);
    }
}
