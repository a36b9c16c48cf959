//! Arithmetic that widens half precision or BFloat16 to single precision, and the floating-point
//! matrix multiplications, in Advanced SIMD and SVE.

use super::integer::Factor;
use super::{Machine, Output};
use crate::guest::lift::routine_rows;
use crate::guest::lift::simd::shapes::by_element;
use crate::guest::lift::sve::indexed_element;
use crate::guest::word::Field;
use crate::ir::Size::{self, H16, S32};
use crate::softfloat::{Exceptions, Format, Fpcr, Fpu, Rounding};

/// How far a BFloat16 is shifted to give the single-precision number of the same value.
const BFLOAT_SHIFT: u32 = 16;

routine_rows! { self, Bf16;
    Fmlal "0x0 01110 s0 1 V 11101 1 V +V" if Fhm
        => self.neon().half_multiply_add(self.m_lanes(), self.bit(23));
    Fmlal2 "0x1 01110 s0 1 V 11001 1 V +V" if Fhm
        => self.neon().half_multiply_add(self.m_lanes(), self.bit(23));
    FmlalElement "0x0 01111 10 xx V:4 0s00 x 0 V +V" if Fhm
        => self.neon().half_multiply_add(self.element(H16), self.bit(14));
    Fmlal2Element "0x1 01111 10 xx V:4 1s00 x 0 V +V" if Fhm
        => self.neon().half_multiply_add(self.element(H16), self.bit(14));
    Bfmlal "0t1 01110 11 0 V 11111 1 V +V"
        => self.granule().bfloat_multiply_add(self.m_lanes(), self.bit(30));
    BfmlalElement "0t0 01111 11 xx V:4 1111 x 0 V +V"
        => self.granule().bfloat_multiply_add(self.element(H16), self.bit(30));
    Bfdot "0x1 01110 01 0 V 11111 1 V +V" => self.neon().bfloat_dot(self.m_lanes());
    BfdotElement "0x0 01111 01 x V 1111 x 0 V +V" => self.neon().bfloat_dot(self.element(S32));
    Bfmmla "011 01110 01 0 V 11101 1 V +V" => self.granule().bfloat_matrices();
    Bfcvt "000 11110 01 1 000110 10000 V =V"
        => self.sized(H16).scalar().each(|_| self.narrow_single(0));
    Bfcvtn "000 01110 10 10000 10110 10 V =V" => self.neon().narrow_to_bfloats(0);
    Bfcvtn2 "010 01110 10 10000 10110 10 V +V" => self.neon().narrow_to_bfloats(4);

    SveFmlal "01100100 10 1 Z 10s00t Z +Z" if Sve2 => self.interleaved_multiply_add(self.m_lanes());
    SveFmlalIndexed "01100100 10 1 xx Z:3 01s0xt Z +Z" if Sve2
        => self.interleaved_multiply_add(self.narrow_element());
    SveBfmlal "01100100 11 1 Z 10000t Z +Z" if SveBf16
        => self.bfloat_multiply_add(self.m_lanes(), self.bit(10));
    SveBfmlalIndexed "01100100 11 1 xx Z:3 0100xt Z +Z" if SveBf16
        => self.bfloat_multiply_add(self.sized(S32).narrow_element(), self.bit(10));
    SveBfdot "01100100 01 1 Z 100000 Z +Z" if SveBf16 => self.bfloat_dot(self.m_lanes());
    SveBfdotIndexed "01100100 01 1 xx Z:3 010000 Z +Z" if SveBf16
        => self.bfloat_dot(Factor::indexed(S32, indexed_element(self.word, S32)));
    SveBfmmla "01100100 01 1 Z 111001 Z +Z" if SveBf16 => self.bfloat_matrices();
    SveBfcvt "01100101 10 001010 101 ggg Z +Z" if SveBf16
        => self.merging(|index| self.narrow_single(index));
    SveBfcvtnt "01100100 10 001010 101 ggg Z +Z" if SveBf16
        => self.merging_tops(|bits| self.bfloat(bits));
    FmmlaS "01100100 10 1 Z 111001 Z +Z" if F32mm => self.float_matrices();
    FmmlaD "01100100 11 1 Z 111001 Z +Z" [Traps] if F64mm => self.float_matrices();
}

/// An addition or multiplication in a BFloat16 dot product, which ignores the FPCR and raises
/// nothing. It rounds to odd, flushes to zero, and gives only the default NaN.
fn rounded_to_odd(compute: fn(&mut Fpu, u64, u64) -> u64, a: u64, b: u64) -> u64 {
    let mut fpu =
        Fpu::new(Format::SINGLE, Fpcr::ROUNDING | Fpcr::FLUSH_TO_ZERO | Fpcr::DEFAULT_NAN);
    let truncated = compute(&mut fpu, a, b);
    match fpu.raised().contains(Exceptions::OVERFLOW) {
        true => truncated & Format::SINGLE.sign_bit() | Format::SINGLE.infinity(false),
        false => truncated | u64::from(fpu.raised().contains(Exceptions::INEXACT)),
    }
}

impl Machine<'_> {
    /// The indexed element of an Advanced SIMD instruction.
    fn element(&self, size: Size) -> Factor {
        Factor::indexed(size, by_element(self.word, size))
    }

    /// The single-precision number that equals a half, after any flush. A signalling NaN stays one.
    fn widen_half(&self, half: u64) -> u64 {
        let (from, to) = (Format::HALF, Format::SINGLE);
        let sign = to.zero(half & from.sign_bit() != 0);
        match half & from.exponent_mask() {
            0 if self.control.flushes(from) => sign,
            exponent if exponent == from.exponent_mask() => {
                let payload =
                    (half & from.fraction_mask()) << (to.fraction_bits() - from.fraction_bits());
                sign | to.exponent_mask() | payload
            }
            _ => Fpu::new(from, Fpcr::empty()).convert(half, to, Rounding::NearestEven),
        }
    }

    /// Adds to each lane the product of the two narrow lanes at `place(lane)`.
    fn multiply_add_long(
        &self,
        factor: Factor,
        negates: bool,
        place: impl Fn(usize) -> usize,
        widen: impl Fn(u64) -> u64,
    ) -> Output {
        let (singles, narrow) = (self.sized(S32).unsigned(), self.sized(H16).unsigned());
        singles.each(|index| {
            let [a, b] = [narrow.n(place(index)), narrow.factor(factor, place(index))]
                .map(|bits| widen(bits as u64));
            singles.float(|fpu| {
                fpu.mul_add(singles.d(index) as u64, a ^ Format::SINGLE.zero(negates), b)
            })
        })
    }

    fn half_multiply_add(&self, factor: Factor, subtracts: bool) -> Output {
        const UPPER_HALF: Field = Field::bit(29);
        let start = if self.has(UPPER_HALF) { self.sized(S32).count() } else { 0 };
        self.multiply_add_long(
            factor,
            subtracts,
            |index| start + index,
            |half| self.widen_half(half),
        )
    }

    fn interleaved_multiply_add(&self, factor: Factor) -> Output {
        const SUBTRACTS: Field = Field::bit(13);
        self.multiply_add_long(
            factor,
            self.has(SUBTRACTS),
            |index| 2 * index + self.top(),
            |half| self.widen_half(half),
        )
    }

    fn bfloat_multiply_add(&self, factor: Factor, is_top: bool) -> Output {
        let place = |index| 2 * index + usize::from(is_top);
        self.multiply_add_long(factor, false, place, |bits| bits << BFLOAT_SHIFT)
    }

    /// Adds to `sum` the dot product of the pairs that start at these lanes of Zn and the factor.
    fn add_bfloat_pair(&self, sum: u64, first: usize, factor: Factor, second: usize) -> u64 {
        let narrow = self.sized(H16).unsigned();
        let [low, high] = [0, 1].map(|at| {
            let [a, b] = [narrow.n(first + at), narrow.factor(factor, second + at)];
            rounded_to_odd(Fpu::mul, (a as u64) << BFLOAT_SHIFT, (b as u64) << BFLOAT_SHIFT)
        });
        rounded_to_odd(Fpu::add, sum, rounded_to_odd(Fpu::add, low, high))
    }

    fn bfloat_dot(&self, factor: Factor) -> Output {
        let sums = self.sized(S32).unsigned();
        sums.each(|index| {
            self.add_bfloat_pair(sums.d(index) as u64, 2 * index, factor, 2 * index).into()
        })
    }

    /// In each granule, adds the product of two rows of Zn and two columns of Zm.
    fn bfloat_matrices(&self) -> Output {
        let sums = self.sized(S32).unsigned();
        sums.each(|index| {
            let [row, column] = [index / 2 % 2, index % 2].map(|line| index / 4 * 8 + line * 4);
            let add = |sum, at| self.add_bfloat_pair(sum, row + at, self.m_lanes(), column + at);
            [0, 2].into_iter().fold(sums.d(index) as u64, add).into()
        })
    }

    fn float_matrices(&self) -> Output {
        let lanes = self.unsigned();
        lanes.each(|index| {
            let [row, column] = [index / 2 % 2, index % 2].map(|line| index / 4 * 4 + line * 2);
            lanes.float(|fpu| {
                let [low, high] =
                    [0, 1].map(|at| fpu.mul(lanes.n(row + at) as u64, lanes.m(column + at) as u64));
                let products = fpu.add(low, high);
                fpu.add(lanes.d(index) as u64, products)
            })
        })
    }

    fn bfloat(&self, single: i128) -> i128 {
        let (singles, rounding) = (self.sized(S32), self.control.rounding());
        singles.float(|fpu| fpu.convert(singles.bits(single), Format::BFLOAT, rounding))
    }

    fn narrow_single(&self, index: usize) -> i128 {
        self.bfloat(self.sized(S32).n(index))
    }

    fn narrow_to_bfloats(&self, kept: usize) -> Output {
        let narrow = self.sized(H16);
        narrow.each(|index| {
            index.checked_sub(kept).map_or_else(|| narrow.d(index), |from| self.narrow_single(from))
        })
    }
}
