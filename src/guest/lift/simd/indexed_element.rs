//! The indexed element class: multiplications by one lane.

use super::Computed;
use super::shapes::widened;
use super::three_different::long_multiplication;
use crate::guest::decode::{Field, Mnemonic};
use crate::guest::lift::{Lifter, Undefined};
use crate::ir::{Opcode, Size, Type};

const H: Field = Field::bit(11);
const L: Field = Field::bit(21);
const LM: Field = Field::bits(21, 20);
const SHORT_RM: Field = Field::bits(19, 16);

impl Lifter<'_> {
    pub(super) fn indexed_element(&mut self, mnemonic: Mnemonic) -> Computed {
        let (word, lane) = (self.word, self.lane_size());
        let (index, register) = match lane {
            Size::H16 => (word.get(H) << 2 | word.get(LM), word.get(SHORT_RM)),
            Size::S32 => (word.get(H) << 1 | word.get(L), word.rm()),
            _ => return Err(Undefined),
        };
        let (ty, first, second) = (self.arrangement(lane)?, self.vn(), self.v(register));
        if long_multiplication(mnemonic).is_some() {
            let reading = (self.sign(), (self.half(), index as u8));
            let product =
                self.ir.emit(Opcode::MulLongByLane, widened(ty)?, [first, second], reading);
            return self.accumulate_long_product(mnemonic, ty, product);
        }
        let element = self.ir.emit(
            Opcode::BroadcastLane,
            Type::vector(lane, Size::Q128),
            [second],
            index as u8,
        );
        self.multiply(mnemonic, ty, first, element)
    }
}
