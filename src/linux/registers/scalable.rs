//! The register set `NT_ARM_SVE`.
//!
//! The kernel shows only the V registers of a thread that has not used SVE lately. dbt always shows
//! the whole state, which every reader must accept, and takes either form.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::guest::scalable::{GRANULE_BYTES, VectorLength};
use crate::linux::sys::kernel::{Errno, SysResult};
use crate::linux::task::tracee::StopRecord;

const HAS_SVE_FORM: u16 = 1;

/// `struct user_sve_header`, which the registers follow.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    size: u32,
    max_size: u32,
    vector_bytes: u16,
    max_vector_bytes: u16,
    flags: u16,
    reserved: u16,
}

/// Where the FPSR and then the FPCR are, past the header.
const fn status_offset(length: VectorLength) -> usize {
    length.image_bytes().next_multiple_of(GRANULE_BYTES)
}

pub const fn set_bytes(length: VectorLength) -> usize {
    size_of::<Header>() + status_offset(length) + GRANULE_BYTES
}

/// The thread's length, and the longest that it can have.
fn lengths(record: &StopRecord) -> SysResult<[VectorLength; 2]> {
    let lengths = record.scalable.lengths.map(|bytes| VectorLength::of_bytes(bytes as usize));
    Ok([lengths[0].ok_or(Errno::EINVAL)?, lengths[1].ok_or(Errno::EINVAL)?])
}

pub fn get(record: &StopRecord) -> SysResult<Vec<u8>> {
    let [length, longest] = lengths(record)?;
    let header = Header {
        size: set_bytes(length) as u32,
        max_size: set_bytes(longest) as u32,
        vector_bytes: length.bytes() as u16,
        max_vector_bytes: longest.bytes() as u16,
        flags: HAS_SVE_FORM,
        reserved: 0,
    };
    let mut registers = record.scalable.image[..length.image_bytes()].to_vec();
    // The tracer may have changed the V registers through their own set.
    for (z, v) in registers.chunks_mut(length.bytes()).zip(&record.vectors.v) {
        z[..GRANULE_BYTES].copy_from_slice(v.as_bytes());
    }
    registers.resize(status_offset(length), 0);
    let status = [record.vectors.fpsr, record.vectors.fpcr, 0, 0];
    Ok([header.as_bytes(), &registers, status.as_bytes()].concat())
}

/// Copies as much as both have.
fn overwrite(to: &mut [u8], from: &[u8]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
}

pub fn set(record: &mut StopRecord, bytes: &[u8]) -> SysResult<()> {
    let [_, longest] = lengths(record)?;
    let (header, registers) = Header::read_from_prefix(bytes).or(Err(Errno::EINVAL))?;
    let asked = usize::from(header.vector_bytes);
    let (length, is_whole) =
        (VectorLength::at_most(asked).min(longest), header.flags & HAS_SVE_FORM != 0);
    if asked == 0 || !asked.is_multiple_of(GRANULE_BYTES) {
        return Err(Errno::EINVAL);
    } else if is_whole && !registers.is_empty() && asked != length.bytes() {
        return Err(Errno::EIO);
    }
    record.scalable.lengths[0] = length.bytes() as u32;
    record.scalable.image.fill(0);
    if !is_whole || registers.is_empty() {
        overwrite(record.vectors.as_mut_bytes(), registers);
        return Ok(());
    }
    overwrite(&mut record.scalable.image[..length.image_bytes()], registers);
    for (v, z) in record.vectors.v.iter_mut().zip(registers.chunks(length.bytes())) {
        overwrite(v.as_mut_bytes(), z);
    }
    let status = registers.get(status_offset(length)..).unwrap_or_default();
    if let Ok(([fpsr, fpcr], _)) = <[u32; 2]>::read_from_prefix(status) {
        (record.vectors.fpsr, record.vectors.fpcr) = (fpsr, fpcr);
    }
    Ok(())
}
