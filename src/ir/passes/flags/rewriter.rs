//! Follows the flags through one block, and adds the operations that keep them.

use super::places::{Places, form_of, recipe_of, split, without_flags};
use super::{REMOTE, count_before_event, count_watched, first_use, need_at};
use crate::ir::{
    Block, BlockId, Class, Condition, Detail, Effects, Family, FlagsAt, FlagsForm, FlagsRecipe, Op,
    Opcode, Region, StateField, Type, Value, eval,
};

/// Above this chance that the flags will have to be saved anyway, it is cheaper to save them than
/// to keep a recipe alive.
const LIKELY: f32 = 0.6;
const CERTAIN: f32 = 0.99;

/// A recipe's operands can take new temporaries at each reader. A block that has this many keeps no
/// recipe, so that it never runs out.
const MOST_TEMPS: usize = Value::TEMP_LIMIT - 16;

const OPERAND_FIELDS: [StateField; 2] = [StateField::FirstCompared, StateField::SecondCompared];

/// What lies ahead of the flags in a block, up to the next event.
struct Outlook {
    event: usize,
    need_at_event: f32,
    /// The operations before this index lead up to a safepoint that must show the flags.
    watched_end: usize,
}

impl Outlook {
    fn new(block: &Block, ops: &[Op], from: usize, need_at_end: f32, is_exact: bool) -> Self {
        let event = from + count_before_event(&ops[from..]);
        Self {
            event,
            need_at_event: ops.get(event).map_or(need_at_end, |op| need_at(op, block)),
            watched_end: from + count_watched(is_exact, &ops[from..event]),
        }
    }

    /// The chance that the flags which an operation starts with are needed.
    fn need_at(&self, index: usize) -> f32 {
        if index < self.watched_end { self.need_at_event.max(REMOTE) } else { self.need_at_event }
    }
}

/// Writes one block anew.
pub struct Rewriter<'a> {
    region: &'a mut Region,
    block: BlockId,
    places: Places,
    /// Temporaries that hold the recipe's operands which were put aside.
    copies: [Value; 2],
}

impl<'a> Rewriter<'a> {
    pub fn begin(region: &'a mut Region, block: BlockId, places: Places) -> Self {
        region.order.push(block);
        region[block].ops.start = region.ops.len() as u32;
        region[block].reads |= places.recipe_registers();
        Self { region, block, places, copies: [Value::NONE; 2] }
    }

    pub fn end(self) -> Places {
        self.region[self.block].ops.end = self.region.ops.len() as u32;
        // Flags that are home need no recipe, which would only keep its registers alive.
        Places { recipe: self.places.recipe.filter(|_| !self.places.home), ..self.places }
    }

    pub fn push(&mut self, op: Op) {
        self.region.ops.push(op);
    }

    fn push_for_temp(&mut self, op: Op, class: Class) -> Value {
        let temp = self.region[self.block].new_temp(class);
        self.push(op.with_result(temp));
        temp
    }

    pub fn rewrite(
        &mut self,
        ops: &[Op],
        need_at_end: f32,
        is_exact: bool,
        clobbers: &impl Fn(&Region, &Op) -> bool,
    ) {
        let look_from = |from, block: &Block| Outlook::new(block, ops, from, need_at_end, is_exact);
        let mut outlook = look_from(0, &self.region[self.block]);
        let mut next = 0;
        while let Some(mut op) = ops.get(next).copied() {
            // Flags that are dead, or only in their home, are safe up to the next event.
            if next < outlook.event && (outlook.need_at(next) == 0.0 || self.places.is_only_home())
            {
                self.places = Places::HOME;
                self.region.ops.extend_from_slice(&ops[next..outlook.event]);
                next = outlook.event;
                continue;
            }
            let index = next;
            next += 1;
            if op.has(Effects::LEAVES) {
                if outlook.need_at(index) > 0.0 {
                    self.bring_home();
                }
                self.places = Places::HOME;
                return self.push(op);
            }
            let is_watched = index < outlook.watched_end;
            if op.has(Effects::READS_FLAGS | Effects::WRITES_FLAGS) {
                outlook = look_from(next, &self.region[self.block]);
            }
            let need = outlook.need_at(next);
            if need == 0.0 && is_watched {
                self.keep_from_clobber(&op, clobbers);
                self.record_site(&op);
            }
            if need == 0.0 && op.has(Effects::WRITES_FLAGS) {
                let Some(rest) = without_flags(op) else {
                    self.places = Places::HOME;
                    continue;
                };
                op = rest;
            }
            if op.has(Effects::READS_FLAGS) {
                op.aux = self.ready_for(&op).pack() as u16;
            }
            // In code that is not hot, one save before a branch is better than one on each way out.
            if op.has(Effects::CONTROL) && need >= CERTAIN && !self.region.is_hot {
                self.bring_home();
            }
            if need == 0.0 {
                self.places = Places::HOME;
                self.push(op);
            } else if !op.has(Effects::WRITES_FLAGS) {
                self.carry_across(op, &ops[index..], need, clobbers);
            } else if let Some((compare, rest)) = split(op)
                && self.is_lost_before_reader(&ops[index + 1..], clobbers)
            {
                self.define(compare);
                self.carry_across(rest, &ops[index..], need, clobbers);
            } else {
                self.define(op);
            }
        }
    }

    /// Keeps the flags in their home at all times, and also in the host's while those last.
    pub fn rewrite_eagerly(&mut self, mut ops: &[Op], clobbers: &impl Fn(&Region, &Op) -> bool) {
        while let Some(index) = first_use(ops) {
            let (before, mut op) = (&ops[..index], ops[index]);
            // What lies between is not told to keep the host's flags, so it may well change them.
            if !before.is_empty() {
                self.places = Places::HOME;
            }
            self.region.ops.extend_from_slice(before);
            if op.has(Effects::READS_FLAGS) {
                op.aux = self.ready_for(&op).pack() as u16;
            }
            self.push(op);
            if op.has(Effects::WRITES_FLAGS) {
                self.places = Places { home: false, host: Some(form_of(&op)), recipe: None };
                self.bring_home();
            } else if clobbers(self.region, &op) {
                self.places = Places::HOME;
            }
            ops = &ops[index + 1..];
        }
        if ops.iter().any(|op| !op.has(Effects::CONTROL)) {
            self.places = Places::HOME;
        }
        self.region.ops.extend_from_slice(ops);
    }

    /// Whether these operations change the host's flags and then read the guest's.
    fn is_lost_before_reader(&self, ops: &[Op], clobbers: &impl Fn(&Region, &Op) -> bool) -> bool {
        first_use(ops).is_some_and(|at| {
            ops[at].has(Effects::READS_FLAGS)
                && ops[..at].iter().any(|op| clobbers(self.region, op))
        })
    }

    fn define(&mut self, op: Op) {
        let recipe = recipe_of(&op);
        self.copies = [Value::NONE; 2];
        let deferred = recipe.is_some() && op.result.is_none() && !op.has(Effects::KEEP);
        self.places = Places { home: false, host: (!deferred).then(|| form_of(&op)), recipe };
        if !deferred {
            self.push(op);
        }
    }

    /// Keeps live flags safe from `op`, the first of `ahead`.
    fn carry_across(
        &mut self,
        mut op: Op,
        ahead: &[Op],
        need: f32,
        clobbers: &impl Fn(&Region, &Op) -> bool,
    ) {
        let is_short_of_temps = usize::from(self.region[self.block].temps) >= MOST_TEMPS;
        // Repeating a floating-point compare could raise a flag that `WriteFpsr` has cleared.
        if op.opcode == Opcode::WriteFpsr || is_short_of_temps {
            self.bring_home();
            self.places.recipe = None;
        }
        if self.places.recipe.as_ref().is_some_and(|recipe| {
            op.result.as_guest().is_some() && recipe.compare.args.contains(&op.result)
        }) {
            let reader = ahead.iter().skip(1).position(|op| op.has(Effects::READS_FLAGS));
            let reaches_reader =
                reader.is_some_and(|at| !ahead[..=at].iter().any(|op| clobbers(self.region, op)));
            if self.places.home {
                self.places.recipe = None;
            } else if reaches_reader {
                self.bring_to_host();
                self.places.recipe = None;
            } else if reader.is_none() && need > LIKELY {
                self.bring_home();
                self.places.recipe = None;
            } else {
                self.put_aside(op.result);
            }
        }
        self.keep_from_clobber(&op, clobbers);
        if op.opcode.family() == Family::Integer {
            op.aux = self.places.host.is_some().into();
        } else if op.has(Effects::SAFEPOINT) {
            self.record_site(&op);
        }
        self.push(op);
    }

    fn keep_from_clobber(&mut self, op: &Op, clobbers: &impl Fn(&Region, &Op) -> bool) {
        if self.places.host.is_some() && clobbers(self.region, op) {
            if self.places.recipe.is_none() {
                self.bring_home();
            }
            self.places.host = None;
        }
    }

    /// Notes where the flags are at a safepoint.
    fn record_site(&mut self, op: &Op) {
        let site = &mut self.region.sites[op.site()];
        site.flags = match self.places {
            Places { home: false, host: Some(form), .. } => FlagsAt::Host(form),
            Places { home: false, recipe: Some(recipe), .. } => {
                site.reads |= self.places.recipe_registers();
                FlagsAt::Recomputed(recipe)
            }
            _ => FlagsAt::Home,
        };
    }

    fn take_back(&mut self, field: StateField, is_float: bool) -> Value {
        let bits = self.push_for_temp(Op::new(Opcode::LoadState, Type::I64, [], field), Class::Int);
        if is_float {
            self.push_for_temp(Op::new(Opcode::IntToVector, Type::I64, [bits], ()), Class::Vector)
        } else {
            bits
        }
    }

    /// Keeps the recipe good by storing an operand that is about to be overwritten. A reader in
    /// this block need not wait for that store: it has a copy, which is dead code otherwise.
    fn put_aside(&mut self, operand: Value) {
        let Some(FlagsRecipe { mut compare }) = self.places.recipe else { return };
        for (index, field) in OPERAND_FIELDS.into_iter().enumerate() {
            if compare.args[index] == operand {
                self.push(Op::new(Opcode::StoreState, Type::I64, [operand], field));
                self.copies[index] = self.push_for_temp(
                    Op::new(Opcode::Move, Type::I64, [operand], ()),
                    operand.class(),
                );
                compare.args[index] = Value::NONE;
            }
        }
        self.places.recipe = Some(FlagsRecipe { compare });
    }

    /// Gets the flags into the host's, in a form that `reader` can use.
    fn ready_for(&mut self, reader: &Op) -> FlagsForm {
        use Opcode::*;
        let form = self.bring_to_host();
        let takes_carry =
            matches!(reader.opcode, AddCarry | SubCarry | AddCarryFlags | SubCarryFlags);
        let is_conditional = !takes_carry && reader.opcode != ReadFlags;
        match form {
            FlagsForm::Add
                if is_conditional
                    && matches!(reader.detail::<(_, u32)>().0, Condition::Hi | Condition::Ls) =>
            {
                self.push(Op::new(InvertCarry, Type::I64, [], ()));
                self.places.host = Some(FlagsForm::Subtract);
            }
            FlagsForm::Float if takes_carry => {
                self.bring_home();
                self.places = Places::HOME;
            }
            _ => {}
        }
        self.bring_to_host()
    }

    pub fn bring_to_host(&mut self) -> FlagsForm {
        let form = match self.places {
            Places { host: Some(form), .. } => return form,
            Places { recipe: Some(FlagsRecipe { mut compare }), .. } => {
                for (index, field) in OPERAND_FIELDS.into_iter().enumerate() {
                    compare.args[index] = match (compare.args[index], self.copies[index]) {
                        (Value::NONE, Value::NONE) => {
                            self.take_back(field, compare.opcode == Opcode::FloatCompare)
                        }
                        (Value::NONE, operand) | (operand, _) => operand,
                    };
                }
                self.push(compare);
                form_of(&compare)
            }
            _ => {
                self.push(Op::new(Opcode::RestoreFlags, Type::I64, [], ()));
                FlagsForm::Subtract
            }
        };
        self.places.host = Some(form);
        form
    }

    fn known_flags(&self) -> Option<u8> {
        let compare = self.places.recipe?.compare;
        let [first, second] =
            [self.region.int(compare.args[0])?, self.region.int(compare.args[1])?];
        Some((eval::compare_flags(&compare, first, second) >> eval::NZCV_SHIFT) as u8)
    }

    pub fn bring_home(&mut self) {
        if !self.places.home {
            let save = match self.known_flags() {
                Some(nzcv) => Op::new(Opcode::SaveKnownFlags, Type::I64, [], nzcv),
                None => Op {
                    aux: self.bring_to_host().pack() as u16,
                    ..Op::new(Opcode::SaveFlags, Type::I64, [], ())
                },
            };
            self.push(save);
            self.places.home = true;
        }
    }
}
