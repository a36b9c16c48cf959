//! Guest memory accesses and their addressing modes.

use super::Builder;
use crate::address::GuestAddr;
use crate::ir::{Constant, Detail, Modifier, Op, Opcode, Shift, Size, StateField, Type, Value};

#[derive(Clone, Copy, Debug)]
pub enum Address {
    Offset(Value, i32),
    /// The modifier is a left shift or an extension of a word, by at most four bits.
    Indexed(Value, Value, Modifier),
}

impl Builder {
    /// Adds one of the `ADDRESSED` operations that take no value.
    pub fn load(&mut self, opcode: Opcode, size: Size, address: Address) -> Value {
        self.access(opcode, size, address, Value::NONE)
    }

    pub fn store(&mut self, size: Size, address: Address, value: Value) {
        self.access(Opcode::Store, size, address, value);
    }

    /// Keeps the access that has just been added from becoming part of a wider one.
    pub fn mark_indivisible(&mut self) {
        self.region.sites.last_mut().expect("an access has a site").is_indivisible = true;
    }

    /// Checks an address's alignment, and readies it for an atomic, exclusive or ordered access.
    pub fn aligned_address(&mut self, size: Size, address: Value, write: bool) -> Value {
        if size > Size::B8 {
            self.emit(Opcode::CheckAlignment, Type::scalar(size), [address], write);
        }
        self.untagged(address)
    }

    /// Adds a `LoadMasked`, or a `StoreMasked` if there is a value. A constant mask that has all
    /// lanes on or none makes it a plain access or nothing.
    pub(super) fn masked_access(
        &mut self,
        opcode: Opcode,
        ty: Type,
        (base, offset): (Value, i32),
        [mask, value]: [Value; 2],
    ) -> Value {
        let (all_lanes, address) = (u128::MAX >> (128 - ty.bits()), Address::Offset(base, offset));
        match self.region.number(mask).map(|bits| bits & all_lanes) {
            Some(0) => self.vector(0),
            Some(bits) if bits == all_lanes => {
                let plain = if value.is_none() { Opcode::LoadVector } else { Opcode::Store };
                self.access(plain, ty.width(), address, value)
            }
            _ => {
                let (base, offset) = self.untagged_sum(base, offset);
                self.push(Op::new(opcode, ty, [base, mask, value], offset))
            }
        }
    }

    /// Adds the offset to the base now, if the sum is a constant or must have its tag removed.
    fn untagged_sum(&mut self, base: Value, offset: i32) -> (Value, i32) {
        if !self.untag_addresses && !base.is_constant() {
            return (base, offset);
        }
        let offset = self.int(i64::from(offset) as u64);
        let sum = self.binary(Opcode::Add, Type::I64, base, offset);
        (self.untagged(sum), 0)
    }

    fn access(&mut self, opcode: Opcode, size: Size, address: Address, value: Value) -> Value {
        let (base, index, detail) = match self.simplified(address) {
            Address::Offset(base, offset) => (base, Value::NONE, offset.pack()),
            Address::Indexed(base, index, modifier) => (base, index, modifier.pack()),
        };
        self.push(Op::new(opcode, Type::scalar(size), [base, index, value], detail))
    }

    fn simplified(&mut self, address: Address) -> Address {
        match address {
            Address::Offset(base, offset) => {
                let (base, offset) = self.untagged_sum(base, offset);
                Address::Offset(base, offset)
            }
            Address::Indexed(base, index, modifier) if self.untag_addresses => {
                let sum = self.emit(Opcode::Add, Type::I64, [base, index], modifier);
                Address::Offset(self.untagged(sum), 0)
            }
            Address::Indexed(base, index, modifier) => {
                let offset =
                    self.region.int(index).map(|index| modifier.apply(Size::D64, index) as i64);
                match offset.map(i16::try_from) {
                    Some(Ok(offset)) => self.simplified(Address::Offset(base, offset.into())),
                    _ => Address::Indexed(
                        base,
                        index,
                        self.without_needless_extension(index, modifier),
                    ),
                }
            }
        }
    }

    pub(super) fn without_needless_extension(&self, value: Value, modifier: Modifier) -> Modifier {
        match modifier.shift.extension() {
            Some((from, signed)) if self.width(value) + u32::from(signed) <= from.bits() => {
                Modifier::new(Shift::Lsl, modifier.amount.into())
            }
            _ => modifier,
        }
    }

    fn untagged(&mut self, address: Value) -> Value {
        if !self.untag_addresses
            || matches!(self.region.constant(address), Some(Constant::Address(_)))
        {
            return address;
        }
        // If the access still faults, the host may not say where.
        self.emit(Opcode::StoreState, Type::I64, [address], StateField::Subject);
        let mask = self.int(GuestAddr(u64::MAX).untagged().0);
        self.binary(Opcode::And, Type::I64, address, mask)
    }
}
