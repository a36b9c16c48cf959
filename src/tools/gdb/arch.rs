//! Registers and signals as gdb numbers them.

use gdbstub::common::Signal;
use zerocopy::IntoBytes;

use crate::guest::state::CpuState;

pub enum AArch64 {}

impl gdbstub::arch::Arch for AArch64 {
    type Usize = u64;
    type Registers = Registers;
    type BreakpointKind = usize;
    type RegId = ();

    /// With no features listed, gdb assumes the general and the vector registers.
    fn target_description_xml() -> Option<&'static str> {
        Some(
            "<target version='1.0'>\
                <architecture>aarch64</architecture><osabi>GNU/Linux</osabi>\
            </target>",
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registers(pub CpuState);

impl Registers {
    /// Replaces the registers that gdb knows, and keeps the rest of `state`.
    pub fn store(&self, state: &mut CpuState) {
        let CpuState { x, sp, pc, nzcv, v, fpsr, fpcr, .. } = self.0;
        *state = CpuState { x, sp, pc, nzcv, v, fpsr, fpcr, ..*state }.without_reserved_bits();
    }

    /// In the order and the widths of gdb's packets. Both hosts are little-endian, like the guest.
    fn fields(&mut self) -> [&mut [u8]; 7] {
        fn low_half(register: &mut u64) -> &mut [u8] {
            &mut register.as_mut_bytes()[..size_of::<u32>()]
        }
        let CpuState { x, sp, pc, nzcv, v, fpsr, fpcr, .. } = &mut self.0;
        let (x, sp, pc, v) =
            (x.as_mut_bytes(), sp.as_mut_bytes(), pc.0.as_mut_bytes(), v.as_mut_bytes());
        [x, sp, pc, low_half(nzcv), v, low_half(fpsr), low_half(fpcr)]
    }
}

impl gdbstub::arch::Registers for Registers {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        self.0.pc.0
    }

    fn gdb_serialize(&self, write_byte: impl FnMut(Option<u8>)) {
        self.clone().fields().into_iter().flatten().map(|byte| Some(*byte)).for_each(write_byte);
    }

    fn gdb_deserialize(&mut self, mut bytes: &[u8]) -> Result<(), ()> {
        for field in self.fields() {
            field.copy_from_slice(bytes.split_off(..field.len()).ok_or(())?);
        }
        Ok(())
    }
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
