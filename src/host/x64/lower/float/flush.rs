//! The two ways in which the host's flush-to-zero differs from Arm's.

use super::guard::Range;
use super::{FIRST, SECOND};
use crate::host::x64::encode::integer::TEST_IMM;
use crate::host::x64::encode::vector::float::{Predicate, VCMP};
use crate::host::x64::encode::vector::forms::VPAND;
use crate::host::x64::encode::{Cc, Label, Xmm};
use crate::host::x64::lower::{Emitter, Placed};
use crate::host::x64::registers::context_field;
use crate::ir::{Opcode, Size, Type};
use crate::softfloat::{Exceptions, Format};

impl Emitter<'_> {
    /// Arm flushes a result that is tiny before rounding, and x86 one that is tiny after. They can
    /// differ only where x86 gives the smallest normal number. This jumps for that, and for a NaN.
    pub(super) fn jump_if_nearly_flushed(&mut self, ty: Type, result: Xmm, target: Label) {
        let (format, whole) = (ty.lane().format(), Type::vector(ty.lane(), Size::Q128));
        let (magnitudes, smallest) = (
            self.in_lanes(ty, format.magnitude_mask()),
            self.power_of_two(whole, format.min_exponent()),
        );
        self.asm.vector(VPAND, FIRST, result, magnitudes);
        self.asm.vector_imm(VCMP.of(ty), FIRST, FIRST, smallest, Predicate::EqualOrUnordered as u8);
        self.jump_if_any(ty, FIRST, target);
    }

    /// The host calls a flushed result inexact, and Arm does not. That is harmless once the guest's
    /// inexact flag is set, as it nearly always is. Until then, this jumps unless the operands are
    /// too moderate to give a tiny result.
    pub(super) fn jump_if_flush_could_show(&mut self, placed: &Placed, target: Label) {
        let (ty, harmless) = (placed.op.ty, self.asm.label());
        let narrowest = if placed.op.opcode == Opcode::FloatConvert {
            Format::SINGLE
        } else {
            ty.lane().format()
        };
        // Even the last bit of a product of two such numbers is normal.
        let moderate = narrowest.bias() / 4;
        let still_exact = self.cold(|this| {
            for index in (0..3).filter(|index| !placed.op.args[*index].is_none()) {
                this.copy_clean(placed, index, SECOND);
                this.mask_small(ty.lane(), FIRST, SECOND, -moderate);
                this.jump_if_any(ty, FIRST, target);
            }
            if placed.op.opcode == Opcode::FloatDiv {
                this.jump_if_outside(ty, SECOND, Range::below_power_of_two(ty, moderate), target);
            }
            this.asm.jump(harmless);
        });
        self.asm.unary_imm(
            TEST_IMM,
            Size::B8,
            context_field!(cpu.fpsr),
            Exceptions::INEXACT.bits() as i32,
        );
        self.asm.jump_if(Cc::E, still_exact);
        self.asm.bind(harmless);
    }
}
