//! Lowers loads and stores of only some lanes. A lane that is masked off must not fault.
//!
//! AVX-512 has such accesses for every lane size, and AVX2 for lanes of 32 bits and more. For the
//! rest, a mask with every lane on takes a plain access, and any other a loop in cold code.

use super::operands::{gpr, xmm};
use super::{Emitter, Needs, Placed};
use crate::host::x64::Features;
use crate::host::x64::encode::integer::*;
use crate::host::x64::encode::vector::forms::*;
use crate::host::x64::encode::vector::{Mask, Masking};
use crate::host::x64::encode::{Gpr, Mem, Xmm};
use crate::host::x64::registers::{SCRATCH, VECTOR_SCRATCH, VEX_REGISTERS, context_field};
use crate::ir::{Op, Opcode, Size};
use crate::regalloc::{Constraints, RegMask};

const SPARE: Xmm = VECTOR_SCRATCH[0];
/// The loop's byte offset of a lane.
const POSITION: Gpr = Gpr::RDX;

pub fn needs(features: Features, op: &Op) -> Needs {
    if features.contains(Features::AVX512) {
        return Needs { constraints: Constraints::PLAIN, clobbers_flags: false };
    }
    let has_loop = op.ty.lane() < Size::S32;
    let kills = if has_loop { RegMask::of(POSITION.into()) } else { RegMask::EMPTY };
    let constraints = Constraints { kills, allowed: VEX_REGISTERS, ..Constraints::PLAIN };
    Needs { constraints, clobbers_flags: has_loop }
}

impl Emitter<'_> {
    pub(super) fn lower_masked(&mut self, placed: &Placed) {
        let Placed { op, result, args: [base, mask, value] } = *placed;
        let is_load = op.opcode == Opcode::LoadMasked;
        let (memory, data) =
            (Mem::at(gpr(base), op.detail()), xmm(if is_load { result } else { value }));
        let mut mask = xmm(mask);
        if op.ty.width() < Size::Q128 {
            let within_width = self.asm.literal(op.ty.width().mask().into());
            self.asm.vector(VPAND, SPARE, std::mem::replace(&mut mask, SPARE), within_width);
        }
        if self.features.contains(Features::AVX512) {
            self.asm.vector_unary(VPMOVB2M, Mask::SCRATCH, mask);
            self.safepoint(&op);
            let (form, masking) = match is_load {
                true => (VMOVDQU8, Masking::Zeroing(Mask::SCRATCH)),
                false => (VMOVDQU8_STORE, Masking::Merging(Mask::SCRATCH)),
            };
            self.asm.vector_masked(form, masking, data, Xmm(0), memory, None);
        } else if op.ty.lane() >= Size::S32 {
            self.safepoint(&op);
            let form = if is_load { VPMASKMOVD } else { VPMASKMOVD_STORE };
            self.asm.vector(form, data, mask, memory);
        } else {
            self.masked_short_lanes(&op, memory, mask, data);
        }
    }

    fn masked_short_lanes(&mut self, op: &Op, memory: Mem, mask: Xmm, data: Xmm) {
        let (width, done) = (op.ty.width(), self.asm.label());
        let partial = self.cold(|cold| {
            cold.lane_by_lane(op, memory, data);
            cold.asm.jump(done);
        });
        self.asm.vector_unary(VPMOVMSKB, SCRATCH, mask);
        self.asm.alu_imm(Alu::Cmp, Size::S32, SCRATCH, (1 << width.bytes()) - 1);
        self.asm.jump_if(Cc::Ne, partial);
        self.safepoint(op);
        if op.opcode == Opcode::LoadMasked {
            self.asm.vector_load(width, data, memory);
        } else {
            self.asm.vector_store(width, memory, data);
        }
        self.asm.bind(done);
    }

    /// Copies the lanes between guest memory and a buffer. rax has a bit for each byte to copy.
    fn lane_by_lane(&mut self, op: &Op, memory: Mem, data: Xmm) {
        const EVEN_BITS: i32 = 0x5555;
        let (is_load, lane) = (op.opcode == Opcode::LoadMasked, op.ty.lane());
        let buffer = context_field!(scratch);
        let [in_memory, in_buffer] = [memory, buffer].map(|place| place.indexed(POSITION, 0));
        let insert = if lane == Size::B8 { VPINSRB } else { VPINSRW };
        if lane == Size::H16 {
            self.asm.alu_imm(Alu::And, Size::S32, SCRATCH, EVEN_BITS);
        }
        self.asm.vector_zero(SPARE);
        self.asm.vector_store(Size::Q128, buffer, if is_load { SPARE } else { data });
        let (next, finished) = (self.asm.here(), self.asm.label());
        // This sets the carry once no bit is left.
        self.asm.op(TZCNT, Size::S32, POSITION, SCRATCH);
        self.asm.short_branch(Branch::If(Cc::B), finished);
        if is_load {
            self.safepoint(op);
            self.asm.vector_imm(insert, SPARE, SPARE, in_memory, 0);
            self.asm.vector_store(lane, in_buffer, SPARE);
        } else {
            self.asm.vector_imm(insert, SPARE, SPARE, in_buffer, 0);
            self.safepoint(op);
            self.asm.vector_store(lane, in_memory, SPARE);
        }
        self.asm.op(LEA, Size::S32, POSITION, Mem::at(SCRATCH, -1));
        self.asm.alu(Alu::And, Size::S32, SCRATCH, POSITION);
        self.asm.jump(next);
        self.asm.bind(finished);
        if is_load {
            self.asm.vector_move(data, buffer);
        }
    }
}
