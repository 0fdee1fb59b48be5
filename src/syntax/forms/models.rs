//! The forms of probabilistic programs that are more than calls.

use super::Meaning::{Macro, Special};
use super::definitions::documented;
use super::{Use, declare};
use crate::datum::symbol;
use crate::fault::Result;
use crate::syntax::form::{Form, Fresh};
use crate::syntax::ir::Expr;
use crate::syntax::resolve::{Position, Resolver};

declare! {
    /// A query with no name. See `defquery`.
    #[example("(:result (first (doquery :importance (query [x] (* 2 x)) [21])))" => "42")]
    "query" "[parameter ...]? body..." => Special(query);

    /// Reports the posterior of the value, under the label or else under the expression's own text. The k-th time that
    /// a run predicts a label is that label's index k, so a `predict` in a loop is a time series. It gives nil.
    #[example("(:predicts (first (doquery :importance (query (predict (+ 1 2)) (predict :x 4)) nil)))"
        => "[[(+ 1 2) 3] [:x 4]]")]
    "predict" "label? value" => Macro(|used, _| match used.parts {
        [value] => Ok(used.at().library("predict", [value.here().constant(value.to_datum()), value.clone()])),
        [_, _] => Ok(as_function(used)),
        _ => Err(used.malformed()),
    });

    /// Runs inference on a query, with `verger run`'s flags as the keys of the options. It gives a map of :log-evidence,
    /// :exact and :predictions, which has a vector of distributions for each label and for :result. A sampled answer
    /// counts as a draw of the outer run. Inside a query, evidence that no run satisfies gives ##-Inf and no predictions.
    /// With an algorithm before the query, as in `anglican.inference`, it is `doquery`.
    #[example("(:log-evidence (infer (query [] (observe (flip 1.0) true)) []))" => "0.0")]
    #[example("(:result (first (infer :importance (query [x] (* 2 x)) [21])))" => "42")]
    "infer" "query arguments options?" => Macro(|used, _| Ok(match used.parts {
        [first, _, more @ ..] if first.keyword().is_some() || more.len() > 2 => {
            used.at().library("doquery", used.parts.iter().cloned())
        }
        _ => as_function(used),
    }));

    /// A function that gives one result for each list of arguments in a run, however often it is called. In
    /// `(mem (fn f ...))` the inner name is the remembering function.
    #[example("(let [colour (mem (fn [id] (sample (normal 0 1))))] (= (colour 1) (colour 1)))" => "true")]
    "mem" "function" => Special(remembering);

    /// Evaluates the body, unless a `throw` with an equal tag leaves it early with a value.
    #[example("(catch :out (+ 1 (throw :out 10)))" => "10")]
    "catch" "tag body..." => Macro(|used, _| {
        let (at, (tag, body)) = (used.at(), used.split()?);
        Ok(at.library("%catch", [tag.clone(), at.function([], at.body(body))]))
    });

    /// Leaves the innermost running `catch` with an equal tag, which gives the value. Clojure's
    /// `(throw (Exception. message))` is a fault with that message.
    #[example("(catch :found (doseq [x [1 2 3]] (when (even? x) (throw :found x))))" => "2")]
    "throw" "tag value" => Macro(throw);
}

/// The pattern of a query's parameters, if it has one, and its body.
pub fn query_parts(parts: &[Form]) -> (Option<&Form>, &[Form]) {
    match documented(parts).1 {
        [first, body @ ..] if !body.is_empty() && (first.vector().is_some() || first.symbol().is_some()) => {
            (Some(first), body)
        }
        [only] if only.vector().is_some_and(<[Form]>::is_empty) => (Some(only), &[]),
        body => (None, body),
    }
}

fn query(resolver: &mut Resolver, used: Use, position: Position) -> Result<Expr> {
    let (at, (parameters, body)) = (used.at(), query_parts(used.parts));
    let parameter = parameters.cloned().unwrap_or_else(|| resolver.fresh.name(at));
    let mut function = resolver.resolve(&at.function([parameter], at.body(body)), position)?;
    function.name_function(symbol!("query"));
    Ok(function)
}

/// A call of the library's function of the same name.
fn as_function(used: Use) -> Form {
    used.at().library(used.syntax.name, used.parts.iter().cloned())
}

fn remembering(resolver: &mut Resolver, used: Use, position: Position) -> Result<Expr> {
    let [function] = used.parts else { return Err(used.malformed()) };
    let at = function.here();
    let call = match function.list() {
        Some([head, name, rest @ ..])
            if name.symbol().is_some()
                && resolver.syntax(head).is_some_and(|syntax| matches!(syntax.name, "fn" | "fm"))
                && rest.iter().flat_map(Form::symbols).any(|symbol| Some(symbol) == name.symbol()) =>
        {
            used.at().library("%mem-recursive", [at.function([name.clone()], at.syntax("fn", rest.iter().cloned()))])
        }
        _ => as_function(used),
    };
    resolver.resolve(&call, position)
}

fn throw(used: Use, _: &mut Fresh) -> Result<Form> {
    let at = used.at();
    let is_exception = |name: &str| name == "ex-info" || name.ends_with("Exception.") || name.ends_with("Error.");
    match used.parts {
        [_, _] => Ok(as_function(used)),
        [thrown] => match thrown.list() {
            Some([class, message, ..]) if class.symbol().is_some_and(|class| is_exception(class.name())) => {
                Ok(at.library("%fail", [at.library("str", [message.clone()])]))
            }
            _ => Err(used.malformed()),
        },
        _ => Err(used.malformed()),
    }
}
