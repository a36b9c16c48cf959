//! Chooses which operations of a segment go together.
//!
//! A pack starts from a *seed*, and spreads to the operations that compute its operands and to
//! those that use its results, so that whole chains work on wide values and need no shuffles.

use super::WideHost;
use super::dataflow::{Dataflow, Group, Id, has_offset};
use super::segments::Role;
use crate::ir::lanes::{Half, Sign};
use crate::ir::{Class, Opcode, Size};

/// How far ahead a seed looks for an operation like it.
const REACH: usize = 24;

/// What makes the members of a pack one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// They are the same operation on different operands.
    Alike,
    /// They access consecutive memory, one straight after another.
    Adjacent,
    /// They widen the low half and then the high half of each source.
    Halves,
}

#[derive(Default)]
pub struct Packs {
    pub granules: usize,
    list: Vec<(Shape, Group)>,
    /// By node: the number of its pack, and its place in that.
    places: Vec<Option<(usize, usize)>>,
}

impl Packs {
    pub fn reset(&mut self, flow: &Dataflow, granules: usize) {
        self.granules = granules;
        self.list.clear();
        self.places.clear();
        self.places.resize(flow.nodes.len(), None);
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn get(&self, number: usize) -> (Shape, &Group) {
        (self.list[number].0, &self.list[number].1)
    }

    pub fn place_of(&self, id: Id) -> Option<(usize, usize)> {
        self.places[id]
    }

    pub fn truncate(&mut self, length: usize) {
        for (_, members) in self.list.drain(length..) {
            members.into_iter().for_each(|id| self.places[id] = None);
        }
    }

    fn add(&mut self, shape: Shape, members: Group) {
        for (index, id) in members.iter().enumerate() {
            self.places[*id] = Some((self.list.len(), index));
        }
        self.list.push((shape, members));
    }
}

/// The operands at one index of all members. It is empty if they have none there.
pub fn operands(flow: &Dataflow, members: &[Id], index: usize) -> Group {
    members.iter().filter_map(|id| flow[*id].args[index]).collect()
}

fn are_alike(flow: &Dataflow, a: Id, b: Id) -> bool {
    let key = |id: Id| (flow[id].op.opcode, flow[id].op.ty, flow[id].op.detail);
    key(a) == key(b) && flow[a].input.is_none() && flow[b].input.is_none()
}

fn is_access(flow: &Dataflow, id: Id) -> bool {
    matches!(flow[id].role, Role::Load | Role::Store)
}

/// Whether `next` is the access after `id`, and of the 16 bytes after it, and the two may be joined.
fn continues(flow: &Dataflow, id: Id, next: Id) -> bool {
    let (first, second) = (&flow[id], &flow[next]);
    let step = second.op.detail::<i32>().checked_sub(first.op.detail());
    // A masked store that faults may have stored some lanes, so it must be of one instruction.
    let is_one_instruction = first.op.opcode != Opcode::StoreMasked || first.pc == second.pc;
    (first.op.opcode, first.op.ty, first.args[0])
        == (second.op.opcode, second.op.ty, second.args[0])
        && has_offset(&first.op)
        && has_offset(&second.op)
        && second.after == Some(id)
        && step == Some(Size::Q128.bytes() as i32)
        && is_one_instruction
        && !first.is_indivisible
        && !second.is_indivisible
}

fn are_halves(flow: &Dataflow, low: Id, high: Id) -> bool {
    let widening = |id: Id, wanted: Half| {
        let op = &flow[id].op;
        (op.opcode == Opcode::Widen && op.ty.width() == Size::Q128).then_some(())?;
        let (sign, half): (Sign, Half) = op.detail();
        (half == wanted).then_some((op.ty, sign, flow[id].args[0]))
    };
    widening(low, Half::Low).is_some_and(|own| Some(own) == widening(high, Half::High))
}

fn shape_of(flow: &Dataflow, host: &dyn WideHost, members: &[Id]) -> Option<Shape> {
    let first = members[0];
    let fits = |id: &Id| {
        flow[*id].input.is_none() && host.most_granules(&flow[*id].op) as usize >= members.len()
    };
    members.iter().all(fits).then_some(())?;
    if is_access(flow, first) {
        return members.is_sorted_by(|a, b| continues(flow, *a, *b)).then_some(Shape::Adjacent);
    }
    if members.iter().all(|id| are_alike(flow, first, *id)) {
        return Some(Shape::Alike);
    }
    let is_pair =
        |pair: &[Id]| are_alike(flow, first, pair[0]) && are_halves(flow, pair[0], pair[1]);
    members.chunks(2).all(is_pair).then_some(Shape::Halves)
}

/// Lists the groups that packs could start from, and returns how many at the front are likely to
/// pay: adjacent accesses, and the halves of a widening. The rest are merely alike.
pub fn find_seeds(
    flow: &Dataflow,
    host: &dyn WideHost,
    granules: usize,
    seeds: &mut Vec<Group>,
) -> usize {
    let count = flow.nodes.len();
    let packable =
        || (0..count).filter(|id| host.most_granules(&flow[*id].op) as usize >= granules);
    let chain = |id: Id, follows: &dyn Fn(Id, Id) -> bool| {
        let next = |id: &Id| (id + 1..count.min(id + REACH)).find(|next| follows(*id, *next));
        let group = Group::from_iter(std::iter::successors(Some(id), next).take(granules));
        (group.len() == granules).then_some(group)
    };
    let halves = |low: Id| {
        let mut siblings = flow.uses(flow[low].args[0]?).map(|(user, _)| user);
        let high = siblings.find(|high| are_halves(flow, low, *high))?;
        Some(Group::from_slice(&[low, high]))
    };
    let is_beside = |a, b| are_alike(flow, a, b) && !flow[b].args.contains(&Some(a));
    seeds.clear();
    let accesses = packable().filter(|id| is_access(flow, *id));
    seeds.extend(accesses.filter_map(|id| chain(id, &|a, b| continues(flow, a, b))));
    let widenings = packable().filter(|id| granules == 2 && flow[*id].op.opcode == Opcode::Widen);
    seeds.extend(widenings.filter_map(halves));
    let likely = seeds.len();
    seeds.extend(
        packable().filter(|id| !is_access(flow, *id)).filter_map(|id| chain(id, &is_beside)),
    );
    likely
}

/// Holds only buffers.
#[derive(Default)]
pub struct Search {
    /// The operands of new packs, which are to be packed too if they can be.
    wanted: Vec<Group>,
    stack: Vec<Id>,
    /// By node, the number of the latest walk that reached it.
    reached: Vec<usize>,
    walks: usize,
}

impl Search {
    /// Packs the seeds that it can, and then all that the new packs lead to.
    pub fn grow(
        &mut self,
        flow: &Dataflow,
        packs: &mut Packs,
        host: &dyn WideHost,
        seeds: impl IntoIterator<Item = Group>,
    ) {
        let mut next = packs.len();
        seeds.into_iter().for_each(|seed| self.try_to_pack(flow, packs, host, seed));
        self.pack_operands(flow, packs, host);
        while next < packs.len() {
            let members = packs.get(next).1.clone();
            for (user, index) in flow.uses(members[0]) {
                if let Some(users) = matching_users(flow, packs, &members, user, index) {
                    self.try_to_pack(flow, packs, host, users);
                    self.pack_operands(flow, packs, host);
                }
            }
            next += 1;
        }
    }

    fn pack_operands(&mut self, flow: &Dataflow, packs: &mut Packs, host: &dyn WideHost) {
        while let Some(operands) = self.wanted.pop() {
            self.try_to_pack(flow, packs, host, operands);
        }
    }

    fn try_to_pack(
        &mut self,
        flow: &Dataflow,
        packs: &mut Packs,
        host: &dyn WideHost,
        members: Group,
    ) {
        let are_free = members.iter().all(|id| packs.place_of(*id).is_none());
        let shape = are_free.then(|| shape_of(flow, host, &members)).flatten();
        let Some(shape) = shape.filter(|_| self.are_independent(flow, &members)) else { return };
        if shape != Shape::Halves {
            let groups = (0..3).map(|index| operands(flow, &members, index));
            let are_vectors = |group: &Group| {
                group.len() == members.len() && flow[group[0]].class == Class::Vector
            };
            self.wanted.extend(groups.filter(are_vectors));
        }
        packs.add(shape, members);
    }

    /// Whether the members are distinct, and none needs the result of another.
    fn are_independent(&mut self, flow: &Dataflow, members: &[Id]) -> bool {
        if (1..members.len()).any(|index| members[..index].contains(&members[index])) {
            return false;
        }
        let earliest = members.iter().copied().min().unwrap_or(0);
        self.walks += 1;
        self.reached.resize(self.reached.len().max(flow.nodes.len()), 0);
        self.stack.clear();
        self.stack.extend_from_slice(members);
        while let Some(id) = self.stack.pop() {
            for arg in flow[id].args.into_iter().flatten().filter(|arg| *arg >= earliest) {
                if members.contains(&arg) {
                    return false;
                }
                if std::mem::replace(&mut self.reached[arg], self.walks) != self.walks {
                    self.stack.push(arg);
                }
            }
        }
        true
    }
}

/// For each member, its user that best matches `first`, which uses the first member at `index`.
fn matching_users(
    flow: &Dataflow,
    packs: &Packs,
    members: &[Id],
    first: Id,
    index: usize,
) -> Option<Group> {
    packs.place_of(first).is_none().then_some(())?;
    let likeness = |place: usize, user: Id| -> u32 {
        let pairs =
            flow[first].args.into_iter().flatten().zip(flow[user].args.into_iter().flatten());
        let score = |(a, b): (Id, Id)| match (packs.place_of(a), packs.place_of(b)) {
            _ if a == b => 2,
            (Some((pack, 0)), Some(other)) if other == (pack, place) => 2,
            (None, None) => u32::from(flow[a].op.opcode == flow[b].op.opcode),
            _ => 0,
        };
        pairs.map(score).sum()
    };
    let mut users = Group::from_slice(&[first]);
    for (place, member) in members.iter().enumerate().skip(1) {
        let previous = users[place - 1];
        let matches = |(user, at): &(Id, usize)| {
            let is_like = match is_access(flow, first) {
                true => continues(flow, previous, *user),
                false => are_alike(flow, first, *user),
            };
            *at == index && is_like && packs.place_of(*user).is_none()
        };
        let candidates = flow.uses(*member).filter(matches).map(|(user, _)| user);
        users.push(candidates.min_by_key(|user| std::cmp::Reverse(likeness(place, *user)))?);
    }
    Some(users)
}
