//! A region: the blocks, operations, constants and safepoint sites of one translation, in flat
//! reused vectors.

use std::ops::{Index, IndexMut, Range};

use super::detail::detail_enum;
use super::mode::Mode;
use super::op::Op;
use super::opcode::{Effects, Opcode};
use super::value::{Class, Constant, GuestSet, Value, ValueKind};
use crate::address::GuestAddr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockId(pub u32);

impl BlockId {
    pub const ENTRY: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Something for each edge out of a block. Only a `Switch` has more than two, and needs the heap.
pub type ByEdge<T> = smallvec::SmallVec<[T; 2]>;

#[derive(Clone, Debug, Default)]
pub struct Block {
    /// The address of the block's first guest instruction. Packed code can roll back to it.
    pub pc: GuestAddr,
    /// The last operation, and only that one, is a control operation.
    pub ops: Range<u32>,
    pub temps: u16,
    pub(super) edges: ByEdge<BlockId>,
    /// Of the times that a two-way branch runs, the share that goes to the first successor.
    pub first_share: f32,
    /// For a `Switch`, the share of each edge, unless they are all alike.
    pub case_shares: Vec<f32>,
    /// Estimated runs for each run of the region.
    pub frequency: f32,
    /// The block's upward-exposed uses: the registers that its guest instructions read before they
    /// write them, even if folding has removed the read.
    pub reads: GuestSet,
    pub writes: GuestSet,
    /// For a block that leaves the region: the code that it goes to sets the flags before it reads
    /// them.
    pub flags_dead_after: bool,
    /// Likewise, the registers that it overwrites before it reads them.
    pub dead_after: GuestSet,
    /// The block leaves the region and has only one predecessor, so the edge into it needs no
    /// moves.
    pub is_side_exit: bool,
    /// The block ends a stencil, and its exit is to the code that will be pasted after that.
    pub falls_through: bool,
}

impl Block {
    pub fn successors(&self) -> &[BlockId] {
        &self.edges
    }

    pub fn successors_mut(&mut self) -> &mut [BlockId] {
        &mut self.edges
    }

    pub fn set_successors(&mut self, successors: &[BlockId]) {
        self.edges = ByEdge::from_slice(successors);
    }

    /// The share of this block's runs that take the edge to successor number `edge`.
    pub fn share(&self, edge: usize) -> f32 {
        match (self.case_shares.get(edge), self.edges.len(), edge) {
            (Some(share), ..) => *share,
            (None, 2, 0) => self.first_share,
            (None, 2, _) => 1.0 - self.first_share,
            (None, count, _) => 1.0 / count as f32,
        }
    }

    pub fn likeliest_successor(&self) -> Option<BlockId> {
        let edges = (0..self.edges.len()).rev();
        edges.max_by(|a, b| self.share(*a).total_cmp(&self.share(*b))).map(|edge| self.edges[edge])
    }

    pub fn new_temp(&mut self, class: Class) -> Value {
        self.temps += 1;
        Value::temp(usize::from(self.temps - 1), class)
    }

    pub fn op_range(&self) -> Range<usize> {
        self.ops.start as usize..self.ops.end as usize
    }
}

detail_enum! {
    /// Which kind of operation set the host's flags. A host whose flags differ from Arm's reads
    /// each its own way.
    pub enum FlagsForm { Subtract, Add, Logic, Float }
}

/// A compare that gives the flags when it is run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlagsRecipe {
    /// Its operands are guest registers or constants. An absent one has been put aside in the
    /// thread's state.
    pub compare: Op,
}

/// Where the guest's flags are at a safepoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FlagsAt {
    /// In their home in memory. Dead flags are recorded as being here too.
    #[default]
    Home,
    Host(FlagsForm),
    Recomputed(FlagsRecipe),
}

/// A place from which a guest instruction can start again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Site {
    pub pc: GuestAddr,
    /// What the guest reads before writing, from this instruction up to the next site or the end of
    /// the block.
    pub reads: GuestSet,
    pub writes: GuestSet,
    pub flags: FlagsAt,
    /// Whether its access is of 16 bytes that must be atomic. No host promises that for a part of a
    /// wider access, so it is never packed.
    pub is_indivisible: bool,
}

#[derive(Clone, Default)]
pub struct Region {
    pub entry: GuestAddr,
    pub mode: Mode,
    /// Whether it is hot, so that a back end should take time to make its code small.
    pub is_hot: bool,
    /// Whether its code will be copied to many places, so that it must leave a hole for each of
    /// its addresses.
    pub is_stencil: bool,
    pub blocks: Vec<Block>,
    /// The reachable blocks in reverse postorder: only an edge that closes a loop goes backwards in
    /// it.
    pub order: Vec<BlockId>,
    pub ops: Vec<Op>,
    pub sites: Vec<Site>,
    pub(super) ints: Vec<u64>,
    pub(super) vectors: Vec<u128>,
}

impl Region {
    pub fn ops_of(&self, block: BlockId) -> &[Op] {
        &self.ops[self[block].op_range()]
    }

    pub fn terminator(&self, block: BlockId) -> &Op {
        &self.ops[self[block].ops.end as usize - 1]
    }

    /// Whether a block leaves the region without touching a register. Such side exits are common,
    /// so the passes handle them by a quicker path.
    pub fn only_leaves(&self, block: BlockId) -> bool {
        let is_marker = |op: &Op| {
            matches!(op.opcode, Opcode::Count | Opcode::SaveFlags | Opcode::SaveKnownFlags)
        };
        self.ops_of(block).split_last().is_some_and(|(last, rest)| {
            last.has(Effects::LEAVES) && !last.args[0].is_variable() && rest.iter().all(is_marker)
        })
    }

    /// Whether a pass may add a few more constants, which 16-bit operands must be able to name.
    pub(super) fn has_room_for_constants(&self) -> bool {
        self.ints.len().max(self.vectors.len()) < Value::POOL_LIMIT * 7 / 8
    }

    pub fn add_int(&mut self, bits: u64) -> Value {
        Value::small(bits as i64)
            .unwrap_or_else(|| Value::pooled(Constant::Int(bits), pool(&mut self.ints, bits)))
    }

    #[cfg(test)]
    pub fn add_address(&mut self, address: GuestAddr) -> Value {
        Value::pooled(Constant::Address(address), pool(&mut self.ints, address.0))
    }

    pub fn add_vector(&mut self, bits: u128) -> Value {
        Value::pooled(Constant::Vector(bits), pool(&mut self.vectors, bits))
    }

    #[inline]
    pub fn constant(&self, value: Value) -> Option<Constant> {
        match value.kind() {
            ValueKind::SmallInt(small) => Some(Constant::Int(small as u64)),
            ValueKind::PooledInt(index) => Some(Constant::Int(self.ints[index])),
            ValueKind::Address(index) => Some(Constant::Address(GuestAddr(self.ints[index]))),
            ValueKind::PooledVector(index) => Some(Constant::Vector(self.vectors[index])),
            ValueKind::Guest(_) | ValueKind::Temp(_) | ValueKind::Local(_) | ValueKind::None => {
                None
            }
        }
    }

    /// The value of an integer constant that is the same wherever the image lies.
    pub fn int(&self, value: Value) -> Option<u64> {
        match value.kind() {
            ValueKind::SmallInt(small) => Some(small as u64),
            ValueKind::PooledInt(index) => Some(self.ints[index]),
            _ => None,
        }
    }

    /// The bits of a constant of either class that is the same wherever the image lies.
    pub fn number(&self, value: Value) -> Option<u128> {
        let constant = self.constant(value)?;
        (!matches!(constant, Constant::Address(_))).then(|| constant.bits())
    }

    /// The guest address that a constant branch target or return address stands for.
    pub fn target(&self, value: Value) -> Option<GuestAddr> {
        self.constant(value).map(|constant| GuestAddr(constant.bits() as u64))
    }
}

/// The index of a constant in a pool. Only the latest entries are searched, so it may be there
/// twice.
fn pool<T: Copy + PartialEq>(pool: &mut Vec<T>, constant: T) -> usize {
    const SEARCHED: usize = 32;
    let mut recent = pool.len().saturating_sub(SEARCHED)..pool.len();
    recent.find(|index| pool[*index] == constant).unwrap_or_else(|| {
        pool.push(constant);
        pool.len() - 1
    })
}

impl Index<BlockId> for Region {
    type Output = Block;

    fn index(&self, id: BlockId) -> &Block {
        &self.blocks[id.index()]
    }
}

impl IndexMut<BlockId> for Region {
    fn index_mut(&mut self, id: BlockId) -> &mut Block {
        &mut self.blocks[id.index()]
    }
}
