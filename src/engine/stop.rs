//! The reasons for which a guest thread needs the system.

use crate::address::GuestAddr;

/// Why a guest thread stopped. Its state is exact, and `pc` is the instruction concerned unless
/// noted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// `pc` is past the `svc`.
    Syscall,
    Undefined,
    Breakpoint(u16),
    Fault(Fault),
    /// [`super::interrupt`] was called, or a step is complete, or an indirect branch is to be checked.
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    /// With its tag, if it had one.
    pub address: GuestAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The host refused a load or store, with this SIGSEGV or SIGBUS and this `si_code`.
    Data {
        signal: i32,
        code: i32,
        write: bool,
    },
    /// An exclusive, atomic or ordered access was not aligned.
    Misaligned {
        write: bool,
    },
    /// `pc` is not in executable memory.
    NotExecutable,
    /// `pc` is in executable memory that cannot be read, such as past the end of a file.
    Unreadable,
    MisalignedPc,
    /// A pointer's signature was wrong.
    Unauthentic,
    /// Under `--strict`, the word at `pc` was changed and not flushed.
    Unflushed,
}
