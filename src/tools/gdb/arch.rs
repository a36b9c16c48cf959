//! The architecture as gdbstub knows it, and signals as gdb numbers them.

use gdbstub::common::Signal;

use super::registers::Packet;

pub enum AArch64 {}

impl gdbstub::arch::Arch for AArch64 {
    type Usize = u64;
    type Registers = Packet;
    type BreakpointKind = usize;
    type RegId = ();
}

const LAST_SIGNAL: i32 = 64;

/// Linux's signals from 1 to 32. gdb has no SIGSTKFLT.
#[rustfmt::skip]
const LOW_SIGNALS: [Signal; 32] = [
    Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGILL, Signal::SIGTRAP,
    Signal::SIGABRT, Signal::SIGBUS, Signal::SIGFPE, Signal::SIGKILL, Signal::SIGUSR1,
    Signal::SIGSEGV, Signal::SIGUSR2, Signal::SIGPIPE, Signal::SIGALRM, Signal::SIGTERM,
    Signal::UNKNOWN, Signal::SIGCHLD, Signal::SIGCONT, Signal::SIGSTOP, Signal::SIGTSTP,
    Signal::SIGTTIN, Signal::SIGTTOU, Signal::SIGURG, Signal::SIGXCPU, Signal::SIGXFSZ,
    Signal::SIGVTALRM, Signal::SIGPROF, Signal::SIGWINCH, Signal::SIGIO, Signal::SIGPWR,
    Signal::SIGSYS, Signal::SIG32,
];

pub fn gdb_signal(linux: i32) -> Signal {
    match linux {
        1..=32 => LOW_SIGNALS[linux as usize - 1],
        33..LAST_SIGNAL => Signal(Signal::SIG33.0 + (linux - 33) as u8),
        LAST_SIGNAL => Signal::SIG64,
        _ => Signal::UNKNOWN,
    }
}

pub fn linux_signal(gdb: Signal) -> Option<i32> {
    (1..=LAST_SIGNAL).find(|&linux| gdb_signal(linux) == gdb)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_keep_their_names() {
        for linux in (1..=LAST_SIGNAL).filter(|&linux| linux != libc::SIGSTKFLT) {
            let name = crate::linux::signal_name(linux).map_or(format!("SIG{linux}"), Into::into);
            assert_eq!(gdb_signal(linux).to_string().split(' ').next(), Some(&*name));
            assert_eq!(linux_signal(gdb_signal(linux)), Some(linux));
        }
    }
}
