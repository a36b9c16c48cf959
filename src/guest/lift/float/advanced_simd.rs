//! The floating-point members of the Advanced SIMD classes. As in `simd`, a class shares its row
//! with its scalar twin. These rows come first in the table, so the integer rows get the rest.

use crate::guest::lift::Mnemonic::{self, *};
use crate::guest::lift::simd::shapes::{HALVES, ShiftImmediate, by_element};
use crate::guest::lift::{Computed, Lifter, Undefined, defined_if, encodings};
use crate::guest::word::{Field, field};
use crate::ir::lanes::Permutation;
use crate::ir::typed::{Vector, op};
use crate::ir::{Size, Type};
use crate::softfloat::Rounding;

encodings! { self, Base, [Traps];
    FmlaFmls "0x0 01110 xx 1 V 11001 1 V +V" => self.named(Lifter::float_three_same);
    ThreeSame "0nx m1110 xx 1 V 11xxx 1 V =V" => self.named(Lifter::float_three_same);
    FmlaFmlsHalf "0x0 01110 x1 0 V 00001 1 V +V" if Fp16 => self.named(Lifter::half_three_same);
    ThreeSameHalf "0nx m1110 x1 0 V 00xxx 1 V =V" if Fp16 => self.named(Lifter::half_three_same);
    Fcvtn "0x0 01110 0x 10000 10110 10 V +V" => self.float_narrow(self.current_rounding());
    Fcvtxn "0n1 m1110 01 10000 10110 10 V +V" => self.float_narrow(Rounding::Odd);
    Fcvtl "0x0 01110 0x 10000 10111 10 V =V" => self.float_lengthen();
    CompareAbsNeg "0nx m1110 1x 10000 011xx 10 V =V" => self.named(Lifter::float_misc);
    Misc "0nx m1110 xx 10000 11xxx 10 V =V" => self.named(Lifter::float_misc);
    CompareAbsNegHalf "0nx m1110 11 11100 011xx 10 V =V" if Fp16 => self.named(Lifter::half_misc);
    MiscHalf "0nx m1110 x1 11100 11xxx 10 V =V" if Fp16 => self.named(Lifter::half_misc);
    AcrossLanes "0nx m1110 xx 11000 011xx 10 V =V" => self.named(Lifter::float_across_lanes);
    Fixed "0xx 01111 0 nnnnxxx 111xx 1 V =V" => self.named(Lifter::float_shift_by_immediate);
    FixedScalar "01x 11111 0 nnnnxxx 111xx 1 V =V" => self.named(Lifter::float_shift_by_immediate);
    FmlaByHalf "0n0 m1111 00 xx V:4 0x01 x 0 V +V" if Fp16 => self.named(Lifter::float_by_element);
    FmulByHalf "0nx m1111 00 xx V:4 1001 x 0 V =V" if Fp16 => self.named(Lifter::float_by_element);
    FmlaByElement "0n0 m1111 1x x V 0x01 x 0 V +V" => self.named(Lifter::float_by_element);
    FmulByElement "0nx m1111 1x x V 1001 x 0 V =V" => self.named(Lifter::float_by_element);
}

/// Double precision, not single.
const SZ: Field = Field::bit(22);

impl Lifter<'_> {
    fn float_lane(&self) -> Size {
        if self.word.has(SZ) { Size::D64 } else { Size::S32 }
    }

    fn float_three_same(&mut self, mnemonic: Mnemonic) -> Computed {
        self.three_same_of(mnemonic, self.float_lane())
    }

    fn half_three_same(&mut self, mnemonic: Mnemonic) -> Computed {
        self.three_same_of(mnemonic, Size::H16)
    }

    fn float_misc(&mut self, mnemonic: Mnemonic) -> Computed {
        self.two_register_misc_of(mnemonic, self.float_lane())
    }

    fn half_misc(&mut self, mnemonic: Mnemonic) -> Computed {
        self.two_register_misc_of(mnemonic, Size::H16)
    }

    fn float_arrangement(&self, lane: Size) -> Result<Type, Undefined> {
        self.supported(self.arrangement(lane)?)
    }

    fn three_same_of(&mut self, mnemonic: Mnemonic, lane: Size) -> Computed {
        let ty = self.float_arrangement(lane)?;
        let (first, second) = (self.vn(), self.vm());
        match mnemonic {
            FADDP | FMAXP | FMINP | FMAXNMP | FMINNMP => {
                self.float_pairwise(mnemonic, ty, first, second)
            }
            _ => self.float_binary(mnemonic, ty, first, second),
        }
    }

    fn float_pairwise(
        &mut self,
        mnemonic: Mnemonic,
        ty: Type,
        low: Vector,
        high: Vector,
    ) -> Computed {
        let [even, odd] = [Permutation::Unzip1, Permutation::Unzip2]
            .map(|lanes| self.ir.apply(op::Permute(lanes), ty, (low, high)));
        self.float_binary(mnemonic, ty, even, odd)
    }

    fn two_register_misc_of(&mut self, mnemonic: Mnemonic, lane: Size) -> Computed {
        let (ty, operand) = (self.float_arrangement(lane)?, self.vn());
        if matches!(mnemonic, FCMEQ | FCMGE | FCMGT | FCMLE | FCMLT) {
            let zero = self.ir.vector(0);
            return self.float_binary(mnemonic, ty, operand, zero);
        }
        self.float_unary(mnemonic, ty, operand)
    }

    fn float_lengthen(&mut self) -> Computed {
        let wide = self.float_lane();
        let mut operand = self.vn();
        if self.word.has(field::Q) {
            operand = self.ir.apply(op::BroadcastLane(1), HALVES, operand);
        }
        let narrow = Type::vector(wide.halved(), Size::D64);
        Ok(self.ir.apply(op::FloatConvert(wide, self.current_rounding()), narrow, operand))
    }

    fn float_narrow(&mut self, rounding: Rounding) -> Computed {
        let wide = self.float_lane();
        let (scalar, operand) = (self.is_scalar(), self.vn());
        let ty = Type::vector(wide, if scalar { wide } else { Size::Q128 });
        let narrowed = self.ir.apply(op::FloatConvert(wide.halved(), rounding), ty, operand);
        if scalar || !self.word.has(field::Q) {
            return Ok(narrowed);
        }
        let low = self.vd();
        Ok(self.ir.apply(op::Permute(Permutation::Zip1), HALVES, (low, narrowed)))
    }

    /// The architecture reduces as a balanced tree. Pairing a vector with itself computes one level
    /// of the tree twice, and the duplicate raises no exception of its own.
    fn float_across_lanes(&mut self, mnemonic: Mnemonic) -> Computed {
        let lane = self.float_lane();
        defined_if(self.word.has(field::U) || lane == Size::S32)?;
        let lane = if self.word.has(field::U) { lane } else { Size::H16 };
        let ty = self.float_arrangement(lane)?;
        defined_if(ty.lanes() != 2)?;
        let mut partial = self.vn();
        for _ in 1..ty.lanes().ilog2() {
            partial = self.float_pairwise(mnemonic, ty, partial, partial)?;
        }
        let second = self.ir.apply(op::BroadcastLane(1), Type::vector(lane, Size::Q128), partial);
        self.float_binary(mnemonic, Type::scalar(lane), partial, second)
    }

    fn float_shift_by_immediate(&mut self, mnemonic: Mnemonic) -> Computed {
        let ShiftImmediate { lane, right, .. } = ShiftImmediate::at_least(self.word, Size::H16)?;
        let (ty, operand) = (self.float_arrangement(lane)?, self.vn());
        self.convert_lanes(mnemonic, ty, operand, right)
    }

    fn float_by_element(&mut self, mnemonic: Mnemonic) -> Computed {
        const L: Field = Field::bit(21);
        let lane = self.lane_size().max(Size::H16);
        defined_if(lane < Size::D64 || !self.word.has(L))?;
        let (register, index) = by_element(self.word, lane);
        let (ty, first, mut element) = (self.float_arrangement(lane)?, self.vn(), self.v(register));
        if index != 0 || !ty.is_scalar() {
            let spread = if ty.is_scalar() { Type::vector(lane, Size::Q128) } else { ty };
            element = self.ir.apply(op::BroadcastLane(index), spread, element);
        }
        self.float_binary(mnemonic, ty, first, element)
    }
}
