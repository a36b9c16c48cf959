//! Adds the checks that unchecked floating point needs, and as few of them as it can.
//!
//! A NaN operand gives a NaN result, so a result that later arithmetic reads whole is *covered* by
//! the check of that. The checks come before anything else reads a doubtful value, since it could
//! raise a wrong flag, and before the commit.

use crate::ir::float::Suspect;
use crate::ir::{Op, Opcode, Type, Value};

/// A value that may differ from Arm's.
#[derive(Clone, Copy)]
struct Doubt {
    value: Value,
    ty: Type,
    suspect: Suspect,
    is_covered: bool,
}

/// Holds only buffers.
#[derive(Default)]
pub struct Checks {
    source: Vec<Op>,
    doubts: Vec<Doubt>,
}

impl Checks {
    pub fn insert(&mut self, ops: &mut Vec<Op>) {
        let Some(last) = ops.iter().rposition(Op::is_unchecked) else { return };
        let source = std::mem::replace(ops, std::mem::take(&mut self.source));
        ops.clear();
        for op in &source[..=last] {
            // The host's minimum and maximum drop a NaN, so their operands are checked instead.
            let is_extremum = op.is_unchecked() && op.opcode == Opcode::FloatExtremum;
            let passes_nans_on = op.is_unchecked() && !is_extremum;
            let covers = |doubt: &Doubt| {
                passes_nans_on && (doubt.ty, doubt.suspect) == (op.ty, Suspect::Nan)
            };
            let is_exposed = |doubt: &Doubt| op.args.contains(&doubt.value) && !covers(doubt);
            if self.doubts.iter().any(is_exposed) {
                self.settle(ops);
            }
            let doubt = |value, suspect| Doubt { value, ty: op.ty, suspect, is_covered: false };
            if is_extremum {
                self.doubts.extend([0, 1].map(|index| doubt(op.args[index], Suspect::Nan)));
                self.settle(ops);
            } else if passes_nans_on {
                for read in self.doubts.iter_mut().filter(|doubt| op.args.contains(&doubt.value)) {
                    read.is_covered = true;
                }
                let converts = op.opcode == Opcode::FloatToLanes;
                let suspect = if converts { Suspect::LowestInteger } else { Suspect::Nan };
                self.doubts.push(doubt(op.result, suspect));
            }
            ops.push(*op);
        }
        self.settle(ops);
        ops.extend_from_slice(&source[last + 1..]);
        self.source = source;
    }

    /// Checks all that is in doubt, two values of a kind at a time.
    fn settle(&mut self, ops: &mut Vec<Op>) {
        self.doubts.retain(|doubt| !doubt.is_covered);
        while let Some(Doubt { value, ty, suspect, .. }) = self.doubts.pop() {
            let like =
                self.doubts.iter().rposition(|other| (other.ty, other.suspect) == (ty, suspect));
            let other = like.map_or(value, |index| self.doubts.remove(index).value);
            ops.push(Op::new(Opcode::CheckLanes, ty, [value, other], suspect));
        }
    }
}
