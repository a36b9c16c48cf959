//! How a guest's execve reaches the next dbt.
//!
//! Without binfmt_misc, dbt execs itself. Everything travels in the new dbt's arguments, the
//! guest's environment included, so that variables such as `LD_PRELOAD` are never applied to dbt:
//!
//! `dbt --after-exec DESCRIPTOR PATH OPTION_COUNT ARGUMENT_COUNT OPTION... ARGUMENT... VARIABLE...`
//!
//! Some files can be reached only by a descriptor: a program with no name, or dbt itself in a root
//! with no /proc. binfmt_misc refuses a descriptor that the exec would close, so such an exec uses
//! a *carrier*, a descriptor that stays open. A last environment variable tells the next dbt to
//! close it, and what the file is called.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::str::FromStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::guest::{Guest, Program};
use crate::linux::files::descriptor_path;
use crate::linux::sys::kernel::{self, Errno, SysResult};
use crate::linux::sys::pinned::PinnedFile;
use crate::linux::sys::startup::{self, StartVectors};
use crate::linux::sys::user::c_string;

pub const OWN_LINK: &CStr = c"/proc/thread-self/exe";

const CARRIER_PREFIX: &[u8] = b"DBT_CARRIED_FILE=";

/// dbt's own file. It is pinned only if /proc is missing, or may be about to go.
static OWN_FILE: OnceLock<PinnedFile> = OnceLock::new();

/// Set once Landlock may forbid running dbt's file. It has no say over a copy in a memfd.
static IS_CONFINED: AtomicBool = AtomicBool::new(false);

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
pub fn receive(start: &mut StartVectors) -> Option<(Guest, Vec<&'static CStr>)> {
    let (&[_, marker, file, path, option_count, argument_count], rest) =
        start.argv.split_first_chunk()?;
    if marker != MARKER {
        return None;
    }
    let (options, rest) = rest.split_at_checked(number(option_count)?)?;
    let (argv, envp) = rest.split_at_checked(number(argument_count)?)?;
    let (options, argv, envp) = (options.into(), argv.into(), envp.into());
    let program = Program { path: path.into(), file: Some(start.adopt(number(file)?)?) };
    Some((Guest { program, argv, envp }, options))
}

fn number<T: FromStr>(word: &CStr) -> Option<T> {
    word.to_str().ok()?.parse().ok()
}

/// The descriptor that this process was started through, and the name of its file.
pub struct Carrier {
    pub file: OwnedFd,
    pub name: CString,
}

impl Carrier {
    /// The environment entry that announces a carrier.
    pub fn variable(name: &CStr) -> CString {
        c_string([CARRIER_PREFIX, name.to_bytes()].concat())
    }

    /// Takes that entry off the environment, and with it the descriptor that the kernel ran.
    pub fn take(start: &mut StartVectors) -> Option<Self> {
        let name = start.envp.last()?.to_bytes().strip_prefix(CARRIER_PREFIX).map(c_string)?;
        start.envp.pop();
        let number = startup::started_as().to_str().ok()?.strip_prefix("/dev/fd/")?.parse().ok()?;
        Some(Self { file: start.adopt(number)?, name })
    }
}

/// Pins dbt's file by way of /proc, before a call that may put /proc out of reach.
pub fn pin_own_file() {
    if OWN_FILE.get().is_none()
        && let Ok(file) = kernel::open(libc::AT_FDCWD, OWN_LINK, libc::O_RDONLY)
        && let Ok(name) = descriptor_path(file.as_raw_fd())
    {
        pin_as_own_file(file, name);
    }
}

/// From now on an exec runs a copy of the pinned file.
pub fn note_confinement() {
    IS_CONFINED.store(true, Ordering::Relaxed);
}

pub fn pin_as_own_file(file: OwnedFd, name: CString) {
    if let Ok(pinned) = PinnedFile::new(&File::from(file), name) {
        OWN_FILE.get_or_init(|| pinned);
    }
}

/// A carrier for dbt's own file, unless [`OWN_LINK`] leads to that.
pub fn own_carrier() -> SysResult<Option<Carrier>> {
    let Some(pinned) = OWN_FILE.get() else { return Ok(None) };
    if IS_CONFINED.load(Ordering::Relaxed)
        && let Ok(copy) = pinned.copy()
    {
        return Ok(Some(Carrier { file: copy.into(), name: pinned.name().into() }));
    }
    if kernel::access(libc::AT_FDCWD, OWN_LINK, libc::F_OK) != Err(Errno::ENOENT) {
        return Ok(None);
    }
    Ok(Some(Carrier { file: pinned.reach()?, name: pinned.name().into() }))
}
