//! From the slots of a tape to the draws and the predictions of a run, on the part of the graph that makes those.

use crate::dist;
use crate::graph::tape::instantiate;
use crate::graph::{Graph, NodeId, Op, Type};
use crate::infer::mcmc::TracedRun;
use crate::library::Context;
use crate::random::Rng;
use crate::value::{Heap, PackedValue, Value};
use crate::vm::Predicted;

pub struct Readout {
    /// A draw that the density has is an input here. The values of its nodes are not used.
    graph: Graph,
    /// The node of each draw.
    draws: Vec<NodeId>,
    /// The node and the index of each prediction.
    outputs: Vec<(NodeId, usize)>,
    /// A vector with the value of each constant, the shadow of each input, and the label of each output, by node.
    sources: PackedValue,
}

/// A readout whose shadows are not yet known.
pub struct Plan {
    graph: Graph,
    draws: Vec<NodeId>,
    outputs: Vec<(NodeId, usize)>,
    /// Each input, and the node of the traced graph that it stands for.
    inputs: Vec<(NodeId, NodeId)>,
}

impl Plan {
    /// The nodes of the traced graph whose values it takes from the tape.
    pub fn inputs(&self) -> impl Iterator<Item = NodeId> {
        self.inputs.iter().map(|input| input.1)
    }

    /// `shadows` has one for each input, whose leaves number the tape's slots.
    pub fn finish(self, heap: &mut Heap, shadows: &[Value]) -> Readout {
        let Plan { mut graph, draws, outputs, inputs } = self;
        let mut sources = std::mem::take(&mut graph.values);
        inputs.iter().zip(shadows).for_each(|(&(node, _), &shadow)| sources[node as usize] = shadow);
        let sources = heap.vector(&sources);
        Readout { graph, draws, outputs, sources: heap.pack(sources) }
    }
}

impl Readout {
    /// It also has whatever may fault and is not needed by the density, so that such a fault shows in a draw that is kept.
    pub fn plan(run: &TracedRun, is_in_density: &[bool]) -> Plan {
        let traced = &run.graph;
        let is_input =
            |node: NodeId| matches!(traced.node(node).op, Op::Draw(_) | Op::Input) && is_in_density[node as usize];
        let mut is_wanted = vec![false; traced.nodes.len()];
        for node in traced.ids().rev() {
            is_wanted[node as usize] |= matches!(traced.node(node).op, Op::Draw(_) | Op::Output(_))
                || !traced.node(node).is_optional && !is_in_density[node as usize];
            if is_wanted[node as usize] && !is_input(node) {
                traced.arguments(node).iter().for_each(|&argument| is_wanted[argument as usize] = true);
            }
        }
        let mut plan = Plan { graph: Graph::default(), draws: Vec::new(), outputs: Vec::new(), inputs: Vec::new() };
        let mut numbers = vec![0; traced.nodes.len()];
        for node in traced.ids().filter(|&node| is_wanted[node as usize]) {
            let (op, ty) = (traced.node(node).op, traced.node(node).ty);
            let source = match op {
                Op::Constant => traced.value(node),
                Op::Output(position) => run.predictions[position as usize].label,
                _ => Value::NIL,
            };
            let arguments: Vec<_> = traced.arguments(node).iter().map(|&argument| numbers[argument as usize]).collect();
            let own = match is_input(node) {
                true => plan.graph.push(Op::Input, ty, &[], source),
                false => plan.graph.push(op, ty, &arguments, source),
            };
            numbers[node as usize] = own;
            plan.inputs.extend(is_input(node).then_some((own, node)));
            match op {
                Op::Draw(_) => plan.draws.push(own),
                Op::Output(position) => plan.outputs.push((own, run.predictions[position as usize].index)),
                _ => {}
            }
        }
        plan
    }

    pub fn sources(&self, heap: &mut Heap) -> Vec<Value> {
        let sources = heap.unpack(&self.sources);
        heap.walk(sources).collect()
    }

    /// The value of each draw that the density has.
    pub fn given(&self, heap: &mut Heap, sources: &[Value], slots: &[f64]) -> Vec<Option<Value>> {
        let value = |&node: &NodeId| match self.graph.node(node).op {
            Op::Input => instantiate(heap, sources[node as usize], slots),
            _ => None,
        };
        self.draws.iter().map(value).collect()
    }

    /// Makes the other draws, and gives them all with the predictions. Where the graph cannot tell what the run would do,
    /// it gives the draws that it has come to, and no predictions.
    pub fn run(
        &self,
        cx: &mut Context,
        sources: &[Value],
        slots: &[f64],
        rng: &mut Rng,
    ) -> (Vec<Option<Value>>, Option<Vec<Predicted>>) {
        let mut values: Vec<Value> = Vec::with_capacity(sources.len());
        for (node, &source) in self.graph.ids().zip(sources) {
            let (op, ty, arguments) = (self.graph.node(node).op, self.graph.node(node).ty, self.graph.arguments(node));
            let value = match op {
                Op::Constant => Some(source),
                Op::Input => instantiate(&mut cx.heap, source, slots),
                Op::Draw(_) => {
                    let dist = values[arguments[0] as usize];
                    let drawn = dist::family(dist).map(|family| family.draw(&mut cx.heap, dist, rng));
                    drawn.filter(|&drawn| ty.or(Type::of(drawn)) == ty)
                }
                _ => op.value(cx, ty, arguments, |argument| values[argument as usize]),
            };
            let Some(value) = value else {
                let mut draws = self.given(&mut cx.heap, sources, slots);
                draws
                    .iter_mut()
                    .zip(&self.draws)
                    .for_each(|(draw, &node)| *draw = draw.or(values.get(node as usize).copied()));
                return (draws, None);
            };
            values.push(value);
        }
        let predicted = |&(node, index): &(NodeId, usize)| Predicted {
            label: sources[node as usize],
            index,
            value: values[node as usize],
            log_weight: 0.0,
        };
        let draws = self.draws.iter().map(|&node| Some(values[node as usize]));
        (draws.collect(), Some(self.outputs.iter().map(predicted).collect()))
    }
}
