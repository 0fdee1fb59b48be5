//! From the combinations of predictions that runs have made, as bits of their keys, to the values of each prediction.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::successors::Partition;
use crate::fault::Result;
use crate::infer::history::{Entry, NO_NOTE, Slot, Transition, Transitions};
use crate::infer::marginal::state::State;
use crate::infer::population::Population;
use crate::math::Scaled;
use crate::unions::{Attempt, Decoder, Layout, Unions};
use crate::value::{Nursery, Roots, Value};
use crate::vm::{Predicted, Regions};

type Key = SmallVec<[u64; 4]>;

/// The distinct combinations of all partitions.
pub struct Combinations {
    keys: IndexSet<Key, FxBuildHasher>,
    /// For each partition, the number of each of its own.
    pub numbers: Vec<Vec<u32>>,
    masses: Vec<[Scaled; 2]>,
}

/// What has been predicted between two merges.
#[derive(Default)]
pub struct Predictions {
    /// Each value of each prediction. A filter has the sum of the weights of its runs too, and of their squares.
    values: Vec<Predicted>,
    masses: Vec<[Scaled; 2]>,
    /// As in [`Transitions`].
    count: usize,
    combinations: Vec<u32>,
}

impl Combinations {
    /// A key has so many `words`.
    pub fn of(partitions: &[Partition], words: usize) -> Combinations {
        let mut all = Combinations { keys: IndexSet::default(), numbers: Vec::new(), masses: Vec::new() };
        for partition in partitions {
            let keys = partition.combinations.chunks_exact(words.max(1));
            let numbers: Vec<u32> = keys.map(|key| all.keys.insert_full(key.into()).0 as u32).collect();
            all.masses.resize(all.keys.len(), [Scaled::ZERO; 2]);
            numbers
                .iter()
                .zip(&partition.masses)
                .for_each(|(&number, mass)| add(&mut all.masses[number as usize], mass));
            all.numbers.push(numbers);
        }
        all
    }

    /// Drops those that none of `edges` bears, and gives the edges the new numbers.
    pub fn retain_those_of(&mut self, edges: &mut [Vec<Transition>]) {
        if self.keys.is_empty() {
            return;
        }
        let (mut numbers, mut kept) = (vec![None; self.keys.len()], IndexSet::default());
        for edge in edges.iter_mut().flatten() {
            let old = edge.combination as usize;
            edge.combination = *numbers[old].get_or_insert_with(|| kept.insert_full(self.keys[old].clone()).0 as u32);
        }
        self.keys = kept;
    }

    /// Spells out the `packed` predictions, each once for each value, and posts them.
    pub fn decode(
        &self,
        unions: &mut Unions,
        layout: &Layout,
        packed: &[Value],
        posted: &mut Nursery,
    ) -> Attempt<Predictions> {
        let Some(words) = self.keys.first().map(Key::len) else { return Ok(Predictions::default()) };
        let combinations = vec![NO_NOTE; self.keys.len() * packed.len()];
        let mut predictions = Predictions { count: packed.len(), combinations, ..Predictions::default() };
        let mut decoder = Decoder::new(layout);
        for (turn, &prediction) in packed.iter().enumerate() {
            let mut fields = Key::from_elem(0, words);
            layout.mark_fields(&unions.machine.cx.heap, prediction, &mut fields);
            let (mut keys, mut notes) = (IndexSet::<Key, FxBuildHasher>::default(), Vec::new());
            for (number, key) in self.keys.iter().enumerate() {
                let (own, is_new) = keys.insert_full(key.iter().zip(&fields).map(|(word, mask)| word & mask).collect());
                if is_new {
                    let made = unions.machine.region(|machine| -> Result<_> {
                        let made = decoder.decode(machine, prediction, key)?;
                        let Some(&[label, index, value]) = machine.cx.heap.flat_items(made) else { return Ok(None) };
                        let mut made = Predicted { label, index: index.bits() as usize, value, log_weight: 0.0 };
                        machine.post(posted, &mut made);
                        Ok(Some(made))
                    })?;
                    notes.push(made.map_or(NO_NOTE, |_| predictions.values.len() as u32));
                    predictions.values.extend(made);
                    predictions.masses.resize(predictions.values.len(), [Scaled::ZERO; 2]);
                }
                predictions.combinations[number * packed.len() + turn] = notes[own];
                if let Some(mass) = predictions.masses.get_mut(notes[own] as usize) {
                    add(mass, &self.masses[number]);
                }
            }
        }
        Ok(predictions)
    }
}

fn add(sums: &mut [Scaled; 2], terms: &[Scaled; 2]) {
    sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term);
}

impl Predictions {
    /// Adds them to a filter's tallies. Their values are in the store.
    pub fn tally(self, population: &mut Population<State>) -> Result<()> {
        for (predicted, [mass, squares]) in self.values.into_iter().zip(self.masses) {
            if let Some(slot) = population.stored_slot(predicted)? {
                let entry = Entry::new(predicted.value, mass.ln(), (mass * mass / squares).plain());
                population.history.open.entries(slot).push(entry);
            }
        }
        Ok(())
    }

    /// Puts them on the `edges` that bear them. Their values are in the store.
    pub fn on(mut self, edges: Vec<Vec<Transition>>, population: &mut Population<State>) -> Result<Transitions> {
        let (mut notes, mut places) = (Vec::<(Slot, Value)>::new(), Vec::new());
        for predicted in self.values {
            let slot = population.stored_slot(predicted)?;
            places.push(slot.map_or(NO_NOTE, |_| notes.len() as u32));
            notes.extend(slot.map(|slot| (slot, predicted.value)));
        }
        self.combinations.iter_mut().for_each(|note| *note = places.get(*note as usize).copied().unwrap_or(NO_NOTE));
        Ok(Transitions { edges, notes, predictions: self.count, combinations: self.combinations })
    }
}

impl Roots for Predictions {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        self.values.visit(relocate);
    }
}
