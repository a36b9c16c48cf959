//! A segment as a graph of values, in which no register is written, so that its operations can be
//! reordered freely.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::segments::{Role, Segment, Segments, drops_upper_granules, role};
use super::{temp_number, written_place};
use crate::address::GuestAddr;
use crate::ir::{Class, Effects, Liveness, Op, Opcode, Region, Type, Value, granules};

/// A node's index. A node's operands come before it.
pub type Id = usize;

/// Values that are to be the granules of one wide value, in order.
pub type Group = SmallVec<[Id; 4]>;

/// Where a value lies before or after a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Value(Value),
    Granule(u32),
}

impl Place {
    fn granule(self) -> Option<u32> {
        match self {
            Self::Granule(index) => Some(index),
            Self::Value(value) => {
                let reg = value.as_guest().filter(|reg| reg.class() == Class::Vector)?;
                Some(granules::index(reg.number() as u32, 0) as u32)
            }
        }
    }
}

/// One granule of a wide temporary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub wide: Value,
    pub granules: usize,
    pub index: usize,
}

/// The places whose values earlier segments of the block have left in wide temporaries too.
#[derive(Default)]
pub struct Held(FxHashMap<Place, Part>);

impl Held {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn extend(&mut self, more: &[(Place, Part)]) {
        self.0.extend(more.iter().copied());
    }

    pub fn forget_after(&mut self, op: &Op) {
        if drops_upper_granules(op) || op.opcode == Opcode::Execute {
            self.0.clear();
        }
        if let Some(place) = written_place(op) {
            self.0.remove(&place);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Node {
    /// As the segment had it. Only the classes of its operands and result still hold.
    pub op: Op,
    pub role: Role,
    pub class: Class,
    /// For an access, its instruction.
    pub pc: Option<GuestAddr>,
    /// For an access, whether it must not be part of a wider one.
    pub is_indivisible: bool,
    pub args: [Option<Id>; 3],
    /// The latest earlier access, if this must stay after it.
    pub after: Option<Id>,
    /// For a value from before the segment, where that is.
    pub input: Option<Place>,
    pub held: Option<Part>,
    /// The first of its uses, each of which is a user and the index of the operand.
    first_use: Option<(Id, usize)>,
    /// For each operand, the next use of that.
    next_uses: [Option<(Id, usize)>; 3],
}

#[derive(Default)]
pub struct Dataflow {
    pub nodes: Vec<Node>,
    /// What the segment must leave, and where.
    pub outputs: Vec<(Place, Id)>,
    /// Each write of a granule, in order. That of a V register has the index of its copy.
    granule_writes: Vec<(u32, Id)>,
    current: FxHashMap<Place, Id>,
    /// Equal vector constants are one node, though the pool may have them twice.
    vectors: FxHashMap<u128, Id>,
    /// Whether nothing reads the granules that hold copies of the V registers.
    may_overwrite_copies: bool,
}

impl std::ops::Index<Id> for Dataflow {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id]
    }
}

impl Dataflow {
    pub fn build(
        &mut self,
        region: &mut Region,
        segments: &Segments,
        segment: &Segment,
        liveness: &Liveness,
        held: &Held,
    ) {
        self.nodes.clear();
        self.outputs.clear();
        self.granule_writes.clear();
        self.current.clear();
        self.vectors.clear();
        self.may_overwrite_copies = !segments.calls_routine;
        let (indices, mut last_access) = (&segments.kept[segment.range.clone()], None);
        for &index in indices {
            let op = region.ops[index];
            let args =
                op.args.map(|arg| (!arg.is_none()).then(|| self.read(region, Place::Value(arg))));
            let id = match (op.opcode, args) {
                (Opcode::Move | Opcode::StoreGranule, [Some(source), ..]) => source,
                (Opcode::LoadGranule, _) => self.read(region, Place::Granule(op.detail)),
                _ => self.add_operation(region, op, args, &mut last_access),
            };
            if let Some(place) = written_place(&op) {
                self.current.insert(place, id);
                self.granule_writes.extend(place.granule().map(|index| (index, id)));
                self.outputs.retain(|(other, _)| *other != place);
                let is_local_temp = temp_number(op.result)
                    .is_some_and(|number| segments.last_uses[number] < segment.range.end);
                if !is_local_temp {
                    self.outputs.push((place, id));
                }
            }
        }
        let live = liveness.op(indices[indices.len() - 1]).live_after;
        self.outputs.retain(|(place, _)| match place {
            Place::Value(value) => value.as_guest().is_none_or(|reg| live.contains(reg)),
            Place::Granule(_) => true,
        });
        for id in (0..self.nodes.len()).rev() {
            self.nodes[id].held = self[id].input.and_then(|place| held.0.get(&place).copied());
            for index in 0..3 {
                if let Some(arg) = self[id].args[index] {
                    let next = self.nodes[arg].first_use.replace((id, index));
                    self.nodes[id].next_uses[index] = next;
                }
            }
        }
    }

    fn push(&mut self, op: Op, role: Role, args: [Option<Id>; 3]) -> Id {
        self.nodes.push(Node {
            op,
            role,
            class: op.result.class(),
            pc: None,
            is_indivisible: false,
            args,
            after: None,
            input: None,
            held: None,
            first_use: None,
            next_uses: [None; 3],
        });
        self.nodes.len() - 1
    }

    fn read(&mut self, region: &Region, place: Place) -> Id {
        let (class, bits) = match place {
            Place::Value(value) if value.class() == Class::Int => (Class::Int, None),
            Place::Value(value) => (Class::Vector, region.number(value)),
            Place::Granule(_) => (Class::Vector, None),
        };
        let known = self.current.get(&place).or_else(|| self.vectors.get(&bits?));
        known.copied().unwrap_or_else(|| {
            let id = self.push(Op::copy(Value::NONE, Value::NONE), Role::Plain, [None; 3]);
            (self.nodes[id].input, self.nodes[id].class) = (Some(place), class);
            self.current.insert(place, id);
            self.vectors.extend(bits.map(|bits| (bits, id)));
            id
        })
    }

    fn add_operation(
        &mut self,
        region: &mut Region,
        mut op: Op,
        mut args: [Option<Id>; 3],
        last_access: &mut Option<Id>,
    ) -> Id {
        // Steps of a pointer go into the offsets, so that adjacent accesses have the same base.
        let stepped =
            args[0].and_then(|base| self.as_step(region, &self[base].op, self[base].args));
        if let Some((base, earlier)) = stepped {
            if let Some((_, step)) = self.as_step(region, &op, args) {
                let total = region.add_int(i64::from(earlier + step) as u64);
                (args[0], args[1]) = (Some(base), Some(self.read(region, Place::Value(total))));
            } else if has_offset(&op)
                && let Some(offset) = op.detail::<i32>().checked_add(earlier)
            {
                (args[0], op.detail) = (Some(base), offset as u32);
            }
        }
        let role = role(region, &op);
        let id = self.push(op, role, args);
        self.nodes[id].after = last_access.filter(|_| role != Role::Plain);
        if matches!(role, Role::Load | Role::Store) {
            let (node, site) = (&mut self.nodes[id], &region.sites[op.site()]);
            (node.pc, node.is_indivisible) = (Some(site.pc), site.is_indivisible);
            *last_access = Some(id);
        }
        id
    }

    /// The base and the step of an operation that adds a small constant to a pointer.
    fn as_step(&self, region: &Region, op: &Op, args: [Option<Id>; 3]) -> Option<(Id, i32)> {
        (op.opcode == Opcode::Add && op.ty == Type::I64 && !op.is_modified()).then_some(())?;
        let step = region.int(self.constant(args[1]?)?)?;
        Some((args[0]?, i16::try_from(step as i64).ok()?.into()))
    }

    pub fn constant(&self, id: Id) -> Option<Value> {
        match self[id].input? {
            Place::Value(value) => value.is_constant().then_some(value),
            Place::Granule(_) => None,
        }
    }

    /// Each user of a node, with the index of the operand.
    pub fn uses(&self, id: Id) -> impl Iterator<Item = (Id, usize)> {
        std::iter::successors(self[id].first_use, |(user, index)| self[*user].next_uses[*index])
    }

    fn output(&self, place: Place) -> Option<Id> {
        self.outputs.iter().find(|(other, _)| *other == place).map(|(_, id)| *id)
    }

    /// The values that one store of this many granules, from `first` on, would leave in memory. It
    /// is `None` unless the segment writes them all.
    pub fn stored_group(&self, first: u32, granules: usize) -> Option<Group> {
        let stored = |index: u32| {
            self.output(Place::Granule(index)).or_else(|| {
                // Nothing reads this granule, so it may as well take what suits the others.
                let register =
                    granules::copied_register(index).filter(|_| self.may_overwrite_copies)?;
                let next = self.output(Place::Granule(index + 1))?;
                let own = self.current.get(&Place::Value(Value::guest(register)));
                Some(own.copied().filter(|_| self.constant(next).is_none()).unwrap_or(next))
            })
        };
        (first..first + granules as u32).map(stored).collect()
    }

    /// The granules of each value that the segment gives to a scalable register.
    pub fn scalable_groups(&self, granules: usize) -> impl Iterator<Item = Group> {
        let writes = &self.granule_writes;
        writes.iter().enumerate().filter_map(move |(at, (last, _))| {
            let first = group_ending_at(*last, granules)?;
            // An instruction may write its V register before the other granules or after them.
            let own = |index: u32| {
                let is_own = |write: &&(u32, Id)| write.0 == index;
                let earlier = writes[..=at].iter().rev().take(granules).find(is_own);
                earlier.or_else(|| writes[at..].iter().find(is_own)).map(|(_, id)| *id)
            };
            (first..=*last).map(own).collect()
        })
    }
}

/// The first granule of the aligned group that ends at `last`, if one does.
pub fn group_ending_at(last: u32, granules: usize) -> Option<u32> {
    let first = (last + 1).checked_sub(granules as u32)?;
    first.is_multiple_of(granules as u32).then_some(first)
}

/// Whether an operation's address is its first operand plus its parameter.
pub fn has_offset(op: &Op) -> bool {
    op.has(Effects::ADDRESSED) && op.args[1].is_none()
        || matches!(op.opcode, Opcode::LoadMasked | Opcode::StoreMasked)
}
