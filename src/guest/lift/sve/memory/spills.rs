//! The loads and stores of a whole Z or P register, which have no governing predicate.

use crate::guest::lift::simd::shapes::BYTES;
use crate::guest::lift::{Lifter, encodings};
use crate::guest::word::{Field, field};
use crate::ir::Size;
use crate::ir::typed::{Address, op};

encodings! { self, Sve, [Traps];
    LdrVector "1000010 110 xxxxxx 010 xxx S =Z" => self.load_whole_vector();
    StrVector "1110010 110 xxxxxx 010 xxx S Z" => self.store_whole_vector();
    LdrPredicate "1000010 110 xxxxxx 000 xxx S 0 pppp" => self.load_predicate();
    StrPredicate "1110010 110 xxxxxx 000 xxx S 0 pppp" => self.store_predicate();
}

impl Lifter<'_> {
    /// The address of one granule of the register. Each granule takes `size` in memory.
    fn spill_address(&mut self, size: Size, granule: usize) -> Address {
        const HIGH: Field = Field::bits(21, 16);
        const LOW: Field = Field::bits(12, 10);
        let registers = self.word.signed(HIGH) << 3 | self.word.get(LOW) as i32;
        let offset = (registers * self.granules() as i32 + granule as i32) * size.bytes() as i32;
        Address::Offset(self.x_or_sp(self.word.rn()), offset)
    }

    fn load_whole_vector(&mut self) {
        self.assign(self.word.rd(), |this, granule| {
            let address = this.spill_address(Size::Q128, granule);
            this.ir.load(op::LoadVector, Size::Q128, address)
        });
    }

    fn store_whole_vector(&mut self) {
        for granule in 0..self.granules() {
            let (address, value) =
                (self.spill_address(Size::Q128, granule), self.piece(self.word.rd(), granule));
            self.ir.store(Size::Q128, address, value);
        }
    }

    fn load_predicate(&mut self) {
        self.assign(self.predicate_slot(field::PD), |this, granule| {
            let address = this.spill_address(Size::H16, granule);
            let bits = this.ir.load(op::LoadVector, Size::H16, address);
            this.predicate_of_bits(bits, 0)
        });
    }

    fn store_predicate(&mut self) {
        for granule in 0..self.granules() {
            let predicate = self.piece(self.predicate_slot(field::PD), granule);
            let (bits, address) = (
                self.ir.apply(op::SignBits, BYTES, predicate),
                self.spill_address(Size::H16, granule),
            );
            self.ir.store(Size::H16, address, bits);
        }
    }
}
