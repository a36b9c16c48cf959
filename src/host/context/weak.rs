//! Joins translated code and the host's memory to the model of `--weak-memory`.

use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use super::Context;
use crate::address::GuestAddr;
use crate::host::sys;
use crate::ir::watch::{Event, LOADED_TIME};
use crate::weak;

unsafe extern "C" {
    /// Swaps `new` into a word that holds `*value`, and leaves the word's old contents in `*value`.
    /// A fault makes it return false, as it does [`sys::try_copy`].
    fn dbt_try_compare_and_swap(word: *mut u64, value: &mut u64, new: u64) -> bool;
}

pub struct HostMemory;

impl weak::Host for HostMemory {
    fn read(address: GuestAddr, length: usize) -> Option<u64> {
        let mut bytes = [0; size_of::<u64>()];
        let to = bytes[..length].as_mut_ptr();
        // SAFETY: the destination is ours, and a fault at the source only ends the copy.
        let is_read = unsafe { sys::try_copy(to, address.0 as *const u8, length) };
        fence(Acquire);
        is_read.then(|| u64::from_le_bytes(bytes))
    }

    fn compare_and_swap(address: GuestAddr, mut value: u64, new: u64) -> Option<u64> {
        // SAFETY: the guest has asked for a store to this word, and a fault only ends the call.
        unsafe { dbt_try_compare_and_swap(address.0 as *mut u64, &mut value, new) }.then_some(value)
    }

    fn cpu_time() -> Duration {
        super::cpu_time()
    }
}

/// Tells the thread's model of an event, whose operands are in [`Context::arguments`].
///
/// # Safety
/// `context` is the calling thread's own.
pub(super) unsafe fn serve(context: *mut Context, event: Event) {
    // SAFETY: other threads touch only the lookup table and the limits, which are atomics.
    let (thread, arguments, granules, poll_limit) = unsafe {
        (
            &mut (*context).weak,
            &mut (*context).arguments,
            &mut (*context).granules,
            &(*context).poll_limit,
        )
    };
    let thread = thread.as_mut().expect("only code for --weak-memory has events");
    let answer = thread.handle::<HostMemory>(event, arguments.map(|argument| argument as u64));
    (arguments[0], granules[LOADED_TIME]) = (answer.value.into(), answer.time.into());
    if thread.asks_for_turn {
        poll_limit.store(Context::STOP, SeqCst);
    }
}
