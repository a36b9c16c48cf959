//! Loop-invariant code motion, for the steps that lifting adds to a vector instruction.
//!
//! The guest's compiler has already moved whole instructions out of loops. But `fmla v0, v1,
//! v2.s[1]` broadcasts a lane on every turn, though `v2` never changes. This pass computes such a
//! value once, in a new block before the loop, and keeps it in a *local*. A local lives in a spill
//! slot, so it takes no register from the loop, and x86 reads it as a memory operand at no cost.
//!
//! Only pure operations whose results are temporaries move, so nothing can fault earlier, and the
//! guest's state is the same at every safepoint. Other regions use the same slots, so a loop that
//! makes a call is left alone.

use super::Graph;
use crate::ir::{
    Block, BlockId, Class, Effects, Family, GuestSet, Op, Opcode, Region, Type, Value,
};

/// An operation moves only if it runs at least this often for each entry to its loop.
const LEAST_RUNS: f32 = 2.0;

/// Holds only buffers, which are reused from one region to the next.
#[derive(Default)]
pub struct Hoist {
    body: Vec<BlockId>,
    /// By the number of its local, each operation that has left the loop.
    hoisted: Vec<Op>,
}

fn can_move(op: &Op) -> bool {
    op.opcode.family() == Family::Vector
        && op.opcode.effects().is_empty()
        && op.result.is_temp()
        && op.result.class() == Class::Vector
}

impl Hoist {
    pub fn run(&mut self, region: &mut Region, graph: &mut Graph) {
        if !graph.has_loops() || !region.ops.iter().any(can_move) {
            return;
        }
        // From the last block back, since a new block shifts only those after it.
        for position in (0..region.order.len()).rev() {
            let header = region.order[position];
            if graph.is_loop_header(header) && self.find_body(region, graph, header) {
                self.take_invariants(region, graph, header);
                if !self.hoisted.is_empty() {
                    self.add_preheader(region, graph, header);
                    graph.compute(region);
                }
            }
        }
    }

    /// Returns whether the loop is innermost, has no other entry and makes no call.
    fn find_body(&mut self, region: &Region, graph: &Graph, header: BlockId) -> bool {
        self.body.clear();
        self.body.push(header);
        let mut next = 0;
        while let Some(&block) = self.body.get(next) {
            let is_outside = graph.position(block) < graph.position(header);
            let is_inner_loop = block != header && graph.is_loop_header(block);
            if is_outside || is_inner_loop || region.terminator(block).has(Effects::LEAVES) {
                return false;
            }
            for edge in graph.edges_within(header, block) {
                if !self.body.contains(&edge.from) {
                    self.body.push(edge.from);
                }
            }
            next += 1;
        }
        true
    }

    fn take_invariants(&mut self, region: &mut Region, graph: &Graph, header: BlockId) {
        self.hoisted.clear();
        let written = self.body.iter().fold(GuestSet::EMPTY, |set, id| set | region[*id].writes);
        let is_invariant = |arg: &Value| !arg.is_temp() && (arg.guest_set() & written).is_empty();
        let least_frequency = LEAST_RUNS * graph.entries(region, header);
        for &block in &self.body {
            if region[block].frequency < least_frequency {
                continue;
            }
            let (range, mut kept) = (region[block].op_range(), region[block].op_range().start);
            for index in range.clone() {
                let op = region.ops[index];
                let moves = can_move(&op) && op.args.iter().all(is_invariant);
                match moves.then(|| local_for(&mut self.hoisted, op)).flatten() {
                    Some(local) => {
                        let later = region.ops[index..range.end].iter_mut();
                        let uses = later.flat_map(|later| &mut later.args);
                        uses.filter(|arg| **arg == op.result).for_each(|arg| *arg = local);
                    }
                    None => (region.ops[kept], kept) = (op, kept + 1),
                }
            }
            // What is left past the block's new end belongs to no block, and must mean nothing.
            region.ops[kept..range.end].fill(Op::new(Opcode::Jump, Type::I64, [], ()));
            region[block].ops.end = kept as u32;
        }
    }

    fn add_preheader(&self, region: &mut Region, graph: &Graph, header: BlockId) {
        let (id, start) = (BlockId(region.blocks.len() as u32), region.ops.len() as u32);
        let frequency = graph.entries(region, header);
        let mut block = Block { pc: region[header].pc, frequency, ..Block::default() };
        for (number, op) in self.hoisted.iter().enumerate() {
            let temp = block.new_temp(Class::Vector);
            region.ops.push(op.with_result(temp));
            region.ops.push(Op::copy(Value::local(number, Class::Vector), temp));
            op.args.iter().for_each(|arg| block.reads |= arg.guest_set());
        }
        region.ops.push(Op::new(Opcode::Jump, Type::I64, [], ()));
        block.ops = start..region.ops.len() as u32;
        block.set_successors(&[header]);
        region.blocks.push(block);
        region.order.insert(graph.position(header), id);
        for edge in graph.forward_edges(header) {
            region[edge.from].successors_mut()[usize::from(edge.index)] = id;
        }
    }
}

/// The local that holds an operation's result, unless there are none left.
fn local_for(hoisted: &mut Vec<Op>, op: Op) -> Option<Value> {
    let op = op.with_result(Value::NONE);
    let number = hoisted.iter().position(|other| *other == op).or_else(|| {
        (hoisted.len() < Value::LOCAL_LIMIT).then(|| {
            hoisted.push(op);
            hoisted.len() - 1
        })
    })?;
    Some(Value::local(number, Class::Vector))
}
