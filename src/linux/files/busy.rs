//! ETXTBSY: a running program's file cannot be opened for writing.
//!
//! The host's kernel protects dbt's file, and not the guest's. So dbt puts a read lock on one byte
//! far beyond the end of the program's file, and looks for that lock when a guest opens an
//! executable file for writing. The lock belongs to an open file that only the pinned page of the
//! program keeps alive. It therefore needs no descriptor, is inherited by a fork, and ends with the
//! program.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};

use crate::linux::sys::kernel;

const LOCKED_BYTE: i64 = i64::MAX - 0xdb7;

/// Elsewhere a lock may cost a trip over the network, or may not outlast its descriptor.
const LOCAL_FILE_SYSTEMS: [i64; 5] = [
    libc::EXT4_SUPER_MAGIC,
    libc::XFS_SUPER_MAGIC,
    libc::BTRFS_SUPER_MAGIC,
    libc::F2FS_SUPER_MAGIC,
    libc::TMPFS_MAGIC,
];

fn is_local(descriptor: RawFd) -> bool {
    kernel::file_system(descriptor).is_ok_and(|kind| LOCAL_FILE_SYSTEMS.contains(&kind))
}

/// Opens the program's file again, with the lock. It is marked as running while the result is open
/// or mapped.
pub fn mark_running(program: RawFd) -> Option<File> {
    let link = is_local(program).then(|| super::descriptor_link(program))?;
    let file = kernel::open(libc::AT_FDCWD, &link, libc::O_RDONLY).ok()?;
    kernel::lock_byte(file.as_raw_fd(), libc::F_OFD_SETLK, libc::F_RDLCK, LOCKED_BYTE).ok()?;
    Some(file.into())
}

pub fn could_be_running(status: &libc::stat) -> bool {
    status.st_mode & libc::S_IFMT == libc::S_IFREG
        && status.st_mode & 0o111 != 0
        && status.st_size > 0
}

pub fn is_running(file: RawFd) -> bool {
    let find = || kernel::lock_byte(file, libc::F_OFD_GETLK, libc::F_WRLCK, LOCKED_BYTE);
    is_local(file)
        && find().is_ok_and(|lock| {
            i32::from(lock.l_type) == libc::F_RDLCK && lock.l_start == LOCKED_BYTE
        })
}
