//! The registers of a thread that a signal has interrupted.

use libc::ucontext_t;

use crate::address::HostAddr;
use crate::ir::{Class, FlagsForm};
use crate::regalloc::HostReg;

/// Where PSTATE has NZCV.
const NZCV_BITS: u64 = 0xf << 28;

/// The kernel's `sigcontext`, whose first record is always that of the vector registers.
#[repr(C)]
struct Registers {
    fault_address: u64,
    x: [u64; 31],
    sp: u64,
    pc: u64,
    pstate: u64,
    first_record: VectorRecord,
}

#[repr(C, align(16))]
struct VectorRecord {
    magic: u32,
    size: u32,
    fpsr: u32,
    fpcr: u32,
    v: [u128; 32],
}

pub struct Interrupted<'a>(&'a mut Registers);

impl Interrupted<'_> {
    /// # Safety
    /// `context` is the third argument of a running `SA_SIGINFO` handler.
    pub unsafe fn new(context: *mut libc::c_void) -> Self {
        // SAFETY: by the contract.
        Self(unsafe { &mut *(&raw mut (*context.cast::<ucontext_t>()).uc_mcontext).cast() })
    }

    pub fn pc(&self) -> HostAddr {
        HostAddr(self.0.pc as usize)
    }

    pub fn resume_at(&mut self, pc: usize) {
        self.0.pc = pc as u64;
    }

    pub fn set_return_stack(&mut self, top: usize) {
        self.0.sp = top as u64;
    }

    /// NZCV, in bits 31 to 28.
    pub fn flags(&self, _: FlagsForm) -> u64 {
        self.0.pstate & NZCV_BITS
    }

    /// Puts NZCV in its home, which is the host's own NZCV and not the context's word.
    pub fn set_flags_home(&mut self, _: &mut u64, nzcv: u64) {
        self.0.pstate = self.0.pstate & !NZCV_BITS | nzcv;
    }

    pub fn register(&self, reg: HostReg) -> u128 {
        let number = usize::from(reg.number());
        if reg.class() == Class::Int {
            self.0.x[number].into()
        } else {
            self.0.first_record.v[number]
        }
    }

    /// A process cannot single-step itself here. The thread comes back from its next poll, which sees
    /// `Context::stop_requested`.
    pub fn set_stepping(&mut self, _on: bool) {}

    /// Whether the signal is that of a poll.
    pub fn is_step(signal: i32, code: i32) -> bool {
        signal == libc::SIGTRAP && code == libc::TRAP_BRKPT
    }

    /// The host ignores a tag just as the guest does, and reports every other address.
    pub fn is_beyond_address_space(_code: i32) -> bool {
        false
    }
}
