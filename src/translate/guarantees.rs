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
