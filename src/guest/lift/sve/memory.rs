//! SVE's loads and stores.
//!
//! An inactive lane must not fault. A contiguous access is masked, a granule at a time. A gather
//! reads the instruction's own page in place of an inactive lane, so that it needs no branch. A
//! load writes no register until it has read every lane, so it can start again after a fault.

use super::{Pieces, granule_type};
use crate::guest::lift::routines::LIMIT_FAULTS;
use crate::guest::lift::simd::shapes::BYTES;
use crate::guest::lift::{Lifted, Lifter, Undefined, defined_if, encodings};
use crate::guest::scalable::{FFR, MOST_GRANULES, SCRATCH};
use crate::guest::word::{Field, field};
use crate::ir::lanes::{Half, Sign};
use crate::ir::typed::{Address, Int, Vector, op};
use crate::ir::{BitField, Detail, Modifier, Shift, Size, Type};

/// The size of an element in memory.
const MSZ: Field = Field::bits(24, 23);
/// A store's size of lane, or a structure's number of registers less one.
const SIZE: Field = Field::bits(22, 21);
const IMM4: Field = Field::bits(19, 16);

encodings! { self, Sve, [Traps];
    PrefetchImmediate "1000010 11 1 xxxxxx 0xx ggg xxxxx 0 xxxx" => ();
    PrefetchScalar "1000010 xx 00 mmmmm 110 ggg xxxxx 0 xxxx" => ();
    PrefetchOffsets "1x00010 00 x1 xxxxx 0xx ggg xxxxx 0 xxxx" => ();
    PrefetchWideOffsets "1100010 00 11 xxxxx 1xx ggg xxxxx 0 xxxx" => ();
    PrefetchAddresses "1x00010 xx 00 xxxxx 111 ggg xxxxx 0 xxxx" => ();

    LdrVector "1000010 110 xxxxxx 010 xxx S =Z" => self.load_whole_vector();
    StrVector "1110010 110 xxxxxx 010 xxx S Z" => self.store_whole_vector();
    LdrPredicate "1000010 110 xxxxxx 000 xxx S 0 pppp" => self.load_predicate();
    StrPredicate "1110010 110 xxxxxx 000 xxx S 0 pppp" => self.store_predicate();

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
    Ld1r "1000010 xx 1 xxxxxx 1xx ggg S =Z" => self.load_and_broadcast();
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

    Gather "1x00010 xx xs Z 0uf ggg S =Z" => self.gather_lanes(Scattered::Words(22), 14, true);
    GatherWide "1100010 xx 1s Z 1uf ggg S =Z"
        => self.gather_lanes(Scattered::Doublewords, 14, true);
    GatherImmediate "1x00010 xx 01 xxxxx 1uf ggg Z =Z"
        => self.gather_lanes(Scattered::PlusImmediate, 14, true);
    GatherntS "1000010 xx 00 X 10u ggg Z =Z" if Sve2
        => self.gather_lanes(Scattered::PlusRegister, 13, false);
    GatherntD "1100010 xx 00 X 1u0 ggg Z =Z" if Sve2
        => self.gather_lanes(Scattered::PlusRegister, 14, false);
    Scatter "1110010 xx xs Z 1x0 ggg S Z" => self.scatter_lanes(Scattered::Words(14), 22);
    ScatterWide "1110010 xx 0s Z 101 ggg S Z" => self.scatter_lanes(Scattered::Doublewords, 22);
    ScatterImmediate "1110010 xx 1x xxxxx 101 ggg Z Z"
        => self.scatter_lanes(Scattered::PlusImmediate, 21);
    Scatternt "1110010 xx x0 X 001 ggg Z Z" if Sve2
        => self.scatter_lanes(Scattered::PlusRegister, 22);
}

use Contiguous::*;

/// What is added to the base of a contiguous access.
#[derive(Clone, Copy)]
enum Contiguous {
    /// Xm elements.
    Indexed,
    /// A multiple of the bytes that the instruction moves.
    Immediate,
}

/// How a gather or a scatter forms its addresses.
#[derive(Clone, Copy)]
enum Scattered {
    /// Xn plus 32-bit offsets in Zm, which are signed if this bit is set.
    Words(u32),
    Doublewords,
    /// The addresses in Zn, plus a constant.
    PlusImmediate,
    PlusRegister,
}

#[derive(Clone, Copy)]
struct Element {
    lane: Size,
    memory: Size,
    sign: Sign,
    /// Of a structure, whose registers are interleaved in memory.
    registers: u32,
}

impl Element {
    /// The bytes of memory for one granule of one register.
    fn chunk(self) -> Size {
        Size::from_log2(Size::Q128.log2() + self.memory.log2() - self.lane.log2())
    }
}

#[derive(Clone, Copy)]
pub struct Offsets {
    pub register: u32,
    pub modifier: Modifier,
}

/// What the routine that limits a first-fault or non-fault load must know of it.
pub struct Faulting {
    pub lane: Size,
    pub memory: Size,
    /// `None` for a contiguous load.
    pub offsets: Option<Offsets>,
    /// Whether the first active lane may fault.
    pub may_fault: bool,
}

impl Faulting {
    const CONTIGUOUS: u8 = u8::MAX;

    fn pack(&self) -> u64 {
        let (register, Modifier { shift, amount }) =
            self.offsets.map_or((Self::CONTIGUOUS, Modifier::NONE), |offsets| {
                (offsets.register as u8, offsets.modifier)
            });
        u64::from_le_bytes([
            self.lane as u8,
            self.memory as u8,
            self.may_fault.into(),
            register,
            shift as u8,
            amount,
            0,
            0,
        ])
    }

    pub fn unpack(bits: u64) -> Self {
        let [lane, memory, may_fault, register, shift, amount, ..] =
            bits.to_le_bytes().map(u32::from);
        let modifier = Modifier::new(Shift::unpack(shift), amount);
        let offsets =
            (register != u32::from(Self::CONTIGUOUS)).then_some(Offsets { register, modifier });
        Self {
            lane: Size::unpack(lane),
            memory: Size::unpack(memory),
            offsets,
            may_fault: may_fault != 0,
        }
    }
}

impl Lifter<'_> {
    fn memory_size(&self) -> Size {
        Size::from_log2(self.word.get(MSZ))
    }

    /// Decodes `dtype`. Where its two halves would make a lane narrower than memory, they are
    /// inverted, and stand for a signed load.
    fn element_of(&self, low_half: Field) -> Element {
        let (memory, lane) = (self.word.get(MSZ), self.word.get(low_half));
        let (flip, sign) = if lane < memory { (3, Sign::Signed) } else { (0, Sign::Unsigned) };
        Element {
            lane: Size::from_log2(lane ^ flip),
            memory: Size::from_log2(memory ^ flip),
            sign,
            registers: 1,
        }
    }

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

    fn widened_to_lanes(&mut self, element: Element, chunk: Vector) -> Vector {
        (element.memory.log2() + 1..=element.lane.log2()).fold(chunk, |narrow, log2| {
            let wider = granule_type(Size::from_log2(log2));
            self.ir.apply(op::Widen(element.sign, Half::Low), wider, narrow)
        })
    }

    /// The address of an access that is one plain one, because it has one granule of one register
    /// and every lane is active. It keeps the index, which a masked access cannot.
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
            self.set_pieces((self.word.rd() + position) % 32, pieces);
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
                *chunk = self.piece((self.word.rd() + position) % 32, granule);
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

    /// Sets the scratch predicate to the lanes that a load may read without a fault of its own.
    fn limit_faults(&mut self, base: Int, faulting: &Faulting) {
        faulting.offsets.inspect(|offsets| self.stage(offsets.register));
        let described = self.ir.int(faulting.pack());
        self.execute(LIMIT_FAULTS, base, described);
    }

    fn limited(&mut self, slot: u32, granule: usize) -> Vector {
        let [predicate, limit] = [slot, SCRATCH].map(|slot| self.piece(slot, granule));
        self.and(predicate, limit)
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

    /// An address that can always be read.
    fn harmless_address(&mut self) -> Int {
        self.ir.address(self.pc.align_down(Size::D64.bytes().into()))
    }

    /// Loads from `distance` past the harmless address if `is_active` is all ones, and else from
    /// it.
    fn load_if(&mut self, element: Element, distance: Int, is_active: Int) -> Int {
        let (origin, distance) = (
            self.harmless_address(),
            self.ir.apply(op::And(Modifier::NONE), Type::I64, (distance, is_active)),
        );
        self.load_element(element, Address::Indexed(origin, distance, Modifier::NONE))
    }

    fn load_element(&mut self, element: Element, address: Address) -> Int {
        let load = if element.sign == Sign::Signed { op::LoadSigned64 } else { op::Load };
        self.ir.load(load, element.memory, address)
    }

    fn past_harmless(&mut self, address: Int) -> Int {
        let origin = self.harmless_address();
        self.ir.apply(op::Sub(Modifier::NONE), Type::I64, (address, origin))
    }

    fn load_and_broadcast(&mut self) {
        const IMM6: Field = Field::bits(21, 16);
        let element = self.element_of(Field::bits(14, 13));
        let (base, offset) =
            (self.x_or_sp(self.word.rn()), self.word.get(IMM6) * element.memory.bytes());
        if self.is_all_active(element.lane) {
            let chunk =
                self.ir.load(op::LoadVector, element.memory, Address::Offset(base, offset as i32));
            let first = self.widened_to_lanes(element, chunk);
            let all = self.ir.apply(op::BroadcastLane(0), granule_type(element.lane), first);
            return self.assign(self.word.rd(), |_, _| all);
        }
        let active: Pieces =
            self.pieces(|this, granule| this.active(field::PG, granule, element.lane));
        let any = active[1..self.granules()]
            .iter()
            .fold(active[0], |any, own| self.ir.apply(op::VectorOr, BYTES, (any, *own)));
        let bits = self.ir.apply(op::SignBits, BYTES, any);
        let negated = self.ir.apply(op::Sub(Modifier::NONE), Type::I64, (Int::ZERO, bits));
        let is_active = self.modified(Type::I64, negated, Shift::Asr, 63);
        let address = self.plus(base, offset.into());
        let distance = self.past_harmless(address);
        let value = self.load_if(element, distance, is_active);
        let all = self.broadcast(element.lane, value);
        self.assign(self.word.rd(), |this, granule| this.and(all, active[granule]));
    }

    /// The scalar part of each address, and where the rest comes from.
    fn scattered(&mut self, how: Scattered, memory: Size) -> Result<(Int, Offsets), Undefined> {
        const SCALED: Field = Field::bit(21);
        let word = self.word;
        let unscaled = Offsets { register: word.rn(), modifier: Modifier::NONE };
        let shift = match how {
            Scattered::PlusImmediate => {
                return Ok((self.ir.int((word.rm() * memory.bytes()).into()), unscaled));
            }
            Scattered::PlusRegister => return Ok((self.x(word.rm()), unscaled)),
            Scattered::Words(signed) => Shift::extending(Size::S32, word.has(Field::bit(signed))),
            Scattered::Doublewords => Shift::Lsl,
        };
        defined_if(!word.has(SCALED) || memory > Size::B8)?;
        let modifier = Modifier::new(shift, word.get(SCALED) * memory.log2());
        Ok((self.x_or_sp(word.rn()), Offsets { register: word.rm(), modifier }))
    }

    fn lane_address(
        &mut self,
        base: Int,
        offsets: Vector,
        modifier: Modifier,
        ty: Type,
        index: u8,
    ) -> Int {
        let offset = self.ir.apply(op::ExtractLane(index), ty, offsets);
        self.ir.apply(op::Add(modifier), Type::I64, (base, offset))
    }

    fn gather_lanes(&mut self, how: Scattered, unsigned: u32, has_first_fault: bool) -> Lifted {
        const WIDE: Field = Field::bit(30);
        const FIRST_FAULT: Field = Field::bit(13);
        let (lane, memory) =
            (if self.word.has(WIDE) { Size::D64 } else { Size::S32 }, self.memory_size());
        let (ty, element) = (
            granule_type(lane),
            Element { lane, memory, sign: self.sign_at(unsigned), registers: 1 },
        );
        defined_if(memory < lane || memory == lane && element.sign == Sign::Unsigned)?;
        let (base, offsets) = self.scattered(how, memory)?;
        let is_limited = has_first_fault && self.word.has(FIRST_FAULT);
        if is_limited {
            self.limit_faults(
                base,
                &Faulting { lane, memory, offsets: Some(offsets), may_fault: true },
            );
        }
        let is_whole = !is_limited && self.is_all_active(lane);
        let (distance, governing) = (self.past_harmless(base), self.predicate_slot(field::PG));
        self.assign(self.word.rd(), |this, granule| {
            let predicate = if is_limited {
                this.limited(governing, granule)
            } else {
                this.governing(field::PG, granule, element.lane)
            };
            let (bits, own) = (
                this.ir.apply(op::SignBits, BYTES, predicate),
                this.piece(offsets.register, granule),
            );
            let gathered = (0..ty.lanes() as u8).fold(None, |gathered, index| {
                let value = if is_whole {
                    let offset = this.ir.apply(op::ExtractLane(index), ty, own);
                    this.load_element(element, Address::Indexed(base, offset, offsets.modifier))
                } else {
                    let bit = BitField::new(u32::from(index) * lane.bytes(), 1);
                    let is_active = this.ir.apply(op::ExtractSigned(bit), Type::I64, bits);
                    let distance = this.lane_address(distance, own, offsets.modifier, ty, index);
                    this.load_if(element, distance, is_active)
                };
                Some(match gathered {
                    None => this.ir.apply(op::IntToVector, Type::I64, value),
                    Some(earlier) => this.ir.apply(op::InsertLane(index), ty, (earlier, value)),
                })
            });
            let active = this.lane_mask(predicate, lane);
            gathered.map_or(active, |gathered| this.and(gathered, active))
        });
        if is_limited {
            self.assign(FFR, |this, granule| this.limited(FFR, granule));
        }
        Ok(())
    }

    fn scatter_lanes(&mut self, how: Scattered, is_narrow: u32) -> Lifted {
        let (lane, memory) = (
            if self.word.has(Field::bit(is_narrow)) { Size::S32 } else { Size::D64 },
            self.memory_size(),
        );
        defined_if(memory <= lane)?;
        let ((base, offsets), ty) = (self.scattered(how, memory)?, granule_type(lane));
        for granule in 0..self.granules() {
            let active = self.active(field::PG, granule, lane);
            let [own, values] =
                [offsets.register, self.word.rd()].map(|slot| self.piece(slot, granule));
            for index in 0..ty.lanes() as u8 {
                let address = self.lane_address(base, own, offsets.modifier, ty, index);
                let [mask, value] =
                    [active, values].map(|all| self.ir.apply(op::BroadcastLane(index), ty, all));
                self.ir.apply(op::StoreMasked(0), Type::scalar(memory), (address, mask, value));
            }
        }
        Ok(())
    }

    /// Where a granule lies, of a register that is moved whole and has `size` for each.
    fn spill_address(&mut self, size: Size, granule: usize) -> Address {
        const HIGH: Field = Field::bits(21, 16);
        const LOW: Field = Field::bits(12, 10);
        let registers = self.word.signed(HIGH) << 3 | self.word.get(LOW) as i32;
        let offset = (registers * self.granules() as i32 + granule as i32) * size.bytes() as i32;
        Address::Offset(self.x_or_sp(self.word.rn()), offset)
    }

    fn load_whole_vector(&mut self) {
        self.assign(self.word.rd(), |this, granule| {
            let address = this.spill_address(Size::Q128, granule);
            this.ir.load(op::LoadVector, Size::Q128, address)
        });
    }

    fn store_whole_vector(&mut self) {
        for granule in 0..self.granules() {
            let (address, value) =
                (self.spill_address(Size::Q128, granule), self.piece(self.word.rd(), granule));
            self.ir.store(Size::Q128, address, value);
        }
    }

    fn load_predicate(&mut self) {
        self.assign(self.predicate_slot(field::PD), |this, granule| {
            let address = this.spill_address(Size::H16, granule);
            let bits = this.ir.load(op::LoadVector, Size::H16, address);
            this.predicate_of_bits(bits, 0)
        });
    }

    fn store_predicate(&mut self) {
        for granule in 0..self.granules() {
            let predicate = self.piece(self.predicate_slot(field::PD), granule);
            let (bits, address) = (
                self.ir.apply(op::SignBits, BYTES, predicate),
                self.spill_address(Size::H16, granule),
            );
            self.ir.store(Size::H16, address, bits);
        }
    }
}
