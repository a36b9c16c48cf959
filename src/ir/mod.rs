//! The intermediate representation: a region's control-flow graph of small three-address
//! operations.
//!
//! Operations name guest registers directly, so there is no SSA form to build. Any other operand is
//! a constant, a temporary of one block, or a local that lasts through a loop. `docs/ir.md` has
//! more.

mod builder;
pub mod detail;
pub mod eval;
pub mod float;
pub mod granules;
pub mod lanes;
mod mode;
mod op;
mod opcode;
mod passes;
mod print;
mod region;
#[cfg(test)]
pub mod testing;
pub mod typed;
mod types;
mod value;
mod verify;
pub mod watch;

pub use builder::Address;
pub use builder::Builder;
pub use detail::{
    Alternative, AtomicKind, BitField, Condition, Counter, Detail, Fence, MemoryOrder, Modifier,
    Shift, StateField, Trap,
};
pub use mode::Mode;
pub use op::Op;
pub use opcode::{Effects, Family, Opcode};
pub use passes::{
    Combine, Edge, FlagsPass, Graph, Hoist, Idioms, Layout, Liveness, NextUse, OpLife, Pack,
    WideHost, test_before_zeroing,
};
pub use region::{Block, BlockId, ByEdge, FlagsAt, FlagsForm, FlagsRecipe, Region, Site};
pub use types::{Size, Type};
pub(crate) use value::register_set;
pub use value::{Class, Constant, GuestReg, GuestSet, Value, ValueKind};
pub use verify::verify;
