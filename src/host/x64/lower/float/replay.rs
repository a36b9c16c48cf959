//! One NaN check for a run of arithmetic.
//!
//! A NaN operand gives a NaN result. So a result that later arithmetic reads needs no check of its own, as long as
//! nothing else sees it first. A run lasts until an operation that could, and then checks only the results that no
//! other covers. If one is a NaN, cold code puts back the inputs that the run overwrote, and replays it in software.

use super::{SECOND, THIRD};
use crate::host::x64::encode::{Label, Rm, Xmm};
use crate::host::x64::lower::operands::xmm;
use crate::host::x64::lower::{Emitter, Placed};
use crate::host::x64::registers::context_field;
use crate::ir::{Class, Family, Opcode, Size, Type};
use crate::regalloc::{Location, RegMask, Step};
use crate::softfloat::Fpcr;

/// Bounds the work in software for one NaN.
const LONGEST: usize = 12;

/// How many overwritten inputs can be kept.
const KEEPERS: usize = 6;

fn keeper(index: usize) -> Rm {
    match index {
        0 => THIRD.into(),
        1 => SECOND.into(),
        _ => context_field!(scratch).offset(((index - 2) * size_of::<u128>()) as i32).into(),
    }
}

/// Arithmetic of one type, whose results are yet to be checked.
#[derive(Default)]
pub struct Run {
    operations: [Option<Placed>; LONGEST],
    length: usize,
    /// The register that each keeper stands in for.
    kept: [Option<Xmm>; KEEPERS],
    /// Registers that were read, and still hold what they did before the run.
    inputs: RegMask,
    written: RegMask,
    unchecked: RegMask,
}

fn registers(locations: &[Location]) -> RegMask {
    locations
        .iter()
        .filter_map(|location| if let Location::Reg(reg) = location { Some(*reg) } else { None })
        .collect()
}

impl Run {
    pub(super) fn is_open(&self) -> bool {
        self.length > 0
    }

    fn operations(&self) -> impl Iterator<Item = &Placed> {
        self.operations[..self.length].iter().flatten()
    }

    fn ty(&self) -> Option<Type> {
        self.operations().next().map(|first| first.op.ty)
    }

    fn admits(&self, placed: &Placed) -> bool {
        let (reads, result) = (registers(&placed.args), xmm(placed.result).into());
        let needs_keeper = (self.inputs | (reads - self.written)).contains(result);
        self.length < LONGEST
            && !(self.unchecked - reads).contains(result)
            && (!needs_keeper || self.kept.contains(&None))
    }

    /// Whether a copy neither sees the run's results nor changes what a replay would read or write.
    fn ignores_copy(&self, to: Location, from: Location) -> bool {
        (registers(&[to, from]) & self.written).is_empty()
            && self.operations().all(|placed| !placed.args.contains(&to))
    }

    fn goes_on_through(&self, placed: &Placed) -> bool {
        use Opcode::*;
        let (op, is_same_type) = (&placed.op, self.ty() == Some(placed.op.ty));
        let reads_unchecked = !(registers(&placed.args) & self.unchecked).is_empty();
        match op.opcode {
            FloatAdd | FloatSub | FloatMul | FloatDiv | FloatSqrt | FloatMulAdd => {
                is_same_type && self.admits(placed)
            }
            // Of any other operand these could give a signalling NaN, on which the check would raise a flag.
            FloatNeg | FloatAbs => is_same_type && reads_unchecked && self.admits(placed),
            // These notice a NaN anyway, and end the run themselves.
            FloatCompare => is_same_type && reads_unchecked,
            FloatToInt | FloatToLanes => {
                is_same_type && reads_unchecked && placed.clean_register(0).is_some()
            }
            Move => self.ignores_copy(placed.result, placed.args[0]),
            // This one is a call.
            Crc32 => false,
            opcode => opcode.family() == Family::Integer && op.result.class() == Class::Int,
        }
    }
}

impl Emitter<'_> {
    /// Emits arithmetic as part of a run. It may use the first scratch register, and on a 64-bit vector the second.
    /// If its result overwrites an operand, it may be given a copy of that.
    pub(super) fn in_run(&mut self, placed: &Placed, emit: impl FnOnce(&mut Self, Option<Rm>)) {
        let (run, reads, result) = (&mut self.run, registers(&placed.args), xmm(placed.result));
        let (ty, written) = (placed.op.ty, RegMask::of(result.into()));
        run.inputs |= reads - run.written;
        let copy = run.inputs.contains(result.into()).then(|| {
            let free = run
                .kept
                .iter()
                .position(Option::is_none)
                .expect("a run admits only what it can undo");
            run.kept[free] = Some(result);
            keeper(free)
        });
        run.inputs -= written;
        run.written |= written;
        run.unchecked = (run.unchecked - reads) | written;
        run.operations[run.length] = Some(*placed);
        run.length += 1;
        match copy {
            Some(Rm::Reg(keeper)) => self.asm.vector_move(Xmm(keeper), result),
            Some(Rm::Mem(keeper)) => self.asm.vector_store(Size::Q128, keeper, result),
            None => {}
        }
        emit(self, copy);
        if self.control().contains(Fpcr::FLUSH_TO_ZERO)
            || !ty.is_scalar() && ty.width() < Size::Q128
        {
            self.end_run();
        }
    }

    /// Checks the run, unless it can go on through this step. The check changes the host's flags, which the run's
    /// arithmetic was entitled to do.
    #[inline]
    pub(in crate::host::x64::lower) fn end_run_before(&mut self, step: &Step) {
        if !self.run.is_open() {
            return;
        }
        let goes_on = match *step {
            Step::Move { to, from, .. } => self.run.ignores_copy(to, from),
            Step::Op { index, result, args } => self.run.goes_on_through(&Placed {
                op: self.region.ops[index as usize],
                result,
                args,
            }),
        };
        if !goes_on {
            self.end_run();
        }
    }

    fn end_run(&mut self) {
        self.end_run_with(&[], |_| {}, |_, _| {});
    }

    /// Ends the run, if there is one, with an operation that stands in for the check of its operands. `common` must
    /// jump to its label if one is a NaN, before it changes a scratch register other than the first. The run is then
    /// replayed, and `rare` follows.
    pub(super) fn end_run_with(
        &mut self,
        operands: &[Location],
        rare: impl FnOnce(&mut Self),
        common: impl FnOnce(&mut Self, Label),
    ) {
        let (run, done) = (std::mem::take(&mut self.run), self.asm.label());
        let replay = self.cold(|this| {
            for (index, input) in run.kept.into_iter().flatten().enumerate() {
                this.asm.vector_move(input, keeper(index));
            }
            run.operations().for_each(|placed| this.evaluate_preserving(placed));
            rare(this);
            this.asm.jump(done);
        });
        if let Some(last) = run.operations().last() {
            // Under flush-to-zero a run is one operation. A tiny sum is exact, and no root is tiny.
            let scales =
                matches!(last.op.opcode, Opcode::FloatMul | Opcode::FloatDiv | Opcode::FloatMulAdd);
            let mut results =
                (run.unchecked - registers(operands)).iter().map(|reg| Xmm(reg.number()));
            while let Some(result) = results.next() {
                if scales && self.control().contains(Fpcr::FLUSH_TO_ZERO) {
                    self.jump_if_nearly_flushed(last.op.ty, result, replay);
                } else {
                    self.jump_if_nan(last.op.ty, result, results.next().unwrap_or(result), replay);
                }
            }
        }
        common(self, replay);
        self.asm.bind(done);
    }
}
