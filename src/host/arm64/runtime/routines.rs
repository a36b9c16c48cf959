//! The hand-written code that all regions share. [`Routines`] says what each piece does.

#![expect(clippy::useless_conversion, reason = "dynasm converts every register number")]

use std::mem::offset_of;

use dynasmrt::aarch64::Aarch64Relocation;
use dynasmrt::{DynasmApi, DynasmLabelApi, VecAssembler};

use super::RETURN_ENTRY_BYTES;
use crate::address::HostAddr;
use crate::host::arm64::Backend;
use crate::host::arm64::assembler::emit;
use crate::host::arm64::lower::{ENTRY_CODE, ENTRY_KEY, ENTRY_SCALE};
use crate::host::arm64::registers::{CONTEXT, FPSR, NZCV, at, system_register};
use crate::host::context::{Context, LookupEntry, Overflow, Routines, evaluate};
use crate::ir::{Class, Detail, GuestReg, Mode, Trap};
use crate::regalloc::{Convention, HostReg};

/// The first registers of the pairs that a function must keep, with x30.
const KEPT_INTS: [u8; 6] = [19, 21, 23, 25, 27, 29];
/// Of these it keeps the low halves.
const KEPT_VECTORS: [u8; 4] = [8, 10, 12, 14];

struct Writer<'a> {
    ops: VecAssembler<Aarch64Relocation>,
    base: HostAddr,
    convention: &'a Convention,
    routines: Routines,
}

/// The routines' bytes, and their addresses once those are placed at `base`.
pub fn assemble_routines(backend: &Backend, base: HostAddr) -> (Vec<u8>, Routines) {
    let (ops, convention) = (VecAssembler::new(base.0), &backend.convention);
    let mut writer = Writer { ops, base, convention, routines: Routines::default() };
    writer.enter();
    writer.switch_mode();
    writer.lookups();
    writer.trap();
    writer.stop();
    writer.evaluate();
    (writer.ops.finalize().expect("every label is defined"), writer.routines)
}

impl Writer<'_> {
    fn here(&self) -> usize {
        self.base.0 + self.ops.offset().0
    }

    fn transfer_residents(&mut self, stores: bool) {
        let homes =
            self.convention.pairs().map(|(guest, host)| (host, Context::home_offset(guest)));
        self.transfer(stores, homes);
    }

    fn transfer(&mut self, stores: bool, places: impl Iterator<Item = (HostReg, usize)>) {
        for (host, offset) in places {
            let (reg, home) = (host.number(), offset as u32);
            match (host.class(), stores) {
                (Class::Int, true) => emit!(self.ops; str X(reg), [context, home]),
                (Class::Int, false) => emit!(self.ops; ldr X(reg), [context, home]),
                (Class::Vector, true) => emit!(self.ops; str Q(reg), [context, home]),
                (Class::Vector, false) => emit!(self.ops; ldr Q(reg), [context, home]),
            }
        }
    }

    /// Keeps sp in one field of the context, and takes it from another. Uses x17.
    fn switch_stacks(&mut self, old: u32, new: u32) {
        emit!(self.ops; mov x17, sp; str x17, [context, old]; ldr x17, [context, new]; mov sp, x17);
    }

    fn enter(&mut self) {
        self.routines.enter = self.here();
        KEPT_INTS.into_iter().for_each(|reg| emit!(self.ops; stp X(reg), X(reg + 1), [sp, -16]!));
        KEPT_VECTORS
            .into_iter()
            .for_each(|reg| emit!(self.ops; stp D(reg), D(reg + 1), [sp, -16]!));
        emit!(self.ops; mov context, x0; mov x16, x1);
        self.switch_stacks(at!(host_stack), at!(return_stack));
        self.transfer_residents(false);
        // Another thread may have written the code, where this one ran other code before a flush.
        emit!(self.ops; ldr x17, [context, at!(cpu.nzcv)]; msr NZCV, x17; msr FPSR, xzr; isb; br x16);
    }

    /// Notes why the engine will be needed if a lookup fails, and counts an event, whose count it
    /// leaves in x17.
    fn expect(&mut self, trap: Trap, event: Option<u32>) {
        emit!(self.ops; movz x17, trap.pack(); str x17, [context, at!(trap)]);
        if let Some(count) = event {
            emit!(self.ops; ldr x17, [context, count]; add x17, x17, 1; str x17, [context, count]);
        }
    }

    /// Goes to the code of the key in x16, if it is in the entry whose fields are at these offsets
    /// from x17.
    fn try_entry(&mut self, key: u32, code: u32) {
        emit!(self.ops
            ; ldr x30, [x17, key]
            ; ldr x17, [x17, code]
            ; eor x30, x30, x16
            ; cbnz x30, >other
            ; br x17
            ; other:
        );
    }

    fn switch_mode(&mut self) {
        const FPCR: u32 = system_register(3, 4, 4, 0);
        const CONTROL_BITS: u32 = Mode::CONTROL.count_ones();
        self.routines.switch_mode = self.here();
        emit!(self.ops
            ; ldr x17, [context, at!(empty_return_stack)]
            ; mov sp, x17
            ; ldr x17, [context, at!(cpu.fpcr)]
            ; msr FPCR, x17
            ; ldr x17, [context, at!(key_bits)]
            ; ldr x30, [context, at!(subject)]
            ; bfi x17, x30, Mode::KEY_SHIFT, CONTROL_BITS
            ; str x17, [context, at!(key_bits)]
        );
        self.expect(Trap::Dispatch, None);
        emit!(self.ops; b ->poll_and_look_up);
    }

    /// Ends by falling into the trap routine.
    fn lookups(&mut self) {
        self.routines.underflow = self.here();
        emit!(self.ops; underflow:; sub sp, sp, RETURN_ENTRY_BYTES as u32; b >returned);
        // x30 is the host address of the entry that was popped.
        self.routines.mismatched = self.here();
        emit!(self.ops; adr x17, <underflow; eor x17, x17, x30; cbz x17, <underflow; returned:);
        match self.convention.register_of(GuestReg::LINK) {
            Some(link) => emit!(self.ops; mov x16, X(link.number())),
            None => {
                emit!(self.ops; ldr x16, [context, Context::home_offset(GuestReg::LINK) as u32])
            }
        }
        self.expect(Trap::Dispatch, Some(at!(events.return_mismatches)));
        // A cycle of such returns or switches would pass no other poll.
        emit!(self.ops
            ; ->poll_and_look_up:
            ; ldr x17, [context, at!(poll_limit)]
            ; sub x17, sp, x17
            ; tbz x17, 63, >first
            ; b ->trap
        );

        self.routines.missed = self.here();
        self.expect(Trap::Dispatch, Some(at!(events.lookup_misses)));
        // Now and then the engine sees a miss, and moves its key to the first table.
        emit!(self.ops; uxtb w17, w17; cbnz x17, >second; b >absent);

        self.routines.unlinked = self.here();
        self.expect(Trap::Unlinked, None);
        emit!(self.ops
            ; first:
            ; ldr x17, [context, at!(key_bits)]
            ; eor x16, x16, x17
            ; ldr x17, [context, at!(lookup_size.index_bits)]
            ; and x17, x17, x16
            ; add x17, context, x17, lsl ENTRY_SCALE
        );
        self.try_entry(ENTRY_KEY, ENTRY_CODE);
        emit!(self.ops
            ; second:
            ; eor x17, x16, x16, lsr Overflow::FOLD
            ; ldr x30, [context, at!(overflow) + Overflow::INDEX_BITS_OFFSET as u32]
            ; and x17, x17, x30
            ; ldr x30, [context, at!(overflow) + Overflow::ENTRIES_OFFSET as u32]
            ; add x17, x30, x17, lsl ENTRY_SCALE
        );
        self.try_entry(offset_of!(LookupEntry, key) as u32, offset_of!(LookupEntry, code) as u32);
        emit!(self.ops; absent:; ldr x17, [context, at!(key_bits)]; eor x16, x16, x17);
    }

    fn trap(&mut self) {
        self.routines.trap = self.here();
        emit!(self.ops; ->trap:; str x16, [context, at!(cpu.pc)]);
        self.transfer_residents(true);
        emit!(self.ops
            ; ->leave:
            ; mrs x16, NZCV
            ; str x16, [context, at!(cpu.nzcv)]
            ; mrs x16, FPSR
            ; ldr x17, [context, at!(cpu.fpsr)]
            ; orr x16, x16, x17
            ; str x16, [context, at!(cpu.fpsr)]
        );
        self.switch_stacks(at!(return_stack), at!(host_stack));
        KEPT_VECTORS
            .into_iter()
            .rev()
            .for_each(|reg| emit!(self.ops; ldp D(reg), D(reg + 1), [sp], 16));
        KEPT_INTS
            .into_iter()
            .rev()
            .for_each(|reg| emit!(self.ops; ldp X(reg), X(reg + 1), [sp], 16));
        emit!(self.ops; ret);
    }

    fn stop(&mut self) {
        self.routines.stop = self.here();
        emit!(self.ops; str x30, [context, at!(stopped.pc)]);
        self.routines.faulted = self.here();
        emit!(self.ops; mrs x17, NZCV; str x17, [context, at!(stopped.flags)]);
        self.expect(Trap::Safepoint, None);
        let allocatable = self.convention.allocatable.iter();
        self.transfer(true, allocatable.map(|reg| (reg, Context::stopped_offset(reg))));
        emit!(self.ops; b ->leave);
    }

    /// Takes the operation in x16, and keeps every register that is not scratch.
    fn evaluate(&mut self) {
        (self.routines.evaluate, self.routines.evaluate_preserving) = (self.here(), self.here());
        let (ints, vectors) = ((0..CONTEXT.0).step_by(2), (0..32u8).step_by(2));
        self.switch_stacks(at!(return_stack), at!(host_stack));
        emit!(self.ops; mrs x17, NZCV; stp context, x30, [sp, -16]!);
        ints.clone().for_each(|reg| emit!(self.ops; stp X(reg), X(reg + 1), [sp, -16]!));
        vectors.clone().for_each(|reg| emit!(self.ops; stp Q(reg), Q(reg + 1), [sp, -32]!));
        emit!(self.ops; mov x0, context; mov x1, x16; ldr x17, >function; blr x17);
        vectors.rev().for_each(|reg| emit!(self.ops; ldp Q(reg), Q(reg + 1), [sp], 32));
        ints.rev().for_each(|reg| emit!(self.ops; ldp X(reg), X(reg + 1), [sp], 16));
        emit!(self.ops; ldp context, x30, [sp], 16; msr NZCV, x17);
        self.switch_stacks(at!(host_stack), at!(return_stack));
        emit!(self.ops; ret; .align 8; function:; .u64 evaluate as *const () as u64);
    }
}
