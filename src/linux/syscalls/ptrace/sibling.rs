//! `ptrace` by a process that shares its tracee's memory, as LeakSanitizer's tracer does.
//!
//! It shares the engine too, and reads the tracee's registers from there. The stops are the host's
//! own.

use zerocopy::IntoBytes;

use super::registers::copy_out;
use crate::linux::registers::{GeneralRegisters, NT_PRSTATUS};
use crate::linux::sys::heap;
use crate::linux::sys::kernel::{self, Errno, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::sys::threads::Roster;
use crate::linux::task::Task;

pub fn ptrace(task: &Task, operation: u32, request: Request) -> SysResult {
    match operation {
        libc::PTRACE_ATTACH => attach(task, request),
        libc::PTRACE_SEIZE => request.forward(),
        libc::PTRACE_GETREGSET if request.int(2) as u32 == NT_PRSTATUS => {
            let state = task.process.engine.state_of(request.int(1)).ok_or(Errno::EIO)?;
            let general = GeneralRegisters::of(&state);
            copy_out(NT_PRSTATUS, general.as_bytes(), request.address(3)).map(|()| 0)
        }
        _ => super::serve_host_program(operation, request),
    }
}

/// The tracee must not stop in translated code or with a lock that its tracer needs, so all are
/// held until it has.
fn attach(task: &Task, request: Request) -> SysResult {
    let (_roster, _space, _engine) =
        (Roster::lock(), task.process.space(), task.process.engine.hold_threads());
    let (_actions, _heap) = (task.signals.actions(), heap::lock());
    request.forward().inspect(|_| kernel::watch_child(request.int(1), libc::WSTOPPED))
}
