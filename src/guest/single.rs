//! Lifts one instruction as a region of its own: a debugger's step, or a stencil of the first tier.
//!
//! A stencil falls through into the code that is pasted after it, unless it branches or traps. One
//! that branches counts which way it goes, which is the optimizer's profile.

use super::branch::{Flow, INSTRUCTION_BYTES};
use super::decode::Instruction;
use super::model::CpuModel;
use crate::address::GuestAddr;
use crate::ir::{BlockId, Builder, Counter, GuestReg, Mode, Op, Opcode, Trap, Type, Value};

#[derive(Clone, Copy)]
pub enum Single {
    /// The instruction, and then a trap wherever it goes.
    Step(Instruction),
    Stencil(Instruction),
    /// The stencil that starts a region of the first tier, and counts its runs.
    EntryStencil,
}

/// What the code of one instruction depends on, besides its word.
#[derive(Clone, Copy)]
pub struct Setting {
    pub pc: GuestAddr,
    pub mode: Mode,
    pub untags_addresses: bool,
}

struct Lifting<'a> {
    cpu: &'a CpuModel,
    ir: &'a mut Builder,
    block: BlockId,
    is_step: bool,
}

impl Single {
    pub fn lift(self, setting: Setting, cpu: &CpuModel, ir: &mut Builder) {
        let (is_step, Setting { pc, mode, untags_addresses }) =
            (matches!(self, Self::Step(_)), setting);
        ir.begin_region(pc, mode, !is_step);
        (ir.region.is_hot, ir.region.is_stencil) = (false, !is_step);
        ir.untag_addresses = untags_addresses;
        let block = ir.new_block(pc, 1.0);
        ir.begin_block(block, false);

        let mut lifting = Lifting { cpu, ir, block, is_step };
        match self {
            Self::Step(instruction) | Self::Stencil(instruction) => lifting.lift(instruction, pc),
            Self::EntryStencil => {
                lifting.ir.emit(Opcode::CountEntry, Type::I64, [], ());
                lifting.fall_through(pc);
            }
        }
    }
}

impl Lifting<'_> {
    fn lift(&mut self, instruction: Instruction, pc: GuestAddr) {
        let next = pc + INSTRUCTION_BYTES;
        match instruction.flow(pc) {
            Flow::Next | Flow::Stop => match instruction.lift(self.ir, self.cpu, pc) {
                None => self.fall_through(next),
                Some((Trap::SwitchMode, pc)) if self.is_step => self.exit_to(pc),
                Some((trap, pc)) => {
                    let pc = self.ir.address(pc);
                    self.ir.end_block(Op::new(Opcode::Trap, Type::I64, [pc], trap), &[]);
                }
            },
            Flow::Jump(target) => self.exit_to(target),
            Flow::Branch(test, target) => {
                let (branch, is_negated) = instruction.test(self.ir, self.cpu, pc, test);
                let mut ways = [(target, Counter::Taken), (next, Counter::NotTaken)];
                ways.rotate_left(is_negated.into());
                self.branch(branch, ways);
            }
            Flow::Call(callee) => {
                let target = self.ir.address(callee);
                self.call(target, next);
            }
            Flow::CallTo { .. } => {
                let target = instruction.target(self.ir, self.cpu, pc);
                self.call(target, next);
            }
            Flow::Return if !self.is_step => {
                self.ir.end_block(Op::new(Opcode::Return, Type::I64, [], ()), &[]);
            }
            Flow::JumpTo { .. } | Flow::Return => {
                let target = instruction.target(self.ir, self.cpu, pc);
                self.ir.end_instruction();
                self.exit(target);
            }
        }
    }

    fn branch(&mut self, branch: Op, ways: [(GuestAddr, Counter); 2]) {
        let blocks: [BlockId; 2] = ways.map(|(target, _)| self.ir.new_block(target, 0.5));
        self.ir.end_block(branch, &blocks);
        for (block, (target, counter)) in blocks.into_iter().zip(ways) {
            self.ir.begin_block(block, true);
            if !self.is_step {
                self.ir.emit(Opcode::Count, Type::I64, [], counter);
            }
            self.exit_to(target);
        }
    }

    fn call(&mut self, target: Value, next: GuestAddr) {
        let return_address = self.ir.address(next);
        self.ir.write(GuestReg::LINK, return_address);
        self.ir.end_instruction();
        if self.is_step {
            return self.exit(target);
        }
        self.block = self.ir.new_block(next, 1.0);
        let call = Op::new(Opcode::Call, Type::I64, [target, return_address], ());
        self.ir.end_block(call, &[self.block]);
        self.ir.begin_block(self.block, true);
        self.fall_through(next);
    }

    fn fall_through(&mut self, next: GuestAddr) {
        self.ir.region[self.block].falls_through = !self.is_step;
        self.exit_to(next);
    }

    fn exit_to(&mut self, pc: GuestAddr) {
        let target = self.ir.address(pc);
        self.exit(target);
    }

    fn exit(&mut self, target: Value) {
        let op = match self.is_step {
            true => Op::new(Opcode::Trap, Type::I64, [target], Trap::Dispatch),
            false => Op::new(Opcode::Exit, Type::I64, [target], ()),
        };
        self.ir.end_block(op, &[]);
    }
}
