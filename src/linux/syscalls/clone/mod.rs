//! `clone`, `clone3`, and the calls that change namespaces.
//!
//! A guest's thread is a host thread. A new process comes from the host's own `clone`, so the
//! kernel deals with pidfds, namespaces and exit signals, and a vfork child really shares memory
//! with a parent that waits.

mod debugged;

use std::sync::{Arc, OnceLock};

use crate::address::GuestAddr;
use crate::guest::state::CpuState;
use crate::linux::abi::signal::{LAST_SIGNAL, SigSet};
use crate::linux::abi::{CLONE_CLEAR_SIGHAND, CloneArgs};
use crate::linux::signals::frame::AltStack;
use crate::linux::sys::kernel::{self, Errno, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::sys::threads::{HostClone, Roster};
use crate::linux::sys::{inbox, user};
use crate::linux::task::Task;
use crate::linux::task::tracee::{self, Tracee};

const EXIT_SIGNAL_BITS: u64 = libc::CSIGNAL as u64;

/// What a host thread always shares with its creator, but a guest thread need not.
const OPTIONAL_SHARING: i32 = libc::CLONE_FS | libc::CLONE_FILES;

const THREAD_FLAGS: i32 = OPTIONAL_SHARING
    | libc::CLONE_VM
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SYSVSEM
    | libc::CLONE_SETTLS
    | libc::CLONE_PARENT_SETTID
    | libc::CLONE_CHILD_SETTID
    | libc::CLONE_CHILD_CLEARTID
    | libc::CLONE_DETACHED
    | libc::CLONE_PARENT
    | libc::CLONE_PTRACE
    | libc::CLONE_UNTRACED
    | libc::CLONE_IO;

pub fn clone(task: &mut Task, request: Request) -> SysResult {
    let [flags, stack, parent_tid, tls, child_tid, _] = request.args;
    let (flags, exit_signal) =
        (u64::from(flags as u32) & !EXIT_SIGNAL_BITS, flags & EXIT_SIGNAL_BITS);
    let args =
        CloneArgs { flags, exit_signal, stack, parent_tid, tls, child_tid, ..CloneArgs::default() };
    start(task, HostClone { args, is_clone3: false })
}

pub fn clone3(task: &mut Task, request: Request) -> SysResult {
    const FIRST_SIZE: u64 = 64;
    let mut args: CloneArgs =
        user::read_extensible(request.address(0), request.args[1], FIRST_SIZE)?;
    for pointer in [&mut args.pidfd, &mut args.child_tid, &mut args.parent_tid, &mut args.set_tid] {
        *pointer = task.pointer(*pointer).0;
    }
    let child = HostClone { args, is_clone3: true };
    let CloneArgs { flags, stack, stack_size, exit_signal, .. } = child.args;
    let is_signal_right =
        exit_signal == 0 || (exit_signal <= LAST_SIGNAL as u64 && !child.has(libc::CLONE_THREAD));
    if (stack == 0) != (stack_size == 0)
        || !is_signal_right
        || (flags & CLONE_CLEAR_SIGHAND != 0 && child.has(libc::CLONE_SIGHAND))
    {
        return Err(Errno::EINVAL);
    }
    start(task, child)
}

pub fn unshare(task: &mut Task, request: Request) -> SysResult {
    request
        .forward()
        .inspect(|_| task.may_have_left_pid_namespace |= request.int(0) & libc::CLONE_NEWPID != 0)
}

pub fn setns(task: &mut Task, request: Request) -> SysResult {
    task.process.pin_dbt();
    request.forward()?;
    let kinds = match request.int(1) {
        0 => kernel::namespace_kind(request.int(0)).unwrap_or_default(),
        named => named,
    };
    task.may_have_left_pid_namespace |= kinds & libc::CLONE_NEWPID != 0;
    Ok(0)
}

fn start(parent: &mut Task, child: HostClone) -> SysResult {
    if child.has(libc::CLONE_VM) && !child.has(libc::CLONE_VFORK) {
        parent.expect_observers();
    }
    parent.signals.block_host()?;
    let result = if child.has(libc::CLONE_THREAD) {
        spawn_thread(parent, &child)
    } else if !child.has(libc::CLONE_VM) {
        debugged::fork(parent, &child)
    } else if !child.has(libc::CLONE_VFORK) {
        spawn_sibling(parent, &child)
    } else {
        debugged::vfork(parent, &child)
    };
    parent.signals.unblock_host();
    if let Ok(id @ 1..) = result {
        // The host has reported the start of a vfork, because the parent could not.
        let event = if child.has(libc::CLONE_VFORK) {
            libc::PTRACE_EVENT_VFORK_DONE
        } else {
            birth_event(&child)
        };
        tracee::event(parent, event, id);
    }
    result
}

/// The `PTRACE_EVENT_` by which a tracer hears of this child.
fn birth_event(child: &HostClone) -> i32 {
    if child.has(libc::CLONE_VFORK) {
        libc::PTRACE_EVENT_VFORK
    } else if child.args.exit_signal == libc::SIGCHLD as u64 {
        libc::PTRACE_EVENT_FORK
    } else {
        libc::PTRACE_EVENT_CLONE
    }
}

/// The child's state as a tracee, if the host attaches it to its parent's tracer.
fn inherit_tracer(parent: &Task, child: &HostClone) -> Option<Tracee> {
    let tracee = parent.tracee.as_ref()?;
    let is_followed = tracee.reports(birth_event(child)) && !child.has(libc::CLONE_UNTRACED);
    (is_followed || child.has(libc::CLONE_PTRACE)).then(|| tracee.for_child())
}

fn prepare_registers(child: &HostClone, state: &mut CpuState) {
    state.x[0] = 0;
    if child.args.stack != 0 {
        state.sp = child.args.stack.wrapping_add(child.args.stack_size);
    }
    if child.has(libc::CLONE_SETTLS) {
        state.tpidr = child.args.tls;
    }
}

fn clear_handlers_if_asked(task: &Task, child: &HostClone) {
    if child.args.flags & CLONE_CLEAR_SIGHAND != 0 {
        task.signals.actions().clear_handlers();
    }
}

/// The task of a child that shares its parent's memory.
fn new_task(parent: &Task, child: &HostClone) -> SysResult<Task> {
    let mut state = parent.vcpu.state().clone();
    prepare_registers(child, &mut state);
    let mut signals = if child.has(libc::CLONE_SIGHAND) {
        parent.signals.clone()
    } else {
        parent.signals.separate()
    };
    // The child and a parent that keeps running could not both use one alternate stack.
    if !child.has(libc::CLONE_VFORK) {
        signals.alt_stack = AltStack::DISABLED;
    }
    let mut task = Task::new(parent.process, state, signals).or(Err(Errno::ENOMEM))?;
    task.extensions = parent.extensions;
    // The new task may reuse the context of a thread that has ended, with that thread's vectors.
    task.discard_scalable_state();
    task.takes_tagged_pointers = parent.takes_tagged_pointers;
    task.read_implies_exec = parent.read_implies_exec;
    task.borrows_memory = !child.has(libc::CLONE_THREAD);
    task.seccomp =
        if task.borrows_memory { parent.seccomp.separate() } else { parent.seccomp.clone() };
    task.tracee = inherit_tracer(parent, child);
    Ok(task)
}

fn spawn_thread(parent: &Task, child: &HostClone) -> SysResult {
    let args = child.args;
    let is_plain = args.flags & !u64::from(THREAD_FLAGS as u32) == 0 && args.set_tid_size == 0;
    if !is_plain || !child.has(libc::CLONE_VM | libc::CLONE_SIGHAND) || parent.borrows_memory {
        return Err(Errno::EINVAL);
    }
    let task = new_task(parent, child)?;
    let word = |flag, address| GuestAddr(if child.has(flag) { address } else { 0 }).untagged();
    let id_words = [
        word(libc::CLONE_PARENT_SETTID, args.parent_tid),
        word(libc::CLONE_CHILD_SETTID, args.child_tid),
    ];
    let exit_word = word(libc::CLONE_CHILD_CLEARTID, args.child_tid);
    let unshared = OPTIONAL_SHARING & !(args.flags as i32);
    let announce = |tid: i32| {
        // The kernel ignores a bad address here. dbt finds one by its fault, which must be
        // unblocked.
        inbox::set_host_mask(SigSet::ALL - SigSet::ENGINE);
        id_words.into_iter().for_each(|address| _ = user::write_optional(address, &tid));
    };
    let has_unshared = (unshared != 0).then(|| Arc::new(OnceLock::new()));
    let report = has_unshared.clone();
    let tid = task.spawn(announce, move || {
        kernel::clear_at_thread_exit(exit_word);
        report.inspect(|report| *report.get_or_init(|| kernel::unshare(unshared)));
    })?;
    // The child's copy must be of what the parent has now.
    has_unshared.inspect(|done| *done.wait());
    Ok(tid as u64)
}

/// Returns in both processes. Every lock is held across the call, in the order that `linux` states.
fn fork(task: &mut Task, child: &HostClone) -> SysResult {
    let process = task.process;
    process.engine.refresh_stored_code();
    let mut roster = Roster::lock_for_fork();
    let mut tracees = process.tracees.lock_for_fork();
    let mut space = process.space();
    let engine = process.engine.prepare_fork();
    let actions = task.signals.actions();
    let pid = child.fork()?;
    drop(actions);
    if pid != 0 {
        return Ok(pid);
    }
    engine.in_child(&mut task.vcpu);
    roster.guest_threads = 1;
    tracees.clear();
    space.forked();
    drop((space, tracees, roster));

    task.bequest = None;
    (task.borrows_memory, task.dies_with_parent, task.may_have_left_pid_namespace) =
        (false, false, false);
    task.signals.clear_pending();
    (task.seccomp, task.tracee) = (task.seccomp.separate(), inherit_tracer(task, child));
    clear_handlers_if_asked(task, child);
    prepare_registers(child, task.vcpu.state_mut());
    Ok(0)
}

fn vfork(parent: &Task, task: &mut Task, child: &HostClone) -> SysResult {
    let parent_pid = kernel::pid();
    let mut body = || {
        prepare_borrower(task, child, parent_pid);
        task.run()
    };
    parent.signals.lend_inbox(|| child.share_memory(&mut body))
}

/// Makes a process that shares memory with a parent that keeps running.
///
/// The child needs thread-local storage of its own. So a new host thread makes it, lends it that
/// storage, and waits. With `CLONE_PARENT` that thread cannot wait for the child as its parent, and
/// waits as for a vfork. That is not the general way, because a tracer cannot stop such a thread.
fn spawn_sibling(parent: &Task, child: &HostClone) -> SysResult {
    if child.has(libc::CLONE_NEWPID) || parent.borrows_memory {
        return Err(Errno::EINVAL);
    }
    let waiting = if child.has(libc::CLONE_PARENT) { libc::CLONE_VFORK as u64 } else { 0 };
    let (mut task, parent_pid) = (new_task(parent, child)?, kernel::pid());
    let child = child.with_flags(child.args.flags | waiting);
    let (started, signals) = (Arc::new(OnceLock::new()), parent.signals.clone());
    let report = started.clone();
    parent.signals.expect_thread();
    Roster::lock().spawn(move |_| {
        signals.reclaim_from_libc();
        let result = child.share_memory(&mut || {
            prepare_borrower(&mut task, &child, parent_pid);
            report.get_or_init(|| Ok(kernel::pid() as u64));
            task.run()
        });
        report.get_or_init(|| result);
    })?;
    *started.wait()
}

/// The first steps of a child process that runs in its parent's memory. The two share dbt's locks,
/// so neither may die with one held while the other lives on.
fn prepare_borrower(task: &mut Task, child: &HostClone, parent_pid: i32) {
    if child.has(libc::CLONE_VFORK) && !child.has(libc::CLONE_PARENT) {
        task.dies_with_parent = true;
        kernel::signal_at_parents_death(libc::SIGKILL);
        // The parent may have died already. One outside the pid namespace shows as zero.
        if ![parent_pid, 0].contains(&kernel::parent_pid()) {
            kernel::exit_group(128 + libc::SIGKILL);
        }
    }
    // The first process of a pid namespace cannot be killed by a signal that it could catch.
    if !child.has(libc::CLONE_SIGHAND) && kernel::pid() != 1 {
        task.signals.actions().watch_fatal_signals();
    }
    clear_handlers_if_asked(task, child);
    task.signals.unblock_host();
}
