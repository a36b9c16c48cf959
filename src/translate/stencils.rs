//! The host code of single instructions, kept for reuse wherever the same word occurs.
//!
//! Programs repeat their words: most of those that a run meets, it has met before. The first tier
//! keeps every guest register in a fixed place, so a word's host code does not depend on its
//! neighbours. That code is made once, by the same lifter and back end as any other, as a
//! *stencil* with *holes* for the addresses that depend on where the word is. From then on,
//! translating the word is a copy and a patch of each hole.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Output;
use crate::address::GuestAddr;
use crate::guest::decode::Word;
use crate::host::Backend;
use crate::host::code::{Code, Link, Relocation, Symbol};
use crate::ir::{Counter, FlagsForm, Mode};

/// A guest that generates code has no end of words. Past this much code, all stencils are dropped.
const MOST_BYTES: usize = 4 << 20;

/// All that the code of a stencil depends on, packed so that it hashes quickly.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StencilKey(u64);

impl StencilKey {
    /// `word` has its standard offset, or is `None` for the start of a region. `flags` is the form
    /// in which the host's flags hold the guest's, if they do and the word reads them.
    pub fn new(word: Option<Word>, mode: Mode, untags: bool, flags: Option<FlagsForm>) -> Self {
        let word = word.map_or(1 << 32, |word| word.0.into());
        let flags = flags.map_or(0, |form| form as u64 + 1);
        Self(word | u64::from(untags) << 33 | flags << 34 | mode.key_bits())
    }
}

/// The addresses that one occurrence of a word stands for.
#[derive(Clone, Copy)]
pub struct Occurrence {
    pub pc: GuestAddr,
    /// What its offset leads to. A word that has none leads to itself.
    pub target: GuestAddr,
}

impl Occurrence {
    /// What the word's addresses can be near. Zero is for a branch to the zero register.
    fn anchors(self) -> [GuestAddr; 3] {
        [self.pc, self.target, GuestAddr(0)]
    }
}

/// An address, by its distance from one of the anchors of an [`Occurrence`].
#[derive(Clone, Copy)]
struct Hole {
    anchor: u8,
    distance: i8,
}

impl Hole {
    fn new(address: GuestAddr, occurrence: Occurrence) -> Self {
        let near = |(anchor, base): (u8, GuestAddr)| {
            Some(Self { anchor, distance: (address - base).cast_signed().try_into().ok()? })
        };
        (0..).zip(occurrence.anchors()).find_map(near).expect("a word's row names its offset")
    }

    fn address(self, occurrence: Occurrence) -> GuestAddr {
        occurrence.anchors()[usize::from(self.anchor)].offset(self.distance.into())
    }
}

/// Offsets are from the start of the stencil.
#[derive(Clone, Copy)]
enum Patch {
    Address { offset: u32, hole: Hole },
    Link { offset: u32, stub: u32, hole: Hole },
    Counter { offset: u32, bias: u8, counter: Counter },
    Votes { offset: u32, bias: u8 },
}

/// How control leaves a stencil.
#[derive(Clone, Copy)]
pub struct Ending {
    pub falls_through: bool,
    /// The form in which the host's flags then hold the guest's.
    pub flags: Option<FlagsForm>,
    /// Whether a thread can come back into it after other code has changed.
    pub holds_threads: bool,
}

#[derive(Clone)]
pub struct Stencil {
    /// Its code, and then its safepoint table.
    bytes: Range<u32>,
    code_bytes: u32,
    first_patch: u32,
    patches: u8,
    /// Bit `n` is set if the stencil may start `n` bytes past a multiple of [`Code::ALIGNMENT`].
    starts: u16,
    pub ending: Ending,
}

#[derive(Default)]
pub struct Stencils {
    by_key: FxHashMap<StencilKey, Stencil>,
    bytes: Vec<u8>,
    patches: Vec<Patch>,
}

/// Literals need their alignment, and the field of a link must not cross a multiple of it.
fn possible_starts(code: &Code) -> u16 {
    const FIELD_BYTES: usize = size_of::<u32>();
    if code.bytes.len() > code.literals_start as usize {
        return 1;
    }
    let crossing =
        |link: &Link| (u16::MAX << (Code::ALIGNMENT - FIELD_BYTES + 1)).rotate_right(link.offset);
    code.links.iter().fold(u16::MAX, |starts, link| starts & !crossing(link))
}

impl Stencils {
    #[inline]
    pub fn get(&self, key: StencilKey) -> Option<Stencil> {
        self.by_key.get(&key).cloned()
    }

    /// Keeps the code that was made for one occurrence of a word, with its safepoint table.
    pub fn insert(
        &mut self,
        key: StencilKey,
        Output { code, safepoints, .. }: &Output,
        made_for: Occurrence,
        ending: Ending,
    ) -> Stencil {
        if self.bytes.len() > MOST_BYTES {
            *self = Self::default();
        }
        let (start, first_patch) = (self.bytes.len() as u32, self.patches.len());
        self.bytes.extend_from_slice(&code.bytes);
        self.bytes.extend_from_slice(safepoints.bytes());
        let relocations =
            code.relocations.iter().map(|&Relocation { offset, bias, symbol }| match symbol {
                Symbol::Hole(address) => {
                    Patch::Address { offset, hole: Hole::new(address, made_for) }
                }
                Symbol::Counter(counter) => Patch::Counter { offset, bias, counter },
                Symbol::Votes(_) => Patch::Votes { offset, bias },
                Symbol::Guest(_) => unreachable!("a stencil has no image to be near"),
            });
        let links = code.links.iter().map(|&Link { offset, stub, target }| Patch::Link {
            offset,
            stub,
            hole: Hole::new(target, made_for),
        });
        self.patches.extend(relocations.chain(links));

        let stencil = Stencil {
            bytes: start..self.bytes.len() as u32,
            code_bytes: code.bytes.len() as u32,
            first_patch: first_patch as u32,
            patches: (self.patches.len() - first_patch).try_into().expect("a word has few holes"),
            starts: possible_starts(code),
            ending,
        };
        self.by_key.insert(key, stencil.clone());
        stencil
    }

    /// Appends a stencil to the region that starts at `entry`.
    #[inline]
    pub fn paste<B: Backend>(
        &self,
        stencil: &Stencil,
        output: &mut Output,
        entry: GuestAddr,
        occurrence: Occurrence,
    ) {
        let Output { code, safepoints: table, holds_threads, voting_branches } = output;
        *holds_threads |= stencil.ending.holds_threads;
        let padding = stencil.starts.rotate_right(code.bytes.len() as u32).trailing_zeros();
        if padding != 0 {
            B::pad(&mut code.bytes, padding as usize);
        }
        let start = code.bytes.len() as u32;
        let bytes = &self.bytes[stencil.bytes.start as usize..stencil.bytes.end as usize];
        let (instructions, safepoints) = bytes.split_at(stencil.code_bytes as usize);
        code.bytes.extend_from_slice(instructions);
        table.append(safepoints, start, (occurrence.pc - entry) as i32);

        for patch in &self.patches[stencil.first_patch as usize..][..stencil.patches.into()] {
            match *patch {
                Patch::Address { offset, hole } => {
                    let field = &mut code.bytes[(start + offset) as usize..];
                    B::fill_hole(field, hole.address(occurrence));
                }
                Patch::Link { offset, stub, hole } => code.links.push(Link {
                    offset: start + offset,
                    stub: start + stub,
                    target: hole.address(occurrence),
                }),
                Patch::Counter { offset, bias, counter } => code.relocations.push(Relocation {
                    offset: start + offset,
                    bias,
                    symbol: Symbol::Counter(counter),
                }),
                Patch::Votes { offset, bias } => {
                    let symbol = Symbol::Votes(occurrence.pc);
                    code.relocations.push(Relocation { offset: start + offset, bias, symbol });
                    voting_branches.push(occurrence.pc);
                }
            }
        }
    }
}
