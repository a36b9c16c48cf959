//! What ARMv8.2 to ARMv8.6 add to Advanced SIMD: complex numbers, mixed-sign dot products, matrix
//! multiplications, SHA-512 and SHA-3. SVE has most of them too, and shares these lifters.

use super::shapes::{BYTES, HALVES, WORDS, by_element};
use crate::guest::lift::{Computed, Lifter, encodings};
use crate::guest::word::Field;
use crate::ir::float::Negated;
use crate::ir::lanes::{Permutation, Sign};
use crate::ir::typed::{Binary, Int, Vector, op};
use crate::ir::{Modifier, Shift, Size, Type};

const MIXED: [Sign; 2] = [Sign::Unsigned, Sign::Signed];

encodings! { self, Sha3, [];
    Fcmla "0x1 01110 nn 0 V 110rr 1 V +V" [Traps] if Fcma => self.complex_multiply_vectors();
    Fcadd "0x1 01110 nn 0 V 111r0 1 V =V" [Traps] if Fcma => self.complex_add();
    FcmlaHalf "0n1 01111 01 x V 0rr1 m 0 V +V" if Fcma => self.complex_multiply_element();
    FcmlaSingle "011 01111 10 0 V 0rr1 x 0 V +V" if Fcma => self.complex_multiply_element();

    Usdot "0x0 01110 10 0 V 10011 1 V +V" if I8mm => self.mixed_dot(MIXED, false);
    UsdotElement "0x0 01111 10 x V 1111 x 0 V +V" if I8mm => self.mixed_dot(MIXED, true);
    SudotElement "0x0 01111 00 x V 1111 x 0 V +V" if I8mm
        => self.mixed_dot([Sign::Signed, Sign::Unsigned], true);
    Mmla "01u 01110 10 0 V 10100 1 V +V" if I8mm => self.matrices([self.sign(); 2]);
    Usmmla "010 01110 10 0 V 10101 1 V +V" if I8mm => self.matrices(MIXED);

    Eor3 "11001110 000 V 0 V V =V" => self.xor_with(op::VectorXor);
    Bcax "11001110 001 V 0 V V =V" => self.xor_with(op::VectorAndNot);
    Xar "11001110 100 V xxxxxx V =V" => self.xor_and_rotate();
    Rax1 "11001110 011 V 100011 V =V" => self.rotate_and_xor();
    Sha512h "11001110 011 V 100000 V +V" if Sha512 => self.sha512_first_half();
    Sha512h2 "11001110 011 V 100001 V +V" if Sha512 => self.sha512_second_half();
    Sha512su1 "11001110 011 V 100010 V +V" if Sha512 => self.sha512_schedule1();
    Sha512su0 "11001110 110 00000 100000 V +V" if Sha512 => self.sha512_schedule0();
}

impl Lifter<'_> {
    /// Multiplies each complex number, a pair of lanes, by `i` this many times.
    pub(in crate::guest::lift) fn rotated(
        &mut self,
        ty: Type,
        value: Vector,
        quarters: u32,
    ) -> Vector {
        let lane = ty.lane();
        let swapped = match (quarters % 2, lane) {
            (0, _) => value,
            (_, Size::D64) => self.ir.apply(op::VectorFunnel(8), BYTES, (value, value)),
            _ => self.ir.apply(op::ReverseLanes(lane.doubled()), ty, value),
        };
        let is_negated = [matches!(quarters, 1 | 2), quarters >= 2];
        let sign = |index: u32| {
            u128::from(is_negated[index as usize % 2]) << ((index + 1) * lane.bits() - 1)
        };
        let signs = self.ir.vector((0..ty.lanes()).map(sign).sum());
        if quarters == 0 { value } else { self.xor(swapped, signs) }
    }

    /// The real or the imaginary parts of the first operand, and the rotated second operand.
    pub(in crate::guest::lift) fn complex_factors(
        &mut self,
        ty: Type,
        first: Vector,
        second: Vector,
        quarters: u32,
    ) -> (Vector, Vector) {
        let parts = [Permutation::Transpose1, Permutation::Transpose2][quarters as usize % 2];
        (self.ir.apply(op::Permute(parts), ty, (first, first)), self.rotated(ty, second, quarters))
    }

    pub(in crate::guest::lift) fn complex_multiply_add(
        &mut self,
        ty: Type,
        [first, second, sum]: [Vector; 3],
        quarters: u32,
    ) -> Vector {
        let (part, rotated) = self.complex_factors(ty, first, second, quarters);
        self.ir.apply(op::FloatMulAdd(Negated::Neither), ty, (part, rotated, sum))
    }

    fn complex_multiply_vectors(&mut self) -> Computed {
        const ROTATION: Field = Field::bits(12, 11);
        let operands = [self.vn(), self.vm(), self.vd()];
        Ok(self.complex_multiply_add(
            self.arrangement(self.lane_size())?,
            operands,
            self.word.get(ROTATION),
        ))
    }

    fn complex_add(&mut self) -> Computed {
        const ROTATION: Field = Field::bit(12);
        let (ty, first, second) = (self.arrangement(self.lane_size())?, self.vn(), self.vm());
        let rotated = self.rotated(ty, second, 2 * self.word.get(ROTATION) + 1);
        Ok(self.ir.apply(op::FloatAdd, ty, (first, rotated)))
    }

    /// The indexed element of this size, in every lane.
    fn repeated_element(&mut self, size: Size) -> Vector {
        let (register, index) = by_element(self.word, size);
        let whole = self.v(register);
        self.ir.apply(op::BroadcastLane(index), BYTES.with_lane(size), whole)
    }

    fn complex_multiply_element(&mut self) -> Vector {
        const ROTATION: Field = Field::bits(14, 13);
        let lane = self.lane_size();
        let operands = [self.vn(), self.repeated_element(lane.doubled()), self.vd()];
        self.complex_multiply_add(
            Type::vector(lane, self.vector_width()),
            operands,
            self.word.get(ROTATION),
        )
    }

    /// Where the signs differ, flipping the unsigned bytes' top bits subtracts 128 from each, and
    /// a second product puts that back.
    pub(in crate::guest::lift) fn dot_product(
        &mut self,
        ty: Type,
        signs: [Sign; 2],
        [a, b, sum]: [Vector; 3],
    ) -> Vector {
        if signs[0] == signs[1] {
            return self.ir.apply(op::DotProduct(signs[0]), ty, (a, b, sum));
        }
        let (unsigned, signed) = if signs == MIXED { (a, b) } else { (b, a) };
        let (top_bits, zero) = (self.splat(BYTES, 0x80), self.ir.vector(0));
        let (lowered, dot) = (self.xor(unsigned, top_bits), op::DotProduct(Sign::Signed));
        let operands = (
            self.ir.apply(dot, ty, (lowered, signed, sum)),
            self.ir.apply(dot, ty, (top_bits, signed, zero)),
        );
        self.ir.apply(op::VectorSub, ty, operands)
    }

    fn mixed_dot(&mut self, signs: [Sign; 2], is_indexed: bool) -> Vector {
        let factor = if is_indexed { self.repeated_element(Size::S32) } else { self.vm() };
        let operands = [self.vn(), factor, self.vd()];
        self.dot_product(Type::vector(Size::S32, self.vector_width()), signs, operands)
    }

    /// Adds the product of two rows and two columns of eight bytes, as two dot products of four.
    pub(in crate::guest::lift) fn matrix_product(
        &mut self,
        signs: [Sign; 2],
        [rows, columns, sum]: [Vector; 3],
    ) -> Vector {
        use Permutation::*;
        [(Transpose1, Unzip1), (Transpose2, Unzip2)].into_iter().fold(sum, |sum, (across, down)| {
            let rows = self.ir.apply(op::Permute(across), WORDS, (rows, rows));
            let columns = self.ir.apply(op::Permute(down), WORDS, (columns, columns));
            self.dot_product(WORDS, signs, [rows, columns, sum])
        })
    }

    fn matrices(&mut self, signs: [Sign; 2]) -> Vector {
        let operands = [self.vn(), self.vm(), self.vd()];
        self.matrix_product(signs, operands)
    }

    fn xor_with(&mut self, inner: Binary<Vector>) -> Vector {
        let (first, operands) = (self.vn(), (self.vm(), self.v(self.word.ra())));
        let second = self.ir.apply(inner, BYTES, operands);
        self.xor(first, second)
    }

    pub(in crate::guest::lift) fn rotate_right(
        &mut self,
        ty: Type,
        value: Vector,
        amount: u32,
    ) -> Vector {
        if amount.is_multiple_of(ty.lane().bits()) {
            return value;
        }
        let low = self.ir.apply(op::VectorShiftRight(Sign::Unsigned, amount as u8), ty, value);
        let high = self.shift_left(ty, value, ty.lane().bits() - amount);
        self.xor(low, high)
    }

    fn xor_and_rotate(&mut self) -> Vector {
        const IMM6: Field = Field::bits(15, 10);
        let (first, second) = (self.vn(), self.vm());
        let mixed = self.xor(first, second);
        self.rotate_right(HALVES, mixed, self.word.get(IMM6))
    }

    pub(in crate::guest::lift) fn rotate_then_xor(
        &mut self,
        first: Vector,
        second: Vector,
    ) -> Vector {
        let rotated = self.rotate_right(HALVES, second, 63);
        self.xor(first, rotated)
    }

    fn rotate_and_xor(&mut self) -> Vector {
        let (first, second) = (self.vn(), self.vm());
        self.rotate_then_xor(first, second)
    }

    fn small_sigma(&mut self, words: Vector, [first, second, shift]: [u32; 3]) -> Vector {
        let [first, second] =
            [first, second].map(|amount| self.rotate_right(HALVES, words, amount));
        let shifted =
            self.ir.apply(op::VectorShiftRight(Sign::Unsigned, shift as u8), HALVES, words);
        let rotations = self.xor(first, second);
        self.xor(rotations, shifted)
    }

    fn sha512_schedule0(&mut self) -> Vector {
        let (words, later) = (self.vd(), self.vn());
        let next = self.ir.apply(op::VectorFunnel(8), BYTES, (words, later));
        let sigma = self.small_sigma(next, [1, 8, 7]);
        self.ir.apply(op::VectorAdd, HALVES, (words, sigma))
    }

    fn sha512_schedule1(&mut self) -> Vector {
        let (terms, recent) = ((self.vd(), self.vm()), self.vn());
        let operands =
            (self.ir.apply(op::VectorAdd, HALVES, terms), self.small_sigma(recent, [19, 61, 6]));
        self.ir.apply(op::VectorAdd, HALVES, operands)
    }

    /// The halves of Vd, Vn and Vm. Each round needs the one before, so they run on integers.
    fn sha512_operands(&mut self) -> [[Int; 2]; 3] {
        [self.vd(), self.vn(), self.vm()]
            .map(|whole| [0, 1].map(|lane| self.ir.apply(op::ExtractLane(lane), HALVES, whole)))
    }

    fn scalar(&mut self, operation: fn(Modifier) -> Binary<Int>, a: Int, b: Int) -> Int {
        self.ir.apply(operation(Modifier::NONE), Type::I64, (a, b))
    }

    /// `sum`, plus the big sigma of `word`, plus `a` where `chooser` has ones and `b` elsewhere.
    fn sha512_step(
        &mut self,
        sum: Int,
        word: Int,
        rotations: [u32; 3],
        [chooser, a, b]: [Int; 3],
    ) -> Int {
        let rotate = |amount| op::Xor(Modifier::new(Shift::Ror, amount));
        let sigma = rotations.into_iter().fold(Int::ZERO, |sigma, amount| {
            self.ir.apply(rotate(amount), Type::I64, (sigma, word))
        });
        let differing = self.scalar(op::Xor, a, b);
        let taken = self.scalar(op::And, differing, chooser);
        let chosen = self.scalar(op::Xor, taken, b);
        let partial = self.scalar(op::Add, sum, chosen);
        self.scalar(op::Add, partial, sigma)
    }

    fn sha512_first_half(&mut self) -> Vector {
        const SIGMA1: [u32; 3] = [14, 18, 41];
        let [sums, [f, g], [d, e]] = self.sha512_operands();
        let high = self.sha512_step(sums[1], e, SIGMA1, [e, f, g]);
        let next = self.scalar(op::Add, high, d);
        let low = self.sha512_step(sums[0], next, SIGMA1, [next, e, f]);
        self.vector_of_halves(low, high)
    }

    /// Where two of three words differ, the third is the majority. Elsewhere either of the two is.
    fn sha512_second_half(&mut self) -> Vector {
        const SIGMA0: [u32; 3] = [28, 34, 39];
        let [sums, [c, _], [a, b]] = self.sha512_operands();
        let differing = self.scalar(op::Xor, a, b);
        let high = self.sha512_step(sums[1], a, SIGMA0, [differing, c, a]);
        let low = self.sha512_step(sums[0], high, SIGMA0, [differing, high, a]);
        self.vector_of_halves(low, high)
    }
}
