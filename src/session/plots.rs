//! Telling a plot from evidence in a worksheet of the first Anglican, where `observe` outside a query gave a density.

use rustc_hash::FxHashSet;

use super::Session;
use super::effects::name_of;
use super::program::{Program, is_in_library};
use crate::datum::{Symbol, symbol};
use crate::library::{Role, has_role};
use crate::syntax::ir::{Expr, ExprKind};

impl Session {
    /// Whether a step that could observe, and that faults, only wants densities. If so, it says that it is left out.
    pub(super) fn passes_over_plot(&self, program: &Program, time: usize) -> bool {
        let step = &program.steps[time];
        let is_foreign = |name| {
            let is_known = program.in_force(name, time).is_some() || self.runtime.global(name).is_some();
            !is_known && !is_in_library(name) && step.calls(name)
        };
        let is_plot =
            !program.states_evidence(time) && (step.globals().any(is_foreign) || self.runs_on_densities(program, time));
        if is_plot {
            let place = &step.statement.span;
            self.watcher.print(&format!("note: the form at {place} is left out, as a plot of `observe`'s densities\n"));
        }
        is_plot
    }

    /// Whether the step meets no fault and no evidence where `observe` gives the log density.
    fn runs_on_densities(&self, program: &Program, time: usize) -> bool {
        let mut session = self.clone();
        let Ok(density) = session.runtime.library(symbol!("observe*")) else { return false };
        for name in program.steps.iter().flat_map(|step| step.globals()) {
            if has_role(name, Role::GaveDensity) {
                session.runtime.define(name, density);
            }
        }
        session.trial(program, time) == Some(false)
    }
}

impl Program {
    /// Whether the step, or a function that it names, has an `observe` whose value is discarded, or reports otherwise.
    fn states_evidence(&self, time: usize) -> bool {
        let Some(thunk) = &self.steps[time].outline else { return true };
        // Each expression, and whether its value is discarded.
        let mut pending: Vec<(&Expr, bool)> = vec![(&thunk.arities[0].body, true)];
        let mut seen: FxHashSet<(Symbol, bool)> = FxHashSet::default();
        while let Some((expr, is_discarded)) = pending.pop() {
            let mut named = name_of(expr).map(|name| (name, false));
            match &expr.kind {
                ExprKind::If(parts) => {
                    pending.extend([(&parts[0], false), (&parts[1], is_discarded), (&parts[2], is_discarded)]);
                }
                ExprKind::Let(steps, body) => {
                    pending.extend(steps.iter().map(|(local, step)| (step, local.is_none())));
                    pending.push((body, is_discarded));
                }
                ExprKind::Loop(steps, body) => {
                    pending.extend(steps.iter().map(|(_, step)| (step, false)));
                    pending.push((body, is_discarded));
                }
                ExprKind::Recur(values) => pending.extend(values.iter().map(|value| (value, false))),
                ExprKind::Lambda(lambda) if !expr.is_query() => {
                    pending.extend(lambda.arities.iter().map(|arity| (&arity.body, false)));
                }
                ExprKind::Call(callee, arguments) => {
                    named = name_of(callee).map(|name| (name, is_discarded));
                    pending.extend(arguments.iter().chain([&**callee]).map(|part| (part, false)));
                }
                _ => {}
            }
            let Some((name, is_discarded)) = named.filter(|&named| seen.insert(named)) else { continue };
            match self.in_force(name, time).map(|source| &self.steps[source]) {
                Some(source) => {
                    let function = source
                        .outline
                        .as_ref()
                        .and_then(|code| code.as_function())
                        .filter(|_| !source.statement.is_query());
                    let arities = function.into_iter().flat_map(|function| &function.arities);
                    pending.extend(arities.map(|arity| (&arity.body, is_discarded)));
                }
                None if has_role(name, Role::GaveDensity) && !is_discarded => {}
                None if has_role(name, Role::Observes) || has_role(name, Role::Predicts) => return true,
                None => {}
            }
        }
        false
    }
}
