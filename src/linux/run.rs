//! The loop that runs a guest thread: it enters the engine, and deals with whatever stops it.

use super::abi::signal::SigInfo;
use super::checks;
use super::memory::breakpoints;
use super::observe::Resume;
use super::procfs::large_pages;
use super::sys::kernel;
use super::syscalls::gate;
use super::task::tracee::Tracee;
use super::task::{Task, deliver, faults, sigreturn};
use crate::engine::Stop;

/// Runs the guest until it calls `exit`, and returns its status with every signal blocked.
pub fn run_task(task: &mut Task) -> i32 {
    task.vcpu.attach();
    if let Some(debugger) = task.debugger() {
        task.process.engine.require_exact_faults();
        debugger.thread_started(kernel::tid());
    }
    loop {
        deliver::deliver_held(task);
        if let Some(kind) = task.vcpu.state().branch_kind() {
            task.check_landing(kind);
            if task.vcpu.state().branch_kind().is_some() {
                continue;
            }
        }
        let debugger = task.debugger();
        let is_traced_step = task.tracee.is_some() && resume_tracee(task);
        let resume = debugger.map(|debugger| debugger.before_resume(task.view()));
        if resume == Some(Resume::AfterSignals) {
            continue;
        }
        let stop = if is_traced_step || resume == Some(Resume::Step) {
            task.vcpu.step()
        } else {
            task.vcpu.run()
        };
        let ends_step = is_traced_step && matches!(stop, Stop::Syscall | Stop::Interrupted);
        match stop {
            Stop::Syscall if task.process.cpu.checks.weak_memory.is_some() => {
                checks::serve_weakly(task)
            }
            Stop::Syscall => gate::serve(task),
            Stop::Undefined => faults::undefined(task),
            Stop::Breakpoint(breakpoints::IMMEDIATE) if is_at_debuggers_breakpoint(task) => {}
            Stop::Breakpoint(_) => faults::breakpoint(task),
            Stop::Fault(fault) if large_pages::fill_past_file_end(task.process, &fault) => {}
            Stop::Fault(fault) if task.process.cpu.checks.is_strict => {
                checks::fault_strictly(task, fault)
            }
            Stop::Fault(fault) => faults::fault(task, fault),
            Stop::Interrupted if debugger.is_some() || is_traced_step => {}
            Stop::Interrupted if sigreturn::reach_sigreturn(task) => gate::serve(task),
            Stop::Interrupted => {}
        }
        if let Some(status) = task.exit_status {
            return status;
        }
        if ends_step && task.tracee.as_ref().is_some_and(Tracee::is_stepping) {
            let pc = task.vcpu.state().pc;
            deliver::force_now(task, SigInfo::new(libc::SIGTRAP, libc::TRAP_TRACE, pc));
        }
    }
}

fn is_at_debuggers_breakpoint(task: &Task) -> bool {
    task.debugger().is_some() && !task.process.breakpoints().is_guests_own(task.vcpu.state().pc)
}

/// Returns whether the tracer wants only one instruction to run.
#[cold]
fn resume_tracee(task: &mut Task) -> bool {
    if !task.borrows_memory {
        task.process.engine.require_exact_faults();
    }
    task.tracee.as_mut().is_some_and(|tracee| {
        tracee.resume();
        tracee.is_stepping()
    })
}
