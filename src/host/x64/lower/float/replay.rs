//! One NaN check for a run of arithmetic.
//!
//! x86 and Arm agree on whether a result is a NaN, but not on which NaN it is, and checking every
//! result would triple the cost of arithmetic. A NaN operand always gives a NaN result, though. So
//! a result that later arithmetic reads needs no check of its own, as long as nothing else can see
//! it first. A *run* lasts until an operation that could, such as an access that may fault, and
//! then checks only the results that no other covers. If one is a NaN, cold code restores the
//! inputs that the run overwrote, and replays the run with Arm's rules for NaNs.
//!
//! Copies and broadcasts do not end a run. They are *passengers*: the replay does them again, so
//! they pick up the corrected values.

use super::default_nans::{Witness, witnesses};
use super::{SECOND, THIRD};
use crate::host::context::Context;
use crate::host::x64::encode::{Label, Rm, Xmm};
use crate::host::x64::lower::operands::xmm;
use crate::host::x64::lower::{Emitter, Placed};
use crate::host::x64::registers::{SCRATCH, context_field, in_context};
use crate::ir::{Class, Family, Op, Opcode, Size, Type, Value};
use crate::regalloc::{Location, RegMask, Step};
use crate::softfloat::Fpcr;

/// Bounds the work that one NaN causes.
const LONGEST: usize = 16;

/// How many overwritten inputs a run can save for its replay.
const BACKUPS: usize = 6;

fn backup(index: usize) -> Rm {
    match index {
        0 => THIRD.into(),
        1 => SECOND.into(),
        _ => context_field!(scratch).offset(((index - 2) * size_of::<u128>()) as i32).into(),
    }
}

/// Arithmetic of one type, whose results are yet to be checked, and its passengers.
#[derive(Default)]
pub struct Run {
    members: [Option<Placed>; LONGEST],
    length: usize,
    /// The register that each backup was made of.
    saved: [Option<Xmm>; BACKUPS],
    /// Registers that were read, and still hold what they did before the run.
    inputs: RegMask,
    written: RegMask,
    unchecked: RegMask,
}

/// What a step does to a run that is open.
enum Effect {
    Ends,
    /// The step is either unrelated to the run, or joins it as it is lowered.
    Continues,
    Rides(Placed),
}

fn registers(locations: &[Location]) -> RegMask {
    let register = |location: &Location| match location {
        Location::Reg(reg) => Some(*reg),
        _ => None,
    };
    locations.iter().filter_map(register).collect()
}

impl Run {
    pub(super) fn is_open(&self) -> bool {
        self.length > 0
    }

    fn members(&self) -> impl Iterator<Item = &Placed> {
        self.members[..self.length].iter().flatten()
    }

    /// The first member is never a passenger.
    fn ty(&self) -> Option<Type> {
        self.members().next().map(|first| first.op.ty)
    }

    /// Whether the run could undo this operation, which stands in for the checks of `covered`.
    fn admits(&self, placed: &Placed, covered: RegMask) -> bool {
        let (reads, result) = (registers(&placed.args), registers(&[placed.result]));
        let needs_backup = !((self.inputs | (reads - self.written)) & result).is_empty();
        self.length < LONGEST
            && ((self.unchecked - covered) & result).is_empty()
            && (!needs_backup || self.saved.contains(&None))
    }

    fn reads(&self, location: Location) -> bool {
        self.members().any(|member| member.args.contains(&location))
    }

    fn effect_of_copy(&self, class: Class, to: Location, from: Location) -> Effect {
        // The check and the replay both change rax, which is about to hold a branch's target.
        if to == Location::Reg(SCRATCH.into()) {
            return Effect::Ends;
        }
        let touches_results = self.members().any(|member| [to, from].contains(&member.result));
        if to == from || !touches_results && !self.reads(to) {
            return Effect::Continues;
        }
        // Memory has no backup, so a replay could not read what it held before. An integer gets
        // here only by taking over a spill slot that the replay would use.
        if class == Class::Int || to.is_memory() && self.reads(to) {
            return Effect::Ends;
        }
        let op = Op::new(Opcode::Move, Type::I64, [Value::NONE], ());
        self.carry(Placed { op, result: to, args: [from, Location::None, Location::None] })
    }

    fn carry(&self, passenger: Placed) -> Effect {
        if self.admits(&passenger, RegMask::EMPTY) {
            Effect::Rides(passenger)
        } else {
            Effect::Ends
        }
    }

    fn effect_of(&self, placed: &Placed) -> Effect {
        use Opcode::*;
        let (op, reads) = (&placed.op, registers(&placed.args));
        let is_same_type = self.ty() == Some(op.ty);
        let reads_unchecked = is_same_type && !(reads & self.unchecked).is_empty();
        let continues = match op.opcode {
            _ if op.ty.is_wide() || op.is_unchecked() => false,
            FloatAdd | FloatSub | FloatMul | FloatDiv | FloatSqrt | FloatMulAdd => {
                is_same_type && self.admits(placed, reads)
            }
            // Any other operand could be a signalling NaN, on which the check would raise a flag.
            FloatNeg | FloatAbs => reads_unchecked && self.admits(placed, reads),
            // These notice a NaN anyway, and end the run themselves.
            FloatCompare => reads_unchecked,
            FloatToInt | FloatToLanes => reads_unchecked && placed.clean_register(0).is_some(),
            Move => return self.effect_of_copy(op.result.class(), placed.result, placed.args[0]),
            // With lanes of another size, a wrong NaN could become a number and raise a flag.
            BroadcastLane if self.ty().is_some_and(|ty| ty.lane() == op.ty.lane()) => {
                return self.carry(*placed);
            }
            Prefetch => true,
            // Under SVE each scalar result is followed by the zeros of its other granules.
            StoreGranule => (reads & self.written).is_empty(),
            // This one is a call.
            Crc32 => false,
            opcode => opcode.family() == Family::Integer,
        };
        if continues { Effect::Continues } else { Effect::Ends }
    }
}

impl Emitter<'_> {
    /// Emits arithmetic as part of a run. It may use the first scratch register, and on a 64-bit
    /// vector the second. If its result overwrites an operand, it may be given a copy of that.
    pub(super) fn in_run(&mut self, placed: &Placed, emit: impl FnOnce(&mut Self, Option<Rm>)) {
        let copy = self.join_run(placed);
        self.run.unchecked -= registers(&placed.args);
        self.run.unchecked |= registers(&[placed.result]);
        emit(self, copy);
        let is_short_vector = !placed.op.ty.is_scalar() && placed.op.ty.width() < Size::Q128;
        if is_short_vector || self.control().contains(Fpcr::FLUSH_TO_ZERO) {
            self.end_run();
        }
    }

    /// Records a member. If it is about to overwrite an input, saves that and returns the copy.
    fn join_run(&mut self, placed: &Placed) -> Option<Rm> {
        let (run, written) = (&mut self.run, registers(&[placed.result]));
        run.inputs |= registers(&placed.args) - run.written;
        let overwrites_input = !(run.inputs & written).is_empty();
        run.inputs -= written;
        run.written |= written;
        run.members[run.length] = Some(*placed);
        run.length += 1;
        overwrites_input.then(|| {
            let free = run.saved.iter().position(Option::is_none);
            let (free, input) =
                (free.expect("a run admits only what it can undo"), xmm(placed.result));
            run.saved[free] = Some(input);
            match backup(free) {
                Rm::Reg(copy) => self.asm.vector_move(Xmm(copy), input),
                Rm::Mem(copy) => self.asm.vector_store(Size::Q128, copy, input),
            }
            backup(free)
        })
    }

    /// Checks the run, unless it can go on through the first of these steps. The check changes
    /// the host's flags, which the run's arithmetic was entitled to do.
    #[inline]
    pub(in crate::host::x64::lower) fn end_run_before(&mut self, steps: &[Step]) {
        if !self.run.is_open() {
            return;
        }
        let effect = match steps[0] {
            // A replay keeps only the first granule of each register, so it must come before the
            // operands of a wide operation are loaded.
            Step::Move { .. } if self.is_next_op_wide(steps) => Effect::Ends,
            Step::Move { class, to, from } => self.run.effect_of_copy(class, to, from),
            Step::Op { index, result, args } => {
                self.run.effect_of(&Placed { op: self.region.ops[index as usize], result, args })
            }
        };
        match effect {
            Effect::Ends => self.end_run(),
            Effect::Continues => {}
            Effect::Rides(passenger) => _ = self.join_run(&passenger),
        }
    }

    fn is_next_op_wide(&self, steps: &[Step]) -> bool {
        let op = |step: &Step| match *step {
            Step::Op { index, .. } => Some(self.region.ops[index as usize]),
            Step::Move { .. } => None,
        };
        self.widest_granules > 1 && steps.iter().find_map(op).is_some_and(|op| op.ty.is_wide())
    }

    fn end_run(&mut self) {
        self.end_run_with(&[], |_| {}, |_, _| {});
    }

    /// Ends the run, if there is one, with an operation that stands in for the check of its
    /// operands. `common` must jump to its label if one is a NaN, before it changes a scratch
    /// register other than the first. The run is then replayed, and `rare` follows.
    pub(super) fn end_run_with(
        &mut self,
        operands: &[Location],
        rare: impl FnOnce(&mut Self),
        common: impl FnOnce(&mut Self, Label),
    ) {
        let (run, done) = (std::mem::take(&mut self.run), self.asm.label());
        run.members().for_each(|member| self.prepare_nan_routine(&member.op));
        let replay = self.cold(|this| {
            let corrected = this.asm.label();
            let mut backups = std::array::from_fn(backup);
            if this.region.is_hot && !this.control().contains(Fpcr::FLUSH_TO_ZERO) {
                this.jump_if_replay_is_needless(&run, &mut backups, corrected);
            }
            for (input, backup) in run.saved.into_iter().flatten().zip(backups) {
                this.asm.vector_move(input, backup);
            }
            run.members().for_each(|member| this.replay(member));
            this.asm.bind(corrected);
            rare(this);
            this.asm.jump(done);
        });
        if let Some(Placed { op: first, .. }) = run.members().next() {
            let results = run.unchecked - registers(operands);
            // Under flush-to-zero a run is one operation. A tiny sum is exact, and no root is tiny.
            let scales =
                matches!(first.opcode, Opcode::FloatMul | Opcode::FloatDiv | Opcode::FloatMulAdd);
            if scales && self.control().contains(Fpcr::FLUSH_TO_ZERO) {
                for result in results.iter() {
                    self.jump_if_nearly_flushed(first.ty, Xmm(result.number()), replay);
                }
            } else {
                self.jump_if_nan_among(first.ty, results, replay);
            }
        }
        common(self, replay);
        self.asm.bind(done);
    }

    /// The test needs all the scratch registers, so it moves the backups that are in them.
    fn jump_if_replay_is_needless(
        &mut self,
        run: &Run,
        backups: &mut [Rm; BACKUPS],
        target: Label,
    ) {
        let Some(ty) = run.ty() else { return };
        let Some(witnesses) = witnesses(ty, run.members()) else { return };
        for (index, place) in
            backups.iter_mut().enumerate().filter(|(index, _)| run.saved[*index].is_some())
        {
            if let Rm::Reg(scratch) = *place {
                let aside = in_context(Context::argument_offset(index));
                self.asm.vector_store(Size::Q128, aside, Xmm(scratch));
                *place = aside.into();
            }
        }
        let find = |this: &mut Self, Witness { location, is_input, .. }| {
            let is_saved =
                |saved: &Option<Xmm>| saved.map(|reg| Location::Reg(reg.into())) == Some(location);
            match run.saved.iter().position(is_saved).filter(|_| is_input) {
                Some(index) => backups[index],
                None => this.rm(location),
            }
        };
        self.jump_if_only_default_nans(ty, &witnesses, find, target);
    }

    fn replay(&mut self, member: &Placed) {
        match member.op.opcode {
            Opcode::Move => self.copy(Class::Vector, member.result, member.args[0]),
            Opcode::BroadcastLane => self.lower_vector(member),
            Opcode::FloatNeg | Opcode::FloatAbs => self.change_sign(member),
            _ => self.compute_with_nans(member),
        }
    }
}
