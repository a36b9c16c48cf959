//! What all threads of the guest share.

use std::ffi::{CStr, CString};
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use super::Task;
use super::freeze::Freezer;
use super::tracees::Tracees;
use crate::address::{GuestAddr, GuestRange};
use crate::engine::Engine;
use crate::guest::model::{CpuModel, Seed};
use crate::linux::abi::signal::{SigInfo, SigSet};
use crate::linux::files::sysroot::{LastLink, Sysroot};
use crate::linux::loader::guest::Relaunch;
use crate::linux::loader::handover;
use crate::linux::memory::AddressSpace;
use crate::linux::memory::breakpoints::Breakpoints;
use crate::linux::observe::{Debugger, Observers, Rule};
use crate::linux::sys::lock;
use crate::linux::sys::pinned::PinnedFile;
use crate::linux::sys::startup::Stack;

pub struct Process {
    pub engine: &'static Engine,
    pub cpu: &'static CpuModel,
    pub space: Mutex<AddressSpace>,
    /// The program's file, under the host's name for it.
    pub executable: PinnedFile,
    pub vdso: GuestRange,
    pub stack: Stack,
    /// Whether the kernel itself shows the guest's command line and auxv.
    pub is_published: bool,
    pub sysroot: Option<Sysroot>,
    pub release: Option<String>,
    pub relaunch: Relaunch,
    pub observers: Observers,
    pub breakpoints: Mutex<Breakpoints>,
    pub tracees: Tracees,
    /// Under `--strict`, the latest instruction that has had a signal for breaking a rule.
    pub broken_rule: Mutex<Option<(GuestAddr, Rule)>>,
    /// Whether this is a forked child that the debugger has not followed.
    pub has_lost_debugger: AtomicBool,
    /// The loop that runs a thread until it calls `exit`, and returns its status. That loop serves
    /// `clone`, which needs it in turn for each new thread.
    pub run_task: fn(&mut Task) -> i32,
    /// Writes the core file. It is a pointer because `coredump` may import `task`, and not the reverse.
    pub dump_core: fn(&mut Task, &SigInfo),
    pub freezer: Freezer,
}

impl Process {
    pub fn space(&self) -> MutexGuard<'_, AddressSpace> {
        lock(&self.space)
    }

    pub fn breakpoints(&self) -> MutexGuard<'_, Breakpoints> {
        lock(&self.breakpoints)
    }

    pub fn debugger(&self) -> Option<&'static dyn Debugger> {
        self.observers.debugger.filter(|_| !self.has_lost_debugger.load(Ordering::Relaxed))
    }

    pub fn report_rule(&self, pc: GuestAddr, rule: Rule) {
        self.observers.crash_reporter.inspect(|reporter| reporter.report_rule(pc, rule));
    }

    /// If the process has failed, prints what the checking modes know of the cause.
    pub fn report_checks(&self, wait_status: i32) {
        // A fork may have copied the lock while another thread held it.
        if let Ok(Some((pc, rule))) = self.broken_rule.try_lock().map(|broken| *broken)
            && wait_status != 0
        {
            self.report_rule(pc, rule);
        }
        self.report_seed(wait_status);
    }

    /// A child often exits with an error as a matter of course, so only its crash counts.
    fn report_seed(&self, wait_status: i32) {
        let Some(Seed { number, owner }) = self.cpu.checks.weak_memory else { return };
        let has_crashed =
            libc::WIFSIGNALED(wait_status) && SigSet::DUMPING.contains(libc::WTERMSIG(wait_status));
        if has_crashed || wait_status != 0 && owner == std::process::id() {
            let line = format!("dbt: the guest failed under --weak-memory={number}\n");
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }

    /// Keeps dbt's own file within reach, before a call that may hide it from the next exec.
    pub fn pin_dbt(&self) {
        if !self.relaunch.through_kernel {
            handover::pin_own_file();
        }
    }

    /// The path to give the host in place of the guest's, if they differ.
    pub fn redirect(&self, path: &CStr, last: LastLink) -> Option<CString> {
        self.sysroot.as_ref()?.resolve(path, last)
    }
}
