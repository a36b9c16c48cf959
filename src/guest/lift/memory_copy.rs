//! The copies and fills of FEAT_MOPS, with the registers as the architecture's option B has them.
//!
//! Each is three instructions. The prologue only chooses the direction. The main one moves up to 16
//! bytes and branches to itself until none are left, so a fault or a signal can stop it anywhere,
//! with its progress in its registers. That leaves the epilogue nothing to do.

use super::simd::shapes::BYTES;
use super::{Lifter, encodings};
use crate::address::GuestAddr;
use crate::ir::lanes::Comparison;
use crate::ir::typed::{Int, Vector, op};
use crate::ir::{Alternative, Condition, Modifier, Shift, Size, Type};

const PLAIN: Modifier = Modifier::NONE;
/// NZCV after a prologue. N says that a copy goes backward.
const FORWARD: u64 = 0b0010;
const BACKWARD: u64 = 0b1010;

// The registers are the source, the count and the destination.
encodings! { self, Mops, [Distinct];
    Cpyfp "00 011001 000 xxxxx xxxx 01 +X xxxxx" [SetsFlags] => self.forward_prologue();
    Cpyfm "00 011001 010 +X xxxx 01 +X +X" [Goes(Repeat), Traps] => self.copy_step(false);
    Cpyp "00 011101 000 +X xxxx 01 +X +X" [SetsFlags] => self.copy_prologue();
    Cpym "00 011101 010 +X xxxx 01 +X +X" [Goes(Repeat), ReadsFlags, Traps] => self.copy_step(true);
    Cpye "00 011x01 100 xxxxx xxxx 01 xxxxx xxxxx" => ();
    Setp "00 011001 110 xxxxx 00xx 01 +X xxxxx" [SetsFlags] => self.forward_prologue();
    Setm "00 011001 110 X 01xx 01 +X +X" [Goes(Repeat), Traps] => self.fill_step();
    Sete "00 011001 110 xxxxx 10xx 01 xxxxx xxxxx" => ();
}

impl Lifter<'_> {
    fn saturated_count(&mut self, most: u64) -> Int {
        let (count, most) = (self.x(self.word.rn()), self.ir.int(most));
        let count = self.pick(Type::I64, (count, Condition::Hi, most), most, count);
        self.set_x(self.word.rn(), Type::I64, count);
        count
    }

    fn forward_prologue(&mut self) {
        self.saturated_count(i64::MAX as u64);
        let nzcv = self.ir.int(FORWARD);
        self.set_nzcv(nzcv);
    }

    fn advance(&mut self, register: u32, step: Int) {
        let old = self.x(register);
        let new = self.ir.apply(op::Add(PLAIN), Type::I64, (old, step));
        self.set_x(register, Type::I64, new);
    }

    /// A copy goes backward, from the ends, if its destination starts inside its source.
    fn copy_prologue(&mut self) {
        let count = self.saturated_count(GuestAddr::UNTAGGED_BITS >> 1);
        let operands = (self.x(self.word.rd()), self.x(self.word.rm()));
        let distance = self.ir.apply(op::Sub(PLAIN), Type::I64, operands);
        let overlaps = (self.masked(distance, GuestAddr::UNTAGGED_BITS), Condition::Cc, count);
        let [backward, forward] = [BACKWARD, FORWARD].map(|nzcv| self.ir.int(nzcv));
        let (skipped, nzcv) = (
            self.pick(Type::I64, overlaps, count, Int::ZERO),
            self.pick(Type::I64, overlaps, backward, forward),
        );
        self.advance(self.word.rd(), skipped);
        self.advance(self.word.rm(), skipped);
        self.set_nzcv(nzcv);
    }

    /// Takes this step's bytes off the count. Returns their number, and their mask.
    fn take_step(&mut self) -> (Int, Vector) {
        let count = self.x(self.word.rn());
        // A count that no prologue has saturated may look negative.
        let halved = self.modified(Type::I64, count, Shift::Lsr, 1);
        let low = self.masked(count, i64::MAX as u64);
        let top = self.masked(halved, 1 << 62);
        let positive = self.ir.apply(op::Or(PLAIN), Type::I64, (low, top));
        let bytes = self.at_most(positive, Size::Q128.bytes().into());
        let rest = self.ir.apply(op::Sub(PLAIN), Type::I64, (count, bytes));
        self.set_x(self.word.rn(), Type::I64, rest);
        self.target = self.ir.copy(rest);
        let numbers = self.ir.vector(u128::from_le_bytes(std::array::from_fn(|byte| byte as u8)));
        let all = self.ir.apply(op::Broadcast, BYTES, bytes);
        (bytes, self.ir.apply(op::VectorCompare(Comparison::Greater), BYTES, (all, numbers)))
    }

    fn copy_step(&mut self, may_go_backward: bool) {
        let (mut step, mask) = self.take_step();
        let mut start = Int::ZERO;
        if may_go_backward {
            let back_if_asked = op::Select(Condition::Pl, Alternative::Negate);
            start = self.ir.apply(back_if_asked, Type::I64, (Int::ZERO, step));
            step = self.ir.apply(back_if_asked, Type::I64, (step, step));
        }
        let [from, to] = [self.word.rm(), self.word.rd()].map(|register| {
            let pointer = self.x(register);
            self.ir.apply(op::Add(PLAIN), Type::I64, (pointer, start))
        });
        let bytes = self.ir.apply(op::LoadMasked(0), BYTES, (from, mask));
        self.ir.apply(op::StoreMasked(0), BYTES, (to, mask, bytes));
        self.advance(self.word.rm(), step);
        self.advance(self.word.rd(), step);
    }

    fn fill_step(&mut self) {
        let ((step, mask), byte, to) =
            (self.take_step(), self.x(self.word.rm()), self.x(self.word.rd()));
        let bytes = self.ir.apply(op::Broadcast, BYTES, byte);
        self.ir.apply(op::StoreMasked(0), BYTES, (to, mask, bytes));
        self.advance(self.word.rd(), step);
    }
}
