//! Registers and memory operands.

use crate::host::code::Symbol;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpr(pub u8);

impl Gpr {
    pub const RAX: Self = Self(0);
    pub const RCX: Self = Self(1);
    pub const RDX: Self = Self(2);
    pub const RBX: Self = Self(3);
    pub const RSP: Self = Self(4);
    pub const RBP: Self = Self(5);
    pub const RSI: Self = Self(6);
    pub const RDI: Self = Self(7);
    pub const R8: Self = Self(8);
    pub const R9: Self = Self(9);
    pub const R10: Self = Self(10);
    pub const R11: Self = Self(11);
    pub const R12: Self = Self(12);
    pub const R13: Self = Self(13);
    pub const R14: Self = Self(14);
    pub const R15: Self = Self(15);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Xmm(pub u8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    None,
    Reg(Gpr),
    /// These two are relative to rip, and take no index. A symbol takes no displacement either.
    Literals,
    Symbol(Symbol),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mem {
    pub base: Base,
    pub index: Option<Gpr>,
    /// The index is shifted left by this much, at most 3.
    pub scale: u8,
    pub displacement: i32,
}

impl Mem {
    pub const fn based(base: Base) -> Self {
        Self { base, index: None, scale: 0, displacement: 0 }
    }

    pub const fn at(base: Gpr, displacement: i32) -> Self {
        Self { displacement, ..Self::based(Base::Reg(base)) }
    }

    pub const fn indexed(self, index: Gpr, scale: u8) -> Self {
        Self { index: Some(index), scale, ..self }
    }

    pub const fn offset(self, bytes: i32) -> Self {
        Self { displacement: self.displacement + bytes, ..self }
    }
}

/// What a ModRM byte's second field names: a register, of the class that the instruction implies,
/// or memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rm {
    Reg(u8),
    Mem(Mem),
}

impl Rm {
    /// The X and B bits of a REX prefix. For a register, X is its fifth bit, as EVEX has it.
    pub(super) fn extension_bits(self) -> u8 {
        match self {
            Self::Reg(number) => number >> 3,
            Self::Mem(mem) => {
                let base = if let Base::Reg(base) = mem.base { base.0 >> 3 } else { 0 };
                mem.index.map_or(0, |index| index.0 >> 3) << 1 | base
            }
        }
    }
}

impl From<Gpr> for Rm {
    fn from(reg: Gpr) -> Self {
        Self::Reg(reg.0)
    }
}

impl From<Xmm> for Rm {
    fn from(reg: Xmm) -> Self {
        Self::Reg(reg.0)
    }
}

impl From<Mem> for Rm {
    fn from(mem: Mem) -> Self {
        Self::Mem(mem)
    }
}
