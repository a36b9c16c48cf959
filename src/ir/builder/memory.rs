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

    /// Checks an address's alignment, and readies it for an atomic, exclusive or ordered access.
    pub fn aligned_address(&mut self, size: Size, address: Value, write: bool) -> Value {
        if size > Size::B8 {
            self.emit(Opcode::CheckAlignment, Type::scalar(size), [address], write);
        }
        self.untagged(address)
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
            Address::Offset(base, offset) if self.untag_addresses || base.is_constant() => {
                let offset = self.int(i64::from(offset) as u64);
                let sum = self.binary(Opcode::Add, Type::I64, base, offset);
                Address::Offset(self.untagged(sum), 0)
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
            Address::Offset(..) => address,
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
        let mask = self.int(GuestAddr::UNTAGGED_BITS);
        self.binary(Opcode::And, Type::I64, address, mask)
    }
}
