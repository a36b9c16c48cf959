//! The copies and fills of FEAT_MOPS, with the registers as the architecture's option B has them.
//!
//! Each is three instructions. The prologue only chooses the direction. The main one moves up to 16
//! bytes and branches to itself until none are left, so a fault or a signal can stop it anywhere,
//! with its progress in its registers. That leaves the epilogue nothing to do.
//!
//! A step of a copy never stores across a page boundary. A store that faulted halfway could have
//! overwritten part of an overlapping source, which the step would then read again.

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
const STEP_BYTES: u64 = Size::Q128.bytes() as u64;
const SMALLEST_PAGE: u64 = 4096;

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

    /// Takes this step's bytes off the count, which are at most `room`. Returns their number, and
    /// their mask.
    fn take_step(&mut self, room: Int) -> (Int, Vector) {
        let count = self.x(self.word.rn());
        // A count that no prologue has saturated may look negative. Moving its top bit down by one
        // leaves it large and makes it positive.
        let halved = self.modified(Type::I64, count, Shift::Lsr, 1);
        let low = self.masked(count, i64::MAX as u64);
        let top = self.masked(halved, 1 << 62);
        let positive = self.ir.apply(op::Or(PLAIN), Type::I64, (low, top));
        let bytes = self.lesser(positive, room);
        let rest = self.ir.apply(op::Sub(PLAIN), Type::I64, (count, bytes));
        self.set_x(self.word.rn(), Type::I64, rest);
        self.target = self.ir.copy(rest);
        let numbers = self.ir.vector(u128::from_le_bytes(std::array::from_fn(|byte| byte as u8)));
        let all = self.ir.apply(op::Broadcast, BYTES, bytes);
        (bytes, self.ir.apply(op::VectorCompare(Comparison::Greater), BYTES, (all, numbers)))
    }

    /// The bytes from an address to the end of its page, or a whole step's if that is less.
    fn room_in_page(&mut self, address: Int) -> Int {
        let (last, most) = (self.ir.int(SMALLEST_PAGE - 1), self.ir.int(STEP_BYTES));
        let beyond_first = self.ir.apply(op::AndNot(PLAIN), Type::I64, (last, address));
        let room = self.plus(beyond_first, 1);
        self.lesser(room, most)
    }

    fn copy_step(&mut self, may_go_backward: bool) {
        let back_if_asked = op::Select(Condition::Pl, Alternative::Negate);
        let mut position = self.x(self.word.rd());
        if may_go_backward {
            // The room before an address is the room after its negation.
            position = self.ir.apply(back_if_asked, Type::I64, (position, position));
        }
        let room = self.room_in_page(position);
        let (mut step, mask) = self.take_step(room);
        let mut start = Int::ZERO;
        if may_go_backward {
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
        let room = self.ir.int(STEP_BYTES);
        let (step, mask) = self.take_step(room);
        let (byte, to) = (self.x(self.word.rm()), self.x(self.word.rd()));
        let bytes = self.ir.apply(op::Broadcast, BYTES, byte);
        self.ir.apply(op::StoreMasked(0), BYTES, (to, mask, bytes));
        self.advance(self.word.rd(), step);
    }
}
