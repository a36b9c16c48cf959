//! Which locations a step may name, whatever they hold.

use crate::ir::{Class, Effects, Op, Region};
use crate::regalloc::{Constraints, Convention, Location, Machine, RegMask};

pub fn can_move(
    region: &Region,
    machine: &impl Machine,
    class: Class,
    to: Location,
    from: Location,
) -> bool {
    let usable = machine.convention().allocatable | RegMask::of(machine.convention().branch_target);
    let fits = |location| match location {
        Location::Reg(reg) => reg.class() == class && usable.contains(reg),
        Location::Home(guest) => guest.class() == class,
        Location::Slot(slot) => usize::from(slot) < Location::SLOTS,
        Location::Constant(value) => value.class() == class,
        Location::None => false,
    };
    let has_instruction = match (to, from) {
        (Location::Constant(_), _) => false,
        (Location::Reg(_), _) | (_, Location::Reg(_)) => true,
        (_, Location::Constant(value)) => machine.stores_constant(region, value),
        _ => false,
    };
    fits(to) && fits(from) && has_instruction
}

/// Gives the first location that breaks a constraint.
pub fn meets_constraints(
    convention: &Convention,
    constraints: &Constraints,
    op: &Op,
    result: Location,
    args: [Location; 3],
) -> Result<(), Location> {
    let allowed = constraints.allowed & convention.allocatable;
    let allowed_operands =
        if op.has(Effects::SAFEPOINT) { allowed - constraints.kills } else { allowed };
    for (index, location) in args.into_iter().enumerate() {
        let fixed = constraints.fixed_operand.filter(|(operand, _)| usize::from(*operand) == index);
        let is_legal = match (location, fixed) {
            (_, Some((_, reg))) => location == Location::Reg(reg),
            (Location::None, _) => true,
            (Location::Reg(reg), _) => allowed_operands.contains(reg),
            (Location::Constant(_), _) => {
                constraints.constants.has(index) && op.args[index].is_constant()
            }
            _ => {
                constraints.memory.has(index)
                    && !args[..index].iter().any(|earlier| earlier.is_memory())
            }
        };
        is_legal.then_some(()).ok_or(location)?;
    }
    let is_apart =
        (0..args.len()).all(|index| !constraints.apart.has(index) || args[index] != result);
    let is_legal = match (result, constraints.fixed_result) {
        _ if op.result.is_none() => result == Location::None,
        (Location::Reg(reg), Some(fixed)) => reg == fixed && is_apart,
        (Location::Reg(reg), None) => {
            allowed.contains(reg) && reg.class() == op.result.class() && is_apart
        }
        _ => false,
    };
    is_legal.then_some(()).ok_or(result)
}
