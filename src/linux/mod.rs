//! arm64 Linux, as a guest sees it: the loader, its address space, syscalls, signals, threads and /proc.
//!
//! A guest process is a host process, a guest thread is a host thread, and a guest's descriptors, signal numbers and
//! addresses are the host's. So the host's kernel does nearly everything, and this layer steps in only where arm64
//! differs or where dbt would show. `docs/linux.md` lists what still does.

mod abi;
mod breakpoints;
mod handover;
mod heap;
mod host_stack;
mod inspect;
mod kernel;
mod launch;
mod libraries;
mod loader;
mod memory;
mod observe;
mod pinned;
mod process;
mod procfs;
mod roster;
mod signals;
mod start;
mod syscalls;
mod sysroot;
mod thread;
mod user;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use breakpoints::{clear_breakpoint, set_breakpoint};
pub use heap::Heap;
pub use inspect::{
    Image, auxv, executable_path, host_path, images, is_readable, kill_process, pause_on_input,
    pause_thread, peek, poke, signal_thread, thread_id,
};
pub use launch::{Guest, Launch, LaunchError, Privilege, Program, Relaunch, StartVectors, run};
pub use libraries::{libraries_of, sysroot_for};
pub use observe::{
    Arg, Call, CrashReporter, Debugger, Observers, Resume, Returns, ThreadView, Tracer,
};
pub use signals::{SigInfo, signal_name};

/// A panic aborts, so no lock is ever poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
