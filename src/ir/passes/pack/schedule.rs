//! Turns a segment's graph and packs into operations.
//!
//! Nodes keep their order as far as they can, which keeps the guest's own register pressure. A
//! pack takes the place of its last member, or of its first if it is a load. Values are joined and
//! taken apart where a wide operation meets a narrow one. The commit comes last.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::dataflow::{Dataflow, Group, Id, Part, Place, group_ending_at};
use super::packs::{Packs, Shape, operands};
use super::segments::Role;
use super::{WideHost, temp_number};
use crate::ir::lanes::{Half, Sign};
use crate::ir::{Class, Effects, GuestSet, Op, Opcode, Size, Type, Value};

/// Packs that need each other would recurse for ever, so a schedule that goes deeper is given up.
const MOST_DEPTH: usize = 48;

const BYTES: Type = Type::vector(Size::B8, Size::Q128);

#[derive(Default)]
pub struct Schedule {
    pub ops: Vec<Op>,
    /// How many temporaries the block has with these.
    pub temps: u16,
    /// The outputs that are in wide temporaries too.
    pub held: Vec<(Place, Part)>,
    /// By the number of a temporary.
    pub is_needed: Vec<bool>,
    first_temp: usize,
    /// The value of each node and of each pack, once it has one.
    narrow: Vec<Option<Value>>,
    packed: Vec<Option<Value>>,
    joined: FxHashMap<Group, Value>,
    /// The commit, while it is being made.
    writes: Vec<Op>,
}

impl Schedule {
    /// Fails if the packs cannot be ordered.
    pub fn make(&mut self, flow: &Dataflow, packs: &Packs, temps: u16) -> Option<()> {
        (self.temps, self.first_temp) = (temps, temps.into());
        self.ops.clear();
        self.held.clear();
        self.joined.clear();
        self.narrow.clear();
        self.narrow.resize(flow.nodes.len(), None);
        self.packed.clear();
        self.packed.resize(packs.len(), None);
        let mut scheduler = Scheduler { flow, packs, out: self, depth: 0 };
        scheduler.compute()?;
        scheduler.commit()?;
        self.drop_dead_code();
        Some(())
    }

    /// A temporary that a later segment reads is mostly stored, from the wide value that it is
    /// part of. So its extraction is taken to be free.
    pub fn cost(&self, host: &dyn WideHost) -> u32 {
        let is_old = |value| temp_number(value).is_some_and(|number| number < self.first_temp);
        let counts = |op: &&Op| op.opcode != Opcode::ExtractGranules || !is_old(op.result);
        self.ops.iter().filter(counts).map(|op| host.cost(op)).sum()
    }

    fn drop_dead_code(&mut self) {
        let is_needed = &mut self.is_needed;
        is_needed.clear();
        is_needed.resize(self.first_temp, true);
        is_needed.resize(self.temps.into(), false);
        self.ops.reverse();
        self.ops.retain(|op| {
            let stays = op.has(Effects::KEEP | Effects::SAFEPOINT)
                || temp_number(op.result).is_none_or(|number| is_needed[number]);
            for number in op.args.into_iter().filter_map(temp_number) {
                is_needed[number] |= stays;
            }
            stays
        });
        self.ops.reverse();
        // A pack can be dead though its members are outputs, since a repeated broadcast is made
        // from its source.
        self.held.retain(|(_, part)| temp_number(part.wide).is_some_and(|wide| is_needed[wide]));
    }
}

/// A wide value.
#[derive(Clone, Copy, PartialEq)]
enum Whole {
    Pack(usize),
    /// An earlier segment's, and how many granules it has.
    Held(Value, usize),
}

struct Scheduler<'a> {
    flow: &'a Dataflow,
    packs: &'a Packs,
    out: &'a mut Schedule,
    depth: usize,
}

impl Scheduler<'_> {
    fn compute(&mut self) -> Option<()> {
        for (id, node) in self.flow.nodes.iter().enumerate() {
            let is_due = self.packs.place_of(id).is_none_or(|(number, _)| {
                node.role == Role::Load || self.packs.get(number).1.iter().all(|own| *own <= id)
            });
            if is_due && node.input.is_none() {
                self.run(id)?;
            }
        }
        Some(())
    }

    /// Adds an operation with a new temporary for its result, if it has one.
    fn push(&mut self, mut op: Op, class: Class) -> Option<Value> {
        op.result = Value::NONE;
        if op.opcode.result().is_some() {
            (usize::from(self.out.temps) < Value::TEMP_LIMIT * 7 / 8).then_some(())?;
            op.result = Value::temp(self.out.temps.into(), class);
            self.out.temps += 1;
        }
        self.out.ops.push(op);
        Some(op.result)
    }

    fn push_vector(&mut self, op: Op) -> Option<Value> {
        self.push(op, Class::Vector)
    }

    /// Makes sure that a node's operation is in the schedule.
    fn run(&mut self, id: Id) -> Option<Value> {
        match self.packs.place_of(id) {
            Some((number, _)) => self.pack(number),
            None => self.narrow(id),
        }
    }

    fn deeper(&mut self, compute: impl FnOnce(&mut Self) -> Option<Value>) -> Option<Value> {
        self.depth += 1;
        let value = (self.depth <= MOST_DEPTH).then(|| compute(self))?;
        self.depth -= 1;
        value
    }

    /// A value whose first granule is the node's.
    fn narrow(&mut self, id: Id) -> Option<Value> {
        if self.out.narrow[id].is_none() {
            self.out.narrow[id] = Some(self.deeper(|this| this.new_narrow(id))?);
        }
        self.out.narrow[id]
    }

    fn new_narrow(&mut self, id: Id) -> Option<Value> {
        let node = &self.flow[id];
        match node.input {
            Some(Place::Value(value)) => return Some(value),
            Some(Place::Granule(index)) => {
                return self.push_vector(Op::new(Opcode::LoadGranule, BYTES, [], index));
            }
            None if self.packs.place_of(id).is_some() => {
                let part = self.part_of(id)?;
                return self.extract(part, 1);
            }
            None => {}
        }
        if let Some(earlier) = node.after {
            self.run(earlier)?;
        }
        let mut op = node.op.unchecked_if(node.role == Role::Speculative);
        for (arg, source) in op.args.iter_mut().zip(node.args) {
            *arg = source.map_or(Some(Value::NONE), |source| self.narrow(source))?;
        }
        let Some(broadcast) = self.packed_broadcast_of_load(id) else {
            return self.push(op, node.class);
        };
        let (granules, ty) = (self.packs.granules, self.flow[broadcast].op.ty);
        let all =
            self.push_vector(Op { opcode: Opcode::LoadRepeated, ty: ty.times(granules), ..op })?;
        self.out.joined.insert(Group::from_elem(broadcast, granules), all);
        self.out.narrow[broadcast] = Some(all);
        self.push_vector(Op::new(Opcode::ClearUpper, op.ty, [all], ()))
    }

    /// If a node loads one lane, the broadcast of that lane which some pack uses.
    fn packed_broadcast_of_load(&self, id: Id) -> Option<Id> {
        let (flow, load) = (self.flow, &self.flow[id].op);
        let is_packed = |(user, _): (Id, usize)| self.packs.place_of(user).is_some();
        let fits = |user: &Id| {
            let op = &flow[*user].op;
            (op.opcode, op.detail) == (Opcode::BroadcastLane, 0)
                && op.ty == Type::vector(load.ty.width(), Size::Q128)
                && self.packs.place_of(*user).is_none()
                && flow.uses(*user).any(is_packed)
        };
        (load.opcode == Opcode::LoadVector)
            .then(|| flow.uses(id).map(|(user, _)| user).find(fits))?
    }

    /// Where a node is in a wide temporary, if it is in one. The pack is scheduled if need be.
    fn part_of(&mut self, id: Id) -> Option<Part> {
        let Some((number, index)) = self.packs.place_of(id) else { return self.flow[id].held };
        Some(Part { wide: self.pack(number)?, granules: self.packs.granules, index })
    }

    fn extract(&mut self, part: Part, count: usize) -> Option<Value> {
        if part.index == 0 { Some(part.wide) } else { self.push_vector(extraction(part, count)) }
    }

    fn pack(&mut self, number: usize) -> Option<Value> {
        if self.out.packed[number].is_none() {
            self.out.packed[number] = Some(self.deeper(|this| this.new_pack(number))?);
        }
        self.out.packed[number]
    }

    fn new_pack(&mut self, number: usize) -> Option<Value> {
        let (flow, (shape, members)) = (self.flow, self.packs.get(number));
        for earlier in members.iter().filter_map(|id| flow[*id].after) {
            if !members.contains(&earlier) {
                self.run(earlier)?;
            }
        }
        let first = &flow[members[0]];
        let mut op = Op { ty: first.op.ty.times(members.len()), ..first.op };
        if shape == Shape::Halves {
            let sources: Group = operands(flow, members, 0).into_iter().step_by(2).collect();
            let (source, (sign, _)): (_, (Sign, Half)) = (self.wide(&sources)?, op.detail());
            return self.push_vector(Op::new(Opcode::WidenAll, op.ty, [source], sign));
        }
        if shape == Shape::Alike {
            // An operand is known to be clean only if it is so in every member.
            op.aux = members.iter().fold(op.aux, |clean, id| clean & flow[*id].op.aux);
        }
        for (index, arg) in op.args.iter_mut().enumerate() {
            *arg = match first.args[index] {
                None => Value::NONE,
                Some(base) if flow[base].class == Class::Int => self.narrow(base)?,
                Some(_) => self.wide(&operands(flow, members, index))?,
            };
        }
        self.push_vector(op.unchecked_if(first.role == Role::Speculative))
    }

    /// A value whose granules are these nodes.
    fn wide(&mut self, group: &Group) -> Option<Value> {
        if let [only] = group[..] {
            return self.narrow(only);
        }
        if let Some(value) = self.out.joined.get(group) {
            return Some(*value);
        }
        let value = match group.iter().all(|id| *id == group[0]) {
            true => self.repeated(group)?,
            false => self.join(group)?,
        };
        self.out.joined.insert(group.clone(), value);
        Some(value)
    }

    fn repeated(&mut self, group: &Group) -> Option<Value> {
        let (node, granules) = (&self.flow[group[0]], group.len());
        if let Some(constant) = self.flow.constant(group[0]) {
            return Some(constant);
        }
        let is_broadcast = node.op.opcode == Opcode::BroadcastLane && node.op.ty.bits() == 128;
        let (Some(source), true) = (node.args[0], is_broadcast) else {
            let own = self.narrow(group[0])?;
            return self.push_vector(Op::new(
                Opcode::RepeatGranule,
                BYTES.times(granules),
                [own],
                (),
            ));
        };
        let ty = node.op.ty.times(granules);
        if node.op.detail != 0 {
            let all = self.deeper(|this| this.wide(&Group::from_elem(source, granules)))?;
            return self.push_vector(Op::new(Opcode::BroadcastLane, ty, [all], node.op.detail));
        }
        // If the source is a load, this may make the value.
        let own = self.narrow(source)?;
        let loaded = self.out.joined.get(group).copied();
        loaded.or_else(|| self.push_vector(Op::new(Opcode::RepeatLane, ty, [own], ())))
    }

    /// As [`Self::part_of`], but it schedules nothing.
    fn whereabouts(&self, id: Id) -> Option<(Whole, usize)> {
        match self.packs.place_of(id) {
            Some((number, index)) => Some((Whole::Pack(number), index)),
            None => {
                self.flow[id].held.map(|part| (Whole::Held(part.wide, part.granules), part.index))
            }
        }
    }

    /// Whether these nodes are consecutive granules of one value.
    fn are_together(&self, group: &[Id]) -> bool {
        self.whereabouts(group[0]).is_some_and(|(whole, first)| {
            first.is_multiple_of(group.len())
                && (first..)
                    .zip(group)
                    .all(|(index, id)| self.whereabouts(*id) == Some((whole, index)))
        })
    }

    /// Whether these nodes are all in one value, and that has this many granules.
    fn are_in_one_value(&self, group: &[Id], granules: usize) -> bool {
        let whole = |id: &Id| self.whereabouts(*id).map(|(whole, _)| whole);
        let fits = match whole(&group[0]) {
            Some(Whole::Pack(_)) => self.packs.granules == granules,
            Some(Whole::Held(_, own)) => own == granules,
            None => false,
        };
        fits && group.iter().all(|id| whole(id) == whole(&group[0]))
    }

    fn join(&mut self, group: &Group) -> Option<Value> {
        if self.are_together(group) {
            let part = self.part_of(group[0])?;
            return self.extract(part, group.len());
        }
        let (flow, ty) = (self.flow, BYTES.times(group.len()));
        let (low, high) = group.split_at(group.len() / 2);
        if self.are_in_one_value(low, group.len()) && self.are_in_one_value(high, group.len()) {
            let parts: SmallVec<[Part; 4]> =
                group.iter().map(|id| self.part_of(*id)).collect::<Option<_>>()?;
            let indices = parts.iter().rev().fold(0, |all, part| all << 2 | part.index as u8);
            let sources = [parts[0].wide, parts[low.len()].wide];
            if indices != 0 {
                return self.push_vector(Op::new(Opcode::PickGranules, ty, sources, indices));
            }
        }
        let first_in_memory = match flow[group[group.len() - 1]].input {
            Some(Place::Granule(last)) => group_ending_at(last, group.len()),
            _ => None,
        };
        let is_in_memory = |index: usize| {
            let place = first_in_memory.map(|first| Place::Granule(first + index as u32));
            place.is_some() && flow[group[index]].input == place
        };
        // It starts from whichever value has the most granules in place.
        let loads = (0..group.len()).filter(|index| is_in_memory(*index)).count() > 1;
        let mut whole = match first_in_memory.filter(|_| loads) {
            Some(first) => self.push_vector(Op::new(Opcode::LoadGranule, ty, [], first))?,
            None => self.narrow(group[0])?,
        };
        for (index, id) in group.iter().enumerate() {
            let is_in_place = if loads { is_in_memory(index) } else { index == 0 };
            if !is_in_place {
                let args = [whole, self.narrow(*id)?];
                whole = self.push_vector(Op::new(Opcode::InsertGranule, ty, args, index as u8))?;
            }
        }
        Some(whole)
    }

    /// Computes all that is to be written, and only then writes any of it.
    fn commit(&mut self) -> Option<()> {
        let (flow, granules) = (self.flow, self.packs.granules);
        self.out.writes.clear();
        let written: GuestSet = flow.outputs.iter().fold(GuestSet::EMPTY, |set, (place, _)| {
            if let Place::Value(value) = place { set | value.guest_set() } else { set }
        });
        for &(place, id) in &flow.outputs {
            let part = self.part_of(id);
            self.out.held.extend(part.map(|part| (place, part)));
            match place {
                Place::Granule(index) => {
                    let first = index - index % granules as u32;
                    let group =
                        flow.stored_group(first, granules).filter(|all| self.stores_whole(all));
                    let (index, group) = match group {
                        Some(_) if group_ending_at(index, granules).is_none() => continue,
                        Some(group) => (first, group),
                        None => (index, Group::from_slice(&[id])),
                    };
                    let (ty, value) = (BYTES.times(group.len()), self.wide(&group)?);
                    // The granules are written before the registers, so `value` may be one.
                    self.out.writes.insert(0, Op::new(Opcode::StoreGranule, ty, [value], index));
                }
                Place::Value(target) => {
                    if let Some(part) = part.filter(|part| part.index > 0 && target.is_temp()) {
                        self.out.writes.push(extraction(part, 1).with_result(target));
                        continue;
                    }
                    let mut value = self.narrow(id)?;
                    if value != target && !(value.guest_set() & written).is_empty() {
                        value = self.push(Op::copy(Value::NONE, value), value.class())?;
                    }
                    self.out.writes.extend((value != target).then(|| Op::copy(target, value)));
                }
            }
        }
        self.out.ops.append(&mut self.out.writes);
        Some(())
    }

    /// Four granules are loaded at once, and such a load would stall behind narrow stores.
    fn stores_whole(&self, group: &Group) -> bool {
        group.len() > 2 || self.are_together(group)
    }
}

fn extraction(part: Part, count: usize) -> Op {
    let detail = (part.index as u8, count as u8);
    Op::new(Opcode::ExtractGranules, BYTES.times(part.granules), [part.wide], detail)
}
