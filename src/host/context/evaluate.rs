//! The function that translated code calls for an operation that has no host instructions.

use super::{Context, clock, weak};
use crate::address::GuestAddr;
use crate::guest::lift;
use crate::host::sys;
use crate::ir::watch::Event;
use crate::ir::{Detail, Op, Opcode, Size, Type, eval};

/// Packs what [`evaluate`] must know of an operation into one register.
pub fn operation_word(op: &Op) -> u64 {
    let head = [op.opcode as u8, op.ty.lane() as u8, op.ty.width() as u8, 0];
    u64::from(u32::from_le_bytes(head)) | u64::from(op.detail) << 32
}

/// Computes an operation on [`Context::arguments`], for translated code.
///
/// # Safety
/// `context` is the calling thread's own.
pub unsafe extern "C" fn evaluate(context: *mut Context, operation: u64) {
    // Profilers read a clock in their inner loops, so that skips the set-up of the general case.
    if operation as u8 != Opcode::ReadClock as u8 {
        // SAFETY: by the same contract.
        return unsafe { evaluate_any(context, operation) };
    }
    // SAFETY: other threads touch only the lookup table, which this borrow leaves out.
    let argument = unsafe { &mut (*context).arguments[0] };
    *argument = clock::vdso_nanoseconds(*argument as i32).unwrap_or(u64::MAX).into();
}

/// # Safety
/// As for [`evaluate`].
#[inline(never)]
unsafe fn evaluate_any(context: *mut Context, operation: u64) {
    let [opcode, lane, width, ..] = operation.to_le_bytes().map(u32::from);
    if opcode == Opcode::Execute as u32
        && let Some(event) = Event::of_routine((operation >> 32) as u32)
    {
        // SAFETY: by the same contract.
        return unsafe { weak::serve(context, event) };
    }
    let ty = Type::vector(Size::unpack(lane), Size::unpack(width));
    let op = Op::new(Opcode::ALL[opcode as usize], ty, [], (operation >> 32) as u32);
    // SAFETY: other threads touch only the lookup table, which these borrows leave out.
    let (cpu, arguments, events) =
        unsafe { (&mut (*context).cpu, &mut (*context).arguments, &mut (*context).events) };
    events.evaluations += 1;
    let mut fpsr = cpu.fpsr as u32;
    arguments[0] = if op.opcode == Opcode::Execute {
        // SAFETY: as above.
        let granules = unsafe { &mut (*context).granules };
        let operands = arguments.map(|argument| argument as u64);
        lift::execute(op.detail, operands, granules, (cpu.fpcr as u32, &mut fpsr), &HostSystem)
            .into()
    } else {
        eval::evaluate(&op, *arguments, cpu.fpcr as u32, &mut fpsr)
    };
    cpu.fpsr = fpsr.into();
}

struct HostSystem;

impl lift::System for HostSystem {
    fn is_readable(&self, address: u64) -> bool {
        // SAFETY: it writes one byte of ours, and a fault in reading only makes it return false.
        unsafe { sys::try_copy(&mut 0, GuestAddr(address).untagged().0 as *const u8, 1) }
    }

    fn random(&self) -> Option<u64> {
        random()
    }
}

/// `None` if the host has no entropy yet.
pub fn random() -> Option<u64> {
    let mut bytes = [0; size_of::<u64>()];
    // SAFETY: the buffer has this length.
    let length =
        unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), bytes.len(), libc::GRND_NONBLOCK) };
    (length == bytes.len() as isize).then(|| u64::from_ne_bytes(bytes))
}
