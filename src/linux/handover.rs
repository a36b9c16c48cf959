//! How a guest's execve reaches the next dbt.
//!
//! Everything travels in the new dbt's arguments, the guest's environment included, so that variables such as
//! `LD_PRELOAD` are never applied to dbt itself:
//!
//! `dbt --after-exec DESCRIPTOR PATH OPTION_COUNT ARGUMENT_COUNT OPTION... ARGUMENT... VARIABLE...`

use std::ffi::{CStr, CString};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::str::FromStr;

use super::launch::{Guest, Program};
use super::user::c_string;

const MARKER: &CStr = c"--after-exec";

/// The words that go before the guest's arguments.
pub fn preamble(
    file: RawFd,
    path: &CStr,
    options: &[CString],
    argument_count: usize,
) -> Vec<CString> {
    let [file, option_count, argument_count] =
        [file as usize, options.len(), argument_count].map(|n| c_string(n.to_string()));
    let fixed = [c"dbt".into(), MARKER.into(), file, path.into(), option_count, argument_count];
    fixed.into_iter().chain(options.iter().cloned()).collect()
}

/// The guest and the options, if `argv` is a handover.
pub fn receive(argv: &[&'static CStr]) -> Option<(Guest, Vec<&'static CStr>)> {
    let (&[_, marker, file, path, option_count, argument_count], rest) =
        argv.split_first_chunk()?;
    if marker != MARKER {
        return None;
    }
    let (options, rest) = rest.split_at_checked(number(option_count)?)?;
    let (argv, envp) = rest.split_at_checked(number(argument_count)?)?;
    // SAFETY: the last dbt left this descriptor open for this one alone.
    let file = unsafe { OwnedFd::from_raw_fd(number(file).filter(|&file| file >= 0)?) };
    let program = Program { path: path.into(), file: Some(file) };
    Some((Guest { program, argv: argv.into(), envp: envp.into() }, options.into()))
}

fn number<T: FromStr>(word: &CStr) -> Option<T> {
    word.to_str().ok()?.parse().ok()
}
