//! Enters and patches translated code on an arm64 machine.

#![allow(unsafe_code)]

mod routines;

use std::arch::asm;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release};

pub use self::routines::assemble_routines;

use super::assembler::WORD_BYTES;
use super::word::{Word, fits, word};
use crate::address::{GuestAddr, HostAddr};
use crate::host::code::{Relocation, Symbol};
use crate::host::context::Context;
use crate::ir::{FlagsForm, Mode};

/// How many bytes a guest call puts on the return stack: the guest's return address, then the
/// host's.
const RETURN_ENTRY_BYTES: usize = 16;

/// `adrp` counts in 4 KiB, whatever the size of the host's pages.
const PAGE_SHIFT: u32 = 12;

/// Runs translated code until it traps. The guest's state is in the context before and after.
///
/// # Safety
/// `context` is the calling thread's own and is set up for `mode`, and `code` is the entry of a
/// region of that mode.
pub unsafe fn enter(context: *mut Context, code: HostAddr, mode: Mode) {
    // SAFETY: by the contract. The routine keeps to the procedure call standard, and dbt's own FPCR
    // is the default.
    unsafe {
        let enter: unsafe extern "C" fn(*mut Context, usize) =
            std::mem::transmute((*context).routines.enter);
        if mode != Mode::DEFAULT {
            asm!("msr fpcr, {}", in(reg) u64::from(mode.fpcr()), options(nomem, nostack));
        }
        enter(context, code.0);
        if (*context).key_bits != Mode::DEFAULT.key_bits() {
            asm!("msr fpcr, xzr", options(nomem, nostack));
        }
    }
}

/// The host's flags are the guest's, whatever set them.
pub fn saved_flags(nzcv: u64, _: FlagsForm) -> u64 {
    nzcv
}

/// The host ignores a tag just as the guest does.
pub fn may_be_due_to_tag(_code: i32, _: GuestAddr) -> bool {
    false
}

/// Pushes an entry that leads to `routine` if a return should happen to match it.
///
/// # Safety
/// `context` is the calling thread's own, its code is not running, and its return stack has room.
pub unsafe fn push_return(context: *mut Context, routine: usize) {
    // SAFETY: by the contract.
    unsafe {
        (*context).return_stack -= RETURN_ENTRY_BYTES;
        *((*context).return_stack as *mut [usize; 2]) = [0, routine];
    }
}

/// Fills in a relocation of code that will run at `base`. Returns false if `target` is out of
/// reach.
#[must_use]
pub fn relocate(code: &mut [u8], base: usize, relocation: &Relocation, target: usize) -> bool {
    let offset = relocation.offset as usize;
    let pages = (target >> PAGE_SHIFT).wrapping_sub((base + offset) >> PAGE_SHIFT) as i64;
    let words = code[offset..].as_chunks_mut::<WORD_BYTES>().0;
    let read = |bytes: [u8; WORD_BYTES]| Word(u32::from_le_bytes(bytes));
    words[0] = read(words[0]).pc_relative(pages as i32).0.to_le_bytes();
    if let Symbol::Counter(_) | Symbol::Votes(_) = relocation.symbol {
        words[1] = read(words[1]).imm12(target as u32).0.to_le_bytes();
    }
    fits(pages, 21)
}

/// The word that points the link at `field`, which now holds `old`, to `target`, if that is within
/// reach.
pub fn link_word(old: u32, field: HostAddr, target: HostAddr) -> Option<u32> {
    let words = target.0.wrapping_sub(field.0) as i64 / WORD_BYTES as i64;
    let is_call = old & word!(bl 0).0 == word!(bl 0).0;
    fits(words, 26).then(|| if is_call { word!(bl 0) } else { word!(b 0) }.imm26(words as i32).0)
}

pub const THUNK_BYTES: usize = 4;

/// Code for the place `at` that only jumps to `target`, if that is within reach.
pub fn thunk(at: HostAddr, target: HostAddr) -> Option<[u8; THUNK_BYTES]> {
    link_word(0, at, target).map(u32::to_le_bytes)
}

/// Points a link at `target` while other threads may be running it. Returns false if that is out of
/// reach.
///
/// # Safety
/// `field` is that of a link in writable code.
pub unsafe fn patch_link(field: HostAddr, target: HostAddr) -> bool {
    // SAFETY: by the contract. An instruction is aligned.
    let link = unsafe { AtomicU32::from_ptr(field.0 as *mut u32) };
    let Some(word) = link_word(link.load(Relaxed), field, target) else { return false };
    // A thread that follows the link and faults must find the target in the map of the code.
    link.store(word, Release);
    code_written(field, WORD_BYTES);
    true
}

/// Makes newly written code fit to run: cleans it from the data caches and drops it from every
/// instruction cache, as far as CTR_EL0 says that they need it. A thread discards what it has
/// already fetched as it next enters translated code.
pub fn code_written(start: HostAddr, length: usize) {
    const INSTRUCTION_LINE: u32 = 0;
    const DATA_LINE: u32 = 16;
    const NEEDS_NO_CLEANING: u64 = 1 << 28;
    const NEEDS_NO_INVALIDATION: u64 = 1 << 29;
    let cache_type: u64;
    // SAFETY: Linux lets a process read it.
    unsafe {
        asm!("mrs {}, ctr_el0", out(reg) cache_type, options(pure, nomem, nostack, preserves_flags))
    };
    let lines = |field: u32, needless: u64| {
        let bytes = WORD_BYTES << (cache_type >> field & 0xf);
        let end = if cache_type & needless == 0 { start.0 + length } else { 0 };
        (start.0 / bytes * bytes..end).step_by(bytes)
    };
    // SAFETY: cache upkeep changes no memory, and the lines are mapped.
    unsafe {
        for line in lines(DATA_LINE, NEEDS_NO_CLEANING) {
            asm!("dc cvau, {}", in(reg) line, options(nostack, preserves_flags));
        }
        asm!("dsb ish", options(nostack, preserves_flags));
        for line in lines(INSTRUCTION_LINE, NEEDS_NO_INVALIDATION) {
            asm!("ic ivau, {}", in(reg) line, options(nostack, preserves_flags));
        }
        asm!("dsb ish", "isb", options(nostack, preserves_flags));
    }
}
