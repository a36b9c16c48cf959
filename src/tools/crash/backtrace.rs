//! Walks the chain of frame records, which AArch64 compilers keep by default.

use std::iter;

use zerocopy::{FromBytes, IntoBytes};

use crate::address::GuestAddr;
use crate::guest::branch::INSTRUCTION_BYTES;
use crate::guest::state::{CpuState, SIGNATURE_BITS};
use crate::linux;
use crate::tools::symbols::Symbols;

const FRAME_POINTER: usize = 29;
const LINK_REGISTER: usize = 30;
const MAX_RECORDS: usize = 48;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct FrameRecord {
    previous: u64,
    return_address: u64,
}

/// The faulting instruction, then each call that led to it.
pub fn walk(state: &CpuState, symbols: &Symbols) -> Vec<GuestAddr> {
    let records =
        iter::successors(record_at(state.x[FRAME_POINTER]), |record| record_at(record.previous));
    let mut calls: Vec<_> =
        records.take(MAX_RECORDS).map_while(|record| call_before(record.return_address)).collect();

    // A leaf function pushes no frame record, so only the link register names its caller. In any
    // other function, that register repeats the first record or is left from the function's own
    // last call, and is dropped.
    let function = |address| symbols.locate(address)?.function.map(|function| function.start);
    let is_leafs_caller = |call: &GuestAddr| {
        calls.first() != Some(call)
            && function(state.pc).is_none_or(|start| function(*call) != Some(start))
    };
    let leaf_call = call_before(state.x[LINK_REGISTER]).filter(is_leafs_caller);
    calls.splice(0..0, iter::once(state.pc).chain(leaf_call));
    calls
}

fn record_at(address: u64) -> Option<FrameRecord> {
    linux::peek_value(GuestAddr(address))
}

/// The address of the call instruction. The return address itself would name the wrong function
/// after a call that never returns and ends its function.
fn call_before(return_address: u64) -> Option<GuestAddr> {
    (return_address != 0).then(|| {
        GuestAddr(return_address & !SIGNATURE_BITS).offset(-INSTRUCTION_BYTES.cast_signed())
    })
}
