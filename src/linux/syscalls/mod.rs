//! Syscalls. Every one enters through [`gate`], which finds its row in [`table`]. Most go to the
//! host's kernel as they are, and the rest have a handler in the file of their family.

mod clone;
mod exec;
mod files;
pub mod gate;
mod io_uring;
mod locking;
mod memory;
mod paths;
mod poll;
mod prctl;
mod process;
mod ptrace;
mod seccomp;
mod signals;
mod table;
mod tags;
mod time;
mod userfaults;

use super::sys::kernel::SysResult;
use super::sys::request::Request;
use super::task::Task;

/// Serves a call. `Ok` holds the value for x0.
pub type Handler = fn(&mut Task, Request) -> SysResult;
