//! Spares a run its replay when the only NaN in it is the default one.
//!
//! That is the NaN which Arm's arithmetic makes, and which C's `NAN` is, so it marks nearly all
//! missing data. If no other NaN goes into a run and nothing negates one, every NaN that Arm gets
//! is the default one. So the host's results are right if theirs are too.
//!
//! One flag could still differ: Arm calls infinity times zero invalid even if the addend is a NaN.
//! So each fused multiply-add must have a factor that is seen to be neither.

use super::{FIRST, SECOND, THIRD};
use crate::host::x64::encode::integer::{Branch, RET};
use crate::host::x64::encode::vector::forms::*;
use crate::host::x64::encode::{Cc, Label, Rm};
use crate::host::x64::lower::{Emitter, Placed};
use crate::ir::float::Negated;
use crate::ir::{Op, Opcode, Size, Type};
use crate::regalloc::Location;

/// A value that must be finite or the default NaN.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Witness {
    pub location: Location,
    /// Whether it is what the location held before the run.
    pub is_input: bool,
    may_be_zero: bool,
}

pub type Witnesses = smallvec::SmallVec<[Witness; 64]>;

/// The values that can show that a run of this type needs no replay, if any can.
pub fn witnesses<'a>(ty: Type, members: impl Iterator<Item = &'a Placed>) -> Option<Witnesses> {
    let mut all = Witnesses::new();
    for Placed { op, result, args } in members {
        let is_input = |location: &Location| {
            !all.iter().any(|earlier| earlier.location == *location && !earlier.is_input)
        };
        let factor = match op.opcode {
            Opcode::FloatNeg | Opcode::FloatAbs => return None,
            Opcode::BroadcastLane if ty.width() < Size::Q128 => return None,
            Opcode::FloatMulAdd if op.detail::<Negated>() != Negated::Neither => return None,
            Opcode::FloatMulAdd => args[..2].iter().copied().rfind(is_input)?,
            _ => Location::None,
        };
        let inputs = args.map(|arg| (arg != Location::None && is_input(&arg)).then_some(arg));
        let inputs = inputs.into_iter().flatten().map(|location| (location, true));
        for (location, is_input) in inputs.chain([(*result, false)]) {
            let may_be_zero = !is_input || location != factor;
            match all.iter_mut().find(|old| (old.location, old.is_input) == (location, is_input)) {
                Some(old) => old.may_be_zero &= may_be_zero,
                None => all.push(Witness { location, is_input, may_be_zero }),
            }
        }
    }
    Some(all)
}

/// Stands for a routine that looks at a witness, among the routines of a region.
fn routine_key(ty: Type, may_be_zero: bool) -> Op {
    Op::new(Opcode::CheckLanes, ty, [], may_be_zero)
}

impl Emitter<'_> {
    /// Emits the routines that these witnesses need, unless the region has them.
    pub(super) fn prepare_witness_routines(&mut self, ty: Type, witnesses: &[Witness]) {
        for &Witness { may_be_zero, .. } in witnesses {
            self.prepare_routine(&routine_key(ty, may_be_zero), |cold| {
                cold.emit_witness_routine(ty, may_be_zero)
            });
        }
    }

    /// Jumps if all is well. `find` gives a witness's place, which must not be a scratch register.
    pub(super) fn jump_if_only_default_nans(
        &mut self,
        ty: Type,
        witnesses: &[Witness],
        find: impl Fn(&mut Self, Witness) -> Rm,
        target: Label,
    ) {
        self.asm.vector_zero(THIRD);
        for witness in witnesses {
            let (value, key) = (find(self, *witness), routine_key(ty, witness.may_be_zero));
            self.asm.vector_move(SECOND, value);
            self.asm.branch(Branch::Call, self.nan_routine(&key).expect("it has been prepared"));
        }
        let in_type = self.in_lanes(ty, ty.lane().mask());
        self.asm.vector_unary(VPTEST, THIRD, in_type);
        self.asm.jump_if(Cc::E, target);
    }

    /// The routine takes a value in the second scratch register. In each lane that will not do, it
    /// sets some bit of the third.
    fn emit_witness_routine(&mut self, ty: Type, may_be_zero: bool) {
        let (format, is_double) = (ty.lane().format(), ty.lane() == Size::D64);
        let [add, equal] = if is_double { [VPADDQ, VPCMPEQQ] } else { [VPADDD, VPCMPEQD] };
        let (infinity, least) = (format.infinity(false), 1 << format.fraction_bits());
        // The first scratch register gets a mask of the lanes that are not ordinary numbers.
        if may_be_zero {
            let exponents = self.in_lanes(ty, infinity);
            self.asm.vector(VPAND, FIRST, SECOND, exponents);
            self.asm.vector(equal, FIRST, FIRST, exponents);
        } else {
            // One more than the least or the greatest exponent has no bit set but its last.
            let [one, rest, zero] =
                [least, infinity - least, 0].map(|bits| self.in_lanes(ty, bits));
            self.asm.vector(add, FIRST, SECOND, one);
            self.asm.vector(VPAND, FIRST, FIRST, rest);
            self.asm.vector(equal, FIRST, FIRST, zero);
        }
        let default_nan = self.in_lanes(ty, infinity | format.quiet_bit());
        self.asm.vector(VPXOR, SECOND, SECOND, default_nan);
        self.asm.vector(VPAND, FIRST, FIRST, SECOND);
        self.asm.vector(VPOR, THIRD, THIRD, FIRST);
        self.asm.fixed(RET);
    }
}
