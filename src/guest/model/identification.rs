//! How a guest learns its CPU's features: from the ID registers, `AT_HWCAP` and /proc/cpuinfo.

use super::{CpuModel, Feature};

/// The ID registers in which Linux shows a process anything but zeros. Each is `CRm << 3 | op2`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IdRegister {
    Isar5Aa32 = 0o25,
    Isar6Aa32 = 0o27,
    Mvfr0 = 0o30,
    Mvfr1 = 0o31,
    Pfr0 = 0o40,
    Pfr1 = 0o41,
    Zfr0 = 0o44,
    Dfr0 = 0o50,
    Isar0 = 0o60,
    Isar1 = 0o61,
    Isar2 = 0o62,
    Mmfr0 = 0o70,
    Mmfr2 = 0o72,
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
        // The fields that it shows, by register and position.
        IdField(Fp16, Pfr0, 16, 1),
        IdField(Fp16, Pfr0, 20, 1),
        IdField(Sve, Pfr0, 32, 1),
        IdField(Dit, Pfr0, 48, 1),
        IdField(Bti, Pfr1, 0, 1),
        IdField(Ssbs, Pfr1, 4, 2),
        IdField(Sve2, Zfr0, 0, 1),
        IdField(SveAes, Zfr0, 4, 2),
        IdField(SveBitPerm, Zfr0, 16, 1),
        IdField(SveBf16, Zfr0, 20, 1),
        IdField(SveSha3, Zfr0, 32, 1),
        IdField(SveSm4, Zfr0, 40, 1),
        IdField(SveI8mm, Zfr0, 44, 1),
        IdField(F32mm, Zfr0, 52, 1),
        IdField(F64mm, Zfr0, 56, 1),
        IdField(Aes, Isar0, 4, 1),
        IdField(Pmull, Isar0, 4, 2),
        IdField(Sha1, Isar0, 8, 1),
        IdField(Sha256, Isar0, 12, 1),
        IdField(Sha512, Isar0, 12, 2),
        IdField(Crc32, Isar0, 16, 1),
        IdField(Lse, Isar0, 20, 2),
        IdField(Rdm, Isar0, 28, 1),
        IdField(Sha3, Isar0, 32, 1),
        IdField(Sm3, Isar0, 36, 1),
        IdField(Sm4, Isar0, 40, 1),
        IdField(DotProd, Isar0, 44, 1),
        IdField(Fhm, Isar0, 48, 1),
        IdField(FlagM, Isar0, 52, 1),
        IdField(FlagM2, Isar0, 52, 2),
        IdField(Rng, Isar0, 60, 1),
        IdField(Dpb, Isar1, 0, 1),
        IdField(Dpb2, Isar1, 0, 2),
        IdField(PAuth, Isar1, 8, 3),
        IdField(Fpac, Isar1, 8, 5),
        IdField(Jscvt, Isar1, 12, 1),
        IdField(Fcma, Isar1, 16, 1),
        IdField(Lrcpc, Isar1, 20, 1),
        IdField(Lrcpc2, Isar1, 20, 2),
        IdField(PAuth, Isar1, 28, 1),
        IdField(Frintts, Isar1, 32, 1),
        IdField(Sb, Isar1, 36, 1),
        IdField(Bf16, Isar1, 44, 1),
        IdField(Dgh, Isar1, 48, 1),
        IdField(I8mm, Isar1, 52, 1),
        IdField(Wfxt, Isar2, 0, 2),
        IdField(Mops, Isar2, 16, 1),
        IdField(Hbc, Isar2, 20, 1),
        IdField(Cssc, Isar2, 52, 1),
        IdField(Lse2, Mmfr2, 32, 1),
        IdField(Pmull, Isar5Aa32, 4, 2),
        IdField(Sha1, Isar5Aa32, 8, 1),
        IdField(Sha256, Isar5Aa32, 12, 1),
        IdField(Crc32, Isar5Aa32, 16, 1),
        IdField(DotProd, Isar6Aa32, 4, 1),
        IdField(Fhm, Isar6Aa32, 8, 1),
        IdField(Sb, Isar6Aa32, 12, 1),
        IdField(Bf16, Isar6Aa32, 20, 1),
        IdField(I8mm, Isar6Aa32, 24, 1),
        IdField(Base, Mvfr0, 8, 2),
        IdField(Base, Mvfr1, 8, 1),
        IdField(Base, Mvfr1, 12, 1),
        IdField(Base, Mvfr1, 16, 1),
        IdField(Base, Mvfr1, 20, 1),
        IdField(Fp16, Mvfr1, 20, 2),
        IdField(Base, Mvfr1, 24, 2),
        IdField(Fp16, Mvfr1, 24, 3),
        IdField(Base, Mvfr1, 28, 1),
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
        capability(Jscvt, 13, "jscvt"),
        capability(Fcma, 14, "fcma"),
        capability(Lrcpc, 15, "lrcpc"),
        capability(Dpb, 16, "dcpop"),
        capability(Sha3, 17, "sha3"),
        capability(Sm3, 18, "sm3"),
        capability(Sm4, 19, "sm4"),
        capability(DotProd, 20, "asimddp"),
        capability(Sha512, 21, "sha512"),
        capability(Sve, 22, "sve"),
        capability(Fhm, 23, "asimdfhm"),
        capability(Dit, 24, "dit"),
        capability(Lse2, 25, "uscat"),
        capability(Lrcpc2, 26, "ilrcpc"),
        capability(FlagM, 27, "flagm"),
        capability(Ssbs, 28, "ssbs"),
        capability(Sb, 29, "sb"),
        capability(PAuth, 30, "paca"),
        capability(PAuth, 31, "pacg"),
        capability(Dpb2, 64, "dcpodp"),
        capability(Sve2, 65, "sve2"),
        capability(SveAes, 66, "sveaes"),
        capability(SveAes, 67, "svepmull"),
        capability(SveBitPerm, 68, "svebitperm"),
        capability(SveSha3, 69, "svesha3"),
        capability(SveSm4, 70, "svesm4"),
        capability(FlagM2, 71, "flagm2"),
        capability(Frintts, 72, "frint"),
        capability(SveI8mm, 73, "svei8mm"),
        capability(F32mm, 74, "svef32mm"),
        capability(F64mm, 75, "svef64mm"),
        capability(SveBf16, 76, "svebf16"),
        capability(I8mm, 77, "i8mm"),
        capability(Bf16, 78, "bf16"),
        capability(Dgh, 79, "dgh"),
        capability(Rng, 80, "rng"),
        capability(Bti, 81, "bti"),
        capability(Wfxt, 95, "wfxt"),
        capability(Cssc, 98, "cssc"),
        capability(Mops, 107, "mops"),
        capability(Hbc, 108, "hbc"),
    ]
};

impl CpuModel {
    /// AT_HWCAP and AT_HWCAP2.
    pub fn hwcaps(&self) -> [u64; 2] {
        let bits = self.capabilities().fold(0u128, |bits, row| bits | 1 << row.bit);
        [bits as u64, (bits >> u64::BITS) as u64]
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
            (0, 0) => Some(self.midr().into()),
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
