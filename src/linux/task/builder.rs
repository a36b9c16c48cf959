//! Has the store's code built as a program ends, in a fork of this process.

use super::Task;
use crate::address::GuestAddr;
use crate::linux::sys::heap;
use crate::linux::sys::threads::Roster;
use crate::store::Ending;

/// Starts a builder if one is due, and waits for it unless it may outlive the process.
pub fn start(task: &Task, ending: Ending) {
    // The builder would take the place of the first process in the guest's new pid namespace.
    if task.may_have_left_pid_namespace {
        return;
    }
    let process = task.process;
    let Some(work) = process.engine.store_work(ending) else { return };
    let _roster = Roster::lock_for_fork();
    let space = process.space();
    // To the guest the process has ended, so its other threads must not run on meanwhile.
    let _threads = process.engine.hold_threads();
    let ranges = space.owned().parts(&(GuestAddr(0)..GuestAddr(u64::MAX)));
    // The main stack also holds dbt's own environment.
    let ranges = ranges.filter(|range| !range.contains(&process.stack.sp));
    let mut unneeded = Vec::from_iter(ranges);
    // The pinned page marks the program's file as busy, which must end when the process does.
    if matches!(ending, Ending::Exit) {
        process.executable.withhold_from_forks();
    } else {
        unneeded.extend(process.executable.mapping());
    }
    work.run(&unneeded, heap::lock);
}
