//! An instruction word and its bit fields.

/// A run of bits in an instruction word.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    low: u32,
    width: u32,
}

impl Field {
    /// From `high` down to `low`, inclusive, as the Arm manual writes it.
    pub const fn bits(high: u32, low: u32) -> Self {
        Self { low, width: high - low + 1 }
    }

    pub const fn bit(position: u32) -> Self {
        Self::bits(position, position)
    }

    /// The bits of the field, in place.
    pub const fn mask(self) -> u32 {
        u32::MAX >> (32 - self.width) << self.low
    }
}

/// The fields that lie in the same place in every class that has them, by the manual's names.
pub mod field {
    use super::Field;

    /// Also `Rt`.
    pub const RD: Field = Field::bits(4, 0);
    pub const RN: Field = Field::bits(9, 5);
    /// Also `Rt2`.
    pub const RA: Field = Field::bits(14, 10);
    /// Also `Rs`.
    pub const RM: Field = Field::bits(20, 16);
    /// A vector's lane size, or a scalar's floating-point type.
    pub const SIZE: Field = Field::bits(23, 22);
    pub const U: Field = Field::bit(29);
    pub const Q: Field = Field::bit(30);
    pub const SF: Field = Field::bit(31);
    pub const COND: Field = Field::bits(15, 12);
    pub const NZCV: Field = Field::bits(3, 0);
    /// SVE's governing predicate, which in most instructions is one of the first eight.
    pub const PG: Field = Field::bits(12, 10);
    pub const PG4: Field = Field::bits(13, 10);
    pub const PD: Field = Field::bits(3, 0);
    pub const PN: Field = Field::bits(8, 5);
    pub const PM: Field = Field::bits(19, 16);
}

/// One instruction, as it lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word(pub u32);

impl Word {
    pub const NOP: Self = Self(0xd503_201f);
    /// `b`, to itself.
    pub const BRANCH: Self = Self(0x1400_0000);
    /// `svc #0`.
    pub const SYSCALL: Self = Self(0xd400_0001);

    pub const fn get(self, field: Field) -> u32 {
        self.0 >> field.low & (u32::MAX >> (32 - field.width))
    }

    pub const fn signed(self, field: Field) -> i32 {
        (self.0 << (32 - field.low - field.width)) as i32 >> (32 - field.width)
    }

    /// Whether any bit of the field is set.
    pub const fn has(self, field: Field) -> bool {
        self.get(field) != 0
    }

    pub const fn rd(self) -> u32 {
        self.get(field::RD)
    }

    pub const fn rn(self) -> u32 {
        self.get(field::RN)
    }

    pub const fn rm(self) -> u32 {
        self.get(field::RM)
    }

    pub const fn ra(self) -> u32 {
        self.get(field::RA)
    }

    pub const fn matches(self, pattern: Pattern) -> bool {
        self.0 & pattern.mask == pattern.bits
    }
}

/// The fixed bits of an encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub mask: u32,
    pub bits: u32,
}

impl Pattern {
    /// No word matches this.
    pub const NOTHING: Self = Self { mask: 0, bits: 1 };

    pub const fn fix(&mut self, position: u8, is_set: bool) {
        self.mask |= 1 << position;
        self.bits |= (is_set as u32) << position;
    }

    /// Reads a diagram from bit 31 down: `0` and `1` are fixed bits, spaces are ignored, and any
    /// other character is a free bit.
    pub const fn new(diagram: &str) -> Self {
        let (mut mask, mut bits, mut count, mut rest) = (0, 0, 0, diagram.as_bytes());
        while let [symbol, later @ ..] = rest {
            if *symbol != b' ' {
                mask = mask << 1 | matches!(symbol, b'0' | b'1') as u32;
                bits = bits << 1 | (*symbol == b'1') as u32;
                count += 1;
            }
            rest = later;
        }
        assert!(count == 32, "a diagram has 32 bits");
        Self { mask, bits }
    }
}
