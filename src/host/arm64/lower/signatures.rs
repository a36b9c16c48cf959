//! Lowers pointer authentication. The host's own would use other keys, if it has any.

use super::{Emitter, Placed};
use crate::guest::state::SIGNATURE_BITS;
use crate::host::arm64::assembler::{Test, emit};
use crate::host::arm64::registers::{Gpr, SCRATCH};
use crate::host::context::Context;
use crate::ir::{Opcode, Size};

impl Emitter<'_> {
    /// `pointer` may be the first scratch register.
    pub(super) fn toggle_signature(&mut self, placed: &Placed, pointer: Gpr) {
        let (Placed { op, result, args }, [wrong, toggled, key]) = (*placed, SCRATCH);
        let modifier = self.register(args[1], toggled);
        self.load_from_context(key.into(), Size::D64, Context::field_offset(op.detail()));
        emit!(self.asm
            ; add X(toggled), X(pointer), X(modifier)
            ; mul X(toggled), X(toggled), X(key)
            ; and XSP(toggled), X(toggled), SIGNATURE_BITS
            ; eor X(toggled), X(toggled), X(pointer)
        );
        if op.opcode == Opcode::AuthenticatePointer {
            let failed = self.cold(|cold| {
                cold.safepoint(&op);
                emit!(cold.asm; udf 0);
            });
            // A valid pointer has 0 or 0xff in bits 48 to 55. Adding one gives 1 or 0, so bits 1 to
            // 7 of the sum must be clear. The key's top byte selects those, unless it is disabled.
            emit!(self.asm
                ; lsr X(wrong), X(toggled), 48
                ; add XSP(wrong), XSP(wrong), 1
                ; and X(wrong), X(wrong), X(key), lsr 56
            );
            self.asm.jump_if(Test::nonzero(wrong), failed);
        }
        emit!(self.asm; mov X(Gpr::at(result)), X(toggled));
    }
}
