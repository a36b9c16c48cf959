//! Paths and descriptors: where a guest's path leads, and the way from a descriptor back to its
//! file.

pub mod busy;
pub mod sysroot;

use std::ffi::CString;
use std::os::fd::RawFd;

use super::sys::kernel::{self, SysResult};
use super::sys::user::c_string;

/// The link through which an open file can be opened again.
pub fn descriptor_link(descriptor: RawFd) -> CString {
    c_string(format!("/proc/thread-self/fd/{descriptor}"))
}

pub fn descriptor_path(descriptor: RawFd) -> SysResult<CString> {
    kernel::read_link(libc::AT_FDCWD, &descriptor_link(descriptor)).map(c_string)
}
