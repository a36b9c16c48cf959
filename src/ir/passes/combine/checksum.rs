//! CRC-32 as two carry-less multiplications, for a host that has no instruction for it.
//!
//! Each step of a CRC adds the polynomial if the lowest bit is set, and then shifts that bit out.
//! So 64 steps add the one multiple of the polynomial that clears the low 64 bits, and keep what is
//! above them. As in Montgomery's reduction, the multiplier is the data times the polynomial's
//! inverse.

use super::rules::whole;
use super::{Combiner, Rewrite};
use crate::ir::lanes::Half;
use crate::ir::{Modifier, Op, Opcode, Shift, Size, Type, Value, eval};

/// With all 33 of its coefficients.
const POLYNOMIAL: u64 = (eval::CRC32_POLYNOMIAL as u64) << 1 | 1;

/// The low 64 bits of its carry-less product with [`POLYNOMIAL`] are 1.
const INVERSE: u64 = {
    let (mut inverse, mut rest) = (0, 1u64);
    while rest != 0 {
        inverse |= 1 << rest.trailing_zeros();
        rest ^= POLYNOMIAL << rest.trailing_zeros();
    }
    inverse
};

impl Combiner<'_> {
    pub(super) fn checksum_by_multiplying(&mut self, op: &Op) -> Option<Rewrite> {
        let ([old, data, _], bits) = (op.args, op.detail::<Size>().bits());
        let old = self.shifted(old, Shift::Uxtw, 0);
        let mut sum = self.step(Op::new(Opcode::Xor, Type::I64, [data, old], Modifier::NONE));
        if bits < u64::BITS {
            // Zeros that come before the data change nothing.
            sum = self.shifted(sum, Shift::Lsl, u64::BITS - bits);
        }
        let sum = self.step(Op::new(Opcode::IntToVector, Type::I64, [sum], ()));
        let multiple = [INVERSE, POLYNOMIAL].into_iter().fold(sum, |product, factor| {
            let factors = [product, self.region.add_vector(factor.into())];
            self.step(whole(Opcode::PolynomialMulLong, Size::Q128, factors, Half::Low))
        });
        let reduced = whole(Opcode::ExtractLane, Size::D64, [multiple], 1u8);
        if bits >= u32::BITS {
            return Some(Rewrite::Op(reduced));
        }
        // Short data leaves some bits of the old checksum, which have only moved down.
        let parts = [self.step(reduced), self.shifted(old, Shift::Lsr, bits)];
        Some(Rewrite::Op(Op::new(Opcode::Xor, Type::I32, parts, Modifier::NONE)))
    }

    fn shifted(&mut self, value: Value, shift: Shift, amount: u32) -> Value {
        self.step(Op::new(Opcode::Modify, Type::I64, [value], Modifier::new(shift, amount)))
    }
}
