//! A finite mixture of built-in distributions. Its cells are `[name, weights, components]`.

use smallvec::SmallVec;

use super::arrays::{Numbers, read_numbers, read_sequence, vector_value};
use super::declare::{Declared, families, number_in};
use super::domain::Domain;
use super::family::Composite;
use super::proportions::read_entries;
use super::{Family, Outcome, Support, Variable, family, family_of, merge_equal, samplers};
use crate::fault::{Fault, Result};
use crate::math::{exp, ln, log_sum_exp};
use crate::random::Rng;
use crate::value::{Heap, Value};

families! {
    /// A draw from one of `components`, which is picked by `weights`. The choice is summed out of the density. The
    /// weights need not sum to 1, and the components are built-in distributions that are all discrete or all continuous.
    #[example("(mean (mixture [3 1] [(normal 0 1) (normal 8 2)]))" => "2.0")]
    #[example("(probabilities (mixture [1 1] [(dirac 0) (bernoulli 0.5)]))" => "{0 0.75, 1 0.25}")]
    Mixture "mixture"(weights, components)
}

/// A component, with its probability.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub share: f64,
    pub dist: Value,
}

type Parts = SmallVec<[Part; 8]>;

fn total_weight(heap: &Heap, mixture: Value) -> f64 {
    heap.walk(heap.cells(mixture)[1]).map(number_in).sum()
}

fn all_parts(heap: &Heap, mixture: Value) -> impl Iterator<Item = Part> {
    let (cells, total) = (heap.cells(mixture), total_weight(heap, mixture));
    heap.walk(cells[1])
        .zip(heap.walk(cells[2]))
        .map(move |(weight, dist)| Part { share: number_in(weight) / total, dist })
}

/// Those that have any weight.
pub(super) fn parts(heap: &Heap, mixture: Value) -> Parts {
    all_parts(heap, mixture).filter(|part| part.share > 0.0).collect()
}

/// The least support that holds both, if they are of one kind.
fn union(one: Support, other: Support) -> Option<Support> {
    match (one, other) {
        (Support::Finite(a), Support::Finite(b)) => Some(Support::Finite(a.saturating_add(b))),
        (Support::Interval(a, b), Support::Interval(c, d)) => Some(Support::Interval(a.min(c), b.max(d))),
        _ if one.count().is_some() => Some(Support::Countable(one.count()?.saturating_add(other.count()?))),
        _ => Some(one).filter(|_| one == other),
    }
}

fn support_of(heap: &Heap, components: Value) -> Option<Support> {
    let mut supports = heap.walk(components).map(|dist| family_of(dist).support(heap, dist));
    let first = supports.next()?;
    supports.try_fold(first, union)
}

/// The log of the sum over the parts of their share times the exponential of `score`.
fn log_sum(heap: &mut Heap, mixture: Value, score: impl Fn(&mut Heap, Value) -> Result<f64>) -> Result<f64> {
    let terms = parts(heap, mixture).into_iter().map(|part| Ok(ln(part.share) + score(heap, part.dist)?));
    Ok(log_sum_exp(&terms.collect::<Result<Numbers>>()?))
}

fn numbers_of(heap: &mut Heap, value: Value) -> Option<Numbers> {
    value.as_float().map(|number| Numbers::from_slice(&[number])).or_else(|| read_numbers(heap, value).ok())
}

/// The sum over `parts` of their share times a double or a vector, in its shape.
fn average(heap: &mut Heap, parts: &[Part], term: impl Fn(&mut Heap, Value) -> Option<Value>) -> Option<Value> {
    let mut sums = Numbers::new();
    let mut is_vector = false;
    for part in parts.iter().filter(|part| part.share > 0.0) {
        let term = term(heap, part.dist)?;
        let numbers = numbers_of(heap, term)?;
        is_vector = term.is_sequential();
        sums.resize(numbers.len(), 0.0);
        sums.iter_mut().zip(numbers).for_each(|(sum, number)| *sum += part.share * number);
    }
    Some(if is_vector { vector_value(heap, &sums) } else { Value::float(*sums.first()?) })
}

impl Family for Mixture {
    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let (weights, _) =
            read_entries(heap, arguments[0], Domain::NonNegative, "weight").map_err(|fault| fault.argument(0))?;
        let components =
            read_sequence(heap, arguments[1], "a vector of distributions").map_err(|fault| fault.argument(1))?;
        if let Some(&other) = components.iter().find(|&&component| family(component).is_none()) {
            let fault = heap.wrong("built-in distributions", other).argument(1);
            return Err(fault.help("to mix others, draw an index with `discrete` and pick one with `nth`"));
        }
        if components.len() != weights.len() {
            let counts = format!("{} weights and {} components", weights.len(), components.len());
            return Err(Fault::needs(format!("a weight for each component, but got {counts}")));
        }
        let cells = [vector_value(heap, &weights), heap.vector(&components)];
        if support_of(heap, cells[1]).is_none() {
            let fault = heap.wrong("components that are all discrete, or all of one continuous kind", arguments[1]);
            return Err(fault.argument(1).help("a mass and a density cannot be added: draw the choice with `flip`"));
        }
        Ok(Mixture.assemble(heap, &cells))
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        let parts = parts(heap, dist);
        let chosen = parts[samplers::index(parts.iter().map(|part| part.share), rng)].dist;
        family_of(chosen).draw(heap, chosen, rng)
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        log_sum(heap, dist, |heap, part| family_of(part).log_density(heap, part, value))
    }

    fn log_chance(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        log_sum(heap, dist, |heap, part| family_of(part).log_chance(heap, part, value))
    }

    /// There are none by the components, whose own parameters the tracer reaches through [`Composite::Mixture`].
    fn partials(&self, heap: &mut Heap, dist: Value, value: Value, by: Variable) -> Option<Value> {
        let log_density = self.log_density(heap, dist, value).ok()?;
        let mut parts: Parts = all_parts(heap, dist).collect();
        let ratio =
            |part: &Part| Some(exp(family_of(part.dist).log_density(heap, part.dist, value).ok()? - log_density));
        let ratios: Numbers = parts.iter().map(ratio).collect::<Option<_>>()?;
        match by {
            Variable::Parameter(0) => {
                let total = total_weight(heap, dist);
                Some(vector_value(heap, &ratios.iter().map(|ratio| (ratio - 1.0) / total).collect::<Numbers>()))
            }
            Variable::Parameter(_) => None,
            Variable::Point => {
                parts.iter_mut().zip(ratios).for_each(|(part, ratio)| part.share *= ratio);
                average(heap, &parts, |heap, part| family_of(part).partials(heap, part, value, by))
            }
        }
    }

    fn support(&self, heap: &Heap, dist: Value) -> Support {
        support_of(heap, heap.cells(dist)[2]).unwrap_or(Support::Other)
    }

    fn outcomes(&self, heap: &mut Heap, dist: Value, outcomes: &mut Vec<Outcome>) {
        let mut all = Vec::new();
        for part in parts(heap, dist) {
            let start = all.len();
            family_of(part.dist).outcomes(heap, part.dist, &mut all);
            all[start..].iter_mut().for_each(|outcome| outcome.log_probability += ln(part.share));
        }
        // Whoever extends an endless support looks for its ends in the first outcome and the last.
        if matches!(self.support(heap, dist), Support::Countable(_)) {
            merge_equal(heap, &mut all);
        }
        outcomes.append(&mut all);
    }

    fn mean(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let parts = parts(heap, dist);
        average(heap, &parts, |heap, part| family_of(part).mean(heap, part))
    }

    fn variance(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let mean = self.mean(heap, dist)?;
        let (centre, parts) = (numbers_of(heap, mean)?, parts(heap, dist));
        average(heap, &parts, |heap, part| {
            let (own_mean, variance) = (family_of(part).mean(heap, part)?, family_of(part).variance(heap, part)?);
            let mut moments = numbers_of(heap, variance)?;
            for ((moment, own), centre) in moments.iter_mut().zip(numbers_of(heap, own_mean)?).zip(&centre) {
                *moment += (own - centre).powi(2);
            }
            Some(if mean.is_sequential() { vector_value(heap, &moments) } else { Value::float(moments[0]) })
        })
    }

    fn composite(&self) -> Option<Composite> {
        Some(Composite::Mixture)
    }
}
