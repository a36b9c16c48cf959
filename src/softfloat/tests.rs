//! Checked against the host's arithmetic where IEEE 754 fixes the answer, and against known values
//! where Arm does.

use std::cmp::Ordering;

use super::*;

const NONE: Exceptions = Exceptions::empty();
const INVALID: Exceptions = Exceptions::INVALID;
const INEXACT: Exceptions = Exceptions::INEXACT;
const UNDERFLOW: Exceptions = Exceptions::UNDERFLOW;
const OVERFLOW: Exceptions = Exceptions::OVERFLOW.union(INEXACT);

const DEFAULT: Fpcr = Fpcr::empty();
const UP: Fpcr = Fpcr::from_bits_retain(1 << 22);
const DOWN: Fpcr = Fpcr::from_bits_retain(2 << 22);

const ONE: u64 = 0x3f80_0000;
const MINUS: u64 = 0x8000_0000;
const TINY: u64 = 0x0080_0000;
const INFINITY: u64 = 0x7f80_0000;
const DEFAULT_NAN: u64 = 0x7fc0_0000;
const QUIET: u64 = 0x7fc0_0111;
const SIGNALLING: u64 = 0x7f80_0222;

fn outcome(
    format: Format,
    control: Fpcr,
    operation: impl FnOnce(&mut Fpu) -> u64,
) -> (u64, Exceptions) {
    let mut fpu = Fpu::new(format, control);
    (operation(&mut fpu), fpu.raised())
}

fn single(control: Fpcr, operation: impl FnOnce(&mut Fpu) -> u64) -> (u64, Exceptions) {
    outcome(Format::SINGLE, control, operation)
}

fn bits(value: f32) -> u64 {
    value.to_bits().into()
}

/// Favours the ends of the range, like exponents and short fractions, where rounding and
/// cancellation go wrong.
fn edgy(rng: &mut fastrand::Rng, format: Format) -> u64 {
    let (bias, top) = (format.bias() as u64, format.exponent_mask() >> format.fraction_bits());
    let exponents = [
        rng.u64(..3),
        top - rng.u64(..3),
        bias + rng.u64(..66),
        bias - rng.u64(..4),
        rng.u64(..top),
    ];
    let fractions = [0, u64::MAX, 1, rng.u64(..), rng.u64(..) << rng.u32(..format.fraction_bits())];
    let (exponent, fraction) = (exponents[rng.usize(..5)], fractions[rng.usize(..5)]);
    format.zero(rng.bool()) | exponent << format.fraction_bits() | fraction & format.fraction_mask()
}

macro_rules! agrees_with_host {
    ($name:ident, $float:ty, $format:expr, $other:ty, $other_format:expr) => {
        #[test]
        fn $name() {
            let mut rng = fastrand::Rng::with_seed(1);
            let mut fpu = Fpu::new($format, DEFAULT);
            for _ in 0..50_000 {
                let operands @ [a, b, c] = [(); 3].map(|()| edgy(&mut rng, $format));
                let [x, y, z] = operands.map(|bits| <$float>::from_bits(bits as _));
                let integer = rng.u64(..) >> rng.u32(..64);
                let fixed = |bits, signed| Fixed { bits, fraction_bits: 0, signed };
                let results = [
                    (fpu.add(a, b), x + y),
                    (fpu.sub(a, b), x - y),
                    (fpu.mul(a, b), x * y),
                    (fpu.div(a, b), x / y),
                    (fpu.sqrt(a), x.sqrt()),
                    (fpu.mul_add(c, a, b), x.mul_add(y, z)),
                    (fpu.mul_add((-x * y).to_bits().into(), a, b), x.mul_add(y, -x * y)),
                    (fpu.round_to_integral(a, Rounding::NearestEven, false), x.round_ties_even()),
                    (fpu.round_to_integral(a, Rounding::NearestAway, false), x.round()),
                    (fpu.round_to_integral(a, Rounding::Up, false), x.ceil()),
                    (fpu.round_to_integral(a, Rounding::Down, false), x.floor()),
                    (fpu.convert_from_fixed(integer, fixed(64, false)), integer as $float),
                    (fpu.convert_from_fixed(integer, fixed(32, true)), integer as i32 as $float),
                ];
                for (index, (got, want)) in results.into_iter().enumerate() {
                    let both_nan = want.is_nan() && <$float>::from_bits(got as _).is_nan();
                    assert!(
                        both_nan || got == u64::from(want.to_bits()),
                        "result {index} of {operands:x?}"
                    );
                }
                let converted = fpu.convert(a, $other_format, Rounding::NearestEven);
                assert!(x.is_nan() || converted == u64::from((x as $other).to_bits()), "{a:x}");
                assert_eq!(fpu.compare(a, b, false), x.partial_cmp(&y));
                assert_eq!(
                    fpu.convert_to_fixed(a, fixed(64, true), Rounding::TowardZero),
                    x as i64 as u64
                );
                assert_eq!(
                    fpu.convert_to_fixed(a, fixed(32, false), Rounding::Down),
                    u64::from(x as u32)
                );
            }
        }
    };
}
agrees_with_host!(single_precision_agrees_with_the_host, f32, Format::SINGLE, f64, Format::DOUBLE);
agrees_with_host!(double_precision_agrees_with_the_host, f64, Format::DOUBLE, f32, Format::SINGLE);

#[test]
fn nans_are_chosen_as_arm_chooses() {
    assert_eq!(single(DEFAULT, |fpu| fpu.div(0, 0)), (DEFAULT_NAN, INVALID));
    assert_eq!(
        single(DEFAULT, |fpu| fpu.add(QUIET, SIGNALLING)),
        (SIGNALLING | DEFAULT_NAN, INVALID)
    );
    assert_eq!(single(DEFAULT, |fpu| fpu.sub(ONE, QUIET)), (QUIET, NONE));
    assert_eq!(single(Fpcr::DEFAULT_NAN, |fpu| fpu.add(ONE, QUIET)), (DEFAULT_NAN, NONE));
    assert_eq!(single(DEFAULT, |fpu| fpu.mul_add(QUIET, QUIET + 1, ONE)), (QUIET, NONE));
    assert_eq!(single(DEFAULT, |fpu| fpu.mul_add(QUIET, INFINITY, 0)), (DEFAULT_NAN, INVALID));
    assert_eq!(single(DEFAULT, |fpu| fpu.reciprocal_step(QUIET, ONE)), (MINUS | QUIET, NONE));
    assert_eq!(single(DEFAULT, |fpu| fpu.extremum(ONE, QUIET, Ordering::Greater)), (QUIET, NONE));
    assert_eq!(
        single(DEFAULT, |fpu| fpu.extremum_of_numbers(ONE, QUIET, Ordering::Less)),
        (ONE, NONE)
    );
}

#[test]
fn zeros_have_the_right_sign() {
    assert_eq!(single(DEFAULT, |fpu| fpu.sub(ONE, ONE)), (0, NONE));
    assert_eq!(single(DOWN, |fpu| fpu.sub(ONE, ONE)), (MINUS, NONE));
    assert_eq!(single(DOWN, |fpu| fpu.add(0, 0)), (0, NONE));
    assert_eq!(single(DEFAULT, |fpu| fpu.extremum(0, MINUS, Ordering::Greater)), (0, NONE));
    assert_eq!(single(DEFAULT, |fpu| fpu.extremum(MINUS, 0, Ordering::Less)), (MINUS, NONE));
}

#[test]
fn directed_rounding_brackets_the_result() {
    assert_eq!(single(UP, |fpu| fpu.div(ONE, bits(3.0))), (0x3eaa_aaab, INEXACT));
    assert_eq!(single(DOWN, |fpu| fpu.div(ONE, bits(3.0))), (0x3eaa_aaaa, INEXACT));
    assert_eq!(single(DOWN, |fpu| fpu.sub(ONE, 1)), (ONE - 1, INEXACT));
    assert_eq!(single(UP, |fpu| fpu.mul(INFINITY - 1, bits(2.0))), (INFINITY, OVERFLOW));
    assert_eq!(single(DOWN, |fpu| fpu.mul(INFINITY - 1, bits(2.0))), (INFINITY - 1, OVERFLOW));
    let to_odd = |fpu: &mut Fpu| fpu.convert(1f64.to_bits() + 1, Format::SINGLE, Rounding::Odd);
    assert_eq!(outcome(Format::DOUBLE, DEFAULT, to_odd), (ONE + 1, INEXACT));
}

#[test]
fn tininess_is_detected_before_rounding() {
    assert_eq!(single(DEFAULT, |fpu| fpu.mul(TINY, bits(0.5))), (TINY / 2, NONE));
    assert_eq!(single(DEFAULT, |fpu| fpu.mul(TINY + 1, ONE - 2)), (TINY, UNDERFLOW | INEXACT));
    assert_eq!(single(Fpcr::FLUSH_TO_ZERO, |fpu| fpu.mul(TINY + 1, ONE - 2)), (0, UNDERFLOW));
    assert_eq!(single(Fpcr::FLUSH_TO_ZERO, |fpu| fpu.add(1, 1)), (0, Exceptions::INPUT_DENORMAL));
}

#[test]
fn half_precision_has_its_own_controls() {
    let widen =
        |half| move |fpu: &mut Fpu| fpu.convert(half, Format::SINGLE, Rounding::NearestEven);
    let narrow = |bits| move |fpu: &mut Fpu| fpu.convert(bits, Format::HALF, Rounding::NearestEven);
    assert_eq!(outcome(Format::HALF, Fpcr::FLUSH_TO_ZERO, |fpu| fpu.add(1, 1)), (2, NONE));
    assert_eq!(outcome(Format::HALF, Fpcr::FLUSH_HALF_TO_ZERO, |fpu| fpu.add(1, 1)), (0, NONE));
    assert_eq!(
        outcome(Format::HALF, Fpcr::FLUSH_HALF_TO_ZERO, widen(1)),
        (Format::SINGLE.power_of_two(-24), NONE)
    );
    assert_eq!(outcome(Format::HALF, Fpcr::ALTERNATIVE_HALF, widen(0x7c00)), (bits(65536.0), NONE));
    assert_eq!(single(Fpcr::ALTERNATIVE_HALF, narrow(INFINITY)), (0x7fff, INVALID));
    assert_eq!(single(Fpcr::ALTERNATIVE_HALF, narrow(MINUS | QUIET)), (0x8000, INVALID));
    assert_eq!(single(DEFAULT, narrow(bits(65520.0))), (0x7c00, OVERFLOW));
}

#[test]
fn a_saturated_conversion_is_invalid_but_not_inexact() {
    let convert = |value| {
        let to = Fixed { bits: 16, fraction_bits: 1, signed: false };
        single(DEFAULT, |fpu| fpu.convert_to_fixed(bits(value), to, Rounding::TowardZero))
    };
    assert_eq!(convert(1.75), (3, INEXACT));
    assert_eq!(convert(-0.25), (0, INEXACT));
    assert_eq!(convert(-0.75), (0, INVALID));
    assert_eq!(convert(32768.25), (0xffff, INVALID));
}

#[test]
fn estimates_and_steps_match_the_architecture() {
    assert_eq!(single(DEFAULT, |fpu| fpu.reciprocal_estimate(ONE)), (0x3f7f_8000, NONE));
    assert_eq!(single(DEFAULT, |fpu| fpu.reciprocal_estimate(bits(3.0))), (0x3eaa_8000, NONE));
    assert_eq!(single(DEFAULT, |fpu| fpu.reciprocal_estimate(1)), (INFINITY, OVERFLOW));
    assert_eq!(single(DEFAULT, |fpu| fpu.reciprocal_sqrt_estimate(ONE)), (0x3f7f_8000, NONE));
    assert_eq!(single(DEFAULT, |fpu| fpu.reciprocal_sqrt_estimate(bits(2.0))), (0x3f34_8000, NONE));
    assert_eq!(single(DEFAULT, |fpu| fpu.reciprocal_exponent(bits(12.0))), (bits(0.25), NONE));
    assert_eq!(single(DEFAULT, |fpu| fpu.reciprocal_sqrt_step(INFINITY, 0)), (bits(1.5), NONE));
    assert_eq!(single(DEFAULT, |fpu| fpu.mul_extended(INFINITY, MINUS)), (bits(-2.0), NONE));
    assert_eq!(unsigned_reciprocal_estimate(1 << 31), 0xff80_0000);
    assert_eq!(unsigned_reciprocal_sqrt_estimate(1 << 29), u32::MAX);
}

#[test]
fn immediates_expand() {
    let expanded =
        [0x70, 0x00, 0xbf, 0x40].map(|immediate| Format::SINGLE.expand_immediate(immediate));
    assert_eq!(expanded, [1.0, 2.0, -31.0, 0.125].map(bits));
}
