//! Sums an observation's own discrete draw out of its likelihood, for cross-validation (Vehtari, Mononen, Tolvanen, Sivula
//! and Winther 2016).
//!
//! Leaving the observation out frees such a draw to take values that the posterior never has, so no weight can show them.
//! A draw is an observation's own if each of its outcomes leads through that observation alone, and then to the same future.

use rustc_hash::FxHashSet;

use super::forward::{self, unrepeatable};
use super::job::Job;
use crate::compile::observed_label;
use crate::datum::Datum;
use crate::dist::{self, Support};
use crate::fault::Result;
use crate::math::log_add;
use crate::value::Value;
use crate::vm::{Machine, Pause, Resume};

const MOST_OUTCOMES: u64 = 64;
/// The spans that are compared before two futures are taken to differ.
const EFFORT: usize = 1 << 12;
/// The calls that tell one place of a draw from another.
const CALLERS: usize = 4;

#[derive(Default)]
pub struct OwnDraws {
    /// The places of the draws that have turned out to matter to more than one observation.
    shared: FxHashSet<Vec<usize>>,
    has_found_any: bool,
}

/// The observations that a draw matters to, if it matters to nothing after them.
#[derive(Clone, Copy)]
enum Reach {
    /// As in a row whose reading is missing.
    Nothing,
    /// With the draw summed out.
    One { log_likelihood: f64 },
}

impl OwnDraws {
    /// Whether it has been through a run, and found none.
    pub fn are_ruled_out(&self) -> bool {
        !self.has_found_any && !self.shared.is_empty()
    }

    /// For each observation of the run that makes `draws`, its log likelihood with its own draw summed out, if it has one.
    pub fn likelihoods(&mut self, job: &Job, machine: &mut Machine, draws: &[Datum]) -> Result<Vec<Option<f64>>> {
        job.start(machine)?;
        let mut pause = forward::advance(machine)?;
        let mut likelihoods = vec![None; observations(machine).count()];
        for draw in draws {
            let Pause::Draw(dist) = pause else { return Err(unrepeatable()) };
            let place = Vec::from_iter(machine.callers().take(CALLERS));
            let (run, counters) = (machine.freeze(Resume::Across), machine.counters());
            machine.pin();
            let reach = if self.shared.contains(&place) { None } else { reach(machine, run, dist) };
            self.shared.extend(reach.is_none().then_some(place));
            let summed = reach
                .and_then(|reach| if let Reach::One { log_likelihood } = reach { Some(log_likelihood) } else { None });
            self.has_found_any |= reach.is_some();
            machine.thaw(run, counters);
            let value = machine.cx.heap.adopt(draw);
            machine.give(value);
            pause = forward::advance(machine)?;
            likelihoods.extend(observations(machine).map(|_| summed));
        }
        Ok(likelihoods)
    }
}

/// The `[label distribution value]` of each observation that the run has reported.
pub fn observations<'m>(machine: &'m mut Machine) -> impl Iterator<Item = Value> + 'm {
    machine.predictions().iter().filter(|one| one.label.same(observed_label())).map(|one| one.value)
}

/// That of the draw which `run` waits for, unless it goes further.
fn reach(machine: &mut Machine, run: Value, dist: Value) -> Option<Reach> {
    let support = dist::family_of(dist).support(&machine.cx.heap, dist);
    matches!(support, Support::Finite(..=MOST_OUTCOMES)).then_some(())?;
    let (outcomes, counters) = (forward::outcomes_of(&mut machine.cx.heap, dist, false), machine.counters());
    machine.pin();
    let (mut joint, mut total, mut first) = (f64::NEG_INFINITY, f64::NEG_INFINITY, None);
    for outcome in outcomes {
        machine.thaw(run, counters);
        machine.give(outcome.value);
        let (future, next) = match forward::advance(machine).ok()? {
            Pause::Draw(next) => (machine.freeze(Resume::Across), next),
            Pause::Done(_) => (Value::NIL, Value::NIL),
            _ => continue,
        };
        let reports = Vec::from_iter(observations(machine));
        let (heap, log_prior) = (&mut machine.cx.heap, outcome.log_probability + machine.log_weight);
        let [label, observed, value] = match reports[..] {
            [] => [Value::NIL; 3],
            [report] => std::array::from_fn(|part| heap.cells(report)[part]),
            _ => return None,
        };
        let seen = heap.list(&[Value::bool(reports.is_empty()), label, value, future, next]);
        heap.identical(*first.get_or_insert(seen), seen, &mut { EFFORT }).then_some(())?;
        if !reports.is_empty() {
            joint = log_add(joint, log_prior + dist::family(observed)?.log_density(heap, observed, value).ok()?);
            total = log_add(total, log_prior);
        }
        machine.pin();
    }
    Some(if total.is_finite() { Reach::One { log_likelihood: joint - total } } else { Reach::Nothing })
}
