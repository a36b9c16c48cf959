//! `ptrace`. A tracer can start, stop, resume and read its tracee, whose registers and syscalls
//! would be dbt's.
//!
//! One that shares its tracee's memory, as LeakSanitizer's does, shares the engine too, and gets
//! the guest's registers from there.

use libc::{PTRACE_ATTACH, PTRACE_CONT, PTRACE_DETACH, PTRACE_KILL, PTRACE_SEIZE, PTRACE_TRACEME};
use libc::{
    PTRACE_GETEVENTMSG, PTRACE_GETREGSET, PTRACE_GETSIGINFO, PTRACE_INTERRUPT, PTRACE_LISTEN,
};
use libc::{PTRACE_PEEKDATA, PTRACE_PEEKTEXT, PTRACE_POKEDATA, PTRACE_SETOPTIONS};
use zerocopy::IntoBytes;

use crate::address::GuestAddr;
use crate::linux::sys::kernel::{self, Errno, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::sys::threads::Roster;
use crate::linux::sys::{heap, user};
use crate::linux::task::Task;

pub fn ptrace(task: &mut Task, request: Request) -> SysResult {
    match u32::try_from(request.args[0]) {
        Ok(PTRACE_ATTACH) if task.borrows_memory => attach_to_sibling(task, request),
        Ok(PTRACE_GETREGSET) if task.borrows_memory && request.int(2) == libc::NT_PRSTATUS => {
            registers(task, request)
        }
        Ok(
            PTRACE_TRACEME | PTRACE_ATTACH | PTRACE_SEIZE | PTRACE_DETACH | PTRACE_KILL
            | PTRACE_CONT,
        )
        | Ok(
            PTRACE_INTERRUPT | PTRACE_LISTEN | PTRACE_SETOPTIONS | PTRACE_GETEVENTMSG
            | PTRACE_GETSIGINFO,
        )
        | Ok(PTRACE_PEEKTEXT | PTRACE_PEEKDATA | PTRACE_POKEDATA) => request.forward(),
        _ => Err(Errno::EIO),
    }
}

/// The tracee must not stop in translated code or with a lock that its tracer needs, so all are
/// held until it has.
fn attach_to_sibling(task: &Task, request: Request) -> SysResult {
    let (_roster, _space, _engine) =
        (Roster::lock(), task.process.space(), task.process.engine.hold_threads());
    let (_actions, _heap) = (task.signals.actions(), heap::lock());
    request.forward().inspect(|_| kernel::watch_child(request.int(1), libc::WSTOPPED))
}

/// As `struct user_pt_regs`.
fn registers(task: &Task, request: Request) -> SysResult {
    let state = task.process.engine.state_of(request.int(1)).ok_or(Errno::EIO)?;
    let words = [&state.x[..], &[state.sp, state.pc.0, state.nzcv]].concat();
    let [buffer, room]: [u64; 2] = user::read(request.address(3))?;
    let length = words.as_bytes().len().min(room as usize);
    user::write(GuestAddr(buffer), &words.as_bytes()[..length])?;
    user::write(request.address(3), &[buffer, length as u64]).map(|()| 0)
}
