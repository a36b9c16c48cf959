//! State that Linux keeps across `execve`, but that dbt holds in place of the host's kernel.
//!
//! It travels as entries at the end of the guest's environment, which reach the next dbt whether
//! dbt or binfmt_misc starts it. That dbt removes them before the guest can see them.

use std::ffi::{CStr, CString};
use std::sync::Arc;

use zerocopy::{FromBytes, IntoBytes};

use super::Task;
use super::tracee::TracedExec;
use crate::linux::loader::guest::Privilege;
use crate::linux::memory::Denial;
use crate::linux::observe::{Bequest, InheritedSession};
use crate::linux::seccomp::bpf::Encoded;
use crate::linux::seccomp::{Filter, voucher};
use crate::linux::sys::user::c_string;
use crate::linux::sys::{kernel, startup};

const PREFIX: &str = "DBT_INHERITED_";

#[derive(Default)]
pub struct Inheritance {
    /// The oldest first.
    pub filters: Vec<Arc<Filter>>,
    pub denies_write_execute: bool,
    pub tracing: Option<TracedExec>,
    /// The argument of the `PR_SVE_SET_VL` that the new program starts with.
    pub vector_length: Option<u64>,
    /// The next dbt reads this before the rest, with [`inherited_session`].
    bequest: Option<Bequest>,
    /// It reads these first too, with [`inherited_options`].
    options: Vec<CString>,
}

impl Inheritance {
    pub fn of(task: &Task) -> Self {
        Self {
            bequest: task.bequest,
            options: task.process.relaunch.lasting_options.clone(),
            filters: task.seccomp.filters().to_vec(),
            vector_length: task.extensions.length_after_exec,
            denies_write_execute: task.process.space().denial == Denial::Inherited,
            tracing: task.tracee.as_ref().map(|tracee| tracee.across_exec(task.signals.mask())),
        }
    }

    pub fn variables(&self) -> Vec<CString> {
        let variable =
            |name: &str, bytes: &[u8]| c_string(format!("{PREFIX}{name}={}", hex::encode(bytes)));
        let filters = self.filters.iter().map(|filter| variable("FILTER", filter.code.as_bytes()));
        let denial = self.denies_write_execute.then(|| variable("MDWE", &[]));
        let tracing = self.tracing.as_ref().map(|tracing| variable("TRACING", tracing.as_bytes()));
        let length = self.vector_length.map(|request| variable("SVE", request.as_bytes()));
        let bequest = self.bequest.map(|bequest| variable("GDB", bequest.as_bytes()));
        let options = self.options.iter().map(|option| variable("OPTION", option.as_bytes()));
        filters.chain(denial).chain(tracing).chain(length).chain(bequest).chain(options).collect()
    }

    /// Takes the entries off `envp`. Anyone can write them, so a program that has gained
    /// privileges by this exec inherits only the filters that have a voucher. Any caller could have
    /// brought about the rest.
    pub fn take(envp: &mut Vec<&CStr>) -> Self {
        let mut inherited = Self::default();
        while let Some((name, bytes)) = envp.last().and_then(|entry| parse(entry)) {
            envp.pop();
            match name {
                "FILTER" => {
                    let code =
                        bytes.chunks(size_of::<Encoded>()).flat_map(Encoded::read_from_bytes);
                    inherited.filters.splice(..0, Filter::new(code.collect()).map(Arc::new));
                }
                "SVE" => inherited.vector_length = u64::read_from_bytes(&bytes).ok(),
                "MDWE" => inherited.denies_write_execute = true,
                "TRACING" => inherited.tracing = TracedExec::read_from_bytes(&bytes).ok(),
                _ => {}
            }
        }
        if startup::auxiliary(libc::AT_SECURE) != Some(0) {
            // The program may start another, which would trust these.
            envp.retain(|entry| !is_inheritance(entry));
            if !kernel::are_new_privileges_forbidden() {
                inherited.filters.retain(|filter| voucher::exists(filter));
            }
        }
        inherited
    }
}

/// Takes over the descriptors that the last program's debugger has left. Whoever holds the other
/// end controls the process, so a program that has more rights than its caller takes none.
pub fn inherited_session(envp: &[&CStr]) -> Option<InheritedSession> {
    let (_, bytes) =
        envp.iter().rev().map_while(|entry| parse(entry)).find(|&(name, _)| name == "GDB")?;
    let Bequest { connection, line, state } = Bequest::read_from_bytes(&bytes).ok()?;
    if Privilege::current() != Privilege::Ordinary {
        return None;
    }
    let take =
        |descriptor| kernel::duplicate(descriptor).ok().inspect(|_| kernel::close(descriptor));
    Some(InheritedSession { connection: take(connection)?, line: take(line), state })
}

/// The last program's `Relaunch::lasting_options`, in their order. Anyone can write them.
pub fn inherited_options(envp: &[&CStr]) -> Vec<CString> {
    let entries = envp.iter().rev().map_while(|entry| parse(entry));
    let options = entries.filter(|&(name, _)| name == "OPTION");
    let mut options = Vec::from_iter(options.flat_map(|(_, bytes)| CString::new(bytes)));
    options.reverse();
    options
}

/// Whether an entry of the environment claims to be part of an [`Inheritance`].
pub fn is_inheritance(entry: &CStr) -> bool {
    entry.to_bytes().starts_with(PREFIX.as_bytes())
}

fn parse(entry: &CStr) -> Option<(&str, Vec<u8>)> {
    let (name, digits) = entry.to_str().ok()?.strip_prefix(PREFIX)?.split_once('=')?;
    Some((name, hex::decode(digits).ok()?))
}
