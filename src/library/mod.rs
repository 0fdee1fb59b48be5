//! The standard library: built-ins in Rust, and a prelude in the language itself.

mod constructors;
mod context;
mod declare;
mod records;
mod state;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

pub use context::{Context, Request, Row, RunState, Server};
pub(crate) use declare::builtins;
pub use declare::{Argument, Builtin, Parameter, Purity, Takes};

/// Every file of built-ins, under the heading that the reference gives it.
const GROUPS: &[(&str, &[Builtin])] =
    &[("Distributions", constructors::BUILTINS), ("Distributions", records::BUILTINS), ("State", state::BUILTINS)];

/// Every built-in. A [`crate::value::Tag::Builtin`] holds an index into this.
pub fn registry() -> &'static [&'static Builtin] {
    static ALL: LazyLock<Vec<&Builtin>> = LazyLock::new(|| GROUPS.iter().flat_map(|group| group.1).collect());
    &ALL
}

/// The index of the built-in called `name`.
pub fn builtin_named(name: &str) -> Option<usize> {
    static NUMBERS: LazyLock<FxHashMap<&str, usize>> =
        LazyLock::new(|| registry().iter().enumerate().map(|(number, builtin)| (builtin.name, number)).collect());
    NUMBERS.get(name).copied()
}
