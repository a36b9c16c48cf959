//! arm64's signal frame, and the alternate stack that it may go on.

use std::mem::offset_of;

use libc::{SS_DISABLE, SS_ONSTACK};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::scalable::{self, SVE_MAGIC};
use crate::address::GuestAddr;
use crate::guest::model::CpuModel;
use crate::guest::scalable::{Granules, VectorLength};
use crate::guest::state::CpuState;
use crate::linux::abi::signal::{SigInfo, SigSet};
use crate::linux::abi::{MINSIGSTKSZ, SS_AUTODISARM};
use crate::linux::registers::GeneralRegisters;
use crate::linux::sys::kernel::{Errno, SysResult};
use crate::linux::sys::user;

/// The room for records at the end of a frame.
pub const RECORDS_BYTES: u64 = 4096;

const EXTRA_RECORD_BYTES: usize = 32;
const TERMINATOR_BYTES: usize = 16;

/// The largest frame that the kernel accepts.
const MAX_FRAME_BYTES: u64 = 256 << 10;
pub const FPSIMD_MAGIC: u32 = 0x4650_8001;
pub const EXTRA_MAGIC: u32 = 0x4558_5401;
pub const ESR_MAGIC: u32 = 0x4553_5201;

/// `stack_t`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct AltStack {
    base: u64,
    flags: i32,
    padding: u32,
    size: u64,
}

impl AltStack {
    pub const DISABLED: Self = Self { base: 0, flags: SS_DISABLE, padding: 0, size: 0 };

    pub fn disarms_itself(&self) -> bool {
        self.flags & SS_AUTODISARM != 0
    }

    fn is_in_use(&self, sp: u64) -> bool {
        !self.disarms_itself() && sp > self.base && sp - self.base <= self.size
    }

    /// Where a handler that asks for this stack starts.
    pub fn top(&self, sp: u64) -> u64 {
        if self.size == 0 || self.is_in_use(sp) { sp } else { self.base.wrapping_add(self.size) }
    }

    /// The stack as `sigaltstack` reports it to a thread whose stack pointer is `sp`.
    pub fn seen_from(&self, sp: u64) -> Self {
        let state =
            if self.size == 0 { SS_DISABLE } else { i32::from(self.is_in_use(sp)) * SS_ONSTACK };
        Self { flags: state | self.flags & SS_AUTODISARM, ..*self }
    }

    pub fn replace(&mut self, new: Self, sp: u64) -> SysResult<()> {
        *self = match new.flags & !SS_AUTODISARM {
            _ if self.is_in_use(sp) => return Err(Errno::EPERM),
            SS_DISABLE => Self { flags: new.flags, ..Self::DISABLED },
            0 | SS_ONSTACK if new.size < MINSIGSTKSZ => return Err(Errno::ENOMEM),
            0 | SS_ONSTACK => Self { padding: 0, ..new },
            _ => return Err(Errno::EINVAL),
        };
        Ok(())
    }
}

/// `struct rt_sigframe`, without the records at its end.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Frame {
    pub info: SigInfo,
    pub uc_flags: u64,
    pub uc_link: u64,
    pub uc_stack: AltStack,
    pub uc_sigmask: SigSet,
    unused: [u64; 16],
    pub fault_address: u64,
    pub general: GeneralRegisters,
    padding: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RecordHead {
    magic: u32,
    size: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct FpsimdRecord {
    head: RecordHead,
    pub fpsr: u32,
    pub fpcr: u32,
    pub vregs: [u128; 32],
}

#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct EsrRecord {
    head: [u32; 2],
    pub esr: u64,
}

/// What the CPU tells of a fault.
#[derive(Clone, Copy, Default)]
pub struct Syndrome {
    pub address: GuestAddr,
    /// ESR_EL1, or zero if the frame is to have no record of it.
    pub esr: u64,
}

/// What a frame keeps besides the registers.
pub struct Surroundings {
    pub mask: SigSet,
    pub alt_stack: AltStack,
}

/// Where a new frame's parts are.
pub struct Pushed {
    pub info: u64,
    pub context: u64,
    pub frame_record: u64,
}

/// `AT_MINSIGSTKSZ`: the largest frame, the frame record above it, and the cost of aligning them.
pub fn most_bytes(cpu: &CpuModel) -> u64 {
    let fixed = size_of::<FpsimdRecord>()
        + size_of::<EsrRecord>()
        + EXTRA_RECORD_BYTES
        + 2 * TERMINATOR_BYTES;
    let records = RECORDS_BYTES.max((fixed + scalable::record_bytes(cpu.longest_vectors)) as u64);
    size_of::<Frame>() as u64 + records + 32
}

/// The list of records that ends at `end`, and where it starts. One that outgrows its room goes on
/// in extra space, which a record of its own names.
fn list_records(end: GuestAddr, state: &CpuState, esr: u64, sve: &[u8]) -> (GuestAddr, Vec<u8>) {
    let head = RecordHead { magic: FPSIMD_MAGIC, size: size_of::<FpsimdRecord>() as u32 };
    let fpsimd =
        FpsimdRecord { head, fpsr: state.fpsr as u32, fpcr: state.fpcr as u32, vregs: state.v };
    let syndrome = EsrRecord { head: [ESR_MAGIC, size_of::<EsrRecord>() as u32], esr };
    let mut list = [fpsimd.as_bytes(), if esr == 0 { &[] } else { syndrome.as_bytes() }].concat();
    let mut start = end.offset(-(RECORDS_BYTES as i64));
    let (before, rest) =
        (list.len() + EXTRA_RECORD_BYTES + TERMINATOR_BYTES, sve.len() + TERMINATOR_BYTES);
    if before + sve.len() > RECORDS_BYTES as usize {
        start = end.offset(-((before + rest) as i64));
        list.extend([EXTRA_MAGIC, EXTRA_RECORD_BYTES as u32].as_bytes());
        list.extend([start.0.wrapping_add(before as u64), rest as u64].as_bytes());
        list.resize(before, 0);
    }
    list.extend(sve);
    list.extend([0; TERMINATOR_BYTES]);
    (start, list)
}

pub fn push(
    top: u64,
    (state, granules): (&CpuState, &Granules),
    length: Option<VectorLength>,
    info: &SigInfo,
    syndrome: Syndrome,
    around: Surroundings,
) -> SysResult<Pushed> {
    let frame_record = GuestAddr(top).offset(-16).align_down(16);
    let sve = length.map(|length| scalable::record(&state.v, granules, length)).unwrap_or_default();
    let (records, list) = list_records(frame_record, state, syndrome.esr, &sve);
    let start = records.offset(-(size_of::<Frame>() as i64));
    let frame = Frame {
        info: *info,
        uc_flags: 0,
        uc_link: 0,
        uc_stack: around.alt_stack,
        uc_sigmask: around.mask,
        unused: [0; _],
        fault_address: syndrome.address.0,
        general: GeneralRegisters::of(state),
        padding: 0,
    };
    user::write(frame_record.untagged(), &state.x[29..])?;
    user::write(records.untagged(), &list[..])?;
    user::write(start.untagged(), &frame)?;
    Ok(Pushed {
        info: start.0,
        context: start.0 + offset_of!(Frame, uc_flags) as u64,
        frame_record: frame_record.0,
    })
}

/// Reads the frame that a handler returns through, which is at its stack pointer.
pub fn read(sp: u64) -> SysResult<Frame> {
    if sp.is_multiple_of(16) { user::read(GuestAddr(sp).untagged()) } else { Err(Errno::EINVAL) }
}

impl Frame {
    /// Loads the registers from this frame, which lies at `state.sp`. As in the kernel, the general
    /// registers are loaded even if the rest of the frame is then refused.
    pub fn restore(
        &self,
        (state, granules): (&mut CpuState, &mut Granules),
        cpu: &CpuModel,
        length: Option<VectorLength>,
    ) -> SysResult<()> {
        let records = GuestAddr(state.sp) + size_of::<Self>() as u64;
        let fpsimd = match self.general.is_unprivileged() {
            true => find_records(records).and_then(|(fpsimd, sve)| {
                if let Some(record) = sve {
                    scalable::restore(record.untagged(), granules, length.ok_or(Errno::EINVAL)?)?;
                }
                user::read::<FpsimdRecord>(fpsimd.untagged())
            }),
            false => Err(Errno::EINVAL),
        };
        self.general.store(state, cpu);
        state.exclusive_address = 0;
        if let Ok(record) = &fpsimd {
            (state.v, state.fpcr, state.fpsr) =
                (record.vregs, record.fpcr.into(), record.fpsr.into());
        }
        *state = std::mem::take(state).without_reserved_bits();
        fpsimd.map(drop)
    }
}

/// Checks the list of records that starts at `next`, and finds the one that must be there, and
/// SVE's.
fn find_records(mut next: GuestAddr) -> SysResult<(GuestAddr, Option<GuestAddr>)> {
    let mut sve = None;
    let (first, mut room, mut found, mut is_extended) = (next, RECORDS_BYTES, None, false);
    while room >= size_of::<RecordHead>() as u64 && next.0.is_multiple_of(16) {
        let RecordHead { magic, size } = user::read(next.untagged())?;
        let size = u64::from(size);
        match magic {
            _ if size > room => break,
            0 if size == 0 => return Ok((found.ok_or(Errno::EINVAL)?, sve)),
            FPSIMD_MAGIC if size == size_of::<FpsimdRecord>() as u64 && found.is_none() => {
                found = Some(next)
            }
            SVE_MAGIC if size > 0 && sve.is_none() => sve = Some(next),
            ESR_MAGIC if size > 0 => {}
            EXTRA_MAGIC if !is_extended => {
                (next, room) = extra_space(next, size, room)?;
                if next - first + room > MAX_FRAME_BYTES - size_of::<Frame>() as u64 {
                    break;
                }
                is_extended = true;
                continue;
            }
            _ => break,
        }
        (next, room) = (next + size, room - size);
    }
    Err(Errno::EINVAL)
}

/// The start and length of the further space that an `extra_context` record of `size` bytes names.
/// The record must end its list, and the space must follow at once.
fn extra_space(record: GuestAddr, size: u64, room: u64) -> SysResult<(GuestAddr, u64)> {
    let end = size + TERMINATOR_BYTES as u64;
    let [_head, start, length] = user::read::<[u64; 3]>(record.untagged())?;
    let (start, length) = (GuestAddr(start), u64::from(length as u32));
    let is_valid = size >= EXTRA_RECORD_BYTES as u64
        && end <= room
        && user::read::<u64>(record.untagged() + size)? == 0
        && start == record + end
        && length.is_multiple_of(16);
    if is_valid { Ok((start, length)) } else { Err(Errno::EINVAL) }
}
