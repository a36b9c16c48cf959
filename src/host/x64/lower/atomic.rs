//! Lowers atomic and exclusive accesses. Every locked instruction is a full fence.

use super::operands::{gpr, xmm};
use super::{Emitter, Needs, Placed};
use crate::address::GuestAddr;
use crate::host::x64::encode::integer::*;
use crate::host::x64::encode::{Gpr, Mem, Xmm};
use crate::host::x64::registers::{SCRATCH, context_field};
use crate::ir::{AtomicKind, Op, Opcode, Size};
use crate::regalloc::{Constraints, Location, RegMask};

pub fn needs(op: &Op) -> Needs {
    let kills: &[Gpr] = match op.opcode {
        Opcode::CompareSwap128 | Opcode::StoreExclusive if op.ty.width() == Size::Q128 => {
            &[Gpr::RBX, Gpr::RCX, Gpr::RDX]
        }
        Opcode::Atomic if !matches!(op.atomic_kind(), AtomicKind::Add | AtomicKind::Swap) => {
            &[Gpr::RDX]
        }
        _ => &[],
    };
    let kills: RegMask = kills.iter().map(|reg| (*reg).into()).collect();
    Needs { constraints: Constraints { kills, ..Constraints::PLAIN }, clobbers_flags: true }
}

impl Emitter<'_> {
    pub(super) fn lower_atomic(&mut self, placed: &Placed) {
        let Placed { op, result, args: [address, second, third] } = *placed;
        let (size, memory) = (op.ty.width(), Mem::at(gpr(address), 0));
        match op.opcode {
            Opcode::CheckAlignment => {
                let misaligned = self.cold(|cold| {
                    cold.store(Size::D64, context_field!(subject), address);
                    cold.safepoint(&op);
                    cold.asm.fixed(UD2);
                });
                self.asm.unary_imm(TEST_IMM, Size::B8, gpr(address), size.bytes() as i32 - 1);
                self.asm.jump_if(Cc::Ne, misaligned);
            }
            Opcode::CheckZero => {
                let failed = self.cold(|cold| {
                    cold.safepoint(&op);
                    cold.asm.fixed(UD2);
                });
                self.asm.op(TEST, size, gpr(address), gpr(address));
                self.asm.jump_if(Cc::Ne, failed);
            }
            Opcode::SignPointer | Opcode::AuthenticatePointer => self.toggle_signature(placed),
            Opcode::Atomic => {
                match op.atomic_kind() {
                    AtomicKind::Add => self.exchange(LOCK_XADD, &op, memory, second),
                    AtomicKind::Swap => self.exchange(XCHG, &op, memory, second),
                    kind => self.update_until_unchanged(kind, &op, memory, gpr(second)),
                }
                self.extend(size, false, Size::D64, gpr(result), SCRATCH);
            }
            Opcode::CompareSwap => {
                self.load(size, SCRATCH, second);
                self.safepoint(&op);
                self.asm.op(LOCK_CMPXCHG, size, gpr(third), memory);
                self.extend(size, false, Size::D64, gpr(result), SCRATCH);
            }
            Opcode::CompareSwap128 => {
                self.split([Gpr::RAX, Gpr::RDX], xmm(second));
                self.compare_swap_pair(&op, memory, xmm(third));
                self.asm.gpr_to_vector(xmm(result), Gpr::RAX);
                self.asm.insert_high(xmm(result), Gpr::RDX);
            }
            Opcode::StoreExclusive => self.store_exclusive(placed),
            other => unreachable!("{other:?} is not an atomic operation"),
        }
    }

    /// Updates memory atomically, and leaves its old contents in rax.
    fn exchange(&mut self, form: Form, op: &Op, memory: Mem, value: Location) {
        self.load(op.ty.width(), SCRATCH, value);
        self.safepoint(op);
        self.asm.op(form, op.ty.width(), SCRATCH, memory);
    }

    /// Updates memory atomically, and leaves its old contents in rax.
    fn update_until_unchanged(&mut self, kind: AtomicKind, op: &Op, memory: Mem, operand: Gpr) {
        let (size, wide, new) = (op.ty.width(), op.ty.width().max(Size::S32), Gpr::RDX);
        self.safepoint(op);
        self.extend(size, false, Size::D64, SCRATCH, memory);
        let again = self.asm.here();
        self.asm.op(MOV, wide, new, operand);
        let mut keep_old_if = |cc: Cc| {
            self.asm.alu(Alu::Cmp, size, SCRATCH, operand);
            self.asm.cmov(cc, wide, new, SCRATCH);
        };
        match kind {
            AtomicKind::SignedMax => keep_old_if(Cc::G),
            AtomicKind::SignedMin => keep_old_if(Cc::L),
            AtomicKind::UnsignedMax => keep_old_if(Cc::A),
            AtomicKind::UnsignedMin => keep_old_if(Cc::B),
            AtomicKind::Clear => self.asm.bmi(ANDN, wide, new, SCRATCH, new),
            AtomicKind::Xor => self.asm.alu(Alu::Xor, wide, new, SCRATCH),
            AtomicKind::Set => self.asm.alu(Alu::Or, wide, new, SCRATCH),
            AtomicKind::Add | AtomicKind::Swap => {
                unreachable!("x86 has an instruction for {kind:?}")
            }
        }
        self.safepoint(op);
        self.asm.op(LOCK_CMPXCHG, size, new, memory);
        self.asm.jump_if(Cc::Ne, again);
    }

    fn store_exclusive(&mut self, placed: &Placed) {
        let Placed { op, result, args: [address, value, _] } = *placed;
        let (size, memory, decided) = (op.ty.width(), Mem::at(gpr(address), 0), self.asm.label());
        let (monitored, expected) =
            (context_field!(cpu.exclusive_address), context_field!(cpu.exclusive_value));
        // The load may have masked the address where this code does not yet. Only the bits that no
        // mask clears are compared, so that the store goes on to fault and is translated again.
        let masked_bits = (GuestAddr::UPPER_HALF - 1).leading_zeros() as u8;
        self.asm.op(MOV, Size::D64, SCRATCH, monitored);
        self.asm.alu(Alu::Xor, Size::D64, SCRATCH, gpr(address));
        self.asm.unary_imm8(SHL, Size::D64, SCRATCH, masked_bits);
        self.asm.short_branch(Branch::If(Cc::Ne), decided);
        self.asm.op(MOV, Size::D64, SCRATCH, expected);
        if size == Size::Q128 {
            self.asm.op(MOV, Size::D64, Gpr::RDX, expected.offset(8));
            self.compare_swap_pair(&op, memory, xmm(value));
        } else {
            self.safepoint(&op);
            self.asm.op(LOCK_CMPXCHG, size, gpr(value), memory);
        }
        self.asm.bind(decided);
        self.asm.setcc(Cc::Ne, SCRATCH);
        self.asm.op(MOVZX_BYTE, Size::S32, gpr(result), SCRATCH);
        self.asm.unary_imm(MOV_IMM, Size::D64, monitored, 0);
    }

    /// Takes the expected value in rdx:rax, and leaves the old contents of memory there.
    fn compare_swap_pair(&mut self, op: &Op, memory: Mem, new: Xmm) {
        self.split([Gpr::RBX, Gpr::RCX], new);
        self.safepoint(op);
        self.asm.unary(LOCK_CMPXCHG16B, Size::D64, memory);
    }

    fn split(&mut self, halves: [Gpr; 2], pair: Xmm) {
        (0..).zip(halves).for_each(|(half, reg)| self.asm.vector_to_gpr(reg, pair, half));
    }
}
