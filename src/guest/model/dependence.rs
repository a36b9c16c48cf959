//! What a translation depends on in the CPU that it was made for.
//!
//! Most code comes out the same on every model and at every vector length, and the store keeps it
//! once. Which code does is never guessed from the instructions. Translation can learn of a CPU
//! only by asking its [`CpuModel`] about a feature, its MIDR or its vector length, and a
//! [`Recorder`] notes each such question. A CPU that answers all of them alike would have led the
//! translator down the same path, to the same code.
//!
//! So a lifter should ask last: `is_rare_case && cpu.has(..)` shares more than the reverse.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{CpuModel, Features};

/// A set of the things that can be asked of a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Questions(u64);

impl Questions {
    pub(super) const MIDR: Self = Self(1);
    pub(super) const VECTOR_LENGTH: Self = Self(2);

    pub(super) fn about(features: Features) -> Self {
        Self(features.0 << 2)
    }
}

impl std::ops::BitOrAssign for Questions {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// How a CPU answers every question. Its checking modes are left out, since they change all code.
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Answers {
    features: u64,
    midr: u32,
    vector_bytes: u32,
}

impl Answers {
    pub fn agree_on(self, other: Self, asked: Questions) -> bool {
        let has_asked = |questions: Questions| asked.0 & questions.0 != 0;
        !(has_asked(Questions::about(Features(self.features ^ other.features)))
            || has_asked(Questions::MIDR) && self.midr != other.midr
            || has_asked(Questions::VECTOR_LENGTH) && self.vector_bytes != other.vector_bytes)
    }
}

/// What one translation asked, and whom.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Dependence {
    pub asked: Questions,
    answers: Answers,
}

impl Dependence {
    /// Whether translating for `cpu` would give the same code.
    pub fn is_met_by(self, cpu: Answers) -> bool {
        self.answers.agree_on(cpu, self.asked)
    }
}

impl CpuModel {
    pub fn answers(&self) -> Answers {
        let vector_bytes = self.vector_length.bytes() as u32;
        Answers { features: self.features.0, midr: self.midr, vector_bytes }
    }

    #[inline]
    pub(super) fn note(&self, questions: Questions) {
        if let Some(asked) = self.asked {
            // A recorder serves one thread, so this need not be one atomic step.
            asked.store(asked.load(Relaxed) | questions.0, Relaxed);
        }
    }
}

/// A copy of a CPU that notes what one thread asks of it. Its few bytes are never freed.
pub struct Recorder {
    pub cpu: &'static CpuModel,
    asked: &'static AtomicU64,
}

impl Recorder {
    pub fn new(cpu: &CpuModel) -> Self {
        let asked = &*Box::leak(Box::default());
        Self { cpu: Box::leak(Box::new(CpuModel { asked: Some(asked), ..*cpu })), asked }
    }

    /// What has been asked since the last call.
    pub fn take(&self) -> Dependence {
        Dependence { asked: Questions(self.asked.swap(0, Relaxed)), answers: self.cpu.answers() }
    }
}

#[cfg(test)]
mod tests {
    use super::super::MODELS;
    use super::*;

    #[test]
    fn every_feature_has_a_question_of_its_own() {
        for CpuModel { features, .. } in &MODELS {
            assert_eq!(Questions::about(*features).0.count_ones(), features.0.count_ones());
        }
    }
}
