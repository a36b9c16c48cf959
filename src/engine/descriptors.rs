//! What the engine does with descriptors that it does not own.

#![allow(unsafe_code)]

use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};

/// Lets `read` use one of the guest's descriptors as a file.
pub fn with_file<T>(descriptor: BorrowedFd, read: impl FnOnce(&File) -> T) -> T {
    // SAFETY: the descriptor is open, and is not closed here.
    read(&ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor.as_raw_fd()) }))
}

/// A forked daemon must not hold its caller's pipe open. The descriptor keeps its number, and takes
/// no more writes.
pub fn let_go(output: &File) {
    if let Ok(root) = File::open("/") {
        // SAFETY: both descriptors are ours.
        unsafe { libc::dup3(root.as_raw_fd(), output.as_raw_fd(), libc::O_CLOEXEC) };
    }
}
