//! Calls `ir::eval` for an operation that has no host instructions, or for values that they would
//! get wrong.

use super::operands::{gpr, xmm};
use super::{Emitter, Needs, Placed};
use crate::host::context::{Context, operation_word};
use crate::host::x64::encode::integer::*;
use crate::host::x64::encode::{Mem, Rm};
use crate::host::x64::flags_word::{CF, EQUAL, LESS, PF, UNORDERED, ZF};
use crate::host::x64::registers::{CALLER_SAVED, SCRATCH, context_field, in_context};
use crate::ir::eval::NZCV_SHIFT;
use crate::ir::{Class, Effects, Opcode, Size};
use crate::regalloc::{Constraints, Location, Operands};

pub const NEEDS: Needs = Needs {
    constraints: Constraints {
        kills: CALLER_SAVED,
        constants: Operands::all(),
        memory: Operands::all(),
        ..Constraints::PLAIN
    },
    clobbers_flags: true,
};

impl Emitter<'_> {
    pub(super) fn evaluate(&mut self, placed: &Placed) {
        self.evaluate_through(context_field!(routines.evaluate), placed);
    }

    /// Computes the operation with `ir::eval`, from operands anywhere, into its result register,
    /// and updates the FPSR. Changes no other register but rax, and no flag unless the operation
    /// sets the guest's. This is for cold code.
    pub(super) fn evaluate_preserving(&mut self, placed: &Placed) {
        self.evaluate_through(context_field!(routines.evaluate_preserving), placed);
    }

    fn evaluate_through(&mut self, routine: Mem, placed: &Placed) {
        let op = &placed.op;
        for (index, location) in
            placed.args.into_iter().enumerate().filter(|(_, arg)| *arg != Location::None)
        {
            self.pass_argument(
                in_context(Context::argument_offset(index)),
                op.args[index].class(),
                location,
            );
        }
        self.asm.mov_imm(SCRATCH, operation_word(op));
        self.asm.unary(CALL, Size::S32, routine);
        let answer = in_context(Context::argument_offset(0));
        match placed.result {
            Location::Reg(reg) if reg.class() == Class::Int => {
                self.asm.op(MOV, Size::D64, gpr(placed.result), answer)
            }
            Location::Reg(_) => self.asm.vector_move(xmm(placed.result), answer),
            _ if op.opcode == Opcode::FloatCompare => self.write_float_flags(answer),
            _ if op.has(Effects::WRITES_FLAGS) => self.write_flags(answer.into()),
            _ => {}
        }
    }

    fn pass_argument(&mut self, argument: Mem, class: Class, from: Location) {
        match (class, from) {
            (Class::Vector, Location::Reg(_)) => self.store(Size::Q128, argument, from),
            (Class::Vector, _) => {
                let Rm::Mem(from) = self.rm(from) else { unreachable!("{from:?} is in memory") };
                for half in [0, 8] {
                    self.asm.op(MOV, Size::D64, SCRATCH, from.offset(half));
                    self.asm.op(MOV_STORE, Size::D64, SCRATCH, argument.offset(half));
                }
            }
            (Class::Int, _) => {
                let reg = self.in_register(Size::D64, from, SCRATCH);
                self.asm.op(MOV_STORE, Size::D64, reg, argument);
                self.asm.unary_imm(MOV_IMM, Size::D64, argument.offset(8), 0);
            }
        }
    }

    /// Sets EFLAGS as `ucomisd` would have, from the NZCV of a compare. The four possible values of
    /// NZCV differ modulo 8, so they index a table of bytes in one word.
    fn write_float_flags(&mut self, word: Mem) {
        const NZCV_TIMES_EIGHT: u8 = (NZCV_SHIFT - u8::BITS.ilog2()) as u8;
        let outcomes = [(LESS, CF), (EQUAL, ZF), (UNORDERED, ZF | PF | CF)];
        let table = self.asm.literal(
            outcomes.iter().map(|(nzcv, eflags)| u128::from(*eflags) << (nzcv % 8 * 8)).sum(),
        );
        self.asm.rorx(Size::S32, SCRATCH, word, NZCV_TIMES_EIGHT);
        self.asm.bmi(SHRX, Size::D64, SCRATCH, table, SCRATCH);
        self.asm.unary_imm8(SHL, Size::S32, SCRATCH, 8);
        self.asm.fixed(SAHF);
    }
}
