//! The registers of one guest thread.

use super::branch::BranchKind;
use super::scalable::VectorLength;
use crate::address::GuestAddr;
use crate::ir::{Class, GuestReg, Mode, StateField};

/// Where a pointer has its signature.
pub const SIGNATURE_BITS: u64 = 0x7f << 48;

/// In the order of their encoding, and of their bits in `prctl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PointerKey {
    InstructionA,
    InstructionB,
    DataA,
    DataB,
    Generic,
}

impl PointerKey {
    pub const ALL: [Self; 5] =
        [Self::InstructionA, Self::InstructionB, Self::DataA, Self::DataB, Self::Generic];

    pub fn field(self) -> StateField {
        use StateField::*;
        [KeyIA, KeyIB, KeyDA, KeyDB, KeyGA][self as usize]
    }
}

/// Where each guest register lives while no host register holds it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[repr(C, align(16))]
pub struct CpuState {
    /// x0 to x30.
    pub x: [u64; 31],
    pub sp: u64,
    pub v: [u128; 32],
    pub pc: GuestAddr,
    pub tpidr: u64,
    /// In bits 31 to 28, as `mrs nzcv` reads it.
    pub nzcv: u64,
    pub fpcr: u64,
    pub fpsr: u64,
    /// The address of the last load-exclusive, or 0 once the monitor is clear.
    pub exclusive_address: u64,
    /// What that load read. A store-exclusive succeeds if memory still holds it.
    pub exclusive_value: u128,
    /// The bits of PSTATE that a process has, besides the flags: DIT, SSBS and BTYPE.
    pub pstate: u64,
    /// By [`PointerKey`]. An enabled key comes from [`Self::key_from`], and a disabled one is 0.
    pub keys: [u64; 5],
    /// SVE's vector length, unless it is the one that the CPU model starts with.
    pub vector_length: Option<VectorLength>,
}

impl CpuState {
    pub const NZCV_BITS: u64 = 0xf000_0000;
    /// QC, the cumulative exceptions, and AArch32's comparison flags.
    pub const FPSR_BITS: u32 = 0xf800_009f;

    pub const DIT: u64 = 1 << 24;
    pub const SSBS: u64 = 1 << 12;
    const BTYPE_SHIFT: u32 = 10;
    pub const BTYPE: u64 = 0b11 << Self::BTYPE_SHIFT;

    /// A signature is bits 48 to 54 of a product with the key. The key is an odd number shifted
    /// left by 7, so those bits depend on just the low 48 of the other factor. Its top byte, 0xfe,
    /// is the mask with which the arm64 back end checks a pointer, so a key of 0 passes them all.
    pub fn key_from(random: u64) -> u64 {
        0xfe << 56 | (random >> 16 | 1) << 7
    }

    /// What translated code must have been made for, to run in this state.
    pub fn mode(&self) -> Mode {
        Mode::from_fpcr(self.fpcr).with_granules(self.vector_length.map(VectorLength::granules))
    }

    /// The indirect branch that has led to `pc`, until its target has been checked.
    pub fn branch_kind(&self) -> Option<BranchKind> {
        let btype = (self.pstate & Self::BTYPE) >> Self::BTYPE_SHIFT;
        BranchKind::ALL.into_iter().find(|kind| *kind as u64 == btype)
    }

    pub fn set_branch_kind(&mut self, kind: Option<BranchKind>) {
        self.pstate =
            self.pstate & !Self::BTYPE | kind.map_or(0, |kind| kind as u64) << Self::BTYPE_SHIFT;
    }

    /// For a state that comes from outside, such as from a signal frame or a debugger.
    pub fn without_reserved_bits(self) -> Self {
        Self {
            nzcv: self.nzcv & Self::NZCV_BITS,
            fpcr: Mode::from_fpcr(self.fpcr).fpcr().into(),
            fpsr: self.fpsr & u64::from(Self::FPSR_BITS),
            ..self
        }
    }

    pub fn get(&self, reg: GuestReg) -> u128 {
        match reg.class() {
            Class::Int => self.x.get(reg.number()).copied().unwrap_or(self.sp).into(),
            Class::Vector => self.v[reg.number()],
        }
    }

    pub fn set(&mut self, reg: GuestReg, bits: u128) {
        match reg.class() {
            Class::Int => *self.x.get_mut(reg.number()).unwrap_or(&mut self.sp) = bits as u64,
            Class::Vector => self.v[reg.number()] = bits,
        }
    }
}
