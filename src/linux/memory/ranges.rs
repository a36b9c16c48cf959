//! A set of addresses, kept as the fewest ranges.

use std::collections::BTreeMap;

use crate::address::{GuestAddr, GuestRange};

#[derive(Clone, Default)]
pub struct RangeSet {
    /// The end of each range, keyed by its start. No two ranges touch.
    ends: BTreeMap<GuestAddr, GuestAddr>,
}

impl RangeSet {
    pub fn insert(&mut self, GuestRange { mut start, mut end }: GuestRange) {
        if start >= end {
            return;
        }
        while let Some((&from, &to)) =
            self.ends.range(..=end).next_back().filter(|&(_, &to)| to >= start)
        {
            self.ends.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        self.ends.insert(start, end);
    }

    pub fn remove(&mut self, range: GuestRange) {
        while let Some(found) = self.last_overlap(&range) {
            self.ends.remove(&found.start);
            let remains = [(found.start, range.start), (range.end, found.end)];
            self.ends.extend(remains.into_iter().filter(|(start, end)| start < end));
        }
    }

    pub fn contains(&self, address: GuestAddr) -> bool {
        self.overlaps(&(address..address + 1))
    }

    pub fn overlaps(&self, range: &GuestRange) -> bool {
        self.last_overlap(range).is_some()
    }

    /// The longest prefix of `range` that is wholly in the set.
    pub fn covered_start(&self, range: &GuestRange) -> GuestRange {
        let reach =
            self.ends.range(..=range.start).next_back().map_or(range.start, |(_, &end)| end);
        range.start..reach.min(range.end).max(range.start)
    }

    /// `range`, widened as far as the nearest address in the set on each side.
    pub fn with_adjacent_gaps(&self, range: &GuestRange) -> GuestRange {
        let below = self.ends.range(..range.start).next_back().map(|(_, &end)| end);
        let above = self.ends.range(range.end..).next().map(|(&start, _)| start);
        let end = if self.contains(range.end) { Some(range.end) } else { above };
        below.unwrap_or_default().min(range.start)..end.unwrap_or(GuestAddr(u64::MAX))
    }

    pub fn covers(&self, range: &GuestRange) -> bool {
        self.covered_start(range) == *range
    }

    /// The parts of `range` that are in the set, from the highest down.
    pub fn parts(&self, range: &GuestRange) -> impl Iterator<Item = GuestRange> {
        let GuestRange { start, end } = *range;
        let below_end = self.ends.range(..end).rev();
        below_end
            .map(move |(&from, &to)| from.max(start)..to.min(end))
            .take_while(|part| !part.is_empty())
    }

    /// The parts of `range` that are not in the set, from the highest down.
    pub fn gaps(&self, range: &GuestRange) -> impl Iterator<Item = GuestRange> {
        let parts = self.parts(range).chain([range.start..range.start]);
        let gaps =
            parts.scan(range.end, |top, part| Some(part.end..std::mem::replace(top, part.start)));
        gaps.filter(|gap| !gap.is_empty())
    }

    fn last_overlap(&self, range: &GuestRange) -> Option<GuestRange> {
        let (&start, &end) = self.ends.range(..range.end).next_back()?;
        (end > range.start && !range.is_empty()).then_some(start..end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_bitmap() {
        let bits = |range: &GuestRange| (1u64 << range.end.0) - (1 << range.start.0);
        let mut random = fastrand::Rng::with_seed(1);
        let (mut set, mut model) = (RangeSet::default(), 0u64);
        for step in 0..20_000 {
            let start = random.u64(0..48);
            let range = GuestAddr(start)..GuestAddr(start + random.u64(0..16));
            assert_eq!(
                set.parts(&range).map(|part| bits(&part)).sum::<u64>(),
                model & bits(&range)
            );
            assert_eq!(set.gaps(&range).map(|gap| bits(&gap)).sum::<u64>(), !model & bits(&range));

            assert_eq!(set.covers(&range), !model & bits(&range) == 0);
            assert_eq!(set.overlaps(&range), model & bits(&range) != 0);
            if step % 2 == 0 {
                model |= bits(&range);
                set.insert(range);
            } else {
                model &= !bits(&range);
                set.remove(range);
            }
            assert_eq!(set.ends.len() as u32, (model & !(model << 1)).count_ones());
        }
    }
}
