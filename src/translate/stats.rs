//! What the translator has made, and how long each phase took.

use std::time::{Duration, Instant};

use super::Translation;

#[derive(Clone, Copy)]
pub(super) enum Phase {
    Lift,
    Analyse,
    Allocate,
    Emit,
    /// All the work of the first tier. The other phases are the optimizer's.
    FirstTier,
}

/// Sums over the regions of one tier.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub regions: u64,
    pub guest_instructions: u64,
    pub host_bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct TranslationStats {
    pub first: Totals,
    pub optimized: Totals,
    pub stencils: u64,
    /// These three are of optimized code. Cold instructions are left out.
    pub host_instructions: u64,
    pub spills: u64,
    pub fills: u64,
    times: [Duration; 5],
}

impl std::ops::AddAssign<&Self> for TranslationStats {
    fn add_assign(&mut self, other: &Self) {
        for (sum, part) in [(&mut self.first, other.first), (&mut self.optimized, other.optimized)]
        {
            sum.regions += part.regions;
            sum.guest_instructions += part.guest_instructions;
            sum.host_bytes += part.host_bytes;
        }
        self.stencils += other.stencils;
        self.host_instructions += other.host_instructions;
        self.spills += other.spills;
        self.fills += other.fills;
        self.times.iter_mut().zip(other.times).for_each(|(sum, part)| *sum += part);
    }
}

impl TranslationStats {
    pub fn phases(&self) -> impl Iterator<Item = (&'static str, Duration)> {
        ["lift", "analyse", "allocate", "emit", "make first-tier code"].into_iter().zip(self.times)
    }

    pub(super) fn add(&mut self, translation: &Translation) {
        let mut totals = &mut self.first;
        if let Some((_, allocation)) = translation.optimized {
            let (spills, fills) = allocation.spills_and_fills();
            self.host_instructions += u64::from(translation.code.hot_instructions);
            self.spills += spills as u64;
            self.fills += fills as u64;
            totals = &mut self.optimized;
        }
        totals.regions += 1;
        totals.guest_instructions += u64::from(translation.origin.instructions);
        totals.host_bytes += translation.code.bytes.len() as u64;
    }
}

pub(super) struct Clock<'a>(Option<(&'a mut TranslationStats, Instant)>);

impl<'a> Clock<'a> {
    pub fn start(stats: Option<&'a mut TranslationStats>) -> Self {
        Self(stats.map(|stats| (stats, Instant::now())))
    }

    pub fn lap(&mut self, phase: Phase) {
        if let Some((stats, start)) = &mut self.0 {
            let now = Instant::now();
            stats.times[phase as usize] += now - std::mem::replace(start, now);
        }
    }
}
