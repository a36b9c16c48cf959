//! What a tracer's dbt remembers of each guest thread that it traces.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use zerocopy::{FromZeros, IntoBytes};

use super::tracee::{Control, MAX_CHANGED_RANGES, StopRecord};
use crate::address::{GuestAddr, GuestRange};
use crate::linux::abi::signal::SigInfo;
use crate::linux::memory::RangeSet;
use crate::linux::sys::kernel::{self, Errno, SysResult};
use crate::linux::sys::{inbox, lock, tracing};

#[derive(Default)]
pub struct Tracees {
    is_used: AtomicBool,
    by_tid: Mutex<BTreeMap<i32, Traced>>,
}

impl Tracees {
    /// Whether this process has ever traced another.
    pub fn is_used(&self) -> bool {
        self.is_used.load(Ordering::Relaxed)
    }

    pub fn lock(&self) -> MutexGuard<'_, BTreeMap<i32, Traced>> {
        self.is_used.store(true, Ordering::Relaxed);
        self.lock_for_fork()
    }

    pub fn lock_for_fork(&self) -> MutexGuard<'_, BTreeMap<i32, Traced>> {
        lock(&self.by_tid)
    }

    pub fn forget(&self, tid: i32) {
        if self.is_used() {
            self.lock().remove(&tid);
        }
    }

    /// The other traced threads of `tid`'s process, except those that have stopped by themselves.
    pub fn running_beside(&self, tid: i32) -> Vec<i32> {
        if !self.is_used() {
            return Vec::new();
        }
        let tracees = self.lock();
        let process = tracees.get(&tid).map_or(tid, |traced| traced.process);
        let others = tracees.values().filter(|other| other.process == process && other.tid != tid);
        others.filter(|other| !other.is_at_own_stop).map(|other| other.tid).collect()
    }

    /// The tracer has written to `range` in some tracee. Threads and vfork children share memory,
    /// so every tracee drops its translations of that range before it runs again.
    pub fn note_write(&self, range: GuestRange) {
        self.lock().values_mut().for_each(|traced| traced.changed.insert(range.clone()));
    }
}

pub struct Traced {
    process: i32,
    pub tid: i32,
    /// Where its [`StopRecord`] is, once it has stopped by itself.
    pub record: Option<GuestAddr>,
    /// `None` for a child that has inherited its options and has not yet shown them.
    pub control: Option<Control>,
    /// Whether its present stop is one of its own, and not the host's.
    pub is_at_own_stop: bool,
    pub is_listening: bool,
    pub wants_interrupt: bool,
    /// Signals that were taken from it at the host's stops, and have yet to be reported.
    pub uncaught: VecDeque<SigInfo>,
    changed: RangeSet,
}

impl Traced {
    pub fn new(process: i32, tid: i32) -> Self {
        Self {
            process,
            tid,
            record: None,
            control: None,
            is_at_own_stop: false,
            is_listening: false,
            wants_interrupt: false,
            uncaught: VecDeque::new(),
            changed: RangeSet::default(),
        }
    }

    /// Fails if the host has stopped the thread in the middle of guest code.
    pub fn read(&self) -> SysResult<StopRecord> {
        let mut record = StopRecord::new_zeroed();
        tracing::read(self.tid, self.record.ok_or(Errno::EIO)?, record.as_mut_bytes())?;
        if record.is_current == 1 { Ok(record) } else { Err(Errno::EIO) }
    }

    pub fn write(&self, record: &StopRecord) -> SysResult<()> {
        tracing::write(self.tid, self.record.ok_or(Errno::EIO)?, record.as_bytes())
    }

    pub fn has_released(&self, signal: i32) -> bool {
        self.read().is_ok_and(|record| record.released == signal)
    }

    /// Makes the thread stop by itself before its next guest instruction.
    pub fn summon(&self) {
        inbox::summon(self.process, self.tid);
    }

    pub fn summon_if_needed(&self) {
        if self.wants_interrupt || !self.uncaught.is_empty() {
            self.summon();
        }
    }

    /// Carries out a request such as `PTRACE_CONT`.
    pub fn resume(&mut self, request: u32, signal: i32) -> SysResult<()> {
        let control = self.control.get_or_insert_default();
        control.request = request;
        let control = *control;
        let is_at_own_stop = std::mem::take(&mut self.is_at_own_stop);
        if is_at_own_stop {
            let changed = self.take_changes();
            self.write(&StopRecord { control, signal, changed, is_answered: 1, ..self.read()? })?;
        }
        if request == libc::PTRACE_DETACH {
            for info in std::mem::take(&mut self.uncaught) {
                kernel::send_signal(self.process, self.tid, info.signal);
            }
            (self.record, self.control) = (None, None);
            return tracing::detach(self.tid);
        }
        // At a stop of the host's, the thread has not heard of the request.
        if is_at_own_stop {
            self.summon_if_needed()
        } else {
            self.summon()
        }
        tracing::resume(self.tid, 0)
    }

    /// If there are too many ranges, the last is widened to hold all that remain.
    fn take_changes(&mut self) -> [[u64; 2]; MAX_CHANGED_RANGES] {
        let (changed, everything) =
            (std::mem::take(&mut self.changed), GuestAddr(0)..GuestAddr(!0));
        let mut ranges = [[0; 2]; MAX_CHANGED_RANGES];
        for (index, part) in changed.parts(&everything).enumerate() {
            let [start, end] = &mut ranges[index.min(MAX_CHANGED_RANGES - 1)];
            (*start, *end) = (part.start.0, part.end.0.max(*end));
        }
        ranges
    }
}
