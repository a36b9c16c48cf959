//! The shapes that several classes share: arrangements, accumulation, widening and narrowing.

use crate::guest::decode::{Field, field};
use crate::guest::lift::{Lifter, Undefined, defined_if};
use crate::ir::lanes::{Half, Permutation, Saturation, Sign, splat};
use crate::ir::{Opcode, Size, Type, Value};

pub const BYTES: Type = Type::vector(Size::B8, Size::Q128);
pub const WORDS: Type = Type::vector(Size::S32, Size::Q128);
pub const HALVES: Type = Type::vector(Size::D64, Size::Q128);

type Arranged = Result<Type, Undefined>;

/// What a result does to the old value of the destination.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Accumulate {
    Replace,
    Add,
    Subtract,
}

/// The type itself, if an instruction that has these lane sizes and no scalar form can have it.
pub fn vector_of(lanes: &[Size], ty: Type) -> Arranged {
    defined_if(lanes.contains(&ty.lane()) && !ty.is_scalar()).map(|()| ty)
}

/// For the instructions that have no lanes of 64 bits and no scalar form.
pub fn short_lanes(ty: Type) -> Arranged {
    vector_of(&[Size::B8, Size::H16, Size::S32], ty)
}

/// For the instructions whose one scalar form has 64 bits.
pub fn vector_or_double(ty: Type) -> Arranged {
    defined_if(!ty.is_scalar() || ty == Type::I64).map(|()| ty)
}

/// For the doubling multiplications.
pub fn fixed_point(ty: Type) -> Arranged {
    defined_if(matches!(ty.lane(), Size::H16 | Size::S32)).map(|()| ty)
}

/// The type of the wide operands of an instruction whose narrow ones have this type.
pub fn widened(narrow: Type) -> Arranged {
    let lane = narrow.lane().doubled();
    defined_if(lane < Size::Q128)
        .map(|()| Type::vector(lane, if narrow.is_scalar() { lane } else { Size::Q128 }))
}

impl Lifter<'_> {
    pub(super) fn is_scalar(&self) -> bool {
        const SCALAR: Field = Field::bit(28);
        self.word.has(SCALAR)
    }

    pub(super) fn vector_width(&self) -> Size {
        if self.word.has(field::Q) { Size::Q128 } else { Size::D64 }
    }

    pub(super) fn lane_size(&self) -> Size {
        Size::from_log2(self.word.get(field::SIZE))
    }

    pub(super) fn sign(&self) -> Sign {
        if self.word.has(field::U) { Sign::Unsigned } else { Sign::Signed }
    }

    pub(super) fn saturation(&self) -> Saturation {
        if self.word.has(field::U) { Saturation::Unsigned } else { Saturation::Signed }
    }

    pub(super) fn half(&self) -> Half {
        if self.word.has(field::Q) && !self.is_scalar() { Half::High } else { Half::Low }
    }

    /// A vector of one lane is undefined.
    pub(super) fn arrangement(&self, lane: Size) -> Arranged {
        if self.is_scalar() {
            return Ok(Type::scalar(lane));
        }
        defined_if(lane < self.vector_width()).map(|()| Type::vector(lane, self.vector_width()))
    }

    pub(super) fn vd(&mut self) -> Value {
        self.v(self.word.rd())
    }

    pub(super) fn vn(&mut self) -> Value {
        self.v(self.word.rn())
    }

    pub(super) fn vm(&mut self) -> Value {
        self.v(self.word.rm())
    }

    /// A constant with these bits in each lane of the type.
    pub(super) fn splat(&mut self, ty: Type, bits: u64) -> Value {
        self.ir.vector(splat(ty.lane(), bits) & u128::MAX >> (128 - ty.bits()))
    }

    pub(super) fn accumulate(&mut self, how: Accumulate, ty: Type, value: Value) -> Value {
        let opcode = match how {
            Accumulate::Replace => return value,
            Accumulate::Add => Opcode::VectorAdd,
            Accumulate::Subtract => Opcode::VectorSub,
        };
        let old = self.vd();
        self.ir.binary(opcode, ty, old, value)
    }

    /// Doubles a long product and accumulates it. Both steps saturate.
    pub(super) fn accumulate_doubled(
        &mut self,
        how: Accumulate,
        wide: Type,
        product: Value,
    ) -> Value {
        let doubled = self.ir.emit(Opcode::SaturatingAdd, wide, [product, product], Sign::Signed);
        let opcode = match how {
            Accumulate::Replace => return doubled,
            Accumulate::Add => Opcode::SaturatingAdd,
            Accumulate::Subtract => Opcode::SaturatingSub,
        };
        let old = self.vd();
        self.ir.emit(opcode, wide, [old, doubled], Sign::Signed)
    }

    pub(super) fn widen(&mut self, wide: Type, value: Value) -> Value {
        self.ir.emit(Opcode::Widen, wide, [value], (self.sign(), self.half()))
    }

    /// Halves the size of the lanes, and puts them in the instruction's half of the destination.
    pub(super) fn narrow(
        &mut self,
        wide: Type,
        value: Value,
        saturation: Option<Saturation>,
    ) -> Value {
        let ty = Type::vector(wide.lane().halved(), wide.width().halved());
        let narrowed = match saturation {
            Some(saturation) => self.ir.emit(Opcode::SaturatingNarrow, ty, [value], saturation),
            None => self.ir.unary(Opcode::Narrow, ty, value),
        };
        self.put_in_half(narrowed)
    }

    fn put_in_half(&mut self, narrowed: Value) -> Value {
        if self.half() == Half::Low {
            return narrowed;
        }
        let low = self.vd();
        self.ir.emit(Opcode::Permute, HALVES, [low, narrowed], Permutation::Zip1)
    }

    /// Shifts right by at most half a lane, and narrows. The carry that rounding can lose would be cut off anyway.
    pub(super) fn shift_and_narrow(
        &mut self,
        wide: Type,
        mut value: Value,
        amount: u32,
        rounding: bool,
    ) -> Value {
        if rounding {
            let half_unit = self.splat(wide, 1 << (amount - 1));
            value = self.ir.binary(Opcode::VectorAdd, wide, value, half_unit);
        }
        let narrow = wide.lane().halved();
        if amount == narrow.bits() {
            let operands = [value, self.ir.vector(0)];
            let high_halves = self.ir.emit(
                Opcode::Permute,
                wide.with_lane(narrow),
                operands,
                Permutation::Unzip2,
            );
            return self.put_in_half(high_halves);
        }
        let shifted =
            self.ir.emit(Opcode::VectorShiftRight, wide, [value], (Sign::Unsigned, amount as u8));
        self.narrow(wide, shifted, None)
    }

    pub(super) fn shift_left(&mut self, ty: Type, value: Value, amount: u32) -> Value {
        if amount == 0 {
            return self.ir.unary(Opcode::ClearUpper, ty, value);
        }
        self.ir.emit(Opcode::VectorShiftLeft, ty, [value], amount as u8)
    }
}
