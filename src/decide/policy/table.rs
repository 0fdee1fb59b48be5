//! Every decision that a run may still come to.

use std::iter::successors;

use rustc_hash::FxHashSet;

use crate::decide::graph::{END, Edge, Goal, Graph, Place};

/// The edges on which a run can come to a decision from `place`, each with its layer. One edge stands for all that lead
/// to the same belief on seeing the same thing.
pub fn decisions<'a>(
    graph: &'a Graph,
    goal: Option<&'a Goal>,
    place: Place,
) -> impl Iterator<Item = (usize, Edge)> + 'a {
    let goes_on = move |edge: &Edge| edge.seen != END && goal.is_none_or(|goal| edge.seen != goal.label);
    let first: Vec<Edge> = graph.edges_from(place).filter(goes_on).collect();
    // With no horizon there is one layer, which holds all that can be reached.
    let mut known: FxHashSet<(u32, u32)> = first.iter().map(|edge| (edge.seen, edge.node)).collect();
    let next = move |(layer, edges): &(usize, Vec<Edge>)| {
        let layer = layer + usize::from(graph.horizon.is_some());
        if graph.horizon.is_some() {
            known.clear();
        }
        let pairs = edges.iter().flat_map(|edge| graph.pairs_of(edge.node as usize));
        let onward = pairs.flat_map(|pair| graph.edges_from(Place { layer, pair })).filter(goes_on);
        let fresh: Vec<Edge> = onward.filter(|edge| known.insert((edge.seen, edge.node))).collect();
        (!fresh.is_empty()).then_some((layer, fresh))
    };
    let waves = successors(Some((place.layer, first)), next);
    waves.flat_map(|(layer, edges)| edges.into_iter().map(move |edge| (layer, edge)))
}
