//! Which addresses are views of the same memory.
//!
//! CTR_EL0 tells the guest that its instruction cache is physically indexed, so `ic ivau` through
//! any view of a page must reach every view of it.

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use crate::address::{GuestAddr, GuestRange};

/// Memory that can be mapped more than once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemoryObject {
    File {
        device: u64,
        inode: u64,
    },
    SystemV(i32),
    /// Shared anonymous memory, by a number that the engine gives it.
    Anonymous(u64),
}

/// It stays true of both halves when a mapping is split.
#[derive(Clone, Copy, PartialEq, Eq)]
struct View {
    object: MemoryObject,
    /// Where the object's first byte would be.
    origin: GuestAddr,
    is_shared: bool,
}

#[derive(Default)]
pub struct Views {
    views: RangeMap<GuestAddr, View>,
    /// The origins of each object's views, worked out when a flush needs them.
    origins: FxHashMap<MemoryObject, Vec<GuestAddr>>,
    anonymous_objects: u64,
}

impl Views {
    /// With no object, the memory is anonymous and new.
    pub fn insert(
        &mut self,
        range: GuestRange,
        object: Option<MemoryObject>,
        offset: u64,
        is_shared: bool,
    ) {
        self.anonymous_objects += u64::from(object.is_none());
        let object = object.unwrap_or(MemoryObject::Anonymous(self.anonymous_objects));
        let origin = GuestAddr(range.start.0.wrapping_sub(offset));
        self.add(range, View { object, origin, is_shared });
    }

    fn add(&mut self, range: GuestRange, view: View) {
        if !range.is_empty() {
            self.views.insert(range, view);
            self.origins.remove(&view.object);
        }
    }

    /// `range` now shows what `source` does, as after `mremap`.
    pub fn copy(&mut self, source: GuestAddr, range: GuestRange) {
        if let Some(&view) = self.views.get(&source) {
            self.add(range.clone(), View { origin: view.origin + (range.start - source), ..view });
        }
    }

    pub fn remove(&mut self, range: GuestRange) {
        if !range.is_empty() && self.views.overlaps(&range) {
            self.views
                .overlapping(&range)
                .for_each(|(_, view)| _ = self.origins.remove(&view.object));
            self.views.remove(range);
        }
    }

    /// Adds the other addresses of the byte at `address`. Returns whether that is in a shared view.
    pub fn aliases(&mut self, address: GuestAddr, found: &mut Vec<GuestAddr>) -> bool {
        let Some(&View { object, origin, is_shared }) = self.views.get(&address) else {
            return false;
        };
        let origins = self.origins.entry(object).or_insert_with(|| {
            let views = self.views.iter().filter(|(_, view)| view.object == object);
            views.map(|(_, view)| view.origin).collect()
        });
        for &other in origins.iter().filter(|other| **other != origin) {
            let alias = other + (address - origin);
            let shows_it = |view: &View| view.object == object && view.origin == other;
            found.extend(self.views.get(&alias).is_some_and(shows_it).then_some(alias));
        }
        is_shared
    }

    /// Whether a write to `range`, which is one view, could be read at another address, or the
    /// reverse.
    pub fn has_alias(&self, range: &GuestRange) -> bool {
        let Some(view) = self.views.get(&range.start) else { return false };
        let own = range.start - view.origin..range.end - view.origin;
        self.views.iter().any(|(range, other)| {
            let overlaps =
                range.start - other.origin < own.end && own.start < range.end - other.origin;
            other.object == view.object
                && other.origin != view.origin
                && (view.is_shared || other.is_shared)
                && overlaps
        })
    }

    /// The parts of `range` that another process could write to.
    pub fn shared_parts(&self, range: &GuestRange) -> impl Iterator<Item = GuestRange> {
        let shared = self.views.overlapping(range).filter(|(_, view)| view.is_shared);
        shared.map(|(part, _)| part.start.max(range.start)..part.end.min(range.end))
    }
}
