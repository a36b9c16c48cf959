//! The layouts of floating-point numbers, and their special encodings.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    exponent_bits: u8,
    fraction_bits: u8,
    /// Whether the highest exponent is kept for infinities and NaNs.
    has_specials: bool,
}

impl Format {
    pub const HALF: Self = Self { exponent_bits: 5, fraction_bits: 10, has_specials: true };
    pub const SINGLE: Self = Self { exponent_bits: 8, fraction_bits: 23, has_specials: true };
    pub const DOUBLE: Self = Self { exponent_bits: 11, fraction_bits: 52, has_specials: true };
    pub const BFLOAT: Self = Self { exponent_bits: 8, fraction_bits: 7, has_specials: true };
    /// What conversions take half precision to be under FPCR.AHP.
    pub(super) const ALTERNATIVE_HALF: Self = Self { has_specials: false, ..Self::HALF };

    pub const fn bits(self) -> u32 {
        1 + self.exponent_bits as u32 + self.fraction_bits()
    }

    pub const fn fraction_bits(self) -> u32 {
        self.fraction_bits as u32
    }

    pub(super) const fn has_specials(self) -> bool {
        self.has_specials
    }

    /// The bias of the exponent field, which is also the exponent of the largest finite numbers.
    pub const fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    /// The exponent of the smallest normal number.
    pub const fn min_exponent(self) -> i32 {
        1 - self.bias()
    }

    pub const fn sign_bit(self) -> u64 {
        1 << (self.bits() - 1)
    }

    pub const fn magnitude_mask(self) -> u64 {
        self.sign_bit() - 1
    }

    pub const fn fraction_mask(self) -> u64 {
        (1 << self.fraction_bits) - 1
    }

    pub const fn exponent_mask(self) -> u64 {
        self.magnitude_mask() - self.fraction_mask()
    }

    pub const fn quiet_bit(self) -> u64 {
        1 << (self.fraction_bits - 1)
    }

    pub const fn zero(self, negative: bool) -> u64 {
        if negative { self.sign_bit() } else { 0 }
    }

    pub const fn infinity(self, negative: bool) -> u64 {
        self.zero(negative) | self.exponent_mask()
    }

    /// The finite number of greatest magnitude.
    pub const fn largest(self, negative: bool) -> u64 {
        self.zero(negative)
            | if self.has_specials { self.exponent_mask() - 1 } else { self.magnitude_mask() }
    }

    pub const fn default_nan(self) -> u64 {
        self.exponent_mask() | self.quiet_bit()
    }

    /// The encoding of two to this power, which must be a normal number.
    pub const fn power_of_two(self, exponent: i32) -> u64 {
        ((exponent + self.bias()) as u64) << self.fraction_bits
    }

    /// `VFPExpandImm`: a sign, three bits of exponent and four of fraction.
    pub const fn expand_immediate(self, immediate: u8) -> u64 {
        let exponent = ((immediate << 1) as i8 >> 5) as i32 + 1;
        let fraction = (immediate % 16) as u64;
        self.zero((immediate as i8) < 0)
            | self.power_of_two(exponent)
            | fraction << (self.fraction_bits - 4)
    }
}
