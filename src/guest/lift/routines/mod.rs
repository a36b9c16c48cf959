//! Instructions that run as calls to Rust code, because they are rare or have no short form in IR.
//!
//! A routine is written lane by lane, as the Arm manual's pseudocode is. It sees the thread's
//! granules and nothing else. The row's effects tell the lifter which V registers to copy there
//! before the call, and which to copy back, so a routine needs no lifter of its own.

pub(super) mod crypto;
pub(super) mod first_fault;
pub(super) mod float;
pub(super) mod integer;
pub(super) mod lanes;
pub(super) mod long_float;
pub(super) mod predicates;
pub(super) mod widening;

use std::cell::Cell;

use zerocopy::IntoBytes;

use super::{Lifted, Lifter, defined_if, table};
use crate::guest::encoding::Instruction;
use crate::guest::model::Feature;
use crate::guest::scalable::{self, GRANULE_BYTES, Granules, MOST_GRANULES, PREDICATES};
use crate::guest::word::{Field, Word, field};
use crate::ir::lanes::Sign;
use crate::ir::typed::{Int, op};
use crate::ir::{Class, GuestReg, Shift, Size, Type};
use crate::softfloat::{Exceptions, Fpcr, Fpu};

/// The routine that no row has, which finds the lanes that a first-fault load may read.
const LIMIT_FAULTS: u32 = u32::MAX;

/// The routine that gives a random number, or zero.
pub(super) const RANDOM: u32 = u32::MAX - 1;

/// A routine that sets the flags returns NZCV in the top four bits of its result.
const FLAGS_SHIFT: u32 = u64::BITS - 4;

/// What a routine may ask of the operating system.
pub trait System {
    fn is_readable(&self, address: u64) -> bool;

    /// `None` if there is no entropy yet.
    fn random(&self) -> Option<u64>;
}

/// The contents of a Z or P register.
#[derive(Clone, Copy)]
pub(super) struct Lanes([u128; MOST_GRANULES]);

pub(super) enum Output {
    /// For Zd.
    Vector(Lanes),
    /// For the predicate in this slot, with the flags of its test.
    Predicate(u32, Lanes, u8),
    /// For Xd.
    Int(u64),
    /// For Wd, with the flags.
    Tested(u32, u8),
}

/// A view of an instruction's operands, as lanes of one size and sign.
#[derive(Clone, Copy)]
pub(super) struct Machine<'a> {
    granules: &'a Granules,
    word: Word,
    lane: Size,
    sign: Sign,
    /// The length of the operation. The rest of its result is zero.
    bytes: usize,
    /// The X registers in the fields of Rn and Rd, if the row reads them.
    xn: u64,
    xd: u64,
    control: Fpcr,
    fpsr: &'a Cell<u32>,
    system: &'a dyn System,
}

/// Runs an `Execute` operation for translated code. `instruction` has the word, and above it the
/// vector length in granules.
pub fn execute(
    routine: u32,
    [xn, xd, instruction]: [u64; 3],
    granules: &mut Granules,
    (fpcr, fpsr): (u32, &mut u32),
    system: &dyn System,
) -> u64 {
    let (word, length) = (Word(instruction as u32), (instruction >> u32::BITS) as usize);
    let machine = Machine {
        granules,
        word,
        lane: Size::from_log2(word.get(field::SIZE)),
        sign: Sign::Signed,
        bytes: length * GRANULE_BYTES,
        xn,
        xd,
        control: Fpcr::from_bits_retain(fpcr),
        fpsr: Cell::from_mut(fpsr),
        system,
    };
    let [index, group, ..] = routine.to_le_bytes();
    let output = match routine {
        LIMIT_FAULTS => machine.limit_faults(),
        RANDOM => Output::Int(system.random().unwrap_or(0)),
        _ => table::run(&machine, group, index),
    };
    let (slot, Lanes(lanes), nzcv) = match output {
        Output::Vector(lanes) => (word.rd(), lanes, 0),
        Output::Predicate(slot, lanes, nzcv) => (slot, lanes, nzcv),
        Output::Int(bits) => return bits,
        Output::Tested(bits, nzcv) => return u64::from(bits) | u64::from(nzcv) << FLAGS_SHIFT,
    };
    for (granule, bits) in lanes[..length].iter().enumerate() {
        granules[scalable::granule_index(slot, granule)] = *bits;
    }
    u64::from(nzcv) << FLAGS_SHIFT
}

impl Lifter<'_> {
    /// The lifter of every row that has a routine.
    pub(super) fn call_routine(&mut self) -> Lifted {
        let (word, row) = (self.word, self.row);
        defined_if(row.feature != Feature::F64mm || self.granules() >= 2)?;
        let effects = Instruction { word, row }.effects();
        for register in effects.reads.iter().filter(|register| register.class() == Class::Vector) {
            self.stage(register.number() as u32);
        }
        let [xn, xd] = [word.rn(), word.rd()].map(|number| {
            if effects.reads.contains(GuestReg::x(number)) { self.x(number) } else { Int::ZERO }
        });
        let result = self.execute(u32::from_le_bytes([row.index, row.group, 0, 0]), xn, xd);
        if effects.writes.contains(GuestReg::v(word.rd())) {
            // The routine has written the other granules itself.
            self.forget_known_zeros();
            let low = self.load_granule(word.rd(), 0);
            self.ir.set_v(word.rd(), low);
        } else if !effects.writes.is_empty() {
            self.set_x(word.rd(), if effects.sets_flags { Type::I32 } else { Type::I64 }, result);
        } else {
            self.forget(PREDICATES + word.get(field::PD));
        }
        if effects.sets_flags {
            let nzcv = self.modified(Type::I64, result, Shift::Lsr, FLAGS_SHIFT);
            self.set_nzcv(nzcv);
        }
        Ok(())
    }

    /// Copies a V register to where a routine finds the first granule of its Z register.
    fn stage(&mut self, number: u32) {
        let low = self.v(number);
        self.store_granule(number, 0, low);
    }

    pub(super) fn execute(&mut self, routine: u32, first: Int, second: Int) -> Int {
        let instruction = u64::from(self.word.0) | (self.granules() as u64) << u32::BITS;
        let instruction = self.ir.int(instruction);
        self.ir.apply(op::Execute(routine), Type::I64, (first, second, instruction))
    }
}

impl Machine<'_> {
    fn sized(&self, lane: Size) -> Self {
        Self { lane, ..*self }
    }

    /// Lanes of half the size.
    fn narrow(&self) -> Self {
        self.sized(self.lane.halved())
    }

    fn unsigned(&self) -> Self {
        Self { sign: Sign::Unsigned, ..*self }
    }

    /// Unsigned if this bit of the word is set, and otherwise signed.
    fn unsigned_by(&self, bit: Field) -> Self {
        Self { sign: if self.has(bit) { Sign::Unsigned } else { Sign::Signed }, ..*self }
    }

    /// As [`Self::unsigned_by`], for a row, whose diagram shows the bit as `u`.
    fn unsigned_if(&self, position: u32) -> Self {
        self.unsigned_by(Field::bit(position))
    }

    /// For an Advanced SIMD instruction, whose length `Q` gives.
    fn neon(&self) -> Self {
        Self {
            bytes: if self.word.has(field::Q) { GRANULE_BYTES } else { GRANULE_BYTES / 2 },
            ..*self
        }
    }

    /// For an Advanced SIMD instruction that always has 128 bits.
    fn granule(&self) -> Self {
        Self { bytes: GRANULE_BYTES, ..*self }
    }

    /// For an instruction whose result is one lane.
    fn scalar(&self) -> Self {
        Self { bytes: self.lane.bytes() as usize, ..*self }
    }

    fn has(&self, field: Field) -> bool {
        self.word.has(field)
    }

    /// As [`Self::has`], for a row, whose diagram names the bit.
    fn bit(&self, position: u32) -> bool {
        self.has(Field::bit(position))
    }

    fn field(&self, field: Field) -> usize {
        self.word.get(field) as usize
    }

    fn count(&self) -> usize {
        self.bytes >> self.lane.log2()
    }

    /// The first lane of the granule that holds lane `index`.
    fn segment(&self, index: usize) -> usize {
        index & !((GRANULE_BYTES >> self.lane.log2()) - 1)
    }

    fn get(&self, slot: u32, index: usize) -> i128 {
        let byte = index << self.lane.log2();
        let granule = self.granules[scalable::granule_index(slot, byte / GRANULE_BYTES)];
        self.wrapped((granule >> (byte % GRANULE_BYTES * 8)) as i128)
    }

    /// The number that a lane with these low bits holds.
    fn wrapped(&self, bits: i128) -> i128 {
        match self.sign {
            _ if self.lane == Size::Q128 => bits,
            Sign::Signed => self.lane.sign_extend(bits as u64).into(),
            Sign::Unsigned => (bits as u64 & self.lane.mask()).into(),
        }
    }

    fn saturated(&self, exact: i128) -> i128 {
        let (least, most) = self.sign.range(self.lane).into_inner();
        exact.clamp(least, most)
    }

    /// A lane of the register in bits 4 to 0. The next two read bits 9 to 5, and 20 to 16.
    fn d(&self, index: usize) -> i128 {
        self.get(self.word.rd(), index)
    }

    fn n(&self, index: usize) -> i128 {
        self.get(self.word.rn(), index)
    }

    fn m(&self, index: usize) -> i128 {
        self.get(self.word.rm(), index)
    }

    /// Whether a lane is true in the predicate that a field names.
    fn is_true(&self, predicate: Field, index: usize) -> bool {
        self.get(PREDICATES + self.word.get(predicate), index) & 1 != 0
    }

    fn is_active(&self, index: usize) -> bool {
        self.is_true(field::PG, index)
    }

    fn active(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.count()).filter(|index| self.is_active(*index))
    }

    fn lanes(&self, mut lane: impl FnMut(usize) -> i128) -> Lanes {
        let (mut lanes, size) = (Lanes([0; _]), self.lane.bytes() as usize);
        for index in 0..self.count() {
            let (byte, bits) = (index * size, lane(index) as u128 & u128::MAX >> (128 - 8 * size));
            lanes.0[byte / GRANULE_BYTES] |= bits << (byte % GRANULE_BYTES * 8);
        }
        lanes
    }

    fn each(&self, lane: impl FnMut(usize) -> i128) -> Output {
        Output::Vector(self.lanes(lane))
    }

    /// Computes the active lanes, and keeps Zd in the others.
    fn merging(&self, mut lane: impl FnMut(usize) -> i128) -> Output {
        self.each(|index| if self.is_active(index) { lane(index) } else { self.d(index) })
    }

    /// A predicate for Pd, with the flags of its test under `governs`.
    fn predicate(
        &self,
        governs: impl Fn(usize) -> bool,
        mut lane: impl FnMut(usize) -> bool,
    ) -> Output {
        let lanes = self.lanes(|index| i128::from(lane(index)) * i128::from(u8::MAX));
        let is_set = |index: usize| lanes.0.as_bytes()[index << self.lane.log2()] != 0;
        let tested = || (0..self.count()).filter(|index| governs(*index)).map(is_set);
        let [first, any, last] = [
            tested().next() == Some(true),
            tested().any(|set| set),
            tested().next_back() == Some(true),
        ];
        let nzcv = u8::from(first) << 3 | u8::from(!any) << 2 | u8::from(!last) << 1;
        Output::Predicate(PREDICATES + self.word.get(field::PD), lanes, nzcv)
    }

    fn raise(&self, exceptions: Exceptions) {
        self.fpsr.set(self.fpsr.get() | exceptions.bits());
    }

    /// Computes in the floating-point format of the lanes, and adds the exceptions to the FPSR.
    fn float(&self, compute: impl FnOnce(&mut Fpu) -> u64) -> i128 {
        let mut fpu = Fpu::new(self.lane.format(), self.control);
        let result = compute(&mut fpu);
        self.raise(fpu.raised());
        result.into()
    }
}
