//! The one way from a guest's `svc` to its handler and back.

use syscalls::aarch64::Sysno;

use super::{table, tags};
use crate::guest::branch::INSTRUCTION_BYTES;
use crate::linux::observe::{Call, Tracer};
use crate::linux::sys::kernel::{Errno, RESTART, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::task::Task;

/// Carries out the `svc` that `task` has just executed.
pub fn serve(task: &mut Task) {
    let state = task.vcpu.state();
    // The kernel reads only the low half of the number.
    let number = state.x[8] as i32;
    // On real Linux the vDSO's clock functions never reach the kernel, so nothing observes them.
    if task.process.vdso.contains(&state.pc) && number != Sysno::rt_sigreturn.id() {
        let result = dispatch(task, number);
        return finish(task, result);
    }
    let result = match task.process.observers.tracer {
        Some(tracer) => dispatch_for_strace(task, number, tracer),
        None => dispatch(task, number),
    };
    finish(task, result);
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
        // Only dbt's own signals have interrupted the call.
        Err(Errno::EINTR) if task.signals.next_held().is_none() => None,
        Err(errno) => Some(-i64::from(errno.into_raw())),
    }
}

#[cold]
fn dispatch_for_strace(task: &mut Task, number: i32, tracer: &dyn Tracer) -> Option<i64> {
    let signature = table::row(number).map(|row| &row.signature);
    let call = Call { number: (number as u32).into(), signature, args: arguments(task) };
    tracer.syscall_entry(&call);
    let result = dispatch(task, number);
    if task.exit_status.is_none() {
        tracer.syscall_exit(&call, result);
    }
    result
}

/// Gives the guest its result, or moves it back to the `svc`.
fn finish(task: &mut Task, result: Option<i64>) {
    let state = task.vcpu.state_mut();
    match result {
        Some(value) => state.x[0] = value as u64,
        None => state.pc = state.pc.offset(-INSTRUCTION_BYTES.cast_signed()),
    }
}
