//! The part of the guest's state that translated code takes as fixed.

/// The FPCR's control bits, and the vector length if a thread has changed it. Code is translated
/// for one mode, and found only under it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mode(u16);

impl Mode {
    pub const DEFAULT: Self = Self(0);

    pub const FZ16_SHIFT: u32 = 19;
    /// RMode, FZ, DN and AHP are adjacent.
    pub const RMODE_SHIFT: u32 = 22;
    /// Above every user address. The length's bits are in the tag, so a thread's lookup table must
    /// never hold keys of two lengths.
    pub const KEY_SHIFT: u32 = 50;
    pub const CONTROL: u8 = 0x3f;
    /// Above the control bits is 0 for the CPU's own length, or one more than log2 of the granules.
    const LENGTH_SHIFT: u32 = 6;
    const ALL: u16 = 0x1ff;
    /// Under `--weak-memory`, marks the code that reorders. In a key it is just below the others.
    const REORDERS: u16 = 0x200;
    const REORDERS_KEY: u64 = 1 << (Self::KEY_SHIFT - 1);

    pub fn from_fpcr(fpcr: u64) -> Self {
        Self::from_bits(((fpcr >> Self::RMODE_SHIFT) << 1 | (fpcr >> Self::FZ16_SHIFT) & 1) as u8)
    }

    pub fn fpcr(self) -> u32 {
        u32::from(self.bits() >> 1) << Self::RMODE_SHIFT | u32::from(self.0 & 1) << Self::FZ16_SHIFT
    }

    /// The mode with these control bits, at the CPU's own vector length.
    pub fn from_bits(bits: u8) -> Self {
        Self((bits & Self::CONTROL).into())
    }

    pub fn with_granules(self, granules: Option<usize>) -> Self {
        let length = granules.map_or(0, |granules| granules.ilog2() as u16 + 1);
        Self(u16::from(self.bits()) | length << Self::LENGTH_SHIFT)
    }

    /// The vector length in units of 128 bits, unless it is the CPU's own.
    pub fn granules(self) -> Option<usize> {
        ((self.0 & Self::ALL) >> Self::LENGTH_SHIFT).checked_sub(1).map(|log2| 1 << log2)
    }

    pub fn with_reordering(self, reorders: bool) -> Self {
        Self(self.0 & Self::ALL | if reorders { Self::REORDERS } else { 0 })
    }

    pub fn reorders(self) -> bool {
        self.0 & Self::REORDERS != 0
    }

    /// The mode whose key bits an address has been XORed with.
    pub fn of_key(key: u64) -> Self {
        Self((key >> Self::KEY_SHIFT) as u16).with_reordering(key & Self::REORDERS_KEY != 0)
    }

    /// The control bits alone.
    pub fn bits(self) -> u8 {
        self.0 as u8 & Self::CONTROL
    }

    /// What a branch target is XORed with to give its key in a lookup table.
    pub fn key_bits(self) -> u64 {
        let reorders = if self.reorders() { Self::REORDERS_KEY } else { 0 };
        u64::from(self.0 & Self::ALL) << Self::KEY_SHIFT | reorders
    }
}
