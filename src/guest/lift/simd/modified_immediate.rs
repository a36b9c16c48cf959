//! The modified immediate class.

use crate::guest::lift::{Computed, Lifter, defined_if};
use crate::guest::model::Feature;
use crate::guest::word::Field;
use crate::ir::typed::op;
use crate::ir::{Size, Type};
use crate::softfloat::Format;

const OP: Field = Field::bit(29);
const ABC: Field = Field::bits(18, 16);
const CMODE: Field = Field::bits(15, 12);
const O2: Field = Field::bit(11);
const DEFGH: Field = Field::bits(9, 5);

impl Lifter<'_> {
    pub(super) fn modified_immediate(&mut self) -> Computed {
        let (word, width) = (self.word, self.vector_width());
        let (byte, mode, op) =
            ((word.get(ABC) << 5 | word.get(DEFGH)) as u8, word.get(CMODE), word.has(OP));
        if word.has(O2) {
            defined_if(mode == 0b1111 && !op)?;
            self.require(Feature::Fp16)?;
            return Ok(
                self.splat(Type::vector(Size::H16, width), Format::HALF.expand_immediate(byte))
            );
        }
        let inverted_if_op = |bits: u64| if op { !bits } else { bits };
        let (lane, bits) = match (mode, op) {
            (..0b1000, _) => (Size::S32, inverted_if_op(u64::from(byte) << (mode / 2 * 8))),
            (..0b1100, _) => (Size::H16, inverted_if_op(u64::from(byte) << (mode / 2 % 2 * 8))),
            (0b1100, _) => (Size::S32, inverted_if_op(u16::from_be_bytes([byte, u8::MAX]).into())),
            (0b1101, _) => {
                (Size::S32, inverted_if_op(u32::from_be_bytes([0, byte, u8::MAX, u8::MAX]).into()))
            }
            (0b1110, false) => (Size::B8, byte.into()),
            (0b1110, true) => (
                Size::D64,
                u64::from_le_bytes(std::array::from_fn(|bit| (byte >> bit & 1) * u8::MAX)),
            ),
            (_, false) => (Size::S32, Format::SINGLE.expand_immediate(byte)),
            (_, true) => {
                defined_if(width == Size::Q128)?;
                (Size::D64, Format::DOUBLE.expand_immediate(byte))
            }
        };
        let ty = Type::vector(lane, width);
        let (constant, combines) = (self.splat(ty, bits), mode < 0b1100 && mode % 2 == 1);
        if !combines {
            return Ok(constant);
        }
        let old = self.vd();
        Ok(self.ir.apply(if op { op::VectorAnd } else { op::VectorOr }, ty, (old, constant)))
    }
}
