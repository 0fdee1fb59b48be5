//! The values at the ends of some trips, with their first and second derivatives by the weights.
//!
//! For one goal d, let z be the column of G that leads to it, and L = Σ c log z(b), where c is 1 at the start of each trip
//! and -1 at its stop. With y = G' (c / z), the runs along a move from b to b' are y(b) M(b, b') z(b'), and their features
//! are the gradient of L.

use std::array::from_fn;

use multiversion::multiversion;
use nalgebra::DMatrix;

use super::{PathSums, Weighed, features_of};
use crate::answer::Watcher;
use crate::decide::elimination::{Lanes, Number, Side, Vectors, WIDTH, add_lanes};
use crate::decide::graph::Graph;
use crate::decide::solve::curvature::{SecondOrder, add_columns};
use crate::infer::{Shares, Workers};
use crate::math::{add_product, add_scaled, sum};

/// The coefficients c.
const SIGNS: [f64; 2] = [1.0, -1.0];

/// Runs that end at one node.
pub struct Trips {
    pub terminal: usize,
    /// The nodes at which each starts and stops.
    pub ends: Vec<[usize; 2]>,
}

/// What some trips come to.
pub struct Totals {
    /// For each trip, V where it starts less V where it stops.
    pub gains: Vec<f64>,
    /// What the policy expects to count between those.
    pub expected: Vec<f64>,
}

/// The gains of some trips, and the runs along each move.
struct Flows {
    gains: Vec<f64>,
    runs: Vec<f64>,
}

/// z and y, by place, with a lane for each goal.
struct Reach {
    ahead: Vectors,
    behind: Vectors,
}

impl PathSums {
    /// The sums must be finite.
    pub fn totals(&self, graph: &Graph, trips: &[Trips], workers: &Workers) -> Option<Totals> {
        let of_block = |block: &[Trips]| match block {
            [_] => self.flows_in::<1>(block),
            _ => self.flows_in::<WIDTH>(block),
        };
        let mut all = Flows { gains: Vec::new(), runs: vec![0.0; self.network.moves.len()] };
        let take = |flows: Option<Flows>| {
            let flows = flows.ok_or(())?;
            all.gains.extend(flows.gains);
            add_scaled(1.0, &flows.runs, &mut all.runs);
            Ok::<_, ()>(())
        };
        workers.stream(trips.chunks(WIDTH).collect(), Shares::InTurn, of_block, take).ok()?;
        Some(Totals { gains: all.gains, expected: features_of(graph, all.runs.into_iter()) })
    }

    fn flows_in<const N: usize>(&self, block: &[Trips]) -> Option<Flows> {
        let doubles = self.doubles.as_ref().and_then(|doubles| self.flows_by::<_, N>(doubles, block));
        doubles.or_else(|| self.flows_by::<_, N>(self.scaled(), block))
    }

    fn flows_by<T: Number, const N: usize>(&self, weighed: &Weighed<T>, block: &[Trips]) -> Option<Flows> {
        let network = &*self.network;
        let ahead = self.ahead::<T, N>(weighed, block.iter())?;
        let mut gains = Vec::new();
        for (lane, trips) in block.iter().enumerate() {
            let paths = |node: usize| ahead[network.pattern.place(node)][lane];
            gains.extend(trips.ends.iter().map(|&[start, stop]| (paths(start) / paths(stop)).ln()));
        }
        let mut flows = vec![0.0; network.moves.len()];
        for &sign in &SIGNS[..if T::CAN_BE_NEGATIVE { 1 } else { 2 }] {
            let behind = self.behind(weighed, block.iter(), &ahead, sign);
            add_flows(&network.moves, &weighed.moves, [&behind, &ahead], sign, &mut flows);
        }
        sum(&flows).is_finite().then_some(Flows { gains, runs: flows })
    }

    /// z, unless it has lost its digits at an end of a trip.
    fn ahead<'a, T: Number, const N: usize>(
        &self,
        weighed: &Weighed<T>,
        block: impl Iterator<Item = &'a Trips> + Clone,
    ) -> Option<Vectors<T, N>> {
        let pattern = &self.network.pattern;
        let sums = weighed.sums_to::<N>(pattern, block.clone().map(|trips| trips.terminal));
        let is_precise = |(lane, trips): (usize, &Trips)| {
            trips.ends.as_flattened().iter().all(|&node| sums[pattern.place(node)][lane].is_precise())
        };
        block.enumerate().all(is_precise).then_some(sums)
    }

    /// y for the coefficients times `sign`, without those that are then negative if `T` cannot be.
    fn behind<'a, T: Number, const N: usize>(
        &self,
        weighed: &Weighed<T>,
        block: impl Iterator<Item = &'a Trips>,
        ahead: &[[T; N]],
        sign: f64,
    ) -> Vectors<T, N> {
        let pattern = &self.network.pattern;
        let mut sums = Vectors::zeros(pattern.size());
        for (lane, trips) in block.enumerate() {
            let terms = trips.ends.iter().flat_map(|ends| ends.iter().zip(SIGNS));
            for (&node, runs) in terms.filter(|term| T::CAN_BE_NEGATIVE || term.1 == sign) {
                let place = pattern.place(node);
                sums[place][lane] = sums[place][lane] + T::of(runs * sign) / ahead[place][lane];
            }
        }
        weighed.factors.solve(pattern, Side::Visits, &mut sums);
        sums
    }

    /// The curvature of L, and the slopes of each trip's gain. None unless doubles can hold the sums, or after a call to stop.
    ///
    /// With Mⱼ for M times the counts of feature j, the slope of z is zⱼ = G Mⱼ z, and the entry for j and k is
    /// y' (Mⱼₖ z + Mⱼ zₖ + Mₖ zⱼ) - Σ c zⱼ zₖ / z².
    pub fn second_order(
        &self,
        graph: &Graph,
        trips: &[&Trips],
        (workers, watcher): (&Workers, &dyn Watcher),
    ) -> Option<SecondOrder> {
        let (weighed, size) = (self.doubles.as_ref()?, self.weights.len());
        let mut half = DMatrix::zeros(size, size);
        // For each sixteen weights, zⱼ / z at each end of each trip.
        let mut log_slopes: Vec<Vec<Lanes>> = vec![Vec::new(); size.div_ceil(WIDTH)];
        let firsts = (0..size).step_by(WIDTH);
        let tasks = firsts.clone().flat_map(|first| trips.chunks(WIDTH).map(move |block| (first, block))).collect();
        let work = |(first, block): (usize, &[&Trips])| {
            let ahead = self.ahead(weighed, block.iter().copied())?;
            let reach = Reach { behind: self.behind(weighed, block.iter().copied(), &ahead, 1.0), ahead };
            Some((first, half_columns(self, graph, weighed, block, &reach, first)))
        };
        let take = |found: Option<(usize, (Vectors, Vec<Lanes>))>| {
            let (first, (columns, slopes)) = found.filter(|_| !watcher.should_stop()).ok_or(())?;
            add_columns(&columns, first, &mut half);
            log_slopes[first / WIDTH].extend(slopes);
            Ok::<_, ()>(())
        };
        workers.stream(tasks, Shares::InTurn, work, take).ok()?;

        let mut curvature = &half + half.transpose();
        for (weight, column) in curvature.as_mut_slice().chunks_mut(size.max(1)).enumerate() {
            let own = log_slopes[weight / WIDTH].iter().zip(SIGNS.iter().cycle());
            let factors: Vec<f64> = own.map(|(slopes, sign)| -sign * slopes[weight % WIDTH]).collect();
            for (entries, others) in column.chunks_mut(WIDTH).zip(&log_slopes) {
                let mut sums = [0.0; WIDTH];
                add_product(&factors, others.as_flattened(), &mut sums);
                add_scaled(1.0, &sums, entries);
            }
        }
        let count = trips.iter().map(|trips| trips.ends.len()).sum();
        let slope = |end: usize, weight: usize| log_slopes[weight / WIDTH][end][weight % WIDTH];
        let slopes =
            DMatrix::from_fn(count, size, |trip, weight| slope(2 * trip, weight) - slope(2 * trip + 1, weight));
        Some(SecondOrder { curvature, slopes })
    }
}

/// Adds `sign` times the runs of all the lanes along each of `moves`.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
fn add_flows<T: Number, const N: usize>(
    moves: &[[u32; 2]],
    weights: &[T],
    reach: [&[[T; N]]; 2],
    sign: f64,
    flows: &mut [f64],
) {
    let [behind, ahead] = reach;
    for ((flow, &[from, to]), &weight) in flows.iter_mut().zip(moves).zip(weights) {
        let (behind, ahead) = (&behind[from as usize], &ahead[to as usize]);
        let mut parts = [T::ZERO; 4];
        for lane in 0..N {
            parts[lane % 4] = parts[lane % 4] + behind[lane] * ahead[lane];
        }
        *flow += sign * (weight * ((parts[0] + parts[2]) + (parts[1] + parts[3]))).plain();
    }
}

/// For the weights j from `first` on, the columns of y' (Mⱼₖ z / 2 + Mₖ zⱼ), and zⱼ / z at each end of each trip.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
fn half_columns(
    sums: &PathSums,
    graph: &Graph,
    weighed: &Weighed<f64>,
    block: &[&Trips],
    reach: &Reach,
    first: usize,
) -> (Vectors, Vec<Lanes>) {
    let (pattern, moves) = (&sums.network.pattern, &sums.network.moves);
    let each_move = || moves.iter().zip(&weighed.moves).zip(graph.counts.each(0..moves.len()));
    let (mut all_columns, mut all_slopes) = (Vectors::zeros(graph.features.len()), Vectors::zeros(pattern.size()));
    let (columns, slopes): (&mut [Lanes], &mut [Lanes]) = (&mut all_columns, &mut all_slopes);
    let mut flows = vec![0.0; moves.len()];
    add_flows(moves, &weighed.moves, [&reach.behind, &reach.ahead], 0.5, &mut flows);

    // The counts of these weights, each with where its move starts and ends.
    let mut own_counts = Vec::new();
    for (((&ends, weight), counts), flow) in each_move().zip(flows) {
        for count in counts.iter().filter(|count| (first..first + WIDTH).contains(&(count.feature as usize))) {
            let lane = count.feature as usize - first;
            own_counts.push((ends, lane, weight * count.amount));
            counts.iter().for_each(|other| columns[other.feature as usize][lane] += flow * count.amount * other.amount);
        }
    }

    let mut log_slopes = Vec::new();
    for (goal, trips) in block.iter().enumerate() {
        let [ahead, behind]: [Vec<f64>; 2] =
            [&reach.ahead, &reach.behind].map(|sums| sums.iter().map(|lanes| lanes[goal]).collect());
        slopes.fill([0.0; WIDTH]);
        for &([from, to], lane, counted) in &own_counts {
            slopes[from as usize][lane] += counted * ahead[to as usize];
        }
        weighed.factors.solve(pattern, Side::Values, slopes);
        for ((&[from, to], weight), counts) in each_move() {
            let (runs, slopes) = (behind[from as usize] * weight, slopes[to as usize]);
            for count in counts {
                add_lanes(runs * count.amount, &slopes, &mut columns[count.feature as usize]);
            }
        }
        for place in trips.ends.as_flattened().iter().map(|&node| pattern.place(node)) {
            log_slopes.push(from_fn(|lane| slopes[place][lane] / ahead[place]));
        }
    }
    (all_columns, log_slopes)
}
