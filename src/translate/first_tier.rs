//! Makes a region of the first tier: straight on from its entry, through calls, to the first
//! branch.
//!
//! That needs no graph and no search. The region is the stencils of its words, one after another,
//! and only a word that has none yet is lifted.

use super::single::SingleCompiler;
use super::stencils::{Occurrence, Stencil, StencilKey, Stencils};
use super::{CodeSource, Origin, Output};
use crate::address::GuestAddr;
use crate::guest::branch::{Flow, INSTRUCTION_BYTES};
use crate::guest::decode::{Instruction, Word, decode};
use crate::guest::model::CpuModel;
use crate::guest::single::{Setting, Single};
use crate::host::Backend;
use crate::ir::{FlagsForm, Mode};

const MOST_INSTRUCTIONS: usize = 128;
/// Where every word is taken to be while its stencil is made.
const STENCIL_PC: GuestAddr = GuestAddr(1 << 40);

#[derive(Default)]
pub struct FirstTier {
    /// The instructions of the region that is being made.
    run: Vec<Instruction>,
    stencils: Stencils,
    /// A stencil, as it is made.
    new: Output,
    /// How many stencils have been made.
    pub made: u64,
}

impl FirstTier {
    /// Reads the instructions of a region, or the one of a step.
    pub fn read(
        &mut self,
        source: &dyn CodeSource,
        cpu: &CpuModel,
        entry: GuestAddr,
        is_step: bool,
        origin: &mut Origin,
    ) {
        let (mut pc, limit) = (entry, if is_step { 1 } else { MOST_INSTRUCTIONS });
        (origin.untags_addresses, origin.counted_branch) = (source.uses_tags(entry), None);
        self.run.clear();
        while self.run.len() < limit
            && source.uses_tags(pc) == origin.untags_addresses
            && let Some(word) = source.word(pc)
        {
            let instruction = decode(word, cpu);
            let flow = instruction.flow(pc);
            self.run.push(instruction);
            origin.counted_branch = matches!(flow, Flow::Branch(..)).then_some(pc);
            pc = pc + INSTRUCTION_BYTES;
            if !matches!(flow, Flow::Next | Flow::Call(_) | Flow::CallTo { .. }) {
                break;
            }
        }
        origin.instructions = self.run.len() as u32;
        origin.sources.clear();
        origin.sources.push(entry..pc);
    }

    pub fn first_instruction(&self) -> Option<Instruction> {
        self.run.first().copied()
    }

    /// Pastes the stencils of the instructions that were read.
    pub fn assemble<B: Backend>(
        &mut self,
        compiler: &mut SingleCompiler<B>,
        (entry, mode): (GuestAddr, Mode),
        origin: &mut Origin,
        output: &mut Output,
    ) {
        output.code.clear();
        output.safepoints.clear();
        output.holds_threads = false;
        let setting = Setting { pc: STENCIL_PC, mode, untags_addresses: origin.untags_addresses };
        let (run, mut flags) = (std::mem::take(&mut self.run), None);
        let mut paste = |instruction: Option<Instruction>, occurrence: Occurrence| {
            let stencil = self.stencil(compiler, instruction, setting, flags);
            self.stencils.paste::<B>(&stencil, output, entry, occurrence);
            flags = stencil.ending.flags;
            stencil.ending.falls_through
        };

        let mut pc = entry;
        paste(None, Occurrence { pc, target: pc });
        let falls_off = run.iter().all(|instruction| {
            let occurrence = Occurrence { pc, target: instruction.relative_target(pc) };
            pc = pc + INSTRUCTION_BYTES;
            paste(Some(*instruction), occurrence)
        });
        if falls_off {
            paste(Some(decode(Word::BRANCH, CpuModel::DEFAULT)), Occurrence { pc, target: pc });
        }
        // An instruction that traps may have ended the region before its branch.
        origin.counted_branch = origin.counted_branch.filter(|branch| *branch < pc);
        self.run = run;
    }

    /// The stencil of an instruction, or else the one that starts a region.
    #[inline]
    fn stencil<B: Backend>(
        &mut self,
        compiler: &mut SingleCompiler<B>,
        instruction: Option<Instruction>,
        setting: Setting,
        flags: Option<FlagsForm>,
    ) -> Stencil {
        let instruction = instruction.map(Instruction::with_standard_offset);
        let flags = flags.filter(|_| instruction.is_some_and(Instruction::reads_flags));
        let word = instruction.map(|instruction| instruction.word);
        let key = StencilKey::new(word, setting.mode, setting.untags_addresses, flags);
        self.stencils
            .get(key)
            .unwrap_or_else(|| self.make(compiler, key, instruction, setting, flags))
    }

    #[inline(never)]
    fn make<B: Backend>(
        &mut self,
        compiler: &mut SingleCompiler<B>,
        key: StencilKey,
        instruction: Option<Instruction>,
        setting: Setting,
        flags: Option<FlagsForm>,
    ) -> Stencil {
        let single = instruction.map_or(Single::EntryStencil, Single::Stencil);
        let ending = compiler.compile(single, setting, flags, &mut self.new);
        let pc = setting.pc;
        let target = instruction.map_or(pc, |instruction| instruction.relative_target(pc));
        self.made += 1;
        self.stencils.insert(key, &self.new, Occurrence { pc, target }, ending)
    }
}
