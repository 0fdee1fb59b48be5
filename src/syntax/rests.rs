//! Has `[row & more]` take the rest of its sequence only where `more` is used.
//!
//! That rest is nil if it is empty, so on a stream it waits for the next row. A filter would then answer each row one late.

use super::ir::{Expr, ExprKind, Local, Variable};

/// Moves each rest that the `Let` binds to its use, if it has just one, and that is evaluated at most once.
pub fn delay_rests(mut expr: Expr) -> Expr {
    let ExprKind::Let(steps, body) = &mut expr.kind else { return expr };
    for index in (0..steps.len()).rev() {
        let Some(local) = steps[index].0.filter(|_| is_rest(&steps[index].1)) else { continue };
        let ([.., (_, rest)], later) = steps.split_at_mut(index + 1) else { continue };
        let scope = later.iter_mut().map(|step| &mut step.1).chain([&mut **body]).collect();
        if let Some(place) = only_use(local, scope) {
            std::mem::swap(place, rest);
            steps.remove(index);
        }
    }
    expr
}

/// Whether it is the call that a pattern's `&` has become.
fn is_rest(expr: &Expr) -> bool {
    let ExprKind::Call(callee, arguments) = &expr.kind else { return false };
    matches!(callee.kind, ExprKind::Library(name) if name.name() == "nthnext")
        && matches!(&arguments[..], [whole, count] if matches!(
            (&whole.kind, &count.kind), (ExprKind::Variable(_), ExprKind::Constant(_))
        ))
}

/// The one use of `local` in `scope`, unless there are others, or it lies in a loop or a function.
fn only_use(local: Local, scope: Vec<&mut Expr>) -> Option<&mut Expr> {
    let variable = Variable::Local(local);
    let (mut pending, mut found) = (Vec::from_iter(scope.into_iter().map(|expr| (expr, false))), None);
    while let Some((expr, is_repeated)) = pending.pop() {
        if matches!(expr.kind, ExprKind::Variable(own) if own == variable) {
            if is_repeated || found.replace(expr).is_some() {
                return None;
            }
            continue;
        }
        let parts: Vec<&mut Expr> = match &mut expr.kind {
            ExprKind::Lambda(lambda) if lambda.captures.contains(&variable) => return None,
            ExprKind::If(parts) => parts.iter_mut().collect(),
            ExprKind::Let(steps, body) => steps.iter_mut().map(|step| &mut step.1).chain([&mut **body]).collect(),
            ExprKind::Loop(steps, body) => {
                pending.push((body, true));
                steps.iter_mut().map(|step| &mut step.1).collect()
            }
            ExprKind::Recur(values) => values.iter_mut().collect(),
            ExprKind::Call(callee, arguments) => arguments.iter_mut().chain([&mut **callee]).collect(),
            _ => Vec::new(),
        };
        pending.extend(parts.into_iter().map(|part| (part, is_repeated)));
    }
    found
}
