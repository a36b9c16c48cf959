//! Moves of whole values to and from vector registers. All leave the flags alone, and take any
//! register.

use super::forms::*;
use crate::host::x64::encode::integer::{MOVZX_BYTE, MOVZX_WORD};
use crate::host::x64::encode::{Assembler, Gpr, Mem, Rm, Xmm};
use crate::ir::Size;

impl Assembler {
    /// Copies a whole vector, or emits nothing if it is already there.
    pub fn vector_move(&mut self, to: Xmm, from: impl Into<Rm>) {
        match from.into() {
            Rm::Reg(number) if number == to.0 => {}
            // The short VEX prefix can extend only the reg field.
            Rm::Reg(number @ 8..16) if to.0 < 8 => {
                self.vector_unary(VMOVUPS_STORE, Xmm(number), to)
            }
            from => self.vector_unary(VMOVUPS, to, from),
        }
    }

    /// Loads a value and zero-extends it. Only the first instruction can fault. A byte or a
    /// halfword passes through rax.
    pub fn vector_load(&mut self, size: Size, to: Xmm, from: Mem) {
        match size {
            Size::B8 | Size::H16 => {
                self.op(
                    if size == Size::B8 { MOVZX_BYTE } else { MOVZX_WORD },
                    Size::S32,
                    Gpr::RAX,
                    from,
                );
                self.vector_unary(VMOVD, to, Gpr::RAX);
            }
            Size::S32 => self.vector_unary(VMOVD, to, from),
            Size::D64 => self.vector_unary(VMOVQ, to, from),
            Size::Q128 => self.vector_unary(VMOVUPS, to, from),
        }
    }

    /// Stores the low bytes of a register, in one instruction.
    pub fn vector_store(&mut self, size: Size, to: Mem, from: Xmm) {
        match size {
            Size::B8 => self.vector_unary_imm(VPEXTRB, from, to, 0),
            Size::H16 => self.vector_unary_imm(VPEXTRW, from, to, 0),
            Size::S32 => self.vector_unary(VMOVD_STORE, from, to),
            Size::D64 => self.vector_unary(VMOVQ_STORE, from, to),
            Size::Q128 => self.vector_unary(VMOVUPS_STORE, from, to),
        }
    }

    pub fn vector_zero(&mut self, reg: Xmm) {
        self.vector(VPXOR, reg, reg, reg);
    }

    /// Copies the low or the high half of a vector to a general register.
    pub fn vector_to_gpr(&mut self, to: Gpr, from: Xmm, half: u8) {
        if half == 0 {
            self.vector_unary(VMOVQ_TO_GPR, from, to)
        } else {
            self.vector_unary_imm(VPEXTRQ, from, to, 1)
        }
    }

    /// Copies a general register to the low half of a vector, and clears the high half.
    pub fn gpr_to_vector(&mut self, to: Xmm, from: Gpr) {
        self.vector_unary(VMOVQ_FROM_GPR, to, from);
    }

    pub fn insert_high(&mut self, to: Xmm, from: Gpr) {
        self.vector_imm(VPINSRQ, to, to, from, 1);
    }
}
