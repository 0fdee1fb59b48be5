//! The coordinates of some of a run's draws, apart from its evidence and its other draws.

use std::sync::Arc;

use rand::SeedableRng;

use super::{Density, Height, Posterior, Purpose};
use crate::datum::Datum;
use crate::fault::Result;
use crate::graph::{Graph, NodeId, Op};
use crate::infer::forward::{Reported, export_all};
use crate::infer::job::Job;
use crate::infer::mcmc::TracedRun;
use crate::library::Context;
use crate::random::Rng;
use crate::vm::Regions;

/// A map from coordinates to some draws, and to the predictions that follow from those alone. It has the coordinates of
/// any density for a mode that moves the same draws.
pub struct Chart {
    /// The point at which the run was traced.
    pub start: Vec<f64>,
    density: Arc<Density>,
}

/// A chart, with the memory in which one thread reads it.
pub struct ChartReader<'a>(Posterior<'a>);

impl Chart {
    /// That of the draws whose numbers are in the sorted `parameters`, unless one of them has no coordinates.
    pub fn of(job: &Job, cx: &mut Context, run: TracedRun, parameters: &[usize]) -> Option<Chart> {
        let graph = pruned(&run.graph, parameters);
        let run = TracedRun { end: graph.ids().end, graph, predictions: run.predictions };
        let density = Density::of_run(job, cx, run, Purpose::Joint);
        density.held.is_empty().then(|| Chart { start: density.start.clone(), density: Arc::new(density) })
    }

    /// Whether a coordinate counts only by its square.
    pub fn is_root(&self, coordinate: usize) -> bool {
        self.density.roots.binary_search(&coordinate).is_ok()
    }

    pub fn reader<'a>(&self, job: &'a Job<'a>) -> ChartReader<'a> {
        ChartReader(Posterior::new(job, self.density.clone()))
    }

    /// The log of the draws' prior density, or NaN if it has none.
    pub fn log_prior(&self, job: &Job, point: &[f64]) -> f64 {
        match self.reader(job).0.evaluate(point, &mut vec![0.0; point.len()]) {
            Ok(Height::Finite { log_density, log_likelihood }) => log_density - log_likelihood,
            _ => f64::NAN,
        }
    }
}

impl ChartReader<'_> {
    /// The value of each draw at `point`, and the predictions, which are none if one of them would fault.
    pub fn read(&mut self, point: &[f64]) -> Result<(Vec<Datum>, Vec<Reported>)> {
        self.0.go_to(point);
        let Posterior { density, machine, space, sources, .. } = &mut self.0;
        density.tape.forward_to_kept(&mut machine.cx, space);
        machine.region(|machine| {
            let (draws, predictions) =
                density.readout.run(&mut machine.cx, sources, &space.values, &mut Rng::seed_from_u64(0));
            let heap = &machine.cx.heap;
            let draws = draws.into_iter().map(|draw| heap.export(draw.unwrap_or_default())).collect::<Result<_>>()?;
            let mut reported = Vec::new();
            export_all(heap, predictions.iter().flatten(), &mut reported)?;
            Ok((draws, reported))
        })
    }
}

/// The draws in `parameters`, and the outputs that need no other. Whatever else their priors read is a constant.
fn pruned(graph: &Graph, parameters: &[usize]) -> Graph {
    let is_parameter = |node: NodeId| matches!(graph.node(node).op, Op::Draw(number) if parameters.binary_search(&(number as usize)).is_ok());
    let mut is_latent = vec![false; graph.nodes.len()];
    for node in graph.ids() {
        is_latent[node as usize] = match graph.node(node).op {
            Op::Draw(_) => !is_parameter(node),
            _ => graph.arguments(node).iter().any(|&argument| is_latent[argument as usize]),
        };
    }
    let mut is_wanted = vec![false; graph.nodes.len()];
    let is_cut = |node: NodeId| is_latent[node as usize] && matches!(graph.node(node).op, Op::Draw(_));
    for node in graph.ids().rev() {
        let is_output = matches!(graph.node(node).op, Op::Output(_)) && !is_latent[node as usize];
        is_wanted[node as usize] |= is_output || is_parameter(node);
        if is_wanted[node as usize] && !is_cut(node) {
            graph.arguments(node).iter().for_each(|&argument| is_wanted[argument as usize] = true);
        }
    }
    let mut pruned = Graph::default();
    let mut numbers = vec![0; graph.nodes.len()];
    for node in graph.ids().filter(|&node| is_wanted[node as usize]) {
        let (op, arguments) =
            if is_cut(node) { (Op::Constant, &[][..]) } else { (graph.node(node).op, graph.arguments(node)) };
        let arguments: Vec<NodeId> = arguments.iter().map(|&argument| numbers[argument as usize]).collect();
        numbers[node as usize] = pruned.push(op, graph.node(node).ty, &arguments, graph.value(node));
    }
    pruned
}
