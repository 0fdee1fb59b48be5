//! Making functions.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Meaning::{Macro, Special};
use super::{Use, declare};
use crate::datum::{Symbol, symbol};
use crate::fault::Result;
use crate::syntax::form::{Form, FormKind, Fresh};
use crate::syntax::ir::{Arity, Expr, ExprKind, Lambda, Local, Variable};
use crate::syntax::pattern;
use crate::syntax::resolve::{Position, RecurTarget, Resolver};
use crate::syntax::scope::Binding;

declare! {
    /// A function. Parameters are patterns, as in `let`, and one after `&` takes all further arguments. It may have a
    /// name to call itself by, and several lists of parameters and body. `#(+ % 1)` is short for `(fn [x] (+ x 1))`.
    #[example("((fn [x & more] [x more]) 1 2 3)" => "[1 (2 3)]")]
    #[example("((fn add ([x] (add x 1)) ([x y] (+ x y))) 5)" => "6")]
    "fn" "name? [parameter ...] body..." => Special(function);

    /// The same as `fn`: every function may draw and observe.
    #[example("((fm [p] (sample (flip p))) 1)" => "true")]
    "fm" "name? [parameter ...] body..." => Special(function);

    /// The same as `fn`, as the first Anglican wrote it.
    #[example("((lambda (x) (* x x)) 3)" => "9")]
    "lambda" "(parameter ...) body..." => Macro(lambda);

    /// Binds local functions that may call each other.
    #[example("(letfn [(down [n] (if (zero? n) :end (on n))) (on [n] (down (dec n)))] (down 3))" => ":end")]
    "letfn" "[(name [parameter ...] body...) ...] body..." => Special(local_functions);
}

fn lambda(used: Use, _: &mut Fresh) -> Result<Form> {
    let (parameters, body) = used.split()?;
    let parameters = parameters.list().or(parameters.vector()).ok_or_else(|| used.malformed())?;
    Ok(used.at().function(parameters.iter().cloned(), used.at().body(body)))
}

fn function(resolver: &mut Resolver, used: Use, _: Position) -> Result<Expr> {
    let name = used.parts.first().and_then(Form::symbol);
    let parts = &used.parts[usize::from(name.is_some())..];
    let clauses = match parts.first().ok_or_else(|| used.malformed())?.vector() {
        Some(_) => vec![parts],
        None => parts.iter().map(|clause| clause.list().unwrap_or(std::slice::from_ref(clause))).collect(),
    };
    let (mark, outer_target) = (resolver.scope.mark(), resolver.recur_target.take());
    resolver.scope.enter_function();
    if let Some(name) = name {
        resolver.scope.bind_variable(name, Variable::This);
    }
    let (mut arities, mut shapes) = (Vec::new(), FxHashSet::default());
    for clause in clauses {
        let (parameters, body) = clause.split_first().ok_or_else(|| used.malformed())?;
        let arity = arity(resolver, used, parameters, body)?;
        if !shapes.insert((!arity.variadic).then_some(arity.required)) {
            return Err(parameters.fault("an earlier list of parameters takes this many arguments already"));
        }
        arities.push(arity);
    }
    resolver.scope.unwind(mark);
    resolver.recur_target = outer_target;
    let (name, span) = (name.unwrap_or(symbol!("fn")), used.form.span.clone());
    let (captures, capture_names) = resolver.scope.leave_function();
    Ok(used.expr(ExprKind::Lambda(Arc::new(Lambda { name, span, captures, capture_names, arities }))))
}

fn arity(resolver: &mut Resolver, used: Use, parameters: &Form, body: &[Form]) -> Result<Arity> {
    let patterns = parameters.vector().ok_or_else(|| {
        parameters.fault("expected a vector of parameters here").help("a function of no arguments has []")
    })?;
    let (fixed, rest) = pattern::split_rest(patterns);
    let (at, mark) = (used.at(), resolver.scope.mark());
    let mut destructured = Vec::new();
    for parameter in fixed.iter().chain(rest) {
        let mut name = parameter.clone();
        if parameter.symbol().is_none() {
            name = resolver.fresh.name(parameter.here());
            destructured.extend([parameter.clone(), name.clone()]);
        }
        resolver.scope.bind_local(pattern::name(&name)?);
    }
    let count = fixed.len() + usize::from(rest.is_some());
    resolver.recur_target = Some(RecurTarget { count, used: false, span: parameters.span.clone() });
    let mut body = resolver.resolve(&at.bind(destructured, with_conditions(used, body)), Position::Tail)?;
    if resolver.recur_target.take().is_some_and(|target| target.used) {
        let copies: Vec<_> = (0..count).map(|parameter| resolver.scope.copy_local(parameter)).collect();
        rename_parameters(&mut body, &copies);
        let initial = (0..count).map(|parameter| used.expr(ExprKind::Variable(Variable::Local(parameter))));
        body = used.expr(ExprKind::Loop(copies.into_iter().zip(initial).collect(), Box::new(body)));
    }
    resolver.scope.unwind(mark);
    Ok(Arity { required: fixed.len(), variadic: rest.is_some(), locals: resolver.scope.finish_arity(), body })
}

/// A body, with any leading `{:pre [...] :post [...]}` turned into assertions.
fn with_conditions(used: Use, body: &[Form]) -> Form {
    let at = used.at();
    let [Form { kind: FormKind::Map(conditions), .. }, rest @ ..] = body else { return at.body(body) };
    let assertions = |moment| -> Vec<Form> {
        let tests = conditions.chunks(2).filter(|entry| entry[0].keyword() == Some(moment));
        tests.flat_map(|entry| entry[1].parts()).map(|test| test.here().syntax("assert", [test.clone()])).collect()
    };
    let (before, mut after) = (assertions("pre"), assertions("post"));
    if rest.is_empty() || (before.is_empty() && after.is_empty()) {
        return at.body(body);
    }
    let mut value = at.body(rest);
    if !after.is_empty() {
        after.push(at.symbol(symbol!("%")));
        value = at.bind([at.symbol(symbol!("%")), value], at.body(&after));
    }
    at.syntax("do", before.into_iter().chain([value]))
}

/// Makes `body` read `copies` where it read the parameters, since only a loop's own locals can be bound anew.
fn rename_parameters(body: &mut Expr, copies: &[Local]) {
    let rename = |variable: &mut Variable| {
        if let Variable::Local(local) = variable {
            *local = copies.get(*local).copied().unwrap_or(*local);
        }
    };
    let mut pending = vec![body];
    while let Some(expr) = pending.pop() {
        match &mut expr.kind {
            ExprKind::Constant(_) | ExprKind::Global(_) | ExprKind::Library(_) => {}
            ExprKind::Variable(variable) => rename(variable),
            ExprKind::If(parts) => pending.extend(parts.iter_mut()),
            ExprKind::Let(steps, body) => pending.extend(steps.iter_mut().map(|step| &mut step.1).chain([&mut **body])),
            ExprKind::Loop(steps, body) => {
                pending.extend(steps.iter_mut().map(|step| &mut step.1).chain([&mut **body]))
            }
            ExprKind::Recur(values) => pending.extend(values),
            ExprKind::Call(callee, arguments) => pending.extend(arguments.iter_mut().chain([&mut **callee])),
            ExprKind::Lambda(lambda) => {
                Arc::get_mut(lambda).expect("nothing shares a lambda yet").captures.iter_mut().for_each(rename);
            }
        }
    }
}

/// Closures cannot refer to each other in a cycle. So where a function calls a later one, all come from one maker,
/// which gives a function by its number, and each name stands for a call of that maker.
fn local_functions(resolver: &mut Resolver, used: Use, position: Position) -> Result<Expr> {
    let (at, (specifications, body)) = (used.at(), used.split()?);
    let mut functions: Vec<(Symbol, Form)> = Vec::new();
    for specification in specifications.vector().ok_or_else(|| used.malformed())? {
        let parts = specification.list().filter(|parts| !parts.is_empty()).ok_or_else(|| used.malformed())?;
        functions.push((pattern::name(&parts[0])?, specification.here().syntax("fn", parts.iter().cloned())));
    }
    let mut mentioned = FxHashSet::default();
    let calls_later = functions.iter().any(|(name, function)| {
        let mentioned_earlier = mentioned.contains(name);
        mentioned.extend(function.symbols());
        mentioned_earlier
    });
    if !calls_later {
        let bindings = functions.into_iter().flat_map(|(name, function)| [at.symbol(name), function]);
        return resolver.resolve(&at.bind(bindings, at.body(body)), position);
    }
    let (maker, number, mark) = (resolver.fresh.name(at), resolver.fresh.name(at), resolver.scope.mark());
    let mut choice = vec![number.clone()];
    for (index, (name, function)) in functions.into_iter().enumerate() {
        resolver.scope.bind(name, Binding::Alias(at.list([maker.clone(), at.constant(index as i64)])));
        choice.extend([at.constant(index as i64), function]);
    }
    let making = at.syntax("fn", [maker.clone(), at.vector([number]), at.syntax("case", choice)]);
    let expr = resolver.resolve(&at.bind([maker, making], at.body(body)), position);
    resolver.scope.unwind(mark);
    expr
}
