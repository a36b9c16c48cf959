//! Decides how far a first-fault or non-fault load of SVE may read.
//!
//! The architecture lets such a load stop early for any reason, and the guest goes on from there.
//! Ours stop before the first active lane that strays from the pages of the first one. So the
//! load itself is an ordinary masked one, which faults only where its first lane would.

use super::{LIMIT_FAULTS, Machine, Output};
use crate::guest::lift::Lifter;
use crate::guest::scalable::SCRATCH;
use crate::ir::typed::Int;
use crate::ir::{Detail, Modifier, Shift, Size};

/// The vector that holds a gather's offsets, and how each is extended and scaled.
#[derive(Clone, Copy)]
pub struct Offsets {
    pub register: u32,
    pub modifier: Modifier,
}

/// What the routine must know of a load.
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

    fn unpack(bits: u64) -> Self {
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
    /// Sets the scratch predicate to the lanes that a load may read without a fault of its own.
    pub(in crate::guest::lift) fn limit_faults(&mut self, base: Int, faulting: &Faulting) {
        faulting.offsets.inspect(|offsets| self.stage(offsets.register));
        let described = self.ir.int(faulting.pack());
        self.execute(LIMIT_FAULTS, base, described);
    }
}

impl Machine<'_> {
    /// Sets every byte of the lanes that may be read. `xn` is the base address, and `xd` the packed
    /// [`Faulting`].
    pub(super) fn limit_faults(&self) -> Output {
        const PAGE_BYTES: u64 = 4096;

        let Faulting { lane, memory, offsets, may_fault } = Faulting::unpack(self.xd);
        let lanes = self.sized(lane).unsigned();
        let pages = |index: usize| {
            let offset = match offsets {
                None => (index as u64) << memory.log2(),
                Some(Offsets { register, modifier }) => {
                    modifier.apply(Size::D64, lanes.get(register, index) as u64)
                }
            };
            [0, u64::from(memory.bytes()) - 1]
                .map(|byte| self.xn.wrapping_add(offset).wrapping_add(byte) & !(PAGE_BYTES - 1))
        };
        let is_readable = |page: &u64| may_fault || self.system.is_readable(*page);
        let known = lanes.active().next().map(pages).filter(|first| first.iter().all(is_readable));
        let is_safe =
            |index| known.is_some_and(|known| pages(index).iter().all(|page| known.contains(page)));
        let end = lanes.active().find(|index| !is_safe(*index)).unwrap_or(lanes.count());
        Output::Predicate(SCRATCH, lanes.lanes(|index| -i128::from(index < end)), 0)
    }
}
