//! Conditional SMC (Andrieu, Doucet and Holenstein 2010): a sweep in which one particle repeats a given run.
//!
//! The retained particle has no place of its own. Each random choice of the sweep is made as usual, but conditional on
//! that particle's surviving it and drawing its old value. So merging and systematic choices leave the chain exact.

use super::cohort::{Cohort, Retained};
use super::lanes::log_densities;
use crate::dist;
use crate::infer::history::Slot;
use crate::infer::population::{Next, Population, Run};
use crate::infer::weights::{exponentiate, pick};
use crate::random::Rng;
use crate::shortcut::Shortcut;
use crate::value::{Heap, PackedValue, Value};

/// The spans compared before two runs are taken to differ.
const COMPARING_EFFORT: usize = 16;

/// The run that is retained.
pub struct Reference {
    draws: Vec<Drawn>,
    ancestor_sampling: AncestorSampling,
    /// Scratch space: each particle that the retained one could descend from, by its cohort and first row, and its weight.
    candidates: Vec<(usize, usize)>,
    weights: Vec<f64>,
}

enum Drawn {
    Constant(Value),
    Packed(PackedValue),
}

/// The first sweep decides whether it applies. A later choice would depend on the chain's run, and break invariance.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AncestorSampling {
    Untried,
    Useful,
    Off,
}

/// The draws on a path through the trellis.
pub fn draws_along(path: &[(Slot, Value)]) -> impl Iterator<Item = Value> {
    path.iter().filter(|(slot, _)| *slot == Slot::DRAW).map(|&(_, value)| value)
}

impl Reference {
    /// The run along `path`, in place of the `last` one if there is any.
    pub fn along(population: &Population<Cohort>, path: &[(Slot, Value)], last: Option<Reference>) -> Reference {
        let ancestor_sampling = match &last {
            None if population.job.allows(Shortcut::AncestorSampling) => AncestorSampling::Untried,
            Some(Reference { ancestor_sampling: AncestorSampling::Useful, .. }) => AncestorSampling::Useful,
            _ => AncestorSampling::Off,
        };
        let heap = population.heap();
        let drawn =
            |value: Value| if value.is_constant() { Drawn::Constant(value) } else { Drawn::Packed(heap.pack(value)) };
        let (candidates, weights) = last.map(|last| (last.candidates, last.weights)).unwrap_or_default();
        Reference { draws: draws_along(path).map(drawn).collect(), ancestor_sampling, candidates, weights }
    }

    #[inline]
    pub fn samples_ancestors(&self) -> bool {
        self.ancestor_sampling != AncestorSampling::Off
    }

    /// The next draw of the `retained` particle.
    #[inline]
    pub fn draw(&self, heap: &mut Heap, retained: Retained) -> Option<Value> {
        Some(match self.draws.get(retained.drawn as usize)? {
            Drawn::Constant(value) => *value,
            Drawn::Packed(packed) => heap.unpack(packed),
        })
    }

    /// Ancestor sampling (Lindsten, Jordan and Schön 2014): gives the retained particle a new past.
    ///
    /// It applies at a draw whose distribution is all that tells some particles apart. Any of those could go on as the
    /// retained one does, so one is picked by its weight times the density of the retained draw.
    pub fn sample_ancestor(
        &mut self,
        population: &mut Population<Cohort>,
        cohorts: &mut [Run<Cohort>],
        rng: &mut Rng,
    ) -> Option<()> {
        if !self.samples_ancestors() {
            return None;
        }
        let own = cohorts.iter().position(|cohort| cohort.members.retained.is_some())?;
        let retained = cohorts[own].members.retained?;
        population.with_machine(|machine, _, scratch| {
            let cx = &mut machine.cx;
            let (Next::Draw(own_dist), false) = (cohorts[own].next, cx.heap.holds_symbolic(cohorts[own].frozen)) else {
                return None;
            };
            let value = self.draw(&mut cx.heap, retained)?;
            self.candidates.clear();
            self.weights.clear();
            for (number, cohort) in cohorts.iter().enumerate() {
                let Next::Draw(dist) = cohort.next else { continue };
                // A mass may never be compared with a density.
                let is_discrete = |dist: Value| dist::family_of(dist).support(&cx.heap, dist).count().is_some();
                if dist.extra() != own_dist.extra()
                    || is_discrete(dist) != is_discrete(own_dist)
                    || !cx.heap.identical(cohort.frozen, cohorts[own].frozen, &mut { COMPARING_EFFORT })
                {
                    continue;
                }
                self.candidates.push((number, self.weights.len()));
                match &cohort.members.block {
                    None => {
                        let log_density = dist::family_of(dist).log_chance(&mut cx.heap, dist, value);
                        self.weights.push(cohort.log_weight + log_density.unwrap_or(f64::NEG_INFINITY));
                    }
                    Some(block) => {
                        let log_densities = log_densities(&mut scratch.tracer, cx, block, dist, value)?;
                        let scale = cohort.log_weight - block.rows.log_total;
                        let rows = block.rows.log_weights.iter().enumerate();
                        self.weights.extend(rows.map(|(row, log_weight)| scale + log_weight + log_densities.at(row)));
                    }
                }
            }
            Some(())
        })?;
        if self.weights.len() < 2 || !exponentiate(&mut self.weights).is_finite() {
            return None;
        }
        self.ancestor_sampling = AncestorSampling::Useful;
        population.job.shortcuts.note(Shortcut::AncestorSampling);
        let picked = pick(&self.weights, rng);
        let &(number, first) = self.candidates.iter().rfind(|candidate| candidate.1 <= picked)?;
        cohorts[own].members.retained = None;
        cohorts[number].members.retained = Some(Retained { row: (picked - first) as u32, ..retained });
        Some(())
    }
}
