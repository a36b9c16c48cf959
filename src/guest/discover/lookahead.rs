//! Looks past a region's exit to learn which registers and flags are dead there.
//!
//! What is dead need not be stored on the way out, nor kept for that while the region runs. The
//! search follows branches and calls, and a return while x30 is known. It trusts no calling
//! convention, since hand-written code and other languages have their own. So wherever it cannot
//! tell what comes next, all that the path has not yet overwritten is live.

use super::{CodeSource, Discovery, Job, Origin};
use crate::address::GuestAddr;
use crate::guest::branch::{Flow, INSTRUCTION_BYTES};
use crate::guest::decode::decode;
use crate::guest::model::CpuModel;
use crate::guest::word::Pattern;
use crate::ir::{GuestReg, GuestSet, Liveness};

const MOST_INSTRUCTIONS: u32 = 128;
/// The code that comes after this may be new.
const ISB: Pattern = Pattern::new("1101010100 0 00 011 0011 xxxx 1 10 11111");

/// Some registers, and perhaps NZCV.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StateSet {
    pub registers: GuestSet,
    pub flags: bool,
}

impl StateSet {
    fn is_empty(self) -> bool {
        self == Self::default()
    }

    fn without(self, other: Self) -> Self {
        Self { registers: self.registers - other.registers, flags: self.flags && !other.flags }
    }

    fn within(self, other: Self) -> Self {
        self.without(self.without(other))
    }
}

/// A place to search from.
#[derive(Clone, Copy)]
struct Path {
    pc: GuestAddr,
    /// What x30 holds there, if that is known.
    link: Option<GuestAddr>,
    /// What has been neither read nor overwritten on the way there.
    undecided: StateSet,
}

#[derive(Default)]
pub struct Lookahead {
    paths: Vec<Path>,
    /// The registers that any instruction of the last search writes.
    written: GuestSet,
}

impl Lookahead {
    /// What every path overwrites before it reads it, of that which is undecided at the start.
    fn dead_at(
        &mut self,
        source: &dyn CodeSource,
        cpu: &CpuModel,
        start: Path,
        origin: &mut Origin,
    ) -> StateSet {
        self.paths.clear();
        self.paths.push(start);
        self.written = GuestSet::EMPTY;
        let (mut dead, mut searched, mut budget) = (start.undecided, 0, MOST_INSTRUCTIONS);
        while let Some(mut path) = self.paths.get(searched).copied() {
            searched += 1;
            path.undecided = path.undecided.within(dead);
            while !path.undecided.is_empty() {
                let word = source.word(path.pc).filter(|word| budget > 0 && !word.matches(ISB));
                let Some(word) = word else { break };
                budget -= 1;
                origin.depend_on(path.pc);
                let instruction = decode(word, cpu);
                let (effects, next) = (instruction.effects(), path.pc + INSTRUCTION_BYTES);
                let read = StateSet { registers: effects.reads, flags: effects.reads_flags };
                let written = StateSet { registers: effects.writes, flags: effects.sets_flags };
                self.written |= effects.writes;
                dead = dead.without(read.within(path.undecided));
                path.undecided = path.undecided.without(read).without(written);
                path.link = path.link.filter(|_| !effects.writes.contains(GuestReg::LINK));
                match (instruction.flow(path.pc), path.link) {
                    (Flow::Next, _) => path.pc = next,
                    (Flow::Branch(_, target), _) => {
                        self.search_later(Path { pc: target, ..path });
                        path.pc = next;
                    }
                    (Flow::Jump(target), _) | (Flow::Return, Some(target)) => {
                        self.search_later(Path { pc: target, ..path });
                        path.undecided = StateSet::default();
                    }
                    (Flow::Call(callee), _) => (path.pc, path.link) = (callee, Some(next)),
                    (Flow::JumpTo { .. } | Flow::CallTo { .. } | Flow::Return | Flow::Stop, _) => {
                        break;
                    }
                }
            }
            dead = dead.without(path.undecided);
        }
        dead
    }

    /// Queues what no other path to the same place has left undecided.
    fn search_later(&mut self, mut path: Path) {
        let earlier = self.paths.iter().filter(|old| (old.pc, old.link) == (path.pc, path.link));
        path.undecided = earlier.fold(path.undecided, |new, old| new.without(old.undecided));
        self.paths.extend((!path.undecided.is_empty()).then_some(path));
    }
}

impl Discovery {
    /// What is dead at `pc`. If anything is, the code that was searched becomes a source of this
    /// region, so that changing it invalidates the region. `link` is the value of x30 at `pc`.
    pub(super) fn dead_at(
        &mut self,
        job: &Job,
        pc: GuestAddr,
        link: Option<GuestAddr>,
    ) -> StateSet {
        if job.precise_faults {
            // A fault on the way would show them all.
            return StateSet::default();
        }
        let undecided = StateSet { registers: !Liveness::WATCHED, flags: true };
        let start = Path { pc, link, undecided };
        let known = self.origin.sources.len();
        self.origin.sources.push(pc..pc);
        let mut dead = self.lookahead.dead_at(job.source, job.cpu, start, &mut self.origin);
        // An endless loop reads nothing, but the handler of the signal that ends it may.
        dead.registers &= self.lookahead.written;
        if dead.is_empty() {
            self.origin.sources.truncate(known);
        }
        dead
    }
}

/// The registers that an earlier region may have left unsaved, for a thread that is at `pc` with
/// this in x30. Each has a search of its own, which can be no longer than that region's was.
pub fn unsaved_registers(
    source: &dyn CodeSource,
    cpu: &CpuModel,
    pc: GuestAddr,
    link: GuestAddr,
) -> GuestSet {
    let (mut lookahead, mut origin) = (Lookahead::default(), Origin::default());
    let is_dead = |register: &GuestReg| {
        let undecided = StateSet { registers: GuestSet::of(*register), flags: false };
        let start = Path { pc, link: Some(link), undecided };
        !lookahead.dead_at(source, cpu, start, &mut origin).is_empty()
    };
    (!Liveness::WATCHED).iter().filter(is_dead).collect()
}
