//! Chooses the guest registers that a loop keeps in host registers, so that its back edge normally
//! moves nothing.
//!
//! A single forward pass meets a loop's header before its body. So this looks ahead: it weighs each
//! register by its uses on one turn, measures the peak register pressure, and keeps the heaviest
//! registers that still leave room for the loop's temporaries.

use super::distance::{Distances, UNUSED};
use super::state::Placement;
use super::{Convention, RegMask};
use crate::ir::{
    BlockId, Class, Effects, Graph, GuestReg, GuestSet, Liveness, NextUse, Region, Value,
};

/// A block or a register counts as part of a loop's work if it comes up in at least this share of
/// its turns.
const REGULAR: f32 = 0.1;
/// What a store counts for, beside a use. Nothing waits for a store.
const UNREAD_WEIGHT: f32 = 0.5;

/// What a loop does with the guest registers.
struct Demand {
    /// How often each register is used on one turn of the loop.
    weights: [f32; GuestReg::COUNT],
    written: GuestSet,
    /// How many calls one turn makes.
    calls: f32,
}

#[derive(Default)]
pub struct LoopPlanner {
    body: Vec<BlockId>,
    /// For each block, the latest loop header in whose body it was found.
    seen_for: Vec<BlockId>,
    ranking: Vec<GuestReg>,
}

/// The analyses of the region being allocated.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub region: &'a Region,
    pub graph: &'a Graph,
    pub liveness: &'a Liveness,
    pub convention: &'a Convention,
}

impl LoopPlanner {
    pub fn reset(&mut self, region: &Region) {
        self.seen_for.clear();
        self.seen_for.resize(region.blocks.len(), BlockId::ENTRY);
    }

    /// The placement at a loop header, given the one that most often arrives from outside.
    pub fn plan(
        &mut self,
        facts: Facts,
        header: BlockId,
        arriving: &Placement,
        distances: &Distances,
    ) -> Placement {
        self.find_body(facts.graph, header);
        let mut demand = self.measure(facts, header);
        let residents = facts.convention.residents();
        let live = facts.liveness.live_in(header);
        let used: GuestSet =
            GuestSet::ALL.iter().filter(|guest| demand.weights[guest.index()] >= REGULAR).collect();
        let turns = facts.region[header].frequency / facts.graph.entries(facts.region, header);
        let mut wanted = live & used;
        // A value that each turn overwrites unread is live only for the exits and the safepoints.
        // Keeping it saves one store for each turn, and may cost a load before the loop.
        for guest in wanted.iter().filter(|guest| distances[guest.index()] == UNUSED) {
            let weight = &mut demand.weights[guest.index()];
            *weight = weight.min(1.0) * UNREAD_WEIGHT;
            if *weight * turns < 1.0 && !arriving.held.contains(guest) {
                wanted.remove(guest);
            }
        }

        let mut chosen = GuestSet::EMPTY;
        let mut crowded = if demand.calls >= REGULAR { GuestSet::ALL } else { GuestSet::EMPTY };
        for class in [Class::Int, Class::Vector] {
            let members = GuestSet::of_class(class);
            let supply = (facts.convention.allocatable & RegMask::of_class(class)).len();
            let pressure = self.peak_pressure(facts, header, used & members, class);
            let wanted = wanted & members;
            // A loop with too many values needs one more register, to load and store those that
            // stay in memory.
            let excess = if pressure > supply { pressure + 1 - supply } else { 0 };
            if excess > 0 {
                crowded |= members;
            }
            let kept = if demand.calls >= 0.5 {
                wanted & residents
            } else {
                self.heaviest(
                    wanted,
                    &demand,
                    wanted.len().saturating_sub(excess).max(supply / 2).min(supply),
                )
            };
            // Registers that are live through the loop but unused in it stay in host registers if
            // there is room, the convention's residents first.
            let passing = (arriving.held & live & members) - used;
            // One register is left for constants, which the pressure does not count.
            let room = supply.saturating_sub(pressure.max(kept.len()) + 1);
            chosen |= kept
                | (passing & residents)
                    .iter()
                    .chain((passing - residents).iter())
                    .take(room)
                    .collect();
        }

        let mut placement = assign_registers(facts.convention, chosen, used, arriving);
        // A value that may be evicted on each turn is stored once before the loop, unless the loop
        // changes it.
        let unchanged_dirty = arriving.dirty - crowded;
        let after_calls = if demand.calls > 0.0 { residents } else { GuestSet::EMPTY };
        placement.dirty = chosen & (demand.written | unchanged_dirty | after_calls);
        placement
    }

    /// Collects the blocks that reach a back edge without passing the header.
    fn find_body(&mut self, graph: &Graph, header: BlockId) {
        self.body.clear();
        self.body.push(header);
        self.seen_for[header.index()] = header;
        let mut next = 0;
        while let Some(&block) = self.body.get(next) {
            for edge in graph.edges_within(header, block) {
                let is_inside = graph.position(edge.from) > graph.position(header);
                if is_inside
                    && std::mem::replace(&mut self.seen_for[edge.from.index()], header) != header
                {
                    self.body.push(edge.from);
                }
            }
            next += 1;
        }
    }

    fn runs_per_turn(region: &Region, header: BlockId, block: BlockId) -> f32 {
        region[block].frequency / region[header].frequency.max(f32::MIN_POSITIVE)
    }

    fn measure(&self, Facts { region, convention, .. }: Facts, header: BlockId) -> Demand {
        let mut demand =
            Demand { weights: [0.0; GuestReg::COUNT], written: GuestSet::EMPTY, calls: 0.0 };
        for &block in &self.body {
            let runs = Self::runs_per_turn(region, header, block);
            demand.written |= region[block].writes;
            for op in region.ops_of(block) {
                for guest in op.args.iter().chain([&op.result]).filter_map(|value| value.as_guest())
                {
                    demand.weights[guest.index()] += runs;
                }
            }
            if region.terminator(block).has(Effects::LEAVES) {
                demand.calls += runs;
            }
        }
        for guest in convention.residents().iter() {
            demand.weights[guest.index()] += demand.calls;
        }
        demand
    }

    /// The most values of one class that the loop's regular blocks need at once, of `used` and of
    /// temporaries.
    fn peak_pressure(&self, facts: Facts, header: BlockId, used: GuestSet, class: Class) -> usize {
        let Facts { region, liveness, .. } = facts;
        let regular = self
            .body
            .iter()
            .filter(|block| Self::runs_per_turn(region, header, **block) >= REGULAR);
        let mut peak = (liveness.live_in(header) & used).len();
        for &block in regular {
            let mut temps = 0usize;
            for index in region[block].op_range() {
                let (op, life) = (&region.ops[index], liveness.op(index));
                let is_temp = |value: Value| value.is_temp() && value.class() == class;
                if life.dead || op.has(Effects::LEAVES) {
                    continue;
                }
                let ending = op
                    .args
                    .iter()
                    .zip(life.args)
                    .filter(|(arg, next)| is_temp(**arg) && *next == NextUse::NEVER);
                temps = temps.saturating_sub(ending.count()) + usize::from(is_temp(op.result));
                peak = peak.max((life.live_after & used).len() + temps);
            }
        }
        peak
    }

    fn heaviest(&mut self, among: GuestSet, demand: &Demand, count: usize) -> GuestSet {
        self.ranking.clear();
        self.ranking.extend(among.iter());
        self.ranking.sort_unstable_by(|a, b| {
            demand.weights[b.index()].total_cmp(&demand.weights[a.index()])
        });
        self.ranking.iter().copied().take(count).collect()
    }
}

/// Gives each chosen guest register a host register. A resident of the convention gets its own. Any
/// other stays where it arrives if it can, but avoids the register of a resident that the loop
/// uses.
fn assign_registers(
    convention: &Convention,
    chosen: GuestSet,
    used: GuestSet,
    arriving: &Placement,
) -> Placement {
    let mut placement = Placement::default();
    let mut free = convention.allocatable;
    let (mut all_claims, mut active_claims) = (RegMask::EMPTY, RegMask::EMPTY);
    for (guest, reg) in convention.pairs() {
        all_claims.insert(reg);
        if chosen.contains(guest) {
            placement.hold(guest, reg);
            free.remove(reg);
        } else if used.contains(guest) {
            active_claims.insert(reg);
        }
    }
    for (guest, reg) in arriving.pairs(chosen - placement.held) {
        if (free - active_claims).contains(reg) {
            placement.hold(guest, reg);
            free.remove(reg);
        }
    }
    for guest in (chosen - placement.held).iter() {
        let candidates = free & RegMask::of_class(guest.class());
        if let Some(reg) = (candidates - all_claims)
            .first()
            .or((candidates - active_claims).first())
            .or(candidates.first())
        {
            placement.hold(guest, reg);
            free.remove(reg);
        }
    }
    placement.anchored = placement.held | convention.residents();
    placement.claimed = placement.occupied() | active_claims;
    placement
}
