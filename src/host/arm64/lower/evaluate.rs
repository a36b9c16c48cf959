//! Calls `ir::eval` for an operation that the host's CPU has no instruction for.

use super::{Emitter, Placed};
use crate::host::arm64::assembler::emit;
use crate::host::arm64::registers::{NZCV, SCRATCH, at};
use crate::host::context::{Context, operation_word};
use crate::ir::{Class, Effects, Size};
use crate::regalloc::Location;

impl Emitter<'_> {
    pub(super) fn evaluate(&mut self, placed: &Placed) {
        let Placed { op, result, args } = *placed;
        for (index, arg) in args.into_iter().enumerate().filter(|(_, arg)| *arg != Location::None) {
            let offset = Context::argument_offset(index);
            if op.args[index].class() == Class::Vector {
                self.store_in_context(offset, Class::Vector, Size::Q128, arg);
            } else {
                self.store_in_context(offset, Class::Int, Size::D64, arg);
                emit!(self.asm; str xzr, [context, (offset + size_of::<u64>()) as u32]);
            }
        }
        self.load_int(SCRATCH[0], operation_word(&op));
        emit!(self.asm; ldr x17, [context, at!(routines.evaluate)]; blr x17);
        let answer = Context::argument_offset(0);
        match result {
            Location::Reg(reg) if reg.class() == Class::Int => {
                self.load_from_context(reg, Size::D64, answer)
            }
            Location::Reg(reg) => self.load_from_context(reg, Size::Q128, answer),
            _ if op.has(Effects::WRITES_FLAGS) => {
                emit!(self.asm; ldr x17, [context, answer as u32]; msr NZCV, x17)
            }
            _ => {}
        }
    }
}
