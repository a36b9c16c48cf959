//! Syscalls. [`table`] lists them all. Most go to the host's kernel as they are, and the rest have a handler in the
//! file of their family.

mod clone;
mod exec;
mod files;
mod locking;
mod memory;
mod paths;
mod poll;
mod process;
mod ptrace;
mod signals;
mod table;
mod tags;
mod time;

pub use self::exec::HostExec;
use super::kernel::{Argument, Errno, RESTART, SysResult, Sysno};
use super::observe::{Call, Signature};
use super::process::process;
use super::thread::Thread;
use crate::address::GuestAddr;
use crate::guest::branch::INSTRUCTION_BYTES;

type Handler = fn(&mut Thread, Request) -> SysResult;

struct Row {
    signature: Signature,
    host: Sysno,
    handler: Handler,
}

/// A guest's syscall on its way to the host.
#[derive(Clone, Copy)]
struct Request {
    row: &'static Row,
    args: [u64; 6],
}

impl Request {
    fn int(&self, index: usize) -> i32 {
        self.args[index] as i32
    }

    fn address(&self, index: usize) -> GuestAddr {
        GuestAddr(self.args[index])
    }

    /// A reference must outlive the call, and be to what the kernel expects there.
    fn with(mut self, index: usize, argument: impl Argument) -> Self {
        self.args[index] = argument.register();
        self
    }

    /// Makes the call on the host, unless a signal is to be delivered first.
    fn forward(&self) -> SysResult {
        // SAFETY: the call can do no more to dbt than the guest's own stores can. Those that could unmap it, or take
        // its signals or threads, have handlers that do not forward them.
        unsafe { super::signals::call_unless_signalled(self.row.host, &self.args) }
    }
}

fn forward(_: &mut Thread, request: Request) -> SysResult {
    request.forward()
}

/// As on a kernel that was built without the feature.
fn absent(_: &mut Thread, _: Request) -> SysResult {
    Err(Errno::ENOSYS)
}

/// Carries out the `svc` that `thread` has just executed.
pub fn serve(thread: &mut Thread) {
    let state = thread.vcpu.state();
    // The kernel reads only the low half of the number.
    let (number, args) = (state.x[8] as u32, std::array::from_fn(|index| state.x[index]));
    let row = table::row(number);
    let tracer = process().observers.tracer.filter(|_| !is_clock_from_vdso(number, state.pc));
    let call = || Call { number: number.into(), signature: row.map(|row| &row.signature), args };
    tracer.inspect(|tracer| tracer.syscall_entry(&call()));

    let result =
        match row.map_or(Err(Errno::ENOSYS), |row| tags::handle(thread, Request { row, args })) {
            Ok(value) => Some(value as i64),
            Err(RESTART) => None,
            // Only dbt's own signals came.
            Err(Errno::EINTR) if thread.signals.next_held().is_none() => None,
            Err(errno) => Some(-i64::from(errno.into_raw())),
        };
    let state = thread.vcpu.state_mut();
    match result {
        Some(value) => state.x[0] = value as u64,
        None => state.pc = state.pc.offset(-INSTRUCTION_BYTES.cast_signed()),
    }
    tracer
        .filter(|_| thread.exit_status.is_none())
        .inspect(|tracer| tracer.syscall_exit(&call(), result));
}

/// On real Linux these never reach the kernel.
fn is_clock_from_vdso(number: u32, pc: GuestAddr) -> bool {
    process().vdso.contains(&pc) && number as i32 != ::syscalls::aarch64::Sysno::rt_sigreturn.id()
}
