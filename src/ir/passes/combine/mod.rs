//! Value numbering, and the rewriting of operations by [one table of rules](rules).
//!
//! The guest's compiler has already removed the redundancy that it could see. What is left comes
//! from lifting: one Arm instruction is often several host ones, and neighbouring instructions
//! share some of those. Eight `umlal`s may widen the same operand, or broadcast the same lane. So
//! rules first split such an operation into the steps that this host takes, and value numbering
//! then computes each step once. Other rules join operations that the host can do as one.
//!
//! The pass works on one block at a time, in one forward sweep. It never moves, adds or drops a
//! write to a guest register, and only changes how the written value is computed. So the guest's
//! state is the same at every safepoint, and liveness removes what is no longer needed.

mod checksum;
mod division;
mod numbering;
mod rules;
mod sha256;

use self::numbering::Numbering;
use crate::ir::{BlockId, Class, Effects, Family, Op, Opcode, Region, Size, Value};

bitflags::bitflags! {
    /// What is cheap or dear on a host, which decides the rules that pay there.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Idioms: u8 {
        /// Any fixed rearrangement of one vector's bytes is one instruction.
        const BYTE_SHUFFLE = 1 << 0;
        /// A widening multiplication takes its operands only from the even lanes.
        const EVEN_LANE_MULTIPLY = 1 << 1;
        /// Lanes of 32 and 64 bits can be rotated.
        const VECTOR_ROTATE = 1 << 2;
        const SLOW_DIVISION = 1 << 3;
        /// SHA-256 has no instructions.
        const PLAIN_SHA256 = 1 << 4;
        /// CRC-32 has no instruction, but the carry-less product of 64 bits has one.
        const CARRYLESS_CRC32 = 1 << 5;
    }
}

/// Holds only buffers, which are reused from one region to the next.
#[derive(Default)]
pub struct Combine {
    source: Vec<Op>,
    numbering: Numbering,
}

/// Whether a rule or a reuse could apply. Most blocks have no such operation, and are only copied.
fn is_candidate(op: &Op) -> bool {
    use Opcode::*;
    op.opcode.family() == Family::Vector
        || matches!(op.opcode, DivSigned | DivUnsigned | Crc32 | LoadGranule | StoreGranule)
}

impl Combine {
    pub fn run(&mut self, region: &mut Region, idioms: Idioms) {
        if !region.ops.iter().any(is_candidate) {
            return;
        }
        std::mem::swap(&mut self.source, &mut region.ops);
        region.ops.clear();
        for position in 0..region.order.len() {
            let (block, start) = (region.order[position], region.ops.len() as u32);
            let source = &self.source[region[block].op_range()];
            if source.iter().any(is_candidate) {
                self.numbering.begin_block();
                let mut combiner = Combiner { region, block, idioms, values: &mut self.numbering };
                source.iter().for_each(|op| combiner.visit(*op));
            } else {
                region.ops.extend_from_slice(source);
            }
            region[block].ops = start..region.ops.len() as u32;
        }
    }
}

/// What a rule makes of an operation.
enum Rewrite {
    /// Its result is this value, which exists already.
    Value(Value),
    /// It is this other operation, which the rules then see in turn.
    Op(Op),
}

/// Writes one block anew.
struct Combiner<'a> {
    region: &'a mut Region,
    block: BlockId,
    idioms: Idioms,
    values: &'a mut Numbering,
}

impl Combiner<'_> {
    fn visit(&mut self, mut op: Op) {
        op.args = op.args.map(|arg| self.values.forward(arg));
        match op.opcode {
            Opcode::StoreGranule if !self.values.store_granule(op.detail, op.args[0]) => {}
            Opcode::Execute => {
                self.values.forget_granules();
                self.push(op);
            }
            _ => self.place(op),
        }
    }

    /// Gives `op.result` its value, by as little work as the rules and the numbering allow.
    fn place(&mut self, mut op: Op) {
        let result = op.result;
        let known = loop {
            match self.has_room().then(|| self.rewrite(&op)).flatten() {
                Some(Rewrite::Value(value)) => break Some(value),
                Some(Rewrite::Op(other)) => op = other.with_result(result),
                None => break self.values.find(self.region, &op),
            }
        };
        match known {
            Some(value) if self.values.alias(result, value) => {}
            Some(value) => self.push(Op::copy(result, value)),
            None => self.push(op),
        }
    }

    fn push(&mut self, op: Op) {
        self.values.define(self.region, &op);
        self.region.ops.push(op);
    }

    /// Whether the 16-bit operands have room for what a rule adds, and then for the flags pass.
    fn has_room(&self) -> bool {
        usize::from(self.region[self.block].temps) < Value::TEMP_LIMIT * 5 / 8
            && self.region.has_room_for_constants()
    }

    /// Computes a step that a rule needs, and returns the value.
    fn step(&mut self, op: Op) -> Value {
        let class = op.opcode.result().and_then(|result| result.class()).unwrap_or(Class::Int);
        let temp = self.region[self.block].new_temp(class);
        self.place(op.with_result(temp));
        self.values.forward(temp)
    }
}

/// Whether an operation's result depends on its operands alone, and it does nothing else.
fn is_pure(op: &Op) -> bool {
    (op.opcode.effects() - Effects::COMMUTES).is_empty()
        && matches!(op.opcode.family(), Family::Integer | Family::Vector | Family::Float)
}

fn is_whole(op: &Op) -> bool {
    op.ty.width() == Size::Q128
}
