//! A debugger's breakpoints: a `brk` of dbt's own in place of the instruction.

use std::collections::BTreeMap;

use super::AddressSpace;
use crate::address::{GuestAddr, GuestRange};
use crate::linux::sys::user;

/// The immediate that tells dbt's `brk` from the guest's own.
pub const IMMEDIATE: u16 = 0x6462;

const INSTRUCTION: [u8; 4] = (0xd420_0000 | (IMMEDIATE as u32) << 5).to_le_bytes();

/// The instruction that each breakpoint has replaced.
///
/// An entry can outlive its `brk`, since a debugger does not clear the breakpoints of a library that
/// has been unloaded. So an entry counts only while the `brk` is still in memory.
#[derive(Default)]
pub struct Breakpoints(BTreeMap<GuestAddr, [u8; 4]>);

fn holds_brk(address: GuestAddr) -> bool {
    user::read(address) == Ok(INSTRUCTION)
}

impl Breakpoints {
    /// False if the guest has no memory at `address`.
    pub fn set(&mut self, space: &AddressSpace, address: GuestAddr) -> bool {
        self.clear(space, address);
        let original =
            user::read(address).ok().filter(|_| space.force_write(address, &INSTRUCTION));
        self.0.extend(original.map(|original| (address, original)));
        original.is_some()
    }

    pub fn clear(&mut self, space: &AddressSpace, address: GuestAddr) {
        if let Some(original) = self.0.remove(&address).filter(|_| holds_brk(address)) {
            space.force_write(address, &original);
        }
    }

    /// Clears the breakpoints that start in `range`, and returns their addresses.
    pub fn lift(&mut self, space: &AddressSpace, range: GuestRange) -> Vec<GuestAddr> {
        let is_lifted = |address: &GuestAddr| range.contains(address) && holds_brk(*address);
        let lifted: Vec<_> = self.0.keys().copied().filter(is_lifted).collect();
        lifted.iter().for_each(|&address| self.clear(space, address));
        lifted
    }

    pub fn put_back(&mut self, space: &AddressSpace, lifted: Vec<GuestAddr>) {
        lifted.into_iter().for_each(|address| _ = self.set(space, address));
    }

    /// Writes as [`AddressSpace::force_write`] does, but underneath any breakpoints, which stay.
    pub fn write(&mut self, space: &AddressSpace, start: GuestAddr, bytes: &[u8]) -> bool {
        let touched = start.align_down(INSTRUCTION.len() as u64)..start + bytes.len() as u64;
        let lifted = self.lift(space, touched);
        let is_written = space.force_write(start, bytes);
        self.put_back(space, lifted);
        is_written
    }

    /// Whether the guest's own code has a `brk` with dbt's immediate at `address`.
    pub fn is_guests_own(&self, address: GuestAddr) -> bool {
        holds_brk(address) && self.0.get(&address).is_none_or(|original| *original == INSTRUCTION)
    }

    /// Puts the guest's own instructions back in `bytes`, a copy of its memory at `start`.
    pub fn hide(&self, start: GuestAddr, bytes: &mut [u8]) {
        for (&address, original) in &self.0 {
            for (index, &byte) in original.iter().enumerate() {
                let place = bytes.get_mut((address + index as u64 - start) as usize);
                if let Some(place) = place.filter(|_| holds_brk(address)) {
                    *place = byte;
                }
            }
        }
    }
}
