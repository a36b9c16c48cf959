//! Recognizes the jump table of a `switch` statement, and works out where each entry leads.
//!
//! Compilers check the index, load an offset from a table, add that to a label and branch there:
//!
//! ```text
//! cmp  w1, #41                  the head
//! b.hi default
//! ldrb w1, [x2, w1, uxtw]       the sequence, which may also start with the adr
//! adr  x2, base
//! add  x1, x2, w1, sxtb #2
//! br   x1
//! ```
//!
//! A table that lies in the read-only mapping of the code is as constant as the code is. So the
//! sequence is lifted on trial with each entry in place of the load, and folding gives the target.
//! The table's address and length are only guesses, which the translated code checks.

use super::Job;
use crate::address::{GuestAddr, GuestRange};
use crate::guest::branch::{BranchKind, Flow, INSTRUCTION_BYTES, Test};
use crate::guest::decode::{Instruction, Word, decode};
use crate::guest::word::{Field, Pattern};
use crate::ir::{Builder, Condition, GuestReg, Op, Opcode, Shift, Size, Type};

const COMPARE: Pattern = Pattern::new("x 1 1 100010 0 xxxxxxxxxxxx xxxxx 11111");
const ADD: Pattern = Pattern::new("1 0 0 100010 0 xxxxxxxxxxxx xxxxx xxxxx");
const ADR: Pattern = Pattern::new("0 xx 10000 xxxxxxxxxxxxxxxxxxx xxxxx");
const ADR_OR_ADRP: Pattern = Pattern::new("x xx 10000 xxxxxxxxxxxxxxxxxxx xxxxx");
const INDEXED_LOAD: Pattern = Pattern::new("xx 111000 xx 1 xxxxx x1x x 10 xxxxx xxxxx");
const IMM12: Field = Field::bits(21, 10);

/// A switch has one more edge, for every other index.
const MOST_ENTRIES: u64 = u8::MAX as u64;
/// How much is read of a table whose index is never checked.
const UNCHECKED_ENTRIES: u64 = 32;
/// A table whose cases have run less often than this is not worth a region.
const LEAST_RUNS: u64 = 100;
/// The longest run of other instructions between the parts of the pattern.
const MOST_BETWEEN: u64 = 8;
/// How far back a compiler is thought to move the table's address, in instructions.
const MOST_HOISTING: i64 = 1024;

/// One distinct entry of a table.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// What the load gives.
    pub loaded: u64,
    pub target: GuestAddr,
    pub runs: u32,
}

/// The instructions from the load, or the `adr` before it, to the branch.
#[derive(Debug)]
pub struct Sequence {
    pub first: GuestAddr,
    pub instructions: Vec<Instruction>,
    /// The position of the load among them, and its one operation.
    pub load_position: usize,
    load: Op,
    pub base: GuestReg,
    pub index: GuestReg,
}

#[derive(Debug)]
pub struct JumpTable {
    pub sequence: Sequence,
    /// The entries that were read.
    pub bytes: GuestRange,
    pub cases: Vec<Case>,
    /// For each index, its place in `cases`, unless the guest's own code must find its target.
    pub case_of_index: Vec<Option<usize>>,
}

/// A quick test, which most words fail.
pub fn may_be_head(word: Word) -> bool {
    word.matches(COMPARE) || word.matches(INDEXED_LOAD) || word.matches(ADR)
}

impl Job<'_> {
    /// Each instruction from `start` on, with its address, for a little longer than a pattern is.
    fn instructions_from(
        &self,
        start: GuestAddr,
    ) -> impl Iterator<Item = (GuestAddr, Instruction)> {
        let addresses = (0..MOST_BETWEEN).map(move |count| start + count * INSTRUCTION_BYTES);
        addresses.map_while(|pc| Some((pc, decode(self.source.word(pc)?, self.cpu))))
    }

    /// The first branch that the code at `start` comes to.
    fn first_branch(&self, start: GuestAddr) -> Option<(GuestAddr, Flow)> {
        let mut flows = self.instructions_from(start).map(|(pc, found)| (pc, found.flow(pc)));
        flows.find(|(_, flow)| *flow != Flow::Next)
    }

    /// For a compare and its branch: where the values in range go, and how many they are.
    fn range_check(&self, pc: GuestAddr, compare: Word) -> Option<(GuestAddr, u64)> {
        let (branch, Flow::Branch(Test::Flags(condition), target)) = self.first_branch(pc)? else {
            return None;
        };
        let (next, limit) = (branch + INSTRUCTION_BYTES, u64::from(compare.get(IMM12)));
        match condition {
            Condition::Hi => Some((next, limit + 1)),
            Condition::Ls => Some((target, limit + 1)),
            Condition::Cs => Some((next, limit)),
            Condition::Cc => Some((target, limit)),
            _ => None,
        }
    }

    /// What the nearest `adr`, or `adrp` and `add`, before `pc` puts in a register.
    fn guess_address(&self, pc: GuestAddr, register: GuestReg) -> Option<GuestAddr> {
        let before = (1..=MOST_HOISTING).map(|count| pc.offset(-count * INSTRUCTION_BYTES as i64));
        let (mut wanted, mut offset) = (register.number() as u32, None);
        for (pc, word) in before.map_while(|pc| Some((pc, self.source.word(pc)?))) {
            if word.rd() == wanted && word.matches(ADR_OR_ADRP) {
                return Some(decode(word, self.cpu).relative_target(pc) + offset.unwrap_or(0));
            } else if word.rd() == wanted && word.matches(ADD) && offset.is_none() {
                (wanted, offset) = (word.rn(), Some(word.get(IMM12).into()));
            }
        }
        None
    }
}

impl Sequence {
    fn at(job: &Job, ir: &mut Builder, first: GuestAddr) -> Option<Self> {
        let load_position = usize::from(job.source.word(first)?.matches(ADR));
        let load_pc = first + load_position as u64 * INSTRUCTION_BYTES;
        job.source.word(load_pc).filter(|word| word.matches(INDEXED_LOAD))?;
        let (last, Flow::JumpTo { .. }) = job.first_branch(first)? else { return None };
        let found = job.instructions_from(first).take_while(|(pc, _)| *pc <= last);
        let instructions = Vec::from_iter(found.map(|(_, instruction)| instruction));

        job.begin_trial(ir, load_pc);
        instructions[load_position].lift(ir, job.cpu, load_pc);
        let [load] = ir.region.ops[..] else { return None };
        let (base, index) = (load.args[0].as_guest()?, load.args[1].as_guest()?);
        let modifier = load.modifier();
        let is_plain = matches!(load.opcode, Opcode::Load | Opcode::LoadSigned64)
            && matches!(modifier.shift, Shift::Lsl | Shift::Uxtw)
            && 1 << modifier.amount == load.ty.width().bytes();
        let changes_address = |earlier: &Instruction| {
            [base, index].into_iter().any(|reg| earlier.effects().writes.contains(reg))
        };
        (is_plain && !instructions[..load_position].iter().any(changes_address)).then_some(Self {
            first,
            instructions,
            load_position,
            load,
            base,
            index,
        })
    }

    pub fn addresses(&self) -> GuestRange {
        self.first..self.address_of(self.instructions.len())
    }

    pub fn address_of(&self, position: usize) -> GuestAddr {
        self.first + position as u64 * INSTRUCTION_BYTES
    }

    pub fn index_type(&self) -> Type {
        if self.load.modifier().shift == Shift::Uxtw { Type::I32 } else { Type::I64 }
    }

    fn entry_size(&self) -> Size {
        self.load.ty.width()
    }

    /// What the load gives for the entry at this address.
    fn entry(&self, job: &Job, address: GuestAddr) -> Option<u64> {
        let (size, word) = (self.entry_size(), address.align_down(INSTRUCTION_BYTES));
        (address - word + size.bytes() as u64 <= INSTRUCTION_BYTES).then_some(())?;
        let bits = u64::from(job.source.word(word)?.0) >> (8 * (address - word)) & size.mask();
        Some(if self.load.opcode == Opcode::Load { bits } else { size.sign_extend(bits) as u64 })
    }

    /// Where the branch goes if the load gives this, provided that it may go there directly.
    fn target(&self, job: &Job, ir: &mut Builder, loaded: u64) -> Option<GuestAddr> {
        let (&branch, before) = self.instructions.split_last()?;
        job.begin_trial(ir, self.first);
        for (position, instruction) in before.iter().enumerate() {
            ir.begin_instruction(self.address_of(position));
            if position == self.load_position {
                lift_known_load(ir, *instruction, loaded);
            } else if instruction.lift(ir, job.cpu, self.address_of(position)).is_some() {
                return None;
            }
        }
        let register = branch.effects().reads.first()?;
        let value = ir.read(register);
        // A plain number names no place in an image that can be loaded anywhere.
        let is_movable = ir.region.int(value).is_none();
        let target = ir.region.target(value).filter(|_| is_movable == job.relocatable)?;
        job.may_skip_lookup(branch, BranchKind::of(register.number() as u8, false), target)
            .then_some(target)
    }
}

/// Lifts a load that is known to give this value.
pub fn lift_known_load(ir: &mut Builder, load: Instruction, bits: u64) {
    let value = ir.int(bits);
    load.effects().writes.iter().for_each(|register| ir.write(register, value));
    ir.end_instruction();
}

impl JumpTable {
    /// The table whose pattern starts at `head`, if its cases have run often. `ir` is for trials.
    pub(super) fn at(job: &Job, ir: &mut Builder, head: GuestAddr) -> Option<Self> {
        let word = job.source.word(head).filter(|_| job.source.is_constant())?;
        let (sequence, length) = if word.matches(COMPARE) {
            let (start, length) = job.range_check(head, word)?;
            let straight = |(pc, found): &(_, Instruction)| found.flow(*pc) == Flow::Next;
            let mut places = job.instructions_from(start).take_while(straight);
            let sequence = places.find_map(|(pc, _)| Sequence::at(job, ir, pc))?;
            (sequence.index == GuestReg::x(word.rn())).then_some((sequence, Some(length)))?
        } else {
            (Sequence::at(job, ir, head)?, None)
        };
        let start = job.guess_address(sequence.first, sequence.base)?;
        let mut table =
            Self { sequence, bytes: start..start, cases: Vec::new(), case_of_index: Vec::new() };
        for _ in 0..length.unwrap_or(UNCHECKED_ENTRIES).min(MOST_ENTRIES) {
            let Some(loaded) = table.sequence.entry(job, table.bytes.end) else { break };
            table.bytes.end = table.bytes.end + table.sequence.entry_size().bytes() as u64;
            let known = table.cases.iter().position(|case| case.loaded == loaded);
            let case = known.or_else(|| {
                let target = table.sequence.target(job, ir, loaded)?;
                // With no check, what has not run may well lie past the table's end.
                let runs = Some(job.profile.runs(target)).filter(|n| *n > 0 || length.is_some())?;
                table.cases.push(Case { loaded, target, runs });
                Some(table.cases.len() - 1)
            });
            table.case_of_index.push(case);
        }
        let runs: u64 = table.cases.iter().map(|case| u64::from(case.runs)).sum();
        (runs >= LEAST_RUNS).then_some(table)
    }
}
