//! Floating point, scalar and vector.
//!
//! A row gives an instruction's shape: its type, and where its operands are. The mnemonic gives the
//! operation, which is the same in every shape.

pub(super) mod advanced_simd;
pub(super) mod conversion;
mod operations;
pub(super) mod scalar;

use super::{Lifter, Undefined};
use crate::guest::model::Feature;
use crate::ir::{Size, Type};
use crate::softfloat::Rounding;

impl Lifter<'_> {
    /// Half precision is an extension, in all but conversions to and from the other precisions.
    fn supported(&self, ty: Type) -> Result<Type, Undefined> {
        if ty.lane() == Size::H16 {
            self.require(Feature::Fp16)?;
        }
        Ok(ty)
    }

    pub(super) fn current_rounding(&self) -> Rounding {
        self.ir.mode().control().rounding()
    }
}
