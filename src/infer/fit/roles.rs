//! Which draws of a run are parameters to fit. They are the continuous ones that the evidence depends on, but for the
//! states of a series, whose joint mode with its noise would lie where that noise is 0.

use indexmap::IndexMap;

use crate::dist::Support;
use crate::graph::{Graph, NodeId, Op};

/// A draw that is read only before this many of a series' states is where the series starts.
const EARLY_STATES: usize = 16;
/// Fewer draws than this that are made together and then added up are parameters, such as the gaps between some cutpoints.
const LEAST_STEPS: usize = 12;

/// What is known of a draw from making it.
#[derive(Clone, Copy)]
pub struct Site {
    /// Its instruction, and the call that led there.
    pub place: [usize; 2],
    pub support: Support,
}

pub struct Roles {
    /// The numbers of the parameters among all the draws, in order.
    pub parameters: Vec<usize>,
    /// Their numbers among the continuous draws.
    pub places: Vec<usize>,
}

impl Roles {
    /// `sites` has an entry for each draw of `graph`.
    pub fn of(graph: &Graph, sites: &[Site]) -> Roles {
        let is_draw = |node: &NodeId| matches!(graph.node(*node).op, Op::Draw(_));
        let draws: Vec<NodeId> = graph.ids().filter(is_draw).collect();
        let weights: Vec<NodeId> = graph.ids().filter(|&node| matches!(graph.node(node).op, Op::Weight)).collect();
        let guards = graph.ids().filter(|&node| matches!(graph.node(node).op, Op::Guard));
        let is_needed = ancestors(graph, weights.iter().copied().chain(guards.clone()));
        let is_state = states(graph, &draws, sites, &weights, &is_needed);
        let is_random = descendants(graph, draws.iter().copied());
        // A run that took another course might use what this one does not. With a prior of its own, it can do no harm.
        let has_other_courses = guards.count() > 0;
        let may_be_needed = |node: NodeId| {
            let is_early = weights.first().is_none_or(|&first| node < first);
            is_early && !is_random[graph.arguments(node)[0] as usize] && (has_other_courses || weights.is_empty())
        };
        let mut roles = Roles { parameters: Vec::new(), places: Vec::new() };
        let continuous = (0..draws.len()).filter(|&number| sites[number].support.is_continuous());
        for (place, number) in continuous.enumerate() {
            let node = draws[number];
            if !is_state[node as usize] && (is_needed[node as usize] || may_be_needed(node)) {
                roles.parameters.push(number);
                roles.places.push(place);
            }
        }
        roles
    }
}

/// For each node, whether it is a state of a series that the evidence needs.
fn states(graph: &Graph, draws: &[NodeId], sites: &[Site], weights: &[NodeId], is_needed: &[bool]) -> Vec<bool> {
    let mut by_place: IndexMap<[usize; 2], Vec<NodeId>> = IndexMap::new();
    for (&node, site) in draws.iter().zip(sites).filter(|draw| is_needed[*draw.0 as usize]) {
        if matches!(site.support, Support::Vectors | Support::Interval(f64::NEG_INFINITY, f64::INFINITY)) {
            by_place.entry(site.place).or_default().push(node);
        }
    }
    let (series, others): (Vec<_>, Vec<_>) = by_place.into_values().partition(|own| is_series(graph, own, weights));
    let mut is_state = vec![false; graph.nodes.len()];
    let Some(first) = series.first() else { return is_state };
    let varies = descendants(graph, series.iter().flatten().copied());
    let early = |own: &[NodeId]| (own.len() / 2).min(EARLY_STATES);
    let follows = descendants(graph, series.iter().flat_map(|own| &own[early(own)..]).copied());
    let late = first[early(first)];
    // What the later steps read, but for their states, and all that this is worked out from.
    let mut is_read_late = vec![false; graph.nodes.len()];
    for node in graph.ids().rev() {
        let is_late_step = follows[node as usize] && !matches!(graph.node(node).op, Op::Output(_));
        if is_read_late[node as usize] || is_late_step || node >= late && weights.binary_search(&node).is_ok() {
            let steady = graph.arguments(node).iter().filter(|&&argument| !varies[argument as usize]);
            steady.for_each(|&argument| is_read_late[argument as usize] = true);
        }
    }
    let feeds_series = ancestors(
        graph,
        graph.ids().filter(|&node| varies[node as usize] && (node <= late || !follows[node as usize])),
    );
    let starts = others.iter().filter(|own| feeds_series[own[0] as usize] && !is_read_late[own[0] as usize]);
    series.iter().chain(starts).flatten().for_each(|&node| is_state[node as usize] = true);
    is_state
}

/// Whether the `draws` of one place each follow from the one before, or are the steps that add up to such a state.
fn is_series(graph: &Graph, draws: &[NodeId], weights: &[NodeId]) -> bool {
    let [earlier @ .., _, last] = draws else { return false };
    if descendants(graph, draws[..=earlier.len()].iter().copied())[graph.arguments(*last)[0] as usize] {
        return true;
    }
    if draws.len() >= LEAST_STEPS && reach_ever_fewer(graph, [draws[0], draws[draws.len() / 2], *last], weights) {
        return true;
    }
    let Some(steps @ [_, _, _]) = draws.last_chunk::<3>() else { return false };
    let weights_before = |node: NodeId| weights.partition_point(|&weight| weight < node);
    if !steps.is_sorted_by(|&a, &b| weights_before(a) < weights_before(b)) {
        return false;
    }
    let reached = steps.map(|step| descendants(graph, [step].into_iter()));
    weights.iter().any(|&weight| reached.iter().all(|reached| reached[weight as usize]))
}

/// Whether each of `steps` bears on only a part of the weights that the one before it does, as those of a sum so far do.
fn reach_ever_fewer(graph: &Graph, steps: [NodeId; 3], weights: &[NodeId]) -> bool {
    let reached = steps.map(|step| descendants(graph, [step].into_iter()));
    reached.is_sorted_by(|earlier, later| {
        let pairs = || weights.iter().map(|&weight| (earlier[weight as usize], later[weight as usize]));
        pairs().all(|pair| pair != (false, true)) && pairs().any(|pair| pair == (true, false))
    })
}

/// For each node, whether it is one of `nodes` or is read on the way to one.
fn ancestors(graph: &Graph, nodes: impl Iterator<Item = NodeId>) -> Vec<bool> {
    let mut found = vec![false; graph.nodes.len()];
    nodes.for_each(|node| found[node as usize] = true);
    for node in graph.ids().rev() {
        if found[node as usize] {
            graph.arguments(node).iter().for_each(|&argument| found[argument as usize] = true);
        }
    }
    found
}

/// For each node, whether it is one of `nodes` or is worked out from one.
fn descendants(graph: &Graph, nodes: impl Iterator<Item = NodeId>) -> Vec<bool> {
    let mut found = vec![false; graph.nodes.len()];
    nodes.for_each(|node| found[node as usize] = true);
    for node in graph.ids() {
        found[node as usize] |= graph.arguments(node).iter().any(|&argument| found[argument as usize]);
    }
    found
}
