//! Operands and constants with nothing in them beyond an operation's lanes.

use crate::host::x64::encode::vector::forms::{VINSERTPS, VMOVD, VMOVQ, VPAND};
use crate::host::x64::encode::{Mem, Rm, Xmm};
use crate::host::x64::lower::operands::xmm;
use crate::host::x64::lower::{Emitter, Placed};
use crate::ir::{Size, Type};
use crate::regalloc::Location;

pub const SINGLES: Type = Type::vector(Size::S32, Size::Q128);
pub const DOUBLES: Type = Type::vector(Size::D64, Size::Q128);

/// The extra source of a unary instruction. A scalar one takes its upper lanes from there, and a
/// packed one has none, which is encoded as register 0.
pub fn upper_source(ty: Type, operand: Xmm) -> Xmm {
    if ty.is_scalar() { operand } else { Xmm(0) }
}

impl Placed {
    /// The operand's register, if it is in one that is zero beyond the operation's width.
    pub(super) fn clean_register(&self, index: usize) -> Option<Xmm> {
        let is_clean = self.op.ty.width() == Size::Q128 || self.op.is_clean(index);
        (is_clean && matches!(self.args[index], Location::Reg(_))).then(|| xmm(self.args[index]))
    }
}

impl Emitter<'_> {
    /// A literal with these bits in each of the type's lanes.
    pub(in crate::host::x64::lower) fn in_lanes(&mut self, ty: Type, bits: u64) -> Mem {
        self.asm.literal(
            (0..ty.lanes()).map(|lane| u128::from(bits) << (lane * ty.lane().bits())).sum(),
        )
    }

    pub(super) fn power_of_two(&mut self, ty: Type, exponent: i32) -> Mem {
        self.in_lanes(ty, ty.lane().format().power_of_two(exponent))
    }

    /// An operand in a register that is zero beyond the operation's width: its own, or else
    /// `spare`.
    pub(super) fn clean(&mut self, placed: &Placed, index: usize, spare: Xmm) -> Xmm {
        placed.clean_register(index).unwrap_or_else(|| {
            self.copy_clean(placed, index, spare);
            spare
        })
    }

    pub(super) fn copy_clean(&mut self, placed: &Placed, index: usize, to: Xmm) {
        let from = self.rm(placed.args[index]);
        self.copy_low(
            if placed.op.is_clean(index) { Size::Q128 } else { placed.op.ty.width() },
            to,
            from,
        );
    }

    /// An operand for an instruction of the operation's own shape. A scalar one reads nothing
    /// beyond its lane.
    pub(super) fn source(&mut self, placed: &Placed, index: usize, spare: Xmm) -> Rm {
        let ty = placed.op.ty;
        if ty.is_scalar() || ty.width() == Size::Q128 || placed.op.is_clean(index) {
            self.rm(placed.args[index])
        } else {
            self.clean(placed, index, spare).into()
        }
    }

    /// Copies this much of a value, and clears the rest.
    pub(super) fn copy_low(&mut self, width: Size, to: Xmm, from: impl Into<Rm>) {
        const CLEAR_ALL_BUT_FIRST: u8 = 0b1110;
        match (width, from.into()) {
            (Size::Q128, from) => self.asm.vector_move(to, from),
            (Size::D64, from) => self.asm.vector_unary(VMOVQ, to, from),
            (Size::S32, Rm::Mem(from)) => self.asm.vector_unary(VMOVD, to, from),
            (Size::S32, Rm::Reg(from)) => {
                self.asm.vector_imm(VINSERTPS, to, Xmm(from), Xmm(from), CLEAR_ALL_BUT_FIRST)
            }
            (_, from) => {
                let mask = self.asm.literal(width.mask().into());
                self.asm.vector_move(to, from);
                self.asm.vector(VPAND, to, to, mask);
            }
        }
    }
}
