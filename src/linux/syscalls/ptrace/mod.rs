//! `ptrace` between guests: the tracer's half.
//!
//! The host's ptrace checks permissions, reads and writes memory, and makes stops that `wait`
//! reports. But it stops a tracee anywhere in dbt, and shows the host's registers and syscalls. So
//! the tracee's dbt makes stops of its own between guest instructions (see `task::tracee`), and the
//! tracer's dbt shows the guest only those:
//!
//! - [`stops`] sorts each stop that `wait` returns. It resumes a tracee that the host stopped for
//!   dbt's own reasons, and *summons* one that should stop at a guest instruction instead.
//! - This file serves requests from the [`StopRecord`] in the tracee's memory.
//! - [`sibling`] serves a tracer that shares its tracee's memory, and so its engine.
//!
//! A tracee that is a host program can be resumed and read, but shows no registers.

mod registers;
mod sibling;
pub mod stops;

use libc::*;
use zerocopy::IntoBytes;

use crate::linux::abi::signal::SigSet;
use crate::linux::sys::kernel::{Errno, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::sys::{tracing, user};
use crate::linux::task::Task;
use crate::linux::task::tracee::{
    Control, PTRACE_SYSEMU, PTRACE_SYSEMU_SINGLESTEP, StopRecord, Tracee,
};
use crate::linux::task::tracees::Traced;

/// The options that the host's kernel must act on. The tracee's dbt serves the rest.
const HOST_OPTIONS: i32 = PTRACE_O_TRACEFORK
    | PTRACE_O_TRACEVFORK
    | PTRACE_O_TRACECLONE
    | PTRACE_O_TRACEEXIT
    | PTRACE_O_EXITKILL;
const KNOWN_OPTIONS: u64 = 0xff | PTRACE_O_EXITKILL as u64;

pub fn ptrace(task: &mut Task, request: Request) -> SysResult {
    let (operation, tid) = (u32::try_from(request.args[0]).or(Err(Errno::EIO))?, request.int(1));
    match operation {
        PTRACE_TRACEME => {
            request.forward().inspect(|_| task.tracee = Some(Tracee::new(Control::default())))
        }
        PTRACE_KILL | PTRACE_PEEKTEXT | PTRACE_PEEKDATA => request.forward(),
        PTRACE_POKETEXT | PTRACE_POKEDATA => request.forward().inspect(|_| {
            let start = request.address(2).untagged();
            task.process.tracees.note_write(start..start + size_of::<u64>() as u64);
        }),
        _ if task.borrows_memory => sibling::ptrace(task, operation, request),
        PTRACE_ATTACH | PTRACE_SEIZE => attach(task, operation, request),
        _ => match task.process.tracees.lock().get_mut(&tid) {
            Some(traced) => serve(traced, operation, request),
            None => serve_host_program(operation, request),
        },
    }
}

fn options(argument: u64) -> SysResult<i32> {
    if argument & !KNOWN_OPTIONS == 0 { Ok(argument as i32) } else { Err(Errno::EINVAL) }
}

fn attach(task: &Task, operation: u32, request: Request) -> SysResult {
    let Some(mut traced) = stops::guest_thread(request.int(1)) else { return request.forward() };
    let mut tracees = task.process.tracees.lock();
    if operation == PTRACE_SEIZE {
        let options = options(request.args[3]).or(Err(Errno::EIO))?;
        request.with(3, options & HOST_OPTIONS).forward()?;
        traced.control = Some(Control { request: PTRACE_CONT, options, is_seized: 1 });
        traced.summon();
    } else {
        request.forward()?;
        traced.control = Some(Control::default());
    }
    tracees.insert(traced.tid, traced);
    Ok(0)
}

fn serve_host_program(operation: u32, request: Request) -> SysResult {
    match operation {
        // A tracer of syscalls goes on to follow such a program's signals, children and exit.
        PTRACE_SYSCALL => request.with(0, PTRACE_CONT).forward(),
        PTRACE_CONT | PTRACE_DETACH | PTRACE_INTERRUPT | PTRACE_LISTEN | PTRACE_SETOPTIONS
        | PTRACE_GETEVENTMSG | PTRACE_GETSIGINFO | PTRACE_SETSIGINFO => request.forward(),
        _ => tracing::event_message(request.int(1)).and(Err(Errno::EIO)),
    }
}

fn serve(traced: &mut Traced, operation: u32, request: Request) -> SysResult {
    if operation == PTRACE_INTERRUPT {
        return interrupt(traced, request);
    }
    // This fails unless the caller traces the thread, and the thread is stopped.
    let host_message = tracing::event_message(traced.tid)?;
    let (set, data) = (request.int(2) as u32, request.address(3));
    match operation {
        PTRACE_CONT
        | PTRACE_SYSCALL
        | PTRACE_SINGLESTEP
        | PTRACE_SYSEMU
        | PTRACE_SYSEMU_SINGLESTEP
        | PTRACE_DETACH => {
            let signal = i32::try_from(data.0).or(Err(Errno::EIO))?;
            if signal != 0 && !SigSet::ALL.contains(signal) {
                return Err(Errno::EIO);
            }
            traced.resume(operation, signal)?;
        }
        PTRACE_LISTEN if traced.is_at_own_stop => traced.resume(PTRACE_CONT, 0)?,
        PTRACE_LISTEN => traced.is_listening = request.forward().map(|_| true)?,
        PTRACE_SETOPTIONS => {
            let options = options(data.0)?;
            request.with(3, options & HOST_OPTIONS).forward()?;
            traced.control.get_or_insert_default().options = options;
        }
        PTRACE_GETEVENTMSG if traced.is_at_own_stop => user::write(data, &traced.read()?.message)?,
        PTRACE_GETEVENTMSG => user::write(data, &host_message)?,
        PTRACE_GETSIGINFO if traced.is_at_own_stop => user::write(data, &traced.read()?.info)?,
        PTRACE_SETSIGINFO if traced.is_at_own_stop => {
            traced.write(&StopRecord { info: user::read(data)?, ..traced.read()? })?;
        }
        PTRACE_GETSIGINFO | PTRACE_SETSIGINFO => return request.forward(),
        PTRACE_GETSIGMASK if request.args[2] != SigSet::BYTES => return Err(Errno::EINVAL),
        PTRACE_GETSIGMASK => user::write(data, &traced.read()?.mask)?,
        PTRACE_GETREGSET => registers::copy_out(set, &traced.read()?.registers.get(set)?, data)?,
        PTRACE_SETREGSET if traced.is_at_own_stop => {
            let mut record = traced.read()?;
            registers::copy_in(set, &mut record.registers, data)?;
            traced.write(&record)?;
        }
        PTRACE_GET_SYSCALL_INFO => {
            let (words, length) = registers::syscall_info(&traced.read()?, traced.is_at_own_stop);
            user::write(data, &words.as_bytes()[..length.min(request.args[2] as usize)])?;
            return Ok(length as u64);
        }
        _ => return Err(Errno::EIO),
    }
    Ok(0)
}

fn interrupt(traced: &mut Traced, request: Request) -> SysResult {
    if traced.is_listening {
        return request.forward();
    }
    if traced.control.is_none_or(|control| control.is_seized == 0) {
        return Err(Errno::EIO);
    }
    traced.wants_interrupt = true;
    traced.summon();
    Ok(0)
}
