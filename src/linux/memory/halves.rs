//! How many address bits the guest has, and where it takes its pages to be if that is 48 on x86-64.
//!
//! A race detector reads the size of the address space off the address of the stack, and knows only
//! the sizes that arm64 has. x86-64 has 47 bits. A smaller size is only another layout. For 48 bits
//! the address space is *folded*: a page in the upper half is really 2^47 lower, and the code that
//! touches one has bit 47 masked as a tag would be. So all of dbt works in the lower half, and only
//! what the guest is told of its pages needs to know which of their two addresses it uses.

use super::RangeSet;
use crate::address::{GuestAddr, GuestRange};

/// A size of address space that arm64 has, for a guest that cannot take the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum AddressBits {
    #[value(name = "42")]
    Bits42,
    #[value(name = "48")]
    Bits48,
}

/// The pages that the guest last mapped by their addresses in the upper half.
#[derive(Default)]
pub struct UpperPages(RangeSet);

impl UpperPages {
    /// Records new pages, for which the guest has asked at `asked`. They are in the upper half if
    /// that address was, and if they were put there.
    pub fn note(&mut self, range: GuestRange, asked: GuestAddr) {
        if is_upper(asked) && range.contains(&asked.folded()) {
            self.0.insert(range);
        } else {
            self.0.remove(range);
        }
    }

    /// The address by which the guest knows this byte.
    pub fn unfold(&self, address: GuestAddr) -> GuestAddr {
        if self.0.contains(address) { address + GuestAddr::UPPER_HALF } else { address }
    }

    /// Whether a mapping at `asked` would be in another half than some of `range` is.
    pub fn is_across_from(&self, range: &GuestRange, asked: GuestAddr) -> bool {
        if is_upper(asked) { !self.0.covers(range) } else { self.0.overlaps(range) }
    }

    /// The pieces of `range` that lie in one half each.
    pub fn split(&self, range: &GuestRange) -> impl Iterator<Item = GuestRange> {
        self.0.parts(range).chain(self.0.gaps(range))
    }
}

fn is_upper(address: GuestAddr) -> bool {
    address.folded() != address
}
