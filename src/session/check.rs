//! The faults that can be found without running anything.

use std::sync::Arc;

use super::Session;
use super::program::{Program, Step, is_in_library};
use super::start::{Origin, ambiguous_def};
use crate::datum::Symbol;
use crate::fault::{Fault, nearest};
use crate::library::{self, Entry};
use crate::source::{Source, Span};
use crate::syntax::all_syntax;
use crate::syntax::ir::{ExprKind, Lambda};

/// The most faults that are reported. Finding each costs a pass over its form.
const MOST_FAULTS: usize = 500;

impl Session {
    /// Every fault in `source` that shows without running it: malformed forms, unknown names, and calls of known
    /// functions with the wrong number of arguments. So is a `def` that plainly draws by `sample` for a query.
    pub fn check(&self, source: &Arc<Source>) -> Vec<Fault> {
        let program = match self.read(source, &mut self.namespace.clone()) {
            Ok(steps) => Program::new(steps),
            Err(fault) => return vec![fault],
        };
        let mut faults = Vec::new();
        for (time, is_in_model) in program.needed_by_model().into_iter().enumerate() {
            let is_ambiguous = is_in_model && program.may_not_sample(time, Origin::File) && program.calls_sample(time);
            let ambiguous = is_ambiguous.then(|| ambiguous_def(&program.steps[time]));
            let found = self.faults(&program, time).chain(self.miscounts(&program, time)).chain(ambiguous);
            let mut found: Vec<_> = found.take(MOST_FAULTS + 1).collect();
            found.sort_by_key(|fault| fault.span.as_ref().map(|span| span.range().start));
            // A macro may repeat a form.
            found.dedup_by_key(|fault| (fault.span.as_ref().map(Span::range), fault.message.clone()));
            faults.extend(found);
            if faults.len() > MOST_FAULTS {
                faults.truncate(MOST_FAULTS);
                faults.push(Fault::new(format!("there are more than these {MOST_FAULTS} faults in {}", source.name())));
                break;
            }
        }
        faults
    }

    /// What stops a step from being evaluated: a malformed form, or names with no meaning.
    pub(super) fn faults(&self, program: &Program, time: usize) -> impl Iterator<Item = Fault> {
        let step = &program.steps[time];
        let lacks = |name: Symbol| !is_in_library(name) || name.name().starts_with('%');
        let is_unknown = |name: Symbol| {
            let is_defined = match step.reads.contains(&name) {
                true => program.before(name, time).is_some(),
                false => !program.definitions_of(name).is_empty(),
            };
            !is_defined && self.runtime.global(name).is_none() && lacks(name)
        };
        // Macros use hidden names, some of which only the compiler knows.
        let is_missing = |name: Symbol| !name.name().starts_with('%') && !is_in_library(name);
        let mut unknown = Vec::new();
        if step.thunk.is_ok() && (step.globals().any(is_unknown) || step.library.iter().copied().any(is_missing)) {
            step.walk(|expr| match expr.kind {
                ExprKind::Global(name) if is_unknown(name) => unknown.push((name, &expr.span)),
                ExprKind::Library(name) if is_missing(name) => unknown.push((name, &expr.span)),
                _ => {}
            });
        }
        let unknown = unknown.into_iter().map(move |(name, span)| self.unknown(program, step, name, span));
        step.thunk.as_ref().err().cloned().into_iter().chain(unknown)
    }

    fn unknown(&self, program: &Program, step: &Step, name: Symbol, span: &Span) -> Fault {
        if let Some(&later) = program.definitions_of(name).first() {
            let fault = Fault::new(format!("`{name}` is used before it has a value")).at(span);
            return fault.note("it is defined here", &program.steps[later].statement.span);
        }
        let text = name.name();
        if text.len() > 1 && (text.starts_with('.') || text.ends_with('.')) {
            return Fault::new(format!("`{name}` is a part of Java, which Verger does not support")).at(span);
        }
        let fault = Fault::new(format!("unknown name `{name}`")).at(span).label("this is not defined");
        let locals = step.statement.symbols().filter(|&local| !step.uses(local));
        let defined = program.steps.iter().filter_map(|step| step.name()).chain(self.runtime.globals());
        let candidates = locals.chain(defined).map(Symbol::name).filter(|candidate| !candidate.contains(' '));
        let candidates = candidates.chain(library::names()).chain(all_syntax().map(|syntax| syntax.name));
        let help = if let Some(syntax) = all_syntax().find(|syntax| syntax.name == text) {
            format!("there is a form of that name, which is not a value: ({text} {})", syntax.shape)
        } else if text.starts_with('%') {
            "% is a parameter only inside #(...)".into()
        } else if text.contains(['“', '”', '‘', '’', '−', '–']) {
            "a word processor has changed a quote or a minus sign; type it again".into()
        } else if step.statement.symbols().filter(|&symbol| symbol == name).count() > uses_of(step, name) {
            format!("`{name}` is bound nearby, but not around this use; look at the brackets")
        } else if let Some(near) = nearest(text, candidates.filter(|&candidate| candidate != text && text.len() < 200))
        {
            format!("did you mean `{near}`?")
        } else {
            return fault;
        };
        fault.help(help)
    }

    /// The calls in a step that give a known function the wrong number of arguments.
    fn miscounts(&self, program: &Program, time: usize) -> Vec<Fault> {
        let (step, mut faults) = (&program.steps[time], Vec::new());
        step.walk(|expr| {
            let ExprKind::Call(callee, arguments) = &expr.kind else { return };
            let (name, counts) = match callee.kind {
                ExprKind::Library(name) => (name, library_counts(name)),
                ExprKind::Global(name) if self.runtime.global(name).is_some() => return,
                // Any of the name's meanings may be the one that a call finds.
                ExprKind::Global(name) => {
                    let defined = program.definitions_of(name).iter().map(|&time| program.steps[time].function());
                    let Some(defined) = defined.collect::<Option<Vec<_>>>() else { return };
                    let mut counts: Vec<_> = defined.into_iter().flat_map(|function| counts_of(function)).collect();
                    if program.before(name, time + 1).is_none() {
                        counts.extend(library_counts(name));
                    }
                    (name, counts)
                }
                _ => return,
            };
            let given = arguments.len();
            if !counts.is_empty() && !counts.iter().any(|&(count, more)| given == count || (more && given > count)) {
                faults.push(Fault::wrong_count(name.name(), counts, given).at(&expr.span));
            }
        });
        faults
    }
}

fn uses_of(step: &Step, name: Symbol) -> usize {
    let mut count = 0;
    step.walk(|expr| count += usize::from(matches!(expr.kind, ExprKind::Global(used) if used == name)));
    count
}

/// A number of arguments that a function takes, and whether it takes more too.
type Count = (usize, bool);

fn counts_of(function: &Lambda) -> Vec<Count> {
    function.arities.iter().map(|arity| (arity.required, arity.variadic)).collect()
}

fn library_counts(name: Symbol) -> Vec<Count> {
    match library::lookup(name) {
        Ok(Some(Entry::Builtin(number))) => {
            let (fewest, most) = library::registry()[number].arity();
            (fewest..=most.unwrap_or(fewest)).map(|count| (count, most.is_none())).collect()
        }
        Ok(Some(Entry::Lambda(function))) => counts_of(&function),
        _ => Vec::new(),
    }
}
