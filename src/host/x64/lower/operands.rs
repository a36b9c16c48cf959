//! Turns the allocator's locations into instruction operands.

use super::Emitter;
use crate::address::GuestAddr;
use crate::host::code::Symbol;
use crate::host::context::Context;
use crate::host::x64::encode::integer::*;
use crate::host::x64::encode::{Base, Gpr, Mem, Rm, Xmm};
use crate::host::x64::registers::in_context;
use crate::ir::{Class, Constant, Op, Size, Value, ValueKind};
use crate::regalloc::{Constraints, Location, Operands};

/// The second operand of an arithmetic instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Immediate(i32),
    Rm(Rm),
}

impl From<Gpr> for Source {
    fn from(reg: Gpr) -> Self {
        Self::Rm(reg.into())
    }
}

/// A constant as the immediate of an instruction of this size, if it fits.
pub fn immediate(size: Size, bits: u64) -> Option<i32> {
    i32::try_from(size.sign_extend(bits)).ok()
}

/// The operands that can be immediates or literals. An address in the image must be formed in a
/// register.
pub fn numbers(op: &Op) -> Operands {
    let is_number = |index: usize| {
        op.args[index].is_constant() && !matches!(op.args[index].kind(), ValueKind::Address(_))
    };
    Operands::from_bits_retain((0..3).map(|index| u8::from(is_number(index)) << index).sum())
}

/// Lets these operands be read from memory, or from the literal pool.
pub fn reading(op: &Op, operands: Operands, base: Constraints) -> Constraints {
    Constraints { memory: operands, constants: operands & numbers(op), ..base }
}

/// An address in the guest image, which lies at a fixed distance from relocatable code.
pub fn image_memory(address: GuestAddr) -> Mem {
    Mem::based(Base::Symbol(Symbol::Guest(address)))
}

/// The register of an operand or result whose constraints allow nothing else.
pub fn gpr(location: Location) -> Gpr {
    match location {
        Location::Reg(reg) => Gpr(reg.number()),
        other => unreachable!("{other:?} is not a register"),
    }
}

pub fn xmm(location: Location) -> Xmm {
    Xmm(gpr(location).0)
}

impl Emitter<'_> {
    /// An operand of either class as it is: in a register, in memory, or for a constant in the
    /// literal pool.
    #[inline(always)]
    pub(super) fn rm(&mut self, location: Location) -> Rm {
        match location {
            Location::Home(reg) => in_context(Context::home_offset(reg)).into(),
            Location::Slot(slot) => in_context(Context::slot_offset(slot)).into(),
            Location::Constant(value) => self.asm.literal(self.number(value)).into(),
            _ => gpr(location).into(),
        }
    }

    /// The bits of an operand that is one of [`numbers`].
    pub(super) fn number(&self, value: Value) -> u128 {
        match self.region.constant(value) {
            Some(Constant::Int(bits)) => bits.into(),
            Some(Constant::Vector(bits)) => bits,
            other => unreachable!("{other:?} is not the same wherever the image lies"),
        }
    }

    pub(super) fn int_at(&self, location: Location) -> Option<u64> {
        if let Location::Constant(value) = location { self.region.int(value) } else { None }
    }

    pub(super) fn int_source(&mut self, size: Size, location: Location) -> Source {
        match self.int_at(location) {
            Some(bits) => self.constant_source(size, bits),
            None => Source::Rm(self.rm(location)),
        }
    }

    pub(super) fn constant_source(&mut self, size: Size, bits: u64) -> Source {
        immediate(size, bits)
            .map_or_else(|| Source::Rm(self.asm.literal(bits.into()).into()), Source::Immediate)
    }

    pub(super) fn alu(&mut self, alu: Alu, size: Size, reg: Gpr, source: Source) {
        match source {
            Source::Immediate(immediate) => self.asm.alu_imm(alu, size, reg, immediate),
            Source::Rm(rm) => self.asm.alu(alu, size, reg, rm),
        }
    }

    /// Gets at least the low `size` bits of an integer into a register, and leaves the flags alone.
    pub(super) fn load(&mut self, size: Size, to: Gpr, from: Location) {
        match from {
            Location::Constant(value) => match self.region.constant(value) {
                Some(Constant::Address(address)) if self.region.is_stencil => {
                    self.asm.mov_hole(to, address)
                }
                Some(Constant::Address(address)) => {
                    self.asm.op(LEA, Size::D64, to, image_memory(address))
                }
                constant => {
                    self.asm.mov_imm(to, constant.map_or(0, Constant::bits) as u64 & size.mask())
                }
            },
            _ if from == Location::Reg(to.into()) => {}
            _ => {
                let from = self.rm(from);
                self.asm.op(MOV, size.max(Size::S32), to, from);
            }
        }
    }

    /// The register that an integer is in, or else `spare` once it is loaded there.
    pub(super) fn in_register(&mut self, size: Size, location: Location, spare: Gpr) -> Gpr {
        if let Location::Reg(_) = location {
            return gpr(location);
        }
        self.load(size, spare, location);
        spare
    }

    /// Widens `from` bits to `to` bits, and clears what is above those.
    pub(super) fn extend(
        &mut self,
        from: Size,
        signed: bool,
        to: Size,
        result: Gpr,
        source: impl Into<Rm>,
    ) {
        let (form, size) = match (from, signed) {
            (Size::B8, false) => (MOVZX_BYTE, Size::S32),
            (Size::H16, false) => (MOVZX_WORD, Size::S32),
            (Size::B8, true) => (MOVSX_BYTE, to),
            (Size::H16, true) => (MOVSX_WORD, to),
            (Size::S32, true) if to == Size::D64 => (MOVSXD, to),
            _ => (MOV, from),
        };
        self.asm.op(form, size, result, source);
    }

    /// Copies a whole value, and leaves the flags alone.
    pub(super) fn copy(&mut self, class: Class, to: Location, from: Location) {
        // A home has only one granule. A register or a slot may hold the widest value.
        let is_home = |location| matches!(location, Location::Home(_));
        let is_narrow = class == Class::Int || is_home(to) || is_home(from);
        let granules = self.asm.set_granules(if is_narrow { 1 } else { self.widest_granules });
        match (class, to) {
            _ if to == from => {}
            (Class::Int, Location::Reg(_)) => self.load(Size::D64, gpr(to), from),
            (Class::Vector, Location::Reg(_)) => match from {
                Location::Constant(value)
                    if self.region.constant(value) == Some(Constant::Vector(0)) =>
                {
                    self.asm.set_granules(1);
                    self.asm.vector_zero(xmm(to));
                }
                _ => {
                    let from = self.rm(from);
                    self.asm.vector_move(xmm(to), from);
                }
            },
            _ => {
                let Rm::Mem(to) = self.rm(to) else { unreachable!("{to:?} is not in memory") };
                self.store(if class == Class::Int { Size::D64 } else { Size::Q128 }, to, from);
            }
        }
        self.asm.set_granules(granules);
    }

    /// Stores a register, or a constant that [`immediate`] accepts, in one instruction.
    pub(super) fn store(&mut self, size: Size, to: Mem, from: Location) {
        match from {
            Location::Reg(reg) if reg.class() == Class::Vector => {
                self.asm.vector_store(size, to, xmm(from))
            }
            Location::Reg(_) => self.asm.op(MOV_STORE, size, gpr(from), to),
            _ => {
                let bits = self.int_at(from).and_then(|bits| immediate(size, bits));
                self.asm.unary_imm(
                    MOV_IMM,
                    size,
                    to,
                    bits.expect("a stored constant is an immediate"),
                );
            }
        }
    }
}
