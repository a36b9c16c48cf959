//! Gets values into registers, and moves them between locations.

use dynasmrt::aarch64::{encode_logical_immediate_32bit, encode_logical_immediate_64bit};

use super::Emitter;
use super::memory::Transfer;
use crate::address::GuestAddr;
use crate::host::arm64::assembler::{Span, emit};
use crate::host::arm64::registers::{CONTEXT, Gpr, SCRATCH, VECTOR_SCRATCH, Vreg, ZERO};
use crate::host::arm64::word::word;
use crate::host::code::Symbol;
use crate::host::context::Context;
use crate::ir::{Class, Constant, Size};
use crate::regalloc::{HostReg, Location};

/// The unit of `adrp`. An image moves by whole ones, so an address keeps its offset within them.
const PAGE_BYTES: u64 = 4096;

/// The immediate of a logical instruction, if these bits can be one.
pub fn bitmask(size: Size, bits: u64) -> Option<u16> {
    if size == Size::D64 {
        encode_logical_immediate_64bit(bits)
    } else {
        encode_logical_immediate_32bit(bits as u32)
    }
}

fn context_offset(location: Location) -> usize {
    match location {
        Location::Home(reg) => Context::home_offset(reg),
        Location::Slot(slot) => Context::slot_offset(slot),
        other => unreachable!("{other:?} is not in memory"),
    }
}

fn whole(class: Class) -> Size {
    if class == Class::Int { Size::D64 } else { Size::Q128 }
}

impl Emitter<'_> {
    pub(super) fn constant_at(&self, location: Location) -> Option<Constant> {
        if let Location::Constant(value) = location { self.region.constant(value) } else { None }
    }

    pub(super) fn int_at(&self, location: Location) -> Option<u64> {
        if let Location::Constant(value) = location { self.region.int(value) } else { None }
    }

    /// A register that holds the value, which is `scratch` unless it is in one already.
    pub(super) fn register(&mut self, location: Location, scratch: Gpr) -> Gpr {
        if let Location::Reg(_) = location {
            return Gpr::at(location);
        }
        self.load(scratch.into(), location);
        scratch
    }

    /// As [`Self::register`], for an operand that can be the zero register.
    pub(super) fn source(&mut self, location: Location, scratch: Gpr) -> Gpr {
        if self.int_at(location) == Some(0) { ZERO } else { self.register(location, scratch) }
    }

    /// The first `N` operands, each with its own scratch register.
    pub(super) fn sources<const N: usize>(&mut self, args: [Location; 3]) -> [Gpr; N] {
        std::array::from_fn(|index| self.source(args[index], SCRATCH[index]))
    }

    /// Copies a whole value, without changing the branch target register.
    pub(super) fn copy(&mut self, class: Class, to: Location, from: Location) {
        match to {
            _ if to == from => {}
            Location::Reg(reg) => self.load(reg, from),
            _ => self.store_in_context(context_offset(to), class, whole(class), from),
        }
    }

    pub(super) fn load(&mut self, to: HostReg, from: Location) {
        let (class, int, vector) = (to.class(), Gpr(to.number()), Vreg(to.number()));
        match (from, self.constant_at(from)) {
            (Location::Reg(from), _) if from == to => {}
            (Location::Reg(_), _) if class == Class::Int => {
                emit!(self.asm; mov X(int), X(Gpr::at(from)))
            }
            (Location::Reg(_), _) => emit!(self.asm; mov V(vector).b16, V(Vreg::at(from)).b16),
            (_, Some(Constant::Int(bits))) => self.load_int(int, bits),
            (_, Some(Constant::Vector(bits))) => self.load_vector(vector, bits),
            (_, Some(Constant::Address(address))) => {
                let offset = self.load_page(int, address);
                if offset != 0 {
                    emit!(self.asm; add XSP(int), XSP(int), offset);
                }
            }
            (_, None) => self.load_from_context(to, whole(class), context_offset(from)),
        }
    }

    /// Loads the page of an address in the guest's image, and returns what is left to add.
    pub(super) fn load_page(&mut self, reg: Gpr, address: GuestAddr) -> u32 {
        if self.region.is_stencil {
            self.asm.mov_hole(reg, address);
            return 0;
        }
        self.asm.page_of(reg, Symbol::Guest(address));
        (address.0 % PAGE_BYTES) as u32
    }

    pub(super) fn load_from_context(&mut self, to: HostReg, size: Size, offset: usize) {
        let word = Transfer::load(to.class(), size).at_offset(offset as i64);
        self.asm.put(
            word.expect("the context's fields are aligned and near").rd(to.number()).rn(CONTEXT),
        );
    }

    pub(super) fn store_in_context(
        &mut self,
        offset: usize,
        class: Class,
        size: Size,
        from: Location,
    ) {
        let number = match from {
            Location::Reg(reg) => reg.number(),
            _ if class == Class::Int => self.source(from, SCRATCH[1]).0,
            _ => {
                self.load(VECTOR_SCRATCH[0].into(), from);
                VECTOR_SCRATCH[0].0
            }
        };
        let word = Transfer::store(class, size).at_offset(offset as i64);
        self.asm
            .put(word.expect("the context's fields are aligned and near").rd(number).rn(CONTEXT));
    }

    /// Loads a constant by `movz` or `movn`, whichever leaves fewer halfwords for `movk`, or by one
    /// `orr` if it can.
    pub(super) fn load_int(&mut self, reg: Gpr, bits: u64) {
        let size = if bits <= u32::MAX.into() { Size::S32 } else { Size::D64 };
        let halfwords = (0..size.bits() / 16).map(|index| (index, (bits >> (16 * index)) as u16));
        let other_than =
            |background: u16| halfwords.clone().filter(move |(_, half)| *half != background);
        let background =
            if other_than(u16::MAX).count() < other_than(0).count() { u16::MAX } else { 0 };
        if other_than(background).count() > 1
            && let Some(mask) = bitmask(size, bits)
        {
            return self.asm.put(word!(orr w0, wzr, 1).sf(size).bitmask(mask).rd(reg));
        }
        let mut needed = other_than(background);
        let (index, half) = needed.next().unwrap_or((0, background));
        let first = if background == 0 { word!(movz w0, 0) } else { word!(movn w0, 0) };
        self.asm.put(first.sf(size).hw(index).imm16(half ^ background).rd(reg));
        needed.for_each(|(index, half)| {
            self.asm.put(word!(movk w0, 0).sf(size).hw(index).imm16(half).rd(reg))
        });
    }

    fn load_vector(&mut self, reg: Vreg, bits: u128) {
        let bytes = bits.to_le_bytes();
        if bytes.iter().all(|byte| *byte == bytes[0]) {
            emit!(self.asm; movi V(reg).b16, u32::from(bytes[0]));
        } else if self.asm.span == Span::Short {
            self.asm.load_literal(reg, bits);
        } else {
            for (half, bits) in (0..).zip([bits as u64, (bits >> 64) as u64]) {
                self.load_int(SCRATCH[1], bits);
                emit!(self.asm; ins V(reg).d[half], X(SCRATCH[1]));
            }
        }
    }
}
