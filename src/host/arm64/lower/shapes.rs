//! How an Advanced SIMD instruction is fitted to an operation's type and registers.

use super::{Emitter, Lacking, Lowered, Placed};
use crate::host::arm64::assembler::emit;
use crate::host::arm64::registers::{VECTOR_SCRATCH, Vreg};
use crate::host::arm64::word::{Word, word};
use crate::ir::{Size, Type};
use crate::regalloc::Location;

/// Gives an instruction that has a scalar twin for every lane size the width of `ty`.
pub fn vector_or_scalar(word: Word, ty: Type) -> Result<Word, Lacking> {
    match ty.width() {
        _ if ty.is_scalar() => Ok(word.scalar()),
        width @ (Size::D64 | Size::Q128) => Ok(word.q(width == Size::Q128)),
        _ => Err(Lacking),
    }
}

impl Emitter<'_> {
    /// Emits an instruction whose Rd is the result, and whose Rn, Rm and Ra are as many operands as
    /// there are.
    pub(super) fn on_vectors(&mut self, placed: &Placed, word: Word) {
        let fields: [fn(Word, Vreg) -> Word; 3] = [Word::rn, Word::rm, Word::ra];
        let operands =
            fields.into_iter().zip(placed.args).filter(|(_, arg)| matches!(arg, Location::Reg(_)));
        let word = operands.fold(word, |word, (field, arg)| field(word, Vreg::at(arg)));
        self.asm.put(if placed.result == Location::None {
            word
        } else {
            word.rd(Vreg::at(placed.result))
        });
    }

    /// Emits an instruction that overwrites operand `changed`. Its Rn and Rm are the others that
    /// are vectors.
    pub(super) fn in_place(&mut self, placed: &Placed, changed: usize, mut word: Word) {
        let Placed { result, args, .. } = *placed;
        let is_overwritten = args[changed] != result && args.contains(&result);
        let fields: [fn(Word, Vreg) -> Word; 2] = [Word::rn, Word::rm];
        let others =
            (0..args.len()).filter(|index| *index != changed && args[*index] != Location::None);
        for (field, index) in fields.into_iter().zip(others) {
            let is_moved = is_overwritten && args[index] == result;
            word = field(word, if is_moved { VECTOR_SCRATCH[0] } else { Vreg::at(args[index]) });
        }
        if is_overwritten {
            self.load(VECTOR_SCRATCH[0].into(), result);
        }
        self.load(Vreg::at(result).into(), args[changed]);
        self.asm.put(word.rd(Vreg::at(result)));
    }

    /// Emits an instruction that raises no exception, whatever is in the lanes beyond the type. It
    /// runs on a whole vector if it must, and the excess is cleared afterwards. `word` has its lane
    /// size already.
    pub(super) fn harmless(&mut self, placed: &Placed, word: Word) {
        let ty = placed.op.ty;
        let computed = if ty.lane() >= Size::D64 { Size::Q128 } else { ty.width().max(Size::D64) };
        self.on_vectors(placed, word.q(computed == Size::Q128));
        self.trim(placed, computed);
    }

    /// As [`Self::harmless`], for an instruction whose one scalar form has 64 bits.
    pub(super) fn vector_or_double(&mut self, placed: &Placed, word: Word) {
        if placed.op.ty == Type::I64 {
            self.on_vectors(placed, word.scalar())
        } else {
            self.harmless(placed, word)
        }
    }

    /// Emits an instruction that has no form for lanes of 64 bits.
    pub(super) fn short_lanes(&mut self, placed: &Placed, word: Word) -> Lowered {
        let lane = placed.op.ty.lane();
        (lane < Size::D64).then(|| self.harmless(placed, word.lanes(lane))).ok_or(Lacking)
    }

    /// Emits an instruction whose lanes affect each other, so that it must have exactly the
    /// operation's type.
    pub(super) fn whole_vector(&mut self, placed: &Placed, word: Word) -> Lowered {
        let ty = placed.op.ty;
        let is_whole = ty.width() >= Size::D64 && !ty.is_scalar();
        is_whole.then(|| self.on_vectors(placed, word.q(ty.width() == Size::Q128))).ok_or(Lacking)
    }

    /// Clears whatever a result of this size has beyond the type.
    pub(super) fn trim(&mut self, placed: &Placed, computed: Size) {
        let (width, result) = (placed.op.ty.width(), Vreg::at(placed.result));
        if width < computed {
            self.keep_low(width, result, result);
        }
    }

    pub(super) fn keep_low(&mut self, size: Size, to: Vreg, from: Vreg) {
        match size {
            Size::Q128 => self.load(to.into(), Location::Reg(from.into())),
            Size::D64 => emit!(self.asm; fmov D(to), D(from)),
            Size::S32 => emit!(self.asm; fmov S(to), S(from)),
            _ => self.asm.put(duplicate_lane(size, 0).scalar().rd(to).rn(from)),
        }
    }
}

/// `dup` of one lane to a vector of 64 bits.
pub fn duplicate_lane(lane: Size, index: u32) -> Word {
    of_element(word!(dup v0.b8, v0.b[0]), lane, index)
}

/// Makes an instruction of the copy class that names the first byte name another lane.
pub fn of_element(word: Word, lane: Size, index: u32) -> Word {
    word.changed_as(Word(0).element(Size::B8, 0), Word(0).element(lane, index))
}
