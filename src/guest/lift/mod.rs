//! Lifts one guest instruction to IR. The files are named after the Arm manual's encoding classes,
//! and each has its rows of the table of encodings above the lifters that they call.

mod atomic;
mod authentication;
mod branch;
mod checks;
mod flags;
mod float;
mod immediate;
mod load_store;
mod memory_copy;
mod mnemonic;
mod register;
mod routines;
mod short_sequences;
mod simd;
mod sve;
mod system;
pub(super) mod table;
#[cfg(test)]
mod tests;
mod unallocated;

pub(super) use self::checks::guard_word;
use self::mnemonic::Mnemonic;
pub use self::routines::{System, execute};
pub use self::sve::known::{Facts, Knowledge};
use self::table::{encodings, routine_rows};
use super::branch::Test;
use super::encoding::{Instruction, Row};
use super::model::{CpuModel, Feature};
use super::word::{Field, Word, field};
use crate::address::GuestAddr;
use crate::ir::lanes::Sign;
use crate::ir::typed::{Int, TypedBuilder, Vector, op};
use crate::ir::{Alternative, Builder, Condition, Modifier, Op, Shift, Trap, Type, Value};

/// The word is not an instruction of this CPU, at this privilege.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Undefined;

type Lifted = Result<(), Undefined>;
/// The new value of Vd.
type Computed = Result<Vector, Undefined>;

const UNDEFINED: Lifted = Err(Undefined);

fn defined_if(condition: bool) -> Lifted {
    if condition { Ok(()) } else { UNDEFINED }
}

/// What the lifter of a row may return.
trait Outcome {
    fn finish(self, lifter: &mut Lifter) -> Lifted;
}

impl Outcome for () {
    fn finish(self, _: &mut Lifter) -> Lifted {
        Ok(())
    }
}

impl Outcome for Vector {
    fn finish(self, lifter: &mut Lifter) -> Lifted {
        lifter.set_v(lifter.word.rd(), self);
        Ok(())
    }
}

impl<T: Outcome> Outcome for Result<T, Undefined> {
    fn finish(self, lifter: &mut Lifter) -> Lifted {
        self?.finish(lifter)
    }
}

/// These lift the instruction that the builder has begun. Its flow says which of them to call. A
/// direct jump or call needs none: discovery ends the block, and links a call's return address.
impl Instruction {
    /// Lifts and ends an instruction that is no branch. If it needs the engine, returns the trap
    /// and the pc that the block must end with.
    pub fn lift(
        self,
        ir: &mut Builder,
        cpu: &CpuModel,
        pc: GuestAddr,
    ) -> Option<(Trap, GuestAddr)> {
        let mut lifter = Lifter::new(ir, cpu, pc, self);
        let (lifted, trap) = (lifter.lift_row(), lifter.trap);
        Self::finish(ir, pc, lifted, trap)
    }

    #[inline]
    fn finish(
        ir: &mut Builder,
        pc: GuestAddr,
        lifted: Lifted,
        trap: Option<(Trap, GuestAddr)>,
    ) -> Option<(Trap, GuestAddr)> {
        let trap = match lifted {
            Ok(()) => trap,
            Err(Undefined) => {
                ir.abandon_instruction();
                Some((Trap::Undefined, pc))
            }
        };
        ir.end_instruction();
        trap
    }

    /// Lifts and ends a conditional branch. Returns the operation that ends the block, and whether
    /// the branch is taken when that operation's test fails.
    pub fn test(self, ir: &mut Builder, cpu: &CpuModel, pc: GuestAddr, test: Test) -> (Op, bool) {
        let branch = Lifter::new(ir, cpu, pc, self).test(test);
        ir.end_instruction();
        branch
    }

    /// Gives the target of an indirect branch. The caller ends the instruction, after it has set
    /// x30 if this is a call.
    pub fn target(self, ir: &mut Builder, cpu: &CpuModel, pc: GuestAddr) -> Value {
        let mut lifter = Lifter::new(ir, cpu, pc, self);
        let lifted = lifter.lift_row();
        debug_assert!(lifted.is_ok(), "the row of a branch has no reserved values");
        lifter.target.into()
    }
}

/// The context of the instruction being lifted.
struct Lifter<'a> {
    ir: TypedBuilder<'a>,
    cpu: &'a CpuModel,
    pc: GuestAddr,
    word: Word,
    row: &'static Row,
    /// Set by an instruction that needs the engine: the trap, and the pc that the engine is to see.
    trap: Option<(Trap, GuestAddr)>,
    /// Set by an indirect branch to its target, and by an instruction that repeats to its count.
    target: Int,
    /// Only in the fast copy of a loop.
    knowledge: Option<&'a mut Knowledge>,
}

impl<'a> Lifter<'a> {
    const ZERO_REGISTER: u32 = 31;

    #[inline]
    fn new(
        ir: &'a mut Builder,
        cpu: &'a CpuModel,
        pc: GuestAddr,
        Instruction { word, row }: Instruction,
    ) -> Self {
        Self { ir: ir.typed(), cpu, pc, word, row, trap: None, target: Int::ZERO, knowledge: None }
    }

    fn lift_row(&mut self) -> Lifted {
        if self.cpu.checks.variant() != 0 {
            return self.lift_with_checks();
        }
        table::lift(self, self.row)
    }

    /// The width that `sf` gives.
    fn integer_type(&self) -> Type {
        if self.word.has(field::SF) { Type::I64 } else { Type::I32 }
    }

    fn modified(&mut self, ty: Type, value: Int, shift: Shift, amount: u32) -> Int {
        match Modifier::new(shift, amount) {
            Modifier::NONE => value,
            modifier => self.ir.apply(op::Modify(modifier), ty, value),
        }
    }

    /// The 64-bit sum of a value and a constant.
    fn plus(&mut self, value: Int, addend: i64) -> Int {
        let addend = self.ir.int(addend as u64);
        self.ir.apply(op::Add(Modifier::NONE), Type::I64, (value, addend))
    }

    fn masked(&mut self, value: Int, mask: u64) -> Int {
        let mask = self.ir.int(mask);
        self.ir.apply(op::And(Modifier::NONE), Type::I64, (value, mask))
    }

    /// `chosen` if `a` and `b` compare so, and else `otherwise`. It changes the flags.
    fn pick(
        &mut self,
        ty: Type,
        (a, condition, b): (Int, Condition, Int),
        chosen: Int,
        otherwise: Int,
    ) -> Int {
        self.ir.apply(op::Compare(Modifier::NONE), ty, (a, b));
        self.ir.apply(op::Select(condition, Alternative::Same), Type::I64, (chosen, otherwise))
    }

    /// All ones if `a` is less than `b`, neither being negative, and otherwise zero.
    fn less_mask(&mut self, a: Int, b: Int) -> Int {
        let difference = self.ir.apply(op::Sub(Modifier::NONE), Type::I64, (a, b));
        self.modified(Type::I64, difference, Shift::Asr, 63)
    }

    /// The lesser of two signed values whose difference does not overflow. It keeps the flags.
    fn lesser(&mut self, a: Int, b: Int) -> Int {
        let excess = self.ir.apply(op::Sub(Modifier::NONE), Type::I64, (a, b));
        let shortfall =
            self.ir.apply(op::And(Modifier::new(Shift::Asr, 63)), Type::I64, (excess, excess));
        self.ir.apply(op::Add(Modifier::NONE), Type::I64, (shortfall, b))
    }

    /// Unsigned if this bit of the word is set. It is the one that the row's diagram calls `u`.
    fn sign_at(&self, bit: u32) -> Sign {
        if self.word.has(Field::bit(bit)) { Sign::Unsigned } else { Sign::Signed }
    }

    /// For a feature that only some field values of a row need.
    fn require(&self, feature: Feature) -> Lifted {
        defined_if(self.cpu.has(feature))
    }

    /// Reads an integer register, of which number 31 is zero.
    fn x(&mut self, number: u32) -> Int {
        if number == Self::ZERO_REGISTER { Int::ZERO } else { self.ir.x(number) }
    }

    /// Reads an integer register, of which number 31 is sp.
    fn x_or_sp(&mut self, number: u32) -> Int {
        self.ir.x(number)
    }

    /// Writes as many bits as `ty` has to an integer register, and clears the rest. Number 31 is
    /// the zero register.
    fn set_x(&mut self, number: u32, ty: Type, value: Int) {
        if number != Self::ZERO_REGISTER {
            self.set_x_or_sp(number, ty, value);
        }
    }

    fn set_x_or_sp(&mut self, number: u32, ty: Type, value: Int) {
        let value = self.ir.truncated(ty, value);
        self.ir.set_x(number, value);
    }

    fn v(&mut self, number: u32) -> Vector {
        self.ir.v(number)
    }

    /// Writes all 128 bits of a vector register, and zeroes the rest of its Z register.
    fn set_v(&mut self, number: u32, value: Vector) {
        self.ir.set_v(number, value);
        self.clear_upper_granules(number);
    }
}
