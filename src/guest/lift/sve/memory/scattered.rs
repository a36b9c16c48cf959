//! Gathers, scatters and the load of one element to every lane, which all go a lane at a time.
//!
//! An inactive lane of a load reads the instruction's own word instead, so that it needs no branch.
//! Its address is kept as a distance from that *harmless* one, and masking the distance chooses
//! between the two.

use self::Scattered::*;
use super::Element;
use crate::guest::lift::routines::first_fault::{Faulting, Offsets};
use crate::guest::lift::simd::shapes::BYTES;
use crate::guest::lift::sve::{Pieces, granule_type};
use crate::guest::lift::{Lifted, Lifter, Undefined, defined_if, encodings};
use crate::guest::scalable::FFR;
use crate::guest::word::{Field, field};
use crate::ir::lanes::Sign;
use crate::ir::typed::{Address, Int, Vector, op};
use crate::ir::{BitField, Modifier, Shift, Size, Type};

/// Whether offsets of 32 bits are signed.
const GATHER_XS: Field = Field::bit(22);
const SCATTER_XS: Field = Field::bit(14);

encodings! { self, Sve, [Traps];
    Ld1r "1000010 xx 1 xxxxxx 1xx ggg S =Z" => self.load_and_broadcast();

    Gather "1x00010 xx xs Z 0uf ggg S =Z" => self.gather_lanes(Words(GATHER_XS), self.sign_at(14));
    GatherWide "1100010 xx 1s Z 1uf ggg S =Z" => self.gather_lanes(Doublewords, self.sign_at(14));
    GatherImmediate "1x00010 xx 01 xxxxx 1uf ggg Z =Z"
        => self.gather_lanes(PlusImmediate, self.sign_at(14));
    GatherntS "1000010 xx 00 X 10u ggg Z =Z" if Sve2
        => self.gather_lanes(PlusRegister, self.sign_at(13));
    GatherntD "1100010 xx 00 X 1u0 ggg Z =Z" if Sve2
        => self.gather_lanes(PlusRegister, self.sign_at(14));

    ScatterD "1110010 xx 0s Z 1x0 ggg S Z" => self.scatter_lanes(Words(SCATTER_XS), Size::D64);
    ScatterS "1110010 xx 1s Z 1x0 ggg S Z" => self.scatter_lanes(Words(SCATTER_XS), Size::S32);
    ScatterWide "1110010 xx 0s Z 101 ggg S Z" => self.scatter_lanes(Doublewords, Size::D64);
    ScatterImmediateD "1110010 xx 10 xxxxx 101 ggg Z Z"
        => self.scatter_lanes(PlusImmediate, Size::D64);
    ScatterImmediateS "1110010 xx 11 xxxxx 101 ggg Z Z"
        => self.scatter_lanes(PlusImmediate, Size::S32);
    ScatterntD "1110010 xx 00 X 001 ggg Z Z" if Sve2 => self.scatter_lanes(PlusRegister, Size::D64);
    ScatterntS "1110010 xx 10 X 001 ggg Z Z" if Sve2 => self.scatter_lanes(PlusRegister, Size::S32);
}

/// How a gather or a scatter forms its addresses.
#[derive(Clone, Copy)]
enum Scattered {
    /// Xn plus 32-bit offsets in Zm, which are signed if this bit is set.
    Words(Field),
    /// Xn plus 64-bit offsets in Zm.
    Doublewords,
    /// The addresses in Zn, plus a constant.
    PlusImmediate,
    /// The addresses in Zn, plus Xm. Only the non-temporal forms have this.
    PlusRegister,
}

impl Lifter<'_> {
    /// The eight aligned bytes that hold this instruction, which can always be read. The code does
    /// the rounding, because a stencil keeps an address as a fixed distance from its word.
    fn harmless_address(&mut self) -> Int {
        let pc = self.ir.address(self.pc);
        self.masked(pc, !u64::from(Size::D64.bytes() - 1))
    }

    fn distance_from(&mut self, harmless: Int, address: Int) -> Int {
        self.ir.apply(op::Sub(Modifier::NONE), Type::I64, (address, harmless))
    }

    /// Loads from `harmless + distance` if `is_active` is all ones, and from `harmless` if it is 0.
    fn load_if(&mut self, element: Element, harmless: Int, distance: Int, is_active: Int) -> Int {
        let distance = self.ir.apply(op::And(Modifier::NONE), Type::I64, (distance, is_active));
        self.load_element(element, Address::Indexed(harmless, distance, Modifier::NONE))
    }

    fn load_element(&mut self, element: Element, address: Address) -> Int {
        let load = if element.sign == Sign::Signed { op::LoadSigned64 } else { op::Load };
        self.ir.load(load, element.memory, address)
    }

    fn load_and_broadcast(&mut self) {
        const IMM6: Field = Field::bits(21, 16);
        const DTYPE_LOW: Field = Field::bits(14, 13);
        let (element, base) = (self.element_of(DTYPE_LOW), self.x_or_sp(self.word.rn()));
        let offset = self.word.get(IMM6) * element.memory.bytes();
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
        let is_active = self.less_mask(Int::ZERO, bits);
        let (address, harmless) = (self.plus(base, offset.into()), self.harmless_address());
        let distance = self.distance_from(harmless, address);
        let value = self.load_if(element, harmless, distance, is_active);
        let all = self.broadcast(element.lane, value);
        self.assign(self.word.rd(), |this, granule| this.and(all, active[granule]));
    }

    /// The scalar part of each address, and where the rest comes from.
    fn scattered(&mut self, how: Scattered, memory: Size) -> Result<(Int, Offsets), Undefined> {
        const SCALED: Field = Field::bit(21);
        let word = self.word;
        let unscaled = Offsets { register: word.rn(), modifier: Modifier::NONE };
        let shift = match how {
            PlusImmediate => {
                return Ok((self.ir.int((word.rm() * memory.bytes()).into()), unscaled));
            }
            PlusRegister => return Ok((self.x(word.rm()), unscaled)),
            Words(signed) => Shift::extending(Size::S32, word.has(signed)),
            Doublewords => Shift::Lsl,
        };
        defined_if(!word.has(SCALED) || memory > Size::B8)?;
        let modifier = Modifier::new(shift, word.get(SCALED) * memory.log2());
        Ok((self.x_or_sp(word.rn()), Offsets { register: word.rm(), modifier }))
    }

    fn gather_lanes(&mut self, how: Scattered, sign: Sign) -> Lifted {
        const WIDE: Field = Field::bit(30);
        const FIRST_FAULT: Field = Field::bit(13);
        let lane = if self.word.has(WIDE) { Size::D64 } else { Size::S32 };
        let (ty, memory) = (granule_type(lane), self.memory_size());
        let element = Element { lane, memory, sign, registers: 1 };
        defined_if(memory < lane || memory == lane && sign == Sign::Unsigned)?;
        let (base, offsets) = self.scattered(how, memory)?;
        let is_limited = !matches!(how, PlusRegister) && self.word.has(FIRST_FAULT);
        if is_limited {
            let faulting = Faulting { lane, memory, offsets: Some(offsets), may_fault: true };
            self.limit_faults(base, &faulting);
        }
        let is_whole = !is_limited && self.is_all_active(lane);
        let harmless = self.harmless_address();
        let base_distance = self.distance_from(harmless, base);
        self.assign(self.word.rd(), |this, granule| {
            let predicate = match is_limited {
                true => this.limited(this.predicate_slot(field::PG), granule),
                false => this.governing(field::PG, granule, lane),
            };
            let bits = this.ir.apply(op::SignBits, BYTES, predicate);
            let own_offsets = this.piece(offsets.register, granule);
            let load = |this: &mut Self, index: u8| {
                let offset = this.ir.apply(op::ExtractLane(index), ty, own_offsets);
                if is_whole {
                    let address = Address::Indexed(base, offset, offsets.modifier);
                    return this.load_element(element, address);
                }
                let bit = BitField::new(u32::from(index) * lane.bytes(), 1);
                let is_active = this.ir.apply(op::ExtractSigned(bit), Type::I64, bits);
                let distance =
                    this.ir.apply(op::Add(offsets.modifier), Type::I64, (base_distance, offset));
                this.load_if(element, harmless, distance, is_active)
            };
            let first = load(this, 0);
            let mut gathered: Vector = this.ir.apply(op::IntToVector, Type::I64, first);
            for index in 1..ty.lanes() as u8 {
                let value = load(this, index);
                gathered = this.ir.apply(op::InsertLane(index), ty, (gathered, value));
            }
            let active = this.lane_mask(predicate, lane);
            this.and(gathered, active)
        });
        if is_limited {
            self.assign(FFR, |this, granule| this.limited(FFR, granule));
        }
        Ok(())
    }

    fn scatter_lanes(&mut self, how: Scattered, lane: Size) -> Lifted {
        let (ty, memory) = (granule_type(lane), self.memory_size());
        defined_if(memory <= lane)?;
        let (base, offsets) = self.scattered(how, memory)?;
        for granule in 0..self.granules() {
            let active = self.active(field::PG, granule, lane);
            let [own_offsets, values] =
                [offsets.register, self.word.rd()].map(|slot| self.piece(slot, granule));
            for index in 0..ty.lanes() as u8 {
                let offset = self.ir.apply(op::ExtractLane(index), ty, own_offsets);
                let address = self.ir.apply(op::Add(offsets.modifier), Type::I64, (base, offset));
                let [mask, value] =
                    [active, values].map(|all| self.ir.apply(op::BroadcastLane(index), ty, all));
                self.ir.apply(op::StoreMasked(0), Type::scalar(memory), (address, mask, value));
            }
        }
        Ok(())
    }
}
