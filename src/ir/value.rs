//! Operands: guest registers, temporaries, locals and constants, each in 16 bits.

use std::fmt;

use crate::address::GuestAddr;

/// The kind of register that can hold a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Int,
    Vector,
}

/// x0 to x30, sp, or v0 to v31.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct GuestReg(u8);

impl GuestReg {
    pub const COUNT: usize = 64;
    pub const LINK: Self = Self(30);
    pub const SP: Self = Self(31);

    /// Number 31 is sp. The zero register is a constant, not a register.
    pub const fn x(number: u32) -> Self {
        Self(number as u8 % 32)
    }

    /// Numbers wrap, as they do in a register list.
    pub const fn v(number: u32) -> Self {
        Self(32 + number as u8 % 32)
    }

    pub const fn from_index(index: usize) -> Self {
        Self((index % Self::COUNT) as u8)
    }

    pub const fn index(self) -> usize {
        self.0 as usize % Self::COUNT
    }

    /// The number within its class.
    pub const fn number(self) -> usize {
        self.0 as usize % 32
    }

    pub const fn class(self) -> Class {
        if self.0 < 32 { Class::Int } else { Class::Vector }
    }
}

impl fmt::Debug for GuestReg {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.class() {
            Class::Int if *self == Self::SP => write!(f, "sp"),
            Class::Int => write!(f, "x{}", self.number()),
            Class::Vector => write!(f, "v{}", self.number()),
        }
    }
}

/// Declares a set of up to 64 registers, held as the bits of one word.
macro_rules! register_set {
    ($(#[$doc:meta])* $set:ident of $member:ty) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq)]
        pub struct $set(pub u64);

        impl $set {
            pub const EMPTY: Self = Self(0);
            pub const ALL: Self = Self(u64::MAX);

            pub const fn of(member: $member) -> Self {
                Self(1 << member.index())
            }

            /// Integer registers are the low half of the word, vector registers the high half.
            pub const fn of_class(class: Class) -> Self {
                Self((u32::MAX as u64) << (32 * class as u32))
            }

            pub const fn contains(self, member: $member) -> bool {
                self.0 >> member.index() & 1 != 0
            }

            pub const fn is_empty(self) -> bool {
                self.0 == 0
            }

            pub const fn len(self) -> usize {
                self.0.count_ones() as usize
            }

            pub fn insert(&mut self, member: $member) {
                *self |= Self::of(member);
            }

            pub fn remove(&mut self, member: $member) {
                *self -= Self::of(member);
            }

            pub fn first(self) -> Option<$member> {
                (self.0 != 0).then(|| <$member>::from_index(self.0.trailing_zeros() as usize))
            }

            pub fn iter(mut self) -> impl Iterator<Item = $member> {
                std::iter::from_fn(move || self.first().inspect(|_| self.0 &= self.0 - 1))
            }
        }

        impl FromIterator<$member> for $set {
            fn from_iter<I: IntoIterator<Item = $member>>(members: I) -> Self {
                members.into_iter().fold(Self::EMPTY, |set, member| set | Self::of(member))
            }
        }

        impl std::fmt::Debug for $set {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.debug_set().entries(self.iter()).finish()
            }
        }

        impl std::ops::Not for $set {
            type Output = Self;

            fn not(self) -> Self {
                Self(!self.0)
            }
        }

        register_set!(@operator $set, BitOr bitor, BitOrAssign bitor_assign, |a, b| a | b);
        register_set!(@operator $set, BitAnd bitand, BitAndAssign bitand_assign, |a, b| a & b);
        register_set!(@operator $set, Sub sub, SubAssign sub_assign, |a, b| a & !b);
    };
    (
        @operator $set:ident, $trait:ident $name:ident, $assign:ident $assign_name:ident,
        |$a:ident, $b:ident| $bits:expr
    ) => {
        impl std::ops::$trait for $set {
            type Output = Self;

            fn $name(self, other: Self) -> Self {
                let ($a, $b) = (self.0, other.0);
                Self($bits)
            }
        }

        impl std::ops::$assign for $set {
            fn $assign_name(&mut self, other: Self) {
                *self = std::ops::$trait::$name(*self, other);
            }
        }
    };
}
pub(crate) use register_set;

register_set!(
    /// A set of guest registers.
    GuestSet of GuestReg
);

/// What a constant operand stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Constant {
    Int(u64),
    /// An address inside the guest image, which moves when the image does.
    Address(GuestAddr),
    Vector(u128),
}

impl Constant {
    pub fn bits(self) -> u128 {
        match self {
            Self::Int(bits) | Self::Address(GuestAddr(bits)) => bits.into(),
            Self::Vector(bits) => bits,
        }
    }
}

/// An operand or a result. The range that its bits lie in tells what kind it is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value(u16);

/// A [`Value`], unpacked. Indices are into the region's pools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Guest(GuestReg),
    /// Set once and read within one block.
    Temp(usize),
    /// Set by a `Move`, and read in any block that the `Move` dominates with no call between.
    Local(usize),
    None,
    Address(usize),
    PooledInt(usize),
    PooledVector(usize),
    SmallInt(i64),
}

impl Value {
    const TEMPS: u16 = GuestReg::COUNT as u16;
    const LOCALS: u16 = Self::ADDRESSES - 2 * Self::LOCAL_LIMIT as u16;
    const ADDRESSES: u16 = 0x2000;
    const INTS: u16 = 0x5000;
    const VECTORS: u16 = 0x8000;
    const SMALL: u16 = 0xb000;
    const SMALL_ZERO: u16 = 0xc000;

    /// Stands for an absent operand or result.
    pub const NONE: Self = Self(Self::LOCALS - 1);
    pub const ZERO: Self = Self(Self::SMALL_ZERO);
    pub const ONE: Self = Self(Self::SMALL_ZERO + 1);
    pub const LOCAL_LIMIT: usize = 32;
    pub(super) const TEMP_LIMIT: usize = (Self::NONE.0 - Self::TEMPS) as usize / 2;
    pub(super) const POOL_LIMIT: usize = (Self::INTS - Self::ADDRESSES) as usize;

    pub const fn guest(reg: GuestReg) -> Self {
        Self(reg.index() as u16)
    }

    pub const fn temp(number: usize, class: Class) -> Self {
        Self(Self::TEMPS + 2 * number as u16 + class as u16)
    }

    pub const fn local(number: usize, class: Class) -> Self {
        Self(Self::LOCALS + 2 * number as u16 + class as u16)
    }

    pub(super) fn small(value: i64) -> Option<Self> {
        let packed = u16::try_from(value.checked_add(Self::SMALL_ZERO.into())?).ok()?;
        (packed >= Self::SMALL).then_some(Self(packed))
    }

    pub(super) fn pooled(constant: Constant, index: usize) -> Self {
        let first = match constant {
            Constant::Address(_) => Self::ADDRESSES,
            Constant::Int(_) => Self::INTS,
            Constant::Vector(_) => Self::VECTORS,
        };
        Self(first + index as u16)
    }

    pub fn kind(self) -> ValueKind {
        match self.0 {
            ..Self::TEMPS => ValueKind::Guest(GuestReg::from_index(self.0.into())),
            _ if self == Self::NONE => ValueKind::None,
            Self::LOCALS..Self::ADDRESSES => {
                ValueKind::Local(usize::from(self.0 - Self::LOCALS) / 2)
            }
            Self::TEMPS..Self::LOCALS => ValueKind::Temp(usize::from(self.0 - Self::TEMPS) / 2),
            Self::ADDRESSES..Self::INTS => ValueKind::Address((self.0 - Self::ADDRESSES).into()),
            Self::INTS..Self::VECTORS => ValueKind::PooledInt((self.0 - Self::INTS).into()),
            Self::VECTORS..Self::SMALL => ValueKind::PooledVector((self.0 - Self::VECTORS).into()),
            Self::SMALL.. => ValueKind::SmallInt(i64::from(self.0) - i64::from(Self::SMALL_ZERO)),
        }
    }

    pub fn class(self) -> Class {
        let vector = match self.0 {
            ..Self::TEMPS => self.0 >= 32,
            Self::TEMPS..Self::ADDRESSES => self.0 & 1 != 0,
            _ => (Self::VECTORS..Self::SMALL).contains(&self.0),
        };
        if vector { Class::Vector } else { Class::Int }
    }

    pub fn as_guest(self) -> Option<GuestReg> {
        (self.0 < Self::TEMPS).then_some(GuestReg::from_index(self.0.into()))
    }

    /// The set of just this guest register, or the empty set.
    pub fn guest_set(self) -> GuestSet {
        self.as_guest().map_or(GuestSet::EMPTY, GuestSet::of)
    }

    pub fn is_none(self) -> bool {
        self == Self::NONE
    }

    /// A guest register or a temporary.
    pub fn is_variable(self) -> bool {
        self.0 < Self::NONE.0
    }

    pub fn is_temp(self) -> bool {
        self.is_variable() && self.0 >= Self::TEMPS
    }

    pub fn is_constant(self) -> bool {
        self.0 >= Self::ADDRESSES
    }

    pub fn is_local(self) -> bool {
        (Self::LOCALS..Self::ADDRESSES).contains(&self.0)
    }

    /// A dense index for tables of variables, in which the guest registers come first.
    pub fn variable_index(self) -> usize {
        self.0.into()
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.kind() {
            ValueKind::Guest(reg) => write!(f, "{reg:?}"),
            ValueKind::Temp(number) => write!(f, "t{number}"),
            ValueKind::Local(number) => write!(f, "l{number}"),
            ValueKind::None => write!(f, "_"),
            ValueKind::Address(index)
            | ValueKind::PooledInt(index)
            | ValueKind::PooledVector(index) => {
                write!(f, "c{index}")
            }
            ValueKind::SmallInt(value) => write!(f, "{value}"),
        }
    }
}
