//! The intermediate representation: a region's control-flow graph of small three-address operations.
//!
//! Guest registers and the flags are the only values that live across blocks, and operations name them directly,
//! so there is no SSA form to build. Everything else is a constant or a temporary of one block.

mod builder;
pub mod detail;
pub mod eval;
pub mod float;
pub mod lanes;
mod mode;
mod op;
mod opcode;
mod passes;
mod print;
mod region;
pub mod typed;
mod types;
mod value;
mod verify;

#[cfg(test)]
pub use builder::Address;
pub use builder::Builder;
pub use detail::{
    Alternative, AtomicKind, BitField, Condition, Counter, Detail, Fence, MemoryOrder, Modifier,
    Shift, StateField, Trap,
};
pub use mode::Mode;
pub use op::Op;
pub use opcode::{Effects, Family, Opcode};
pub use passes::{Edge, FlagsPass, Graph, Layout, Liveness, NextUse, OpLife};
pub use region::{Block, BlockId, FlagsAt, FlagsForm, FlagsRecipe, Region, Site};
pub use types::{Size, Type};
pub(crate) use value::register_set;
pub use value::{Class, Constant, GuestReg, GuestSet, Value, ValueKind};
pub use verify::verify;
