//! Lowers floating point. The host's FPCR is the region's mode, and its FPSR gathers what the
//! guest's would.

use super::shapes::vector_or_scalar;
use super::{Emitter, Lacking, Lowered, Placed};
use crate::host::arm64::Features;
use crate::host::arm64::assembler::{Test, emit};
use crate::host::arm64::registers::{FPSR, Gpr, NZCV, SCRATCH, VECTOR_SCRATCH, Vreg, at};
use crate::host::arm64::word::{Word, word};
use crate::ir::eval::NZCV_SHIFT;
use crate::ir::float::{Conversion, Extremum, Inverse, Negated, Relation};
use crate::ir::lanes::Sign;
use crate::ir::{Class, Condition, Op, Opcode, Size, Type};
use crate::regalloc::Location;
use crate::softfloat::Rounding;

/// An operation's vector instruction, for two single-precision lanes, and its scalar one. The
/// second is `None` if [`Word::scalar`] makes it from the first.
type Forms = (Word, Option<Word>);

macro_rules! forms {
    (unary $mnemonic:ident) => { (word!($mnemonic v0.s2, v0.s2), Some(word!($mnemonic s0, s0))) };
    (binary $mnemonic:ident) => {
        (word!($mnemonic v0.s2, v0.s2, v0.s2), Some(word!($mnemonic s0, s0, s0)))
    };
    (unary twin $mnemonic:ident) => { (word!($mnemonic v0.s2, v0.s2), None) };
    (binary twin $mnemonic:ident) => { (word!($mnemonic v0.s2, v0.s2, v0.s2), None) };
}

/// The instructions for an operation that keeps the size of its lanes and overwrites no operand.
fn forms(op: &Op) -> Result<Forms, Lacking> {
    use Opcode::*;
    Ok(match op.opcode {
        FloatNeg => forms!(unary fneg),
        FloatAbs => forms!(unary fabs),
        FloatSqrt => forms!(unary fsqrt),
        FloatAdd => forms!(binary fadd),
        FloatSub => forms!(binary fsub),
        FloatMul => forms!(binary fmul),
        FloatDiv => forms!(binary fdiv),
        FloatMulExtended => forms!(binary twin fmulx),
        FloatExtremum => match op.detail() {
            Extremum::Max => forms!(binary fmax),
            Extremum::Min => forms!(binary fmin),
            Extremum::MaxNumber => forms!(binary fmaxnm),
            Extremum::MinNumber => forms!(binary fminnm),
        },
        FloatMask => match op.detail() {
            Relation::Equal => forms!(binary twin fcmeq),
            Relation::GreaterOrEqual => forms!(binary twin fcmge),
            Relation::Greater => forms!(binary twin fcmgt),
        },
        FloatEstimate => match op.detail() {
            Inverse::Reciprocal => forms!(unary twin frecpe),
            Inverse::ReciprocalSqrt => forms!(unary twin frsqrte),
        },
        UnsignedEstimate if !op.ty.is_scalar() => match op.detail() {
            Inverse::Reciprocal => forms!(unary twin urecpe),
            Inverse::ReciprocalSqrt => forms!(unary twin ursqrte),
        },
        FloatStep => match op.detail() {
            Inverse::Reciprocal => forms!(binary twin frecps),
            Inverse::ReciprocalSqrt => forms!(binary twin frsqrts),
        },
        FloatReciprocalExponent if op.ty.is_scalar() => (word!(frecpx s0, s0), None),
        FloatRound => match op.detail() {
            (_, true) => forms!(unary frintx),
            (Rounding::NearestEven, _) => forms!(unary frintn),
            (Rounding::NearestAway, _) => forms!(unary frinta),
            (Rounding::Up, _) => forms!(unary frintp),
            (Rounding::Down, _) => forms!(unary frintm),
            (Rounding::TowardZero, _) => forms!(unary frintz),
            (Rounding::Odd, _) => return Err(Lacking),
        },
        _ => return Err(Lacking),
    })
}

/// The signed conversions to an integer: into lanes, and into an integer register.
fn to_integer(rounding: Rounding) -> Result<[Word; 2], Lacking> {
    Ok(match rounding {
        Rounding::NearestEven => [word!(fcvtns v0.s2, v0.s2), word!(fcvtns w0, s0)],
        Rounding::NearestAway => [word!(fcvtas v0.s2, v0.s2), word!(fcvtas w0, s0)],
        Rounding::Up => [word!(fcvtps v0.s2, v0.s2), word!(fcvtps w0, s0)],
        Rounding::Down => [word!(fcvtms v0.s2, v0.s2), word!(fcvtms w0, s0)],
        Rounding::TowardZero => [word!(fcvtzs v0.s2, v0.s2), word!(fcvtzs w0, s0)],
        Rounding::Odd => return Err(Lacking),
    })
}

/// Fits an Advanced SIMD instruction for two single-precision lanes to a type. Half precision has
/// classes of its own.
fn in_lanes(word: Word, ty: Type, is_unary: bool) -> Result<Word, Lacking> {
    let word = match ty.lane() {
        Size::H16 if is_unary => {
            word.changed_as(word!(fabs v0.s2, v0.s2), word!(fabs v0.h4, v0.h4))
        }
        Size::H16 => {
            word.changed_as(word!(fadd v0.s2, v0.s2, v0.s2), word!(fadd v0.h4, v0.h4, v0.h4))
        }
        lane => word.ftype(lane),
    };
    vector_or_scalar(word, ty)
}

impl Emitter<'_> {
    pub(super) fn lower_float(&mut self, placed: &Placed) -> Lowered {
        use Opcode::*;
        let Placed { op, result, args } = *placed;
        let (ty, lane) = (op.ty, op.ty.lane());
        match op.opcode {
            ReadFpsr => {
                let result = Gpr::at(result);
                emit!(self.asm
                    ; mrs x16, FPSR
                    ; ldr w17, [context, at!(cpu.fpsr)]
                    ; orr W(result), w16, w17
                );
            }
            WriteFpsr => {
                let [status] = self.sources(args);
                emit!(self.asm; str W(status), [context, at!(cpu.fpsr)]; msr FPSR, xzr);
            }
            FloatSelect => {
                let computed = lane.max(Size::S32);
                self.on_vectors(
                    placed,
                    word!(fcsel s0, s0, s0, eq).ftype(computed).cond(op.detail()),
                );
                self.trim(placed, computed);
            }
            FloatCompareIf => self.compare_floats_if(placed),
            FloatConvert => self.convert_floats(placed)?,
            FloatToInt | IntToFloat => self.convert_between_classes(placed)?,
            _ if !self.computes(lane) => return Err(Lacking),
            FloatCompare => {
                let word = if let Location::Reg(_) = args[1] {
                    word!(fcmp s0, s0)
                } else {
                    word!(fcmp s0, 0.0)
                };
                self.on_vectors(placed, signalling(word, op.detail()).ftype(lane));
            }
            FloatMulAdd => self.multiply_add(placed)?,
            FloatToLanes | LanesToFloat => self.convert_lanes(placed)?,
            _ => match forms(&op)? {
                (_, Some(scalar)) if ty.is_scalar() => self.on_vectors(placed, scalar.ftype(lane)),
                (vector, _) => {
                    self.on_vectors(placed, in_lanes(vector, ty, args[1] == Location::None)?)
                }
            },
        }
        Ok(())
    }

    /// Whether the host has arithmetic on numbers of this size.
    fn computes(&self, size: Size) -> bool {
        size != Size::H16 || self.features.contains(Features::FP16)
    }

    fn compare_floats_if(&mut self, placed: &Placed) {
        let (op, lane) = (placed.op, placed.op.ty.lane());
        let (condition, (nzcv, signals)): (Condition, (u8, bool)) = op.detail();
        if self.computes(lane) {
            let word = signalling(word!(fccmp s0, s0, 0, eq), signals);
            return self.on_vectors(placed, word.ftype(lane).cond(condition).nzcv(nzcv));
        }
        let (holds, done) = (self.asm.label(), self.asm.label());
        self.asm.jump_near_if(Test::Flags(condition), holds);
        self.load_int(SCRATCH[0], u64::from(nzcv) << NZCV_SHIFT);
        emit!(self.asm; msr NZCV, X(SCRATCH[0]));
        self.asm.jump(done);
        self.asm.bind(holds);
        self.evaluate(&Placed {
            op: Op { opcode: Opcode::FloatCompare, detail: signals.into(), ..op },
            ..*placed
        });
        self.asm.bind(done);
    }

    fn multiply_add(&mut self, placed: &Placed) -> Lowered {
        let Placed { op, result, args: [first, second, addend] } = *placed;
        let negated: Negated = op.detail();
        if op.ty.is_scalar() {
            let word = match negated {
                Negated::Neither => word!(fmadd s0, s0, s0, s0),
                Negated::Product => word!(fmsub s0, s0, s0, s0),
                Negated::Both => word!(fnmadd s0, s0, s0, s0),
                Negated::Addend => word!(fnmsub s0, s0, s0, s0),
            };
            self.on_vectors(placed, word.ftype(op.ty.lane()));
            return Ok(());
        }
        let word = match negated.product() {
            false => word!(fmla v0.s2, v0.s2, v0.s2),
            true => word!(fmls v0.s2, v0.s2, v0.s2),
        };
        let word = in_lanes(word, op.ty, false)?;
        if !negated.addend() {
            self.in_place(placed, 2, word);
            return Ok(());
        }
        // Only SVE has vector forms that negate the addend.
        let (sum, negate) = (VECTOR_SCRATCH[0], in_lanes(word!(fneg v0.s2, v0.s2), op.ty, true)?);
        self.asm.put(negate.rd(sum).rn(Vreg::at(addend)));
        self.asm.put(word.rd(sum).rn(Vreg::at(first)).rm(Vreg::at(second)));
        self.copy(Class::Vector, result, Location::Reg(sum.into()));
        Ok(())
    }

    /// Converts between precisions. Even ARMv8.0 can do this for half precision.
    fn convert_floats(&mut self, placed: &Placed) -> Lowered {
        let ((to, rounding), ty): ((Size, Rounding), _) = (placed.op.detail(), placed.op.ty);
        let has_double = ty.lane().max(to) == Size::D64;
        let word = match (rounding, ty.width()) {
            (Rounding::Odd, _) if ty.is_scalar() => word!(fcvtxn s0, d0),
            (Rounding::Odd, _) => word!(fcvtxn v0.s2, v0.d2),
            _ if ty.is_scalar() => {
                let between = |from, to| Word(0).ftype(from).result_ftype(to);
                word!(fcvt d0, s0).changed_as(between(Size::S32, Size::D64), between(ty.lane(), to))
            }
            (_, Size::D64) if to == ty.lane().doubled() => {
                word!(fcvtl v0.s4, v0.h4).shift(has_double.into())
            }
            (_, Size::Q128) if to == ty.lane().halved() => word!(fcvtn v0.s2, v0.d2)
                .changed_as(Word(0).shift(1), Word(0).shift(has_double.into())),
            _ => return Err(Lacking),
        };
        self.on_vectors(placed, word);
        Ok(())
    }

    fn convert_between_classes(&mut self, placed: &Placed) -> Lowered {
        let Placed { op, result, args } = *placed;
        let (Conversion { to, signed, rounding, fraction_bits }, makes_float) =
            (op.detail(), op.opcode == Opcode::IntToFloat);
        let (float, integer) = if makes_float { (to, op.ty.lane()) } else { (op.ty.lane(), to) };
        if !self.computes(float) {
            return Err(Lacking);
        }
        let mut word = if makes_float { word!(scvtf s0, w0) } else { to_integer(rounding)?[1] };
        if fraction_bits != 0 {
            word = word
                .changed_as(word!(scvtf d0, x0), word!(scvtf d0, x0, 64))
                .imms(64 - u32::from(fraction_bits));
        }
        word = if makes_float {
            word.rd(Vreg::at(result)).rn(self.source(args[0], SCRATCH[0]))
        } else {
            word.rd(Gpr::at(result)).rn(Vreg::at(args[0]))
        };
        self.asm.put(word.sf(integer).ftype(float).unsigned_integer(!signed));
        Ok(())
    }

    fn convert_lanes(&mut self, placed: &Placed) -> Lowered {
        let (ty, makes_float) = (placed.op.ty, placed.op.opcode == Opcode::LanesToFloat);
        let Conversion { signed, rounding, fraction_bits, .. } = placed.op.detail();
        let word = if fraction_bits == 0 {
            in_lanes(
                if makes_float { word!(scvtf v0.s2, v0.s2) } else { to_integer(rounding)?[0] },
                ty,
                true,
            )?
        } else {
            let word = if makes_float {
                word!(scvtf v0.s2, v0.s2, 32)
            } else {
                word!(fcvtzs v0.s2, v0.s2, 32)
            };
            let shift = |lane: Size, amount: u32| Word(0).shift_immediate(2 * lane.bits() - amount);
            vector_or_scalar(
                word.changed_as(shift(Size::S32, 32), shift(ty.lane(), fraction_bits.into())),
                ty,
            )?
        };
        self.on_vectors(placed, word.u(if signed { Sign::Signed } else { Sign::Unsigned }));
        Ok(())
    }
}

/// Makes a compare signal on a quiet NaN too, if it should.
fn signalling(word: Word, signals: bool) -> Word {
    if signals { word.changed_as(word!(fcmp s0, s0), word!(fcmpe s0, s0)) } else { word }
}
