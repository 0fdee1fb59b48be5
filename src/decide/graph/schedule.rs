//! The order in which nodes are backed up.

use std::ops::Range;

use super::END;
use super::explore::Draft;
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
}

/// The nodes that `arcs` lead to, or [`END`].
fn successors(draft: &Draft, arcs: Range<usize>) -> impl Iterator<Item = u32> {
    draft.edges.items()[draft.edges.span(arcs)].iter().map(|edge| edge.node)
}

fn hull(ranges: impl Iterator<Item = Range<usize>>) -> Range<usize> {
    ranges.filter(|range| !range.is_empty()).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}

/// The layers of `draft`, whose nodes stay in their order.
pub fn layers(draft: &Draft, horizon: usize, max_memory: usize) -> Result<Schedule> {
    let reach =
        |arcs| hull(successors(draft, arcs).filter(|&node| node != END).map(|node| node as usize..node as usize + 1));
    let reaches: Vec<_> = (0..draft.node_menus.len()).map(|node| reach(draft.arcs_of(node))).collect();
    let (mut layers, mut layer, mut bytes) = (Vec::new(), reach(0..1), 0_usize);
    while layers.len() < horizon && !layer.is_empty() {
        let next = hull(reaches[layer.clone()].iter().cloned());
        let repeats = if next == layer { horizon - layers.len() } else { 1 };
        // A policy holds a value for each node of each layer, and a probability for each arc and its padding.
        let arcs = draft.arcs_of(layer.end - 1).end - draft.arcs_of(layer.start).start;
        bytes = bytes.saturating_add(repeats.saturating_mul((arcs + 4 * layer.len() + 8) * size_of::<f64>()));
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
        let next = || members.iter().flat_map(|&node| successors(draft, draft.arcs_of(node as usize)));
        let inside = |node: u32| ranks.get(node as usize) == Some(&ranks[members[0] as usize]);
        end += members.len();
        Component { nodes: end - members.len()..end, cyclic: next().any(inside), closed: next().all(inside) }
    });
    (Schedule::Components(components.collect()), order)
}

/// Numbers each node's component, above all that it leads to (Tarjan 1972).
fn component_ranks(draft: &Draft) -> Vec<u32> {
    const NONE: u32 = u32::MAX;
    let count = draft.node_menus.len();
    let (mut ranks, mut lowest) = (vec![NONE; count], vec![NONE; count]);
    let (mut unranked, mut path) = (Vec::new(), Vec::new());
    let mut next_rank = 0;
    for root in 0..count {
        let mut entering = (lowest[root] == NONE).then_some(root);
        loop {
            if let Some(node) = entering.take() {
                // A node's place among the unranked serves as its time of discovery.
                lowest[node] = unranked.len() as u32;
                path.push((node, unranked.len(), successors(draft, draft.arcs_of(node)).peekable()));
                unranked.push(node);
            }
            let Some((node, place, pending)) = path.last_mut() else { break };
            match pending.peek().map(|&next| next as usize) {
                Some(next) if next < count && lowest[next] == NONE => entering = Some(next),
                Some(next) => {
                    if next < count && ranks[next] == NONE {
                        lowest[*node] = lowest[*node].min(lowest[next]);
                    }
                    pending.next();
                }
                None => {
                    if lowest[*node] as usize == *place {
                        unranked.drain(*place..).for_each(|member| ranks[member] = next_rank);
                        next_rank += 1;
                    }
                    path.pop();
                }
            }
        }
    }
    ranks
}
