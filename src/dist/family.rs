//! What every built-in distribution provides.

use nalgebra::DMatrix;

use super::DECLARATIONS;
use super::arrays::{Numbers, read_matrix};
use super::conjugacy::{Likelihood, Prior};
use super::declare::Declared;
use super::declare::number_in;
use crate::fault::{Fault, FaultKind, Result};
use crate::math::tails::Tails;
use crate::math::{Column, log_add};
use crate::random::Rng;
use crate::value::{Heap, Tag, Value};

/// A family of distributions. Each method takes a [`crate::value::Tag::Dist`] of this family, whose parameters were
/// checked when it was made.
pub trait Family: Declared {
    /// The constructor. The caller has checked the number of arguments.
    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value>
    where
        Self: Sized;

    /// The parameter called `name`, as in `(:mean d)`.
    fn parameter(&self, heap: &mut Heap, dist: Value, name: &str) -> Option<Value> {
        let index = DECLARATIONS[self.number()].parameters.iter().position(|&parameter| parameter == name)?;
        Some(heap.cells(dist)[1 + index])
    }

    /// A draw, whose log density is always finite.
    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value;

    /// The log of the mass or density at `value`: never NaN, and minus infinity outside the support.
    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64>;

    /// As [`Family::log_density`], but minus infinity at a value that can be scored and is never drawn.
    fn log_chance(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        self.log_density(heap, dist, value)
    }

    /// Whether `value` is of the type that the family draws, where [`Family::log_density`] does not check that.
    fn could_observe(&self, _value: Value) -> bool {
        true
    }

    /// Whether an improper prior draws from it and then divides its density out, so that it is no prior itself.
    fn stands_for_flat(&self) -> bool {
        false
    }

    /// Whether its last two parameters only shift and stretch a draw.
    fn has_location_and_scale(&self) -> bool {
        false
    }

    /// The partial derivatives of a finite log density, in the shape of the variable, if the family has them.
    ///
    /// On a simplex or a symmetric matrix, they hold only for changes that keep it one.
    fn partials(&self, _heap: &mut Heap, _dist: Value, _value: Value, _by: Variable) -> Option<Value> {
        None
    }

    fn support(&self, heap: &Heap, dist: Value) -> Support;

    /// Adds each outcome of a discrete distribution to `outcomes`, with its probability. None is impossible, a value
    /// may come more than once, and the order depends on the distribution's contents alone.
    fn outcomes(&self, _heap: &mut Heap, _dist: Value, _outcomes: &mut Vec<Outcome>) {}

    /// The mean, where there is one and it is known without listing the outcomes.
    fn mean(&self, _heap: &mut Heap, _dist: Value) -> Option<Value> {
        None
    }

    /// The variance, by element, of a distribution whose outcomes cannot be listed, where there is one.
    fn variance(&self, _heap: &mut Heap, _dist: Value) -> Option<Value> {
        None
    }

    /// The least point of greatest density of such a distribution, where there is one.
    fn mode(&self, _heap: &mut Heap, _dist: Value) -> Option<Value> {
        None
    }

    /// Where its centre lies, if it is a family of vectors that one argument only shifts.
    fn centre(&self) -> Option<Centre> {
        None
    }

    /// `dist` as a conjugate prior with counts, if it is one.
    fn prior(&self, _heap: &Heap, _dist: Value) -> Option<Prior> {
        None
    }

    /// How its density depends on the parameter that has a conjugate prior, if one has.
    fn likelihood(&self) -> Option<Likelihood> {
        None
    }

    /// Whether its one parameter is a sequence of weights, and its values are their indices.
    fn weighs_indices(&self) -> bool {
        self.listed() == Some(Listed::Weights)
    }

    /// How its one parameter lists its outcomes, if it does.
    fn listed(&self) -> Option<Listed> {
        None
    }

    /// How its log density follows from simpler ones. Its cells are then its name and its arguments, as doubles and vectors.
    fn composite(&self) -> Option<Composite> {
        None
    }

    /// The family as functions of doubles, if its parameters and values are single numbers or booleans.
    fn scalar(&self) -> Option<&dyn ScalarFamily> {
        None
    }
}

/// What the parameter of a choice among given values is.
#[derive(Clone, Copy, PartialEq)]
pub enum Listed {
    /// Its `[value weight]` pairs, or a map of them.
    Pairs,
    /// The weight of each index.
    Weights,
    /// Its values, which are equally likely.
    Items,
    /// Its one value.
    Only,
}

/// What a log density is differentiated by.
#[derive(Clone, Copy, PartialEq)]
pub enum Variable {
    /// The constructor's argument with this index.
    Parameter(usize),
    /// The value that is scored.
    Point,
}

/// A family whose log density the tracer spells out as functions of doubles.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Composite {
    Softmax,
    OrderedLogistic,
    Mixture,
}

/// A family whose distribution function the tracer spells out likewise.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TailForm {
    Normal,
    LogNormal,
    Exponential,
    Weibull,
}

#[derive(Clone, Copy)]
pub struct Centre {
    /// The index of the argument.
    pub argument: usize,
    /// The first of the cells that have its numbers, and that alone are read for them.
    pub cell: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub value: Value,
    pub log_probability: f64,
}

/// Puts `outcomes` in the order of their values, and adds up equal ones.
pub fn merge_equal(heap: &Heap, outcomes: &mut Vec<Outcome>) {
    outcomes.sort_by(|a, b| heap.order(a.value, b.value));
    outcomes.dedup_by(|later, kept| {
        let repeated = heap.equal(later.value, kept.value);
        if repeated {
            kept.log_probability = log_add(kept.log_probability, later.log_probability);
        }
        repeated
    });
}

/// The outcomes of a choice among given numbers, each with its number as a double. `dist` is a call's first argument.
pub(super) fn numbered_outcomes(heap: &mut Heap, dist: Value) -> Result<Vec<(f64, Outcome)>> {
    let unsuited = |heap: &Heap| {
        Fault::needs(format!("a built-in distribution of numbers, but got {}", heap.describe(dist))).argument(0)
    };
    let is_listed = |family: &&dyn Family| matches!(family.support(heap, dist), Support::Finite(..0x100_0000));
    let mut outcomes = Vec::new();
    super::family(dist).filter(is_listed).ok_or_else(|| unsuited(heap))?.outcomes(heap, dist, &mut outcomes);
    let numbered = |outcome: Outcome| Some((heap.number(outcome.value).filter(|x| !x.is_nan())?, outcome));
    outcomes.into_iter().map(numbered).collect::<Option<_>>().ok_or_else(|| unsuited(heap))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Support {
    /// At most this many outcomes.
    Finite(u64),
    /// No end of outcomes. [`Family::outcomes`] lists at most this many, stopping where a double underflows.
    Countable(u64),
    /// The doubles between two bounds, which may be infinite.
    Interval(f64, f64),
    /// Vectors of positive doubles that sum to 1.
    Simplex,
    /// Vectors of any doubles.
    Vectors,
    /// Symmetric, positive definite matrices of this size.
    Covariances(usize),
    /// Those that have ones on the diagonal. A density is over the entries below it.
    Correlations(usize),
    /// Their lower Cholesky factors, whose rows have length 1. A density is over the entries below the diagonal.
    CorrelationFactors(usize),
    /// Something else that is not enumerated.
    Other,
}

impl Support {
    /// Whether its values are doubles, or arrays of them, that can change by any small amount.
    pub fn is_continuous(self) -> bool {
        !matches!(self, Support::Finite(_) | Support::Countable(_) | Support::Other)
    }

    /// The most outcomes that [`Family::outcomes`] lists, if the support is discrete.
    #[inline]
    pub fn count(self) -> Option<u64> {
        match self {
            Support::Finite(count) | Support::Countable(count) => Some(count),
            _ => None,
        }
    }
}

/// A family whose cells are `[name, doubles...]`. The graph uses it without a heap.
///
/// `parameters` are in the order of the constructor's arguments.
pub trait ScalarFamily: Declared {
    /// Whether the constructor accepts `parameters`.
    fn accepts(&self, parameters: &[f64]) -> bool;

    /// The same, for a family with two parameters or with only the first. They stay in registers.
    fn accepts_pair(&self, first: f64, second: f64) -> bool;

    /// `value` as the `x` of the other methods, unless it is of the wrong type.
    fn encode(&self, value: Value) -> Option<f64>;

    /// The value that the `x` of a draw stands for.
    fn decode(&self, x: f64) -> Value;

    fn draw(&self, parameters: &[f64], rng: &mut Rng) -> f64;

    /// It is NaN only if `x` is, which [`Family::log_density`] makes a fault.
    fn log_density(&self, parameters: &[f64], x: f64) -> f64;

    /// Whether any double is a value to score, and is its own `x`.
    fn takes_doubles(&self) -> bool {
        self.encode(Value::float(0.5)) == Some(0.5)
    }

    /// The least and the greatest `x` of the support, which may be infinite.
    fn bounds(&self, parameters: &[f64]) -> (f64, f64);

    /// The probabilities on either side of any `x`. They are NaN where the parameters are too large to find them.
    fn tails(&self, parameters: &[f64], x: f64) -> Tails;

    fn tail_form(&self) -> Option<TailForm>;

    /// Whether the constructor accepts the parameters of all `rows` rows.
    fn accepts_each(&self, parameters: &[Column], rows: usize) -> bool;

    /// Fills `draws`, one for each row.
    fn draw_each(&self, parameters: &[Column], rng: &mut Rng, draws: &mut [f64]);

    /// Fills `log_densities`, one for each row.
    fn score_each(&self, parameters: &[Column], x: Column, log_densities: &mut [f64]);

    /// Fills `partials` with a partial derivative of each row's log density, or NaN where there is none.
    fn partial_each(&self, parameters: &[Column], x: Column, by: Variable, partials: &mut [f64]);
}

/// The log of the least probability that a double can hold.
pub const UNDERFLOW: f64 = -745.2;

/// The fault of scoring `value` under a family that needs `wanted`, as in "a number".
#[cold]
pub(super) fn unscorable(family: &dyn Family, heap: &Heap, wanted: &str, value: Value) -> Fault {
    if let Some(fault) = value.stray_fault() {
        return fault;
    }
    let fault = heap.wrong(wanted, value).reworded(|needs| format!("scoring under `{}` {needs}", family.name()));
    if value.is_nil() {
        fault.help("to skip a missing reading y, write (when (some? y) (observe dist y))")
    } else {
        fault
    }
}

/// Fails if `value` is a number of a kind or a size that `dist` never gives, with a help that says what it does give.
#[cold]
pub fn check_support(heap: &mut Heap, dist: Value, value: Value) -> Result<()> {
    let (family, Some(x)) = (super::family_of(dist), heap.number(value)) else { return Ok(()) };
    let has_indices = family.weighs_indices() || family.composite().is_some_and(|kind| kind != Composite::Mixture);
    let (is_whole, least, greatest) = match (family.support(heap, dist), family.scalar()) {
        (Support::Interval(least, greatest), _) => (false, least, greatest),
        (Support::Finite(count), None) if has_indices => (true, 0.0, count as f64 - 1.0),
        (_, Some(scalar)) => {
            let (least, greatest) =
                scalar.bounds(&Vec::from_iter(heap.cells(dist)[1..].iter().copied().map(number_in)));
            (true, least, greatest)
        }
        _ => return Ok(()),
    };
    if (least..=greatest).contains(&x) && (!is_whole || x.fract() == 0.0) {
        return Ok(());
    }
    let kind = if is_whole { "whole numbers" } else { "numbers" };
    let end = if greatest.is_finite() { format!("to {greatest}") } else { "up".into() };
    let counting = if has_indices && x == greatest + 1.0 { "; use `dec` on categories that count from 1" } else { "" };
    let help = format!("this `{}` gives only {kind} from {least} {end}{counting}", family.name());
    Err(Fault::of_kind(FaultKind::Impossible, "the value is outside the support").help(help))
}

/// The fault of observing a `value` that fails [`Family::could_observe`].
#[cold]
pub fn unobservable(family: &dyn Family, heap: &Heap, value: Value) -> Fault {
    if family.could_observe(Value::TRUE) {
        let fault = unscorable(family, heap, "true or false", value);
        return if value.is_number() { fault.help("`bernoulli` gives 1 or 0") } else { fault };
    }
    let fault = unscorable(family, heap, "1 or 0", value);
    if value.as_bool().is_some() { fault.help("`flip` gives true or false") } else { fault }
}

/// `value` as a matrix of this `size` to score under `family`.
pub(super) fn scored_matrix(family: &dyn Family, heap: &mut Heap, value: Value, size: usize) -> Result<DMatrix<f64>> {
    match read_matrix(heap, value) {
        Ok(matrix) if matrix.shape() == (size, size) && !matrix.iter().any(|entry| entry.is_nan()) => Ok(matrix),
        Err(fault) if fault.kind != FaultKind::Program => Err(fault),
        _ => Err(unscorable(family, heap, &format!("a {size} by {size} matrix"), value)),
    }
}

/// `value` as a number to score under `family`.
#[inline(always)]
pub(super) fn scored_number(family: &dyn Family, heap: &Heap, value: Value) -> Result<f64> {
    heap.number(value).filter(|x| !x.is_nan()).ok_or_else(|| unscorable(family, heap, "a number", value))
}

/// `value` as a vector of `count` numbers to score under `family`.
pub(super) fn scored_numbers(family: &dyn Family, heap: &mut Heap, value: Value, count: usize) -> Result<Numbers> {
    let mut numbers = Numbers::new();
    let mut add = |heap: &Heap, items: &[Value]| {
        items.iter().for_each(|&item| numbers.push(heap.number(item).unwrap_or(f64::NAN)));
    };
    if value.is(Tag::Vector) {
        add(heap, heap.cells(value));
    } else if value.is_sequential() {
        let items = heap.items(value)?;
        add(heap, &items);
    }
    if numbers.len() != count || numbers.iter().any(|x| x.is_nan()) {
        return Err(unscorable(family, heap, &format!("a vector of {count} numbers"), value));
    }
    Ok(numbers)
}
