//! Goals, which end runs early. Every goal shares the one graph.

use super::{END, Graph, Place};
use crate::datum::Datum;
use crate::decide::settings::brief;
use crate::fault::{Fault, Result};

/// Where the runs of a graph end if they end on seeing one thing.
pub struct Goal {
    /// What is seen there, or [`END`] if that lies beyond the horizon.
    pub label: u32,
    /// The nodes at which a decision can lead to it.
    pub nodes: Vec<u32>,
    /// For each node, whether the goal is seen there or on every way there. No run goes on from there.
    pub ended: Vec<bool>,
}

impl Goal {
    pub fn of(graph: &Graph, seen: &Datum) -> Result<Goal> {
        if !graph.has_goals {
            return Err(Fault::new("these episodes have goals, but the policy was made with none")
                .help("make it for one of their goals"));
        }
        let label = graph.labels.iter().position(|label| label == seen).map_or(END, |label| label as u32);
        let mut goal = Goal { label, nodes: Vec::new(), ended: vec![true; graph.nodes()] };
        let first_pair = graph.start()..graph.start() + 1;
        let mut waiting = vec![first_pair];
        let mut is_seen = false;
        while let Some(pairs) = waiting.pop() {
            let follows_decision = pairs.start != graph.start();
            for edge in graph.edges.items()[graph.edges.span(pairs)].iter().filter(|edge| edge.seen != END) {
                if edge.seen == label {
                    is_seen = true;
                    goal.nodes.extend(follows_decision.then_some(edge.node));
                } else if std::mem::take(&mut goal.ended[edge.node as usize]) {
                    waiting.push(graph.pairs_of(edge.node as usize));
                }
            }
        }
        goal.nodes.sort_unstable();
        goal.nodes.dedup();
        if !is_seen && !graph.is_cut_short {
            let first = graph.edges.items().iter().find(|edge| edge.seen != END);
            let example = first.map(|edge| format!(", such as {}", brief(&graph.labels[edge.seen as usize])));
            return Err(Fault::new(format!("the agent never sees the goal {}", brief(seen)))
                .help(format!("a goal is something that `decide` is given as `seen`{}", example.unwrap_or_default())));
        }
        Ok(goal)
    }
}

impl Graph {
    /// The probability that the run ends before its next decision.
    pub fn chance_of_ending(&self, place: Place, goal: Option<&Goal>) -> f64 {
        let labels = goal.map(|goal| goal.label).filter(|&label| label != END).into_iter().chain([END]);
        labels.filter_map(|label| self.edge_from(place, label)).fold(0.0, |sum, edge| sum + edge.probability)
    }
}
