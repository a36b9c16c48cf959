//! SVE's loads and stores.
//!
//! An inactive lane must not fault. A load writes no register until it has read every lane, so it
//! can start again after a fault. A prefetch does nothing.

pub(in crate::guest::lift) mod contiguous;
pub(in crate::guest::lift) mod scattered;
pub(in crate::guest::lift) mod spills;

use super::granule_type;
use crate::guest::lift::{Lifter, encodings};
use crate::guest::scalable::SCRATCH;
use crate::guest::word::Field;
use crate::ir::Size;
use crate::ir::lanes::{Half, Sign};
use crate::ir::typed::{Vector, op};

/// The size of an element in memory.
const MSZ: Field = Field::bits(24, 23);

encodings! { self, Sve, [];
    Contiguous "1000010 11 1 xxxxxx 0xx ggg xxxxx 0 xxxx" => ();
    Indexed "1000010 xx 00 mmmmm 110 ggg xxxxx 0 xxxx" => ();
    Offsets "1x00010 00 x1 xxxxx 0xx ggg xxxxx 0 xxxx" => ();
    WideOffsets "1100010 00 11 xxxxx 1xx ggg xxxxx 0 xxxx" => ();
    Addresses "1x00010 xx 00 xxxxx 111 ggg xxxxx 0 xxxx" => ();
}

/// How a lane lies in memory.
#[derive(Clone, Copy)]
struct Element {
    lane: Size,
    memory: Size,
    sign: Sign,
    /// How many registers are interleaved.
    registers: u32,
}

impl Element {
    /// The bytes of memory for one granule of one register.
    fn chunk(self) -> Size {
        Size::from_log2(Size::Q128.log2() + self.memory.log2() - self.lane.log2())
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

    fn widened_to_lanes(&mut self, element: Element, chunk: Vector) -> Vector {
        (element.memory.log2() + 1..=element.lane.log2()).fold(chunk, |narrow, log2| {
            let wider = granule_type(Size::from_log2(log2));
            self.ir.apply(op::Widen(element.sign, Half::Low), wider, narrow)
        })
    }

    /// A granule of a predicate, without the lanes that `limit_faults` has ruled out.
    fn limited(&mut self, slot: u32, granule: usize) -> Vector {
        let [predicate, limit] = [slot, SCRATCH].map(|slot| self.piece(slot, granule));
        self.and(predicate, limit)
    }
}
