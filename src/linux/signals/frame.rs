//! arm64's signal frame, and the alternate stack that it may go on.

use std::mem::offset_of;

use libc::{SS_DISABLE, SS_ONSTACK};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::address::GuestAddr;
use crate::guest::state::CpuState;
use crate::linux::abi::signal::{SigInfo, SigSet};
use crate::linux::abi::{MINSIGSTKSZ, SS_AUTODISARM};
use crate::linux::sys::kernel::{Errno, SysResult};
use crate::linux::sys::user;

/// The room for records at the end of a frame.
pub const RECORDS_BYTES: u64 = 4096;

/// A frame, the frame record above it and the most that aligning them can cost.
pub const FRAME_BYTES: u64 = size_of::<Frame>() as u64 + RECORDS_BYTES + 32;

/// The largest frame that the kernel accepts.
const MAX_FRAME_BYTES: u64 = 256 << 10;
pub const FPSIMD_MAGIC: u32 = 0x4650_8001;
pub const EXTRA_MAGIC: u32 = 0x4558_5401;
pub const ESR_MAGIC: u32 = 0x4553_5201;

/// The exception level and the interrupt masks, which are all zero in a process.
const PRIVILEGED_PSTATE_BITS: u64 = 0x3df;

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
    pub regs: [u64; 31],
    pub sp: u64,
    pub pc: u64,
    pub pstate: u64,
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

pub fn push(
    top: u64,
    state: &CpuState,
    info: &SigInfo,
    syndrome: Syndrome,
    around: Surroundings,
) -> SysResult<Pushed> {
    let frame_record = GuestAddr(top).offset(-16).align_down(16);
    let records = frame_record.offset(-(RECORDS_BYTES as i64));
    let start = records.offset(-(size_of::<Frame>() as i64));
    let frame = Frame {
        info: *info,
        uc_flags: 0,
        uc_link: 0,
        uc_stack: around.alt_stack,
        uc_sigmask: around.mask,
        unused: [0; _],
        fault_address: syndrome.address.0,
        regs: state.x,
        sp: state.sp,
        pc: state.pc.0,
        pstate: state.nzcv,
        padding: 0,
    };
    let head = RecordHead { magic: FPSIMD_MAGIC, size: size_of::<FpsimdRecord>() as u32 };
    let fpsimd =
        FpsimdRecord { head, fpsr: state.fpsr as u32, fpcr: state.fpcr as u32, vregs: state.v };
    let mut last_records = [EsrRecord::default(), EsrRecord::default()];
    if syndrome.esr != 0 {
        last_records[0] =
            EsrRecord { head: [ESR_MAGIC, size_of::<EsrRecord>() as u32], esr: syndrome.esr };
    }
    user::write(frame_record.untagged(), &state.x[29..])?;
    user::write(records.untagged() + size_of::<FpsimdRecord>() as u64, &last_records)?;
    user::write(records.untagged(), &fpsimd)?;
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
    pub fn restore(&self, state: &mut CpuState) -> SysResult<()> {
        let records = GuestAddr(state.sp) + size_of::<Self>() as u64;
        let fpsimd = match self.pstate & PRIVILEGED_PSTATE_BITS {
            0 => {
                find_fpsimd(records).and_then(|found| user::read::<FpsimdRecord>(found.untagged()))
            }
            _ => Err(Errno::EINVAL),
        };
        (state.x, state.sp, state.pc) = (self.regs, self.sp, GuestAddr(self.pc));
        (state.nzcv, state.exclusive_address) = (self.pstate, 0);
        if let Ok(record) = &fpsimd {
            (state.v, state.fpcr, state.fpsr) =
                (record.vregs, record.fpcr.into(), record.fpsr.into());
        }
        *state = std::mem::take(state).without_reserved_bits();
        fpsimd.map(drop)
    }
}

/// Checks the list of records that starts at `next`, and finds the one that must be there.
fn find_fpsimd(mut next: GuestAddr) -> SysResult<GuestAddr> {
    let (first, mut room, mut found, mut is_extended) = (next, RECORDS_BYTES, None, false);
    while room >= size_of::<RecordHead>() as u64 && next.0.is_multiple_of(16) {
        let RecordHead { magic, size } = user::read(next.untagged())?;
        let size = u64::from(size);
        match magic {
            _ if size > room => break,
            0 if size == 0 => return found.ok_or(Errno::EINVAL),
            FPSIMD_MAGIC if size == size_of::<FpsimdRecord>() as u64 && found.is_none() => {
                found = Some(next)
            }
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
    const RECORD_BYTES: u64 = 32;
    const TERMINATOR_BYTES: u64 = 16;
    let [_head, start, length] = user::read::<[u64; 3]>(record.untagged())?;
    let (start, length) = (GuestAddr(start), u64::from(length as u32));
    let is_valid = size >= RECORD_BYTES
        && size + TERMINATOR_BYTES <= room
        && user::read::<u64>(record.untagged() + size)? == 0
        && start == record + size + TERMINATOR_BYTES
        && length.is_multiple_of(16);
    if is_valid { Ok((start, length)) } else { Err(Errno::EINVAL) }
}
