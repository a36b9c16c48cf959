//! What optimized code gives up until a guest could tell.

bitflags::bitflags! {
    /// Each of these makes code slower, so a process asks for it only when it comes to need it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Guarantees: u8 {
        /// A fault or a poll shows every register and the flags, even those that are dead.
        const EXACT_FAULTS = 1;
        /// The pairs that FEAT_LSE2 makes atomic are single accesses.
        const ATOMIC_PAIRS = 2;
    }
}

#[cfg(test)]
mod tests {
    use crate::address::GuestAddr;
    use crate::guest::branch::INSTRUCTION_BYTES;
    use crate::guest::decode::Word;
    use crate::guest::model::CpuModel;
    use crate::host::x64::{Backend, Features};
    use crate::ir::{Effects, Mode};
    use crate::regalloc::Policy;
    use crate::translate::{CodeSource, Profile, Request, Scope, Translator};

    /// Straight code at address zero.
    struct Listing(Vec<u32>);

    impl CodeSource for Listing {
        fn word(&self, pc: GuestAddr) -> Option<Word> {
            self.0.get((pc.0 / INSTRUCTION_BYTES) as usize).copied().map(Word)
        }
    }

    impl Profile for Listing {
        fn runs(&self, _: GuestAddr) -> u32 {
            1000
        }

        fn outcomes(&self, _: GuestAddr) -> [u32; 2] {
            [0; 2]
        }

        fn starts_region(&self, _: GuestAddr) -> bool {
            true
        }
    }

    /// Whether any of eight stores to consecutive addresses is packed. `step` is 16 bytes in the
    /// offset field of `first`.
    fn joins_stores(first: u32, step: u32) -> bool {
        const ADD_V1: u32 = 0x4ea1_8421; // add v1.4s, v1.4s, v1.4s
        const RET: u32 = 0xd65f_03c0;
        // The pass looks only at blocks that have some arithmetic on vectors.
        let stores = (0..8).map(|index| first + index * step);
        let code = Listing([ADD_V1; 4].into_iter().chain(stores).chain([RET]).collect());
        let backend = Backend::with_features(Features::empty(), Policy::default());
        let mut translator =
            Translator::with_backend(CpuModel::NEWEST_CORE, Policy::default(), backend);
        translator.atomic_pairs = true;
        let translation = translator.translate(&Request {
            entry: GuestAddr(0),
            mode: Mode::DEFAULT,
            scope: Scope::Optimized(&code),
            source: &code,
            relocatable: false,
            precise_faults: false,
        });
        let (region, _) = translation.optimized.unwrap();
        region.ops.iter().any(|op| op.has(Effects::WRITES_MEMORY) && op.ty.is_wide())
    }

    #[test]
    fn atomic_pairs_are_never_joined() {
        assert!(joins_stores(0x3d80_0000, 1 << 10), "str q0, [x0]");
        assert!(!joins_stores(0xa900_7c1f, 2 << 15), "stp xzr, xzr, [x0]");
    }
}
