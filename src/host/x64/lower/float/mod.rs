//! Lowers floating point.
//!
//! Both machines follow IEEE 754, so they agree on every finite result and, underflow apart, on its
//! flags. They differ in which NaN comes out, in conversions that are out of range, and at the edge
//! of flush-to-zero. Each lowering runs the host's instruction, and sends just those values to cold
//! code that computes them in software.
//!
//! The host's flags are sticky, so an instruction may run only on values for which it raises
//! nothing that Arm would not. Where the result cannot be checked afterwards on those terms, a
//! guard checks the operands first. For the same reason a packed instruction never sees what lies
//! beyond a 64-bit vector.

mod arithmetic;
mod compare;
mod convert;
mod default_nans;
mod estimate;
mod flush;
mod guard;
mod half;
mod lanes;
mod nans;
mod replay;
mod round;
mod status;
#[cfg(test)]
mod tests;
mod unchecked;

pub use nans::NanRoutines;
pub use replay::Run;

use super::operands::xmm;
use super::{Emitter, Needs, Placed};
use crate::host::x64::encode::Xmm;
use crate::host::x64::encode::vector::forms::{VPAND, VPXOR};
use crate::host::x64::registers::{VECTOR_SCRATCH, VEX_REGISTERS};
use crate::ir::float::Conversion;
use crate::ir::{Op, Opcode, Region, Size};
use crate::regalloc::{Constraints, Operands};
use crate::softfloat::{Fpcr, Rounding};

const FIRST: Xmm = VECTOR_SCRATCH[0];
const SECOND: Xmm = VECTOR_SCRATCH[1];
const THIRD: Xmm = VECTOR_SCRATCH[2];

/// What an operation's inline code needs, or `None` if it is evaluated out of line.
pub fn needs(region: &Region, op: &Op) -> Option<Needs> {
    use Opcode::*;
    let control = region.mode.control();
    let anywhere = Constraints::PLAIN;
    let low = Constraints { allowed: VEX_REGISTERS, ..anywhere };
    let reading = |operands, base| super::operands::reading(op, operands, base);
    let is_half = op.ty.lane() == Size::H16;
    let (constraints, clobbers_flags) = match op.opcode {
        _ if op.is_unchecked() => return Some(unchecked::needs(op)),
        FloatNeg | FloatAbs => (anywhere, false),
        FloatSelect => (reading(Operands::all(), low), false),
        FloatCompare | FloatCompareIf if is_half => (low, false),
        FloatCompare | FloatCompareIf => (reading(Operands::SECOND, anywhere), false),
        ReadFpsr | WriteFpsr => (anywhere, true),
        FloatConvert => {
            let (to, rounding): (Size, Rounding) = op.detail();
            let has_half = is_half || to == Size::H16;
            // The host converts a double to a half only by way of a single, which would round
            // twice.
            let skips_single = op.ty.lane() == Size::D64 && to == Size::H16;
            if rounding == Rounding::Odd
                || skips_single
                || has_half && control.contains(Fpcr::ALTERNATIVE_HALF)
            {
                return None;
            }
            (low, control.intersects(Fpcr::DEFAULT_NAN | Fpcr::FLUSH_TO_ZERO))
        }
        _ if is_half => {
            return half::is_inline(control, op)
                .then_some(Needs { constraints: low, clobbers_flags: true });
        }
        FloatAdd | FloatSub | FloatMul | FloatDiv | FloatSqrt => {
            (reading(Operands::all(), anywhere), true)
        }
        FloatMulAdd => (Constraints { memory: Operands::all(), ..anywhere }, true),
        FloatMask => (reading(Operands::SECOND, low), false),
        FloatRound => {
            let is_guarded = op.detail::<(Rounding, bool)>().0 == Rounding::NearestAway;
            (low, is_guarded || control.contains(Fpcr::DEFAULT_NAN))
        }
        FloatExtremum | FloatStep | FloatToInt | FloatToLanes => (low, true),
        FloatEstimate if op.ty.lane() == Size::S32 => (low, true),
        IntToFloat => {
            let Conversion { to, signed, .. } = op.detail();
            ((to != Size::H16).then_some(low)?, !signed && op.ty.lane() == Size::D64)
        }
        // The inline conversion ends in a sum, which rounding down would turn into minus zero for a
        // zero operand.
        LanesToFloat if op.ty.lane() == Size::D64 && control.rounding() == Rounding::Down => {
            return None;
        }
        LanesToFloat if op.ty.is_wide() => (anywhere, false),
        LanesToFloat => (low, false),
        _ => return None,
    };
    Some(Needs { constraints, clobbers_flags })
}

impl Emitter<'_> {
    pub(super) fn lower_float(&mut self, placed: &Placed) {
        use Opcode::*;
        match placed.op.opcode {
            _ if placed.op.is_unchecked() => self.lower_unchecked(placed),
            FloatNeg | FloatAbs if self.run.is_open() => {
                self.in_run(placed, |this, _| this.change_sign(placed))
            }
            FloatNeg | FloatAbs => self.change_sign(placed),
            FloatSelect => self.float_select(placed),
            FloatCompare if self.run.is_open() => self.compare_ending_run(placed),
            FloatCompare => self.float_compare(placed, placed.op.detail()),
            FloatCompareIf => self.float_compare_if(placed),
            ReadFpsr => self.read_fpsr(placed),
            WriteFpsr => self.write_fpsr(placed),
            FloatConvert => self.convert_precision(placed),
            _ if placed.op.ty.lane() == Size::H16 => self.half_arithmetic(placed),
            FloatAdd | FloatSub | FloatMul | FloatDiv | FloatSqrt | FloatMulAdd => {
                self.float_arithmetic(placed)
            }
            FloatMask => self.float_mask(placed),
            FloatRound => self.float_round(placed),
            FloatExtremum => self.float_extremum(placed),
            FloatEstimate => self.estimate(placed),
            FloatStep => self.newton_step(placed),
            FloatToInt => self.float_to_int(placed),
            FloatToLanes => self.float_to_lanes(placed),
            IntToFloat => self.int_to_float(placed),
            LanesToFloat => self.lanes_to_float(placed),
            opcode => unreachable!("{opcode:?} is evaluated out of line"),
        }
    }

    fn control(&self) -> Fpcr {
        self.region.mode.control()
    }

    fn change_sign(&mut self, placed: &Placed) {
        let (ty, result) = (placed.op.ty, xmm(placed.result));
        if placed.op.opcode == Opcode::FloatAbs {
            let magnitudes = self.in_lanes(ty, ty.lane().format().magnitude_mask());
            self.asm.vector(VPAND, result, xmm(placed.args[0]), magnitudes);
        } else {
            let (operand, signs) =
                (self.clean(placed, 0, result), self.in_lanes(ty, ty.lane().format().sign_bit()));
            self.asm.vector(VPXOR, result, operand, signs);
        }
    }
}
