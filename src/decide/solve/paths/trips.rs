//! The values at the ends of some trips, with their first and second derivatives by the weights.
//!
//! For one goal d, let z be the column of G that leads to it, and L = Σ c log z(b) over the sources b. With y = G' (c / z),
//! the runs along a move from b to b' are y(b) M(b, b') z(b'), and their features are the gradient of L.

use nalgebra::DMatrix;

use super::factors::{Factors, Number, add_scaled};
use super::{PathSums, Side};

/// The goals that are solved side by side.
pub const BLOCK: usize = 8;

type Lanes<T> = [T; BLOCK];

/// Runs that end at one node.
pub struct Trips {
    pub terminal: usize,
    /// The nodes that they set out from, with how many do. There may be a negative number of them.
    pub sources: Vec<(usize, f64)>,
}

impl Trips {
    /// The coefficient c of each log z. The terminal's takes the loops through it away.
    fn terms(&self) -> impl Iterator<Item = (usize, f64)> {
        let runs: f64 = self.sources.iter().map(|source| source.1).sum();
        self.sources.iter().copied().chain([(self.terminal, -runs)])
    }
}

/// What a block of trips comes to.
pub struct Totals {
    /// V of each source in turn.
    pub values: Vec<f64>,
    /// What all the runs are expected to count.
    pub features: Vec<f64>,
}

#[inline(always)]
fn lane_product<T: Number>(a: &Lanes<T>, b: &Lanes<T>) -> T {
    let [p, q, r, s]: [T; 4] = std::array::from_fn(|lane| a[lane] * b[lane] + a[lane + 4] * b[lane + 4]);
    (p + r) + (q + s)
}

impl PathSums {
    /// For at most [`BLOCK`] goals. The sums must be finite.
    pub fn totals(&self, block: &[Trips]) -> Option<Totals> {
        let doubles = self.doubles.as_ref().and_then(|doubles| self.totals_by(doubles, block));
        doubles.or_else(|| self.totals_by(self.scaled(), block))
    }

    fn totals_by<T: Number>(&self, factors: &Factors<T>, block: &[Trips]) -> Option<Totals> {
        let network = &*self.network;
        let ahead = self.ahead(factors, block)?;
        let mut values = Vec::new();
        for (lane, trips) in block.iter().enumerate() {
            let sum = |node: usize| ahead[network.pattern.place(node)][lane];
            values.extend(trips.sources.iter().map(|&(node, _)| (sum(node) / sum(trips.terminal)).ln()));
        }
        let mut flows = vec![0.0; network.moves.len()];
        let signs: &[f64] = if T::CAN_BE_NEGATIVE { &[1.0] } else { &[1.0, -1.0] };
        for &sign in signs {
            let behind = self.behind(factors, block, &ahead, sign);
            for ((flow, &[from, to]), &weight) in flows.iter_mut().zip(&network.moves).zip(&factors.moves) {
                *flow += sign * (weight * lane_product(&behind[from as usize], &ahead[to as usize])).plain();
            }
        }
        let features = network.features(&flows);
        features.iter().all(|count| count.is_finite()).then_some(Totals { values, features })
    }

    /// z, unless it has lost its digits at a source.
    fn ahead<T: Number>(&self, factors: &Factors<T>, block: &[Trips]) -> Option<Vec<Lanes<T>>> {
        let pattern = &self.network.pattern;
        let sums = factors.sums_to::<BLOCK>(pattern, block.iter().map(|trips| trips.terminal));
        let is_precise = |(lane, trips): (usize, &Trips)| {
            trips.terms().all(|(node, _)| sums[pattern.place(node)][lane].is_precise())
        };
        block.iter().enumerate().all(is_precise).then_some(sums)
    }

    /// y for the coefficients times `sign`, without those that are then negative if `T` cannot be.
    fn behind<T: Number>(&self, factors: &Factors<T>, block: &[Trips], ahead: &[Lanes<T>], sign: f64) -> Vec<Lanes<T>> {
        let pattern = &self.network.pattern;
        let mut sums = vec![[T::ZERO; BLOCK]; pattern.size()];
        for (lane, trips) in block.iter().enumerate() {
            for (node, runs) in trips.terms().filter(|term| T::CAN_BE_NEGATIVE || term.1 * sign > 0.0) {
                let place = pattern.place(node);
                sums[place][lane] = sums[place][lane] + T::of(runs * sign) / ahead[place][lane];
            }
        }
        factors.solve(pattern, Side::Visits, &mut sums);
        sums
    }

    /// The second derivatives of L, where doubles can hold its sums.
    ///
    /// With Mⱼ for M times the counts of feature j, the slope of z is zⱼ = G Mⱼ z, and the entry for j and k is
    /// y' (Mⱼₖ z + Mⱼ zₖ + Mₖ zⱼ) - Σ c zⱼ zₖ / z².
    pub fn curvature(&self, block: &[Trips]) -> Option<DMatrix<f64>> {
        let (network, factors) = (&*self.network, self.doubles.as_ref()?);
        let (pattern, size) = (&network.pattern, self.weights.len());
        let ahead = self.ahead(factors, block)?;
        let behind = self.behind(factors, block, &ahead, 1.0);
        let terms: Vec<(usize, usize, f64)> = (block.iter().enumerate())
            .flat_map(|(lane, trips)| trips.terms().map(move |(node, runs)| (pattern.place(node), lane, runs)))
            .collect();

        let mut half = DMatrix::zeros(size, size);
        let mut log_slopes = DMatrix::zeros(terms.len(), size);
        let mut slopes = vec![[0.0; BLOCK]; pattern.size()];
        let mut flows = vec![0.0; network.moves.len()];
        for feature in 0..size {
            slopes.fill([0.0; BLOCK]);
            flows.fill(0.0);
            for &(at, amount) in &network.counts[feature] {
                let [from, to] = network.moves[at as usize].map(|place| place as usize);
                let counted = factors.moves[at as usize] * amount;
                add_scaled(counted, &ahead[to], &mut slopes[from]);
                flows[at as usize] = counted * lane_product(&behind[from], &ahead[to]) / 2.0;
            }
            factors.solve(pattern, Side::Values, &mut slopes);
            for ((flow, &[from, to]), weight) in flows.iter_mut().zip(&network.moves).zip(&factors.moves) {
                *flow += weight * lane_product(&behind[from as usize], &slopes[to as usize]);
            }
            half.set_column(feature, &nalgebra::DVector::from(network.features(&flows)));
            for (row, &(place, lane, _)) in terms.iter().enumerate() {
                log_slopes[(row, feature)] = slopes[place][lane] / ahead[place][lane];
            }
        }
        let weighted = log_slopes.map_with_location(|row, _, slope| terms[row].2 * slope);
        Some(&half + half.transpose() - log_slopes.tr_mul(&weighted))
    }
}
