//! Lowers load-acquires, store-releases and fences.
//!
//! x86 keeps all accesses in order except that a load may pass an earlier store. So a plain load
//! and a plain store give all that Arm's ordered ones do, but for one rule: a load-acquire must not
//! pass an earlier store-release. That needs a fence between them, and a fence costs as much as
//! twenty stores. Most releases are never followed by an acquire before some other fence, so the
//! fence is lazy. A store-release only sets a flag in the thread's context, and a load-acquire that
//! finds the flag set fences first and clears it.

use super::operands::{gpr, immediate};
use super::{Emitter, Needs, Placed};
use crate::host::x64::encode::Mem;
use crate::host::x64::encode::integer::*;
use crate::host::x64::registers::{SCRATCH, context_field};
use crate::ir::{Fence, MemoryOrder, Op, Opcode, Region, Size};
use crate::regalloc::{Constraints, Operands};

fn follows_releases(op: &Op) -> bool {
    match op.opcode {
        Opcode::Fence => op.detail::<Fence>() == Fence::Releases,
        Opcode::LoadOrdered => {
            matches!(op.memory_order(), Some(MemoryOrder::Acquire | MemoryOrder::AcquireRelease))
        }
        _ => false,
    }
}

pub fn needs(region: &Region, op: &Op) -> Needs {
    let mut constraints = Constraints::PLAIN;
    let stored = region.int(op.args[1]).and_then(|bits| immediate(op.ty.width(), bits));
    constraints.constants.set(Operands::SECOND, stored.is_some());
    Needs { constraints, clobbers_flags: follows_releases(op) }
}

impl Emitter<'_> {
    pub(super) fn lower_ordered(&mut self, placed: &Placed) {
        let Placed { op, result, args: [address, value, _] } = *placed;
        let size = op.ty.width();
        if follows_releases(&op) {
            self.fence_if_release_is_pending();
        }
        match op.opcode {
            Opcode::LoadOrdered => {
                self.safepoint(&op);
                self.extend(size, false, Size::D64, gpr(result), Mem::at(gpr(address), 0));
            }
            Opcode::StoreOrdered => {
                self.asm.unary_imm(MOV_IMM, Size::S32, context_field!(pending_release), 1);
                self.safepoint(&op);
                self.store(size, Mem::at(gpr(address), 0), value);
            }
            _ if op.detail::<Fence>() == Fence::Full => self.full_fence(),
            _ => {}
        }
    }

    fn fence_if_release_is_pending(&mut self) {
        let done = self.asm.label();
        let pending = self.cold(|cold| {
            cold.full_fence();
            cold.asm.jump(done);
        });
        self.asm.alu_imm(Alu::Cmp, Size::S32, context_field!(pending_release), 0);
        self.asm.jump_if(Cc::Ne, pending);
        self.asm.bind(done);
    }

    /// An exchange with memory is a fence, and this one also clears the flag.
    fn full_fence(&mut self) {
        self.asm.mov_imm(SCRATCH, 0);
        self.asm.op(XCHG, Size::S32, SCRATCH, context_field!(pending_release));
    }
}
