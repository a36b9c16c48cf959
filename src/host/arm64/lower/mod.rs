//! Lowers allocated operations to A64 instructions.
//!
//! Nearly every operation is one instruction on any registers. One that the host's CPU lacks is
//! evaluated out of line, by a routine that keeps every register, so the allocator need not know
//! which those are.

mod atomic;
mod blocks;
mod crypto;
mod evaluate;
mod exits;
mod flags;
mod float;
mod fused;
mod integer;
mod masked;
mod memory;
mod operands;
mod shapes;
mod signatures;
mod vector;

#[cfg(target_arch = "aarch64")]
pub use self::exits::{ENTRY_CODE, ENTRY_KEY, ENTRY_SCALE};
use super::Features;
use super::assembler::{Assembler, Label, Position, Span};
use super::registers::SPARE_PAIR;
use crate::address::GuestAddr;
use crate::ir::{Class, Constant, Family, Op, Opcode, Region, Size};
use crate::regalloc::{Constraints, Convention, Location, Operands};

/// An operation, with the locations that the allocator chose.
#[derive(Clone, Copy, Debug)]
struct Placed {
    op: Op,
    result: Location,
    args: [Location; 3],
}

/// The host has no instruction for an operation. Nothing has been emitted for it.
struct Lacking;

type Lowered = Result<(), Lacking>;

pub fn constraints(region: &Region, op: &Op) -> Constraints {
    use Opcode::*;
    let mut constraints = Constraints::PLAIN;
    match op.opcode {
        CompareSwap128 | StoreExclusive if op.ty.width() == Size::Q128 => {
            constraints.kills = SPARE_PAIR.into_iter().map(Into::into).collect();
        }
        // These need the scratch registers for themselves.
        Atomic | CompareSwap | StoreExclusive | CheckAlignment | CheckZero => {}
        VectorCompare | FloatCompare
            if region.constant(op.args[1]) == Some(Constant::Vector(0)) =>
        {
            constraints.constants = Operands::SECOND;
        }
        _ => {
            for (operand, arg) in Operands::all().iter().zip(op.args) {
                constraints.constants.set(operand, arg.class() == Class::Int);
            }
        }
    }
    // The operand that the instruction overwrites.
    constraints.reuses = match op.opcode {
        Insert | InsertLane | CopyLane | AesRound | Sha1Rounds | Sha1Schedule => Operands::FIRST,
        Sha256Schedule0 | Sha256Schedule1 => Operands::FIRST,
        Sha256Rounds => Operands::from_bits_retain(1 << op.detail),
        DotProduct | DoublingMulAddHigh | FloatMulAdd => Operands::THIRD,
        BitSelect => Operands::all(),
        _ => Operands::empty(),
    };
    constraints
}

/// What an [`Emitter`] reuses from one region to the next.
#[derive(Default)]
pub struct Buffers {
    asm: Assembler,
    safepoints: Vec<(Position, u16)>,
    links: Vec<(Position, Label, GuestAddr)>,
    block_labels: Vec<Label>,
}

pub struct Emitter<'a> {
    asm: &'a mut Assembler,
    region: &'a Region,
    features: Features,
    convention: &'a Convention,
    safepoints: &'a mut Vec<(Position, u16)>,
    links: &'a mut Vec<(Position, Label, GuestAddr)>,
    block_labels: &'a mut Vec<Label>,
    /// The cold code that all of the region's returns share.
    mismatch: Option<Label>,
}

impl<'a> Emitter<'a> {
    pub fn new(
        buffers: &'a mut Buffers,
        region: &'a Region,
        features: Features,
        convention: &'a Convention,
        span: Span,
    ) -> Self {
        let Buffers { asm, safepoints, links, block_labels } = buffers;
        asm.start(span);
        safepoints.clear();
        links.clear();
        block_labels.clear();
        block_labels.extend(region.blocks.iter().map(|_| asm.label()));
        Self { asm, region, features, convention, safepoints, links, block_labels, mismatch: None }
    }

    /// Lowers any operation that neither ends a block nor is `ADDRESSED`.
    fn lower(&mut self, placed: &Placed) {
        let op = &placed.op;
        let lowered = match op.opcode.family() {
            _ if op.opcode == Opcode::Move => {
                return self.copy(op.result.class(), placed.result, placed.args[0]);
            }
            Family::Flags => return self.lower_flags(placed),
            Family::Control => return self.lower_marker(op),
            Family::Integer => self.lower_integer(placed),
            Family::Memory => self.lower_memory(placed),
            Family::Vector => self.lower_vector(placed),
            Family::Float => self.lower_float(placed),
        };
        if let Err(Lacking) = lowered {
            self.evaluate(placed);
        }
    }

    fn require(&self, feature: Features) -> Lowered {
        if self.features.contains(feature) { Ok(()) } else { Err(Lacking) }
    }

    /// Emits rarely run code apart from the hot path. Returns its label. It must not run off its
    /// end.
    fn cold(&mut self, emit: impl FnOnce(&mut Self)) -> Label {
        assert!(!self.asm.is_cold(), "cold code has no colder code");
        self.asm.switch_streams();
        let label = self.asm.here();
        emit(self);
        self.asm.switch_streams();
        label
    }

    /// Marks the next instruction as one at which `op` may fault. Up to it, `op` may have changed
    /// only scratch and killed registers.
    fn safepoint(&mut self, op: &Op) {
        self.safepoints.push((self.asm.position(), op.site() as u16));
    }
}
