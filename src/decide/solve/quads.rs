//! The inner loops of the backup and of the forward pass, on four actions at a time.

use std::array::from_fn;
use std::ops::Range;

use multiversion::multiversion;

use super::rewards::{Rewards, larger};
use crate::decide::graph::{Graph, LANES, Link, Quad, with_links};

#[inline(always)]
fn best(quad: &Quad) -> f64 {
    larger(larger(quad[0], quad[2]), larger(quad[1], quad[3]))
}

#[inline(always)]
pub fn total(quad: &Quad) -> f64 {
    (quad[0] + quad[2]) + (quad[1] + quad[3])
}

/// Calls `visit` with the quads of each node, of which `bounds` has the first, and with the node's entry in `numbers`.
#[inline(always)]
fn each_node(bounds: &[u32], quads: &mut [Quad], numbers: &mut [f64], mut visit: impl FnMut(&mut [Quad], &mut f64)) {
    if quads.len() == numbers.len() {
        // With at most four options everywhere, the inner loops vanish.
        quads.iter_mut().zip(numbers).for_each(|(quad, number)| visit(std::slice::from_mut(quad), number));
    } else {
        for (ends, number) in bounds.windows(2).zip(numbers) {
            visit(&mut quads[(ends[0] - bounds[0]) as usize..(ends[1] - bounds[0]) as usize], number);
        }
    }
}

#[inline(always)]
fn add_links(links: &[Link], distinct: &[Quad], later: &[f64], sums: &mut Quad) {
    for link in links {
        let (probabilities, later) = (distinct[link.probabilities as usize], later[link.node as usize]);
        *sums = from_fn(|lane| sums[lane] + probabilities[lane] * later);
    }
}

/// Q as the reward plus the discounted average of what follows.
#[multiversion(targets("x86_64+avx2"))]
pub fn expected_returns(graph: &Graph, rewards: &Rewards, quads: Range<usize>, later: &[f64], values: &mut [Quad]) {
    let (discount, distinct) = (rewards.discount, &*graph.links.probabilities);
    let rewards = &rewards.pairs[quads.clone()];
    with_links!(graph.links, quads.clone(), |rows| for ((links, reward), value) in rows.zip(rewards).zip(values) {
        let mut ahead = [0.0; LANES];
        // Whole fours are unrolled, which spares most of the loop's tests.
        let (fours, rest) = links.as_chunks::<4>();
        for four in fours {
            add_links(four, distinct, later, &mut ahead);
        }
        add_links(rest, distinct, later, &mut ahead);
        *value = from_fn(|lane| reward[lane] + discount * ahead[lane]);
    });
}

/// Sets `bests` to the greatest number of each node, and takes that from all of the node's.
#[multiversion(targets("x86_64+avx2"))]
pub fn subtract_best(bounds: &[u32], quads: &mut [Quad], bests: &mut [f64]) {
    each_node(bounds, quads, bests, |quads, found| {
        let most = quads.iter().map(best).reduce(larger).unwrap_or_default();
        quads.iter_mut().for_each(|quad| *quad = quad.map(|value| value - most));
        *found = most;
    });
}

/// Sets `totals` to the sum of each node's numbers, and divides them by it.
#[multiversion(targets("x86_64+avx2"))]
pub fn normalise(bounds: &[u32], quads: &mut [Quad], totals: &mut [f64]) {
    each_node(bounds, quads, totals, |quads, found| {
        let sum = quads.iter().map(total).reduce(|a, b| a + b).unwrap_or_default();
        quads.iter_mut().for_each(|quad| *quad = quad.map(|probability| probability * sum.recip()));
        *found = sum;
    });
}

/// Sends the `visits` to each of `quads` along its pairs, by the `policy`: adds to what has `passed` along each, and
/// the discounted `arrivals` to each node.
#[multiversion(targets("x86_64+avx2"))]
pub fn propagate(
    graph: &Graph,
    discount: f64,
    quads: Range<usize>,
    visits: &[f64],
    policy: &[Quad],
    passed: &mut [Quad],
    arrivals: &mut [Quad],
) {
    let flows = policy.iter().zip(visits).map(|(policy, visits)| policy.map(|probability| probability * visits));
    let (passed, distinct) = (&mut passed[quads.clone()], &*graph.links.probabilities);
    with_links!(graph.links, quads.clone(), |rows| for ((links, flow), passed) in rows.zip(flows).zip(passed) {
        *passed = from_fn(|lane| passed[lane] + flow[lane]);
        let flow = flow.map(|flow| discount * flow);
        for link in links {
            let (arrival, probabilities) = (&mut arrivals[link.node as usize], distinct[link.probabilities as usize]);
            *arrival = from_fn(|lane| arrival[lane] + probabilities[lane] * flow[lane]);
        }
    });
}
