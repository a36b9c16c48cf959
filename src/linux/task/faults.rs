//! The signal, code and syndrome that arm64 Linux gives for each thing that an instruction can do
//! wrong.

use libc::{BUS_ADRALN, BUS_ADRERR, SIGBUS, SIGILL, SIGSEGV, SIGTRAP, TRAP_BRKPT};

use super::{Task, deliver};
use crate::address::is_address_space_folded;
use crate::engine::{Fault, FaultKind};
use crate::linux::abi::signal::SigInfo;
use crate::linux::abi::{ILL_ILLOPC, SEGV_ACCERR, SEGV_MAPERR};
use crate::linux::signals::frame::Syndrome;

const ILL_ILLOPN: i32 = 2;

/// Parts of ESR_EL1.
mod esr {
    const fn class(number: u64) -> u64 {
        const FULL_LENGTH_INSTRUCTION: u64 = 1 << 25;
        number << 26 | FULL_LENGTH_INSTRUCTION
    }

    pub const INSTRUCTION_ABORT: u64 = class(0x20);
    pub const AUTHENTICATION: u64 = class(0x1c);
    pub const PC_ALIGNMENT: u64 = class(0x22);
    pub const DATA_ABORT: u64 = class(0x24);
    pub const WRITE: u64 = 1 << 6;
    /// The status codes of these two faults name the last level of the page tables.
    pub const TRANSLATION_FAULT: u64 = 0x07;
    pub const PERMISSION_FAULT: u64 = 0x0f;
    pub const ALIGNMENT_FAULT: u64 = 0x21;
}

pub fn undefined(task: &mut Task) {
    deliver::force(
        task,
        SigInfo::new(SIGILL, ILL_ILLOPC, task.vcpu.state().pc),
        Syndrome::default(),
    );
}

pub fn breakpoint(task: &mut Task) {
    deliver::force(
        task,
        SigInfo::new(SIGTRAP, TRAP_BRKPT, task.vcpu.state().pc),
        Syndrome::default(),
    );
}

pub fn fault(task: &mut Task, Fault { kind, address }: Fault) {
    let data_abort = |write| if write { esr::DATA_ABORT | esr::WRITE } else { esr::DATA_ABORT };
    let denied = |class| (SIGSEGV, SEGV_ACCERR, class | esr::PERMISSION_FAULT);
    let unmapped = |class| (SIGSEGV, SEGV_MAPERR, class | esr::TRANSLATION_FAULT);
    let process = task.process;
    let is_guests = || process.space().owned().contains(address.untagged());
    let (signal, code, esr) = match kind {
        FaultKind::Data { signal: SIGSEGV, code: SEGV_ACCERR, write } if is_guests() => {
            denied(data_abort(write))
        }
        // For a non-canonical address, an x86-64 kernel sends SIGSEGV or SIGBUS with `SI_KERNEL`.
        FaultKind::Data { signal: SIGSEGV, write, .. }
        | FaultKind::Data { code: libc::SI_KERNEL, write, .. } => unmapped(data_abort(write)),
        FaultKind::Data { signal, code, write } => {
            (signal, code, data_abort(write) | esr::TRANSLATION_FAULT)
        }
        FaultKind::Misaligned { write } => {
            (SIGBUS, BUS_ADRALN, data_abort(write) | esr::ALIGNMENT_FAULT)
        }
        FaultKind::NotExecutable if is_guests() => denied(esr::INSTRUCTION_ABORT),
        FaultKind::NotExecutable => unmapped(esr::INSTRUCTION_ABORT),
        FaultKind::Unreadable => {
            (SIGBUS, BUS_ADRERR, esr::INSTRUCTION_ABORT | esr::TRANSLATION_FAULT)
        }
        FaultKind::Unauthentic => (SIGILL, ILL_ILLOPN, esr::AUTHENTICATION),
        // It raises no signal.
        FaultKind::Unflushed => return,
        FaultKind::MisalignedPc => (SIGBUS, BUS_ADRALN, esr::PC_ALIGNMENT),
    };
    let mut address = address.without_user_tag();
    if is_address_space_folded() {
        address = process.space().upper.unfold(address);
    }
    deliver::force(task, SigInfo::new(signal, code, address), Syndrome { address, esr });
}
