//! Lowers the operations that set or read the flags.

use super::conditions::HostTest;
use super::operands::{Source, gpr, numbers};
use super::{Emitter, Needs, Placed};
use crate::host::x64::encode::integer::*;
use crate::host::x64::encode::{Gpr, Mem, Rm};
use crate::host::x64::flags_word::{CARRY, HOME_BITS, home_form};
use crate::host::x64::registers::{SCRATCH, context_field};
use crate::ir::eval::NZCV_SHIFT;
use crate::ir::{Alternative, Condition, Effects, FlagsForm, Modifier, Op, Opcode, Size};
use crate::regalloc::{Constraints, Location, Operands};

pub fn needs(op: &Op) -> Needs {
    use Opcode::*;
    let both = Operands::FIRST | Operands::SECOND;
    let reuses =
        if op.has(Effects::COMMUTES) || op.opcode == Select { both } else { Operands::FIRST };
    let mut constraints =
        Constraints { constants: numbers(op), memory: both, reuses, ..Constraints::PLAIN };
    if op.result.is_none() {
        constraints.constants &= Operands::SECOND;
    } else if op.opcode == Select && op.flags_form() == FlagsForm::Float {
        constraints.apart = both;
    }
    Needs { constraints, clobbers_flags: matches!(op.opcode, AddCarry | SubCarry | ReadFlags) }
}

impl Emitter<'_> {
    pub(super) fn lower_flags(&mut self, placed: &Placed) {
        use Opcode::*;
        let Placed { op, args: [first, second, _], .. } = *placed;
        let size = op.ty.width();
        match op.opcode {
            Compare => self.compare(size, first, second, op.modifier()),
            CompareNegated => self.compare_negated(size, first, second, op.modifier()),
            Test => self.test(size, first, second, op.modifier()),
            AddFlags => self.two_address(Alu::Add, placed),
            SubFlags => self.two_address(Alu::Sub, placed),
            AndFlags => self.two_address(Alu::And, placed),
            AddCarry | AddCarryFlags | SubCarry | SubCarryFlags => {
                let subtracts = matches!(op.opcode, SubCarry | SubCarryFlags);
                if subtracts != (op.flags_form() == FlagsForm::Subtract) {
                    self.asm.fixed(CMC);
                }
                self.two_address(if subtracts { Alu::Sbb } else { Alu::Adc }, placed);
            }
            CompareIf | CompareNegatedIf => self.compare_if(placed),
            Select => self.select(placed),
            ReadFlags => {
                let (result, bits) = (gpr(placed.result), self.asm.literal(HOME_BITS.into()));
                self.pack_flags(op.flags_form());
                self.asm.bmi(PEXT, Size::S32, result, bits, SCRATCH);
                self.asm.alu_imm(Alu::Xor, Size::S32, result, CARRY.into());
                self.asm.unary_imm8(SHL, Size::S32, result, NZCV_SHIFT as u8);
            }
            WriteFlags => {
                let word = self.rm(first);
                self.write_flags(word);
            }
            SaveFlags => self.save_flags(op.flags_form()),
            SaveKnownFlags => self.asm.unary_imm(
                MOV_IMM,
                Size::S32,
                context_field!(flags),
                home_form(op.detail()) as i32,
            ),
            RestoreFlags => self.restore_flags(),
            InvertCarry => self.asm.fixed(CMC),
            other => unreachable!("{other:?} is not a flags operation"),
        }
    }

    /// Sets EFLAGS, in `FlagsForm::Subtract`, from a word as `msr` takes it.
    pub(super) fn write_flags(&mut self, word: Rm) {
        let bits = self.asm.literal(HOME_BITS.into());
        self.asm.rorx(Size::S32, SCRATCH, word, NZCV_SHIFT as u8);
        self.asm.alu_imm(Alu::Xor, Size::S32, SCRATCH, CARRY.into());
        self.asm.bmi(PDEP, Size::S32, SCRATCH, bits, SCRATCH);
        self.unpack_flags();
    }

    fn modified_source(&mut self, size: Size, location: Location, modifier: Modifier) -> Source {
        if modifier == Modifier::NONE {
            self.int_source(size, location)
        } else {
            self.modified_register(size, location, modifier).into()
        }
    }

    pub(super) fn compare(
        &mut self,
        size: Size,
        first: Location,
        second: Location,
        modifier: Modifier,
    ) {
        match (self.rm(first), self.modified_source(size, second, modifier)) {
            (Rm::Reg(_), Source::Immediate(0)) => self.asm.op(TEST, size, gpr(first), gpr(first)),
            (first, Source::Immediate(immediate)) => {
                self.asm.alu_imm(Alu::Cmp, size, first, immediate)
            }
            (Rm::Mem(first), Source::Rm(Rm::Reg(second))) => {
                self.asm.alu_reversed(Alu::Cmp, size, first, Gpr(second))
            }
            (_, Source::Rm(second)) => {
                let first = self.in_register(size, first, SCRATCH);
                self.asm.alu(Alu::Cmp, size, first, second);
            }
        }
    }

    fn compare_negated(
        &mut self,
        size: Size,
        first: Location,
        second: Location,
        modifier: Modifier,
    ) {
        self.modify(size, SCRATCH, second, modifier);
        let first = self.rm(first);
        self.asm.alu(Alu::Add, size, SCRATCH, first);
    }

    fn test(&mut self, size: Size, first: Location, second: Location, modifier: Modifier) {
        let first = self.rm(first);
        match self.int_at(second).map(|mask| self.constant_source(size, mask)) {
            Some(Source::Immediate(mask @ 0..=0x7f)) => {
                self.asm.unary_imm(TEST_IMM, Size::B8, first, mask)
            }
            Some(Source::Immediate(mask)) => self.asm.unary_imm(TEST_IMM, size, first, mask),
            _ => {
                let second = self.modified_register(size, second, modifier);
                self.asm.op(TEST, size, second, first);
            }
        }
    }

    fn compare_if(&mut self, placed: &Placed) {
        let Placed { op, args: [first, second, _], .. } = *placed;
        let (condition, nzcv): (Condition, u8) = op.detail();
        let (holds, done) = (self.asm.label(), self.asm.label());
        self.jump_if_holds(condition, op.flags_form(), holds);
        self.set_flags(nzcv);
        self.asm.short_branch(Branch::Always, done);
        self.asm.bind(holds);
        if op.opcode == Opcode::CompareIf {
            self.compare(op.ty.width(), first, second, Modifier::NONE);
        } else {
            self.compare_negated(op.ty.width(), first, second, Modifier::NONE);
            self.asm.fixed(CMC);
        }
        self.asm.bind(done);
    }

    fn select(&mut self, placed: &Placed) {
        let Placed { op, result, args: [first, second, _] } = *placed;
        let (size, reg) = (op.ty.width(), gpr(result));
        let (condition, alternative): (Condition, Alternative) = op.detail();
        let test = HostTest::new(condition, op.flags_form());
        let constant = self.int_at(second).map(|bits| alternative.apply(bits) & size.mask());
        if let (Some(chosen @ (0 | 1)), Some(other), None) =
            (self.int_at(first), constant, test.unordered)
            && other == chosen ^ 1
        {
            self.asm.setcc(if chosen == 1 { test.cc } else { test.cc.inverse() }, SCRATCH);
            return self.asm.op(MOVZX_BYTE, Size::S32, reg, SCRATCH);
        }
        let second = match alternative {
            Alternative::Same => second,
            _ => {
                let target = if first == result { SCRATCH } else { reg };
                match constant {
                    Some(bits) => self.asm.mov_imm(target, bits),
                    None => self.apply_alternative(size, alternative, target, second),
                }
                Location::Reg(target.into())
            }
        };
        // An unordered compare adds a second conditional move, so the operand that it selects must
        // be the one that is moved. That operand must not be in the result's register.
        let swaps = test.unordered.map_or(first == result, |holds| !holds);
        let (test, kept, mut moved) =
            if swaps { (test.inverse(), first, second) } else { (test, second, first) };
        if moved == result && kept != result {
            self.asm.op(MOV, size, SCRATCH, reg);
            moved = Location::Reg(SCRATCH.into());
        }
        self.load(size, reg, kept);
        let moved = self.rm(moved);
        self.asm.cmov(test.cc, size, reg, moved);
        if test.unordered.is_some() {
            self.asm.cmov(Cc::P, size, reg, moved);
        }
    }

    /// Leaves the flags alone.
    fn apply_alternative(
        &mut self,
        size: Size,
        alternative: Alternative,
        target: Gpr,
        from: Location,
    ) {
        let mut base = target;
        if alternative == Alternative::Increment {
            base = self.in_register(size, from, target);
        } else {
            self.load(size, target, from);
            self.asm.unary(NOT, size, target);
        }
        if alternative != Alternative::Invert {
            self.asm.op(LEA, size, target, Mem::at(base, 1));
        }
    }
}
