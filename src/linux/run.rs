//! The loop that runs a guest thread: it enters the engine, and deals with whatever stops it.

use super::memory::breakpoints;
use super::observe::Resume;
use super::sys::kernel;
use super::syscalls::gate;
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
        let debugger = task.debugger();
        let stop = match debugger.map(|debugger| debugger.before_resume(task.view())) {
            Some(Resume::Step) => task.vcpu.step(),
            _ => task.vcpu.run(),
        };
        match stop {
            Stop::Syscall => gate::serve(task),
            Stop::Undefined => faults::undefined(task),
            Stop::Breakpoint(breakpoints::IMMEDIATE) if task.debugger().is_some() => {}
            Stop::Breakpoint(_) => faults::breakpoint(task),
            Stop::Fault(fault) => faults::fault(task, fault),
            Stop::Interrupted if debugger.is_none() && sigreturn::reach_sigreturn(task) => {
                gate::serve(task);
            }
            Stop::Interrupted => {}
        }
        if let Some(status) = task.exit_status {
            return status;
        }
    }
}
