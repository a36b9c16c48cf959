//! Where the guest registers are at one point of a region.

use super::{Holders, HostReg, Location, RegMask};
use crate::ir::{GuestReg, GuestSet, Value};

/// Where each guest register is: in a host register, in its home, or nowhere yet because it is a
/// known constant.
#[derive(Clone, Debug)]
pub struct Placement {
    pub held: GuestSet,
    /// The guest registers whose value is a constant that no code has materialized yet. They count
    /// as dirty.
    pub lazy: GuestSet,
    /// The guest registers whose homes are stale.
    pub dirty: GuestSet,
    /// The guest registers that a region exit or a loop's back edge will want in one particular
    /// host register. `claimed` is the set of those host registers.
    pub anchored: GuestSet,
    pub claimed: RegMask,
    /// The host registers in use, the host register of each held guest register, and the inverse
    /// map.
    occupied: RegMask,
    registers: [HostReg; GuestReg::COUNT],
    holders: Holders,
    constants: [Value; GuestReg::COUNT],
}

impl Default for Placement {
    fn default() -> Self {
        Self {
            held: GuestSet::EMPTY,
            lazy: GuestSet::EMPTY,
            dirty: GuestSet::EMPTY,
            anchored: GuestSet::EMPTY,
            claimed: RegMask::EMPTY,
            occupied: RegMask::EMPTY,
            registers: [HostReg::from_index(0); GuestReg::COUNT],
            holders: Holders::EMPTY,
            constants: [Value::NONE; GuestReg::COUNT],
        }
    }
}

impl Placement {
    pub fn between_regions(residents: &[(GuestReg, HostReg)]) -> Self {
        let mut placement = Self::default();
        for &(guest, host) in residents {
            placement.hold(guest, host);
            placement.claimed.insert(host);
        }
        (placement.dirty, placement.anchored) = (placement.held, placement.held);
        placement
    }

    pub fn register_of(&self, guest: GuestReg) -> Option<HostReg> {
        self.held.contains(guest).then(|| self.registers[guest.index()])
    }

    pub fn location(&self, guest: GuestReg) -> Location {
        match self.register_of(guest) {
            Some(reg) => Location::Reg(reg),
            None if self.lazy.contains(guest) => Location::Constant(self.constants[guest.index()]),
            None => Location::Home(guest),
        }
    }

    /// The guest registers of a set that are in host registers, each with its register.
    pub fn pairs(&self, among: GuestSet) -> impl Iterator<Item = (GuestReg, HostReg)> {
        (self.held & among).iter().map(|guest| (guest, self.registers[guest.index()]))
    }

    pub fn lazy_constants(&self) -> impl Iterator<Item = (GuestReg, Value)> {
        self.lazy.iter().map(|guest| (guest, self.constants[guest.index()]))
    }

    pub fn occupied(&self) -> RegMask {
        self.occupied
    }

    pub fn holders(&self) -> &Holders {
        &self.holders
    }

    /// The guest registers that are in a host register here and not in the same one in `other`,
    /// each with its register here.
    pub fn pairs_unlike(&self, other: &Self) -> impl Iterator<Item = (GuestReg, HostReg)> {
        let unlike = self.holders.differences(&other.holders) & self.occupied;
        unlike.iter().filter_map(|reg| Some((self.holders.get(reg)?, reg)))
    }

    fn vacate(&mut self, guests: GuestSet) {
        for guest in (self.held & guests).iter() {
            let reg = self.registers[guest.index()];
            self.occupied.remove(reg);
            self.holders.set(reg, None);
        }
        self.held -= guests;
    }

    pub fn hold(&mut self, guest: GuestReg, reg: HostReg) {
        self.vacate(GuestSet::of(guest));
        self.held.insert(guest);
        self.occupied.insert(reg);
        self.holders.set(reg, Some(guest));
        self.lazy.remove(guest);
        self.registers[guest.index()] = reg;
    }

    pub fn defer(&mut self, guest: GuestReg, constant: Value) {
        self.lazy.insert(guest);
        self.dirty.insert(guest);
        self.constants[guest.index()] = constant;
    }

    /// Drops these guest registers from the placement, because they are dead or their homes are up
    /// to date.
    pub fn forget(&mut self, guests: GuestSet) {
        self.vacate(guests);
        self.lazy -= guests;
        self.dirty -= guests;
    }
}
