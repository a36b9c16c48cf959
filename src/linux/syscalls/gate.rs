//! The one way from a guest's `svc` to its handler and back.
//!
//! In the kernel's order, a call passes its tracer's entry stop, its seccomp filters, `--strace`,
//! its handler, and the tracer's exit stop. A thread that has none of those goes straight to the
//! handler.

use syscalls::aarch64::Sysno;

use super::{seccomp, table, tags};
use crate::guest::branch::INSTRUCTION_BYTES;
use crate::linux::abi::signal::SigInfo;
use crate::linux::observe::Call;
use crate::linux::seccomp::Verdict;
use crate::linux::sys::inbox;
use crate::linux::sys::kernel::{Errno, RESTART, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::sys::threads::Roster;
use crate::linux::task::{Task, deliver, tracee};

/// Carries out the `svc` that `task` has just executed.
pub fn serve(task: &mut Task) {
    task.discard_scalable_state();
    let state = task.vcpu.state();
    // The kernel reads only the low half of the number.
    let number = state.x[8] as i32;
    // On real Linux the vDSO's clock functions never reach the kernel, so nothing observes them.
    let is_clock = task.process.vdso.contains(&state.pc) && number != Sysno::rt_sigreturn.id();
    if !is_clock && is_watched(task) {
        return serve_watched(task, number);
    }
    let result = dispatch(task, number);
    finish(task, result);
}

fn is_watched(task: &mut Task) -> bool {
    task.tracee.is_some() || task.seccomp.is_active() || task.process.observers.tracer.is_some()
}

/// What the tracer and the filters make of a call.
enum Admission {
    /// Make the call with this number.
    Run(i32),
    /// Give this result in place of making the call.
    Answer(SysResult),
    /// Leave x0 as it is.
    Skip,
    Trap(SigInfo),
}

#[cold]
fn serve_watched(task: &mut Task, number: i32) {
    let admission = match tracee::syscall_entry(task, number) {
        Some(number) if task.seccomp.is_active() => filter(task, number, true),
        Some(number) => Admission::Run(number),
        None if number == -1 => Admission::Answer(Err(Errno::ENOSYS)),
        None => Admission::Skip,
    };
    let number = if let Admission::Run(changed) = admission { changed } else { number };
    let signature = table::row(number).map(|row| &row.signature);
    let call = Call { number: (number as u32).into(), signature, args: arguments(task) };
    let strace = task.process.observers.tracer;
    strace.inspect(|strace| strace.syscall_entry(&call));
    let result = match admission {
        Admission::Run(_) => dispatch(task, number),
        Admission::Answer(result) => outcome(task, result),
        Admission::Skip | Admission::Trap(_) => Some(call.args[0] as i64),
    };
    if task.exit_status.is_some() {
        return;
    }
    strace.inspect(|strace| strace.syscall_exit(&call, result));

    // A tracer sees a call that is to be restarted end with the kernel's own errno for that.
    finish(task, result.or(Some(-i64::from(Errno::ERESTARTSYS.into_raw()))));
    tracee::syscall_exit(task, number);
    if result.is_none() {
        task.vcpu.state_mut().x[0] = call.args[0];
        finish(task, None);
    }
    if let Admission::Trap(info) = admission {
        deliver::force_now(task, info);
    }
}

/// Asks the thread's seccomp filters. A tracer that they call on may change the call, which they
/// then judge again.
fn filter(task: &mut Task, number: i32, may_trace: bool) -> Admission {
    let (args, pc) = (arguments(task), task.vcpu.state().pc);
    let is_only_thread = |task: &Task| task.borrows_memory || Roster::lock().guest_threads == 1;
    match task.seccomp.judge(number, &args, pc) {
        Verdict::Trace(data) if may_trace => match tracee::seccomp(task, number, data) {
            Ok(Some(number)) => filter(task, number, false),
            Ok(None) => Admission::Skip,
            Err(errno) => Admission::Answer(Err(errno)),
        },
        Verdict::Allow | Verdict::Trace(_) => Admission::Run(number),
        Verdict::Notify => {
            seccomp::ask_supervisor(number, &args).map_or(Admission::Run(number), Admission::Answer)
        }
        Verdict::Fail(errno) => Admission::Answer(Ok((-i64::from(errno)) as u64)),
        Verdict::Trap(data) => Admission::Trap(SigInfo::trapped_syscall(number, pc, data)),
        Verdict::KillProcess => deliver::die(task, libc::SIGSYS),
        Verdict::KillThread if is_only_thread(task) => deliver::die(task, libc::SIGSYS),
        Verdict::KillStrictly if is_only_thread(task) => deliver::die(task, libc::SIGKILL),
        Verdict::KillThread | Verdict::KillStrictly => Admission::Answer(task.exit(0)),
    }
}

fn arguments(task: &Task) -> [u64; 6] {
    std::array::from_fn(|index| task.vcpu.state().x[index])
}

/// Runs the call's handler. Returns the value for x0, or `None` if the call is to be made again.
fn dispatch(task: &mut Task, number: i32) -> Option<i64> {
    let result = table::row(number).ok_or(Errno::ENOSYS).and_then(|row| {
        let request = Request::new(&row.signature, row.host, arguments(task));
        tags::handle(task, request, row.handler)
    });
    outcome(task, result)
}

fn outcome(task: &Task, result: SysResult) -> Option<i64> {
    match result {
        Ok(value) => Some(value as i64),
        Err(RESTART) => None,
        // Only dbt's own signals have interrupted the call. With no signal at all, it was a stop.
        Err(Errno::EINTR) if inbox::needs_attention() && task.signals.next_held().is_none() => None,
        Err(errno) => Some(-i64::from(errno.into_raw())),
    }
}

/// Gives the guest its result, or moves it back to the `svc`.
fn finish(task: &mut Task, result: Option<i64>) {
    let state = task.vcpu.state_mut();
    match result {
        Some(value) => state.x[0] = value as u64,
        None => state.pc = state.pc.offset(-INSTRUCTION_BYTES.cast_signed()),
    }
}
