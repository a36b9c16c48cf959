//! The hosts. A back end turns allocated IR into code, and runs on any machine. A runtime enters
//! and patches that code and reads a signal's context, and exists only for the machine that dbt is
//! built for.

pub mod arm64;
pub mod code;
pub mod context;
mod edges;
mod features;
pub mod pages;
pub mod sys;
#[cfg_attr(
    not(target_arch = "x86_64"),
    expect(dead_code, reason = "parts of it serve only its runtime")
)]
pub mod x64;

use capstone::{Capstone, CsResult};

#[cfg(target_arch = "aarch64")]
pub use self::arm64::{Backend as NativeBackend, runtime};
use self::code::Code;
#[cfg(target_arch = "x86_64")]
pub use self::x64::{Backend as NativeBackend, runtime};
use crate::address::GuestAddr;
use crate::ir::{BlockId, Idioms, Op, Region, WideHost};
use crate::regalloc::{Allocation, HostReg, Machine, Policy};

#[derive(Debug, thiserror::Error)]
pub enum FeatureError {
    #[cfg(target_arch = "x86_64")]
    #[error("this CPU lacks {missing}, and dbt needs {floor} or later")]
    BelowFloor { missing: &'static str, floor: &'static str },
    #[error("no host feature is named {name:?}: the names are {known}")]
    Unknown { name: String, known: String },
}

pub trait Backend: Machine + Sized {
    const NAME: &str;

    /// Whether the host's flags are always the guest's, so that no pass need place them.
    const HOLDS_GUEST_FLAGS: bool = false;

    /// Uses the extensions that `features` lists, or all. On the machine itself, only those that
    /// its CPU has.
    fn new(features: Option<&str>, policy: Policy) -> Result<Self, FeatureError>;

    /// The extensions in use, as a number that changes whenever they do.
    fn feature_bits(&self) -> u32;

    /// Which rules of the combine pass pay on this host.
    fn idioms(&self) -> Idioms {
        Idioms::empty()
    }

    /// What the pack pass must know, if the host has registers wider than 128 bits.
    fn wide_host(&self) -> Option<&dyn WideHost> {
        None
    }

    /// Whether an operation's code changes the host's flags, other than by setting the guest's.
    fn clobbers_flags(&self, region: &Region, op: &Op) -> bool;

    /// Completes the code that loads a [`code::Symbol::Hole`], whose relocation starts `field`.
    fn fill_hole(field: &mut [u8], address: GuestAddr);

    /// Appends fewer than [`Code::ALIGNMENT`] bytes of instructions that do nothing.
    fn pad(code: &mut Vec<u8>, bytes: usize);

    fn register_name(reg: HostReg) -> String;

    fn disassembler() -> CsResult<Capstone>;

    fn emit(
        &mut self,
        region: &Region,
        allocation: &Allocation,
        layout: &[BlockId],
        code: &mut Code,
    );
}
