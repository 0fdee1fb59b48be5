//! Points a fault at the user's code, never at the prelude.

use super::machine::{Counters, Death, Machine};
use super::op::Executable;
use crate::compile::{Kind, Origin};
use crate::fault::{Fault, FaultKind, Result};
use crate::library;
use crate::source::Span;
use crate::value::{Heap, Value};

/// How many of the calls that led to a fault are looked at, and how many are shown.
const CALLS_SEARCHED: usize = 10_000;
const CALLS_SHOWN: usize = 3;

/// Gives a fault the name of the function that it is about. A hidden function leaves that to its caller.
pub(super) fn named(fault: Fault, name: &str) -> Fault {
    if name.starts_with('%') { fault } else { fault.named(name) }
}

impl Machine<'_> {
    /// Has the prelude force a lazy sequence, if that was the trouble. Any other fault is put off, or gets its place.
    #[cold]
    pub(super) fn recover(&mut self, fault: Fault) -> Result<()> {
        self.recover_with(fault, &self.operands())
    }

    pub(super) fn recover_with(&mut self, fault: Fault, operands: &[Value]) -> Result<()> {
        let fault = match self.instruction().kind {
            Kind::Builtin(builtin) if fault.kind == FaultKind::Unforced => match self.retry(builtin, operands, fault) {
                Ok(()) => return Ok(()),
                Err(fault) => fault,
            },
            Kind::Builtin(_) if fault.kind == FaultKind::Program && self.put_off_fault(operands).is_some() => {
                return Ok(());
            }
            Kind::Builtin(builtin) => named(fault, library::registry()[builtin].name),
            _ => fault,
        };
        Err(self.blame(match fault.kind {
            FaultKind::Unforced => {
                Fault::needs("a whole collection, but got a lazy sequence").help("cut it first, with `take`")
            }
            _ => fault,
        }))
    }

    /// Points `fault` at the instruction that the run is at.
    #[cold]
    pub fn blame(&self, fault: Fault) -> Fault {
        self.code.locate(fault, self.callers())
    }

    pub(super) fn evidence_after(&self, decision: usize) -> Fault {
        let form = self.code.form_at(self.pc);
        let fault =
            Fault::new(format!("`{form}` cannot follow `decide` in an agent: it would let the agent steer chance"))
                .help("put evidence before the first `decide`, or show it to the agent in what it sees");
        match self.code.span_at(decision) {
            Some(span) => fault.note("the agent decided here", span),
            None => fault,
        }
    }
}

impl Executable {
    /// Points `fault` at the innermost of the user's code among `pcs`, and notes the calls that led there.
    pub fn locate(&self, mut fault: Fault, pcs: impl IntoIterator<Item = usize>) -> Fault {
        let origins = pcs.into_iter().take(CALLS_SEARCHED).flat_map(|pc| self.program.instructions[pc].origin.chain());
        let mut origins = origins.peekable();
        // The outermost function of the prelude is the one that the user called, by the name that they know.
        let (mut entered, mut depth) = (None, 0);
        while let Some(origin) = origins.next_if(|origin| origin.span.is_library()) {
            (entered, depth) = (Some(origin.within), depth + 1);
        }
        let Some(innermost) = origins.next() else { return fault };
        fault = entered.into_iter().fold(fault, |fault, name| named(fault, name.name()));
        if fault.span.is_none() {
            // A wrapper such as `observe` hands on its last arguments in order.
            let skipped = if depth == 0 {
                Some(0)
            } else {
                entered.filter(|_| depth == 1).and_then(|name| addressed(name.name(), innermost))
            };
            let argument =
                fault.argument.zip(skipped).and_then(|(index, skipped)| innermost.arguments.get(index + skipped));
            let span = argument.filter(|span| contains(&innermost.span, span));
            fault = match span {
                Some(span) => fault.at(span),
                None => fault.unlabelled().at(&innermost.span),
            };
        }
        let mut inner = innermost;
        for outer in origins.filter(|origin| !origin.span.is_library()) {
            let known =
                contains(&outer.span, &inner.span) || fault.notes.iter().any(|note| contains(&outer.span, &note.1));
            if !known && fault.notes.len() < CALLS_SHOWN {
                fault = fault.note(format!("in `{}`, called", inner.within), &outer.span);
                if inner.within.name() == "query" && fault.help.is_none() {
                    fault = fault.help("hand a query, with a vector of its arguments, to `infer` or `doquery`");
                }
            }
            inner = outer;
        }
        fault
    }

    /// The user's code that instruction `pc` came from, unless it is in a function of the prelude that was not inlined.
    pub fn span_at(&self, pc: usize) -> Option<&Span> {
        self.program.instructions[pc].origin.chain().map(|origin| &origin.span).find(|span| !span.is_library())
    }

    fn form_at(&self, pc: usize) -> &'static str {
        match self.program.instructions[pc].kind {
            Kind::Factor if self.program.instructions[pc].origin.within.name() == "factor" => "factor",
            Kind::Condition => "condition",
            _ => "observe",
        }
    }

    /// Says which evidence a run died at, on which visit and with what value. `callers` led there.
    pub fn describe_death(&self, heap: &Heap, death: Death, counters: Counters, callers: &[usize]) -> Fault {
        let counted = self.counted_sites.iter().position(|&site| site == death.pc).map(|site| counters.visits[site]);
        let visit = counted.map_or(String::new(), |visit| format!(", on visit {visit}"));
        let form = self.form_at(death.pc);
        let mut fault = Fault::of_kind(FaultKind::Impossible, format!("at this `{form}`{visit}")).on_visit(counted);
        if !matches!(self.program.instructions[death.pc].kind, Kind::Condition) {
            fault = fault.reworded(|place| format!("{place}, with the value {}", heap.describe(death.value)));
            fault = fault.about(heap.sketch(death.value));
        }
        self.locate(fault, [death.pc].into_iter().chain(callers.iter().copied()))
    }
}

/// How many arguments of a wrapper around one instruction come before that instruction's operands.
fn addressed(wrapper: &str, call: &Origin) -> Option<usize> {
    let operands = match wrapper {
        "sample" | "sample*" | "factor" => 1,
        "observe" | "feature" => 2,
        _ => return None,
    };
    call.arguments.len().checked_sub(operands)
}

fn contains(outer: &Span, inner: &Span) -> bool {
    let (around, within) = (outer.range(), inner.range());
    std::sync::Arc::ptr_eq(outer.source(), inner.source()) && around.start <= within.start && within.end <= around.end
}
