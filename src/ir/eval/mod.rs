//! What each operation computes, in plain Rust.
//!
//! This is the one definition of their meaning. The builder folds constants with it, translated
//! code calls it for rare forms and rare values, and the back ends are tested against it.

mod crypto;
mod float;
mod integer;
mod vector;

pub use crypto::carryless;
pub use integer::{CRC32_POLYNOMIAL, compare_flags, integer};
pub use vector::shifted;

use super::{Family, Op};

/// Where NZCV is in the word that `mrs` reads, and in the values of the IR.
pub const NZCV_SHIFT: u32 = 28;

/// Computes an integer, vector or floating-point operation that reads no flags, and adds to the
/// cumulative bits of `fpsr`. One that sets the flags returns NZCV, in bits 31 to 28.
pub fn evaluate(op: &Op, args: [u128; 3], fpcr: u32, fpsr: &mut u32) -> u128 {
    match op.opcode.family() {
        Family::Vector => vector::evaluate(op, args, fpsr),
        Family::Float => float::evaluate(op, args, fpcr, fpsr),
        _ => integer(op, args.map(|arg| arg as u64)).into(),
    }
}

/// How many low bits of a vector or floating-point operation's result can be other than zero.
pub fn result_bits(op: &Op) -> u32 {
    match op.opcode.family() {
        Family::Vector => vector::result_bits(op),
        _ => float::result_bits(op),
    }
}
