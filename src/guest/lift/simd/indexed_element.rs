//! The indexed element class: multiplications by one lane.

use super::shapes::widened;
use super::three_different::long_multiplication;
use crate::guest::lift::Computed;
use crate::guest::lift::Mnemonic;
use crate::guest::lift::{Lifter, Undefined};
use crate::guest::word::Field;
use crate::ir::typed::op;
use crate::ir::{Size, Type};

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
            let multiply = op::MulLongByLane(self.sign(), self.half(), index as u8);
            let product = self.ir.apply(multiply, widened(ty)?, (first, second));
            return self.accumulate_long_product(mnemonic, ty, product);
        }
        let element =
            self.ir.apply(op::BroadcastLane(index as u8), Type::vector(lane, Size::Q128), second);
        self.multiply(mnemonic, ty, first, element)
    }
}
