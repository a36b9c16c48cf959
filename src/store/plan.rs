//! Chooses the regions of an image's stored code, and where each of them ends.
//!
//! A region starts at each function, at each other place that was looked up, and wherever a region leaves for code that
//! has run. It stops at other functions, so a loop stays whole inside its own. Regions that start in the middle of a
//! function repeat the rest of it, which is worth the room only on paths that run often.

use rustc_hash::{FxHashMap, FxHashSet};

use super::profile::{Block, HOT_RUNS, ImageProfile, Place};
use super::text::Contents;
use crate::address::GuestAddr;
use crate::guest::branch::{Flow, INSTRUCTION_BYTES};
use crate::guest::decode::Word;
use crate::translate::{CodeSource, Origin, Profile};

/// Code that ran less often than this is in no more regions than [`MOST_COLD_COPIES`], besides its own.
const WARM_RUNS: u32 = 32;
const MOST_COLD_COPIES: u8 = 2;

pub struct Plan<'a> {
    pub text: &'a Contents,
    profile: &'a ImageProfile,
    functions: FxHashSet<u32>,
}

/// How many of the regions so far hold each instruction.
#[derive(Default)]
pub struct Copies(FxHashMap<u32, [u8; Self::GROUP]>);

impl Copies {
    const GROUP: usize = 32;

    fn index(offset: u32) -> (u32, usize) {
        let word = offset / INSTRUCTION_BYTES as u32;
        (word / Self::GROUP as u32, word as usize % Self::GROUP)
    }

    fn at(&self, offset: u32) -> u8 {
        let (group, index) = Self::index(offset);
        self.0.get(&group).map_or(0, |counts| counts[index])
    }

    pub fn add(&mut self, text: &Contents, origin: &Origin) {
        for range in origin.lifted() {
            for offset in (range.start - text.start..range.end - text.start)
                .step_by(INSTRUCTION_BYTES as usize)
            {
                let (group, index) = Self::index(offset as u32);
                let count = &mut self.0.entry(group).or_default()[index];
                *count = count.saturating_add(1);
            }
        }
    }
}

impl<'a> Plan<'a> {
    pub fn new(text: &'a Contents, profile: &'a ImageProfile) -> Self {
        let mut plan = Self { text, profile, functions: FxHashSet::default() };
        for (place, block) in &profile.blocks {
            let pc = text.address(place.offset);
            let callee = plan.callee_of_block(pc).and_then(|callee| text.offset(callee));
            let entered = (block.is_root && !plan.is_fallen_into(pc)).then_some(place.offset);
            plan.functions.extend(callee.into_iter().chain(entered));
        }
        plan
    }

    fn flow(&self, pc: GuestAddr) -> Option<Flow> {
        self.text.word(pc).map(|word| Flow::of(word, pc))
    }

    fn callee_of_block(&self, start: GuestAddr) -> Option<GuestAddr> {
        const MOST_INSTRUCTIONS: u64 = 256;
        let mut flows =
            (0..MOST_INSTRUCTIONS).map_while(|index| self.flow(start + index * INSTRUCTION_BYTES));
        if let Flow::Call(callee) = flows.find(|flow| *flow != Flow::Next)? {
            Some(callee)
        } else {
            None
        }
    }

    /// If so, a lookup of it was a return from a call, a syscall or a signal.
    fn is_fallen_into(&self, pc: GuestAddr) -> bool {
        const MOST_PADDING: i64 = 16;
        let before = (1..=MOST_PADDING).map(|count| pc.offset(-count * INSTRUCTION_BYTES as i64));
        let mut words = before.map_while(|pc| Some((self.text.word(pc)?, pc)));
        words.find(|(word, _)| *word != Word::NOP).is_some_and(|(word, pc)| {
            word.0 != 0
                && !matches!(Flow::of(word, pc), Flow::Jump(_) | Flow::JumpTo { .. } | Flow::Return)
        })
    }

    fn runs(&self, place: Place) -> u32 {
        self.profile.blocks.get(&place).map_or(0, |block| block.runs)
    }

    /// Regions are built in this order. A function comes before the regions that start inside it, so it is whole.
    pub fn turn_of(&self, entry: Place) -> (bool, Place) {
        (!self.functions.contains(&entry.offset), entry)
    }

    /// Where regions are sure to start, in the order of the text.
    pub fn roots(&self) -> Vec<Place> {
        let blocks = self.profile.blocks.iter();
        let roots = blocks.filter(|(place, block)| self.is_root(**place, **block));
        let mut roots: Vec<_> = roots.map(|(place, _)| *place).collect();
        roots.sort_unstable();
        roots
    }

    fn is_root(&self, place: Place, block: Block) -> bool {
        block.is_root && self.text.word(self.text.address(place.offset)).is_some()
    }

    /// Whether a region that branches to `target` needs code there.
    pub fn follows(&self, target: Place, origin: &Origin) -> bool {
        // A region that is full ends in the middle of a block, where nothing has been counted.
        let pc = self.text.address(target.offset);
        let is_cut = || {
            self.flow(pc.offset(-(INSTRUCTION_BYTES as i64))) == Some(Flow::Next)
                && origin.lifted().iter().any(|range| range.end == pc)
        };
        self.runs(target) > 0 || is_cut()
    }

    /// Hot regions are placed together.
    pub fn is_hot(&self, entry: Place, blocks: impl IntoIterator<Item = GuestAddr>) -> bool {
        let mut offsets = blocks.into_iter().filter_map(|pc| self.text.offset(pc));
        offsets.any(|offset| self.runs(Place { offset, ..entry }) >= HOT_RUNS)
    }

    pub fn advice_for(&'a self, entry: Place, copies: &'a Copies) -> impl Profile + 'a {
        Advice { plan: self, entry, is_warm: self.runs(entry) >= WARM_RUNS, copies }
    }
}

struct Advice<'a> {
    plan: &'a Plan<'a>,
    entry: Place,
    is_warm: bool,
    copies: &'a Copies,
}

impl Profile for Advice<'_> {
    fn runs(&self, pc: GuestAddr) -> u32 {
        self.plan.text.offset(pc).map_or(0, |offset| self.plan.runs(Place { offset, ..self.entry }))
    }

    fn outcomes(&self, pc: GuestAddr) -> [u32; 2] {
        let counts =
            self.plan.text.offset(pc).and_then(|offset| self.plan.profile.branches.get(&offset));
        counts.copied().unwrap_or_default()
    }

    fn starts_region(&self, pc: GuestAddr) -> bool {
        let Some(offset) = self.plan.text.offset(pc) else { return true };
        let is_worth_copying = || self.is_warm && self.runs(pc) >= WARM_RUNS;
        self.plan.functions.contains(&offset)
            || self.copies.at(offset) >= MOST_COLD_COPIES && !is_worth_copying()
    }
}
