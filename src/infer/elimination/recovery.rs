//! Draws the variables that a gradient has summed out, given the continuous draws, and so makes a run's predictions.
//!
//! Only those that the evidence depends on need the junction tree. The rest follow from them by ancestral sampling, so to
//! predict a count of many draws takes no large table.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Solver;
use super::messages::{Messages, Tree};
use super::network::{Factor, Role};
use super::recording::{ABSENT, Recording};
use super::sum::{Places, Sum, place_of};
use crate::answer::Elimination;
use crate::graph::tape::Operation;
use crate::infer::history::{RESULT, Slot};
use crate::infer::weights::{exponentiate, pick};
use crate::random::Rng;
use crate::tracer::finite::{Attempt, Scope, Variable, is_finite, table_of};
use crate::value::Identity;
use crate::vm::Predicted;

/// About the nanoseconds that one variable takes outside the junction tree.
const COST_PER_VARIABLE: u64 = 20;

pub struct Recovery {
    pub size: Elimination,
    /// Whether the sum makes the prior of some parameter a mixture, which may have far modes or a narrow spike.
    pub has_mixed_prior: bool,
    /// Its inputs are the first outputs of the graph. Each of its queries is of the one variable with that number.
    sum: Sum,
    /// The factors that make the other variables, in the order of the run.
    descendants: Vec<Factor>,
    sizes: Vec<u32>,
    predictions: Vec<Prediction>,
}

struct Prediction {
    index: usize,
    /// The outputs that have its label, and its value for each joint outcome of the variables of `scope`.
    label: u32,
    rows: Arc<[u32]>,
    scope: Scope,
}

impl Recovery {
    /// Adds to `outputs` all that it will need from the graph.
    pub(super) fn new(solver: Solver, recording: &mut Recording, outputs: &mut Places) -> Attempt<Recovery> {
        let sizes = recording.finite.tables().sizes.clone();
        let is_asked = |role| matches!(role, Role::Query(query) if recording.outputs[query as usize].slot.is_some());
        let asked = recording.needed(|_, role| is_asked(role));
        let evidence = recording.needed(|_, role| !asked.is_empty() && matches!(role, Role::Weight(_)));
        let mut is_weighed = vec![false; sizes.len()];
        evidence.iter().filter_map(|factor| factor.made()).for_each(|variable| is_weighed[variable as usize] = true);

        let (mut is_read, mut descendants) = (vec![false; sizes.len()], Vec::new());
        for factor in asked.into_iter().filter(|factor| factor.made().is_none_or(|made| !is_weighed[made as usize])) {
            factor.scope.iter().for_each(|&variable| is_read[variable as usize] = true);
            descendants.extend(factor.made().map(|_| factor.clone()));
        }
        let query_after = |factor: &Factor| {
            let variable = factor.made().filter(|&variable| is_read[variable as usize])?;
            Some(Factor { scope: Scope::from_slice(&[variable]), role: Role::Query(variable) })
        };
        let queries = Vec::from_iter(evidence.iter().map(|factor| query_after(factor)));
        let factors = evidence.iter().zip(&queries).flat_map(|(&factor, query)| [factor].into_iter().chain(query));
        let plan = solver.plan(recording, &Vec::from_iter(factors), false)?;

        let potential = |factor: &Factor| if let Role::Draw(potential) = factor.role { Some(potential) } else { None };
        let sum = Sum::new(recording, plan, &Vec::from_iter(descendants.iter().filter_map(potential)), outputs);
        Ok(Recovery {
            size: Elimination { draws: recording.draws, largest_table: recording.largest_table },
            has_mixed_prior: recording.parameters.as_ref().is_some_and(|parameters| parameters.has_mixed_prior),
            sum,
            descendants,
            sizes,
            predictions: predictions(recording, outputs),
        })
    }

    /// The predictions of one run, from the `outputs` of the graph. None if the evidence is impossible there.
    pub fn predictions(&self, outputs: &[Predicted], rng: &mut Rng) -> Option<Vec<Predicted>> {
        let draw = |tree: Tree, messages: &mut Messages, log_sum: f64| {
            log_sum.is_finite().then(|| self.draw(tree, messages, rng))
        };
        let outcomes =
            self.sum.with_messages(|place| outputs[place as usize].value.as_float().unwrap_or(f64::NAN), draw)??;
        let predicted = self.predictions.iter().map(|prediction| Predicted {
            label: outputs[prediction.label as usize].value,
            index: prediction.index,
            value: outputs[prediction.rows[self.row(&prediction.scope, &outcomes)] as usize].value,
            log_weight: 0.0,
        });
        Some(predicted.filter(|predicted| !predicted.value.same(ABSENT)).collect())
    }

    /// About the nanoseconds that those take.
    pub fn cost(&self) -> u64 {
        self.sum.cost() + COST_PER_VARIABLE * self.descendants.len() as u64
    }

    /// The outcome of each variable that a prediction depends on.
    fn draw(&self, tree: Tree, messages: &Messages, rng: &mut Rng) -> Vec<u32> {
        let (mut outcomes, mut weights) = (vec![0; self.sizes.len()], Vec::new());
        messages.draw(tree, 1, Some(rng), |variable, drawn| outcomes[variable as usize] = drawn[0]);
        for factor in &self.descendants {
            let Some((&variable, parents)) = factor.scope.split_last() else { continue };
            let (row, size) = (self.row(parents, &outcomes), self.sizes[variable as usize] as usize);
            outcomes[variable as usize] = match factor.role {
                Role::Function(function) => tree.functions[function as usize][row],
                Role::Draw(potential) => {
                    let table = tree.potentials.weights(potential);
                    weights.clear();
                    weights.extend_from_slice(&table.numbers[row * size..][..size]);
                    if table.are_logs {
                        exponentiate(&mut weights);
                    }
                    pick(&weights, rng) as u32
                }
                Role::Weight(_) | Role::Query(_) => continue,
            };
        }
        outcomes
    }

    /// The place of the `outcomes` of the variables of `scope`, in a table over those.
    fn row(&self, scope: &[Variable], outcomes: &[u32]) -> usize {
        let variables = scope.iter().map(|&variable| variable as usize);
        variables.fold(0, |row, variable| row * self.sizes[variable] as usize + outcomes[variable] as usize)
    }
}

/// The predictions of the recording, whose labels and cases it adds to `outputs`.
fn predictions(recording: &mut Recording, outputs: &mut Places) -> Vec<Prediction> {
    let (mut labels, mut tables) = (FxHashMap::default(), FxHashMap::<Identity, Arc<[u32]>>::default());
    labels.insert(Slot::RESULT.label, place_of(outputs, RESULT));
    let mut predictions = Vec::new();
    for output in &recording.outputs {
        let Some(slot) = output.slot else { continue };
        let adopted = || place_of(outputs, recording.machine.cx.heap.adopt(recording.labels.label(slot)));
        let label = *labels.entry(slot.label).or_insert_with(adopted);
        let rows = tables.entry(table_of(output.value)).or_insert_with(|| {
            let (cases, picks) = recording.finite.tables().rows(&output.value);
            picks.iter().map(|&pick| place_of(outputs, cases[pick as usize])).collect()
        });
        let scope = if is_finite(output.value) { recording.finite.tables().scope(output.value) } else { Scope::new() };
        predictions.push(Prediction { index: slot.index as usize, label, rows: rows.clone(), scope });
    }
    predictions
}
