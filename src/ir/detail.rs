//! The inline parameters of operations. The table of opcodes says which type each one takes.

use std::fmt::Debug;

use super::types::Size;

/// A parameter that fits in the 32 spare bits of an operation.
pub trait Detail: Copy + Debug {
    fn pack(self) -> u32;
    fn unpack(bits: u32) -> Self;
}

/// Declares a plain enum that can be a [`Detail`].
macro_rules! detail_enum {
    ($(#[$doc:meta])* $visibility:vis enum $name:ident { $($(#[$variant_doc:meta])* $variant:ident),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name { $($(#[$variant_doc])* $variant),* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl $crate::ir::Detail for $name {
            fn pack(self) -> u32 {
                self as u32
            }

            fn unpack(bits: u32) -> Self {
                Self::ALL[bits as usize]
            }
        }

        #[cfg(test)]
        impl $crate::ir::testing::parse::Parse for $name {
            fn parse(words: &mut $crate::ir::testing::parse::Words) -> Option<Self> {
                words.one_of(Self::ALL.iter().copied())
            }
        }
    };
}
pub(crate) use detail_enum;

impl Detail for () {
    fn pack(self) -> u32 {
        0
    }

    fn unpack(_: u32) {}
}

macro_rules! integer_details {
    ($($integer:ty),*) => {$(
        impl Detail for $integer {
            fn pack(self) -> u32 {
                self as u32
            }

            fn unpack(bits: u32) -> Self {
                bits as Self
            }
        }
    )*};
}
integer_details!(u8, u32, i32);

impl Detail for bool {
    fn pack(self) -> u32 {
        self.into()
    }

    fn unpack(bits: u32) -> Self {
        bits != 0
    }
}

impl Detail for Size {
    fn pack(self) -> u32 {
        self.log2()
    }

    fn unpack(bits: u32) -> Self {
        Self::from_log2(bits)
    }
}

/// Two parameters. The first is packed into the low byte, and the second into the rest.
impl<A: Detail, B: Detail> Detail for (A, B) {
    fn pack(self) -> u32 {
        self.0.pack() | self.1.pack() << 8
    }

    fn unpack(bits: u32) -> Self {
        (A::unpack(bits & 0xff), B::unpack(bits >> 8))
    }
}

detail_enum! {
    /// A test of NZCV, in the order of Arm's encoding. `al` and `nv` are resolved by the lifter.
    pub enum Condition { Eq, Ne, Cs, Cc, Mi, Pl, Vs, Vc, Hi, Ls, Ge, Lt, Gt, Le }
}

impl Condition {
    /// The condition in an instruction's `cond` field, or `None` for one that always holds.
    pub fn decode(bits: u32) -> Option<Self> {
        Self::ALL.get(bits as usize).copied()
    }

    /// Whether it holds for these flags, of which N is bit 3.
    pub fn holds(self, nzcv: u8) -> bool {
        let [n, z, c, v] = [8, 4, 2, 1].map(|flag| nzcv & flag != 0);
        let tests = [z, c, n, v, c && !z, n == v, !z && n == v];
        tests[self as usize / 2] != (self as usize % 2 == 1)
    }

    pub fn inverse(self) -> Self {
        Self::ALL[self as usize ^ 1]
    }
}

detail_enum! {
    /// How an operand is shifted. The first four are in the order of Arm's `shift` field. The rest
    /// extend the operand, and then shift it left.
    pub enum Shift { Lsl, Lsr, Asr, Ror, Uxtb, Uxth, Uxtw, Sxtb, Sxth, Sxtw }
}

impl Shift {
    /// The extension from a size of at most 32 bits.
    pub fn extending(from: Size, signed: bool) -> Self {
        Self::ALL[(if signed { Self::Sxtb } else { Self::Uxtb }) as usize + from.log2() as usize]
    }

    /// The size that this extends from, and whether it keeps the sign.
    pub fn extension(self) -> Option<(Size, bool)> {
        let index = (self as u32).checked_sub(Self::Uxtb as u32)?;
        Some((Size::from_log2(index % 3), index >= 3))
    }
}

/// What is done to the second operand, or to an index, before it is used. The amount is below the
/// type's width.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Modifier {
    pub shift: Shift,
    pub amount: u8,
}

impl Modifier {
    pub const NONE: Self = Self { shift: Shift::Lsl, amount: 0 };

    /// Gives [`Self::NONE`] for any plain shift by zero, so that equal modifiers compare equal.
    pub fn new(shift: Shift, amount: u32) -> Self {
        if amount == 0 && shift.extension().is_none() {
            Self::NONE
        } else {
            Self { shift, amount: amount as u8 }
        }
    }

    pub fn apply(self, size: Size, value: u64) -> u64 {
        let (value, amount) = (value & size.mask(), u32::from(self.amount));
        let modified = match (self.shift, self.shift.extension()) {
            (_, Some((from, true))) => (from.sign_extend(value) as u64) << amount,
            (_, Some((from, false))) => (value & from.mask()) << amount,
            (Shift::Lsr, _) => value >> amount,
            (Shift::Asr, _) => (size.sign_extend(value) >> amount) as u64,
            (Shift::Ror, _) => value >> amount | value.unbounded_shl(size.bits() - amount),
            _ => value << amount,
        };
        modified & size.mask()
    }
}

impl Detail for Modifier {
    fn pack(self) -> u32 {
        (self.shift, self.amount).pack()
    }

    fn unpack(bits: u32) -> Self {
        let (shift, amount) = Detail::unpack(bits);
        Self { shift, amount }
    }
}

/// A run of at least one bit that lies within the operation's type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BitField {
    pub lsb: u8,
    pub width: u8,
}

impl BitField {
    pub fn new(lsb: u32, width: u32) -> Self {
        Self { lsb: lsb as u8, width: width as u8 }
    }

    /// The field's bits, in place.
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.width) << self.lsb
    }
}

impl Detail for BitField {
    fn pack(self) -> u32 {
        (self.lsb, self.width).pack()
    }

    fn unpack(bits: u32) -> Self {
        let (lsb, width) = Detail::unpack(bits);
        Self { lsb, width }
    }
}

detail_enum! {
    /// What a select does to its second operand.
    pub enum Alternative { Same, Increment, Invert, Negate }
}

impl Alternative {
    pub fn apply(self, value: u64) -> u64 {
        match self {
            Self::Same => value,
            Self::Increment => value.wrapping_add(1),
            Self::Invert => !value,
            Self::Negate => value.wrapping_neg(),
        }
    }
}

detail_enum! {
    /// How an atomic operation combines memory with its operand. The first eight are in the order
    /// of Arm's `opc`.
    pub enum AtomicKind { Add, Clear, Xor, Set, SignedMax, SignedMin, UnsignedMax, UnsignedMin, Swap }
}

detail_enum! {
    /// How one access is ordered with the thread's other accesses, in the terms of Arm's memory
    /// model. A back end may give any access a stronger order than it asks for.
    pub enum MemoryOrder {
        /// Both `Acquire`, for what it reads, and `Release`, for what it writes.
        AcquireRelease,
        /// As `Acquire`, except that it may pass an earlier `Release`. This is `ldapr`.
        AcquirePc,
        /// Before every later access, and after every earlier `Release`.
        Acquire,
        /// After every earlier access.
        Release,
        /// Ordered only by coherence and by dependencies, as a plain load or store is.
        Relaxed,
    }
}

impl MemoryOrder {
    /// The order that an instruction's acquire and release bits ask for.
    pub fn new(acquire: bool, release: bool) -> Self {
        match (acquire, release) {
            (true, true) => Self::AcquireRelease,
            (true, false) => Self::Acquire,
            (false, true) => Self::Release,
            (false, false) => Self::Relaxed,
        }
    }
}

detail_enum! {
    /// Which earlier accesses are ordered before later ones.
    pub enum Fence {
        /// Loads, before every access.
        Loads,
        /// Stores, before stores.
        Stores,
        Full,
        /// Store-releases, before loads. A load-acquire implies this.
        Releases,
    }
}

detail_enum! {
    /// A word of the thread's state that is always kept in memory.
    pub enum StateField {
        Tpidr,
        Fpcr,
        ExclusiveAddress,
        /// As wide as the type of the operation.
        ExclusiveValue,
        /// The bits of PSTATE besides the flags.
        Pstate,
        /// The keys of pointer authentication.
        KeyIA,
        KeyIB,
        KeyDA,
        KeyDB,
        KeyGA,
        /// An address for the engine: the subject of a trap, or of a fault that the host reports
        /// without one.
        Subject,
        /// The operands of a compare whose flags may yet be needed.
        FirstCompared,
        SecondCompared,
    }
}

detail_enum! {
    /// What a first translation counts: its own runs, and the ways that the branch at its end goes.
    pub enum Counter { Entry, Taken, NotTaken }
}

/// Why translated code hands control to the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trap {
    /// There is no code for the next instruction at hand.
    Dispatch,
    /// The FPCR has been written, and its [`super::Mode::bits`] are in [`StateField::Subject`]. The
    /// engine is needed only if there is no code at hand for that mode.
    SwitchMode,
    /// A direct branch is not linked to its target.
    Unlinked,
    /// A first translation has run often enough to be worth a better one.
    Hot,
    /// A signal handler sent the thread here, from a safepoint.
    Safepoint,
    Syscall,
    /// `ic ivau` of the address in [`StateField::Subject`].
    InvalidateCode,
    Undefined,
    Breakpoint(u16),
}

impl Detail for Trap {
    fn pack(self) -> u32 {
        match self {
            Self::Dispatch => 0,
            Self::Hot => 1,
            Self::Safepoint => 2,
            Self::Syscall => 3,
            Self::InvalidateCode => 4,
            Self::Undefined => 5,
            Self::Unlinked => 6,
            Self::SwitchMode => 7,
            Self::Breakpoint(comment) => 8 | u32::from(comment) << 8,
        }
    }

    fn unpack(bits: u32) -> Self {
        match bits {
            0 => Self::Dispatch,
            1 => Self::Hot,
            2 => Self::Safepoint,
            3 => Self::Syscall,
            4 => Self::InvalidateCode,
            5 => Self::Undefined,
            6 => Self::Unlinked,
            7 => Self::SwitchMode,
            _ => Self::Breakpoint((bits >> 8) as u16),
        }
    }
}
