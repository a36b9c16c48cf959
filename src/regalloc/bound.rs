//! The least traffic to memory that any allocator could have in a region, under the convention.
//!
//! The region is unrolled into one long trace that takes each edge as often as the profile says.
//! An allocator that knows the whole trace need obey no joins and no constraints, so it does at
//! least as well as a real one.
//!
//! A value costs no fill if it stays in a register from one use to the next, and no spill if it
//! stays in one for all its life. Either way the task is to keep as many intervals as the registers
//! can hold, which Belady's rule does best: drop the one that ends last. The two least counts are
//! found apart, so no single allocation may reach both.

use rustc_hash::FxHashMap;

use super::traffic::Traffic;
use super::{Convention, RegMask};
use crate::ir::{BlockId, Class, Effects, GuestSet, Liveness, Op, Opcode, Region, Value};

/// The length of the trace, for each operation of the region.
const TRACE_PER_OP: usize = 64;

/// A position in the trace, counted in operations.
type Time = usize;

#[derive(Clone, Copy)]
struct Interval {
    start: Time,
    end: Time,
    class: Class,
    /// The block that pays if the value does not stay in a register.
    payer: BlockId,
}

/// One value, however many variables are copies of it.
struct Life {
    whole: Interval,
    /// Whether it is or must be in memory anyway, so that leaving a register adds no spill.
    is_stored: bool,
    /// Whether an operation has yet had it in a register.
    is_touched: bool,
}

struct Trace<'a> {
    convention: &'a Convention,
    now: Time,
    block: BlockId,
    lives: Vec<Life>,
    /// The life of each variable. A constant has `None`, since it can be made again.
    variables: FxHashMap<Value, Option<usize>>,
    /// The guest registers that have been set since the convention last held, and by which block.
    setters: FxHashMap<Value, BlockId>,
    /// From each use of a value to the next.
    gaps: Vec<Interval>,
    by_block: Vec<Traffic>,
}

/// For each block, the mean of one run.
pub fn least_traffic(
    region: &Region,
    liveness: &Liveness,
    convention: &Convention,
) -> Vec<Traffic> {
    let mut trace = Trace {
        convention,
        now: 0,
        block: BlockId::ENTRY,
        lives: Vec::new(),
        variables: FxHashMap::default(),
        setters: FxHashMap::default(),
        gaps: Vec::new(),
        by_block: vec![Traffic::default(); region.blocks.len()],
    };
    let mut runs = vec![0.0; region.blocks.len()];
    let mut credits = Vec::from_iter(region.blocks.iter().map(|b| vec![0.0; b.successors().len()]));
    trace.take_up_convention();
    while trace.now < TRACE_PER_OP * region.ops.len() {
        let block = &region[trace.block];
        runs[trace.block.index()] += 1.0;
        for index in block.op_range().filter(|index| !liveness.op(*index).dead) {
            trace.run(&region.ops[index], !block.dead_after);
        }
        // Each edge earns its share on every run, and the one that is owed most is taken.
        let credits = &mut credits[trace.block.index()];
        credits.iter_mut().enumerate().for_each(|(edge, credit)| *credit += block.share(edge));
        let taken = (0..credits.len()).max_by(|a, b| f32::total_cmp(&credits[*a], &credits[*b]));
        taken.inspect(|edge| credits[*edge] -= 1.0);
        trace.block = taken.map_or(BlockId::ENTRY, |edge| block.successors()[edge]);
    }
    let mean = |(sum, runs): (Traffic, f32)| Traffic {
        spills: sum.spills / runs.max(1.0),
        fills: sum.fills / runs.max(1.0),
    };
    trace.finish().into_iter().zip(runs).map(mean).collect()
}

impl Trace<'_> {
    fn run(&mut self, op: &Op, needed_outside: GuestSet) {
        self.now += 1;
        if op.opcode == Opcode::Move {
            let life = self.life_of(op.args[0]);
            return self.set(op.result, life);
        }
        op.args.into_iter().for_each(|arg| self.read(arg));
        if op.has(Effects::LEAVES) {
            self.leave(needed_outside);
        } else if !op.result.is_none() {
            let life = self.begin_life(op.result.class(), true);
            self.set(op.result, Some(life));
        }
    }

    fn begin_life(&mut self, class: Class, is_in_register: bool) -> usize {
        let whole = Interval { start: self.now, end: self.now, class, payer: self.block };
        self.lives.push(Life { whole, is_stored: !is_in_register, is_touched: is_in_register });
        self.lives.len() - 1
    }

    /// A variable that the trace has not set is in its home.
    fn life_of(&mut self, value: Value) -> Option<usize> {
        if value.is_none() || value.is_constant() {
            return None;
        }
        self.variables.get(&value).copied().unwrap_or_else(|| {
            let life = Some(self.begin_life(value.class(), false));
            self.variables.insert(value, life);
            life
        })
    }

    fn set(&mut self, variable: Value, life: Option<usize>) {
        self.variables.insert(variable, life);
        self.setters.insert(variable, self.block);
    }

    fn read(&mut self, value: Value) {
        let Some(life) = self.life_of(value) else { return };
        let life = &mut self.lives[life];
        let last_use = std::mem::replace(&mut life.whole.end, self.now);
        if std::mem::replace(&mut life.is_touched, true) {
            self.gaps.push(Interval { start: last_use, payer: self.block, ..life.whole });
        } else {
            self.by_block[self.block.index()].fills += 1.0;
        }
    }

    fn leave(&mut self, needed: GuestSet) {
        let residents = self.convention.residents();
        (needed & residents).iter().for_each(|guest| self.read(Value::guest(guest)));
        for value in (needed - residents).iter().map(Value::guest) {
            if let Some(setter) = self.setters.get(&value) {
                self.by_block[setter.index()].spills += 1.0;
                self.variables[&value].inspect(|life| self.lives[*life].is_stored = true);
            }
        }
        self.take_up_convention();
    }

    fn take_up_convention(&mut self) {
        self.variables.clear();
        self.setters.clear();
        for guest in self.convention.residents().iter() {
            let life = self.begin_life(guest.class(), true);
            self.variables.insert(Value::guest(guest), Some(life));
        }
    }

    fn finish(mut self) -> Vec<Traffic> {
        let unstored = self.lives.iter().filter(|life| !life.is_stored);
        for payer in dropped(unstored.map(|life| life.whole).collect(), self.convention) {
            self.by_block[payer.index()].spills += 1.0;
        }
        for payer in dropped(self.gaps, self.convention) {
            self.by_block[payer.index()].fills += 1.0;
        }
        self.by_block
    }
}

/// Who pays for each of the fewest intervals that must go, for the rest to fit the registers.
fn dropped(mut intervals: Vec<Interval>, convention: &Convention) -> Vec<BlockId> {
    intervals.retain(|interval| interval.start < interval.end);
    intervals.sort_by_key(|interval| interval.start);
    let (mut kept, mut payers) = ([Vec::<Interval>::new(), Vec::new()], Vec::new());
    for interval in intervals {
        let kept = &mut kept[interval.class as usize];
        kept.retain(|earlier| earlier.end > interval.start);
        kept.insert(kept.partition_point(|other| other.end <= interval.end), interval);
        if kept.len() > (convention.allocatable & RegMask::of_class(interval.class)).len() {
            payers.extend(kept.pop().map(|last| last.payer));
        }
    }
    payers
}
