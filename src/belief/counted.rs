//! Beta, gamma and Dirichlet draws, and the evidence that adds to their counts.

use smallvec::SmallVec;

use super::conjugates::{Conjugates, Kind, Scaled};
use super::gaussian::{GREATEST_SD, LEAST_SD};
use super::{Beliefs, Unknown, replace};
use crate::answer::Conjugate;
use crate::dist::arrays::{Numbers, read_numbers};
use crate::dist::{self, DECLARATIONS, Family, Likelihood, Prior, Support};
use crate::math::ln;
use crate::value::{Heap, Items, Value};

/// The most outcomes that a draw of several trials may have, for its predictive distribution to be listed.
const MOST_OUTCOMES: u64 = 1 << 12;

/// The variable that a distribution's parameter is.
#[derive(Default)]
struct Parameter {
    variable: u32,
    /// Of shares, the one that each outcome has: success and failure, or each of the weights in turn.
    shares: SmallVec<[u32; 16]>,
    /// Of a rate, its multiple.
    scale: f64,
}

/// The weights of a sequence or a map of `[value weight]` pairs, and the values.
fn read_pairs(heap: &mut Heap, pairs: Value) -> Option<(Items, Items)> {
    let (mut values, mut weights) = (Items::new(), Items::new());
    let sorted =
        if pairs.is_map() { heap.as_sorted(pairs) } else { Some(pairs).filter(|pairs| pairs.is_sequential())? };
    for pair in heap.items(sorted).ok()? {
        (pair.is_sequential() && heap.length(pair) == Some(2)).then_some(())?;
        let mut parts = heap.walk(pair);
        values.push(parts.next().filter(|&value| !heap.holds_symbolic(value))?);
        weights.push(parts.next()?);
    }
    Some((values, weights))
}

impl Beliefs {
    pub(super) fn delay_counted(&mut self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let is_ordinary = |numbers: &[f64]| numbers.iter().all(|number| (LEAST_SD..GREATEST_SD).contains(number));
        let (family, drawn) = match dist::family_of(dist).prior(heap, dist)? {
            Prior::Beta { shapes, range: [low, high] } if is_ordinary(&shapes) && is_ordinary(&[high - low]) => {
                let variable = self.conjugates.add(Kind::Shares, shapes);
                let scaled = Scaled { variable, index: 0, shift: low, scale: high - low };
                (Conjugate::Beta, self.name(Unknown::Conjugate(scaled)))
            }
            Prior::Gamma { shape, rate } if is_ordinary(&[shape, rate, shape / rate]) => {
                let variable = self.conjugates.add(Kind::Rate, [shape, rate]);
                (Conjugate::Gamma, self.name(Unknown::Conjugate(Scaled::plain(variable, 0))))
            }
            Prior::Dirichlet(alphas) if alphas.len() > 1 && is_ordinary(&alphas) => {
                let variable = self.conjugates.add(Kind::Shares, alphas.iter().copied());
                let share = |index| self.name(Unknown::Conjugate(Scaled::plain(variable, index)));
                let shares: Items = (0..alphas.len()).map(share).collect();
                (Conjugate::Dirichlet, heap.vector(&shares))
            }
            _ => return None,
        };
        self.record.families[family as usize] = true;
        Some(drawn)
    }

    /// The variable and the index of the share that `number` is. One less a share of two is the other.
    fn share(&self, number: Value) -> Option<(u32, u32)> {
        let Unknown::Conjugate(Scaled { variable, index, shift, scale }) = self.unknown(number)? else { return None };
        match (self.conjugates.kind(variable), shift, scale) {
            (Kind::Shares, 0.0, 1.0) => Some((variable, index)),
            (Kind::Shares, 1.0, -1.0) if self.conjugates.scalars(variable) == 2 => Some((variable, 1 - index)),
            _ => None,
        }
    }

    /// The variable whose shares `weights` are, each once.
    fn weights(&self, weights: &[Value]) -> Option<Parameter> {
        let (variable, _) = self.share(*weights.first()?)?;
        (weights.len() == self.conjugates.scalars(variable)).then_some(())?;
        let mut is_seen = SmallVec::<[bool; 32]>::from_elem(false, weights.len());
        let index = |&weight: &Value| {
            let (_, index) = self.share(weight).filter(|share| share.0 == variable)?;
            (!std::mem::replace(&mut is_seen[index as usize], true)).then_some(index)
        };
        Some(Parameter { variable, shares: weights.iter().map(index).collect::<Option<_>>()?, scale: 1.0 })
    }

    /// The conjugate parameter among a distribution's `arguments`.
    fn parameter(&self, heap: &mut Heap, likelihood: Likelihood, arguments: &[Value]) -> Option<Parameter> {
        let place = match likelihood {
            Likelihood::Chance { parameter, .. }
            | Likelihood::Rate { parameter, .. }
            | Likelihood::Tally { parameter } => parameter,
            _ => 0,
        };
        let is_known = |(index, &argument): (usize, &Value)| index == place || !heap.holds_symbolic(argument);
        arguments.iter().enumerate().all(is_known).then_some(())?;
        let given = arguments[place];
        match likelihood {
            Likelihood::Trial | Likelihood::Chance { .. } => {
                let (variable, index) = self.share(given).filter(|share| self.conjugates.scalars(share.0) == 2)?;
                Some(Parameter { variable, shares: SmallVec::from_slice(&[index, 1 - index]), scale: 1.0 })
            }
            Likelihood::Rate { .. } => {
                let Unknown::Conjugate(Scaled { variable, shift, scale, .. }) = self.unknown(given)? else {
                    return None;
                };
                let is_multiple = self.conjugates.kind(variable) == Kind::Rate && shift == 0.0 && scale > 0.0;
                is_multiple.then(|| Parameter { variable, scale, ..Parameter::default() })
            }
            Likelihood::Index | Likelihood::Tally { .. } if given.is_sequential() => {
                self.weights(&heap.items(given).ok()?)
            }
            Likelihood::Choice => {
                let (values, weights) = read_pairs(heap, given)?;
                // A value that came twice would have a sum of shares.
                (given.is_map() || heap.set(&values).entry_count() == values.len()).then_some(())?;
                self.weights(&weights)
            }
            _ => None,
        }
    }

    /// Checks that the constructor takes `arguments`, and that one of them is a variable which it is conjugate to.
    pub(super) fn check_counted(
        &mut self,
        heap: &mut Heap,
        family: &dyn Family,
        likelihood: Likelihood,
        arguments: &[Value],
    ) -> Option<()> {
        self.parameter(heap, likelihood, arguments)?;
        if arguments.len() > 1 {
            let typical: Items = arguments.iter().map(|&argument| self.at_means(heap, argument)).collect();
            (DECLARATIONS[family.number()].build)(heap, &typical).ok()?;
        }
        Some(())
    }

    /// `value` with each symbolic number at its mean.
    fn at_means(&self, heap: &mut Heap, value: Value) -> Value {
        replace(heap, value, &mut |unknown| match self.unknowns[unknown as usize] {
            Unknown::Gaussian(form) => Value::float(self.gaussian.mean(form)),
            Unknown::Conjugate(scaled) => Value::float(self.scaled_mean(scaled)),
        })
    }

    /// The distribution of a draw from `dist`, with its parameter summed out, if the outcomes can be listed.
    pub(super) fn predictive(&mut self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let (family, typical) = (dist::family_of(dist), self.at_means(heap, dist));
        match (family.likelihood()?, dist::family_of(typical).support(heap, typical)) {
            (Likelihood::Trial | Likelihood::Index | Likelihood::Choice, _) => Some(typical),
            (Likelihood::Chance { .. } | Likelihood::Tally { .. }, Support::Finite(..=MOST_OUTCOMES)) => {
                let mut outcomes = Vec::new();
                family.outcomes(heap, typical, &mut outcomes);
                for outcome in &mut outcomes {
                    let (variable, before) = self.count(heap, dist, outcome.value)?;
                    let log_probability = self.log_predictive(heap, dist, outcome.value, variable, &before);
                    self.conjugates.update(variable, |numbers| numbers.copy_from_slice(&before));
                    outcome.log_probability = log_probability?;
                }
                dist::choice_among(heap, &outcomes).ok()
            }
            _ => None,
        }
    }

    pub(super) fn observe_counted(&mut self, heap: &mut Heap, dist: Value, value: Value) -> Option<f64> {
        let (family, typical) = (dist::family_of(dist), self.at_means(heap, dist));
        // No value of the parameter makes possible what its mean does not.
        if family.log_density(heap, typical, value).ok().filter(|_| family.could_observe(value))? == f64::NEG_INFINITY {
            return self.is_interior(heap, dist).then_some(f64::NEG_INFINITY);
        }
        let (variable, before) = self.count(heap, dist, value)?;
        let log_density = self.log_predictive(heap, dist, value, variable, &before);
        if log_density.is_none() {
            self.conjugates.update(variable, |numbers| numbers.copy_from_slice(&before));
        }
        log_density
    }

    /// Whether no chance in `dist` has a mean that rounds to 1.
    fn is_interior(&self, heap: &Heap, dist: Value) -> bool {
        let is_certain = |(variable, index): (u32, u32)| self.conjugates.mean(variable, index as usize) == 1.0;
        !heap.cells(dist).iter().filter_map(|&cell| self.share(cell)).any(is_certain)
    }

    /// Adds the counts of a possible `value` of `dist`. Gives the variable, and the numbers that it had.
    pub(super) fn count(&mut self, heap: &mut Heap, dist: Value, value: Value) -> Option<(u32, Numbers)> {
        let family = dist::family_of(dist);
        let (likelihood, arguments) =
            (family.likelihood()?, SmallVec::<[Value; 3]>::from_slice(&heap.cells(dist)[1..]));
        let Parameter { variable, shares, scale } = self.parameter(heap, likelihood, &arguments)?;
        let parameters = [0, 1, 2].map(|index| arguments.get(index).and_then(|&cell| heap.number(cell)).unwrap_or(0.0));
        let one_of = |index: usize| Numbers::from_iter((0..shares.len()).map(|other| f64::from(other == index)));
        let added = match likelihood {
            Likelihood::Trial => one_of(usize::from(family.scalar()?.encode(value)? == 0.0)),
            Likelihood::Chance { counts, .. } => Numbers::from_slice(&counts(parameters, heap.number(value)?)),
            Likelihood::Rate { counts, .. } => {
                let [events, exposure] = counts(parameters, heap.number(value)?);
                Numbers::from_slice(&[events, exposure * scale])
            }
            Likelihood::Index => one_of(heap.number(value)? as usize),
            Likelihood::Choice => {
                let (values, _) = read_pairs(heap, arguments[0])?;
                one_of(values.iter().position(|&own| heap.equal(own, value))?)
            }
            Likelihood::Tally { .. } => read_numbers(heap, value).ok()?,
            Likelihood::Gaussian(_) => return None,
        };
        let before = Numbers::from_slice(self.conjugates.numbers(variable));
        self.record.work += 8 * before.len() as u64;
        self.conjugates.update(variable, |numbers| {
            for (place, count) in added.iter().enumerate() {
                numbers[shares.get(place).map_or(place, |&share| share as usize)] += count;
            }
        });
        Some((variable, before))
    }

    /// The log density of the `value` that has just been counted, given the numbers that the variable had `before`.
    ///
    /// At any point, it is the likelihood times the prior over the posterior. The posterior's mean loses the fewest digits.
    fn log_predictive(&self, heap: &mut Heap, dist: Value, value: Value, variable: u32, before: &[f64]) -> Option<f64> {
        let (family, after) = (dist::family_of(dist), self.conjugates.numbers(variable));
        if matches!(family.likelihood()?, Likelihood::Trial | Likelihood::Index | Likelihood::Choice) {
            let counted = before.iter().zip(after).position(|(before, after)| before != after)?;
            return Some(ln(before[counted] / before.iter().sum::<f64>()));
        }
        let scalars = 0..self.conjugates.scalars(variable);
        let point: Numbers = scalars.map(|index| self.conjugates.mean(variable, index)).collect();
        let density = |numbers| Conjugates::log_density(self.conjugates.kind(variable), numbers, &point);
        let typical = self.at_means(heap, dist);
        Some(family.log_density(heap, typical, value).ok()? + density(before) - density(after))
            .filter(|log| log.is_finite())
    }
}
