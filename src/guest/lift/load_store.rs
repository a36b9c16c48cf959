//! Loads and stores of one register or a pair.

use Transfer::*;

use super::{Lifter, UNDEFINED, encodings};
use crate::guest::model::Feature;
use crate::guest::word::Field;
use crate::ir::typed::{Address, Int, op};
use crate::ir::{GuestReg, Modifier, Size, Type};

/// `opc` in a pair or a literal load.
pub(super) const SIZE: Field = Field::bits(31, 30);
pub(super) const LOAD: Field = Field::bit(22);

const POST_INDEX: u32 = 0b01;
const PRE_INDEX: u32 = 0b11;

encodings! { self, Base, [Traps];
    Str "xx 111001 00 xxxxxxxxxxxx S X" => self.unsigned_offset(Store);
    Ldr "xx 111001 01 xxxxxxxxxxxx S =X" => self.unsigned_offset(Load);
    Ldrs64 "mm 111001 10 xxxxxxxxxxxx S =X" => self.unsigned_offset(LoadSigned64);
    Ldrs32 "0x 111001 11 xxxxxxxxxxxx S =X" => self.unsigned_offset(LoadSigned32);
    Prfm "11 111001 10 xxxxxxxxxxxx S xxxxx" => self.unsigned_offset(Prefetch);
    // Of the vector forms, only those of size 0 have the high bit of `opc`, for a Q register.
    WideVector "nn 11110x 1x xxxxxxxxxxxx xxxxx xxxxx" [Goes(Stop)] => UNDEFINED;
    StrV "xx 111101 x0 xxxxxxxxxxxx S V" => self.unsigned_offset(StoreVector);
    LdrV "xx 111101 x1 xxxxxxxxxxxx S =V" => self.unsigned_offset(LoadVector);

    // These include the unprivileged forms, which for a process are the same.
    Stur "xx 111000 00 0 xxxxxxxxx x0 S X" => self.unscaled_offset(Store);
    Ldur "xx 111000 01 0 xxxxxxxxx x0 S =X" => self.unscaled_offset(Load);
    Ldurs64 "mm 111000 10 0 xxxxxxxxx x0 S =X" => self.unscaled_offset(LoadSigned64);
    Ldurs32 "0x 111000 11 0 xxxxxxxxx x0 S =X" => self.unscaled_offset(LoadSigned32);
    Prfum "11 111000 10 0 xxxxxxxxx 00 S xxxxx" => self.unscaled_offset(Prefetch);
    SturV "xx 111100 x0 0 xxxxxxxxx 00 S V" => self.unscaled_offset(StoreVector);
    LdurV "xx 111100 x1 0 xxxxxxxxx 00 S =V" => self.unscaled_offset(LoadVector);

    StrIndexed "xx 111000 00 0 xxxxxxxxx x1 +S X" => self.unscaled_offset(Store);
    LdrIndexed "xx 111000 01 0 xxxxxxxxx x1 +S =X" => self.unscaled_offset(Load);
    Ldrs64Indexed "mm 111000 10 0 xxxxxxxxx x1 +S =X" => self.unscaled_offset(LoadSigned64);
    Ldrs32Indexed "0x 111000 11 0 xxxxxxxxx x1 +S =X" => self.unscaled_offset(LoadSigned32);
    StrVIndexed "xx 111100 x0 0 xxxxxxxxx x1 +S V" => self.unscaled_offset(StoreVector);
    LdrVIndexed "xx 111100 x1 0 xxxxxxxxx x1 +S =V" => self.unscaled_offset(LoadVector);

    StrRegister "xx 111000 00 1 X x1x x 10 S X" => self.register_offset(Store);
    LdrRegister "xx 111000 01 1 X x1x x 10 S =X" => self.register_offset(Load);
    Ldrs64Register "mm 111000 10 1 X x1x x 10 S =X" => self.register_offset(LoadSigned64);
    Ldrs32Register "0x 111000 11 1 X x1x x 10 S =X" => self.register_offset(LoadSigned32);
    PrfmRegister "11 111000 10 1 X x1x x 10 S xxxxx" => self.register_offset(Prefetch);
    StrVRegister "xx 111100 x0 1 X x1x x 10 S V" => self.register_offset(StoreVector);
    LdrVRegister "xx 111100 x1 1 X x1x x 10 S =V" => self.register_offset(LoadVector);

    LdrLiteral "0x 011000 xxxxxxxxxxxxxxxxxxx =X" [Relative(Offset::Imm19)]
        => self.literal(Load, self.opc_size());
    LdrswLiteral "10 011000 xxxxxxxxxxxxxxxxxxx =X" [Relative(Offset::Imm19)]
        => self.literal(LoadSigned64, Size::S32);
    PrfmLiteral "11 011000 xxxxxxxxxxxxxxxxxxx xxxxx" [Relative(Offset::Imm19)]
        => self.literal(Prefetch, Size::B8);
    LdrVLiteral "mm 011100 xxxxxxxxxxxxxxxxxxx =V" [Relative(Offset::Imm19)]
        => self.literal(LoadVector, self.opc_size());

    // These include the non-temporal forms.
    Stp "x0 1010 0x0 0 xxxxxxx X S X" => self.pair(Store, self.pair_size());
    Ldp "x0 1010 0x0 1 xxxxxxx =X S =X" => self.pair(Load, self.pair_size());
    Ldpsw "01 1010 010 1 xxxxxxx =X S =X" => self.pair(LoadSigned64, Size::S32);
    StpV "mm 1011 0x0 0 xxxxxxx V S V" => self.pair(StoreVector, self.opc_size());
    LdpV "mm 1011 0x0 1 xxxxxxx =V S =V" => self.pair(LoadVector, self.opc_size());
    StpIndexed "x0 1010 0x1 0 xxxxxxx X +S X" => self.pair(Store, self.pair_size());
    LdpIndexed "x0 1010 0x1 1 xxxxxxx =X +S =X" => self.pair(Load, self.pair_size());
    LdpswIndexed "01 1010 0x1 1 xxxxxxx =X +S =X" => self.pair(LoadSigned64, Size::S32);
    StpVIndexed "mm 1011 0x1 0 xxxxxxx V +S V" => self.pair(StoreVector, self.opc_size());
    LdpVIndexed "mm 1011 0x1 1 xxxxxxx =V +S =V" => self.pair(LoadVector, self.opc_size());
}

/// What happens to one register.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Transfer {
    Store,
    StoreVector,
    Load,
    LoadSigned32,
    LoadSigned64,
    LoadVector,
    Prefetch,
}

impl Lifter<'_> {
    fn single_size(&self, transfer: Transfer) -> Size {
        const IS_QUAD: Field = Field::bit(23);
        let is_quad = matches!(transfer, LoadVector | StoreVector) && self.word.has(IS_QUAD);
        if is_quad { Size::Q128 } else { Size::from_log2(self.word.get(SIZE)) }
    }

    fn opc_size(&self) -> Size {
        Size::from_log2(2 + self.word.get(SIZE))
    }

    fn pair_size(&self) -> Size {
        self.integer_type().width()
    }

    fn unsigned_offset(&mut self, transfer: Transfer) {
        const IMM12: Field = Field::bits(21, 10);
        let (size, base) = (self.single_size(transfer), self.x_or_sp(self.word.rn()));
        let offset = (self.word.get(IMM12) * size.bytes()) as i32;
        self.transfer(transfer, size, self.word.rd(), Address::Offset(base, offset));
    }

    fn unscaled_offset(&mut self, transfer: Transfer) {
        const IMM9: Field = Field::bits(20, 12);
        const INDEXING: Field = Field::bits(11, 10);
        let (word, size) = (self.word, self.single_size(transfer));
        self.indexed(transfer, size, &[word.rd()], word.signed(IMM9), word.get(INDEXING));
    }

    fn pair(&mut self, transfer: Transfer, size: Size) {
        const INDEXING: Field = Field::bits(24, 23);
        const IMM7: Field = Field::bits(21, 15);
        let (word, offset) = (self.word, self.word.signed(IMM7) * size.bytes() as i32);
        let registers = [word.rd(), word.ra()];
        let how = word.get(INDEXING);
        if !matches!(transfer, Load | Store) || !self.is_atomic_pair(size, offset) {
            return self.indexed(transfer, size, &registers, offset, how);
        }
        let base = self.x_or_sp(word.rn());
        let address = Address::Offset(base, if how == POST_INDEX { 0 } else { offset });
        match (transfer == Load, size.doubled()) {
            (true, Size::Q128) => {
                let both = self.ir.load(op::LoadVector, Size::Q128, address);
                self.ir.mark_indivisible();
                self.split_vector(registers, both);
            }
            (true, whole) => {
                let both = self.ir.load(op::Load, whole, address);
                self.split_words(registers, both);
            }
            (false, Size::Q128) => {
                let both = self.joined_vector(registers);
                self.ir.store(Size::Q128, address, both);
                self.ir.mark_indivisible();
            }
            (false, whole) => {
                let both = self.joined_words(registers);
                self.ir.store(whole, address, both);
            }
        }
        self.write_back(base, offset, how);
    }

    /// With FEAT_LSE2, a pair of X or W registers within 16 aligned bytes is one atomic access, and
    /// compilers make 128-bit atomics so. A host takes long to load as one what it has just stored
    /// as two, so a pair stays two accesses if nobody can tell, if its offset from sp shows that it
    /// is not aligned, or if it saves registers in a function's frame.
    fn is_atomic_pair(&self, size: Size, offset: i32) -> bool {
        const CALLEE_SAVED: std::ops::RangeInclusive<u32> = 19..=30;
        let word = self.word;
        let saves_registers =
            || [word.rd(), word.ra()].iter().all(|number| CALLEE_SAVED.contains(number));
        let is_on_stack = GuestReg::x(word.rn()) == GuestReg::SP;
        !self.ir.is_unobserved()
            && !(is_on_stack && size == Size::D64 && (offset % 16 != 0 || saves_registers()))
            && self.cpu.has(Feature::Lse2)
    }

    /// Transfers registers at an offset from Rn, with the writeback that the two bits `how` ask
    /// for.
    #[inline]
    fn indexed(
        &mut self,
        transfer: Transfer,
        size: Size,
        registers: &[u32],
        offset: i32,
        how: u32,
    ) {
        let base = self.x_or_sp(self.word.rn());
        let mut at = if how == POST_INDEX { 0 } else { offset };
        for &register in registers {
            self.transfer(transfer, size, register, Address::Offset(base, at));
            at += size.bytes() as i32;
        }
        self.write_back(base, offset, how);
    }

    /// The new base is computed after the last access, so it can take the old one's register.
    #[inline]
    fn write_back(&mut self, base: Int, offset: i32, how: u32) {
        if matches!(how, PRE_INDEX | POST_INDEX) {
            let moved = self.plus(base, offset.into());
            self.set_x_or_sp(self.word.rn(), Type::I64, moved);
        }
    }

    fn register_offset(&mut self, transfer: Transfer) {
        const SCALED: Field = Field::bit(12);
        let (word, size) = (self.word, self.single_size(transfer));
        let modifier = Modifier::new(self.extension(Type::I64), word.get(SCALED) * size.log2());
        let address = Address::Indexed(self.x_or_sp(word.rn()), self.x(word.rm()), modifier);
        self.transfer(transfer, size, word.rd(), address);
    }

    fn literal(&mut self, transfer: Transfer, size: Size) {
        let address = self.relative_address();
        self.transfer(transfer, size, self.word.rd(), Address::Offset(address, 0));
    }

    fn transfer(&mut self, transfer: Transfer, size: Size, register: u32, address: Address) {
        let load = match transfer {
            Load => op::Load,
            LoadSigned32 => op::LoadSigned32,
            LoadSigned64 => op::LoadSigned64,
            LoadVector => {
                let value = self.ir.load(op::LoadVector, size, address);
                return self.set_v(register, value);
            }
            Store => {
                let value = self.x(register);
                return self.ir.store(size, address, value);
            }
            StoreVector => {
                let value = self.v(register);
                return self.ir.store(size, address, value);
            }
            Prefetch => return self.ir.load(op::Prefetch, Size::B8, address),
        };
        let value = self.ir.load(load, size, address);
        self.set_x(register, Type::I64, value);
    }
}
