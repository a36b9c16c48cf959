//! `--strace`: a line for each syscall and signal, decoded by the signatures of the syscall table.
//!
//! Threads and processes share the output, so each line goes out in one write, once its call has
//! returned. A call that may block is also shown when it starts, to tell where a guest is stuck.

mod arguments;
mod flags;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;

use syscalls::Errno;

use super::{descriptor, names};
use crate::linux::{self, Call, Returns, SigInfo, Tracer};

/// The kernel returns an error as a number from -1 down to this.
const LOWEST_ERROR: i64 = -4095;

pub struct Strace {
    output: File,
}

impl Strace {
    /// Appends to `file`, as the guest's children will. Without one, writes to what is now stderr.
    pub fn new(file: Option<&Path>) -> io::Result<Self> {
        let output = match file {
            Some(path) => {
                descriptor::out_of_the_way(File::options().append(true).create(true).open(path)?)?
            }
            None => descriptor::out_of_the_way(io::stderr())?,
        };
        Ok(Self { output: output.into() })
    }

    pub fn descriptor(&self) -> RawFd {
        self.output.as_raw_fd()
    }

    /// A trace that cannot be written must not change what the guest does.
    fn line(&self, text: std::fmt::Arguments) {
        let tid = linux::thread_id();
        let _ = (&self.output).write_all(format!("{tid} {text}\n").as_bytes());
    }
}

impl Tracer for Strace {
    fn syscall_entry(&self, call: &Call) {
        if returns(call) == Returns::Nothing {
            self.line(format_args!("{}", arguments::spell(call, None)));
        } else if may_not_return(call) {
            self.line(format_args!("{} ...", arguments::spell(call, None)));
        }
    }

    fn syscall_exit(&self, call: &Call, result: Option<i64>) {
        if returns(call) != Returns::Nothing {
            self.line(format_args!(
                "{} = {}",
                arguments::spell(call, result),
                spell_result(returns(call), result)
            ));
        }
    }

    fn signal(&self, info: &SigInfo) {
        let signal = names::signal(info.signal);
        match names::fault(info) {
            Some(cause) => {
                self.line(format_args!("--- {signal} ({cause}: {}) ---", info.address()))
            }
            None => self.line(format_args!("--- {signal} ---")),
        }
    }
}

fn returns(call: &Call) -> Returns {
    call.signature.map_or(Returns::Number, |signature| signature.returns)
}

fn may_not_return(call: &Call) -> bool {
    use syscalls::aarch64::Sysno::{self, *};
    match Sysno::new(call.number as usize) {
        Some(read | readv | recvfrom | recvmsg | recvmmsg | accept | accept4) => {
            !linux::is_readable(call.args[0] as RawFd)
        }
        Some(futex) => {
            let operation = call.args[1] as i32 & libc::FUTEX_CMD_MASK;
            matches!(operation, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET | libc::FUTEX_LOCK_PI)
        }
        Some(
            execve | execveat | wait4 | waitid | flock | connect | nanosleep | clock_nanosleep,
        ) => true,
        Some(ppoll | pselect6 | epoll_pwait | epoll_pwait2 | rt_sigsuspend | rt_sigtimedwait) => {
            true
        }
        _ => false,
    }
}

fn spell_result(returns: Returns, result: Option<i64>) -> String {
    match result {
        None => "? (to be restarted)".into(),
        Some(error @ LOWEST_ERROR..0) => spell_error(-error as i32),
        Some(address) if returns == Returns::Address => format!("{address:#x}"),
        Some(number) => number.to_string(),
    }
}

fn spell_error(number: i32) -> String {
    let Some(name) = Errno::new(number).name() else { return format!("-1 (errno {number})") };
    let text = io::Error::from_raw_os_error(number).to_string();
    format!("-1 {name} ({})", text.trim_end_matches(&format!(" (os error {number})")))
}
