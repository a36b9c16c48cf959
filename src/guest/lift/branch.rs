//! Branches. They shape the region, so discovery ends the block and links a call's return address.
//! The lifter gives it the test of a conditional branch and the target of an indirect one.

use super::{Lifter, encodings};
use crate::guest::branch::{BranchKind, Control, Test};
use crate::guest::model::Feature;
use crate::ir::typed::{Int, op};
use crate::ir::{BitField, GuestReg, Op, StateField, Type, Value};

encodings! { self, Base, [];
    B "0 00101 xxxxxxxxxxxxxxxxxxxxxxxxxx" [Goes(Jump)] => ();
    Bl "1 00101 xxxxxxxxxxxxxxxxxxxxxxxxxx" [Goes(Call), Writes(30)] => ();
    BCond "01010100 xxxxxxxxxxxxxxxxxxx 0 xxxx" [Goes(OnFlags), ReadsFlags] => ();
    Bc "01010100 xxxxxxxxxxxxxxxxxxx 1 xxxx" [Goes(OnFlags), ReadsFlags] if Hbc => ();
    Cbz "x 011010 x xxxxxxxxxxxxxxxxxxx X" [Goes(OnZero)] => ();
    Tbz "x 011011 x xxxxx xxxxxxxxxxxxxx X" [Goes(OnBit)] => ();
    Br "1101011 0000 11111 000000 X 00000" [Goes(JumpTo)] => self.branch_to_register();
    Blr "1101011 0001 11111 000000 X 00000" [Goes(CallTo), Writes(30)] => self.branch_to_register();
    Ret "1101011 0010 11111 000000 X 00000" [Goes(Return)] => self.branch_to_register();
}

impl Lifter<'_> {
    pub(super) fn test(&mut self, test: Test) -> (Op, bool) {
        match test {
            Test::Zero { ty, negated, .. } if self.row.control == Control::Repeat => {
                let lifted = self.lift_row();
                debug_assert!(lifted.is_ok(), "the row of a branch has no reserved values");
                (op::BranchIfZero.on(ty, self.target), negated)
            }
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
        let target = self.x(self.word.rn());
        self.branch_to(target);
    }

    pub(super) fn branch_to(&mut self, target: Int) {
        let links = self.row.control == Control::CallTo;
        let is_return = self.row.control == Control::Return;
        if !is_return && self.cpu.has(Feature::Bti) {
            self.target = self.tagged_with_kind(target, links);
            return;
        }
        // `blr x30` goes to the old value.
        let is_overwritten = links && Value::from(target) == Value::guest(GuestReg::LINK);
        self.target = if is_overwritten { self.ir.copy(target) } else { target };
    }

    fn tagged_with_kind(&mut self, target: Int, links: bool) -> Int {
        const TAG: BitField = BitField { lsb: 56, width: 8 };
        let kind = BranchKind::of(self.word.rn() as u8, links);
        if kind == BranchKind::Jump {
            // Its landing pads depend on whether this page is guarded.
            let source = self.ir.address(self.pc);
            self.set_state(StateField::Subject, source);
        }
        // The copy keeps a constant target from becoming a direct branch.
        let operands = (self.ir.copy(target), self.ir.int(kind.tag() >> TAG.lsb));
        self.ir.apply(op::Insert(TAG), Type::I64, operands)
    }
}
