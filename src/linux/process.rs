//! What all threads of the guest share.

use std::ffi::{CStr, CString};

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};

use super::launch::Relaunch;
use super::loader::stack::Stack;
use super::memory::AddressSpace;
use super::observe::{Debugger, Observers};
use super::pinned::PinnedFile;
use super::sysroot::{LastLink, Sysroot};
use crate::address::GuestRange;
use crate::engine::Engine;
use crate::guest::model::CpuModel;

pub struct Process {
    pub engine: &'static Engine,
    pub cpu: &'static CpuModel,
    pub space: Mutex<AddressSpace>,
    /// The program's file, under the host's name for it.
    pub executable: PinnedFile,
    pub vdso: GuestRange,
    pub stack: Stack,
    /// Whether the kernel itself shows the guest's command line and auxv.
    pub is_published: bool,
    pub sysroot: Option<Sysroot>,
    pub release: Option<String>,
    pub relaunch: Relaunch,
    pub observers: Observers,
    pub is_fork: AtomicBool,
}

static PROCESS: OnceLock<Process> = OnceLock::new();

pub fn process() -> &'static Process {
    PROCESS.get().expect("a guest is running")
}

impl Process {
    pub fn install(self) -> &'static Self {
        PROCESS.get_or_init(|| self)
    }

    pub fn space(&self) -> MutexGuard<'_, AddressSpace> {
        super::lock(&self.space)
    }

    pub fn debugger(&self) -> Option<&'static dyn Debugger> {
        self.observers.debugger.filter(|_| !self.is_fork.load(Ordering::Relaxed))
    }

    /// The path to give the host in place of the guest's, if they differ.
    pub fn redirect(&self, path: &CStr, last: LastLink) -> Option<CString> {
        self.sysroot.as_ref()?.resolve(path, last)
    }
}
