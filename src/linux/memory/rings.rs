//! Where the guest has mapped each of its io_uring instances, so that dbt can read their queues.

use std::collections::BTreeMap;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::address::GuestAddr;
use crate::linux::sys::user;

/// The `mmap` offsets of the queues and of the submission entries.
const QUEUES_OFFSET: u64 = 0;
const ENTRIES_OFFSET: u64 = 0x1000_0000;
/// `IORING_SQ_NEED_WAKEUP`.
const NEED_WAKEUP: u32 = 1;

/// A ring's device and inode.
pub type RingId = (u64, u64);

/// `struct io_sqring_offsets`. The completion queue's has the same size and the same last field.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct QueueOffsets {
    pub head: u32,
    pub tail: u32,
    sizes: [u32; 2],
    flags: u32,
    dropped: u32,
    pub array: u32,
    reserved: u32,
    pub user_address: u64,
}

/// `struct io_uring_params`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RingParameters {
    pub submission_entries: u32,
    completion_entries: u32,
    pub flags: u32,
    polling: [u32; 2],
    pub features: u32,
    others: [u32; 4],
    pub submissions: QueueOffsets,
    pub completions: QueueOffsets,
}

#[derive(Clone, Copy)]
pub struct Ring {
    pub parameters: RingParameters,
    /// Whether the guest has asked for a kernel thread to poll the submission queue.
    pub is_polled: bool,
    pub queues: Option<GuestAddr>,
    pub entries: Option<GuestAddr>,
}

#[derive(Default)]
pub struct Rings(BTreeMap<RingId, Ring>);

impl Rings {
    /// `placed` holds the addresses of the queues and the entries, if the guest has provided them.
    pub fn add(&mut self, id: RingId, ring: Ring, placed: Option<[GuestAddr; 2]>) {
        self.0.insert(id, ring);
        if let Some([queues, entries]) = placed {
            self.note_mapping(id, QUEUES_OFFSET, queues);
            self.note_mapping(id, ENTRIES_OFFSET, entries);
        }
    }

    pub fn get(&self, id: RingId) -> Option<Ring> {
        self.0.get(&id).copied()
    }

    /// The guest has mapped part of a file, which may be a ring, at `start`.
    pub fn note_mapping(&mut self, id: RingId, offset: u64, start: GuestAddr) {
        let Some(ring) = self.0.get_mut(&id) else { return };
        if offset == ENTRIES_OFFSET {
            ring.entries = Some(start);
        } else if offset == QUEUES_OFFSET && ring.queues.replace(start).is_none() && ring.is_polled
        {
            // No thread polls. One that seems to be asleep makes the guest call `io_uring_enter`.
            let _ = user::write(start + ring.parameters.submissions.flags.into(), &NEED_WAKEUP);
        }
        // dbt does not see a ring being closed. It is forgotten when another takes its place.
        self.0.retain(|&other, ring| other == id || ring.entries != Some(start));
    }
}
