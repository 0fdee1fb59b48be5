//! The standard library: built-ins in Rust, and a prelude in the language itself.

mod arithmetic;
mod array;
mod associative;
mod catalog;
mod collections;
mod comparison;
mod constructors;
mod context;
mod decisions;
mod declare;
mod elementary;
mod failures;
mod format;
mod gather;
mod host;
mod lazy;
mod matrices;
mod numbers;
mod operator;
mod patterns;
mod predicates;
mod prelude;
mod printing;
mod properties;
mod pull_backs;
mod queries;
mod records;
mod reshaping;
mod sealing;
mod sequences;
mod sets;
mod special;
mod state;
mod statistics;
mod store;
mod stream;
mod text;
mod time;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

pub use arithmetic::{ADD, DECREMENT, DIVIDE, GREATER, INCREMENT, LESSER, MULTIPLY, NEGATE, SUBTRACT};
pub use catalog::{Doc, Entry, documentation, has_role, is_operator, lookup, names};
pub use context::{Context, Request, RunState, Server};
pub use decisions::{PolicyRequest, Question};
pub(crate) use declare::builtins;
pub use declare::{Argument, Builtin, Parameter, Takes};
pub use operator::Operator;
pub use prelude::definition_around;
pub use properties::{
    Arithmetic, Cost, Expansion, Linearity, Order, Purity, Role, Strictness, Tail, ZeroDivisor, inspects,
};
pub use records::Record;
pub use sealing::sealed;
pub use special::LOG_ADD;
pub use state::{reachable_cells, with_empty_tables};
pub use store::{GENSYM_COUNT, count_gensym, emptied_store, next_gensym};
pub use stream::{RowSource, Stream};

use crate::value::{Tag, Value};

/// Every file of built-ins, under the heading that the reference gives it.
const GROUPS: &[(&str, &[Builtin])] = &[
    ("Numbers", arithmetic::BUILTINS),
    ("Numbers", numbers::BUILTINS),
    ("Numbers", elementary::BUILTINS),
    ("Numbers", special::BUILTINS),
    ("Tests and order", predicates::BUILTINS),
    ("Tests and order", comparison::BUILTINS),
    ("Sequences", sequences::BUILTINS),
    ("Sequences", reshaping::BUILTINS),
    ("Sequences", lazy::BUILTINS),
    ("Collections", collections::BUILTINS),
    ("Collections", associative::BUILTINS),
    ("Collections", sets::BUILTINS),
    ("Text", printing::BUILTINS),
    ("Text", text::BUILTINS),
    ("Text", patterns::BUILTINS),
    ("Text", format::BUILTINS),
    ("Data", host::BUILTINS),
    ("Data", time::BUILTINS),
    ("Randomness and state", store::BUILTINS),
    ("Distributions", constructors::BUILTINS),
    ("Distributions", records::BUILTINS),
    ("Statistics", statistics::BUILTINS),
    ("Matrices", matrices::BUILTINS),
    ("Decisions", decisions::BUILTINS),
    ("Randomness and state", state::BUILTINS),
    ("Models and queries", queries::BUILTINS),
    ("Models and queries", failures::BUILTINS),
];

/// Every built-in. A [`crate::value::Tag::Builtin`] holds an index into this.
pub fn registry() -> &'static [&'static Builtin] {
    static ALL: LazyLock<Vec<&Builtin>> = LazyLock::new(|| GROUPS.iter().flat_map(|group| group.1).collect());
    &ALL
}

/// The built-in that `value` is, if it is one.
pub fn builtin_of(value: Value) -> Option<&'static Builtin> {
    value.is(Tag::Builtin).then(|| registry()[value.extra()])
}

/// The index of `builtin` in the registry.
pub fn number_of(builtin: &Builtin) -> Option<usize> {
    builtin_named(builtin.name)
}

/// The index of the built-in called `name`.
fn builtin_named(name: &str) -> Option<usize> {
    static NUMBERS: LazyLock<FxHashMap<&str, usize>> =
        LazyLock::new(|| registry().iter().enumerate().map(|(number, builtin)| (builtin.name, number)).collect());
    NUMBERS.get(name).copied()
}
