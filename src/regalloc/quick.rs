//! The allocator for one instruction by itself, which makes no choices.
//!
//! Most code runs only a few times, so finding good registers for it would cost more than it saves.
//! Here every guest register stays where the convention has it, and the rest of the host's
//! registers serve one operation or one temporary at a time. When those run out, a resident lends
//! its register until the block ends. So blocks need no liveness, edges move nothing, and every
//! safepoint is exact.

use super::allocation::BlockSteps;
use super::{
    Allocation, Constraints, Convention, Holders, HostReg, Location, Machine, RegMask, Snapshot,
    Step,
};
use crate::ir::{
    BlockId, Class, Effects, GuestReg, GuestSet, Op, Opcode, Region, Value, ValueKind,
};

#[derive(Clone, Copy)]
struct Temp {
    place: Location,
    /// The index of the last operation that reads it, or 0 if none does.
    last_use: u32,
}

/// Holds only buffers, which are reused from one region to the next.
#[derive(Default)]
pub struct QuickAllocator {
    output: Allocation,
    temps: Vec<Temp>,
}

impl QuickAllocator {
    pub fn allocate(&mut self, region: &Region, machine: &impl Machine) -> &Allocation {
        let (output, convention) = (&mut self.output, machine.convention());
        output.steps.clear();
        output.blocks.resize(region.blocks.len(), BlockSteps::default());
        output.snapshots.resize(region.sites.len(), Snapshot::EMPTY);
        let mut registers = Registers {
            output,
            temps: &mut self.temps,
            convention,
            lenders: GuestSet::EMPTY,
            spare: convention.allocatable - convention.placement.occupied(),
            of_temps: RegMask::EMPTY,
            locked: RegMask::EMPTY,
            free_slots: !0,
        };
        for &block in &region.order {
            let start = registers.output.steps.len() as u32;
            registers.allocate_block(region, machine, block);
            registers.output.blocks[block.index()].body =
                start..registers.output.steps.len() as u32;
        }
        &self.output
    }
}

struct Registers<'a> {
    output: &'a mut Allocation,
    temps: &'a mut Vec<Temp>,
    convention: &'a Convention,
    /// The residents that are in their homes for now.
    lenders: GuestSet,
    /// The registers that hold no resident, and those of them that hold a temporary.
    spare: RegMask,
    of_temps: RegMask,
    /// The registers of the current operation.
    locked: RegMask,
    free_slots: u128,
}

impl Registers<'_> {
    fn allocate_block(&mut self, region: &Region, machine: &impl Machine, block: BlockId) {
        let ops = || region[block].ops.clone().zip(region.ops_of(block));
        self.temps.clear();
        if region[block].temps > 0 {
            self.temps
                .resize(region[block].temps.into(), Temp { place: Location::None, last_use: 0 });
            for (index, op) in ops().rev() {
                self.note_uses(index, op);
            }
        }
        for (index, op) in ops() {
            if op.has(Effects::LEAVES) {
                self.leave(index, op);
            } else if matches!(op.opcode, Opcode::Count | Opcode::CountEntry | Opcode::SaveFlags) {
                // No machine needs a register for these.
                self.output.steps.push(Step::bare(index));
            } else if op.opcode == Opcode::Move {
                self.copy(index, op, |constant| machine.stores_constant(region, constant));
            } else if !self.is_dead(op) {
                if op.has(Effects::CONTROL) {
                    self.recall_lenders();
                }
                self.allocate(index, op, &machine.constraints(region, op));
            }
            self.locked = RegMask::EMPTY;
        }
        debug_assert!(self.lenders.is_empty(), "a branch needs no more than the spare registers");
    }

    fn note_uses(&mut self, index: u32, op: &Op) {
        if self.is_dead(op) {
            return;
        }
        for arg in op.args {
            if let ValueKind::Temp(number) = arg.kind() {
                self.temps[number].last_use = self.temps[number].last_use.max(index);
            }
        }
    }

    /// Folding leaves some results unread.
    fn is_dead(&self, op: &Op) -> bool {
        let effects = Effects::KEEP | Effects::SAFEPOINT | Effects::WRITES_FLAGS;
        matches!(op.result.kind(), ValueKind::Temp(number) if self.temps[number].last_use == 0)
            && !op.has(effects)
    }

    fn locations(&self, Op { args: [first, second, third], .. }: &Op) -> [Location; 3] {
        [self.location(*first), self.location(*second), self.location(*third)]
    }

    #[inline(always)]
    fn location(&self, value: Value) -> Location {
        match value.kind() {
            ValueKind::Guest(guest) => match self.convention.register_of(guest) {
                Some(reg) if !self.lenders.contains(guest) => Location::Reg(reg),
                _ => Location::Home(guest),
            },
            ValueKind::Temp(number) => self.temps[number].place,
            ValueKind::None => Location::None,
            _ => Location::Constant(value),
        }
    }

    fn emit_move(&mut self, class: Class, to: Location, from: Location) {
        self.output.steps.push(Step::Move { class, to, from });
    }

    fn allocate(&mut self, index: u32, op: &Op, constraints: &Constraints) {
        let fixed = constraints.fixed_operand.map(|(_, reg)| reg).into_iter();
        let taken = constraints.kills | fixed.chain(constraints.fixed_result).collect();
        (taken & self.convention.allocatable).iter().for_each(|reg| self.vacate(reg));
        let args = self.place_operands(op, constraints);
        let released_slots = self.release_temps(index, op);
        let own = self.location(op.result);
        let result = match constraints.fixed_result {
            _ if op.result.is_none() => Location::None,
            Some(reg) => Location::Reg(reg),
            None => self.place_result(op.result.class(), own, constraints, &args),
        };
        self.free_slots |= released_slots;
        if op.has(Effects::SAFEPOINT) {
            self.output.snapshots[op.site()].holders = self.holders();
        }
        self.output.steps.push(Step::Op { index, result, args });
        if op.result.is_temp() {
            self.define_temp(op.result, result);
        } else if result != self.location(op.result) {
            self.emit_move(op.result.class(), self.location(op.result), result);
        }
    }

    fn place_operands(&mut self, op: &Op, constraints: &Constraints) -> [Location; 3] {
        let is_safepoint = op.has(Effects::SAFEPOINT);
        let kills = if is_safepoint { constraints.kills } else { RegMask::EMPTY };
        let allowed = constraints.allowed - kills;
        let mut args = self.locations(op);
        // Those that are in registers are locked first, so that no other takes their places.
        for arg in args {
            if let Location::Reg(reg) = arg {
                self.locked.insert(reg);
            }
        }
        if let Some((operand, reg)) = constraints.fixed_operand {
            self.locked.insert(reg);
            let from = std::mem::replace(&mut args[usize::from(operand)], Location::Reg(reg));
            self.emit_move(reg.class(), Location::Reg(reg), from);
        }
        let mut uses_memory = false;
        for (operand, (arg, value)) in args.iter_mut().zip(op.args).enumerate() {
            let is_placed = match *arg {
                Location::None => true,
                Location::Reg(reg) => {
                    allowed.contains(reg) || constraints.fixed_operand == Some((operand as u8, reg))
                }
                Location::Constant(_) => constraints.constants.has(operand) && value.is_constant(),
                _ => constraints.memory.has(operand) && !std::mem::replace(&mut uses_memory, true),
            };
            if !is_placed {
                let to = Location::Reg(self.take(allowed & RegMask::of_class(value.class())));
                self.emit_move(value.class(), to, std::mem::replace(arg, to));
            }
        }
        args
    }

    /// `own` is where a guest register is, which serves if the operation allows it.
    fn place_result(
        &mut self,
        class: Class,
        own: Location,
        constraints: &Constraints,
        args: &[Location; 3],
    ) -> Location {
        let mut allowed = constraints.allowed & RegMask::of_class(class);
        for (operand, arg) in args.iter().enumerate() {
            if let (Location::Reg(reg), true) = (arg, constraints.apart.has(operand)) {
                allowed.remove(*reg);
            }
        }
        if matches!(own, Location::Reg(reg) if allowed.contains(reg)) {
            return own;
        }
        let free = (self.spare - self.of_temps) & allowed;
        let reused = (free & self.locked).first();
        Location::Reg(reused.unwrap_or_else(|| self.take(allowed)))
    }

    fn copy(&mut self, index: u32, op: &Op, stores_constant: impl Fn(Value) -> bool) {
        if self.is_dead(op) {
            return;
        }
        let class = op.result.class();
        let mut from = self.location(op.args[0]);
        if let Location::Reg(reg) = from {
            self.locked.insert(reg);
        }
        let needs_register = match from {
            Location::Constant(constant) => !stores_constant(constant),
            _ => from.is_memory(),
        };
        if needs_register && self.location(op.result).is_memory() {
            let via = Location::Reg(self.take(RegMask::of_class(class)));
            self.emit_move(class, via, std::mem::replace(&mut from, via));
        }
        let released_slots = self.release_temps(index, op);
        let args = [from, Location::None, Location::None];
        let mut result = self.location(op.result);
        if op.result.is_temp() {
            result = self.place_result(class, Location::None, &Constraints::PLAIN, &args);
            self.define_temp(op.result, result);
        }
        self.free_slots |= released_slots;
        self.output.steps.push(Step::Op { index, result, args });
    }

    fn leave(&mut self, index: u32, op: &Op) {
        let mut args = self.locations(op);
        if op.args[0].is_variable() {
            let target = Location::Reg(self.convention.branch_target);
            self.emit_move(Class::Int, target, std::mem::replace(&mut args[0], target));
            self.free_slots |= self.release_temps(index, op);
        }
        self.recall_lenders();
        self.output.steps.push(Step::Op { index, result: Location::None, args });
    }

    /// Finds an empty register among `allowed`, and locks it.
    fn take(&mut self, allowed: RegMask) -> HostReg {
        let usable = (allowed & self.convention.allocatable) - self.locked;
        let reg = (usable & (self.spare - self.of_temps)).first().unwrap_or_else(|| {
            // The highest residents are the registers that calls preserve, which are used least.
            let lenders =
                self.convention.pairs().filter(|(_, reg)| (usable - self.spare).contains(*reg));
            let lender = lenders.filter(|(guest, _)| !RARELY_LENT.contains(*guest)).last();
            let reg = lender.map(|(_, reg)| reg).or(usable.first());
            reg.inspect(|reg| self.vacate(*reg)).expect("an operation leaves a register unlocked")
        });
        self.locked.insert(reg);
        reg
    }

    /// Moves what a register holds to memory.
    fn vacate(&mut self, reg: HostReg) {
        let from = Location::Reg(reg);
        if self.of_temps.contains(reg) {
            assert!(self.free_slots != 0, "no instruction has so many temporaries at once");
            let slot = Location::Slot(self.free_slots.trailing_zeros() as u8);
            self.free_slots &= self.free_slots - 1;
            self.temps
                .iter_mut()
                .filter(|temp| temp.place == from)
                .for_each(|temp| temp.place = slot);
            self.of_temps.remove(reg);
            self.emit_move(reg.class(), slot, from);
        } else if let Some(guest) = self.convention.holders().get(reg)
            && !self.spare.contains(reg)
        {
            self.lenders.insert(guest);
            self.spare.insert(reg);
            self.emit_move(reg.class(), Location::Home(guest), from);
        }
    }

    /// Gives every resident its register back.
    fn recall_lenders(&mut self) {
        for (guest, reg) in self.convention.placement.pairs(std::mem::take(&mut self.lenders)) {
            self.vacate(reg);
            self.spare.remove(reg);
            self.emit_move(reg.class(), Location::Reg(reg), Location::Home(guest));
        }
    }

    fn holders(&self) -> Holders {
        let mut holders = *self.convention.holders();
        self.convention.placement.pairs(self.lenders).for_each(|(_, reg)| holders.set(reg, None));
        holders
    }

    fn define_temp(&mut self, temp: Value, place: Location) {
        if let (ValueKind::Temp(number), Location::Reg(reg)) = (temp.kind(), place)
            && self.temps[number].last_use != 0
        {
            self.temps[number].place = place;
            self.of_temps.insert(reg);
        }
    }

    /// Frees the registers of the temporaries that an operation reads for the last time, and
    /// returns their slots. Those must stay taken until its result has a register, which may need a
    /// spill.
    fn release_temps(&mut self, index: u32, op: &Op) -> u128 {
        let mut slots = 0;
        for arg in op.args {
            if let ValueKind::Temp(number) = arg.kind()
                && self.temps[number].last_use == index
            {
                match std::mem::replace(&mut self.temps[number].place, Location::None) {
                    Location::Reg(reg) => self.of_temps.remove(reg),
                    Location::Slot(slot) => slots |= 1 << slot,
                    _ => {}
                }
            }
        }
        slots
    }
}

/// These have the highest numbers, but nearly every function uses them.
const RARELY_LENT: GuestSet =
    GuestSet(GuestSet::of(GuestReg::LINK).0 | GuestSet::of(GuestReg::SP).0);
