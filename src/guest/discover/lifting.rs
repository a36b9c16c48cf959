//! Lifts the graph's blocks in order, and their branches.

use super::jump_tables::lift_known_load;
use super::switches::Switch;
use super::vector_loops::Lifted;
use super::{Discovery, Job, Node, NodeId, Role};
use crate::address::GuestAddr;
use crate::guest::branch::{Flow, INSTRUCTION_BYTES, Test};
use crate::guest::decode::Instruction;
use crate::guest::lift::guard_word;
use crate::ir::{
    BlockId, Builder, ByEdge, Class, GuestReg, GuestSet, Op, Opcode, Trap, Type, Value, watch,
};

const HOT_RUNS: u32 = 100;

struct Lifting<'a> {
    graph: &'a mut Discovery,
    job: &'a Job<'a>,
    ir: &'a mut Builder,
    /// Of the block being lifted.
    position: usize,
    block: BlockId,
    /// The successors that nothing led to when their turn came, which is too late to lift them.
    skipped: Vec<(BlockId, GuestAddr)>,
}

impl Discovery {
    pub(super) fn lift(&mut self, job: &Job, ir: &mut Builder) {
        ir.begin_region(job.entry, job.mode, job.relocatable);
        let has_hot_loop = || self.spans.iter().any(|span| span.frequency >= HOT_RUNS as f32);
        ir.region.is_hot =
            job.profile.runs(job.entry) >= HOT_RUNS || self.switch.is_some() || has_hot_loop();
        ir.untag_addresses = self.origin.untags_addresses;
        let entry = ir.new_block(job.entry, 1.0);
        let mut lifting =
            Lifting { graph: self, job, ir, position: 0, block: entry, skipped: Vec::new() };
        lifting.lift_entry();
        for position in 0..lifting.graph.spans.len() {
            lifting.position = position;
            lifting.lift_span();
        }
    }
}

impl Node {
    /// The registers that the guest's instruction reads but its lifted form may not, since the
    /// region already knows its outcome.
    fn folded_operands(&self) -> GuestSet {
        match self.role {
            Role::Instruction(instruction, Flow::Jump(_) | Flow::Call(_))
            | Role::InlinedCall(instruction)
            | Role::Loaded(instruction, _) => instruction.effects().reads,
            Role::Instruction(ret, Flow::Return) if self.frame.is_some() => ret.effects().reads,
            Role::Versioned(instruction, _) => {
                instruction.effects().reads & GuestSet::of_class(Class::Int)
            }
            Role::Instruction(..) | Role::Guard(..) | Role::Switch | Role::Fork | Role::Exit => {
                GuestSet::EMPTY
            }
        }
    }
}

impl Lifting<'_> {
    /// The entry block has no predecessor, so a loop that starts at the entry gets a block before
    /// it.
    fn lift_entry(&mut self) {
        let first = &mut self.graph.spans[0];
        if first.latch.is_none() {
            first.block = Some(BlockId::ENTRY);
            return;
        }
        let header = self.ir.new_block(self.job.entry, first.frequency);
        first.block = Some(header);
        self.ir.begin_block(BlockId::ENTRY, false);
        self.ir.end_block(Op::new(Opcode::Jump, Type::I64, [], ()), &[header]);
    }

    fn lift_span(&mut self) {
        let span = self.graph.spans[self.position];
        // The blocks before it may all have ended early, at a trap.
        let Some(block) = span.block else { return };
        self.block = block;
        self.ir.begin_block(block, span.latch.is_some());
        if self.position == 0 || span.latch.is_some() {
            self.ir.emit(Opcode::Poll, Type::I64, [], ());
            if self.job.mode.reorders() {
                watch::tick(self.ir);
            }
        }
        let mut id = span.first;
        loop {
            let node = *self.graph.node(id);
            self.ir.begin_instruction(node.pc);
            if !self.ir.has_room() {
                return self.exit_to(node.pc);
            }
            if let Role::Instruction(instruction, _) = node.role
                && self.job.cpu.checks.is_strict
                && self.job.source.is_guarded(node.pc)
            {
                guard_word(self.ir, node.pc, instruction.word);
            }
            // A signal or a rollback may restart the code before this outside the region, where the
            // instruction does read them, so they must count as read here too.
            node.folded_operands().iter().for_each(|register| _ = self.ir.read(register));
            if !self.lift_node(&node) {
                return;
            }
            if id == span.last {
                return self.end(Op::new(Opcode::Jump, Type::I64, [], ()), node.successors());
            }
            id = node.successors[0];
        }
    }

    /// Returns whether the block goes on.
    fn lift_node(&mut self, node: &Node) -> bool {
        match node.role {
            Role::Instruction(instruction, Flow::Next | Flow::Stop) => {
                let trap = instruction.lift(self.ir, self.job.cpu, node.pc);
                return trap.inspect(|(trap, pc)| self.trap(*trap, *pc)).is_none();
            }
            Role::Instruction(_, Flow::Jump(_)) => return self.pass_over(),
            Role::Instruction(_, Flow::Return) if node.frame.is_some() => return self.pass_over(),
            Role::Switch => self.switch(node),
            Role::Fork => unreachable!("a switch goes straight to its cases"),
            Role::Loaded(load, bits) => {
                lift_known_load(self.ir, load, bits);
                return true;
            }
            Role::Versioned(instruction, step) => {
                let step = self.graph.steps[step as usize];
                match step.lift(instruction, self.ir, self.job.cpu, node.pc) {
                    Lifted::Next(None) => return true,
                    Lifted::Next(Some((trap, pc))) => self.trap(trap, pc),
                    Lifted::Branch(op) => {
                        self.ir.region[self.block].first_share = node.first_share;
                        self.end(op, node.successors());
                    }
                }
            }
            Role::Guard(instruction, favourite) => {
                let target = self.ir.read(GuestReg::x(instruction.word.rn()));
                let operands = [target, self.ir.address(favourite)];
                self.ir.end_instruction();
                self.ir.region[self.block].first_share = node.first_share;
                self.end(
                    Op::new(Opcode::BranchIfEqual, Type::I64, operands, ()),
                    node.successors(),
                );
            }
            Role::InlinedCall(_) => {
                self.link(node.pc);
                return true;
            }
            Role::Instruction(instruction, Flow::Branch(test, _)) => {
                self.branch(node, instruction, test)
            }
            Role::Instruction(_, Flow::Call(callee)) => {
                let target = self.ir.address(callee);
                self.call(node, target);
            }
            Role::Instruction(instruction, Flow::CallTo { .. }) => {
                let target = instruction.target(self.ir, self.job.cpu, node.pc);
                self.call(node, target);
            }
            Role::Instruction(_, Flow::Return) => {
                self.end(Op::new(Opcode::Return, Type::I64, [], ()), &[]);
            }
            Role::Instruction(instruction, Flow::JumpTo { .. }) => {
                let target = instruction.target(self.ir, self.job.cpu, node.pc);
                self.ir.end_instruction();
                self.leave_frame(node, target);
            }
            Role::Exit => {
                let target = self.ir.address(node.pc);
                self.ir.region[self.block].is_side_exit = node.starts_block && self.position != 0;
                self.leave_frame(node, target);
            }
        }
        false
    }

    /// Lifts a branch whose target is known, and comes next.
    fn pass_over(&mut self) -> bool {
        self.ir.end_instruction();
        true
    }

    fn switch(&mut self, node: &Node) {
        let Switch { table, ways } = self.graph.switch.take().expect("the walk found a table");
        let (sequence, original) = (&table.sequence, self.block_of(node.successors[1]));
        let operands = [self.ir.read(sequence.base), self.ir.address(table.bytes.start)];
        self.ir.end_instruction();
        if self.ir.region.constant(operands[0]) != self.ir.region.constant(operands[1]) {
            let checked = self.ir.new_block(node.pc, self.ir.region[self.block].frequency);
            self.ir.region[self.block].first_share = node.first_share;
            self.end_at(
                Op::new(Opcode::BranchIfEqual, Type::I64, operands, ()),
                &[checked, original],
            );
            self.block = checked;
            self.ir.begin_block(checked, false);
        }
        let index = self.ir.read(sequence.index);
        self.ir.end_instruction();
        // A case's share goes to the first of its edges.
        let mut unspent = Vec::from_iter(ways.iter().map(|(_, share)| *share));
        let edge = |case: &Option<usize>| match *case {
            Some(case) => (self.block_of(ways[case].0), std::mem::take(&mut unspent[case])),
            None => (original, 0.0),
        };
        let edges = table.case_of_index.iter().map(edge).chain([(original, node.share(1))]);
        let (blocks, shares): (Vec<_>, _) = edges.unzip();
        self.ir.region[self.block].case_shares = shares;
        self.end_at(Op::new(Opcode::Switch, sequence.index_type(), [index], ()), &blocks);
    }

    /// Ends a call instruction.
    fn link(&mut self, pc: GuestAddr) {
        let return_address = self.ir.address(pc + INSTRUCTION_BYTES);
        self.ir.write(GuestReg::LINK, return_address);
        self.ir.end_instruction();
    }

    fn branch(&mut self, node: &Node, instruction: Instruction, test: Test) {
        let (op, negated) = instruction.test(self.ir, self.job.cpu, node.pc, test);
        let [first, second] = [usize::from(negated), usize::from(!negated)];
        self.ir.region[self.block].first_share = node.share(first);
        self.end(op, &[node.successors[first], node.successors[second]]);
    }

    fn call(&mut self, node: &Node, target: Value) {
        let returns_to = Some(node.pc + INSTRUCTION_BYTES);
        self.link(node.pc);
        self.leave(node, target, returns_to, returns_to);
    }

    /// Inlined code leaves by a call, so that the function's return comes back to the region.
    fn leave_frame(&mut self, node: &Node, target: Value) {
        let frame = self.graph.frame(node.frame);
        let link = frame.filter(|frame| frame.is_leaf).map(|frame| frame.returns_to);
        self.leave(node, target, frame.map(|frame| frame.returns_to), link);
    }

    /// `link` is the value of x30, if that is known.
    fn leave(
        &mut self,
        node: &Node,
        target: Value,
        returns_to: Option<GuestAddr>,
        link: Option<GuestAddr>,
    ) {
        if let Some(target) = self.ir.region.target(target) {
            let dead = self.graph.dead_at(self.job, target, link);
            let block = &mut self.ir.region[self.block];
            (block.dead_after, block.flags_dead_after) = (dead.registers, dead.flags);
        }
        let op = match returns_to {
            Some(address) => {
                Op::new(Opcode::Call, Type::I64, [target, self.ir.address(address)], ())
            }
            None => Op::new(Opcode::Exit, Type::I64, [target], ()),
        };
        self.end(op, node.successors());
    }

    fn exit_to(&mut self, pc: GuestAddr) {
        let target = self.ir.address(pc);
        self.ir.end_block(Op::new(Opcode::Exit, Type::I64, [target], ()), &[]);
    }

    fn trap(&mut self, trap: Trap, pc: GuestAddr) {
        let pc = self.ir.address(pc);
        self.ir.end_block(Op::new(Opcode::Trap, Type::I64, [pc], trap), &[]);
    }

    fn block_of(&mut self, successor: NodeId) -> BlockId {
        let Node { pc, position, .. } = *self.graph.node(successor);
        let span = &mut self.graph.spans[position as usize];
        let block = span.block.unwrap_or_else(|| self.ir.new_block(pc, span.frequency));
        if span.block.is_none() && position as usize <= self.position {
            self.skipped.push((block, pc));
        } else {
            span.block = Some(block);
        }
        block
    }

    fn end(&mut self, control: Op, successors: &[NodeId]) {
        let blocks: ByEdge<_> = successors.iter().map(|node| self.block_of(*node)).collect();
        self.end_at(control, &blocks);
    }

    fn end_at(&mut self, control: Op, blocks: &[BlockId]) {
        self.ir.end_block(control, blocks);
        for (block, pc) in std::mem::take(&mut self.skipped) {
            self.ir.begin_block(block, false);
            self.exit_to(pc);
        }
    }
}
