//! Lowers allocated operations to x86-64 instructions.
//!
//! Each family of operations has two halves that must agree: a function that says what an operation
//! needs, and one that emits it. An operation that no family takes is evaluated out of line.

mod atomic;
mod bits;
mod blocks;
mod conditions;
mod evaluate;
mod exits;
mod flags;
mod float;
mod integer;
mod masked;
mod memory;
mod operands;
mod ordered;
#[cfg(test)]
mod samples;
mod signatures;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;
mod vector;
mod wide;

use super::Features;
use super::encode::{Assembler, Label, Position};
use crate::address::GuestAddr;
use crate::ir::{Family, Op, Opcode, Region};
use crate::regalloc::{Constraints, Convention, Location};

/// What an operation's host code needs from the passes before it.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub constraints: Constraints,
    /// Whether it changes EFLAGS, on any path, other than by setting the guest's flags.
    pub clobbers_flags: bool,
}

/// An operation, with the locations that the allocator chose.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub op: Op,
    pub result: Location,
    pub args: [Location; 3],
}

/// What an operation's inline code needs, or `None` if it is evaluated out of line.
#[inline(always)]
fn inline_needs(features: Features, region: &Region, op: &Op) -> Option<Needs> {
    match op.opcode.family() {
        Family::Integer => integer::needs(region, op),
        Family::Flags => Some(flags::needs(op)),
        Family::Memory => memory::needs(features, region, op),
        Family::Control => Some(blocks::needs(op)),
        Family::Vector => vector::needs(features, op),
        Family::Float => float::needs(region, op),
    }
}

#[inline(always)]
pub fn needs(features: Features, region: &Region, op: &Op) -> Needs {
    inline_needs(features, region, op).unwrap_or(evaluate::NEEDS)
}

/// What an [`Emitter`] reuses from one region to the next.
#[derive(Default)]
pub struct Buffers {
    asm: Assembler,
    safepoints: Vec<(Position, u16)>,
    links: Vec<(Position, Label, GuestAddr)>,
    block_labels: Vec<Label>,
    nan_routines: float::NanRoutines,
}

pub struct Emitter<'a> {
    pub asm: &'a mut Assembler,
    pub region: &'a Region,
    pub features: Features,
    convention: &'a Convention,
    run: float::Run,
    /// What rax holds at a position in this block.
    scratch_address: Option<(Position, memory::ScratchAddress)>,
    nan_routines: &'a mut float::NanRoutines,
    earlier: vector::Earlier<'a>,
    /// The most granules that a value of the region can have.
    widest_granules: usize,
    safepoints: &'a mut Vec<(Position, u16)>,
    links: &'a mut Vec<(Position, Label, GuestAddr)>,
    block_labels: &'a mut Vec<Label>,
    /// The cold code that all of the region's return checks share.
    mismatch: Option<Label>,
}

impl<'a> Emitter<'a> {
    pub fn new(
        buffers: &'a mut Buffers,
        region: &'a Region,
        features: Features,
        convention: &'a Convention,
        is_draft: bool,
    ) -> Self {
        let Buffers { asm, safepoints, links, block_labels, nan_routines } = buffers;
        if is_draft {
            asm.begin_draft()
        } else {
            asm.clear()
        }
        safepoints.clear();
        links.clear();
        nan_routines.clear();
        block_labels.clear();
        block_labels.extend(region.blocks.iter().map(|_| asm.label()));
        Self {
            asm,
            region,
            features,
            convention,
            safepoints,
            links,
            block_labels,
            nan_routines,
            scratch_address: None,
            widest_granules: region.ops.iter().map(|op| op.ty.granules()).max().unwrap_or(1),
            mismatch: None,
            run: float::Run::default(),
            earlier: vector::Earlier::default(),
        }
    }

    /// Lowers any operation that does not end a block.
    fn lower(&mut self, placed: &Placed) {
        let op = &placed.op;
        self.asm.set_granules(op.ty.granules());
        match op.opcode.family() {
            _ if op.opcode == Opcode::Move => {
                self.copy(op.result.class(), placed.result, placed.args[0])
            }
            Family::Integer if op.opcode != Opcode::Crc32 => self.lower_integer(placed),
            Family::Flags => self.lower_flags(placed),
            Family::Memory if !matches!(op.opcode, Opcode::ReadClock | Opcode::Execute) => {
                self.lower_memory(placed)
            }
            Family::Control => self.lower_marker(op),
            _ if inline_needs(self.features, self.region, op).is_none() => self.evaluate(placed),
            Family::Vector => self.lower_vector(placed),
            _ => self.lower_float(placed),
        }
        self.asm.set_granules(1);
    }

    /// Emits rarely run code apart from the hot path. Returns its label. It must end in a jump.
    fn cold(&mut self, emit: impl FnOnce(&mut Self)) -> Label {
        assert!(!self.asm.is_cold(), "cold code has no colder code");
        self.asm.switch_streams();
        let label = self.asm.here();
        emit(self);
        self.asm.switch_streams();
        label
    }

    /// Marks the next instruction as one at which `op` may fault. Up to it, `op` may have changed
    /// only scratch and killed registers, and the flags if it clobbers them.
    fn safepoint(&mut self, op: &Op) {
        self.safepoints.push((self.asm.position(), op.site() as u16));
    }
}
