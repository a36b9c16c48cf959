//! The analyses and rewrites between building a region and allocating its registers.

mod combine;
mod flags;
mod graph;
mod hoist;
mod layout;
mod liveness;
mod pack;
#[cfg(test)]
mod tests;
mod zeroing;

pub use combine::{Combine, Idioms};
pub use flags::FlagsPass;
pub use graph::{Edge, Graph};
pub use hoist::Hoist;
pub use layout::Layout;
pub use liveness::{Liveness, NextUse, OpLife};
pub use pack::{Pack, WideHost};
pub use zeroing::test_before_zeroing;
