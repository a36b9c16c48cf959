//! The loads and stores of consecutive elements, or of interleaved structures. Each granule of each
//! register is one masked access.

use self::Contiguous::*;
use super::Element;
use crate::guest::lift::routines::first_fault::Faulting;
use crate::guest::lift::sve::{granule_type, listed};
use crate::guest::lift::{Lifted, Lifter, Undefined, defined_if, encodings};
use crate::guest::scalable::{FFR, MOST_GRANULES};
use crate::guest::word::{Field, field};
use crate::ir::lanes::Sign;
use crate::ir::typed::{Address, Int, Vector, op};
use crate::ir::{Modifier, Shift, Size, Type};

/// A store's size of lane, or a structure's number of registers less one.
const SIZE: Field = Field::bits(22, 21);
const IMM4: Field = Field::bits(19, 16);

encodings! { self, Sve, [Traps];
    Ld1Indexed "1010010 xxxx X 010 ggg S =Z" => self.load_contiguous(self.typed_element(), Indexed);
    Ld1 "1010010 xxxx 0 xxxx 101 ggg S =Z" => self.load_contiguous(self.typed_element(), Immediate);
    Ldff1 "1010010 xxxx X 011 ggg S =Z" => self.load_until_fault(true);
    Ldnf1 "1010010 xxxx 1 xxxx 101 ggg S =Z" => self.load_until_fault(false);
    Ldnt1Indexed "1010010 xx 00 X 110 ggg S =Z" => self.load_contiguous(self.structure(), Indexed);
    Ld2Indexed "1010010 xx 01 X 110 ggg S =Z*2" => self.load_contiguous(self.structure(), Indexed);
    Ld3Indexed "1010010 xx 10 X 110 ggg S =Z*3" => self.load_contiguous(self.structure(), Indexed);
    Ld4Indexed "1010010 xx 11 X 110 ggg S =Z*4" => self.load_contiguous(self.structure(), Indexed);
    Ldnt1 "1010010 xx 00 0 xxxx 111 ggg S =Z" => self.load_contiguous(self.structure(), Immediate);
    Ld2 "1010010 xx 01 0 xxxx 111 ggg S =Z*2" => self.load_contiguous(self.structure(), Immediate);
    Ld3 "1010010 xx 10 0 xxxx 111 ggg S =Z*3" => self.load_contiguous(self.structure(), Immediate);
    Ld4 "1010010 xx 11 0 xxxx 111 ggg S =Z*4" => self.load_contiguous(self.structure(), Immediate);
    Ld1rqIndexed "1010010 xx 00 X 000 ggg S =Z" => self.load_and_repeat(1, Indexed);
    Ld1rq "1010010 xx 00 0 xxxx 001 ggg S =Z" => self.load_and_repeat(1, Immediate);
    Ld1roIndexed "1010010 xx 01 X 000 ggg S =Z" if F64mm => self.load_and_repeat(2, Indexed);
    Ld1ro "1010010 xx 01 0 xxxx 001 ggg S =Z" if F64mm => self.load_and_repeat(2, Immediate);

    St1Indexed "1110010 xxxx X 010 ggg S Z"
        => self.store_contiguous(self.truncated_element(), Indexed);
    St1 "1110010 xxxx 0 xxxx 111 ggg S Z"
        => self.store_contiguous(self.truncated_element(), Immediate);
    Stnt1Indexed "1110010 xx 00 X 011 ggg S Z" => self.store_contiguous(self.structure(), Indexed);
    St2Indexed "1110010 xx 01 X 011 ggg S Z*2" => self.store_contiguous(self.structure(), Indexed);
    St3Indexed "1110010 xx 10 X 011 ggg S Z*3" => self.store_contiguous(self.structure(), Indexed);
    St4Indexed "1110010 xx 11 X 011 ggg S Z*4" => self.store_contiguous(self.structure(), Indexed);
    Stnt1 "1110010 xx 00 1 xxxx 111 ggg S Z" => self.store_contiguous(self.structure(), Immediate);
    St2 "1110010 xx 01 1 xxxx 111 ggg S Z*2" => self.store_contiguous(self.structure(), Immediate);
    St3 "1110010 xx 10 1 xxxx 111 ggg S Z*3" => self.store_contiguous(self.structure(), Immediate);
    St4 "1110010 xx 11 1 xxxx 111 ggg S Z*4" => self.store_contiguous(self.structure(), Immediate);
}

/// What is added to the base of a contiguous access.
#[derive(Clone, Copy)]
enum Contiguous {
    /// Xm elements.
    Indexed,
    /// A multiple of the bytes that the instruction moves.
    Immediate,
}

impl Lifter<'_> {
    fn typed_element(&self) -> Element {
        self.element_of(SIZE)
    }

    fn truncated_element(&self) -> Element {
        Element { lane: Size::from_log2(self.word.get(SIZE)), registers: 1, ..self.structure() }
    }

    fn structure(&self) -> Element {
        let size = self.memory_size();
        Element {
            lane: size,
            memory: size,
            sign: Sign::Unsigned,
            registers: self.word.get(SIZE) + 1,
        }
    }

    fn indexed_base(&mut self, memory: Size) -> Int {
        let operands = (self.x_or_sp(self.word.rn()), self.x(self.word.rm()));
        self.ir.apply(op::Add(Modifier::new(Shift::Lsl, memory.log2())), Type::I64, operands)
    }

    /// The address of a contiguous access of this many granules, as a base and an offset.
    fn start(
        &mut self,
        element: Element,
        granules: usize,
        how: Contiguous,
    ) -> Result<(Int, i32), Undefined> {
        match how {
            Indexed if self.word.rm() == Self::ZERO_REGISTER => Err(Undefined),
            Indexed => Ok((self.indexed_base(element.memory), 0)),
            Immediate => {
                let bytes = granules as u32 * element.registers * element.chunk().bytes();
                Ok((self.x_or_sp(self.word.rn()), self.word.signed(IMM4) * bytes as i32))
            }
        }
    }

    /// The mask and the offset of the chunk at `position` in the memory of one granule.
    fn chunk_mask(
        &mut self,
        element: Element,
        predicate: Vector,
        granule: usize,
        position: u32,
    ) -> (Vector, i32) {
        let (bytes, structure) =
            (element.chunk().bytes(), element.memory.bytes() * element.registers);
        let mask = self.shuffled(predicate, |byte| {
            (position * bytes + byte % bytes) / structure * element.lane.bytes()
        });
        (mask, ((granule as u32 * element.registers + position) * bytes) as i32)
    }

    /// Loads one granule of each register.
    fn load_granules(
        &mut self,
        element: Element,
        (base, start): (Int, i32),
        predicate: Vector,
        granule: usize,
    ) -> [Vector; 4] {
        let mut chunks = [self.ir.vector(0); 4];
        for (position, chunk) in (0..element.registers).zip(&mut chunks) {
            let (mask, offset) = self.chunk_mask(element, predicate, granule, position);
            let ty = Type::vector(element.memory, element.chunk());
            *chunk = self.ir.apply(op::LoadMasked(start + offset), ty, (base, mask));
        }
        if element.registers > 1 {
            return self.deinterleave(granule_type(element.lane), element.registers, chunks);
        }
        chunks[0] = self.widened_to_lanes(element, chunks[0]);
        chunks
    }

    /// An access of one granule of one register, with every lane active, needs no mask. This gives
    /// its address with the index still apart, which a masked access cannot take.
    fn plain_address(&mut self, element: Element, how: Contiguous) -> Option<Address> {
        let is_single = matches!(how, Indexed) && self.granules() == 1 && element.registers == 1;
        (is_single && self.is_all_active(element.lane)).then(|| {
            let scale = Modifier::new(Shift::Lsl, element.memory.log2());
            Address::Indexed(self.x_or_sp(self.word.rn()), self.x(self.word.rm()), scale)
        })
    }

    fn load_contiguous(&mut self, element: Element, how: Contiguous) -> Lifted {
        let start = self.start(element, self.granules(), how)?;
        if let Some(address) = self.plain_address(element, how) {
            let chunk = self.ir.load(op::LoadVector, element.chunk(), address);
            self.assign(self.word.rd(), |this, _| this.widened_to_lanes(element, chunk));
            return Ok(());
        }
        let mut registers = [[self.ir.vector(0); MOST_GRANULES]; 4];
        for granule in 0..self.granules() {
            let predicate = self.governing(field::PG, granule, element.lane);
            let loaded = self.load_granules(element, start, predicate, granule);
            registers
                .iter_mut()
                .zip(loaded)
                .for_each(|(register, piece)| register[granule] = piece);
        }
        for (position, pieces) in (0..element.registers).zip(&registers) {
            self.set_pieces(listed(self.word.rd(), position), pieces);
        }
        Ok(())
    }

    fn store_contiguous(&mut self, element: Element, how: Contiguous) -> Lifted {
        let Element { lane, memory, registers, .. } = element;
        defined_if(lane >= memory)?;
        let (base, start) = self.start(element, self.granules(), how)?;
        for granule in 0..self.granules() {
            let (predicate, mut chunks) =
                (self.governing(field::PG, granule, element.lane), [self.ir.vector(0); 4]);
            for (position, chunk) in (0..registers).zip(&mut chunks) {
                *chunk = self.piece(listed(self.word.rd(), position), granule);
            }
            if registers > 1 {
                chunks = self.interleave(granule_type(lane), registers, chunks);
            } else {
                chunks[0] = self.shuffled(chunks[0], |byte| {
                    byte / memory.bytes() * lane.bytes() + byte % memory.bytes()
                });
            }
            if let Some(address) = self.plain_address(element, how) {
                self.ir.store(element.chunk(), address, chunks[0]);
                break;
            }
            for (position, chunk) in (0..registers).zip(chunks) {
                let (mask, offset) = self.chunk_mask(element, predicate, granule, position);
                let ty = Type::vector(memory, element.chunk());
                self.ir.apply(op::StoreMasked(start + offset), ty, (base, mask, chunk));
            }
        }
        Ok(())
    }

    fn load_until_fault(&mut self, may_fault: bool) -> Lifted {
        let element @ Element { lane, memory, .. } = self.typed_element();
        let base = if may_fault {
            self.indexed_base(memory)
        } else {
            let (base, offset) = self.start(element, self.granules(), Immediate)?;
            self.plus(base, offset.into())
        };
        self.limit_faults(base, &Faulting { lane, memory, offsets: None, may_fault });
        self.assign(self.word.rd(), |this, granule| {
            let predicate = this.limited(this.predicate_slot(field::PG), granule);
            this.load_granules(element, (base, 0), predicate, granule)[0]
        });
        self.assign(FFR, |this, granule| this.limited(FFR, granule));
        Ok(())
    }

    fn load_and_repeat(&mut self, granules: usize, how: Contiguous) -> Lifted {
        defined_if(granules <= self.granules())?;
        let element = Element { registers: 1, ..self.structure() };
        let (start, mut loaded) = (self.start(element, granules, how)?, [None; 2]);
        self.assign(self.word.rd(), |this, granule| {
            *loaded[granule % granules].get_or_insert_with(|| {
                let predicate = this.governing(field::PG, granule, element.lane);
                this.load_granules(element, start, predicate, granule)[0]
            })
        });
        Ok(())
    }
}
