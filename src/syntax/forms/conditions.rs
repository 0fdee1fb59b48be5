//! Choosing between forms.

use super::Meaning::{Macro, Special};
use super::{Use, declare};
use crate::datum::Datum;
use crate::fault::Result;
use crate::syntax::form::{Form, Fresh};
use crate::syntax::ir::{Expr, ExprKind};
use crate::syntax::pattern;
use crate::syntax::read::check_distinct;
use crate::syntax::resolve::{Position, Resolver};

declare! {
    /// Evaluates `then` unless the test is nil or false, and otherwise `else`, which is nil if it is left out.
    #[example("(if (< 1 2) :yes :no)" => ":yes")]
    "if" "test then else?" => Special(branch);

    /// `if` with its branches the other way round.
    #[example("(if-not nil :yes :no)" => ":yes")]
    "if-not" "test then else?" => Macro(|used, _| {
        let (test, then, otherwise) = two_branches(used)?;
        Ok(used.at().branch(test.clone(), otherwise, then))
    });

    /// Evaluates the body if the test holds, and otherwise gives nil.
    #[example("(when (pos? 1) :first :last)" => ":last")]
    "when" "test body..." => Macro(|used, _| {
        let (test, body) = used.split()?;
        Ok(used.at().branch(test.clone(), used.at().body(body), used.at().nil()))
    });

    /// Evaluates the body unless the test holds.
    #[example("(when-not false :ran)" => ":ran")]
    "when-not" "test body..." => Macro(|used, _| {
        let (test, body) = used.split()?;
        Ok(used.at().branch(test.clone(), used.at().nil(), used.at().body(body)))
    });

    /// `if`, with the value of the test bound in `then`.
    #[example("(if-let [x (first [7])] (inc x) :none)" => "8")]
    "if-let" "[pattern test] then else?" => Macro(|used, fresh| bind_if(used, fresh, two_branches(used)?, None));

    /// `when`, with the value of the test bound in the body.
    #[example("(when-let [[a b] (seq [1 2])] (+ a b))" => "3")]
    "when-let" "[pattern test] body..." => Macro(|used, fresh| bind_if(used, fresh, one_branch(used)?, None));

    /// As `if-let`, but only nil fails the test, so that false is a value like any other.
    #[example("(if-some [seen false] [seen] :missing)" => "[false]")]
    "if-some" "[pattern value] then else?" =>
        Macro(|used, fresh| bind_if(used, fresh, two_branches(used)?, Some("some?")));

    /// As `when-let`, but only nil fails the test. It is the way to skip a missing reading.
    #[example("(when-some [seen false] [seen])" => "[false]")]
    "when-some" "[pattern value] body..." =>
        Macro(|used, fresh| bind_if(used, fresh, one_branch(used)?, Some("some?")));

    /// The result that follows the first test to hold, or nil. `:else` always holds.
    #[example("(cond (neg? 5) :below (zero? 5) :at :else :above)" => ":above")]
    "cond" "test result ..." => Macro(first_to_hold);

    /// The result for the first candidate of which `(test candidate value)` holds. With no match and no default, it is
    /// a fault.
    #[example("(condp < 5 10 :big 3 :middling :small)" => ":middling")]
    "condp" "test value candidate result ... default?" => Macro(by_predicate);

    /// The result for the key that equals the value. Keys are not evaluated, and a list of them means any one. With no
    /// match and no default, it is a fault.
    #[example("(case 2 (0 1) :low (2 3) :high :other)" => ":high")]
    "case" "value key result ... default?" => Macro(by_key);

    /// The first value that is nil or false, or else the last. It evaluates no more than it must.
    #[example("[(and 1 2) (and 1 nil 2) (and)]" => "[2 nil true]")]
    "and" "test..." => Macro(|used, fresh| Ok(short_circuit(used, fresh, true)));

    /// The first value that is neither nil nor false, or else the last. It evaluates no more than it must.
    #[example("[(or nil 2) (or nil false) (or)]" => "[2 false nil]")]
    "or" "test..." => Macro(|used, fresh| Ok(short_circuit(used, fresh, false)));

    /// A fault unless the test holds. To discard a run instead, use `condition`.
    #[example("(assert (pos? 1) \"must be positive\")" => "nil")]
    "assert" "test message?" => Macro(assertion);
}

fn branch(resolver: &mut Resolver, used: Use, position: Position) -> Result<Expr> {
    let (test, then, otherwise) = two_branches(used)?;
    let test = resolver.resolve(test, Position::Inner)?;
    let parts = [test, resolver.resolve(&then, position)?, resolver.resolve(&otherwise, position)?];
    Ok(used.expr(ExprKind::If(Box::new(parts))))
}

/// What is tested, and the forms for when it holds and when it does not.
type Branches<'a> = (&'a Form, Form, Form);

fn two_branches(used: Use<'_>) -> Result<Branches<'_>> {
    match used.parts {
        [test, then] => Ok((test, then.clone(), used.at().nil())),
        [test, then, otherwise] => Ok((test, then.clone(), otherwise.clone())),
        [_, _, _, extra, ..] => Err(extra
            .fault(format!("`{}` takes a test and at most two branches", used.syntax.name))
            .label("this is a third")
            .help("group several forms with (do ...)")),
        _ => Err(used.malformed()),
    }
}

fn one_branch(used: Use<'_>) -> Result<Branches<'_>> {
    let (test, body) = used.split()?;
    Ok((test, used.at().body(body), used.at().nil()))
}

fn bind_if(used: Use, fresh: &mut Fresh, (binding, then, otherwise): Branches, test: Option<&str>) -> Result<Form> {
    let [[pattern, value]] = pattern::pairs(binding, used.syntax.name)? else { return Err(used.malformed()) };
    let (at, held) = (used.at(), fresh.name(value.here()));
    let test = test.map_or(held.clone(), |test| at.library(test, [held.clone()]));
    let choice = at.branch(test, at.bind([pattern.clone(), held.clone()], then), otherwise);
    Ok(at.bind([held, value.clone()], choice))
}

fn first_to_hold(used: Use, _: &mut Fresh) -> Result<Form> {
    let (clauses, unpaired) = used.parts.as_chunks();
    if let [last] = unpaired {
        return Err(last.fault("this test of a `cond` has no result").help("put :else before a default"));
    }
    Ok(clauses.iter().rfold(used.at().nil(), |otherwise, [test, result]| match test.keyword() {
        Some(_) => result.clone(),
        None => used.at().branch(test.clone(), result.clone(), otherwise),
    }))
}

/// Tries each clause's key with `test`. What is left over after the clauses is the default.
fn matching(used: Use, clauses: &[Form], value: &Form, test: impl Fn(&Form) -> Form) -> Form {
    let (clauses, default) = clauses.as_chunks();
    let default = default.first().cloned().unwrap_or_else(|| used.at().library("%no-case", [value.clone()]));
    clauses.iter().rfold(default, |otherwise, [key, result]| used.at().branch(test(key), result.clone(), otherwise))
}

fn by_predicate(used: Use, fresh: &mut Fresh) -> Result<Form> {
    let [predicate, value, clauses @ ..] = used.parts else { return Err(used.malformed()) };
    if let Some(arrow) = clauses.iter().find(|clause| clause.keyword() == Some(">>")) {
        return Err(arrow.fault("Verger does not support `:>>` in a `condp`").help("use `if-let`"));
    }
    let (test, held) = (fresh.name(predicate.here()), fresh.name(value.here()));
    let choice = matching(used, clauses, &held, |key| key.here().list([test.clone(), key.clone(), held.clone()]));
    Ok(used.at().bind([test, predicate.clone(), held, value.clone()], choice))
}

fn by_key(used: Use, fresh: &mut Fresh) -> Result<Form> {
    fn alternatives(key: &Form) -> &[Form] {
        key.list().unwrap_or(std::slice::from_ref(key))
    }
    let (value, clauses) = used.split()?;
    // A quoted key is the list of `quote` and the key, so `quote` may well repeat.
    let keys = clauses.chunks_exact(2).flat_map(|clause| alternatives(&clause[0]));
    check_distinct(keys.filter(|key| key.to_datum() != Datum::symbol("quote")), "key")?;
    let held = fresh.name(value.here());
    let choice = matching(used, clauses, &held, |key| {
        let at = key.here();
        let equals = |key: &Form| at.library("=", [held.clone(), at.constant(key.to_datum())]);
        at.syntax("or", alternatives(key).iter().map(equals))
    });
    Ok(used.at().bind([held, value.clone()], choice))
}

/// Goes on to the next test for as long as each one's truth is `go_on`.
fn short_circuit(used: Use, fresh: &mut Fresh, go_on: bool) -> Form {
    let at = used.at();
    let Some((last, before)) = used.parts.split_last() else {
        return if go_on { at.constant(true) } else { at.nil() };
    };
    let held = fresh.name(at);
    before.iter().rfold(last.clone(), |rest, test| {
        let (then, otherwise) = if go_on { (rest, held.clone()) } else { (held.clone(), rest) };
        at.bind([held.clone(), test.clone()], at.branch(held.clone(), then, otherwise))
    })
}

fn assertion(used: Use, _: &mut Fresh) -> Result<Form> {
    let at = used.at();
    let (test, message) = match used.parts {
        [test] => (test, at.constant(test.span.text())),
        [test, message] => (test, message.clone()),
        _ => return Err(used.malformed()),
    };
    let failure = at.library("%fail", [at.library("str", [at.constant("assertion failed: "), message])]);
    Ok(at.branch(test.clone(), at.nil(), failure))
}
