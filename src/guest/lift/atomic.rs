//! Exclusive, ordered and atomic accesses. Each faults unless its address is a multiple of its whole size.

use super::load_store::{LOAD, SIZE};
use super::{Lifted, Lifter, encodings};
use crate::guest::decode::Field;
use crate::guest::model::Feature;
use crate::ir::{
    Address, AtomicKind, BitField, Class, Detail, Fence, Opcode, Shift, Size, StateField, Type,
    Value,
};

const TWO_DOUBLEWORDS: Type = Type::vector(Size::D64, Size::Q128);

/// The registers that one access moves.
#[derive(Clone, Copy)]
enum Registers {
    One(u32),
    /// The first goes to the lower address.
    Pair(u32, u32),
}

impl Lifter<'_> {
    pub(super) fn exclusive_or_ordered(&mut self) -> Lifted {
        const PAIR_SIZE: Field = Field::bit(30);
        let (word, size) = (self.word, self.access_size());
        let pair_size = if word.has(PAIR_SIZE) { Size::Q128 } else { Size::D64 };
        let (rt, rs) = (word.rd(), word.rm());
        encodings! { word,
            "xx 001000 0x0 xxxxx x xxxxx xxxxx xxxxx" => self.exclusive(size, Registers::One(rt)),
            "1x 001000 0x1 xxxxx x xxxxx xxxxx xxxxx" => self.exclusive(pair_size, Registers::Pair(rt, word.ra())),
            "xx 001000 1x0 xxxxx 1 xxxxx xxxxx xxxxx" => self.ordered(word.has(LOAD)),
            "xx 001000 1x0 xxxxx 0 xxxxx xxxxx xxxxx" => {
                self.require(Feature::Lor).and_then(|()| self.ordered(word.has(LOAD)))
            },
            "xx 001000 1x1 xxxxx x 11111 xxxxx xxxxx" => {
                self.compare_and_swap(size, Registers::One(rs), Registers::One(rt))
            },
            "0x 001000 0x1 xxxx0 x 11111 xxxxx xxxx0" => {
                self.compare_and_swap(pair_size, Registers::Pair(rs, rs + 1), Registers::Pair(rt, rt + 1))
            },
        }
    }

    pub(super) fn atomic_memory_operation(&mut self) -> Lifted {
        const OPC: Field = Field::bits(14, 12);
        encodings! { self.word,
            "xx 111000 xx 1 xxxxx 0 xxx 00 xxxxx xxxxx" => self.read_modify_write(AtomicKind::unpack(self.word.get(OPC))),
            "xx 111000 xx 1 xxxxx 1 000 00 xxxxx xxxxx" => self.read_modify_write(AtomicKind::Swap),
            "xx 111000 10 1 11111 1 100 00 xxxxx xxxxx" => self.load_acquire_rcpc(),
        }
    }

    fn exclusive(&mut self, size: Size, registers: Registers) -> Lifted {
        let (ty, load) = (Type::scalar(size), self.word.has(LOAD));
        let address = self.aligned_base(size, !load);
        if load {
            let value = self.load_acquire(size, address);
            self.ir.emit(Opcode::StoreState, Type::I64, [address], StateField::ExclusiveAddress);
            self.ir.emit(
                Opcode::StoreState,
                Type::scalar(size.max(Size::D64)),
                [value],
                StateField::ExclusiveValue,
            );
            self.split(registers, value);
        } else {
            let value = self.joined(size, registers);
            let status = self.ir.binary(Opcode::StoreExclusive, ty, address, value);
            self.set_x(self.word.rm(), Type::I64, status);
        }
        Ok(())
    }

    fn ordered(&mut self, load: bool) -> Lifted {
        let size = self.access_size();
        let address = self.aligned_base(size, !load);
        if load {
            let value = self.load_acquire(size, address);
            self.set_x(self.word.rd(), Type::I64, value);
        } else {
            let value = self.x(self.word.rd());
            self.ir.binary(Opcode::StoreRelease, Type::scalar(size), address, value);
        }
        Ok(())
    }

    fn load_acquire_rcpc(&mut self) -> Lifted {
        self.require(Feature::Lrcpc)?;
        let size = self.access_size();
        let address = self.aligned_base(size, false);
        let value = self.ir.emit(Opcode::LoadAcquire, Type::scalar(size), [address], true);
        self.set_x(self.word.rd(), Type::I64, value);
        Ok(())
    }

    fn compare_and_swap(&mut self, size: Size, compared: Registers, new: Registers) -> Lifted {
        self.require(Feature::Lse)?;
        let operands =
            [self.aligned_base(size, true), self.joined(size, compared), self.joined(size, new)];
        let opcode = if size == Size::Q128 { Opcode::CompareSwap128 } else { Opcode::CompareSwap };
        let old = self.ir.emit(opcode, Type::scalar(size), operands, ());
        self.split(compared, old);
        Ok(())
    }

    fn read_modify_write(&mut self, kind: AtomicKind) -> Lifted {
        self.require(Feature::Lse)?;
        let size = self.access_size();
        let operands = [self.aligned_base(size, true), self.x(self.word.rm())];
        let old = self.ir.emit(Opcode::Atomic, Type::scalar(size), operands, kind);
        self.set_x(self.word.rd(), Type::I64, old);
        Ok(())
    }

    fn access_size(&self) -> Size {
        Size::from_log2(self.word.get(SIZE))
    }

    fn aligned_base(&mut self, size: Size, write: bool) -> Value {
        let base = self.x_or_sp(self.word.rn());
        self.ir.aligned_address(size, base, write)
    }

    fn load_acquire(&mut self, size: Size, address: Value) -> Value {
        if size < Size::Q128 {
            return self.ir.emit(Opcode::LoadAcquire, Type::scalar(size), [address], false);
        }
        // This may tear, as `ldxp` may: only a store-exclusive that succeeds vouches for the value.
        let value = self.ir.load(Opcode::LoadVector, size, Address::Offset(address, 0));
        self.ir.emit(Opcode::Fence, Type::I64, [], Fence::Loads);
        value
    }

    /// The registers as one value of this size.
    fn joined(&mut self, size: Size, registers: Registers) -> Value {
        let [low, high] = match registers {
            Registers::One(number) => return self.x(number),
            Registers::Pair(low, high) => [self.x(low), self.x(high)],
        };
        if size == Size::D64 {
            return self.ir.emit(Opcode::Insert, Type::I64, [low, high], BitField::new(32, 32));
        }
        let low = self.ir.unary(Opcode::IntToVector, Type::I64, low);
        self.ir.emit(Opcode::InsertLane, TWO_DOUBLEWORDS, [low, high], 1u8)
    }

    fn split(&mut self, registers: Registers, value: Value) {
        let numbers = match registers {
            Registers::One(number) => return self.set_x(number, Type::I64, value),
            Registers::Pair(low, high) => [low, high],
        };
        let halves = match value.class() {
            Class::Int => [
                self.ir.truncated(Type::I32, value),
                self.modified(Type::I64, value, Shift::Lsr, 32),
            ],
            Class::Vector => [0u8, 1]
                .map(|lane| self.ir.emit(Opcode::ExtractLane, TWO_DOUBLEWORDS, [value], lane)),
        };
        for (number, half) in numbers.into_iter().zip(halves) {
            self.set_x(number, Type::I64, half);
        }
    }
}
