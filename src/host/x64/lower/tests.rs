//! Runs the host code of control flow that is hard to steer from a guest.

#![allow(unsafe_code)]

use crate::host::Backend as _;
use crate::host::code::Code;
use crate::host::context::Context;
use crate::host::x64::encode::integer::{CALL, MOV, RET};
use crate::host::x64::encode::{Assembler, Gpr};
use crate::host::x64::registers::{CONTEXT, CONTEXT_BIAS};
use crate::host::x64::{Backend, Features};
use crate::ir::testing::parse;
use crate::ir::{Graph, Liveness, Size};
use crate::regalloc::{Allocator, Policy};

#[test]
fn a_switch_goes_to_the_numbered_successor_or_the_last() {
    let region = parse(
        "block0: 0x0
            Switch.32 x0 -> block1, block2, block1 else block3
        block1: 0x4
            x1 = Move 10
            Return
        block2: 0x8
            x1 = Move 20
            Return
        block3: 0xc
            x1 = Move 30
            Return",
    );
    // Under this policy no guest register is in a host register that the caller must keep.
    let mut backend = Backend::with_features(Features::empty(), Policy::BlockLocal);
    let (mut graph, mut liveness) = (Graph::default(), Liveness::default());
    let (mut allocator, mut code) = (Allocator::default(), Code::default());
    graph.compute(&region);
    liveness.compute(&region);
    let allocation = allocator.allocate(&region, &graph, &liveness, &backend, Policy::BlockLocal);
    backend.emit(&region, allocation, &region.order, &mut code);

    let mut entry = Assembler::default();
    entry.op(MOV, Size::D64, Gpr::R11, CONTEXT);
    entry.op(MOV, Size::D64, CONTEXT, Gpr::RDI);
    entry.unary(CALL, Size::S32, Gpr::RSI);
    entry.op(MOV, Size::D64, CONTEXT, Gpr::R11);
    entry.fixed(RET);
    let bytes = [&code.bytes, entry.bytes()].concat();
    let mut pages = memmap2::MmapMut::map_anon(bytes.len()).unwrap();
    pages.copy_from_slice(&bytes);
    let pages = pages.make_exec().unwrap();

    // SAFETY: all zeros is a valid context.
    let mut context = unsafe { Box::<Context>::new_zeroed().assume_init() };
    for (index, expected) in [(0, 10), (1, 20), (2, 10), (3, 30), (u64::MAX, 30), (1 << 32 | 1, 20)]
    {
        context.cpu.x[0] = index;
        let biased = (&raw mut *context).cast::<u8>().wrapping_offset(CONTEXT_BIAS as isize);
        // SAFETY: the entry is a System V function of a context and a region, which touches only
        // the context.
        unsafe {
            let enter: unsafe extern "C" fn(*mut u8, *const u8) =
                std::mem::transmute(pages[code.bytes.len()..].as_ptr());
            enter(biased, pages.as_ptr());
        }
        assert_eq!(context.cpu.x[1], expected, "for {index:#x}");
    }
}
