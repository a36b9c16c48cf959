//! Lowers the integer vector operations.

use super::shapes::{duplicate_lane, of_element, vector_or_scalar};
use super::{Emitter, Lacking, Lowered, Placed};
use crate::host::arm64::Features;
use crate::host::arm64::registers::{Gpr, SCRATCH, VECTOR_SCRATCH, Vreg};
use crate::host::arm64::word::{Word, word};
use crate::ir::lanes::{
    BitCount, Comparison, Half, Halving, Permutation, Reduction, Saturation, Sign,
};
use crate::ir::{Opcode, Size};
use crate::regalloc::Location;

/// Clears `immh:immb` in a shift by an immediate. `word` must shift bytes left by 0 or right by 8,
/// which both have 8 there.
fn any_shift(word: Word) -> Word {
    word.changed_as(Word(0).shift_immediate(Size::B8.bits()), Word(0))
}

fn left_by(word: Word, lane: Size, amount: u8) -> Word {
    any_shift(word).shift_immediate(lane.bits() + u32::from(amount))
}

fn right_by(word: Word, lane: Size, amount: u8) -> Word {
    any_shift(word).shift_immediate(2 * lane.bits() - u32::from(amount))
}

impl Emitter<'_> {
    pub(super) fn lower_vector(&mut self, placed: &Placed) -> Lowered {
        match placed.op.opcode {
            opcode if opcode < Opcode::VectorAnd => self.rearrange(placed),
            opcode if opcode < Opcode::VectorAdd => self.bitwise(placed),
            opcode if opcode < Opcode::Widen => self.lane_arithmetic(placed),
            opcode if opcode < Opcode::SaturatingAdd => self.resize(placed),
            opcode if opcode < Opcode::PolynomialMul => self.saturate(placed),
            _ => self.lower_crypto(placed),
        }
    }

    fn rearrange(&mut self, placed: &Placed) -> Lowered {
        use Opcode::*;
        let Placed { op, result, args } = *placed;
        let (lane, width) = (op.ty.lane(), op.ty.width());
        match op.opcode {
            IntToVector => {
                let [bits] = self.sources(args);
                self.asm.put(word!(fmov S(Vreg::at(result)), W(bits)).sf(width).ftype(width));
            }
            ExtractLane => {
                let word =
                    of_element(word!(umov w0, v0.b[0]), lane, op.detail).q(lane == Size::D64);
                self.asm.put(word.rd(Gpr::at(result)).rn(Vreg::at(args[0])));
            }
            SignBits => self.sign_bits(Gpr::at(result), Vreg::at(args[0])),
            InsertLane => {
                let word = of_element(word!(ins v0.b[0], w0), lane, op.detail)
                    .rn(self.source(args[1], SCRATCH[0]));
                self.in_place(
                    &Placed { args: [args[0], Location::None, Location::None], ..*placed },
                    0,
                    word,
                );
            }
            ClearUpper => self.keep_low(width, Vreg::at(result), Vreg::at(args[0])),
            Broadcast => {
                let word =
                    of_element(word!(dup v0.b8, w0), lane, 0).rn(self.source(args[0], SCRATCH[0]));
                self.harmless(&Placed { args: [Location::None; 3], ..*placed }, word);
            }
            BroadcastLane if op.ty.is_scalar() => {
                self.on_vectors(placed, duplicate_lane(lane, op.detail).scalar())
            }
            BroadcastLane => self.harmless(placed, duplicate_lane(lane, op.detail)),
            CopyLane => {
                let (to, from): (u8, u8) = op.detail();
                let word = of_element(word!(ins v0.b[0], v0.b[0]), lane, to.into());
                self.in_place(placed, 0, word.imm4(u32::from(from) << lane.log2()));
            }
            Permute => self.whole_vector(placed, permutation(op.detail()).lanes(lane))?,
            VectorFunnel => {
                self.whole_vector(placed, word!(ext v0.b8, v0.b8, v0.b8, 0).imm4(op.detail))?
            }
            ReverseLanes => {
                let word = match op.detail() {
                    Size::H16 => word!(rev16 v0.b8, v0.b8),
                    Size::S32 => word!(rev32 v0.b8, v0.b8),
                    Size::D64 => word!(rev64 v0.b8, v0.b8),
                    _ => return Err(Lacking),
                };
                self.whole_vector(placed, word.lanes(lane))?;
            }
            TableLookup => self.harmless(placed, word!(tbl v0.b8, {v0.b16}, v0.b8)),
            _ => return Err(Lacking),
        }
        Ok(())
    }

    fn bitwise(&mut self, placed: &Placed) -> Lowered {
        use Opcode::*;
        let Placed { op, result, args } = *placed;
        let computed = op.ty.width().max(Size::D64);
        let whole = |word: Word| word.q(computed == Size::Q128);
        match op.opcode {
            VectorAnd => self.on_vectors(placed, whole(word!(and v0.b8, v0.b8, v0.b8))),
            VectorOr => self.on_vectors(placed, whole(word!(orr v0.b8, v0.b8, v0.b8))),
            VectorXor => self.on_vectors(placed, whole(word!(eor v0.b8, v0.b8, v0.b8))),
            VectorAndNot => self.on_vectors(placed, whole(word!(bic v0.b8, v0.b8, v0.b8))),
            VectorOrNot => self.on_vectors(placed, whole(word!(orn v0.b8, v0.b8, v0.b8))),
            VectorNot => self.on_vectors(placed, whole(word!(not v0.b8, v0.b8))),
            VectorReverseBits => self.on_vectors(placed, whole(word!(rbit v0.b8, v0.b8))),
            BitSelect => {
                let [mask, ones, zeros] = args;
                let (word, args) = match result {
                    _ if result == zeros => (word!(bit v0.b8, v0.b8, v0.b8), [zeros, ones, mask]),
                    _ if result == ones => (word!(bif v0.b8, v0.b8, v0.b8), [ones, zeros, mask]),
                    _ => (word!(bsl v0.b8, v0.b8, v0.b8), args),
                };
                self.in_place(&Placed { args, ..*placed }, 0, whole(word));
            }
            CountBits => {
                let word = match op.detail() {
                    BitCount::Ones if op.ty.lane() == Size::B8 => word!(cnt v0.b8, v0.b8),
                    BitCount::Ones => return Err(Lacking),
                    BitCount::LeadingZeros => word!(clz v0.b8, v0.b8),
                    BitCount::LeadingSigns => word!(cls v0.b8, v0.b8),
                };
                return self.short_lanes(placed, word);
            }
            _ => return Err(Lacking),
        }
        self.trim(placed, computed);
        Ok(())
    }

    fn lane_arithmetic(&mut self, placed: &Placed) -> Lowered {
        use Opcode::*;
        let (op, lane) = (placed.op, placed.op.ty.lane());
        let word = match op.opcode {
            VectorAdd => word!(add v0.b8, v0.b8, v0.b8).lanes(lane),
            VectorSub => word!(sub v0.b8, v0.b8, v0.b8).lanes(lane),
            VectorAbs => word!(abs v0.b8, v0.b8).lanes(lane),
            VectorCompare => {
                self.compare_lanes(placed);
                return Ok(());
            }
            VectorShiftLeft => left_by(word!(shl v0.b8, v0.b8, 0), lane, op.detail()),
            VectorShiftRight | RoundingShiftRight => {
                let ((sign, amount), rounds) = (op.detail(), op.opcode == RoundingShiftRight);
                let word =
                    if rounds { word!(srshr v0.b8, v0.b8, 8) } else { word!(sshr v0.b8, v0.b8, 8) };
                right_by(word.u(sign), lane, amount)
            }
            VectorShiftBy => match op.detail() {
                (sign, false) => word!(sshl v0.b8, v0.b8, v0.b8).u(sign).lanes(lane),
                (sign, true) => word!(srshl v0.b8, v0.b8, v0.b8).u(sign).lanes(lane),
            },
            VectorMul => return self.short_lanes(placed, word!(mul v0.b8, v0.b8, v0.b8)),
            VectorMin => {
                return self.short_lanes(placed, word!(smin v0.b8, v0.b8, v0.b8).u(op.detail()));
            }
            VectorMax => {
                return self.short_lanes(placed, word!(smax v0.b8, v0.b8, v0.b8).u(op.detail()));
            }
            AbsoluteDifference => {
                return self.short_lanes(placed, word!(sabd v0.b8, v0.b8, v0.b8).u(op.detail()));
            }
            Halve => {
                let word = match op.detail::<(Sign, Halving)>() {
                    (sign, Halving::Sum) => word!(shadd v0.b8, v0.b8, v0.b8).u(sign),
                    (sign, Halving::RoundedSum) => word!(srhadd v0.b8, v0.b8, v0.b8).u(sign),
                    (sign, Halving::Difference) => word!(shsub v0.b8, v0.b8, v0.b8).u(sign),
                };
                return self.short_lanes(placed, word);
            }
            Pairwise | Reduce | ReduceLong => return self.reduce(placed),
            _ => return Err(Lacking),
        };
        self.vector_or_double(placed, word);
        Ok(())
    }

    /// Compares lanes. The second operand may be the constant zero.
    fn compare_lanes(&mut self, placed: &Placed) {
        let mut placed = *placed;
        let word = match (placed.op.detail(), placed.args[1]) {
            (Comparison::Equal, Location::Constant(_)) => word!(cmeq v0.b8, v0.b8, 0),
            (Comparison::Greater, Location::Constant(_)) => word!(cmgt v0.b8, v0.b8, 0),
            (Comparison::GreaterOrEqual, Location::Constant(_)) => word!(cmge v0.b8, v0.b8, 0),
            (comparison, second) => {
                if let Location::Constant(_) = second {
                    self.load(VECTOR_SCRATCH[0].into(), second);
                    placed.args[1] = Location::Reg(VECTOR_SCRATCH[0].into());
                }
                match comparison {
                    Comparison::Equal => word!(cmeq v0.b8, v0.b8, v0.b8),
                    Comparison::Greater => word!(cmgt v0.b8, v0.b8, v0.b8),
                    Comparison::GreaterOrEqual => word!(cmge v0.b8, v0.b8, v0.b8),
                    Comparison::Higher => word!(cmhi v0.b8, v0.b8, v0.b8),
                    Comparison::HigherOrSame => word!(cmhs v0.b8, v0.b8, v0.b8),
                    Comparison::Test => word!(cmtst v0.b8, v0.b8, v0.b8),
                }
            }
        };
        self.vector_or_double(&placed, word.lanes(placed.op.ty.lane()));
    }

    fn reduce(&mut self, placed: &Placed) -> Lowered {
        use Reduction::*;
        let (op, ty) = (placed.op, placed.op.ty);
        let word = match (op.opcode, op.detail::<Reduction>()) {
            (Opcode::Pairwise, Add) => word!(addp v0.b8, v0.b8, v0.b8),
            (Opcode::Reduce, Add) if ty.lane() == Size::D64 && ty.lanes() == 2 => {
                self.on_vectors(placed, word!(addp d0, v0.d2));
                return Ok(());
            }
            _ if ty.lane() == Size::D64 => return Err(Lacking),
            (Opcode::Pairwise, how @ (SignedMin | UnsignedMin)) => {
                word!(sminp v0.b8, v0.b8, v0.b8).u(how.sign())
            }
            (Opcode::Pairwise, how) => word!(smaxp v0.b8, v0.b8, v0.b8).u(how.sign()),
            _ if ty.lanes() < 4 => return Err(Lacking),
            (Opcode::ReduceLong, _) => word!(saddlv h0, v0.b8).u(op.detail()),
            (_, Add) => word!(addv b0, v0.b8),
            (_, how @ (SignedMin | UnsignedMin)) => word!(sminv b0, v0.b8).u(how.sign()),
            (_, how) => word!(smaxv b0, v0.b8).u(how.sign()),
        };
        self.whole_vector(placed, word.lanes(ty.lane()))
    }

    fn resize(&mut self, placed: &Placed) -> Lowered {
        use Opcode::*;
        let Placed { op, mut args, .. } = *placed;
        let narrow = op.ty.lane().halved();
        let long_product = |(sign, half): (Sign, Half)| {
            word!(smull v0.h8, v0.b8, v0.b8).u(sign).lanes(narrow).q(half == Half::High)
        };
        let (word, computed) = match op.opcode {
            Widen => {
                let (sign, half): (_, Half) = op.detail();
                (
                    left_by(word!(sshll v0.h8, v0.b8, 0), narrow, 0).u(sign).q(half == Half::High),
                    Size::Q128,
                )
            }
            Narrow => (word!(xtn v0.b8, v0.h8).lanes(op.ty.lane()), Size::D64),
            MulLong => (long_product(op.detail()), Size::Q128),
            MulLongByLane => {
                let (sign, (half, lane)): (_, (_, u8)) = op.detail();
                self.asm.put(
                    duplicate_lane(narrow, lane.into())
                        .q(true)
                        .rd(VECTOR_SCRATCH[0])
                        .rn(Vreg::at(args[1])),
                );
                args[1] = Location::Reg(VECTOR_SCRATCH[0].into());
                (long_product((sign, half)), Size::Q128)
            }
            MulEvenLanes => {
                // The even lanes are the low halves of the wide ones.
                for (arg, scratch) in args.iter_mut().zip(VECTOR_SCRATCH) {
                    let narrowed = word!(xtn v0.b8, v0.h8).lanes(narrow).rn(Vreg::at(*arg));
                    self.asm.put(narrowed.rd(scratch));
                    *arg = Location::Reg(scratch.into());
                }
                (long_product((op.detail(), Half::Low)), Size::Q128)
            }
            AddPairsLong => {
                let computed = op.ty.width().max(Size::D64);
                (
                    word!(saddlp v0.h4, v0.b8)
                        .u(op.detail())
                        .lanes(narrow)
                        .q(computed == Size::Q128),
                    computed,
                )
            }
            DotProduct => {
                self.require(Features::DOTPROD)?;
                let word = word!(sdot v0.s2, v0.b8, v0.b8).u(op.detail());
                self.in_place(placed, 2, word.q(op.ty.width() == Size::Q128));
                return Ok(());
            }
            _ => return Err(Lacking),
        };
        self.on_vectors(&Placed { args, ..*placed }, word);
        self.trim(placed, computed);
        Ok(())
    }

    /// Lowers the saturating operations. The host's own FPSR gathers QC.
    fn saturate(&mut self, placed: &Placed) -> Lowered {
        use Opcode::*;
        let (op, lane) = (placed.op, placed.op.ty.lane());
        // These instructions have no form for bytes, so their form for halfwords is the base that
        // the lane size is put into.
        let fixed_point =
            |word: Word| word.changed_as(Word(0).lanes(Size::H16), Word(0).lanes(lane));
        let word = match op.opcode {
            SaturatingAdd => word!(sqadd v0.b8, v0.b8, v0.b8).u(op.detail()).lanes(lane),
            SaturatingSub => word!(sqsub v0.b8, v0.b8, v0.b8).u(op.detail()).lanes(lane),
            SaturatingAbs => word!(sqabs v0.b8, v0.b8).lanes(lane),
            SaturatingShiftLeft => match op.detail() {
                (Saturation::SignedToUnsigned, amount) => {
                    left_by(word!(sqshlu v0.b8, v0.b8, 0), lane, amount)
                }
                (saturation, amount) => {
                    left_by(word!(sqshl v0.b8, v0.b8, 0).u(saturation.result()), lane, amount)
                }
            },
            SaturatingShiftBy => match op.detail::<(Sign, _)>() {
                (sign, false) => word!(sqshl v0.b8, v0.b8, v0.b8).u(sign).lanes(lane),
                (sign, true) => word!(sqrshl v0.b8, v0.b8, v0.b8).u(sign).lanes(lane),
            },
            SaturatingNarrow => match op.detail() {
                Saturation::SignedToUnsigned => word!(sqxtun v0.b8, v0.h8).lanes(lane),
                saturation => word!(sqxtn v0.b8, v0.h8).u(saturation.result()).lanes(lane),
            },
            DoublingMulHigh if op.detail() => fixed_point(word!(sqrdmulh v0.h4, v0.h4, v0.h4)),
            DoublingMulHigh => fixed_point(word!(sqdmulh v0.h4, v0.h4, v0.h4)),
            DoublingMulAddHigh => {
                self.require(Features::RDM)?;
                let word = if op.detail() {
                    word!(sqrdmlsh v0.h4, v0.h4, v0.h4)
                } else {
                    word!(sqrdmlah v0.h4, v0.h4, v0.h4)
                };
                self.in_place(placed, 2, vector_or_scalar(fixed_point(word), op.ty)?);
                return Ok(());
            }
            _ => return Err(Lacking),
        };
        self.on_vectors(placed, vector_or_scalar(word, op.ty)?);
        Ok(())
    }
}

fn permutation(permutation: Permutation) -> Word {
    match permutation {
        Permutation::Zip1 => word!(zip1 v0.b8, v0.b8, v0.b8),
        Permutation::Zip2 => word!(zip2 v0.b8, v0.b8, v0.b8),
        Permutation::Unzip1 => word!(uzp1 v0.b8, v0.b8, v0.b8),
        Permutation::Unzip2 => word!(uzp2 v0.b8, v0.b8, v0.b8),
        Permutation::Transpose1 => word!(trn1 v0.b8, v0.b8, v0.b8),
        Permutation::Transpose2 => word!(trn2 v0.b8, v0.b8, v0.b8),
    }
}
