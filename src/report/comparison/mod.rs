//! Comparisons of backends, for people and for programs.

mod data;
#[cfg(feature = "cli")]
mod plot;
#[cfg(feature = "cli")]
mod terminal;
#[cfg(feature = "cli")]
pub(super) mod words;

pub use data::{write_comparison_csv, write_comparison_json, write_last_row};
#[cfg(feature = "cli")]
pub use terminal::{comparison_conclusion, comparison_progress, sweep_summary};

use crate::Comparison;

/// A comparison, and how it was called for. A sweep has one for each of its points.
#[derive(Clone, Debug)]
pub struct Case {
    /// Each name that is swept, with its value here.
    pub setting: Vec<(String, String)>,
    /// The `verger run` command for this program and data, without a backend or sizes.
    pub command: String,
    /// What was found.
    pub comparison: Comparison,
}
