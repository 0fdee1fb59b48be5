//! The values of nodes that lead back to each other, by soft policy iteration: Newton's method on V = backup(V).
//!
//! It starts from the values of acting at random, which lie below the answer and slope towards every way out. From below,
//! each round only raises them, and no policy on the way is trapped in a cycle that costs something.

use std::ops::Range;

use super::backup::{Sweeper, TIE, total};
use super::chain::{Chain, Side};
use crate::decide::graph::{Component, LANES, Quad};
use crate::decide::settings::Backup;

/// Residuals relative to the values: one that is met at once, and one that will do when rounding stops all progress.
const SETTLED: f64 = 1e-14;
const STALLED: f64 = 1e-12;
/// Without a discount, this leak keeps the linear system of a policy that never leaves from being singular. So a gain
/// that lasts for about its inverse in steps is taken to last for ever.
const LEAK: f64 = 1e-10;
/// A step down of this many residuals shows that earlier values have led the policy into a trap.
const PLUNGE: f64 = 1e4;

/// Values that have no limit.
pub struct Unsettled {
    /// What a run earns in each step of the cycles that it prefers to stay in, if there are such.
    pub gain: Option<f64>,
}

/// Brings the `values` of `component` to their fixed point, and sets the `chances` of its arcs. Unless the values are all
/// zero, they are tried as a start.
pub fn settle(
    sweeper: &mut Sweeper,
    chain: &mut Chain,
    component: &Component,
    values: &mut [f64],
    chances: &mut [Quad],
    steps: &mut Vec<f64>,
) -> Result<(), Unsettled> {
    let (nodes, undiscounted) = (&component.nodes, sweeper.rewards.discount == 1.0);
    let (leak, endless) = (if undiscounted { LEAK } else { 0.0 }, undiscounted && component.closed);
    let (mut last_residual, mut from_below) = (f64::INFINITY, endless);
    steps.resize(nodes.len(), 0.0);
    if !from_below && values[nodes.clone()].iter().all(|&value| value == 0.0) {
        start_below(sweeper, chain, nodes, leak, values, chances, steps);
        from_below = true;
    }
    for _ in 0..200 + 2 * nodes.len() {
        // Sharing between near ties would keep the iteration from closing the last 1e-9.
        sweeper.sweep(nodes, values, 0.0, steps, chances);
        steps.iter_mut().zip(&values[nodes.clone()]).for_each(|(step, value)| *step -= value);
        if !steps.iter().all(|step| step.is_finite()) {
            break;
        }
        let size = values[nodes.clone()].iter().fold(1.0, |size: f64, value| size.max(value.abs()));
        let (least, most) = extremes(steps);
        let residual = most.max(-least);
        if residual <= SETTLED * size || residual <= STALLED * size && residual > last_residual / 2.0 {
            sweeper.sweep(nodes, values, TIE, steps, chances);
            values[nodes.clone()].copy_from_slice(steps);
            return Ok(());
        }
        // Where no run can leave, the gain lies between the extreme residuals (Odoni 1969).
        if endless && (least > STALLED * size || most < -STALLED * size) {
            break;
        }
        // Rounding must not pass for a gain in cycles that earn nothing, and neither may the error of a rough solution.
        steps.iter_mut().filter(|step| step.abs() <= SETTLED * size / 2.0).for_each(|step| *step = 0.0);
        let tolerance = if sweeper.rewards.backup == Backup::Optimal { 0.0 } else { 1e-3 / residual };
        link(sweeper, nodes, chances, leak, chain);
        if !chain.solve(Side::Values, steps, tolerance.clamp(1e-13, 1e-6)) {
            break;
        }
        // A step up that only the leak holds back comes from cycles that earn something, and that the policy stays in.
        let (down, up) = extremes(steps);
        if leak * up > (residual / 10.0).max(STALLED * size) {
            return Err(Unsettled { gain: Some(leak * up) });
        }
        if !from_below && down < -PLUNGE * residual {
            start_below(sweeper, chain, nodes, leak, values, chances, steps);
            from_below = true;
            continue;
        }
        values[nodes.clone()].iter_mut().zip(&*steps).for_each(|(value, step)| *value += step);
        last_residual = residual;
    }
    Err(Unsettled { gain: None })
}

/// Sets the values of `nodes` to those of acting at random, or of idling where that is free and worth more.
fn start_below(
    sweeper: &mut Sweeper,
    chain: &mut Chain,
    nodes: &Range<usize>,
    leak: f64,
    values: &mut [f64],
    chances: &mut [Quad],
    utilities: &mut [f64],
) {
    let (graph, rewards) = (sweeper.graph, sweeper.rewards);
    values[nodes.clone()].fill(0.0);
    sweeper.action_values(nodes, values, chances);
    let first_arc = graph.quads_of(nodes).start * LANES;
    for (node, utility) in nodes.clone().zip(&mut *utilities) {
        let (quads, options) = (graph.quads_of(&(node..node + 1)), graph.options[node].len());
        let arcs = &mut chances.as_flattened_mut()[quads.start * LANES - first_arc..quads.end * LANES - first_arc];
        *utility = arcs[..options].iter().sum::<f64>() / options as f64 + rewards.entropy_of_random(options);
        arcs.fill(0.0);
        arcs[..options].fill(1.0 / options as f64);
    }
    link(sweeper, nodes, chances, leak, chain);
    if chain.solve(Side::Values, utilities, 1e-13) {
        values[nodes.clone()].copy_from_slice(utilities);
    }
    if rewards.backup == Backup::Optimal && rewards.discount == 1.0 {
        // Leaving at a cost would be a fixed point too, but long horizons prefer to wait.
        let idlers = idlers(sweeper, nodes);
        values[nodes.clone()]
            .iter_mut()
            .zip(idlers)
            .filter(|idler| idler.1)
            .for_each(|(value, _)| *value = value.max(0.0));
    }
}

/// Whether from each of `nodes` a run can stay among them for ever, on arcs that are worth nothing.
fn idlers(sweeper: &Sweeper, nodes: &Range<usize>) -> Vec<bool> {
    let (graph, mut idlers) = (sweeper.graph, vec![true; nodes.len()]);
    let mut stale = true;
    while std::mem::take(&mut stale) {
        for node in nodes.clone().rev().chain(nodes.clone()) {
            let idles = |next: u32| nodes.contains(&(next as usize)) && idlers[next as usize - nodes.start];
            let is_free = |arc| sweeper.rewards.of(arc) == 0.0 && graph.edges[arc].iter().all(|edge| idles(edge.node));
            if idlers[node - nodes.start] && !graph.arcs_of(node).any(is_free) {
                (idlers[node - nodes.start], stale) = (false, true);
            }
        }
    }
    idlers
}

fn extremes(numbers: &[f64]) -> (f64, f64) {
    numbers.iter().fold((f64::INFINITY, f64::NEG_INFINITY), |(least, most), &next| (least.min(next), most.max(next)))
}

/// Makes `chain` the discounted moves among `nodes` under the `chances` of their arcs, with an added `leak`.
///
/// Chance follows its probabilities, or the sweeper's shares if it has any.
pub fn link(sweeper: &Sweeper, nodes: &Range<usize>, chances: &[Quad], leak: f64, chain: &mut Chain) {
    let (graph, discount) = (sweeper.graph, sweeper.rewards.discount);
    let (mut chances, mut shares) = (chances.iter(), sweeper.shares.iter());
    let outcomes = graph.outcomes.as_ref().filter(|_| !sweeper.shares.is_empty());
    chain.clear();
    for node in nodes.clone() {
        let mut leaving = leak + (1.0 - discount);
        let mut add = |to: u32, probability: f64| match nodes.contains(&(to as usize)) {
            true => chain.add(to as usize - nodes.start, discount * probability),
            false => leaving += discount * probability,
        };
        for (quad, chances) in graph.quads_of(&(node..node + 1)).zip(&mut chances) {
            let Some(outcomes) = outcomes else {
                for link in &graph.links.rows[quad] {
                    add(link.node, total(&std::array::from_fn(|lane| chances[lane] * link.probabilities[lane])));
                }
                continue;
            };
            for (outcomes, chance) in outcomes.each(quad * LANES..(quad + 1) * LANES).zip(chances) {
                outcomes.iter().zip(&mut shares).for_each(|(outcome, share)| add(outcome.node, chance * share));
            }
        }
        chain.close(leaving);
    }
}
