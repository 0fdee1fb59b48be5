//! Repeating.

use super::Meaning::{Macro, Special};
use super::{Use, declare};
use crate::datum::Datum;
use crate::fault::Result;
use crate::syntax::form::{Form, Fresh};
use crate::syntax::ir::{Expr, ExprKind};
use crate::syntax::pattern;
use crate::syntax::resolve::{Position, RecurTarget, Resolver};

declare! {
    /// As `let`, and `recur` in its body starts it again with new values.
    #[example("(loop [n 3, total 0] (if (zero? n) total (recur (dec n) (+ total n))))" => "6")]
    "loop" "[pattern value ...] body..." => Special(repeat);

    /// Starts the innermost `loop` or function again. It must be the last thing that the body does.
    #[example("((fn [n] (if (> n 100) n (recur (* 2 n)))) 1)" => "128")]
    "recur" "value..." => Special(recur);

    /// The sequence of the body's values, for each item of each collection, the last varying fastest. `:let [...]`,
    /// `:when test` and `:while test` may follow a binding. It runs at once, unless a collection is endless.
    #[example("(for [x [1 2 3] :when (odd? x), y [:a :b]] [x y])" => "([1 :a] [1 :b] [3 :a] [3 :b])")]
    "for" "[pattern collection ...] body" => Macro(comprehension);

    /// As `for`, for the body's effects alone. It gives nil.
    #[example("(doseq [y [0.4 1.2]] (observe (normal 0 1) y))" => "nil")]
    "doseq" "[pattern collection ...] body..." => Macro(for_effect);

    /// Evaluates the body with the name bound to each integer from 0 up to but not including the count.
    #[example("(dotimes [i 3] (predict :square (* i i)))" => "nil")]
    "dotimes" "[name count] body..." => Macro(counted);

    /// Evaluates the body for as long as the test holds. It gives nil.
    #[example("(while (sample (flip 0.5)) (predict :again true))" => "nil")]
    "while" "test body..." => Macro(|used, _| {
        let (at, (test, body)) = (used.at(), used.split()?);
        let again = at.body(&[at.body(body), at.syntax("recur", [])]);
        Ok(at.syntax("loop", [at.vector([]), at.branch(test.clone(), again, at.nil())]))
    });

    /// A sequence whose body is evaluated once, when its first item is needed.
    #[example("(defn from [n] (lazy-seq (cons n (from (inc n))))) (take 3 (from 4))" => "(4 5 6)")]
    "lazy-seq" "body..." => Macro(|used, _| {
        Ok(used.at().library("%lazy-seq", [used.at().function([], used.at().body(used.parts))]))
    });
}

fn repeat(resolver: &mut Resolver, used: Use, position: Position) -> Result<Expr> {
    let (at, (bindings, body)) = (used.at(), used.split()?);
    let pairs = pattern::pairs(bindings, "loop")?;
    if pairs.iter().any(|[pattern, _]| pattern.symbol().is_none()) {
        let (mut outside, mut carried, mut inside) = (Vec::new(), Vec::new(), Vec::new());
        for (index, [pattern, value]) in pairs.iter().enumerate() {
            let (whole, names) = (resolver.fresh.name(value.here()), pattern::names(pattern)?);
            outside.extend([whole.clone(), value.clone()]);
            // A first value or a default may use the names in an earlier pattern, which is then bound outside the loop too.
            if pairs[index + 1..].iter().flatten().flat_map(Form::symbols).any(|name| names.contains(&name)) {
                outside.extend([pattern.clone(), whole.clone()]);
            }
            carried.extend([whole.clone(), whole.clone()]);
            inside.extend([pattern.clone(), whole]);
        }
        let plain = at.syntax("loop", [bindings.here().vector(carried), at.bind(inside, at.body(body))]);
        return resolver.resolve(&at.bind(outside, plain), position);
    }
    let mark = resolver.scope.mark();
    let mut steps = Vec::with_capacity(pairs.len());
    for [name, value] in pairs {
        let value = resolver.resolve(value, Position::Inner)?;
        steps.push((resolver.scope.bind_local(pattern::name(name)?), value));
    }
    let target = RecurTarget { count: pairs.len(), used: false, span: bindings.span.clone() };
    let outer_target = resolver.recur_target.replace(target);
    let body = resolver.body(Vec::new(), body, Position::Tail, &used.form.span)?;
    resolver.recur_target = outer_target;
    resolver.scope.unwind(mark);
    Ok(used.expr(ExprKind::Loop(steps, Box::new(body))))
}

fn recur(resolver: &mut Resolver, used: Use, position: Position) -> Result<Expr> {
    let Some(target) = &mut resolver.recur_target else {
        return Err(used.form.fault("this `recur` is in no `loop` or function"));
    };
    if position != Position::Tail {
        return Err(used
            .form
            .fault("`recur` must be the last thing that its `loop` or function does")
            .label("more work follows this")
            .help("carry the result so far in a binding of the loop, or call a function by its name"));
    }
    if used.parts.len() != target.count {
        let values = if target.count == 1 { "value" } else { "values" };
        let message = format!("this `recur` needs {} {values}, but has {}", target.count, used.parts.len());
        return Err(used.form.fault(message).note("one for each of these", &target.span));
    }
    target.used = true;
    Ok(used.expr(ExprKind::Recur(resolver.each(used.parts)?)))
}

/// One binding of a `for` or `doseq`, with the `:let`, `:when` and `:while` that follow it.
struct Level<'a> {
    pattern: &'a Form,
    collection: &'a Form,
    modifiers: &'a [[Form; 2]],
}

impl<'a> Level<'a> {
    fn all(used: Use, bindings: &'a Form) -> Result<Vec<Level<'a>>> {
        let pairs = pattern::pairs(bindings, used.syntax.name)?;
        if pairs.first().is_none_or(|[first, _]| first.keyword().is_some()) {
            return Err(used.malformed());
        }
        let groups = pairs.chunk_by(|_, [next, _]| next.keyword().is_some());
        Ok(groups
            .map(|group| Level { pattern: &group[0][0], collection: &group[0][1], modifiers: &group[1..] })
            .collect())
    }

    fn has(&self, modifier: &str) -> bool {
        self.modifiers.iter().any(|[name, _]| name.keyword() == Some(modifier))
    }

    /// `inner` under the modifiers. A failed `:when` gives `skipped`, and a failed `:while` gives nil.
    fn guard(&self, inner: Form, skipped: &Form) -> Result<Form> {
        self.modifiers.iter().try_rfold(inner, |inner, [modifier, operand]| {
            let at = operand.here();
            match modifier.keyword() {
                Some("let") => Ok(at.syntax("let", [operand.clone(), inner])),
                Some("when") => Ok(at.branch(operand.clone(), inner, skipped.clone())),
                Some("while") => Ok(at.branch(operand.clone(), inner, at.nil())),
                _ => Err(modifier.fault("expected a pattern, :let, :when or :while here")),
            }
        })
    }
}

fn comprehension(used: Use, _: &mut Fresh) -> Result<Form> {
    let [bindings, body] = used.parts else { return Err(used.malformed()) };
    let (at, mut inner) = (used.at(), body.clone());
    let nothing = at.constant(Datum::List([].into()));
    for (depth, level) in Level::all(used, bindings)?.iter().rev().enumerate() {
        let mapper = match depth {
            _ if level.has("while") => "%mapcat-while",
            0 if !level.has("when") => "map",
            _ => "mapcat",
        };
        if depth == 0 && mapper != "map" {
            inner = at.library("list", [inner]);
        }
        let step = at.function([level.pattern.clone()], level.guard(inner, &nothing)?);
        inner = at.library(mapper, [step, level.collection.clone()]);
    }
    Ok(inner)
}

fn for_effect(used: Use, fresh: &mut Fresh) -> Result<Form> {
    let (at, (bindings, body)) = (used.at(), used.split()?);
    Level::all(used, bindings)?.iter().try_rfold(at.body(body), |inner, level| {
        let source = level.collection.here();
        let remaining = fresh.name(source);
        let of_remaining = |function| source.library(function, [remaining.clone()]);
        let next = at.syntax("recur", [of_remaining("rest")]);
        let round = level.guard(at.body(&[inner, next.clone()]), &next)?;
        let round = at.bind([level.pattern.clone(), of_remaining("first")], round);
        let bindings = at.vector([remaining.clone(), level.collection.clone()]);
        Ok(at.syntax("loop", [bindings, at.branch(of_remaining("empty?"), at.nil(), round)]))
    })
}

fn counted(used: Use, fresh: &mut Fresh) -> Result<Form> {
    let (at, (binding, body)) = (used.at(), used.split()?);
    let [[name, count]] = pattern::pairs(binding, "dotimes")? else { return Err(used.malformed()) };
    let (limit, index) = (fresh.name(at), fresh.name(at));
    let next = at.syntax("recur", [at.library("inc", [index.clone()])]);
    let round = at.bind([name.clone(), index.clone()], at.body(&[at.body(body), next]));
    let round = at.branch(at.library("<", [index.clone(), limit.clone()]), round, at.nil());
    let rounds = at.syntax("loop", [at.vector([index, at.constant(0)]), round]);
    Ok(at.bind([limit, count.here().library("long", [count.clone()])], rounds))
}
