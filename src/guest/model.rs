//! The CPUs that a guest can be shown. All that a guest can learn of one is derived from its entry in [`MODELS`].

/// An optional part of the architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Fp,
    AdvSimd,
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

/// The ID registers in which Linux shows a process any feature of ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdRegister {
    Pfr0,
    Isar0,
    Isar1,
}

/// How Linux tells a process of a feature.
struct Advertisement {
    feature: Feature,
    /// Its word in /proc/cpuinfo.
    name: &'static str,
    hwcap_bit: u32,
    register: IdRegister,
    /// The position of its field in that register, and the least value there that stands for it.
    field: (u32, u64),
}

/// In the order of the HWCAP bits, which is that of /proc/cpuinfo. The kernel itself provides `cpuid`.
const ADVERTISEMENTS: [Advertisement; 15] = {
    use {Feature::*, IdRegister::*};
    const fn row(
        feature: Feature,
        name: &'static str,
        bit: u32,
        id: IdRegister,
        field: (u32, u64),
    ) -> Advertisement {
        Advertisement { feature, name, hwcap_bit: bit, register: id, field }
    }
    [
        row(Fp, "fp", 0, Pfr0, (16, 0)),
        row(AdvSimd, "asimd", 1, Pfr0, (20, 0)),
        row(Aes, "aes", 3, Isar0, (4, 1)),
        row(Pmull, "pmull", 4, Isar0, (4, 2)),
        row(Sha1, "sha1", 5, Isar0, (8, 1)),
        row(Sha256, "sha2", 6, Isar0, (12, 1)),
        row(Crc32, "crc32", 7, Isar0, (16, 1)),
        row(Lse, "atomics", 8, Isar0, (20, 2)),
        row(Fp16, "fphp", 9, Pfr0, (16, 1)),
        row(Fp16, "asimdhp", 10, Pfr0, (20, 1)),
        row(Fp, "cpuid", 11, Pfr0, (16, 0)),
        row(Rdm, "asimdrdm", 12, Isar0, (28, 1)),
        row(Lrcpc, "lrcpc", 15, Isar1, (20, 1)),
        row(Dpb, "dcpop", 16, Isar1, (0, 1)),
        row(DotProd, "asimddp", 20, Isar0, (44, 1)),
    ]
};

/// A set of [`Feature`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Features(u32);

impl Features {
    const fn with(mut self, mut features: &[Feature]) -> Self {
        while let [feature, rest @ ..] = features {
            (self.0, features) = (self.0 | 1 << *feature as u32, rest);
        }
        self
    }
}

const ARMV8_0_CRYPTO: Features = {
    use Feature::*;
    Features(0).with(&[Fp, AdvSimd, Aes, Pmull, Sha1, Sha256, Crc32])
};

const ARMV8_2_CRYPTO: Features =
    ARMV8_0_CRYPTO.with(&[Feature::Lse, Feature::Rdm, Feature::Lor, Feature::Dpb]);

#[derive(Debug, PartialEq, Eq)]
pub struct CpuModel {
    pub name: &'static str,
    /// MIDR_EL1.
    pub midr: u32,
    features: Features,
}

pub static MODELS: [CpuModel; 4] = [
    CpuModel {
        name: "neoverse-n1",
        midr: 0x414f_d0c1,
        features: ARMV8_2_CRYPTO.with(&[Feature::Fp16, Feature::Lrcpc, Feature::DotProd]),
    },
    CpuModel { name: "cortex-a53", midr: 0x410f_d034, features: ARMV8_0_CRYPTO },
    CpuModel { name: "cortex-a57", midr: 0x411f_d070, features: ARMV8_0_CRYPTO },
    CpuModel { name: "cortex-a72", midr: 0x410f_d083, features: ARMV8_0_CRYPTO },
];

impl CpuModel {
    pub const DEFAULT: &'static Self = &MODELS[0];

    pub fn named(name: &str) -> Option<&'static Self> {
        MODELS.iter().find(|model| model.name == name)
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.0 >> feature as u32 & 1 != 0
    }

    /// AT_HWCAP.
    pub fn hwcap(&self) -> u64 {
        self.advertisements().fold(0, |hwcap, row| hwcap | 1 << row.hwcap_bit)
    }

    /// The `Features` line of /proc/cpuinfo.
    pub fn feature_names(&self) -> impl Iterator<Item = &'static str> {
        self.advertisements().map(|row| row.name)
    }

    /// The fields of an ID register that tell of features.
    pub fn id_register(&self, register: IdRegister) -> u64 {
        const FIELD_MASK: u64 = 0xf;
        let rows = self.advertisements().filter(|row| row.register == register);
        rows.fold(0, |id, &Advertisement { field: (shift, least), .. }| {
            id & !(FIELD_MASK << shift) | least.max(id >> shift & FIELD_MASK) << shift
        })
    }

    fn advertisements(&self) -> impl Iterator<Item = &'static Advertisement> {
        ADVERTISEMENTS.iter().filter(|row| self.has(row.feature))
    }
}
