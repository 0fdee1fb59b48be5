//! Summaries of sequences, of weighted draws and of distributions.

use super::array::{Array, room_for};
use super::gather::forced;
use super::{Argument, Context, Expansion, Linearity, Operator, Order, Tail, builtins};
use crate::dist::{self, Cumulative, Family, Outcome};
use crate::fault::{Fault, Result};
use crate::math::tails::Tails;
use crate::math::{exp, ln, log_sum_exp};
use crate::value::{Heap, Items, Tag, Value};

/// The outcomes of a built-in distribution that has few enough to list.
fn listed(heap: &mut Heap, distribution: Value) -> Result<Vec<Outcome>> {
    let family = dist::family(distribution).ok_or_else(|| heap.wrong("a distribution", distribution))?;
    let Some(count) = family.support(heap, distribution).count() else {
        return Err(Fault::needs(format!("a discrete distribution, but got {}", heap.describe(distribution))));
    };
    heap.reserve(usize::try_from(count).unwrap_or(usize::MAX).saturating_mul(4))?;
    let mut outcomes = Vec::new();
    family.outcomes(heap, distribution, &mut outcomes);
    Ok(outcomes)
}

/// The family of a built-in distribution whose outcomes cannot be listed.
fn continuous(heap: &Heap, value: Value) -> Option<&'static dyn Family> {
    dist::family(value).filter(|family| family.support(heap, value).count().is_none())
}

fn too_heavy(heap: &Heap, distribution: Value, moment: &str) -> Fault {
    Fault::new(format!("{} has no {moment}: its tails are too heavy", heap.describe(distribution)))
}

fn variance(heap: &mut Heap, xs: Value) -> Result<Array> {
    let Some(family) = continuous(heap, xs) else {
        return Ok(Sample::read(heap, xs, "xs").map_err(|fault| fault.argument(0))?.moment(2));
    };
    let variance = family.variance(heap, xs).ok_or_else(|| too_heavy(heap, xs, "variance"))?;
    Array::of(heap, variance, false)
}

/// A map from value to log weight, or a sequence of such pairs. The weights are as they were given.
struct Weighted(Vec<Outcome>);

impl Argument for Weighted {
    fn read(heap: &mut Heap, pairs: Value, _: &str) -> Result<Weighted> {
        let outcome = |heap: &mut Heap, pair: Value| {
            let parts = if pair.is_sequential() { heap.items(pair)? } else { Items::new() };
            let log_weight = parts.get(1).and_then(|&log| heap.number(log)).filter(|&log| log < f64::INFINITY);
            match log_weight.filter(|_| parts.len() == 2) {
                Some(log_probability) => Ok(Outcome { value: parts[0], log_probability }),
                None => Err(heap.wrong("[value log-weight] pairs", pair)),
            }
        };
        heap.items(pairs)?.into_iter().map(|pair| outcome(heap, pair)).collect::<Result<_>>().map(Weighted)
    }
}

impl Weighted {
    fn normalised(self) -> Result<Vec<Outcome>> {
        let mut outcomes = self.0;
        let greatest = outcomes.iter().map(|outcome| outcome.log_probability).fold(f64::NEG_INFINITY, f64::max);
        if greatest == f64::NEG_INFINITY {
            return Err(Fault::needs("a draw whose weight is above 0, but got none").argument(0));
        }
        let logs: Vec<_> = outcomes.iter().map(|outcome| outcome.log_probability - greatest).collect();
        let log_total = log_sum_exp(&logs);
        outcomes.iter_mut().zip(logs).for_each(|(outcome, log)| outcome.log_probability = log - log_total);
        Ok(outcomes)
    }
}

/// `outcomes` in the order of their values, with equal ones added up.
fn merged(cx: &Context, mut outcomes: Vec<Outcome>) -> Result<Vec<Outcome>> {
    outcomes.iter().try_for_each(|outcome| forced(cx, outcome.value).map(drop))?;
    dist::merge_equal(&cx.heap, &mut outcomes);
    Ok(outcomes)
}

/// The map from each value to `number` of its total log weight.
fn tabulate(cx: &mut Context, outcomes: Vec<Outcome>, number: impl Fn(f64) -> f64) -> Result<Value> {
    let entry = |outcome: Outcome| [outcome.value, Value::float(number(outcome.log_probability))];
    let cells: Vec<_> = merged(cx, outcomes)?.into_iter().flat_map(entry).collect();
    Ok(cx.heap.map(&cells))
}

/// The exponential of `log`, or a short decimal that differs from it only by the rounding of logs.
fn probability(log: f64) -> f64 {
    let probability = exp(log);
    let short = (probability * 1e9).round() / 1e9;
    if (short - probability).abs() <= probability * f64::EPSILON * (2.0 - log) { short } else { probability }
}

fn tails(heap: &mut Heap, distribution: Value, x: f64) -> Result<Tails> {
    let cumulative = Cumulative::of(heap, distribution)?;
    if x.is_nan() {
        return Err(heap.wrong("a number", Value::float(x)).argument(1));
    }
    let tails = cumulative.tails(x);
    Ok(Tails { below: tails.below + 0.0, above: tails.above + 0.0 })
}

/// Numbers, booleans or arrays of one shape, each with a weight.
struct Sample {
    /// The first axis runs over the sample.
    values: Array,
    /// One for each value, or none if they are all alike.
    weights: Vec<f64>,
}

/// A sequence, or the outcomes of a discrete distribution.
impl Argument for Sample {
    fn read(heap: &mut Heap, value: Value, _: &str) -> Result<Sample> {
        if value.is(Tag::Dist) {
            let outcomes = listed(heap, value)?;
            return Sample::of(heap, &outcomes);
        }
        if value.is(Tag::Record) {
            let fault = heap.wrong("a sequence or a built-in distribution", value);
            return Err(fault.help("a finite `defdist` d is the same as (categorical (probabilities d))"));
        }
        let items = heap.sequence(value)?;
        let values = Array::of(heap, items, true)?;
        if values.shape[0] == 0 {
            Err(heap.wrong("at least one item", value))
        } else {
            Ok(Sample { values, weights: Vec::new() })
        }
    }
}

impl Sample {
    fn of(heap: &mut Heap, outcomes: &[Outcome]) -> Result<Sample> {
        let weighted = outcomes.iter().map(|outcome| (outcome.value, probability(outcome.log_probability)));
        let (values, weights): (Vec<_>, _) = weighted.filter(|&(_, weight)| weight > 0.0).unzip();
        let values = heap.list(&values);
        Ok(Sample { values: Array::of(heap, values, true)?, weights })
    }

    fn from_draws(cx: &mut Context, draws: Weighted) -> Result<Sample> {
        Sample::of(&mut cx.heap, &draws.normalised()?)
    }

    fn width(&self) -> usize {
        self.values.numbers.len() / self.values.shape[0]
    }

    /// The weighted mean of `term` of each value's elements.
    fn average(&self, term: impl Fn(&[f64]) -> f64) -> f64 {
        let (mut sum, mut total) = (0.0, 0.0);
        for (index, elements) in self.values.numbers.chunks(self.width()).enumerate() {
            let weight = self.weights.get(index).copied().unwrap_or(1.0);
            (sum, total) = (sum + weight * term(elements), total + weight);
        }
        sum / total
    }

    fn by_element(&self, statistic: impl Fn(usize) -> f64) -> Array {
        Array::new(&self.values.shape[1..], (0..self.width()).map(statistic))
    }

    fn mean(&self) -> Array {
        self.by_element(|index| self.average(|elements| elements[index]))
    }

    /// It interpolates between the two nearest values, which are all of one weight.
    fn quantile(&self, share: f64) -> Array {
        self.by_element(|index| {
            let mut numbers: Vec<f64> = self.values.numbers.iter().copied().skip(index).step_by(self.width()).collect();
            if numbers.iter().any(|number| number.is_nan()) {
                return f64::NAN;
            }
            let position = share * (numbers.len() - 1) as f64;
            let (_, &mut low, higher) = numbers.select_nth_unstable_by(position as usize, f64::total_cmp);
            let (high, part) = (higher.iter().copied().reduce(f64::min).unwrap_or(low), position.fract());
            match high - low {
                _ if part == 0.0 => low,
                gap if gap.is_finite() => low + part * gap,
                _ => (1.0 - part) * low + part * high,
            }
        })
    }

    /// Centring first keeps a large mean from cancelling the spread.
    fn moment(&self, power: i32) -> Array {
        let mean = self.mean().numbers;
        self.by_element(|index| self.average(|elements| (elements[index] - mean[index]).powi(power)))
    }

    fn standardised_moment(&self, power: i32) -> Result<Array> {
        self.moment(power).combine(self.moment(2), |moment, variance| moment / variance.sqrt().powi(power))
    }

    fn covariance(&self, heap: &mut Heap) -> Result<Value> {
        let (mean, width) = (self.mean().numbers, self.width());
        let shape: &[usize] = if self.values.shape.len() == 1 { &[] } else { &[width, width] };
        let entry = |index: usize| {
            let (row, column) = (index / width, index % width);
            self.average(|elements| (elements[row] - mean[row]) * (elements[column] - mean[column]))
        };
        Array::new(shape, (0..room_for(heap, shape)?).map(entry)).value(heap)
    }
}

builtins! {
    /// The mean of a distribution or of a sequence. Vectors are averaged by element, and true counts as 1.
    #[example("(mean [1 2 6])" => "3.0")]
    #[example("(mean (categorical {0 3, 4 1}))" => "1.0")]
    Pure "mean"(cx, xs: Value) [
        linearity: Linearity::Joint, pull_back: Some(super::pull_backs::mean), fused: Some("%drawn-mean"), order: Order::Ignores
    ] {
        let heap = &mut cx.heap;
        if let Some(mean) = dist::family(xs).and_then(|family| family.mean(heap, xs)) {
            return Ok(mean);
        }
        if continuous(heap, xs).is_some() {
            return Err(too_heavy(heap, xs, "mean"));
        }
        Sample::read(heap, xs, "xs").map_err(|fault| fault.argument(0))?.mean().value(heap)
    }

    /// The mean squared distance from the mean, of a sequence or a distribution. It divides by n, not n - 1.
    #[example("(variance [1 3])" => "1.0")]
    #[example("(variance (normal 1 3))" => "9.0")]
    Pure "variance"(cx, xs: Value) { variance(&mut cx.heap, xs)?.value(&mut cx.heap) }

    /// The square root of `variance`.
    #[example("(std [0 4])" => "2.0")]
    Pure "std"(cx, xs: Value) { variance(&mut cx.heap, xs)?.map(f64::sqrt).value(&mut cx.heap) }

    /// The third moment about the mean, in standard deviations.
    #[example("(skew [1 2 3])" => "0.0")]
    Pure "skew"(cx, xs: Sample) { xs.standardised_moment(3)?.value(&mut cx.heap) }

    /// The fourth moment about the mean, in standard deviations. A normal distribution's is 3.
    #[example("(kurtosis [-1 1])" => "1.0")]
    Pure "kurtosis"(cx, xs: Sample) { xs.standardised_moment(4)?.value(&mut cx.heap) }

    /// The covariance matrix of a sequence of vectors. It divides by n, not n - 1.
    #[example("(covariance [[1 2] [3 6]])" => "[[1.0 2.0] [2.0 4.0]]")]
    Pure "covariance"(cx, xs: Sample) { xs.covariance(&mut cx.heap) }

    /// The square of the distance between two vectors.
    #[example("(l2-norm [0 0] [3 4])" => "25.0")]
    Pure "l2-norm"(_, a: Array, b: Array) {
        Ok(Value::float(a.combine(b, |a, b| (a - b) * (a - b))?.numbers.iter().fold(0.0, |sum, x| sum + x)))
    }

    /// A map from each value to its probability, given `[value log-weight]` pairs such as `collect-results` makes.
    #[example("(empirical-distribution [[:a -1000] [:b -1000]])" => "{:a 0.5, :b 0.5}")]
    Pure "empirical-distribution"(cx, pairs: Weighted) { tabulate(cx, pairs.normalised()?, probability) }

    /// The mean of `[value log-weight]` pairs.
    #[example("(empirical-mean [[0 0] [4 0]])" => "2.0")]
    Pure "empirical-mean"(cx, pairs: Weighted) { Sample::from_draws(cx, pairs)?.mean().value(&mut cx.heap) }

    /// The variance of `[value log-weight]` pairs.
    #[example("(empirical-variance [[0 0] [4 0]])" => "4.0")]
    Pure "empirical-variance"(cx, pairs: Weighted) { Sample::from_draws(cx, pairs)?.moment(2).value(&mut cx.heap) }

    /// The standard deviation of `[value log-weight]` pairs.
    #[example("(empirical-std [[0 0] [4 0]])" => "2.0")]
    Pure "empirical-std"(cx, pairs: Weighted) {
        Sample::from_draws(cx, pairs)?.moment(2).map(f64::sqrt).value(&mut cx.heap)
    }

    /// The `skew` of `[value log-weight]` pairs.
    #[example("(empirical-skew [[0 0] [4 0]])" => "0.0")]
    Pure "empirical-skew"(cx, pairs: Weighted) {
        Sample::from_draws(cx, pairs)?.standardised_moment(3)?.value(&mut cx.heap)
    }

    /// The `kurtosis` of `[value log-weight]` pairs.
    #[example("(empirical-kurtosis [[0 0] [4 0]])" => "1.0")]
    Pure "empirical-kurtosis"(cx, pairs: Weighted) {
        Sample::from_draws(cx, pairs)?.standardised_moment(4)?.value(&mut cx.heap)
    }

    /// The covariance matrix of `[vector log-weight]` pairs.
    #[example("(empirical-covariance [[[1 2] 0] [[3 6] 0]])" => "[[1.0 2.0] [2.0 4.0]]")]
    Pure "empirical-covariance"(cx, pairs: Weighted) { Sample::from_draws(cx, pairs)?.covariance(&mut cx.heap) }

    /// A map from each value to the log of its total weight over the number of pairs.
    Pure "%collect"(cx, pairs: Weighted) {
        let log_count = ln(pairs.0.len() as f64);
        tabulate(cx, pairs.0, |log_weight| log_weight - log_count)
    }

    /// The probability of at most `x` under a built-in distribution.
    Pure "%cdf"(cx, distribution: Value, x: f64) [expansion: Expansion::Tail(Tail::Below)] {
        let below = tails(&mut cx.heap, distribution, x)?.below;
        Ok(Value::float(if below > -1e-9 { exp(below) } else { probability(below) }))
    }

    /// The log of that.
    Pure "%log-cdf"(cx, distribution: Value, x: f64) [
        operator: Some(Operator::LogCdf),
        expansion: Expansion::Tail(Tail::LogBelow)
    ] {
        Ok(Value::float(tails(&mut cx.heap, distribution, x)?.below))
    }

    /// The log of the probability of more than `x` under a built-in distribution.
    Pure "%log-ccdf"(cx, distribution: Value, x: f64) [
        operator: Some(Operator::LogCcdf),
        expansion: Expansion::Tail(Tail::LogAbove)
    ] {
        Ok(Value::float(tails(&mut cx.heap, distribution, x)?.above))
    }

    /// A quantile of a built-in distribution or of a collection.
    Pure "%quantile"(cx, xs: Value, p: f64) {
        let heap = &mut cx.heap;
        if !(0.0..=1.0).contains(&p) {
            return Err(heap.wrong("a probability p from 0 to 1", Value::float(p)).argument(1));
        }
        if xs.is(Tag::Dist) {
            return Ok(Cumulative::of(heap, xs)?.quantile(p));
        }
        Sample::read(heap, xs, "xs").map_err(|fault| fault.argument(0))?.quantile(p).value(heap)
    }

    /// A map from each outcome of a built-in distribution to its probability.
    Pure "%probabilities"(cx, distribution: Value) {
        let outcomes = listed(&mut cx.heap, distribution)?;
        tabulate(cx, outcomes, probability)
    }

    /// The most probable outcome of a built-in distribution, or the least of those that tie.
    Pure "%mode"(cx, distribution: Value) {
        if let Some(family) = continuous(&cx.heap, distribution) {
            let mode = family.mode(&mut cx.heap, distribution);
            return mode.ok_or_else(|| Fault::new(format!("{} has no one peak", cx.heap.describe(distribution))));
        }
        let outcomes = listed(&mut cx.heap, distribution)?;
        let outcomes = merged(cx, outcomes)?;
        let greatest = outcomes.iter().map(|outcome| outcome.log_probability).fold(f64::NEG_INFINITY, f64::max);
        let mode = outcomes.iter().find(|outcome| outcome.log_probability >= greatest - 1e-14);
        Ok(mode.map_or(Value::NIL, |outcome| outcome.value))
    }
}
