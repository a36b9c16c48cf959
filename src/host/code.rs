//! What a back end makes of a region: relocatable code, and the tables that go with it.

use crate::address::GuestAddr;
use crate::ir::Counter;

/// Something outside a region that its code names. All but a hole are relative to the host's pc.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symbol {
    /// Only in relocatable code.
    Guest(GuestAddr),
    /// Only in a stencil, for [`super::Backend::fill_hole`].
    Hole(GuestAddr),
    /// Only in profiling code. It has 32 bits.
    Counter(Counter),
    /// Only in profiling code: the [`Votes`] of the indirect branch at this address.
    Votes(GuestAddr),
}

/// How an indirect branch elects its commonest target, by Boyer and Moore's majority vote. A run
/// that goes to the candidate adds to its lead, and any other takes from that, or replaces a
/// candidate that has none. Each field is a counter of 32 bits, in this order.
#[derive(Clone, Copy)]
pub enum Votes {
    /// The low bits of its address.
    Candidate,
    Lead,
    Runs,
}

impl Votes {
    pub const FIELDS: usize = 3;

    pub const fn offset(self) -> u32 {
        self as u32 * u32::BITS / 8
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relocation {
    pub offset: u32,
    /// The place that the field counts from, as a distance from the field. Its use is the host's
    /// own.
    pub bias: u8,
    pub symbol: Symbol,
}

/// A direct branch out of the region, which can be pointed at other code and back at its stub.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// Of the word to patch.
    pub offset: u32,
    /// Of the code that looks the target up, where the branch goes at first.
    pub stub: u32,
    pub target: GuestAddr,
}

#[derive(Clone, Debug, Default)]
pub struct Code {
    /// The entry is the first byte, which must be placed at a multiple of [`Self::ALIGNMENT`].
    pub bytes: Vec<u8>,
    /// Where the cold instructions start, and where the literals after them do.
    pub cold_start: u32,
    pub literals_start: u32,
    pub relocations: Vec<Relocation>,
    pub links: Vec<Link>,
    /// The offset of each host instruction that is a safepoint, with its site, in ascending order.
    pub safepoints: Vec<(u32, u16)>,
    /// How many host instructions lie before `cold_start`.
    pub hot_instructions: u32,
}

impl Code {
    pub const ALIGNMENT: usize = 16;

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.relocations.clear();
        self.links.clear();
        self.safepoints.clear();
    }
}
