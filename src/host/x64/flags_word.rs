//! NZCV as x86 holds it: in EFLAGS, and in the word that `lahf; seto al` makes of them after a
//! subtraction.

use crate::ir::FlagsForm;

/// Where N, Z, the inverse of C, and V are in the home.
pub const HOME_BITS: u64 = 1 << 15 | 1 << 14 | 1 << 8 | 1;
/// C, in a four-bit NZCV.
pub const CARRY: u8 = 0b0010;

/// The NZCV that a floating-point compare gives.
pub const LESS: u8 = 0b1000;
pub const EQUAL: u8 = 0b0110;
pub const GREATER: u8 = 0b0010;
pub const UNORDERED: u8 = 0b0011;

pub const CF: u64 = 1;
pub const PF: u64 = 1 << 2;
pub const ZF: u64 = 1 << 6;
const SF: u64 = 1 << 7;
const OF: u64 = 1 << 11;

pub fn home_form(nzcv: u8) -> u64 {
    let bits = u64::from(nzcv ^ CARRY);
    (bits >> 2 & 3) << 14 | (bits >> 1 & 1) << 8 | bits & 1
}

/// Two numbers that can be added to give EFLAGS this NZCV, in the form of a subtraction. There are
/// such pairs for the values that compilers put in a `ccmp`.
pub fn addends_for(nzcv: u8) -> Option<(i32, i32)> {
    match nzcv {
        0b0000 => Some((-1, 2)),
        0b0001 => Some((i32::MIN, -1)),
        0b0010 => Some((0, 1)),
        0b0100 => Some((-1, 1)),
        0b0110 => Some((0, 0)),
        0b1000 => Some((-1, -1)),
        0b1010 => Some((0, -1)),
        _ => None,
    }
}

pub fn from_home(home: u64) -> u8 {
    ((home >> 14 & 3) << 2 | (home >> 8 & 1) << 1 | home & 1) as u8 ^ CARRY
}

pub fn from_eflags(eflags: u64, form: FlagsForm) -> u8 {
    let is_set = |flag: u64| eflags & flag != 0;
    match form {
        FlagsForm::Float if is_set(PF) => UNORDERED,
        FlagsForm::Float if is_set(ZF) => EQUAL,
        FlagsForm::Float if is_set(CF) => LESS,
        FlagsForm::Float => GREATER,
        _ => {
            let nzcv = [SF, ZF, CF, OF]
                .into_iter()
                .fold(0, |nzcv, flag| nzcv << 1 | u8::from(is_set(flag)));
            if form == FlagsForm::Subtract { nzcv ^ CARRY } else { nzcv }
        }
    }
}
