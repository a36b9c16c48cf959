//! The allocator's walk over a region: the placement that each block starts with, and the moves on
//! its edges.
//!
//! Blocks are visited in reverse postorder, so every forward edge into a block has been allocated
//! before the block is. It starts from the placement of its hottest predecessor, and a loop header
//! from a plan. Every other edge then gets the parallel move that makes it agree. So no choice can
//! be wrong, only slow, and the cost falls on the colder edges.

use super::allocation::BlockSteps;
use super::distance::{UNUSED, UseDistances};
use super::loops::{Facts, LoopPlanner};
use super::moves::ParallelMove;
use super::operation::Current;
use super::registers::Registers;
use super::state::Placement;
use super::{Allocation, HostReg, Location, Machine, Policy, RegMask, Snapshot, Step};
use crate::ir::{
    BlockId, Class, Edge, Effects, Graph, GuestReg, GuestSet, Liveness, NextUse, Op, Opcode, Region,
};

/// Holds only buffers, which are reused from one region to the next.
#[derive(Default)]
pub struct Allocator {
    registers: Registers,
    distances: UseDistances,
    loops: LoopPlanner,
    moves: ParallelMove,
    /// The placement at each block's start and end. The start is recorded only for a block that has
    /// several predecessors.
    entries: Vec<Placement>,
    exits: Vec<Placement>,
}

/// Whether a join had best start with the convention's placement, because it is about to need that
/// anyway. If it started with its hottest predecessor's, the other edges might store the residents
/// only for the exit to load them again.
fn is_epilogue(facts: Facts, block: BlockId, hottest: &Placement) -> bool {
    const MOST_OPS: usize = 16;
    let (ops, others) = (facts.region.ops_of(block), hottest.held - facts.convention.residents());
    let would_reload = |op: &Op| op.args.iter().any(|arg| !(arg.guest_set() & others).is_empty());
    facts.region[block].successors().is_empty()
        && ops.len() <= MOST_OPS
        && !ops.iter().any(would_reload)
}

impl Allocator {
    pub fn allocation(&self) -> &Allocation {
        &self.registers.output
    }

    pub fn allocate(
        &mut self,
        region: &Region,
        graph: &Graph,
        liveness: &Liveness,
        machine: &impl Machine,
        policy: Policy,
    ) -> &mut Allocation {
        let facts = Facts { region, graph, liveness, convention: machine.convention() };
        self.reset(facts, policy);
        for &block in &region.order {
            self.enter(facts, machine, block);
            let start = self.registers.output.steps.len() as u32;
            if region.only_leaves(block) {
                self.allocate_side_exit(facts, machine, block);
            } else {
                self.allocate_block(facts, machine, block);
            }
            let output = &mut self.registers.output;
            output.blocks[block.index()].body = start..output.steps.len() as u32;
            if !region[block].successors().is_empty() {
                self.exits[block.index()].clone_from(&self.registers.guests);
            }
            for (index, &successor) in region[block].successors().iter().enumerate() {
                if graph.position(successor) <= graph.position(block) {
                    self.connect(
                        facts,
                        machine,
                        Edge { from: block, index: index as u8 },
                        successor,
                    );
                }
            }
        }
        &mut self.registers.output
    }

    fn reset(&mut self, Facts { region, graph, liveness, convention }: Facts, policy: Policy) {
        let registers = &mut self.registers;
        (registers.policy, registers.allocatable) = (policy, convention.allocatable);
        registers.residents = convention.residents();
        registers.preferred = *convention.registers();
        let output = &mut registers.output;
        output.steps.clear();
        output.constants.clear();
        output.tallies.clear();
        output.blocks.clear();
        output.blocks.resize(region.blocks.len(), BlockSteps::default());
        output.snapshots.resize(region.sites.len(), Snapshot::EMPTY);
        if self.exits.len() < region.blocks.len() {
            self.entries.resize(region.blocks.len(), Placement::default());
            self.exits.resize(region.blocks.len(), Placement::default());
        }
        self.distances.compute(region, graph, liveness, convention.residents());
        self.loops.reset(region);
    }

    /// Chooses the placement that a block starts with, and connects the edges seen so far to it.
    fn enter(&mut self, facts: Facts, machine: &impl Machine, block: BlockId) {
        let Facts { region, graph, liveness, .. } = facts;
        let edges = graph.forward_edges(block);
        let hottest =
            edges.iter().max_by(|a, b| a.frequency(region).total_cmp(&b.frequency(region)));
        let arriving =
            hottest.map_or(&facts.convention.placement, |edge| &self.exits[edge.from.index()]);
        self.registers.guests.clone_from(arriving);
        self.registers.guests.forget(!liveness.live_in(block));
        // The cases of a switch may have several edges, which all bring the same placement.
        if graph.incoming(block).iter().all(|edge| edge.from == edges[0].from) {
            return;
        }
        if self.registers.policy == Policy::BlockLocal {
            self.registers.guests = Placement::default();
        } else if graph.is_loop_header(block) {
            let distances = self.distances.at_entry(block);
            let plan = self.loops.plan(facts, block, &self.registers.guests, distances);
            self.registers.preferred = *facts.convention.registers();
            for (guest, reg) in plan.pairs(GuestSet::ALL) {
                self.registers.preferred[guest.index()] = Some(reg);
            }
            self.registers.guests = plan;
        } else if is_epilogue(facts, block, &self.registers.guests) {
            self.registers.guests.clone_from(&facts.convention.placement);
            self.registers.guests.forget(!liveness.live_in(block));
        } else {
            self.reconcile(region, edges, block);
        }
        self.entries[block.index()].clone_from(&self.registers.guests);
        for edge in edges {
            self.connect(facts, machine, *edge, block);
        }
    }

    /// At a join, adjusts the placement that was taken from the hottest predecessor, so that the
    /// other edges do not load values that go unused, or store values that stay in registers.
    fn reconcile(&mut self, region: &Region, edges: &[Edge], block: BlockId) {
        let (mut always_held, mut ever_dirty) = (GuestSet::ALL, GuestSet::EMPTY);
        for exit in edges.iter().map(|edge| &self.exits[edge.from.index()]) {
            always_held &= exit.held;
            ever_dirty |= exit.dirty;
        }
        let (registers, distances) = (&mut self.registers, self.distances.at_entry(block));
        let optional = (registers.guests.held | registers.guests.lazy) - always_held;
        let overwritten = self.distances.overwritten(block);
        // Keeping a value that nothing reads trades the stores on some edges for loads on others.
        let saves_stores = |guest: GuestReg| {
            let saving = |edge: &Edge| {
                let exit = &self.exits[edge.from.index()];
                let (is_dirty, is_held) = (exit.dirty.contains(guest), exit.held.contains(guest));
                edge.frequency(region) * (f32::from(is_dirty) - f32::from(!is_held))
            };
            overwritten.contains(guest) && edges.iter().map(saving).sum::<f32>() > 0.0
        };
        let is_useless =
            |guest: &GuestReg| distances[guest.index()] == UNUSED && !saves_stores(*guest);
        registers.guests.forget(optional.iter().filter(is_useless).collect());
        let mut free = registers.allocatable - registers.guests.occupied();
        for guest in registers.guests.lazy.iter() {
            match registers
                .pick(free & RegMask::of_class(guest.class()), registers.preferred[guest.index()])
            {
                Some(reg) => {
                    registers.guests.hold(guest, reg);
                    free.remove(reg);
                }
                None => registers.guests.forget(GuestSet::of(guest)),
            }
        }
        let guests = &mut registers.guests;
        guests.dirty |= guests.held & (guests.anchored | overwritten) & ever_dirty;
    }

    fn connect(&mut self, facts: Facts, machine: &impl Machine, edge: Edge, to: BlockId) {
        let from = &self.exits[edge.from.index()];
        self.moves.add_transition(from, &self.entries[to.index()], facts.liveness.live_in(to));
        if self.moves.is_empty() {
            return;
        }
        let (start, occupied) = (self.registers.output.steps.len() as u32, from.occupied());
        self.resolve_moves(facts, machine, occupied);
        let output = &mut self.registers.output;
        let (edges, index) = (&mut output.blocks[edge.from.index()].edges, usize::from(edge.index));
        edges.resize(edges.len().max(index + 1), 0..0);
        edges[index] = start..output.steps.len() as u32;
    }

    fn resolve_moves(
        &mut self,
        Facts { region, convention, .. }: Facts,
        machine: &impl Machine,
        occupied: RegMask,
    ) {
        let usable = convention.allocatable | RegMask::of(convention.branch_target);
        let stores_constant = |constant| machine.stores_constant(region, constant);
        self.moves.resolve(usable, occupied, stores_constant, &mut self.registers.output.steps);
    }

    fn allocate_block(&mut self, facts: Facts, machine: &impl Machine, block: BlockId) {
        let Facts { region, liveness, .. } = facts;
        self.registers.begin_block(
            &region[block],
            self.distances.at_entry(block),
            self.distances.at_exit(region, block),
        );
        self.registers.homebound = liveness.likely_live_out(region, block);
        let turns_again = |(edge, to): (usize, &BlockId)| {
            facts.graph.position(*to) <= facts.graph.position(block)
                && region[block].share(edge) > 0.5
        };
        self.registers.closes_loop = region[block].successors().iter().enumerate().any(turns_again);
        let ops = region.ops_of(block);
        for (position, (index, op)) in region[block].op_range().zip(ops).enumerate() {
            let life = liveness.op(index);
            if life.dead {
                continue;
            }
            if op.has(Effects::LEAVES) {
                self.leave(facts, machine, block);
                break;
            }
            if self.registers.policy == Policy::BlockLocal {
                self.send_guests_home(facts, machine);
            }
            self.registers.now = position as u32;
            let wish = if op.result.is_temp() {
                self.wish(region, machine, ops, op, life.result)
            } else {
                None
            };
            let current = Current { index: index as u32, op, life, wish };
            if op.opcode == Opcode::Move {
                self.registers.allocate_copy(&current);
            } else {
                self.registers.allocate(&current, &machine.constraints(region, op));
            }
        }
    }

    fn allocate_side_exit(&mut self, facts: Facts, machine: &impl Machine, block: BlockId) {
        let ops = facts.region[block].ops.clone();
        self.registers.output.steps.extend((ops.start..ops.end - 1).map(Step::bare));
        self.registers.occupied = self.registers.guests.occupied();
        self.leave(facts, machine, block);
    }

    /// The register that a temporary's next use will want it in, so that it can be computed there
    /// and need no move.
    fn wish(
        &self,
        region: &Region,
        machine: &impl Machine,
        ops: &[Op],
        op: &Op,
        next: NextUse,
    ) -> Option<HostReg> {
        let user = ops.get(usize::from(next.0)).filter(|user| !user.has(Effects::LEAVES))?;
        if user.opcode == Opcode::Move {
            return self.registers.preference(user.result);
        }
        let (index, reg) = machine.constraints(region, user).fixed_operand?;
        (user.args[usize::from(index)] == op.result).then_some(reg)
    }

    /// The `block-local` policy: no guest register stays in a host register from one operation to
    /// the next.
    fn send_guests_home(&mut self, facts: Facts, machine: &impl Machine) {
        self.moves.add_transition(&self.registers.guests, &Placement::default(), GuestSet::ALL);
        self.resolve_moves(facts, machine, self.registers.occupied);
        self.registers.release_guests(GuestSet::ALL);
        self.registers.leftovers = RegMask::EMPTY;
    }

    fn leave(&mut self, facts: Facts, machine: &impl Machine, block: BlockId) {
        let (index, op) = (facts.region[block].ops.end - 1, facts.region.terminator(block));
        let mut args = op.args.map(|arg| self.registers.location(arg));
        if op.args[0].is_variable() {
            let target = Location::Reg(facts.convention.branch_target);
            self.moves.add(Class::Int, target, std::mem::replace(&mut args[0], target));
        }
        self.moves.add_transition(
            &self.registers.guests,
            &facts.convention.placement,
            facts.liveness.live_out(block),
        );
        self.resolve_moves(facts, machine, self.registers.occupied);
        self.registers.output.steps.push(Step::Op { index, result: Location::None, args });
        if op.opcode == Opcode::Call {
            // The call leaves the convention's placement, but an enclosing loop's anchors still
            // hold.
            let guests = &mut self.registers.guests;
            let (anchored, claimed) =
                (guests.anchored, guests.claimed | facts.convention.placement.claimed);
            guests.clone_from(&facts.convention.placement);
            (guests.anchored, guests.claimed) = (anchored | guests.held, claimed);
        }
    }
}
