//! Which values are needed where, and when next. The same backward pass finds dead code.
//!
//! Folding can remove the IR's last use of a register that the guest's instructions still read.
//! After a fault those instructions may run again unfolded, so a safepoint needs all that *they*
//! read. The pass therefore carries two sets: what the guest's code needs, and what the IR needs.
//! At each safepoint the first joins the second.

use crate::ir::{BlockId, Effects, GuestReg, GuestSet, Region, Value};

const fn between(first: GuestReg, last: GuestReg) -> u64 {
    (GuestSet::of(last).0 << 1) - GuestSet::of(first).0
}

/// The index, within its block, of the next operation that reads a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NextUse(pub u16);

impl NextUse {
    /// No operation reads it again. A safepoint may still need it.
    pub const NEVER: Self = Self(u16::MAX);
    /// Nothing in this block reads it again, but a later block may.
    pub const BEYOND: Self = Self(u16::MAX - 1);
}

#[derive(Clone, Copy, Debug)]
pub struct OpLife {
    pub dead: bool,
    pub live_after: GuestSet,
    pub args: [NextUse; 3],
    pub result: NextUse,
}

impl OpLife {
    const MARKER: Self = Self {
        dead: false,
        live_after: GuestSet::ALL,
        args: [NextUse::NEVER; 3],
        result: NextUse::NEVER,
    };
}

#[derive(Clone)]
struct BlockLife {
    live_in: GuestSet,
    live_out: GuestSet,
    /// Whether some path from the block leaves the region.
    has_way_out: bool,
    is_visited: bool,
    first_uses: [NextUse; GuestReg::COUNT],
}

#[derive(Default)]
pub struct Liveness {
    blocks: Vec<BlockLife>,
    ops: Vec<OpLife>,
    next: Vec<NextUse>,
}

impl Liveness {
    /// What a signal's handler may need even if it is dead: sp, and the registers that a call
    /// preserves. Handlers find their stack, frames and thread in these, and one that throws hands
    /// them all to a landing pad that no branch leads to.
    pub const WATCHED: GuestSet = GuestSet(
        GuestSet::of(GuestReg::SP).0
            | between(GuestReg::x(19), GuestReg::x(29))
            | between(GuestReg::v(8), GuestReg::v(15)),
    );

    pub fn compute(&mut self, region: &Region) {
        let unread = [NextUse::BEYOND; GuestReg::COUNT];
        let empty = BlockLife {
            live_in: GuestSet::EMPTY,
            live_out: GuestSet::EMPTY,
            has_way_out: false,
            is_visited: false,
            first_uses: unread,
        };
        self.blocks.clear();
        self.blocks.resize(region.blocks.len(), empty);
        while self.propagate(region, false) {}
        // Only a signal ends a loop that has no way out, and its handler may read any register.
        if region.order.iter().any(|block| !self.blocks[block.index()].has_way_out) {
            while self.propagate(region, true) {}
        }
        self.ops.resize(region.ops.len(), OpLife::MARKER);
        for &block in &region.order {
            self.sweep(region, block);
        }
    }

    pub fn live_in(&self, block: BlockId) -> GuestSet {
        self.blocks[block.index()].live_in
    }

    pub fn live_out(&self, block: BlockId) -> GuestSet {
        self.blocks[block.index()].live_out
    }

    /// The registers that are live on the likelier edge of a two-way branch. A call needs more than
    /// its successor does, and no one case stands for a switch, so those give all that is live out.
    pub fn likely_live_out(&self, region: &Region, id: BlockId) -> GuestSet {
        match region[id].likeliest_successor() {
            Some(next) if region[id].successors().len() == 2 => self.live_in(next),
            _ => self.live_out(id),
        }
    }

    pub fn first_uses(&self, block: BlockId) -> &[NextUse; GuestReg::COUNT] {
        &self.blocks[block.index()].first_uses
    }

    pub fn op(&self, index: usize) -> &OpLife {
        &self.ops[index]
    }

    /// One round of the data flow between blocks. Returns whether another is needed.
    fn propagate(&mut self, region: &Region, endless_needs_all: bool) -> bool {
        let (mut changed, mut has_loops) = (false, false);
        self.blocks.iter_mut().for_each(|life| life.is_visited = false);
        for &id in region.order.iter().rev() {
            let block = &region[id];
            let leaves = region.terminator(id).has(Effects::LEAVES);
            let has_way_out = leaves
                || block.successors().iter().any(|next| self.blocks[next.index()].has_way_out);
            let live_out = if leaves {
                !block.dead_after | Self::WATCHED
            } else if endless_needs_all && !has_way_out {
                GuestSet::ALL
            } else {
                block
                    .successors()
                    .iter()
                    .fold(GuestSet::EMPTY, |live, next| live | self.live_in(*next))
            };
            has_loops |=
                block.successors().iter().any(|next| !self.blocks[next.index()].is_visited);
            let life = &mut self.blocks[id.index()];
            life.is_visited = true;
            let live_in = block.reads | Self::WATCHED | (live_out - block.writes);
            changed |= live_in != life.live_in || has_way_out != life.has_way_out;
            (life.live_in, life.live_out, life.has_way_out) = (live_in, live_out, has_way_out);
        }
        changed && has_loops
    }

    fn sweep(&mut self, region: &Region, block: BlockId) {
        if region.only_leaves(block) {
            return self.ops[region[block].op_range()].fill(OpLife::MARKER);
        }
        let life = &mut self.blocks[block.index()];
        let (mut needed, mut guest_needs) = (life.live_out, life.live_out);
        let next = &mut self.next;
        next.clear();
        next.extend_from_slice(&life.first_uses);
        next.resize(GuestReg::COUNT + 2 * usize::from(region[block].temps), NextUse::NEVER);
        let next_of = |next: &[NextUse], value: Value| {
            next.get(value.variable_index()).copied().unwrap_or(NextUse::NEVER)
        };

        let lives = &mut self.ops[region[block].op_range()];
        for (position, (op, life)) in region.ops_of(block).iter().zip(lives).enumerate().rev() {
            let result = next_of(next, op.result);
            let is_used =
                op.result.as_guest().map_or(result != NextUse::NEVER, |reg| needed.contains(reg));
            let effects =
                Effects::KEEP | Effects::SAFEPOINT | Effects::CONTROL | Effects::WRITES_FLAGS;
            life.dead = !is_used && !op.result.is_local() && !op.has(effects);
            if life.dead {
                continue;
            }
            if let Some(reg) = op.result.as_guest() {
                next[reg.index()] = NextUse::NEVER;
            }
            (life.live_after, life.result, life.args) =
                (needed, result, op.args.map(|arg| next_of(next, arg)));
            needed -= op.result.guest_set();
            for arg in op.args.iter().filter(|arg| arg.is_variable()) {
                next[arg.variable_index()] = NextUse(position as u16);
                needed |= arg.guest_set();
            }
            if op.has(Effects::SAFEPOINT) {
                let site = &region.sites[op.site()];
                guest_needs = site.reads | Self::WATCHED | (guest_needs - site.writes);
                needed |= guest_needs;
            }
        }
        life.first_uses.copy_from_slice(&next[..GuestReg::COUNT]);
    }
}
