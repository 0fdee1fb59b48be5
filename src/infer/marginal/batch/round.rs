//! One round of the filter on unions: expand all the states at once, merge their successors by key, and prune those.

use super::predictions::{Combinations, Predictions};
use super::states::PackedStates;
use super::successors::{Buffers, Runs, Sums};
use crate::compile::Join;
use crate::infer::history::{Goal, NO_HISTORY, Node, Transition};
use crate::infer::job::Job;
use crate::infer::marginal::prune::{Budget, Pruned, SLACK};
use crate::math::Scaled;
use crate::unions::{Attempt, Due, Field, GiveUp, Mask, Packer, Unions};
use crate::value::{Nursery, Value};
use crate::vm::Stop;

/// What a record costs, and each of its words, in about nanoseconds.
const WORK_PER_RECORD: usize = 12;
const WORK_PER_WORD: usize = 3;
/// Neighbouring factors share one table of their products, up to so many bits.
const WIDEST_PRODUCT: usize = 8;
/// Making a template costs about as much as spelling out so many values.
const LEAST_PACKED: usize = 128;

pub struct Round<'r, 'u, 'm> {
    pub unions: &'r mut Unions<'u, 'm>,
    pub job: &'r Job<'r>,
    pub goal: Goal,
    /// Those of the states that it starts from.
    pub nodes: &'r [Node],
    pub budget: &'r mut Budget,
    pub buffers: &'r mut Buffers,
}

/// What a round comes to. Its young values are in `posted`.
pub struct Merged {
    pub posted: Nursery,
    /// They have no nodes yet.
    pub states: PackedStates,
    /// Unless there is no history to keep. Their children are the numbers of the states.
    pub edges: Option<Vec<Vec<Transition>>>,
    /// A filter may have several lots.
    pub predictions: Vec<Predictions>,
    pub ends_step: bool,
    /// The states of the first thread, before they were pruned.
    pub count: usize,
    pub pruned: Pruned,
    pub has_deaths: bool,
}

impl Round<'_, '_, '_> {
    pub fn run(mut self) -> Attempt<Merged> {
        let (mut posted, mut predictions) = (Nursery::default(), Vec::new());
        let least_packed = self.least_packed();
        while self.unions.advance()? == Due::Tally {
            let mut packer = Packer::default();
            let (sums, combinations, packed) = self.merge(&mut packer, false)?;
            predictions.push(combinations.decode(self.unions, (&packer.layout, &packed), least_packed, &mut posted)?);
            sums.give_back(self.buffers);
        }
        let mut packer = Packer::default();
        let mut states = self.pack_threads(&mut packer)?;
        let state_nodes = packer.layout.size();
        let has_history = !self.unions.predictions.is_empty() || self.nodes.iter().any(|&node| node != NO_HISTORY);
        let keeps_edges = has_history && self.goal != Goal::Filtering;
        let (sums, mut combinations, packed) = self.merge(&mut packer, keeps_edges)?;
        let first = &mut states.threads[0];
        let ends_step =
            matches!(first.stop, Some(Stop::Join(Join::Step, _))) && std::mem::take(&mut first.has_observed);
        let (count, pruned, children) = self.prune(&sums, &mut states, ends_step)?;

        let mut edges = keeps_edges.then(|| self.edges(&sums, &children, &combinations));
        edges.iter_mut().for_each(|edges| combinations.retain_those_of(edges));
        predictions.push(combinations.decode(self.unions, (&packer.layout, &packed), least_packed, &mut posted)?);
        sums.give_back(self.buffers);
        packer.layout.truncate(state_nodes);
        states.layout = packer.layout;
        self.unions.machine.post(&mut posted, &mut states);
        Ok(Merged { posted, states, edges, predictions, ends_step, count, pruned, has_deaths: self.unions.has_deaths })
    }

    /// The fewest values of a prediction that stay packed. Under a lag none do, since nothing would free them.
    fn least_packed(&self) -> usize {
        match self.job.options {
            options if options.lag.is_some() => usize::MAX,
            options if options.forces_unions => 2,
            _ => LEAST_PACKED,
        }
    }

    /// Lays out all that the runs' futures depend on. There are no states yet.
    fn pack_threads(&mut self, packer: &mut Packer) -> Attempt<PackedStates> {
        let mut threads: Vec<_> = self.unions.threads().collect();
        if let [only] = &mut threads[..] {
            only.path = Mask::ALL;
        }
        let paths: Vec<Mask> = threads.iter().map(|thread| thread.path).collect();
        let thread_field = packer.field(self.unions, &paths, Mask::ALL);
        for thread in &mut threads {
            thread.frozen = packer.pack(self.unions, thread.frozen, thread.path)?;
            thread.dist = packer.pack(self.unions, thread.dist, thread.path)?;
        }
        let words = packer.planes.len().div_ceil(64).max(1);
        let (layout, keys, weights, nodes) = Default::default();
        Ok(PackedStates { threads, thread_field, layout, keys, words, weights, nodes })
    }

    /// Sums the runs by the fields that `packer` has so far, and takes the predictions, which it gives packed.
    fn merge(&mut self, packer: &mut Packer, keeps_edges: bool) -> Attempt<(Sums, Combinations, Vec<Value>)> {
        let (unions, state_bits) = (&mut *self.unions, packer.planes.len());
        let mut packed = std::mem::take(&mut unions.predictions);
        for prediction in &mut packed {
            *prediction = packer.pack(unions, *prediction, Mask::ALL)?;
        }
        let mut predicted = vec![0; if packed.is_empty() { 0 } else { packer.planes.len().div_ceil(64).max(1) }];
        packed.iter().for_each(|&own| packer.layout.mark_fields(&unions.machine.cx.heap, own, &mut predicted));
        for drawn in std::mem::take(&mut unions.drawn) {
            packer.pack(unions, drawn, Mask::ALL)?;
        }
        let history_bits = packer.planes.len() - state_bits;
        let factors = factor_tables(unions, packer);

        let count: usize = unions.masks.alive().iter().map(|&alive| unions.masks.bitsets.count(alive)).sum();
        let words = packer.planes.len().div_ceil(64) + 2;
        unions.spend((count + unions.weights.of_states.len() / 2) * (WORK_PER_RECORD + WORK_PER_WORD * words))?;
        let runs = Runs {
            masks: &unions.masks,
            planes: &packer.planes,
            state_bits,
            history_bits,
            predicted: &predicted,
            weights: &unions.weights.of_states,
            factors: &factors,
            goal: self.goal,
            keeps_edges,
        };
        // The sums may take as much again as the records, and so may the states that they become.
        if 3 * count * runs.record_length()? * size_of::<u64>() > 2 * unions.terms.most_bytes {
            return Err(GiveUp);
        }
        let sums = runs.sum(self.job.workers, count, self.buffers)?;
        let combinations = Combinations::of(&sums.partitions, predicted.len());
        Ok((sums, combinations, packed))
    }

    /// Puts the sums that survive in `states`. Gives how many were in the first thread, and the numbers of those that survive.
    ///
    /// The states of other threads have seen other evidence, and do not compete.
    fn prune(&mut self, sums: &Sums, states: &mut PackedStates, ends_step: bool) -> Attempt<(usize, Pruned, Vec<u32>)> {
        let most = if ends_step { self.budget.states } else { self.budget.states.saturating_mul(SLACK) };
        let (field, words) = (states.thread_field, states.words);
        let all = sums.partitions.iter().flat_map(|own| own.keys.chunks_exact(words).zip(own.weights.iter().copied()));
        let competes = |key: &[u64]| field.width == 0 || field.read(key) == 0;
        let competing = all.clone().filter(|sum| competes(sum.0)).map(|sum| sum.1);
        let count = competing.clone().count();
        let (survivors, pruned) = match states.threads[0].stop {
            // The machine turns to particles in a recursion, and keeps all runs that have ended.
            Some(Stop::Join(_, usize::MAX)) if count > most && !ends_step => return Err(GiveUp),
            Some(_) if count > most => self.budget.prune(competing, most, self.goal),
            _ => (Vec::new(), Pruned::Nothing),
        };
        let (mut survivors, mut place, mut numbers) = (survivors.into_iter().peekable(), 0, Vec::new());
        all.enumerate().for_each(|(number, (key, mut weight))| {
            if pruned != Pruned::Nothing && competes(key) {
                place += 1;
                let Some(survivor) = survivors.next_if(|survivor| survivor.0 + 1 == place) else { return };
                weight = survivor.1;
            }
            states.keys.extend(key.iter().copied());
            states.weights.push(weight);
            numbers.push(number as u32);
        });
        if states.weights.iter().all(|weight| weight.is_ordinary()) {
            Ok((count, pruned, numbers))
        } else {
            Err(GiveUp)
        }
    }

    /// The edges into the `survivors`, which are numbered through all partitions.
    fn edges(&self, sums: &Sums, survivors: &[u32], combinations: &Combinations) -> Vec<Vec<Transition>> {
        let mut end = 0;
        let ranges = sums.partitions.iter().map(|partition| {
            end += partition.weights.len();
            end - partition.weights.len()..end
        });
        let (nodes, numbers) = (self.nodes, &combinations.numbers);
        self.job.workers.map(ranges.enumerate().collect(), |(number, range)| {
            let first = survivors.partition_point(|&survivor| (survivor as usize) < range.start);
            let mut children = vec![None; range.len()];
            let own = survivors[first..].iter().take_while(|&&survivor| (survivor as usize) < range.end);
            own.zip(first as Node..)
                .for_each(|(&survivor, child)| children[survivor as usize - range.start] = Some(child));
            sums.edges(number, nodes, &children, &numbers[number])
        })
    }
}

/// Gives each of the factors of the runs' weights a field, and a table of its values.
fn factor_tables(unions: &mut Unions, packer: &mut Packer) -> Vec<(Field, Vec<Scaled>)> {
    let mut tables = vec![(Field::default(), vec![unions.weights.common])];
    for cases in unions.weights.factors.clone() {
        let field = packer.field(unions, &cases.iter().map(|case| case.0).collect::<Vec<_>>(), Mask::ALL);
        let values = (0..1 << field.width).map(|code| cases.get(code).map_or(Scaled::ONE, |case| case.1));
        let Some((last, products)) = tables.last_mut() else { continue };
        let is_neighbour = last.start + last.width == field.start && !field.start.is_multiple_of(64);
        if last.width == 0 || is_neighbour && last.width + field.width <= WIDEST_PRODUCT {
            *products = values.flat_map(|value| products.iter().map(move |&product| product * value)).collect();
            *last = Field { start: field.start - last.width, width: last.width + field.width };
        } else {
            tables.push((field, values.collect()));
        }
    }
    tables
}
