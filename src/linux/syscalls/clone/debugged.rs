//! A fork or a vfork under `--gdb`, which may go on in the child. With no debugger, these functions
//! only make the child.

use std::sync::atomic::Ordering;

use super::new_task;
use crate::address::GuestAddr;
use crate::linux::sys::kernel::{self, SysResult};
use crate::linux::sys::threads::HostClone;
use crate::linux::task::Task;

/// Whether the debugger could go on in this child. The child needs descriptors of its own, and the
/// id by which its parent knows it.
fn can_be_followed(parent: &Task, child: &HostClone) -> bool {
    !child.has(libc::CLONE_FILES)
        && !child.has(libc::CLONE_NEWPID)
        && !parent.may_have_left_pid_namespace
}

pub fn fork(parent: &mut Task, child: &HostClone) -> SysResult {
    let (process, mut result) = (parent.process, Ok(0));
    // The child waits until its parent has talked to the debugger, so the parent must not wait too.
    let is_followable = can_be_followed(parent, child) && !child.has(libc::CLONE_VFORK);
    let follower = parent.debugger().filter(|_| is_followable);
    let mut make = || {
        result = without_breakpoints(parent, |parent| super::fork(parent, child));
        result.ok().map(|pid| pid as i32)
    };
    let is_debugged = match follower {
        Some(debugger) => debugger.fork(&mut make),
        None if make() == Some(0) => {
            let unshared = process.debugger().filter(|_| !child.has(libc::CLONE_FILES));
            unshared.inspect(|debugger| kernel::close(debugger.descriptor()));
            false
        }
        None => true,
    };
    if !is_debugged && process.debugger().is_some() {
        process.has_lost_debugger.store(true, Ordering::Relaxed);
    }
    result
}

pub fn vfork(parent: &mut Task, child: &HostClone) -> SysResult {
    let follower = parent.debugger().filter(|_| can_be_followed(parent, child));
    let mut result = Ok(0);
    let mut make = |bequest| {
        let mut has_heir = false;
        result = without_breakpoints(parent, |parent| {
            let mut task = Task { bequest, ..new_task(parent, child)? };
            let result = super::vfork(parent, &mut task, child);
            has_heir = task.exec.as_ref().is_some_and(|exec| !exec.bequeathed.is_empty());
            drop(task);
            parent.vcpu.attach();
            result
        });
        result.ok().filter(|_| has_heir).map(|pid| pid as i32)
    };
    match follower {
        Some(debugger) => debugger.vfork(&mut make),
        None => _ = make(None),
    }
    result
}

/// Takes the debugger's breakpoints out while a process is made, because the child starts with
/// none. `make` returns 0 in a forked child.
fn without_breakpoints(parent: &mut Task, make: impl FnOnce(&mut Task) -> SysResult) -> SysResult {
    let process = parent.process;
    if parent.debugger().is_none() {
        return make(parent);
    }
    let lifted = process.breakpoints().lift(&process.space(), GuestAddr(0)..GuestAddr(u64::MAX));
    let result = make(parent);
    if result != Ok(0) {
        process.breakpoints().put_back(&process.space(), lifted);
    }
    result
}
