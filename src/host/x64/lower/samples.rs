//! What the tests of the lowerings share.

use std::collections::BTreeMap;
use std::fmt::Debug;

use capstone::Capstone;

use crate::address::GuestAddr;
use crate::guest::decode::{Word, decode};
use crate::guest::model::CpuModel;
use crate::host::code::Code;
use crate::host::{Backend, x64};
use crate::ir::{Builder, Family, Mode, Op};

/// One of each operation, type and parameter that the vector and floating-point instructions are
/// lifted to.
pub fn lifted_operations(family: Family) -> Vec<Op> {
    let (mut ir, mut found, pc) = (Builder::default(), BTreeMap::new(), GuestAddr(0));
    for (high, low) in (0..10).flat_map(|high| (0..1 << 15).map(move |low| (high, low))) {
        ir.begin_region(pc, Mode::default(), false);
        let block = ir.new_block(pc, 1.0);
        ir.begin_block(block, false);
        let word = Word(0x0e00_0020 | high << 28 | low << 10);
        if decode(word, CpuModel::DEFAULT).lift(&mut ir, CpuModel::DEFAULT, pc).is_none() {
            let ops = ir.region.ops.iter().filter(|op| op.opcode.family() == family);
            found.extend(ops.map(|op| ((op.opcode, op.ty.lane(), op.ty.width(), op.detail), *op)));
        }
    }
    found.into_values().collect()
}

/// Asserts that the hot code is as many instructions to a disassembler as it was to the encoder.
#[track_caller]
pub fn assert_disassembles(code: &Code, source: impl Debug) {
    thread_local!(static DISASSEMBLER: Capstone = x64::Backend::disassembler().unwrap());
    let hot = &code.bytes[..code.cold_start as usize];
    let count = DISASSEMBLER.with(|disassembler| disassembler.disasm_all(hot, 0).unwrap().len());
    assert_eq!(count, code.hot_instructions as usize, "{source:x?}: {hot:02x?}");
}
