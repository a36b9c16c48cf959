//! The inline parameters of floating-point operations.

use super::detail::{Detail, detail_enum};
use super::mode::Mode;
use super::types::{Size, Type};
use crate::softfloat::{Format, Fpcr, Rounding};

detail_enum! {
    /// Which terms of a fused multiply-add are negated first. In the order of `fmadd`, `fmsub`,
    /// `fnmadd`, `fnmsub`.
    pub enum Negated { Neither, Product, Both, Addend }
}

impl Negated {
    pub fn product(self) -> bool {
        matches!(self, Self::Product | Self::Both)
    }

    pub fn addend(self) -> bool {
        matches!(self, Self::Addend | Self::Both)
    }
}

detail_enum! {
    /// A lane that shows that an unchecked operation may have differed from Arm's.
    pub enum Suspect { Nan, LowestInteger }
}

detail_enum! {
    /// A minimum or maximum. The `Number` forms prefer a number to a quiet NaN.
    pub enum Extremum { Max, Min, MaxNumber, MinNumber }
}

detail_enum! {
    /// A floating-point comparison. All but `Equal` raise an exception for a quiet NaN.
    pub enum Relation { Equal, GreaterOrEqual, Greater }
}

detail_enum! {
    /// What an estimate or a Newton-Raphson step approaches.
    pub enum Inverse { Reciprocal, ReciprocalSqrt }
}

impl Detail for Rounding {
    fn pack(self) -> u32 {
        self as u32
    }

    fn unpack(bits: u32) -> Self {
        Self::ALL[bits as usize]
    }
}

/// A conversion between floating point and fixed point. The operation's type is its operand's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conversion {
    /// The size of the result's lanes.
    pub to: Size,
    pub signed: bool,
    /// A conversion to floating point uses the mode's rounding. One to fixed point with fraction
    /// bits rounds towards zero.
    pub rounding: Rounding,
    pub fraction_bits: u8,
}

impl Detail for Conversion {
    fn pack(self) -> u32 {
        (self.to, (self.signed, (self.rounding, self.fraction_bits))).pack()
    }

    fn unpack(bits: u32) -> Self {
        let (to, (signed, (rounding, fraction_bits))) = Detail::unpack(bits);
        Self { to, signed, rounding, fraction_bits }
    }
}

impl Size {
    /// The floating-point format of this size.
    pub const fn format(self) -> Format {
        match self {
            Self::B8 | Self::H16 => Format::HALF,
            Self::S32 => Format::SINGLE,
            Self::D64 | Self::Q128 => Format::DOUBLE,
        }
    }
}

impl Type {
    /// The type with as many lanes as this one, of another size.
    pub const fn converted(self, lane: Size) -> Self {
        Self::vector(lane, Size::from_log2(lane.log2() + self.lanes().ilog2()))
    }
}

impl Mode {
    pub fn control(self) -> Fpcr {
        Fpcr::from_bits_retain(self.fpcr())
    }
}
