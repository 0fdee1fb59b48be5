//! The values of nodes that lead back to each other, by soft policy iteration: Newton's method on V = backup(V).
//!
//! It starts from the values of acting at random, which lie below the answer and slope towards every way out. From below,
//! each round only raises them, and no policy on the way is trapped in a cycle that costs something.

use std::ops::Range;

use super::chain::Chain;
use super::quads::total;
use super::value_iteration::{Bellman, TIE};
use crate::decide::elimination::Side;
use crate::decide::graph::{Component, LANES, Quad};
use crate::decide::settings::Backup;

/// The Bellman residual, relative to the values, at which the iteration has converged.
const CONVERGED: f64 = 1e-14;
/// A larger one that is accepted once rounding keeps the residual from halving.
const STALLED: f64 = 1e-12;
/// Without a discount, a run is taken to end with this probability at each step. The linear system of a policy that
/// never leaves would otherwise be singular. So a gain that lasts for about 1 / `LEAK` steps counts as endless.
const LEAK: f64 = 1e-10;
/// A Newton step down of this many residuals shows that a warm start has led the policy into a costly cycle.
const LARGEST_DESCENT: f64 = 1e4;

/// Values that have no limit.
pub struct Unbounded {
    /// What a run earns in each step of the cycles that it prefers to stay in, if there are such.
    pub gain: Option<f64>,
}

/// Brings the `values` of `component` to their fixed point, and sets its `policy`. Unless the values are all zero, they
/// are tried as a start.
pub fn solve(
    bellman: &mut Bellman,
    chain: &mut Chain,
    component: &Component,
    values: &mut [f64],
    policy: &mut [Quad],
    steps: &mut Vec<f64>,
) -> Result<(), Unbounded> {
    let nodes = &component.nodes;
    let undiscounted = bellman.rewards.discount == 1.0;
    let leak = if undiscounted { LEAK } else { 0.0 };
    let endless = undiscounted && component.closed && bellman.rewards.ended(nodes).next().is_none();
    let mut last_residual = f64::INFINITY;
    let mut from_below = endless;
    steps.resize(nodes.len(), 0.0);
    if !from_below && values[nodes.clone()].iter().all(|&value| value == 0.0) {
        start_below(bellman, chain, component, leak, values, policy, steps);
        from_below = true;
    }
    for _ in 0..200 + 2 * nodes.len() {
        // Near ties get no share here, since that would keep the residual at the size of `TIE`.
        bellman.back_up(nodes, values, 0.0, steps, policy);
        steps.iter_mut().zip(&values[nodes.clone()]).for_each(|(step, value)| *step -= value);
        if !steps.iter().all(|step| step.is_finite()) {
            break;
        }
        let size = values[nodes.clone()].iter().fold(1.0, |size: f64, value| size.max(value.abs()));
        let (least, most) = extremes(steps);
        let residual = most.max(-least);
        if residual <= CONVERGED * size || residual <= STALLED * size && residual > last_residual / 2.0 {
            bellman.back_up(nodes, values, TIE, steps, policy);
            values[nodes.clone()].copy_from_slice(steps);
            return Ok(());
        }
        // Where no run can leave, the gain lies between the extreme residuals (Odoni 1969).
        if endless && (least > STALLED * size || most < -STALLED * size) {
            break;
        }
        // In a cycle that earns nothing, the linear system would magnify rounding into a false gain. So tiny residuals
        // count as 0, and the tolerance shrinks as the residual grows.
        steps.iter_mut().filter(|step| step.abs() <= CONVERGED * size / 2.0).for_each(|step| *step = 0.0);
        let tolerance = if bellman.rewards.backup == Backup::Optimal { 0.0 } else { 1e-3 / residual };
        induce_chain(bellman, nodes, policy, leak, chain);
        if !chain.solve(component, Side::Values, steps, tolerance.clamp(1e-13, 1e-6)) {
            break;
        }
        // A step of the order of 1 / leak means that the policy stays for ever in cycles with a positive gain.
        let (down, up) = extremes(steps);
        if leak * up > (residual / 10.0).max(STALLED * size) {
            return Err(Unbounded { gain: Some(leak * up) });
        }
        if !from_below && down < -LARGEST_DESCENT * residual {
            start_below(bellman, chain, component, leak, values, policy, steps);
            from_below = true;
            continue;
        }
        values[nodes.clone()].iter_mut().zip(&*steps).for_each(|(value, step)| *value += step);
        last_residual = residual;
    }
    Err(Unbounded { gain: None })
}

/// Sets the values of `component` to those of acting at random, or to 0 where a run can stay for nothing and that is more.
fn start_below(
    bellman: &mut Bellman,
    chain: &mut Chain,
    component: &Component,
    leak: f64,
    values: &mut [f64],
    policy: &mut [Quad],
    utilities: &mut [f64],
) {
    let (graph, rewards, nodes) = (bellman.graph, bellman.rewards, &component.nodes);
    values[nodes.clone()].fill(0.0);
    bellman.action_values(nodes, values, policy);
    let first_pair = graph.quads_of(nodes).start * LANES;
    for (node, utility) in nodes.clone().zip(&mut *utilities) {
        let (quads, options) = (graph.quads_of(&(node..node + 1)), graph.options[node].len());
        let pairs = &mut policy.as_flattened_mut()[quads.start * LANES - first_pair..quads.end * LANES - first_pair];
        *utility = pairs[..options].iter().sum::<f64>() / options as f64 + rewards.entropy_of_random(options);
        pairs.fill(0.0);
        pairs[..options].fill(1.0 / options as f64);
    }
    bellman.end_runs(nodes, utilities, policy);
    induce_chain(bellman, nodes, policy, leak, chain);
    if chain.solve(component, Side::Values, utilities, 1e-13) {
        values[nodes.clone()].copy_from_slice(utilities);
    }
    if rewards.backup == Backup::Optimal && rewards.discount == 1.0 {
        // Leaving at a cost is a fixed point too, but the limit of long horizons is to stay for nothing.
        for (value, can_stay) in values[nodes.clone()].iter_mut().zip(zero_reward_end_components(bellman, nodes)) {
            if can_stay {
                *value = value.max(0.0);
            }
        }
    }
}

/// Whether from each of `nodes` a run can stay among them for ever, by actions with no reward.
fn zero_reward_end_components(bellman: &Bellman, nodes: &Range<usize>) -> Vec<bool> {
    let graph = bellman.graph;
    let mut can_stay = vec![true; nodes.len()];
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for node in nodes.clone().rev().chain(nodes.clone()) {
            let stays = |next: u32| nodes.contains(&(next as usize)) && can_stay[next as usize - nodes.start];
            let is_free =
                |pair| bellman.rewards.of(pair) == 0.0 && graph.edges[pair].iter().all(|edge| stays(edge.node));
            if can_stay[node - nodes.start] && !graph.pairs_of(node).any(is_free) {
                can_stay[node - nodes.start] = false;
                has_changed = true;
            }
        }
    }
    can_stay
}

fn extremes(numbers: &[f64]) -> (f64, f64) {
    numbers.iter().fold((f64::INFINITY, f64::NEG_INFINITY), |(least, most), &next| (least.min(next), most.max(next)))
}

/// Makes `chain` the discounted Markov chain that `policy` induces on `nodes`, with an added `leak`.
///
/// Outcomes have their true probabilities or, if `bellman` holds any, their shares under the latent CRF.
pub fn induce_chain(bellman: &Bellman, nodes: &Range<usize>, policy: &[Quad], leak: f64, chain: &mut Chain) {
    let (graph, discount) = (bellman.graph, bellman.rewards.discount);
    let (mut policy, mut shares) = (policy.iter(), bellman.shares.iter());
    let outcomes = graph.outcomes.as_ref().filter(|_| !bellman.shares.is_empty());
    let mut ended = bellman.rewards.ended(nodes).peekable();
    chain.clear(outcomes.is_some());
    for node in nodes.clone() {
        let mut leaving = if ended.next_if_eq(&node).is_some() { 1.0 } else { leak + (1.0 - discount) };
        let mut add = |to: u32, probability: f64| match nodes.contains(&(to as usize)) {
            true => chain.add(to as usize - nodes.start, discount * probability),
            false => leaving += discount * probability,
        };
        for (quad, policy) in graph.quads_of(&(node..node + 1)).zip(&mut policy) {
            let Some(outcomes) = outcomes else {
                for link in &graph.links.rows[quad] {
                    let probabilities = graph.links.probabilities[link.probabilities as usize];
                    add(link.node, total(&std::array::from_fn(|lane| policy[lane] * probabilities[lane])));
                }
                continue;
            };
            for (outcomes, probability) in outcomes.each(quad * LANES..(quad + 1) * LANES).zip(policy) {
                outcomes.iter().zip(&mut shares).for_each(|(outcome, share)| add(outcome.node, probability * share));
            }
        }
        chain.close(leaving);
    }
}
