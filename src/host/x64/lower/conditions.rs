//! Arm's conditions as tests of EFLAGS, and the ways between EFLAGS and the flags' home.
//!
//! The home holds what `lahf; seto al` gives after a subtraction, whose carry is the inverse of
//! Arm's.

use super::Emitter;
use crate::host::x64::encode::integer::*;
use crate::host::x64::encode::{Label, Mem};
use crate::host::x64::flags_word::{self, home_form};
use crate::host::x64::registers::{SCRATCH, context_field};
use crate::ir::{Condition, FlagsForm, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostTest {
    pub cc: Cc,
    /// Set if `cc` is wrong after an unordered compare, which the parity flag shows. It is then the
    /// right answer for that case.
    pub unordered: Option<bool>,
}

impl HostTest {
    pub fn new(condition: Condition, form: FlagsForm) -> Self {
        use Condition::{Cs, Eq, Ge, Gt, Hi, Pl, Vs};
        use FlagsForm::*;
        let (cc, unordered) = match (condition, form) {
            (Eq, Float) => (Cc::E, Some(false)),
            (Cs | Pl, Float) => (Cc::Ae, Some(true)),
            (Vs, Float) => (Cc::P, None),
            (Hi, Float) => (Cc::A, Some(true)),
            (Ge, Float) => (Cc::Ae, None),
            (Gt, Float) => (Cc::A, None),
            (Eq, _) => (Cc::E, None),
            (Cs, Subtract) => (Cc::Ae, None),
            (Cs, _) => (Cc::B, None),
            (Pl, _) => (Cc::Ns, None),
            (Vs, _) | (Hi, Logic) => (Cc::O, None),
            // x86 has no such test after an addition, so the flags pass inverts the carry first.
            (Hi, _) => (Cc::A, None),
            (Ge, _) => (Cc::Ge, None),
            (Gt, _) => (Cc::G, None),
            _ => return Self::new(condition.inverse(), form).inverse(),
        };
        Self { cc, unordered }
    }

    pub fn inverse(self) -> Self {
        Self { cc: self.cc.inverse(), unordered: self.unordered.map(|holds| !holds) }
    }
}

impl From<Cc> for HostTest {
    fn from(cc: Cc) -> Self {
        Self { cc, unordered: None }
    }
}

impl Emitter<'_> {
    /// Jumps if the guest's condition holds of flags in this form. Changes no register or flag.
    pub(super) fn jump_if_holds(&mut self, condition: Condition, form: FlagsForm, target: Label) {
        self.jump_on(HostTest::new(condition, form), target);
    }

    pub(super) fn jump_on(&mut self, test: HostTest, target: Label) {
        let passed = (test.unordered == Some(false)).then(|| self.asm.label());
        match passed {
            Some(passed) => self.asm.short_branch(Branch::If(Cc::P), passed),
            None if test.unordered.is_some() => self.asm.jump_if(Cc::P, target),
            None => {}
        }
        self.asm.jump_if(test.cc, target);
        passed.inspect(|passed| self.asm.bind(*passed));
    }

    /// Sets EFLAGS, in `FlagsForm::Subtract`, to these four bits. Uses rax.
    pub(super) fn set_flags(&mut self, nzcv: u8) {
        match flags_word::addends_for(nzcv) {
            Some((first, second)) => {
                self.asm.mov_imm(SCRATCH, first.cast_unsigned().into());
                self.asm.alu_imm(Alu::Add, Size::S32, SCRATCH, second);
            }
            None => {
                self.asm.mov_imm(SCRATCH, home_form(nzcv));
                self.unpack_flags();
            }
        }
    }

    /// Turns EFLAGS from `FlagsForm::Float` into `FlagsForm::Subtract`. Uses rax.
    pub(super) fn normalize_float_flags(&mut self) {
        self.pack_flags(FlagsForm::Float);
        self.unpack_flags();
    }

    /// Stores the two bytes apart, since Intel's cores take a whole cycle to merge ah into eax.
    pub(super) fn save_flags(&mut self, form: FlagsForm) {
        let home = context_field!(flags);
        if form == FlagsForm::Float {
            self.pack_flags(form);
            return self.asm.op(MOV_STORE, Size::S32, SCRATCH, home);
        }
        self.lahf(form);
        self.asm.store_ah(home.offset(1));
        self.asm.setcc(Cc::O, home);
    }

    /// Loads the two bytes apart too, since one load could not be forwarded from two stores.
    pub(super) fn restore_flags(&mut self) {
        let home = context_field!(flags);
        self.asm.op(MOVZX_BYTE, Size::S32, SCRATCH, home);
        self.asm.load_ah(home.offset(1));
        self.unpack_flags();
    }

    /// Puts the flags in ax as their home has them, and leaves EFLAGS as they were.
    pub(super) fn pack_flags(&mut self, form: FlagsForm) {
        if form == FlagsForm::Float {
            let outcomes = [
                (Cc::B, flags_word::LESS),
                (Cc::E, flags_word::EQUAL),
                (Cc::P, flags_word::UNORDERED),
            ];
            let words = outcomes
                .iter()
                .rev()
                .fold(0, |words, (_, nzcv)| words << 32 | u128::from(home_form(*nzcv)));
            let table: Mem = self.asm.literal(words);
            self.asm.mov_imm(SCRATCH, home_form(flags_word::GREATER));
            for (index, (cc, _)) in (0..).zip(outcomes) {
                self.asm.cmov(cc, Size::S32, SCRATCH, table.offset(4 * index));
            }
            return;
        }
        self.lahf(form);
        self.asm.setcc(Cc::O, SCRATCH);
    }

    /// Copies the flags to ah, with the carry as a subtraction would have it.
    fn lahf(&mut self, form: FlagsForm) {
        let inverts_carry = form != FlagsForm::Subtract;
        if inverts_carry {
            self.asm.fixed(CMC);
        }
        self.asm.fixed(LAHF);
        if inverts_carry {
            self.asm.fixed(CMC);
        }
    }

    /// The inverse of [`Self::pack_flags`], to `FlagsForm::Subtract`.
    pub(super) fn unpack_flags(&mut self) {
        self.asm.alu_imm(Alu::Add, Size::B8, SCRATCH, i8::MAX.into());
        self.asm.fixed(SAHF);
    }
}
