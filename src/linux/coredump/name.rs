//! The name of a core file, by the kernel's `core_pattern`.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use rustix::process::{getgid, getuid};

use crate::linux::sys::kernel;
use crate::linux::task::Process;

/// The first line of a file in /proc.
pub fn proc_line(path: &str) -> Option<Vec<u8>> {
    let mut line = fs::read(path).ok()?;
    line.pop_if(|byte| *byte == b'\n');
    Some(line)
}

/// `None` if there is to be no file, or if there is no /proc to list the guest's memory.
pub fn of_core(process: &Process, signal: i32, limit: u64) -> Option<PathBuf> {
    let mut pattern = proc_line("/proc/sys/kernel/core_pattern")?;
    // Only the kernel can hand a core to a helper program or a socket.
    if pattern.starts_with(b"|") || pattern.starts_with(b"@") {
        pattern = b"core.%p".into();
    }
    let number = |value: u64| Some(value.to_string().into_bytes());
    let program = process.executable.name().to_bytes();
    let value = |letter| match letter {
        b'p' | b'P' => number(kernel::pid() as u64),
        b'i' | b'I' => number(kernel::tid() as u64),
        b'u' => number(getuid().as_raw().into()),
        b'g' => number(getgid().as_raw().into()),
        b's' => number(signal as u64),
        b't' => number(UNIX_EPOCH.elapsed().ok()?.as_secs()),
        b'c' => number(limit),
        b'd' => number(1),
        b'h' => proc_line("/proc/sys/kernel/hostname"),
        b'e' => proc_line("/proc/thread-self/comm"),
        b'E' => Some(program.into()),
        b'f' => program.rsplit(|&byte| byte == b'/').next().map(Into::into),
        _ => None,
    };
    let uses_pid = proc_line("/proc/sys/kernel/core_uses_pid").is_some_and(|line| line != b"0");
    let name = expand(&pattern, uses_pid, value);
    (!name.is_empty()).then(|| OsString::from_vec(name).into())
}

/// Replaces each `%` and its letter. With `uses_pid`, a name that has no `%p` gets it at the end.
fn expand(pattern: &[u8], mut uses_pid: bool, value: impl Fn(u8) -> Option<Vec<u8>>) -> Vec<u8> {
    let (mut name, mut bytes) = (Vec::new(), pattern.iter().copied());
    while let Some(byte) = bytes.next() {
        match (byte, (byte == b'%').then(|| bytes.next())) {
            (_, None | Some(Some(b'%'))) => name.push(byte),
            (_, Some(letter)) => {
                uses_pid &= letter != Some(b'p');
                name.extend(escape(letter.and_then(&value).unwrap_or_default()));
            }
        }
    }
    if uses_pid {
        name.push(b'.');
        name.extend(value(b'p').unwrap_or_default());
    }
    name
}

/// Keeps text that the guest chose from leading to another folder.
fn escape(mut text: Vec<u8>) -> Vec<u8> {
    if text == b"." || text == b".." {
        text[0] = b'!';
    }
    text.into_iter().map(|byte| if byte == b'/' { b'!' } else { byte }).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn patterns_expand_as_in_the_kernel() {
        let value = |letter| match letter {
            b'p' => Some("7".into()),
            b'e' => Some("..".into()),
            b'E' => Some("/bin/a".into()),
            _ => None,
        };
        let expand = |pattern: &str, uses_pid| super::expand(pattern.as_bytes(), uses_pid, value);
        assert_eq!(expand("core", false), b"core");
        assert_eq!(expand("core%%p", true), b"core%p.7");
        assert_eq!(expand("/cores/%e/%E-%p%z%", true), b"/cores/!./!bin!a-7");
    }
}
