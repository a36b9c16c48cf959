//! SVE's broadcasts, selects and fixed permutations, of vectors and of predicates.

use super::Predication::{Merging, Whole};
use super::Source::{self, *};
use super::{granule_type, listed, shifted_immediate};
use crate::guest::lift::simd::shapes::BYTES;
use crate::guest::lift::{Lifted, Lifter, defined_if, encodings};
use crate::guest::scalable::{GRANULE_BYTES, PREDICATES};
use crate::guest::word::{Field, field};
use crate::ir::lanes::{Half, Permutation, Sign};
use crate::ir::typed::{Int, Vector, op};
use crate::ir::{Detail, Size};

const PERMUTATION: Field = Field::bits(12, 10);
/// The first slot of the vectors, as [`PREDICATES`] is of the predicates.
const VECTORS: u32 = 0;

encodings! { self, Sve, [];
    Movprfx "00000100 00 100000 101111 Z =Z" => self.fill(N);
    MovprfxZeroing "00000100 xx 010000 001 ggg Z =Z" => self.choose(field::PG, N, Splat(0));
    MovprfxMerging "00000100 xx 010001 001 ggg Z +Z" => self.choose(field::PG, N, D);
    Sel "00000101 xx 1 Z 11 gggg Z =Z" => self.choose(field::PG4, N, M);

    DupImmediate "00100101 nn 111000 11 m xxxxxxxx =Z" => self.fill(self.signed_immediate());
    Fdup "00100101 nn 111001 110 xxxxxxxx =Z" => self.fill(self.expanded_immediate());
    DupGeneral "00000101 xx 100000 001110 S =Z" => self.broadcast_general(Whole);
    DupIndexed "00000101 xx 1 nnnnn 001000 Z =Z" => self.broadcast_indexed();
    CpyZeroing "00000101 nn 01 gggg 00 m xxxxxxxx =Z"
        => self.choose(field::PM, self.signed_immediate(), Splat(0));
    CpyMerging "00000101 nn 01 gggg 01 m xxxxxxxx +Z"
        => self.choose(field::PM, self.signed_immediate(), D);
    Fcpy "00000101 nn 01 gggg 110 xxxxxxxx +Z"
        => self.choose(field::PM, self.expanded_immediate(), D);
    CpyGeneral "00000101 xx 101000 101 ggg S +Z" => self.broadcast_general(Merging);
    CpyScalar "00000101 xx 100000 100 ggg V +Z" => self.copy_scalar();
    IndexImmediates "00000100 xx 1 xxxxx 010000 xxxxx =Z" => self.index();
    IndexFromRegister "00000100 xx 1 xxxxx 010001 X =Z" => self.index();
    IndexByRegister "00000100 xx 1 X 010010 xxxxx =Z" => self.index();
    IndexRegisters "00000100 xx 1 X 010011 X =Z" => self.index();

    Permute "00000101 xx 1 Z 011 mmx Z =Z" => self.permute_across(VECTORS, self.word.rm());
    PermutePredicates "00000101 xx 10 pppp 010 mmx 0 pppp 0 pppp"
        => self.permute_across(PREDICATES, self.word.get(field::PM));
    ZipUzpGranules "00000101 10 1 Z 000 0xx Z =Z" [Traps] if F64mm => self.permute_granules();
    TrnGranules "00000101 10 1 Z 000 11x Z =Z" [Traps] if F64mm => self.permute_granules();
    Rev "00000101 xx 111000 001110 Z =Z" => self.reverse_across(VECTORS);
    RevPredicate "00000101 xx 110100 0100000 pppp 0 pppp" => self.reverse_across(PREDICATES);
    Unpk "00000101 nn 1100uh 001110 Z =Z"
        => self.unpack(VECTORS, self.lane_size(), self.sign_at(17));
    Punpk "00000101 00 11000h 0100000 pppp 0 pppp"
        => self.unpack(PREDICATES, Size::H16, Sign::Unsigned);
    Ext "00000101 001 xxxxx 000 xxx Z +Z" => self.extract_across([self.word.rd(), self.word.rn()]);
    ExtPair "00000101 011 xxxxx 000 xxx Z*2 =Z" if Sve2
        => self.extract_across([self.word.rn(), listed(self.word.rn(), 1)]);
}

impl Lifter<'_> {
    fn signed_immediate(&self) -> Source {
        Splat(shifted_immediate(self.word, true) as u64)
    }

    fn expanded_immediate(&self) -> Source {
        const IMM8: Field = Field::bits(12, 5);
        Splat(self.lane_size().format().expand_immediate(self.word.get(IMM8) as u8))
    }

    fn fill(&mut self, source: Source) {
        self.lanewise(self.lane_size(), Whole, [source], &|_, _, [value]| value);
    }

    fn choose(&mut self, governing: Field, chosen: Source, otherwise: Source) {
        let lane = self.lane_size();
        if self.is_full(self.predicate_slot(governing), lane) {
            return self.fill(chosen);
        }
        self.assign(self.word.rd(), |this, granule| {
            let active = this.active(governing, granule, lane);
            let [chosen, otherwise] =
                [chosen, otherwise].map(|source| this.source(source, granule, lane));
            this.select(active, chosen, otherwise)
        });
    }

    pub(super) fn broadcast(&mut self, lane: Size, value: Int) -> Vector {
        self.ir.apply(op::Broadcast, granule_type(lane), value)
    }

    fn broadcast_general(&mut self, how: super::Predication) {
        let value = self.x_or_sp(self.word.rn());
        let all = self.broadcast(self.lane_size(), value);
        self.lanewise(self.lane_size(), how, [Each(all)], &|_, _, [value]| value);
    }

    fn copy_scalar(&mut self) {
        let scalar = self.vn();
        let all = self.ir.apply(op::BroadcastLane(0), granule_type(self.lane_size()), scalar);
        self.choose(field::PG, Each(all), D);
    }

    /// The lowest set bit of the immediate gives the size, and the rest the index.
    fn broadcast_indexed(&mut self) {
        let immediate = self.word.get(field::SIZE) << 5 | self.word.rm();
        let lane = Size::from_log2(immediate.trailing_zeros());
        let byte = (immediate - lane.bytes()) as usize / 2;
        if byte >= self.vector_bytes() {
            return self.fill(Splat(0));
        }
        let mut all = self.piece(self.word.rn(), byte / GRANULE_BYTES);
        if lane < Size::Q128 {
            let index = (byte % GRANULE_BYTES) >> lane.log2();
            all = self.ir.apply(op::BroadcastLane(index as u8), granule_type(lane), all);
        }
        self.fill(Each(all));
    }

    fn index(&mut self) {
        const START_IS_REGISTER: Field = Field::bit(10);
        const STEP_IS_REGISTER: Field = Field::bit(11);
        let (word, lane) = (self.word, self.lane_size());
        let ty = granule_type(lane);
        let operands = [(field::RN, START_IS_REGISTER), (field::RM, STEP_IS_REGISTER)];
        let [start, step] = operands.map(|(field, is_register)| {
            let value = match word.has(is_register) {
                true => self.x(word.get(field)),
                false => self.ir.int(word.signed(field) as u64),
            };
            self.broadcast(lane, value)
        });
        self.assign(word.rd(), |this, granule| {
            let first = granule as u32 * ty.lanes();
            let numbers = this.constant_bytes(|byte| {
                if byte % lane.bytes() == 0 { first + byte / lane.bytes() } else { 0 }
            });
            let steps = this.on_any_lanes(op::VectorMul, ty, numbers, step);
            this.ir.apply(op::VectorAdd, ty, (start, steps))
        });
    }

    fn permute_across(&mut self, bank: u32, second: u32) {
        use Permutation::*;
        let (count, ty) = (self.granules(), granule_type(self.lane_size()));
        let (slots, permutation) = (
            [bank + self.word.rn(), bank + second],
            Permutation::unpack(self.word.get(PERMUTATION)),
        );
        self.assign(bank + self.word.rd(), |this, granule| {
            let (permutation, places) = match permutation {
                Zip1 | Zip2 => {
                    let half = granule + if permutation == Zip2 { count } else { 0 };
                    ([Zip1, Zip2][half % 2], slots.map(|slot| (slot, half / 2)))
                }
                Unzip1 | Unzip2 => (
                    permutation,
                    [2 * granule, 2 * granule + 1].map(|at| (slots[at / count], at % count)),
                ),
                Transpose1 | Transpose2 => (permutation, slots.map(|slot| (slot, granule))),
            };
            let [a, b] = places.map(|(slot, granule)| this.piece(slot, granule));
            this.ir.apply(op::Permute(permutation), ty, (a, b))
        });
    }

    fn permute_granules(&mut self) -> Lifted {
        let (count, slots, kind) = (
            self.granules(),
            [self.word.rn(), self.word.rm()],
            self.word.get(PERMUTATION) as usize,
        );
        defined_if(count >= 2)?;
        self.assign(self.word.rd(), |this, granule| {
            let (operand, source) = match kind {
                // Two forms each of `zip`, `uzp` and `trn`.
                ..2 => (granule % 2, (granule + kind * count) / 2),
                2..4 => (2 * granule / count, (2 * granule + kind % 2) % count),
                4.. => (granule % 2, granule / 2 * 2 + kind % 2),
            };
            this.piece(slots[operand], source)
        });
        Ok(())
    }

    fn reverse_across(&mut self, bank: u32) {
        let flipped = Size::Q128.bytes() - self.lane_size().bytes();
        self.assign(bank + self.word.rd(), |this, granule| {
            let source = this.piece(bank + this.word.rn(), this.granules() - 1 - granule);
            this.shuffled(source, |byte| byte ^ flipped)
        });
    }

    fn unpack(&mut self, bank: u32, wide: Size, sign: Sign) {
        const HIGH: Field = Field::bit(16);
        self.assign(bank + self.word.rd(), |this, granule| {
            let half = granule + this.word.get(HIGH) as usize * this.granules();
            let source = this.piece(bank + this.word.rn(), half / 2);
            this.ir.apply(op::Widen(sign, Half::ALL[half % 2]), granule_type(wide), source)
        });
    }

    fn extract_across(&mut self, slots: [u32; 2]) {
        const IMM8_LOW: Field = Field::bits(12, 10);
        let position = (self.word.rm() << 3 | self.word.get(IMM8_LOW)) as usize;
        let (position, count) =
            (if position < self.vector_bytes() { position } else { 0 }, self.granules());
        self.assign(self.word.rd(), |this, granule| {
            let first = granule + position / GRANULE_BYTES;
            let [low, high] =
                [first, first + 1].map(|at| this.piece(slots[at / count], at % count));
            this.ir.apply(op::VectorFunnel((position % GRANULE_BYTES) as u8), BYTES, (low, high))
        });
    }
}
