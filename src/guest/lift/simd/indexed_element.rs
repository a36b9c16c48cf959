//! The indexed element class: multiplications by one lane.

use super::shapes::{by_element, widened};
use super::three_different::long_multiplication;
use crate::guest::lift::{Computed, Lifter, Mnemonic};
use crate::ir::typed::op;
use crate::ir::{Size, Type};

impl Lifter<'_> {
    pub(super) fn indexed_element(&mut self, mnemonic: Mnemonic) -> Computed {
        let lane = self.lane_size();
        let (register, index) = by_element(self.word, lane);
        let (ty, first, second) = (self.arrangement(lane)?, self.vn(), self.v(register));
        if long_multiplication(mnemonic).is_some() {
            let multiply = op::MulLongByLane(self.sign(), self.half(), index);
            let product = self.ir.apply(multiply, widened(ty)?, (first, second));
            return self.accumulate_long_product(mnemonic, ty, product);
        }
        let element =
            self.ir.apply(op::BroadcastLane(index), Type::vector(lane, Size::Q128), second);
        self.multiply(mnemonic, ty, first, element)
    }
}
