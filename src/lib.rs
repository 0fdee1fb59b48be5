//! Verger is an embeddable probabilistic programming language.

mod answer;
mod compile;
pub mod data;
mod datum;
mod decide;
mod dist;
mod fault;
mod infer;
mod library;
mod math;
mod options;
mod random;
pub mod report;
mod runtime;
mod source;
mod syntax;
mod value;
mod vm;

pub use answer::{Answer, ChainFit, Draw, Effort, Element, Prediction, Summary, Watcher};
pub use datum::{Datum, Opaque, Symbol};
pub use decide::{
    Action, Backup, Decision, Episodes, Expectation, Fit, Learning, Objective, Planning, Policy, Rule, Score,
};
pub use fault::{Diagnostic, Fault, FaultKind, Result};
pub use options::{Backend, Limits, Options, Shortcut};
pub use runtime::Model;
pub use source::{Source, Span};
