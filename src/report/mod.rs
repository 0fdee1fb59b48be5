//! Answers in the shapes that people and programs read. Nothing here prints: it gives text, or fills a writer.
//!
//! The terminal's tables and the HTML pages need the feature `cli`.

#[cfg(feature = "cli")]
mod axis;
#[cfg(feature = "cli")]
mod bins;
mod cells;
mod checks;
mod comparison;
mod diagnostic;
mod draws;
pub mod figures;
#[cfg(feature = "cli")]
mod headline;
#[cfg(feature = "cli")]
mod html;
mod json;
mod json_writer;
mod long_csv;
#[cfg(feature = "cli")]
mod series;
mod simulation;
#[cfg(feature = "cli")]
mod table;
#[cfg(all(test, feature = "cli"))]
mod tests;

pub use cells::{csv_error, edn_cell, number_cell, text_cell};
pub use comparison::{Case, write_comparison_csv, write_comparison_json, write_last_row};
#[cfg(feature = "cli")]
pub use comparison::{comparison_conclusion, comparison_progress, sweep_summary};
pub use draws::{write_checked_draws, write_draws};
#[cfg(feature = "cli")]
pub use headline::made_up;
#[cfg(feature = "cli")]
pub use html::embedded;
#[cfg(feature = "cli")]
pub use html::{LearntPage, LearntWeight, write_answer_page, write_comparison_page, write_weights_page};
pub use json::{Edn, WithStatus, write_json, write_json_line};
pub use long_csv::write_csv;
pub use simulation::{simulated_columns, write_simulation};
#[cfg(feature = "cli")]
pub use table::{
    Align, Columns, Look, Tone, accuracy_table, bar, checks_table, histogram, predictions_table, shorten, table,
    warnings,
};
