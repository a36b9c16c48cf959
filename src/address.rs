//! Guest and host addresses. They share one address space, but never one meaning.

use std::fmt;
use std::ops::{Add, Range, Sub};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// [`GuestAddr::UPPER_HALF`] in a process that folds its address space, and zero in any other.
static FOLDED_BIT: AtomicU64 = AtomicU64::new(0);

/// Gives the guest 48 address bits on a host that has 47. Bit 47 becomes part of the tag, so each
/// page has a second address in the upper half. This is called before anything is translated.
pub fn fold_address_space() {
    FOLDED_BIT.store(GuestAddr::UPPER_HALF, Relaxed);
}

pub fn is_address_space_folded() -> bool {
    FOLDED_BIT.load(Relaxed) != 0
}

/// An address as the guest sees it. Arithmetic wraps, as it does on the guest's CPU.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct GuestAddr(pub u64);

pub type GuestRange = Range<GuestAddr>;

impl GuestAddr {
    /// The bits of an address that are left once its top byte, the tag, is ignored.
    pub const UNTAGGED_BITS: u64 = (1 << 56) - 1;
    /// The start of the half of arm64's addresses that x86-64 lacks.
    pub const UPPER_HALF: u64 = 1 << 47;

    pub fn offset(self, bytes: i64) -> Self {
        Self(self.0.wrapping_add_signed(bytes))
    }

    /// The host's address for the same byte.
    pub fn untagged(self) -> Self {
        Self(self.0 & Self::UNTAGGED_BITS & !FOLDED_BIT.load(Relaxed))
    }

    /// Moves an address from the upper half to the lower, if the address space is folded.
    pub fn folded(self) -> Self {
        if self.0 < 2 * Self::UPPER_HALF { self.untagged() } else { self }
    }

    /// As the kernel untags: an address in the upper half, such as -1, stays as it is.
    pub fn without_user_tag(self) -> Self {
        Self(self.0 & ((self.0 << 8) as i64 >> 8) as u64)
    }

    pub fn align_down(self, alignment: u64) -> Self {
        Self(self.0 & !(alignment - 1))
    }
}

impl Add<u64> for GuestAddr {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl Sub for GuestAddr {
    type Output = u64;

    fn sub(self, earlier: Self) -> u64 {
        self.0.wrapping_sub(earlier.0)
    }
}

impl fmt::Debug for GuestAddr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Display for GuestAddr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The address of host code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct HostAddr(pub usize);

impl Add<usize> for HostAddr {
    type Output = Self;

    fn add(self, bytes: usize) -> Self {
        Self(self.0 + bytes)
    }
}

impl Sub for HostAddr {
    type Output = usize;

    fn sub(self, earlier: Self) -> usize {
        self.0 - earlier.0
    }
}
