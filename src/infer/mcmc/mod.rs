//! Markov chain Monte Carlo on the runs of a program: a state, and kernels that move it.
//!
//! A kernel makes a `proposal`, and `metropolis` accepts or refuses it. The `state` works out what it would change: on the
//! graph of the run's `dependencies` where that can tell, and otherwise by running the program again from its `trace`.

mod addresses;
mod dependencies;
pub mod kernels;
mod metropolis;
mod overshoot;
mod proposal;
mod reference;
mod state;
mod trace;
mod tracing;
mod transform;

pub use self::reference::{PriorCounts, Reference, Switch};
pub use self::state::State;
pub use self::tracing::{TracedRun, trace_by_entries, trace_run, trace_to_fault};
pub use self::transform::Transform;
use crate::fault::Result;
use crate::random::Rng;

/// A transition that leaves the posterior invariant, once it is no longer adapted.
pub trait Kernel: Send {
    /// How often a mixture takes it, where 1 is as often as a change of one site. It must not depend on the state.
    fn weight(&self) -> f64 {
        1.0
    }

    /// Says whether its proposal was accepted.
    fn step(&mut self, state: &mut State, rng: &mut Rng) -> Result<bool>;

    /// Learns from a step of warm-up. `accepted` is there if the step was its own.
    fn adapt(&mut self, state: &mut State, accepted: Option<bool>) -> Result<()>;
}
