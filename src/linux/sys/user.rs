//! Reads and writes through a guest's pointers. A bad pointer faults, and the signal handler turns
//! that into EFAULT.

use std::ffi::CString;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::kernel::{Errno, SysResult, page_size};
use crate::address::GuestAddr;
use crate::host::sys;

pub fn read_bytes(from: GuestAddr, bytes: &mut [u8]) -> SysResult<()> {
    // SAFETY: `bytes` is writable, and a fault on the guest's side is caught.
    unsafe { sys::try_copy(bytes.as_mut_ptr(), from.folded().0 as *const u8, bytes.len()) }
        .then_some(())
        .ok_or(Errno::EFAULT)
}

pub fn read<T: FromBytes + IntoBytes>(from: GuestAddr) -> SysResult<T> {
    let mut value = T::new_zeroed();
    read_bytes(from, value.as_mut_bytes())?;
    Ok(value)
}

pub fn read_array<T: FromBytes + IntoBytes>(from: GuestAddr, count: usize) -> SysResult<Vec<T>> {
    let mut values: Vec<_> = std::iter::repeat_with(T::new_zeroed).take(count).collect();
    read_bytes(from, values.as_mut_bytes()).map(|()| values)
}

/// Reads nothing through a null pointer.
pub fn read_optional<T: FromBytes + IntoBytes>(from: GuestAddr) -> SysResult<Option<T>> {
    (from.0 != 0).then(|| read(from)).transpose()
}

/// Reads a structure that grows with the kernel: missing fields are zero, and unknown ones must be.
pub fn read_extensible<T: FromBytes + IntoBytes>(
    from: GuestAddr,
    size: u64,
    first_size: u64,
) -> SysResult<T> {
    if size < first_size {
        return Err(Errno::EINVAL);
    }
    if size > page_size() {
        return Err(Errno::E2BIG);
    }
    let mut bytes = vec![0; size_of::<T>().max(size as usize)];
    read_bytes(from, &mut bytes[..size as usize])?;
    let (value, unknown) = T::read_from_prefix(&bytes).map_err(|_| Errno::EINVAL)?;
    if unknown.iter().all(|&byte| byte == 0) { Ok(value) } else { Err(Errno::E2BIG) }
}

pub fn write<T: IntoBytes + Immutable + ?Sized>(to: GuestAddr, value: &T) -> SysResult<()> {
    let bytes = value.as_bytes();
    // SAFETY: the guest named this memory as its own, and a fault is caught.
    unsafe { sys::try_copy(to.folded().0 as *mut u8, bytes.as_ptr(), bytes.len()) }
        .then_some(())
        .ok_or(Errno::EFAULT)
}

/// Writes nothing through a null pointer.
pub fn write_optional<T: IntoBytes + Immutable>(to: GuestAddr, value: &T) -> SysResult<()> {
    if to.0 == 0 { Ok(()) } else { write(to, value) }
}

/// Gives ENAMETOOLONG unless the string ends within `limit` bytes.
pub fn read_string(from: GuestAddr, limit: usize) -> SysResult<CString> {
    // An aligned chunk never reaches into the next page, which may be missing.
    const CHUNK: usize = 256;
    let mut text = Vec::new();
    while text.len() < limit {
        let next = from + text.len() as u64;
        let chunk = &mut [0; CHUNK][next.0 as usize % CHUNK..];
        read_bytes(next, chunk)?;
        let end = chunk.iter().position(|&byte| byte == 0);
        text.extend_from_slice(&chunk[..end.unwrap_or(chunk.len())]);
        if end.is_some() && text.len() < limit {
            return Ok(c_string(text));
        }
    }
    Err(Errno::ENAMETOOLONG)
}

pub fn read_path(from: GuestAddr) -> SysResult<CString> {
    read_string(from, libc::PATH_MAX as usize)
}

/// A C string of the bytes before the first zero.
pub fn c_string(bytes: impl Into<Vec<u8>>) -> CString {
    CString::new(bytes).unwrap_or_else(|error| {
        let end = error.nul_position();
        c_string(&error.into_vec()[..end])
    })
}
