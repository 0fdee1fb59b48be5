//! The tests that use Verger from outside, in one binary.
#![cfg(feature = "cli")]

mod support;
