//! Branches. They shape the region, so discovery ends the block and links a call's return address.
//! The lifter gives it the test of a conditional branch and the target of an indirect one.

use super::{Lifter, encodings};
use crate::guest::branch::Test;
use crate::guest::word::Field;
use crate::ir::typed::op;
use crate::ir::{GuestReg, Op, Type, Value};

encodings! { self, Base, [];
    B "0 00101 xxxxxxxxxxxxxxxxxxxxxxxxxx" [Goes(Jump)] => ();
    Bl "1 00101 xxxxxxxxxxxxxxxxxxxxxxxxxx" [Goes(Call), Writes(30)] => ();
    BCond "01010100 xxxxxxxxxxxxxxxxxxx 0 xxxx" [Goes(OnFlags), ReadsFlags] => ();
    Cbz "x 011010 x xxxxxxxxxxxxxxxxxxx X" [Goes(OnZero)] => ();
    Tbz "x 011011 x xxxxx xxxxxxxxxxxxxx X" [Goes(OnBit)] => ();
    Br "1101011 0000 11111 000000 X 00000" [Goes(JumpTo)] => self.branch_to_register();
    Blr "1101011 0001 11111 000000 X 00000" [Goes(CallTo), Writes(30)] => self.branch_to_register();
    Ret "1101011 0010 11111 000000 X 00000" [Goes(Return)] => self.branch_to_register();
}

impl Lifter<'_> {
    pub(super) fn test(&mut self, test: Test) -> (Op, bool) {
        match test {
            Test::Flags(condition) => (op::BranchIf(condition).on(Type::I64, ()), false),
            Test::Zero { reg, ty, negated } => {
                (op::BranchIfZero.on(ty, self.x(reg.into())), negated)
            }
            Test::BitClear { reg, bit, negated } => {
                (op::BranchIfBitClear(bit).on(Type::I64, self.x(reg.into())), negated)
            }
        }
    }

    fn branch_to_register(&mut self) {
        const LINKS: Field = Field::bit(21);
        self.target = self.x(self.word.rn());
        // `blr x30` goes to the old value.
        if self.word.has(LINKS) && Value::from(self.target) == Value::guest(GuestReg::LINK) {
            self.target = self.ir.copy(self.target);
        }
    }
}
