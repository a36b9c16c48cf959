//! The hooks through which tools follow a guest. Each runs on the guest thread concerned, and never
//! in a host signal handler. After a fork the child calls the same objects.

use std::os::fd::{OwnedFd, RawFd};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::abi::signal::SigInfo;
use crate::address::GuestAddr;
use crate::engine::StaleRegisters;
use crate::guest::model::CpuModel;
use crate::guest::scalable::Granules;
use crate::guest::state::CpuState;

#[derive(Default)]
pub struct Observers {
    pub tracer: Option<&'static dyn Tracer>,
    pub crash_reporter: Option<&'static dyn CrashReporter>,
    pub debugger: Option<&'static dyn Debugger>,
    /// The tools' own descriptors, which the guest cannot close.
    pub descriptors: Vec<RawFd>,
}

pub trait Tracer: Sync {
    fn syscall_entry(&self, call: &Call);
    /// `result` is x0: a negated errno on failure, or `None` if the call is to be restarted. A call
    /// that ends the thread or the program has no exit.
    fn syscall_exit(&self, call: &Call, result: Option<i64>);
    /// A handler is about to run, or the signal is about to be fatal.
    fn signal(&self, info: &SigInfo);
}

pub trait CrashReporter: Sync {
    /// The guest is about to die of its own fault or `abort`.
    fn report(&self, info: &SigInfo, state: &CpuState, stale: StaleRegisters, cpu: &CpuModel);

    /// Under `--strict`, the instruction at `pc` has broken a rule.
    fn report_rule(&self, pc: GuestAddr, rule: Rule);
}

/// What `--strict` enforces, with the address that is wrong.
#[derive(Clone, Copy, Debug)]
pub enum Rule {
    AlignedSp(GuestAddr),
    AlignedAtomic { address: GuestAddr, has_lse2: bool },
    AlignedPc,
    FlushedCode,
}

pub trait Debugger: Sync {
    fn thread_started(&self, tid: i32);
    fn thread_exiting(&self, tid: i32);
    /// Called each time that the thread is about to run guest code: at its start, and after every
    /// stop.
    fn before_resume(&self, task: ThreadView) -> Resume;
    /// A signal is about to be delivered; for `brk`, `pc` is the instruction. Returns the one to
    /// deliver, if any.
    fn signal(&self, task: ThreadView, info: &SigInfo) -> Option<i32>;
    /// The process is about to end. The status is encoded as for `wait`.
    fn process_exiting(&self, wait_status: i32);
    /// Calls `make`, which forks and returns the child's id, or 0 in the child. In each process,
    /// this returns whether that one is still debugged.
    fn fork(&self, make: &mut dyn FnMut() -> Option<i32>) -> bool;
    /// Calls `make`, which makes a vfork child. That returns the child's id if the child has passed
    /// the bequest on to another guest.
    fn vfork(&self, make: &mut dyn FnMut(Option<Bequest>) -> Option<i32>);
    /// Calls `attempt`, which returns only if its `execve` fails, unless the thread must stop first.
    fn exec(&self, attempt: &mut dyn FnMut(Option<Bequest>));
    /// The connection to the debugger.
    fn descriptor(&self) -> RawFd;
}

/// What a debugger needs in order to go on in the dbt that an `execve` starts.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Bequest {
    pub connection: RawFd,
    /// A vfork child's line to the debugger in its parent, or -1.
    pub line: RawFd,
    pub state: u32,
}

impl Bequest {
    pub fn descriptors(self) -> impl Iterator<Item = RawFd> {
        [self.connection, self.line].into_iter().filter(|&descriptor| descriptor >= 0)
    }
}

/// A [`Bequest`] as the next dbt receives it.
pub struct InheritedSession {
    pub connection: OwnedFd,
    pub line: Option<OwnedFd>,
    pub state: u32,
}

pub struct ThreadView<'a> {
    pub tid: i32,
    pub state: &'a mut CpuState,
    pub granules: &'a mut Granules,
    pub cpu: &'static CpuModel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resume {
    Run,
    /// Run one instruction, which may be a syscall.
    Step,
    /// Run nothing yet. A signal has come, and the debugger is asked again once that is delivered.
    AfterSignals,
}

pub struct Call {
    pub number: u64,
    /// `None` for a number that arm64 Linux does not have.
    pub signature: Option<&'static Signature>,
    pub args: [u64; 6],
}

pub struct Signature {
    pub name: &'static str,
    pub args: &'static [Arg],
    pub returns: Returns,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    Number,
    Address,
    /// The call does not come back, or x0 is not a result.
    Nothing,
}

/// What a syscall's argument is. Flags have the guest's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    Int,
    Long,
    Size,
    Hex,
    Mode,
    Fd,
    /// A descriptor or `AT_FDCWD`.
    Dir,
    Signal,
    OpenFlags,
    Prot,
    MapFlags,
    CloneFlags,
    /// An address that names memory, and is not read or written through.
    Addr,
    Ptr,
    Path,
    Str,
    /// A null-terminated vector of strings.
    Strs,
    /// Bytes to read, as many as the next argument says.
    In,
    /// Bytes that the call writes, as many as it returns.
    Out,
    /// An array of `iovec`, as long as the next argument says.
    Iov,
}
