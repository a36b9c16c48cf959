//! Stops every thread of a dying process, so that its core file can have their registers.
//!
//! The dying thread pauses the others. Each notices on its way to deliver signals, hands in its
//! registers, and sleeps until the process ends.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use zerocopy::FromZeros;

use super::Task;
use crate::linux::abi::signal::SigSet;
use crate::linux::registers::RegisterSets;
use crate::linux::sys::threads::Roster;
use crate::linux::sys::{inbox, kernel, lock};

/// How long to wait for a thread that does not stop, such as the parent of a vfork.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct FrozenThread {
    pub tid: i32,
    pub registers: RegisterSets,
    pub mask: SigSet,
}

#[derive(Default)]
pub struct Freezer {
    is_on: AtomicBool,
    threads: Mutex<Vec<FrozenThread>>,
    arrival: Condvar,
}

fn snapshot(task: &mut Task) -> FrozenThread {
    let mut registers = RegisterSets::new_zeroed();
    registers.load(task.vcpu.registers(), task.process.cpu);
    registers.syscall = -1;
    FrozenThread { tid: kernel::tid(), registers, mask: task.signals.mask() }
}

impl Freezer {
    /// Returns every thread, the caller first. If another thread is dying too, never returns.
    pub fn freeze_all(&self, task: &mut Task) -> Vec<FrozenThread> {
        if self.is_on.swap(true, Ordering::SeqCst) {
            self.obey(task);
        }
        let others = Roster::lock().guest_threads - 1;
        let entries = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
        let tids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        tids.filter(|&tid| tid != kernel::tid()).for_each(inbox::pause);

        let waited = self
            .arrival
            .wait_timeout_while(lock(&self.threads), PATIENCE, |threads| threads.len() < others);
        let mut threads = std::mem::take(&mut *waited.unwrap_or_else(PoisonError::into_inner).0);
        threads.sort_by_key(|thread| thread.tid);
        threads.insert(0, snapshot(task));
        threads
    }

    /// Returns only if the process is not being frozen.
    pub fn obey(&self, task: &mut Task) {
        if self.is_on.load(Ordering::SeqCst) && !task.borrows_memory {
            self.freeze(task);
        }
    }

    #[cold]
    fn freeze(&self, task: &mut Task) -> ! {
        inbox::set_host_mask(SigSet::ALL);
        lock(&self.threads).push(snapshot(task));
        self.arrival.notify_one();
        loop {
            std::thread::sleep(Duration::MAX);
        }
    }
}
