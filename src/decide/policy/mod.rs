//! What the language's functions ask of an agent and of a policy, whether it has beliefs or is linear.

mod beliefs;
mod linear;
mod table;

use std::sync::Arc;

pub use beliefs::Beliefs;
pub use linear::Linear;

use super::digest::Digest;
use super::episodes::Demonstrations;
use super::learn::{Capacity, Loss};
use super::settings::{Learning, Planning};
use crate::datum::Datum;
use crate::fault::{Fault, Result};
use crate::value::{Heap, Value};

/// An agent's world, up to some horizon. It does not depend on the weights.
pub trait World: Send + Sync {
    fn digest(&self) -> Digest;

    fn bytes(&self) -> usize;

    /// The number of beliefs, if they can be counted.
    fn beliefs(&self) -> Option<usize>;

    /// The keys that its weights need.
    fn features(&self) -> Vec<Datum>;

    fn solve(&self, weights: &Datum, planning: Planning, goal: Option<&Datum>) -> Result<Arc<dyn Plan>>;

    fn loss(
        &self,
        heap: &mut Heap,
        episodes: &Demonstrations,
        learning: &Learning,
        capacity: Capacity,
    ) -> Result<Box<dyn Loss + '_>>;
}

/// How far a run has come.
#[derive(Clone, Copy)]
pub struct Cursor {
    /// The number of decisions taken, if there is a horizon.
    pub taken: usize,
    /// The last of them, in a form that is private to the plan; nil before the first.
    pub last: Value,
}

impl Cursor {
    pub const START: Cursor = Cursor { taken: 0, last: Value::NIL };
}

/// A decision, and how it was likely to go.
pub struct Step {
    pub after: Cursor,
    pub log_probability: f64,
    /// The probability that a guess of the likeliest action is wrong, if there are finitely many.
    pub error: Option<f64>,
}

/// The next decision after one `seen`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Decision {
    /// What the agent sees.
    pub seen: Datum,
    /// The probability that it sees this next.
    pub probability: f64,
    /// Its options, likeliest first.
    pub actions: Vec<Action>,
}

/// One option of a [`Decision`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Action {
    /// The option.
    pub value: Datum,
    /// The probability that the agent takes it.
    pub probability: f64,
    /// The soft value of taking it.
    pub q: f64,
}

/// One row of a policy's whole table: a decision that a run may come to.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PolicyState {
    /// With a horizon, which decision of the run it is, from 1.
    pub step: Option<usize>,
    /// The number of the agent's belief, which tells apart the histories that end in the same `seen`.
    pub belief: usize,
    /// What the agent has just seen.
    pub seen: Datum,
    /// The soft value V.
    pub value: f64,
    /// Its options, likeliest first.
    pub actions: Vec<Action>,
}

/// What a policy does at its next decision.
#[derive(Clone, Debug, PartialEq)]
pub enum Rule {
    /// For each thing that may be seen, likeliest first. None are left once the run is over.
    Decisions(Vec<Decision>),
    /// A linear agent's action is normal, around the gain times the state. Both matrices are by rows.
    Linear {
        /// The matrix that takes a state to the mean action.
        gain: Vec<Vec<f64>>,
        /// The covariance of the action.
        covariance: Vec<Vec<f64>>,
    },
}

/// A policy for the whole of a run. A fault for a `seen` or an action means that it cannot occur there.
pub trait Plan: Send + Sync {
    fn bytes(&self) -> usize;

    fn value(&self, heap: &mut Heap, cursor: Cursor) -> Result<f64>;

    /// The map of expected features, and the causal entropy.
    fn expected(&self, heap: &mut Heap, cursor: Cursor) -> Result<(Datum, f64)>;

    /// The distribution of the next `seen`.
    fn seen_dist(&self, heap: &mut Heap, cursor: Cursor) -> Result<Value>;

    /// The log probability of seeing `seen` next or, with none, of the run ending.
    fn log_seen(&self, heap: &mut Heap, cursor: Cursor, seen: Option<Value>) -> Result<f64>;

    fn action_dist(&self, heap: &mut Heap, cursor: Cursor, seen: Value) -> Result<Value>;

    fn advance(&self, heap: &mut Heap, cursor: Cursor, seen: Value, action: Value) -> Result<Cursor>;

    /// As [`Plan::advance`], with how likely the action was.
    fn step(&self, heap: &mut Heap, cursor: Cursor, seen: Value, action: Value) -> Result<Step>;

    fn rule(&self, heap: &mut Heap, cursor: Cursor) -> Result<Rule>;

    /// Every decision that the rest of the run may come to, nearest first.
    fn states(&self, cursor: Cursor) -> Result<Box<dyn Iterator<Item = PolicyState> + '_>>;

    /// The policy for the same weights and another goal, or none.
    fn toward(&self, goal: Option<&Datum>) -> Result<Arc<dyn Plan>>;

    /// Whether any run ends.
    fn can_end(&self) -> bool;
}

fn past_horizon(heap: &Heap, seen: Value, horizon: usize) -> Fault {
    Fault::new(format!(
        "the agent cannot see {} here: the :horizon of {horizon} has ended the run",
        heap.describe(seen)
    ))
}
