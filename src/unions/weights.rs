//! The weights of runs, which are worked out one by one only when the runs are merged.

use super::nodes::Parts;
use super::{Attempt, GiveUp, Mask, Unions};
use crate::math::Scaled;
use crate::value::Value;

/// A run's weight is that of its state, times the `common` factor and its own case of each other.
pub struct Weights {
    pub of_states: Vec<Scaled>,
    pub common: Scaled,
    /// Those that differ by branch. The cases of each are disjoint, and cover every live run.
    pub factors: Vec<Vec<(Mask, Scaled)>>,
}

impl Weights {
    pub fn of(states: Vec<Scaled>) -> Weights {
        Weights { of_states: states, common: Scaled::ONE, factors: Vec::new() }
    }
}

impl Unions<'_, '_> {
    /// Weighs the runs of the path by a union of log weights.
    pub(super) fn weigh(&mut self, log_weight: Value) -> Attempt<()> {
        let log_weight = self.either(self.path, log_weight, Value::float(0.0))?;
        let (mut cases, mut impossible) = (Vec::new(), Parts::new());
        for case in self.nodes.cases(log_weight).into_iter().filter(|case| self.masks.is_live(case.guard)) {
            let log = self.heap().number(case.value).filter(|log| *log < f64::INFINITY).ok_or(GiveUp)?;
            match Scaled::of_log(log) {
                Scaled::ZERO => impossible.push(case),
                factor if factor.is_ordinary() => cases.push((case.guard, factor)),
                _ => return Err(GiveUp),
            }
        }
        if !impossible.is_empty() {
            let dead = self.any_guard(&impossible);
            self.masks.kill(dead);
            self.has_deaths = true;
        }
        self.spend(30 * cases.len())?;
        if let [(_, factor)] = cases[..] {
            self.weights.common *= factor;
        } else if cases.iter().all(|case| case.0.plain().is_some()) {
            self.spend(2 * self.weights.of_states.len() + cases.len() * self.masks.bitsets.width())?;
            for (guard, factor) in cases.into_iter().filter(|case| case.1 != Scaled::ONE) {
                let (states, alive) = (self.masks.common(guard), self.masks.alive_anywhere());
                self.masks.bitsets.for_each(states, alive, |state| self.weights.of_states[state] *= factor);
            }
        } else {
            self.weights.factors.push(cases);
        }
        Ok(())
    }
}
