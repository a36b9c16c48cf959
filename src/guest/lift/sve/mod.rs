//! The common instructions of SVE and SVE2, lifted inline. `routines` has the rest.
//!
//! The vector length is a constant of a translation, so an instruction becomes the same 128-bit
//! operations for each granule. That is exact on every host. A predicated one computes all lanes,
//! and then selects. `scalable.rs` says where the granules are kept.

pub(super) mod bounded;
pub(super) mod compares;
pub(super) mod crypto;
pub(super) mod float;
pub(super) mod integer;
pub(super) mod known;
pub(super) mod lengths;
pub(super) mod loop_control;
pub(super) mod memory;
pub(super) mod moves;
pub(super) mod multiply;
pub(super) mod predicates;
pub(super) mod reductions;
pub(super) mod shifts;
pub(super) mod widening;

use super::Lifter;
use super::simd::shapes::BYTES;
pub(super) use super::simd::shapes::ShiftImmediate;
use crate::guest::scalable::{self, MOST_GRANULES, PREDICATES};
use crate::guest::word::{Field, Word, field};
use crate::ir::typed::{Vector, op};
use crate::ir::{Size, Type, granules};

/// A register's granules. Those past the vector length mean nothing.
type Pieces = [Vector; MOST_GRANULES];

/// An operand of a lanewise operation.
#[derive(Clone, Copy)]
enum Source {
    /// The registers in the fields of Rd, Rn and Rm, whatever the manual calls them there.
    D,
    N,
    M,
    /// In each granule, the indexed element of this size.
    Indexed(Size),
    /// These bits in every lane.
    Splat(u64),
    /// The same in every granule.
    Each(Vector),
}

#[derive(Clone, Copy)]
enum Predication {
    Whole,
    /// Inactive lanes keep the value of Zd.
    Merging,
    /// As `Merging`, with these bits for the operands of inactive lanes, so that those raise no
    /// floating-point exception.
    Quiet(u64),
}

impl ShiftImmediate {
    pub fn predicated(word: Word) -> Self {
        Self::new(word.get(field::SIZE) << 5 | word.rn())
    }

    pub fn unpredicated(word: Word) -> Self {
        Self::new(word.get(field::SIZE) << 5 | word.rm())
    }
}

/// The register and the index of an indexed element of this size.
pub(super) fn indexed_element(word: Word, size: Size) -> (u32, u8) {
    const HIGH_INDEX: Field = Field::bit(22);
    let register_bits = if size == Size::D64 { 4 } else { 3 };
    let high = if size == Size::H16 { word.get(HIGH_INDEX) << 2 } else { 0 };
    (word.rm() % (1 << register_bits), (high | word.rm() >> register_bits) as u8)
}

/// `imm8`, shifted left by a byte if `sh` is set.
pub(super) fn shifted_immediate(word: Word, is_signed: bool) -> i64 {
    const SH: Field = Field::bit(13);
    const IMM8: Field = Field::bits(12, 5);
    let immediate = if is_signed { word.signed(IMM8).into() } else { i64::from(word.get(IMM8)) };
    immediate << (8 * word.get(SH))
}

/// The lanes that an instruction's pattern selects, times its multiplier.
pub(super) fn element_count(word: Word, lanes: usize) -> usize {
    const MULTIPLIER: Field = Field::bits(19, 16);
    scalable::pattern_count(word.rn(), lanes) * (word.get(MULTIPLIER) as usize + 1)
}

/// The register at this position in a list, which wraps from Z31 to Z0.
pub(super) fn listed(first: u32, position: u32) -> u32 {
    (first + position) % PREDICATES
}

fn granule_type(lane: Size) -> Type {
    Type::vector(lane, Size::Q128)
}

impl Lifter<'_> {
    /// The vector length, in granules. It is 1 on a CPU without SVE.
    pub(super) fn granules(&self) -> usize {
        self.cpu.vector_length_in(self.ir.mode()).granules()
    }

    fn vector_bytes(&self) -> usize {
        self.granules() * scalable::GRANULE_BYTES
    }

    fn lane_count(&self, lane: Size) -> usize {
        self.vector_bytes() >> lane.log2()
    }

    pub(super) fn load_granule(&mut self, slot: u32, granule: usize) -> Vector {
        self.ir.apply(op::LoadGranule(scalable::granule_index(slot, granule) as u32), BYTES, ())
    }

    pub(super) fn store_granule(&mut self, slot: u32, granule: usize, value: Vector) {
        self.ir.apply(
            op::StoreGranule(scalable::granule_index(slot, granule) as u32),
            BYTES,
            value,
        );
    }

    /// A write to a V register zeroes the rest of its Z register.
    pub(super) fn clear_upper_granules(&mut self, number: u32) {
        for granule in 1..self.granules() {
            let zero = self.ir.vector(0);
            self.store_granule(number % PREDICATES, granule, zero);
        }
    }

    /// Must be called by each instruction that may set a bit of a Z register beyond its V register.
    pub(super) fn forget_known_zeros(&mut self) {
        if self.granules() > 1 {
            let none = self.ir.vector(0);
            self.ir.apply(op::StoreGranule(granules::KNOWN_ZERO), BYTES, none);
        }
    }

    /// Reads a granule of a Z or P register.
    fn piece(&mut self, slot: u32, granule: usize) -> Vector {
        match self.exact_lane(slot) {
            Some(lane) => self.all_true(lane),
            None if slot < PREDICATES && granule == 0 => self.v(slot),
            None => self.load_granule(slot, granule),
        }
    }

    /// Unless the granule is a V register, this takes effect at once. So it must come after the
    /// instruction's last read of that granule, and after its last access to memory.
    fn set_piece(&mut self, slot: u32, granule: usize, value: Vector) {
        if slot < PREDICATES && granule == 0 {
            self.ir.set_v(slot, value);
        } else {
            if slot < PREDICATES && granule == 1 {
                self.forget_known_zeros();
            }
            self.forget(slot);
            self.store_granule(slot, granule, value);
        }
    }

    fn pieces(&mut self, mut compute: impl FnMut(&mut Self, usize) -> Vector) -> Pieces {
        let mut pieces = [compute(self, 0); MOST_GRANULES];
        for (granule, piece) in pieces[..self.granules()].iter_mut().enumerate().skip(1) {
            *piece = compute(self, granule);
        }
        pieces
    }

    fn set_pieces(&mut self, slot: u32, pieces: &Pieces) {
        let mut pieces = *pieces;
        if self.row.traps && self.granules() > 1 && slot < PREDICATES {
            // Without this copy, Vn would be written before a later granule's load has faulted.
            pieces[0] = self.ir.copy(pieces[0]);
        }
        for (granule, piece) in pieces[..self.granules()].iter().enumerate() {
            self.set_piece(slot, granule, *piece);
        }
    }

    /// Computes every granule of a register before it writes any.
    fn assign(&mut self, slot: u32, compute: impl FnMut(&mut Self, usize) -> Vector) {
        let pieces = self.pieces(compute);
        self.set_pieces(slot, &pieces);
    }

    fn predicate_slot(&self, field: Field) -> u32 {
        PREDICATES + self.word.get(field)
    }

    fn constant_bytes(&mut self, byte: impl Fn(u32) -> u32) -> Vector {
        self.ir.vector(u128::from_le_bytes(std::array::from_fn(|index| byte(index as u32) as u8)))
    }

    /// For each byte of the result, the byte of `source` that `place` names, or zero past 15.
    fn shuffled(&mut self, source: Vector, place: impl Fn(u32) -> u32) -> Vector {
        if (0..Size::Q128.bytes()).all(|byte| place(byte) == byte) {
            return source;
        }
        let places = self.constant_bytes(place);
        self.ir.apply(op::TableLookup, BYTES, (source, places))
    }

    /// All ones in each lane whose first byte is set in a granule of a predicate.
    fn lane_mask(&mut self, predicate: Vector, lane: Size) -> Vector {
        self.shuffled(predicate, |byte| byte & !(lane.bytes() - 1))
    }

    fn is_all_active(&mut self, lane: Size) -> bool {
        self.is_full(self.predicate_slot(field::PG), lane)
    }

    /// A granule of a predicate, of which only the first byte of each lane counts.
    fn governing(&mut self, governing: Field, granule: usize, lane: Size) -> Vector {
        let slot = self.predicate_slot(governing);
        if self.is_full(slot, lane) { self.all_true(lane) } else { self.piece(slot, granule) }
    }

    fn active(&mut self, governing: Field, granule: usize, lane: Size) -> Vector {
        let predicate = self.governing(governing, granule, lane);
        self.lane_mask(predicate, lane)
    }

    pub(super) fn and(&mut self, a: Vector, b: Vector) -> Vector {
        self.ir.apply(op::VectorAnd, BYTES, (a, b))
    }

    pub(super) fn xor(&mut self, a: Vector, b: Vector) -> Vector {
        self.ir.apply(op::VectorXor, BYTES, (a, b))
    }

    fn not(&mut self, a: Vector) -> Vector {
        self.ir.apply(op::VectorNot, BYTES, a)
    }

    fn select(&mut self, mask: Vector, chosen: Vector, otherwise: Vector) -> Vector {
        self.ir.apply(op::BitSelect, BYTES, (mask, chosen, otherwise))
    }

    fn source(&mut self, source: Source, granule: usize, lane: Size) -> Vector {
        match source {
            Source::D => self.piece(self.word.rd(), granule),
            Source::N => self.piece(self.word.rn(), granule),
            Source::M => self.piece(self.word.rm(), granule),
            Source::Indexed(size) => {
                let (register, index) = indexed_element(self.word, size);
                let whole = self.piece(register, granule);
                self.ir.apply(op::BroadcastLane(index), granule_type(size), whole)
            }
            Source::Splat(bits) => self.splat(granule_type(lane), bits),
            Source::Each(value) => value,
        }
    }

    /// Sets each granule of Zd from the same granule of the sources.
    fn lanewise<const N: usize>(
        &mut self,
        lane: Size,
        predication: Predication,
        sources: [Source; N],
        compute: &dyn Fn(&mut Self, Type, [Vector; N]) -> Vector,
    ) {
        let (ty, target) = (granule_type(lane), self.word.rd());
        for granule in 0..self.granules() {
            let mut operands = sources.map(|source| self.source(source, granule, lane));
            let is_whole = matches!(predication, Predication::Whole) || self.is_all_active(lane);
            let active = (!is_whole).then(|| self.active(field::PG, granule, lane));
            if let (Predication::Quiet(filler), Some(active)) = (predication, active) {
                operands = operands.map(|operand| self.quieted(ty, active, operand, filler));
            }
            let mut result = compute(self, ty, operands);
            if let Some(active) = active {
                let old = self.piece(target, granule);
                result = self.select(active, result, old);
            }
            self.set_piece(target, granule, result);
        }
    }

    fn quieted(&mut self, ty: Type, active: Vector, operand: Vector, filler: u64) -> Vector {
        if filler == 0 {
            return self.and(operand, active);
        }
        let filler = self.splat(ty, filler);
        self.select(active, operand, filler)
    }
}
