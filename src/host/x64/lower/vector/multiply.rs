//! Products that do not saturate.

use super::instructions::{UNPACK_HIGH, UNPACK_LOW};
use super::shuffle::Pattern;
use super::{Lowering, T0, T1, T2};
use crate::host::x64::encode::Xmm;
use crate::host::x64::encode::vector::forms::*;
use crate::ir::lanes::{Half, Sign, splat};
use crate::ir::{Opcode, Size};

pub const EVEN_BYTES: u128 = splat(Size::H16, 0x00ff);

impl Lowering<'_> {
    pub(super) fn multiply(&mut self) {
        let [first, second, _] = self.args;
        match (self.op.opcode, self.lane) {
            (Opcode::VectorMul, Size::B8) => self.multiply_bytes(),
            (Opcode::VectorMul, Size::H16) => self.commuting(VPMULLW, self.result, first, second),
            (Opcode::VectorMul, _) => self.commuting(VPMULLD, self.result, first, second),
            (Opcode::DotPairs, _) => self.commuting(VPMADDWD, self.result, first, second),
            (Opcode::MulEvenLanes, _) => {
                let form = [VPMULDQ, VPMULUDQ][self.op.detail::<Sign>() as usize];
                self.commuting(form, self.result, first, second)
            }
            (Opcode::MulLong, _) => self.multiply_long(self.op.detail()),
            (Opcode::MulLongByLane, _) => self.multiply_long_by_lane(self.op.detail()),
            _ => self.dot_product(self.op.detail()),
        };
    }

    fn multiply_bytes(&mut self) -> Xmm {
        let [first, second] = self.registers();
        let (lowered, raised) =
            (self.shift(VPSRLW, T0, first, 8), self.binary(VPAND, T1, second, !EVEN_BYTES));
        let odd = self.binary(VPMULLW, T0, lowered, raised);
        let products = self.binary(VPMULLW, T1, first, second);
        let even = self.binary(VPAND, T1, products, EVEN_BYTES);
        self.binary(VPOR, self.result, even, odd)
    }

    fn multiply_long(&mut self, (sign, half): (Sign, Half)) -> Xmm {
        let [first, second, _] = self.args;
        match self.lane {
            Size::H16 => {
                let factors =
                    [self.widen(T0, first, (sign, half)), self.widen(T1, second, (sign, half))];
                self.binary(VPMULLW, self.result, factors[0], factors[1])
            }
            Size::S32 => {
                let low = self.commuting(VPMULLW, T0, first, second);
                let high = self.commuting([VPMULHW, VPMULHUW][sign as usize], T1, first, second);
                self.binary(
                    [UNPACK_LOW, UNPACK_HIGH][half as usize].of(Size::H16),
                    self.result,
                    low,
                    high,
                )
            }
            _ => {
                let factor = self.pick_words(T1, second, spread(half));
                self.multiply_words(sign, half, factor)
            }
        }
    }

    fn multiply_long_by_lane(&mut self, (sign, (half, index)): (Sign, (Half, u8))) -> Xmm {
        let ([first, second, _], narrow, index) = (self.args, self.lane.halved(), u32::from(index));
        if narrow == Size::S32 {
            let factor = self.broadcast_lane(T1, narrow, second, index);
            return self.multiply_words(sign, half, factor);
        }
        let extended = self.widen(T0, first, (Sign::Unsigned, half));
        // `vpmaddwd` adds two signed products, and the zero extension has made the second one zero.
        let (form, factor) = match sign {
            Sign::Signed => (VPMADDWD, self.broadcast_lane(T1, narrow, second, index)),
            Sign::Unsigned => (
                VPMULLD,
                self.permute(
                    T1,
                    second,
                    Pattern::of_lanes(narrow, |lane| (lane % 2 == 0).then_some(index)),
                ),
            ),
        };
        self.binary(form, self.result, extended, factor)
    }

    /// Multiplies half of the first operand by the even words of `factor`.
    fn multiply_words(&mut self, sign: Sign, half: Half, factor: Xmm) -> Xmm {
        let first = self.pick_words(T0, self.args[0], spread(half));
        self.binary([VPMULDQ, VPMULUDQ][sign as usize], self.result, first, factor)
    }

    fn dot_product(&mut self, sign: Sign) -> Xmm {
        let [first, second, sums] = self.registers();
        let even = [self.even_bytes(sign, T0, first), self.even_bytes(sign, T1, second)];
        let even = self.binary(VPMADDWD, T0, even[0], even[1]);
        let odd = [(T1, first), (T2, second)]
            .map(|(to, bytes)| self.shift_right(sign, Size::H16, to, bytes, 8));
        let odd = self.binary(VPMADDWD, T1, odd[0], odd[1]);
        let products = self.binary(VPADDD, T0, even, odd);
        self.binary(VPADDD, self.result, sums, products)
    }

    /// Extends each even byte over its odd neighbour.
    pub(super) fn even_bytes(&mut self, sign: Sign, to: Xmm, source: Xmm) -> Xmm {
        if sign == Sign::Unsigned {
            return self.binary(VPAND, to, source, EVEN_BYTES);
        }
        let raised = self.shift(VPSLLW, to, source, 8);
        self.shift(VPSRAW, to, raised, 8)
    }
}

/// Puts the two words of a half in the even places.
fn spread(half: Half) -> [u8; 4] {
    if half == Half::Low { [0, 0, 1, 1] } else { [2, 2, 3, 3] }
}
