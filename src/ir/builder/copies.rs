//! Which vector registers of the block are copies of others.
//!
//! Compilers copy vectors to build register lists, and before instructions that overwrite an
//! operand. Reading the original instead leaves most of those copies dead, so that they take no
//! host register.

use crate::ir::{Class, GuestReg, GuestSet, Value};

pub(super) struct Copies {
    copies: GuestSet,
    /// For each register in `copies`, by its number, the register that it is a copy of.
    originals: [GuestReg; 32],
}

impl Copies {
    pub const NONE: Self = Self { copies: GuestSet::EMPTY, originals: [GuestReg::v(0); 32] };

    pub fn clear(&mut self) {
        self.copies = GuestSet::EMPTY;
    }

    pub fn original(&self, reg: GuestReg) -> GuestReg {
        if self.copies.contains(reg) { self.originals[reg.number()] } else { reg }
    }

    pub fn note_write(&mut self, reg: GuestReg, value: Value) {
        if reg.class() == Class::Int || value == Value::guest(reg) {
            return;
        }
        self.copies =
            self.copies.iter().filter(|copy| *copy != reg && self.original(*copy) != reg).collect();
        if let Some(original) = value.as_guest() {
            self.copies.insert(reg);
            self.originals[reg.number()] = original;
        }
    }
}
