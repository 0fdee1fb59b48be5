//! Answers in the shapes that people and programs read. Nothing here prints: it gives text, or fills a writer.
//!
//! The terminal's tables and the HTML pages need the feature `cli`.

#[cfg(feature = "cli")]
mod bins;
mod cells;
mod diagnostic;
mod draws;
pub mod figures;
#[cfg(feature = "cli")]
mod headline;
mod json;
mod long_csv;
#[cfg(feature = "cli")]
mod series;
mod simulation;
#[cfg(feature = "cli")]
mod table;

pub use cells::{csv_error, edn_cell, text_cell};
pub use draws::write_draws;
pub use json::{Edn, write_json, write_json_line};
pub use long_csv::write_csv;
pub use simulation::write_simulation;
#[cfg(feature = "cli")]
pub use table::{Align, Columns, Look, Tone, bar, histogram, predictions_table, shorten, table, warnings};
