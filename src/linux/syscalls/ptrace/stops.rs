//! `wait4` and `waitid`, which show a tracer its tracees' stops as arm64 Linux would.

use std::time::Duration;

use libc::*;

use crate::address::GuestAddr;
use crate::linux::abi::signal::SigInfo;
use crate::linux::procfs;
use crate::linux::sys::kernel::{Errno, RESTART, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::sys::{inbox, tracing, user};
use crate::linux::task::Task;
use crate::linux::task::tracees::Traced;

const SIGNAL_BITS: i32 = 0xff;

/// The pause between two looks at a tracee doubles from the first of these to the second.
const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

pub fn wait4(task: &mut Task, request: Request) -> SysResult {
    loop {
        let mut status = 0;
        let tid = wait(task, request.int(0), request.int(2), |options| {
            request.with(1, std::slice::from_mut(&mut status)).with(2, options).forward()
        })?;
        if tid == 0 {
            return Ok(0);
        } else if !WIFSTOPPED(status) {
            task.process.tracees.forget(tid as i32);
        } else if let Some(shown) = sort_stop(task, tid as i32, status >> 8) {
            status = W_STOPCODE(shown);
        } else {
            continue;
        }
        return user::write_optional(request.address(1), &status).map(|()| tid);
    }
}

pub fn waitid(task: &mut Task, request: Request) -> SysResult {
    loop {
        let mut info = SigInfo::new(0, 0, GuestAddr(0));
        let awaited = if request.int(0) == P_PID as i32 { request.int(1) } else { -1 };
        wait(task, awaited, request.int(3), |options| {
            request.with(2, &mut info).with(3, options).forward()?;
            Ok(info.pid() as u64)
        })?;
        if info.code == CLD_TRAPPED {
            let Some(shown) = sort_stop(task, info.pid(), info.status()) else { continue };
            info.set_status(shown);
        } else if matches!(info.code, CLD_EXITED | CLD_KILLED | CLD_DUMPED) {
            task.process.tracees.forget(info.pid());
        }
        return user::write_optional(request.address(2), &info.child_fields()).map(|()| 0);
    }
}

/// Makes a host's wait by `call`, which takes the options and gives zero if it has found nothing.
///
/// The host stops a tracee anywhere, even while it holds a lock of dbt's that the `awaited` thread
/// needs. So a wait for one thread must go on resuming the others. No host call blocks for both
/// without also returning the stops that the guest has left for later, so such a wait polls.
fn wait(
    task: &Task,
    awaited: i32,
    options: i32,
    mut call: impl FnMut(i32) -> SysResult,
) -> SysResult {
    let mut pause = SHORTEST_PAUSE;
    loop {
        let others = task.process.tracees.running_beside(awaited);
        let result = call(if others.is_empty() { options } else { options | WNOHANG });
        if result == Err(RESTART) && pause > SHORTEST_PAUSE && is_interrupted(task) {
            return Err(Errno::EINTR);
        } else if result != Ok(0) {
            return result;
        }
        for tid in others {
            tracing::unreported_stop(tid).and_then(|status| sort_stop(task, tid, status));
        }
        if options & WNOHANG != 0 {
            return result;
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Whether a signal is due whose handler makes a blocked call fail.
fn is_interrupted(task: &Task) -> bool {
    let action = task.signals.next_held().map(|signal| task.signals.actions().get(signal));
    action.is_some_and(|action| action.has_handler() && !action.has(SA_RESTART))
}

/// What a tracer starts with for `tid`, if dbt runs that thread.
pub fn guest_thread(tid: i32) -> Option<Traced> {
    procfs::guest_status(tid).map(|status| Traced::new(status.process, tid))
}

/// Returns the status to show for a stop. If the stop is only dbt's, this resumes the thread.
fn sort_stop(task: &Task, tid: i32, status: i32) -> Option<i32> {
    // A child that job control has stopped is no tracee.
    if task.borrows_memory || tracing::event_message(tid).is_err() {
        return Some(status);
    }
    let mut tracees = task.process.tracees.lock();
    let Some(guest) = procfs::guest_status(tid) else {
        tracees.remove(&tid);
        // A summons can outlast an exec.
        if tracing::signal_info(tid).is_ok_and(|info| inbox::is_summons(&info)) {
            let _ = tracing::resume(tid, 0);
            return None;
        }
        return Some(status);
    };
    let traced = tracees.entry(tid).or_insert_with(|| Traced::new(guest.process, tid));
    (traced.is_at_own_stop, traced.is_listening) = (false, false);
    let (signal, event) = (status & SIGNAL_BITS, status >> 8);
    let passed = match (event, tracing::signal_info(tid)) {
        // The tracee reports these itself, once it holds none of dbt's locks.
        (PTRACE_EVENT_FORK | PTRACE_EVENT_CLONE, _) => 0,
        (PTRACE_EVENT_STOP, _) if signal == SIGTRAP => {
            traced.wants_interrupt = true;
            0
        }
        // What remains of the events, and a group-stop, which has no siginfo.
        (1.., _) | (_, Err(_)) => return Some(status),
        (_, Ok(info)) if inbox::is_stop_for_tracer(&info) => {
            return own_stop(traced, info.address()).unwrap_or(Some(status));
        }
        (_, Ok(info)) if inbox::is_summons(&info) => {
            let _ = tracing::resume(tid, signal);
            return None;
        }
        // The tracee catches this signal, and reports it if it is the guest's.
        _ if guest.caught.contains(signal) || traced.has_released(signal) => signal,
        (_, Ok(info)) => {
            traced.uncaught.push_back(info);
            0
        }
    };
    traced.summon_if_needed();
    let _ = tracing::resume(tid, passed);
    None
}

/// The status of a stop that the tracee has made between guest instructions.
fn own_stop(traced: &mut Traced, address: GuestAddr) -> SysResult<Option<i32>> {
    (traced.record, traced.is_at_own_stop) = (Some(address), true);
    let mut record = traced.read()?;
    let control = *traced.control.get_or_insert(record.control);
    let wants_interrupt = std::mem::take(&mut traced.wants_interrupt);
    if record.status != 0 {
        return Ok(Some(record.status));
    }
    if wants_interrupt {
        record.status = SIGTRAP | PTRACE_EVENT_STOP << 8;
        record.info.code = record.status;
    } else if let Some(info) = traced.uncaught.pop_front() {
        (record.status, record.info) = (info.signal, info);
    } else {
        return traced.resume(control.request, 0).map(|()| None);
    }
    traced.write(&record).map(|()| Some(record.status))
}
