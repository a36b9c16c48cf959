//! From a host pc to its region and that region's safepoints. It takes no lock, since signal
//! handlers use it.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::address::{GuestAddr, HostAddr};

/// Where one region's parts are, as offsets from the bases of its [`CodeMap`].
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Record {
    pub entry: u64,
    pub code: u32,
    pub code_bytes: u32,
    pub safepoints: u32,
    pub safepoint_bytes: u32,
    pub untags_addresses: u64,
}

/// An area of code and tables, and its records in the order of the code.
pub struct CodeMap {
    pub host_base: HostAddr,
    pub guest_base: GuestAddr,
    records: HostAddr,
    count: AtomicUsize,
}

pub struct Located<'a> {
    pub entry: GuestAddr,
    /// The pc's offset in the region's code.
    pub offset: u32,
    pub safepoints: &'a [u8],
    pub untags_addresses: bool,
}

impl CodeMap {
    /// # Safety
    /// `records` points to `count` records. They, and the tables that they point to, do not change
    /// while the map is being read.
    pub unsafe fn new(
        host_base: HostAddr,
        guest_base: GuestAddr,
        records: HostAddr,
        count: usize,
    ) -> Self {
        Self { host_base, guest_base, records, count: count.into() }
    }

    /// # Safety
    /// As for [`Self::new`].
    pub(super) unsafe fn set_count(&self, count: usize) {
        self.count.store(count, Ordering::Release);
    }

    pub fn records(&self) -> &[Record] {
        // SAFETY: by the contract of `new`.
        unsafe {
            std::slice::from_raw_parts(
                self.records.0 as *const Record,
                self.count.load(Ordering::Acquire),
            )
        }
    }

    pub fn locate(&self, pc: HostAddr) -> Option<Located<'_>> {
        let at = u32::try_from(pc.0.checked_sub(self.host_base.0)?).ok()?;
        let records = self.records();
        let record = records[..records.partition_point(|record| record.code <= at)].last()?;
        let table = (self.host_base + record.safepoints as usize).0 as *const u8;
        (at - record.code < record.code_bytes).then(|| Located {
            entry: self.guest_base + record.entry,
            offset: at - record.code,
            // SAFETY: by the contract of `new`.
            safepoints: unsafe {
                std::slice::from_raw_parts(table, record.safepoint_bytes as usize)
            },
            untags_addresses: record.untags_addresses != 0,
        })
    }
}
