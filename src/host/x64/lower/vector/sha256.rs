//! SHA-256, on the host's instructions for it.
//!
//! Arm keeps the working variables as `abcd` and `efgh`, and takes two instructions to give both
//! after four rounds. The host keeps them as `abef` and `cdgh`, and gives both at once. So they are
//! left in that form in two scratch registers. The second instruction of a pair then only picks its
//! half, and the next pair starts from them at once.

use super::instructions::words;
use super::{Lowering, T0, T1, T2};
use crate::host::x64::encode::Xmm;
use crate::host::x64::encode::vector::forms::*;
use crate::ir::lanes::Sha256Part;
use crate::ir::{Family, Op, Opcode, Value};

const ABEF: Xmm = T0;
const CDGH: Xmm = T1;
/// Where the host's rounds take their words from.
const IMPLIED: Xmm = Xmm(0);
const LOW_PAIRS: u8 = words([1, 0, 1, 0]);
const HIGH_PAIRS: u8 = words([3, 2, 3, 2]);

/// The operations of a block that come before the one being lowered.
#[derive(Clone, Copy, Default)]
pub struct Earlier<'a> {
    pub ops: &'a [Op],
    /// The position of the last rounds that have host code. Dead ones have none.
    pub last_rounds: Option<usize>,
}

/// Where a value comes from: the operation at this position in the block, or the state at the
/// block's start.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Computed(usize),
    Found(Value),
}

/// What the scratch registers `ABEF` and `CDGH` hold for the next four rounds: nothing of use, the
/// state before those rounds (so no shuffle is needed), or the state after them (so the rounds have
/// already been done).
#[derive(Clone, Copy, PartialEq, Eq)]
enum Held {
    Nothing,
    Operands,
    Results,
}

impl Earlier<'_> {
    /// Where the contents of `value` just before this position came from, looking through copies.
    fn origin(&self, position: usize, value: Value) -> Origin {
        match self.ops[..position].iter().rposition(|op| op.result == value) {
            Some(at) if self.ops[at].opcode == Opcode::Move => {
                self.origin(at, self.ops[at].args[0])
            }
            Some(at) => Origin::Computed(at),
            None => Origin::Found(value),
        }
    }

    fn inputs(&self, position: usize) -> [Origin; 3] {
        self.ops[position].args.map(|arg| self.origin(position, arg))
    }

    fn held_for(&self, rounds: &Op) -> Held {
        let Some(last) =
            self.last_rounds.filter(|last| self.ops[last + 1..].iter().all(spares_the_variables))
        else {
            return Held::Nothing;
        };
        let (held, wanted @ [abcd, efgh, _]) =
            (self.inputs(last), rounds.args.map(|arg| self.origin(self.ops.len(), arg)));
        let is_held = |origin, part| {
            let gives_part =
                |op: &Op| op.opcode == Opcode::Sha256Rounds && op.detail::<Sha256Part>() == part;
            let Origin::Computed(at) = origin else { return false };
            gives_part(&self.ops[at]) && self.inputs(at) == held
        };
        match wanted == held {
            true => Held::Results,
            false if is_held(abcd, Sha256Part::Abcd) && is_held(efgh, Sha256Part::Efgh) => {
                Held::Operands
            }
            false => Held::Nothing,
        }
    }
}

/// Whether an operation's host code is sure to leave `ABEF` and `CDGH` alone.
fn spares_the_variables(op: &Op) -> bool {
    use Opcode::*;
    matches!(
        op.opcode,
        Move | Add
            | Sub
            | LoadVector
            | VectorAdd
            | ReverseLanes
            | Sha256Schedule0
            | Sha256Schedule1
    ) || op.opcode.family() == Family::Flags
}

impl Lowering<'_> {
    pub(super) fn sha256(&mut self) -> Xmm {
        let result = self.result;
        let (step, partial, latest) = match self.op.opcode {
            Opcode::Sha256Rounds => return self.sha256_rounds(),
            Opcode::Sha256Schedule0 => {
                let [oldest, next] = self.registers();
                (SHA256MSG1, self.copy(if next == result { T2 } else { result }, oldest), next)
            }
            _ => {
                let [partial, older, latest] = self.registers();
                let seventh_last = self.binary_imm(VPALIGNR, T2, latest, older, 4);
                let sums = self.binary(
                    VPADDD,
                    if latest == result { T2 } else { result },
                    partial,
                    seventh_last,
                );
                (SHA256MSG2, sums, latest)
            }
        };
        self.unary(step, partial, latest);
        self.copy(result, partial)
    }

    fn sha256_rounds(&mut self) -> Xmm {
        let ([abcd, efgh, schedule], held) = (self.registers(), self.earlier.held_for(&self.op));
        if held == Held::Nothing {
            self.binary_imm(VSHUFPS, ABEF, efgh, abcd, LOW_PAIRS);
            self.binary_imm(VSHUFPS, CDGH, efgh, abcd, HIGH_PAIRS);
        }
        if held != Held::Results {
            // Two rounds turn `abef` into `cdgh`, so after four each is back in its own register.
            let saved = self.copy(T2, IMPLIED);
            self.copy(IMPLIED, schedule);
            self.unary(SHA256RNDS2, CDGH, ABEF);
            self.pick_words(IMPLIED, IMPLIED, [2, 3, 2, 3]);
            self.unary(SHA256RNDS2, ABEF, CDGH);
            self.copy(IMPLIED, saved);
        }
        let pairs =
            if self.op.detail::<Sha256Part>() == Sha256Part::Abcd { HIGH_PAIRS } else { LOW_PAIRS };
        self.binary_imm(VSHUFPS, self.result, ABEF, CDGH, pairs)
    }
}
