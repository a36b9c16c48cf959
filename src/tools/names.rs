//! Names for signals and their causes.

use crate::linux::{SigInfo, signal_name};

pub fn signal(number: i32) -> String {
    signal_name(number).map_or_else(|| number.to_string(), Into::into)
}

/// The cause of a signal that is a fault. Only such a signal has an address.
pub fn fault(info: &SigInfo) -> Option<&'static str> {
    let causes: &[&str] = match info.signal {
        libc::SIGSEGV => &["address not mapped", "access not permitted"],
        libc::SIGBUS => &["misaligned address", "no memory behind the address"],
        libc::SIGILL => &["undefined instruction", "pointer authentication failed"],
        libc::SIGTRAP => &["breakpoint instruction"],
        _ => &[],
    };
    // Each signal's `si_code` counts its causes from 1.
    causes.get(usize::try_from(info.code).ok()?.checked_sub(1)?).copied()
}
