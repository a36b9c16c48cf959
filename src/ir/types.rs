//! How wide an operation is, and how that width divides into lanes.

use std::fmt;

/// A power-of-two number of bytes, named as Arm's registers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Size {
    B8,
    H16,
    S32,
    D64,
    Q128,
}

impl Size {
    /// The size of `1 << log2` bytes, up to 16.
    pub const fn from_log2(log2: u32) -> Self {
        match log2 {
            0 => Self::B8,
            1 => Self::H16,
            2 => Self::S32,
            3 => Self::D64,
            _ => Self::Q128,
        }
    }

    pub const fn log2(self) -> u32 {
        self as u32
    }

    pub const fn bytes(self) -> u32 {
        1 << self.log2()
    }

    pub const fn bits(self) -> u32 {
        8 * self.bytes()
    }

    /// All ones in this many bits, or in 64 if that is fewer.
    pub const fn mask(self) -> u64 {
        if self.bits() >= 64 { u64::MAX } else { (1 << self.bits()) - 1 }
    }

    pub const fn sign_extend(self, value: u64) -> i64 {
        let unused = 64u32.saturating_sub(self.bits());
        (value << unused) as i64 >> unused
    }

    pub const fn doubled(self) -> Self {
        Self::from_log2(self.log2() + 1)
    }

    pub const fn halved(self) -> Self {
        Self::from_log2(self.log2().saturating_sub(1))
    }
}

/// A width and a lane size. A scalar has one lane.
///
/// A *wide* type also has a count of two or four granules. An operation of such a type does to each
/// 128 bits of its operands what it would do without the count. A constant operand is the same in
/// every granule. Any other operation reads just the first granule of a wide value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Type(u8);

impl Type {
    pub const I32: Self = Self::scalar(Size::S32);
    pub const I64: Self = Self::scalar(Size::D64);

    pub const fn scalar(size: Size) -> Self {
        Self::vector(size, size)
    }

    pub const fn vector(lane: Size, width: Size) -> Self {
        Self((lane as u8) | (width as u8) << 3)
    }

    /// The same in each of this many granules.
    pub const fn times(self, granules: usize) -> Self {
        Self(self.0 & 0o77 | (granules.ilog2() as u8) << 6)
    }

    pub const fn granules(self) -> usize {
        1 << (self.0 >> 6)
    }

    pub const fn is_wide(self) -> bool {
        self.granules() > 1
    }

    pub const fn lane(self) -> Size {
        Size::from_log2((self.0 & 7) as u32)
    }

    pub const fn width(self) -> Size {
        Size::from_log2((self.0 >> 3 & 7) as u32)
    }

    pub const fn lanes(self) -> u32 {
        self.width().bytes() / self.lane().bytes()
    }

    pub const fn bits(self) -> u32 {
        self.width().bits()
    }

    pub const fn is_scalar(self) -> bool {
        self.0 & 7 == self.0 >> 3 & 7
    }

    pub const fn with_lane(self, lane: Size) -> Self {
        Self::vector(lane, self.width()).times(self.granules())
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.lanes() {
            0 | 1 => write!(f, "{}", self.bits()),
            lanes => write!(f, "{}x{lanes}", self.lane().bits()),
        }?;
        if self.is_wide() { write!(f, "*{}", self.granules()) } else { Ok(()) }
    }
}
