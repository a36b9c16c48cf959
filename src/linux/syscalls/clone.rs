//! `clone` and `clone3`.
//!
//! A thread is a host thread. A new process is the host's own `clone`, so the kernel deals with pidfds, namespaces and
//! exit signals, and a vfork child really shares memory with a parent that waits.

use std::ffi::c_void;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use super::Request;
use crate::address::GuestAddr;
use crate::engine::Vcpu;
use crate::guest::state::CpuState;
use crate::host::sys;
use crate::linux::abi::{CLONE_CLEAR_SIGHAND, CloneArgs, host};
use crate::linux::host_stack::HostStack;
use crate::linux::kernel::{self, Argument, Errno, SysResult, Sysno, syscall};
use crate::linux::process::process;
use crate::linux::roster::Roster;
use crate::linux::signals::{self, AltStack, SigSet, Signals};
use crate::linux::thread::Thread;
use crate::linux::{breakpoints, heap, user};

const EXIT_SIGNAL_BITS: u64 = libc::CSIGNAL as u64;

/// What a host thread shares, and a guest thread need not.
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

pub fn clone(thread: &mut Thread, request: Request) -> SysResult {
    let [flags, stack, parent_tid, tls, child_tid, _] = request.args;
    let (flags, exit_signal) =
        (u64::from(flags as u32) & !EXIT_SIGNAL_BITS, flags & EXIT_SIGNAL_BITS);
    let args =
        CloneArgs { flags, exit_signal, stack, parent_tid, tls, child_tid, ..CloneArgs::default() };
    Child { args, call: Sysno::clone }.start(thread)
}

pub fn clone3(thread: &mut Thread, request: Request) -> SysResult {
    const FIRST_SIZE: u64 = 64;
    let child = Child {
        args: user::read_extensible(request.address(0), request.args[1], FIRST_SIZE)?,
        call: Sysno::clone3,
    };
    let CloneArgs { flags, stack, stack_size, exit_signal, .. } = child.args;
    let is_signal_right = exit_signal == 0
        || (SigSet::ALL.contains(exit_signal as i32) && !child.has(libc::CLONE_THREAD));
    if (stack == 0) != (stack_size == 0)
        || !is_signal_right
        || (flags & CLONE_CLEAR_SIGHAND != 0 && child.has(libc::CLONE_SIGHAND))
    {
        return Err(Errno::EINVAL);
    }
    child.start(thread)
}

pub fn unshare(thread: &mut Thread, request: Request) -> SysResult {
    request
        .forward()
        .inspect(|_| thread.may_have_left_pid_namespace |= request.int(0) & libc::CLONE_NEWPID != 0)
}

pub fn setns(thread: &mut Thread, request: Request) -> SysResult {
    request.forward()?;
    let kinds = match request.int(1) {
        // SAFETY: the descriptor has just proved to be a namespace's, and this request takes no pointer.
        0 => unsafe { syscall!(ioctl, request.int(0), libc::NS_GET_NSTYPE) }.unwrap_or_default()
            as i32,
        named => named,
    };
    thread.may_have_left_pid_namespace |= kinds & libc::CLONE_NEWPID != 0;
    Ok(0)
}

#[derive(Clone, Copy)]
struct Child {
    args: CloneArgs,
    call: Sysno,
}

impl Child {
    fn has(&self, flags: i32) -> bool {
        self.args.flags & u64::from(flags as u32) == u64::from(flags as u32)
    }

    fn start(&self, parent: &mut Thread) -> SysResult {
        parent.signals.block_host()?;
        let result = match (self.has(libc::CLONE_THREAD), self.has(libc::CLONE_VM)) {
            (true, _) => self.spawn_thread(parent),
            (false, false) => without_breakpoints(parent, |parent| self.fork(parent)),
            (false, true) if self.has(libc::CLONE_VFORK) && self.would_lose_touch(parent) => {
                let flags = self.args.flags & !((libc::CLONE_VM | libc::CLONE_VFORK) as u64);
                without_breakpoints(parent, |parent| {
                    Self { args: CloneArgs { flags, ..self.args }, ..*self }.fork(parent)
                })
            }
            (false, true) if self.has(libc::CLONE_VFORK) => {
                without_breakpoints(parent, |parent| self.vfork(parent))
            }
            (false, true) => self.spawn_sibling(parent),
        };
        parent.signals.unblock_host();
        result
    }

    /// Threads that share the engine stop each other with signals, which cannot be aimed across pid namespaces.
    fn would_lose_touch(&self, parent: &Thread) -> bool {
        (self.has(libc::CLONE_NEWPID) || parent.may_have_left_pid_namespace)
            && Roster::lock().guest_threads > 1
    }

    fn prepare_registers(&self, state: &mut CpuState) {
        state.x[0] = 0;
        if self.args.stack != 0 {
            state.sp = self.args.stack.wrapping_add(self.args.stack_size);
        }
        if self.has(libc::CLONE_SETTLS) {
            state.tpidr = self.args.tls;
        }
    }

    fn new_thread(&self, parent: &Thread, signals: Signals) -> SysResult<Thread> {
        let mut state = parent.vcpu.state().clone();
        self.prepare_registers(&mut state);
        let mut thread =
            Thread::new(Vcpu::new(process().engine, state).map_err(|_| Errno::ENOMEM)?, signals);
        thread.takes_tagged_pointers = parent.takes_tagged_pointers;
        thread.read_implies_exec = parent.read_implies_exec;
        Ok(thread)
    }

    fn spawn_thread(&self, parent: &Thread) -> SysResult {
        let is_plain =
            self.args.flags & !u64::from(THREAD_FLAGS as u32) == 0 && self.args.set_tid_size == 0;
        if !is_plain || !self.has(libc::CLONE_VM | libc::CLONE_SIGHAND) || parent.borrows_memory {
            return Err(Errno::EINVAL);
        }
        let mut thread = self.new_thread(parent, parent.signals.clone())?;
        thread.signals.alt_stack = AltStack::DISABLED;
        let place = |flag, address| GuestAddr(if self.has(flag) { address } else { 0 }).untagged();
        let told = [
            place(libc::CLONE_PARENT_SETTID, self.args.parent_tid),
            place(libc::CLONE_CHILD_SETTID, self.args.child_tid),
        ];
        let cleared = place(libc::CLONE_CHILD_CLEARTID, self.args.child_tid);
        let unshared = OPTIONAL_SHARING & !(self.args.flags as i32);
        let prepare = move |tid: i32| {
            // The kernel too lets a bad address pass, which dbt learns of by a fault.
            signals::set_host_mask(SigSet::ALL - SigSet::ENGINE);
            told.into_iter().for_each(|address| _ = user::write_optional(address, &tid));
            // SAFETY: nothing joins the host thread, so the word that the kernel clears at its end can be the guest's.
            unsafe {
                let _ = syscall!(set_tid_address, cleared);
                let _ = (unshared != 0).then(|| syscall!(unshare, unshared));
            }
        };
        thread.spawn(prepare).map(|tid| tid as u64)
    }

    /// Makes the host's call, without what concerns the guest's CPU or would remove dbt's signal
    /// handlers. If the host lacks `clone3` or a filter forbids it, `clone` serves where it can.
    fn on_host(&self, call: impl Fn(Sysno, &[u64; 6]) -> SysResult) -> SysResult {
        let flags = self.args.flags & !(libc::CLONE_SETTLS as u64 | CLONE_CLEAR_SIGHAND);
        let mut args = CloneArgs { flags, stack: 0, stack_size: 0, tls: 0, ..self.args };
        if self.call == Sysno::clone3 {
            let registers = kernel::registers([(&args).register(), size_of_val(&args) as u64]);
            match call(Sysno::clone3, &registers) {
                Err(Errno::ENOSYS | Errno::EPERM) if self.fits_clone(flags) => {}
                result => return result,
            }
            if self.has(libc::CLONE_PIDFD) {
                args.parent_tid = args.pidfd;
            }
        }
        call(Sysno::clone, &host::clone_registers(&args))
    }

    /// Whether `clone` can say all that these arguments of `clone3` do.
    fn fits_clone(&self, flags: u64) -> bool {
        flags & !(u64::from(u32::MAX) - EXIT_SIGNAL_BITS) == 0 && self.args.set_tid_size == 0
    }

    fn clear_handlers_if_asked(&self, thread: &Thread) {
        if self.args.flags & CLONE_CLEAR_SIGHAND != 0 {
            thread.signals.actions().clear_handlers();
        }
    }

    /// Returns in both processes. Every lock is held across the call, so that the child finds nothing half changed.
    fn fork(&self, thread: &mut Thread) -> SysResult {
        let process = process();
        let pid = {
            let mut roster = Roster::lock_for_fork();
            let _space = process.space();
            let engine = process.engine.prepare_fork();
            let pid = {
                let (_actions, _heap) = (thread.signals.actions(), heap::lock());
                // SAFETY: the child has a copy of everything, and of this thread alone.
                self.on_host(|call, args| unsafe { kernel::call(call, args) })?
            };
            if pid == 0 {
                engine.in_child(&mut thread.vcpu);
                roster.guest_threads = 1;
            }
            pid
        };
        if pid == 0 {
            if let Some(debugger) = process.debugger() {
                // SAFETY: nothing in the child uses or drops the debugger again.
                let _ = unsafe { syscall!(close, debugger.descriptor()) };
            }
            process.is_fork.store(true, Ordering::Relaxed);
            process.space().future_locking = None;
            (thread.borrows_memory, thread.dies_with_parent, thread.may_have_left_pid_namespace) =
                (false, false, false);
            thread.signals.clear_pending();
            self.clear_handlers_if_asked(thread);
            self.prepare_registers(thread.vcpu.state_mut());
        }
        Ok(pid)
    }

    fn vfork(&self, parent: &mut Thread) -> SysResult {
        let mut borrower = self.borrower(parent)?;
        let result = parent.signals.lend_inbox(|| borrower.run());
        drop(borrower);
        parent.vcpu.attach();
        result
    }

    /// A process that shares memory with a parent that runs on. It needs thread-local storage of its own, so a new
    /// host thread makes it, lends it that and waits. A tracer cannot stop a thread that waits as for a vfork, so that
    /// way is only for a process which will not be our child.
    fn spawn_sibling(&self, parent: &Thread) -> SysResult {
        if self.has(libc::CLONE_NEWPID) || parent.borrows_memory {
            return Err(Errno::EINVAL);
        }
        let flags = self.args.flags
            | if self.has(libc::CLONE_PARENT) { libc::CLONE_VFORK as u64 } else { 0 };
        let mut borrower =
            Self { args: CloneArgs { flags, ..self.args }, ..*self }.borrower(parent)?;
        let (started, signals) = (Arc::new(OnceLock::new()), parent.signals.clone());
        let report = borrower.started.insert(started.clone()).clone();
        Roster::lock().spawn(move |_| {
            signals.reclaim_from_libc();
            let _ = report.set(borrower.run());
        })?;
        *started.wait()
    }

    fn borrower(&self, parent: &Thread) -> SysResult<Borrower> {
        let signals = if self.has(libc::CLONE_SIGHAND) {
            parent.signals.clone()
        } else {
            parent.signals.separate()
        };
        let thread = Thread { borrows_memory: true, ..self.new_thread(parent, signals)? };
        Ok(Borrower {
            child: *self,
            thread,
            stack: HostStack::new()?,
            parent: kernel::pid(),
            started: None,
        })
    }
}

fn without_breakpoints(
    parent: &mut Thread,
    make: impl FnOnce(&mut Thread) -> SysResult,
) -> SysResult {
    if parent.debugger().is_some() {
        breakpoints::lifted_for(|| make(parent))
    } else {
        make(parent)
    }
}

/// A child in its parent's memory. The parent makes and frees all that it needs, since it leaves with no clean-up.
struct Borrower {
    child: Child,
    thread: Thread,
    stack: HostStack,
    parent: i32,
    /// Where to report its id, for a parent that does not wait.
    started: Option<Arc<OnceLock<SysResult>>>,
}

impl Borrower {
    /// Returns once the child has ended, or after a vfork has made an execve.
    fn run(&mut self) -> SysResult {
        let (child, top, data) =
            (self.child, self.stack.main_range().end, std::ptr::from_mut(self).cast());
        // SAFETY: the stack is fresh, signals are blocked, and this thread waits while the child runs.
        let pid = child.on_host(|call, args| {
            kernel::decode(unsafe {
                sys::clone_onto_stack(call.id() as u64, args, top, run_borrower, data)
            })
        })?;
        if !child.has(libc::CLONE_VFORK) {
            kernel::watch_child(pid as i32, libc::WEXITED);
        }
        Ok(pid)
    }
}

unsafe extern "C" fn run_borrower(borrower: *mut c_void, _: usize) -> ! {
    // SAFETY: `Borrower::run` passes this type, and does not touch it until the child has gone.
    let Borrower { child, thread, stack, parent, started } =
        unsafe { &mut *borrower.cast::<Borrower>() };
    // SAFETY: as above.
    unsafe { stack.take_signals() };
    // The two processes share dbt's locks, so neither may die with one held while the other lives on.
    if child.has(libc::CLONE_VFORK) && !child.has(libc::CLONE_PARENT) {
        thread.dies_with_parent = true;
        kernel::signal_at_parents_death(libc::SIGKILL);
        // SAFETY: it takes nothing. A parent outside the pid namespace shows as zero.
        if ![*parent, 0].contains(&unsafe { libc::getppid() }) {
            kernel::exit_group(128 + libc::SIGKILL);
        }
    }
    // No such signal kills the first process of a pid namespace.
    if !child.has(libc::CLONE_SIGHAND) && kernel::pid() != 1 {
        thread.signals.actions().watch_fatal_signals();
    }
    child.clear_handlers_if_asked(thread);
    started.as_ref().inspect(|started| _ = started.set(Ok(kernel::pid() as u64)));
    thread.signals.unblock_host();
    kernel::exit_group(thread.run())
}
