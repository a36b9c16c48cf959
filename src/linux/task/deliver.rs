//! Acts on a signal: starts the guest's handler, or takes the default action.

use super::Task;
use super::tracee::{self, Tracee};
use crate::address::GuestAddr;
use crate::guest::branch::BranchKind;
use crate::guest::model::Feature;
use crate::linux::abi::SA_RESTORER;
use crate::linux::abi::signal::{Action, SigInfo, SigSet};
use crate::linux::loader::vdso;
use crate::linux::signals::Signals;
use crate::linux::signals::frame::{self, Syndrome};
use crate::linux::sys::inbox::{self, Disposition};
use crate::linux::sys::kernel::{self, SysResult};

/// Delivers every held signal that the guest does not block.
#[inline]
pub fn deliver_held(task: &mut Task) {
    while inbox::take_attention() {
        deliver_all(task);
    }
}

#[cold]
fn deliver_all(task: &mut Task) {
    task.process.freezer.obey(task);
    if inbox::take_summons()
        && let Some(info) = tracee::answer_summons(task)
    {
        Signals::stop_arrivals();
        act(task, &info, None);
        if inbox::ordinary().is_none() {
            task.signals.unblock_host();
        }
    }
    if task.signals.next_held().is_none() {
        return;
    }
    Signals::stop_arrivals();
    while let Some(signal) = task.signals.next_held() {
        let info = inbox::take(signal);
        if let Some(info) = ask_debugger(task, info) {
            act(task, &info, None);
        }
    }
    task.signals.end_temporary_mask();
    task.signals.unblock_host();
}

/// Delivers a signal that the current instruction raised, and that can be neither blocked nor
/// ignored. If another signal is already held, this does nothing: that signal goes first, and the
/// instruction then runs again.
pub fn force(task: &mut Task, info: SigInfo, syndrome: Syndrome) {
    Signals::stop_arrivals();
    if inbox::ordinary().is_some() {
        return;
    }
    if let Some(chosen) = ask_debugger(task, info) {
        act(task, &chosen, Some(syndrome).filter(|_| chosen.signal == info.signal));
    }
    task.signals.unblock_host();
}

/// Like [`force`], for a signal that cannot be raised again later. It goes before any that is held.
pub fn force_now(task: &mut Task, info: SigInfo) {
    Signals::stop_arrivals();
    if let Some(chosen) = ask_debugger(task, info) {
        act(task, &chosen, (chosen.signal == info.signal).then(Syndrome::default));
    }
    if inbox::ordinary().is_none() {
        task.signals.unblock_host();
    }
}

/// Shows a signal to the tracer and to `--gdb`, and returns the one that they let through.
fn ask_debugger(task: &mut Task, info: SigInfo) -> Option<SigInfo> {
    let info = if task.tracee.is_some() { tracee::signal(task, info)? } else { info };
    let Some(debugger) = task.debugger() else { return Some(info) };
    let signal =
        debugger.signal(task.view(), &info).filter(|&signal| SigSet::ALL.contains(signal))?;
    Some(if signal == info.signal {
        info
    } else {
        SigInfo::new(signal, libc::SI_USER, GuestAddr(0))
    })
}

/// Takes the guest's action for a signal. A syndrome marks a signal that the guest's own
/// instruction raised.
fn act(task: &mut Task, info: &SigInfo, syndrome: Option<Syndrome>) {
    let signal = info.signal;
    let action = task.signals.take_action(signal);
    let is_forced_fatal =
        syndrome.is_some() && (!action.has_handler() || task.signals.mask().contains(signal));
    // The first process of a pid namespace gets only the signals that it has handlers for.
    let is_immune =
        || action.is_default() && !SigSet::UNBLOCKABLE.contains(signal) && kernel::pid() == 1;
    if !is_forced_fatal && (action.is_ignored() || is_immune()) {
        return;
    }
    task.process.observers.tracer.inspect(|tracer| tracer.signal(info));
    if is_forced_fatal {
        report_crash(task, info);
        die_of(task, info);
    } else if action.is_default() && SigSet::HARMLESS.contains(signal) {
        if SigSet::STOPPING.contains(signal) {
            raise(task, signal);
        }
    } else if action.is_default() {
        if info.is_own_abort() {
            report_crash(task, info);
        }
        die_of(task, info);
    } else if enter_handler(task, info, &action, syndrome.unwrap_or_default()).is_err() {
        // The frame could not be written.
        let info = SigInfo::new(libc::SIGSEGV, libc::SI_KERNEL, GuestAddr(0));
        if signal == libc::SIGSEGV {
            task.signals.actions().set(signal, Action::default());
        }
        act(task, &info, Some(Syndrome::default()));
    } else if task.tracee.as_ref().is_some_and(Tracee::is_stepping) {
        // A single step ends at the handler's first instruction.
        tracee::signal(task, SigInfo::from_process(libc::SIGTRAP, libc::SIGTRAP));
    }
}

fn enter_handler(
    task: &mut Task,
    info: &SigInfo,
    action: &Action,
    syndrome: Syndrome,
) -> SysResult<()> {
    // The handler may never return to the sleep.
    task.paused_sleep = None;
    let length = task.vector_length();
    let (signals, (state, granules)) = (&mut task.signals, task.vcpu.registers());
    let top = if action.has(libc::SA_ONSTACK) { signals.alt_stack.top(state.sp) } else { state.sp };

    let pushed =
        frame::push(top, (state, granules), length, info, syndrome, signals.surroundings())?;

    state.x[0] = info.signal as u64;
    if action.has(libc::SA_SIGINFO) {
        (state.x[1], state.x[2]) = (pushed.info, pushed.context);
    }
    state.x[29] = pushed.frame_record;
    state.x[30] = if action.flags & SA_RESTORER != 0 {
        action.restorer
    } else {
        vdso::signal_return(&task.process.vdso).0
    };
    (state.sp, state.pc, state.exclusive_address) = (pushed.info, GuestAddr(action.handler), 0);
    // The kernel enters a handler as `blr` would, so one in a guarded page needs a landing pad.
    state.set_branch_kind(task.process.cpu.has(Feature::Bti).then_some(BranchKind::Call));
    task.vcpu.expect_return();

    signals.enter_handler(info.signal, action);
    Ok(())
}

fn report_crash(task: &Task, info: &SigInfo) {
    if let Some(reporter) = task.process.observers.crash_reporter {
        reporter.report(info, task.vcpu.state(), task.vcpu.stale_registers(), task.process.cpu);
    }
}

/// Ends the process by `signal`.
pub fn die(task: &mut Task, signal: i32) -> ! {
    die_of(task, &SigInfo::new(signal, libc::SI_KERNEL, GuestAddr(0)))
}

fn die_of(task: &mut Task, info: &SigInfo) -> ! {
    let signal = info.signal;
    if SigSet::DUMPING.contains(signal) {
        (task.process.dump_core)(task, info);
    }
    task.finish_process(signal);
    inbox::install(signal, Disposition::Default, 0);
    raise(task, signal);
    inbox::set_host_mask(SigSet::ALL - SigSet::of(&[signal]));
    // The first process of a pid namespace cannot signal itself to death. This is how a shell would
    // report it.
    kernel::exit_group(128 + signal)
}

/// Leaves a signal's default action to the host's kernel.
fn raise(task: &mut Task, signal: i32) {
    if let Some(tracee) = &mut task.tracee {
        tracee.release(signal);
    }
    kernel::raise(signal);
}
