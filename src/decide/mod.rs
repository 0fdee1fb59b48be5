//! Decisions by maximum causal entropy (Ziebart, Bagnell and Dey 2010): plan, predict, and learn what an agent wants.
//!
//! `graph` explores an agent, `solve` finds its policy for some weights, and `learn` finds the weights for some
//! episodes; `linear` does the same in closed form. `policy` gives both kinds of agent one interface, which `serve`
//! shows to programs and `host` to Rust.

mod cache;
mod digest;
mod elimination;
mod episodes;
mod fit;
mod graph;
mod host;
mod learn;
mod linear;
mod planner;
mod policy;
mod rows;
mod serve;
mod settings;
mod solve;
#[cfg(test)]
mod tests;

pub use cache::Cache;
pub use episodes::Episodes;
pub use fit::{Covariance, Fit};
pub use graph::Graph;
pub use host::{Expectation, Policy, Score};
pub use planner::{Planner, Runner};
pub use policy::{Action, Decision, PolicyState, Rule};
pub use settings::{Backup, Learning, Objective, Planning};
