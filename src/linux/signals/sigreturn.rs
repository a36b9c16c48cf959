//! The way back from a guest's handler.
//!
//! libgcc's unwinder crashes or gives up at a frame that was interrupted in the two instructions that make
//! `rt_sigreturn`. Hardware all but never stops there, but under dbt a signal that comes late in a handler would wait
//! for just that place. So the return is finished first, as if the signal had come a moment later.

use ::syscalls::aarch64::Sysno;

use super::deliver::{force_now, stop_arrivals};
use super::frame;
use super::info::{SigInfo, SigSet};
use super::{Signals, inbox};
use crate::address::GuestAddr;
use crate::linux::abi::{SEGV_ACCERR, SEGV_MAPERR};
use crate::linux::kernel::{RESTART, SysResult};
use crate::linux::loader::vdso;
use crate::linux::process::process;
use crate::linux::thread::Thread;
use crate::linux::user;

/// If the thread's next instructions make `rt_sigreturn`, steps over them and says that the call is now due.
pub fn reach_sigreturn(thread: &mut Thread) -> bool {
    let (state, code) = (thread.vcpu.state_mut(), vdso::syscall_code(Sysno::rt_sigreturn));
    let is_next = user::read(state.pc) == Ok(code);
    if is_next {
        (state.x[8], state.pc) =
            (Sysno::rt_sigreturn.id() as u64, state.pc + size_of_val(&code) as u64);
    }
    is_next
}

/// `rt_sigreturn`. Its result is x0, so that x0 stays as it is.
pub fn leave_handler(thread: &mut Thread) -> SysResult {
    let Ok(frame) = frame::read(thread.vcpu.state().sp) else { return refuse_frame(thread) };
    let (signals, mask) = (&mut thread.signals, frame.uc_sigmask);
    signals.set_mask(mask).or_else(|_| overtake_held(signals, mask))?;
    if frame.restore(thread.vcpu.state_mut()).is_err() {
        return refuse_frame(thread);
    }
    // As in the kernel, a stack that cannot be taken is no error here.
    let _ = signals.alt_stack.replace(frame.uc_stack, frame.sp);
    Ok(frame.regs[0])
}

/// Raises SIGSEGV at the stack pointer. The kernel calls any address below its last mapping mapped.
fn refuse_frame(thread: &mut Thread) -> SysResult {
    let state = thread.vcpu.state_mut();
    state.x[0] = 0;
    let sp = GuestAddr(state.sp);
    let is_mapped = process().space().owned().overlaps(&(sp.untagged()..GuestAddr(u64::MAX)));
    let code = if is_mapped { SEGV_ACCERR } else { SEGV_MAPERR };
    force_now(thread, SigInfo::new(libc::SIGSEGV, code, sp));
    Ok(thread.vcpu.state().x[0])
}

/// Sets the mask although a signal is due, unless that mask blocks it: the host cannot take a signal back.
fn overtake_held(signals: &mut Signals, mask: SigSet) -> SysResult<()> {
    stop_arrivals();
    let held = inbox::ordinary();
    if held.is_some_and(|signal| mask.contains(signal)) {
        return Err(RESTART);
    }
    signals.mask = mask - SigSet::UNBLOCKABLE;
    if held.is_none() {
        signals.unblock_host();
    }
    signals.notice_unblocked();
    Ok(())
}
