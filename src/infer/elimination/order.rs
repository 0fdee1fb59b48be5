//! Chooses the order in which variables are summed out. Finding the best is NP-hard, so a few cheap ones are compared.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::network::{Factor, Network};
use super::plan::{Bounds, Plan};
use crate::tracer::finite::Variable;

/// A plan that costs no more than this for each factor, and the next for each of their entries, is not worth bettering.
const GOOD_COST_PER_FACTOR: u64 = 200;
const GOOD_COST_PER_ENTRY: u64 = 4;
/// A greedy search may look at one pair of neighbours for so many multiplications of the best plan so far, which take a
/// few times as long. A plan for a gradient is used again and again, and then it may look at more.
const COST_PER_PAIR: u64 = 8;
const PAIRS_FOR_REUSE: u64 = 256;
/// It does not start unless it may look at so many for each factor.
const LEAST_PAIRS_PER_FACTOR: u64 = 40;
/// No table can have more variables.
const MOST_NEIGHBOURS: u32 = 32;

/// What a greedy search takes the least of (Kjærulff 1990).
#[derive(Clone, Copy)]
enum Heuristic {
    /// The pairs of neighbours that summing a variable out would join, each by the product of their sizes.
    WeightedFill,
    Fill,
    /// The size of the message.
    Size,
}

/// The cheapest plan that was found within `bounds`.
pub fn best_plan(
    network: &Network,
    sizes: &[u32],
    factors: &[&Factor],
    mut bounds: Bounds,
    is_reused: bool,
) -> Option<Plan> {
    let count = factors.len() as u64;
    let entries: u64 = factors.iter().map(|factor| network.possible(factor) as u64).sum();
    let good = GOOD_COST_PER_FACTOR * count + GOOD_COST_PER_ENTRY * entries;
    let mut best = Plan::in_program_order(network, sizes, factors, bounds);
    for heuristic in [None, Some(Heuristic::WeightedFill), Some(Heuristic::Fill), Some(Heuristic::Size)] {
        let mut pairs = u64::MAX;
        if let Some(plan) = &best {
            pairs = plan.cost.saturating_sub(good) * if is_reused { PAIRS_FOR_REUSE } else { 1 } / COST_PER_PAIR;
            if pairs < LEAST_PAIRS_PER_FACTOR * count.max(1) {
                break;
            }
            bounds.cost = plan.cost - 1;
        }
        let order = match heuristic {
            Some(heuristic) => match Search::new(sizes, factors, heuristic, pairs).order(bounds.largest) {
                Err(Stop::Spent) => break,
                order => order.ok(),
            },
            // The order of the draws suits a grid, which misleads a greedy search.
            None => Some(Vec::from_iter(0..sizes.len() as Variable)),
        };
        best = order.and_then(|order| Plan::in_order(network, sizes, factors, &order, bounds)).or(best);
    }
    best
}

/// Why a search has found no order.
enum Stop {
    /// It needs a message with too many entries.
    Wide,
    /// It has looked at all the pairs that it may.
    Spent,
}

type Score = (u64, u64);

/// The graph in which variables are joined if some table has both.
struct Search<'s> {
    sizes: &'s [u32],
    heuristic: Heuristic,
    pairs_left: u64,
    /// These lists lose the variables that are gone only when they are read, so that one with many stays cheap.
    neighbours: Vec<SmallVec<[Variable; 6]>>,
    degrees: Vec<u32>,
    edges: FxHashSet<[Variable; 2]>,
    /// None for a variable that is gone.
    scores: Vec<Option<Score>>,
    queue: BinaryHeap<Reverse<(Score, Variable)>>,
}

impl<'s> Search<'s> {
    fn new(sizes: &'s [u32], factors: &[&Factor], heuristic: Heuristic, pairs_left: u64) -> Search<'s> {
        let mut search = Search {
            sizes,
            heuristic,
            pairs_left,
            neighbours: vec![SmallVec::new(); sizes.len()],
            degrees: vec![0; sizes.len()],
            edges: FxHashSet::default(),
            scores: vec![None; sizes.len()],
            queue: BinaryHeap::new(),
        };
        for factor in factors {
            factor.scope.iter().for_each(|&variable| search.scores[variable as usize] = Some(Score::default()));
            pairs(&factor.scope).for_each(|pair| _ = search.join(pair));
        }
        search
    }

    /// An order of the variables, unless it needs a message with more entries than the `largest`.
    fn order(mut self, largest: usize) -> Result<Vec<Variable>, Stop> {
        (0..self.sizes.len() as Variable).for_each(|variable| self.score(variable));
        let (mut order, mut changed) = (Vec::new(), Vec::new());
        while let Some(Reverse((score, variable))) = self.queue.pop() {
            if self.scores[variable as usize] != Some(score) {
                continue;
            }
            if score.1 > largest as u64 {
                return Err(Stop::Wide);
            } else if self.pairs_left == 0 {
                return Err(Stop::Spent);
            }
            self.scores[variable as usize] = None;
            order.push(variable);
            let around = std::mem::take(&mut self.neighbours[variable as usize]);
            around.iter().for_each(|&neighbour| self.degrees[neighbour as usize] -= 1);
            changed.extend_from_slice(&around);
            for [a, b] in pairs(&around) {
                if self.join([a, b]) {
                    // Those next to both have one pair fewer to join.
                    let [few, many] = if self.degrees[a as usize] < self.degrees[b as usize] { [a, b] } else { [b, a] };
                    changed
                        .extend(self.neighbours[few as usize].iter().filter(|&&other| self.are_joined([other, many])));
                }
            }
            changed.sort_unstable();
            changed.dedup();
            changed.drain(..).for_each(|variable| self.score(variable));
        }
        Ok(order)
    }

    fn are_joined(&self, [a, b]: [Variable; 2]) -> bool {
        self.edges.contains(&[a.min(b), a.max(b)])
    }

    /// Whether the edge is new.
    fn join(&mut self, [a, b]: [Variable; 2]) -> bool {
        let is_new = self.edges.insert([a.min(b), a.max(b)]);
        for (own, other) in [(a, b), (b, a)].into_iter().filter(|_| is_new) {
            self.neighbours[own as usize].push(other);
            self.degrees[own as usize] += 1;
        }
        is_new
    }

    fn score(&mut self, variable: Variable) {
        let Some(old) = self.scores[variable as usize] else { return };
        let mut score = (u64::MAX, u64::MAX);
        if self.degrees[variable as usize] <= MOST_NEIGHBOURS {
            self.neighbours[variable as usize].retain(|other| self.scores[*other as usize].is_some());
            let around = &self.neighbours[variable as usize];
            self.pairs_left = self.pairs_left.saturating_sub((around.len() * around.len() / 2) as u64);
            let size = |variable: Variable| u64::from(self.sizes[variable as usize]);
            let apart = pairs(around).filter(|&pair| !self.are_joined(pair));
            let fill = match self.heuristic {
                Heuristic::WeightedFill => apart.map(|[a, b]| size(a) * size(b)).sum(),
                Heuristic::Fill => apart.count() as u64,
                Heuristic::Size => 0,
            };
            score = (fill, around.iter().fold(1, |entries: u64, &other| entries.saturating_mul(size(other))));
        }
        if score != old {
            self.scores[variable as usize] = Some(score);
            self.queue.push(Reverse((score, variable)));
        }
    }
}

fn pairs(variables: &[Variable]) -> impl Iterator<Item = [Variable; 2]> {
    variables.iter().enumerate().flat_map(|(place, &b)| variables[..place].iter().map(move |&a| [a, b]))
}
