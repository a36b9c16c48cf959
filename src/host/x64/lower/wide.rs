//! Operations on 256 and 512 bits.
//!
//! A wide operation does the same to each granule, and so do nearly all of x86's wide instructions.
//! So most have no code of their own: the assembler is set to their width, and the lowering for 128
//! bits serves. This file says for which that holds, and lowers those that move granules about.
//!
//! On Intel's cores, SSE instructions are slow while the upper parts of the registers are in use.
//! So `vzeroupper` comes before Rust code and before the SHA instructions, which have no VEX form.

use super::operands::{reading, xmm};
use super::{Emitter, Needs, Placed};
use crate::host::x64::Features;
use crate::host::x64::encode::integer::UD2;
use crate::host::x64::encode::vector::Mask;
use crate::host::x64::encode::vector::forms::*;
use crate::host::x64::registers::VECTOR_SCRATCH;
use crate::ir::float::Suspect;
use crate::ir::lanes::{Half, Permutation, Sign};
use crate::ir::{Class, Family, Op, Opcode, Size, WideHost};
use crate::regalloc::{Constraints, Operands};

impl WideHost for Features {
    fn most_granules(&self, op: &Op) -> u32 {
        use Opcode::*;
        let (lane, has_avx512) = (op.ty.lane(), self.contains(Self::AVX512));
        let widest = if has_avx512 { 4 } else { 2 };
        let is_whole = op.ty.width() == Size::Q128;
        match op.opcode {
            Narrow | ClearUpper => widest,
            SaturatingNarrow if !op.ty.is_scalar() => 2,
            _ if !is_whole => 1,
            LoadVector | LoadGranule | StoreGranule => widest,
            Store if op.args[2].class() == Class::Vector => widest,
            LoadMasked | StoreMasked if has_avx512 || lane >= Size::S32 => widest,
            BroadcastLane | CopyLane | Permute | VectorFunnel | ReverseLanes | TableLookup
            | ShuffleIndices | ShuffleBytes | Widen | VectorAnd | VectorOr | VectorXor
            | VectorAndNot | VectorOrNot | VectorNot | BitSelect | CountBits
            | VectorReverseBits | VectorAdd | VectorSub | VectorMul | VectorAbs | VectorMin
            | VectorMax | AbsoluteDifference | Halve | VectorCompare | Pairwise
            | VectorShiftLeft | VectorShiftRight | RoundingShiftRight | MulLong | MulEvenLanes
            | DotPairs | AddPairsLong | DotProduct => widest,
            VectorRotateLeft if has_avx512 => widest,
            // These blend or test, which has no form of 512 bits.
            VectorShiftBy if lane > Size::B8 => 2,
            SaturatingAdd | SaturatingSub | SaturatingAbs | DoublingMulHigh => 2,
            FloatNeg | FloatAbs | FloatAdd | FloatSub | FloatMul | FloatDiv | FloatSqrt
            | FloatMulAdd | FloatExtremum | FloatMask | FloatToLanes | LanesToFloat => widest,
            _ => 1,
        }
    }

    fn cost(&self, op: &Op) -> u32 {
        use Opcode::*;
        let is_zip = || matches!(op.detail(), Permutation::Zip1 | Permutation::Zip2);
        match op.opcode {
            Move => 0,
            // These take longer than most, and often lie on a loop's critical path.
            InsertGranule | ExtractGranules | PickGranules => 3,
            CheckLanes => 4,
            Widen if op.detail::<(Sign, Half)>() == (Sign::Signed, Half::High) => 4,
            Widen if op.ty.is_wide() && op.detail::<(Sign, Half)>().0 == Sign::Signed => 4,
            Permute if op.ty.lane() < Size::S32 && !is_zip() => 4,
            RoundingShiftRight | SaturatingAdd | SaturatingSub | SaturatingNarrow => 4,
            AbsoluteDifference | Halve | MulLong | MulLongByLane | Pairwise | DoublingMulHigh => 6,
            DotProduct | VectorShiftBy => 12,
            FloatDiv | FloatSqrt => 8,
            FloatNeg | FloatAbs | FloatMask | LanesToFloat => 2,
            // Ordinary arithmetic has a share of a check, and often a copy for its replay.
            opcode if opcode.family() == Family::Float && !op.is_unchecked() => 4,
            _ => 2,
        }
    }
}

/// For the operations that move granules about.
pub fn needs(op: &Op) -> Needs {
    let in_memory = match op.opcode {
        Opcode::InsertGranule => Operands::SECOND,
        Opcode::RepeatLane | Opcode::WidenAll => Operands::FIRST,
        _ => Operands::empty(),
    };
    Needs { constraints: reading(op, in_memory, Constraints::PLAIN), clobbers_flags: false }
}

impl Emitter<'_> {
    pub(super) fn move_granules(&mut self, placed: &Placed) {
        let Placed { op, result, args: [first, second, _] } = *placed;
        let (result, lane) = (xmm(result), op.ty.lane());
        match op.opcode {
            Opcode::InsertGranule => {
                let granule = self.rm(second);
                self.asm.vector_imm(VINSERTI128, result, xmm(first), granule, op.detail());
            }
            Opcode::ExtractGranules => {
                let (index, count): (u8, u8) = op.detail();
                let form = if count == 1 { VEXTRACTI128 } else { VEXTRACTI64X4 };
                self.asm.vector_unary_imm(form, xmm(first), result, index / count);
            }
            Opcode::PickGranules => {
                let indices: u8 = op.detail();
                let (low, high) = (indices % 4, indices / 4);
                let (form, immediate) = match op.ty.granules() {
                    4 => (VSHUFI32X4, indices),
                    _ if self.features.contains(Features::AVX512) => (VSHUFI32X4, low | high << 1),
                    _ => (VPERM2I128, low | (2 + high) << 4),
                };
                self.asm.vector_imm(form, result, xmm(first), xmm(second), immediate);
            }
            Opcode::RepeatGranule if op.ty.granules() == 2 => {
                self.asm.vector_imm(VINSERTI128, result, xmm(first), xmm(first), 1)
            }
            Opcode::RepeatGranule => {
                self.asm.vector_imm(VSHUFI32X4, result, xmm(first), xmm(first), 0)
            }
            _ => {
                let form = match op.opcode {
                    Opcode::RepeatLane => super::vector::BROADCAST.of(lane),
                    _ => super::vector::extend(op.detail(), lane.halved()),
                };
                let source = self.rm(first);
                self.asm.vector_unary(form, result, source);
            }
        }
    }

    pub(super) fn check_lanes(&mut self, placed: &Placed) {
        let (op, [first, second]) = (&placed.op, [0, 1].map(|index| xmm(placed.args[index])));
        let failed = self.cold(|cold| {
            cold.safepoint(op);
            cold.asm.fixed(UD2);
        });
        if op.detail::<Suspect>() == Suspect::Nan {
            return self.jump_if_nan(op.ty, first, second, failed);
        }
        let (lowest, least) = (self.in_lanes(op.ty, 1 << 31), VECTOR_SCRATCH[0]);
        self.asm.vector(VPMINSD, least, first, second);
        if self.features.contains(Features::AVX512) {
            const EQUAL: u8 = 0;
            self.asm.vector_imm(VPCMPD, Mask::SCRATCH, least, lowest, EQUAL);
            self.jump_if_mask_is_set(failed);
        } else {
            self.asm.vector(VPCMPEQD, least, least, lowest);
            self.jump_if_any(op.ty, least, failed);
        }
    }
}
