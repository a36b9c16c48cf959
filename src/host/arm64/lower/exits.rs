//! Lowers the ways out of a region: linked branches, lookups, calls, returns and traps.
//!
//! A guest call is a host call and a guest return a host return, so the host's predictor sees both.
//! A call pushes the guest's and the host's return addresses, and a return goes to the second only
//! if x30 is the first.
//!
//! A link is always a `b` or a `bl`: of all branches, the architecture lets only those change while
//! they may be running.

use std::mem::offset_of;

use super::{Emitter, Placed};
use crate::host::arm64::assembler::{Label, Test, emit};
use crate::host::arm64::registers::{SCRATCH, at};
use crate::host::code::{Symbol, Votes};
use crate::host::context::LookupEntry;
use crate::ir::{Detail, GuestReg, Mode, Opcode, Trap, Value};
use crate::regalloc::Location;

/// Instructions are 4 bytes apart, and the entries of a lookup table 16.
pub const ENTRY_SCALE: u32 = 2;
pub const ENTRY_KEY: u32 = at!(lookup) + offset_of!(LookupEntry, key) as u32;
pub const ENTRY_CODE: u32 = at!(lookup) + offset_of!(LookupEntry, code) as u32;
// The table comes last in the context. dynasm would panic on an offset that `ldr` cannot hold.
const _: () = assert!(ENTRY_CODE < 4096 * size_of::<u64>() as u32);

impl Emitter<'_> {
    /// Where the guest's x30 is between regions.
    pub(super) fn link_location(&self) -> Location {
        self.convention
            .register_of(GuestReg::LINK)
            .map_or(Location::Home(GuestReg::LINK), Location::Reg)
    }

    /// `in_link` is the constant that the guest's x30 is known to hold, if any.
    pub(super) fn leave(&mut self, placed: &Placed, in_link: Option<Value>) {
        let Placed { op, args: [target, ..], .. } = *placed;
        match op.opcode {
            Opcode::Jump => {}
            Opcode::Return => self.guest_return(),
            Opcode::Trap => {
                self.load(SCRATCH[0].into(), target);
                self.trap(op.detail());
            }
            Opcode::Exit if op.args[0].is_constant() => self.linked_jump(op.args[0]),
            Opcode::Exit => {
                self.look_up();
                emit!(self.asm; br x17);
            }
            _ => {
                let expected = op.args[1];
                let expected = if in_link == Some(expected) {
                    self.link_location()
                } else {
                    Location::Constant(expected)
                };
                self.guest_call(op.args[0], expected);
            }
        }
    }

    /// The pc is in x16.
    pub(super) fn trap(&mut self, trap: Trap) {
        if trap == Trap::SwitchMode {
            return emit!(self.asm; ldr x17, [context, at!(routines.switch_mode)]; br x17);
        }
        self.load_int(SCRATCH[1], trap.pack().into());
        emit!(self.asm
            ; str x17, [context, at!(trap)]
            ; ldr x17, [context, at!(routines.trap)]
            ; br x17
        );
    }

    pub(super) fn linked_jump(&mut self, target: Value) {
        let stub = self.cold(|cold| cold.stub(target));
        self.link(stub, target);
        self.asm.jump(stub);
    }

    pub(super) fn exit_if(&mut self, test: Test, target: Value) {
        let exit = self.cold(|cold| {
            let stub = cold.asm.label();
            cold.link(stub, target);
            cold.asm.jump(stub);
            cold.asm.bind(stub);
            cold.stub(target);
        });
        self.asm.jump_if(test, exit);
    }

    /// Makes the next instruction a link.
    fn link(&mut self, stub: Label, target: Value) {
        let target = self.region.target(target).expect("a linked target is a constant");
        self.links.push((self.asm.position(), stub, target));
    }

    fn stub(&mut self, target: Value) {
        self.load(SCRATCH[0].into(), Location::Constant(target));
        emit!(self.asm; ldr x17, [context, at!(routines.unlinked)]; br x17);
    }

    /// Finds the code for the address in x16, and leaves it in x17. Each site has its own branch,
    /// and so its own prediction.
    fn look_up(&mut self) {
        if self.region.is_stencil {
            self.vote();
        }
        let found = self.asm.label();
        let missed = self.cold(|cold| {
            emit!(cold.asm; ldr x17, [context, at!(routines.missed)]);
            cold.asm.jump(found);
        });
        if self.region.mode != Mode::DEFAULT {
            emit!(self.asm; ldr x17, [context, at!(key_bits)]; eor x16, x16, x17);
        }
        emit!(self.asm
            ; ldr x17, [context, at!(lookup_size.index_bits)]
            ; and x17, x17, x16
            ; add x17, context, x17, lsl ENTRY_SCALE
            ; ldr x30, [x17, ENTRY_KEY]
            ; ldr x17, [x17, ENTRY_CODE]
            ; eor x30, x30, x16
        );
        self.asm.jump_if(Test::nonzero(SCRATCH[2]), missed);
        self.asm.bind(found);
    }

    /// Votes for the target in x16. Uses x17 and x30.
    fn vote(&mut self) {
        const CANDIDATE: u32 = Votes::Candidate.offset();
        const LEAD: u32 = Votes::Lead.offset();
        const RUNS: u32 = Votes::Runs.offset();
        let [elected, gains, done] = [(); 3].map(|()| self.asm.label());
        self.asm.page_of(SCRATCH[1], Symbol::Votes(self.region.entry));
        emit!(self.asm
            ; add x17, x17, 0
            ; ldr w30, [x17, RUNS]
            ; add w30, w30, 1
            ; str w30, [x17, RUNS]
            ; ldr w30, [x17, CANDIDATE]
            ; eor w30, w30, w16
        );
        self.asm.jump_near_if(Test::nonzero(SCRATCH[2]).inverse(), gains);
        emit!(self.asm; ldr w30, [x17, LEAD]);
        self.asm.jump_near_if(Test::nonzero(SCRATCH[2]).inverse(), elected);
        emit!(self.asm; sub w30, w30, 1);
        self.asm.jump(done);
        self.asm.bind(elected);
        emit!(self.asm; str w16, [x17, CANDIDATE]);
        self.asm.bind(gains);
        emit!(self.asm; ldr w30, [x17, LEAD]; add w30, w30, 1);
        self.asm.bind(done);
        emit!(self.asm; str w30, [x17, LEAD]);
    }

    fn guest_call(&mut self, target: Value, expected: Location) {
        let (expected, back) = (self.register(expected, SCRATCH[1]), self.asm.label());
        self.asm.address_of(SCRATCH[2], back);
        emit!(self.asm; stp X(expected), x30, [sp, -16]!);
        if target.is_constant() {
            let stub = self.cold(|cold| cold.stub(target));
            self.link(stub, target);
            self.asm.call(stub);
        } else {
            self.look_up();
            emit!(self.asm; blr x17);
        }
        self.asm.bind(back);
    }

    fn guest_return(&mut self) {
        let mismatch = match self.mismatch {
            Some(label) => label,
            // A `ret` keeps the predictor's stack as deep as ours.
            None => self.cold(
                |cold| emit!(cold.asm; ldr x17, [context, at!(routines.mismatched)]; ret x17),
            ),
        };
        self.mismatch = Some(mismatch);
        let link = self.register(self.link_location(), SCRATCH[1]);
        emit!(self.asm; ldp x16, x30, [sp], 16; eor x16, x16, X(link));
        self.asm.jump_if(Test::nonzero(SCRATCH[0]), mismatch);
        emit!(self.asm; ret);
    }
}
