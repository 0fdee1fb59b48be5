//! Verger is an embeddable probabilistic programming language.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

extern crate self as verger;

mod answer;
mod belief;
mod bytes;
// It is in the library so that the Python package can hold the command too.
#[cfg(feature = "cli")]
#[doc(hidden)]
#[allow(clippy::disallowed_methods, reason = "it only lays figures out")]
pub mod cli;
mod cluster;
mod compare;
mod compile;
pub mod data;
mod datum;
mod decide;
mod dist;
mod fault;
mod graph;
mod infer;
mod library;
mod math;
mod options;
mod random;
#[allow(clippy::disallowed_methods, reason = "it only lays figures out")]
pub mod report;
mod runtime;
mod session;
mod shortcut;
mod source;
mod syntax;
mod tracer;
mod unions;
mod value;
mod vm;
mod waiting;

pub use answer::{
    Accuracy, Affected, Answer, ChainFit, ChainState, Checks, Component, Conjugate, Draw, Effort, Element, Elimination,
    Estimate, InnerQuery, LabelCheck, Loo, MadeUp, Method, Observation, PointwiseLoo, Prediction, Probabilities,
    Replicates, Statistic, Status, Summary, Timeline, Trajectory, Warning, Watcher, WeightMap, Wording,
};
pub use bytes::{from_bytes, to_bytes};
pub use cluster::{Cluster, Executor};
pub use compare::{Comparison, Disagreement, Plan, Problem, Row};
pub use datum::{Datum, Entries, Opaque, Symbol};
pub use decide::{
    Action, Backup, Covariance, Decision, Episodes, Expectation, Fit, Learning, Objective, Planning, Policy,
    PolicyState, Rule, Score,
};
pub use fault::{Diagnostic, Fault, FaultKind, Result, nearest};
pub use infer::{Advance, Checkpoint, Driver, LogDensity, NotDifferentiable, SavedFilter, Suspended, Turn};
pub use library::Doc;
pub use options::{Backend, Limits, OnImpossible, Options, Predictive};
pub use rand;
pub use random::Rng;
pub use runtime::{Filter, Model};
pub use session::{
    Distribution, Entry, Listing, Loaded, Parsed, Remarks, Reply, Session, Standing, Workbench, before_fork,
    documentation,
};
pub use shortcut::Shortcut;
pub use source::{Source, Span};
pub use syntax::read_datum;
pub use syntax::{Token, TokenKind, tokens};

/// Makes the Rust example in the README a test.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

/// And those in the manual.
#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct Embedding;
