//! Lowers loads and stores of only some lanes. A lane that is masked off must not fault.
//!
//! AVX-512 has such accesses for every lane size, and AVX2 for lanes of 32 bits and more. For the
//! rest, a mask with every lane on takes a plain access, and any other goes to cold code. There a
//! run of leading lanes is two overlapping copies, and the rest a loop.

use super::operands::{gpr, xmm};
use super::{Emitter, Needs, Placed};
use crate::host::x64::Features;
use crate::host::x64::encode::integer::*;
use crate::host::x64::encode::vector::forms::*;
use crate::host::x64::encode::vector::{Mask, Masking};
use crate::host::x64::encode::{Gpr, Label, Mem, Xmm};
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

    /// If the bits in rax are a run of four or more from the first, as `whilelo` makes them, copies
    /// the start and the end of that run, and goes to `finished`.
    fn leading_lanes(&mut self, op: &Op, memory: Mem, buffer: Mem, finished: Label) {
        let scattered = self.asm.label();
        self.asm.op(LEA, Size::S32, POSITION, Mem::at(SCRATCH, 1));
        self.asm.op(TEST, Size::S32, POSITION, SCRATCH);
        self.asm.jump_if(Cc::Ne, scattered);
        self.asm.op(TZCNT, Size::S32, POSITION, POSITION);
        for size in [Size::D64, Size::S32].into_iter().filter(|size| *size < op.ty.width()) {
            let (bytes, shorter) = (size.bytes() as i32, self.asm.label());
            self.asm.alu_imm(Alu::Cmp, Size::S32, POSITION, bytes);
            self.asm.jump_if(Cc::B, shorter);
            let ends = [memory, buffer].map(|place| place.indexed(POSITION, 0).offset(-bytes));
            for [in_memory, in_buffer] in [[memory, buffer], ends] {
                if op.opcode == Opcode::LoadMasked {
                    self.safepoint(op);
                    self.asm.vector_load(size, SPARE, in_memory);
                    self.asm.vector_store(size, in_buffer, SPARE);
                } else {
                    self.asm.vector_load(size, SPARE, in_buffer);
                    self.safepoint(op);
                    self.asm.vector_store(size, in_memory, SPARE);
                }
            }
            self.asm.jump(finished);
            self.asm.bind(shorter);
        }
        self.asm.bind(scattered);
    }

    /// Copies the lanes between guest memory and a buffer. rax has a bit for each byte to copy.
    fn lane_by_lane(&mut self, op: &Op, memory: Mem, data: Xmm) {
        const EVEN_BITS: i32 = 0x5555;
        let (is_load, lane) = (op.opcode == Opcode::LoadMasked, op.ty.lane());
        let buffer = context_field!(scratch);
        let [in_memory, in_buffer] = [memory, buffer].map(|place| place.indexed(POSITION, 0));
        let insert = if lane == Size::B8 { VPINSRB } else { VPINSRW };
        self.asm.vector_zero(SPARE);
        self.asm.vector_store(Size::Q128, buffer, if is_load { SPARE } else { data });
        let finished = self.asm.label();
        self.leading_lanes(op, memory, buffer, finished);
        if lane == Size::H16 {
            self.asm.alu_imm(Alu::And, Size::S32, SCRATCH, EVEN_BITS);
        }
        let next = self.asm.here();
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
