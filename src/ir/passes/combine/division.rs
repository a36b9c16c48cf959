//! Division by a constant, as a multiplication by its reciprocal in fixed point.
//!
//! Arm divides quickly, so its compilers often leave such divisions in. The method is Granlund and
//! Montgomery's: a reciprocal that is rounded up, and has one bit more than the dividend, errs by
//! too little to change any quotient.

use super::{Combiner, Rewrite};
use crate::ir::{Modifier, Op, Opcode, Shift, Size, Type, Value};

fn wide<const N: usize>(opcode: Opcode, args: [Value; N], shift: Shift, amount: u32) -> Op {
    Op::new(opcode, Type::I64, args, Modifier::new(shift, amount))
}

impl Combiner<'_> {
    pub(super) fn divide_by_multiplying(&mut self, op: &Op) -> Option<Rewrite> {
        use Opcode::*;
        let (size, is_signed) = (op.ty.width(), op.opcode == DivSigned);
        let divisor = self.region.int(op.args[1])? & size.mask();
        if divisor < 2 || is_signed && size.sign_extend(divisor) < 0 {
            return None;
        }
        let mut dividend = op.args[0];
        if size == Size::S32 {
            dividend = self.step(wide(Modify, [dividend], Shift::extending(size, is_signed), 0));
        }
        let (log, divisor) = ((divisor - 1).ilog2() + 1, u128::from(divisor));
        let times = |this: &mut Self, opcode, scale: u128| {
            let reciprocal = this.region.add_int((scale / divisor + 1) as u64);
            Op::new(opcode, Type::I64, [dividend, reciprocal], ())
        };
        Some(Rewrite::Op(match (is_signed, size) {
            (false, Size::S32) => times(self, MulHighUnsigned, u64::MAX.into()),
            (false, _) => {
                // The reciprocal's 65th bit adds the dividend, by halves so as not to overflow.
                let high = times(self, MulHighUnsigned, ((1 << log) - divisor) << 64);
                let high = self.step(high);
                let rest = self.step(wide(Sub, [dividend, high], Shift::Lsl, 0));
                let half_sum = self.step(wide(Add, [high, rest], Shift::Lsr, 1));
                wide(Modify, [half_sum], Shift::Lsr, log - 1)
            }
            (true, _) => {
                let (product, fraction_bits) = if size == Size::S32 {
                    (times(self, Mul, 1 << (31 + log)), 31 + log)
                } else {
                    let high = times(self, MulHighSigned, 1 << (63 + log));
                    (wide(Add, [self.step(high), dividend], Shift::Lsl, 0), log - 1)
                };
                let product = self.step(product);
                let floor = self.step(wide(Modify, [product], Shift::Asr, fraction_bits));
                // A negative quotient is one more than its floor.
                Op::new(Add, op.ty, [floor, dividend], Modifier::new(Shift::Lsr, size.bits() - 1))
            }
        }))
    }
}
