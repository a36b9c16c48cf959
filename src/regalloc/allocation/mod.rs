//! The allocator's output: the region's operations with a location for every operand, and the moves
//! between them.

mod print;

use std::fmt;
use std::ops::Range;

use super::machine::{HostReg, RegMask};
use super::traffic::BlockTallies;
use crate::ir::{BlockId, ByEdge, Class, GuestReg, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Location {
    /// The location of an absent operand or result.
    None,
    Reg(HostReg),
    Home(GuestReg),
    Slot(u8),
    Constant(Value),
}

impl Location {
    /// How many spill slots a host must provide.
    pub const SLOTS: usize = Self::SPILL_SLOTS + Value::LOCAL_LIMIT;
    /// Those for temporaries. Each of the rest is the home of one local.
    pub(super) const SPILL_SLOTS: usize = 128;

    pub fn of_local(number: usize) -> Self {
        Self::Slot((Self::SPILL_SLOTS + number) as u8)
    }

    pub fn is_memory(self) -> bool {
        matches!(self, Self::Home(_) | Self::Slot(_))
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::None => write!(f, "_"),
            Self::Reg(reg) => write!(f, "{reg:?}"),
            Self::Home(reg) => write!(f, "[{reg:?}]"),
            Self::Slot(slot) => write!(f, "[slot{slot}]"),
            Self::Constant(value) => write!(f, "#{value:?}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Copies a whole value and leaves the flags alone. It is never from memory to memory.
    Move { class: Class, to: Location, from: Location },
    /// The operation at this index in the region. Dead operations have no step.
    ///
    /// A `Move` whose result is where its operand is, even a constant, needs no code. Before an
    /// operation that leaves the region, every guest register is where the convention has it, and a
    /// target that is not a constant is in the convention's register for that. After a call, they
    /// are as the convention has them again.
    Op { index: u32, result: Location, args: [Location; 3] },
}

impl Step {
    /// The step of an operation that has no operand and no result.
    pub(super) fn bare(index: u32) -> Self {
        Self::Op { index, result: Location::None, args: [Location::None; 3] }
    }
}

/// For each host register, the guest register that it holds, if any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holders([u8; HostReg::COUNT]);

impl Holders {
    const NOBODY: u8 = u8::MAX;
    pub const EMPTY: Self = Self([Self::NOBODY; HostReg::COUNT]);

    pub fn get(&self, reg: HostReg) -> Option<GuestReg> {
        Self::unpack(self.0[reg.index()])
    }

    pub fn set(&mut self, reg: HostReg, guest: Option<GuestReg>) {
        self.0[reg.index()] = Self::pack(guest);
    }

    pub fn pairs(&self) -> impl Iterator<Item = (GuestReg, HostReg)> + Clone {
        (0..HostReg::COUNT).map(HostReg::from_index).filter_map(|reg| Some((self.get(reg)?, reg)))
    }

    pub fn pack(guest: Option<GuestReg>) -> u8 {
        guest.map_or(Self::NOBODY, |guest| guest.index() as u8)
    }

    pub fn unpack(byte: u8) -> Option<GuestReg> {
        (byte != Self::NOBODY).then(|| GuestReg::from_index(byte.into()))
    }

    /// The registers whose holders differ. It compares eight at a time, as it runs for each edge
    /// and each safepoint.
    pub fn differences(&self, other: &Self) -> RegMask {
        /// Multiplies the low bit of each byte into the top byte.
        const GATHER: u64 = 0x0102_0408_1020_4080;
        let unequal: [u8; HostReg::COUNT] =
            std::array::from_fn(|index| u8::from(self.0[index] != other.0[index]));
        let words = unequal.as_chunks().0.iter().rev();
        RegMask(
            words.fold(0, |mask, word| {
                mask << 8 | u64::from_le_bytes(*word).wrapping_mul(GATHER) >> 56
            }),
        )
    }
}

/// Where the live guest registers are as a safepoint's operation starts. Those not named are in
/// their homes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub holders: Holders,
    /// The range of [`Allocation::constants`] that lists the registers which hold a constant.
    pub constants: Range<u32>,
}

impl Snapshot {
    pub const EMPTY: Self = Self { holders: Holders::EMPTY, constants: 0..0 };
}

#[derive(Clone, Debug, Default)]
pub struct BlockSteps {
    pub body: Range<u32>,
    /// The moves on the way to each successor, which follow the control operation. Edges past
    /// the end of this list have none.
    pub edges: ByEdge<Range<u32>>,
}

/// The allocation of one region. It is entered with the guest registers where the convention has
/// them.
#[derive(Clone, Default)]
pub struct Allocation {
    pub steps: Vec<Step>,
    pub blocks: Vec<BlockSteps>,
    /// One snapshot for each site.
    pub snapshots: Vec<Snapshot>,
    /// Guest registers whose value is a constant that no code has materialized yet.
    pub constants: Vec<(GuestReg, Value)>,
    /// By block. It is empty unless the code is to count its traffic.
    pub(super) tallies: Vec<BlockTallies>,
}

impl Allocation {
    pub fn body(&self, block: BlockId) -> &[Step] {
        self.slice(&self.blocks[block.index()].body)
    }

    pub fn edge(&self, block: BlockId, edge: usize) -> &[Step] {
        self.blocks[block.index()].edges.get(edge).map_or(&[], |moves| self.slice(moves))
    }

    pub fn constants_at(&self, snapshot: &Snapshot) -> &[(GuestReg, Value)] {
        &self.constants[snapshot.constants.start as usize..snapshot.constants.end as usize]
    }

    /// How many moves go to memory, and how many come from it.
    pub fn spills_and_fills(&self) -> (usize, usize) {
        self.steps.iter().fold((0, 0), |(spills, fills), step| match step {
            Step::Move { to, from, .. } => {
                (spills + usize::from(to.is_memory()), fills + usize::from(from.is_memory()))
            }
            Step::Op { .. } => (spills, fills),
        })
    }

    fn slice(&self, range: &Range<u32>) -> &[Step] {
        &self.steps[range.start as usize..range.end as usize]
    }
}
