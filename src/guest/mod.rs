//! The AArch64 guest: its state, its CPU models, and the way from its code to IR.

pub mod branch;
pub mod decode;
pub mod discover;
mod encoding;
pub mod image;
pub mod lift;
pub mod model;
mod relative;
pub mod scalable;
pub mod single;
pub mod state;
mod word;
