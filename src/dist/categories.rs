//! The categories of a multinomial or an ordinal regression, as indices from 0.

use super::arrays::{Numbers, read_numbers, vector_value};
use super::declare::{Declared, families, number_in};
use super::domain::{Domain, is_whole};
use super::family::{Composite, scored_number};
use super::{Family, Outcome, Support, Variable, samplers};
use crate::fault::Result;
use crate::math::{Standard, exp, exp_m1, greatest, inv_logit, log_complement, log_sum_exp, log1p_exp};
use crate::random::Rng;
use crate::value::{Heap, Value};

families! {
    /// An index into `logits`, from 0: `(discrete (softmax logits))`, accurate however far apart they are.
    #[example("(observe* (categorical-logit [0 1000]) 0)" => "-1000.0")]
    CategoricalLogit "categorical-logit"(logits)

    /// The number of `cutpoints`, which must rise, that lie below `eta` plus logistic noise. So it counts from 0, where
    /// Stan's counts from 1.
    #[example("(probabilities (ordered-logistic 3 [3]))" => "{0 0.5, 1 0.5}")]
    OrderedLogistic "ordered-logistic"(eta, cutpoints)
}

/// The doubles of the last argument.
fn last_argument(heap: &Heap, dist: Value) -> Numbers {
    heap.walk(heap.cells(dist)[dist.width() - 1]).map(number_in).collect()
}

fn count_of_last(heap: &Heap, dist: Value) -> u64 {
    heap.vector_count(heap.cells(dist)[dist.width() - 1]) as u64
}

/// `x` as an index below `count`.
fn index_below(x: f64, count: usize) -> Option<usize> {
    (is_whole(x) && (0.0..count as f64).contains(&x)).then_some(x as usize)
}

fn list(log_masses: impl Iterator<Item = f64>, outcomes: &mut Vec<Outcome>) {
    let all =
        (0..).zip(log_masses).map(|(index, log_probability)| Outcome { value: Value::int(index), log_probability });
    outcomes.extend(all.filter(|outcome| outcome.log_probability > f64::NEG_INFINITY));
}

fn log_softmax(heap: &Heap, dist: Value) -> Numbers {
    let mut logs = last_argument(heap, dist);
    // The log of the total would be lost in rounding beside a large scale.
    let scale = greatest(&logs);
    logs.iter_mut().for_each(|log| *log -= scale);
    let log_total = log_sum_exp(&logs);
    logs.iter_mut().for_each(|log| *log -= log_total);
    logs
}

impl Family for CategoricalLogit {
    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let logits = read_numbers(heap, arguments[0]).map_err(|fault| fault.argument(0))?;
        if !logits.iter().all(|&logit| logit < f64::INFINITY) || !logits.iter().any(|logit| logit.is_finite()) {
            return Err(heap.wrong("logits below ##Inf, and at least one above ##-Inf", arguments[0]).argument(0));
        }
        let logits = vector_value(heap, &logits);
        Ok(CategoricalLogit.assemble(heap, &[logits]))
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        Value::int(samplers::index(log_softmax(heap, dist).into_iter().map(exp), rng) as i64)
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        let logs = log_softmax(heap, dist);
        Ok(index_below(scored_number(self, heap, value)?, logs.len()).map_or(f64::NEG_INFINITY, |index| logs[index]))
    }

    fn partials(&self, heap: &mut Heap, dist: Value, value: Value, by: Variable) -> Option<Value> {
        let mut partials: Numbers = log_softmax(heap, dist).into_iter().map(|log| -exp(log)).collect();
        let index = index_below(heap.number(value)?, partials.len()).filter(|_| by != Variable::Point)?;
        partials[index] += 1.0;
        Some(vector_value(heap, &partials))
    }

    fn support(&self, heap: &Heap, dist: Value) -> Support {
        Support::Finite(count_of_last(heap, dist))
    }

    fn outcomes(&self, heap: &mut Heap, dist: Value, outcomes: &mut Vec<Outcome>) {
        list(log_softmax(heap, dist).into_iter(), outcomes);
    }

    fn composite(&self) -> Option<Composite> {
        Some(Composite::Softmax)
    }
}

struct Ordinal {
    eta: f64,
    cutpoints: Numbers,
}

impl Ordinal {
    fn of(heap: &Heap, dist: Value) -> Ordinal {
        Ordinal { eta: number_in(heap.cells(dist)[1]), cutpoints: last_argument(heap, dist) }
    }

    /// The cutpoints on either side of a category.
    fn around(&self, index: usize) -> (f64, f64) {
        let low = index.checked_sub(1).map_or(f64::NEG_INFINITY, |before| self.cutpoints[before]);
        (low, self.cutpoints.get(index).copied().unwrap_or(f64::INFINITY))
    }

    /// The difference of two logistic functions is written as a product, in which nothing cancels.
    fn log_mass(&self, index: usize) -> f64 {
        let (low, high) = self.around(index);
        log_complement(low - high) - log1p_exp::<Standard>(low - self.eta) - log1p_exp::<Standard>(self.eta - high)
    }

    fn log_masses(&self) -> impl Iterator<Item = f64> {
        (0..=self.cutpoints.len()).map(|index| self.log_mass(index))
    }
}

impl Family for OrderedLogistic {
    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let eta = Domain::Finite.read(heap, arguments[0], "eta").map_err(|fault| fault.argument(0))?;
        let cutpoints = read_numbers(heap, arguments[1]).map_err(|fault| fault.argument(1))?;
        if !cutpoints.iter().all(|cutpoint| cutpoint.is_finite()) || !cutpoints.is_sorted() {
            let fault = heap.wrong("finite cutpoints that rise", arguments[1]).argument(1);
            return Err(fault.help("if they are drawn, `sort` them, or add up positive gaps with `reductions`"));
        }
        let cutpoints = vector_value(heap, &cutpoints);
        Ok(OrderedLogistic.assemble(heap, &[Value::float(eta), cutpoints]))
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        Value::int(samplers::index(Ordinal::of(heap, dist).log_masses().map(exp), rng) as i64)
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        let ordinal = Ordinal::of(heap, dist);
        let index = index_below(scored_number(self, heap, value)?, ordinal.cutpoints.len() + 1);
        Ok(index.map_or(f64::NEG_INFINITY, |index| ordinal.log_mass(index)))
    }

    fn partials(&self, heap: &mut Heap, dist: Value, value: Value, by: Variable) -> Option<Value> {
        let ordinal = Ordinal::of(heap, dist);
        let count = ordinal.cutpoints.len();
        let index = index_below(heap.number(value)?, count + 1)?;
        let (low, high) = ordinal.around(index);
        let (upward, downward) = (inv_logit::<Standard>(low - ordinal.eta), inv_logit::<Standard>(ordinal.eta - high));
        let of_width = 1.0 / exp_m1(high - low);
        let by_cutpoint = |place: usize| match place {
            _ if place + 1 == index => -upward - of_width,
            _ if place == index => downward + of_width,
            _ => 0.0,
        };
        match by {
            Variable::Parameter(0) => Some(Value::float(upward - downward)),
            Variable::Parameter(_) => Some(vector_value(heap, &(0..count).map(by_cutpoint).collect::<Numbers>())),
            Variable::Point => None,
        }
    }

    fn support(&self, heap: &Heap, dist: Value) -> Support {
        Support::Finite(count_of_last(heap, dist) + 1)
    }

    fn outcomes(&self, heap: &mut Heap, dist: Value, outcomes: &mut Vec<Outcome>) {
        list(Ordinal::of(heap, dist).log_masses(), outcomes);
    }

    fn composite(&self) -> Option<Composite> {
        Some(Composite::OrderedLogistic)
    }
}
