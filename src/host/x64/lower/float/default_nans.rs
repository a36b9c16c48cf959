//! Spares a run its replay when the only NaN in it is the default one.
//!
//! That is the NaN which Arm's arithmetic makes, and which C's `NAN` is, so it marks nearly all
//! missing data. If no other NaN goes into a run and nothing negates one, every NaN that Arm gets
//! is the default one. So the host's results are right if theirs are too.
//!
//! One flag could still differ: Arm calls infinity times zero invalid even if the addend is a NaN.
//! So each fused multiply-add must have a factor that is seen to be neither.

use super::{FIRST, SECOND, THIRD};
use crate::host::x64::encode::vector::forms::*;
use crate::host::x64::encode::{Cc, Label, Rm, Xmm};
use crate::host::x64::lower::{Emitter, Placed};
use crate::ir::float::Negated;
use crate::ir::{Opcode, Size, Type};
use crate::regalloc::Location;

/// An input that must be finite or the default NaN, or a result that must be no other NaN.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Witness {
    pub location: Location,
    /// Whether it is what the location held before the run.
    pub is_input: bool,
    may_be_zero: bool,
}

const MOST_WITNESSES: usize = 10;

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
    // A longer test would add much code, and save little.
    (all.len() <= MOST_WITNESSES).then_some(all)
}

impl Emitter<'_> {
    /// Jumps if all is well. `find` gives a witness's place, which must not be a scratch register.
    pub(super) fn jump_if_only_default_nans(
        &mut self,
        ty: Type,
        witnesses: &[Witness],
        find: impl Fn(&mut Self, Witness) -> Rm,
        target: Label,
    ) {
        // The third scratch register gathers a set bit in each lane that will not do.
        for (index, witness) in witnesses.iter().enumerate() {
            let value = match find(self, *witness) {
                Rm::Reg(number) if witness.is_input || !Xmm(number).needs_evex() => Xmm(number),
                elsewhere => {
                    self.asm.vector_move(SECOND, elsewhere);
                    SECOND
                }
            };
            self.find_objections(ty, *witness, value, if index == 0 { THIRD } else { FIRST });
            if index > 0 {
                self.asm.vector(VPOR, THIRD, THIRD, FIRST);
            }
        }
        let in_type = self.in_lanes(ty, ty.lane().mask());
        self.asm.vector_unary(VPTEST, THIRD, in_type);
        self.asm.jump_if(Cc::E, target);
    }

    fn find_objections(&mut self, ty: Type, witness: Witness, value: Xmm, to: Xmm) {
        let (format, is_double) = (ty.lane().format(), ty.lane() == Size::D64);
        let [add, equal] = if is_double { [VPADDQ, VPCMPEQQ] } else { [VPADDD, VPCMPEQD] };
        let (infinity, least) = (format.infinity(false), 1 << format.fraction_bits());
        let default_nan = infinity | format.quiet_bit();
        let mut apply = |form, to, value, bits| {
            let constant = self.in_lanes(ty, bits);
            self.asm.vector(form, to, value, constant);
        };
        if !witness.is_input {
            // The only other NaN that can come out is the host's own default, which is negative.
            return apply(equal, to, value, default_nan | format.sign_bit());
        }
        if witness.may_be_zero {
            apply(VPAND, FIRST, value, infinity);
            apply(equal, FIRST, FIRST, infinity);
        } else {
            // One more than the least or the greatest exponent has no bit set but its last.
            apply(add, FIRST, value, least);
            apply(VPAND, FIRST, FIRST, infinity - least);
            apply(equal, FIRST, FIRST, 0);
        }
        apply(VPXOR, SECOND, value, default_nan);
        self.asm.vector(VPAND, to, FIRST, SECOND);
    }
}
