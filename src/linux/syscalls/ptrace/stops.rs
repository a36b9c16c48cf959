//! `wait4` and `waitid`, which show a tracer its tracees' stops as arm64 Linux would.

use libc::*;

use crate::address::GuestAddr;
use crate::linux::abi::signal::SigInfo;
use crate::linux::procfs;
use crate::linux::sys::kernel::SysResult;
use crate::linux::sys::request::Request;
use crate::linux::sys::{inbox, tracing, user};
use crate::linux::task::Task;
use crate::linux::task::tracees::Traced;

const SIGNAL_BITS: i32 = 0xff;

pub fn wait4(task: &mut Task, request: Request) -> SysResult {
    loop {
        let mut status = 0;
        let tid = request.with(1, std::slice::from_mut(&mut status)).forward()?;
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
        request.with(2, &mut info).forward()?;
        if info.code == CLD_TRAPPED {
            let Some(shown) = sort_stop(task, info.pid(), info.status()) else { continue };
            info.set_status(shown);
        } else if matches!(info.code, CLD_EXITED | CLD_KILLED | CLD_DUMPED) {
            task.process.tracees.forget(info.pid());
        }
        return user::write_optional(request.address(2), &info.child_fields()).map(|()| 0);
    }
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
