//! All that the allocator is told about a host.

use std::fmt;

use super::Holders;
use super::state::Placement;
use crate::ir::{Class, GuestReg, GuestSet, Op, Region, Value, register_set};

/// One of up to 32 integer and 32 vector registers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct HostReg(u8);

impl HostReg {
    pub const COUNT: usize = 64;

    pub const fn new(class: Class, number: u8) -> Self {
        Self(32 * class as u8 + number)
    }

    pub const fn from_index(index: usize) -> Self {
        Self((index % Self::COUNT) as u8)
    }

    pub const fn index(self) -> usize {
        self.0 as usize % Self::COUNT
    }

    /// The number within its class.
    pub const fn number(self) -> u8 {
        self.0 % 32
    }

    pub const fn class(self) -> Class {
        if self.0 < 32 { Class::Int } else { Class::Vector }
    }
}

impl fmt::Debug for HostReg {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", if self.class() == Class::Int { "R" } else { "V" }, self.number())
    }
}

register_set!(
    /// A set of host registers of both classes.
    RegMask of HostReg
);

/// Where guest registers are between regions. A resident is in its host register, and its home is
/// stale.
#[derive(Clone, Debug)]
pub struct Convention {
    pub allocatable: RegMask,
    /// Holds the target of an indirect branch as it leaves. It is not allocatable, and any
    /// operation may change it.
    pub branch_target: HostReg,
    pub(super) placement: Placement,
    registers: [Option<HostReg>; GuestReg::COUNT],
}

impl Convention {
    pub fn new(
        allocatable: RegMask,
        branch_target: HostReg,
        residents: &[(GuestReg, HostReg)],
    ) -> Self {
        let mut registers = [None; GuestReg::COUNT];
        for (guest, host) in residents {
            registers[guest.index()] = Some(*host);
        }
        Self {
            allocatable,
            branch_target,
            placement: Placement::between_regions(residents),
            registers,
        }
    }

    pub fn residents(&self) -> GuestSet {
        self.placement.held
    }

    pub fn register_of(&self, guest: GuestReg) -> Option<HostReg> {
        self.registers[guest.index()]
    }

    /// For each guest register, its host register if it is a resident.
    pub fn registers(&self) -> &[Option<HostReg>; GuestReg::COUNT] {
        &self.registers
    }

    pub fn holders(&self) -> &Holders {
        self.placement.holders()
    }

    pub fn pairs(&self) -> impl Iterator<Item = (GuestReg, HostReg)> {
        self.placement.pairs(GuestSet::ALL)
    }
}

bitflags::bitflags! {
    /// Some of an operation's operands.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Operands: u8 {
        const FIRST = 1;
        const SECOND = 2;
        const THIRD = 4;
    }
}

impl Operands {
    pub fn has(self, index: usize) -> bool {
        self.bits() >> index & 1 != 0
    }
}

/// What an operation's host code asks of its registers. Unless it says otherwise, every operand is
/// in a register, and the result may share the register of any operand.
#[derive(Clone, Copy, Debug)]
pub struct Constraints {
    /// Registers that the code changes, after it has read its operands. At a safepoint, no operand
    /// is in one.
    pub kills: RegMask,
    /// Registers that the operands and the result may be in.
    pub allowed: RegMask,
    /// An operand, by index, that must be in one register. That register need not be `allowed`.
    pub fixed_operand: Option<(u8, HostReg)>,
    pub fixed_result: Option<HostReg>,
    /// Operands that need no register if they are constants.
    pub constants: Operands,
    /// Operands that can be read from memory. At most one is.
    pub memory: Operands,
    /// Operands whose register the result had best take, if they die here. This is only a hint.
    pub reuses: Operands,
    /// Operands whose register the result must not take.
    pub apart: Operands,
}

impl Constraints {
    pub const PLAIN: Self = Self {
        kills: RegMask::EMPTY,
        allowed: RegMask::ALL,
        fixed_operand: None,
        fixed_result: None,
        constants: Operands::empty(),
        memory: Operands::empty(),
        reuses: Operands::empty(),
        apart: Operands::empty(),
    };
}

pub trait Machine {
    fn convention(&self) -> &Convention;

    /// What an operation asks of its registers. It is never called for a `Move`, or for an
    /// operation that leaves the region. The operations that count or save the flags must kill no
    /// register.
    fn constraints(&self, region: &Region, op: &Op) -> Constraints;

    /// Whether this constant can be written to memory without a register.
    fn stores_constant(&self, region: &Region, constant: Value) -> bool;
}
