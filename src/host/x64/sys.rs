//! The x86-64 half of `host::sys`.

use std::arch::{asm, global_asm};
use std::ffi::c_void;

use super::{CANCELLED, StackEntry};
use crate::address::HostAddr;

global_asm!(
    ".globl dbt_try_copy, dbt_try_compare_and_swap, dbt_copy_failed, dbt_signal_return",
    ".globl dbt_cancellable_syscall, dbt_syscall_check, dbt_syscall_done, dbt_syscall_cancelled",
    "dbt_try_copy:",
    // Most copies are a few words, and `rep movsb` is slow to start.
    "    mov rcx, rdx",
    "    test rcx, ~0x38",
    "    jnz 3f",
    "    jrcxz 4f",
    "2:  mov rax, [rsi + rcx - 8]",
    "    mov [rdi + rcx - 8], rax",
    "    sub ecx, 8",
    "    jnz 2b",
    "    jmp 4f",
    "3:  rep movsb",
    "4:  mov eax, 1",
    "    ret",
    "dbt_try_compare_and_swap:",
    "    mov rax, [rsi]",
    "    lock cmpxchg [rdi], rdx",
    "    mov [rsi], rax",
    "    jmp 4b",
    "dbt_copy_failed:",
    "    xor eax, eax",
    "    ret",
    "dbt_cancellable_syscall:",
    "    mov r11, rdi",
    "    mov rax, rsi",
    "    mov rdi, [rdx]",
    "    mov rsi, [rdx + 8]",
    "    mov r10, [rdx + 24]",
    "    mov r8, [rdx + 32]",
    "    mov r9, [rdx + 40]",
    "    mov rdx, [rdx + 16]",
    "dbt_syscall_check:",
    "    cmp byte ptr [r11], 0",
    "    jne dbt_syscall_cancelled",
    "    syscall",
    "dbt_syscall_done:",
    "    ret",
    "dbt_syscall_cancelled:",
    "    mov rax, {cancelled}",
    "    ret",
    "dbt_signal_return:",
    "    mov rax, {rt_sigreturn}",
    "    syscall",
    ".globl __clone3",
    "__clone3:",
    "    jmp {refuse_clone3}",
    refuse_clone3 = sym super::refuse_clone3,
    cancelled = const CANCELLED,
    rt_sigreturn = const libc::SYS_rt_sigreturn,
);

pub fn context_pc(context: &libc::ucontext_t) -> HostAddr {
    HostAddr(context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize)
}

pub fn set_context_pc(context: &mut libc::ucontext_t, pc: HostAddr) {
    context.uc_mcontext.gregs[libc::REG_RIP as usize] = pc.0 as i64;
}

/// Leaves the current stack for good. What it holds stays valid.
///
/// # Safety
/// `top` is the aligned end of an unused stack, and `entry` can be called with `data`.
pub unsafe fn switch_stack(top: *mut u8, entry: StackEntry, data: *mut c_void) -> ! {
    // SAFETY: by the contract above. The 128 bytes are the red zone.
    unsafe {
        asm!(
            "lea rsi, [rsp - 128]",
            "mov rsp, rdx",
            "call rax",
            in("rdi") data, in("rdx") top, in("rax") entry,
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
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rsi, rsp",
            "mov rsp, r12",
            "mov rdi, r14",
            "call r13",
            "2:",
            inlateout("rax") number => result,
            in("rdi") args[0], in("rsi") args[1], in("rdx") args[2],
            in("r10") args[3], in("r8") args[4],
            in("r12") top, in("r13") entry, in("r14") data,
            out("rcx") _, out("r11") _,
        );
    }
    result
}
