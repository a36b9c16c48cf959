//! When the threads of a guest under `--weak-memory` reorder their accesses.
//!
//! Code that reorders is tens of times slower than ordinary code. A process that has one thread and
//! no shared memory never runs it, since nobody could see the difference. Any other process runs it
//! in *bursts*, and between them runs code that is *at rest*. Both are measured in CPU time, and a
//! rest is half as long as a burst, so a long job takes about three times as long as at rest.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Engine;
use super::regions::Regions;
use crate::address::GuestRange;
use crate::host::context::cpu_time;
use crate::weak::{Hold, Shared};

/// Long enough for the whole of most test programs.
const FIRST_BURST: Duration = Duration::from_millis(500);
const BURST: Duration = Duration::from_millis(20);
const REST: Duration = Duration::from_millis(10);

pub struct Reordering {
    pub shared: &'static Shared,
    has_shared_memory: AtomicBool,
    has_had_company: AtomicBool,
}

impl Reordering {
    pub fn new(seed: u64) -> Self {
        Self {
            shared: Box::leak(Box::new(Shared::new(seed))),
            has_shared_memory: false.into(),
            has_had_company: false.into(),
        }
    }

    fn begin_burst(&self, regions: &mut Regions, length: Duration) {
        if !self.shared.reorders() {
            self.shared.turn(|| regions.threads.send_out());
        }
        self.shared.plan_turn(Some(cpu_time() + length));
    }

    /// The process has a new thread or new shared memory, whose first steps are worth a burst.
    pub fn note_company(&self, regions: &mut Regions) {
        if !self.has_had_company.swap(true, Relaxed) {
            self.begin_burst(regions, FIRST_BURST);
        } else if !self.shared.reorders() {
            self.begin_burst(regions, BURST);
        }
    }

    /// A view of a file or of shared memory has been mapped.
    pub fn note_view(&self, regions: &mut Regions, range: &GuestRange) {
        let is_shared = regions.changes.views.shared_parts(range).next().is_some();
        if is_shared && !self.has_shared_memory.swap(true, Relaxed) {
            self.note_company(regions);
        }
        if self.has_shared_memory.load(Relaxed)
            && regions.changes.views.has_alias(range)
            && self.shared.note_aliases()
        {
            let _hold = self.shared.hold();
            regions.threads.send_out();
        }
    }

    /// Begins or ends a burst, if that is due.
    pub fn take_turn(&self, regions: &mut Regions) {
        let (shared, is_due) = (self.shared, self.shared.is_turn_due(cpu_time));
        let is_demanded = shared.take_demand();
        if is_due && shared.reorders() {
            shared.turn(|| regions.threads.send_out());
            let has_company = regions.threads.count() > 1 || self.has_shared_memory.load(Relaxed);
            shared.plan_turn(has_company.then(|| cpu_time() + REST));
        } else if (is_due || is_demanded) && !shared.reorders() {
            self.begin_burst(regions, BURST);
        }
    }

    /// A child's CPU time starts from zero.
    pub fn forked(&self, regions: &mut Regions) {
        self.shared.forked();
        self.has_had_company.store(false, Relaxed);
        if self.has_shared_memory.load(Relaxed) {
            self.note_company(regions);
        } else {
            self.shared.plan_turn(self.shared.reorders().then_some(Duration::ZERO));
        }
    }
}

impl Engine {
    /// Under `--weak-memory`, puts a full barrier on every thread. No store is delayed while the
    /// result lives, so memory can be unmapped, protected or copied meanwhile.
    pub fn hold_stores(&self) -> Option<Hold> {
        let shared = self.reordering.as_ref()?.shared;
        let hold = shared.hold();
        if shared.reorders() {
            self.lock().threads.send_out();
        }
        Some(hold)
    }
}
