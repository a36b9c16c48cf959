//! The record of SVE's registers in a signal frame.
//!
//! The kernel leaves the registers out if the thread has not used them since its last syscall. dbt
//! does not track that, so it always writes them, which every reader must accept.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::address::GuestAddr;
use crate::guest::scalable::{self, Granules, VectorLength};
use crate::linux::sys::kernel::{Errno, SysResult};
use crate::linux::sys::user;

pub const SVE_MAGIC: u32 = 0x5356_4501;

/// `struct sve_context`, which the registers follow.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Head {
    magic: u32,
    size: u32,
    vector_bytes: u16,
    flags: u16,
    reserved: u32,
}

pub const fn record_bytes(length: VectorLength) -> usize {
    (size_of::<Head>() + length.image_bytes()).next_multiple_of(16)
}

pub fn record(v: &[u128; 32], granules: &Granules, length: VectorLength) -> Vec<u8> {
    let (size, vector_bytes) = (record_bytes(length), length.bytes() as u16);
    let head = Head { magic: SVE_MAGIC, size: size as u32, vector_bytes, flags: 0, reserved: 0 };
    let mut record = [head.as_bytes(), &scalable::pack(v, granules, length)].concat();
    record.resize(size, 0);
    record
}

/// Loads all but the V registers, which come from their own record. A record with no registers
/// leaves the zeros that every syscall does.
pub fn restore(record: GuestAddr, granules: &mut Granules, length: VectorLength) -> SysResult<()> {
    const STREAMING: u16 = 1;
    let head: Head = user::read(record)?;
    let registers = (head.size as usize).checked_sub(size_of::<Head>());
    match registers {
        _ if usize::from(head.vector_bytes) != length.bytes() || head.flags & STREAMING != 0 => {
            Err(Errno::EINVAL)
        }
        Some(0) => Ok(()),
        Some(room) if room >= length.image_bytes() => {
            let mut image = vec![0; length.image_bytes()];
            user::read_bytes(record + size_of::<Head>() as u64, &mut image)?;
            scalable::unpack(&image, &mut [0; 32], granules, length);
            Ok(())
        }
        Some(_) | None => Err(Errno::EINVAL),
    }
}
