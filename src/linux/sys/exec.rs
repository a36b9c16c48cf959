//! The host's `execveat`.

use std::ffi::CString;
use std::os::fd::RawFd;

use super::inbox;
use super::kernel::{self, Argument, Errno, SysResult, Sysno};
use crate::linux::abi::signal::SigSet;

/// The arguments of the call. The guest's own strings stay in the guest's memory.
pub struct HostExec {
    pub folder: RawFd,
    pub path: CString,
    /// The addresses of the strings. Each vector ends with a zero.
    pub argv: Vec<u64>,
    pub envp: Vec<u64>,
    pub flags: i32,
    /// The error to give if the host does not know the format. If dbt could not read the file,
    /// this says why.
    pub if_unknown: Errno,
    /// The other strings that the vectors point to.
    pub strings: Vec<CString>,
    /// Signals that are to stay blocked until the next dbt has started.
    pub deferred: SigSet,
    /// Descriptors of dbt's own that the next dbt is to have.
    pub bequeathed: Vec<RawFd>,
}

impl HostExec {
    /// Returns only if the call fails, or if a signal must be delivered first.
    pub fn run(&self) -> SysResult {
        let (argv, envp) = ((&self.argv[..]).register(), (&self.envp[..]).register());
        let path = self.path.as_c_str().register();
        let args = [self.folder as u64, path, argv, envp, self.flags as u64, 0];
        self.bequeathed.iter().for_each(|&descriptor| kernel::close_at_exec(descriptor, false));
        // SAFETY: the kernel only reads memory, and a failure changes nothing.
        let result = unsafe { inbox::call_unless_signalled(Sysno::execveat, &args) };
        self.bequeathed.iter().for_each(|&descriptor| kernel::close_at_exec(descriptor, true));
        result.map_err(|error| if error == Errno::ENOEXEC { self.if_unknown } else { error })
    }
}
