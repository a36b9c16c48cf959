//! The constants and layouts of arm64 Linux that differ on some host, or that the libc crate lacks.

pub mod elf;
pub mod host;
pub mod prctl;
pub mod signal;

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const O_DIRECTORY: u64 = 0o40000;
pub const O_NOFOLLOW: u64 = 0o100000;
pub const O_DIRECT: u64 = 0o200000;
pub const O_LARGEFILE: u64 = 0o400000;

/// The end of a process's addresses.
pub const TASK_SIZE: u64 = 1 << 48;

pub const PROT_SEM: i32 = 0x8;
pub const MADV_GUARD_INSTALL: i32 = 102;

pub const AUDIT_ARCH_AARCH64: u32 = 0xc000_00b7;

pub const SA_RESTORER: u64 = 0x0400_0000;
pub const SS_AUTODISARM: i32 = 1 << 31;
pub const MINSIGSTKSZ: u64 = 5120;

pub const SEGV_MAPERR: i32 = 1;
pub const SEGV_ACCERR: i32 = 2;
pub const ILL_ILLOPC: i32 = 1;

pub const CLONE_CLEAR_SIGHAND: u64 = 1 << 32;

#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Stat {
    pub st_dev: u64,
    pub st_ino: u64,
    pub st_mode: u32,
    pub st_nlink: u32,
    pub st_uid: u32,
    pub st_gid: u32,
    pub st_rdev: u64,
    pub padding_1: u64,
    pub st_size: i64,
    pub st_blksize: i32,
    pub padding_2: i32,
    pub st_blocks: i64,
    pub st_atime: [i64; 2],
    pub st_mtime: [i64; 2],
    pub st_ctime: [i64; 2],
    pub unused: u64,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct EpollEvent {
    pub events: u32,
    pub padding: u32,
    pub data: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SemaphoreSet {
    pub sem_perm: [u64; 6],
    pub sem_otime: i64,
    pub sem_ctime: i64,
    pub sem_nsems: u64,
    pub unused: [u64; 2],
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct IoVector {
    pub iov_base: u64,
    pub iov_len: u64,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct MessageHeader {
    pub msg_name: u64,
    pub msg_namelen: u64,
    pub msg_iov: u64,
    pub msg_iovlen: u64,
    pub msg_control: u64,
    pub msg_controllen: u64,
    pub msg_flags: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct OpenHow {
    pub flags: u64,
    pub mode: u64,
    pub resolve: u64,
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct CloneArgs {
    pub flags: u64,
    pub pidfd: u64,
    pub child_tid: u64,
    pub parent_tid: u64,
    pub exit_signal: u64,
    pub stack: u64,
    pub stack_size: u64,
    pub tls: u64,
    pub set_tid: u64,
    pub set_tid_size: u64,
    pub cgroup: u64,
}

/// `struct new_utsname`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SystemNames {
    pub sysname: [u8; 65],
    pub nodename: [u8; 65],
    pub release: [u8; 65],
    pub version: [u8; 65],
    pub machine: [u8; 65],
    pub domainname: [u8; 65],
}
