//! Lowers the ways out of a region: linked branches, lookups, calls, returns and traps.
//!
//! A guest call is a host call and a guest return a host return, so the host's predictor sees both.
//! The code after the call checks that the guest really meant to return there.

use super::conditions::HostTest;
use super::operands::immediate;
use super::{Emitter, Placed};
use crate::host::code::{Symbol, Votes};
use crate::host::context::LookupEntry;
use crate::host::x64::encode::integer::*;
use crate::host::x64::encode::{Base, Gpr, Mem};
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
        let (form, back) = (if branch == Branch::Call { CALL } else { JMP }, self.asm.label());
        let missed = self.cold(|cold| {
            cold.asm.unary(form, Size::S32, context_field!(routines.missed));
            if branch == Branch::Call {
                cold.asm.jump(back);
            }
        });
        if self.region.is_stencil {
            self.vote();
        }
        if self.region.mode != Mode::DEFAULT {
            self.asm.alu(Alu::Xor, Size::D64, SCRATCH, context_field!(key_bits));
        }
        // No resident is in rdx.
        let entry = context_field!(lookup).indexed(Gpr::RDX, ENTRY_SCALE);
        self.asm.op(MOV, Size::S32, Gpr::RDX, SCRATCH);
        self.asm.alu(Alu::And, Size::S32, Gpr::RDX, context_field!(lookup_size.index_bits));
        self.asm.alu(Alu::Cmp, Size::D64, SCRATCH, entry);
        self.asm.jump_if(Cc::Ne, missed);
        self.asm.unary(
            form,
            Size::S32,
            entry.offset(std::mem::offset_of!(LookupEntry, code) as i32),
        );
        self.asm.bind(back);
    }

    /// Votes for the target in rax. Uses rdx.
    fn vote(&mut self) {
        let field = |field: Votes| Mem::at(Gpr::RDX, field.offset() as i32);
        let (gains, done) = (self.asm.label(), self.asm.label());
        let votes = Mem::based(Base::Symbol(Symbol::Votes(self.region.entry)));
        self.asm.op(LEA, Size::D64, Gpr::RDX, votes);
        self.asm.unary(INC, Size::S32, field(Votes::Runs));
        self.asm.alu(Alu::Cmp, Size::S32, SCRATCH, field(Votes::Candidate));
        self.asm.short_branch(Branch::If(Cc::E), gains);
        self.asm.alu_imm(Alu::Sub, Size::S32, field(Votes::Lead), 1);
        self.asm.short_branch(Branch::If(Cc::Ae), done);
        self.asm.op(MOV_STORE, Size::S32, SCRATCH, field(Votes::Candidate));
        self.asm.unary(INC, Size::S32, field(Votes::Lead));
        self.asm.bind(gains);
        self.asm.unary(INC, Size::S32, field(Votes::Lead));
        self.asm.bind(done);
    }

    /// `other` may be a constant of any size, which then passes through rax.
    pub(super) fn compare_with_constant(&mut self, size: Size, value: Location, other: Location) {
        let fits = self.int_at(other).and_then(|bits| immediate(size, bits)).is_some();
        if fits || !matches!(other, Location::Constant(_)) {
            return self.compare(size, value, other, Modifier::NONE);
        }
        self.load(size, SCRATCH, other);
        self.compare(size, value, Location::Reg(SCRATCH.into()), Modifier::NONE);
    }

    fn check_return(&mut self, expected: Value) {
        let link = self
            .convention
            .register_of(GuestReg::LINK)
            .map_or(Location::Home(GuestReg::LINK), Location::Reg);
        self.compare_with_constant(Size::D64, link, Location::Constant(expected));
        let mismatch = match self.mismatch {
            Some(label) => label,
            None => self
                .cold(|cold| cold.asm.unary(JMP, Size::S32, context_field!(routines.mismatched))),
        };
        self.mismatch = Some(mismatch);
        self.asm.jump_if(Cc::Ne, mismatch);
    }
}
