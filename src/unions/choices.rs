//! Draws and densities, for distributions that differ among the runs.

use super::nodes::{Kind, Part, Parts};
use super::{Attempt, GiveUp, Mask, Unions};
use crate::dist::{self, Family, Listed, Support};
use crate::library::{self, Builtin, Expansion, Operator};
use crate::math::{Scaled, Standard, ln, log_ratio};
use crate::value::{Tag, Value};

/// Weights below this cannot sum to more than a double holds.
const GREATEST_WEIGHT: f64 = 1e290;

/// One of the values that a choice is among.
struct Alternative {
    /// The runs in which it has a weight above 0.
    guard: Mask,
    value: Value,
    /// Its weights there, as doubles.
    weights: Parts,
}

/// What the runs have as their first outcome, or as their second and so on. It becomes one branch.
#[derive(Default)]
struct Column {
    values: Parts,
    log_weights: Parts,
}

impl Unions<'_, '_> {
    /// A call of a constructor, if it makes a choice among given values. To list its cases would be to list the states.
    pub(super) fn choice(
        &mut self,
        constructor: &Builtin,
        family: &dyn Family,
        arguments: &[Value],
    ) -> Attempt<Option<Value>> {
        let (Some(_), &[given]) = (family.listed(), arguments) else { return Ok(None) };
        if self.nodes.is_union(given) {
            return Ok(None);
        }
        let choice = self.nodes.add(Kind::Choice(library::number_of(constructor).ok_or(GiveUp)?), &[Part::sure(given)]);
        let guards: Vec<Mask> = self.alternatives(choice)?.iter().map(|alternative| alternative.guard).collect();
        let has_none = !self.masks.any(&guards);
        if self.takes(has_none) { Err(GiveUp) } else { Ok(Some(choice)) }
    }

    fn listed(&self, dist: Value) -> Option<Listed> {
        let Kind::Choice(constructor) = self.nodes.kind(dist)? else { return None };
        let Expansion::Constructor(family) = library::registry()[constructor].expansion else { return None };
        family.listed()
    }

    fn alternatives(&mut self, choice: Value) -> Attempt<Vec<Alternative>> {
        let (listed, given) = (self.listed(choice).ok_or(GiveUp)?, self.nodes.parts(choice)[0].value);
        let is_map = given.is_map() || self.nodes.kind(given).is_some_and(Kind::is_map);
        let items = match listed {
            Listed::Only => vec![Part::sure(given)],
            // The order of a map's entries means nothing to their distribution.
            Listed::Pairs if is_map => self.operate(Operator::Listable, &[given]).and_then(|map| self.items(map))?,
            Listed::Weights if is_map || self.table_kind(given).is_some() => return Err(GiveUp),
            Listed::Weights => self.items(given).and_then(|items| self.compact(&items))?,
            Listed::Pairs | Listed::Items => self.items(given)?,
        };
        let mut alternatives = Vec::with_capacity(items.len());
        for (index, item) in items.into_iter().enumerate() {
            let alternative = self.within(item.guard, |unions| {
                let [value, weight] = match listed {
                    Listed::Pairs => unions.pair(item.value)?,
                    Listed::Weights => [Value::int(index as i64), item.value],
                    Listed::Items | Listed::Only => [item.value, Value::int(1)],
                };
                unions.alternative(item.guard, value, weight)
            })?;
            alternatives.extend(alternative);
        }
        Ok(alternatives)
    }

    fn pair(&mut self, pair: Value) -> Attempt<[Value; 2]> {
        if let Some(&[value, weight]) = self.heap().flat_items(pair).filter(|_| pair.is_sequential()) {
            return Ok([value, weight]);
        }
        let is_sequence =
            |unions: &Self, own: Value| own.is_sequential() || unions.nodes.kind(own).is_some_and(Kind::is_sequence);
        let are_sequences = self.live_cases(pair).iter().all(|case| is_sequence(self, case.value));
        let count = self.operate(Operator::Count, &[pair])?;
        if !are_sequences || self.live_cases(count).iter().any(|case| case.value.as_int() != Some(2)) {
            return Err(GiveUp);
        }
        Ok([self.operate(Operator::First, &[pair])?, self.operate(Operator::Second, &[pair])?])
    }

    fn alternative(&mut self, guard: Mask, value: Value, weight: Value) -> Attempt<Alternative> {
        self.spend(40)?;
        let (mut weights, mut weightless) = (Parts::new(), Parts::new());
        for case in self.live_cases(weight) {
            match self.heap().number(case.value) {
                Some(0.0) => weightless.push(case),
                Some(weight @ 0.0..GREATEST_WEIGHT) => weights.push(Part::new(case.guard, Value::float(weight))),
                _ => return Err(GiveUp),
            }
        }
        let weightless = self.any_guard(&weightless);
        if self.is_unforced(value) {
            return Err(GiveUp);
        }
        Ok(Alternative { guard: self.masks.and(guard, !weightless), value, weights })
    }

    /// Whether `dist` is a built-in distribution in every run.
    pub(super) fn is_built_in(&mut self, dist: Value) -> bool {
        self.live_cases(dist).iter().all(|case| case.value.is(Tag::Dist) || self.listed(case.value).is_some())
    }

    /// Whether the outcomes of `dist` cannot be listed in some run.
    pub(super) fn is_continuous(&mut self, dist: Value) -> bool {
        let (cases, heap) = (self.live_cases(dist), self.heap());
        let support = |dist: Value| Some(dist::family(dist)?.support(heap, dist));
        cases.iter().filter_map(|case| support(case.value)).any(|support| support.count().is_none())
    }

    /// The one value of `dist`, if it plainly has no other.
    pub(super) fn certain_value(&mut self, dist: Value) -> Option<Value> {
        if self.listed(dist) == Some(Listed::Only) {
            return Some(self.nodes.parts(dist)[0].value);
        }
        let family = dist::family(dist).filter(|family| family.support(self.heap(), dist) == Support::Finite(1))?;
        let mut outcomes = Vec::new();
        family.outcomes(self.heap_mut(), dist, &mut outcomes);
        outcomes.first().map(|only| only.value)
    }

    /// Gives the runs of the path, which are all in the root, a branch for each outcome.
    pub(super) fn draw(&mut self, dist: Value) -> Attempt<Value> {
        let mut columns = Vec::new();
        for case in self.nodes.cases(dist) {
            self.within(case.guard, |unions| match case.value.is_symbolic() {
                true => unions.add_alternatives(case, &mut columns),
                false => unions.add_outcomes(case, &mut columns),
            })?;
        }
        let drawing = self.masks.leave_root(self.path);
        let (mut values, mut log_weights) = (Parts::new(), Parts::new());
        for column in columns {
            let offered = self.any_guard(&column.values);
            let states = self.masks.bitsets.and(drawing, self.masks.common(offered));
            if states != super::Bits::NONE {
                let branch = self.masks.add_branch(states);
                values.push(Part::new(branch, self.select(&column.values)?));
                log_weights.push(Part::new(branch, self.select(&column.log_weights)?));
            }
        }
        let (value, log_weight) = (self.select(&values)?, self.select(&log_weights)?);
        self.weigh(log_weight)?;
        if self.terms.keeps_draws {
            let drawn = self.either(self.path, value, Value::NIL)?;
            self.drawn.push(drawn);
        }
        Ok(value)
    }

    fn add_outcomes(&mut self, dist: Part, columns: &mut Vec<Column>) -> Attempt<()> {
        let family = dist::family(dist.value).ok_or(GiveUp)?;
        let Support::Finite(count) = family.support(self.heap(), dist.value) else { return Err(GiveUp) };
        self.spend((count as usize).saturating_mul(60))?;
        let mut outcomes = Vec::new();
        family.outcomes(self.heap_mut(), dist.value, &mut outcomes);
        columns.resize_with(columns.len().max(outcomes.len()), Column::default);
        for (column, outcome) in columns.iter_mut().zip(outcomes) {
            column.values.push(Part::new(dist.guard, outcome.value));
            column.log_weights.push(Part::new(dist.guard, Value::float(outcome.log_probability)));
        }
        Ok(())
    }

    /// Each state has its own total of the weights, by which its weight is divided here.
    fn add_alternatives(&mut self, choice: Part, columns: &mut Vec<Column>) -> Attempt<()> {
        let alternatives = self.alternatives(choice.value)?;
        columns.resize_with(columns.len().max(alternatives.len()), Column::default);
        let drawing = self.masks.bitsets.and(self.masks.common(self.path), self.masks.alive()[0]);
        let mut totals = vec![0.0; self.weights.of_states.len()];
        for (column, alternative) in columns.iter_mut().zip(alternatives) {
            let guard = self.masks.and(choice.guard, alternative.guard);
            let offered = self.masks.bitsets.and(drawing, self.masks.common(guard));
            let mut log_weights = alternative.weights.clone();
            for case in &mut log_weights {
                let weight = case.value.as_float().ok_or(GiveUp)?;
                let states =
                    if alternative.weights.len() == 1 { super::Bits::ALL } else { self.masks.common(case.guard) };
                self.masks.bitsets.for_each(offered, states, |state| totals[state] += weight);
                case.value = Value::float(ln(weight));
            }
            self.spend(self.masks.bitsets.width() * (16 + log_weights.len()))?;
            column.values.push(Part::new(guard, alternative.value));
            column.log_weights.push(Part::new(guard, self.select(&log_weights)?));
        }
        let weights = &mut self.weights.of_states;
        self.masks
            .bitsets
            .for_each(drawing, drawing, |state| weights[state] = weights[state] / Scaled::of(totals[state]));
        Ok(())
    }

    /// The log of the mass or density of `dist` at `seen`.
    pub(super) fn log_density(&mut self, dist: Value, seen: Value) -> Attempt<Value> {
        self.by_case(&self.nodes.cases(dist), |unions, dist| {
            let is_by_equality = unions.listed(dist).is_some_and(|listed| listed != Listed::Weights);
            if is_by_equality && unions.is_plainly_comparable(seen) {
                return unions.log_share(dist, seen);
            }
            let only = dist::family(dist).filter(|family| family.listed() == Some(Listed::Only));
            if only.is_some() && unions.is_plainly_comparable(seen) {
                let equal = unions.equal(unions.heap().cells(dist)[1], seen)?;
                return unions.either(equal, Value::float(0.0), Value::float(f64::NEG_INFINITY));
            }
            let (dists, values) = (unions.surfaces(dist)?, unions.concrete_cases(seen)?);
            unions.by_case(&dists, |unions, dist| {
                let family = dist::family(dist).ok_or(GiveUp)?;
                unions.by_case(&values, |unions, value| {
                    unions.spend(60)?;
                    if !family.could_observe(value) {
                        return Err(GiveUp);
                    }
                    Ok(Value::float(family.log_density(unions.heap_mut(), dist, value)?))
                })
            })
        })
    }

    /// The log of the share of a choice's weight that lies on values equal to `seen`.
    fn log_share(&mut self, choice: Value, seen: Value) -> Attempt<Value> {
        let nothing = Value::float(0.0);
        let (mut matching, mut total) = (nothing, nothing);
        for alternative in self.alternatives(choice)? {
            let (weight, equal) = (self.select(&alternative.weights)?, self.equal(alternative.value, seen)?);
            let equal = self.masks.and(equal, alternative.guard);
            for (sum, guard) in [(&mut matching, equal), (&mut total, alternative.guard)] {
                let term = self.either(guard, weight, nothing)?;
                *sum = self.operate(Operator::Add, &[*sum, term])?;
            }
        }
        self.by_case(&self.nodes.cases(matching), |unions, matching| {
            unions.by_case(&unions.nodes.cases(total), |_, total| {
                let (matching, total) = matching.as_float().zip(total.as_float()).ok_or(GiveUp)?;
                Ok(Value::float(if matching == 0.0 {
                    f64::NEG_INFINITY
                } else {
                    log_ratio::<Standard>(matching, total)
                }))
            })
        })
    }
}
