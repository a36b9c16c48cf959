//! The tracee's half of `ptrace`. `syscalls/ptrace` has the tracer's half and the whole design.
//!
//! A traced thread stops only between guest instructions. It describes itself in a [`StopRecord`]
//! and sends itself a signal that carries the record's address, at which the host's ptrace stops
//! it. The tracer's dbt reads and edits the record, and resumes the thread without the signal.

use libc::*;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::Task;
use crate::address::GuestAddr;
use crate::engine::Vcpu;
use crate::guest::model::CpuModel;
use crate::linux::abi::signal::{SigInfo, SigSet};
use crate::linux::registers::RegisterSets;
use crate::linux::sys::inbox;
use crate::linux::sys::kernel::{self, Errno, SysResult};

/// The libc crate lacks these two on arm64.
pub const PTRACE_SYSEMU: u32 = 31;
pub const PTRACE_SYSEMU_SINGLESTEP: u32 = 32;

pub const MAX_CHANGED_RANGES: usize = 32;

/// What the tracer has asked for.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Control {
    /// The request that last resumed the thread, such as `PTRACE_SYSCALL`. Zero means none yet.
    pub request: u32,
    /// The `PTRACE_O_` flags.
    pub options: i32,
    /// 1 after `PTRACE_SEIZE`, and otherwise 0.
    pub is_seized: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StopRecord {
    pub registers: RegisterSets,
    /// What `PTRACE_GETSIGINFO` gives.
    pub info: SigInfo,
    pub mask: SigSet,
    /// What `PTRACE_GETEVENTMSG` gives.
    pub message: u64,
    pub control: Control,
    /// The start and end of each range of memory that the tracer has written. The rest are empty.
    pub changed: [[u64; 2]; MAX_CHANGED_RANGES],
    /// The stop's signal and event, as `waitid` shows them. Zero answers a summons.
    pub status: i32,
    /// `PTRACE_SYSCALL_INFO_ENTRY` or one of its kin.
    pub syscall_stop: u32,
    /// The signal that the tracer resumes the thread with.
    pub signal: i32,
    /// A signal that the thread now sends itself for its default action, with the tracer's leave.
    pub released: i32,
    /// 1 if the registers are still those of the thread.
    pub is_current: u64,
    pub is_answered: u64,
}

impl StopRecord {
    fn load(&mut self, vcpu: &mut Vcpu, cpu: &CpuModel) {
        self.registers.load(vcpu.registers(), cpu);
        self.is_current = 1;
    }
}

/// What a traced thread tells the dbt that its `execve` starts.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct TracedExec {
    control: Control,
    pub mask: SigSet,
    former_tid: u64,
}

/// A thread's state while it is traced.
pub struct Tracee {
    /// The tracer reads it at any stop, and writes it only inside [`inbox::stop_for_tracer`].
    record: Box<StopRecord>,
}

impl Tracee {
    pub fn new(control: Control) -> Self {
        let mut record = Box::new(StopRecord::new_zeroed());
        (record.control, record.registers.syscall) = (control, -1);
        Self { record }
    }

    fn has(&self, option: i32) -> bool {
        self.record.control.options & option != 0
    }

    fn request(&self) -> u32 {
        self.record.control.request
    }

    pub fn is_stepping(&self) -> bool {
        matches!(self.request(), PTRACE_SINGLESTEP | PTRACE_SYSEMU_SINGLESTEP)
    }

    /// Whether the tracer wants to hear of a `PTRACE_EVENT_`.
    pub fn reports(&self, event: i32) -> bool {
        self.has(1 << event)
    }

    /// The state of a child that the host attaches to the same tracer.
    pub fn for_child(&self) -> Self {
        Self::new(Control { request: 0, ..self.record.control })
    }

    pub fn across_exec(&self, mask: SigSet) -> TracedExec {
        TracedExec { control: self.record.control, mask, former_tid: kernel::tid() as u64 }
    }

    /// The thread is about to run guest code.
    pub fn resume(&mut self) {
        (self.record.is_current, self.record.released) = (0, 0);
    }

    /// Lets `signal` pass the tracer unreported the next time that it comes.
    pub fn release(&mut self, signal: i32) {
        (self.record.released, self.record.is_current) = (signal, 1);
    }
}

/// Why a thread stops.
struct Cause {
    status: i32,
    info: SigInfo,
    message: u64,
    syscall_stop: u8,
}

impl Cause {
    fn signal(info: SigInfo) -> Self {
        Self { status: info.signal, info, message: 0, syscall_stop: PTRACE_SYSCALL_INFO_NONE }
    }

    fn trap(status: i32, message: u64, syscall_stop: u8) -> Self {
        Self { status, info: SigInfo::from_process(SIGTRAP, status), message, syscall_stop }
    }

    fn event(event: i32, message: u64) -> Self {
        Self::trap(SIGTRAP | event << 8, message, PTRACE_SYSCALL_INFO_NONE)
    }
}

/// The outcome of a stop.
struct Answer {
    /// The signal that the tracer has passed on, at a stop for a signal.
    signal: Option<SigInfo>,
    syscall: i32,
}

/// Stops until the tracer resumes the thread. `None` if the thread turns out not to be traced.
#[cold]
fn stop(task: &mut Task, cause: Cause, syscall: i32) -> Option<Answer> {
    let cpu = task.process.cpu;
    let record = &mut *task.tracee.as_mut()?.record;
    record.load(&mut task.vcpu, cpu);
    (record.status, record.info, record.message) = (cause.status, cause.info, cause.message);
    (record.registers.syscall, record.syscall_stop) = (syscall, cause.syscall_stop.into());
    (record.mask, record.signal, record.is_answered) = (task.signals.mask(), 0, 0);
    record.released = 0;
    if !inbox::stop_for_tracer(record) || record.is_answered == 0 {
        task.tracee = None;
        return None;
    }
    record.registers.store(task.vcpu.registers(), cpu);
    for [start, end] in std::mem::take(&mut record.changed) {
        if start < end {
            task.process.space().contents_changed(&(GuestAddr(start)..GuestAddr(end)));
        }
    }
    let is_signal_stop = SigSet::ALL.contains(record.status) && record.syscall_stop == 0;
    let signal = match record.signal {
        signal if !is_signal_stop || !SigSet::ALL.contains(signal) => None,
        signal if signal == record.info.signal => Some(record.info),
        signal => Some(SigInfo::from_process(signal, SI_USER)),
    };
    let answer = Answer { signal, syscall: record.registers.syscall };
    if record.control.request == PTRACE_DETACH {
        task.tracee = None;
    }
    Some(answer)
}

/// Stops because the tracer has asked for it. The tracer may say that this is for a signal which
/// dbt does not catch, and that signal is returned if it is to be delivered.
pub fn answer_summons(task: &mut Task) -> Option<SigInfo> {
    task.tracee.get_or_insert_with(|| Tracee::new(Control::default()));
    stop(task, Cause::trap(0, 0, PTRACE_SYSCALL_INFO_NONE), -1)?.signal
}

/// Reports a signal that is about to be delivered, and returns the one to deliver, if any.
pub fn signal(task: &mut Task, info: SigInfo) -> Option<SigInfo> {
    stop(task, Cause::signal(info), -1).map_or(Some(info), |answer| answer.signal)
}

/// Reports a `PTRACE_EVENT_` inside a syscall, if the tracer wants it.
pub fn event(task: &mut Task, event: i32, message: u64) {
    if let Some(tracee) = task.tracee.as_ref().filter(|tracee| tracee.reports(event)) {
        let syscall = tracee.record.registers.syscall;
        stop(task, Cause::event(event, message), syscall);
    }
}

/// Reports the start of a syscall. Returns the number of the call to make, or `None` to skip it.
pub fn syscall_entry(task: &mut Task, number: i32) -> Option<i32> {
    let cpu = task.process.cpu;
    let Some(tracee) = &mut task.tracee else { return Some(number) };
    // The host can stop the thread inside the call, as it does for a vfork or an exit.
    tracee.record.load(&mut task.vcpu, cpu);
    tracee.record.registers.syscall = number;
    match tracee.request() {
        PTRACE_SYSCALL => syscall_stop(task, PTRACE_SYSCALL_INFO_ENTRY, number),
        PTRACE_SYSEMU | PTRACE_SYSEMU_SINGLESTEP => {
            syscall_stop(task, PTRACE_SYSCALL_INFO_ENTRY, number).and(None)
        }
        _ => Some(number),
    }
}

/// Reports the end of a syscall, whose result is in x0.
pub fn syscall_exit(task: &mut Task, number: i32) {
    if task.tracee.as_ref().is_some_and(|tracee| tracee.request() == PTRACE_SYSCALL) {
        syscall_stop(task, PTRACE_SYSCALL_INFO_EXIT, number);
    }
}

/// During the stop, arm64 shows in x7 whether it is an entry (0) or an exit (1).
fn syscall_stop(task: &mut Task, kind: u8, number: i32) -> Option<i32> {
    const SYSCALL_BIT: i32 = 0x80;
    let is_marked = task.tracee.as_ref().is_some_and(|tracee| tracee.has(PTRACE_O_TRACESYSGOOD));
    let status = if is_marked { SIGTRAP | SYSCALL_BIT } else { SIGTRAP };
    let direction = u64::from(kind == PTRACE_SYSCALL_INFO_EXIT);
    let x7 = std::mem::replace(&mut task.vcpu.state_mut().x[7], direction);
    let answer = stop(task, Cause::trap(status, kind.into(), kind), number);
    task.vcpu.state_mut().x[7] = x7;
    Some(answer.map_or(number, |answer| answer.syscall)).filter(|&number| number != -1)
}

/// Reports `SECCOMP_RET_TRACE`. Returns the number of the call to make, or `None` to skip it.
/// With no tracer to ask, the call fails.
pub fn seccomp(task: &mut Task, number: i32, data: u16) -> SysResult<Option<i32>> {
    let tracee = task.tracee.as_ref().filter(|tracee| tracee.reports(PTRACE_EVENT_SECCOMP));
    let event = tracee.map(|_| Cause::event(PTRACE_EVENT_SECCOMP, data.into()));
    let cause = event.map(|event| Cause { syscall_stop: PTRACE_SYSCALL_INFO_SECCOMP, ..event });
    let answer = cause.and_then(|cause| stop(task, cause, number)).ok_or(Errno::ENOSYS)?;
    Ok(Some(answer.syscall).filter(|&number| number >= 0))
}

/// Finishes the `execve` that started this program, as its tracer sees it. Returns the SIGTRAP
/// that is due if the tracer has asked for no event.
pub fn finish_exec(task: &mut Task, exec: &TracedExec) -> Option<SigInfo> {
    let number = syscalls::aarch64::Sysno::execve.id();
    let tracee = task.tracee.insert(Tracee::new(exec.control));
    tracee.record.registers.syscall = number;
    let needs_signal = !tracee.reports(PTRACE_EVENT_EXEC) && exec.control.is_seized == 0;
    event(task, PTRACE_EVENT_EXEC, exec.former_tid);
    syscall_exit(task, number);
    needs_signal.then(|| SigInfo::from_process(SIGTRAP, SI_USER))
}
