//! Proves an allocation right, by running it on symbols in place of values.
//!
//! The region says what each variable stands for, and the allocation's steps say what each location
//! holds. The two must agree at every operand, safepoint and exit, on every path. Where paths join,
//! only the equalities true on all of them are kept, until nothing changes. Knowledge only shrinks,
//! so a fault found on the way is a real one.
//!
//! Nothing here is shared with the allocator, not even its liveness: an operation that it dropped
//! simply leaves its result nowhere.

mod rules;
mod symbols;

use symbols::{Symbols, place_between_regions};

use super::{Allocation, Location, Machine, RegMask, Step};
use crate::ir::{BlockId, Class, Effects, GuestReg, GuestSet, Op, Opcode, Region, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("{value:?} is not in {location:?}")]
    WrongValue { value: Value, location: Location },
    #[error("the safepoint looks for {guest:?} in {location:?}, where it is not")]
    Safepoint { guest: GuestReg, location: Location },
    #[error("{0:?} is not where the convention has it")]
    Convention(GuestReg),
    #[error("the operation cannot use {0:?} there")]
    Constraint(Location),
    #[error("no move goes from {from:?} to {to:?}")]
    ImpossibleMove { to: Location, from: Location },
    #[error("operation {0} is missing or out of order")]
    Sequence(usize),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("wrong allocation in {block}, at {step:?}: {fault}")]
pub struct Misallocation {
    pub block: BlockId,
    /// The step that is wrong, or `None` if the fault is at the end of the block.
    pub step: Option<Step>,
    pub fault: Fault,
}

fn ensure(holds: bool, fault: Fault) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(fault) }
}

/// The region must be one that `ir::verify` accepts.
pub fn check(
    region: &Region,
    machine: &impl Machine,
    allocation: &Allocation,
) -> Result<(), Misallocation> {
    let checker = Checker { region, machine, allocation, needed_at_site: needed_at_sites(region) };
    let mut entries = vec![None; region.blocks.len()];
    let mut pending = vec![false; region.blocks.len()];
    entries[BlockId::ENTRY.index()] = Some(Symbols::between_regions(machine.convention()));
    pending[BlockId::ENTRY.index()] = true;
    while pending.contains(&true) {
        for &block in &region.order {
            let is_pending = std::mem::take(&mut pending[block.index()]);
            let Some(entry) = entries[block.index()].as_ref().filter(|_| is_pending) else {
                continue;
            };
            let exit = checker.run_block(block, entry.clone())?;
            for (edge, next) in region[block].successors().iter().enumerate() {
                let arriving = checker.run_edge(block, edge, exit.clone())?;
                let entry = &mut entries[next.index()];
                let met = Some(arriving.meet(entry.as_ref().unwrap_or(&arriving)));
                pending[next.index()] |= *entry != met;
                *entry = met;
            }
        }
    }
    Ok(())
}

/// For each site, the guest registers that some path from it reads before it writes them.
fn needed_at_sites(region: &Region) -> Vec<GuestSet> {
    let mut at_entry = vec![GuestSet::EMPTY; region.blocks.len()];
    let mut at_site = vec![GuestSet::EMPTY; region.sites.len()];
    loop {
        let before = at_entry.clone();
        for &block in region.order.iter().rev() {
            let mut needed = if region.terminator(block).has(Effects::LEAVES) {
                !region[block].dead_after
            } else {
                let successors = region[block].successors().iter();
                successors.fold(GuestSet::EMPTY, |set, next| set | at_entry[next.index()])
            };
            at_entry[block.index()] = region[block].reads | (needed - region[block].writes);
            for op in region.ops_of(block).iter().rev().filter(|op| op.has(Effects::SAFEPOINT)) {
                let site = &region.sites[op.site()];
                needed = site.reads | (needed - site.writes);
                at_site[op.site()] = needed;
            }
        }
        if at_entry == before {
            return at_site;
        }
    }
}

struct Checker<'a, M> {
    region: &'a Region,
    machine: &'a M,
    allocation: &'a Allocation,
    needed_at_site: Vec<GuestSet>,
}

impl<M: Machine> Checker<'_, M> {
    fn run_block(&self, block: BlockId, mut symbols: Symbols) -> Result<Symbols, Misallocation> {
        symbols.begin_block(self.region[block].temps);
        let mut ahead = self.region[block].op_range();
        for &step in self.allocation.body(block) {
            let outcome = match step {
                Step::Move { .. } if ahead.is_empty() => Err(Fault::Sequence(ahead.end - 1)),
                Step::Move { class, to, from } => self.run_move(&mut symbols, class, to, from),
                Step::Op { index, result, args } => self
                    .skip_to(&mut symbols, &mut ahead, index as usize)
                    .and_then(|op| self.run_op(&mut symbols, block, op, result, args)),
            };
            outcome.map_err(|fault| Misallocation { block, step: Some(step), fault })?;
        }
        match ahead.next_back() {
            Some(control) => {
                Err(Misallocation { block, step: None, fault: Fault::Sequence(control) })
            }
            None => Ok(symbols),
        }
    }

    fn run_edge(
        &self,
        block: BlockId,
        edge: usize,
        mut symbols: Symbols,
    ) -> Result<Symbols, Misallocation> {
        for &step in self.allocation.edge(block, edge) {
            let outcome = match step {
                Step::Move { class, to, from } => self.run_move(&mut symbols, class, to, from),
                Step::Op { index, .. } => Err(Fault::Sequence(index as usize)),
            };
            outcome.map_err(|fault| Misallocation { block, step: Some(step), fault })?;
        }
        Ok(symbols)
    }

    /// Passes over the operations that were dropped as dead.
    fn skip_to(
        &self,
        symbols: &mut Symbols,
        ahead: &mut std::ops::Range<usize>,
        index: usize,
    ) -> Result<&Op, Fault> {
        const INDISPENSABLE: Effects = Effects::KEEP
            .union(Effects::SAFEPOINT)
            .union(Effects::CONTROL)
            .union(Effects::WRITES_FLAGS);
        ensure(ahead.contains(&index), Fault::Sequence(index))?;
        for skipped in std::mem::replace(&mut ahead.start, index + 1)..index {
            let op = &self.region.ops[skipped];
            ensure(!op.has(INDISPENSABLE), Fault::Sequence(skipped))?;
            let nowhere = symbols.fresh();
            symbols.define(op.result, nowhere);
        }
        Ok(&self.region.ops[index])
    }

    fn run_move(
        &self,
        symbols: &mut Symbols,
        class: Class,
        to: Location,
        from: Location,
    ) -> Result<(), Fault> {
        let impossible = Fault::ImpossibleMove { to, from };
        ensure(rules::can_move(self.region, self.machine, class, to, from), impossible)?;
        symbols.put(to, symbols.contents(from).ok_or(impossible)?);
        Ok(())
    }

    fn run_op(
        &self,
        symbols: &mut Symbols,
        block: BlockId,
        op: &Op,
        result: Location,
        args: [Location; 3],
    ) -> Result<(), Fault> {
        for (value, location) in op.args.into_iter().zip(args) {
            let is_there = if value.is_none() {
                location == Location::None
            } else {
                symbols.holds(location, value)
            };
            ensure(is_there, Fault::WrongValue { value, location })?;
        }
        if op.has(Effects::LEAVES) {
            return self.leave(symbols, block, args[0]);
        }
        if op.opcode == Opcode::Move {
            symbols.define(op.result, symbols.meaning(op.args[0]));
            return if result == args[0] {
                Ok(())
            } else {
                self.run_move(symbols, op.result.class(), result, args[0])
            };
        }
        let (convention, constraints) =
            (self.machine.convention(), self.machine.constraints(self.region, op));
        rules::meets_constraints(convention, &constraints, op, result, args)
            .map_err(Fault::Constraint)?;
        let garbage = symbols.fresh();
        for reg in (constraints.kills | RegMask::of(convention.branch_target)).iter() {
            symbols.put(Location::Reg(reg), garbage);
        }
        // An operation may fault after it has changed what it kills, but not after it has written
        // its result.
        if op.has(Effects::SAFEPOINT) {
            self.check_safepoint(symbols, op.site())?;
        }
        let computed = symbols.fresh();
        symbols.define(op.result, computed);
        symbols.put(result, computed);
        Ok(())
    }

    fn check_safepoint(&self, symbols: &Symbols, site: usize) -> Result<(), Fault> {
        let snapshot = &self.allocation.snapshots[site];
        let constants = self.allocation.constants_at(snapshot).iter();
        let named = (snapshot.holders.pairs().map(|(guest, reg)| (guest, Location::Reg(reg))))
            .chain(constants.map(|(guest, constant)| (*guest, Location::Constant(*constant))));
        let at_home = !named.clone().map(|(guest, _)| guest).collect::<GuestSet>();
        named
            .chain(at_home.iter().map(|guest| (guest, Location::Home(guest))))
            .filter(|(guest, _)| self.needed_at_site[site].contains(*guest))
            .try_for_each(|(guest, location)| {
                ensure(
                    symbols.holds(location, Value::guest(guest)),
                    Fault::Safepoint { guest, location },
                )
            })
    }

    fn leave(&self, symbols: &mut Symbols, block: BlockId, target: Location) -> Result<(), Fault> {
        let convention = self.machine.convention();
        let is_indirect = self.region.terminator(block).args[0].is_variable();
        ensure(
            !is_indirect || target == Location::Reg(convention.branch_target),
            Fault::Constraint(target),
        )?;
        for guest in (!self.region[block].dead_after).iter() {
            let location = place_between_regions(convention, guest);
            ensure(symbols.holds(location, Value::guest(guest)), Fault::Convention(guest))?;
        }
        *symbols = Symbols::between_regions(convention);
        Ok(())
    }
}
