//! The tests that use Verger from outside, in one binary.
#![cfg(feature = "cli")]

mod activities;
mod anglican;
mod any_arguments;
mod cases;
mod cells;
mod checks;
mod cluster;
mod command_line;
mod compare;
mod cumulative;
mod data;
mod decisions;
mod distributions;
#[cfg(unix)]
mod docs;
mod embedding;
mod engine;
mod examples;
mod fit;
mod frames;
mod fuzzing;
#[cfg(unix)]
mod gallery;
mod goals;
mod gradients;
mod layers;
mod learning;
mod networks;
mod patterns;
#[cfg(target_os = "linux")]
mod process;
mod programs;
mod recognition;
mod reference;
mod repl;
mod rounding;
mod saved;
mod service;
mod singular;
mod studies;
mod support;
mod tables;
mod top_level;
mod underflow;
mod warnings;
