//! Exclusive, ordered and atomic accesses. Each faults unless it is aligned to its whole size, or
//! with FEAT_LSE2 unless it lies within 16 aligned bytes.

use super::load_store::{LOAD, SIZE};
use super::simd::shapes::HALVES;
use super::{Lifter, encodings};
use crate::guest::model::Feature;
use crate::guest::word::Field;
use crate::ir::typed::{Address, Any, Int, Vector, op};
use crate::ir::{
    AtomicKind, BitField, Detail, Fence, MemoryOrder, Modifier, Shift, Size, StateField, Type,
};

/// Whether an exclusive access acquires or releases, and whether a compare-and-swap releases.
const O0: Field = Field::bit(15);
const OPC: Field = Field::bits(14, 12);

encodings! { self, Base, [Traps];
    Stxr "xx 001000 000 =X x xxxxx S X" => self.store_exclusive(false);
    Stxp "1x 001000 001 =X x X S X" => self.store_exclusive(true);
    Ldxr "xx 001000 010 xxxxx x xxxxx S =X" => self.load_exclusive(false);
    Ldxp "1x 001000 011 xxxxx x =X S =X" => self.load_exclusive(true);
    Stlr "xx 001000 100 xxxxx 1 xxxxx S X" => self.store_release();
    Ldar "xx 001000 110 xxxxx 1 xxxxx S =X" => self.load_acquire(MemoryOrder::Acquire);
    Stllr "xx 001000 100 xxxxx 0 xxxxx S X" if Lor => self.store_release();
    Ldlar "xx 001000 110 xxxxx 0 xxxxx S =X" if Lor => self.load_acquire(MemoryOrder::Acquire);
    Ldapr "xx 111000 101 11111 1100 00 S =X" if Lrcpc => self.load_acquire(MemoryOrder::AcquirePc);
    Stlur "xx 011001 000 xxxxxxxxx 00 S X" if Lrcpc2 => self.store_release_unscaled();
    Ldapur "xx 011001 010 xxxxxxxxx 00 S =X" if Lrcpc2 => self.load_acquire_unscaled(None);
    Ldapurs64 "mm 011001 100 xxxxxxxxx 00 S =X" if Lrcpc2
        => self.load_acquire_unscaled(Some(Type::I64));
    Ldapurs32 "0x 011001 110 xxxxxxxxx 00 S =X" if Lrcpc2
        => self.load_acquire_unscaled(Some(Type::I32));
    Cas "xx 001000 1x1 +X x 11111 S X" if Lse => self.compare_and_swap();
    OddPair "0x 001000 0x1 xxxxn x xxxxx xxxxx xxxxn" [Goes(Stop)] => super::UNDEFINED;
    Casp "0x 001000 0x1 +X*2 x 11111 S X*2" if Lse => self.compare_and_swap_pair();
    Ldadd "xx 111000 xx1 X 0xxx 00 S =X" if Lse
        => self.read_modify_write(AtomicKind::unpack(self.word.get(OPC)));
    Swp "xx 111000 xx1 X 1000 00 S =X" if Lse => self.read_modify_write(AtomicKind::Swap);
}

impl Lifter<'_> {
    fn access_size(&self) -> Size {
        Size::from_log2(self.word.get(SIZE))
    }

    /// The size of both registers of a pair together.
    fn whole_pair_size(&self) -> Size {
        const WIDE: Field = Field::bit(30);
        if self.word.has(WIDE) { Size::Q128 } else { Size::D64 }
    }

    fn aligned_base(&mut self, size: Size, write: bool) -> Int {
        let base = self.x_or_sp(self.word.rn());
        self.checked_address(size, base, write)
    }

    fn checked_address(&mut self, size: Size, address: Int, write: bool) -> Int {
        if matches!(size, Size::B8 | Size::Q128) || !self.cpu.has(Feature::Lse2) {
            return self.ir.aligned_address(size, address, write);
        }
        // An access that crosses a boundary is misaligned, so the check gets its address, or zero.
        let last = self.plus(address, i64::from(size.bytes()) - 1);
        let differing = self.ir.apply(op::Xor(Modifier::NONE), Type::I64, (address, last));
        let crosses = self.ir.apply(
            op::ExtractSigned(BitField::new(Size::Q128.log2(), 1)),
            Type::I64,
            differing,
        );
        let checked = self.ir.apply(op::And(Modifier::NONE), Type::I64, (address, crosses));
        self.ir.apply(op::CheckAlignment(write), Type::scalar(size), checked);
        self.ir.aligned_address(Size::B8, address, write)
    }

    fn unscaled_address(&mut self, write: bool) -> Int {
        const IMM9: Field = Field::bits(20, 12);
        let base = self.x_or_sp(self.word.rn());
        let address = self.plus(base, self.word.signed(IMM9).into());
        self.checked_address(self.access_size(), address, write)
    }

    fn store_release_unscaled(&mut self) {
        let operands = (self.unscaled_address(true), self.x(self.word.rd()));
        self.ir.apply(
            op::StoreOrdered(MemoryOrder::Release),
            Type::scalar(self.access_size()),
            operands,
        );
    }

    fn load_acquire_unscaled(&mut self, sign_extended_to: Option<Type>) {
        let (size, address) = (self.access_size(), self.unscaled_address(false));
        let mut value =
            self.ir.apply(op::LoadOrdered(MemoryOrder::AcquirePc), Type::scalar(size), address);
        if let Some(ty) = sign_extended_to {
            value = self.modified(ty, value, Shift::extending(size, true), 0);
        }
        self.set_x(self.word.rd(), Type::I64, value);
    }

    fn load_exclusive(&mut self, is_pair: bool) {
        let size = if is_pair { self.whole_pair_size() } else { self.access_size() };
        let (address, pair) = (self.aligned_base(size, false), [self.word.rd(), self.word.ra()]);
        let value: Any = if size == Size::Q128 {
            if self.word.has(O0) {
                self.ir.apply(op::Fence(Fence::Releases), Type::I64, ());
            }
            // This may tear, as `ldxp` may: only a store-exclusive that succeeds proves the value.
            let value = self.ir.load(op::LoadVector, size, Address::Offset(address, 0));
            self.ir.apply(op::Fence(Fence::Loads), Type::I64, ());
            self.split_vector(pair, value);
            value.into()
        } else {
            let load = op::LoadOrdered(MemoryOrder::new(self.word.has(O0), false));
            let value = self.ir.apply(load, Type::scalar(size), address);
            match is_pair {
                true => self.split_words(pair, value),
                false => self.set_x(self.word.rd(), Type::I64, value),
            }
            value.into()
        };
        self.set_state(StateField::ExclusiveAddress, address);
        let kept = Type::scalar(size.max(Size::D64));
        self.ir.apply(op::StoreState(StateField::ExclusiveValue), kept, value);
    }

    fn store_exclusive(&mut self, is_pair: bool) {
        let size = if is_pair { self.whole_pair_size() } else { self.access_size() };
        let (address, pair) = (self.aligned_base(size, true), [self.word.rd(), self.word.ra()]);
        let value: Any = match (is_pair, size) {
            (false, _) => self.x(self.word.rd()).into(),
            (true, Size::Q128) => self.joined_vector(pair).into(),
            (true, _) => self.joined_words(pair).into(),
        };
        let store = op::StoreExclusive(MemoryOrder::new(false, self.word.has(O0)));
        let status = self.ir.apply(store, Type::scalar(size), (address, value));
        self.set_x(self.word.rm(), Type::I64, status);
    }

    fn load_acquire(&mut self, order: MemoryOrder) {
        let size = self.access_size();
        let address = self.aligned_base(size, false);
        let value = self.ir.apply(op::LoadOrdered(order), Type::scalar(size), address);
        self.set_x(self.word.rd(), Type::I64, value);
    }

    fn store_release(&mut self) {
        let size = self.access_size();
        let operands = (self.aligned_base(size, true), self.x(self.word.rd()));
        self.ir.apply(op::StoreOrdered(MemoryOrder::Release), Type::scalar(size), operands);
    }

    fn swap_order(&self) -> MemoryOrder {
        MemoryOrder::new(self.word.has(LOAD), self.word.has(O0))
    }

    fn compare_and_swap(&mut self) {
        let (word, size) = (self.word, self.access_size());
        let operands = (self.aligned_base(size, true), self.x(word.rm()), self.x(word.rd()));
        let old = self.ir.apply(op::CompareSwap(self.swap_order()), Type::scalar(size), operands);
        self.set_x(word.rm(), Type::I64, old);
    }

    fn compare_and_swap_pair(&mut self) {
        let (size, order) = (self.whole_pair_size(), self.swap_order());
        let [compared, new] = [self.word.rm(), self.word.rd()].map(|first| [first, first + 1]);
        let address = self.aligned_base(size, true);
        if size == Size::Q128 {
            let operands = (address, self.joined_vector(compared), self.joined_vector(new));
            let old = self.ir.apply(op::CompareSwap128(order), Type::scalar(size), operands);
            self.split_vector(compared, old);
        } else {
            let operands = (address, self.joined_words(compared), self.joined_words(new));
            let old = self.ir.apply(op::CompareSwap(order), Type::scalar(size), operands);
            self.split_words(compared, old);
        }
    }

    fn read_modify_write(&mut self, kind: AtomicKind) {
        const A: Field = Field::bit(23);
        const R: Field = Field::bit(22);
        let (word, size) = (self.word, self.access_size());
        let order = MemoryOrder::new(word.has(A) && word.rd() != Self::ZERO_REGISTER, word.has(R));
        let operands = (self.aligned_base(size, true), self.x(word.rm()));
        let old = self.ir.apply(op::Atomic(kind, order), Type::scalar(size), operands);
        self.set_x(word.rd(), Type::I64, old);
    }

    /// Two W registers as one value. In every pair, the first register is the low half.
    pub(super) fn joined_words(&mut self, [low, high]: [u32; 2]) -> Int {
        let operands = (self.x(low), self.x(high));
        self.ir.apply(op::Insert(BitField::new(32, 32)), Type::I64, operands)
    }

    pub(super) fn joined_vector(&mut self, [low, high]: [u32; 2]) -> Vector {
        let (low, high) = (self.x(low), self.x(high));
        self.vector_of_halves(low, high)
    }

    pub(super) fn vector_of_halves(&mut self, low: Int, high: Int) -> Vector {
        let low = self.ir.apply(op::IntToVector, Type::I64, low);
        self.ir.apply(op::InsertLane(1), HALVES, (low, high))
    }

    pub(super) fn split_words(&mut self, [low, high]: [u32; 2], value: Int) {
        self.set_x(low, Type::I32, value);
        let upper = self.modified(Type::I64, value, Shift::Lsr, 32);
        self.set_x(high, Type::I64, upper);
    }

    pub(super) fn split_vector(&mut self, numbers: [u32; 2], value: Vector) {
        for (lane, number) in (0..).zip(numbers) {
            let half = self.ir.apply(op::ExtractLane(lane), HALVES, value);
            self.set_x(number, Type::I64, half);
        }
    }
}
