//! The options of `prctl` that the libc crate lacks on some host.

pub const PR_SVE_SET_VL: i32 = 50;
pub const PR_SVE_GET_VL: i32 = 51;
pub const PR_PAC_RESET_KEYS: i32 = 54;
pub const PR_SET_TAGGED_ADDR_CTRL: i32 = 55;
pub const PR_GET_TAGGED_ADDR_CTRL: i32 = 56;
pub const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
pub const PR_PAC_SET_ENABLED_KEYS: i32 = 60;
pub const PR_PAC_GET_ENABLED_KEYS: i32 = 61;
pub const PR_SME_SET_VL: i32 = 63;
pub const PR_SME_GET_VL: i32 = 64;
pub const PR_GET_SHADOW_STACK_STATUS: i32 = 74;
pub const PR_LOCK_SHADOW_STACK_STATUS: i32 = 76;
pub const PR_GET_AUXV: i32 = 0x4155_5856;

/// The argument of `PR_SET_TAGGED_ADDR_CTRL` that lets syscalls take tagged pointers.
pub const PR_TAGGED_ADDR_ENABLE: u64 = 1;
