//! Lowers atomic, exclusive and ordered accesses.
//!
//! Without LSE each is a loop of exclusives. It stores even when a compare fails, so that it faults
//! on read-only memory and reads a pair atomically, and it ends in a barrier, since an LSE acquire
//! and release is one.

use super::{Emitter, Placed};
use crate::host::arm64::Features;
use crate::host::arm64::assembler::{Label, Test, emit};
use crate::host::arm64::registers::{Gpr, NZCV, SCRATCH, SPARE_PAIR, VECTOR_SCRATCH, Vreg, at};
use crate::host::arm64::word::{Word, word};
use crate::ir::{AtomicKind, Condition, MemoryOrder, Op, Opcode, Size};

/// Receives the old contents of memory. The upper half of a pair goes to the next scratch register.
const OLD: Gpr = SCRATCH[0];
const WORK: Gpr = SCRATCH[1];
const EXTRA: Gpr = SCRATCH[2];

impl Emitter<'_> {
    pub(super) fn lower_atomic(&mut self, placed: &Placed) {
        let Placed { op, result, args: [address, second, third] } = *placed;
        let address = self.register(address, SCRATCH[0]);
        match op.opcode {
            Opcode::CheckAlignment => {
                let misaligned = self.cold(|cold| {
                    emit!(cold.asm; str X(address), [context, at!(subject)]);
                    cold.safepoint(&op);
                    emit!(cold.asm; udf 0);
                });
                emit!(self.asm; and XSP(WORK), X(address), u64::from(op.ty.width().bytes() - 1));
                self.asm.jump_if(Test::nonzero(WORK), misaligned);
            }
            Opcode::CheckZero => {
                let failed = self.cold(|cold| {
                    cold.safepoint(&op);
                    emit!(cold.asm; udf 0);
                });
                self.asm.jump_if(Test::Zero(op.ty.width(), address, false), failed);
            }
            Opcode::SignPointer | Opcode::AuthenticatePointer => {
                self.toggle_signature(placed, address)
            }
            Opcode::LoadOrdered
                if op.memory_order() == Some(MemoryOrder::AcquirePc)
                    && self.features.contains(Features::RCPC) =>
            {
                self.ordered(&op, address, word!(ldaprb w0, [x0]).rd(Gpr::at(result)));
            }
            Opcode::LoadOrdered => {
                self.ordered(&op, address, word!(ldarb w0, [x0]).rd(Gpr::at(result)))
            }
            Opcode::StoreOrdered => {
                let value = self.source(second, SCRATCH[1]);
                self.ordered(&op, address, word!(stlrb w0, [x0]).rd(value));
            }
            Opcode::Atomic if self.features.contains(Features::LSE) => {
                let word = word!(ldaddalb w0, w0, [x0]).atomic_kind(op.atomic_kind() as u32);
                self.ordered(&op, address, word.rm(Gpr::at(second)).rd(Gpr::at(result)));
            }
            Opcode::Atomic => {
                self.update_exclusively(&op, address, Gpr::at(second));
                emit!(self.asm; mov X(Gpr::at(result)), X(OLD));
            }
            Opcode::CompareSwap => {
                self.compare_swap(&op, address, Gpr::at(second), Gpr::at(third));
                emit!(self.asm; mov X(Gpr::at(result)), X(OLD));
            }
            Opcode::CompareSwap128 => {
                let result = Vreg::at(result);
                self.compare_swap_pair(&op, address, Vreg::at(second), Vreg::at(third));
                emit!(self.asm; fmov D(result), X(OLD); ins V(result).d[1], X(WORK));
            }
            Opcode::StoreExclusive => self.store_exclusive(placed, address),
            other => unreachable!("{other:?} is not an atomic operation"),
        }
    }

    /// Emits an access of the operation's size, given its form for a byte.
    fn ordered(&mut self, op: &Op, address: Gpr, word: Word) {
        self.safepoint(op);
        self.asm.put(word.access_size(op.ty.width().log2()).rn(address));
    }

    fn load_exclusive(&mut self, op: &Op, address: Gpr) -> Label {
        let again = self.asm.here();
        self.ordered(op, address, word!(ldaxrb W(OLD), [x0]));
        again
    }

    fn store_or_repeat(&mut self, op: &Op, address: Gpr, value: Gpr, status: Gpr, again: Label) {
        self.ordered(op, address, word!(stlxrb W(status), W(value), [x0]));
        self.asm.jump_near_if(Test::nonzero(status), again);
    }

    fn update_exclusively(&mut self, op: &Op, address: Gpr, operand: Gpr) {
        let again = self.load_exclusive(op, address);
        let mut keep_old_if = |condition: Condition| {
            let unused = Size::D64.bits() - op.ty.bits();
            emit!(self.asm
                ; mrs X(EXTRA), NZCV
                ; lsl X(WORK), X(OLD), unused
                ; cmp X(WORK), X(operand), lsl unused
            );
            self.asm.put(word!(csel X(WORK), X(OLD), X(operand), eq).cond(condition));
            emit!(self.asm; msr NZCV, X(EXTRA));
        };
        match op.atomic_kind() {
            AtomicKind::SignedMax => keep_old_if(Condition::Gt),
            AtomicKind::SignedMin => keep_old_if(Condition::Lt),
            AtomicKind::UnsignedMax => keep_old_if(Condition::Hi),
            AtomicKind::UnsignedMin => keep_old_if(Condition::Cc),
            AtomicKind::Add => emit!(self.asm; add X(WORK), X(OLD), X(operand)),
            AtomicKind::Clear => emit!(self.asm; bic X(WORK), X(OLD), X(operand)),
            AtomicKind::Xor => emit!(self.asm; eor X(WORK), X(OLD), X(operand)),
            AtomicKind::Set => emit!(self.asm; orr X(WORK), X(OLD), X(operand)),
            AtomicKind::Swap => emit!(self.asm; mov X(WORK), X(operand)),
        }
        self.store_or_repeat(op, address, WORK, EXTRA, again);
        emit!(self.asm; dmb ish);
    }

    /// Leaves the old contents of memory in [`OLD`], and does not change [`EXTRA`].
    fn compare_swap(&mut self, op: &Op, address: Gpr, expected: Gpr, new: Gpr) {
        if self.features.contains(Features::LSE) {
            emit!(self.asm; mov X(OLD), X(expected));
            return self.ordered(op, address, word!(casalb W(OLD), W(new), [x0]));
        }
        let (differs, done, again) =
            (self.asm.label(), self.asm.label(), self.load_exclusive(op, address));
        self.difference(op.ty.width(), WORK, OLD, expected);
        self.asm.jump_near_if(Test::nonzero(WORK), differs);
        self.store_or_repeat(op, address, new, WORK, again);
        self.asm.jump(done);
        self.asm.bind(differs);
        self.store_or_repeat(op, address, OLD, WORK, again);
        self.asm.bind(done);
        emit!(self.asm; dmb ish);
    }

    fn compare_swap_pair(&mut self, op: &Op, address: Gpr, expected: Vreg, new: Vreg) {
        self.split(SPARE_PAIR, new);
        if self.features.contains(Features::LSE) {
            self.split([OLD, WORK], expected);
            self.safepoint(op);
            return self
                .asm
                .put(word!(caspal x0, x1, x0, x1, [x0]).rm(OLD).rd(SPARE_PAIR[0]).rn(address));
        }
        let (differs, done, again) = (self.asm.label(), self.asm.label(), self.asm.here());
        self.safepoint(op);
        emit!(self.asm; ldaxp X(OLD), X(WORK), [XSP(address)]);
        for (half, old) in (0..).zip([OLD, WORK]) {
            emit!(self.asm; umov X(EXTRA), V(expected).d[half]; eor X(EXTRA), X(EXTRA), X(old));
            self.asm.jump_near_if(Test::nonzero(EXTRA), differs);
        }
        self.store_pair_or_repeat(op, address, SPARE_PAIR, again);
        self.asm.jump(done);
        self.asm.bind(differs);
        self.store_pair_or_repeat(op, address, [OLD, WORK], again);
        self.asm.bind(done);
        emit!(self.asm; dmb ish);
    }

    fn store_pair_or_repeat(&mut self, op: &Op, address: Gpr, [low, high]: [Gpr; 2], again: Label) {
        self.safepoint(op);
        emit!(self.asm; stlxp W(EXTRA), X(low), X(high), [XSP(address)]);
        self.asm.jump_near_if(Test::nonzero(EXTRA), again);
    }

    fn split(&mut self, [low, high]: [Gpr; 2], pair: Vreg) {
        emit!(self.asm; fmov X(low), D(pair); umov X(high), V(pair).d[1]);
    }

    /// Emulates a store-exclusive by a compare-and-swap. The host's monitor cannot be used, since a
    /// spill or a poll after the guest's load-exclusive would clear it.
    fn store_exclusive(&mut self, placed: &Placed, address: Gpr) {
        let Placed { op, result, args: [_, value, _] } = *placed;
        let (result, decided) = (Gpr::at(result), self.asm.label());
        emit!(self.asm
            ; ldr X(WORK), [context, at!(cpu.exclusive_address)]
            ; eor X(WORK), X(WORK), X(address)
        );
        self.asm.jump_near_if(Test::nonzero(WORK), decided);
        if op.ty.width() == Size::Q128 {
            let (expected, [low, high]) = (VECTOR_SCRATCH[0], SPARE_PAIR);
            emit!(self.asm; ldr Q(expected), [context, at!(cpu.exclusive_value)]);
            self.compare_swap_pair(&op, address, expected, Vreg::at(value));
            self.split(SPARE_PAIR, expected);
            emit!(self.asm
                ; eor X(OLD), X(OLD), X(low)
                ; eor X(WORK), X(WORK), X(high)
                ; orr X(WORK), X(WORK), X(OLD)
            );
        } else {
            emit!(self.asm; ldr X(EXTRA), [context, at!(cpu.exclusive_value)]);
            self.compare_swap(&op, address, EXTRA, Gpr::at(value));
            self.difference(op.ty.width(), WORK, OLD, EXTRA);
        }
        self.asm.bind(decided);
        // A number or its negation has its top bit set, unless it is zero.
        emit!(self.asm
            ; neg X(OLD), X(WORK)
            ; orr X(WORK), X(WORK), X(OLD)
            ; lsr X(result), X(WORK), 63
            ; str xzr, [context, at!(cpu.exclusive_address)]
        );
    }
}
