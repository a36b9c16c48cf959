//! Chaining: a direct branch goes straight to its target's code while that can run.

use super::memory::LinkField;
use super::{CodeCache, EntryId, RegionId};
use crate::address::HostAddr;

/// A direct branch, in the list of those with the same target.
#[derive(Clone, Copy)]
pub struct Link {
    field: LinkField,
    stub: HostAddr,
    aimed_at: HostAddr,
    owner: RegionId,
    target: EntryId,
    previous: Option<u32>,
}

impl CodeCache {
    pub(super) fn add_link(
        &mut self,
        owner: RegionId,
        field: LinkField,
        stub: HostAddr,
        target: EntryId,
    ) {
        let previous =
            self.entries.values[target.0 as usize].last_link.replace(self.links.len() as u32);
        self.links.push(Link { field, stub, aimed_at: stub, owner, target, previous });
    }

    /// Brings the branches to an entry up to date, and drops those of dead regions from its list.
    pub(super) fn aim_links_to(&mut self, entry: EntryId) {
        let mut next = self.entries.values[entry.0 as usize].last_link.take();
        while let Some(index) = next {
            let Link { owner, previous, .. } = self.links[index as usize];
            next = previous;
            if self.region(owner).is_dead {
                continue;
            }
            let head = &mut self.entries.values[entry.0 as usize].last_link;
            self.links[index as usize].previous = head.replace(index);
            // A hidden region's links are brought up to date when it is shown again.
            if self.region(owner).can_run() {
                self.aim(index);
            }
        }
    }

    pub(super) fn aim_links_from(&mut self, region: RegionId) {
        self.region(region).links.clone().for_each(|index| self.aim(index));
    }

    fn aim(&mut self, index: u32) {
        let Link { field, stub, aimed_at, owner, target, .. } = self.links[index as usize];
        let wanted = match self.runnable(&self.entries.values[target.0 as usize]) {
            Some(region) if !self.region(owner).is_dead => region.code,
            _ => stub,
        };
        if wanted != aimed_at {
            self.links[index as usize].aimed_at = wanted;
            self.memory.patch(field, wanted, stub);
        }
    }
}
