//! Acts on a signal: starts the guest's handler, or takes the default action.

use std::io::{self, Write};

use super::actions::Action;
use super::frame::{self, AltStack, Surroundings, Syndrome};
use super::info::{SigInfo, SigSet, signal_name};
use super::{inbox, set_host_mask};
use crate::address::GuestAddr;
use crate::linux::abi::SA_RESTORER;
use crate::linux::kernel::{self, SysResult, syscall};
use crate::linux::loader::vdso;
use crate::linux::process::process;
use crate::linux::thread::Thread;
use crate::linux::user;

/// Delivers every held signal that the guest does not block.
#[inline]
pub fn deliver_held(thread: &mut Thread) {
    while inbox::take_attention() {
        deliver_all(thread);
    }
}

#[cold]
fn deliver_all(thread: &mut Thread) {
    if thread.signals.next_held().is_none() {
        return;
    }
    stop_arrivals();
    while let Some(signal) = thread.signals.next_held() {
        let info = inbox::take(signal);
        if let Some(info) = ask_debugger(thread, info) {
            act(thread, &info, None);
        }
    }
    thread.signals.end_temporary_mask();
    thread.signals.unblock_host();
}

/// Before the guest's mask changes: a signal that was caught under the old one must be delivered under it.
pub fn stop_arrivals() {
    if inbox::ordinary().is_none() {
        set_host_mask(SigSet::ALL - SigSet::ENGINE);
    }
}

/// Delivers a signal that the current instruction raised, and that can be neither blocked nor ignored. If another came
/// first, this does nothing and says so: the instruction will run again.
pub fn force(thread: &mut Thread, info: SigInfo, syndrome: Syndrome) -> bool {
    stop_arrivals();
    if inbox::ordinary().is_some() {
        return false;
    }
    if let Some(chosen) = ask_debugger(thread, info) {
        act(thread, &chosen, Some(syndrome).filter(|_| chosen.signal == info.signal));
    }
    thread.signals.unblock_host();
    true
}

/// Like [`force`], for a signal that cannot be raised again later. It goes before any that is held.
pub fn force_now(thread: &mut Thread, info: SigInfo) {
    stop_arrivals();
    if let Some(chosen) = ask_debugger(thread, info) {
        act(thread, &chosen, (chosen.signal == info.signal).then(Syndrome::default));
    }
    if inbox::ordinary().is_none() {
        thread.signals.unblock_host();
    }
}

fn ask_debugger(thread: &mut Thread, info: SigInfo) -> Option<SigInfo> {
    let Some(debugger) = thread.debugger() else { return Some(info) };
    let signal =
        debugger.signal(thread.view(), &info).filter(|&signal| SigSet::ALL.contains(signal))?;
    Some(if signal == info.signal {
        info
    } else {
        SigInfo::new(signal, libc::SI_USER, GuestAddr(0))
    })
}

/// A signal that has a syndrome is the guest's own fault.
fn act(thread: &mut Thread, info: &SigInfo, syndrome: Option<Syndrome>) {
    let signal = info.signal;
    let action = thread.signals.take_action(signal);
    let is_forced_fatal =
        syndrome.is_some() && (!action.has_handler() || thread.signals.mask.contains(signal));
    if action.is_ignored() && !is_forced_fatal {
        return;
    }
    process().observers.tracer.inspect(|tracer| tracer.signal(info));
    if is_forced_fatal {
        report_crash(thread, info);
        die(thread, signal);
    } else if action.is_default() && SigSet::HARMLESS.contains(signal) {
        raise(signal);
    } else if action.is_default() {
        if info.is_own_abort() {
            report_crash(thread, info);
        }
        die(thread, signal);
    } else if enter_handler(thread, info, &action, syndrome.unwrap_or_default()).is_err() {
        // There is no stack for the frame.
        let info = SigInfo::new(libc::SIGSEGV, libc::SI_KERNEL, GuestAddr(0));
        if signal == libc::SIGSEGV {
            thread.signals.actions().set(signal, Action::default());
        }
        act(thread, &info, Some(Syndrome::default()));
    }
}

fn enter_handler(
    thread: &mut Thread,
    info: &SigInfo,
    action: &Action,
    syndrome: Syndrome,
) -> SysResult<()> {
    let (signals, state) = (&mut thread.signals, thread.vcpu.state_mut());
    let top = if action.has(libc::SA_ONSTACK) { signals.alt_stack.top(state.sp) } else { state.sp };
    let around = Surroundings {
        mask: signals.saved_mask.unwrap_or(signals.mask),
        alt_stack: signals.alt_stack,
    };
    let pushed = frame::push(top, state, info, syndrome, around)?;

    state.x[0] = info.signal as u64;
    if action.has(libc::SA_SIGINFO) {
        (state.x[1], state.x[2]) = (pushed.info, pushed.context);
    }
    state.x[29] = pushed.frame_record;
    state.x[30] = if action.flags & SA_RESTORER != 0 {
        action.restorer
    } else {
        vdso::signal_return(&process().vdso).0
    };
    (state.sp, state.pc, state.exclusive_address) = (pushed.info, GuestAddr(action.handler), 0);
    thread.vcpu.expect_return();

    let itself =
        if action.has(libc::SA_NODEFER) { SigSet::EMPTY } else { SigSet::of(&[info.signal]) };
    (signals.mask, signals.saved_mask) = (signals.mask | action.mask | itself, None);
    if signals.alt_stack.disarms_itself() {
        signals.alt_stack = AltStack::DISABLED;
    }
    Ok(())
}

fn report_crash(thread: &Thread, info: &SigInfo) {
    let state = thread.vcpu.state();
    if let Some(reporter) = process().observers.crash_reporter {
        return reporter.report(info, state, thread.vcpu.stale_registers());
    }
    let word =
        user::read::<u32>(state.pc).map_or("unreadable".into(), |word| format!("{word:08x}"));
    let name = signal_name(info.signal).unwrap_or_default();
    let _ = io::stderr()
        .write_all(format!("dbt: {name} at pc {}, instruction {word}\n", state.pc).as_bytes());
}

/// Ends the process by `signal`.
fn die(thread: &Thread, signal: i32) -> ! {
    thread.finish_process(signal);
    Action::default().install(signal);
    raise(signal);
    set_host_mask(SigSet::ALL - SigSet::of(&[signal]));
    // The first process of a pid namespace cannot signal itself to death. This is how a shell would report it.
    kernel::exit_group(128 + signal)
}

/// Leaves a signal to the host's kernel.
fn raise(signal: i32) {
    // SAFETY: it takes no pointers, and cannot fail for the caller's own thread.
    let _ = unsafe { syscall!(tgkill, kernel::pid(), kernel::tid(), signal) };
}
