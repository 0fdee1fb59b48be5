//! The order in which nodes are backed up.

use std::ops::Range;
use std::sync::OnceLock;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;

use super::END;
use super::explore::Draft;
use crate::decide::elimination::Pattern;
use crate::fault::{Fault, FaultKind, Result};

/// Which nodes are backed up together.
pub enum Schedule {
    /// With a horizon: for each decision of a run, a range that holds every node at which it can be taken.
    Layers(Vec<Range<usize>>),
    /// Without one: the strongly connected components, none of which leads to an earlier one.
    Components(Vec<Component>),
}

pub struct Component {
    pub nodes: Range<usize>,
    /// Whether a run can stay in it.
    pub cyclic: bool,
    /// Whether no run can leave it.
    pub closed: bool,
    /// How a policy's Markov chain on it is eliminated, if that fits in memory: by its links, and by the outcomes of the
    /// latent CRF.
    pub patterns: [OnceLock<Option<Box<Pattern>>>; 2],
}

/// The nodes that `pairs` lead to, or [`END`].
fn successors(draft: &Draft, pairs: Range<usize>) -> impl Iterator<Item = u32> {
    draft.edges.items()[draft.edges.span(pairs)].iter().map(|edge| edge.node)
}

fn hull(ranges: impl Iterator<Item = Range<usize>>) -> Range<usize> {
    ranges.filter(|range| !range.is_empty()).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}

/// The layers of `draft`, whose nodes stay in their order.
pub fn layers(draft: &Draft, horizon: usize, max_memory: usize) -> Result<Schedule> {
    let reach =
        |pairs| hull(successors(draft, pairs).filter(|&node| node != END).map(|node| node as usize..node as usize + 1));
    let reaches: Vec<_> = (0..draft.node_menus.len()).map(|node| reach(draft.pairs_of(node))).collect();
    let (mut layers, mut layer, mut bytes) = (Vec::new(), reach(0..1), 0_usize);
    while layers.len() < horizon && !layer.is_empty() {
        let next = hull(reaches[layer.clone()].iter().cloned());
        let repeats = if next == layer { horizon - layers.len() } else { 1 };
        // A policy holds a value for each node of each layer, and a probability for each pair and its padding.
        let pairs = draft.pairs_of(layer.end - 1).end - draft.pairs_of(layer.start).start;
        bytes = bytes.saturating_add(repeats.saturating_mul((pairs + 4 * layer.len() + 8) * size_of::<f64>()));
        if bytes > max_memory / 2 {
            let message = format!("a :horizon of {horizon} over {} beliefs needs too much memory", reaches.len());
            return Err(Fault::of_kind(FaultKind::Limit, message)
                .help("shorten the :horizon, give a :discount in its place, or raise --max-memory"));
        }
        layers.extend(std::iter::repeat_n(layer, repeats));
        layer = next;
    }
    Ok(Schedule::Layers(layers))
}

/// The components of `draft`, and the order of its nodes in which each component is a range.
pub fn components(draft: &Draft) -> (Schedule, Vec<u32>) {
    let ranks = component_ranks(draft);
    let mut order: Vec<u32> = (0..ranks.len() as u32).collect();
    order.sort_by_key(|&node| std::cmp::Reverse(ranks[node as usize]));
    let mut end = 0;
    let components = order.chunk_by(|&a, &b| ranks[a as usize] == ranks[b as usize]).map(|members| {
        let next = || members.iter().flat_map(|&node| successors(draft, draft.pairs_of(node as usize)));
        let inside = |node: u32| ranks.get(node as usize) == Some(&ranks[members[0] as usize]);
        end += members.len();
        let nodes = end - members.len()..end;
        Component { nodes, cyclic: next().any(inside), closed: next().all(inside), patterns: Default::default() }
    });
    (Schedule::Components(components.collect()), order)
}

/// Numbers each node's component, above all that it leads to.
fn component_ranks(draft: &Draft) -> Vec<u32> {
    let count = draft.node_menus.len();
    let mut graph = DiGraph::<(), ()>::with_capacity(count, count);
    for _ in 0..count {
        graph.add_node(());
    }
    // Most of a node's options lead to the same few nodes, and one edge to each is enough.
    let mut last_sources = vec![END; count];
    for node in 0..count as u32 {
        for next in successors(draft, draft.pairs_of(node as usize)).filter(|&next| next != END) {
            if std::mem::replace(&mut last_sources[next as usize], node) != node {
                graph.add_edge(node.into(), next.into(), ());
            }
        }
    }
    let mut ranks = vec![0; count];
    // Unlike petgraph's `tarjan_scc`, this does not recurse, so a long chain of beliefs cannot overflow the stack.
    for (members, rank) in kosaraju_scc(&graph).iter().zip(0..) {
        members.iter().for_each(|member| ranks[member.index()] = rank);
    }
    ranks
}
