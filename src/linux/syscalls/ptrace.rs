//! `ptrace`. A tracer can start, stop, resume and read its tracee, whose registers and syscalls would be dbt's.
//!
//! One that shares its tracee's memory, as LeakSanitizer's does, shares the engine too, and gets the guest's registers
//! from there.

use libc::{PTRACE_ATTACH, PTRACE_CONT, PTRACE_DETACH, PTRACE_KILL, PTRACE_SEIZE, PTRACE_TRACEME};
use libc::{
    PTRACE_GETEVENTMSG, PTRACE_GETREGSET, PTRACE_GETSIGINFO, PTRACE_INTERRUPT, PTRACE_LISTEN,
};
use libc::{PTRACE_PEEKDATA, PTRACE_PEEKTEXT, PTRACE_POKEDATA, PTRACE_SETOPTIONS};
use zerocopy::IntoBytes;

use super::Request;
use crate::address::GuestAddr;
use crate::linux::kernel::{self, Errno, SysResult};
use crate::linux::process::process;
use crate::linux::roster::Roster;
use crate::linux::thread::Thread;
use crate::linux::{heap, user};

pub fn ptrace(thread: &mut Thread, request: Request) -> SysResult {
    match u32::try_from(request.args[0]) {
        Ok(PTRACE_ATTACH) if thread.borrows_memory => attach_to_sibling(thread, request),
        Ok(PTRACE_GETREGSET) if thread.borrows_memory && request.int(2) == libc::NT_PRSTATUS => {
            registers(request)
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

/// The tracee must not stop in translated code or with a lock that its tracer needs, so all are held until it has.
fn attach_to_sibling(thread: &Thread, request: Request) -> SysResult {
    let (_roster, _space, _engine) =
        (Roster::lock(), process().space(), process().engine.hold_threads());
    let (_actions, _heap) = (thread.signals.actions(), heap::lock());
    request.forward().inspect(|_| kernel::watch_child(request.int(1), libc::WSTOPPED))
}

/// As `struct user_pt_regs`.
fn registers(request: Request) -> SysResult {
    let state = process().engine.state_of(request.int(1)).ok_or(Errno::EIO)?;
    let words = [&state.x[..], &[state.sp, state.pc.0, state.nzcv]].concat();
    let [buffer, room]: [u64; 2] = user::read(request.address(3))?;
    let length = words.as_bytes().len().min(room as usize);
    user::write(GuestAddr(buffer), &words.as_bytes()[..length])?;
    user::write(request.address(3), &[buffer, length as u64]).map(|()| 0)
}
