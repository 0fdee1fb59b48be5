//! What every built-in distribution provides.

use crate::fault::Result;
use crate::random::Rng;
use crate::value::{Heap, Value};

/// A family of distributions. Each method takes a [`crate::value::Tag::Dist`] of this family, whose parameters were
/// checked when it was made.
pub trait Family: Sync {
    fn name(&self) -> &'static str;

    /// The parameter called `name`, as in `(:mean d)`.
    fn parameter(&self, heap: &mut Heap, dist: Value, name: &str) -> Option<Value>;

    /// A draw, whose log density is always finite.
    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value;

    /// The log of the mass or density at `value`: never NaN, and minus infinity outside the support.
    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64>;

    fn support(&self, heap: &Heap, dist: Value) -> Support;

    /// Adds each outcome of a discrete distribution to `outcomes`, with its probability. None is impossible, a value
    /// may come more than once, and the order depends on the distribution's contents alone.
    fn outcomes(&self, _heap: &Heap, _dist: Value, _outcomes: &mut Vec<Outcome>) {}

    /// The family as functions of doubles, if its parameters and values are single numbers or booleans.
    fn kernel(&self) -> Option<&dyn Kernel> {
        None
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub value: Value,
    pub log_probability: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Support {
    /// At most this many outcomes.
    Finite(u64),
    /// No end of outcomes. [`Family::outcomes`] lists at most this many, stopping where a double underflows.
    Countable(u64),
    /// The doubles between two bounds, which may be infinite.
    Interval(f64, f64),
    /// Vectors of positive doubles that sum to 1.
    Simplex,
    /// Vectors of any doubles.
    Vectors,
    /// Something else that is not enumerated, such as matrices.
    Other,
}

/// One number for all the rows of a cohort, or one for each.
#[derive(Clone, Copy)]
pub enum Column<'a> {
    Same(f64),
    Each(&'a [f64]),
}

/// A family whose cells are `[name, doubles...]`. Lanes and the MH tape use it without a heap.
///
/// `parameters` are in the order of the constructor's arguments.
pub trait Kernel: Sync {
    /// Whether the constructor accepts `parameters`.
    fn accepts(&self, parameters: &[f64]) -> bool;

    /// `value` as the `x` of the other methods, unless it is of the wrong type.
    fn encode(&self, value: Value) -> Option<f64>;

    /// The value that the `x` of a draw stands for.
    fn decode(&self, x: f64) -> Value;

    fn draw(&self, parameters: &[f64], rng: &mut Rng) -> f64;

    fn log_density(&self, parameters: &[f64], x: f64) -> f64;

    /// Whether the constructor accepts the parameters of all `rows` rows.
    fn accepts_each(&self, parameters: &[Column], rows: usize) -> bool;

    /// Fills `draws`, one for each row.
    fn draw_each(&self, parameters: &[Column], rng: &mut Rng, draws: &mut [f64]);

    /// Adds each row's log density to its entry of `log_weights`.
    fn add_log_densities(&self, parameters: &[Column], x: Column, log_weights: &mut [f64]);
}
