//! Lanes to and from integer registers, table lookups, and widening.

use super::instructions::{
    BROADCAST, BROADCAST_GPR, EXTRACT, INSERT, Source, UNPACK_HIGH, UNPACK_LOW, ZEROS, extend,
};
use super::shuffle::Pattern;
use super::{Lowering, T0, ones_in};
use crate::host::x64::Features;
use crate::host::x64::encode::integer::{MOV, MOVZX_BYTE, MOVZX_WORD};
use crate::host::x64::encode::vector::forms::*;
use crate::host::x64::encode::{Gpr, Xmm};
use crate::ir::Size;
use crate::ir::lanes::{Half, Sign};

impl Lowering<'_> {
    pub(super) fn int_to_vector(&mut self) {
        let form = match self.op.ty.width() {
            Size::D64 if self.args[0].register().is_some() => VMOVQ_FROM_GPR,
            Size::D64 => VMOVQ,
            _ => VMOVD,
        };
        self.unary(form, self.result, self.args[0]);
    }

    pub(super) fn extract_lane(&mut self) {
        let (result, lane, index) = (Gpr(self.result.0), self.lane, self.op.detail::<u8>());
        if let Some(in_memory) = self.args[0].offset(u32::from(index) * lane.bytes()) {
            let (load, from) =
                ([MOVZX_BYTE, MOVZX_WORD, MOV, MOV][lane as usize], self.rm(in_memory));
            return self.asm.op(load, lane.max(Size::S32), result, from);
        }
        let source = self.in_register(self.args[0], T0);
        match (lane, index) {
            (Size::S32, 0) => self.asm.vector_unary(VMOVD_STORE, source, result),
            (Size::D64, 0) => self.asm.vector_unary(VMOVQ_TO_GPR, source, result),
            _ => self.asm.vector_unary_imm(EXTRACT.of(lane), source, result, index),
        }
    }

    pub(super) fn sign_bits(&mut self) {
        let [source] = self.registers();
        self.asm.vector_unary(VPMOVMSKB, Gpr(self.result.0), source);
    }

    pub(super) fn insert_lane(&mut self) {
        let [old] = self.registers();
        self.binary_imm(INSERT.of(self.lane), self.result, old, self.args[1], self.op.detail());
    }

    pub(super) fn broadcast(&mut self) {
        let (form, source) = match self.args[0] {
            source if source.register().is_none() => (BROADCAST, source),
            source if self.features.contains(Features::AVX512) => (BROADCAST_GPR, source),
            source => {
                let form = if self.lane == Size::D64 { VMOVQ_FROM_GPR } else { VMOVD };
                (BROADCAST, self.unary(form, self.result, source).into())
            }
        };
        self.unary(form.of(self.lane), self.result, source);
    }

    pub(super) fn broadcast_from_memory(&mut self) {
        self.broadcast_lane(self.result, self.lane, self.args[0], self.op.detail);
    }

    pub(super) fn broadcast_lane(
        &mut self,
        to: Xmm,
        lane: Size,
        source: Source,
        index: u32,
    ) -> Xmm {
        match source.offset(index * lane.bytes()) {
            Some(element) => self.unary(BROADCAST.of(lane), to, element),
            None => self.permute(to, source, Pattern::of_lanes(lane, |_| Some(index))),
        }
    }

    /// `vpshufb` gives zero for an index whose top bit is set. A saturating add sets that bit in
    /// every index from 16 up.
    pub(super) fn shuffle_indices(&mut self, to: Xmm, indices: Source) -> Xmm {
        let bias = self.splat(0x80 - 16) | !ones_in(self.op.ty);
        self.commuting(VPADDUSB, to, indices, bias.into())
    }

    pub(super) fn shuffle_bytes(&mut self, indices: Source) {
        let [table] = self.registers();
        self.binary(VPSHUFB, self.result, table, indices);
    }

    pub(super) fn lower_widen(&mut self) {
        self.widen(self.result, self.args[0], self.op.detail());
    }

    /// Extends half of the source's lanes to the operation's lane size.
    pub(super) fn widen(&mut self, to: Xmm, source: Source, (sign, half): (Sign, Half)) -> Xmm {
        let narrow = self.lane.halved();
        if self.is_wide() {
            return self.widen_each_granule(to, source, (sign, half));
        }
        let low = match (half, source.offset(Size::D64.bytes())) {
            (Half::Low, _) => source,
            (Half::High, Some(in_memory)) => in_memory,
            (Half::High, None) if sign == Sign::Signed => {
                self.pick_words(to, source, [2, 3, 2, 3]).into()
            }
            (Half::High, None) => {
                let first = Size::D64.bytes() / narrow.bytes();
                let pattern = Pattern::of_lanes(narrow, |index| {
                    (index % 2 == 0).then_some(first + index / 2)
                });
                return self.permute(to, source, pattern);
            }
        };
        self.unary(extend(sign, narrow), to, low)
    }

    fn widen_each_granule(&mut self, to: Xmm, source: Source, (sign, half): (Sign, Half)) -> Xmm {
        let (narrow, source) = (self.lane.halved(), self.in_register(source, to));
        let unpack = [UNPACK_LOW, UNPACK_HIGH][half as usize].of(narrow);
        if sign == Sign::Unsigned {
            return self.binary(unpack, to, source, ZEROS);
        }
        let doubled = self.binary(unpack, to, source, source);
        self.shift_right(sign, self.lane, to, doubled, narrow.bits())
    }
}
