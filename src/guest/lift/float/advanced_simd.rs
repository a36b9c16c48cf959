//! The floating-point members of the Advanced SIMD classes. Each class has a scalar twin, which is lifted with it.

use crate::guest::decode::Mnemonic::{self, *};
use crate::guest::decode::{Field, Pattern, field};
use crate::guest::lift::{Lifted, Lifter, Undefined, defined_if};
use crate::ir::lanes::Permutation;
use crate::ir::{Opcode, Size, Type, Value};
use crate::softfloat::Rounding;

const THREE_SAME: Pattern = Pattern::new("0xxx 1110 xx1x xxxx 11xx x1xx xxxx xxxx");
const THREE_SAME_HALF: Pattern = Pattern::new("0xxx 1110 x10x xxxx 00xx x1xx xxxx xxxx");
const TWO_REGISTER_MISC: Pattern = Pattern::new("0xxx 1110 xx10 000x xxxx 10xx xxxx xxxx");
const TWO_REGISTER_MISC_HALF: Pattern = Pattern::new("0xxx 1110 x111 100x xxxx 10xx xxxx xxxx");
/// Its scalar twin is the scalar pairwise class.
const ACROSS_LANES: Pattern = Pattern::new("0xxx 1110 xx11 000x xxxx 10xx xxxx xxxx");
const SHIFT_BY_IMMEDIATE: Pattern = Pattern::new("0xxx 1111 0xxx xxxx xxxx x1xx xxxx xxxx");
const INDEXED_ELEMENT: Pattern = Pattern::new("0xxx 1111 xxxx xxxx xxxx x0xx xxxx xxxx");

const SCALAR: Field = Field::bit(28);
/// Double precision, not single.
const SZ: Field = Field::bit(22);

const HALVES: Type = Type::vector(Size::D64, Size::Q128);

type Computed = Result<Value, Undefined>;

impl Lifter<'_> {
    pub(super) fn advanced_simd_float(&mut self, mnemonic: Mnemonic) -> Lifted {
        let lane = if self.word.has(SZ) { Size::D64 } else { Size::S32 };
        let result = match self.word {
            word if word.matches(THREE_SAME) => self.float_three_same(mnemonic, lane),
            word if word.matches(INDEXED_ELEMENT) => self.float_indexed_element(mnemonic),
            word if word.matches(TWO_REGISTER_MISC) => match mnemonic {
                FCVTL | FCVTL2 => self.float_lengthen(lane),
                FCVTN | FCVTN2 => self.float_narrow(lane, self.current_rounding()),
                FCVTXN | FCVTXN2 if lane == Size::D64 => self.float_narrow(lane, Rounding::Odd),
                _ => self.float_two_register_misc(mnemonic, lane),
            },
            word if word.matches(ACROSS_LANES) => self.float_across_lanes(mnemonic, lane),
            word if word.matches(SHIFT_BY_IMMEDIATE) => self.float_shift_by_immediate(mnemonic),
            word if word.matches(THREE_SAME_HALF) => self.float_three_same(mnemonic, Size::H16),
            word if word.matches(TWO_REGISTER_MISC_HALF) => {
                self.float_two_register_misc(mnemonic, Size::H16)
            }
            _ => Err(Undefined),
        }?;
        self.set_v(self.word.rd(), result);
        Ok(())
    }

    fn float_arrangement(&self, lane: Size) -> Result<Type, Undefined> {
        self.supported(match (self.word.has(SCALAR), self.word.has(field::Q)) {
            (true, _) => Type::scalar(lane),
            (false, true) => Type::vector(lane, Size::Q128),
            (false, false) if lane < Size::D64 => Type::vector(lane, Size::D64),
            _ => return Err(Undefined),
        })
    }

    fn float_three_same(&mut self, mnemonic: Mnemonic, lane: Size) -> Computed {
        let ty = self.float_arrangement(lane)?;
        let (first, second) = (self.v(self.word.rn()), self.v(self.word.rm()));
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
        low: Value,
        high: Value,
    ) -> Computed {
        let [even, odd] = [Permutation::Unzip1, Permutation::Unzip2]
            .map(|lanes| self.ir.emit(Opcode::Permute, ty, [low, high], lanes));
        self.float_binary(mnemonic, ty, even, odd)
    }

    fn float_two_register_misc(&mut self, mnemonic: Mnemonic, lane: Size) -> Computed {
        /// The compares with zero, `fabs` and `fneg` have the high bit of `size` set.
        const UNALLOCATED: Pattern = Pattern::new("xxxx xxxx 0xxx xxx0 11xx xxxx xxxx xxxx");
        defined_if(!self.word.matches(UNALLOCATED))?;
        let (ty, operand) = (self.float_arrangement(lane)?, self.v(self.word.rn()));
        if matches!(mnemonic, FCMEQ | FCMGE | FCMGT | FCMLE | FCMLT) {
            let zero = self.ir.vector(0);
            return self.float_binary(mnemonic, ty, operand, zero);
        }
        self.float_unary(mnemonic, ty, operand)
    }

    fn float_lengthen(&mut self, wide: Size) -> Computed {
        let mut operand = self.v(self.word.rn());
        if self.word.has(field::Q) {
            operand = self.ir.emit(Opcode::BroadcastLane, HALVES, [operand], 1u8);
        }
        let narrow = Type::vector(wide.halved(), Size::D64);
        Ok(self.ir.emit(Opcode::FloatConvert, narrow, [operand], (wide, self.current_rounding())))
    }

    fn float_narrow(&mut self, wide: Size, rounding: Rounding) -> Computed {
        let (scalar, operand) = (self.word.has(SCALAR), self.v(self.word.rn()));
        let ty = Type::vector(wide, if scalar { wide } else { Size::Q128 });
        let narrowed = self.ir.emit(Opcode::FloatConvert, ty, [operand], (wide.halved(), rounding));
        if scalar || !self.word.has(field::Q) {
            return Ok(narrowed);
        }
        let low = self.v(self.word.rd());
        Ok(self.ir.emit(Opcode::Permute, HALVES, [low, narrowed], Permutation::Zip1))
    }

    /// The architecture reduces as a balanced tree. Pairing a vector with itself makes one level of that tree twice
    /// over, and the copy raises no exception of its own.
    fn float_across_lanes(&mut self, mnemonic: Mnemonic, lane: Size) -> Computed {
        defined_if(self.word.has(field::U) || lane == Size::S32)?;
        let lane = if self.word.has(field::U) { lane } else { Size::H16 };
        let ty = self.float_arrangement(lane)?;
        defined_if(ty.lanes() != 2)?;
        let mut partial = self.v(self.word.rn());
        for _ in 1..ty.lanes().ilog2() {
            partial = self.float_pairwise(mnemonic, ty, partial, partial)?;
        }
        let second =
            self.ir.emit(Opcode::BroadcastLane, Type::vector(lane, Size::Q128), [partial], 1u8);
        self.float_binary(mnemonic, Type::scalar(lane), partial, second)
    }

    fn float_shift_by_immediate(&mut self, mnemonic: Mnemonic) -> Computed {
        /// `immh:immb`, whose leading one gives the size of the lanes.
        const IMMEDIATE: Field = Field::bits(22, 16);
        let immediate = self.word.get(IMMEDIATE);
        defined_if(immediate >= Size::H16.bits())?;
        let lane = Size::from_log2((immediate / 8).ilog2());
        let (ty, operand) = (self.float_arrangement(lane)?, self.v(self.word.rn()));
        self.convert_lanes(mnemonic, ty, operand, 2 * lane.bits() - immediate)
    }

    fn float_indexed_element(&mut self, mnemonic: Mnemonic) -> Computed {
        const SHORT_RM: Field = Field::bits(19, 16);
        let word = self.word;
        let [h, l, m] = [11, 21, 20].map(|position| word.get(Field::bit(position)));
        let (lane, index, register) = match word.get(field::SIZE) {
            0b00 => (Size::H16, h << 2 | l << 1 | m, word.get(SHORT_RM)),
            0b10 => (Size::S32, h << 1 | l, word.rm()),
            0b11 if l == 0 => (Size::D64, h, word.rm()),
            _ => return Err(Undefined),
        };
        let (ty, first, mut element) =
            (self.float_arrangement(lane)?, self.v(word.rn()), self.v(register));
        if index != 0 || !ty.is_scalar() {
            let spread = if ty.is_scalar() { Type::vector(lane, Size::Q128) } else { ty };
            element = self.ir.emit(Opcode::BroadcastLane, spread, [element], index as u8);
        }
        self.float_binary(mnemonic, ty, first, element)
    }
}
