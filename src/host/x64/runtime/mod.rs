//! Enters and patches translated code on an x86-64 machine.

#![allow(unsafe_code)]

mod routines;

use std::arch::asm;

pub use self::routines::assemble_routines;

use super::{flags_word, fpenv};
use crate::address::{GuestAddr, HostAddr};
use crate::host::code::Relocation;
use crate::host::context::Context;
use crate::ir::eval::NZCV_SHIFT;
use crate::ir::{FlagsForm, Mode};

/// How many bytes a guest call puts on the return stack.
const RETURN_ENTRY_BYTES: usize = 8;

/// Runs translated code until it traps. The guest's state is in the context before and after.
///
/// # Safety
/// `context` is the calling thread's own and is set up for `mode`, and `code` is the entry of a
/// region of that mode.
pub unsafe fn enter(context: *mut Context, code: HostAddr, mode: Mode) {
    // SAFETY: by the contract. The routine keeps to the System V convention.
    unsafe {
        let enter: unsafe extern "C" fn(*mut Context, usize) =
            std::mem::transmute((*context).routines.enter);
        (*context).flags = flags_word::home_form(((*context).cpu.nzcv >> NZCV_SHIFT) as u8);
        let mut mxcsr = fpenv::mxcsr(mode);
        asm!("ldmxcsr [{}]", in(reg) &raw const mxcsr, options(nostack, readonly));
        enter(context, code.0);
        asm!("stmxcsr [{}]", in(reg) &raw mut mxcsr, options(nostack));
        if (*context).key_bits != Mode::DEFAULT.key_bits() {
            asm!("ldmxcsr [{}]", in(reg) &fpenv::mxcsr(Mode::DEFAULT), options(nostack, readonly));
        }
        (*context).cpu.fpsr |= fpenv::raised_flags(mxcsr);
        (*context).cpu.nzcv = u64::from(flags_word::from_home((*context).flags)) << NZCV_SHIFT;
    }
}

/// NZCV, in bits 31 to 28, from the host's flags as a stopped thread saved them.
pub fn saved_flags(eflags: u64, form: FlagsForm) -> u64 {
    u64::from(flags_word::from_eflags(eflags, form)) << NZCV_SHIFT
}

/// Whether a fault may be at a tagged address, which Arm would accept. Most tags give an address
/// that x86-64 cannot form, and then no address is reported. With 5-level paging, 0xff gives the
/// kernel's.
pub fn may_be_due_to_tag(code: i32, address: GuestAddr) -> bool {
    code == libc::SI_KERNEL || address != address.untagged()
}

/// Pushes an entry that no return matches.
///
/// # Safety
/// `context` is the calling thread's own, its code is not running, and its return stack has room.
pub unsafe fn push_return(context: *mut Context, routine: usize) {
    // SAFETY: by the contract.
    unsafe {
        (*context).return_stack -= RETURN_ENTRY_BYTES;
        *((*context).return_stack as *mut usize) = routine;
    }
}

/// The displacement that takes a field at `field`, counted from `bias` bytes on, to `target`.
fn displacement(field: usize, bias: u8, target: usize) -> Option<i32> {
    i32::try_from(target.wrapping_sub(field + usize::from(bias)) as isize).ok()
}

/// Fills in a relocation of code that will run at `base`. Returns false if `target` is out of
/// reach.
#[must_use]
pub fn relocate(code: &mut [u8], base: usize, relocation: &Relocation, target: usize) -> bool {
    let offset = relocation.offset as usize;
    let distance = displacement(base + offset, relocation.bias, target);
    distance
        .inspect(|distance| code[offset..offset + 4].copy_from_slice(&distance.to_le_bytes()))
        .is_some()
}

/// The word that points the link at `field`, which now holds `_old`, to `target`, if that is within
/// reach.
pub fn link_word(_old: u32, field: HostAddr, target: HostAddr) -> Option<u32> {
    displacement(field.0, 4, target.0).map(i32::cast_unsigned)
}

pub const THUNK_BYTES: usize = 8;

/// Code for the place `at` that only jumps to `target`, if that is within reach.
pub fn thunk(at: HostAddr, target: HostAddr) -> Option<[u8; THUNK_BYTES]> {
    const JMP: u8 = 0xe9;
    const INT3: u8 = 0xcc;
    let [a, b, c, d] = link_word(0, at + 1, target)?.to_le_bytes();
    Some([JMP, a, b, c, d, INT3, INT3, INT3])
}

/// Points a link at `target` while other threads may be running it. Returns false if that is out of
/// reach.
///
/// # Safety
/// `field` is that of a link in writable code.
pub unsafe fn patch_link(field: HostAddr, target: HostAddr) -> bool {
    let Some(word) = link_word(0, field, target) else { return false };
    // SAFETY: the field lies within one fetch block, so one store changes it whole. It is not
    // aligned, which rules out Rust's atomics.
    unsafe {
        asm!("mov [{}], {:e}", in(reg) field.0, in(reg) word, options(nostack, preserves_flags))
    };
    true
}

/// Makes newly written code fit to run, which on x86 it already is.
pub fn code_written(_start: HostAddr, _length: usize) {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_fault_can_be_due_to_a_tag() {
        const SEGV_MAPERR: i32 = 1;
        assert!(may_be_due_to_tag(SEGV_MAPERR, GuestAddr(0xff00_0000_0040_0000)));
        assert!(may_be_due_to_tag(libc::SI_KERNEL, GuestAddr(0)));
        assert!(!may_be_due_to_tag(SEGV_MAPERR, GuestAddr(0x40_0000)));
    }
}
