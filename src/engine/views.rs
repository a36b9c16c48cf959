//! Which addresses are views of the same memory.
//!
//! CTR_EL0 tells the guest that its instruction cache is physically indexed, so `ic ivau` through
//! any view of a page must reach every view of it.

use std::collections::BTreeSet;
use std::ops::Range;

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

/// Each object's views, by the part of it that they show.
///
/// Those parts overlap freely, so their order alone would not tell where a search can begin. So
/// they are first grouped by the logarithm of their length, which bounds how far before an offset
/// a view that holds it can start.
#[derive(Default)]
struct Index(FxHashMap<MemoryObject, BTreeSet<Row>>);

/// A view's group, its offset in the object, and its address.
type Row = (u32, u64, GuestAddr);

impl Index {
    fn row(range: &GuestRange, view: &View) -> Row {
        ((range.end - range.start).ilog2(), range.start - view.origin, range.start)
    }

    fn insert(&mut self, (range, view): (&GuestRange, &View)) {
        self.0.entry(view.object).or_default().insert(Self::row(range, view));
    }

    fn remove(&mut self, (range, view): (&GuestRange, &View)) {
        let rows = self.0.entry(view.object).or_default();
        rows.remove(&Self::row(range, view));
        if rows.is_empty() {
            self.0.remove(&view.object);
        }
    }

    /// The addresses of all the views that show any of `part`, and of some that end just before it.
    fn near(&self, object: MemoryObject, part: Range<u64>) -> impl Iterator<Item = GuestAddr> {
        let (rows, lowest) = (&self.0[&object], GuestAddr(0));
        let group_from = move |least| rows.range((least, 0, lowest)..).next().map(|row| row.0);
        std::iter::successors(group_from(0), move |group| group_from(group + 1))
            .flat_map(move |group| {
                let earliest = part.start.saturating_sub(2 << group);
                rows.range((group, earliest, lowest)..(group, part.end, lowest))
            })
            .map(|row| row.2)
    }
}

#[derive(Default)]
pub struct Views {
    views: RangeMap<GuestAddr, View>,
    /// Made when it is first needed, which in most programs is never.
    index: Option<Index>,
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
            self.change(range, |views, range| views.insert(range, view));
        }
    }

    /// An edit can also split or join the views that touch `range`, so those are indexed again.
    fn change(
        &mut self,
        range: GuestRange,
        edit: impl FnOnce(&mut RangeMap<GuestAddr, View>, GuestRange),
    ) {
        let Some(index) = &mut self.index else { return edit(&mut self.views, range) };
        let touched = GuestAddr(range.start.0.saturating_sub(1))..range.end + 1;
        self.views.overlapping(&touched).for_each(|view| index.remove(view));
        edit(&mut self.views, range);
        self.views.overlapping(&touched).for_each(|view| index.insert(view));
    }

    /// `range` now shows what `source` does, as after `mremap`.
    pub fn copy(&mut self, source: GuestAddr, range: GuestRange) {
        if let Some(&view) = self.views.get(&source) {
            self.add(range.clone(), View { origin: view.origin + (range.start - source), ..view });
        }
    }

    pub fn remove(&mut self, range: GuestRange) {
        if !range.is_empty() && self.views.overlaps(&range) {
            self.change(range, RangeMap::remove);
        }
    }

    /// The other views of any of the memory that `range` shows through `own`.
    fn others(&mut self, range: GuestRange, own: View) -> impl Iterator<Item = View> {
        let views = &self.views;
        let index = self.index.get_or_insert_with(|| {
            let mut index = Index::default();
            views.iter().for_each(|view| index.insert(view));
            index
        });
        let (start, end) = (range.start - own.origin, range.end - own.origin);
        let near = index.near(own.object, start..end.max(start));
        near.filter_map(|address| views.get_key_value(&address))
            .filter(move |(range, other)| {
                other.origin != own.origin && start < range.end - other.origin
            })
            .map(|(_, other)| *other)
    }

    /// Adds the other addresses of the byte at `address`. Returns whether that is in a shared view.
    pub fn aliases(&mut self, address: GuestAddr, found: &mut Vec<GuestAddr>) -> bool {
        let Some(&own) = self.views.get(&address) else { return false };
        let others = self.others(address..address + 1, own);
        found.extend(others.map(|other| other.origin + (address - own.origin)));
        own.is_shared
    }

    /// Whether a write to `range`, which is one view, could be read at another address, or the
    /// reverse.
    pub fn has_alias(&mut self, range: &GuestRange) -> bool {
        let Some(&own) = self.views.get(&range.start) else { return false };
        self.others(range.clone(), own).any(|other| own.is_shared || other.is_shared)
    }

    /// The parts of `range` that another process could write to.
    pub fn shared_parts(&self, range: &GuestRange) -> impl Iterator<Item = GuestRange> {
        let shared = self.views.overlapping(range).filter(|(_, view)| view.is_shared);
        shared.map(|(part, _)| part.start.max(range.start)..part.end.min(range.end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_are_those_of_a_table_of_bytes() {
        const BYTES: u64 = 100;
        let (mut views, mut random) = (Views::default(), fastrand::Rng::with_seed(1));
        let mut shown = [None; BYTES as usize];
        for step in 0..5000 {
            let (start, id) = (random.u64(..BYTES), random.i32(0..3));
            let end = BYTES.min(start + 1 + (random.u64(..40) >> random.u32(..5)));
            // Views whose offset is their address join their neighbours.
            let offset = if random.bool() { start } else { random.u64(..30) };
            let range = GuestAddr(start)..GuestAddr(end);
            match id {
                0 => views.remove(range),
                _ => views.insert(range, Some(MemoryObject::SystemV(id)), offset, true),
            }
            for at in start..end {
                shown[at as usize] = (id != 0).then_some((id, offset + at - start));
            }
            if step > 20 {
                let (at, mut found) = (random.usize(..shown.len()), Vec::new());
                views.aliases(GuestAddr(at as u64), &mut found);
                found.sort();
                let is_alias = |other: &usize| *other != at && shown[*other] == shown[at];
                let expected = (0..shown.len()).filter(is_alias).filter(|_| shown[at].is_some());
                assert!(found.iter().map(|alias| alias.0 as usize).eq(expected));
            }
        }
    }

    #[test]
    fn a_search_looks_at_few_of_many_views() {
        let (mut views, object) = (Views::default(), MemoryObject::SystemV(1));
        for page in 0..2000 {
            let start = GuestAddr(page * 8192);
            views.insert(start..start + 4096, Some(object), page / 2 * 4096, true);
        }
        assert!(views.has_alias(&(GuestAddr(0)..GuestAddr(4096))));
        assert!(views.index.unwrap().near(object, 1 << 20..(1 << 20) + 1).count() <= 6);
    }
}
