//! A distribution of numbers, cut to an interval.

use std::f64::consts::PI;

use smallvec::SmallVec;

use super::declare::{Declared, families, hide, number_in};
use super::family::{UNDERFLOW, numbered_outcomes, scored_number};
use super::samplers::standard_exponential;
use super::{Family, Outcome, ScalarFamily, Support, Variable, choice_among, family};
use crate::fault::{Fault, Result};
use crate::math::tails::Tails;
use crate::math::{cosh, exp, ln, ln_1p, log_complement, sinh};
use crate::random::Rng;
use crate::value::{Heap, Value};

families! {
    /// `dist` given that its value lies from `min` to `max`, with both included. A bound of nil is no bound. `dist` is
    /// a built-in distribution of numbers.
    #[example("(observe* (truncated (normal 0 1) 0 nil) -1)" => "##-Inf")]
    #[example("(sample* (truncated (poisson 3) 40 40))" => "40")]
    Truncated "truncated"(dist, min, max)
}

/// With a log probability above this in the interval, drawing until one lands there is quicker than inverting.
const LOG_LIKELY: f64 = -3.9;

/// The cells are `[name, dist, min, max, log of the probability between them]`.
pub struct Cut {
    scalar: &'static dyn ScalarFamily,
    parameters: SmallVec<[f64; 3]>,
    whole: bool,
    /// The bounds, narrowed to the support.
    least: f64,
    greatest: f64,
    log_mass: f64,
}

impl Cut {
    fn new(heap: &Heap, base: Value, [min, max]: [f64; 2], log_mass: f64) -> Option<Cut> {
        let scalar = family(base)?.scalar().filter(|scalar| scalar.decode(0.0).is_number())?;
        let parameters: SmallVec<_> = heap.cells(base)[1..].iter().copied().map(number_in).collect();
        let whole = scalar.decode(0.0).as_int().is_some();
        let (min, max) = if whole { (min.ceil(), max.floor()) } else { (min, max) };
        let (least, greatest) = scalar.bounds(&parameters);
        Some(Cut { scalar, parameters, whole, least: least.max(min), greatest: greatest.min(max), log_mass })
    }

    fn of(heap: &Heap, dist: Value) -> Cut {
        let cells = heap.cells(dist);
        Cut::new(heap, cells[1], [cells[2], cells[3]].map(number_in), number_in(cells[4]))
            .expect("the constructor made one from these cells")
    }

    /// `dist`, if it is truncated, or if it is a scalar family of numbers and so a cut that keeps everything.
    pub(super) fn covering(heap: &Heap, dist: Value) -> Option<Cut> {
        if family(dist)?.number() == Truncated.number() {
            return Some(Cut::of(heap, dist));
        }
        Cut::new(heap, dist, [f64::NEG_INFINITY, f64::INFINITY], 0.0)
    }

    pub(super) fn tails(&self, x: f64) -> Tails {
        if (self.least, self.greatest) == self.scalar.bounds(&self.parameters) {
            return self.scalar.tails(&self.parameters, x);
        }
        let x = if self.whole { x.floor() } else { x };
        let below = self.log_between(self.least, x.min(self.greatest));
        let above = self.log_between((x + f64::from(self.whole)).max(self.least), self.greatest);
        Tails::by_smaller(below - self.log_mass, above - self.log_mass)
    }

    pub(super) fn quantile(&self, share: f64) -> Value {
        let range = [self.least, self.greatest];
        let x = match share {
            0.0 => self.least,
            1.0 => self.greatest,
            _ if self.whole => first_in(self.whole, range, |x| self.tails(x).nearly_reach(share)),
            _ => {
                let excess = |x: f64| self.tails(x).excess_over(share);
                let first = first_in(self.whole, range, |x| excess(x) >= 0.0);
                // Several doubles fit as well as rounding can tell, and a round one is likeliest to be the true one.
                let rounded = format!("{first:.11e}").parse().unwrap_or(first);
                [0.0, rounded].into_iter().find(|&x| excess(x).abs() <= 4.0 * f64::EPSILON).unwrap_or(first)
            }
        };
        self.scalar.decode(x)
    }

    /// The log of the probability from `low` to `high`, before the cut.
    fn log_between(&self, low: f64, high: f64) -> f64 {
        let density = |x| self.scalar.log_density(&self.parameters, x);
        if low >= high {
            return if self.whole && low == high && low.is_finite() { density(low) } else { f64::NEG_INFINITY };
        }
        let [start, end] = [low - f64::from(self.whole), high].map(|x| self.scalar.tails(&self.parameters, x));
        // The smaller tails are the ones that have not rounded to 1.
        let (outer, inner) = if end.below < start.above { (end.below, start.below) } else { (start.above, end.above) };
        if outer == f64::NEG_INFINITY {
            return outer;
        }
        if outer - inner < 1e-5 && !self.whole {
            // The tails cancel, but over so little probability the density is as good as straight.
            return density(low.midpoint(high)) + ln(high - low);
        }
        outer + log_complement(inner - outer)
    }

    /// The least point of the interval that is `reached`, kept well short of overflow.
    fn first(&self, reached: impl Fn(f64) -> bool) -> f64 {
        first_in(self.whole, [self.least.max(f64::MIN / 4.0), self.greatest.min(f64::MAX / 4.0)], reached)
    }

    /// The point beyond which lies this log of a share of the probability.
    fn upper_quantile(&self, log_share: f64) -> f64 {
        self.first(|x| self.log_between(x + f64::from(self.whole), self.greatest) <= self.log_mass + log_share)
    }

    fn log_density(&self, x: f64) -> f64 {
        let inside = (self.least..=self.greatest).contains(&x);
        if inside { self.scalar.log_density(&self.parameters, x) - self.log_mass } else { f64::NEG_INFINITY }
    }

    fn draw(&self, rng: &mut Rng) -> f64 {
        let tries = if self.log_mass > LOG_LIKELY { 1000 } else { 0 };
        let mut draws = (0..tries).map(|_| self.scalar.draw(&self.parameters, rng));
        if let Some(x) = draws.find(|x| (self.least..=self.greatest).contains(x)) {
            return x;
        }
        let x = self.upper_quantile(-standard_exponential(rng));
        // Rounding may land on an end of the support, where the density can be zero or infinite.
        [x, x.next_up(), x.next_down()].into_iter().find(|&x| self.log_density(x).is_finite()).unwrap_or(x)
    }

    /// The last whole number to list.
    fn last_outcome(&self) -> f64 {
        if self.greatest.is_finite() {
            return self.greatest;
        }
        let mut reaches = std::iter::successors(Some(16.0_f64), |reach| Some(reach * 2.0).filter(|&next| next < 1e15));
        let spent = |&reach: &f64| self.log_between(self.least + reach, self.greatest) < self.log_mass + UNDERFLOW;
        self.least + reaches.find(spent).unwrap_or(f64::INFINITY)
    }

    /// The mean of `term`: its integral over the quantiles, by the tanh-sinh rule, which copes with poles at the ends.
    fn average(&self, term: impl Fn(f64) -> f64) -> f64 {
        let (mut sum, mut total) = (0.0, 0.0);
        for step in (-80..=80).map(|index| f64::from(index) / 16.0) {
            let log_odds = PI * sinh(step);
            let weight = cosh(step) / cosh(0.5 * log_odds).powi(2);
            // A share that rounds to 1 would reach an endless lower tail, so that half is measured from below.
            let log_share = -ln_1p(exp(log_odds.abs()));
            let quantile = match step < 0.0 {
                true => self.first(|x| self.log_between(self.least, x) >= self.log_mass + log_share),
                false => self.upper_quantile(log_share),
            };
            (sum, total) = (sum + weight * term(quantile), total + weight);
        }
        sum / total
    }
}

/// The least point of `range` that is `reached`, and is `whole` if so asked, by bisecting the doubles in their order.
pub(super) fn first_in(whole: bool, range: [f64; 2], reached: impl Fn(f64) -> bool) -> f64 {
    let flip = |bits: i64| if bits < 0 { bits ^ i64::MAX } else { bits };
    let point = |rank| {
        let x = f64::from_bits(flip(rank) as u64);
        if whole { x.floor() } else { x }
    };
    let [mut low, mut high] = range.map(|x| flip(x.to_bits() as i64));
    while low < high {
        let middle = ((i128::from(low) + i128::from(high)) >> 1) as i64;
        if reached(point(middle)) { high = middle } else { low = middle + 1 }
    }
    point(low)
}

fn read_bound(heap: &Heap, arguments: &[Value], index: usize, absent: f64) -> Result<f64> {
    let bound = if arguments[index].is_nil() { Some(absent) } else { heap.number(arguments[index]) };
    let bound = bound.filter(|bound| !bound.is_nan());
    bound.ok_or_else(|| heap.wrong("a number or nil for a bound", arguments[index]).argument(index))
}

impl Truncated {
    /// The log of the probability that `dist` has kept.
    pub fn log_mass(heap: &Heap, dist: Value) -> f64 {
        number_in(heap.cells(dist)[4])
    }
}

impl Family for Truncated {
    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let mut base = arguments[0];
        let mut bounds =
            [read_bound(heap, arguments, 1, f64::NEG_INFINITY)?, read_bound(heap, arguments, 2, f64::INFINITY)?];
        if family(base).is_some_and(|family| family.number() == Truncated.number()) {
            let cells = heap.cells(base);
            (base, bounds) = (cells[1], [bounds[0].max(number_in(cells[2])), bounds[1].min(number_in(cells[3]))]);
        }
        let lacking = |heap: &Heap, wanted: &str| {
            let [dist, min, max] = [0, 1, 2].map(|index| heap.describe(arguments[index]));
            Fault::needs(format!("{wanted}, but got {dist} from {min} to {max}"))
        };
        let empty = |heap: &Heap| lacking(heap, "some probability between the bounds");
        let Some(cut) = Cut::new(heap, base, bounds, 0.0) else {
            // A choice among given numbers stays one.
            let kept =
                numbered_outcomes(heap, base)?.into_iter().filter(|row| (bounds[0]..=bounds[1]).contains(&row.0));
            let kept: Vec<Outcome> = kept.map(|row| row.1).collect();
            return if kept.is_empty() { Err(empty(heap)) } else { choice_among(heap, &kept) };
        };
        match cut.log_between(cut.least, cut.greatest) {
            f64::NEG_INFINITY => Err(empty(heap)),
            log_mass if !log_mass.is_finite() => Err(lacking(heap, "smaller parameters, to find the probability kept")),
            log_mass => {
                Ok(Truncated.assemble(heap, &[base, Value::float(bounds[0]), Value::float(bounds[1]), hide(log_mass)]))
            }
        }
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        let cut = Cut::of(heap, dist);
        cut.scalar.decode(cut.draw(rng))
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        Ok(Cut::of(heap, dist).log_density(scored_number(self, heap, value)?))
    }

    fn partials(&self, heap: &mut Heap, dist: Value, value: Value, by: Variable) -> Option<Value> {
        // The probability that is kept depends on every parameter, and has no derivative here.
        let base = heap.cells(dist)[1];
        family(base).filter(|_| by == Variable::Point)?.partials(heap, base, value, by)
    }

    fn support(&self, heap: &Heap, dist: Value) -> Support {
        let cut = Cut::of(heap, dist);
        if !cut.whole {
            return Support::Interval(cut.least, cut.greatest);
        }
        let count = ((cut.last_outcome() - cut.least) as u64).saturating_add(1);
        if cut.greatest.is_finite() { Support::Finite(count) } else { Support::Countable(count) }
    }

    fn outcomes(&self, heap: &mut Heap, dist: Value, outcomes: &mut Vec<Outcome>) {
        let cut = Cut::of(heap, dist);
        if cut.whole {
            let floor = if cut.greatest.is_finite() { f64::NEG_INFINITY } else { UNDERFLOW };
            let points = (0..=(cut.last_outcome() - cut.least) as u64).map(|step| cut.least + step as f64);
            let all = points.map(|x| Outcome { value: cut.scalar.decode(x), log_probability: cut.log_density(x) });
            outcomes.extend(all.filter(|outcome| outcome.log_probability > floor));
        }
    }

    fn mean(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let (cut, base) = (Cut::of(heap, dist), heap.cells(dist)[1]);
        let base_mean = family(base)?.mean(heap, base).and_then(Value::as_float);
        let exists = (cut.greatest - cut.least).is_finite() || base_mean.is_some_and(f64::is_finite);
        (exists && !cut.whole).then(|| Value::float(cut.average(|x| x)))
    }

    fn variance(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let (mean, cut, base) = (self.mean(heap, dist)?.as_float()?, Cut::of(heap, dist), heap.cells(dist)[1]);
        let is_finite =
            (cut.greatest - cut.least).is_finite() || family(base)?.variance(heap, base)?.as_float()?.is_finite();
        Some(Value::float(if is_finite { cut.average(|x| (x - mean).powi(2)) } else { f64::INFINITY }))
    }

    /// A density has one peak, or else is greatest at an end.
    fn mode(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let (cut, base) = (Cut::of(heap, dist), heap.cells(dist)[1]);
        let nearest = family(base)?.mode(heap, base)?.as_float()?.clamp(cut.least, cut.greatest);
        let denser = |best: f64, end: f64| if cut.log_density(end) > cut.log_density(best) { end } else { best };
        Some(Value::float([cut.least, cut.greatest].into_iter().fold(nearest, denser)))
    }
}
