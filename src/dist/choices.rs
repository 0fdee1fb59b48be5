//! Choices among given values.
//!
//! A filter builds one of these for every state and often scores it once, so no constructor here hashes, sorts or
//! merges its values.

use rand::RngExt;

use super::arrays::vector_value;
use super::conjugacy::{Likelihood, Spread};
use super::declare::{Declared, families, hide, number_in};
use super::domain::{Domain, is_whole};
use super::family::scored_number;
use super::samplers::unit;
use super::{Family, Listed, Outcome, Support, Variable};
use crate::fault::{Fault, Result};
use crate::math::{Elementary, Standard, any_faint, exp, greatest, log_add, log_ratio, log_sum_exp};
use crate::random::Rng;
use crate::value::{Heap, Items, Tag, Value};

families! {
    /// One of any values, by their weights, which need not sum to 1. `pairs` is a map from value to weight, or a
    /// sequence of `[value weight]`, in which the weights of equal values add up.
    #[example("(probabilities (categorical {:rain 1 :sun 1}))" => "{:rain 0.5, :sun 0.5}")]
    Categorical "categorical"(pairs)

    /// As `categorical`, but each weight is given by its log, so that none underflows. `conditional` and `infer` give
    /// one where some outcome is too improbable for a double.
    #[example("(observe* (log-categorical {:rain -1000 :sun 0}) :rain)" => "-1000.0")]
    LogCategorical "log-categorical"(pairs)

    /// An index into `weights`, from 0. The weights need not sum to 1.
    #[example("(sample* (discrete [0 0 5]))" => "2")]
    Discrete "discrete"(weights)

    /// Every item of a collection alike.
    #[example("(probabilities (uniform-choice [:left :right]))" => "{:left 0.5, :right 0.5}")]
    UniformChoice "uniform-choice"(items)

    /// `value` for certain. Observing under it is a hard condition, by `=`.
    #[example("(observe* (dirac :heads) :tails)" => "##-Inf")]
    Dirac "dirac"(value)

    /// The next table in a Chinese restaurant: a key of the map `counts` by its count, or by `alpha` a new one. A new
    /// draw is the least unused integer from 0, and any unseen value scores as new.
    #[example("(probabilities (categorical-crp {0 2} 2))" => "{0 0.5, 1 0.5}")]
    NextTable "categorical-crp"(counts, alpha)

    /// A seed for a nested inference.
    Seed "%seed-dist"()
}

/// The distribution of the values of `entries`, by their weights.
pub fn categorical(heap: &mut Heap, entries: &[(Value, f64)]) -> Result<Value> {
    let pairs = pairs_value(heap, entries)?;
    Categorical::build(heap, &[pairs])
}

/// The distribution of `outcomes`, which are all possible, and whose probabilities need not sum to 1. It keeps their
/// logs if it must.
pub fn choice_among(heap: &mut Heap, outcomes: &[Outcome]) -> Result<Value> {
    let logs: Vec<f64> = outcomes.iter().map(|outcome| outcome.log_probability).collect();
    let log_total = log_sum_exp(&logs);
    let entries = outcomes.iter().map(|outcome| (outcome.value, outcome.log_probability - log_total));
    if any_faint(logs.into_iter()) {
        let pairs = pairs_value(heap, &entries.collect::<Vec<_>>())?;
        return LogCategorical::build(heap, &[pairs]);
    }
    categorical(heap, &entries.map(|(value, log)| (value, exp(log))).collect::<Vec<_>>())
}

fn pairs_value(heap: &mut Heap, entries: &[(Value, f64)]) -> Result<Value> {
    heap.reserve(entries.len() * 7)?;
    let mut pairs = Items::new();
    entries.iter().for_each(|&(value, weight)| pairs.push(heap.vector(&[value, Value::float(weight)])));
    Ok(heap.vector(&pairs))
}

/// Builds `[name, collection, rows...]`, where each item of the collection gives a row of its weight, the running
/// total and perhaps a value. `read` gives an item's weight and that value.
#[inline(always)]
fn tabulate(
    family: &impl Family,
    heap: &mut Heap,
    collection: Value,
    read: impl Fn(&mut Heap, Value) -> Result<(Value, Option<Value>)>,
) -> Result<Value> {
    // The order of a map's entries means nothing to their distribution.
    let items = if collection.is_map() { heap.as_sorted(collection) } else { collection };
    let mut left = heap.sequence(items)?;
    heap.reserve(heap.length(left).ok_or_else(|| heap.uncounted(left))?.saturating_mul(3))?;
    let start = family.open(heap, &[collection]);
    let mut total = 0.0;
    while let Some((item, rest)) = match left.is(Tag::List) {
        true => heap.cells(left).get(left.extra()).map(|&item| (item, left.list_rest())),
        false => heap.split(left)?,
    } {
        let (weight, value) = read(heap, item)?;
        let weight = Domain::NonNegative.read(heap, weight, "weight")?;
        total += weight;
        heap.push(hide(weight));
        heap.push(hide(total));
        if let Some(value) = value {
            heap.push(value);
        }
        left = rest;
    }
    match total {
        0.0 => Err(heap.wrong("a weight above 0", collection)),
        f64::INFINITY => Err(heap.wrong("weights with a finite sum", collection)),
        _ => Ok(family.close(heap, start)),
    }
}

/// The rows that [`tabulate`] made.
struct Table<'a, const WIDTH: usize>(&'a [[Value; WIDTH]]);

impl<'a, const WIDTH: usize> Table<'a, WIDTH> {
    #[inline(always)]
    fn of(heap: &'a Heap, dist: Value) -> Self {
        Table(heap.cells(dist)[2..].as_chunks().0)
    }

    #[inline(always)]
    fn total(&self) -> f64 {
        number_in(self.0[self.0.len() - 1][1])
    }

    #[inline(always)]
    fn weight(row: &[Value; WIDTH]) -> f64 {
        number_in(row[0])
    }

    /// The index of a row, which never has weight 0.
    #[inline]
    fn draw(&self, rng: &mut Rng) -> usize {
        let target = Some(unit(rng) * self.total()).filter(|&target| target < self.total());
        let target = target.unwrap_or_else(|| self.total().next_down());
        let is_passed = |row: &[Value; WIDTH]| number_in(row[1]) <= target;
        match self.0 {
            [_] => 0,
            [first, _] => usize::from(is_passed(first)),
            [first, second, _] => usize::from(is_passed(first)) + usize::from(is_passed(second)),
            rows => rows.partition_point(is_passed),
        }
    }

    fn list(&self, outcomes: &mut Vec<Outcome>, value: impl Fn(usize) -> Value) {
        let mut last = (0.0, f64::NEG_INFINITY);
        for (index, weight) in self.0.iter().map(Self::weight).enumerate().filter(|&(_, weight)| weight > 0.0) {
            // Equal weights often come in runs.
            if weight != last.0 {
                last = (weight, log_share::<Standard>(weight, self.total()));
            }
            outcomes.push(Outcome { value: value(index), log_probability: last.1 });
        }
    }
}

#[inline(always)]
fn log_share<M: Elementary>(weight: f64, total: f64) -> f64 {
    match weight {
        0.0 => f64::NEG_INFINITY,
        _ if weight == total => 0.0,
        _ => log_ratio::<M>(weight, total),
    }
}

/// `value`, unless it must be forced before it is compared.
#[inline(always)]
fn comparable(heap: &Heap, value: Value) -> Result<Value> {
    if value.is_seq() && heap.length(value).is_none() { Err(heap.uncounted(value)) } else { Ok(value) }
}

/// Fails if `value` is none of `outcomes` only for how a file has spelt it.
#[inline(always)]
fn check_spelling(heap: &Heap, mut outcomes: impl Iterator<Item = Value>, value: Value) -> Result<()> {
    if value.is_marked() { outcomes.try_for_each(|outcome| heap.check_unequal(outcome, value)) } else { Ok(()) }
}

#[inline(never)]
fn unusual_pair(heap: &Heap, pair: Value) -> Result<[Value; 2]> {
    let mut items = heap.walk(comparable(heap, pair)?);
    match heap.length(pair) {
        Some(2) => Ok([(); 2].map(|()| items.next().unwrap_or_default())),
        _ if pair.is_number() => {
            Err(heap.wrong("[value weight] pairs", pair).help("for an index into weights, use `discrete`"))
        }
        _ => Err(heap.wrong("[value weight] pairs", pair)),
    }
}

/// The pair `[nil partial]` for each row of a table of values, from its first number and whether it has `value`.
fn partials_by_weights(
    heap: &mut Heap,
    dist: Value,
    value: Value,
    by: Variable,
    partial: impl Fn(f64, bool) -> f64,
) -> Option<Value> {
    if by == Variable::Point {
        return None;
    }
    let rows = Table::<3>::of(heap, dist).0.iter();
    let pairs: Vec<_> = rows.map(|row| (Value::NIL, partial(number_in(row[0]), heap.equal(row[2], value)))).collect();
    pairs_value(heap, &pairs).ok()
}

fn first_argument(fault: Fault) -> Fault {
    fault.argument(0)
}

impl Family for Categorical {
    fn listed(&self) -> Option<Listed> {
        Some(Listed::Pairs)
    }

    fn likelihood(&self) -> Option<Likelihood> {
        Some(Likelihood::Choice)
    }

    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let table = tabulate(&Categorical, heap, arguments[0], |heap, pair| {
            let [value, weight] = match pair.is(Tag::Vector) && pair.width() == 2 {
                true => [heap.cells(pair)[0], heap.cells(pair)[1]],
                false => unusual_pair(heap, pair)?,
            };
            Ok((weight, Some(value)))
        });
        table.map_err(first_argument)
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        let table = Table::<3>::of(heap, dist);
        table.0[table.draw(rng)][2]
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        let (pairs, value, table) = (heap.cells(dist)[1], comparable(heap, value)?, Table::<3>::of(heap, dist));
        let weight = match pairs.is_map() {
            true => heap.lookup(pairs, value).and_then(|weight| heap.number(weight)).unwrap_or(0.0),
            false => table.0.iter().filter(|row| heap.equal(row[2], value)).map(Table::weight).sum(),
        };
        if weight == 0.0 {
            check_spelling(heap, table.0.iter().map(|row| row[2]), value)?;
        }
        Ok(log_share::<Standard>(weight, table.total()))
    }

    fn log_chance(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        if value.is_atom() {
            return self.log_density(heap, dist, value);
        }
        let (value, table) = (comparable(heap, value)?, Table::<3>::of(heap, dist));
        let weight = table.0.iter().filter(|row| heap.interchangeable(row[2], value)).map(Table::weight).sum();
        Ok(log_share::<Standard>(weight, table.total()))
    }

    fn partials(&self, heap: &mut Heap, dist: Value, value: Value, by: Variable) -> Option<Value> {
        let total = Table::<3>::of(heap, dist).total();
        let probability = exp(self.log_density(heap, dist, value).ok()?);
        partials_by_weights(heap, dist, value, by, |_, is_scored| (f64::from(is_scored) / probability - 1.0) / total)
    }

    fn support(&self, heap: &Heap, dist: Value) -> Support {
        Support::Finite(Table::<3>::of(heap, dist).0.len() as u64)
    }

    fn outcomes(&self, heap: &mut Heap, dist: Value, outcomes: &mut Vec<Outcome>) {
        let table = Table::<3>::of(heap, dist);
        table.list(outcomes, |index| table.0[index][2]);
    }
}

/// The cells are those of a `categorical`, but with the log of each probability in place of its weight.
impl Family for LogCategorical {
    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let (mut values, mut logs) = (Vec::new(), Vec::new());
        for pair in heap.items(arguments[0]).map_err(first_argument)? {
            let [value, log] = unusual_pair(heap, pair).map_err(first_argument)?;
            let number = heap.number(log).filter(|&log| log < f64::INFINITY);
            logs.push(number.ok_or_else(|| heap.wrong("a log weight below ##Inf", log).argument(0))?);
            values.push(value);
        }
        let scale = greatest(&logs);
        if scale == f64::NEG_INFINITY {
            return Err(heap.wrong("a log weight above ##-Inf", arguments[0]).argument(0));
        }
        // The log of the total would be lost in rounding beside a large scale.
        logs.iter_mut().for_each(|log| *log -= scale);
        let log_total = log_sum_exp(&logs);
        heap.reserve(3 * values.len())?;
        let start = LogCategorical.open(heap, arguments);
        let mut total = 0.0;
        for (value, log) in values.into_iter().zip(logs) {
            total += exp(log);
            heap.push(hide(log - log_total));
            heap.push(hide(total));
            heap.push(value);
        }
        Ok(LogCategorical.close(heap, start))
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        Categorical.draw(heap, dist, rng)
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        log_probability_of_rows(heap, dist, value, Heap::equal)
    }

    fn log_chance(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        log_probability_of_rows(heap, dist, value, Heap::interchangeable)
    }

    fn partials(&self, heap: &mut Heap, dist: Value, value: Value, by: Variable) -> Option<Value> {
        let log_probability = self.log_density(heap, dist, value).ok()?;
        partials_by_weights(heap, dist, value, by, |log, is_scored| {
            if is_scored { exp(log - log_probability) - exp(log) } else { -exp(log) }
        })
    }

    fn support(&self, heap: &Heap, dist: Value) -> Support {
        Categorical.support(heap, dist)
    }

    fn outcomes(&self, heap: &mut Heap, dist: Value, outcomes: &mut Vec<Outcome>) {
        let rows = Table::<3>::of(heap, dist).0.iter();
        let all = rows.map(|row| Outcome { value: row[2], log_probability: number_in(row[0]) });
        outcomes.extend(all.filter(|outcome| outcome.log_probability > f64::NEG_INFINITY));
    }
}

fn log_probability_of_rows<'a>(
    heap: &Heap<'a>,
    dist: Value,
    value: Value,
    matches: impl Fn(&Heap<'a>, Value, Value) -> bool,
) -> Result<f64> {
    let value = comparable(heap, value)?;
    let rows = Table::<3>::of(heap, dist).0.iter().filter(|row| matches(heap, row[2], value));
    Ok(rows.map(|row| number_in(row[0])).fold(f64::NEG_INFINITY, log_add))
}

impl Family for Discrete {
    fn listed(&self) -> Option<Listed> {
        Some(Listed::Weights)
    }

    fn likelihood(&self) -> Option<Likelihood> {
        Some(Likelihood::Index)
    }

    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        if arguments[0].is_map() || arguments[0].is_set() {
            let fault = heap.wrong("a sequence of weights", arguments[0]).argument(0);
            return Err(fault.help("for a map from value to weight, use `categorical`"));
        }
        tabulate(&Discrete, heap, arguments[0], |_, weight| Ok((weight, None))).map_err(first_argument)
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        Value::int(Table::<2>::of(heap, dist).draw(rng) as i64)
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        let index = match value.as_int() {
            Some(index) => Some(index),
            None => Some(scored_number(self, heap, value)?).filter(|&index| is_whole(index)).map(|index| index as i64),
        };
        let table = Table::<2>::of(heap, dist);
        let row = index.and_then(|index| table.0.get(usize::try_from(index).ok()?));
        Ok(log_share::<Standard>(row.map_or(0.0, Table::weight), table.total()))
    }

    fn partials(&self, heap: &mut Heap, dist: Value, value: Value, by: Variable) -> Option<Value> {
        if by == Variable::Point {
            return None;
        }
        let table = Table::<2>::of(heap, dist);
        let index = heap.number(value)? as usize;
        let mut partials = vec![-1.0 / table.total(); table.0.len()];
        *partials.get_mut(index)? += 1.0 / Table::weight(table.0.get(index)?);
        Some(vector_value(heap, &partials))
    }

    fn support(&self, heap: &Heap, dist: Value) -> Support {
        Support::Finite(Table::<2>::of(heap, dist).0.len() as u64)
    }

    fn outcomes(&self, heap: &mut Heap, dist: Value, outcomes: &mut Vec<Outcome>) {
        Table::<2>::of(heap, dist).list(outcomes, |index| Value::int(index as i64));
    }
}

#[inline(always)]
fn log_share_of_items<'a>(
    heap: &Heap<'a>,
    dist: Value,
    value: Value,
    matches: impl Fn(&Heap<'a>, Value, Value) -> bool,
) -> Result<f64> {
    let (items, value) = (heap.cells(dist)[1], comparable(heap, value)?);
    let count = heap.walk(items).filter(|&item| matches(heap, item, value)).count();
    if count == 0 {
        check_spelling(heap, heap.walk(items), value)?;
    }
    Ok(log_share::<Standard>(count as f64, heap.vector_count(items) as f64))
}

/// The cells are `[name, vector]`.
impl Family for UniformChoice {
    fn listed(&self) -> Option<Listed> {
        Some(Listed::Items)
    }

    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let mut items = arguments[0];
        if !items.is_vector() {
            let listed = heap.items(items).map_err(first_argument)?;
            items = heap.vector(&listed);
        }
        if heap.vector_count(items) == 0 {
            return Err(heap.wrong("at least one item", arguments[0]).argument(0));
        }
        Ok(UniformChoice.assemble(heap, &[items]))
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        let items = heap.cells(dist)[1];
        heap.vector_get(items, rng.random_range(0..heap.vector_count(items))).unwrap_or_default()
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        log_share_of_items(heap, dist, value, Heap::equal)
    }

    fn log_chance(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        log_share_of_items(heap, dist, value, Heap::interchangeable)
    }

    fn support(&self, heap: &Heap, dist: Value) -> Support {
        Support::Finite(heap.vector_count(heap.cells(dist)[1]) as u64)
    }

    fn outcomes(&self, heap: &mut Heap, dist: Value, outcomes: &mut Vec<Outcome>) {
        let items = heap.cells(dist)[1];
        let log_probability = log_share::<Standard>(1.0, heap.vector_count(items) as f64);
        outcomes.extend(heap.walk(items).map(|value| Outcome { value, log_probability }));
    }
}

impl Family for Dirac {
    fn listed(&self) -> Option<Listed> {
        Some(Listed::Only)
    }

    fn likelihood(&self) -> Option<Likelihood> {
        Some(Likelihood::Gaussian(Spread::Absent))
    }

    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let value = comparable(heap, arguments[0]).map_err(first_argument)?;
        Ok(Dirac.assemble(heap, &[value]))
    }

    fn draw(&self, heap: &mut Heap, dist: Value, _: &mut Rng) -> Value {
        heap.cells(dist)[1]
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        let own = heap.cells(dist)[1];
        if heap.equal(own, comparable(heap, value)?) {
            Ok(0.0)
        } else {
            heap.check_unequal(own, value).map(|()| f64::NEG_INFINITY)
        }
    }

    fn log_chance(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        Ok(if heap.interchangeable(heap.cells(dist)[1], comparable(heap, value)?) { 0.0 } else { f64::NEG_INFINITY })
    }

    fn support(&self, _: &Heap, _: Value) -> Support {
        Support::Finite(1)
    }

    fn outcomes(&self, heap: &mut Heap, dist: Value, outcomes: &mut Vec<Outcome>) {
        outcomes.push(Outcome { value: heap.cells(dist)[1], log_probability: 0.0 });
    }
}

/// The cells are `[name, counts, alpha, 0, categorical]`, where the last is over the seen tables and the new one.
impl Family for NextTable {
    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let counts = if arguments[0].is_nil() { Value::EMPTY_MAP } else { arguments[0] };
        if !counts.is_map() {
            return Err(heap.wrong("a map of counts", counts).argument(0));
        }
        let alpha =
            Value::float(Domain::Positive.read(heap, arguments[1], "alpha").map_err(|fault| fault.argument(1))?);
        // The entries are sorted, so the tables in use from 0 come in turn.
        let (entries, mut new) = (heap.entries(counts), 0);
        heap.reserve(2 * entries.len())?;
        let start = Categorical.open(heap, &[Value::NIL]);
        let mut total = 0.0;
        let mut add_row = |heap: &mut Heap, table: Value, weight: f64| {
            total += weight;
            heap.extend([hide(weight), hide(total), table].into_iter());
        };
        for &[table, count] in entries.as_chunks().0 {
            let count = Domain::NonNegative.read(heap, count, "weight").map_err(first_argument)?;
            new += i64::from(count > 0.0 && table.as_whole() == Some(new));
            add_row(heap, table, count);
        }
        add_row(heap, Value::int(new), number_in(alpha));
        if total == f64::INFINITY {
            return Err(heap.wrong("weights with a finite sum", counts).argument(0));
        }
        let choice = Categorical.close(heap, start);
        Ok(NextTable.assemble(heap, &[counts, alpha, hide(0.0), choice]))
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        Categorical.draw(heap, heap.cells(dist)[4], rng)
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        let (cells, value) = (heap.cells(dist), comparable(heap, value)?);
        let count = heap.lookup(cells[1], value).and_then(|count| heap.number(count)).filter(|&count| count > 0.0);
        Ok(log_share::<Standard>(count.unwrap_or(number_in(cells[2])), Table::<3>::of(heap, cells[4]).total()))
    }

    fn log_chance(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        Categorical.log_chance(heap, heap.cells(dist)[4], value)
    }

    fn support(&self, heap: &Heap, dist: Value) -> Support {
        Categorical.support(heap, heap.cells(dist)[4])
    }

    fn outcomes(&self, heap: &mut Heap, dist: Value, outcomes: &mut Vec<Outcome>) {
        Categorical.outcomes(heap, heap.cells(dist)[4], outcomes);
    }
}

const SEEDS: std::ops::Range<i64> = 0..1 << 62;

impl Family for Seed {
    fn build(heap: &mut Heap, _: &[Value]) -> Result<Value> {
        Ok(Seed.assemble(heap, &[]))
    }

    fn draw(&self, _: &mut Heap, _: Value, rng: &mut Rng) -> Value {
        Value::int(rng.random_range(SEEDS))
    }

    fn log_density(&self, _: &mut Heap, _: Value, value: Value) -> Result<f64> {
        Ok(log_share::<Standard>(f64::from(value.as_int().is_some_and(|seed| SEEDS.contains(&seed))), SEEDS.end as f64))
    }

    fn support(&self, _: &Heap, _: Value) -> Support {
        Support::Other
    }
}
