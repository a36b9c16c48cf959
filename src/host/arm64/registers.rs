//! What each host register is for.
//!
//! sp is the stack of return addresses and x18 points at the context. x16, x17, x30, v30 and v31
//! belong to whichever operation is being lowered. The allocator has the rest, and between regions
//! most hold the guest's of the same name.

use crate::ir::{Class, GuestReg};
use crate::regalloc::{Convention, HostReg, Location};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpr(pub u8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vreg(pub u8);

pub const CONTEXT: Gpr = Gpr(18);
/// The first also holds the target of an indirect branch.
pub const SCRATCH: [Gpr; 3] = [Gpr(16), Gpr(17), Gpr(30)];
pub const VECTOR_SCRATCH: [Vreg; 2] = [Vreg(30), Vreg(31)];
/// Some instructions take this number for sp.
pub const ZERO: Gpr = Gpr(31);
/// An even and odd pair, for the atomic operations on 128 bits.
pub const SPARE_PAIR: [Gpr; 2] = [Gpr(12), Gpr(13)];

pub const NZCV: u32 = system_register(3, 4, 2, 0);
pub const FPSR: u32 = system_register(3, 4, 4, 1);

/// How `mrs` and `msr` name a register whose `op0` is 3.
pub const fn system_register(op1: u32, crn: u32, crm: u32, op2: u32) -> u32 {
    1 << 14 | op1 << 11 | crn << 7 | crm << 3 | op2
}

/// The guest's x13 to x18, which compilers use least, make room for these and for temporaries.
const RENAMED: [(GuestReg, Gpr); 2] = [(GuestReg::LINK, Gpr(14)), (GuestReg::SP, Gpr(15))];
/// How many of v0 and up are residents.
const VECTOR_RESIDENTS: u8 = 24;

pub fn convention(has_residents: bool) -> Convention {
    let ints = (0..ZERO.0)
        .map(Gpr)
        .filter(|reg| *reg != CONTEXT && !SCRATCH.contains(reg))
        .map(HostReg::from);
    let vectors = (0..32).map(Vreg).filter(|reg| !VECTOR_SCRATCH.contains(reg)).map(HostReg::from);
    let namesakes = (0..=12).chain(19..=29).map(|number| (GuestReg::x(number.into()), Gpr(number)));
    let int_residents = namesakes.chain(RENAMED).map(|(guest, host)| (guest, host.into()));
    let vector_residents =
        (0..VECTOR_RESIDENTS).map(|number| (GuestReg::v(number.into()), Vreg(number).into()));
    let residents: Vec<_> =
        int_residents.chain(vector_residents).filter(|_| has_residents).collect();
    Convention::new(ints.chain(vectors).collect(), SCRATCH[0].into(), &residents)
}

/// The offset of a field of the context.
macro_rules! at {
    ($($field:ident).+) => {
        std::mem::offset_of!($crate::host::context::Context, $($field).+) as u32
    };
}
pub(super) use at;

macro_rules! register_conversions {
    ($($name:ident: $class:ident),*) => {$(
        impl From<$name> for u8 {
            fn from(reg: $name) -> Self {
                reg.0
            }
        }

        impl From<$name> for HostReg {
            fn from(reg: $name) -> Self {
                Self::new(Class::$class, reg.0)
            }
        }

        impl $name {
            /// The register of a value that the allocator was told to put in one.
            pub fn at(location: Location) -> Self {
                match location {
                    Location::Reg(reg) if reg.class() == Class::$class => Self(reg.number()),
                    other => unreachable!("{other:?} is not a {}", stringify!($name)),
                }
            }
        }
    )*};
}
register_conversions!(Gpr: Int, Vreg: Vector);
