//! The instructions that edit the flags directly, and `mrs rndr`, which reports through them.

use super::routines::RANDOM;
use super::{Lifter, encodings};
use crate::guest::word::{Field, field};
use crate::ir::eval::NZCV_SHIFT;
use crate::ir::typed::{Int, op};
use crate::ir::{BitField, Condition, Modifier, Shift, Type};

pub(super) const N: u64 = 0b1000;
pub(super) const Z: u64 = 0b0100;
pub(super) const C: u64 = 0b0010;
pub(super) const V: u64 = 0b0001;

encodings! { self, FlagM, [SetsFlags];
    Cfinv "1101010100 0 00 000 0100 0000 000 11111" [ReadsFlags] => self.map_flags(|nzcv| nzcv ^ C);
    Xaflag "1101010100 0 00 000 0100 0000 001 11111" [ReadsFlags] if FlagM2
        => self.map_flags(to_arm_form);
    Axflag "1101010100 0 00 000 0100 0000 010 11111" [ReadsFlags] if FlagM2
        => self.map_flags(to_external_form);
    Rmif "101 11010000 xxxxxx 00001 X 0 xxxx" [ReadsFlags] => self.rotate_into_flags();
    Setf "001 11010000 000000 x 0010 X 01101" [ReadsFlags] => self.evaluate_into_flags();
    MrsRndr "1101010100 1 11 011 0010 0100 00x =X" if Rng => self.read_random();
}

/// Turns the flags that x86 has after a floating-point compare into Arm's.
fn to_arm_form(nzcv: u64) -> u64 {
    match (nzcv & Z != 0, nzcv & C != 0) {
        (false, false) => N,
        (false, true) => C,
        (true, false) => C | V,
        (true, true) => Z | C,
    }
}

fn to_external_form(nzcv: u64) -> u64 {
    if nzcv & V != 0 { Z } else { nzcv & (Z | C) }
}

impl Lifter<'_> {
    /// Sets the flags from the low four bits of a value.
    pub(super) fn set_nzcv(&mut self, bits: Int) {
        let word = self.modified(Type::I32, bits, Shift::Lsl, NZCV_SHIFT);
        self.ir.apply(op::WriteFlags, Type::I32, word);
    }

    /// The flags, in the low four bits.
    pub(super) fn nzcv(&mut self) -> Int {
        let word = self.ir.apply(op::ReadFlags, Type::I32, ());
        self.modified(Type::I32, word, Shift::Lsr, NZCV_SHIFT)
    }

    /// Looks the new flags up in a table of 16 nibbles.
    fn map_flags(&mut self, map: fn(u64) -> u64) {
        let (table, old) =
            (self.ir.int((0..16).map(|nzcv| map(nzcv) << (4 * nzcv)).sum()), self.nzcv());
        let place = self.modified(Type::I64, old, Shift::Lsl, 2);
        let new = self.ir.apply(op::ShiftBy(Shift::Lsr), Type::I64, (table, place));
        self.set_nzcv(new);
    }

    fn replace_flags(&mut self, mask: u64, bits: Int) {
        let old = self.nzcv();
        let operands = (self.masked(old, !mask), self.masked(bits, mask));
        let new = self.ir.apply(op::Or(Modifier::NONE), Type::I32, operands);
        self.set_nzcv(new);
    }

    fn rotate_into_flags(&mut self) {
        const IMM6: Field = Field::bits(20, 15);
        let source = self.x(self.word.rn());
        let rotated = self.modified(Type::I64, source, Shift::Ror, self.word.get(IMM6));
        self.replace_flags(self.word.get(field::NZCV).into(), rotated);
    }

    fn evaluate_into_flags(&mut self) {
        const SZ: Field = Field::bit(14);
        let (source, bits, ty) = (self.x(self.word.rn()), 8 << self.word.get(SZ), Type::I32);
        // The sign and the bit above it index this. N is the sign, and V says that they differ.
        let table = self.ir.int((N | V) << 4 | V << 8 | N << 12);
        let top = self.ir.apply(op::ExtractUnsigned(BitField::new(bits - 1, 2)), ty, source);
        let place = self.modified(ty, top, Shift::Lsl, 2);
        let n_and_v = self.ir.apply(op::ShiftBy(Shift::Lsr), ty, (table, place));
        let low = self.masked(source, (1 << bits) - 1);
        let borrow = self.plus(low, -1);
        let is_zero = self.modified(Type::I64, borrow, Shift::Lsr, 63);
        let new =
            self.ir.apply(op::Or(Modifier::new(Shift::Lsl, Z.ilog2())), ty, (n_and_v, is_zero));
        self.replace_flags(N | Z | V, new);
    }

    /// Zero with Z set reports a failure.
    fn read_random(&mut self) {
        let (number, failed) = (self.execute(RANDOM, Int::ZERO, Int::ZERO), self.ir.int(Z));
        let nzcv = self.pick(Type::I64, (number, Condition::Eq, Int::ZERO), failed, Int::ZERO);
        self.set_nzcv(nzcv);
        self.set_x(self.word.rd(), Type::I64, number);
    }
}
