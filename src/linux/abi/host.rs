//! Every way in which a host's kernel interface differs from the guest's.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{CloneArgs, EpollEvent, SemaphoreSet, Stat};

#[cfg(target_arch = "x86_64")]
mod differences {
    use syscalls::Sysno;

    pub const FSTATAT: Sysno = Sysno::newfstatat;
    pub const O_LARGEFILE: u64 = 0o100000;
    /// `MAP_32BIT` and `MAP_ABOVE4G`, which mean nothing on arm64.
    pub const OWN_MAP_FLAGS: i32 = 0xc0;
    /// The position of `child_tid` among the arguments of `clone`.
    pub const CLONE_CHILD_TID: usize = 3;
    /// The positions of `sem_ctime` and `sem_nsems` in `semid64_ds`, in words.
    pub const SEMAPHORE_WORDS: [usize; 2] = [8, 10];
}

#[cfg(target_arch = "aarch64")]
mod differences {
    use syscalls::Sysno;

    pub const FSTATAT: Sysno = Sysno::fstatat;
    pub const O_LARGEFILE: u64 = crate::linux::abi::O_LARGEFILE;
    pub const OWN_MAP_FLAGS: i32 = 0;
    pub const CLONE_CHILD_TID: usize = 4;
    pub const SEMAPHORE_WORDS: [usize; 2] = [7, 8];
}

pub use differences::OWN_MAP_FLAGS;

/// The host's syscalls under the guest's names.
#[allow(non_upper_case_globals)]
pub mod numbers {
    pub use syscalls::Sysno::*;
    pub const fstatat: syscalls::Sysno = super::differences::FSTATAT;
}

/// The open flags that differ, as the guest and as the host number them. Both use the same four
/// bits.
const OPEN_FLAGS: [(u64, u64); 4] = [
    (super::O_DIRECTORY, libc::O_DIRECTORY as u64),
    (super::O_NOFOLLOW, libc::O_NOFOLLOW as u64),
    (super::O_DIRECT, libc::O_DIRECT as u64),
    (super::O_LARGEFILE, differences::O_LARGEFILE),
];

pub fn open_flags_to_host(flags: u64) -> u64 {
    move_bits(flags, OPEN_FLAGS)
}

pub fn open_flags_to_guest(flags: u64) -> u64 {
    move_bits(flags, OPEN_FLAGS.map(|(guest, host)| (host, guest)))
}

fn move_bits(flags: u64, moves: [(u64, u64); 4]) -> u64 {
    let others = moves.iter().fold(flags, |rest, (from, _)| rest & !from);
    moves.iter().filter(|(from, _)| flags & from != 0).fold(others, |moved, (_, to)| moved | to)
}

/// The registers of a `clone` with neither stack nor TLS.
pub fn clone_registers(args: &CloneArgs) -> [u64; 6] {
    let mut registers = [args.flags | args.exit_signal, 0, args.parent_tid, 0, 0, 0];
    registers[differences::CLONE_CHILD_TID] = args.child_tid;
    registers
}

impl From<libc::stat> for Stat {
    #[allow(clippy::unnecessary_cast, reason = "the widths depend on the host")]
    fn from(host: libc::stat) -> Self {
        Self {
            st_dev: host.st_dev,
            st_ino: host.st_ino,
            st_mode: host.st_mode,
            st_nlink: host.st_nlink as u32,
            st_uid: host.st_uid,
            st_gid: host.st_gid,
            st_rdev: host.st_rdev,
            st_size: host.st_size,
            st_blksize: host.st_blksize as i32,
            st_blocks: host.st_blocks,
            st_atime: [host.st_atime, host.st_atime_nsec],
            st_mtime: [host.st_mtime, host.st_mtime_nsec],
            st_ctime: [host.st_ctime, host.st_ctime_nsec],
            ..Self::default()
        }
    }
}

/// The host's `epoll_event`, which x86-64 packs.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct HostEpollEvent {
    events: u32,
    padding: [u8; size_of::<libc::epoll_event>() - size_of::<u32>() - size_of::<u64>()],
    data: [u8; 8],
}

impl From<HostEpollEvent> for EpollEvent {
    fn from(host: HostEpollEvent) -> Self {
        Self { events: host.events, padding: 0, data: u64::from_ne_bytes(host.data) }
    }
}

impl From<EpollEvent> for HostEpollEvent {
    fn from(guest: EpollEvent) -> Self {
        Self { events: guest.events, padding: [0; _], data: guest.data.to_ne_bytes() }
    }
}

/// Room for any host's `semid64_ds`. It starts as the guest's does, up to `sem_otime`.
pub type HostSemaphoreSet = [u64; 13];

impl From<HostSemaphoreSet> for SemaphoreSet {
    fn from(host: HostSemaphoreSet) -> Self {
        let [changed, count] = differences::SEMAPHORE_WORDS.map(|word| host[word]);
        let sem_perm = std::array::from_fn(|word| host[word]);
        Self {
            sem_perm,
            sem_otime: host[6] as i64,
            sem_ctime: changed as i64,
            sem_nsems: count,
            unused: [0; 2],
        }
    }
}
