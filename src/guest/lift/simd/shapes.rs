//! The shapes that several classes share: arrangements, accumulation, widening and narrowing.

use crate::guest::lift::{Lifter, Undefined, defined_if};
use crate::guest::word::{Field, Word, field};
use crate::ir::lanes::{Half, Permutation, Saturation, Sign, splat};
use crate::ir::typed::{Vector, op};
use crate::ir::{Size, Type};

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

/// The register and the index of the element that a by-element instruction names. A halfword's
/// index takes the top bit of Rm.
pub fn by_element(word: Word, size: Size) -> (u32, u8) {
    const H: Field = Field::bit(11);
    const LM: Field = Field::bits(21, 20);
    const SHORT_RM: Field = Field::bits(19, 16);
    let register = if size == Size::H16 { word.get(SHORT_RM) } else { word.rm() };
    let halfword = word.get(H) << 2 | word.get(LM);
    (register, (halfword >> (size.log2() - Size::H16.log2())) as u8)
}

/// A shift's `immh:immb` or `tsz:imm3`. Its leading one gives the size of the lanes, and the rest
/// the amount.
pub struct ShiftImmediate {
    pub lane: Size,
    pub left: u32,
    pub right: u32,
}

impl ShiftImmediate {
    pub fn new(immediate: u32) -> Self {
        let lane = Size::from_log2((immediate / 8).ilog2());
        Self { lane, left: immediate - lane.bits(), right: 2 * lane.bits() - immediate }
    }

    /// Of an Advanced SIMD instruction whose lanes have at least this size.
    pub(in crate::guest::lift) fn at_least(word: Word, lane: Size) -> Result<Self, Undefined> {
        const IMMH_IMMB: Field = Field::bits(22, 16);
        let immediate = word.get(IMMH_IMMB);
        defined_if(immediate >= lane.bits()).map(|()| Self::new(immediate))
    }
}

impl Lifter<'_> {
    pub(in crate::guest::lift) fn is_scalar(&self) -> bool {
        const SCALAR: Field = Field::bit(28);
        self.word.has(SCALAR)
    }

    pub(in crate::guest::lift) fn vector_width(&self) -> Size {
        if self.word.has(field::Q) { Size::Q128 } else { Size::D64 }
    }

    pub(in crate::guest::lift) fn lane_size(&self) -> Size {
        Size::from_log2(self.word.get(field::SIZE))
    }

    pub(in crate::guest::lift) fn sign(&self) -> Sign {
        if self.word.has(field::U) { Sign::Unsigned } else { Sign::Signed }
    }

    pub(in crate::guest::lift) fn saturation(&self) -> Saturation {
        if self.word.has(field::U) { Saturation::Unsigned } else { Saturation::Signed }
    }

    pub(in crate::guest::lift) fn half(&self) -> Half {
        if self.word.has(field::Q) && !self.is_scalar() { Half::High } else { Half::Low }
    }

    /// A vector of one lane is undefined.
    pub(in crate::guest::lift) fn arrangement(&self, lane: Size) -> Arranged {
        if self.is_scalar() {
            return Ok(Type::scalar(lane));
        }
        defined_if(lane < self.vector_width()).map(|()| Type::vector(lane, self.vector_width()))
    }

    pub(in crate::guest::lift) fn vd(&mut self) -> Vector {
        self.v(self.word.rd())
    }

    pub(in crate::guest::lift) fn vn(&mut self) -> Vector {
        self.v(self.word.rn())
    }

    pub(in crate::guest::lift) fn vm(&mut self) -> Vector {
        self.v(self.word.rm())
    }

    /// A constant with these bits in each lane of the type.
    pub(in crate::guest::lift) fn splat(&mut self, ty: Type, bits: u64) -> Vector {
        self.ir.vector(splat(ty.lane(), bits) & u128::MAX >> (128 - ty.bits()))
    }

    pub(in crate::guest::lift) fn accumulate(
        &mut self,
        how: Accumulate,
        ty: Type,
        value: Vector,
    ) -> Vector {
        let opcode = match how {
            Accumulate::Replace => return value,
            Accumulate::Add => op::VectorAdd,
            Accumulate::Subtract => op::VectorSub,
        };
        let old = self.vd();
        self.ir.apply(opcode, ty, (old, value))
    }

    /// Doubles a long product and accumulates it. Both steps saturate.
    pub(in crate::guest::lift) fn accumulate_doubled(
        &mut self,
        how: Accumulate,
        wide: Type,
        product: Vector,
    ) -> Vector {
        let doubled = self.ir.apply(op::SaturatingAdd(Sign::Signed), wide, (product, product));
        let opcode = match how {
            Accumulate::Replace => return doubled,
            Accumulate::Add => op::SaturatingAdd,
            Accumulate::Subtract => op::SaturatingSub,
        };
        let old = self.vd();
        self.ir.apply(opcode(Sign::Signed), wide, (old, doubled))
    }

    pub(in crate::guest::lift) fn widen(&mut self, wide: Type, value: Vector) -> Vector {
        self.ir.apply(op::Widen(self.sign(), self.half()), wide, value)
    }

    /// Halves the size of the lanes, and puts them in the instruction's half of the destination.
    pub(in crate::guest::lift) fn narrow(
        &mut self,
        wide: Type,
        value: Vector,
        saturation: Option<Saturation>,
    ) -> Vector {
        let ty = Type::vector(wide.lane().halved(), wide.width().halved());
        let narrowed = match saturation {
            Some(saturation) => self.ir.apply(op::SaturatingNarrow(saturation), ty, value),
            None => self.ir.apply(op::Narrow, ty, value),
        };
        self.put_in_half(narrowed)
    }

    fn put_in_half(&mut self, narrowed: Vector) -> Vector {
        if self.half() == Half::Low {
            return narrowed;
        }
        let low = self.vd();
        self.ir.apply(op::Permute(Permutation::Zip1), HALVES, (low, narrowed))
    }

    /// Shifts right by at most half a lane, and narrows. Rounding may overflow the wide lane, but
    /// narrowing would drop that carry anyway.
    pub(in crate::guest::lift) fn shift_and_narrow(
        &mut self,
        wide: Type,
        mut value: Vector,
        amount: u32,
        rounding: bool,
    ) -> Vector {
        if rounding {
            let half_unit = self.splat(wide, 1 << (amount - 1));
            value = self.ir.apply(op::VectorAdd, wide, (value, half_unit));
        }
        let narrow = wide.lane().halved();
        if amount == narrow.bits() {
            let operands = (value, self.ir.vector(0));
            let high_halves =
                self.ir.apply(op::Permute(Permutation::Unzip2), wide.with_lane(narrow), operands);
            return self.put_in_half(high_halves);
        }
        let shifted =
            self.ir.apply(op::VectorShiftRight(Sign::Unsigned, amount as u8), wide, value);
        self.narrow(wide, shifted, None)
    }

    pub(in crate::guest::lift) fn shift_left(
        &mut self,
        ty: Type,
        value: Vector,
        amount: u32,
    ) -> Vector {
        if amount == 0 {
            return self.ir.apply(op::ClearUpper, ty, value);
        }
        self.ir.apply(op::VectorShiftLeft(amount as u8), ty, value)
    }
}
