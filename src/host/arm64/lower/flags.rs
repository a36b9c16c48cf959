//! Lowers the operations that set or read the flags.

use super::{Emitter, Placed};
use crate::host::arm64::assembler::emit;
use crate::host::arm64::registers::{Gpr, NZCV, SCRATCH, ZERO};
use crate::host::arm64::word::{Word, word};
use crate::ir::{Alternative, Effects, Opcode};
use crate::regalloc::Location;

/// A conditional compare takes numbers below this as immediates.
const COMPARED_LIMIT: u64 = 32;

impl Emitter<'_> {
    pub(super) fn lower_flags(&mut self, placed: &Placed) {
        use Opcode::*;
        let Placed { op, result, args } = *placed;
        let (size, result) =
            (op.ty.width(), if result == Location::None { ZERO } else { Gpr::at(result) });
        match op.opcode {
            Compare | SubFlags => self.add_subtract(placed, result, true),
            CompareNegated | AddFlags => self.add_subtract(placed, result, false),
            Test | AndFlags => self.logical(placed, result, word!(ands w0, w0, w0), false),
            AddCarry | AddCarryFlags | SubCarry | SubCarryFlags => {
                let word =
                    word!(adc w0, w0, w0).subtracts(matches!(op.opcode, SubCarry | SubCarryFlags));
                self.on_registers(placed, word.sf(size).sets_flags(op.has(Effects::WRITES_FLAGS)));
            }
            CompareIf | CompareNegatedIf => {
                let ((condition, nzcv), first) = (op.detail(), self.source(args[0], SCRATCH[0]));
                let word = match self.int_at(args[1]) {
                    Some(number @ ..COMPARED_LIMIT) => word!(ccmn w0, 0, 0, eq).imm5(number as u32),
                    _ => word!(ccmn w0, w0, 0, eq).rm(self.source(args[1], SCRATCH[1])),
                };
                self.asm.put(
                    word.sf(size)
                        .subtracts(op.opcode == CompareIf)
                        .cond(condition)
                        .nzcv(nzcv)
                        .rn(first),
                );
            }
            Select => {
                let (condition, alternative) = op.detail();
                self.on_registers(placed, select(alternative).sf(size).cond(condition));
            }
            ReadFlags => emit!(self.asm; mrs X(result), NZCV),
            WriteFlags => {
                let [word] = self.sources(args);
                emit!(self.asm; msr NZCV, X(word));
            }
            other => {
                unreachable!("{other:?} is placed by the flags pass, which this host does without")
            }
        }
    }
}

fn select(alternative: Alternative) -> Word {
    match alternative {
        Alternative::Same => word!(csel w0, w0, w0, eq),
        Alternative::Increment => word!(csinc w0, w0, w0, eq),
        Alternative::Invert => word!(csinv w0, w0, w0, eq),
        Alternative::Negate => word!(csneg w0, w0, w0, eq),
    }
}
