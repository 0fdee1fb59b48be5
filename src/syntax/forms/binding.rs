//! Naming values and doing things in order.

use super::Meaning::{Macro, Special};
use super::{Use, declare};
use crate::datum::Symbol;
use crate::fault::Result;
use crate::syntax::form::{Form, Fresh};
use crate::syntax::ir::Expr;
use crate::syntax::namespace::split;
use crate::syntax::pattern::{self, Steps};
use crate::syntax::resolve::{Position, Resolver};
use crate::syntax::rests::delay_rests;

declare! {
    /// Binds each pattern to its value, in order, and gives the value of the body. A pattern is a name, a vector such
    /// as `[a b & more :as all]`, or a map such as `{:keys [a] :or {a 0}}` or `{a :a}`.
    #[example("(let [x 2, [y] [(inc x)], {:keys [z] :or {z 4}} {}] (* x y z))" => "24")]
    "let" "[pattern value ...] body..." => Special(bind);

    /// Evaluates the forms in order and gives the value of the last.
    #[example("(do 1 2)" => "2")]
    "do" "body..." => Special(in_order);

    /// Ignores what is in it, and gives nil.
    #[example("(comment (not yet written))" => "nil")]
    "comment" "anything..." => Macro(nothing);

    /// Gives the value of the expression, so that timed Clojure code runs unchanged. The REPL's `:time` times a form.
    #[example("(time (+ 1 2))" => "3")]
    "time" "expression" => Special(in_order);

    /// The same as `do`: every function can be called from a model. A name such as `ns/f` is known as `f` inside.
    #[example("(with-primitive-procedures [Math/sqrt] (sqrt 4))" => "2.0")]
    "with-primitive-procedures" "[name ...] body..." => Macro(with_primitives);

    /// Says that names will be defined later. It is never needed: a function may use any name that the program defines.
    #[example("(declare later) (defn sooner [] (later)) (defn later [] 1) (sooner)" => "1")]
    "declare" "name..." => Macro(nothing);

    /// Names the program's namespace, and takes aliases from its `:require` and `:use` clauses. A library that Verger
    /// lacks is no fault until one of its names is used.
    #[example("(ns demo (:require [clojure.string :as s])) (s/join \"-\" [1 2])" => "\"1-2\"")]
    "ns" "name clause..." => Macro(nothing);

    /// The same as `ns`, as worksheets write it.
    #[example("(ns+ demo (:like anglican-user.worksheet))" => "nil")]
    "ns+" "name clause..." => Macro(nothing);

    /// Gives a namespace an alias, or refers to its names.
    #[example("(require '[clojure.set :as set]) (set/union #{1} #{2})" => "#{1 2}")]
    "require" "'[namespace :as alias]..." => Macro(nothing);

    /// The same as `require`. The whole library is always in scope.
    #[example("(use '[anglican core runtime emit])" => "nil")]
    "use" "'namespace..." => Macro(nothing);

    /// Reads a file's forms in place of this one. The path is a string, taken from the folder of the file that names it
    /// or else from the working folder. It works only at the top level.
    #[example("(load-file \"programs/office.ppl\") :loaded" => ":loaded")]
    "load-file" "path" => Macro(|used, _| Err(used.form.fault("`load-file` works only at the top level")));

    /// Does nothing. A Java class is a fault only where it is used.
    #[example("(import 'java.util.Date)" => "nil")]
    "import" "class..." => Macro(nothing);
}

fn bind(resolver: &mut Resolver, used: Use, position: Position) -> Result<Expr> {
    let (bindings, body) = used.split()?;
    let mut steps = Steps::new();
    for [pattern, value] in pattern::pairs(bindings, "let")? {
        pattern::destructure(pattern, value.clone(), &mut resolver.fresh, &mut steps)?;
    }
    let mark = resolver.scope.mark();
    let mut resolved = Vec::with_capacity(steps.len());
    for (name, value) in steps {
        let value = resolver.value_of(name, &value)?;
        resolved.push((Some(resolver.scope.bind_local(name)), value));
    }
    let expr = resolver.body(resolved, body, position, &used.form.span);
    resolver.scope.unwind(mark);
    expr.map(delay_rests)
}

fn in_order(resolver: &mut Resolver, used: Use, position: Position) -> Result<Expr> {
    resolver.body(Vec::new(), used.parts, position, &used.form.span)
}

fn nothing(used: Use, _: &mut Fresh) -> Result<Form> {
    Ok(used.at().nil())
}

fn with_primitives(used: Use, _: &mut Fresh) -> Result<Form> {
    let (names, body) = used.split()?;
    let qualified = names.vector().ok_or_else(|| used.malformed())?.iter().filter_map(|name| {
        let (_, short) = split(name.symbol()?)?;
        Some([name.here().symbol(Symbol::new(short)), name.clone()])
    });
    Ok(used.at().bind(qualified.flatten(), used.at().body(body)))
}
