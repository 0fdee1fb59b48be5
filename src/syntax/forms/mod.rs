//! The special forms and macros. Each is declared once, with its documentation and a tested example.

mod binding;
mod conditions;
mod definitions;
mod functions;
mod loops;
mod models;
mod quoting;
mod threading;
mod unsupported;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

pub(super) use definitions::Definition;
pub(super) use models::query_parts;

use super::form::{Build, Form, Fresh};
use super::ir::{Expr, ExprKind};
use super::resolve::{Position, Resolver};
use crate::fault::{Fault, Result};

/// A special form or a macro.
pub struct Syntax {
    pub name: &'static str,
    /// What follows the name in a use.
    pub shape: &'static str,
    pub doc: &'static str,
    /// Expressions, each with what it prints.
    pub examples: &'static [(&'static str, &'static str)],
    pub(super) meaning: Meaning,
}

#[derive(Clone, Copy)]
pub(super) enum Meaning {
    Special(fn(&mut Resolver, Use, Position) -> Result<Expr>),
    Macro(fn(Use, &mut Fresh) -> Result<Form>),
    /// Gives a value to the name that follows it. It is given the parts after that name.
    Definition(fn(Use) -> Result<Definition>),
    /// A part of Clojure that Verger leaves out.
    Unsupported,
}

/// One use of a special form or macro.
#[derive(Clone, Copy)]
pub(super) struct Use<'a> {
    pub syntax: &'static Syntax,
    pub form: &'a Form,
    /// What follows the name.
    pub parts: &'a [Form],
}

impl<'a> Use<'a> {
    pub fn at(self) -> Build<'a> {
        self.form.here()
    }

    pub fn expr(self, kind: ExprKind) -> Expr {
        Expr { kind, span: self.form.span.clone() }
    }

    pub fn malformed(self) -> Fault {
        let Syntax { name, shape, .. } = self.syntax;
        self.form.fault(format!("this `{name}` has the wrong parts")).help(format!("write ({name} {shape})"))
    }

    pub fn unsupported(self) -> Fault {
        let head = &self.form.parts()[0];
        head.fault(format!("Verger does not support `{}`", self.syntax.name)).help(self.syntax.doc.trim())
    }

    /// The first part, and the others.
    pub fn split(self) -> Result<(&'a Form, &'a [Form])> {
        self.parts.split_first().ok_or_else(|| self.malformed())
    }
}

const GROUPS: [&[Syntax]; 8] = [
    definitions::SYNTAX,
    models::SYNTAX,
    binding::SYNTAX,
    functions::SYNTAX,
    conditions::SYNTAX,
    loops::SYNTAX,
    threading::SYNTAX,
    quoting::SYNTAX,
];

/// Every special form and macro that a program may use.
pub fn all_syntax() -> impl Iterator<Item = &'static Syntax> {
    GROUPS.into_iter().flatten()
}

pub(super) fn syntax_named(name: &str) -> Option<&'static Syntax> {
    static BY_NAME: LazyLock<FxHashMap<&str, &Syntax>> =
        LazyLock::new(|| all_syntax().chain(unsupported::SYNTAX).map(|syntax| (syntax.name, syntax)).collect());
    BY_NAME.get(name).copied()
}

/// Declares a file's forms as its `SYNTAX`.
macro_rules! declare {
    ($(
        $(#[doc = $doc:literal])+
        $(#[example($example:literal => $printed:literal)])*
        $name:literal $shape:literal => $meaning:expr;
    )*) => {
        pub const SYNTAX: &[super::Syntax] = &[$(super::Syntax {
            name: $name,
            shape: $shape,
            doc: concat!($($doc, "\n"),+),
            examples: &[$(($example, $printed)),*],
            meaning: $meaning,
        }),*];
    };
}
use declare;
