//! The tests that use Verger from outside, in one binary.
#![cfg(feature = "cli")]

mod command_line;
mod compare;
mod decisions;
mod embedding;
mod programs;
mod repl;
mod support;
