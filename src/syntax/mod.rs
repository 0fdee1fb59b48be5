//! From text to the core language.

pub mod ir;
