//! The graph of an agent's beliefs, which does not depend on the weights.
//!
//! It is the belief MDP of the agent's POMDP. A *node* is a belief at a decision. A *pair* is a state-action pair: a
//! node with one of its options. Its *edges* are the observations that may come next. Pairs are numbered in *quads* of
//! four, padded where a node's options do not fill one, so that a backup works on four actions at once, one in each
//! SIMD lane.

mod explore;
mod goal;
mod links;
mod schedule;

use std::hash::{Hash, Hasher};
use std::ops::Range;

pub use explore::Agent;
use explore::Draft;
pub use goal::Goal;
pub(crate) use links::with_links;
pub use links::{Link, Links};
pub use schedule::{Component, Schedule};

use super::digest::{Digest, SharedParts};
use super::elimination::Vectors;
use super::rows::Rows;
use super::settings::{Backup, Planning};
use crate::answer::Watcher;
use crate::datum::Datum;
use crate::fault::Result;
use crate::math::ln;

/// The label that is seen when the run ends.
pub const END: u32 = u32::MAX;

pub const LANES: usize = 4;

/// A number for each pair of a quad.
pub type Quad = [f64; LANES];
pub type Quads = Vectors<f64, LANES>;

#[derive(Clone, Copy)]
pub struct Edge {
    pub seen: u32,
    pub node: u32,
    pub probability: f64,
}

#[derive(Clone, Copy)]
pub struct Count {
    pub feature: u32,
    pub amount: f64,
}

/// One way for a pair to go, with the features that are counted if it does.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub log_probability: f64,
    pub node: u32,
    pub tally: u32,
}

/// All that an exploration depends on, but the agent.
#[derive(Clone, Copy, Hash)]
pub struct Scope {
    pub horizon: Option<usize>,
    /// Whether the latent CRF will need the outcomes of each pair.
    pub has_outcomes: bool,
    pub has_goals: bool,
}

impl Scope {
    pub fn new(planning: Planning, has_goals: bool) -> Scope {
        Scope { horizon: planning.horizon, has_outcomes: planning.backup == Backup::LatentCrf, has_goals }
    }
}

/// The end of a run is the node after the last, and what precedes the first decision is the pair after the last.
pub struct Graph {
    /// Everything that is seen or chosen.
    pub labels: Vec<Datum>,
    pub features: Vec<Datum>,
    pub horizon: Option<usize>,
    /// Whether the horizon kept some of the agent's beliefs from being found.
    pub is_cut_short: bool,
    /// Whether every edge into a node has the same label, so that a goal is a set of nodes.
    pub has_goals: bool,
    pub schedule: Schedule,
    /// The options of each node, as labels.
    pub options: Rows<u32>,
    /// The first quad of each node, and of the end.
    pub first_quads: Vec<u32>,
    /// For each pair, sorted by label.
    pub edges: Rows<Edge>,
    /// The expected features of each pair.
    pub counts: Rows<Count>,
    pub links: Links,
    /// For each pair, if the graph is for the latent CRF and the agent always knows the whole state.
    pub outcomes: Option<Rows<Outcome>>,
    /// Each distinct count of the features of an outcome.
    pub tallies: Rows<Count>,
}

impl Graph {
    /// Explores `agent` as far as the horizon.
    pub fn of(agent: &mut dyn Agent, scope: Scope, max_memory: usize, watcher: &dyn Watcher) -> Result<Graph> {
        let horizon = scope.horizon;
        let mut draft = explore::explore(agent, scope, max_memory, watcher)?;
        if !scope.has_outcomes {
            draft.steps = Rows::default();
        }
        let (schedule, order) = match horizon {
            Some(horizon) => {
                (schedule::layers(&draft, horizon, max_memory)?, (0..draft.node_menus.len() as u32).collect())
            }
            None => schedule::components(&draft),
        };
        Ok(Graph::arrange(draft, scope, schedule, &order))
    }

    /// Lays out the nodes of `draft` in `order`.
    fn arrange(mut draft: Draft, scope: Scope, schedule: Schedule, order: &[u32]) -> Graph {
        let mut places = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&node, place)| places[node as usize] = place);
        let place_of = |node: u32| places.get(node as usize).copied().unwrap_or(order.len() as u32);

        let mut graph = Graph {
            labels: std::mem::take(&mut draft.labels).into_iter().collect(),
            features: std::mem::take(&mut draft.features).into_iter().collect(),
            horizon: scope.horizon,
            is_cut_short: draft.is_cut_short,
            has_goals: scope.has_goals,
            schedule,
            options: Rows::default(),
            first_quads: vec![0],
            edges: Rows::with_room_of(&draft.edges),
            counts: Rows::with_room_of(&draft.counts),
            links: Links::default(),
            outcomes: draft.pair_steps.is_some().then(Rows::default),
            tallies: Rows::default(),
        };
        for &node in order {
            graph.options.push(draft.menus[draft.node_menus[node as usize] as usize].iter().copied());
            let pairs = draft.pairs_of(node as usize);
            for pair in pairs.start..pairs.start + pairs.len().next_multiple_of(LANES) {
                graph.add_pair(&draft, pairs.contains(&pair).then_some(pair), place_of);
            }
            graph.first_quads.push((graph.edges.count() / LANES) as u32);
        }
        graph.links = Links::of(&graph.edges);
        graph.add_pair(&draft, Some(0), place_of);
        for tally in &draft.tallies {
            graph
                .tallies
                .push(tally.iter().map(|&(feature, bytes)| Count { feature, amount: f64::from_be_bytes(bytes) }));
        }
        graph
    }

    /// Adds a pair of `draft`, or one of padding.
    fn add_pair(&mut self, draft: &Draft, pair: Option<usize>, place_of: impl Fn(u32) -> u32) {
        let edges = pair.map_or(&[][..], |pair| &draft.edges[pair]);
        self.edges.push(edges.iter().map(|edge| Edge { node: place_of(edge.node), ..*edge }));
        self.counts.push(pair.map_or(&[][..], |pair| &draft.counts[pair]).iter().copied());
        if let (Some(outcomes), Some(steps)) = (&mut self.outcomes, &draft.pair_steps) {
            outcomes.push(pair.map_or(&[][..], |pair| &draft.steps[steps[pair] as usize]).iter().map(|branch| {
                // At the horizon, what would have been seen has no edge.
                let node = edges.binary_search_by_key(&branch.seen, |edge| edge.seen).map_or(END, |at| edges[at].node);
                Outcome { log_probability: ln(branch.probability), node: place_of(node), tally: branch.tally }
            }));
        }
    }

    /// The number of nodes, which is also the node that stands for the end.
    #[inline(always)]
    pub fn nodes(&self) -> usize {
        self.first_quads.len() - 1
    }

    #[inline(always)]
    pub fn quads_of(&self, nodes: &Range<usize>) -> Range<usize> {
        self.first_quads[nodes.start] as usize..self.first_quads[nodes.end] as usize
    }

    /// The pairs of `node`, in the order of its options.
    #[inline]
    pub fn pairs_of(&self, node: usize) -> Range<usize> {
        let first = self.first_quads[node] as usize * LANES;
        first..first + self.options[node].len()
    }

    /// The pair that covers what precedes the first decision.
    pub fn start(&self) -> usize {
        self.edges.count() - 1
    }

    /// Where every run starts.
    pub fn beginning(&self) -> Place {
        Place { pair: self.start(), layer: 0 }
    }

    /// What may be seen next.
    pub fn edges_from(&self, place: Place) -> impl Iterator<Item = Edge> {
        let over = self.horizon == Some(place.layer);
        let end = Edge { seen: END, node: self.nodes() as u32, probability: 1.0 };
        over.then_some(end).into_iter().chain(if over { &[][..] } else { &self.edges[place.pair] }.iter().copied())
    }

    /// The edge on which the label `seen` is seen next, if it can be.
    #[inline]
    pub fn edge_from(&self, place: Place, seen: u32) -> Option<Edge> {
        if self.horizon == Some(place.layer) {
            return self.edges_from(place).find(|edge| edge.seen == seen);
        }
        let edges = &self.edges[place.pair];
        edges.binary_search_by_key(&seen, |edge| edge.seen).ok().map(|found| edges[found])
    }

    /// Whether any run ends.
    pub fn can_end(&self) -> bool {
        self.horizon.is_some()
            || self.edges.each(0..self.edges.count()).any(|edges| edges.last().is_some_and(|edge| edge.seen == END))
    }

    /// The hash of all that a policy can depend on.
    pub fn digest(&self) -> Digest {
        Digest::of_written(|hasher| self.write_to(hasher))
    }

    fn write_to(&self, hasher: &mut impl Hasher) {
        (self.horizon, self.has_goals, &self.first_quads, self.options.items()).hash(hasher);
        let mut parts = SharedParts::default();
        self.labels.iter().chain(&self.features).for_each(|name| parts.write(name, hasher));
        let mut add = |high: u32, low: u32, number: f64| {
            hasher.write_u64(u64::from(high) << 32 | u64::from(low));
            hasher.write_u64(number.to_bits());
        };
        for pair in 0..self.edges.count() {
            self.edges[pair].iter().for_each(|edge| add(edge.seen, edge.node, edge.probability));
            self.counts[pair].iter().for_each(|count| add(pair as u32, count.feature, count.amount));
        }
        let outcomes = self.outcomes.iter().flat_map(Rows::items);
        outcomes.for_each(|outcome| add(outcome.node, outcome.tally, outcome.log_probability));
        self.tallies.items().iter().for_each(|count| add(0, count.feature, count.amount));
    }

    pub fn bytes(&self) -> usize {
        let rows = self.options.bytes() + self.edges.bytes() + self.counts.bytes() + self.links.bytes();
        rows + self.outcomes.as_ref().map_or(0, Rows::bytes) + self.tallies.bytes() + 8 * size_of_val(&self.labels[..])
    }
}

/// A point between two decisions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The layer of the next decision: the number taken so far, or always 0 if there is no horizon.
    pub layer: usize,
    /// The pair taken last.
    pub pair: usize,
}
