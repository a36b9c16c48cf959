//! Lifts one guest instruction to IR. The files are named after the Arm manual's encoding classes.

mod atomic;
mod float;
mod immediate;
mod load_store;
mod register;
mod simd;
mod system;
#[cfg(test)]
mod tests;

use super::decode::{EncodingClass, Instruction, Mnemonic, Pattern, Word, field};
use super::model::{CpuModel, Feature};
use crate::address::GuestAddr;
use crate::ir::{Builder, GuestReg, Modifier, Opcode, Shift, Trap, Type, Value};

/// The word is not an instruction of this CPU, at this privilege.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Undefined;

pub type Lifted = Result<(), Undefined>;

fn defined_if(condition: bool) -> Lifted {
    if condition { Ok(()) } else { Err(Undefined) }
}

/// Takes the first arm whose encoding diagram the word matches. A word that matches none is undefined.
macro_rules! encodings {
    ($word:expr, $($diagram:literal => $lift:expr,)+) => {
        match $word {
            $(word if word.matches(const { $crate::guest::decode::Pattern::new($diagram) }) => $lift,)+
            _ => Err($crate::guest::lift::Undefined),
        }
    };
}
use encodings;

/// The context of the instruction being lifted.
pub struct Lifter<'a> {
    pub ir: &'a mut Builder,
    pub cpu: &'static CpuModel,
    pub pc: GuestAddr,
    pub word: Word,
    /// Set by an instruction that needs the engine: the trap, and the pc that the engine is to see.
    pub trap: Option<(Trap, GuestAddr)>,
}

impl Lifter<'_> {
    const ZERO_REGISTER: u32 = 31;

    /// Lifts any instruction but a branch, which shapes the region and is lifted with it.
    pub fn lift(&mut self) -> Lifted {
        match self.word.class() {
            EncodingClass::DataProcessingImmediate => {
                self.data_processing_immediate(&self.decoded()?)
            }
            EncodingClass::DataProcessingRegister => {
                self.data_processing_register(self.decoded()?.opcode)
            }
            EncodingClass::LoadStore => self.load_store(),
            EncodingClass::BranchExceptionSystem => self.exception_or_system(),
            EncodingClass::SimdAndFloat => match self.decoded()? {
                instruction if is_floating_point(&instruction, self.word) => {
                    self.float(&instruction)
                }
                instruction => self.simd(&instruction),
            },
            EncodingClass::Reserved => Err(Undefined),
        }
    }

    fn decoded(&self) -> Result<Instruction, Undefined> {
        self.word.decode().ok_or(Undefined)
    }

    /// The width that `sf` gives.
    fn integer_type(&self) -> Type {
        if self.word.has(field::SF) { Type::I64 } else { Type::I32 }
    }

    fn modified(&mut self, ty: Type, value: Value, shift: Shift, amount: u32) -> Value {
        match Modifier::new(shift, amount) {
            Modifier::NONE => value,
            modifier => self.ir.emit(Opcode::Modify, ty, [value], modifier),
        }
    }

    fn require(&self, feature: Feature) -> Lifted {
        defined_if(self.cpu.has(feature))
    }

    /// Reads an integer register, of which number 31 is zero.
    fn x(&mut self, number: u32) -> Value {
        if number == Self::ZERO_REGISTER { Value::ZERO } else { self.ir.read(GuestReg::x(number)) }
    }

    /// Reads an integer register, of which number 31 is sp.
    fn x_or_sp(&mut self, number: u32) -> Value {
        self.ir.read(GuestReg::x(number))
    }

    /// Writes as many bits as `ty` has to an integer register, of which number 31 is zero, and clears the rest.
    fn set_x(&mut self, number: u32, ty: Type, value: Value) {
        if number != Self::ZERO_REGISTER {
            self.set_x_or_sp(number, ty, value);
        }
    }

    fn set_x_or_sp(&mut self, number: u32, ty: Type, value: Value) {
        let value = self.ir.truncated(ty, value);
        self.ir.write(GuestReg::x(number), value);
    }

    fn v(&mut self, number: u32) -> Value {
        self.ir.read(GuestReg::v(number))
    }

    /// Writes all 128 bits of a vector register.
    fn set_v(&mut self, number: u32, value: Value) {
        self.ir.write(GuestReg::v(number), value);
    }
}

/// Divides the SIMD and floating-point class in two. A vector's `fmov` of an immediate only moves bits.
#[rustfmt::skip]
fn is_floating_point(instruction: &Instruction, word: Word) -> bool {
    use Mnemonic::*;
    const MODIFIED_IMMEDIATE: Pattern = Pattern::new("0xx0 1111 0000 0xxx xxxx x1xx xxxx xxxx");
    match instruction.opcode {
        FMOV => !word.matches(MODIFIED_IMMEDIATE),
        FABD | FABS | FACGE | FACGT | FADD | FADDP | FCCMP | FCCMPE | FCMEQ | FCMGE | FCMGT | FCMLE | FCMLT | FCMP
        | FCMPE | FCSEL | FCVT | FCVTAS | FCVTAU | FCVTL | FCVTL2 | FCVTMS | FCVTMU | FCVTN | FCVTN2 | FCVTNS | FCVTNU
        | FCVTPS | FCVTPU | FCVTXN | FCVTXN2 | FCVTZS | FCVTZU | FDIV | FMADD | FMAX | FMAXNM | FMAXNMP | FMAXNMV
        | FMAXP | FMAXV | FMIN | FMINNM | FMINNMP | FMINNMV | FMINP | FMINV | FMLA | FMLS | FMSUB | FMUL | FMULX | FNEG
        | FNMADD | FNMSUB | FNMUL | FRECPE | FRECPS | FRECPX | FRINTA | FRINTI | FRINTM | FRINTN | FRINTP | FRINTX
        | FRINTZ | FRSQRTE | FRSQRTS | FSQRT | FSUB | SCVTF | UCVTF | URECPE | URSQRTE => true,
        _ => false,
    }
}
