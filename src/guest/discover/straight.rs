//! Lifts a region of the first tier: straight on from its entry, through calls, to the first
//! branch.
//!
//! That needs no graph and no search, so each word is read, decoded and lifted in one pass. The
//! region counts its runs and the ways that its last branch goes, which is the optimizer's profile.

use super::{Origin, Request, Scope};
use crate::address::GuestAddr;
use crate::guest::branch::{Flow, INSTRUCTION_BYTES};
use crate::guest::decode::{Instruction, decode};
use crate::guest::model::CpuModel;
use crate::ir::{BlockId, Builder, Counter, GuestReg, Op, Opcode, Trap, Type, Value};

const MOST_INSTRUCTIONS: u32 = 128;

struct Straight<'a> {
    origin: &'a mut Origin,
    cpu: &'a CpuModel,
    ir: &'a mut Builder,
    /// A step returns to the engine wherever it goes, and counts nothing.
    is_step: bool,
}

pub fn lift(request: &Request, cpu: &CpuModel, ir: &mut Builder, origin: &mut Origin) {
    let (is_step, mut pc) = (matches!(request.scope, Scope::Step), request.entry);
    ir.begin_region(pc, request.mode, request.relocatable);
    origin.untags_addresses = request.source.uses_tags(pc);
    (ir.region.is_hot, ir.untag_addresses) = (false, origin.untags_addresses);
    let entry = ir.new_block(pc, 1.0);
    ir.begin_block(entry, false);
    if !is_step {
        ir.emit(Opcode::CountEntry, Type::I64, [], ());
    }
    let limit = if is_step { 1 } else { MOST_INSTRUCTIONS };
    let mut straight = Straight { origin, cpu, ir, is_step };
    loop {
        straight.ir.begin_instruction(pc);
        let belongs = straight.origin.instructions < limit
            && straight.ir.has_room()
            && request.source.uses_tags(pc) == straight.origin.untags_addresses;
        let Some(word) = belongs.then(|| request.source.word(pc)).flatten() else {
            straight.exit_to(pc);
            break;
        };
        straight.origin.instructions += 1;
        let goes_on = straight.lift_instruction(decode(word, cpu), pc);
        pc = pc + INSTRUCTION_BYTES;
        if !goes_on {
            break;
        }
    }
    origin.sources.push(request.entry..pc);
}

impl Straight<'_> {
    /// Returns whether the region goes on with the next instruction.
    fn lift_instruction(&mut self, instruction: Instruction, pc: GuestAddr) -> bool {
        let next = pc + INSTRUCTION_BYTES;
        match instruction.flow(pc) {
            Flow::Next | Flow::Stop => {
                let Some((trap, pc)) = instruction.lift(self.ir, self.cpu, pc) else { return true };
                let pc = self.ir.address(pc);
                self.ir.end_block(Op::new(Opcode::Trap, Type::I64, [pc], trap), &[]);
            }
            Flow::Jump(target) => self.exit_to(target),
            Flow::Branch(test, target) => {
                let (branch, is_negated) = instruction.test(self.ir, self.cpu, pc, test);
                self.origin.counted_branch = Some(pc).filter(|_| !self.is_step);
                let mut ways = [(target, Counter::Taken), (next, Counter::NotTaken)];
                ways.rotate_left(is_negated.into());
                self.branch(branch, ways);
            }
            Flow::Call(callee) => {
                let target = self.ir.address(callee);
                return self.call(target, next);
            }
            Flow::CallTo { .. } => {
                let target = instruction.target(self.ir, self.cpu, pc);
                return self.call(target, next);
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
        false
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

    /// Returns whether the region goes on after the call.
    fn call(&mut self, target: Value, next: GuestAddr) -> bool {
        let return_address = self.ir.address(next);
        self.ir.write(GuestReg::LINK, return_address);
        self.ir.end_instruction();
        if self.is_step {
            self.exit(target);
            return false;
        }
        let rest = self.ir.new_block(next, 1.0);
        self.ir.end_block(Op::new(Opcode::Call, Type::I64, [target, return_address], ()), &[rest]);
        self.ir.begin_block(rest, true);
        true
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
