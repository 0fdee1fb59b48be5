//! The evidence of an inner query as a function of the outer run's parameters, so that a gradient goes through `infer`.

use rustc_hash::FxHashMap;

use super::recording::Recording;
use crate::datum::symbol;
use crate::graph::{Graph, NodeId, Op, Type};
use crate::library::{ADD, with_empty_tables};
use crate::tracer::finite::{Attempt, Obstacle};
use crate::value::{Heap, Value};

/// Whether these options of `infer` leave its evidence exact wherever elimination can find it.
pub fn ask_for_exact_evidence(heap: &Heap, options: Value) -> bool {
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
        let first = self.finite.tracer.graph.ids().end;
        let was_inner = std::mem::replace(&mut self.is_inner, true);
        self.machine.mode.predicts = false;
        let cells = with_empty_tables(&mut self.machine.cx.heap, self.machine.cx.state.cells);
        self.machine.start_call(query, &[argument], cells)?;
        self.follow_paths()?;
        self.sum_factors()?;

        let mut own = std::mem::replace(&mut self.terms, terms);
        self.set_apart_draws(first, &mut own)?;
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

    /// Moves the draws from node `first` on, and all that depends on them, to a graph of their own. One input takes the
    /// place of the `terms` among those.
    fn set_apart_draws(&mut self, first: NodeId, terms: &mut Vec<Value>) -> Attempt {
        let graph = &mut self.finite.tracer.graph;
        let mut is_random = Vec::new();
        let holds = |is_random: &[bool], node: NodeId| node >= first && is_random[(node - first) as usize];
        for node in first..graph.ids().end {
            let is_drawn = matches!(graph.node(node).op, Op::Draw(_));
            is_random.push(is_drawn || graph.arguments(node).iter().any(|&argument| holds(&is_random, argument)));
        }
        let is_random = |node: NodeId| holds(&is_random, node);
        let random: Vec<NodeId> = (first..graph.ids().end).filter(|&node| is_random(node)).collect();
        if random.is_empty() {
            return Ok(());
        }
        // Any double that no such draw bears on is left to the outer graph.
        let is_given = |node: NodeId| {
            !is_random(node) && graph.node(node).ty == Type::Real && !matches!(graph.node(node).op, Op::Constant)
        };
        let (mut numbers, mut pending) = (FxHashMap::default(), random.clone());
        while let Some(node) = pending.pop() {
            if numbers.insert(node, 0).is_none() && !is_given(node) {
                pending.extend(graph.arguments(node));
            }
        }
        let mut nodes: Vec<NodeId> = numbers.keys().copied().collect();
        nodes.sort_unstable();
        let (mut own, mut given) = (Graph::default(), Vec::new());
        for node in nodes {
            let (op, arguments) = match graph.node(node).op {
                _ if is_given(node) => (Op::Input, &[][..]),
                Op::Draw(_) if !is_random(node) => return Err(Obstacle::Unsupported),
                Op::Input => return Err(Obstacle::Unsupported),
                op => (op, graph.arguments(node)),
            };
            given.extend(is_given(node).then_some(node));
            let arguments: Vec<NodeId> = arguments.iter().map(|argument| numbers[argument]).collect();
            let copy = own.push(op, graph.node(node).ty, &arguments, graph.value(node));
            own.nodes[copy as usize].is_optional |= graph.node(node).is_optional;
            numbers.insert(node, copy);
        }
        for node in terms.extract_if(.., |term| term.as_node().is_some_and(is_random)).filter_map(Value::as_node) {
            own.push(Op::Weight, Type::Real, &[numbers[&node]], graph.value(node));
        }
        for node in random {
            let node = &mut graph.nodes[node as usize];
            (node.op, node.is_optional, node.is_type_relied_on) = (Op::Constant, true, false);
        }
        let integral = self.finite.tracer.push(Op::Input, Type::Real, &given, Value::float(0.0));
        self.integrals.push((integral, own));
        terms.push(Value::symbolic(integral));
        Ok(())
    }
}

/// Whether any node of `graph` reads the one that stands for the predictions of inner queries, which are not worked out.
pub fn reads_predictions(graph: &Graph, unknown: Option<u32>) -> bool {
    unknown.is_some_and(|unknown| graph.ids().any(|node| graph.arguments(node).contains(&unknown)))
}
