//! The evidence of an inner query as a function of the outer run's parameters, so that a gradient goes through `infer`.

use super::recording::Recording;
use crate::datum::symbol;
use crate::graph::{Graph, Op, Type};
use crate::library::{ADD, with_empty_tables};
use crate::tracer::finite::{Attempt, Obstacle};
use crate::value::{Heap, Value};

/// Whether these options of `infer` leave its evidence exact wherever elimination can find it.
fn ask_for_exact_evidence(heap: &Heap, options: Value) -> bool {
    let is_exact = |backend: Value| [symbol!("auto"), symbol!("marginal")].map(Some).contains(&backend.as_name());
    let allows = |&[key, value]: &[Value; 2]| {
        key.as_name() == Some(symbol!("only")) || key.as_name() == Some(symbol!("backend")) && is_exact(value)
    };
    options.is_map() && heap.entries(options).as_chunks().0.iter().all(allows)
}

impl Recording<'_> {
    /// Does the `infer` that the machine has paused at, whose arguments hold nodes, by tracing its query in place.
    pub(super) fn infer(&mut self) -> Attempt {
        let &[query, argument, options, _] = self.machine.operands().as_slice() else {
            return Err(Obstacle::Unsupported);
        };
        let is_plain = self.parameters.is_some() && self.finite.is_alone() && self.machine.fixed.values.is_empty();
        if !is_plain || !ask_for_exact_evidence(&self.machine.cx.heap, options) {
            return Err(Obstacle::Unsupported);
        }
        self.take_definitions()?;
        let outer = self.finite.suspend(&mut self.machine);
        let (factors, terms) = (std::mem::take(&mut self.network.factors), std::mem::take(&mut self.terms));
        let (log_weight, outputs) = (std::mem::take(&mut self.log_weight), self.outputs.len());
        let was_inner = std::mem::replace(&mut self.is_inner, true);
        self.machine.mode.predicts = false;
        let cells = with_empty_tables(&mut self.machine.cx.heap, self.machine.cx.state.cells);
        self.machine.start_call(query, &[argument], cells)?;
        self.follow_paths()?;
        self.sum_factors()?;

        let own = std::mem::replace(&mut self.terms, terms);
        (self.network.factors, self.log_weight) = (factors, log_weight);
        self.outputs.truncate(outputs);
        (self.is_inner, self.machine.mode.predicts) = (was_inner, !was_inner);
        self.finite.resume(&mut self.machine, outer);
        let (tracer, cx) = (&mut self.finite.tracer, &mut self.machine.cx);
        let total = own
            .into_iter()
            .try_fold(Value::float(0.0), |total, term| tracer.primitive(cx, &ADD, Type::Real, &[total, term]));
        let unknown = *self.inner_predictions.get_or_insert_with(|| tracer.push(Op::Input, Type::Any, &[], Value::NIL));
        let entries = [
            (symbol!("exact"), Value::TRUE),
            (symbol!("log-evidence"), total.ok_or(Obstacle::Unsupported)?),
            (symbol!("predictions"), Value::symbolic(unknown)),
        ];
        let answer = cx.heap.map(entries.map(|(key, value)| [Value::keyword(key), value]).as_flattened());
        self.machine.give(answer);
        self.machine.pin();
        Ok(())
    }
}

/// Whether any node of `graph` reads the one that stands for the predictions of inner queries, which are not worked out.
pub fn reads_predictions(graph: &Graph, unknown: Option<u32>) -> bool {
    unknown.is_some_and(|unknown| graph.ids().any(|node| graph.arguments(node).contains(&unknown)))
}
