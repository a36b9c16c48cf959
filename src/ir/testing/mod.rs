//! What the tests of the passes and the allocator are built on: a parser of the printed form, an
//! interpreter of whole regions, random regions, and golden files. `docs/ir.md` tells how to use
//! them.

mod fuzzing;
mod golden;
mod interpret;
pub mod parse;
mod random;
mod rebuild;

pub use golden::golden;
pub use interpret::{Conditions, Event, Place, interpret};
pub use parse::parse;
pub use random::random_region;
