//! Operations that clamp their results and set QC.
//!
//! QC is sticky, and hardly any program clears it, so code that clamps soon runs with it set. An
//! operation therefore only tests QC, and falls through. While QC is clear, cold code also finds
//! out whether a lane was clamped. That branch is well predicted, even where clamping is frequent
//! and at random.

use super::instructions::{ADD, EQUAL, GREATER, ONES, SUB, Source, ZEROS, min};
use super::shuffle::Pattern;
use super::{Lowering, T0, T1, T2, ones_in};
use crate::host::context::Context;
use crate::host::x64::encode::integer::TEST_IMM;
use crate::host::x64::encode::vector::forms::*;
use crate::host::x64::encode::{Alu, Cc, Xmm};
use crate::host::x64::registers::{context_field, in_context};
use crate::ir::lanes::{FPSR_QC, Saturation, Sign, splat};
use crate::ir::{Opcode, Size, Type};

/// A register and a mask that show whether any lane saturated: by one of the masked bits being set,
/// or being clear.
enum Evidence {
    AnySet(Xmm, u128),
    AnyClear(Xmm, u128),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Add,
    Subtract,
}

impl Lowering<'_> {
    pub(super) fn saturating(&mut self) {
        match self.op.opcode {
            Opcode::SaturatingAdd => {
                self.saturating_sum(Direction::Add, self.op.detail(), self.registers())
            }
            Opcode::SaturatingSub => {
                self.saturating_sum(Direction::Subtract, self.op.detail(), self.registers())
            }
            Opcode::SaturatingAbs => {
                let magnitudes = self.absolute(self.result);
                self.clamp_wrapped(magnitudes)
            }
            Opcode::SaturatingShiftLeft => self.saturating_shift_left(self.op.detail()),
            Opcode::SaturatingShiftBy => self.saturating_shift_by(self.op.detail()),
            Opcode::SaturatingNarrow => self.saturating_narrow(self.op.detail()),
            Opcode::DoublingMulHigh => {
                let half = u64::from(self.op.detail::<bool>()) * self.sign_bit() / 2;
                let products = self.doubled_high_product(self.result, half);
                self.clamp_wrapped(products)
            }
            _ => {
                // The only product that overflows is the lowest number squared, and its negation
                // fits. So the code works with the negated product, and adjusts the bias so that
                // ties still round the right way.
                let negated = self.op.detail::<bool>();
                let products =
                    self.doubled_high_product(T0, self.sign_bit() / 2 - u64::from(negated));
                let zeros = self.copy(T1, ZEROS);
                let opposite = self.binary(SUB.of(self.lane), T0, zeros, products);
                let ([_, _, sums], direction) =
                    (self.registers(), if negated { Direction::Add } else { Direction::Subtract });
                self.saturating_sum(direction, Sign::Signed, [sums, opposite])
            }
        };
    }

    /// Sets QC if any lane of `ty` saturated. The code of `evidence` runs only while QC is clear.
    fn note_saturation(&mut self, ty: Type, evidence: impl FnOnce(&mut Self) -> Evidence) {
        let [done, still_clear] = [self.asm.label(), self.asm.label()];
        let [.., qc] = FPSR_QC.to_le_bytes();
        let status = context_field!(cpu.fpsr).offset(3);
        self.asm.unary_imm(TEST_IMM, Size::B8, status, qc.into());
        self.asm.jump_if(Cc::E, still_clear);
        self.asm.bind(done);

        self.asm.switch_streams();
        self.asm.bind(still_clear);
        let (register, bits, condition) = match evidence(self) {
            Evidence::AnySet(register, bits) => (register, bits, Cc::Ne),
            Evidence::AnyClear(register, bits) => (register, bits, Cc::Ae),
        };
        let register = if register.needs_evex() { self.copy(T1, register) } else { register };
        self.unary(VPTEST, register, bits & ones_in(ty));
        self.asm.jump_if(condition.inverse(), done);
        self.asm.alu_imm(Alu::Or, Size::B8, status, qc.into());
        self.asm.jump(done);
        self.asm.switch_streams();
    }

    /// A saturating addition or subtraction. The second operand may be `T0`.
    fn saturating_sum(
        &mut self,
        direction: Direction,
        sign: Sign,
        [first, second]: [Xmm; 2],
    ) -> Xmm {
        let (lane, result, signs) = (self.lane, self.result, self.splat(self.sign_bit()));
        let wrapping = [ADD, SUB][direction as usize].of(lane);
        if lane < Size::S32 {
            let forms = [
                [[VPADDSB, VPADDSW], [VPADDUSB, VPADDUSW]],
                [[VPSUBSB, VPSUBSW], [VPSUBUSB, VPSUBUSW]],
            ];
            let clamping = forms[direction as usize][sign as usize][lane as usize];
            self.note_saturation(self.op.ty, |this| {
                let both = [
                    this.binary(wrapping, T1, first, second),
                    this.binary(clamping, T2, first, second),
                ];
                Evidence::AnySet(this.binary(VPXOR, T1, both[0], both[1]), ONES)
            });
            return self.binary(clamping, result, first, second);
        }
        let wrapped = self.binary(wrapping, T1, first, second);
        // A subtraction overflows just if adding its second operand back to its result does, so
        // both use the test for a sum.
        let (addend, sum) =
            if direction == Direction::Add { (first, wrapped) } else { (wrapped, first) };
        let overflows = if sign == Sign::Signed {
            let changes =
                [self.binary(VPXOR, T2, sum, addend), self.binary(VPXOR, T0, sum, second)];
            self.binary(VPAND, T2, changes[0], changes[1])
        } else {
            let either = self.binary(VPOR, T2, addend, second);
            let carries =
                [self.binary(VPANDN, T2, sum, either), self.binary(VPAND, T0, addend, second)];
            self.binary(VPOR, T2, carries[0], carries[1])
        };
        self.note_saturation(self.op.ty, |_| Evidence::AnySet(overflows, signs));
        match (sign, direction) {
            (Sign::Signed, _) => {
                let limits = self.limits(Saturation::Signed, lane, lane, first);
                self.blend(lane, result, wrapped, limits, overflows)
            }
            (Sign::Unsigned, Direction::Add) => self.blend(lane, result, wrapped, ONES, overflows),
            (Sign::Unsigned, Direction::Subtract) => {
                self.blend(lane, result, wrapped, ZEROS, overflows)
            }
        }
    }

    /// In `T0`, the number of size `narrow` that each lane of the source is clamped to if it is out
    /// of range.
    fn limits(&mut self, saturation: Saturation, lane: Size, narrow: Size, source: Xmm) -> Xmm {
        let greatest = splat(lane, *saturation.result().range(narrow).end() as u64);
        if saturation == Saturation::Unsigned {
            return self.copy(T0, greatest);
        }
        let signs = self.signs(lane, T0, source);
        self.binary(
            if saturation == Saturation::Signed { VPXOR } else { VPANDN },
            T0,
            signs,
            greatest,
        )
    }

    /// Saturates results in which the lowest number can only be the highest plus one, wrapped
    /// round.
    fn clamp_wrapped(&mut self, values: Xmm) -> Xmm {
        let wrapped = self.binary(EQUAL.of(self.lane), T0, values, self.splat(self.sign_bit()));
        self.note_saturation(self.op.ty, |_| Evidence::AnySet(wrapped, ONES));
        self.binary(VPXOR, self.result, values, wrapped)
    }

    /// Adds `bias` to the products of the first two operands, and keeps the high half of twice
    /// that. It may wrap.
    fn doubled_high_product(&mut self, to: Xmm, bias: u64) -> Xmm {
        let ([first, second], half) = (self.registers(), self.sign_bit() / 2);
        if self.lane == Size::S32 {
            const ODD_WORDS: u8 = 0b1010;
            let odd = [self.shift(VPSRLQ, T1, first, 32), self.shift(VPSRLQ, T2, second, 32)];
            let products =
                [self.binary(VPMULDQ, T0, first, second), self.binary(VPMULDQ, T1, odd[0], odd[1])];
            for product in products.into_iter().filter(|_| bias != 0) {
                self.binary(VPADDQ, product, product, splat(Size::D64, bias));
            }
            let (even, odd) =
                (self.shift(VPSRLQ, T0, products[0], 31), self.shift(VPSLLQ, T1, products[1], 1));
            return self.binary_imm(VPBLENDD, to, even, odd, ODD_WORDS);
        }
        if bias == half {
            return self.binary(VPMULHRSW, to, first, second);
        }
        let low = self.binary(VPMULLW, T1, first, second);
        if bias == 0 {
            let high = self.binary(VPMULHW, T0, first, second);
            let parts = [self.binary(VPADDW, T0, high, high), self.shift(VPSRLW, T1, low, 15)];
            return self.binary(VPOR, to, parts[0], parts[1]);
        }
        // One less than a half rounds ties down.
        let fractions = self.binary(VPADDW, T1, low, low);
        let ties = self.binary(VPCMPEQW, T1, fractions, self.splat(self.sign_bit()));
        let rounded_up = self.binary(VPMULHRSW, T0, first, second);
        self.binary(VPADDW, to, rounded_up, ties)
    }

    fn saturating_shift_left(&mut self, (saturation, amount): (Saturation, u8)) -> Xmm {
        let ([source], lane) = (self.registers(), self.lane);
        let shifted = self.shift_left(T1, source, amount.into());
        let restored = match (saturation, amount) {
            (Saturation::SignedToUnsigned, 0) => {
                self.binary(VPAND, T2, source, !self.splat(self.sign_bit()))
            }
            _ => self.shift_right(saturation.result(), lane, T2, shifted, amount.into()),
        };
        let fits = self.binary(EQUAL.of(lane), T2, restored, source);
        self.note_saturation(self.op.ty, |_| Evidence::AnyClear(fits, ONES));
        let limits = self.limits(saturation, lane, lane, source);
        self.blend(lane, self.result, limits, shifted, fits)
    }

    /// A lane overflows if it is not zero, and goes further left than it has bits to spare.
    fn saturating_shift_by(&mut self, how @ (sign, _): (Sign, bool)) -> Xmm {
        let ([source, amounts], lane, result) = (self.registers(), self.lane, self.result);
        let (spare, saturation) = match sign {
            Sign::Signed => (self.leading_signs(T1, source), Saturation::Signed),
            Sign::Unsigned => (self.leading_zeros(T1, source), Saturation::Unsigned),
        };
        let not_negative = self.binary(VPMAXSB, T0, amounts, ZEROS);
        let leftward = self.binary(VPAND, T0, not_negative, self.splat(u8::MAX.into()));
        let too_far = self.binary(GREATER.of(lane), T1, leftward, spare);
        let zeros = self.binary(EQUAL.of(lane), T0, source, ZEROS);
        let overflows = self.binary(VPANDN, T1, zeros, too_far);
        self.note_saturation(self.op.ty, |_| Evidence::AnySet(overflows, ONES));
        let limits = self.limits(saturation, lane, lane, source);
        // The shift needs every scratch register.
        let [limits, overflows] = [(0, limits), (1, overflows)].map(|(index, register)| {
            let place = in_context(Context::argument_offset(index));
            self.asm.vector_store(Size::Q128, place, register);
            Source::Rm(place.into())
        });
        let shifted = self.shift_by(how);
        let overflows = self.copy(T0, overflows);
        self.blend(lane, result, shifted, limits, overflows)
    }

    fn saturating_narrow(&mut self, saturation: Saturation) -> Xmm {
        let ([source], narrow, wide) = (self.registers(), self.lane, self.lane.doubled());
        let wide_type = Type::vector(wide, self.op.ty.width().doubled());
        let (bias, high_halves) = (splat(wide, self.sign_bit()), !splat(wide, narrow.mask()));
        // A lane fits if this leaves its high half zero.
        let from_zero = |this: &mut Self| match saturation {
            Saturation::Signed => this.binary(ADD.of(wide), T1, source, bias),
            _ => source,
        };
        self.note_saturation(wide_type, |this| Evidence::AnySet(from_zero(this), high_halves));
        if wide == Size::D64 {
            let biased = from_zero(self);
            let excess = self.binary(VPAND, T1, biased, high_halves);
            let fits = self.binary(VPCMPEQQ, T1, excess, ZEROS);
            let limits = self.limits(saturation, wide, narrow, source);
            let clamped = self.blend(wide, T0, limits, source, fits);
            return self.permute(
                self.result,
                clamped,
                Pattern::of_lanes(narrow, |word| (word < 2).then_some(2 * word)),
            );
        }
        // The host reads what it packs as signed.
        let signed = match saturation {
            Saturation::Unsigned => {
                self.binary(min(Sign::Unsigned, wide), T0, source, !high_halves)
            }
            _ => source,
        };
        let pack = [[VPACKSSWB, VPACKSSDW], [VPACKUSWB, VPACKUSDW]][saturation.result() as usize]
            [narrow as usize];
        self.binary(pack, self.result, signed, ZEROS)
    }
}
