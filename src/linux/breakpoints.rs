//! A debugger's breakpoints: a `brk` of our own in place of the instruction.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use super::inspect::poke;
use super::user;
use crate::address::GuestAddr;

/// The immediate that tells our `brk` from the guest's own.
pub const IMMEDIATE: u16 = 0x6462;

const INSTRUCTION: [u8; 4] = (0xd420_0000 | (IMMEDIATE as u32) << 5).to_le_bytes();

/// The instruction that each has replaced.
fn replaced() -> MutexGuard<'static, BTreeMap<GuestAddr, [u8; 4]>> {
    static REPLACED: Mutex<BTreeMap<GuestAddr, [u8; 4]>> = Mutex::new(BTreeMap::new());
    super::lock(&REPLACED)
}

/// A thread that is about to run the instruction at `address` will reach [`super::Debugger::before_resume`] first.
/// False if the guest has no memory there.
pub fn set_breakpoint(address: GuestAddr) -> bool {
    let mut replaced = replaced();
    let original = user::read(address).ok().filter(|_| poke(address, &INSTRUCTION));
    original.map(|original| replaced.entry(address).or_insert(original)).is_some()
}

pub fn clear_breakpoint(address: GuestAddr) {
    if let Some(original) = replaced().remove(&address) {
        poke(address, &original);
    }
}

/// Puts the guest's own instructions back in a copy of its memory.
pub fn hide(start: GuestAddr, bytes: &mut [u8]) {
    for (&address, original) in replaced().iter() {
        for (index, &byte) in original.iter().enumerate() {
            bytes
                .get_mut((address + index as u64 - start) as usize)
                .into_iter()
                .for_each(|place| *place = byte);
        }
    }
}

/// Takes every breakpoint out while a process is made, because no debugger follows the child. `make` returns 0 in it.
pub fn lifted_for<E>(make: impl FnOnce() -> Result<u64, E>) -> Result<u64, E> {
    let lifted: Vec<_> = replaced().keys().copied().collect();
    lifted.iter().copied().for_each(clear_breakpoint);
    let result = make();
    if !matches!(result, Ok(0)) {
        lifted.into_iter().for_each(|address| _ = set_breakpoint(address));
    }
    result
}
