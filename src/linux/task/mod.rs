//! A guest thread, and through it everything that a syscall or a signal can reach.

mod builder;
pub mod deliver;
pub mod extensions;
pub mod faults;
pub mod freeze;
pub mod inheritance;
mod process;
pub mod sigreturn;
pub mod tracee;
pub mod tracees;

pub use self::process::Process;
use self::tracee::Tracee;
use super::observe::{Bequest, Debugger, ThreadView};
use super::seccomp::Seccomp;
use super::signals::Signals;
use super::sys::exec::HostExec;
use super::sys::inbox;
use super::sys::kernel::{self, SysResult, Time};
use super::sys::threads::Roster;
use crate::address::GuestAddr;
use crate::engine::Vcpu;
use crate::guest::state::CpuState;
use crate::store::Ending;

/// A sleep that dbt has interrupted, and that goes on when its syscall is made again.
#[derive(Clone, Copy)]
pub struct PausedSleep {
    /// The arguments of that syscall.
    pub args: [u64; 6],
    pub left: Time,
}

pub struct Task {
    pub process: &'static Process,
    pub vcpu: Vcpu,
    pub signals: Signals,
    pub seccomp: Seccomp,
    /// Present while another guest traces this thread.
    pub tracee: Option<Tracee>,
    pub extensions: extensions::Extensions,
    /// Whether its syscalls ignore the tag of a pointer.
    pub takes_tagged_pointers: bool,
    /// Whether its personality makes readable memory executable.
    pub read_implies_exec: bool,
    /// Whether this is a child, such as a vfork's, that runs in its parent's memory. The engine and
    /// the roster are then still the parent's.
    pub borrows_memory: bool,
    /// Whether dbt has asked the kernel to kill this child when its parent dies, since the parent
    /// may die with a shared lock held.
    pub dies_with_parent: bool,
    /// Whether its children may be born into another pid namespace than its own.
    pub may_have_left_pid_namespace: bool,
    /// The memory of its latest `execve`. It is kept here so that the parent of a vfork child can
    /// free it.
    pub exec: Option<HostExec>,
    /// What its `execve` is to pass on for `--gdb`.
    pub bequest: Option<Bequest>,
    pub paused_sleep: Option<PausedSleep>,
    pub exit_status: Option<i32>,
}

impl Task {
    pub fn new(process: &'static Process, state: CpuState, signals: Signals) -> SysResult<Self> {
        let vcpu = Vcpu::new(process.engine, state).map_err(kernel::errno)?;
        Ok(Self {
            process,
            vcpu,
            signals,
            seccomp: Seccomp::default(),
            tracee: None,
            extensions: extensions::Extensions::default(),
            takes_tagged_pointers: false,
            read_implies_exec: false,
            borrows_memory: false,
            dies_with_parent: false,
            may_have_left_pid_namespace: false,
            exec: None,
            bequest: None,
            paused_sleep: None,
            exit_status: None,
        })
    }

    /// The host's address for a pointer that a syscall is given. It loses its tag if tags are
    /// allowed.
    pub fn pointer(&self, address: u64) -> GuestAddr {
        let address = GuestAddr(address);
        if self.takes_tagged_pointers { address.without_user_tag() } else { address }.folded()
    }

    pub fn debugger(&self) -> Option<&'static dyn Debugger> {
        self.process.debugger().filter(|_| !self.borrows_memory)
    }

    pub fn view(&mut self) -> ThreadView<'_> {
        let (state, granules) = self.vcpu.registers();
        ThreadView { tid: kernel::tid(), state, granules, cpu: self.process.cpu }
    }

    /// Runs the guest until it calls `exit`, and returns its status with every signal blocked.
    pub fn run(&mut self) -> i32 {
        (self.process.run_task)(self)
    }

    pub fn run_as_leader(mut self) -> ! {
        let status = self.run();
        self.leave(status);
        kernel::exit_thread(status)
    }

    /// Takes the thread off the roster, and ends the process if it was the last.
    fn leave(mut self, status: i32) {
        self.seccomp.thread_exiting();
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

    /// Makes the thread leave its loop once the present syscall returns.
    pub fn exit(&mut self, status: i32) -> SysResult {
        self.signals.block_host()?;
        self.exit_status = Some(status);
        Ok(0)
    }

    pub fn exit_process(&self, status: i32) -> ! {
        self.finish_process(libc::W_EXITCODE(status & 0xff, 0));
        kernel::exit_group(status)
    }

    /// The process is about to end, with a status as `wait` encodes it.
    pub fn finish_process(&self, wait_status: i32) {
        self.process.report_checks(wait_status);
        self.debugger().inspect(|debugger| debugger.process_exiting(wait_status));
        self.finish_program(Ending::Exit);
    }

    /// The program is about to end or exec, so the engine saves what it has learned.
    pub fn finish_program(&self, ending: Ending) {
        if !self.borrows_memory {
            self.process.engine.finish();
            builder::start(self, ending);
        }
    }

    /// Runs this task on a new host thread, and returns its id. `announce` is given that id on the
    /// calling thread, and after that `prepare` runs on the new one. The caller must have blocked
    /// every signal.
    pub fn spawn(
        mut self,
        announce: impl FnOnce(i32),
        prepare: impl FnOnce() + Send + 'static,
    ) -> SysResult<i32> {
        self.signals.expect_thread();
        let (signals, is_traced) = (self.signals.clone(), self.tracee.is_some());
        let mut roster = Roster::lock();
        let tid = roster.spawn(move |tid| {
            if is_traced {
                // Its tracer's first summons may have come while glibc had dbt's own signal.
                inbox::summon_self();
            }
            self.seccomp.thread_started(tid);
            prepare();
            self.signals.unblock_host();
            let status = self.run();
            self.leave(status);
            if kernel::tid() != tid {
                // This thread forked, and is the child's leader.
                kernel::exit_thread(status);
            }
        })?;
        roster.guest_threads += 1;
        signals.reclaim_from_libc();
        announce(tid);
        Ok(tid)
    }
}
