//! Gives one operation its registers: first the operands, then room for what it kills, and last the
//! result.
//!
//! Operands are locked as they are placed, so placing one never evicts another. Values that die
//! here are released only afterwards, so a safepoint still finds every register that it needs, and
//! the result can take a dying operand's register.

use super::registers::{NEVER, Registers};
use super::{Constraints, HostReg, Location, RegMask, Step};
use crate::ir::{Class, Effects, GuestSet, NextUse, Op, OpLife, Value};

/// A value in memory that is needed again within this many operations is worth a free register.
const SOON: u32 = 48;

/// The operation being allocated, with the next uses of its operands and result.
pub struct Current<'a> {
    pub index: u32,
    pub op: &'a Op,
    pub life: &'a OpLife,
    /// The register that the result will be wanted in.
    pub wish: Option<HostReg>,
}

impl Current<'_> {
    /// The guest registers whose current values are dead after this operation.
    fn dying_guests(&self) -> GuestSet {
        !self.life.live_after | self.op.result.guest_set()
    }

    fn dying_temps(&self) -> impl Iterator<Item = Value> {
        let uses = self.op.args.iter().zip(&self.life.args);
        uses.filter(|(arg, next)| arg.is_temp() && **next == NextUse::NEVER).map(|(arg, _)| *arg)
    }

    fn outlives(&self, value: Value) -> bool {
        match value.as_guest() {
            Some(guest) => !self.dying_guests().contains(guest),
            None => value.is_temp() && self.dying_temps().all(|temp| temp != value),
        }
    }
}

impl Registers {
    pub fn allocate(&mut self, current: &Current, constraints: &Constraints) {
        let op = current.op;
        let is_safepoint = op.has(Effects::SAFEPOINT);
        if !is_safepoint
            && op.result.is_none()
            && op.args[0].is_none()
            && constraints.kills.is_empty()
        {
            return self.output.steps.push(Step::bare(current.index));
        }
        let kills =
            constraints.kills | constraints.fixed_result.map_or(RegMask::EMPTY, RegMask::of);
        let allowed = if is_safepoint {
            constraints.allowed - constraints.kills
        } else {
            constraints.allowed
        };
        if op.ty.is_wide() {
            // Narrow code may have cut them to one granule, as a call to a helper does.
            self.leftovers -= RegMask::of_class(Class::Vector);
        }
        let args = self.place_operands(current, constraints, allowed);
        for reg in (kills & self.occupied).iter() {
            if is_safepoint || current.outlives(self.tenant(reg)) {
                self.vacate(reg, kills);
            }
        }
        let result = match constraints.fixed_result {
            _ if op.result.is_none() => Location::None,
            Some(reg) => Location::Reg(reg),
            None => Location::Reg(self.place_result(current, constraints, &args)),
        };
        if is_safepoint {
            self.snapshot(op.site());
        }
        self.leftovers -= kills;
        self.finish(current, result, args);
    }

    /// A copy is free if its source dies or is a constant, and a copy from memory is just the load.
    pub fn allocate_copy(&mut self, current: &Current) {
        let (source, target) = (current.op.args[0], current.op.result);
        let mut from = self.location(source);
        if target.is_local() {
            from = Location::Reg(self.fill(source, RegMask::ALL));
            self.leftovers = RegMask::EMPTY;
        }
        if let Location::Reg(reg) = from {
            self.locked.insert(reg);
            self.note_use(reg, current.life.args[0]);
        }
        let goes_unused = self.time_of_use(target, current.life.result) == NEVER;
        let result = match (from, target.as_guest()) {
            _ if target.is_local() => self.location(target),
            (Location::Constant(_), _) => from,
            (Location::Reg(_), Some(guest)) if goes_unused && !self.is_anchored(target) => {
                Location::Home(guest)
            }
            _ => {
                let constraints =
                    Constraints { reuses: super::Operands::FIRST, ..Constraints::PLAIN };
                Location::Reg(self.place_result(
                    current,
                    &constraints,
                    &[from, Location::None, Location::None],
                ))
            }
        };
        self.finish(current, result, [from, Location::None, Location::None]);
    }

    fn place_operands(
        &mut self,
        current: &Current,
        constraints: &Constraints,
        allowed: RegMask,
    ) -> [Location; 3] {
        let values = &current.op.args;
        let mut args = [Location::None; 3];
        if let Some((index, reg)) = constraints.fixed_operand {
            args[usize::from(index)] = self.place_fixed(values[usize::from(index)], reg);
        }
        // Operands that are already in an allowed register are locked first, so that filling
        // another does not evict them.
        let mut unplaced = 0u8;
        for (index, arg) in args.iter_mut().enumerate().filter(|(_, arg)| **arg == Location::None) {
            match self.location(values[index]) {
                Location::None => {}
                Location::Reg(reg) if allowed.contains(reg) => {
                    self.locked.insert(reg);
                    *arg = Location::Reg(reg);
                }
                Location::Constant(value)
                    if value == values[index] && constraints.constants.has(index) =>
                {
                    *arg = Location::Constant(value);
                }
                _ => unplaced |= 1 << index,
            }
        }
        for index in (0..3).filter(|index| unplaced >> index & 1 != 0) {
            let (value, from) = (values[index], self.location(values[index]));
            let may_stay = from.is_memory()
                && constraints.memory.has(index)
                && !args.iter().any(|arg| arg.is_memory());
            let stays = may_stay && !self.is_worth_a_register(value, current.life.args[index]);
            args[index] = if stays { from } else { Location::Reg(self.fill(value, allowed)) };
        }
        for (&value, &next) in
            values.iter().zip(&current.life.args).filter(|(value, _)| value.is_variable())
        {
            if let Location::Reg(reg) = self.location(value) {
                self.note_use(reg, next);
            }
        }
        args
    }

    fn is_worth_a_register(&self, value: Value, next: NextUse) -> bool {
        let has_room = !(self.free() & RegMask::of_class(value.class())).is_empty();
        // Only an anchored value keeps its register across a back edge.
        let is_lost_first = next == NextUse::BEYOND && self.closes_loop && !self.is_anchored(value);
        has_room && !is_lost_first && self.time_of_use(value, next) - self.now < SOON
    }

    fn place_fixed(&mut self, value: Value, reg: HostReg) -> Location {
        self.locked.insert(reg);
        if self.location(value) != Location::Reg(reg) {
            self.vacate(reg, RegMask::EMPTY);
            self.emit_move(reg.class(), Location::Reg(reg), self.location(value));
        }
        Location::Reg(reg)
    }

    /// Gets an operand into one of the `allowed` registers.
    fn fill(&mut self, value: Value, allowed: RegMask) -> HostReg {
        let allowed = allowed & RegMask::of_class(value.class());
        if let Some(reg) = (!value.is_variable()).then(|| self.leftover(value, allowed)).flatten() {
            self.locked.insert(reg);
            return reg;
        }
        let from = self.location(value);
        let reg = match from {
            Location::Reg(reg) if allowed.contains(reg) => reg,
            _ => {
                let wish = self.preference(value);
                let own = wish.filter(|reg| {
                    self.is_anchored(value) && allowed.contains(*reg) && self.evict_idle(*reg, &[])
                });
                own.or_else(|| self.pick_or_evict_idle(self.free() & allowed, allowed, wish, &[]))
                    .unwrap_or_else(|| self.take(allowed, wish))
            }
        };
        match from {
            Location::Reg(old) if old == reg => {}
            Location::Reg(old) if !self.locked.contains(old) => self.relocate(old, reg),
            _ => {
                self.emit_move(value.class(), Location::Reg(reg), from);
                // A constant, a local or a second copy of a value does not become the register's
                // tenant.
                if value.is_variable() && !matches!(from, Location::Reg(_)) {
                    self.assign(value, reg);
                } else if value.is_local() {
                    self.leave_over(reg, value);
                }
            }
        }
        self.locked.insert(reg);
        reg
    }

    fn place_result(
        &mut self,
        current: &Current,
        constraints: &Constraints,
        args: &[Location; 3],
    ) -> HostReg {
        let registers_of = |operands: super::Operands| -> RegMask {
            let chosen = args.iter().enumerate().filter(|(index, _)| operands.has(*index));
            chosen
                .filter_map(|(_, arg)| if let Location::Reg(reg) = arg { Some(*reg) } else { None })
                .collect()
        };
        let result = current.op.result;
        let allowed = (constraints.allowed & RegMask::of_class(result.class()))
            - registers_of(constraints.apart);
        let mut emptied = self.allocatable - self.occupied;
        emptied |= self.guests.pairs(current.dying_guests()).map(|(_, reg)| reg).collect();
        for temp in current.dying_temps() {
            if let Location::Reg(reg) = self.location(temp) {
                emptied.insert(reg);
            }
        }
        let candidates = emptied & allowed;
        let wish = current.wish.or(self.preference(result));
        let is_firm = current.wish.is_some() || self.is_anchored(result);
        if let Some(reg) = wish.filter(|reg| is_firm && (allowed - candidates).contains(*reg))
            && self.evict_idle(reg, args)
        {
            return reg;
        }
        // Reusing an operand's register saves one move, which is not worth it if an anchored value
        // will want that register back.
        let reusable = candidates & registers_of(constraints.reuses);
        let reusable = if result.is_temp() { reusable } else { reusable - self.guests.claimed };
        wish.filter(|reg| is_firm && candidates.contains(*reg))
            .or(reusable.first())
            .or_else(|| self.pick_or_evict_idle(candidates, allowed, wish, args))
            .unwrap_or_else(|| self.take(allowed, wish))
    }

    /// Spills a register's value if it is idle, and returns whether it did. An idle value must be
    /// stored anyway, so this only stores it sooner.
    fn evict_idle(&mut self, reg: HostReg, args: &[Location]) -> bool {
        // An operand keeps its register until the operation has read it, but may then give way to
        // the result.
        let is_idle =
            self.is_idle(reg) && (!self.locked.contains(reg) || args.contains(&Location::Reg(reg)));
        if is_idle {
            self.spill(reg);
        }
        is_idle
    }

    /// Picks a free register. If the only free ones are claimed by anchored values, evicts an idle
    /// value instead.
    fn pick_or_evict_idle(
        &mut self,
        candidates: RegMask,
        allowed: RegMask,
        wish: Option<HostReg>,
        args: &[Location],
    ) -> Option<HostReg> {
        let picked = self.pick(candidates, wish);
        if picked.is_some_and(|reg| !self.guests.claimed.contains(reg) || Some(reg) == wish) {
            return picked;
        }
        ((self.occupied & allowed) - self.guests.claimed)
            .iter()
            .find(|reg| self.evict_idle(*reg, args))
            .or(picked)
    }

    /// Records the operation, releases what it used for the last time, and places its result.
    fn finish(&mut self, current: &Current, result: Location, args: [Location; 3]) {
        self.output.steps.push(Step::Op { index: current.index, result, args });
        if let Location::Reg(reg) = result {
            self.leftovers.remove(reg);
        }
        self.release_guests(current.dying_guests());
        current.dying_temps().for_each(|temp| self.release_temp(temp));
        let value = current.op.result;
        let live = |guest| current.life.live_after.contains(guest);
        if value.as_guest().map_or(current.life.result != NextUse::NEVER, live) {
            self.define(value, result, current.life.result);
        }
        self.locked = RegMask::EMPTY;
    }
}
