//! Lowers the ways out of a region: linked branches, lookups, calls, returns and traps.
//!
//! A guest call is a host call and a guest return a host return, so the host's predictor sees both.
//! The code after the call checks that the guest really meant to return there.

use super::conditions::HostTest;
use super::operands::immediate;
use super::{Emitter, Placed};
use crate::host::context::{Context, LookupEntry};
use crate::host::x64::encode::Gpr;
use crate::host::x64::encode::integer::*;
use crate::host::x64::registers::{SCRATCH, context_field};
use crate::ir::{Detail, GuestReg, Mode, Modifier, Opcode, Size, Trap, Value};
use crate::regalloc::Location;

impl Emitter<'_> {
    pub(super) fn leave(&mut self, placed: &Placed) {
        let Placed { op, args: [target, ..], .. } = *placed;
        let branch = if op.opcode == Opcode::Call { Branch::Call } else { Branch::Always };
        match op.opcode {
            Opcode::Jump => {}
            Opcode::Return => self.asm.fixed(RET),
            Opcode::Trap => {
                self.load(Size::D64, SCRATCH, target);
                self.trap(op.detail());
            }
            _ if op.args[0].is_constant() => self.linked_branch(branch, op.args[0]),
            _ => self.looked_up_branch(branch),
        }
        if op.opcode == Opcode::Call {
            self.check_return(op.args[1]);
        }
    }

    /// The pc is in rax.
    pub(super) fn trap(&mut self, trap: Trap) {
        if trap == Trap::SwitchMode {
            return self.asm.unary(JMP, Size::S32, context_field!(routines.switch_mode));
        }
        self.asm.unary_imm(MOV_IMM, Size::D64, context_field!(trap), trap.pack() as i32);
        self.asm.unary(JMP, Size::S32, context_field!(routines.trap));
    }

    pub(super) fn exit_on(&mut self, test: HostTest, target: Value) {
        if test.unordered.is_none() {
            return self.linked_branch(Branch::If(test.cc), target);
        }
        let stays = self.asm.label();
        self.jump_on(test.inverse(), stays);
        self.linked_branch(Branch::Always, target);
        self.asm.bind(stays);
    }

    pub(super) fn linked_branch(&mut self, branch: Branch, target: Value) {
        let stub = self.cold(|cold| {
            cold.load(Size::D64, SCRATCH, Location::Constant(target));
            cold.asm.unary(JMP, Size::S32, context_field!(routines.unlinked));
        });
        let field = self.asm.patchable_branch(branch, stub);
        self.links.push((
            field,
            stub,
            self.region.target(target).expect("a linked target is a constant"),
        ));
    }

    /// Goes to the address in rax. Each site has its own host branch, and so its own prediction.
    fn looked_up_branch(&mut self, branch: Branch) {
        // An entry is 16 bytes, and instructions are 4 bytes apart.
        const ENTRY_SCALE: u8 = 2;
        const _: () = assert!(Context::LOOKUP_ENTRIES * 4 == 1 << u16::BITS);
        let (form, back) = (if branch == Branch::Call { CALL } else { JMP }, self.asm.label());
        let missed = self.cold(|cold| {
            cold.asm.unary(form, Size::S32, context_field!(routines.missed));
            if branch == Branch::Call {
                cold.asm.jump(back);
            }
        });
        if self.region.mode != Mode::DEFAULT {
            self.asm.alu(Alu::Xor, Size::D64, SCRATCH, context_field!(key_bits));
        }
        // No resident is in rdx.
        let entry = context_field!(lookup).indexed(Gpr::RDX, ENTRY_SCALE);
        self.asm.op(MOVZX_WORD, Size::S32, Gpr::RDX, SCRATCH);
        self.asm.alu(Alu::Cmp, Size::D64, SCRATCH, entry);
        self.asm.jump_if(Cc::Ne, missed);
        self.asm.unary(
            form,
            Size::S32,
            entry.offset(std::mem::offset_of!(LookupEntry, code) as i32),
        );
        self.asm.bind(back);
    }

    fn check_return(&mut self, expected: Value) {
        let link = self
            .convention
            .register_of(GuestReg::LINK)
            .map_or(Location::Home(GuestReg::LINK), Location::Reg);
        let mut expected = Location::Constant(expected);
        if self.int_at(expected).and_then(|bits| immediate(Size::D64, bits)).is_none() {
            self.load(Size::D64, SCRATCH, expected);
            expected = Location::Reg(SCRATCH.into());
        }
        self.compare(Size::D64, link, expected, Modifier::NONE);
        let mismatch = match self.mismatch {
            Some(label) => label,
            None => self
                .cold(|cold| cold.asm.unary(JMP, Size::S32, context_field!(routines.mismatched))),
        };
        self.mismatch = Some(mismatch);
        self.asm.jump_if(Cc::Ne, mismatch);
    }
}
