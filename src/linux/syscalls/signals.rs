//! The calls that set up, send and wait for signals.

use crate::address::GuestAddr;
use crate::linux::abi::signal::{Action, SigSet};
use crate::linux::sys::kernel::{self, Errno, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::sys::user;
use crate::linux::task::{Task, sigreturn};
use crate::store::Ending;

fn check_set_size(size: u64) -> SysResult<()> {
    if size == SigSet::BYTES { Ok(()) } else { Err(Errno::EINVAL) }
}

fn read_set(set: GuestAddr, size: u64) -> SysResult<SigSet> {
    check_set_size(size).and_then(|()| user::read(set))
}

pub fn rt_sigaction(task: &mut Task, request: Request) -> SysResult {
    check_set_size(request.args[3])?;
    let (signal, new) = (request.int(0), user::read_optional::<Action>(request.address(1))?);
    if !SigSet::ALL.contains(signal) || (new.is_some() && SigSet::UNBLOCKABLE.contains(signal)) {
        return Err(Errno::EINVAL);
    }
    let is_fault = matches!(signal, libc::SIGSEGV | libc::SIGBUS | libc::SIGILL);
    if is_fault && new.is_some_and(|new| new.has_handler()) {
        task.process.engine.require_exact_faults();
    }
    let old = match new {
        Some(new) => task.signals.actions().set(signal, new),
        None => task.signals.actions().get(signal),
    };
    if new.is_some_and(|new| new.is_ignored()) {
        task.signals.accept(SigSet::of(&[signal]));
    }
    user::write_optional(request.address(2), &old).map(|()| 0)
}

pub fn rt_sigprocmask(task: &mut Task, request: Request) -> SysResult {
    check_set_size(request.args[3])?;
    let old = task.signals.mask();
    if let Some(set) = user::read_optional(request.address(1))? {
        task.signals.set_mask(match request.int(0) {
            libc::SIG_BLOCK => old | set,
            libc::SIG_UNBLOCK => old - set,
            libc::SIG_SETMASK => set,
            _ => return Err(Errno::EINVAL),
        })?;
    }
    user::write_optional(request.address(2), &old).map(|()| 0)
}

pub fn rt_sigpending(task: &mut Task, request: Request) -> SysResult {
    let mut pending = SigSet::EMPTY;
    request.with(0, &mut pending).forward()?;
    let pending = pending | task.signals.held_back();
    user::write(
        request.address(0),
        &zerocopy::IntoBytes::as_bytes(&pending)[..request.args[1] as usize],
    )
    .map(|()| 0)
}

pub fn sigaltstack(task: &mut Task, request: Request) -> SysResult {
    let sp = task.vcpu.state().sp;
    let old = task.signals.alt_stack.seen_from(sp);
    if let Some(new) = user::read_optional(request.address(0))? {
        task.signals.alt_stack.replace(new, sp)?;
    }
    user::write_optional(request.address(1), &old).map(|()| 0)
}

pub fn rt_sigreturn(task: &mut Task, _: Request) -> SysResult {
    sigreturn::leave_handler(task)
}

pub fn rt_sigsuspend(task: &mut Task, request: Request) -> SysResult {
    let mask = read_set(request.address(0), request.args[1])?;
    task.signals.with_temporary_mask(mask, |mask| request.with(0, mask).forward())
}

/// For a call that waits under another mask if it is given one.
pub fn wait_with_mask(
    task: &mut Task,
    mask: GuestAddr,
    size: u64,
    wait: impl FnOnce(Option<&SigSet>) -> SysResult,
) -> SysResult {
    if mask.0 == 0 {
        wait(None)
    } else {
        task.signals.with_temporary_mask(read_set(mask, size)?, |mask| wait(Some(mask)))
    }
}

/// The host's kernel must never hand the guest one of the engine's signals, so those come through
/// the inbox instead.
pub fn rt_sigtimedwait(task: &mut Task, request: Request) -> SysResult {
    let wanted = read_set(request.address(0), request.args[3])?;
    match task.signals.accept(wanted) {
        Some(info) => user::write_optional(request.address(1), &info).map(|()| info.signal as u64),
        None => request.with(0, &(wanted - SigSet::ENGINE)).forward(),
    }
}

pub fn signalfd4(_: &mut Task, request: Request) -> SysResult {
    request.with(1, &(read_set(request.address(1), request.args[2])? - SigSet::ENGINE)).forward()
}

/// For `kill` and its kin, whose argument `SIGNAL` follows the ids. A guest that is about to kill
/// itself still gets its reports and keeps its translations.
pub fn send<const SIGNAL: usize>(task: &mut Task, request: Request) -> SysResult {
    let signal = request.int(SIGNAL);
    if signal == libc::SIGABRT {
        // dbt has to catch the signal in order to print a backtrace.
        task.signals.actions().watch_fatal_signals();
    }
    let could_kill =
        (SigSet::ALL - SigSet::HARMLESS - SigSet::ENGINE - task.signals.mask()).contains(signal);
    if could_kill
        && task.signals.actions().is_left_to_host(signal)
        && request.int(0) == kernel::pid()
    {
        task.finish_program(Ending::MayGoOn);
    }
    request.forward()
}
