//! The register machine. A backend sees a run only as something that pauses, and can be frozen into a value.
//!
//! `plain` gives each instruction its meaning. `fast` runs the common cases of the same instructions, and stops at
//! any other.

mod attempts;
mod blame;
mod calls;
mod fast;
mod fixed;
mod machine;
mod memo;
mod op;
mod outcomes;
mod place;
mod plain;
mod regions;
mod stream;
mod suspend;
mod symbolic;

pub use fixed::Fixed;
pub use machine::{Counters, Death, Evidence, Machine, Mode, Pause, Predicted, RESULT, Scratch};
pub use memo::Memo;
pub use op::Executable;
pub use outcomes::Outcomes;
pub use place::{Contexts, Place, Stop};
pub use regions::Regions;
pub use suspend::Resume;
