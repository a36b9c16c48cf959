//! The guest's FPCR and FPSR, as MXCSR.
//!
//! Translated code runs with every exception masked, and lets the host gather their flags. The
//! guest's FPSR is those together with the bits in its CPU state, which hold what it last wrote and
//! what was raised in software.

use crate::ir::Mode;
use crate::softfloat::{Exceptions, Format, Rounding};

/// All the exception flags.
pub const FLAGS: u32 = 0x3f;
const DENORMALS_ARE_ZERO: u32 = 1 << 6;
const ALL_MASKED: u32 = 0x3f << 7;
const ROUNDING_SHIFT: u32 = 13;
const FLUSH_TO_ZERO: u32 = 1 << 15;

/// The flag that is in the same place in both registers.
pub const INVALID: u32 = Exceptions::INVALID.bits();
/// The FPSR flags that are one place higher in MXCSR, above a denormal flag that does not mean what
/// Arm's does.
pub const SHIFTED: u32 = Exceptions::DIVIDE_BY_ZERO
    .union(Exceptions::OVERFLOW)
    .union(Exceptions::UNDERFLOW)
    .union(Exceptions::INEXACT)
    .bits();

/// How MXCSR and the rounding instructions name a rounding, if they have it.
pub fn rounding_control(rounding: Rounding) -> Option<u8> {
    match rounding {
        Rounding::NearestEven => Some(0),
        Rounding::Down => Some(1),
        Rounding::Up => Some(2),
        Rounding::TowardZero => Some(3),
        Rounding::NearestAway | Rounding::Odd => None,
    }
}

/// The MXCSR under which code of this mode runs, with no flag raised.
pub fn mxcsr(mode: Mode) -> u32 {
    let control = mode.control();
    let rounding =
        rounding_control(control.rounding()).expect("the FPCR has only IEEE's four roundings");
    let flush =
        if control.flushes(Format::SINGLE) { DENORMALS_ARE_ZERO | FLUSH_TO_ZERO } else { 0 };
    ALL_MASKED | u32::from(rounding) << ROUNDING_SHIFT | flush
}

/// The FPSR flags that MXCSR has gathered.
pub fn raised_flags(mxcsr: u32) -> u64 {
    (mxcsr & INVALID | mxcsr >> 1 & SHIFTED).into()
}
