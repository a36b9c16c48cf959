//! A debugger's breakpoints: a `brk` of dbt's own in place of the instruction.

use std::collections::BTreeMap;

use super::AddressSpace;
use crate::address::GuestAddr;
use crate::linux::sys::user;

/// The immediate that tells dbt's `brk` from the guest's own.
pub const IMMEDIATE: u16 = 0x6462;

const INSTRUCTION: [u8; 4] = (0xd420_0000 | (IMMEDIATE as u32) << 5).to_le_bytes();

/// The instruction that each breakpoint has replaced.
#[derive(Default)]
pub struct Breakpoints(BTreeMap<GuestAddr, [u8; 4]>);

impl Breakpoints {
    /// False if the guest has no memory at `address`.
    pub fn set(&mut self, space: &AddressSpace, address: GuestAddr) -> bool {
        let original =
            user::read(address).ok().filter(|_| space.force_write(address, &INSTRUCTION));
        original.map(|original| self.0.entry(address).or_insert(original)).is_some()
    }

    pub fn clear(&mut self, space: &AddressSpace, address: GuestAddr) {
        if let Some(original) = self.0.remove(&address) {
            space.force_write(address, &original);
        }
    }

    pub fn addresses(&self) -> Vec<GuestAddr> {
        self.0.keys().copied().collect()
    }

    /// Puts the guest's own instructions back in `bytes`, a copy of its memory at `start`.
    pub fn hide(&self, start: GuestAddr, bytes: &mut [u8]) {
        for (&address, original) in &self.0 {
            for (index, &byte) in original.iter().enumerate() {
                if let Some(place) = bytes.get_mut((address + index as u64 - start) as usize) {
                    *place = byte;
                }
            }
        }
    }
}
