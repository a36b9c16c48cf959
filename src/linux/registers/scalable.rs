//! The register set `NT_ARM_SVE`.
//!
//! The kernel shows only the V registers of a thread that has not used SVE lately. dbt always shows
//! the whole state, which every reader must accept, and takes either form.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{VectorRegisters, overwrite};
use crate::guest::model::CpuModel;
use crate::guest::scalable::{self, GRANULE_BYTES, Granules, VectorLength};
use crate::guest::state::CpuState;
use crate::linux::sys::kernel::{Errno, SysResult};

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

const fn set_bytes(length: VectorLength) -> usize {
    size_of::<Header>() + status_offset(length) + GRANULE_BYTES
}

/// SVE's state. It is all zeros on a CPU without SVE.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ScalableRegisters {
    /// In bytes, the thread's vector length and the longest that it can have.
    lengths: [u64; 2],
    /// As [`scalable::pack`] lays it out. The V registers in it do not count.
    image: [u8; VectorLength::LONGEST.image_bytes()],
}

impl ScalableRegisters {
    pub fn load(&mut self, state: &CpuState, granules: &Granules, cpu: &CpuModel) {
        let length = cpu.vector_length_in(state.mode());
        overwrite(&mut self.image, &scalable::pack(&state.v, granules, length));
        self.lengths = [length, cpu.longest_vectors].map(|each| each.bytes() as u64);
    }

    pub fn store(&self, state: &mut CpuState, granules: &mut Granules, cpu: &CpuModel) {
        let Ok([length, _]) = self.lengths() else { return };
        let length = length.min(cpu.longest_vectors);
        if length != cpu.vector_length_in(state.mode()) {
            state.vector_length = Some(length).filter(|length| *length != cpu.starting_length());
        }
        scalable::unpack(&self.image, &mut [0; 32], granules, length);
        scalable::truncate(granules, length);
    }

    /// Zeroes all but the V registers.
    pub fn clear(&mut self) {
        self.image.fill(0);
    }

    fn lengths(&self) -> SysResult<[VectorLength; 2]> {
        let lengths = self.lengths.map(|bytes| VectorLength::of_bytes(bytes as usize));
        Ok([lengths[0].ok_or(Errno::EINVAL)?, lengths[1].ok_or(Errno::EINVAL)?])
    }

    pub fn get(&self, vectors: &VectorRegisters) -> SysResult<Vec<u8>> {
        let [length, longest] = self.lengths()?;
        let header = Header {
            size: set_bytes(length) as u32,
            max_size: set_bytes(longest) as u32,
            vector_bytes: length.bytes() as u16,
            max_vector_bytes: longest.bytes() as u16,
            flags: HAS_SVE_FORM,
            reserved: 0,
        };
        let mut registers = self.image[..length.image_bytes()].to_vec();
        // The tracer may have changed the V registers through their own set.
        for (z, v) in registers.chunks_mut(length.bytes()).zip(&vectors.v) {
            z[..GRANULE_BYTES].copy_from_slice(v.as_bytes());
        }
        registers.resize(status_offset(length), 0);
        let status = [vectors.fpsr, vectors.fpcr, 0, 0];
        Ok([header.as_bytes(), &registers, status.as_bytes()].concat())
    }

    pub fn set(&mut self, vectors: &mut VectorRegisters, bytes: &[u8]) -> SysResult<()> {
        let [_, longest] = self.lengths()?;
        let (header, registers) = Header::read_from_prefix(bytes).or(Err(Errno::EINVAL))?;
        let asked = usize::from(header.vector_bytes);
        let (length, is_whole) =
            (VectorLength::at_most(asked).min(longest), header.flags & HAS_SVE_FORM != 0);
        if asked == 0 || !asked.is_multiple_of(GRANULE_BYTES) {
            return Err(Errno::EINVAL);
        } else if is_whole && !registers.is_empty() && asked != length.bytes() {
            return Err(Errno::EIO);
        }
        self.lengths[0] = length.bytes() as u64;
        self.clear();
        if !is_whole || registers.is_empty() {
            overwrite(vectors.as_mut_bytes(), registers);
            return Ok(());
        }
        overwrite(&mut self.image[..length.image_bytes()], registers);
        for (v, z) in vectors.v.iter_mut().zip(registers.chunks(length.bytes())) {
            overwrite(v.as_mut_bytes(), z);
        }
        let status = registers.get(status_offset(length)..).unwrap_or_default();
        if let Ok(([fpsr, fpcr], _)) = <[u32; 2]>::read_from_prefix(status) {
            (vectors.fpsr, vectors.fpcr) = (fpsr, fpcr);
        }
        Ok(())
    }
}
