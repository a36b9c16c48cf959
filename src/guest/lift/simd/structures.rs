//! The loads and stores of multiple structures and of a single structure.
//!
//! Interleaved structures pass through whole-register accesses, and are sorted by shuffles.

use std::array::from_fn;

use super::shapes::{BYTES, WORDS};
use crate::guest::decode::{Field, field};
use crate::guest::lift::{Lifted, Lifter, Undefined, defined_if};
use crate::ir::lanes::Permutation;
use crate::ir::{Address, Opcode, Size, Type, Value};

const SINGLE: Field = Field::bit(24);
const POST_INDEXED: Field = Field::bit(23);
const LOADS: Field = Field::bit(22);
const R: Field = Field::bit(21);
const OPCODE: Field = Field::bits(15, 12);
const SCALE: Field = Field::bits(15, 14);
const MANY: Field = Field::bit(13);
const S: Field = Field::bit(12);
const SIZE: Field = Field::bits(11, 10);
const S_AND_SIZE: Field = Field::bits(12, 10);

const CHUNK_BYTES: u32 = Size::Q128.bytes();

/// The registers of a list, or its memory in chunks of 16 bytes. What lies past the end is zero.
type Vectors = [Value; 4];

impl Lifter<'_> {
    pub(in crate::guest::lift) fn load_store_structure(&mut self) -> Lifted {
        let word = self.word;
        defined_if(word.has(POST_INDEXED) || word.rm() == 0)?;
        let base = self.x_or_sp(word.rn());
        let bytes = if word.has(SINGLE) {
            self.single_structure(base)
        } else {
            self.multiple_structures(base)
        }?;
        if word.has(POST_INDEXED) {
            let step = if word.rm() == 31 { self.ir.int(bytes.into()) } else { self.x(word.rm()) };
            let next = self.ir.binary(Opcode::Add, Type::I64, base, step);
            self.set_x_or_sp(word.rn(), Type::I64, next);
        }
        Ok(())
    }

    /// Returns the number of bytes moved, as does the next.
    fn single_structure(&mut self, base: Value) -> Result<u32, Undefined> {
        let word = self.word;
        let count = (word.get(MANY) << 1 | word.get(R)) + 1;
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
        Ok(count * lane.bytes())
    }

    fn load_replicated(&mut self, register: u32, lane: Size, address: Address) {
        let element = self.ir.load(Opcode::LoadVector, lane, address);
        let all = self.ir.emit(
            Opcode::BroadcastLane,
            Type::vector(lane, self.vector_width()),
            [element],
            0u8,
        );
        self.set_v(register, all);
    }

    fn load_lane(&mut self, register: u32, lane: Size, index: u8, address: Address) {
        let (ty, old) = (Type::vector(lane, Size::Q128), self.v(register));
        let new = if lane < Size::S32 {
            let element = self.ir.load(Opcode::Load, lane, address);
            self.ir.emit(Opcode::InsertLane, ty, [old, element], index)
        } else {
            let element = self.ir.load(Opcode::LoadVector, lane, address);
            self.ir.emit(Opcode::CopyLane, ty, [old, element], (index, 0u8))
        };
        self.set_v(register, new);
    }

    fn store_lane(&mut self, register: u32, lane: Size, index: u8, address: Address) {
        let mut element = self.v(register);
        if index != 0 {
            element =
                self.ir.emit(Opcode::ExtractLane, Type::vector(lane, Size::Q128), [element], index);
        }
        self.ir.store(lane, address, element);
    }

    fn multiple_structures(&mut self, base: Value) -> Result<u32, Undefined> {
        let word = self.word;
        let (count, interleaved) = match word.get(OPCODE) {
            _ if word.has(R) => return Err(Undefined),
            0b0111 => (1, false),
            0b1010 => (2, false),
            0b0110 => (3, false),
            0b0010 => (4, false),
            0b1000 => (2, true),
            0b0100 => (3, true),
            0b0000 => (4, true),
            _ => return Err(Undefined),
        };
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
                *vector = self.ir.load(Opcode::LoadVector, size, address);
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
        Ok(bytes)
    }

    fn deinterleave(&mut self, ty: Type, count: u32, chunks: Vectors) -> Vectors {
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

    fn interleave(&mut self, ty: Type, count: u32, registers: Vectors) -> Vectors {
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
        pairs: [[Value; 2]; N],
    ) -> [[Value; 2]; N] {
        pairs.map(|pair| {
            permutations.map(|permutation| self.ir.emit(Opcode::Permute, ty, pair, permutation))
        })
    }

    /// A vector of the bytes that `place` picks from the sources, taken end to end. The rest are zero.
    fn gather<const N: usize>(
        &mut self,
        sources: [Value; N],
        place: impl Fn(u32) -> Option<u32>,
    ) -> Value {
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
                let found = self.ir.binary(Opcode::TableLookup, BYTES, source, indices);
                gathered = Some(gathered.map_or(found, |earlier| {
                    self.ir.binary(Opcode::VectorOr, BYTES, earlier, found)
                }));
            }
        }
        gathered.unwrap_or_else(|| self.ir.vector(0))
    }
}
