//! One A64 instruction, whose fields can be filled in while dbt runs.
//!
//! dynasm encodes every instruction, but must know its operand sizes when dbt is compiled, and in
//! the IR those are parameters. So a lowering names the form whose variable fields are all zero,
//! such as `add v0.b8, v0.b8, v0.b8`, and fills them in here. The fields have the Arm manual's
//! names.

use crate::ir::lanes::Sign;
use crate::ir::{Condition, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word(pub u32);

/// Assembles one instruction into a [`Word`].
macro_rules! word {
    ($($instruction:tt)*) => {{
        let mut word = $crate::host::arm64::word::Word(0);
        dynasmrt::dynasm!(word; .arch aarch64; $($instruction)*);
        word
    }};
}
pub(super) use word;

/// Declares a method that fills in each field: its name, the type of its value, its lowest bit and
/// its width.
macro_rules! fields {
    ($($(#[$doc:meta])* $name:ident: $ty:ty = $lowest:literal + $width:literal;)*) => {$(
        $(#[$doc])*
        pub fn $name(self, value: $ty) -> Self {
            self.with($lowest, $width, value as u32)
        }
    )*};
}

impl Word {
    /// dynasm calls this and the next.
    pub fn push_u32(&mut self, bits: u32) {
        self.0 = bits;
    }

    pub fn extend(&mut self, bytes: &[u8; 4]) {
        self.0 = u32::from_le_bytes(*bytes);
    }

    fn with(self, lowest: u32, width: u32, value: u32) -> Self {
        Self(self.0 | (value & ((1 << width) - 1)) << lowest)
    }

    /// Also Rt.
    pub fn rd(self, reg: impl Into<u8>) -> Self {
        self.with(0, 5, reg.into().into())
    }

    pub fn rn(self, reg: impl Into<u8>) -> Self {
        self.with(5, 5, reg.into().into())
    }

    /// Also Rs.
    pub fn rm(self, reg: impl Into<u8>) -> Self {
        self.with(16, 5, reg.into().into())
    }

    /// Also Rt2.
    pub fn ra(self, reg: impl Into<u8>) -> Self {
        self.with(10, 5, reg.into().into())
    }

    fields! {
        nzcv: u8 = 0 + 4;
        imm19: i32 = 5 + 19;
        imm14: i32 = 5 + 14;
        imm16: u16 = 5 + 16;
        imm26: i32 = 0 + 26;
        imm12: u32 = 10 + 12;
        /// `N:immr:imms`.
        bitmask: u16 = 10 + 13;
        /// Also `imm6`, `imm3` and `scale`.
        imms: u32 = 10 + 6;
        immr: u32 = 16 + 6;
        /// The kind of a shift, or the size of a checksum's data or of a reversal's unit.
        variant: u32 = 10 + 2;
        imm4: u32 = 11 + 4;
        imm9: i32 = 12 + 9;
        cond: Condition = 12 + 4;
        /// The index is scaled by the size of the access.
        scaled: bool = 12 + 1;
        /// `o3:opc` of an atomic operation.
        atomic_kind: u32 = 12 + 4;
        option: u32 = 13 + 3;
        imm7: i32 = 15 + 7;
        imm5: u32 = 16 + 5;
        /// `immh:immb`.
        shift_immediate: u32 = 16 + 7;
        /// In a conversion between the register classes.
        unsigned_integer: bool = 16 + 1;
        hw: u32 = 21 + 2;
        /// The second operand of a logical operation is inverted.
        inverted: bool = 21 + 1;
        /// Also the `opc` of a single load or store, and `sh`.
        shift: u32 = 22 + 2;
        /// A bit field or an extraction has 64 bits.
        n: bool = 22 + 1;
        /// In a long multiplication.
        unsigned_product: bool = 23 + 1;
        /// An access is to a vector register.
        v: bool = 26 + 1;
        sets_flags: bool = 29 + 1;
        subtracts: bool = 30 + 1;
        /// A vector has 128 bits, or an instruction reads or writes the upper half of one.
        q: bool = 30 + 1;
        /// The `size` of a single access, or the `opc` of a pair.
        access_size: u32 = 30 + 2;
    }

    /// An integer operation of this size.
    pub fn sf(self, size: Size) -> Self {
        self.with(31, 1, (size == Size::D64).into())
    }

    /// The `size` of a vector's lanes.
    pub fn lanes(self, lane: Size) -> Self {
        self.shift(lane.log2())
    }

    /// Turns a signed vector operation into the unsigned one.
    pub fn u(self, sign: Sign) -> Self {
        self.with(29, 1, (sign == Sign::Unsigned).into())
    }

    /// Turns an Advanced SIMD instruction into its scalar twin.
    pub fn scalar(self) -> Self {
        self.with(28, 1, 1).q(true)
    }

    /// Names one lane, in an instruction of the copy class.
    pub fn element(self, lane: Size, index: u32) -> Self {
        self.imm5((index << 1 | 1) << lane.log2())
    }

    /// The size of a scalar floating-point instruction's operands.
    pub fn ftype(self, size: Size) -> Self {
        self.shift(float_type(size))
    }

    /// The size of the result of `fcvt`.
    pub fn result_ftype(self, size: Size) -> Self {
        self.with(15, 2, float_type(size))
    }

    /// The distance of an `adr` in bytes, or of an `adrp` in pages.
    #[cfg(target_arch = "aarch64")]
    pub fn pc_relative(self, distance: i32) -> Self {
        self.with(29, 2, distance as u32).imm19(distance >> 2)
    }

    /// The bit that `tbz` tests.
    pub fn tested_bit(self, bit: u8) -> Self {
        self.with(19, 5, bit.into()).with(31, 1, (bit / 32).into())
    }

    /// The test of `b.cond`.
    pub fn branch_cond(self, condition: Condition) -> Self {
        self.with(0, 4, condition as u32)
    }

    /// This instruction, changed in the bits in which two others differ.
    pub fn changed_as(self, from: Self, to: Self) -> Self {
        Self(self.0 ^ from.0 ^ to.0)
    }
}

fn float_type(size: Size) -> u32 {
    match size {
        Size::S32 => 0b00,
        Size::D64 => 0b01,
        _ => 0b11,
    }
}

/// Whether a signed number fits a field of this many bits.
pub fn fits(value: i64, width: u32) -> bool {
    matches!(value >> (width - 1), 0 | -1)
}
