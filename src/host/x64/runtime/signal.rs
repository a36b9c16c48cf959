//! The registers of a thread that a signal has interrupted.

use libc::{REG_EFL, REG_RIP, REG_RSP, ucontext_t};

use crate::address::HostAddr;
use crate::host::x64::flags_word;
use crate::ir::{Class, FlagsForm};
use crate::regalloc::HostReg;

/// Makes the CPU raise SIGTRAP after each instruction.
const TRAP_FLAG: i64 = 1 << 8;

/// Where `mcontext_t` has each register, in the order of their encoding.
const GPR_SLOTS: [i32; 16] = {
    use libc::*;
    [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
    ]
};

/// The XSAVE component that holds zmm16 to zmm31.
const HIGH_VECTORS: u32 = 7;
const XSAVE_LEAF: u32 = 0xd;
/// Of the bitmap of components that are not all zero.
const XSAVE_HEADER_OFFSET: usize = 512;
const ZMM_BYTES: usize = 64;

pub struct Interrupted<'a>(&'a mut ucontext_t);

impl Interrupted<'_> {
    /// # Safety
    /// `context` is the third argument of a running `SA_SIGINFO` handler.
    pub unsafe fn new(context: *mut libc::c_void) -> Self {
        // SAFETY: by the contract.
        Self(unsafe { &mut *context.cast() })
    }

    fn slot(&mut self, slot: i32) -> &mut i64 {
        &mut self.0.uc_mcontext.gregs[slot as usize]
    }

    pub fn pc(&self) -> HostAddr {
        HostAddr(self.0.uc_mcontext.gregs[REG_RIP as usize] as usize)
    }

    pub fn resume_at(&mut self, pc: usize) {
        *self.slot(REG_RIP) = pc as i64;
    }

    pub fn set_return_stack(&mut self, top: usize) {
        *self.slot(REG_RSP) = top as i64;
    }

    /// NZCV, in bits 31 to 28.
    pub fn flags(&self, form: FlagsForm) -> u64 {
        u64::from(flags_word::from_eflags(self.0.uc_mcontext.gregs[REG_EFL as usize] as u64, form))
            << 28
    }

    /// Puts NZCV, given in bits 31 to 28, in its home.
    pub fn set_flags_home(&mut self, home: &mut u64, nzcv: u64) {
        *home = flags_word::home_form((nzcv >> 28) as u8);
    }

    pub fn register(&self, reg: HostReg) -> u128 {
        let (number, area) = (usize::from(reg.number()), self.0.uc_mcontext.fpregs);
        if reg.class() == Class::Int {
            return (self.0.uc_mcontext.gregs[GPR_SLOTS[number] as usize] as u64).into();
        }
        // SAFETY: the kernel saved a whole XSAVE area, and only a CPU that has the high registers runs code that uses them.
        unsafe {
            if number < 16 {
                return (&raw const (*area)._xmm[number]).cast::<u128>().read_unaligned();
            }
            if area.byte_add(XSAVE_HEADER_OFFSET).cast::<u64>().read() >> HIGH_VECTORS & 1 == 0 {
                return 0;
            }
            area.byte_add(high_vectors_offset() + (number - 16) * ZMM_BYTES)
                .cast::<u128>()
                .read_unaligned()
        }
    }

    /// Has the thread come back to a signal handler soon, with SIGTRAP, until this is turned off.
    pub fn set_stepping(&mut self, on: bool) {
        let eflags = self.slot(REG_EFL);
        *eflags = if on { *eflags | TRAP_FLAG } else { *eflags & !TRAP_FLAG };
    }

    /// Whether the signal is one that [`Self::set_stepping`] asked for.
    pub fn is_step(signal: i32, code: i32) -> bool {
        signal == libc::SIGTRAP && code == libc::TRAP_TRACE
    }

    /// Whether the fault was at an address that the host cannot have, such as a tagged one. It then gives no address.
    pub fn is_beyond_address_space(code: i32) -> bool {
        code == libc::SI_KERNEL
    }
}

/// `cpuid` is slow in a virtual machine, so it is asked once.
fn high_vectors_offset() -> usize {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    static OFFSET: AtomicU32 = AtomicU32::new(0);
    if OFFSET.load(Relaxed) == 0 {
        OFFSET.store(std::arch::x86_64::__cpuid_count(XSAVE_LEAF, HIGH_VECTORS).ebx, Relaxed);
    }
    OFFSET.load(Relaxed) as usize
}
