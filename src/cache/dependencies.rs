//! Which regions were made from which guest code.

use std::collections::BTreeMap;

use super::RegionId;
use crate::address::{GuestAddr, GuestRange};

/// No host has smaller pages, so a bucket is always executable as a whole or not at all.
const BUCKET_BYTES: u64 = 4096;

/// Some code in one bucket, by its offsets there.
#[derive(Clone, Copy)]
struct Dependency {
    start: u16,
    end: u16,
    region: RegionId,
}

#[derive(Default)]
struct Bucket {
    dependencies: Vec<Dependency>,
    is_hidden: bool,
}

#[derive(Default)]
pub struct Dependencies(BTreeMap<GuestAddr, Bucket>);

/// The part of a range that lies in a bucket.
fn offsets_in(bucket: GuestAddr, range: &GuestRange) -> (u16, u16) {
    let offset = |address: GuestAddr| address.0.saturating_sub(bucket.0).min(BUCKET_BYTES) as u16;
    (offset(range.start), offset(range.end))
}

fn buckets_of(range: &GuestRange) -> GuestRange {
    range.start.align_down(BUCKET_BYTES)..range.end.max(range.start)
}

impl Dependencies {
    pub fn add(&mut self, sources: &[GuestRange], region: RegionId) {
        for range in sources {
            let mut bucket = range.start.align_down(BUCKET_BYTES);
            while bucket < range.end {
                let (start, end) = offsets_in(bucket, range);
                let dependency = Dependency { start, end, region };
                self.0.entry(bucket).or_default().dependencies.push(dependency);
                bucket = bucket + BUCKET_BYTES;
            }
        }
    }

    /// Moves the regions that depend on `range` to `taken`. Dead ones are dropped on the way.
    pub fn take(
        &mut self,
        range: &GuestRange,
        is_dead: impl Fn(RegionId) -> bool,
        taken: &mut Vec<RegionId>,
    ) {
        let emptied = self.0.extract_if(buckets_of(range), |address, bucket| {
            let (start, end) = offsets_in(*address, range);
            bucket.dependencies.retain(|dependency| {
                let overlaps = dependency.start < end && start < dependency.end;
                taken.extend(overlaps.then_some(dependency.region));
                !overlaps && !is_dead(dependency.region)
            });
            bucket.dependencies.is_empty()
        });
        emptied.for_each(drop);
    }

    /// Hides or shows the buckets of `range`, and visits each dependency of those that change.
    pub fn set_hidden(
        &mut self,
        range: &GuestRange,
        hidden: bool,
        mut visit: impl FnMut(RegionId),
    ) {
        for (_, bucket) in self.0.range_mut(buckets_of(range)) {
            if std::mem::replace(&mut bucket.is_hidden, hidden) != hidden {
                bucket.dependencies.iter().for_each(|dependency| visit(dependency.region));
            }
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
