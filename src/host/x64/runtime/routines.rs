//! The hand-written code that all regions share. [`Routines`] says what each piece does.

use std::mem::offset_of;

use dynasmrt::x64::X64Relocation;
use dynasmrt::{DynasmApi, DynasmLabelApi, VecAssembler, dynasm};

use crate::address::HostAddr;
use crate::host::context::{Context, LookupEntry, Overflow, Routines, evaluate};
use crate::host::x64::encode::integer::{MOV, MOV_STORE};
use crate::host::x64::encode::{Assembler, Gpr, Mem, Xmm};
use crate::host::x64::registers::{
    CALLER_SAVED, CONTEXT_BIAS, SCRATCH, VECTOR_SCRATCH, in_context,
};
use crate::host::x64::{Backend, fpenv};
use crate::ir::{Class, Detail, GuestReg, Mode, Size, Trap};
use crate::regalloc::{HostReg, RegMask};

macro_rules! at {
    ($($field:ident).+) => { offset_of!(Context, $($field).+) as i32 - CONTEXT_BIAS };
}

/// Room on the host's stack for any one register.
const SAVED_BYTES: i32 = 16;

struct Writer {
    ops: VecAssembler<X64Relocation>,
    base: HostAddr,
}

/// The routines' bytes, and their addresses once those are placed at `base`.
pub fn assemble_routines(backend: &Backend, base: HostAddr) -> (Vec<u8>, Routines) {
    let mut writer = Writer { ops: VecAssembler::new(base.0), base };
    let mut routines = Routines::default();
    let homes = || {
        backend
            .convention
            .pairs()
            .map(|(guest, host)| (host, in_context(Context::home_offset(guest))))
    };
    writer.enter(&mut routines, homes());
    writer.switch_mode(&mut routines);
    writer.lookups(&mut routines, backend.convention.register_of(GuestReg::LINK));
    writer.trap(&mut routines, homes());
    writer.stop(&mut routines, backend.convention.allocatable);
    let scratch: RegMask = VECTOR_SCRATCH.into_iter().map(HostReg::from).collect();
    routines.evaluate = writer.evaluate(RegMask::EMPTY);
    routines.evaluate_preserving =
        writer.evaluate(backend.convention.allocatable & CALLER_SAVED | scratch);
    (writer.ops.finalize().expect("every label is defined"), routines)
}

impl Writer {
    fn here(&self) -> usize {
        self.base.0 + self.ops.offset().0
    }

    /// dynasm knows no EVEX, so our own encoder moves the registers.
    fn transfer(&mut self, stores: bool, places: impl Iterator<Item = (HostReg, Mem)>) {
        self.assemble(|asm| {
            for (reg, memory) in places {
                match (reg.class(), stores) {
                    (Class::Int, _) => asm.op(
                        if stores { MOV_STORE } else { MOV },
                        Size::D64,
                        Gpr(reg.number()),
                        memory,
                    ),
                    (Class::Vector, true) => {
                        asm.vector_store(Size::Q128, memory, Xmm(reg.number()))
                    }
                    (Class::Vector, false) => asm.vector_move(Xmm(reg.number()), memory),
                }
            }
        });
    }

    fn assemble(&mut self, emit: impl FnOnce(&mut Assembler)) {
        let mut asm = Assembler::default();
        emit(&mut asm);
        self.ops.extend(asm.bytes());
    }

    fn enter(&mut self, routines: &mut Routines, homes: impl Iterator<Item = (HostReg, Mem)>) {
        routines.enter = self.here();
        dynasm!(self.ops; .arch x64
            ; push rbx; push rbp; push r12; push r13; push r14; push r15
            ; push rax // aligns the stack for calls
            ; lea rbp, [rdi + CONTEXT_BIAS]
            ; mov [rbp + at!(host_stack)], rsp
            ; mov rsp, [rbp + at!(return_stack)]
            ; mov rax, rsi
        );
        self.transfer(false, homes);
        dynasm!(self.ops; .arch x64; jmp rax);
    }

    /// MXCSR keeps the flags that it has gathered, and takes the rest from a table by mode.
    fn switch_mode(&mut self, routines: &mut Routines) {
        let other_key_bits = !Mode::from_bits(Mode::CONTROL).key_bits();
        routines.switch_mode = self.here();
        dynasm!(self.ops; .arch x64
            ; mov [rbp + at!(cpu.pc)], rax
            ; mov rsp, [rbp + at!(empty_return_stack)]
            ; stmxcsr [rbp + at!(scratch)]
            ; mov rdx, [rbp + at!(subject)]
            ; lea rax, [>controls]
            ; mov eax, [rax + rdx * 4]
            ; and DWORD [rbp + at!(scratch)], fpenv::FLAGS as i32
            ; or [rbp + at!(scratch)], eax
            ; ldmxcsr [rbp + at!(scratch)]
            ; shl rdx, Mode::KEY_SHIFT as i8
            ; mov rax, QWORD other_key_bits as i64
            ; and rax, [rbp + at!(key_bits)]
            ; or rax, rdx
            ; mov [rbp + at!(key_bits)], rax
            ; mov rax, [rbp + at!(cpu.pc)]
            ; jmp ->poll_and_look_up
            ; controls:
        );
        (0..=Mode::CONTROL).for_each(|bits| self.ops.push_u32(fpenv::mxcsr(Mode::from_bits(bits))));
    }

    /// Ends by falling into the trap routine.
    fn lookups(&mut self, routines: &mut Routines, link: Option<HostReg>) {
        const CODE: i32 = offset_of!(LookupEntry, code) as i32;
        // A call puts the entry back, so that the host predicts the next return to it too.
        dynasm!(self.ops; .arch x64; again:; call >mismatched);
        routines.underflow = self.here();
        dynasm!(self.ops; .arch x64; jmp <again; mismatched:);
        routines.mismatched = self.here();
        match link {
            Some(link) => self.assemble(|asm| asm.op(MOV, Size::D64, SCRATCH, Gpr(link.number()))),
            None => self.transfer(
                false,
                [(SCRATCH.into(), in_context(Context::home_offset(GuestReg::LINK)))].into_iter(),
            ),
        }
        dynasm!(self.ops; .arch x64
            ; inc QWORD [rbp + at!(events.return_mismatches)]
            ; ->poll_and_look_up:
            ; mov QWORD [rbp + at!(trap)], Trap::Dispatch.pack() as i32
            // A cycle of such returns or switches would pass no other poll.
            ; cmp rsp, [rbp + at!(poll_limit)]
            ; jae >first
            ; jmp ->trap
        );
        routines.unlinked = self.here();
        dynasm!(self.ops; .arch x64
            ; mov QWORD [rbp + at!(trap)], Trap::Unlinked.pack() as i32
            ; first:
            ; xor rax, [rbp + at!(key_bits)]
            ; mov edx, eax
            ; and edx, [rbp + at!(lookup_size.index_bits)]
            ; cmp rax, [rbp + rdx * 4 + at!(lookup)]
            ; jne >second
            ; jmp QWORD [rbp + rdx * 4 + at!(lookup) + CODE]
        );
        routines.missed = self.here();
        dynasm!(self.ops; .arch x64
            ; inc QWORD [rbp + at!(events.lookup_misses)]
            ; mov QWORD [rbp + at!(trap)], Trap::Dispatch.pack() as i32
            // Now and then the engine sees a miss, and moves its key to the first table.
            ; test BYTE [rbp + at!(events.lookup_misses)], -1
            ; jz >absent
            ; second:
            ; mov rdx, rax
            ; shr rdx, Overflow::FOLD as i8
            ; xor edx, eax
            ; and edx, [rbp + at!(overflow) + Overflow::INDEX_BITS_OFFSET as i32]
            ; shl edx, 2
            ; add rdx, [rbp + at!(overflow) + Overflow::ENTRIES_OFFSET as i32]
            ; cmp rax, [rdx]
            ; jne >absent
            ; jmp QWORD [rdx + CODE]
            ; absent:
            ; xor rax, [rbp + at!(key_bits)]
        );
    }

    fn trap(&mut self, routines: &mut Routines, homes: impl Iterator<Item = (HostReg, Mem)>) {
        routines.trap = self.here();
        dynasm!(self.ops; .arch x64; ->trap:; mov [rbp + at!(cpu.pc)], rax);
        self.transfer(true, homes);
        dynasm!(self.ops; .arch x64
            ; ->leave:
            ; vzeroupper
            ; mov [rbp + at!(return_stack)], rsp
            ; mov rsp, [rbp + at!(host_stack)]
            ; pop rax
            ; pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx
            ; ret
        );
    }

    fn stop(&mut self, routines: &mut Routines, allocatable: RegMask) {
        routines.stop = self.here();
        dynasm!(self.ops; .arch x64; pop QWORD [rbp + at!(stopped.pc)]);
        routines.faulted = self.here();
        dynasm!(self.ops; .arch x64
            ; pushfq
            ; pop QWORD [rbp + at!(stopped.flags)]
            ; mov QWORD [rbp + at!(trap)], Trap::Safepoint.pack() as i32
        );
        let places = allocatable.iter().map(|reg| (reg, in_context(Context::stopped_offset(reg))));
        self.transfer(true, places);
        dynasm!(self.ops; .arch x64; jmp ->leave);
    }

    /// Takes the operation in rax. Keeps the flags by `lahf`, which is much faster than `pushf`.
    fn evaluate(&mut self, kept: RegMask) -> usize {
        let start = self.here();
        let places = || {
            kept.iter().zip(1..).map(|(reg, index)| (reg, Mem::at(Gpr::RSP, index * SAVED_BYTES)))
        };
        let frame = (kept.len() as i32 + 1) * SAVED_BYTES;
        dynasm!(self.ops; .arch x64
            ; mov [rbp + at!(return_stack)], rsp
            ; mov rsp, [rbp + at!(host_stack)]
            ; lea rsp, [rsp - frame]
        );
        self.transfer(true, places());
        dynasm!(self.ops; .arch x64
            ; vzeroupper
            ; mov rsi, rax
            ; lahf
            ; seto al
            ; mov [rsp], eax
            ; lea rdi, [rbp - CONTEXT_BIAS]
            ; mov rax, QWORD evaluate as *const () as i64
            ; call rax
            ; mov eax, [rsp]
            ; add al, i8::MAX
            ; sahf
        );
        self.transfer(false, places());
        dynasm!(self.ops; .arch x64; mov rsp, [rbp + at!(return_stack)]; ret);
        start
    }
}
