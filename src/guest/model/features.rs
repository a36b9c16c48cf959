//! The optional parts of the architecture, and which of them each core has.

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
    /// `dc cvadp`.
    Dpb2,
    /// `fjcvtzs`.
    Jscvt,
    /// Complex arithmetic.
    Fcma,
    /// `ldapur` and `stlur`.
    Lrcpc2,
    /// Atomic accesses need only lie within 16 aligned bytes, and an aligned pair is atomic.
    Lse2,
    FlagM,
    FlagM2,
    /// Rounding to integers of 32 or 64 bits.
    Frintts,
    Sb,
    Ssbs,
    Dit,
    Dgh,
    /// `fmlal` and `fmlsl`.
    Fhm,
    Bf16,
    I8mm,
    Sha512,
    Sha3,
    Sm3,
    Sm4,
    Rng,
    /// Pointer authentication, in its second version.
    PAuth,
    /// A failed authentication faults at once.
    Fpac,
    Bti,
    /// Memory copies and fills.
    Mops,
    /// Scalar `abs`, `cnt`, `ctz`, minimum and maximum.
    Cssc,
    /// `bc.cond`.
    Hbc,
    Wfxt,
    Sve,
    Sve2,
    /// Includes the 128-bit `pmullb` and `pmullt`.
    SveAes,
    SveBitPerm,
    SveSha3,
    SveSm4,
    SveBf16,
    SveI8mm,
    F32mm,
    F64mm,
}

/// A set of [`Feature`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Features(pub u64);

impl Features {
    const fn with(mut self, mut features: &[Feature]) -> Self {
        while let [feature, rest @ ..] = features {
            (self.0, features) = (self.0 | 1 << *feature as u32, rest);
        }
        self
    }

    const fn without(self, features: &[Feature]) -> Self {
        Self(self.0 & !Self(0).with(features).0)
    }
}

pub(super) const CORTEX_A53: Features = {
    use Feature::*;
    Features(0).with(&[Base, Aa32, Aes, Pmull, Sha1, Sha256, Crc32])
};
pub(super) const NEOVERSE_N1: Features = {
    use Feature::*;
    CORTEX_A53.with(&[Lse, Rdm, Lor, Dpb, Fp16, Lrcpc, DotProd])
};

pub(super) const NEOVERSE_V1: Features = {
    use Feature::*;
    NEOVERSE_N1
        .with(&[Dpb2, Jscvt, Fcma, Lrcpc2, Lse2, FlagM, Ssbs, Dit, Dgh, Fhm, Bf16, I8mm])
        .with(&[Sha512, Sha3, Sm3, Sm4, Rng, PAuth, Sve, SveBf16, SveI8mm])
};
pub(super) const NEOVERSE_N2: Features = {
    use Feature::*;
    NEOVERSE_V1.with(&[FlagM2, Frintts, Sb, Fpac, Bti, Sve2, SveAes, SveBitPerm, SveSha3, SveSm4])
};
pub(super) const NEOVERSE_V2: Features = NEOVERSE_N2.without(&[Feature::Aa32]);
pub(super) const MAX: Features = {
    use Feature::*;
    NEOVERSE_V2.with(&[Mops, Cssc, Hbc, Wfxt, F32mm, F64mm])
};
