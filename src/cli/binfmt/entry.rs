//! Where a run that binfmt_misc started gets its settings.
//!
//! There is no command line. An ordinary program takes `DBT_*` variables first, then `QEMU_*` ones,
//! then the defaults that dbt was registered with.
//!
//! A set-ID program runs with more rights than its caller, and an unreadable one has contents that
//! its caller may not see. Nearly any setting would hand those to the caller: a sysroot chooses the
//! libraries, a store holds code, and a trace or a crash report shows memory. So for such a program
//! dbt forgets its whole environment, and takes only the registered defaults.

use std::ffi::{CStr, CString};

use super::copy;
use crate::cli::run::{self, NextExec};
use crate::cli::variables::{self, Change};
use crate::cli::{Failure, qemu};
use crate::linux::{Guest, Privilege};

/// The options of a run whose caller is not trusted.
const GUARDED_OPTIONS: [&CStr; 2] = [c"--cache=off", c"--crash-report=off"];

pub struct Start {
    pub guest: Guest,
    pub privilege: Privilege,
}

impl Start {
    /// The changes to dbt's own environment that must come before [`Self::run`].
    pub fn variable_changes(&self) -> Vec<Change> {
        let (mut changes, trusted) = match self.privilege {
            Privilege::Ordinary => (variables::drop_empty(&self.guest.envp), &self.guest.envp[..]),
            Privilege::Unreadable | Privilege::Raised => (vec![Change::Clear], &[][..]),
        };
        let unset = copy::defaults().filter(|(name, _)| !variables::is_set(trusted, name));
        changes.extend(unset.map(|(name, value)| Change::Set(name, value)));
        changes
    }

    pub fn run(self) -> Result<(), Failure> {
        let Self { mut guest, privilege } = self;
        if privilege == Privilege::Raised {
            // The program may drop its real id and start another, which would trust these. The
            // dynamic linker removes `LD_PRELOAD` for the same reason. The Linux layer vets and
            // removes its own entries.
            guest.envp.retain(|entry| {
                !variables::is_setting(entry) || crate::linux::is_inheritance(entry)
            });
        }
        let mut inherited = crate::linux::inherited_options(&guest.envp);
        inherited.retain(|option| privilege == Privilege::Ordinary && run::is_lasting(option));
        let mut options = Vec::from_iter(qemu::default_cpu_option());
        options.extend(match privilege {
            Privilege::Ordinary => qemu::apply_variables(&mut guest.envp)?,
            Privilege::Unreadable | Privilege::Raised => GUARDED_OPTIONS.into(),
        });
        options.extend(inherited.iter().map(CString::as_c_str));
        run::with_options(guest, &options, NextExec::Kernel)
    }
}
