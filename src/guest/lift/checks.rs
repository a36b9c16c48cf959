//! What the checking modes add to an instruction.
//!
//! `--strict` checks sp before an access through it. `--weak-memory` has the accesses watched, and
//! follows dependencies: each register has a *time*, that of the latest load which its value was
//! computed from. Times follow the registers that the row names, not the IR, because Arm counts
//! even a dependency that folds away, such as `eor x1, x0, x0`.

use super::simd::shapes::HALVES;
use super::{Lifted, Lifter, table};
use crate::address::GuestAddr;
use crate::guest::encoding::Instruction;
use crate::guest::model::Feature;
use crate::guest::word::{Field, Pattern, Word};
use crate::ir::typed::op;
use crate::ir::watch::{self, Watch, time_granule};
use crate::ir::{Address, Builder, Fence, GuestReg, Op, Opcode, Size, Type, Value};

/// Besides the guest registers, NZCV has a time. The predicates and system registers share one.
const FLAGS: usize = GuestReg::COUNT;
const REST: usize = FLAGS + 1;

const LOAD_OR_STORE: Pattern = Pattern::new("xxxx 1x0x xxxxxxxxxxxxxxxxxxxxxxxx");
const SVE: Pattern = Pattern::new("xxx 0010 xxxxxxxxxxxxxxxxxxxxxxxxx");
const SVE_MEMORY: Pattern = Pattern::new("1xx 0010 xxxxxxxxxxxxxxxxxxxxxxxxx");
const EXCLUSIVE_REGISTER: Pattern = Pattern::new("xx 001000 0x0 sssss x uuuuu nnnnn ttttt");
const EXCLUSIVE_PAIR: Pattern = Pattern::new("1x 001000 0x1 sssss x uuuuu nnnnn ttttt");
const MRS: Pattern = Pattern::new("1101010100 1 1x xxx xxxx xxxx xxx ttttt");
const MSR: Pattern = Pattern::new("1101010100 0 1x xxx xxxx xxxx xxx ttttt");
const DSB: Pattern = Pattern::new("1101010100 0 00 011 0011 xxxx 100 11111");
/// `prfm` and `prfum`, with each kind of offset.
const PREFETCHES: [Pattern; 3] = [
    Pattern::new("11 111001 10 xxxxxxxxxxxx nnnnn ttttt"),
    Pattern::new("11 111000 10 0 xxxxxxxxx 00 nnnnn ttttt"),
    Pattern::new("11 111000 10 1 mmmmm xxxx 10 nnnnn ttttt"),
];
/// Whether a load or store is of vector registers.
const V: Field = Field::bit(26);

impl Instruction {
    /// Whether it is a load or store with sp as its base, which Linux has the CPU check.
    pub fn needs_aligned_sp(self) -> bool {
        (self.word.matches(LOAD_OR_STORE) || self.word.matches(SVE_MEMORY))
            && self.effects().reads.contains(GuestReg::SP)
            && !PREFETCHES.iter().any(|prefetch| self.word.matches(*prefetch))
    }
}

impl Lifter<'_> {
    #[cold]
    pub(super) fn lift_with_checks(&mut self) -> Lifted {
        let instruction = Instruction { word: self.word, row: self.row };
        if self.cpu.checks.is_strict && instruction.needs_aligned_sp() {
            self.check_sp();
        }
        if self.cpu.checks.weak_memory.is_none() {
            return table::lift(self, self.row);
        }
        let (word, reorders) = (self.word, self.ir.mode().reorders());
        let time = if reorders { self.operands_time(instruction) } else { Value::NONE };
        self.ir.watch = Some(Watch {
            reorders,
            is_exclusive: word.matches(EXCLUSIVE_REGISTER) || word.matches(EXCLUSIVE_PAIR),
            is_on_stack: instruction.needs_aligned_sp(),
            is_indivisible: self.cpu.has(Feature::Lse2)
                && word.matches(LOAD_OR_STORE)
                && !word.has(V),
            operands_time: time,
            results_time: time,
        });
        let lifted = table::lift(self, self.row);
        if let Some(watch) = self.ir.watch.take().filter(|_| reorders) {
            if word.matches(DSB) {
                // Unlike a `dmb` of stores, a `dsb` of stores holds back later loads too.
                watch.fence(self.ir.untyped(), Fence::Full);
            }
            self.date_results(instruction, &watch);
        }
        lifted
    }

    fn check_sp(&mut self) {
        if !is_sp_aligned(self.ir.untyped()) {
            let sp = self.x_or_sp(GuestReg::SP.number() as u32);
            self.ir.apply(op::CheckAlignment(false), Type::scalar(Size::Q128), sp);
        }
    }

    fn operands_time(&mut self, instruction: Instruction) -> Value {
        let (effects, word, ir) = (instruction.effects(), self.word, self.ir.untyped());
        let reads_rest = [SVE, MRS, MSR].into_iter().any(|class| word.matches(class));
        let others = [(FLAGS, effects.reads_flags), (REST, reads_rest)];
        let mut latest = None;
        for number in effects.reads.iter().map(GuestReg::index).chain(chosen(others)) {
            let time = ir.emit(Opcode::LoadGranule, HALVES, [], time_granule(number) as u32);
            latest = Some(latest.map_or(time, |latest| watch::later(ir, latest, time)));
        }
        latest.unwrap_or_else(|| ir.vector(0))
    }

    fn date_results(&mut self, instruction: Instruction, watch: &Watch) {
        let (effects, word, ir) = (instruction.effects(), self.word, self.ir.untyped());
        let others = [(FLAGS, effects.sets_flags), (REST, word.matches(SVE) || word.matches(MSR))];
        for number in effects.writes.iter().map(GuestReg::index).chain(chosen(others)) {
            // A moved base depends on nothing that the instruction loads.
            let is_base = instruction.written_back().is_some_and(|base| base.index() == number);
            let time = if is_base { watch.operands_time } else { watch.results_time };
            ir.emit(Opcode::StoreGranule, HALVES, [time], time_granule(number) as u32);
        }
    }
}

fn chosen(numbers: [(usize, bool); 2]) -> impl Iterator<Item = usize> {
    numbers.into_iter().filter_map(|(number, is_chosen)| is_chosen.then_some(number))
}

/// Whether this block has checked sp, and has since moved it only by multiples of 16.
fn is_sp_aligned(ir: &Builder) -> bool {
    let sp = Value::guest(GuestReg::SP);
    let keeps_alignment = |op: &Op| {
        let step = ir.region.int(op.args[1]).filter(|_| op.opcode == Opcode::Add);
        op.args[0] == sp && step.is_some_and(|step| step.is_multiple_of(Size::Q128.bytes().into()))
    };
    let is_check = |op: &Op| {
        op.opcode == Opcode::CheckAlignment && op.ty.width() == Size::Q128 && op.args[0] == sp
    };
    watch::recent_ops(ir).take_while(|op| op.result != sp || keeps_alignment(op)).any(is_check)
}

/// Faults unless the word at `pc` is still the one that is being lifted.
pub fn guard_word(ir: &mut Builder, pc: GuestAddr, word: Word) {
    let (address, expected) = (ir.address(pc), ir.int(word.0.into()));
    let found = ir.load(Opcode::Load, Size::S32, Address::Offset(address, 0));
    let difference = ir.binary(Opcode::Xor, Type::I64, found, expected);
    ir.emit(Opcode::CheckZero, Type::I64, [difference], ());
}
