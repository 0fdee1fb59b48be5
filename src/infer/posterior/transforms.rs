//! The bijection between each kind of support and unconstrained coordinates. Most are those of Stan's reference manual.

use std::f64::consts::LN_2;
use std::ops::Range;

use super::Purpose;
use super::centring::{Effect, Guide};
use super::readings::StandIn;
use crate::dist::arrays::{cholesky_factor, read_matrix, read_numbers};
use crate::dist::{self, Declared, Support, Truncated};
use crate::graph::tape::{Input, LOG, Lowering, Real, map_numbers};
use crate::infer::mcmc::Transform;
use crate::library::{GREATER, LESSER};
use crate::math::{Elementary, Polynomial, Primitive, Standard, exp, inv_logit, ln, log1p_exp, primitive};
use crate::value::{Heap, Items, Value};

pub static EXP: Primitive = primitive!((x) -> power = exp(x), derivative: [power], columns: Polynomial::exp(x));
static ROOT: Primitive = primitive!((x) -> root = x.sqrt(), derivative: [0.5 / root]);
static SHARE: Primitive = primitive!((part, whole) -> share = part / whole, derivative: [1.0 / whole, -share / whole]);
pub static LOGISTIC: Primitive = primitive!(
    (x) -> share = inv_logit::<Standard>(x),
    derivative: [share * (1.0 - share)],
    columns: inv_logit::<Polynomial>(x)
);
/// The log of the slope of [`LOGISTIC`]. Its second argument is the value of that, which spares working it out again.
pub static LOG_SLOPE: Primitive = primitive!(
    (x, share) -> _ = -x.abs() - 2.0 * log1p_exp::<Standard>(-x.abs()),
    derivative: [1.0 - 2.0 * share, 0.0],
    columns: -x.abs() - 2.0 * log1p_exp::<Polynomial>(-x.abs())
);

/// A draw is told from a bound of zero down to the exponential of the first, and from any other to within that of the second
/// times the bound.
const LOG_LEAST: f64 = -660.0;
const LOG_RESOLUTION: f64 = -27.0;

pub struct Coordinates<'g> {
    pub lowering: Lowering<'g>,
    pub purpose: Purpose,
    /// The value of each at the traced run.
    pub start: Vec<f64>,
    pub limits: Vec<(usize, Range<f64>)>,
    /// The coordinates that count only by their squares.
    pub roots: Vec<usize>,
    pub effects: Vec<Effect<Real>>,
    pub log_jacobians: Vec<Real>,
    /// The doubles that are read from outside the tape.
    pub kept: Vec<Real>,
}

impl<'g> Coordinates<'g> {
    pub fn new(lowering: Lowering<'g>, purpose: Purpose) -> Coordinates<'g> {
        let (start, limits, roots, effects, log_jacobians, kept) = Default::default();
        Coordinates { lowering, purpose, start, limits, roots, effects, log_jacobians, kept }
    }

    /// Adds those of a draw from the shadow `dist`, which is `present` now and has given `value`. Gives the draw's shadow
    /// and its log prior density, unless its support has no transform.
    ///
    /// `stand_ins` are those for its readings, now and as they vary, if it has any.
    pub fn add(
        &mut self,
        heap: &mut Heap,
        [dist, present]: [Value; 2],
        value: Value,
        stand_ins: Option<[StandIn; 2]>,
    ) -> Option<(Value, Real)> {
        let support = dist::family(present)?.support(heap, present);
        if self.purpose == Purpose::Sampling
            && let Some(found) = self
                .effect(heap, [dist, present], value, stand_ins)
                .or_else(|| self.whitened(heap, dist, present, value))
        {
            return Some(found);
        }
        let shadow = match support {
            Support::Other => return None,
            _ if self.purpose == Purpose::Gradient => self.as_it_stands(heap, value)?,
            Support::Vectors => self.as_it_stands(heap, value)?,
            Support::Interval(low, high) => {
                let bounds = self.bounds(heap, dist, present, [low, high])?;
                let are_known = bounds.iter().all(|&bound| self.lowering.builder.known(bound).is_some());
                let transform = Transform { low, high };
                let stand_ins = stand_ins.filter(|_| are_known).and_then(|both| self.unconstrained(both, transform));
                let guide = stand_ins.and_then(|both| self.guide(heap, dist, transform, both));
                let x = self.interval(bounds, transform, value.as_float()?, guide);
                self.keep(x)
            }
            Support::Simplex => {
                let now = read_numbers(heap, value).ok()?;
                let shares = if self.purpose == Purpose::Sampling { self.simplex(&now) } else { self.squares(&now) };
                self.vector(heap, &shares)
            }
            Support::Covariances(_) | Support::Correlations(_) | Support::CorrelationFactors(_) => {
                self.matrix(heap, support, value)?
            }
            Support::Finite(_) | Support::Countable(_) => return None,
        };
        Some((shadow, self.lowering.log_density(heap, dist, present, shadow)?))
    }

    /// A new coordinate.
    pub fn free(&mut self, start: f64) -> Real {
        self.start.push(start);
        self.lowering.builder.input(Input::Coordinate)
    }

    /// A new coordinate, which a sampler keeps within `range`.
    fn limited(&mut self, start: f64, range: Range<f64>) -> Real {
        if self.purpose == Purpose::Sampling {
            self.limits.push((self.start.len(), range));
        }
        self.free(start)
    }

    /// The shadow of a double of a draw.
    pub fn keep(&mut self, real: Real) -> Value {
        self.kept.push(real);
        self.lowering.double(real)
    }

    fn vector(&mut self, heap: &mut Heap, reals: &[Real]) -> Value {
        let items: Items = reals.iter().map(|&real| self.keep(real)).collect();
        heap.vector(&items)
    }

    /// Adds `power` times the log of a factor of the Jacobian.
    fn stretch(&mut self, power: f64, log: Real) {
        if self.purpose == Purpose::Sampling {
            let term = if power == 1.0 { log } else { self.lowering.builder.linear([(power, log)]) };
            self.log_jacobians.push(term);
        }
    }

    fn as_it_stands(&mut self, heap: &mut Heap, value: Value) -> Option<Value> {
        let mut free = |heap: &Heap, number: Value| {
            let coordinate = self.free(heap.number(number).unwrap_or_default());
            self.keep(coordinate)
        };
        Some(map_numbers(heap, value, &mut free)?.0)
    }

    /// The ends of the support of the shadow `dist`, which are `ends` now, unless they vary in a way that is not known.
    fn bounds(&mut self, heap: &mut Heap, dist: Value, present: Value, ends: [f64; 2]) -> Option<[Real; 2]> {
        let family = dist::family(dist)?;
        let mut bounds = ends.map(|end| self.lowering.builder.constant(end));
        if !heap.holds_symbolic(dist) {
            return Some(bounds);
        }
        if let Some(scalar) = family.scalar() {
            let now: Vec<f64> = heap.cells(present)[1..].iter().map(|cell| cell.as_float()).collect::<Option<_>>()?;
            for (index, parameter) in self.lowering.parameters(heap, dist)?.into_iter().enumerate() {
                // An end that moves with a parameter has to be that parameter.
                let mut moved = now.clone();
                moved[index] = now[index].next_up();
                for (side, end) in <[f64; 2]>::from(scalar.bounds(&moved)).into_iter().enumerate() {
                    bounds[side] =
                        if end == ends[side] { bounds[side] } else { (end == moved[index]).then_some(parameter)? };
                }
            }
            return Some(bounds);
        }
        if family.number() != Truncated.number() {
            return ends.iter().all(|&end| end.is_infinite() || end == 0.0 || end == 1.0).then_some(bounds);
        }
        let (base, present_base) = (heap.cells(dist)[1], heap.cells(present)[1]);
        let Support::Interval(low, high) = dist::family(present_base)?.support(heap, present_base) else { return None };
        let own = Some(base).filter(|base| base.extra() == present_base.extra())?;
        let (own, cuts) = (self.bounds(heap, own, present_base, [low, high])?, self.lowering.cuts(heap, dist)?);
        let builder = &mut self.lowering.builder;
        Some([(0, &GREATER), (1, &LESSER)].map(|(side, inner)| builder.apply(inner, &[own[side], cuts[side]])))
    }

    /// A double between two bounds. At present they are those of `now`, and it is `x`.
    fn interval(&mut self, [low, high]: [Real; 2], now: Transform, x: f64, guide: Option<Guide>) -> Real {
        let start = now.unconstrain(x);
        let coordinate = |coordinates: &mut Self, range: Option<Range<f64>>| match (guide, range) {
            (Some(guide), _) => coordinates.guided(start, guide),
            (None, Some(range)) => coordinates.limited(start, range),
            (None, None) => coordinates.free(start),
        };
        let reach = |bound: f64, size: f64| if bound == 0.0 { LOG_LEAST } else { LOG_RESOLUTION + size };
        let (bound, sign, end) = match (now.low.is_finite(), now.high.is_finite()) {
            (false, false) => return coordinate(self, None),
            (true, false) => (low, 1.0, now.low),
            (false, true) => (high, -1.0, now.high),
            (true, true) => {
                let log_odds = coordinate(self, Some(reach(now.low, 0.0)..-LOG_RESOLUTION));
                let share = self.share_of(log_odds);
                let width = self.lowering.builder.linear([(1.0, high), (-1.0, low)]);
                let log_width = self.lowering.builder.apply(&LOG, &[width]);
                self.stretch(1.0, log_width);
                return self.lowering.builder.add_product(low, width, share);
            }
        };
        // A limit may not depend on a bound that varies, or on where the run was traced.
        let size = self.lowering.builder.known(bound).map_or(0.0, |_| ln(end.abs()));
        let log_gap = coordinate(self, Some(reach(end, size)..-LOG_LEAST));
        self.stretch(1.0, log_gap);
        let gap = self.lowering.builder.apply(&EXP, &[log_gap]);
        if (bound, sign) == (Real::ZERO, 1.0) { gap } else { self.lowering.builder.linear([(1.0, bound), (sign, gap)]) }
    }

    /// A new coordinate, and the share of 1 whose log odds it is.
    fn share(&mut self, start: f64, range: Range<f64>) -> (Real, Real) {
        let log_odds = self.limited(start, range);
        (log_odds, self.share_of(log_odds))
    }

    fn share_of(&mut self, log_odds: Real) -> Real {
        let share = self.lowering.builder.apply(&LOGISTIC, &[log_odds]);
        let log_slope = self.lowering.builder.apply(&LOG_SLOPE, &[log_odds, share]);
        self.stretch(1.0, log_slope);
        share
    }

    /// One minus the share that has these log odds, without rounding.
    fn complement(&mut self, log_odds: Real) -> Real {
        let against = self.lowering.builder.linear([(-1.0, log_odds)]);
        self.lowering.builder.apply(&LOGISTIC, &[against])
    }

    /// By breaking a stick, under which the coordinates of a Dirichlet distribution are independent.
    fn simplex(&mut self, now: &[f64]) -> Vec<Real> {
        let mut later: Vec<f64> = now.to_vec();
        (1..now.len()).rev().for_each(|index| later[index - 1] += later[index]);
        let (mut shares, mut rest) = (Vec::new(), Real::ONE);
        for (&own, &later) in now.iter().zip(&later[1..]) {
            let (log_odds, share) = self.share(ln(own) - ln(later), 0.5 * LOG_LEAST..-0.5 * LOG_LEAST);
            let left = self.complement(log_odds);
            let builder = &mut self.lowering.builder;
            let log_rest = builder.apply(&LOG, &[rest]);
            shares.push(builder.product(rest, share));
            rest = builder.product(rest, left);
            self.stretch(1.0, log_rest);
        }
        shares.push(rest);
        shares
    }

    /// As the shares of the coordinates' squares. A mode often has some at 0, which is an ordinary point here, and counts
    /// give every coordinate the same curvature.
    fn squares(&mut self, now: &[f64]) -> Vec<Real> {
        self.roots.extend(self.start.len()..self.start.len() + now.len());
        let roots: Vec<Real> = now.iter().map(|share| self.free(share.sqrt())).collect();
        let builder = &mut self.lowering.builder;
        let squares: Vec<Real> = roots.iter().map(|&root| builder.product(root, root)).collect();
        let total = builder.linear(squares.iter().map(|&square| (1.0, square)));
        squares.iter().map(|&square| builder.apply(&SHARE, &[square, total])).collect()
    }

    /// A matrix by its Cholesky factor.
    fn matrix(&mut self, heap: &mut Heap, support: Support, value: Value) -> Option<Value> {
        let matrix = read_matrix(heap, value).ok()?;
        let size = matrix.nrows();
        let now = if matches!(support, Support::CorrelationFactors(_)) { matrix } else { cholesky_factor(&matrix)? };
        let mut factor: Vec<Vec<Real>> = Vec::new();
        for row in 0..size {
            let now: Vec<f64> = now.row(row).iter().take(row + 1).copied().collect();
            let (mut entries, log_pivot) = match support {
                Support::Covariances(_) => self.row_of_covariance(&now),
                _ => self.row_of_correlation(&now),
            };
            match support {
                Support::Covariances(_) => self.stretch((size - row + 1) as f64, log_pivot),
                Support::Correlations(_) => self.stretch((size - row - 1) as f64, log_pivot),
                _ => {}
            }
            entries.resize(size, Real::ZERO);
            factor.push(entries);
        }
        let mut entries = factor.clone();
        for (row, column) in (0..size).flat_map(|row| (0..=row).map(move |column| (row, column))) {
            let products = factor[row].iter().zip(&factor[column][..=column]).map(|(&a, &b)| (1.0, a, b));
            entries[row][column] = match support {
                Support::CorrelationFactors(_) => continue,
                Support::Correlations(_) if row == column => Real::ONE,
                _ => self.lowering.builder.sum(products),
            };
            entries[column][row] = entries[row][column];
        }
        let rows: Items = entries.iter().map(|row| self.vector(heap, row)).collect();
        Some(heap.vector(&rows))
    }

    /// A row of a factor as far as the diagonal, and the log of its last entry.
    fn row_of_covariance(&mut self, now: &[f64]) -> (Vec<Real>, Real) {
        let mut entries: Vec<Real> = now[..now.len() - 1].iter().map(|&entry| self.free(entry)).collect();
        let log_pivot = self.free(ln(now[now.len() - 1]));
        entries.push(self.lowering.builder.apply(&EXP, &[log_pivot]));
        self.stretch(LN_2, Real::ONE);
        (entries, log_pivot)
    }

    /// The same for a row of length 1, by partial correlations (Lewandowski, Kurowicka and Joe 2009).
    fn row_of_correlation(&mut self, now: &[f64]) -> (Vec<Real>, Real) {
        let (mut entries, mut length) = (Vec::new(), Real::ONE);
        for index in 0..now.len() - 1 {
            let correlation = now[index] / now[index..].iter().map(|entry| entry * entry).sum::<f64>().sqrt();
            let start = Transform { low: -1.0, high: 1.0 }.unconstrain(correlation);
            let (log_odds, share) = self.share(start, LOG_RESOLUTION..-LOG_RESOLUTION);
            let left = self.complement(log_odds);
            let builder = &mut self.lowering.builder;
            entries.push(builder.sum([(1.0, length, share), (-1.0, length, left)]));
            let width = builder.linear([(2.0, length)]);
            let log_width = builder.apply(&LOG, &[width]);
            let unexplained = builder.sum([(4.0, share, left)]);
            let shrinkage = builder.apply(&ROOT, &[unexplained]);
            length = builder.product(length, shrinkage);
            self.stretch(1.0, log_width);
        }
        entries.push(length);
        (entries, self.lowering.builder.apply(&LOG, &[length]))
    }

    /// A Gaussian vector as its mean plus its factor times the coordinates, as for the values of a Gaussian process.
    ///
    /// A known covariance about a mean that varies is the noise of a series, whose states are better moved as they are.
    fn whitened(&mut self, heap: &mut Heap, dist: Value, present: Value, value: Value) -> Option<(Value, Real)> {
        let gaussian = self.lowering.gaussian(heap, dist, present)?;
        if !heap.holds_symbolic(heap.cells(dist)[2]) && heap.holds_symbolic(dist) {
            return None;
        }
        // At present all is constant, and so is worked out at once.
        let now = self.lowering.gaussian(heap, present, present)?;
        let point = self.lowering.reals(heap, value)?;
        let starts = self.lowering.whiten(&now, &point).into_iter().map(|start| self.lowering.builder.known(start));
        let starts: Vec<f64> = starts.collect::<Option<_>>()?;
        let noise: Vec<Real> = starts.into_iter().map(|start| self.free(start)).collect();
        let entry = |(index, &mean): (usize, &Real)| {
            let terms = gaussian.factor.row(index).iter().zip(&noise).filter(|pair| *pair.0 != Real::ZERO);
            self.lowering.builder.sum(terms.map(|(&entry, &noise)| (1.0, entry, noise)).chain([(1.0, mean, Real::ONE)]))
        };
        let entries: Vec<Real> = gaussian.mean.iter().enumerate().map(entry).collect();
        Some((self.vector(heap, &entries), self.lowering.standard_gaussian_density(&noise)))
    }
}
