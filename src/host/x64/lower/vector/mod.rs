//! Lowers integer vector operations and cryptography.
//!
//! A lowering works on all 128 bits, whatever the type. It reads its operands before it writes its
//! result, which may share a register with any of them. What lies above a narrower type is cleared
//! afterwards, unless it is known to be zero already.

mod arithmetic;
mod bits;
mod crypto;
mod instructions;
mod lanes;
mod multiply;
mod reduce;
mod saturate;
mod sha256;
mod shift;
mod shuffle;
#[cfg(test)]
mod tests;

pub use instructions::{BROADCAST, extend};
pub use sha256::Earlier;

use self::instructions::Source;
use super::operands::xmm;
use super::{Emitter, Needs, Placed};
use crate::host::x64::Features;
use crate::host::x64::encode::{Assembler, Xmm};
use crate::host::x64::registers::{VECTOR_SCRATCH, VEX_REGISTERS};
use crate::ir::lanes::{BitCount, Comparison, Sign, splat};
use crate::ir::{Op, Opcode, Size, Type, eval};
use crate::regalloc::{Constraints, Location, Operands};

const T0: Xmm = VECTOR_SCRATCH[0];
const T1: Xmm = VECTOR_SCRATCH[1];
const T2: Xmm = VECTOR_SCRATCH[2];

/// What an operation's inline code needs, or `None` if it is evaluated out of line.
pub fn needs(features: Features, op: &Op) -> Option<Needs> {
    use Opcode::*;
    let anywhere = Constraints::PLAIN;
    // Compares into a vector, blends, tests and cryptography have no EVEX encoding.
    let low = Constraints { allowed: VEX_REGISTERS, ..anywhere };
    let reading = |operands, base| super::operands::reading(op, operands, base);
    let with = |feature, constraints| features.contains(feature).then_some(constraints);
    let (either, lane) = (Operands::FIRST | Operands::SECOND, op.ty.lane());
    let constraints = match op.opcode {
        _ if moves_granules(op) => return Some(super::wide::needs(op)),
        IntToVector | ExtractLane | Broadcast | ClearUpper | BroadcastLane | ReverseLanes
        | Widen | Narrow => reading(Operands::FIRST, anywhere),
        VectorAnd | VectorOr | VectorXor | VectorAndNot | VectorAdd | VectorSub | VectorMin
        | VectorMax => reading(either, anywhere),
        MulEvenLanes | DotPairs => reading(either, anywhere),
        ShuffleIndices => reading(Operands::FIRST, anywhere),
        ShuffleBytes => reading(Operands::SECOND, anywhere),
        VectorRotateLeft => with(Features::AVX512, anywhere)?,
        VectorMul if lane > Size::B8 => reading(either, anywhere),
        InsertLane | TableLookup | AbsoluteDifference | Halve | MulLong | MulLongByLane => {
            reading(Operands::SECOND, anywhere)
        }
        CopyLane | Permute | VectorFunnel | VectorCompare => reading(either, anywhere),
        VectorOrNot | VectorNot | BitSelect | CountBits | VectorReverseBits | VectorMul
        | VectorAbs | Pairwise | Reduce | ReduceLong | VectorShiftLeft | VectorShiftRight
        | RoundingShiftRight | AddPairsLong | DotProduct => anywhere,
        SaturatingShiftBy if lane == Size::D64 => return None,
        VectorShiftBy | SaturatingShiftBy if lane == Size::B8 && op.detail::<(Sign, bool)>().1 => {
            return None;
        }
        VectorShiftBy | SignBits => low,
        // These test and blend only in scratch registers.
        SaturatingAdd | SaturatingSub | SaturatingNarrow if lane < Size::S32 => {
            return Some(Needs { constraints: anywhere, clobbers_flags: true });
        }
        SaturatingAdd | SaturatingSub | SaturatingAbs | SaturatingShiftLeft | SaturatingShiftBy
        | SaturatingNarrow | DoublingMulHigh | DoublingMulAddHigh => {
            return Some(Needs { constraints: low, clobbers_flags: true });
        }
        PolynomialMulLong if lane == Size::Q128 => {
            with(Features::PCLMUL, reading(Operands::SECOND, low))?
        }
        AesRound => with(Features::AES, reading(either, low))?,
        AesMixColumns => with(Features::AES, low)?,
        Sha1Rounds | Sha1Schedule | Sha256Rounds | Sha256Schedule0 | Sha256Schedule1 => {
            with(Features::SHA, low)?
        }
        _ => return None,
    };
    Some(Needs { constraints, clobbers_flags: false })
}

fn moves_granules(op: &Op) -> bool {
    (Opcode::InsertGranule..=Opcode::WidenAll).contains(&op.opcode)
}

impl Emitter<'_> {
    pub(super) fn lower_vector(&mut self, placed: &Placed) {
        if moves_granules(&placed.op) {
            return self.move_granules(placed);
        }
        // The SHA instructions have no VEX form.
        let is_sha = |op: &Op| (Opcode::Sha1Rounds..=Opcode::Sha256Schedule1).contains(&op.opcode);
        if is_sha(&placed.op)
            && self
                .earlier
                .ops
                .iter()
                .rfind(|op| is_sha(op) || op.ty.is_wide())
                .is_none_or(|op| !is_sha(op))
        {
            self.asm.zero_upper_granules();
        }
        let args = placed.args.map(|location| match location {
            Location::None => Source::Literal(0),
            Location::Constant(value) => Source::Literal(self.number(value)),
            _ => Source::Rm(self.rm(location)),
        });
        let (op, result, earlier) = (placed.op, xmm(placed.result), self.earlier);
        if op.opcode == Opcode::Sha256Rounds {
            self.earlier.last_rounds = Some(earlier.ops.len());
        }
        Lowering {
            asm: self.asm,
            features: self.features,
            op,
            lane: op.ty.lane(),
            args,
            result,
            earlier,
        }
        .lower();
    }
}

/// One operation on its way to host code.
struct Lowering<'a> {
    asm: &'a mut Assembler,
    features: Features,
    op: Op,
    lane: Size,
    args: [Source; 3],
    /// For `ExtractLane` and `SignBits`, the number of an integer register.
    result: Xmm,
    earlier: Earlier<'a>,
}

impl Lowering<'_> {
    fn lower(&mut self) {
        use Opcode::*;
        let opcode = self.op.opcode;
        match opcode {
            ExtractLane => return self.extract_lane(),
            SignBits => return self.sign_bits(),
            InsertLane => return self.insert_lane(),
            IntToVector => self.int_to_vector(),
            Broadcast => self.broadcast(),
            BroadcastLane if self.args[0].is_memory() && !self.is_wide() => {
                self.broadcast_from_memory()
            }
            TableLookup if !matches!(self.args[1], Source::Literal(_)) => {
                let indices = self.shuffle_indices(T0, self.args[1]);
                return self.shuffle_bytes(indices.into());
            }
            ShuffleIndices => _ = self.shuffle_indices(self.result, self.args[0]),
            ShuffleBytes => return self.shuffle_bytes(self.args[1]),
            ClearUpper | BroadcastLane | CopyLane | Permute | VectorFunnel | ReverseLanes
            | TableLookup | Narrow => {
                return self.rearrange();
            }
            Widen => self.lower_widen(),
            Pairwise => return self.pairwise(),
            Reduce | ReduceLong => self.reduce(),
            AddPairsLong => self.lower_add_pairs_long(),
            VectorMul | MulLong | MulLongByLane | MulEvenLanes | DotPairs | DotProduct => {
                self.multiply()
            }
            VectorShiftLeft | VectorRotateLeft | VectorShiftRight | RoundingShiftRight
            | VectorShiftBy => self.lower_shift(),
            _ if opcode < VectorAdd => self.bitwise(),
            _ if opcode < SaturatingAdd => self.arithmetic(),
            _ if opcode < PolynomialMul => self.saturating(),
            _ => self.crypto(),
        }
        if !self.leaves_upper_clear() {
            self.clear_above(eval::result_bits(&self.op));
        }
    }

    /// Whether the result is already zero above the type's width, so that it needs no clearing. For
    /// most operations it is, if the operands are.
    fn leaves_upper_clear(&self) -> bool {
        use Opcode::*;
        let [first, second, third] = [0, 1, 2].map(|index| self.op.is_clean(index));
        match self.op.opcode {
            IntToVector => self.op.ty.width() >= Size::S32,
            SaturatingNarrow => self.op.ty.width() == Size::D64,
            VectorAnd => first || second,
            VectorAndNot | VectorShiftBy => first,
            VectorCompare => {
                // Two zeros fail just these comparisons.
                use Comparison::{Greater, Higher, Test};
                first && second && matches!(self.op.detail(), Greater | Higher | Test)
            }
            CountBits => first && self.op.detail::<BitCount>() == BitCount::Ones,
            Broadcast | BroadcastLane | VectorOrNot | VectorNot | Reduce | ReduceLong | MulLong
            | MulLongByLane | Widen | SaturatingShiftLeft => false,
            _ => first && second && third,
        }
    }

    /// A few instructions treat a wide register as a whole, and so cannot serve each granule.
    fn is_wide(&self) -> bool {
        self.op.ty.is_wide()
    }

    /// Whether an instruction that has only a VEX form cannot be used.
    fn has_512_bits(&self) -> bool {
        self.op.ty.granules() == 4
    }

    /// The operands of an operation that has them all in registers.
    fn registers<const N: usize>(&self) -> [Xmm; N] {
        std::array::from_fn(|index| {
            self.args[index].register().expect("the operand's constraints ask for a register")
        })
    }

    /// A constant with these bits in each lane of the operation's size.
    fn splat(&self, bits: u64) -> u128 {
        splat(self.lane, bits)
    }

    fn sign_bit(&self) -> u64 {
        1 << (self.lane.bits() - 1)
    }
}

/// All ones in as many bits as the type has.
fn ones_in(ty: Type) -> u128 {
    u128::MAX >> (128 - ty.bits())
}
