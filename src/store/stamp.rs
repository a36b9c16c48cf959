//! Tells that a file is unchanged, without reading it.
//!
//! A file's *stamp* is a hash of its device, inode, size, mtime and ctime. No program can set a
//! ctime back, so on an ordinary disk equal stamps mean equal contents. That is not so everywhere:
//! a tool that builds a file system image chooses every ctime, and two builds of it can agree in
//! all five fields. So a fact is noted under a stamp only where [`Stamp::sound`] gives one.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, StatxFlags};
use zerocopy::IntoBytes;

use super::name::Digest;
use crate::host::context::time_since_boot;

/// The kernel dates files by a clock that ticks at least 100 times a second.
const KERNEL_TICK: Duration = Duration::from_millis(20);
/// The tick of a file system that keeps no fractions of a second.
pub const COARSEST_TICK: Duration = Duration::from_secs(2);
/// A machine that booted earlier than this, in 2020, has no clock to tell its boots apart.
const EARLIEST_BOOT: u64 = 1_577_836_800;
/// Linux 6.8 added this id, which no later mount gets until the next boot.
const STATX_MNT_ID_UNIQUE: StatxFlags = StatxFlags::from_bits_retain(0x4000);

/// What a stamp is to vouch for.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// The digest of this part of a guest's file.
    Digest { offset: u64, bytes: u64 },
    /// That a file of code is whole, and can be mapped. This lasts until the next boot, since a
    /// crash can lose data that the file's times say was written.
    Seal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp(Digest);

#[derive(Clone, Copy, PartialEq, Eq)]
enum FileSystem {
    /// Every change goes through this kernel, which dates it.
    Disk,
    /// As a disk, except that a write through a shared mapping need not move the ctime.
    Memory,
    /// A server dates the changes, and can take a mapped file away.
    Network,
    /// It cannot change while it is mounted, and its times are whatever its maker chose.
    Image,
    Unknown,
}

impl FileSystem {
    fn of(file: &File) -> Self {
        const EXT4: u32 = 0xef53;
        const XFS: u32 = 0x5846_5342;
        const BTRFS: u32 = 0x9123_683e;
        const F2FS: u32 = 0xf2f5_2010;
        const ZFS: u32 = 0x2fc1_2fc1;
        const BCACHEFS: u32 = 0xca45_1a4e;
        const OVERLAY: u32 = 0x794c_7630;
        const TMPFS: u32 = 0x0102_1994;
        const NFS: u32 = 0x6969;
        const SQUASHFS: u32 = 0x7371_7368;
        const EROFS: u32 = 0xe0f5_e1e2;
        const ISO9660: u32 = 0x9660;
        match rustix::fs::fstatfs(file).map(|system| system.f_type as u32) {
            Ok(EXT4 | XFS | BTRFS | F2FS | ZFS | BCACHEFS | OVERLAY) => Self::Disk,
            Ok(TMPFS) => Self::Memory,
            Ok(NFS) => Self::Network,
            Ok(SQUASHFS | EROFS | ISO9660) => Self::Image,
            _ => Self::Unknown,
        }
    }
}

impl Stamp {
    pub fn key(self) -> Digest {
        self.0
    }

    /// The stamp that a file has on an ordinary disk.
    fn plain(file: &Metadata, purpose: Purpose) -> Self {
        let scope = match purpose {
            Purpose::Digest { offset, bytes } => [offset, bytes],
            Purpose::Seal => [boot_time(), 0],
        };
        let times = [[file.mtime(), file.mtime_nsec()], [file.ctime(), file.ctime_nsec()]];
        let [modified, changed] = times.map(|time| time.map(i64::cast_unsigned));
        let fields = [[file.dev(), file.ino()], [file.size(), 0], modified, changed, scope];
        Self(Digest::of(fields.as_bytes()))
    }

    /// A stamp that holds only while the file's mount lasts.
    fn bound_to_mount(self, file: &File) -> Option<Self> {
        let found = rustix::fs::statx(file, c"", AtFlags::EMPTY_PATH, STATX_MNT_ID_UNIQUE).ok()?;
        let (is_unique, boot) = (found.stx_mask & STATX_MNT_ID_UNIQUE.bits() != 0, boot_time());
        let fields = [self.0.0, found.stx_mnt_id.into(), boot.into()];
        (is_unique && boot >= EARLIEST_BOOT).then(|| Self(Digest::of(fields.as_bytes())))
    }

    /// A stamp that will differ after any change to the file, if there is such a stamp.
    pub fn sound(file: &File, metadata: &Metadata, purpose: Purpose) -> Option<Self> {
        let stamp = Self::plain(metadata, purpose);
        // Tools that build images give whole seconds, and the kernel's clock almost never does.
        let is_dated_by_clock = metadata.ctime_nsec() != 0;
        let may_last = match (FileSystem::of(file), purpose) {
            (FileSystem::Image, _) => return stamp.bound_to_mount(file),
            (FileSystem::Disk, _)
            | (FileSystem::Network, Purpose::Digest { .. })
            | (FileSystem::Memory, Purpose::Seal) => is_dated_by_clock,
            _ => return None,
        };
        // A second change within one tick could leave the times as they are. Code files are dated
        // back for this reason: any write to one then moves its mtime.
        let tick = if is_dated_by_clock { KERNEL_TICK } else { COARSEST_TICK };
        let (seconds, nanoseconds) = match purpose {
            Purpose::Digest { .. } => (metadata.ctime(), metadata.ctime_nsec()),
            Purpose::Seal => (metadata.mtime(), metadata.mtime_nsec()),
        };
        let has_settled = Duration::new(seconds.max(0) as u64, nanoseconds as u32) + tick <= now();
        // A file with no name is usually memory that its owner writes to directly.
        let stamp = Some(stamp).filter(|_| has_settled && metadata.nlink() > 0)?;
        if may_last { Some(stamp) } else { stamp.bound_to_mount(file) }
    }

    /// Finds what was noted under a file's stamp. If nothing was, gives the stamp to note it under.
    ///
    /// Only sound stamps are ever noted, so a hit on the plain one needs no look at the file
    /// system.
    pub fn recall<T>(
        file: &File,
        metadata: &Metadata,
        purpose: Purpose,
        look_up: impl Fn(Self) -> Option<T>,
    ) -> Result<T, Option<Self>> {
        let plain = Self::plain(metadata, purpose);
        look_up(plain).ok_or(()).or_else(|()| {
            let sound = Self::sound(file, metadata, purpose);
            sound.filter(|sound| *sound != plain).and_then(&look_up).ok_or(sound)
        })
    }
}

/// The time since the epoch.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// When the machine booted, in seconds since the epoch. Setting the clock changes it.
fn boot_time() -> u64 {
    now().saturating_sub(time_since_boot()).as_secs()
}
