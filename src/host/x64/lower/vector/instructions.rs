//! The vocabulary of the lowerings: one call is one host instruction, and returns the register that
//! it wrote.

use super::Lowering;
use crate::host::x64::encode::vector::forms::*;
use crate::host::x64::encode::{Rm, VectorForm, Xmm};
use crate::ir::Size;
use crate::ir::lanes::Sign;

/// An operand that need not be in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Rm(Rm),
    Literal(u128),
}

impl Source {
    pub fn register(self) -> Option<Xmm> {
        if let Self::Rm(Rm::Reg(number)) = self { Some(Xmm(number)) } else { None }
    }

    pub fn needs_evex(self) -> bool {
        self.register().is_some_and(Xmm::needs_evex)
    }

    pub fn is_memory(self) -> bool {
        matches!(self, Self::Rm(Rm::Mem(_)))
    }

    /// The same operand from this byte on, if it is in memory.
    pub fn offset(self, bytes: u32) -> Option<Self> {
        if let Self::Rm(Rm::Mem(mem)) = self {
            Some(Self::Rm(mem.offset(bytes as i32).into()))
        } else {
            None
        }
    }
}

impl From<Xmm> for Source {
    fn from(reg: Xmm) -> Self {
        Self::Rm(reg.into())
    }
}

impl From<u128> for Source {
    fn from(bits: u128) -> Self {
        Self::Literal(bits)
    }
}

pub const ZEROS: u128 = 0;
pub const ONES: u128 = u128::MAX;

/// The forms of one instruction, by lane size from bytes up.
pub struct ByLane<const N: usize>([VectorForm; N]);

impl<const N: usize> ByLane<N> {
    pub fn of(&self, lane: Size) -> VectorForm {
        self.0[lane as usize]
    }
}

pub const ADD: ByLane<4> = ByLane([VPADDB, VPADDW, VPADDD, VPADDQ]);
pub const SUB: ByLane<4> = ByLane([VPSUBB, VPSUBW, VPSUBD, VPSUBQ]);
pub const EQUAL: ByLane<4> = ByLane([VPCMPEQB, VPCMPEQW, VPCMPEQD, VPCMPEQQ]);
pub const GREATER: ByLane<4> = ByLane([VPCMPGTB, VPCMPGTW, VPCMPGTD, VPCMPGTQ]);
/// The form for 64-bit lanes needs AVX-512.
pub const ABS: ByLane<4> = ByLane([VPABSB, VPABSW, VPABSD, VPABSQ]);
/// These four work with mask registers.
pub const TEST_TO_MASK: ByLane<4> = ByLane([VPTESTMB, VPTESTMW, VPTESTMD, VPTESTMQ]);
pub const COMPARE_SIGNED: ByLane<4> = ByLane([VPCMPB, VPCMPW, VPCMPD, VPCMPQ]);
pub const COMPARE_UNSIGNED: ByLane<4> = ByLane([VPCMPUB, VPCMPUW, VPCMPUD, VPCMPUQ]);
pub const FROM_MASK: ByLane<4> = ByLane([VPMOVM2B, VPMOVM2W, VPMOVM2D, VPMOVM2Q]);
pub const BROADCAST: ByLane<4> = ByLane([VPBROADCASTB, VPBROADCASTW, VPBROADCASTD, VPBROADCASTQ]);
pub const BROADCAST_GPR: ByLane<4> =
    ByLane([VPBROADCASTB_GPR, VPBROADCASTW_GPR, VPBROADCASTD_GPR, VPBROADCASTQ_GPR]);
pub const EXTRACT: ByLane<4> = ByLane([VPEXTRB, VPEXTRW, VPEXTRD, VPEXTRQ]);
pub const INSERT: ByLane<4> = ByLane([VPINSRB, VPINSRW, VPINSRD, VPINSRQ]);
pub const UNPACK_LOW: ByLane<4> = ByLane([VPUNPCKLBW, VPUNPCKLWD, VPUNPCKLDQ, VPUNPCKLQDQ]);
pub const UNPACK_HIGH: ByLane<4> = ByLane([VPUNPCKHBW, VPUNPCKHWD, VPUNPCKHDQ, VPUNPCKHQDQ]);

pub fn min(sign: Sign, lane: Size) -> VectorForm {
    [[VPMINSB, VPMINSW, VPMINSD], [VPMINUB, VPMINUW, VPMINUD]][sign as usize][lane as usize]
}

pub fn max(sign: Sign, lane: Size) -> VectorForm {
    [[VPMAXSB, VPMAXSW, VPMAXSD], [VPMAXUB, VPMAXUW, VPMAXUD]][sign as usize][lane as usize]
}

/// Doubles the size of the low lanes.
pub fn extend(sign: Sign, narrow: Size) -> VectorForm {
    [[VPMOVSXBW, VPMOVSXWD, VPMOVSXDQ], [VPMOVZXBW, VPMOVZXWD, VPMOVZXDQ]][sign as usize]
        [narrow as usize]
}

/// The immediate of a shuffle that takes these four words.
pub const fn words([first, second, third, fourth]: [u8; 4]) -> u8 {
    first | second << 2 | third << 4 | fourth << 6
}

impl Lowering<'_> {
    pub(super) fn rm(&mut self, source: impl Into<Source>) -> Rm {
        match source.into() {
            Source::Rm(rm) => rm,
            Source::Literal(bits) => self.asm.literal(bits).into(),
        }
    }

    pub(super) fn binary(
        &mut self,
        form: VectorForm,
        to: Xmm,
        first: Xmm,
        second: impl Into<Source>,
    ) -> Xmm {
        let second = self.rm(second);
        self.asm.vector(form, to, first, second);
        to
    }

    pub(super) fn binary_imm(
        &mut self,
        form: VectorForm,
        to: Xmm,
        first: Xmm,
        second: impl Into<Source>,
        immediate: u8,
    ) -> Xmm {
        let second = self.rm(second);
        // Each granule has four bits of its own in this one immediate.
        let immediate = if form == VPBLENDD { immediate % 16 * 0x11 } else { immediate };
        self.asm.vector_imm(form, to, first, second, immediate);
        to
    }

    pub(super) fn unary(&mut self, form: VectorForm, to: Xmm, source: impl Into<Source>) -> Xmm {
        let source = self.rm(source);
        self.asm.vector_unary(form, to, source);
        to
    }

    pub(super) fn pick_words(
        &mut self,
        to: Xmm,
        source: impl Into<Source>,
        picked: [u8; 4],
    ) -> Xmm {
        let source = self.rm(source);
        self.asm.vector_unary_imm(VPSHUFD, to, source, words(picked));
        to
    }

    pub(super) fn shift(&mut self, form: VectorForm, to: Xmm, source: Xmm, amount: u32) -> Xmm {
        self.asm.vector_shift(form, to, source, amount as u8);
        to
    }

    /// Takes `if_set` wherever the top bit of the selector's unit is set. Units below 32 bits are
    /// bytes.
    pub(super) fn blend(
        &mut self,
        unit: Size,
        to: Xmm,
        if_clear: Xmm,
        if_set: impl Into<Source>,
        selector: Xmm,
    ) -> Xmm {
        let (form, if_set) =
            ([VPBLENDVB, VPBLENDVB, VBLENDVPS, VBLENDVPD][unit as usize], self.rm(if_set));
        self.asm.vector_blend(form, to, if_clear, if_set, selector);
        to
    }

    /// Copies a value to a register, or emits nothing if it is already there.
    pub(super) fn copy(&mut self, to: Xmm, source: impl Into<Source>) -> Xmm {
        match source.into() {
            Source::Literal(ZEROS) => self.asm.vector_zero(to),
            source => {
                let source = self.rm(source);
                self.asm.vector_move(to, source);
            }
        }
        to
    }

    pub(super) fn in_register(&mut self, source: Source, spare: Xmm) -> Xmm {
        source.register().unwrap_or_else(|| self.copy(spare, source))
    }

    /// An instruction whose operands commute. If neither is in a register, `to` takes one first.
    pub(super) fn commuting(
        &mut self,
        form: VectorForm,
        to: Xmm,
        first: Source,
        second: Source,
    ) -> Xmm {
        let (first, second) = if second.register().is_some() && first.register().is_none() {
            (second, first)
        } else {
            (first, second)
        };
        let first = self.in_register(first, to);
        self.binary(form, to, first, second)
    }

    /// Clears the result from this bit up.
    pub(super) fn clear_above(&mut self, bits: u32) {
        match bits {
            128 => self.result,
            64 if !self.is_wide() => self.unary(VMOVQ, self.result, self.result),
            _ => self.binary(VPAND, self.result, self.result, ONES >> (128 - bits)),
        };
    }
}
