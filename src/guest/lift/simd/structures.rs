//! The loads and stores of multiple structures and of a single structure.
//!
//! Interleaved structures pass through whole-register accesses, and are sorted by shuffles.

use std::array::from_fn;

use super::shapes::{BYTES, WORDS};
use crate::guest::lift::{Lifted, Lifter, Undefined, defined_if, encodings};
use crate::guest::word::{Field, field};
use crate::ir::lanes::Permutation;
use crate::ir::typed::{Address, Int, Vector, op};
use crate::ir::{Modifier, Size, Type};

const POST_INDEXED: Field = Field::bit(23);
const LOADS: Field = Field::bit(22);
const SCALE: Field = Field::bits(15, 14);
const S: Field = Field::bit(12);
const SIZE: Field = Field::bits(11, 10);
const S_AND_SIZE: Field = Field::bits(12, 10);

const CHUNK_BYTES: u32 = Size::Q128.bytes();

/// The registers of a list, or its memory in chunks of 16 bytes. What lies past the end is zero.
type Vectors = [Vector; 4];

encodings! { self, Base, [Traps];
    St1Whole "0x 0011000 00 00000 0111 xx S V*1" => self.whole_registers(1);
    St1WholePost "0x 0011001 00 X 0111 xx +S V*1" => self.whole_registers(1);
    Ld1Whole "0x 0011000 10 00000 0111 xx S =V*1" => self.whole_registers(1);
    Ld1WholePost "0x 0011001 10 X 0111 xx +S =V*1" => self.whole_registers(1);
    St2Whole "0x 0011000 00 00000 1010 xx S V*2" => self.whole_registers(2);
    St2WholePost "0x 0011001 00 X 1010 xx +S V*2" => self.whole_registers(2);
    Ld2Whole "0x 0011000 10 00000 1010 xx S =V*2" => self.whole_registers(2);
    Ld2WholePost "0x 0011001 10 X 1010 xx +S =V*2" => self.whole_registers(2);
    St3Whole "0x 0011000 00 00000 0110 xx S V*3" => self.whole_registers(3);
    St3WholePost "0x 0011001 00 X 0110 xx +S V*3" => self.whole_registers(3);
    Ld3Whole "0x 0011000 10 00000 0110 xx S =V*3" => self.whole_registers(3);
    Ld3WholePost "0x 0011001 10 X 0110 xx +S =V*3" => self.whole_registers(3);
    St4Whole "0x 0011000 00 00000 0010 xx S V*4" => self.whole_registers(4);
    St4WholePost "0x 0011001 00 X 0010 xx +S V*4" => self.whole_registers(4);
    Ld4Whole "0x 0011000 10 00000 0010 xx S =V*4" => self.whole_registers(4);
    Ld4WholePost "0x 0011001 10 X 0010 xx +S =V*4" => self.whole_registers(4);
    St2Mixed "0x 0011000 00 00000 1000 xx S V*2" => self.interleaved_registers(2);
    St2MixedPost "0x 0011001 00 X 1000 xx +S V*2" => self.interleaved_registers(2);
    Ld2Mixed "0x 0011000 10 00000 1000 xx S =V*2" => self.interleaved_registers(2);
    Ld2MixedPost "0x 0011001 10 X 1000 xx +S =V*2" => self.interleaved_registers(2);
    St3Mixed "0x 0011000 00 00000 0100 xx S V*3" => self.interleaved_registers(3);
    St3MixedPost "0x 0011001 00 X 0100 xx +S V*3" => self.interleaved_registers(3);
    Ld3Mixed "0x 0011000 10 00000 0100 xx S =V*3" => self.interleaved_registers(3);
    Ld3MixedPost "0x 0011001 10 X 0100 xx +S =V*3" => self.interleaved_registers(3);
    St4Mixed "0x 0011000 00 00000 0000 xx S V*4" => self.interleaved_registers(4);
    St4MixedPost "0x 0011001 00 X 0000 xx +S V*4" => self.interleaved_registers(4);
    Ld4Mixed "0x 0011000 10 00000 0000 xx S =V*4" => self.interleaved_registers(4);
    Ld4MixedPost "0x 0011001 10 X 0000 xx +S =V*4" => self.interleaved_registers(4);
    St1Lane "0x 0011010 00 00000 mm0x xx S V*1" => self.single_structure(1);
    St1LanePost "0x 0011011 00 X mm0x xx +S V*1" => self.single_structure(1);
    Ld1Lane "0x 0011010 10 00000 mm0x xx S +V*1" => self.single_structure(1);
    Ld1LanePost "0x 0011011 10 X mm0x xx +S +V*1" => self.single_structure(1);
    St2Lane "0x 0011010 01 00000 mm0x xx S V*2" => self.single_structure(2);
    St2LanePost "0x 0011011 01 X mm0x xx +S V*2" => self.single_structure(2);
    Ld2Lane "0x 0011010 11 00000 mm0x xx S +V*2" => self.single_structure(2);
    Ld2LanePost "0x 0011011 11 X mm0x xx +S +V*2" => self.single_structure(2);
    St3Lane "0x 0011010 00 00000 mm1x xx S V*3" => self.single_structure(3);
    St3LanePost "0x 0011011 00 X mm1x xx +S V*3" => self.single_structure(3);
    Ld3Lane "0x 0011010 10 00000 mm1x xx S +V*3" => self.single_structure(3);
    Ld3LanePost "0x 0011011 10 X mm1x xx +S +V*3" => self.single_structure(3);
    St4Lane "0x 0011010 01 00000 mm1x xx S V*4" => self.single_structure(4);
    St4LanePost "0x 0011011 01 X mm1x xx +S V*4" => self.single_structure(4);
    Ld4Lane "0x 0011010 11 00000 mm1x xx S +V*4" => self.single_structure(4);
    Ld4LanePost "0x 0011011 11 X mm1x xx +S +V*4" => self.single_structure(4);
    Ld1All "0x 0011010 10 00000 1100 xx S =V*1" => self.single_structure(1);
    Ld1AllPost "0x 0011011 10 X 1100 xx +S =V*1" => self.single_structure(1);
    Ld2All "0x 0011010 11 00000 1100 xx S =V*2" => self.single_structure(2);
    Ld2AllPost "0x 0011011 11 X 1100 xx +S =V*2" => self.single_structure(2);
    Ld3All "0x 0011010 10 00000 1110 xx S =V*3" => self.single_structure(3);
    Ld3AllPost "0x 0011011 10 X 1110 xx +S =V*3" => self.single_structure(3);
    Ld4All "0x 0011010 11 00000 1110 xx S =V*4" => self.single_structure(4);
    Ld4AllPost "0x 0011011 11 X 1110 xx +S =V*4" => self.single_structure(4);
}

impl Lifter<'_> {
    /// Moves the base past the `bytes` that were transferred, or by Xm, if the form is post-
    /// indexed.
    fn post_index(&mut self, base: Int, bytes: u32) {
        let word = self.word;
        if word.has(POST_INDEXED) {
            let step = if word.rm() == Self::ZERO_REGISTER {
                self.ir.int(bytes.into())
            } else {
                self.x(word.rm())
            };
            let next = self.ir.apply(op::Add(Modifier::NONE), Type::I64, (base, step));
            self.set_x_or_sp(word.rn(), Type::I64, next);
        }
    }

    fn single_structure(&mut self, count: u32) -> Lifted {
        let (word, base) = (self.word, self.x_or_sp(self.word.rn()));
        let (lane, replicates) = match (word.get(SCALE), word.get(S_AND_SIZE)) {
            (0b11, _) if word.has(LOADS) && !word.has(S) => (Size::from_log2(word.get(SIZE)), true),
            (0b10, 0b001) => (Size::D64, false),
            (scale @ ..0b11, low) if low.trailing_zeros() >= scale => {
                (Size::from_log2(scale), false)
            }
            _ => return Err(Undefined),
        };
        let index = ((word.get(field::Q) << 3 | word.get(S_AND_SIZE)) >> lane.log2()) as u8;
        for position in 0..count {
            let (register, address) =
                (word.rd() + position, Address::Offset(base, (position * lane.bytes()) as i32));
            match (word.has(LOADS), replicates) {
                (true, true) => self.load_replicated(register, lane, address),
                (true, false) => self.load_lane(register, lane, index, address),
                (false, _) => self.store_lane(register, lane, index, address),
            }
        }
        self.post_index(base, count * lane.bytes());
        Ok(())
    }

    fn load_replicated(&mut self, register: u32, lane: Size, address: Address) {
        let element = self.ir.load(op::LoadVector, lane, address);
        let all =
            self.ir.apply(op::BroadcastLane(0u8), Type::vector(lane, self.vector_width()), element);
        self.set_v(register, all);
    }

    fn load_lane(&mut self, register: u32, lane: Size, index: u8, address: Address) {
        let (ty, old) = (Type::vector(lane, Size::Q128), self.v(register));
        let new = if lane < Size::S32 {
            let element = self.ir.load(op::Load, lane, address);
            self.ir.apply(op::InsertLane(index), ty, (old, element))
        } else {
            let element = self.ir.load(op::LoadVector, lane, address);
            self.ir.apply(op::CopyLane(index, 0u8), ty, (old, element))
        };
        self.set_v(register, new);
    }

    fn store_lane(&mut self, register: u32, lane: Size, index: u8, address: Address) {
        let whole = self.v(register);
        if index == 0 {
            return self.ir.store(lane, address, whole);
        }
        let element = self.ir.apply(op::ExtractLane(index), Type::vector(lane, Size::Q128), whole);
        self.ir.store(lane, address, element);
    }

    fn whole_registers(&mut self, count: u32) -> Lifted {
        self.multiple_structures(count, false)
    }

    fn interleaved_registers(&mut self, count: u32) -> Lifted {
        self.multiple_structures(count, true)
    }

    fn multiple_structures(&mut self, count: u32, interleaved: bool) -> Lifted {
        let (word, base) = (self.word, self.x_or_sp(self.word.rn()));
        let ty = Type::vector(Size::from_log2(word.get(SIZE)), self.vector_width());
        defined_if(!interleaved || !ty.is_scalar())?;
        let (bytes, zero) = (count * ty.width().bytes(), self.ir.vector(0));
        let stride = if interleaved { CHUNK_BYTES } else { ty.width().bytes() };
        let accesses = (0..bytes).step_by(stride as usize).map(|offset| {
            (
                Size::from_log2(stride.min(bytes - offset).ilog2()),
                Address::Offset(base, offset as i32),
            )
        });
        let mut vectors = [zero; 4];
        if word.has(LOADS) {
            for (vector, (size, address)) in vectors.iter_mut().zip(accesses) {
                *vector = self.ir.load(op::LoadVector, size, address);
            }
            let registers =
                if interleaved { self.deinterleave(ty, count, vectors) } else { vectors };
            (0..count)
                .zip(registers)
                .for_each(|(position, value)| self.set_v(word.rd() + position, value));
        } else {
            (0..count)
                .zip(&mut vectors)
                .for_each(|(position, vector)| *vector = self.v(word.rd() + position));
            let chunks = if interleaved { self.interleave(ty, count, vectors) } else { vectors };
            accesses
                .zip(chunks)
                .for_each(|((size, address), chunk)| self.ir.store(size, address, chunk));
        }
        self.post_index(base, bytes);
        Ok(())
    }

    pub(in crate::guest::lift) fn deinterleave(
        &mut self,
        ty: Type,
        count: u32,
        chunks: Vectors,
    ) -> Vectors {
        const UNZIPS: [Permutation; 2] = [Permutation::Unzip1, Permutation::Unzip2];
        let (unit, whole) = (ty.lane().bytes(), Type::vector(ty.lane(), Size::Q128));
        // Where a byte of a register lies in memory.
        let place =
            |register: u32, byte: u32| (byte / unit * count + register) * unit + byte % unit;
        match count {
            2 => self.permute_pair(whole, UNZIPS, chunks),
            3 => from_fn(|register| {
                self.gather(chunks, |byte| {
                    (register < 3 && byte < ty.width().bytes())
                        .then(|| place(register as u32, byte))
                })
            }),
            _ => {
                // With each chunk's short lanes grouped by register, whole words are left to sort.
                let (whole, chunks) = if ty.lane() < Size::S32 {
                    (
                        WORDS,
                        chunks.map(|chunk| {
                            self.gather([chunk], |byte| Some(place(byte / 4, byte % 4)))
                        }),
                    )
                } else {
                    (whole, chunks)
                };
                let [a, b, c, d] = chunks;
                let [[even_low, odd_low], [even_high, odd_high]] =
                    self.permute_pairs(whole, UNZIPS, [[a, b], [c, d]]);
                let [[a, c], [b, d]] =
                    self.permute_pairs(whole, UNZIPS, [[even_low, even_high], [odd_low, odd_high]]);
                [a, b, c, d]
            }
        }
    }

    pub(in crate::guest::lift) fn interleave(
        &mut self,
        ty: Type,
        count: u32,
        registers: Vectors,
    ) -> Vectors {
        const ZIPS: [Permutation; 2] = [Permutation::Zip1, Permutation::Zip2];
        let (unit, whole) = (ty.lane().bytes(), Type::vector(ty.lane(), Size::Q128));
        // Where a byte of memory lies in the registers.
        let place = |byte: u32| {
            byte / unit % count * CHUNK_BYTES + byte / unit / count * unit + byte % unit
        };
        match count {
            2 => self.permute_pair(whole, ZIPS, registers),
            3 => from_fn(|chunk| {
                let (start, end) = (chunk as u32 * CHUNK_BYTES, count * ty.width().bytes());
                self.gather(registers, |byte| (start + byte < end).then(|| place(start + byte)))
            }),
            _ => {
                let [a, b, c, d] = registers;
                let [[even_low, even_high], [odd_low, odd_high]] =
                    self.permute_pairs(whole, ZIPS, [[a, c], [b, d]]);
                let [[a, b], [c, d]] =
                    self.permute_pairs(whole, ZIPS, [[even_low, odd_low], [even_high, odd_high]]);
                [a, b, c, d]
            }
        }
    }

    fn permute_pair(
        &mut self,
        ty: Type,
        permutations: [Permutation; 2],
        [a, b, c, d]: Vectors,
    ) -> Vectors {
        let [[a, b]] = self.permute_pairs(ty, permutations, [[a, b]]);
        [a, b, c, d]
    }

    fn permute_pairs<const N: usize>(
        &mut self,
        ty: Type,
        permutations: [Permutation; 2],
        pairs: [[Vector; 2]; N],
    ) -> [[Vector; 2]; N] {
        pairs.map(|[a, b]| permutations.map(|lanes| self.ir.apply(op::Permute(lanes), ty, (a, b))))
    }

    /// A vector of the bytes that `place` picks from the sources, taken end to end. The rest are
    /// zero.
    fn gather<const N: usize>(
        &mut self,
        sources: [Vector; N],
        place: impl Fn(u32) -> Option<u32>,
    ) -> Vector {
        const NOWHERE: u8 = u8::MAX;
        let places: [_; CHUNK_BYTES as usize] = from_fn(|byte| place(byte as u32));
        let mut gathered = None;
        for (position, source) in (0..).zip(sources) {
            let own = |place: &u32| place / CHUNK_BYTES == position;
            let indices = places.map(|place| {
                place.filter(own).map_or(NOWHERE, |place| (place % CHUNK_BYTES) as u8)
            });
            if indices.iter().any(|index| *index != NOWHERE) {
                let indices = self.ir.vector(u128::from_le_bytes(indices));
                let found = self.ir.apply(op::TableLookup, BYTES, (source, indices));
                gathered =
                    Some(gathered.map_or(found, |earlier| {
                        self.ir.apply(op::VectorOr, BYTES, (earlier, found))
                    }));
            }
        }
        gathered.unwrap_or_else(|| self.ir.vector(0))
    }
}
