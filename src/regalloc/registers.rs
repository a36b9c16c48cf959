//! The host's registers during the forward pass: the value in each, and which to evict when none is
//! free.
//!
//! Evicting the value whose next use is farthest is Belady's rule, which is optimal if every
//! eviction costs the same. Here they do not: a clean value needs no store, and a dirty guest
//! register must be stored sooner or later anyway. So the distance is weighed by the accesses that
//! the eviction would add.

use super::distance::{Distances, UNUSED};
use super::moves::BORROWING_SLOT;
use super::state::Placement;
use super::{Allocation, HostReg, Location, Policy, RegMask, Step};
use crate::ir::{Class, GuestReg, GuestSet, NextUse, Value, ValueKind};

/// A position in a block, counted in operations. Uses in later blocks lie past its end.
pub type Time = u32;
pub const NEVER: Time = 1 << 20;

#[derive(Clone, Copy)]
struct Tenant {
    value: Value,
    last_used: Time,
    next_use: Time,
}

#[derive(Clone, Copy)]
struct TempPlace {
    reg: Option<HostReg>,
    /// Where the value also is, outside a register: in a spill slot, as a constant, or nowhere.
    backing: Location,
}

pub struct Registers {
    pub output: Allocation,
    pub guests: Placement,
    pub policy: Policy,
    pub allocatable: RegMask,
    pub residents: GuestSet,
    pub occupied: RegMask,
    /// The registers of the current operation, which are never evicted.
    pub locked: RegMask,
    /// Empty registers that still hold the constant that was last made in them.
    pub leftovers: RegMask,
    pub now: Time,
    /// The preferred host register of each guest register: its place in the convention or at a loop
    /// header, or else the one that it last had.
    pub preferred: [Option<HostReg>; GuestReg::COUNT],
    tenants: [Tenant; HostReg::COUNT],
    temps: Vec<TempPlace>,
    free_slots: u128,
    block_length: Time,
    after_block: Distances,
    /// The guest registers that are live on the likeliest way out of the current block.
    pub homebound: GuestSet,
    /// Whether that way is a loop's back edge.
    pub closes_loop: bool,
    /// The guest registers that the current block reads or writes.
    wanted: GuestSet,
}

impl Default for Registers {
    fn default() -> Self {
        Self {
            output: Allocation::default(),
            guests: Placement::default(),
            policy: Policy::default(),
            allocatable: RegMask::EMPTY,
            residents: GuestSet::EMPTY,
            occupied: RegMask::EMPTY,
            locked: RegMask::EMPTY,
            leftovers: RegMask::EMPTY,
            now: 0,
            preferred: [None; GuestReg::COUNT],
            tenants: [Tenant { value: Value::NONE, last_used: 0, next_use: NEVER }; HostReg::COUNT],
            temps: Vec::new(),
            free_slots: 0,
            block_length: 0,
            after_block: [UNUSED; GuestReg::COUNT],
            homebound: GuestSet::EMPTY,
            closes_loop: false,
            wanted: GuestSet::EMPTY,
        }
    }
}

fn time_of(distance: u8, from: Time) -> Time {
    if distance == UNUSED { NEVER } else { from + Time::from(distance) }
}

impl Registers {
    /// Starts a block with the guest registers as [`Self::guests`] has them.
    pub fn begin_block(
        &mut self,
        block: &crate::ir::Block,
        at_entry: &Distances,
        at_exit: Distances,
    ) {
        (self.block_length, self.after_block) = (block.ops.len() as Time, at_exit);
        self.wanted = block.reads | block.writes;
        self.free_slots = !(1 << BORROWING_SLOT);
        self.temps.clear();
        self.temps.resize(block.temps.into(), TempPlace { reg: None, backing: Location::None });
        (self.occupied, self.leftovers) = (self.guests.occupied(), RegMask::EMPTY);
        for (guest, reg) in self.guests.pairs(GuestSet::ALL) {
            let next_use = time_of(at_entry[guest.index()], 0);
            self.tenants[reg.index()] =
                Tenant { value: Value::guest(guest), last_used: 0, next_use };
        }
    }

    pub fn time_of_use(&self, value: Value, next: NextUse) -> Time {
        match (next, value.as_guest()) {
            (NextUse::BEYOND, Some(guest)) => {
                time_of(self.after_block[guest.index()], self.block_length)
            }
            (NextUse::NEVER | NextUse::BEYOND, _) => NEVER,
            (NextUse(position), _) => position.into(),
        }
    }

    pub fn location(&self, value: Value) -> Location {
        match value.kind() {
            ValueKind::Guest(guest) => self.guests.location(guest),
            ValueKind::Temp(number) => {
                self.temps[number].reg.map_or(self.temps[number].backing, Location::Reg)
            }
            ValueKind::Local(number) => Location::of_local(number),
            ValueKind::None => Location::None,
            _ => Location::Constant(value),
        }
    }

    pub fn tenant(&self, reg: HostReg) -> Value {
        if self.occupied.contains(reg) { self.tenants[reg.index()].value } else { Value::NONE }
    }

    pub fn free(&self) -> RegMask {
        self.allocatable - self.occupied - self.locked
    }

    pub fn emit_move(&mut self, class: Class, to: Location, from: Location) {
        self.output.steps.push(Step::Move { class, to, from });
        match (to, from) {
            (Location::Reg(reg), Location::Constant(constant)) => self.leave_over(reg, constant),
            (Location::Reg(reg), _) => self.leftovers.remove(reg),
            _ => {}
        }
    }

    /// Records that an empty register holds a constant or a local, until something else takes it.
    pub fn leave_over(&mut self, reg: HostReg, value: Value) {
        self.tenants[reg.index()].value = value;
        self.leftovers.insert(reg);
    }

    pub fn leftover(&self, constant: Value, allowed: RegMask) -> Option<HostReg> {
        (self.leftovers & allowed).iter().find(|reg| self.tenants[reg.index()].value == constant)
    }

    /// Records that `reg` now holds `value`, which keeps any copy that it has in memory.
    pub fn assign(&mut self, value: Value, reg: HostReg) {
        self.occupied.insert(reg);
        self.leftovers.remove(reg);
        self.tenants[reg.index()].value = value;
        match value.kind() {
            ValueKind::Guest(guest) => {
                self.guests.hold(guest, reg);
                if !self.guests.anchored.contains(guest) {
                    self.preferred[guest.index()] = Some(reg);
                }
            }
            ValueKind::Temp(number) => self.temps[number].reg = Some(reg),
            _ => {}
        }
    }

    pub fn note_use(&mut self, reg: HostReg, next: NextUse) {
        let next_use = self.time_of_use(self.tenants[reg.index()].value, next);
        let tenant = &mut self.tenants[reg.index()];
        (tenant.last_used, tenant.next_use) = (self.now, next_use);
    }

    /// Records where a new value is.
    pub fn define(&mut self, value: Value, location: Location, next: NextUse) {
        match (location, value.kind()) {
            (Location::Reg(reg), _) => {
                self.assign(value, reg);
                self.note_use(reg, next);
                self.guests.dirty |= value.guest_set();
            }
            (Location::Constant(constant), ValueKind::Guest(guest)) => {
                self.guests.defer(guest, constant)
            }
            (_, ValueKind::Temp(number)) => self.temps[number].backing = location,
            _ => {}
        }
    }

    pub fn release_guests(&mut self, dead: GuestSet) {
        let before = self.guests.occupied();
        self.guests.forget(dead);
        self.occupied -= before - self.guests.occupied();
    }

    /// Frees a temporary's register and its spill slot.
    pub fn release_temp(&mut self, temp: Value) {
        let ValueKind::Temp(number) = temp.kind() else { return };
        let place = std::mem::replace(
            &mut self.temps[number],
            TempPlace { reg: None, backing: Location::None },
        );
        self.occupied -= place.reg.map_or(RegMask::EMPTY, RegMask::of);
        if let Location::Slot(slot) = place.backing {
            self.free_slots |= 1 << slot;
        }
    }

    /// Empties a register, and stores its value if there is no other copy.
    pub fn spill(&mut self, reg: HostReg) {
        match self.tenant(reg).kind() {
            ValueKind::Guest(guest) => {
                if self.guests.dirty.contains(guest) {
                    self.emit_move(reg.class(), Location::Home(guest), Location::Reg(reg));
                }
                self.guests.forget(GuestSet::of(guest));
            }
            ValueKind::Temp(number) => {
                if self.temps[number].backing == Location::None {
                    assert!(self.free_slots != 0, "no instruction has so many temporaries at once");
                    let slot = Location::Slot(self.free_slots.trailing_zeros() as u8);
                    self.free_slots &= self.free_slots - 1;
                    self.temps[number].backing = slot;
                    self.emit_move(reg.class(), slot, Location::Reg(reg));
                }
                self.temps[number].reg = None;
            }
            _ => {}
        }
        self.occupied.remove(reg);
    }

    pub fn relocate(&mut self, from: HostReg, to: HostReg) {
        self.emit_move(from.class(), Location::Reg(to), Location::Reg(from));
        self.tenants[to.index()] = self.tenants[from.index()];
        self.assign(self.tenant(from), to);
        self.occupied.remove(from);
    }

    /// Empties a register: into a free one outside `avoid` if its value will be used again, or else
    /// into memory.
    pub fn vacate(&mut self, reg: HostReg, avoid: RegMask) {
        let value = self.tenant(reg);
        let candidates = (self.free() - avoid) & RegMask::of_class(reg.class());
        match self.pick(candidates, self.preference(value)) {
            Some(to) if value.is_variable() && self.tenants[reg.index()].next_use != NEVER => {
                self.relocate(reg, to)
            }
            _ => self.spill(reg),
        }
    }

    /// Whether a register's value is *idle*: a guest register that no operation will read again,
    /// and that must end up in its home.
    pub fn is_idle(&self, reg: HostReg) -> bool {
        let value = self.tenant(reg);
        self.tenants[reg.index()].next_use == NEVER
            && !(value.guest_set() & self.homebound).is_empty()
            && !self.is_anchored(value)
    }

    pub fn preference(&self, value: Value) -> Option<HostReg> {
        self.preferred[value.as_guest()?.index()]
    }

    pub fn is_anchored(&self, value: Value) -> bool {
        !(self.guests.anchored & value.guest_set()).is_empty()
    }

    /// The best of some empty registers: the one wished for, or else one that no anchored value
    /// will soon want.
    pub fn pick(&self, candidates: RegMask, wish: Option<HostReg>) -> Option<HostReg> {
        let unclaimed = candidates - self.guests.claimed;
        let unwanted = || {
            let expected = (self.guests.anchored & self.wanted) - self.guests.held;
            candidates - expected.iter().filter_map(|guest| self.preferred[guest.index()]).collect()
        };
        wish.filter(|reg| candidates.contains(*reg))
            .or((unclaimed - self.leftovers).first())
            .or(unclaimed.first())
            .or_else(|| unwanted().first())
            .or(candidates.first())
    }

    /// Finds an empty register among `allowed`, by eviction if need be.
    pub fn take(&mut self, allowed: RegMask, wish: Option<HostReg>) -> HostReg {
        self.pick(self.free() & allowed, wish).unwrap_or_else(|| {
            let victim = self.victim((allowed & self.allocatable) - self.locked, wish);
            self.spill(victim);
            victim
        })
    }

    fn victim(&self, candidates: RegMask, wish: Option<HostReg>) -> HostReg {
        let chosen = match self.policy {
            Policy::LastUse => candidates.iter().max_by_key(|reg| self.expendability(*reg, wish)),
            Policy::NonLocal | Policy::BlockLocal => candidates
                .iter()
                .find(|reg| self.tenant(*reg).as_guest().is_some())
                .or(candidates.first()),
        };
        chosen.expect("an operation leaves a register of each class unlocked")
    }

    /// The last-use policy: how long until the value is needed, per memory access that evicting it
    /// would add.
    fn expendability(&self, reg: HostReg, wish: Option<HostReg>) -> u32 {
        const RECENCY_HORIZON: u32 = 8;
        let Tenant { value, last_used, next_use } = self.tenants[reg.index()];
        let is_dirty = !(self.guests.dirty & value.guest_set()).is_empty();
        let weight = match value.kind() {
            ValueKind::Temp(number) if self.temps[number].backing == Location::None => 8,
            // Evicting an anchored value adds a store. Any other dirty value must be stored sooner
            // or later anyway.
            ValueKind::Guest(_) if is_dirty && self.is_anchored(value) => 8,
            ValueKind::Guest(_) if is_dirty => 20,
            _ => 24,
        };
        // Taking the register that the newcomer wants saves a move.
        let weight = if wish == Some(reg) { 2 * weight } else { weight };
        next_use.saturating_sub(self.now) * weight
            + (self.now - last_used.min(self.now)).min(RECENCY_HORIZON)
    }

    /// Records where the guest registers are for the safepoint at this site.
    pub fn snapshot(&mut self, site: usize) {
        let start = self.output.constants.len() as u32;
        self.output.constants.extend(self.guests.lazy_constants());
        let snapshot = &mut self.output.snapshots[site];
        (snapshot.holders, snapshot.constants) =
            (*self.guests.holders(), start..self.output.constants.len() as u32);
    }
}
