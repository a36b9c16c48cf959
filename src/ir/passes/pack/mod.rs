//! Packs like operations on 128 bits into operations on two or four granules.
//!
//! This is superword-level parallelism, after Larsen and Amarasinghe. The granules of a scalable
//! vector, the accumulators of an unrolled kernel and the two halves of a widening operation all
//! do the same work on different data, which a wider host register can do at once.
//!
//! The difficulty is that the members of a pack lie apart, often with a load between them. At that
//! load's safepoint one member would be done and the other not, and no register holds that state.
//! So a block is cut into [segments], and each packed segment is a transaction. It computes in
//! temporaries, and *commits* to the guest's registers only after its last safepoint. Until then
//! the guest's state is that of the segment's start, and its safepoints are *speculative*: they
//! name that start. If one faults, the engine translates the code again without this pass and goes
//! on from there, so the guest sees only the exact fault of ordinary code.
//!
//! The same rollback serves NaNs. Arithmetic in a packed segment is the host's own, and
//! [a few checks](checks) before the commit fault if it has met a value that Arm treats otherwise.

mod checks;
mod dataflow;
mod packs;
mod schedule;
mod segments;
#[cfg(test)]
mod tests;

use self::checks::Checks;
use self::dataflow::{Dataflow, Group, Held, Place};
use self::packs::{Packs, Search, find_seeds};
use self::schedule::Schedule;
use self::segments::{Segment, Segments, Start};
use crate::ir::{
    BlockId, Effects, Family, GuestSet, Liveness, Op, Opcode, Region, Site, Type, Value, ValueKind,
    granules,
};

/// A block with fewer packable computations than this is not looked at.
const LEAST_OPS: usize = 4;
/// A packed segment must cost at most this share of the original, since the estimate is rough.
const MOST_COST: f32 = 0.88;
/// How many seeds a segment may try. Each takes a pass over the segment.
const MOST_TRIALS: usize = 24;
/// A block must never need more temporaries at once, since the allocator has only so many slots.
const MOST_LIVE_TEMPS: usize = 112;

/// What the pass must know of a host that has wide registers.
pub trait WideHost {
    /// How many copies of an operation the host can do at once.
    fn most_granules(&self, op: &Op) -> u32;

    /// The cost of an operation of any width, in halves of a simple instruction.
    fn cost(&self, op: &Op) -> u32;
}

/// Holds only buffers, which are reused from one region to the next.
#[derive(Default)]
pub struct Pack {
    segments: Segments,
    dataflow: Dataflow,
    packs: Packs,
    seeds: Vec<Group>,
    search: Search,
    schedule: Schedule,
    best: Schedule,
    checks: Checks,
    held: Held,
    /// The new operations of the block.
    output: Vec<Op>,
}

/// Which of its group of four granules a load or a store of one has.
fn place_in_group(op: &Op) -> Option<usize> {
    op.granule().map(|index| index as usize % granules::TOGETHER)
}

fn is_candidate(ops: &[Op], host: &dyn WideHost) -> bool {
    let counts = |op: &&Op| match op.opcode.family() {
        Family::Vector | Family::Float => host.most_granules(op) > 1,
        _ => place_in_group(op).is_some_and(|place| place > 0),
    };
    ops.iter().filter(counts).nth(LEAST_OPS - 1).is_some()
}

impl Pack {
    /// Leaves `liveness` out of date. With `is_exact`, every safepoint must show the flags.
    pub fn run(
        &mut self,
        region: &mut Region,
        liveness: &mut Liveness,
        host: &dyn WideHost,
        is_exact: bool,
    ) {
        let mut has_liveness = false;
        for position in 0..region.order.len() {
            let block = region.order[position];
            if is_candidate(region.ops_of(block), host) {
                if !std::mem::replace(&mut has_liveness, true) {
                    liveness.compute(region);
                }
                self.segments.find(region, block, liveness, is_exact);
                self.pack_block(region, block, liveness, host);
            }
        }
    }

    fn pack_block(
        &mut self,
        region: &mut Region,
        block: BlockId,
        liveness: &Liveness,
        host: &dyn WideHost,
    ) {
        self.output.clear();
        self.held.clear();
        let (temps, sites, mut is_changed) = (region[block].temps, region.sites.len(), false);
        for number in 0..self.segments.list.len() {
            let segment = self.segments.list[number].clone();
            if segment.start != Start::Barrier
                && self.find_best(region, block, &segment, liveness, host)
            {
                self.adopt_best(region, block, &segment);
                is_changed = true;
            } else {
                for op in self.segments.ops(region, &segment) {
                    self.held.forget_after(op);
                    self.output.push(*op);
                }
            }
        }
        if is_changed && self.output_fits(region, block) {
            // What is left behind belongs to no block, and must mean nothing.
            let (old, start) = (region[block].op_range(), region.ops.len() as u32);
            region.ops[old].fill(Op::new(Opcode::Jump, Type::I64, [], ()));
            region.ops.extend_from_slice(&self.output);
            region[block].ops = start..region.ops.len() as u32;
        } else {
            region[block].temps = temps;
            region.sites.truncate(sites);
        }
    }

    /// Leaves a segment's cheapest packed form in `self.best`, and returns whether that pays.
    fn find_best(
        &mut self,
        region: &mut Region,
        block: BlockId,
        segment: &Segment,
        liveness: &Liveness,
        host: &dyn WideHost,
    ) -> bool {
        let packable = |op: &&Op| host.most_granules(op) > 1;
        if self.segments.ops(region, segment).filter(packable).nth(1).is_none()
            || !has_room(region, segment)
        {
            return false;
        }
        let original: u32 = self.segments.ops(region, segment).map(|op| host.cost(op)).sum();
        self.dataflow.build(region, &self.segments, segment, liveness, &self.held);
        let (mut least, mut pays) = ((original as f32 * MOST_COST) as u32 + 1, false);
        // Only long scalable vectors go in fours. Other code would spend the gain on joining them.
        let has_fours = region.ops_of(block).iter().any(|op| place_in_group(op) == Some(3));
        for granules in [4, 2].into_iter().skip(usize::from(!has_fours)) {
            if let Some(cost) = self.pack_in(granules, region[block].temps, host)
                && cost < least
                && self.schedule.ops.iter().any(|op| op.ty.is_wide())
            {
                (least, pays) = (cost, true);
                std::mem::swap(&mut self.best, &mut self.schedule);
            }
        }
        pays
    }

    /// Grows packs of this size from each seed, and keeps those that lower the cost. Leaves their
    /// code in `self.schedule`, and returns its cost.
    fn pack_in(&mut self, granules: usize, temps: u16, host: &dyn WideHost) -> Option<u32> {
        let Self { dataflow, packs, seeds, search, schedule, checks, .. } = self;
        let mut cost_of = |packs: &Packs| {
            schedule.make(dataflow, packs, temps)?;
            checks.insert(&mut schedule.ops);
            Some(schedule.cost(host))
        };
        packs.reset(dataflow, granules);
        search.grow(dataflow, packs, host, dataflow.scalable_groups(granules));
        let mut least = cost_of(packs).or_else(|| {
            packs.truncate(0);
            cost_of(packs)
        })?;
        // Seeds often share the cost of a broadcast, so the likely ones are first tried together.
        let likely = find_seeds(dataflow, host, granules, seeds);
        let trials = std::iter::once(&seeds[..likely]).chain(seeds.chunks(1));
        let mut left = MOST_TRIALS;
        for trial in trials {
            let before = packs.len();
            trial.iter().for_each(|seed| search.grow(dataflow, packs, host, [seed.clone()]));
            if packs.len() > before {
                match cost_of(packs).filter(|cost| *cost < least) {
                    Some(cost) => least = cost,
                    None => packs.truncate(before),
                }
                left -= 1;
            }
            if left == 0 {
                break;
            }
        }
        cost_of(packs)
    }

    /// Appends the best schedule to the output, with a new site for each of its safepoints.
    fn adopt_best(&mut self, region: &mut Region, block: BlockId, segment: &Segment) {
        let (whole, first_site) = (self.whole_site(region, block, segment), region.sites.len());
        for mut op in self.best.ops.iter().copied() {
            if op.has(Effects::SAFEPOINT) {
                // No state changes between the stores of a segment, so each keeps its own pc.
                let is_store = op.has(Effects::WRITES_MEMORY);
                let pc = if is_store { region.sites[op.site()].pc } else { whole.pc };
                op = op.at_site(region.sites.len(), !is_store || op.ty.is_wide());
                region.sites.push(Site { pc, writes: GuestSet::EMPTY, ..whole });
            }
            self.output.push(op);
        }
        if let Some(last) = region.sites[first_site..].last_mut() {
            last.writes = whole.writes;
        }
        self.segments.ops(region, segment).for_each(|op| self.held.forget_after(op));
        self.held.extend(&self.best.held);
        region[block].temps = self.best.temps;
    }

    /// The one site that would stand for all of a segment's.
    fn whole_site(&self, region: &Region, block: BlockId, segment: &Segment) -> Site {
        let mut own = self.segments.ops(region, segment).filter(|op| op.has(Effects::SAFEPOINT));
        let first = if segment.start == Start::Block {
            let before_site = |op: &&Op| op.opcode == Opcode::Poll || !op.has(Effects::SAFEPOINT);
            let written = region.ops_of(block).iter().take_while(before_site);
            let writes = written.fold(GuestSet::EMPTY, |set, op| set | op.result.guest_set());
            Site { pc: region[block].pc, reads: region[block].reads, writes, ..Site::default() }
        } else {
            own.next().map_or_else(Site::default, |op| region.sites[op.site()])
        };
        own.map(|op| region.sites[op.site()]).fold(first, |whole, next| Site {
            reads: whole.reads | (next.reads - whole.writes),
            writes: whole.writes | next.writes,
            ..whole
        })
    }

    /// Whether the new block never has too many temporaries at once.
    fn output_fits(&mut self, region: &Region, block: BlockId) -> bool {
        let is_live = &mut self.schedule.is_needed;
        is_live.clear();
        is_live.resize(region[block].temps.into(), false);
        let mut count = 0;
        self.output.iter().rev().all(|op| {
            count -= temp_number(op.result).map_or(0, |number| usize::from(is_live[number]));
            for number in op.args.into_iter().filter_map(temp_number) {
                count += usize::from(!std::mem::replace(&mut is_live[number], true));
            }
            count <= MOST_LIVE_TEMPS
        })
    }
}

/// Whether the 16-bit operands have room for a segment's new constants and sites.
fn has_room(region: &Region, segment: &Segment) -> bool {
    region.ints.len().max(region.sites.len()) + 2 * segment.range.len() < Value::POOL_LIMIT * 7 / 8
}

fn temp_number(value: Value) -> Option<usize> {
    if let ValueKind::Temp(number) = value.kind() { Some(number) } else { None }
}

fn written_place(op: &Op) -> Option<Place> {
    match op.opcode {
        Opcode::StoreGranule => Some(Place::Granule(op.detail)),
        _ => (!op.result.is_none()).then_some(Place::Value(op.result)),
    }
}
