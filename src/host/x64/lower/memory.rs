//! Lowers plain accesses to guest memory and to the thread's state.

use super::integer::MOST_SCALE;
use super::operands::{gpr, image_memory, immediate, xmm};
use super::vector::BROADCAST;
use super::{Emitter, Needs, Placed, atomic, masked, ordered};
use crate::host::context::Context;
use crate::host::x64::Features;
use crate::host::x64::encode::integer::*;
use crate::host::x64::encode::vector::forms::VMOVUPS_STORE_WIDE;
use crate::host::x64::encode::{Base, Mem};
use crate::host::x64::registers::{SCRATCH, VECTOR_SCRATCH, in_context};
use crate::ir::{Class, Constant, Effects, Op, Opcode, Region, Shift, Size, Value};
use crate::regalloc::{Constraints, Location, Operands};

#[inline(always)]
pub fn needs(features: Features, region: &Region, op: &Op) -> Option<Needs> {
    use Opcode::*;
    let is_immediate = |value: Value| {
        region.int(value).is_some_and(|bits| immediate(op.ty.width(), bits).is_some())
    };
    let mut constraints = Constraints::PLAIN;
    match op.opcode {
        _ if op.has(Effects::ADDRESSED) => {
            // One part of the address need not be in a register, since it can be loaded into the
            // scratch one.
            if op.args[1].is_none() {
                (constraints.constants, constraints.memory) = (Operands::FIRST, Operands::FIRST);
            } else {
                constraints.memory = Operands::SECOND;
            }
            // If the address does not need the scratch register, the stored value can go through
            // it.
            if op.args[1].is_none() && op.args[0].is_variable() && op.args[2].class() == Class::Int
            {
                constraints.memory |= Operands::THIRD;
            }
            constraints.constants.set(Operands::THIRD, is_immediate(op.args[2]));
        }
        StoreState => constraints.constants.set(Operands::FIRST, is_immediate(op.args[0])),
        LoadState | LoadGranule | StoreGranule | StoreZeros => {}
        LoadMasked | StoreMasked => return Some(masked::needs(features, op)),
        CheckLanes => return Some(Needs { constraints, clobbers_flags: true }),
        ReadClock | Execute => return None,
        LoadOrdered | StoreOrdered | Fence => return Some(ordered::needs(region, op)),
        _ => return Some(atomic::needs(op)),
    }
    Some(Needs { constraints, clobbers_flags: false })
}

/// The part of an address that is formed in rax: a base that is not in a register, or an index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScratchAddress {
    Base(Location),
    Index(Location, Shift),
}

impl ScratchAddress {
    fn of(placed: &Placed) -> Self {
        match placed.args {
            [base, Location::None, _] => Self::Base(base),
            [_, index, _] => Self::Index(index, placed.op.modifier().shift),
        }
    }
}

impl Emitter<'_> {
    pub(super) fn lower_memory(&mut self, placed: &Placed) {
        let Placed { op, result, args } = *placed;
        let size = op.ty.width();
        match op.opcode {
            Opcode::Prefetch => {
                let memory = self.address(placed);
                self.asm.unary(PREFETCHT0, Size::S32, memory);
            }
            _ if op.has(Effects::ADDRESSED) => {
                let memory = self.address(placed);
                let value = if args[2].is_memory() {
                    Location::Reg(self.in_register(size, args[2], SCRATCH).into())
                } else {
                    args[2]
                };
                self.safepoint(&op);
                match op.opcode {
                    Opcode::Store => self.store(size, memory, value),
                    Opcode::LoadVector => self.asm.vector_load(size, xmm(result), memory),
                    Opcode::LoadRepeated => {
                        self.asm.vector_unary(BROADCAST.of(op.ty.lane()), xmm(result), memory)
                    }
                    Opcode::LoadSigned32 => self.extend(size, true, Size::S32, gpr(result), memory),
                    other => self.extend(
                        size,
                        other == Opcode::LoadSigned64,
                        Size::D64,
                        gpr(result),
                        memory,
                    ),
                }
                self.note_scratch_address(placed, memory);
            }
            Opcode::LoadOrdered | Opcode::StoreOrdered | Opcode::Fence => {
                self.lower_ordered(placed)
            }
            Opcode::LoadState => {
                self.extend(
                    size,
                    false,
                    Size::D64,
                    gpr(result),
                    in_context(Context::field_offset(op.detail())),
                );
            }
            Opcode::StoreState => {
                self.store(size, in_context(Context::field_offset(op.detail())), args[0])
            }
            Opcode::LoadGranule => {
                self.asm.vector_move(xmm(result), in_context(Context::granule_offset(op.detail)))
            }
            Opcode::StoreGranule => {
                self.store(Size::Q128, in_context(Context::granule_offset(op.detail)), args[0])
            }
            Opcode::LoadMasked | Opcode::StoreMasked => self.lower_masked(placed),
            Opcode::CheckLanes => self.check_lanes(placed),
            Opcode::StoreZeros => {
                let (zero, step) = (VECTOR_SCRATCH[0], VMOVUPS_STORE_WIDE.memory_bytes);
                self.asm.vector_zero(zero);
                for offset in (0..op.detail as i32).step_by(step.into()) {
                    self.safepoint(&op);
                    self.asm.vector_unary(VMOVUPS_STORE_WIDE, zero, Mem::at(gpr(args[0]), offset));
                }
            }
            _ => self.lower_atomic(placed),
        }
    }

    /// Remembers an access whose address needed rax, if rax and its source are still the same.
    fn note_scratch_address(&mut self, placed: &Placed, memory: Mem) {
        let Placed { op, result, args: [base, index, value] } = *placed;
        let source = match memory {
            Mem { base: Base::Reg(SCRATCH), .. } if base.is_memory() => base,
            Mem { index: Some(SCRATCH), .. } if op.modifier().amount <= MOST_SCALE => index,
            _ => return,
        };
        // A narrow vector is loaded by way of rax.
        let keeps_rax =
            !value.is_memory() && (op.opcode != Opcode::LoadVector || op.ty.width() >= Size::S32);
        if keeps_rax && result != source {
            self.scratch_address = Some((self.asm.position(), ScratchAddress::of(placed)));
        }
    }

    /// The address of an access that can use what the access just before it left in rax, as the
    /// second of a pair can.
    fn address_as_before(&self, placed: &Placed) -> Option<Mem> {
        let Placed { op, args: [base, index, _], .. } = *placed;
        let is_there = self.scratch_address? == (self.asm.position(), ScratchAddress::of(placed));
        match index {
            _ if !is_there => None,
            Location::None => Some(Mem::at(SCRATCH, op.detail())),
            _ => (op.modifier().amount <= MOST_SCALE)
                .then(|| Mem::at(gpr(base), 0).indexed(SCRATCH, op.modifier().amount)),
        }
    }

    /// The memory that an `ADDRESSED` operation names. May use rax, and leaves the flags alone.
    #[inline(always)]
    pub(super) fn address(&mut self, placed: &Placed) -> Mem {
        let Placed { op, args: [base, index, _], .. } = *placed;
        if let Some(memory) = self.address_as_before(placed) {
            return memory;
        }
        if index != Location::None {
            let modifier = op.modifier();
            let mut index = self.index_register(Size::D64, index, modifier);
            if modifier.amount > MOST_SCALE {
                self.asm.op(LEA, Size::D64, SCRATCH, Mem::at(index, 0).indexed(index, 0));
                index = SCRATCH;
            }
            return Mem::at(gpr(base), 0).indexed(index, modifier.amount.min(MOST_SCALE));
        }
        let offset: i32 = op.detail();
        let absolute = |bits: u64| immediate(Size::D64, bits.wrapping_add_signed(offset.into()));
        match self.region.constant(op.args[0]).filter(|_| matches!(base, Location::Constant(_))) {
            Some(Constant::Address(_)) if self.region.is_stencil => {
                Mem::at(self.in_register(Size::D64, base, SCRATCH), offset)
            }
            Some(Constant::Address(address)) => image_memory(address.offset(offset.into())),
            constant => match constant.and_then(|constant| absolute(constant.bits() as u64)) {
                Some(address) => Mem::based(Base::None).offset(address),
                None => Mem::at(self.in_register(Size::D64, base, SCRATCH), offset),
            },
        }
    }
}
