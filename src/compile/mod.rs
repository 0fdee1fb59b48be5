//! From the core language to register code.
//!
//! Each top-level form and each query is compiled afresh, as a whole program, against the globals as they stand. So
//! every global is a constant, and a redefinition invalidates nothing.
//!
//! `emit` and `call` translate one function, inlining, folding and fusing as they go. `reach` finds the functions that
//! are needed, and what in them is needed. `tidy` and `coalesce` drop the rest, `memo` marks what is worth remembering,
//! and `effects` says where runs can meet again.

mod activation;
mod call;
mod coalesce;
mod effects;
mod emit;
mod evidence;
mod fold;
mod fusion;
mod idioms;
mod instruction;
mod liveness;
mod lookups;
mod memo;
mod program;
mod reach;
mod tidy;
mod world;

pub use activation::{Activation, Holder};
pub use instruction::{Instruction, Join, Kind, Origin, Register, Slot, Stretch};
pub use program::{Helper, Observing, Program, Recipe, drawn_label, observed_label};
pub use world::World;
