//! Giving names to values at the top level.

use std::sync::Arc;

use super::Meaning::Definition as Defines;
use super::{Use, declare};
use crate::datum::{Datum, Symbol};
use crate::fault::{Result, nearest};
use crate::syntax::form::{Form, FormKind};
use crate::syntax::pattern;

declare! {
    /// Gives a name to a value. A function sees the latest definition of a name at the time of its call.
    #[example("(def rate 1/4) (* 8 rate)" => "2")]
    "def" "name doc? value" => Defines(value);

    /// Gives a name to a part of the model. Whatever it draws, by `sample`, `sample*` or `rand`, each run draws anew.
    #[example("(assume heads (sample (flip 1))) heads" => "true")]
    "assume" "name value" => Defines(value);

    /// The same as `def`.
    #[example("(defonce size 3) size" => "3")]
    "defonce" "name value" => Defines(value);

    /// Gives a name to a function. What follows the doc string is as in `fn`.
    #[example("(defn area \"Of a rectangle.\" [w h] (* w h)) (area 3 4)" => "12")]
    "defn" "name doc? [parameter ...] body..." => Defines(function);

    /// The same as `defn`.
    #[example("(defn- half [x] (/ x 2)) (half 3)" => "3/2")]
    "defn-" "name doc? [parameter ...] body..." => Defines(function);

    /// The same as `defn`: every function may draw and observe.
    #[example("(defm toss [p] (sample (flip p))) (toss 1)" => "true")]
    "defm" "name doc? [parameter ...] body..." => Defines(function);

    /// Gives a name to a query: a model whose posterior `verger run`, `infer`, `conditional` and `doquery` find. The
    /// parameters are a vector of patterns, or one name for the whole value, or absent.
    #[example("(defquery twice [x] (* 2 x)) (:result (first (doquery :importance twice [4])))" => "8")]
    "defquery" "name doc? [parameter ...]? body..." => Defines(|used| {
        Ok(Definition { doc: documented(used.parts).0, value: used.at().syntax("query", used.parts.iter().cloned()) })
    });

    /// Defines a distribution by how to draw from it and the log density of a value. The bindings are as in `let`.
    /// Either method may be left out, until it is called. `(:parameter d)` reads a parameter or a binding.
    #[example("(defdist point [at] (sample* [this] at) (observe* [this x] (if (= x at) 0.0 ##-Inf))) (sample (point 3))"
        => "3")]
    "defdist" "name doc? [parameter ...] [binding ...]? (sample* [this] ...) (observe* [this value] ...)" =>
        Defines(|used| record(used, "distribution", [("sample*", 1), ("observe*", 2)]));

    /// Defines a random process by the distribution of its next draw and the process after a value. The constructor
    /// takes the parameters alone, or the parameters and then every variable of the state.
    #[example("(defproc tally [] [n 0] (produce [this] (flip 1)) (absorb [this x] (tally (inc n)))) (:n (absorb (tally) 1))"
        => "1")]
    "defproc" "name doc? [parameter ...] [state initial ...]? (produce [this] ...) (absorb [this value] ...)" =>
        Defines(|used| record(used, "process", [("produce", 1), ("absorb", 2)]));
}

/// What a defining form gives its name.
pub struct Definition {
    pub doc: Option<Arc<str>>,
    pub value: Form,
}

/// A leading doc string, and the rest.
pub fn documented(parts: &[Form]) -> (Option<Arc<str>>, &[Form]) {
    match parts {
        [first, rest @ ..] if first.string().is_some() && !rest.is_empty() => (first.string().cloned(), rest),
        _ => (None, parts),
    }
}

fn value(used: Use) -> Result<Definition> {
    match documented(used.parts) {
        (doc, [value]) => Ok(Definition { doc, value: value.clone() }),
        (_, [first, _, ..]) if first.vector().is_some() => Err(used.malformed().help("define a function with `defn`")),
        _ => Err(used.malformed()),
    }
}

fn function(used: Use) -> Result<Definition> {
    let (doc, mut parts) = documented(used.parts);
    if let [Form { kind: FormKind::Map(_), .. }, rest @ ..] = parts {
        parts = rest;
    }
    if parts.first().is_none_or(|first| first.symbol().is_some()) {
        return Err(used.malformed());
    }
    Ok(Definition { doc, value: used.at().syntax("fn", parts.iter().cloned()) })
}

/// The constructor of a `defdist` or `defproc`. `known` has each method's name and number of parameters.
fn record(used: Use, kind: &str, known: [(&str, usize); 2]) -> Result<Definition> {
    let (at, (doc, parts)) = (used.at(), documented(used.parts));
    let (parameters, bindings, methods) = match parts {
        [parameters, bindings, methods @ ..] if bindings.vector().is_some() => (parameters, bindings.clone(), methods),
        [parameters, methods @ ..] => (parameters, at.vector([]), methods),
        [] => return Err(used.malformed()),
    };
    let fixed = parameters.vector().ok_or_else(|| used.malformed())?;
    let state: Vec<_> = pattern::pairs(&bindings, used.syntax.name)?.iter().map(|[name, _]| name.clone()).collect();
    let names = pattern::names(&at.vector([parameters.clone(), at.vector(state.clone())]))?;
    let fields = names.into_iter().flat_map(|name| [at.constant(Datum::Keyword(name)), at.symbol(name)]);
    let methods: Vec<_> =
        methods.iter().map(|form| method(used, form, known, methods.len() > 1)).collect::<Result<_>>()?;
    let record = [
        at.constant(used.form.parts()[1].to_datum()),
        at.constant(Datum::keyword(kind)),
        at.form(FormKind::Map(fields.collect())),
        at.form(FormKind::Map(methods.into_iter().flatten().collect())),
    ];
    let record = at.library("%record", record);
    let mut arities = vec![at.list([parameters.clone(), at.syntax("let", [bindings, record.clone()])])];
    if kind == "process" && !state.is_empty() {
        arities.push(at.list([at.vector(fixed.iter().cloned().chain(state)), record]));
    }
    Ok(Definition { doc, value: at.syntax("fn", arities) })
}

/// The distribution of a `body` that is one call of `method` on a constructor with only constants, as in
/// `(sample* (uniform-continuous -2 2))`.
fn fixed_sampler<'f>(body: &'f [Form], method: &str) -> Option<&'f Form> {
    let [only] = body else { return None };
    let [head, dist] = only.list()? else { return None };
    let is_draw = head.is_symbol(method) || head.is_symbol(method.trim_end_matches('*'));
    let (_, arguments) = dist.list()?.split_first()?;
    let is_fixed = arguments.iter().all(|argument| matches!(argument.kind, FormKind::Constant(_)));
    (is_draw && is_fixed && !arguments.is_empty()).then_some(dist)
}

/// A method's key and its function. Older programs leave the star off its name.
fn method(used: Use, form: &Form, known: [(&str, usize); 2], has_both: bool) -> Result<[Form; 2]> {
    let Some([head, parameters, body @ ..]) = form.list() else { return Err(used.malformed()) };
    let written = pattern::name(head)?.name();
    let Some((name, count)) =
        known.into_iter().find(|(name, _)| [*name, name.trim_end_matches('*')].contains(&written))
    else {
        let fault = head.fault(format!("a `{}` has no method `{written}`", used.syntax.name));
        return Err(fault.help(match nearest(written, known.map(|method| method.0)) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("its methods are `{}` and `{}`", known[0].0, known[1].0),
        }));
    };
    let Some(parameters) = parameters.vector().filter(|parameters| parameters.len() == count) else {
        let expected = if count == 1 { "[this]" } else { "[this value]" };
        return Err(parameters.fault(format!("the parameters of `{name}` must be {expected}")));
    };
    let at = form.here();
    // A fixed sampler beside a density may be only a stand-in, since an improper prior has none of its own.
    let body =
        match fixed_sampler(body, name).filter(|_| has_both && name == "sample*" && parameters[0].symbol().is_some()) {
            Some(sampler) => at.library("%draw-by-density", [parameters[0].clone(), sampler.clone()]),
            None => at.body(body),
        };
    Ok([at.constant(Datum::Keyword(Symbol::new(name))), at.function(parameters.iter().cloned(), body)])
}
