//! What the graph of one run shows about a model: for `auto` to choose a backend by, and to judge a filter's particles.

use super::job::Job;
use super::mcmc::{TracedRun, trace_run};
use super::start;
use crate::fault::Result;
use crate::graph::{NodeId, Op, Readers, Type};
use crate::random::Rng;

/// The most draws of one kind whose children are looked for.
const MOST_EXAMINED: usize = 32;
const MOST_NODES_FOR_PARTICLES: usize = 20_000;
const LEAST_LATE_DRAWS: usize = 8;

/// What the continuous draws of a run are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Structure {
    /// They are parameters: fixed for the run, or each with its own few observations.
    Parameters,
    /// They are a state, which each step hands on to the next.
    EvolvingState,
}

/// The dependencies among the draws and the evidence of one run that satisfies the evidence.
pub struct Dependencies {
    run: TracedRun,
    readers: Readers,
}

/// What one draw bears on directly.
#[derive(Default)]
struct Children {
    weights: usize,
    draws: Vec<NodeId>,
    guards: usize,
}

impl Dependencies {
    /// None if the run is too long to trace.
    pub fn find(job: &Job, rng: &mut Rng) -> Result<Option<Dependencies>> {
        let mut machine = job.lone_machine();
        let draws = machine.cx.heap.unpack(&start::first_run(job, rng)?);
        let draws: Vec<_> = machine.cx.heap.walk(draws).collect();
        let run = trace_run(job, &mut machine, &draws)?;
        Ok(run.map(|run| Dependencies { readers: Readers::among(&run.graph, 0..run.end), run }))
    }

    /// Whether the run still uses, near its end, something drawn near its start.
    pub fn keeps_early_draw(&self) -> bool {
        let half = self.run.end.div_ceil(2);
        (0..self.run.end).any(|node| self.readers.of(node).last().is_some_and(|&reader| reader >= node + half))
    }

    /// Whether the run is short, and makes most of its draws between its observations, where particles can follow them.
    pub fn suits_particles(&self) -> bool {
        let graph = &self.run.graph;
        let is_draw = |node: &NodeId| matches!(graph.node(*node).op, Op::Draw(_));
        let first = graph.ids().find(|&node| matches!(graph.node(node).op, Op::Weight)).unwrap_or(NodeId::MAX);
        let (early, late): (Vec<NodeId>, Vec<NodeId>) = graph.ids().filter(is_draw).partition(|&node| node < first);
        graph.nodes.len() <= MOST_NODES_FOR_PARTICLES && late.len() > early.len().max(LEAST_LATE_DRAWS)
    }

    pub fn structure(&self) -> Structure {
        let graph = &self.run.graph;
        let weights: Vec<NodeId> = graph.ids().filter(|&node| matches!(graph.node(node).op, Op::Weight)).collect();
        let is_continuous = |node: NodeId| graph.node(node).ty == Type::Real || graph.value(node).is_vector();
        let draws = graph.ids().filter(|&node| matches!(graph.node(node).op, Op::Draw(_)) && is_continuous(node));
        let (early, late): (Vec<NodeId>, Vec<NodeId>) =
            draws.partition(|node| weights.first().is_none_or(|first| node < first));
        if late.len() < 3 {
            return Structure::Parameters;
        }
        let typical = self.children(late[(late.len() - 1) / 2]);
        // As in a random walk that is written as a sum of its steps.
        let accumulates = late.len() >= weights.len() / 2 && typical.weights > (weights.len() / 4).max(1);
        let is_parameter = |children: Children| children.weights + children.draws.len() > (weights.len() / 2).max(3);
        let has_parameter = early.iter().take(MOST_EXAMINED).any(|&draw| is_parameter(self.children(draw)));
        // A parameter that `mem` draws late may have many draws that depend on it, but nothing further depends on those.
        let goes_further = |&child: &NodeId| {
            let Children { draws, guards, .. } = self.children(child);
            !draws.is_empty() || guards > 0
        };
        let is_handed_on = typical.draws.len() == 1 || typical.draws.iter().take(MOST_EXAMINED).any(goes_further);
        if accumulates || is_handed_on && !has_parameter { Structure::EvolvingState } else { Structure::Parameters }
    }

    fn children(&self, draw: NodeId) -> Children {
        let mut children = Children::default();
        let mut is_seen = vec![false; self.run.graph.nodes.len()];
        let mut pending = vec![draw];
        while let Some(node) = pending.pop() {
            for &reader in self.readers.of(node) {
                match self.run.graph.node(reader).op {
                    _ if std::mem::replace(&mut is_seen[reader as usize], true) => {}
                    Op::Draw(_) => children.draws.push(reader),
                    Op::Weight => children.weights += 1,
                    Op::Guard => children.guards += 1,
                    _ => pending.push(reader),
                }
            }
        }
        children
    }
}
