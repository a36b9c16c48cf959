//! SVE's integer multiplications, divisions and dot products.

use super::Predication::{self, Merging, Whole};
use super::Source::{self, *};
use crate::guest::lift::{Lifter, encodings};
use crate::guest::word::Field;
use crate::ir::lanes::{Half, Permutation, Sign};
use crate::ir::typed::{Vector, op};
use crate::ir::{Size, Type};

encodings! { self, Sve, [];
    Mul "00000100 xx 1 Z 011000 Z =Z" if Sve2 => self.integer_binary(op::VectorMul, Whole, [N, M]);
    Pmul "00000100 00 1 Z 011001 Z =Z" if Sve2
        => self.integer_binary(op::PolynomialMul, Whole, [N, M]);
    Mulh "00000100 xx 1 Z 01101u Z =Z" if Sve2
        => self.multiply_high(self.sign_at(10), Whole, [N, M]);
    MulMerging "00000100 xx 010000 000 ggg Z +Z" => self.merging(op::VectorMul);
    MulhMerging "00000100 xx 01001u 000 ggg Z +Z"
        => self.multiply_high(self.sign_at(16), Merging, [D, N]);
    Div "00000100 1x 01010u 000 ggg Z +Z" => self.divide([D, N]);
    Divr "00000100 1x 01011u 000 ggg Z +Z" => self.divide([N, D]);
    Mla "00000100 xx 0 Z 01s ggg Z +Z" => self.accumulate_product([N, M, D]);
    Mad "00000100 xx 0 Z 11s ggg Z +Z" => self.accumulate_product([D, M, N]);

    MulIndexedH "01000100 0x 1 xx Z:3 111110 Z =Z" if Sve2 => self.multiply_by_element(false);
    MulIndexedS "01000100 10 1 xx Z:3 111110 Z =Z" if Sve2 => self.multiply_by_element(false);
    MulIndexedD "01000100 11 1 x Z:4 111110 Z =Z" if Sve2 => self.multiply_by_element(false);
    MlaIndexedH "01000100 0x 1 xx Z:3 00001s Z +Z" if Sve2 => self.multiply_by_element(true);
    MlaIndexedS "01000100 10 1 xx Z:3 00001s Z +Z" if Sve2 => self.multiply_by_element(true);
    MlaIndexedD "01000100 11 1 x Z:4 00001s Z +Z" if Sve2 => self.multiply_by_element(true);
    Dot "01000100 10 0 Z 00000u Z +Z" => self.dot([self.sign_at(10); 2], M);
    DotIndexed "01000100 10 1 xx Z:3 00000u Z +Z"
        => self.dot([self.sign_at(10); 2], Indexed(Size::S32));
    Usdot "01000100 10 0 Z 011110 Z +Z" if SveI8mm => self.dot([Sign::Unsigned, Sign::Signed], M);
    UsdotIndexed "01000100 10 1 xx Z:3 000110 Z +Z" if SveI8mm
        => self.dot([Sign::Unsigned, Sign::Signed], Indexed(Size::S32));
    SudotIndexed "01000100 10 1 xx Z:3 000111 Z +Z" if SveI8mm
        => self.dot([Sign::Signed, Sign::Unsigned], Indexed(Size::S32));
    Mmla "01000101 nm 0 Z 100110 Z +Z" if SveI8mm => self.integer_matrices();
}

impl Lifter<'_> {
    fn multiply_high(&mut self, sign: Sign, how: Predication, sources: [Source; 2]) {
        self.lanewise(self.lane_size(), how, sources, &|this, ty, [a, b]| {
            if ty.lane() == Size::D64 {
                let high =
                    if sign == Sign::Signed { op::MulHighSigned } else { op::MulHighUnsigned };
                return this.lane_by_lane(high, ty, a, b);
            }
            let wide = ty.with_lane(ty.lane().doubled());
            let [low, high] = [Half::Low, Half::High]
                .map(|half| this.ir.apply(op::MulLong(sign, half), wide, (a, b)));
            this.ir.apply(op::Permute(Permutation::Unzip2), ty, (low, high))
        });
    }

    fn divide(&mut self, sources: [Source; 2]) {
        let divide = if self.sign_at(16) == Sign::Signed { op::DivSigned } else { op::DivUnsigned };
        self.lanewise(self.lane_size(), Merging, sources, &|this, ty, [a, b]| {
            this.lane_by_lane(divide, ty, a, b)
        });
    }

    fn add_product(&mut self, ty: Type, [a, b, sum]: [Vector; 3], subtracts: Field) -> Vector {
        let product = self.on_any_lanes(op::VectorMul, ty, a, b);
        let combine = if self.word.has(subtracts) { op::VectorSub } else { op::VectorAdd };
        self.ir.apply(combine, ty, (sum, product))
    }

    fn accumulate_product(&mut self, sources: [Source; 3]) {
        const SUBTRACTS: Field = Field::bit(13);
        self.lanewise(self.lane_size(), Merging, sources, &|this, ty, all| {
            this.add_product(ty, all, SUBTRACTS)
        });
    }

    fn multiply_by_element(&mut self, accumulates: bool) {
        const SUBTRACTS: Field = Field::bit(10);
        let lane = self.lane_size().max(Size::H16);
        if accumulates {
            self.lanewise(lane, Whole, [N, Indexed(lane), D], &|this, ty, all| {
                this.add_product(ty, all, SUBTRACTS)
            });
        } else {
            self.lanewise(lane, Whole, [N, Indexed(lane)], &|this, ty, [a, b]| {
                this.on_any_lanes(op::VectorMul, ty, a, b)
            });
        }
    }

    fn dot(&mut self, signs: [Sign; 2], factor: Source) {
        self.lanewise(Size::S32, Whole, [N, factor, D], &|this, ty, all| {
            this.dot_product(ty, signs, all)
        });
    }

    fn integer_matrices(&mut self) {
        let signs = [self.sign_at(23), self.sign_at(22)];
        self.lanewise(Size::S32, Whole, [N, M, D], &|this, _, all| this.matrix_product(signs, all));
    }
}
