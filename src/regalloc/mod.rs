//! The hybrid register allocator. It knows no machine: `docs/allocator.md` tells how it works and
//! why.

mod allocation;
mod allocator;
mod bound;
mod check;
mod distance;
mod loops;
mod machine;
mod moves;
mod operation;
mod quick;
mod registers;
mod state;
#[cfg(test)]
mod tests;
mod traffic;

pub use allocation::{Allocation, Holders, Location, Snapshot, Step};
pub use allocator::Allocator;
pub use check::check;
pub use machine::{Constraints, Convention, HostReg, Machine, Operands, RegMask};
pub use quick::QuickAllocator;
pub use traffic::Tally;

/// Which value gives up its register when none is free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Policy {
    /// The value that is needed last, weighed by how recently it was used and whether it must be
    /// stored
    #[default]
    LastUse,
    /// The first guest register found (a baseline)
    NonLocal,
    /// Guest registers stay in memory and only temporaries get registers (a baseline)
    BlockLocal,
}
