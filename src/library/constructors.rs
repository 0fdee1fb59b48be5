//! The constructors of the built-in distributions, derived from their declarations.

use super::gather::all_forced;
use super::{Builtin, Cost, Expansion, Purity, Takes, inspects};
use crate::dist::DECLARATIONS;

const MOST_PARAMETERS: usize = 3;

const fn required(names: &[&'static str]) -> [(&'static str, Takes); MOST_PARAMETERS] {
    let (mut parameters, mut index) = ([("", Takes::One); MOST_PARAMETERS], 0);
    while index < names.len() {
        parameters[index].0 = names[index];
        index += 1;
    }
    parameters
}

/// The constructor of the family in place `SLOT`. Slots past the last family wrap round, and are cut off below.
const fn constructor<const SLOT: usize>() -> Builtin {
    let declaration = DECLARATIONS[SLOT % DECLARATIONS.len()];
    let parameters = const { &required(DECLARATIONS[SLOT % DECLARATIONS.len()].parameters) };
    Builtin {
        name: declaration.name,
        parameters: parameters.split_at(declaration.parameters.len()).0,
        doc: declaration.doc,
        examples: declaration.examples,
        order: super::Order::MayMatter,
        purity: Purity::Pure,
        operator: None,
        role: None,
        fused: None,
        cost: Cost::Small,
        inspects: inspects::EVERYTHING,
        linearity: super::Linearity::Nonlinear,
        expansion: Expansion::Constructor(declaration.family),
        pull_back: None,
        moves_numbers: false,
        run: |cx, arguments| {
            // The values of a choice are compared by content.
            all_forced(cx, arguments.iter().filter(|argument| argument.is_compound()))?;
            (const { DECLARATIONS[SLOT % DECLARATIONS.len()].build })(&mut cx.heap, arguments)
        },
    }
}

/// A built-in is a plain function pointer, so each family needs its own instance of [`constructor`].
macro_rules! slots {
    ($($slot:literal)*) => { [$(constructor::<$slot>()),*] };
}

const SLOTS: &[Builtin] = &slots!(
    0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23
    24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47
    48 49 50 51 52 53 54 55
);

pub const BUILTINS: &[Builtin] = SLOTS.split_at(DECLARATIONS.len()).0;
