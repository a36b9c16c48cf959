//! The return from a guest's signal handler.
//!
//! libgcc's unwinder crashes or gives up at a frame that was interrupted in the two instructions
//! that call `rt_sigreturn`. Hardware almost never stops there, but dbt delivers signals at the
//! start of a block, so one that comes late in a handler would land exactly there. dbt therefore
//! finishes the return first, as if the signal had come a moment later.

use syscalls::aarch64::Sysno;

use super::{Task, deliver};
use crate::address::GuestAddr;
use crate::linux::abi::signal::SigInfo;
use crate::linux::abi::{SEGV_ACCERR, SEGV_MAPERR};
use crate::linux::loader::vdso;
use crate::linux::signals::frame;
use crate::linux::sys::kernel::SysResult;
use crate::linux::sys::user;

/// If the thread's next two instructions call `rt_sigreturn`, steps over them and returns true. The
/// caller then serves that call.
pub fn reach_sigreturn(task: &mut Task) -> bool {
    let (state, code) = (task.vcpu.state_mut(), vdso::syscall_code(Sysno::rt_sigreturn));
    let is_next = user::read(state.pc) == Ok(code);
    if is_next {
        (state.x[8], state.pc) =
            (Sysno::rt_sigreturn.id() as u64, state.pc + size_of_val(&code) as u64);
    }
    is_next
}

/// `rt_sigreturn`. Its result is x0, so that x0 stays as it is.
pub fn leave_handler(task: &mut Task) -> SysResult {
    let Ok(frame) = frame::read(task.vcpu.state().sp) else { return refuse_frame(task) };
    let length = task.vector_length();
    let (signals, mask) = (&mut task.signals, frame.uc_sigmask);
    signals.leave_handler(mask)?;
    if frame.restore(task.vcpu.registers(), task.process.cpu, length).is_err() {
        return refuse_frame(task);
    }
    // As in the kernel, a stack that cannot be taken is no error here.
    let _ = signals.alt_stack.replace(frame.uc_stack, frame.general.sp);
    Ok(frame.general.x[0])
}

/// Raises SIGSEGV at the stack pointer. The kernel calls any address below its last mapping mapped.
fn refuse_frame(task: &mut Task) -> SysResult {
    let state = task.vcpu.state_mut();
    state.x[0] = 0;
    let sp = GuestAddr(state.sp);
    let is_mapped = task.process.space().owned().overlaps(&(sp.untagged()..GuestAddr(u64::MAX)));
    let code = if is_mapped { SEGV_ACCERR } else { SEGV_MAPERR };
    deliver::force_now(task, SigInfo::new(libc::SIGSEGV, code, sp));
    Ok(task.vcpu.state().x[0])
}
