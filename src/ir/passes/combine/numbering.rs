//! Local value numbering: which values of a block are equal, and what still holds each.

use rustc_hash::FxHashMap;

use super::is_pure;
use crate::ir::lanes::{Half, Sign};
use crate::ir::{Class, GuestReg, Op, Opcode, Region, Type, Value, ValueKind, eval};

/// Only this many of the latest vector temporaries can be reused. Reuse lengthens a live range, so
/// this bounds the spill slots that the pass can add to a block's needs.
const REUSABLE: usize = 40;

/// Values that have the same number are equal.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Number(u32);

/// For each byte of a result, the byte of the source that it is. From 16 on, that is zero.
pub type ByteMap = [u8; 16];

/// Operations that have the same key give the same value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Constant(Value),
    Operation(Opcode, Type, u32, [Number; 3]),
    /// Any operation that only rearranges the bytes of one vector.
    Shuffle(Number, ByteMap),
    Granule(u32),
}

#[derive(Clone, Copy)]
struct Node {
    /// The operation that computed it, and the numbers of its operands.
    definition: Option<(Op, [Number; 3])>,
    /// The guest register that it was last seen in, which may have been overwritten since.
    guest: Option<GuestReg>,
    /// A temporary or a constant that holds it, if any does.
    lasting: Value,
}

#[derive(Default)]
pub struct Numbering {
    nodes: Vec<Node>,
    /// By variable index.
    current: Vec<Option<Number>>,
    known: FxHashMap<Key, Number>,
    /// The reusable temporaries, the most recently used last.
    recent: Vec<Value>,
}

/// The source and the byte map of an operation that only rearranges one vector.
pub fn as_shuffle(region: &Region, op: &Op) -> Option<(Value, ByteMap)> {
    use Opcode::*;
    // A byte that holds its own position plus one shows where it went, and zero shows a zero.
    let positions = u128::from_le_bytes(std::array::from_fn(|byte| byte as u8 + 1));
    let second = match op.opcode {
        ClearUpper | BroadcastLane | ReverseLanes | Narrow => 0,
        Widen if op.detail::<(Sign, Half)>().0 == Sign::Unsigned => 0,
        TableLookup => region.number(op.args[1])?,
        Permute | VectorFunnel | CopyLane if op.args[0] == op.args[1] => positions,
        _ => return None,
    };
    let moved = eval::evaluate(op, [positions, second, 0], 0, &mut 0);
    Some((op.args[0], moved.to_le_bytes().map(|position| position.wrapping_sub(1))))
}

impl Numbering {
    pub fn begin_block(&mut self) {
        self.nodes.clear();
        self.current.clear();
        self.known.clear();
        self.recent.clear();
    }

    fn fresh(&mut self, lasting: Value) -> Number {
        self.nodes.push(Node { definition: None, guest: None, lasting });
        Number(self.nodes.len() as u32 - 1)
    }

    fn node(&mut self, number: Number) -> &mut Node {
        &mut self.nodes[number.0 as usize]
    }

    fn slot(&mut self, variable: Value) -> &mut Option<Number> {
        let index = variable.variable_index();
        self.current.resize(self.current.len().max(index + 1), None);
        &mut self.current[index]
    }

    fn number(&mut self, value: Value) -> Number {
        let known = match value.is_variable() {
            true => *self.slot(value),
            false => self.known.get(&Key::Constant(value)).copied(),
        };
        let number = known.unwrap_or_else(|| self.fresh(Value::NONE));
        self.assign(value, number);
        number
    }

    /// Records that `holder` has the value with this number.
    fn assign(&mut self, holder: Value, number: Number) {
        if holder.is_variable() {
            *self.slot(holder) = Some(number);
        } else {
            self.known.insert(Key::Constant(holder), number);
        }
        match holder.kind() {
            ValueKind::Guest(guest) => self.node(number).guest = Some(guest),
            ValueKind::Temp(_) if self.node(number).lasting.is_constant() => {}
            _ => self.node(number).lasting = holder,
        }
        self.touch(holder);
    }

    fn touch(&mut self, value: Value) {
        if value.is_temp() && value.class() == Class::Vector {
            self.recent.retain(|other| *other != value);
            self.recent.drain(..(self.recent.len() + 1).saturating_sub(REUSABLE));
            self.recent.push(value);
        }
    }

    fn guest_holding(&mut self, number: Number) -> Option<Value> {
        let guest = Value::guest(self.node(number).guest?);
        (*self.slot(guest) == Some(number)).then_some(guest)
    }

    /// A value with this number that a new operation may read now.
    fn holder(&mut self, number: Number) -> Option<Value> {
        let lasting = self.node(number).lasting;
        if lasting.is_constant() {
            return Some(lasting);
        }
        self.guest_holding(number).or(self.recent.contains(&lasting).then_some(lasting))
    }

    /// What to read in place of an operand. Only a vector temporary can have a better stand-in.
    pub fn forward(&mut self, operand: Value) -> Value {
        if !operand.is_temp() || operand.class() == Class::Int {
            return operand;
        }
        let number = self.slot(operand).expect("a temporary is defined before it is read");
        self.holder(number).unwrap_or(self.node(number).lasting)
    }

    /// Makes a vector temporary another name for a value that cannot change, so that it needs no
    /// operation. Returns false, and does nothing, for any other pair.
    pub fn alias(&mut self, temp: Value, value: Value) -> bool {
        let can = temp.is_temp() && temp.class() == Class::Vector && value.as_guest().is_none();
        if can {
            *self.slot(temp) = Some(self.number(value));
        }
        can
    }

    pub fn are_equal(&mut self, a: Value, b: Value) -> bool {
        self.number(a) == self.number(b)
    }

    /// The pure operation that computed a value, if its operands can still be read.
    pub fn definition(&mut self, value: Value) -> Option<Op> {
        let number = self.number(value);
        let (mut op, operands) = self.node(number).definition?;
        for (arg, number) in op.args.iter_mut().zip(operands).filter(|(arg, _)| !arg.is_none()) {
            *arg = self.holder(number)?;
        }
        Some(op)
    }

    /// Integer operations have no key: a copy costs as much as nearly any of them.
    fn key(&mut self, region: &Region, op: &Op) -> Option<Key> {
        Some(match as_shuffle(region, op) {
            Some((source, bytes)) => Key::Shuffle(self.number(source), bytes),
            None if op.opcode == Opcode::LoadGranule => Key::Granule(op.detail),
            None if is_pure(op) && op.result.class() == Class::Vector => {
                Key::Operation(op.opcode, op.ty, op.detail, op.args.map(|arg| self.number(arg)))
            }
            None => return None,
        })
    }

    /// A value that is equal to what this operation would give.
    pub fn find(&mut self, region: &Region, op: &Op) -> Option<Value> {
        let key = self.key(region, op)?;
        self.holder(*self.known.get(&key)?)
    }

    /// Records that an operation which is not in the block would give `value`.
    pub fn equate(&mut self, region: &Region, op: &Op, value: Value) {
        let (key, number) = (self.key(region, op), self.number(value));
        self.known.extend(key.map(|key| (key, number)));
    }

    /// Records an operation that is now in the block.
    pub fn define(&mut self, region: &Region, op: &Op) {
        let operands = op.args.map(|arg| self.number(arg));
        if op.opcode == Opcode::Move {
            return self.assign(op.result, operands[0]);
        }
        if !op.result.is_none() {
            let number = self.fresh(Value::NONE);
            self.node(number).definition = is_pure(op).then_some((*op, operands));
            let key = self.key(region, op);
            self.known.extend(key.map(|key| (key, number)));
            self.assign(op.result, number);
        }
    }

    /// Returns whether the store changes the granule.
    pub fn store_granule(&mut self, index: u32, value: Value) -> bool {
        let number = self.number(value);
        self.known.insert(Key::Granule(index), number) != Some(number)
    }

    pub fn forget_granules(&mut self) {
        self.known.retain(|key, _| !matches!(key, Key::Granule(_)));
    }
}
