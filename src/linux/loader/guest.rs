//! What to run: a program with its arguments, however dbt was told of it.

use std::ffi::{CStr, CString};
use std::os::fd::{OwnedFd, RawFd};

use rustix::process::{DumpableBehavior, dumpable_behavior};

use super::handover::{self, Carrier};
use crate::linux::sys::kernel;
use crate::linux::sys::startup::{self, StartVectors};

/// How far a program's rights exceed those of whoever started it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Privilege {
    Ordinary,
    /// The caller may run the file but not read it.
    Unreadable,
    /// The kernel has set `AT_SECURE`, as it does for a set-ID program.
    Raised,
}

impl Privilege {
    /// That of this process, which must not have run guest code yet.
    pub fn current() -> Self {
        if startup::auxiliary(libc::AT_SECURE) != Some(0) {
            Self::Raised
        } else if dumpable_behavior() != Ok(DumpableBehavior::Dumpable) {
            Self::Unreadable
        } else {
            Self::Ordinary
        }
    }
}

pub struct Program {
    /// As the user or the caller of execve spelled it. It is not looked up in `PATH`.
    pub path: CString,
    /// The file, if it is open already, as binfmt hands it over.
    pub file: Option<OwnedFd>,
}

/// The three arguments of execve.
pub struct Guest {
    pub program: Program,
    /// With the guest's `argv[0]`.
    pub argv: Vec<&'static CStr>,
    pub envp: Vec<&'static CStr>,
}

/// What a fresh dbt needs in order to take the same settings after the guest's execve.
#[derive(Default)]
pub struct Relaunch {
    /// Comes back from [`Guest::handed_over`]. Paths in it must be absolute.
    pub options: Vec<CString>,
    /// `NAME=value` entries. They are all that the fresh dbt finds in its own environment.
    pub variables: Vec<CString>,
    /// binfmt_misc started this dbt and will start the next, even in a root that holds neither dbt
    /// nor /proc.
    pub through_kernel: bool,
    /// The next dbt then has only the guest's environment for its settings, and these options.
    pub lasting_options: Vec<CString>,
}

impl Guest {
    /// The guest, if binfmt_misc started dbt for one with the P or O flag. With neither flag, the
    /// command line is an ordinary one.
    pub fn from_binfmt(start: &mut StartVectors) -> Option<(Self, Privilege)> {
        let file =
            startup::auxiliary(libc::AT_EXECFD).and_then(|number| start.adopt(number as RawFd));
        let flags = startup::auxiliary(libc::AT_FLAGS).unwrap_or(0);
        let keeps_argv0 = has_flag_p(flags, || file.as_ref().and_then(|_| kernel::release()));
        let path = *start.argv.get(1).filter(|_| keeps_argv0 || file.is_some())?;
        let program = match (file, Carrier::take(start)) {
            (file, None) => Program { path: path.into(), file },
            (file, Some(carrier)) => {
                let file = file.or_else(|| super::open(path, None).ok());
                Program { path: carrier.name, file }
            }
        };
        let argv = start.argv[if keeps_argv0 { 2 } else { 1 }..].to_vec();
        Some((Self { program, argv, envp: std::mem::take(&mut start.envp) }, Privilege::current()))
    }

    /// If a guest's execve started this dbt: the next guest, and [`Relaunch::options`].
    pub fn handed_over(start: &mut StartVectors) -> Option<(Self, Vec<&'static CStr>)> {
        let received = handover::receive(start)?;
        if let Some(Carrier { file, name }) = Carrier::take(start) {
            handover::pin_as_own_file(file, name);
        }
        Some(received)
    }
}

/// Whether the entry in binfmt_misc has the flag P, with which the kernel adds an argument. Linux
/// has said so in `AT_FLAGS` only since 5.12. Before that, an entry with the flag O is taken to be
/// dbt's own, which has both. `release` gives the kernel's release if the entry has that flag.
fn has_flag_p(flags: u64, release: impl FnOnce() -> Option<String>) -> bool {
    const AT_FLAGS_PRESERVE_ARGV0: u64 = 1;
    let is_silent = |release: String| {
        let numbers =
            release.split(|letter: char| !letter.is_ascii_digit()).flat_map(str::parse::<u32>);
        numbers.take(2).lt([5, 12])
    };
    flags & AT_FLAGS_PRESERVE_ARGV0 != 0 || release().is_some_and(is_silent)
}

#[cfg(test)]
mod tests {
    use super::has_flag_p;

    #[test]
    fn only_a_kernel_that_cannot_name_the_flag_p_is_taken_to_have_it() {
        let assumes = |release: &str| has_flag_p(0, || Some(release.into()));
        assert_eq!(["5.4.0-216-generic", "5.11.22"].map(assumes), [true; 2]);
        assert_eq!(["5.12-rc1", "6.1.0", "10.0"].map(assumes), [false; 3]);
        assert!(has_flag_p(1, || None) && !has_flag_p(0, || None));
    }
}
