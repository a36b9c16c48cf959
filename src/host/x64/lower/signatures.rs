//! Lowers pointer authentication, which most functions of a hardened distribution do twice.

use super::operands::gpr;
use super::{Emitter, Placed};
use crate::guest::state::SIGNATURE_BITS;
use crate::host::context::Context;
use crate::host::x64::encode::Mem;
use crate::host::x64::encode::integer::*;
use crate::host::x64::registers::{SCRATCH, in_context};
use crate::ir::{Op, Opcode, Size};

/// A valid pointer has all of these clear, or all set.
const EXTENSION_BITS: u64 = SIGNATURE_BITS | SIGNATURE_BITS << 1;

fn key_of(op: &Op) -> Mem {
    in_context(Context::field_offset(op.detail()))
}

impl Emitter<'_> {
    pub(super) fn toggle_signature(&mut self, placed: &Placed) {
        let Placed { op, result, args: [pointer, modifier, _] } = *placed;
        let signature_bits = self.asm.literal(SIGNATURE_BITS.into());
        self.asm.op(LEA, Size::D64, SCRATCH, Mem::at(gpr(pointer), 0).indexed(gpr(modifier), 0));
        self.asm.op(IMUL, Size::D64, SCRATCH, key_of(&op));
        self.asm.alu(Alu::And, Size::D64, SCRATCH, signature_bits);
        self.asm.alu(Alu::Xor, Size::D64, SCRATCH, gpr(pointer));
        if op.opcode == Opcode::AuthenticatePointer {
            self.check_extension(&op);
        }
        self.asm.op(MOV, Size::D64, gpr(result), SCRATCH);
    }

    /// Faults unless the pointer in rax is valid. Only a user's address stays on the hot path.
    fn check_extension(&mut self, op: &Op) {
        let (extension, valid) = (self.asm.literal(EXTENSION_BITS.into()), self.asm.label());
        let unusual = self.cold(|cold| {
            cold.asm.alu_imm(Alu::Cmp, Size::D64, key_of(op), 0);
            cold.asm.jump_if(Cc::E, valid);
            // `not` changes no flag.
            cold.asm.unary(NOT, Size::D64, SCRATCH);
            cold.asm.op(TEST, Size::D64, SCRATCH, extension);
            cold.asm.unary(NOT, Size::D64, SCRATCH);
            cold.asm.jump_if(Cc::E, valid);
            cold.safepoint(op);
            cold.asm.fixed(UD2);
        });
        self.asm.op(TEST, Size::D64, SCRATCH, extension);
        self.asm.jump_if(Cc::Ne, unusual);
        self.asm.bind(valid);
    }
}
