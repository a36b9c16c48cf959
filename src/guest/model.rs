//! The CPUs that a guest can be shown. All that a guest can learn of one is derived from its entry
//! in [`MODELS`], so its ID registers, `AT_HWCAP` and /proc/cpuinfo agree with what runs.

/// An optional part of the architecture, by the Arm manual's name without its `FEAT_`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// ARMv8.0 with floating point and Advanced SIMD, which every model has.
    Base,
    /// The real core can run AArch32 code, so Linux shows the AArch32 ID registers.
    Aa32,
    Aes,
    Pmull,
    Sha1,
    Sha256,
    Crc32,
    /// The atomic instructions of the Large System Extensions.
    Lse,
    /// Half-precision arithmetic, scalar and vector.
    Fp16,
    /// `sqrdmlah` and `sqrdmlsh`.
    Rdm,
    /// `ldapr`.
    Lrcpc,
    /// `dc cvap`.
    Dpb,
    DotProd,
    /// `ldlar` and `stllr`.
    Lor,
}

/// The ID registers in which Linux shows a process anything but zeros. Each is `CRm << 3 | op2`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IdRegister {
    Isar5Aa32 = 0o25,
    Isar6Aa32 = 0o27,
    Mvfr0 = 0o30,
    Mvfr1 = 0o31,
    Pfr0 = 0o40,
    Dfr0 = 0o50,
    Isar0 = 0o60,
    Isar1 = 0o61,
    Mmfr0 = 0o70,
}

/// A field of an ID register: the feature that it tells of, the register, the field's position,
/// and the least value there that stands for the feature.
struct IdField(Feature, IdRegister, u8, u8);

const ID_FIELDS: &[IdField] = {
    use {Feature::*, IdRegister::*};
    &[
        // What Linux puts in the fields that it hides: AArch64 alone at EL0 and EL1, ARMv8 debug,
        // no page size at stage 1, and none at stage 2.
        IdField(Base, Pfr0, 0, 1),
        IdField(Base, Pfr0, 4, 1),
        IdField(Base, Dfr0, 0, 6),
        IdField(Base, Mmfr0, 24, 15),
        IdField(Base, Mmfr0, 28, 15),
        IdField(Base, Mmfr0, 32, 1),
        IdField(Base, Mmfr0, 36, 1),
        IdField(Base, Mmfr0, 40, 1),
        IdField(Fp16, Pfr0, 16, 1),
        IdField(Fp16, Pfr0, 20, 1),
        IdField(Aes, Isar0, 4, 1),
        IdField(Pmull, Isar0, 4, 2),
        IdField(Sha1, Isar0, 8, 1),
        IdField(Sha256, Isar0, 12, 1),
        IdField(Crc32, Isar0, 16, 1),
        IdField(Lse, Isar0, 20, 2),
        IdField(Rdm, Isar0, 28, 1),
        IdField(DotProd, Isar0, 44, 1),
        IdField(Dpb, Isar1, 0, 1),
        IdField(Lrcpc, Isar1, 20, 1),
        IdField(Pmull, Isar5Aa32, 4, 2),
        IdField(Sha1, Isar5Aa32, 8, 1),
        IdField(Sha256, Isar5Aa32, 12, 1),
        IdField(Crc32, Isar5Aa32, 16, 1),
        IdField(DotProd, Isar6Aa32, 4, 1),
        IdField(Base, Mvfr0, 8, 2),
        IdField(Base, Mvfr1, 8, 1),
        IdField(Base, Mvfr1, 12, 1),
        IdField(Base, Mvfr1, 16, 1),
        IdField(Base, Mvfr1, 20, 1),
        IdField(Fp16, Mvfr1, 20, 2),
        IdField(Base, Mvfr1, 24, 2),
        IdField(Fp16, Mvfr1, 24, 3),
    ]
};

/// A feature's bit in `AT_HWCAP`, or from 64 on in `AT_HWCAP2`, and its word in /proc/cpuinfo.
struct Capability {
    feature: Feature,
    bit: u8,
    /// Padded with spaces. A `&str` would need a relocation at every start.
    name: [u8; 10],
}

const fn capability(feature: Feature, bit: u8, word: &str) -> Capability {
    let mut name = [b' '; _];
    name.split_at_mut(word.len()).0.copy_from_slice(word.as_bytes());
    Capability { feature, bit, name }
}

/// In the order of the bits, which is that of /proc/cpuinfo.
const CAPABILITIES: &[Capability] = {
    use Feature::*;
    &[
        capability(Base, 0, "fp"),
        capability(Base, 1, "asimd"),
        capability(Aes, 3, "aes"),
        capability(Pmull, 4, "pmull"),
        capability(Sha1, 5, "sha1"),
        capability(Sha256, 6, "sha2"),
        capability(Crc32, 7, "crc32"),
        capability(Lse, 8, "atomics"),
        capability(Fp16, 9, "fphp"),
        capability(Fp16, 10, "asimdhp"),
        capability(Base, 11, "cpuid"),
        capability(Rdm, 12, "asimdrdm"),
        capability(Lrcpc, 15, "lrcpc"),
        capability(Dpb, 16, "dcpop"),
        capability(DotProd, 20, "asimddp"),
    ]
};

/// A set of [`Feature`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Features(u64);

impl Features {
    const fn with(mut self, mut features: &[Feature]) -> Self {
        while let [feature, rest @ ..] = features {
            (self.0, features) = (self.0 | 1 << *feature as u32, rest);
        }
        self
    }
}

const CORTEX_A53: Features = {
    use Feature::*;
    Features(0).with(&[Base, Aa32, Aes, Pmull, Sha1, Sha256, Crc32])
};
const NEOVERSE_N1: Features = {
    use Feature::*;
    CORTEX_A53.with(&[Lse, Rdm, Lor, Dpb, Fp16, Lrcpc, DotProd])
};

#[derive(Debug, PartialEq, Eq)]
pub struct CpuModel {
    pub name: &'static str,
    /// MIDR_EL1.
    pub midr: u32,
    features: Features,
}

pub static MODELS: [CpuModel; 6] = [
    CpuModel::new("neoverse-n1", 0x414f_d0c1, NEOVERSE_N1),
    CpuModel::new("cortex-a53", 0x410f_d034, CORTEX_A53),
    CpuModel::new("cortex-a55", 0x412f_d050, NEOVERSE_N1),
    CpuModel::new("cortex-a57", 0x411f_d070, CORTEX_A53),
    CpuModel::new("cortex-a72", 0x410f_d083, CORTEX_A53),
    CpuModel::new("cortex-a76", 0x414f_d0b1, NEOVERSE_N1),
];

impl CpuModel {
    pub const DEFAULT: &'static Self = &MODELS[0];
    /// Has every feature. It decodes words where the model does not matter, and runs no guest.
    pub const EVERYTHING: Self = Self::new("", 0, Features(u64::MAX));

    const fn new(name: &'static str, midr: u32, features: Features) -> Self {
        Self { name, midr, features }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        MODELS.iter().find(|model| model.name == name)
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.0 >> feature as u32 & 1 != 0
    }

    /// AT_HWCAP.
    pub fn hwcap(&self) -> u64 {
        self.capabilities().fold(0, |hwcap, row| hwcap | 1 << row.bit)
    }

    /// The `Features` line of /proc/cpuinfo.
    pub fn feature_names(&self) -> impl Iterator<Item = &'static str> {
        self.capabilities().filter_map(|row| str::from_utf8(row.name.trim_ascii_end()).ok())
    }

    /// What Linux gives a process that reads the system register `(3, 0, 0, crm, op2)`, or `None`
    /// if it raises SIGILL. It emulates three registers where `crm` is 0, and all from 2 to 7.
    pub fn id_register(&self, crm: u32, op2: u32) -> Option<u64> {
        const SAFE_MPIDR: u64 = 1 << 31;
        const FIELD_MASK: u64 = 0xf;

        match (crm, op2) {
            (0, 0) => Some(self.midr.into()),
            (0, 5) => Some(SAFE_MPIDR),
            (0, 6) => Some(0),
            (2..=3, _) if !self.has(Feature::Aa32) => Some(0),
            (2..=7, _) => {
                let is_shown =
                    |field: &&IdField| field.1 as u32 == crm << 3 | op2 && self.has(field.0);
                let raise = |id: u64, &IdField(_, _, shift, least): &IdField| {
                    id & !(FIELD_MASK << shift)
                        | (id >> shift & FIELD_MASK).max(least.into()) << shift
                };
                Some(ID_FIELDS.iter().filter(is_shown).fold(0, raise))
            }
            _ => None,
        }
    }

    fn capabilities(&self) -> impl Iterator<Item = &'static Capability> {
        CAPABILITIES.iter().filter(|row| self.has(row.feature))
    }
}
