//! A thread's *register sets*: the layouts in which `PTRACE_GETREGSET` and the notes of a core file
//! show its registers.

mod scalable;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use self::scalable::ScalableRegisters;
use super::sys::kernel::{Errno, SysResult};
use crate::address::GuestAddr;
use crate::guest::model::{CpuModel, Feature};
use crate::guest::scalable::{GRANULE_BYTES, Granules};
use crate::guest::state::{CpuState, SIGNATURE_BITS};

pub const NT_PRSTATUS: u32 = 1;
pub const NT_PRFPREG: u32 = 2;
pub const NT_ARM_TLS: u32 = 0x401;
pub const NT_ARM_HW_BREAK: u32 = 0x402;
pub const NT_ARM_HW_WATCH: u32 = 0x403;
pub const NT_ARM_SYSTEM_CALL: u32 = 0x404;
pub const NT_ARM_SVE: u32 = 0x405;
pub const NT_ARM_PAC_MASK: u32 = 0x406;

/// No set is longer than this.
pub const MOST_SET_BYTES: usize = size_of::<RegisterSets>();

/// The start of `struct user_hwdebug_state` for ARMv8 with no hardware breakpoints or watchpoints.
const NO_DEBUG_REGISTERS: [u32; 2] = [6 << 8, 0];

/// `struct user_pt_regs`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct GeneralRegisters {
    pub x: [u64; 31],
    pub sp: u64,
    pub pc: u64,
    pub pstate: u64,
}

impl GeneralRegisters {
    pub fn of(state: &CpuState) -> Self {
        Self { x: state.x, sp: state.sp, pc: state.pc.0, pstate: state.nzcv | state.pstate }
    }

    /// The reverse of [`Self::of`]. Of PSTATE it takes only the bits that `cpu` has.
    pub fn store(&self, state: &mut CpuState, cpu: &CpuModel) {
        let optional = [
            (Feature::Dit, CpuState::DIT),
            (Feature::Ssbs, CpuState::SSBS),
            (Feature::Bti, CpuState::BTYPE),
        ];
        let present = optional.into_iter().filter(|&(feature, _)| cpu.has(feature));
        state.pstate = present.map(|(_, bits)| self.pstate & bits).sum();
        state.nzcv = self.pstate & CpuState::NZCV_BITS;
        (state.x, state.sp, state.pc) = (self.x, self.sp, GuestAddr(self.pc));
    }

    /// Whether PSTATE is one that a process can have: at EL0, with no interrupt masked.
    pub fn is_unprivileged(&self) -> bool {
        const LEVEL_AND_MASKS: u64 = 0x3df;
        self.pstate & LEVEL_AND_MASKS == 0
    }
}

/// `struct user_fpsimd_state`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct VectorRegisters {
    v: [u128; 32],
    fpsr: u32,
    fpcr: u32,
    reserved: u64,
}

/// All the sets of one thread. It holds no pointer, so a tracer can copy it out of its tracee.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RegisterSets {
    vectors: VectorRegisters,
    scalable: ScalableRegisters,
    pub general: GeneralRegisters,
    /// TPIDR_EL0 and TPIDR2_EL0.
    tls: [u64; 2],
    /// The bits of a pointer that hold its signature. Zero on a CPU that signs none.
    signature_bits: u64,
    /// The number of the syscall that the thread is in, or -1.
    pub syscall: i32,
    padding: u32,
}

/// The length of a buffer for this set must be a multiple of this many bytes.
pub fn unit_bytes(kind: u32) -> usize {
    match kind {
        NT_ARM_SVE => GRANULE_BYTES,
        NT_PRSTATUS | NT_ARM_TLS | NT_ARM_PAC_MASK => size_of::<u64>(),
        _ => size_of::<u32>(),
    }
}

/// Copies as much as both have.
fn overwrite(to: &mut [u8], from: &[u8]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
}

impl RegisterSets {
    /// Takes all but [`Self::syscall`] from a thread.
    pub fn load(&mut self, (state, granules): (&mut CpuState, &mut Granules), cpu: &CpuModel) {
        if cpu.has(Feature::Sve) {
            self.scalable.load(state, granules, cpu);
        }
        self.signature_bits = if cpu.has(Feature::PAuth) { SIGNATURE_BITS } else { 0 };
        let (fpsr, fpcr) = (state.fpsr as u32, state.fpcr as u32);
        self.vectors = VectorRegisters { v: state.v, fpsr, fpcr, reserved: 0 };
        (self.general, self.tls) = (GeneralRegisters::of(state), [state.tpidr, 0]);
    }

    /// The reverse of [`Self::load`].
    pub fn store(&self, (state, granules): (&mut CpuState, &mut Granules), cpu: &CpuModel) {
        self.scalable.store(state, granules, cpu);
        self.general.store(state, cpu);
        state.tpidr = self.tls[0];
        let VectorRegisters { v, fpsr, fpcr, .. } = self.vectors;
        (state.v, state.fpsr, state.fpcr) = (v, fpsr.into(), fpcr.into());
        *state = std::mem::take(state).without_reserved_bits();
    }

    /// Fails with EINVAL for a set that the CPU lacks.
    pub fn get(&self, kind: u32) -> SysResult<Vec<u8>> {
        Ok(match kind {
            NT_PRSTATUS => self.general.as_bytes().into(),
            NT_PRFPREG => self.vectors.as_bytes().into(),
            NT_ARM_TLS => self.tls.as_bytes().into(),
            NT_ARM_HW_BREAK | NT_ARM_HW_WATCH => NO_DEBUG_REGISTERS.as_bytes().into(),
            NT_ARM_SYSTEM_CALL => self.syscall.as_bytes().into(),
            NT_ARM_SVE => self.scalable.get(&self.vectors)?,
            NT_ARM_PAC_MASK if self.signature_bits != 0 => {
                [self.signature_bits; 2].as_bytes().into()
            }
            _ => return Err(Errno::EINVAL),
        })
    }

    /// Replaces as much of the start of a set as there are `bytes`.
    pub fn set(&mut self, kind: u32, bytes: &[u8]) -> SysResult<()> {
        match kind {
            NT_PRSTATUS => {
                let mut general = self.general;
                overwrite(general.as_mut_bytes(), bytes);
                if !general.is_unprivileged() {
                    return Err(Errno::EINVAL);
                }
                self.general = general;
            }
            NT_PRFPREG => {
                overwrite(self.vectors.as_mut_bytes(), bytes);
                self.scalable.clear();
            }
            NT_ARM_TLS => overwrite(self.tls[0].as_mut_bytes(), bytes),
            NT_ARM_SYSTEM_CALL => overwrite(self.syscall.as_mut_bytes(), bytes),
            NT_ARM_SVE => self.scalable.set(&mut self.vectors, bytes)?,
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }
}
