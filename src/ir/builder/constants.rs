//! Constant operands. Small integers are inline, and the rest are interned in the region's pools.

use super::Builder;
use crate::address::GuestAddr;
use crate::ir::{Constant, Value};

/// A hash table of where recent integers went in the pool. Each hit is checked against the pool, so
/// stale entries do no harm and the table is never cleared.
pub(super) struct Recent([u16; 256]);

impl Default for Recent {
    fn default() -> Self {
        Self([0; 256])
    }
}

impl Builder {
    pub fn int(&mut self, bits: u64) -> Value {
        Value::small(bits as i64)
            .unwrap_or_else(|| Value::pooled(Constant::Int(bits), self.intern(bits, bits)))
    }

    /// An address that the guest forms from its pc.
    pub fn address(&mut self, address: GuestAddr) -> Value {
        if self.relocatable {
            Value::pooled(
                Constant::Address(address),
                self.intern(address.0, address - self.region.entry),
            )
        } else {
            self.int(address.0)
        }
    }

    pub fn vector(&mut self, bits: u128) -> Value {
        self.region.add_vector(bits)
    }

    /// Returns the constant's index in the pool. The hash is of `key`, which does not change when
    /// the image moves, so that the code is the same at every load address.
    fn intern(&mut self, bits: u64, key: u64) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let slot = &mut self.interned.0[(key.wrapping_mul(GOLDEN_RATIO) >> 56) as usize];
        if self.region.ints.get(usize::from(*slot)) != Some(&bits) {
            *slot = self.region.ints.len() as u16;
            self.region.ints.push(bits);
        }
        usize::from(*slot)
    }
}
