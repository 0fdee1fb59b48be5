//! From the combinations of predictions that runs have made, as bits of their keys, to the values of each prediction.

use super::keys::KeySet;
use super::successors::Partition;
use crate::compile::drawn_label;
use crate::datum::PackedData;
use crate::fault::Result;
use crate::infer::history::{Entry, NO_NOTE, Transition, Transitions};
use crate::infer::marginal::state::State;
use crate::infer::population::Population;
use crate::math::Scaled;
use crate::unions::{Attempt, Decoder, Layout, Unions};
use crate::value::{Heap, Nursery, Roots, Value};
use crate::vm::{Predicted, Regions};

/// The distinct combinations of all partitions.
pub struct Combinations {
    keys: KeySet,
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
    /// The data of each prediction that has stayed packed, with the place of its first value. Those hold nil till then.
    packed: Vec<(usize, PackedData)>,
}

impl Combinations {
    /// A key has so many `words`.
    pub fn of(partitions: &[Partition], words: usize) -> Combinations {
        let mut all = Combinations { keys: KeySet::new(words.max(1)), numbers: Vec::new(), masses: Vec::new() };
        all.keys.reserve(partitions.first().map_or(0, |first| first.combinations.len() / words.max(1)));
        for partition in partitions {
            let keys = partition.combinations.chunks_exact(words.max(1));
            let numbers: Vec<u32> = keys.map(|key| all.keys.number(key.iter().copied())).collect();
            for (&number, mass) in numbers.iter().zip(&partition.masses) {
                all.masses.resize(all.keys.len(), [Scaled::ZERO; 2]);
                add(&mut all.masses[number as usize], mass);
            }
            all.numbers.push(numbers);
        }
        all
    }

    /// Drops those that none of `edges` bears, and gives the edges the new numbers.
    pub fn retain_those_of(&mut self, edges: &mut [Vec<Transition>]) {
        if self.keys.is_empty() {
            return;
        }
        let (mut numbers, mut kept) = (vec![None; self.keys.len()], Vec::new());
        for edge in edges.iter_mut().flatten() {
            let old = edge.combination as usize;
            edge.combination = *numbers[old].get_or_insert_with(|| {
                kept.push(old);
                kept.len() as u32 - 1
            });
        }
        self.keys = self.keys.select(&kept);
    }

    /// Spells out the `packed` predictions, each once for each value, and posts them. One that has at least
    /// `least_packed` values stays as their keys, if it can.
    pub fn decode(
        &self,
        unions: &mut Unions,
        (layout, packed): (&Layout, &[Value]),
        least_packed: usize,
        posted: &mut Nursery,
    ) -> Attempt<Predictions> {
        if self.keys.is_empty() {
            return Ok(Predictions::default());
        }
        let combinations = vec![NO_NOTE; self.keys.len() * packed.len()];
        let mut predictions = Predictions { count: packed.len(), combinations, ..Predictions::default() };
        let mut decoder = Decoder::new(layout);
        for (turn, &prediction) in packed.iter().enumerate() {
            let mut fields = vec![0; self.keys.words];
            layout.mark_fields(&unions.machine.cx.heap, prediction, &mut fields);
            let mut keys = KeySet::new(fields.len());
            let number = |key: &[u64]| keys.number(key.iter().zip(&fields).map(|(word, mask)| word & mask));
            let numbers = Vec::from_iter(self.keys.iter().map(number));
            let is_packed =
                keys.len() >= least_packed && predictions.add_packed(unions, layout, prediction, &keys, posted);
            let mut notes = Vec::with_capacity(keys.len());
            if is_packed {
                notes.extend((predictions.values.len() - keys.len()) as u32..predictions.values.len() as u32);
            }
            for key in keys.iter().filter(|_| !is_packed) {
                let made = unions.machine.region(|machine| -> Result<_> {
                    let made = decoder.decode(machine, prediction, key)?;
                    let mut made = predicted(&machine.cx.heap, made);
                    machine.post(posted, &mut made);
                    Ok(made)
                })?;
                notes.push(made.map_or(NO_NOTE, |_| predictions.values.len() as u32));
                predictions.values.extend(made);
            }
            if !self.masses.is_empty() {
                predictions.masses.resize(predictions.values.len(), [Scaled::ZERO; 2]);
            }
            for (combination, number) in numbers.into_iter().enumerate() {
                let note = notes[number as usize];
                predictions.combinations[combination * packed.len() + turn] = note;
                if let Some(mass) = predictions.masses.get_mut(note as usize) {
                    add(mass, &self.masses[combination]);
                }
            }
        }
        Ok(predictions)
    }
}

/// What `made` stands for, if it is `[label index value]`.
fn predicted(heap: &Heap, made: Value) -> Option<Predicted> {
    let &[label, index, value] = heap.flat_items(made)? else { return None };
    Some(Predicted { label, index: index.as_int()? as usize, value, log_weight: 0.0 })
}

fn add(sums: &mut [Scaled; 2], terms: &[Scaled; 2]) {
    sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term);
}

impl Predictions {
    /// Adds the values that `keys` give a packed `prediction` without spelling them out, and says whether it could.
    ///
    /// It can if every run makes the prediction here under one label, since none can then make it anywhere else.
    fn add_packed(
        &mut self,
        unions: &mut Unions,
        layout: &Layout,
        prediction: Value,
        keys: &KeySet,
        posted: &mut Nursery,
    ) -> bool {
        let heap = &unions.machine.cx.heap;
        let is_large = |made: &Predicted| made.value.is_compound() || layout.is_collection(made.value);
        let is_named = |made: &Predicted| !heap.holds_symbolic(made.label) && !made.label.same(drawn_label());
        let Some(made) = predicted(heap, prediction).filter(is_large).filter(is_named) else { return false };
        let Some(template) = layout.template(heap, made.value) else { return false };
        let mut made = Predicted { value: Value::NIL, ..made };
        unions.machine.post(posted, &mut made);
        self.packed.push((self.values.len(), PackedData::new(template, keys.flattened().to_vec(), keys.words)));
        self.values.resize(self.values.len() + keys.len(), made);
        true
    }

    /// Hands the packed data to the labels, and has the values that stand for its rows take their places.
    fn place_packed(&mut self, population: &mut Population<State>) -> Result<()> {
        for (first, data) in self.packed.drain(..) {
            let Some(slot) = population.stored_slot(self.values[first])? else { continue };
            let stand_ins = population.history.labels.add_packed(slot, data);
            self.values[first..].iter_mut().zip(stand_ins).for_each(|(predicted, value)| predicted.value = value);
        }
        Ok(())
    }

    /// Adds them to a filter's tallies. Their values are in the store.
    pub fn tally(mut self, population: &mut Population<State>) -> Result<()> {
        self.place_packed(population)?;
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
        self.place_packed(population)?;
        let (mut notes, mut places) = (Vec::with_capacity(self.values.len()), Vec::with_capacity(self.values.len()));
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
