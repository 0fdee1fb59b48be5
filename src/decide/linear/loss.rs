//! Both objectives for a linear agent. The demonstrations enter the gradients only by their second moments.

use nalgebra::{DMatrix, DVector};

use super::system::{check_keys, symmetric};
use super::{Moments, Regulator, System};
use crate::datum::Datum;
use crate::decide::learn::{Loss, Weight};
use crate::decide::settings::{Learning, Objective, Planning};
use crate::decide::solve::{Divergence, Dynamics};
use crate::fault::{Fault, Result};

pub struct LinearLoss<'a> {
    system: &'a System,
    /// Each step is a state with its action below it.
    episodes: Vec<Vec<DVector<f64>>>,
    objective: Objective,
    planning: Planning,
    horizon: usize,
    weights: Vec<Weight>,
    /// The row and the column of each weight, on or above the diagonal of the stacked weights.
    places: Vec<(usize, usize)>,
    /// The demonstrated steps at each decision, and the discounted sum of them all.
    taken: Vec<Moments>,
    demonstrated: DMatrix<f64>,
    /// As they were evaluated last.
    utility: DMatrix<f64>,
    regulator: Regulator,
}

impl<'a> LinearLoss<'a> {
    pub fn new(
        system: &'a System,
        episodes: Vec<Vec<DVector<f64>>>,
        horizon: usize,
        learning: &Learning,
    ) -> Result<Self> {
        let size = system.dynamics.ncols();
        let mut taken = vec![Moments::none(size); horizon];
        for episode in &episodes {
            episode.iter().zip(&mut taken).for_each(|(step, moments)| moments.add_point(step, 1.0));
        }
        let (mut demonstrated, mut all) = (DMatrix::zeros(size, size), Moments::none(size));
        for moments in taken.iter().rev() {
            demonstrated = &moments.second + learning.planning.discount * demonstrated;
            all.add(moments, 1.0);
        }

        check_keys(&learning.init, &["Q", "R"])?;
        check_keys(&learning.fixed, &["Q", "R"])?;
        let (mut weights, mut places) = (Vec::new(), Vec::new());
        for (key, rows) in system.blocks() {
            let [fixed, init] = [&learning.fixed, &learning.init].map(|map| map.get(&Datum::keyword(key)));
            let start = fixed.or(init).map(|given| symmetric(key, given, rows.len())).transpose()?;
            let start = start.unwrap_or_else(|| -DMatrix::identity(rows.len(), rows.len()));
            for (row, column) in (0..rows.len()).flat_map(|row| (row..rows.len()).map(move |column| (row, column))) {
                let place = (rows.start + row, rows.start + column);
                let size = (all.second[(place.0, place.0)] * all.second[(place.1, place.1)]).sqrt() / all.mass;
                let (name, entries) = (format!(":{key}[{row}][{column}]"), if row == column { 1.0 } else { 2.0 });
                weights.push(Weight { name, start: start[(row, column)], fixed: fixed.is_some(), size, entries });
                places.push(place);
            }
        }
        let (objective, planning) = (learning.objective, learning.planning);
        let (utility, regulator) = (DMatrix::zeros(size, size), Regulator::default());
        Ok(LinearLoss {
            system,
            episodes,
            objective,
            planning,
            horizon,
            weights,
            places,
            taken,
            demonstrated,
            utility,
            regulator,
        })
    }

    /// The derivative by each weight of the utility of steps with these second moments.
    fn slopes(&self, second: &DMatrix<f64>) -> Vec<f64> {
        self.places.iter().zip(&self.weights).map(|(&place, weight)| weight.entries * second[place]).collect()
    }

    /// Adds the states that were demonstrated at `decision` to `visits`.
    fn visit(&self, decision: usize, visits: &mut Moments) {
        visits.add(&self.taken[decision].top(self.system.states()), 1.0);
    }

    /// The moments that the policy expects from the episodes' first states, with what `leave` adds.
    fn expected(&self, leave: impl Fn(usize, &mut Moments)) -> DMatrix<f64> {
        let enter = |decision, visits: &mut Moments| {
            if decision == 0 {
                self.visit(decision, visits);
            }
        };
        self.regulator.flow(self.system, 0, Dynamics::True, enter, leave).0
    }
}

impl Loss for LinearLoss<'_> {
    fn weights(&self) -> &[Weight] {
        &self.weights
    }

    fn evaluate(&mut self, weights: &[f64]) -> Result<(f64, Vec<f64>), Divergence> {
        for (&(row, column), &weight) in self.places.iter().zip(weights) {
            (self.utility[(row, column)], self.utility[(column, row)]) = (weight, weight);
        }
        let regulator = Regulator::solve(self.system, &self.utility, self.horizon, self.planning);
        self.regulator = regulator.map_err(|_| Divergence::default())?;
        if self.objective == Objective::FeatureMatching {
            let gradient = self.slopes(&(self.expected(|_, _| ()) - &self.demonstrated));
            let values = self.regulator.stages[0].value.over(&self.taken[0].top(self.system.states()));
            return Ok((values - self.utility.dot(&self.demonstrated), gradient));
        }
        let enter = |decision, visits: &mut Moments| self.visit(decision, visits);
        let leave = |decision: usize, steps: &mut Moments| steps.add(&self.taken[decision], -1.0);
        let gradient = self.slopes(&self.regulator.flow(self.system, 0, Dynamics::Assumed, enter, leave).0);
        let losses =
            self.regulator.stages.iter().zip(&self.taken).map(|(stage, taken)| {
                stage.value.over(&taken.top(self.system.states())) - stage.action_value.over(taken)
            });
        Ok((losses.sum(), gradient))
    }

    fn episode_losses(&self) -> Result<Vec<f64>, Divergence> {
        let stages = &self.regulator.stages;
        let loss = |episode: &Vec<DVector<f64>>| match (self.objective, episode.first()) {
            (Objective::FeatureMatching, Some(first)) => {
                let utilities = episode.iter().rev().map(|step| step.dot(&(&self.utility * step)));
                let utility = utilities.fold(0.0, |later, utility| utility + self.planning.discount * later);
                stages[0].value.at(&first.rows(0, self.system.states()).into()) - utility
            }
            _ => episode.iter().zip(stages).map(|(step, stage)| -stage.log_probability(step)).sum(),
        };
        Ok(self.episodes.iter().map(loss).collect())
    }

    fn features(&self) -> Result<[Vec<f64>; 2], Divergence> {
        // What would have followed each episode's last step is taken away from what is expected.
        let mut lasts = vec![Moments::none(self.utility.nrows()); self.horizon];
        for (decision, last) in self.episodes.iter().filter_map(|episode| episode.iter().enumerate().next_back()) {
            lasts[decision].add_point(last, self.planning.discount.powi(decision as i32));
        }
        let expected = self.expected(|decision, steps| steps.add(&lasts[decision], -1.0));
        let expected = lasts.iter().fold(expected, |sum, last| sum + &last.second);
        Ok([self.slopes(&self.demonstrated), self.slopes(&expected)])
    }

    fn map(&self, entry: &dyn Fn(usize) -> Datum) -> Datum {
        let number = |row: usize, column: usize| self.places.binary_search(&(row.min(column), row.max(column)));
        self.system.map(|row, column| number(row, column).map(entry).unwrap_or_default())
    }

    /// Tries ever higher costs, from minus the identity.
    fn retreat(&self, weights: &[f64], _: &Divergence, attempt: usize) -> Option<Vec<f64>> {
        let cost = |(row, column): (usize, usize)| if row == column { -(10_f64.powi(attempt as i32)) } else { 0.0 };
        let pick = |index: usize| if self.weights[index].fixed { weights[index] } else { cost(self.places[index]) };
        (attempt < 10).then(|| (0..weights.len()).map(pick).collect())
    }

    fn is_discrete(&self) -> bool {
        false
    }

    fn diverges(&self) -> Fault {
        Fault::new("the utility has no maximum, at the starting weights and at all others that were tried")
            .help("costs are negative: check the signs in :init and :fixed, or shorten the :horizon")
    }
}
