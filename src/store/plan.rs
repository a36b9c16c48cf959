//! Chooses the regions of an image's stored code, and where each of them ends.
//!
//! A region starts at each function, at each other place that was looked up, and wherever a region
//! leaves for code that has run. It stops at other functions, so a loop stays whole inside its own.
//! A region that starts in the middle of a function repeats the rest of that function, which is
//! worth the room only on paths that run often.

use std::sync::Mutex;

use rustc_hash::{FxHashMap, FxHashSet};

use super::profile::{Block, HOT_RUNS, ImageProfile, Place, WARM_RUNS};
use super::text::Contents;
use crate::address::{GuestAddr, GuestRange};
use crate::guest::branch::{Flow, INSTRUCTION_BYTES};
use crate::guest::decode::Word;
use crate::translate::{CodeSource, Favourite, Origin, Profile};

/// How many regions, besides its own, may hold code that is not warm, and code that is. With no
/// limit, a long function that is entered in many places would take quadratic room.
const MOST_COLD_COPIES: u8 = 2;
const MOST_WARM_COPIES: u8 = 4;

pub struct Plan<'a> {
    pub text: &'a Contents,
    profile: &'a ImageProfile,
    functions: FxHashSet<u32>,
    copies: Mutex<Copies>,
}

/// How many of the regions so far hold each instruction.
#[derive(Default)]
struct Copies(FxHashMap<u32, [u8; Self::GROUP]>);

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

    fn add(&mut self, text: &Contents, origin: &Origin) {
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
        let plan =
            Self { text, profile, functions: FxHashSet::default(), copies: Mutex::default() };
        let mut functions = FxHashSet::default();
        for (place, block) in &profile.blocks {
            let pc = text.address(place.offset);
            let entered = (block.is_root && !plan.is_fallen_into(pc)).then_some(place.offset);
            functions.extend(plan.callees_of_block(pc).chain(entered));
        }
        Self { functions, ..plan }
    }

    fn flow(&self, pc: GuestAddr) -> Option<Flow> {
        self.text.word(pc).map(|word| Flow::of(word, pc))
    }

    /// The functions that a block calls directly. A counted block runs on through its calls.
    fn callees_of_block(&self, start: GuestAddr) -> impl Iterator<Item = u32> {
        const MOST_INSTRUCTIONS: u64 = 128;
        let addresses = (0..MOST_INSTRUCTIONS).map(move |index| start + index * INSTRUCTION_BYTES);
        let callee = |pc| match self.flow(pc)? {
            Flow::Call(callee) => Some(self.text.offset(callee)),
            Flow::Next | Flow::CallTo { .. } => Some(None),
            _ => None,
        };
        addresses.map_while(callee).flatten()
    }

    /// Whether the code before `pc` runs on into it. If so, a lookup of `pc` was a return from a
    /// call, a syscall or a signal, and no function starts there.
    fn is_fallen_into(&self, pc: GuestAddr) -> bool {
        const MOST_PADDING: i64 = 16;
        let before = (1..=MOST_PADDING).map(|count| pc.offset(-count * INSTRUCTION_BYTES as i64));
        let mut words = before.map_while(|pc| Some((self.text.word(pc)?, pc)));
        words.find(|(word, _)| *word != Word::NOP).is_some_and(|(word, pc)| {
            word.0 != 0
                && !matches!(Flow::of(word, pc), Flow::Jump(_) | Flow::JumpTo { .. } | Flow::Return)
        })
    }

    pub fn runs(&self, place: Place) -> u32 {
        self.profile.blocks.get(&place).map_or(0, |block| block.runs)
    }

    pub fn has_rolled_back(&self, range: &GuestRange) -> bool {
        self.profile.has_rolled_back(self.text, range)
    }

    /// The key by which regions are built in order. Functions come first, so that the regions which
    /// start inside them do not use up their copies.
    pub fn turn_of(&self, entry: Place) -> (bool, Place) {
        (!self.is_function(entry), entry)
    }

    /// The places that were looked up, where regions are sure to start.
    pub fn roots(&self) -> impl Iterator<Item = Place> {
        let blocks = self.profile.blocks.iter();
        blocks.filter(|(place, block)| self.is_root(**place, **block)).map(|(place, _)| *place)
    }

    pub fn is_function(&self, place: Place) -> bool {
        self.functions.contains(&place.offset)
    }

    /// Records the instructions that a new region holds.
    pub fn note_region(&self, origin: &Origin) {
        self.copies.lock().expect("a panic aborts").add(self.text, origin);
    }

    fn is_root(&self, place: Place, block: Block) -> bool {
        block.is_root && self.text.word(self.text.address(place.offset)).is_some()
    }

    /// Whether a region that branches to `target` needs code there.
    pub fn follows(&self, target: Place, origin: &Origin) -> bool {
        // A region that is full, or has come to a jump table, ends in the middle of a block, where
        // nothing has been counted.
        let pc = self.text.address(target.offset);
        let is_cut = || {
            let before = self.flow(pc.offset(-(INSTRUCTION_BYTES as i64)));
            matches!(before, Some(Flow::Next | Flow::Call(_) | Flow::CallTo { .. }))
                && origin.lifted().iter().any(|range| range.end == pc)
        };
        self.runs(target) > 0 || is_cut()
    }

    /// Whether a region has a hot block. Such regions are placed together.
    pub fn is_hot(&self, entry: Place, blocks: impl IntoIterator<Item = GuestAddr>) -> bool {
        let mut offsets = blocks.into_iter().filter_map(|pc| self.text.offset(pc));
        offsets.any(|offset| self.runs(Place { offset, ..entry }) >= HOT_RUNS)
    }

    pub fn advice_for(&'a self, entry: Place) -> impl Profile + 'a {
        Advice { plan: self, entry, is_warm: self.runs(entry) >= WARM_RUNS }
    }
}

struct Advice<'a> {
    plan: &'a Plan<'a>,
    entry: Place,
    is_warm: bool,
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

    fn favourite(&self, pc: GuestAddr) -> Option<Favourite> {
        self.plan.profile.favourites.get(&self.plan.text.offset(pc)?).copied()
    }

    fn starts_region(&self, pc: GuestAddr) -> bool {
        let Some(offset) = self.plan.text.offset(pc) else { return true };
        let is_warm = self.is_warm && self.runs(pc) >= WARM_RUNS;
        let most = if is_warm { MOST_WARM_COPIES } else { MOST_COLD_COPIES };
        self.plan.functions.contains(&offset)
            || self.plan.copies.lock().expect("a panic aborts").at(offset) >= most
    }
}
