//! One guest thread, and the loop that runs it.

use std::sync::{Arc, OnceLock};

use super::breakpoints;
use super::kernel::{self, SysResult, syscall};
use super::observe::{Debugger, Resume, ThreadView};
use super::process::process;
use super::roster::Roster;
use super::signals::{self, Signals};
use super::syscalls::{self, HostExec};
use crate::engine::{Stop, Vcpu};

pub struct Thread {
    pub vcpu: Vcpu,
    pub signals: Signals,
    /// Whether its syscalls ignore the tag of a pointer.
    pub takes_tagged_pointers: bool,
    /// Whether its personality makes readable memory executable.
    pub read_implies_exec: bool,
    /// A vfork child runs in its parent's memory, where the engine and the roster are still the parent's.
    pub borrows_memory: bool,
    /// Whether dbt has asked for such a child to be killed if its parent dies, as that may be with a lock held.
    pub dies_with_parent: bool,
    /// Whether its children may be born into another pid namespace than its own.
    pub may_have_left_pid_namespace: bool,
    /// What its execve allocated. A vfork parent frees it.
    pub exec: Option<HostExec>,
    pub exit_status: Option<i32>,
}

impl Thread {
    pub fn new(vcpu: Vcpu, signals: Signals) -> Self {
        Self {
            vcpu,
            signals,
            takes_tagged_pointers: false,
            read_implies_exec: false,
            borrows_memory: false,
            dies_with_parent: false,
            may_have_left_pid_namespace: false,
            exec: None,
            exit_status: None,
        }
    }

    pub fn debugger(&self) -> Option<&'static dyn Debugger> {
        process().debugger().filter(|_| !self.borrows_memory)
    }

    pub fn view(&mut self) -> ThreadView<'_> {
        ThreadView { tid: kernel::tid(), state: self.vcpu.state_mut() }
    }

    /// Runs the guest until it calls `exit`, and returns its status with every signal blocked.
    pub fn run(&mut self) -> i32 {
        self.vcpu.attach();
        if let Some(debugger) = self.debugger() {
            process().engine.require_exact_faults();
            debugger.thread_started(kernel::tid());
        }
        loop {
            signals::deliver_held(self);
            let stop = match self.debugger().map(|debugger| debugger.before_resume(self.view())) {
                Some(Resume::Step) => self.vcpu.step(),
                _ => self.vcpu.run(),
            };
            match stop {
                Stop::Syscall => syscalls::serve(self),
                Stop::Undefined => signals::undefined(self),
                Stop::Breakpoint(breakpoints::IMMEDIATE) if self.debugger().is_some() => {}
                Stop::Breakpoint(_) => signals::breakpoint(self),
                Stop::Fault(fault) => signals::fault(self, fault),
                Stop::Interrupted
                    if self.debugger().is_none() && signals::reach_sigreturn(self) =>
                {
                    syscalls::serve(self)
                }
                Stop::Interrupted => {}
            }
            if let Some(status) = self.exit_status {
                return status;
            }
        }
    }

    pub fn run_as_leader(mut self) -> ! {
        let status = self.run();
        self.leave(status);
        exit_leader(status)
    }

    /// Ends the process if this was its last thread.
    fn leave(self, status: i32) {
        let is_last = {
            let mut roster = Roster::lock();
            roster.guest_threads -= 1;
            roster.guest_threads == 0
        };
        if is_last {
            self.exit_process(status);
        }
        self.debugger().inspect(|debugger| debugger.thread_exiting(kernel::tid()));
    }

    pub fn exit_process(&self, status: i32) -> ! {
        self.finish_process(libc::W_EXITCODE(status & 0xff, 0));
        kernel::exit_group(status)
    }

    /// The process is about to end, with a status as `wait` encodes it.
    pub fn finish_process(&self, wait_status: i32) {
        self.debugger().inspect(|debugger| debugger.process_exiting(wait_status));
        self.finish_program();
    }

    pub fn finish_program(&self) {
        if !self.borrows_memory {
            process().engine.finish();
        }
    }

    /// Runs this on a new host thread, which first calls `prepare` with its id. Every signal must be blocked.
    pub fn spawn(mut self, prepare: impl FnOnce(i32) + 'static) -> SysResult<i32> {
        let started = Arc::new(OnceLock::new());
        let (report, mut roster) = (started.clone(), Roster::lock());
        roster.spawn(move |tid| {
            self.signals.reclaim_from_libc();
            prepare(tid);
            report.get_or_init(|| tid);
            self.signals.unblock_host();
            let status = self.run();
            self.leave(status);
            if kernel::tid() != tid {
                // This thread forked, and is the child's leader.
                exit_leader(status);
            }
        })?;
        roster.guest_threads += 1;
        drop(roster);
        Ok(*started.wait())
    }
}

fn exit_leader(status: i32) -> ! {
    loop {
        // SAFETY: the thread holds no lock, and its stack is never freed.
        let _ = unsafe { syscall!(exit, status) };
    }
}
