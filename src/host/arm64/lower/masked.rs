//! Lowers loads and stores of only some lanes, without SVE. A lane that is masked off must not
//! fault, so a mask with every lane on takes a plain access, and any other a loop in cold code.

use super::memory::Transfer;
use super::{Emitter, Placed};
use crate::host::arm64::assembler::{Test, emit};
use crate::host::arm64::registers::{Gpr, SCRATCH, VECTOR_SCRATCH, Vreg, at};
use crate::host::arm64::word::Word;
use crate::ir::{Class, Op, Opcode, Size};

const ADDRESS: Gpr = SCRATCH[0];
const WORK: Gpr = SCRATCH[1];
/// The loop's byte offset of a lane.
const POSITION: Gpr = SCRATCH[2];
const SPARE: Vreg = VECTOR_SCRATCH[0];

/// Where the loop keeps the mask and the lanes, in the context.
const MASK: u32 = at!(arguments);
const LANES: u32 = MASK + Size::Q128.bytes();

fn transfer(is_load: bool, size: Size, data: Vreg, base: Gpr, offset: u32) -> Word {
    let transfer = if is_load { Transfer::load } else { Transfer::store };
    let word = transfer(Class::Vector, size).at_offset(offset.into());
    word.expect("the offset is aligned and near").rd(data).rn(base)
}

impl Emitter<'_> {
    pub(super) fn lower_masked(&mut self, placed: &Placed) {
        let Placed { op, result, args: [base, mask, value] } = *placed;
        let (is_load, width) = (op.opcode == Opcode::LoadMasked, op.ty.width());
        let (mask, data) = (Vreg::at(mask), Vreg::at(if is_load { result } else { value }));
        let (mut address, offset) = (self.register(base, ADDRESS), op.detail::<i32>());
        if offset != 0 {
            self.load_int(WORK, i64::from(offset) as u64);
            emit!(self.asm; add X(ADDRESS), X(address), X(WORK));
            address = ADDRESS;
        }
        let done = self.asm.label();
        let partial = self.cold(|cold| {
            cold.lane_by_lane(&op, address, mask, data);
            cold.asm.jump(done);
        });
        emit!(self.asm; fmov X(WORK), D(mask));
        if width == Size::Q128 {
            emit!(self.asm; umov X(POSITION), V(mask).d[1]; and X(WORK), X(WORK), X(POSITION));
        }
        let unused_bits = Size::D64.bits().saturating_sub(width.bits());
        emit!(self.asm; mvn X(WORK), X(WORK));
        if unused_bits != 0 {
            emit!(self.asm; lsl X(WORK), X(WORK), unused_bits);
        }
        self.asm.jump_if(Test::nonzero(WORK), partial);
        self.safepoint(&op);
        self.asm.put(transfer(is_load, width, data, address, 0));
        self.asm.bind(done);
    }

    /// Copies the lanes that are on between guest memory and a buffer.
    fn lane_by_lane(&mut self, op: &Op, address: Gpr, mask: Vreg, data: Vreg) {
        let (is_load, lane) = (op.opcode == Opcode::LoadMasked, op.ty.lane());
        let initial = if is_load { SPARE } else { data };
        emit!(self.asm
            ; movi V(SPARE).b16, 0
            ; str Q(mask), [context, MASK]
            ; str Q(initial), [context, LANES]
            ; mov X(POSITION), xzr
        );
        let (next, skip) = (self.asm.here(), self.asm.label());
        emit!(self.asm; add X(WORK), context, X(POSITION));
        self.asm.put(transfer(true, Size::B8, SPARE, WORK, MASK));
        emit!(self.asm; fmov X(WORK), D(SPARE));
        self.asm.jump_near_if(Test::nonzero(WORK).inverse(), skip);
        // The load of a lane, and then its store.
        for loads in [true, false] {
            if loads == is_load {
                emit!(self.asm; add X(WORK), X(address), X(POSITION));
                self.safepoint(op);
                self.asm.put(transfer(loads, lane, SPARE, WORK, 0));
            } else {
                emit!(self.asm; add X(WORK), context, X(POSITION));
                self.asm.put(transfer(loads, lane, SPARE, WORK, LANES));
            }
        }
        self.asm.bind(skip);
        emit!(self.asm; add XSP(POSITION), XSP(POSITION), lane.bytes());
        self.asm.jump_near_if(Test::BitClear(POSITION, op.ty.width().log2() as u8, true), next);
        if is_load {
            emit!(self.asm; ldr Q(data), [context, LANES]);
        }
    }

    /// Weighs each byte's sign by its place in its half, and adds the bytes of each half.
    pub(super) fn sign_bits(&mut self, result: Gpr, source: Vreg) {
        const WEIGHTS: u64 = 0x8040_2010_0804_0201;
        let [signs, weights] = VECTOR_SCRATCH;
        self.load_int(WORK, WEIGHTS);
        emit!(self.asm
            ; dup V(weights).d2, X(WORK)
            ; cmlt V(signs).b16, V(source).b16, 0
            ; and V(signs).b16, V(signs).b16, V(weights).b16
            ; addp V(signs).b16, V(signs).b16, V(signs).b16
            ; addp V(signs).b16, V(signs).b16, V(signs).b16
            ; addp V(signs).b16, V(signs).b16, V(signs).b16
            ; umov W(result), V(signs).h[0]
        );
    }
}
