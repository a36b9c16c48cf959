//! arm64 Linux, as a guest sees it: the loader, the address space, signals, threads, /proc and
//! syscalls.
//!
//! A guest process is a host process, a guest thread is a host thread, and a guest's descriptors,
//! signal numbers and addresses are the host's. So the host's kernel does nearly everything. This
//! layer steps in only where arm64 differs or where dbt would show, and `docs/linux.md` lists what
//! still differs.
//!
//! # Parts
//!
//! The parts are declared below in order. Each imports only from those above it, and a test keeps
//! it so. There is no global process: code that needs one is given the calling `Task`.
//!
//! # Lock order
//!
//! A thread takes these locks only in this order:
//!
//! 1. the debugger's own lock, and then its breakpoints (`memory::breakpoints`)
//! 2. the roster of host threads (`sys::threads`)
//! 3. the table of tracees (`task::tracees`)
//! 4. the address space (`memory`)
//! 5. the engine's locks
//! 6. the signal actions (`signals`), or else a thread group's filters (`seccomp`)
//! 7. dbt's heap (`sys::heap`), which every allocation takes
//!
//! A fork holds all that its child will use, so that the child finds nothing half changed. The
//! host's signal handler takes none. No lock is held while guest code runs or while a guest's call
//! waits for an event.

#![deny(unsafe_code)]

/// Constants and layouts.
mod abi;

/// The hooks through which tools follow a guest.
mod observe;

/// The host's kernel and the guest's memory, behind safe types.
#[allow(unsafe_code)]
mod sys;

/// The guest's address space.
mod memory;

/// Paths and descriptors.
mod files;

/// A thread's registers, as ptrace and core files show them.
mod registers;

/// Signal masks, actions and frames.
mod signals;

/// From a file to a program in memory.
mod loader;

/// seccomp filters.
mod seccomp;

/// The process and its threads, and the delivery of signals to them.
mod task;

/// /proc and /sys.
mod procfs;

/// The guest's core file.
mod coredump;

/// The syscall gate, the table and the handlers.
mod syscalls;

/// `--strict` and `--weak-memory`.
mod checks;

/// The loop that runs a thread.
mod run;

/// What tools may see of a running guest.
mod inspect;

/// Becoming a guest.
mod launch;

#[cfg(test)]
mod tests;

pub use abi::signal::{SigInfo, signal_name};
pub use inspect::{
    Image, auxv, clear_breakpoint, executable_path, guests_maps, host_path, images, kill_process,
    pause_on_input, pause_thread, peek, peek_value, poke, set_breakpoint, signal_thread, thread_id,
};
pub use launch::{Launch, LaunchError, run};
pub use loader::guest::{Guest, Privilege, Program, Relaunch};
pub use loader::libraries::{file_in_sysroot, libraries_of, sysroot_for};
pub use memory::AddressBits;
pub use observe::{
    Arg, Bequest, Call, CrashReporter, Debugger, InheritedSession, Observers, Resume, Returns,
    Rule, ThreadView, Tracer,
};
pub use registers::GeneralRegisters;
pub use sys::heap::Heap;
pub use sys::inbox::await_input;
pub use sys::kernel::is_readable;
pub use sys::startup::StartVectors;
pub use task::inheritance::{inherited_options, inherited_session, is_inheritance};
