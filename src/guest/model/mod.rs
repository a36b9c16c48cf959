//! The CPUs that a guest can be shown. All that a guest can learn of one is derived from its entry
//! in [`MODELS`], so its ID registers, `AT_HWCAP` and /proc/cpuinfo agree with what runs.

mod dependence;
mod features;
mod identification;

use std::sync::atomic::AtomicU64;

pub use self::dependence::{Answers, Dependence, Questions, Recorder};
pub use self::features::Feature;
use self::features::*;
use super::scalable::{GRANULE_BYTES, VectorLength};
use crate::ir::Mode;

/// The checking modes, in which a CPU is as unforgiving as Arm allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checks {
    pub is_strict: bool,
    pub weak_memory: Option<Seed>,
}

impl Checks {
    pub const NONE: Self = Self { is_strict: false, weak_memory: None };

    /// A number for each set of modes that needs code of its own. It is 0 for none.
    pub fn variant(self) -> u64 {
        u64::from(self.is_strict) | u64::from(self.weak_memory.is_some()) << 1
    }
}

/// What decides the random choices of `--weak-memory`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seed {
    pub number: u64,
    /// The id of the process that was first given it.
    pub owner: u32,
}

/// What translation may need is behind methods, which tell a [`Recorder`] what was asked.
#[derive(Clone, Debug)]
pub struct CpuModel {
    pub name: &'static str,
    midr: u32,
    features: Features,
    vector_length: VectorLength,
    /// The longest that a thread can ask for.
    pub longest_vectors: VectorLength,
    pub checks: Checks,
    asked: Option<&'static AtomicU64>,
}

pub static MODELS: [CpuModel; 10] = [
    CpuModel::new("neoverse-n1", 0x414f_d0c1, NEOVERSE_N1),
    CpuModel::new("cortex-a53", 0x410f_d034, CORTEX_A53),
    CpuModel::new("cortex-a55", 0x412f_d050, NEOVERSE_N1),
    CpuModel::new("cortex-a57", 0x411f_d070, CORTEX_A53),
    CpuModel::new("cortex-a72", 0x410f_d083, CORTEX_A53),
    CpuModel::new("cortex-a76", 0x414f_d0b1, NEOVERSE_N1),
    CpuModel::new("neoverse-v1", 0x411f_d402, NEOVERSE_V1).with_vector_bytes(32),
    CpuModel::new("neoverse-n2", 0x410f_d493, NEOVERSE_N2),
    CpuModel::new("neoverse-v2", 0x410f_d4f1, NEOVERSE_V2),
    CpuModel {
        longest_vectors: VectorLength::LONGEST,
        ..CpuModel::new("max", 0x000f_0510, MAX).with_vector_bytes(64)
    },
];

impl CpuModel {
    pub const DEFAULT: &'static Self = &MODELS[0];
    /// The default under QEMU's name and through binfmt_misc, where any program is expected to run.
    pub const NEWEST_CORE: &'static Self = &MODELS[8];
    /// Has every feature. It decodes words where the model does not matter, and runs no guest.
    pub const EVERYTHING: Self = Self::new("", 0, Features(u64::MAX)).with_vector_bytes(32);

    const fn new(name: &'static str, midr: u32, features: Features) -> Self {
        Self {
            name,
            midr,
            features,
            vector_length: VectorLength::SHORTEST,
            longest_vectors: VectorLength::SHORTEST,
            checks: Checks::NONE,
            asked: None,
        }
    }

    const fn with_vector_bytes(self, bytes: usize) -> Self {
        let length = VectorLength::of_bytes(bytes).expect("it is a valid length");
        Self { vector_length: length, longest_vectors: length, ..self }
    }

    /// MIDR_EL1.
    pub fn midr(&self) -> u32 {
        self.note(Questions::MIDR);
        self.midr
    }

    /// The length of SVE's vectors when a program starts. Without SVE it is that of a V register.
    pub fn starting_length(&self) -> VectorLength {
        self.note(Questions::VECTOR_LENGTH);
        self.vector_length
    }

    /// The vector length that code of this mode is translated for.
    pub fn vector_length_in(&self, mode: Mode) -> VectorLength {
        let chosen = mode.granules().filter(|_| self.has(Feature::Sve));
        chosen
            .and_then(|granules| VectorLength::of_bytes(granules * GRANULE_BYTES))
            .unwrap_or_else(|| self.starting_length())
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        MODELS.iter().find(|model| model.name == name)
    }

    /// This CPU with another first or longest vector length. The one that is not given follows the
    /// other as far as it must.
    pub fn with_lengths(
        &'static self,
        first: Option<VectorLength>,
        longest: Option<VectorLength>,
    ) -> &'static Self {
        if !self.has(Feature::Sve) || first.or(longest).is_none() {
            return self;
        }
        let first = first.unwrap_or(self.vector_length);
        let longest_vectors = longest.unwrap_or(self.longest_vectors.max(first));
        Box::leak(Box::new(Self {
            vector_length: first.min(longest_vectors),
            longest_vectors,
            ..*self
        }))
    }

    pub fn with_checks(&'static self, checks: Checks) -> &'static Self {
        if checks == self.checks { self } else { Box::leak(Box::new(Self { checks, ..*self })) }
    }

    pub fn has(&self, feature: Feature) -> bool {
        let wanted = Features(1 << feature as u32);
        self.note(Questions::about(wanted));
        self.features.0 & wanted.0 != 0
    }
}
