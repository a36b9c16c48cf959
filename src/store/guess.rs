//! Makes up counts for functions that have never run, so that they can be translated ahead of time.
//!
//! Guesses are not saved with the profile. Code that was built from them is marked, and the regions
//! that real runs use are later built again from real counts.

use std::collections::BTreeSet;

use super::profile::{Block, ImageProfile, Place};
use super::text::Contents;
use crate::address::{GuestAddr, GuestRange};
use crate::guest::branch::{Flow, INSTRUCTION_BYTES};
use crate::guest::decode::Word;
use crate::ir::Mode;
use crate::translate::CodeSource;

/// How often a branch is taken and not, by its direction.
const BACKWARD: [u32; 2] = [7, 1];
const FORWARD: [u32; 2] = [2, 3];

struct Guesser<'a> {
    text: &'a Contents,
    profile: &'a mut ImageProfile,
    /// For each instruction, whether the search has come to it.
    is_reached: Vec<bool>,
    pending: Vec<(GuestAddr, Entered)>,
    guessed: BTreeSet<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entered {
    Directly,
    ByLookup,
}

/// `functions` are at the addresses that `text` has. An empty range is a function of unknown size.
pub fn add_guesses(profile: &mut ImageProfile, text: &Contents, functions: &[GuestRange]) {
    let is_reached = vec![false; text.bytes.len() / INSTRUCTION_BYTES as usize];
    let mut guesser =
        Guesser { text, profile, is_reached, pending: Vec::new(), guessed: BTreeSet::new() };
    for function in functions {
        guesser.explore(function.start);
    }
    for function in functions {
        guesser.fill_in(function);
    }
}

impl Guesser<'_> {
    /// Explores the code of a function that no branch leads to: cases of a switch, and landing
    /// pads.
    fn fill_in(&mut self, function: &GuestRange) {
        if !self.text.offset(function.start).is_some_and(|offset| self.guessed.contains(&offset)) {
            return;
        }
        for pc in
            (function.start.0..function.end.0).step_by(INSTRUCTION_BYTES as usize).map(GuestAddr)
        {
            let Some(word) = self.text.word(pc) else { return };
            if !*self.is_reached(pc) && word != Word::NOP && Flow::of(word, pc) != Flow::Stop {
                self.explore(pc);
            }
        }
    }

    fn is_reached(&mut self, pc: GuestAddr) -> &mut bool {
        &mut self.is_reached[((pc - self.text.start) / INSTRUCTION_BYTES) as usize]
    }

    fn explore(&mut self, root: GuestAddr) {
        self.pending.push((root, Entered::ByLookup));
        while let Some((pc, entered)) = self.pending.pop() {
            let Some(offset) = self.text.offset(pc) else { continue };
            let block =
                self.profile.blocks.entry(Place { offset, mode: Mode::DEFAULT }).or_default();
            let is_new = block.runs == 0;
            *block = Block {
                runs: block.runs.max(1),
                is_root: block.is_root || entered == Entered::ByLookup,
            };
            if is_new {
                self.guessed.insert(offset);
                self.follow(pc);
            }
        }
    }

    fn follow(&mut self, mut pc: GuestAddr) {
        while let Some(word) = self.text.word(pc)
            && !std::mem::replace(self.is_reached(pc), true)
        {
            let next = pc + INSTRUCTION_BYTES;
            match Flow::of(word, pc) {
                Flow::Next => {
                    pc = next;
                    continue;
                }
                Flow::Jump(target) => self.pending.push((target, Entered::Directly)),
                Flow::Branch(_, target) => {
                    let counts = if target <= pc { BACKWARD } else { FORWARD };
                    self.profile.branches.entry((pc - self.text.start) as u32).or_insert(counts);
                    self.pending.extend([(target, Entered::Directly), (next, Entered::Directly)]);
                }
                Flow::Call(callee) => {
                    self.pending.extend([(callee, Entered::Directly), (next, Entered::Directly)])
                }
                Flow::CallTo { .. } => self.pending.push((next, Entered::Directly)),
                Flow::Stop if word == Word::SYSCALL => self.pending.push((next, Entered::ByLookup)),
                _ => {}
            }
            return;
        }
    }
}
