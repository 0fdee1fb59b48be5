//! The backward pass: the posterior probability that a run passed each edge of the trellis, and so each prediction's tally.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::labels::Slot;
use super::tally::{Entry, Tallier};
use super::transitions::Transitions;
use super::trellis::{Bundle, END, Layer, Mixture, Part, Trellis};
use crate::answer::Tally;
use crate::fault::Result;
use crate::math::{self, exp, exp_each, ln_each, log_add};
use crate::value::Value;

/// How probabilities are held: as they are, or as logs, which is slower and loses no outcome to underflow.
trait Scale {
    const IS_LOG: bool;
    const ZERO: f64 = if Self::IS_LOG { f64::NEG_INFINITY } else { 0.0 };

    #[inline(always)]
    fn add(a: f64, b: f64) -> f64 {
        if Self::IS_LOG { log_add(a, b) } else { a + b }
    }

    /// Zero times anything is zero, even where the other has overflowed.
    #[inline(always)]
    fn times(mass: f64, factor: f64) -> f64 {
        match mass {
            _ if mass == Self::ZERO => mass,
            _ if Self::IS_LOG => mass + factor,
            _ => mass * factor,
        }
    }

    #[inline(always)]
    fn from_logs(numbers: &mut [f64]) {
        if !Self::IS_LOG {
            exp_each(numbers);
        }
    }

    #[inline(always)]
    fn from_plain(numbers: &mut [f64]) {
        if Self::IS_LOG {
            ln_each(numbers);
        }
    }

    /// As [`math::row_products`], for a matrix of plain numbers.
    #[inline(always)]
    fn row_products(matrix: &[f64], starts: &[usize], weights: &[f64], sums: &mut Vec<f64>) {
        if Self::IS_LOG {
            *sums = math::log_row_products(matrix, starts, weights);
        } else {
            sums.resize(starts.len(), 0.0);
            math::row_products(matrix, starts, weights, sums);
        }
    }
}

struct Plain;
struct Logs;

impl Scale for Plain {
    const IS_LOG: bool = false;
}

impl Scale for Logs {
    const IS_LOG: bool = true;
}

/// Where some of the values of one slot lie.
enum Source {
    Notes(Range<u32>),
    /// By the number of the bundle.
    Layer(u32),
    /// By the number of the bundle, and the places of some of its notes.
    Transitions(u32, Range<u32>),
}

#[derive(Default)]
struct Masses {
    of_nodes: Vec<f64>,
    of_notes: Vec<f64>,
    /// By the number of a bundle of transitions: the mass of each of its notes, and its effective number of edges.
    of_transitions: FxHashMap<usize, Vec<(f64, f64)>>,
    /// What stands in for the value of each note, if any holds a symbolic value.
    stand_ins: Vec<Value>,
    /// Scratch space.
    ratios: Vec<f64>,
    weights: Vec<f64>,
    starts: Vec<usize>,
    sums: Vec<f64>,
}

impl Trellis {
    /// How many values it holds outside its bundles.
    pub fn notes(&self) -> usize {
        self.notes.len()
    }

    /// Hands the tally of each prediction to `take`, in the order of their indices.
    pub fn smooth(&self, tallier: &mut Tallier, take: impl FnMut(Tally)) -> Result<()> {
        if tallier.keeps_logs { self.smooth_on::<Logs>(tallier, take) } else { self.smooth_on::<Plain>(tallier, take) }
    }

    fn smooth_on<S: Scale>(&self, tallier: &mut Tallier, mut take: impl FnMut(Tally)) -> Result<()> {
        let mut masses = self.pass_backward::<S>();
        let mass = |node: usize| if S::IS_LOG { exp(masses.of_nodes[node]) } else { masses.of_nodes[node] };
        masses.stand_ins = self.smooth_beliefs(mass, tallier);
        let mut sources = self.sources::<S>(&masses);
        sources.retain(|(slot, _)| tallier.wants(*slot));
        sources.sort_by_key(|(slot, _)| (slot.index, slot.label));
        let mut entries = Vec::new();
        for sources in sources.chunk_by(|a, b| a.0 == b.0) {
            let slot = sources[0].0;
            entries.clear();
            sources.iter().for_each(|(_, source)| self.add_entries::<S>(source, &masses, &mut entries));
            let mass = entries.iter().map(|entry| if S::IS_LOG { exp(entry.weight) } else { entry.weight }).sum();
            match entries.is_empty() {
                true => {}
                false if S::IS_LOG => take(tallier.tally_logs(slot, reach(mass), &mut entries)?),
                false => take(tallier.tally(slot, reach(mass), &entries)?),
            }
        }
        Ok(())
    }

    /// It goes back only as far as the oldest prediction.
    fn pass_backward<S: Scale>(&self) -> Masses {
        let of_nodes = vec![S::ZERO; self.totals.len()];
        let mut masses = Masses { of_nodes, of_notes: vec![S::ZERO; self.notes.len()], ..Masses::default() };
        masses.of_nodes[END as usize] = if S::IS_LOG { 0.0 } else { 1.0 };
        let mut unpassed = self.notes.iter().filter(|note| note.slot != Slot::DRAW).count()
            + self.bundles.iter().filter(|(_, bundle)| bundle.predicts()).count();
        let mut walk = self.backward();
        while let Some(part) = walk.next(self).filter(|_| unpassed > 0) {
            match part {
                Part::Edge(edge, notes) => {
                    unpassed -= self.notes[notes.clone()].iter().filter(|note| note.slot != Slot::DRAW).count();
                    let later = masses.of_nodes[edge.child as usize];
                    if later == S::ZERO {
                        continue;
                    }
                    let mass = match S::IS_LOG {
                        true => later + edge.log_weight - self.totals[edge.child as usize],
                        false => later * self.share(edge.log_weight, edge.child),
                    };
                    masses.give::<S>(edge.parent, mass);
                    masses.of_notes[notes].fill(mass);
                }
                Part::Bundle(number) => {
                    unpassed -= usize::from(self.bundles[number].1.predicts());
                    match &self.bundles[number].1 {
                        Bundle::Layer(layer) => masses.pass_layer::<S>(layer),
                        Bundle::Transitions(transitions) => masses.pass_transitions::<S>(number, transitions),
                        Bundle::Mixture(mixture) => {
                            masses.pass_mixture::<S>(mixture, &self.totals, &self.probabilities)
                        }
                    }
                }
            }
        }
        masses
    }

    fn sources<S: Scale>(&self, masses: &Masses) -> Vec<(Slot, Source)> {
        let mut sources = Vec::new();
        let mut end = 0;
        // The notes of one slot often lie side by side.
        for alike in self.notes.chunk_by(|a, b| a.slot == b.slot) {
            end += alike.len();
            let start = end - alike.len();
            if alike[0].slot != Slot::DRAW && masses.of_notes[start..end].iter().any(|&mass| mass > S::ZERO) {
                sources.push((alike[0].slot, Source::Notes(start as u32..end as u32)));
            }
        }
        for ((_, bundle), number) in self.bundles.iter().zip(0..).filter(|(bundle, _)| bundle.1.predicts()) {
            if let Bundle::Layer(layer) = bundle {
                sources.push((layer.slot, Source::Layer(number)));
            }
            if let Bundle::Transitions(transitions) = bundle {
                let mut end = 0;
                for alike in transitions.notes.chunk_by(|a, b| a.0 == b.0) {
                    end += alike.len() as u32;
                    sources.push((alike[0].0, Source::Transitions(number, end - alike.len() as u32..end)));
                }
            }
        }
        sources
    }

    fn add_entries<S: Scale>(&self, source: &Source, masses: &Masses, entries: &mut Vec<Entry>) {
        let is_possible = |entry: &Entry| entry.weight > S::ZERO;
        match *source {
            Source::Notes(ref notes) => {
                let notes = notes.start as usize..notes.end as usize;
                let all = notes.map(|place| Entry {
                    value: masses.stand_ins.get(place).copied().unwrap_or(self.notes[place].value),
                    weight: masses.of_notes[place],
                    ess: self.notes[place].ess.into(),
                    ancestry: self.ancestries.get(place).copied().flatten(),
                });
                entries.extend(all.filter(is_possible));
            }
            Source::Transitions(bundle, ref notes) => {
                let Bundle::Transitions(transitions) = &self.bundles[bundle as usize].1 else { return };
                let notes = notes.start as usize..notes.end as usize;
                let weighed =
                    transitions.notes[notes.clone()].iter().zip(&masses.of_transitions[&(bundle as usize)][notes]);
                entries
                    .extend(weighed.map(|(note, &(weight, ess))| Entry::new(note.1, weight, ess)).filter(is_possible));
            }
            Source::Layer(bundle) => {
                let Bundle::Layer(layer) = &self.bundles[bundle as usize].1 else { return };
                let weights = masses.of_nodes[layer.children as usize..][..layer.parents.len()].iter().enumerate();
                let all = weights.map(|(row, &weight)| Entry {
                    value: layer.values.at(row),
                    weight,
                    ess: 1.0,
                    ancestry: layer.ancestries.get(row).copied(),
                });
                entries.extend(all.filter(is_possible));
            }
        }
    }
}

impl Bundle {
    fn predicts(&self) -> bool {
        match self {
            Bundle::Mixture(_) => false,
            Bundle::Transitions(transitions) => !transitions.notes.is_empty(),
            Bundle::Layer(layer) => layer.slot != Slot::DRAW,
        }
    }
}

impl Masses {
    #[inline(always)]
    fn give<S: Scale>(&mut self, node: u32, mass: f64) {
        self.of_nodes[node as usize] = S::add(self.of_nodes[node as usize], mass);
    }

    fn pass_layer<S: Scale>(&mut self, layer: &Layer) {
        for (&parent, child) in layer.parents.iter().zip(layer.children as usize..) {
            self.give::<S>(parent, self.of_nodes[child]);
        }
    }

    fn pass_transitions<S: Scale>(&mut self, number: usize, transitions: &Transitions) {
        // Each is a sum of masses, and one of their squares.
        let add = |sums: &mut [f64; 2], terms: [f64; 2]| *sums = [S::add(sums[0], terms[0]), S::add(sums[1], terms[1])];
        let mut of_combinations = vec![[S::ZERO; 2]; transitions.combinations.len() / transitions.predictions.max(1)];
        for edge in transitions.edges() {
            let mass = S::times(
                self.of_nodes[edge.child as usize],
                if S::IS_LOG { edge.share.ln() } else { edge.share.plain() },
            );
            self.give::<S>(edge.parent, mass);
            if let Some(sums) = of_combinations.get_mut(edge.combination as usize) {
                add(sums, [mass, S::times(mass, mass)]);
            }
        }
        let mut of_notes = vec![[S::ZERO; 2]; transitions.notes.len()];
        for (combination, &sums) in of_combinations.iter().enumerate() {
            transitions.notes_of(combination).for_each(|note| add(&mut of_notes[note], sums));
        }
        let with_ess = |[mass, squares]: [f64; 2]| match squares {
            _ if squares == S::ZERO => (mass, 1.0),
            _ if S::IS_LOG => (mass, exp(2.0 * mass - squares)),
            _ => (mass, mass * mass / squares),
        };
        self.of_transitions.insert(number, of_notes.into_iter().map(with_ess).collect());
    }

    fn pass_mixture<S: Scale>(&mut self, mixture: &Mixture, totals: &[f64], probabilities: &[f64]) {
        self.ratios.clear();
        self.ratios.extend(mixture.children.iter().map(|&child| mixture.log_scale - totals[child as usize]));
        S::from_logs(&mut self.ratios);
        for (ratio, &child) in self.ratios.iter_mut().zip(&mixture.children) {
            *ratio = S::times(self.of_nodes[child as usize], *ratio);
        }
        self.starts.clear();
        self.starts.extend(mixture.members.iter().map(|member| member.probabilities as usize));
        S::row_products(probabilities, &self.starts, &self.ratios, &mut self.sums);
        self.weights.clear();
        self.weights.extend(mixture.members.iter().map(|member| member.weight));
        S::from_plain(&mut self.weights);
        for (place, member) in mixture.members.iter().enumerate() {
            self.give::<S>(member.parent, S::times(self.sums[place], self.weights[place]));
        }
    }
}

/// A prediction that every run makes must not seem to be missed, by rounding.
pub fn reach(mass: f64) -> Option<f64> {
    Some(if mass > 1.0 - 1e-10 { 1.0 } else { mass })
}
