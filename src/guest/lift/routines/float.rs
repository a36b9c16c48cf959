//! The rarer floating-point instructions: SVE's reductions, conversions between sizes and helpers
//! for trigonometry, and the conversions that ARMv8.3 and ARMv8.5 add.

use std::cmp::Ordering::{Greater, Less};

use super::{Machine, Output};
use crate::guest::lift::{flags, routine_rows};
use crate::guest::word::Field;
use crate::ir::Size::{self, D64, H16, S32};
use crate::softfloat::{self, Exceptions, Fixed, Fpcr, Fpu, Rounding};

const OPERATION: Field = Field::bits(18, 16);
/// Of a conversion to or from an integer.
const UNSIGNED: Field = Field::bit(16);

routine_rows! { self, Sve;
    Fjcvtzs "000 11110 01 1 11 110 000000 V =X" [SetsFlags] if Jscvt => self.javascript_convert();
    FrintScalar "000 11110 0x 1 0100 wx 10000 V =V" if Frintts
        => self.sized(self.wide_if(22)).scalar().round_to_range(self.bit(16), self.bit(15));
    FrintVector "0nx 01110 0m 10000 1111w 10 V =V" if Frintts
        => self.sized(self.wide_if(22)).neon().round_to_range(self.bit(12), self.bit(29));

    Faddv "01100101 nn 000000 001 ggg Z =V" => self.reduce_tree(0);
    Fextremenmv "01100101 nn 00010x 001 ggg Z =V"
        => self.reduce_tree(self.lane.format().default_nan());
    Fextremev "01100101 nn 00011x 001 ggg Z =V"
        => self.reduce_tree(self.lane.format().infinity(!self.bit(16)));
    Faddp "01100100 nn 010000 100 ggg Z +Z" if Sve2 => self.float_pairwise();
    Fextremep "01100100 nn 0101xx 100 ggg Z +Z" if Sve2 => self.float_pairwise();

    Fscale "01100101 nn 001001 100 ggg Z +Z" => self.merging(|index| self.scale(index));
    Flogb "01100101 00 011nn0 101 ggg Z +Z" if Sve2 => self.exponents();
    Fexpa "00000100 nn 100000 101110 Z =Z" => self.unsigned().exponential();
    Ftssel "00000100 nn 1 Z 101100 Z =Z" => self.select_coefficient();
    Ftsmul "01100101 nn 0 Z 000011 Z =Z" => self.unsigned().starting_value();
    Ftmad "01100101 nn 010xxx 100000 Z +Z" => self.unsigned().series_step();
    Urecpe "01000100 10 00000x 101 ggg Z +Z" if Sve2 => self.unsigned_estimate();

    FcvtToHalf "01100101 1x 001000 101 ggg Z +Z" => self.convert(self.lane, H16, None);
    FcvtFromHalf "01100101 1x 001001 101 ggg Z +Z" => self.convert(H16, self.lane, None);
    Fcvtx "01100101 00 001010 101 ggg Z +Z" if Sve2 => self.convert(D64, S32, Some(Rounding::Odd));
    FcvtntH "01100100 10 001000 101 ggg Z +Z" if Sve2 => self.convert_to_top(None);
    FcvtntS "01100100 11 001010 101 ggg Z +Z" if Sve2 => self.convert_to_top(None);
    Fcvtxnt "01100100 00 001010 101 ggg Z +Z" if Sve2
        => self.sized(D64).convert_to_top(Some(Rounding::Odd));
    FcvtltS "01100100 10 001001 101 ggg Z +Z" if Sve2 => self.convert_from_top();
    FcvtltD "01100100 11 001011 101 ggg Z +Z" if Sve2 => self.convert_from_top();
    HalfToInt "01100101 01 0111xu 101 ggg Z +Z" => self.float_to_int(H16, self.wide_if(17));
    DoubleToWord "01100101 11 01100u 101 ggg Z +Z" => self.float_to_int(D64, S32);
    SingleToLong "01100101 11 01110u 101 ggg Z +Z" => self.float_to_int(S32, D64);
    IntToHalf "01100101 01 0101xu 101 ggg Z +Z" => self.int_to_float(self.wide_if(17), H16);
    LongToSingle "01100101 11 01010u 101 ggg Z +Z" => self.int_to_float(D64, S32);
}

/// The coefficients of `ftmad`: the series of the sine, then that of the cosine.
#[rustfmt::skip]
const SERIES: [[u64; 16]; 3] = [
    [0x3c00, 0xb155, 0x2030, 0, 0, 0, 0, 0, 0x3c00, 0xb800, 0x293a, 0, 0, 0, 0, 0],
    [
        0x3f80_0000, 0xbe2a_aaab, 0x3c08_8886, 0xb950_08b9, 0x3636_9d6d, 0, 0, 0,
        0x3f80_0000, 0xbf00_0000, 0x3d2a_aaa6, 0xbab6_0705, 0x37cd_37cc, 0, 0, 0,
    ],
    [
        0x3ff0_0000_0000_0000, 0xbfc5_5555_5555_5543, 0x3f81_1111_1110_f30c, 0xbf2a_01a0_19b9_2fc6,
        0x3ec7_1de3_51f3_d22b, 0xbe5a_e5e2_b60f_7b91, 0x3de5_d840_8868_552f, 0,
        0x3ff0_0000_0000_0000, 0xbfe0_0000_0000_0000, 0x3fa5_5555_5555_5536, 0xbf56_c16c_16c1_3a0b,
        0x3efa_01a0_19b1_e8d8, 0xbe92_7e4f_7282_f468, 0x3e21_ee96_d264_1b13, 0xbda8_f763_80fb_b401,
    ],
];

/// Two to the power of `i / 64`, with 63 bits of fraction: enough to round rightly to 52.
const ROOTS_OF_TWO: [u64; 64] = {
    let (mut roots, mut index) = ([0; 64], 0);
    while index < 64 {
        let (mut power, mut root, mut bit) = (1u128 << 63, (2u128 << 126).isqrt(), 32);
        while bit > 0 {
            if index & bit != 0 {
                power = (power * root) >> 63;
            }
            (root, bit) = ((root << 63).isqrt(), bit / 2);
        }
        roots[index] = power as u64;
        index += 1;
    }
    roots
};

impl Machine<'_> {
    fn wide_if(&self, bit: u32) -> Size {
        if self.bit(bit) { D64 } else { S32 }
    }

    /// The encoding in a lane, whatever the view's sign.
    pub(super) fn bits(&self, lane: i128) -> u64 {
        lane as u64 & self.lane.mask()
    }

    /// A number as its significand and the power of two that scales it, after any flush to zero.
    /// `None` for an infinity or a NaN.
    fn finite(&self, bits: u64) -> Option<(u64, i32)> {
        let format = self.lane.format();
        let biased = ((bits & format.exponent_mask()) >> format.fraction_bits()) as i32;
        let mut significand =
            bits & format.fraction_mask() | u64::from(biased != 0) << format.fraction_bits();
        if biased == 0 && significand != 0 && self.control.flushes(format) {
            significand = 0;
            if self.lane > H16 {
                self.raise(Exceptions::INPUT_DENORMAL);
            }
        }
        let exponent = biased.max(1) - format.bias() - format.fraction_bits() as i32;
        (bits & format.exponent_mask() != format.exponent_mask()).then_some((significand, exponent))
    }

    /// Truncates modulo 2^32, and sets Z if that lost nothing.
    fn javascript_convert(&self) -> Output {
        let double = self.sized(D64);
        let (bits, is_negative) = (double.n(0) as u64, double.n(0) < 0);
        let mut fpu = Fpu::new(D64.format(), self.control);
        fpu.convert_to_fixed(
            bits,
            Fixed { bits: 32, fraction_bits: 0, signed: true },
            Rounding::TowardZero,
        );
        self.raise(fpu.raised());
        let magnitude = double.finite(bits).map_or(0, |(significand, exponent)| match exponent {
            ..0 => significand.unbounded_shr(exponent.unsigned_abs()),
            0.. => significand.unbounded_shl(exponent.unsigned_abs()),
        }) as u32;
        let is_exact = fpu.raised().is_empty() && bits != D64.format().zero(true);
        Output::Tested(
            if is_negative { magnitude.wrapping_neg() } else { magnitude },
            if is_exact { flags::Z as u8 } else { 0 },
        )
    }

    /// Rounds to an integer of 32 or 64 bits. All that does not fit becomes the lowest one.
    fn round_to_range(&self, is_wide: bool, follows_mode: bool) -> Output {
        let rounding = if follows_mode { self.control.rounding() } else { Rounding::TowardZero };
        let format = self.lane.format();
        let limit = format.power_of_two(if is_wide { 63 } else { 31 });
        self.each(|index| {
            let mut fpu = Fpu::new(format, self.control);
            let rounded = fpu.round_to_integral(self.bits(self.n(index)), rounding, true);
            let fits =
                rounded & format.magnitude_mask() < limit || rounded == format.sign_bit() | limit;
            self.raise(if fits { fpu.raised() } else { Exceptions::INVALID });
            if fits { rounded } else { format.sign_bit() | limit }.into()
        })
    }

    /// The operation of a reduction or a pairwise instruction.
    fn combined(&self, a: i128, b: i128) -> i128 {
        const LEAST: Field = Field::bit(16);
        let (a, b, side) =
            (self.bits(a), self.bits(b), if self.has(LEAST) { Less } else { Greater });
        self.float(|fpu| match self.field(OPERATION) {
            ..4 => fpu.add(a, b),
            4..6 => fpu.extremum_of_numbers(a, b, side),
            6.. => fpu.extremum(a, b, side),
        })
    }

    fn float_pairwise(&self) -> Output {
        self.pairwise(|a, b| self.combined(a, b))
    }

    /// The architecture reduces as a balanced tree, with `identity` in the inactive lanes.
    fn reduce_tree(&self, identity: u64) -> Output {
        self.scalar().each(|_| self.subtree(0, self.count(), identity))
    }

    fn subtree(&self, first: usize, count: usize, identity: u64) -> i128 {
        if count == 1 {
            return if self.is_active(first) { self.n(first) } else { identity.into() };
        }
        let [low, high] =
            [first, first + count / 2].map(|first| self.subtree(first, count / 2, identity));
        self.combined(low, high)
    }

    fn scale(&self, index: usize) -> i128 {
        /// Any number overflows or underflows when it is scaled this far.
        const REACH: i128 = 1 << 12;
        let exponent = self.n(index).clamp(-REACH, REACH) as i32;
        self.float(|fpu| fpu.scale(self.bits(self.d(index)), exponent))
    }

    fn exponents(&self) -> Output {
        const SIZE: Field = Field::bits(18, 17);
        let lanes = self.sized(Size::from_log2(self.word.get(SIZE)));
        lanes.merging(|index| {
            let bits = lanes.bits(lanes.n(index));
            match lanes.finite(bits) {
                Some((significand @ 1.., exponent)) => {
                    (significand.ilog2() as i32 + exponent).into()
                }
                None if bits & lanes.lane.format().fraction_mask() == 0 => {
                    lanes.saturated(i128::MAX)
                }
                Some((0, _)) | None => {
                    self.raise(Exceptions::INVALID);
                    lanes.saturated(i128::MIN)
                }
            }
        })
    }

    fn exponential(&self) -> Output {
        let format = self.lane.format();
        let (index_bits, dropped) =
            (if self.lane == H16 { 5 } else { 6 }, 63 - format.fraction_bits());
        self.each(|index| {
            let operand = self.n(index) as u64;
            let root = ROOTS_OF_TWO[(operand << (6 - index_bits)) as usize % ROOTS_OF_TWO.len()];
            let fraction = ((root + (1 << (dropped - 1))) >> dropped) & format.fraction_mask();
            (operand >> index_bits << format.fraction_bits() & format.exponent_mask() | fraction)
                .into()
        })
    }

    fn select_coefficient(&self) -> Output {
        let format = self.lane.format();
        self.each(|index| {
            let quadrant = self.m(index);
            let chosen =
                if quadrant & 1 != 0 { format.power_of_two(0) } else { self.n(index) as u64 };
            (chosen ^ format.zero(quadrant & 2 != 0)).into()
        })
    }

    fn starting_value(&self) -> Output {
        let format = self.lane.format();
        self.each(|index| {
            let operand = self.n(index) as u64;
            let square = self.float(|fpu| fpu.mul(operand, operand)) as u64;
            let is_nan = square & format.magnitude_mask() > format.exponent_mask();
            (square | format.zero(!is_nan && self.m(index) & 1 != 0)).into()
        })
    }

    fn series_step(&self) -> Output {
        let (format, series) = (self.lane.format(), &SERIES[self.lane.log2() as usize - 1]);
        self.each(|index| {
            let factor = self.n(index) as u64;
            let coefficient =
                series[self.field(OPERATION) + 8 * usize::from(factor & format.sign_bit() != 0)];
            self.float(|fpu| {
                fpu.mul_add(coefficient, self.d(index) as u64, factor & format.magnitude_mask())
            })
        })
    }

    fn unsigned_estimate(&self) -> Output {
        const SQUARE_ROOT: Field = Field::bit(16);
        let estimate = match self.has(SQUARE_ROOT) {
            false => softfloat::unsigned_reciprocal_estimate,
            true => softfloat::unsigned_reciprocal_sqrt_estimate,
        };
        self.merging(|index| estimate(self.n(index) as u32).into())
    }

    /// SVE has no alternative half precision.
    fn converted(&self, from: Size, to: Size, bits: i128, rounding: Option<Rounding>) -> i128 {
        let source = Self { control: self.control - Fpcr::ALTERNATIVE_HALF, ..self.sized(from) };
        let rounding = rounding.unwrap_or(self.control.rounding());
        source.float(|fpu| fpu.convert(source.bits(bits), to.format(), rounding))
    }

    fn convert(&self, from: Size, to: Size, rounding: Option<Rounding>) -> Output {
        let lanes = self.sized(from.max(to));
        lanes.merging(|index| self.converted(from, to, lanes.n(index), rounding))
    }

    fn convert_to_top(&self, rounding: Option<Rounding>) -> Output {
        self.merging_tops(|bits| self.converted(self.lane, self.lane.halved(), bits, rounding))
    }

    /// Computes the top half of each active lane from that lane of Zn.
    pub(super) fn merging_tops(&self, compute: impl Fn(i128) -> i128) -> Output {
        let bottoms = self.narrow().unsigned();
        self.merging(|index| compute(self.n(index)) << bottoms.lane.bits() | bottoms.d(2 * index))
    }

    fn convert_from_top(&self) -> Output {
        let narrow = self.narrow();
        self.merging(|index| self.converted(narrow.lane, self.lane, narrow.n(2 * index + 1), None))
    }

    fn integer_format(&self, size: Size) -> Fixed {
        Fixed { bits: size.bits(), fraction_bits: 0, signed: !self.has(UNSIGNED) }
    }

    fn float_to_int(&self, from: Size, to: Size) -> Output {
        let (lanes, source) = (self.sized(from.max(to)), self.sized(from));
        lanes.merging(|index| {
            let (bits, integer) = (source.bits(lanes.n(index)), self.integer_format(to));
            let result =
                source.float(|fpu| fpu.convert_to_fixed(bits, integer, Rounding::TowardZero));
            self.sized(to).unsigned_by(UNSIGNED).wrapped(result)
        })
    }

    fn int_to_float(&self, from: Size, to: Size) -> Output {
        let (lanes, integer) = (self.sized(from), self.integer_format(from));
        lanes.merging(|index| {
            self.sized(to).float(|fpu| fpu.convert_from_fixed(lanes.n(index) as u64, integer))
        })
    }
}
