//! The arm64 half of `host::sys`.

use std::arch::{asm, global_asm};
use std::ffi::c_void;

use super::{CANCELLED, StackEntry};
use crate::address::HostAddr;

global_asm!(
    ".globl dbt_try_copy, dbt_try_compare_and_swap, dbt_copy_failed, dbt_signal_return",
    ".globl dbt_cancellable_syscall, dbt_syscall_check, dbt_syscall_done, dbt_syscall_cancelled",
    ".balign 4",
    "dbt_try_copy:",
    "1:  cmp x2, #8",
    "    b.lo 2f",
    "    ldr x3, [x1], #8",
    "    str x3, [x0], #8",
    "    sub x2, x2, #8",
    "    b 1b",
    "2:  cbz x2, 3f",
    "    ldrb w3, [x1], #1",
    "    strb w3, [x0], #1",
    "    sub x2, x2, #1",
    "    b 2b",
    "3:  mov w0, #1",
    "    ret",
    // If the comparison fails, this stores the old value again. So it faults on read-only memory
    // either way, as x86's does.
    "dbt_try_compare_and_swap:",
    "    ldr x3, [x1]",
    "    dmb ish",
    "5:  ldxr x4, [x0]",
    "    cmp x4, x3",
    "    csel x5, x2, x4, eq",
    "    stxr w6, x5, [x0]",
    "    cbnz w6, 5b",
    "    dmb ish",
    "    str x4, [x1]",
    "    b 3b",
    "dbt_copy_failed:",
    "    mov w0, #0",
    "    ret",
    "dbt_cancellable_syscall:",
    "    mov x9, x0",
    "    mov x8, x1",
    "    ldp x0, x1, [x2]",
    "    ldp x4, x5, [x2, #32]",
    "    ldp x2, x3, [x2, #16]",
    "dbt_syscall_check:",
    "    ldrb w10, [x9]",
    "    cbnz w10, 4f",
    "    svc #0",
    "dbt_syscall_done:",
    "    ret",
    "dbt_syscall_cancelled:",
    "4:  mov x0, #{cancelled}",
    "    ret",
    "dbt_signal_return:",
    "    mov x8, #{rt_sigreturn}",
    "    svc #0",
    ".globl __clone3",
    "__clone3:",
    "    b {refuse_clone3}",
    refuse_clone3 = sym super::refuse_clone3,
    cancelled = const CANCELLED,
    rt_sigreturn = const libc::SYS_rt_sigreturn,
);

pub fn context_pc(context: &libc::ucontext_t) -> HostAddr {
    HostAddr(context.uc_mcontext.pc as usize)
}

pub fn set_context_pc(context: &mut libc::ucontext_t, pc: HostAddr) {
    context.uc_mcontext.pc = pc.0 as u64;
}

/// Leaves the current stack for good. What it holds stays valid.
///
/// # Safety
/// `top` is the aligned end of an unused stack, and `entry` can be called with `data`.
pub unsafe fn switch_stack(top: *mut u8, entry: StackEntry, data: *mut c_void) -> ! {
    // SAFETY: by the contract above.
    unsafe {
        asm!(
            "mov x1, sp",
            "mov sp, x2",
            "blr x3",
            in("x0") data, in("x2") top, in("x3") entry,
            options(noreturn),
        )
    }
}

/// Makes a `clone` or `clone3` call whose child shares memory, and goes straight to `entry` on
/// another stack.
///
/// # Safety
/// As for [`switch_stack`]. The call names no stack of its own, and every signal is blocked.
pub unsafe fn clone_onto_stack(
    number: u64,
    args: &[u64; 6],
    top: *mut u8,
    entry: StackEntry,
    data: *mut c_void,
) -> i64 {
    let result;
    // SAFETY: the child touches no memory before it has left the parent's stack.
    unsafe {
        asm!(
            "svc #0",
            "cbnz x0, 2f",
            "mov x1, sp",
            "mov sp, x9",
            "mov x0, x11",
            "blr x10",
            "2:",
            inlateout("x0") args[0] => result,
            in("x1") args[1], in("x2") args[2], in("x3") args[3], in("x4") args[4],
            in("x8") number, in("x9") top, in("x10") entry, in("x11") data,
        );
    }
    result
}
