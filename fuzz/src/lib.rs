//! What the fuzzers share. The targets live with the tests, so that `cargo test` keeps them compiling.

pub mod mutation;
#[path = "../../tests/verger/fuzzing/targets.rs"]
pub mod targets;
