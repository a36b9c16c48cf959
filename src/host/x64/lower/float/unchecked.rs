//! Floating point that is the host's instruction alone, since the IR has checks of its own for it.

use crate::host::x64::encode::vector::float::VCVTTPS2DQ;
use crate::host::x64::lower::operands::{reading, xmm};
use crate::host::x64::lower::{Emitter, Needs, Placed};
use crate::ir::{Op, Opcode};
use crate::regalloc::{Constraints, Operands};

pub fn needs(op: &Op) -> Needs {
    let constraints = match op.opcode {
        Opcode::FloatExtremum | Opcode::FloatToLanes => Constraints::PLAIN,
        Opcode::FloatMulAdd => {
            Constraints { memory: Operands::all(), reuses: Operands::all(), ..Constraints::PLAIN }
        }
        _ => reading(op, Operands::all(), Constraints::PLAIN),
    };
    Needs { constraints, clobbers_flags: false }
}

impl Emitter<'_> {
    pub(super) fn lower_unchecked(&mut self, placed: &Placed) {
        let Placed { op, result, args: [first, second, _] } = *placed;
        match op.opcode {
            Opcode::FloatMulAdd => self.multiply_add(placed, None),
            Opcode::FloatSqrt => self.square_root(placed),
            Opcode::FloatToLanes => self.asm.vector_unary(VCVTTPS2DQ, xmm(result), xmm(first)),
            Opcode::FloatExtremum => {
                self.extremum_of_numbers(op.detail(), op.ty, xmm(result), [xmm(first), xmm(second)])
            }
            _ => self.float_binary(placed),
        }
    }
}
