//! The values of nodes that lead back to each other, by soft policy iteration: Newton's method on V = backup(V).
//!
//! Without a discount a policy may never leave, and then its linear system has no solution. So each step adds a leak,
//! which shrinks from round to round: that is an implicit step along ever longer horizons (Kelley and Keyes 1998).

use std::ops::Range;

use super::backup::{Sweeper, TIE, total};
use super::chain::{Chain, Side};
use crate::decide::graph::{Component, LANES, Quad};

/// Residuals relative to the values: one that is met at once, and one that will do when rounding stops all progress.
const SETTLED: f64 = 1e-14;
const STALLED: f64 = 1e-12;
/// A gain that lasts for about the inverse of this many steps is taken to last for ever.
const LEAST_LEAK: f64 = 1e-10;

/// Values that have no limit.
pub struct Unsettled {
    /// What a run earns in each step of the cycles that it prefers to stay in, if there are such.
    pub gain: Option<f64>,
}

/// Brings the `values` of `component` to their fixed point, from where they are, and sets the `chances` of its arcs.
pub fn settle(
    sweeper: &mut Sweeper,
    chain: &mut Chain,
    component: &Component,
    values: &mut [f64],
    chances: &mut [Quad],
    steps: &mut Vec<f64>,
) -> Result<(), Unsettled> {
    let (nodes, undiscounted) = (&component.nodes, sweeper.rewards.discount == 1.0);
    let (mut leak, mut last_residual) = (f64::from(undiscounted), f64::INFINITY);
    steps.resize(nodes.len(), 0.0);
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
        if undiscounted && component.closed && (least > STALLED * size || most < -STALLED * size) {
            break;
        }
        if undiscounted {
            leak = (leak / 16.0).min(residual / 100.0).max(LEAST_LEAK);
        }
        link(sweeper, nodes, chances, leak, chain);
        if !chain.solve(Side::Values, steps, 1e-6) {
            break;
        }
        // A step that only the leak holds back comes from cycles that earn something, and that the policy stays in.
        let gain = leak * extremes(steps).1;
        if leak == LEAST_LEAK && gain > residual / 10.0 && gain > STALLED * size {
            return Err(Unsettled { gain: Some(gain) });
        }
        values[nodes.clone()].iter_mut().zip(&*steps).for_each(|(value, step)| *value += step);
        last_residual = residual;
    }
    Err(Unsettled { gain: None })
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
                for link in &graph.links[quad] {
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
