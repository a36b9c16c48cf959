//! What each host register is for.
//!
//! rsp is the stack of return addresses and rbp points into the context. rax and a few vector
//! registers belong to whichever operation is being lowered. The allocator has the rest.

use super::Features;
use super::encode::{Gpr, Mem, Xmm};
use crate::ir::{Class, GuestReg};
use crate::regalloc::{Convention, HostReg, RegMask};

pub const SCRATCH: Gpr = Gpr::RAX;
pub const CONTEXT: Gpr = Gpr::RBP;
/// With rbp this far into the context, the homes of all integer registers are within an 8-bit
/// displacement.
pub const CONTEXT_BIAS: i32 = 128;
pub const VECTOR_SCRATCH: [Xmm; 3] = [Xmm(13), Xmm(14), Xmm(15)];

/// The registers that VEX encodings can name.
pub const VEX_REGISTERS: RegMask = RegMask(0x0000_ffff_ffff_ffff);

/// What a System V function may change.
pub const CALLER_SAVED: RegMask = RegMask(0xffff_ffff_0000_0fc7);

/// The guest registers that stay in host registers between regions: those that compiled code most
/// often passes from one to the next. rdx, which division and lookups take, holds none.
const INT_RESIDENTS: [(u32, Gpr); 12] = [
    (0, Gpr::RDI),
    (1, Gpr::RSI),
    (2, Gpr::RCX),
    (3, Gpr::R8),
    (4, Gpr::R9),
    (19, Gpr::RBX),
    (20, Gpr::R12),
    (21, Gpr::R13),
    (22, Gpr::R14),
    (23, Gpr::R10),
    (30, Gpr::R11),
    (31, Gpr::R15),
];

/// How many of v0 and up stay in xmm0 and up.
const VECTOR_RESIDENTS: u8 = 4;

pub fn convention(features: Features, has_residents: bool) -> Convention {
    let vectors = if features.contains(Features::AVX512) { 32 } else { 16 };
    let ints = (0..16)
        .map(Gpr)
        .filter(|reg| ![SCRATCH, CONTEXT, Gpr::RSP].contains(reg))
        .map(HostReg::from);
    let vectors =
        (0..vectors).map(Xmm).filter(|reg| !VECTOR_SCRATCH.contains(reg)).map(HostReg::from);
    let int_residents =
        INT_RESIDENTS.into_iter().map(|(guest, host)| (GuestReg::x(guest), host.into()));
    let vector_residents =
        (0..VECTOR_RESIDENTS).map(|number| (GuestReg::v(number.into()), Xmm(number).into()));
    let residents: Vec<_> =
        int_residents.chain(vector_residents).filter(|_| has_residents).collect();
    Convention::new(ints.chain(vectors).collect(), SCRATCH.into(), &residents)
}

/// The part of the context that lies at this offset.
pub fn in_context(offset: usize) -> Mem {
    Mem::at(CONTEXT, offset as i32 - CONTEXT_BIAS)
}

/// A field of the context, as a memory operand.
macro_rules! context_field {
    ($($field:ident).+) => {
        $crate::host::x64::registers::in_context(
            std::mem::offset_of!($crate::host::context::Context, $($field).+),
        )
    };
}
pub(super) use context_field;

impl From<Gpr> for HostReg {
    fn from(reg: Gpr) -> Self {
        Self::new(Class::Int, reg.0)
    }
}

impl From<Xmm> for HostReg {
    fn from(reg: Xmm) -> Self {
        Self::new(Class::Vector, reg.0)
    }
}
