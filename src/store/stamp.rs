//! Tells whether a file has changed, without reading it.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use xxhash_rust::xxh3::xxh3_128;
use zerocopy::IntoBytes;

use super::name::Digest;

/// The kernel dates files by a clock that ticks at least 100 times a second.
const KERNEL_TICK: Duration = Duration::from_millis(20);
/// Of a file system that keeps no fractions of a second.
pub const COARSEST_TICK: Duration = Duration::from_secs(2);

/// Differs after any change to the file, since no program can set a ctime back.
pub fn of(file: &Metadata) -> Digest {
    let times =
        [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()].map(i64::cast_unsigned);
    Digest(xxh3_128([[file.dev(), file.ino(), file.size(), 0], times].as_bytes()))
}

/// Whether a change from now on is sure to show. Within a tick of the last one it may get the same ctime, and a file
/// with no name is usually memory that its owner writes to directly.
pub fn is_reliable(file: &Metadata) -> bool {
    let tick = if file.ctime_nsec() == 0 { COARSEST_TICK } else { KERNEL_TICK };
    file.nlink() > 0
        && Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32) + tick < now()
}

/// A write through a shared mapping need not move the ctime of a file that is only in memory.
pub fn misses_mapped_writes(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC)
}

/// Since the epoch.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
